//! Tables that Citus spreads over its workers. Rows can be locked in only one Citus shard at a time, and only a
//! transaction that writes to one commits in one phase, which nothing can complete after its locks are gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{Db, DbError, DbResult, Failure, Filter, Key, Layout, Lock, Row};

impl Db {
    /// The ordinals of `keys`, by Citus shard. They are asked for each time, since shards can split.
    pub async fn by_citus_shard(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Vec<Vec<usize>>> {
        let Some((ordinal, field)) = layout.distributed_by().filter(|_| keys.len() > 1) else {
            return Ok(Vec::from_iter((!keys.is_empty()).then(|| (0..keys.len()).collect())));
        };
        let dialect = self.engine.dialect();
        let values = Vec::from_iter(BTreeSet::from_iter(keys.iter().filter_map(|key| key.cell(ordinal))));
        let list = Vec::from_iter(values.iter().map(|value| dialect.literal(field, value))).join(",");
        let sql = format!(
            "SELECT get_shard_id_for_distribution_column({}, value) FROM unnest(ARRAY[{list}]::{}[]) WITH ORDINALITY AS given (value, nth) ORDER BY nth",
            dialect.text(&dialect.table(layout.name())),
            field.column.declared
        );
        let shards: HashMap<&[u8], String> = values.into_iter().zip(self.texts(sql).await?.concat()).collect();
        let mut groups: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (nth, key) in keys.iter().enumerate() {
            groups.entry(key.cell(ordinal).and_then(|value| shards.get(value))).or_default().push(nth);
        }
        Ok(groups.into_values().collect())
    }

    /// Keeps the key's shard, and those that are colocated with it, on their worker until the transaction ends.
    /// FOR UPDATE does not, and its locks would stay behind on the old copy. A DELETE does, even of no row.
    async fn keep_shard_in_place(&mut self, layout: &Layout, key: &Key) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let one = super::key_conditions(&*dialect, layout, "", [key]).concat();
        let never = String::from_iter(
            layout.key_fields().map(|field| format!(" AND {} IS NULL", dialect.quote(&field.column.name))),
        );
        match self.execute(dialect.delete(layout, &format!("{one}{never}"))).await {
            Err(error) if error.failure == Failure::Busy => Err(DbError::new(
                Failure::Changed,
                format!("a shard of {} is being moved, or is locked", layout.name()),
            )),
            held => held.map(drop),
        }
    }

    /// The filter is asked apart, once the rows are locked, since it may read tables on other workers.
    pub(super) async fn lock_by_citus_shard(
        &mut self,
        layout: &Layout,
        keys: &[&Key],
        lock: Lock,
        filter: Option<&Filter>,
        each: &mut (dyn FnMut(bool, Row) + Send),
    ) -> DbResult<()> {
        let keys_only = layout.keys_only();
        for group in self.by_citus_shard(layout, keys).await? {
            let keys = Vec::from_iter(group.into_iter().map(|ordinal| keys[ordinal]));
            self.keep_shard_in_place(layout, keys[0]).await?;
            if filter.is_none_or(|filter| !filter.has_expression) {
                self.read_each(layout, &keys, lock, filter, each).await?;
                continue;
            }
            let (mut locked, mut due) = (Vec::new(), BTreeSet::new());
            self.read_each(layout, &keys, lock, None, &mut |_, row| locked.push(row)).await?;
            let mut judge = |matches: bool, row: Row| due.extend(matches.then(|| keys_only.key_of(&row)));
            self.read_each(&keys_only, &keys, Lock::None, filter, &mut judge).await?;
            locked.into_iter().for_each(|row| each(due.contains(&layout.key_of(&row)), row));
        }
        Ok(())
    }

    pub(super) async fn check_one_citus_shard(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<()> {
        if layout.is_distributed() && self.by_citus_shard(layout, keys).await?.len() > 1 {
            return Err(DbError::new(Failure::Changed, format!("a shard of {} has been split", layout.name())));
        }
        Ok(())
    }
}
