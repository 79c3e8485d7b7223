//! The rows and tables that point at a table by foreign keys.

use super::{
    Db, DbResult, Index, Key, Layout, Lock, Reference, Referrer, Table, TableName, decode, entry_join, from_clause,
    key_conditions, linked_by, select_list,
};

/// A table of at most this many rows may be read whole for each batch.
pub const SMALL_TABLE_ROWS: u64 = 10_000;

impl Db {
    /// Every table that points at one of `tables`, directly or through others, once each and after its parent.
    pub async fn descendants(&mut self, tables: &[&TableName]) -> DbResult<Vec<(TableName, Reference)>> {
        let mut known: Vec<TableName> = tables.iter().copied().cloned().collect();
        let mut found = Vec::new();
        let mut next = 0;
        while let Some(parent) = known.get(next).cloned() {
            for reference in self.engine.references(&parent).await? {
                if !known.contains(&reference.from) {
                    known.push(reference.from.clone());
                    found.push((parent.clone(), reference));
                }
            }
            next += 1;
        }
        Ok(found)
    }

    /// Counts, since the estimate for a table that was never analysed can be anything.
    pub async fn is_small(&mut self, table: &Table) -> DbResult<bool> {
        let from = self.engine.dialect().table(&table.name);
        Ok(self.texts(format!("SELECT 1 FROM {from} LIMIT 1 OFFSET {SMALL_TABLE_ROWS}")).await?.is_empty())
    }

    /// Keeps new rows from pointing at `columns` of rows that are locked already. InnoDB checks a foreign key in the
    /// index on those columns alone, so where that is a secondary one, a lock on the row does not stop it.
    pub async fn lock_referenced_entries(
        &mut self,
        layout: &Layout,
        columns: &[String],
        keys: &[&Key],
    ) -> DbResult<()> {
        let dialect = self.engine.dialect();
        let serves = |index: &&Index| {
            index.parts.len() >= columns.len()
                && index.parts.iter().zip(columns).all(|(part, name)| part.column.to_lowercase() == name.to_lowercase())
        };
        let serving: Vec<Index> = layout.table.indexes.iter().filter(serves).cloned().collect();
        if !dialect.locks_index_entries() || serving.iter().any(|index| index.primary) {
            return Ok(());
        }
        let Some(head) = entry_join(&*dialect, layout, &serving, keys) else { return Ok(()) };
        for condition in key_conditions(&*dialect, layout, "p.", keys.iter().copied()) {
            self.execute(format!("{head} WHERE {condition}{}", dialect.lock(Lock::All))).await?;
        }
        Ok(())
    }

    /// Those of `keys` that a row of one of the layout's referrers points at. If `are_locked`, no other can become one
    /// before the transaction ends.
    pub async fn referenced(&mut self, layout: &Layout, keys: &[&Key], are_locked: bool) -> DbResult<Vec<Key>> {
        let (dialect, layout) = (self.engine.dialect(), &layout.keys_only());
        // Under REPEATABLE READ only a locking read sees the latest rows.
        let lock = dialect.lock(if are_locked && dialect.locks_index_entries() { Lock::Shared } else { Lock::None });
        let mut found = Vec::new();
        for Referrer { table, reference } in &layout.referrers {
            if are_locked {
                self.lock_referenced_entries(layout, &reference.parent_columns, keys).await?;
            }
            let from = dialect.table(&table.name);
            let index = table.index_starting_with(&reference.columns).map(|index| dialect.using(index));
            let index = index.unwrap_or_default();
            let equal = linked_by(&*dialect, &reference.columns, &reference.parent_columns);
            // A planner may turn EXISTS into a join that reads all of the referrer.
            let is_referenced = format!("(SELECT 1 FROM {from} c {index} WHERE {equal} LIMIT 1{lock}) IS NOT NULL");
            let list = select_list(&*dialect, "p.", &layout.fields);
            let head = format!("SELECT {list} FROM {}", from_clause(&*dialect, layout, "p"));
            for condition in key_conditions(&*dialect, layout, "p.", keys.iter().copied()) {
                let mut keep =
                    |cells: &[Option<&[u8]>]| found.push(layout.key_of(&decode(&*dialect, &layout.fields, cells)));
                self.engine.run(format!("{head} WHERE {condition} AND {is_referenced}"), &mut keep).await?;
            }
        }
        Ok(found)
    }
}
