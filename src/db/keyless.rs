//! Counting and deleting the rows of a table that has no key.

use std::collections::BTreeMap;

use super::{Counts, Db, DbResult, Field, Key, Layout, Lock, Row, Table, decode, from_clause, select_list, ties};

const ADDRESSES_AT_ONCE: usize = 900;
const ENTRIES_SAMPLED: usize = 1000;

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

    /// Locks the rows, and gives the statements that delete one of them for each of `keys`.
    pub(super) async fn keyless_deletes(&mut self, layout: &Layout, keys: &[&Key]) -> DbResult<Vec<String>> {
        let dialect = self.engine.dialect();
        let address = dialect.row_address(layout);
        let list = select_list(&*dialect, "", &layout.fields);
        let head = format!("SELECT {address}, {list} FROM {}", from_clause(&*dialect, layout, ""));
        let mut statements = Vec::new();
        for (condition, mut wanted) in ties(&*dialect, layout, "", keys.iter().copied()) {
            // The rows that go and those that stay, by their address.
            let mut found: BTreeMap<String, [usize; 2]> = BTreeMap::new();
            let mut note = |cells: &[Option<&[u8]>]| {
                let key = layout.key_of(&decode(&*dialect, &layout.fields, &cells[1..]));
                let goes = wanted.get_mut(&key).filter(|count| **count > 0).map(|count| *count -= 1).is_some();
                let own = String::from_utf8_lossy(dialect.content(cells[0].unwrap_or_default()));
                found.entry(dialect.text(&own)).or_default()[usize::from(!goes)] += 1;
            };
            self.engine.run(format!("{head} WHERE {condition}{}", dialect.lock(Lock::All)), &mut note).await?;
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
