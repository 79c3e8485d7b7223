//! The condition that makes a row due: an age, a user's expression, or both.

use jiff::civil::Date;

use super::{Column, Cutoff, Db, DbResult, Index, Kind, Table};
use crate::model::{ColumnFormat, ColumnRange, Condition, Expression, Moment, Syntax};

/// 1980 and 2200, as Unix seconds. A number outside them is in some other unit, and is never taken as old.
const PLAUSIBLE_SECONDS: std::ops::Range<i64> = 315_532_800..7_258_118_400;
const FURTHEST_BEHIND_UTC_SECONDS: i64 = 12 * 3600;
const SAMPLE_ROWS: usize = 10;

#[derive(Debug, Clone, Default)]
pub struct Filter {
    pub sql: String,
    pub(super) conditions: Vec<Condition>,
    /// Some of it is the user's own SQL.
    pub(super) has_expression: bool,
}

impl Filter {
    pub(super) fn add(&mut self, conditions: Vec<Condition>) {
        self.conditions.extend(conditions);
        self.sql = joined(self.conditions.iter());
    }

    /// The columns that an index could narrow the search by, in the order that such an index should have.
    pub fn ranged_columns(&self) -> Vec<String> {
        let ranges = || self.conditions.iter().filter_map(|condition| condition.range.as_ref());
        let used = ranges().filter(|range| range.equality).chain(ranges().find(|range| !range.equality));
        let mut columns: Vec<String> = used.map(|range| range.column.clone()).collect();
        columns.dedup();
        columns
    }
}

pub(super) fn joined<'a>(conditions: impl Iterator<Item = &'a Condition>) -> String {
    conditions.map(|condition| format!("({})", condition.sql)).collect::<Vec<_>>().join(" AND ")
}

pub(super) fn fits(format: ColumnFormat, value: &str) -> bool {
    let whole = value.split('.').next().and_then(|digits| digits.parse::<i64>().ok());
    match format {
        _ if matches!(value, "" | "0") || value.starts_with("0000-00-00") => true,
        ColumnFormat::Seconds => whole.is_some_and(|seconds| PLAUSIBLE_SECONDS.contains(&seconds)),
        ColumnFormat::Milliseconds => {
            whole.is_some_and(|milliseconds| PLAUSIBLE_SECONDS.contains(&(milliseconds / 1000)))
        }
        ColumnFormat::Yyyymmdd => value.trim_end().len() == 8 && Date::strptime("%Y%m%d", value.trim_end()).is_ok(),
        ColumnFormat::Text => value.get(..10).is_some_and(|date| Date::strptime("%Y-%m-%d", date).is_ok()),
    }
}

impl Db {
    /// In MySQL's SQL, picks the rows that have more than its default in one of `columns`, if there are any.
    pub fn unlike_defaults<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Option<Filter> {
        let names = columns.map(|column| self.engine.dialect().quote(&column.name));
        let tests = Vec::from_iter(names.map(|name| format!("NOT ({name} <=> DEFAULT({name}))")));
        (!tests.is_empty()).then(|| Filter { sql: format!("({})", tests.join(" OR ")), ..Filter::default() })
    }

    pub fn add_expression(&self, filter: &mut Filter, table: &Table, expression: &Expression) {
        let columns: Vec<&str> = table.columns.iter().map(|column| column.name.as_str()).collect();
        filter.add(expression.conditions(&columns));
        filter.has_expression = true;
    }

    /// Whether the table has a row that `filter` does not let through.
    pub async fn has_row_outside(&mut self, table: &Table, filter: &Filter) -> DbResult<bool> {
        let from = self.engine.dialect().table(&table.name);
        Ok(!self.texts(format!("SELECT 1 FROM {from} WHERE ({}) IS NOT TRUE LIMIT 1", filter.sql)).await?.is_empty())
    }

