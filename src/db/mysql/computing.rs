//! Writes to a table that computes values of its own. A generated column, an index on an expression and a CHECK go by the
//! session's zone and date modes, and under others than the application's, InnoDB misses or misplaces index entries.

use std::collections::{BTreeMap, BTreeSet};

use super::inserts::Inserts;
use super::session::MySql;
use super::values::{OWN_SQL_MODE, unix_of};
use crate::db::{DbResult, Dialect, Kind, Layout, Row};

/// Clocks change only at multiples of this.
const QUARTER_HOUR: i64 = 900;
const ASKED_AT_ONCE: usize = 500;

/// `definition` is the table's CREATE TABLE.
pub fn computes(definition: &str) -> bool {
    definition.lines().map(str::trim_start).any(|line| {
        let is_on_expression = !line.starts_with('`') && (line.contains("` ((") || line.contains(",("));
        // MariaDB's JSON is text with such a check.
        let has_check = line.matches("CHECK (").count() > line.matches("CHECK (json_valid(").count();
        is_on_expression || has_check || line.contains(" GENERATED ALWAYS AS (")
    })
}

fn quarter_hours<'a>(layout: &'a Layout, row: &'a Row) -> impl Iterator<Item = i64> + 'a {
    let instants = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.column.kind == Kind::Timestamp);
    let seconds = instants.filter_map(|(_, cell)| unix_of(cell?)?.split('.').next()?.parse::<i64>().ok());
    seconds.map(|second| second - second % QUARTER_HOUR)
}

impl MySql {
    /// Of these instants, those whose local time the server would read as another, each with its offset from UTC.
    async fn repeated_offsets(&mut self, instants: BTreeSet<i64>) -> DbResult<BTreeMap<i64, String>> {
        let mut offsets = BTreeMap::new();
        for instants in Vec::from_iter(instants).chunks(ASKED_AT_ONCE) {
            let list =
                Vec::from_iter(instants.iter().map(|instant| format!("SELECT {instant} AS at"))).join(" UNION ALL ");
            let sql = format!(
                "SELECT at, TIMESTAMPDIFF(MINUTE, '1970-01-01' + INTERVAL at SECOND, FROM_UNIXTIME(at)) AS minutes
                 FROM ({list}) instants WHERE UNIX_TIMESTAMP(FROM_UNIXTIME(at)) <> at"
            );
            for row in self.records(sql).await? {
                let minutes: i64 = row.text("minutes").parse().unwrap_or(0);
                let (sign, minutes) = (if minutes < 0 { '-' } else { '+' }, minutes.abs());
                offsets.insert(row.number("at") as i64, format!("{sign}{:02}:{:02}", minutes / 60, minutes % 60));
            }
        }
        Ok(offsets)
    }

    /// A row from an hour that the clocks repeat goes in under its fixed offset, and one with an odd date under a mode
    /// that takes it.
    pub(super) async fn insert_as_client(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        let offsets = self.repeated_offsets(rows.iter().flat_map(|row| quarter_hours(layout, row)).collect()).await?;
        let mut groups = BTreeMap::<(Option<&String>, bool), Vec<&Row>>::new();
        for row in rows {
            let offset = quarter_hours(layout, row).find_map(|instant| offsets.get(&instant));
            let mut cells = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written());
            let is_odd = cells.any(|(field, cell)| cell.is_some_and(|value| field.column.is_odd_date(value)));
            groups.entry((offset, is_odd)).or_default().push(row);
        }
        let (dialect, clients) = (self.dialect.clone(), self.client_write_mode());
        for ((offset, is_odd), rows) in groups {
            let mode = if is_odd { OWN_SQL_MODE } else { &clients };
            let statements = Inserts { mode, ..Inserts::for_server(&dialect) }.of(layout, &rows)?;
            let zone = offset.map_or("@zone".to_owned(), |offset| dialect.text(offset));
            self.execute(format!(
                "SET @zone = @@time_zone, @mode = @@sql_mode; SET time_zone = {zone}, sql_mode = '{mode}'"
            ))
            .await?;
            let inserted = self.execute_all(statements).await;
            inserted.and(self.execute("SET time_zone = @zone, sql_mode = @mode".to_owned()).await)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::computes;

    #[test]
    fn expressions_are_told_from_plain_definitions() {
        for (line, expected) in [
            ("  `day` date GENERATED ALWAYS AS (cast(`d` as date)) VIRTUAL,", true),
            ("  KEY `kd` ((cast(`d` as date))),", true),
            ("  UNIQUE KEY `kd` (`a`,(cast(`d` as date)))", true),
            ("  CONSTRAINT `c` CHECK (`day` = cast(`d` as date))", true),
            ("  `j` longtext DEFAULT NULL CHECK (json_valid(`j`)),", false),
            ("  KEY `k` (`a`(10),`b`),", false),
        ] {
            assert_eq!(computes(line), expected, "{line}");
        }
    }
}
