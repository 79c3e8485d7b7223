//! Has a server say which rows match a filter, for rows that are in none of its tables.

use super::{Db, DbError, DbResult, Failure, Field, Filter, Row, Table};

pub const PLACE: &str = "_stowdeck_place";
/// A statement stays quick to parse, and well within any server's packet.
const ROWS_AT_ONCE: usize = 200;
const BYTES_AT_ONCE: usize = 256 << 10;

impl Db {
    /// Whether each of `rows`, which hold `fields`, would match if it were in `table`. Nothing is written there.
    pub async fn judge(
        &mut self,
        table: &Table,
        fields: &[Field],
        rows: &[Row],
        filter: &Filter,
    ) -> DbResult<Vec<bool>> {
        let dialect = self.engine.dialect();
        let mut matches = vec![false; rows.len()];
        let widest = rows.iter().map(|row| row.bytes().len()).max().unwrap_or(0);
        let step = (BYTES_AT_ONCE / widest.max(1)).clamp(1, ROWS_AT_ONCE);
        for (rows, matches) in rows.chunks(step).zip(matches.chunks_mut(step)) {
            let (before, derived) = dialect.rows_as_table(table, fields, rows);
            let alias = dialect.quote(&table.name.table);
            let sql = format!("{before}SELECT {PLACE} FROM ({derived}) AS {alias} WHERE {}", filter.sql);
            for ordinal in self.texts(sql).await?.concat() {
                if let Some(matched) = ordinal.parse().ok().and_then(|ordinal: usize| matches.get_mut(ordinal)) {
                    *matched = true;
                }
            }
            if let Some(warning) = self.engine.doubt_in_filter(false).await? {
                let cause = format!(
                    "the filter may pick rows that it does not mean, since the server warns: {warning}. Rewrite it"
                );
                return Err(DbError::new(Failure::Other, cause));
            }
        }
        Ok(matches)
    }
}