    pub fn add_age(&self, filter: &mut Filter, column: &Column, format: Option<ColumnFormat>, cutoff: &Cutoff) {
        let dialect = self.engine.dialect();
        let name = dialect.quote(&column.name);
        let between = |low: String, high: String| format!("{name} >= {low} AND {name} < {high}");
        let day = cutoff.local.get(..10).unwrap_or_default().replace('-', "");
        let sql = match format {
            None => dialect.before(column, cutoff),
            Some(ColumnFormat::Seconds) => between(PLAUSIBLE_SECONDS.start.to_string(), cutoff.unix.to_string()),
            Some(ColumnFormat::Milliseconds) => {
                between((PLAUSIBLE_SECONDS.start * 1000).to_string(), (cutoff.unix * 1000).to_string())
            }
            // Text in another form, such as 2026-12-26, would sort among the old dates.
            Some(ColumnFormat::Yyyymmdd) if matches!(column.kind, Kind::Text | Kind::Dynamic) => {
                let others =
                    (0..10).fold(format!("TRIM({name})"), |rest, digit| format!("REPLACE({rest}, '{digit}', '')"));
                let range = match column.kind {
                    Kind::Dynamic => between("10000101".to_owned(), day),
                    _ => between(dialect.text("10000101"), dialect.text(&day)),
                };
                format!(
                    "{range} AND TRIM({name}) LIKE '________' AND LENGTH({others}) = 0 AND SUBSTR(TRIM({name}), 5, 2) < '13'"
                )
            }
            // So would 12252027.
            Some(ColumnFormat::Yyyymmdd) => {
                format!("{} AND {name} - FLOOR({name} / 10000) * 10000 < 1300", between("10000101".to_owned(), day))
            }
            // Text in another form, such as 01/02/2026, would sort among the old dates.
            Some(ColumnFormat::Text) => {
                let range = between(dialect.text("1000-01-01"), dialect.text(&cutoff.local));
                // A time that names its own zone is old once it would be in any zone.
                let [in_utc, anywhere] = [0, FURTHEST_BEHIND_UTC_SECONDS].map(|behind| {
                    dialect.text(
                        &Moment((cutoff.unix - behind) * 1000).timestamp().strftime("%Y-%m-%d %H:%M:%S").to_string(),
                    )
                });
                let zone = "0123456789:. T"
                    .chars()
                    .fold(format!("SUBSTR({name}, 11)"), |rest, own| format!("REPLACE({rest}, '{own}', '')"));
                format!(
                    "{range} AND {name} LIKE '____-__-__%' AND ({name} < {anywhere} OR LENGTH({zone}) = 0 OR {name} LIKE '%Z' AND {name} < {in_utc})"
                )
            }
        };
        filter.add(vec![Condition { sql, range: Some(ColumnRange { column: column.name.clone(), equality: false }) }]);
    }

    /// A constant as the catalog spells it, for use in any session.
    pub fn constant_for(&self, column: &Column, constant: &str) -> String {
        // MySQL's catalog is read in UTC, and a filter may be read in another zone.
        match (self.engine.dialect().syntax(), column.kind) {
            (Syntax::MySql { .. }, Kind::Timestamp) => format!("CONVERT_TZ({constant}, '+00:00', @@time_zone)"),
            _ => constant.to_owned(),
        }
    }

    /// Leaves out the rows that have the constant, as the catalog spells it.
    pub fn add_other_than(&self, filter: &mut Filter, column: &Column, constant: &str) {
        let dialect = self.engine.dialect();
        let (name, constant) = (dialect.quote(&column.name), self.constant_for(column, constant));
        let sql = match (dialect.syntax(), column.kind) {
            // The constant is read as a double.
            (Syntax::MySql { .. }, Kind::Float) => format!("abs({name} - {constant}) > abs({constant}) / 1e6"),
            // Some of these types have no equality.
            (Syntax::Postgres, Kind::Json | Kind::Text | Kind::Float) => {
                format!("{name}::text <> CAST({constant} AS {})::text", column.declared)
            }
            _ => format!("{name} <> {constant}"),
        };
        filter.add(vec![Condition { sql: format!("({sql}) IS NOT FALSE"), range: None }]);
    }

    /// A value from either end of the table that does not fit `format`.
    pub async fn misfit(&mut self, table: &Table, column: &Column, format: ColumnFormat) -> DbResult<Option<String>> {
        let dialect = self.engine.dialect();
        let is_whole = |index: &&Index| index.parts[0].prefix.is_none();
        let Some(key) = table.key().or(table.indexes.iter().find(is_whole)) else { return Ok(None) };
        for direction in ["ASC", "DESC"] {
            let name = dialect.quote(&column.name);
            let from = dialect.table(&table.name);
            let first = dialect.quote(&key.parts[0].column);
            let index = dialect.using(key);
            let sample = self
                .texts(format!("SELECT {name} FROM {from} {index} ORDER BY {first} {direction} LIMIT {SAMPLE_ROWS}"))
                .await?;
            if let Some(value) = sample.into_iter().flatten().find(|value| !fits(format, value)) {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// On MySQL, where names need the time zone tables.
    pub async fn knows_zone(&mut self, zone: &str) -> DbResult<bool> {
        let zone = self.engine.dialect().text(zone);
        Ok(self.texts(format!("SELECT CONVERT_TZ('2020-01-01', '+00:00', {zone}) IS NOT NULL")).await? == [["1"]])
    }

    /// Has the server parse the filter and resolve its names, reading no row.
    pub async fn try_filter(&mut self, table: &Table, filter: &Filter) -> DbResult<()> {
        let from = self.engine.dialect().table(&table.name);
        self.execute(format!("SELECT 1 FROM {from} WHERE {} LIMIT 0", filter.sql)).await.map(drop)
    }
}
