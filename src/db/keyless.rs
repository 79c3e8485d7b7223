//! Counting and deleting the rows of a table that has no key.

use std::collections::BTreeMap;

use super::{
    Counts, Db, DbResult, Dialect, Field, Key, Layout, Lock, Row, Table, decode, from_clause, select_list, ties,
};

const ADDRESSES_AT_ONCE: usize = 900;
const ENTRIES_SAMPLED: usize = 1000;

struct Twin {
    address: String,
    row: Row,
    is_meant: bool,
}

fn address_of(dialect: &dyn Dialect, layout: &Layout) -> String {
    let fields = layout.fields.iter().cloned().chain(layout.unread.iter().map(Field::of)).collect();
    dialect.row_address(&Layout { fields, ..layout.clone() })
}

/// Two numbers, which are lowest for the rows that are meant among those with one key.
fn rank_among_twins(dialect: &dyn Dialect, layout: &Layout) -> String {
    if layout.unread.is_empty() {
        return "0, 0".to_owned();
    }
    // A copy has NULL in these, where an older row has what a dropped column held.
    let unset = layout.unread.iter().filter(|column| column.nullable && !column.has_default && !column.auto_increment);
    let as_copied = String::from_iter(unset.map(|column| format!(" AND {} IS NULL", dialect.quote(&column.name))));
    let meant = layout.meant.clone().unwrap_or(format!("1 = 1{as_copied}"));
    format!("CASE WHEN {meant} THEN 0 ELSE 1 END, {}", dialect.row_age())
}

impl Db {
    /// How many rows have each of `keys`.
    pub async fn counts<'k>(&mut self, layout: &Layout, keys: &[&'k Key]) -> DbResult<Counts<'k>> {
        let mut counts: Counts<'k> = keys.iter().map(|key| (*key, 0)).collect();
        let mut count = |_, row: Row| counts.get_mut(&layout.key_of(&row)).into_iter().for_each(|count| *count += 1);
        self.fetch_each(layout, keys, Lock::None, None, &mut count).await?;
        Ok(counts)
    }

    /// Whether over `most` rows tie with `keys` in the index.
    pub async fn ties_exceed(&mut self, layout: &Layout, keys: &[&Key], most: usize) -> DbResult<bool> {
        let dialect = self.engine.dialect();
        let from = from_clause(&*dialect, layout, "");
        let mut found = 0;
        for (condition, _) in ties(&*dialect, layout, "", keys.iter().copied()) {
            let sql = format!(
                "SELECT count(*) FROM (SELECT 1 AS one FROM {from} WHERE {condition} LIMIT {}) AS ties",
                most + 1
            );
            found += self.texts(sql).await?.concat().concat().parse().unwrap_or(0);
        }
        Ok(found > most)
    }

    /// The rows in a sample of the index that starts with `columns`, and how many distinct entries they have.
    pub async fn sample_ties(&mut self, table: &Table, columns: &[String]) -> DbResult<(usize, usize)> {
        let dialect = self.engine.dialect();
        let Some(index) = table.index_starting_with(columns) else { return Ok((0, 0)) };
        let parts = &index.parts[..columns.len()];
        let fields = Vec::from_iter(parts.iter().filter_map(|part| table.column(&part.column)).map(Field::of));
        let from = dialect.table(&table.name);
        let order = parts.iter().map(|part| {
            format!("{from}.{}{}", dialect.quote(&part.column), if part.descending { " DESC" } else { "" })
        });
        let sql = format!(
            "SELECT {} FROM {from} {} WHERE 1 = 1{} ORDER BY {} LIMIT {ENTRIES_SAMPLED}",
            select_list(&*dialect, "", &fields),
            dialect.using(index),
            table.scope(&*dialect, ""),
            Vec::from_iter(order).join(", ")
        );
        let mut sample = Vec::new();
        self.engine.run(sql, &mut |cells| sample.push(decode(&*dialect, &fields, cells))).await?;
        Ok((sample.len(), sample.chunk_by(|a, b| a == b).count()))
    }

    /// The rows under `condition`, each with its address and whether it is one of those that `wanted` counts.
    async fn twins(
        &mut self,
        layout: &Layout,
        (condition, mut wanted): (&str, Counts<'_>),
        lock: Lock,
    ) -> DbResult<Vec<Twin>> {
        let dialect = self.engine.dialect();
        let from = from_clause(&*dialect, layout, "");
        let list = select_list(&*dialect, "", &layout.fields);
        let (address, rank) = (address_of(&*dialect, layout), rank_among_twins(&*dialect, layout));
        let mut rows = Vec::new();
        let mut note = |cells: &[Option<&[u8]>]| {
            let text = |ordinal: usize| String::from_utf8_lossy(dialect.content(cells[ordinal].unwrap_or_default()));
            let rank = [1, 2].map(|ordinal| text(ordinal).parse::<u64>().unwrap_or(0));
            let row = decode(&*dialect, &layout.fields, &cells[3..]);
            rows.push((rank, Twin { address: dialect.text(&text(0)), row, is_meant: false }));
        };
        let sql = format!("SELECT {address}, {rank}, {list} FROM {from} WHERE {condition}{}", dialect.lock(lock));
        self.engine.run(sql, &mut note).await?;
        if !layout.unread.is_empty() {
            rows.reverse();
            rows.sort_by_key(|(rank, _)| *rank);
        }
        let choose = |(_, twin): (_, Twin)| {
            let count = wanted.get_mut(&layout.key_of(&twin.row)).filter(|count| **count > 0);
            Twin { is_meant: count.map(|count| *count -= 1).is_some(), ..twin }
        };
        Ok(rows.into_iter().map(choose).collect())
    }

    /// One row for each of `keys`: those that a delete would take.
    pub async fn rows_meant(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Vec<Row>> {
        let mut rows = Vec::new();
        for (condition, wanted) in ties(&*self.engine.dialect(), layout, "", keys.iter().copied()) {
            let twins = self.twins(layout, (&condition, wanted), Lock::None).await?;
            rows.extend(twins.into_iter().filter(|twin| twin.is_meant).map(|twin| twin.row));
        }
        Ok(rows)
    }

    /// Locks the rows, and gives the statements that delete one of them for each of `keys`.
    pub(super) async fn keyless_deletes(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Vec<String>> {
        let dialect = self.engine.dialect();
        let address = address_of(&*dialect, layout);
        let mut statements = Vec::new();
        for (condition, wanted) in ties(&*dialect, layout, "", keys.iter().copied()) {
            // The rows that go and those that stay, by their address.
            let mut found: BTreeMap<String, [usize; 2]> = BTreeMap::new();
            for twin in self.twins(layout, (&condition, wanted), Lock::All).await? {
                found.entry(twin.address).or_default()[usize::from(!twin.is_meant)] += 1;
            }
            let mut whole = Vec::new();
            for (own, rows) in found {
                match rows {
                    [0, _] => {}
                    [_, 0] => whole.push(own),
                    [going, _] => {
                        let table = dialect.table(layout.name());
                        statements
                            .push(format!("DELETE FROM {table} WHERE {condition} AND {address} = {own} LIMIT {going}"));
                    }
                }
            }
            for addresses in whole.chunks(ADDRESSES_AT_ONCE) {
                statements
                    .push(dialect.delete(layout, &format!("{condition} AND {address} IN ({})", addresses.join(","))));
            }
        }
        Ok(statements)
    }
}
