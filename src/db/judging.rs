//! Has a server say which rows match a filter, for rows that are in none of its tables.

use super::rows::{decode, select_list};
use super::{Db, DbError, DbResult, Failure, Field, Filter, Kind, Row, Table};

pub const PLACE: &str = "_stowdeck_place";
/// A statement stays quick to parse, and well within any server's packet.
const ROWS_AT_ONCE: usize = 200;
const BYTES_AT_ONCE: usize = 256 << 10;

fn rows_at_once(rows: &[Row]) -> usize {
    let widest = rows.iter().map(|row| row.bytes().len()).max().unwrap_or(0);
    (BYTES_AT_ONCE / widest.max(1)).clamp(1, ROWS_AT_ONCE)
}

impl Db {
    /// Fails if a column's present type would round, cut or wrap a value that was archived from an earlier one.
    pub async fn check_fit(&mut self, table: &Table, fields: &[Field], rows: &[Row]) -> DbResult<()> {
        let dialect = self.engine.dialect();
        for (ordinal, field) in fields.iter().enumerate() {
            if field.absent || field.column.kind == Kind::Choice || !field.is_retyped && field.travels_in.is_none() {
                continue;
            }
            let values = Vec::from_iter(rows.iter().map(|row| Row::from_cells([row.cell(ordinal)])));
            for values in values.chunks(rows_at_once(&values)) {
                let (before, derived) = dialect.rows_as_table(table, std::slice::from_ref(field), values);
                let sql =
                    format!("{before}SELECT {PLACE}, {} FROM ({derived}) AS t", select_list(&*dialect, "", [field]));
                let mut fitting = 0;
                let mut compare = |cells: &[Option<&[u8]>]| {
                    let place = cells[0].and_then(|place| str::from_utf8(place).ok()?.parse::<usize>().ok());
                    let read = decode(&*dialect, [field], &cells[1..]);
                    let fits = |value: &Row| {
                        let mut pair = value.cell(0).zip(read.cell(0)).into_iter();
                        *value == read || pair.any(|(written, read)| dialect.same_value(field, written, read))
                    };
                    fitting += usize::from(place.and_then(|place| values.get(place)).is_some_and(fits));
                };
                self.engine.run(sql, &mut compare).await?;
                if fitting < values.len() {
                    let cause = format!(
                        "refused: the archive has values of {} that do not fit {}, its type in {} now. \
                         Go by other columns, or export the rows with no filter",
                        field.column.name, field.column.declared, table.name
                    );
                    return Err(DbError::new(Failure::Other, cause));
                }
            }
        }
        Ok(())
    }

    /// Whether each of `rows`, which hold `fields`, would match if it were in `table`. Nothing is written there.
    pub async fn judge(
        &mut self,
        table: &Table,
        fields: &[Field],
        rows: &[Row],
        filter: &Filter,
    ) -> DbResult<Vec<bool>> {
        let has_odd_date = |row: &Row| {
            fields.iter().zip(row.cells()).any(|(field, cell)| cell.is_some_and(|cell| field.column.is_odd_date(cell)))
        };
        if !rows.iter().any(has_odd_date) {
            return self.judge_alike(table, fields, rows, filter).await;
        }
        // Under the client's SQL mode no constant can stand for such a date.
        let (odd, usual): (Vec<Row>, Vec<Row>) = rows.iter().cloned().partition(has_odd_date);
        let mut usual = self.judge_alike(table, fields, &usual, filter).await?.into_iter();
        let was_allowed = self.engine.allow_odd_dates(true).await?;
        let odd = self.judge_alike(table, fields, &odd, filter).await;
        self.engine.allow_odd_dates(was_allowed).await?;
        let mut odd = odd?.into_iter();
        Ok(rows.iter().filter_map(|row| if has_odd_date(row) { odd.next() } else { usual.next() }).collect())
    }

    async fn judge_alike(
        &mut self,
        table: &Table,
        fields: &[Field],
        rows: &[Row],
        filter: &Filter,
    ) -> DbResult<Vec<bool>> {
        let dialect = self.engine.dialect();
        let mut matches = vec![false; rows.len()];
        self.check_fit(table, fields, rows).await?;
        let step = rows_at_once(rows);
        for (rows, matches) in rows.chunks(step).zip(matches.chunks_mut(step)) {
            let (before, derived) = dialect.rows_as_table(table, fields, rows);
            let alias = dialect.quote(&table.name.table);
            let sql = format!("{before}SELECT {PLACE} FROM ({derived}) AS {alias} WHERE {}", filter.sql);
            for ordinal in self.texts(sql).await?.concat() {
                if let Some(matched) = ordinal.parse().ok().and_then(|ordinal: usize| matches.get_mut(ordinal)) {
                    *matched = true;
                }
            }
            self.heed_filter_warnings(false).await?;
        }
        Ok(matches)
    }

    /// Fails if the last statement's filter made the server warn.
    pub async fn heed_filter_warnings(&mut self, converts_keys: bool) -> DbResult<()> {
        let Some(warning) = self.engine.doubt_in_filter(converts_keys).await? else { return Ok(()) };
        let cause =
            format!("the filter may pick rows that it does not mean, since the server warns: {warning}. Rewrite it");
        Err(DbError { quotation: Some(warning), ..DbError::new(Failure::Other, cause) })
    }
}
