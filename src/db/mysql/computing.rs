//! Writes to a table that computes values of its own. A generated column, an index on an expression and a CHECK go by the
//! session's zone and date modes, and under others than the application's, InnoDB misses or misplaces index entries.

use std::collections::{BTreeMap, BTreeSet};

use super::inserts::Inserts;
use super::session::MySql;
use super::types::base_type;
use super::values::unix_of;
use crate::db::{Column, DbError, DbResult, Dialect, Failure, Kind, Layout, Row, Table};
use crate::model::backticked;

/// Clocks change only at multiples of this.
const QUARTER_HOUR: i64 = 900;
const ASKED_AT_ONCE: usize = 500;

/// The lines of a CREATE TABLE that have an expression.
fn expressions(definition: &str) -> impl Iterator<Item = &str> {
    definition.lines().map(str::trim_start).filter(|line| {
        let is_on_expression = !line.starts_with('`') && (line.contains("` ((") || line.contains(",("));
        // MariaDB's JSON is text with such a check.
        let has_check = line.matches("CHECK (").count() > line.matches("CHECK (json_valid(").count();
        is_on_expression || has_check || line.contains(" GENERATED ALWAYS AS (")
    })
}

pub fn computes(definition: &str) -> bool {
    expressions(definition).next().is_some()
}

fn is_computed_with(table: &Table, column: &Column) -> bool {
    expressions(&table.definition).any(|line| line.contains(&backticked(&column.name)))
}

fn goes_by_zone(table: &Table) -> bool {
    expressions(&table.definition).any(|line| line.contains("unix"))
        || table.columns.iter().any(|column| column.kind == Kind::Timestamp && is_computed_with(table, column))
}

/// Each TIMESTAMP value of the row, with the start of its quarter of an hour.
fn instants<'a>(layout: &'a Layout, row: &'a Row) -> impl Iterator<Item = (&'a [u8], i64)> + 'a {
    let cells = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.column.kind == Kind::Timestamp);
    cells.filter_map(|(_, cell)| {
        let second = unix_of(cell?)?.split('.').next()?.parse::<i64>().ok()?;
        Some((cell?, second - second % QUARTER_HOUR))
    })
}

/// How a row's instants are written exactly.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Clock<'a> {
    Local,
    /// One is in an hour that the clocks repeat, and this is the offset there.
    Offset(&'a String),
    /// Others may have another offset, so that one is written as the session's time.
    SetTo(&'a [u8]),
}

fn clock_for<'a>(layout: &'a Layout, row: &'a Row, offsets: &'a BTreeMap<i64, String>) -> DbResult<Clock<'a>> {
    let (repeated, others): (Vec<_>, Vec<_>) =
        instants(layout, row).partition(|(_, start)| offsets.contains_key(start));
    let Some((first, start)) = repeated.first() else { return Ok(Clock::Local) };
    if others.is_empty() || !goes_by_zone(&layout.table) {
        return Ok(Clock::Offset(&offsets[start]));
    }
    if repeated.iter().all(|(value, _)| value == first) {
        return Ok(Clock::SetTo(first));
    }
    let cause = "two of its instants are in an hour that the clocks repeat, and no one statement writes both in the zone \
                 that the table computes by; insert it by hand, from an export";
    Err(DbError::new(Failure::Data, cause))
}

impl MySql {
    /// Why this session cannot compute the table's values as the application's sessions do.
    pub(super) fn bar_to_computing(&self, table: &Table) -> Option<String> {
        let is_padded =
            |column: &&Column| base_type(column) == "char" && !column.generated && is_computed_with(table, column);
        if let Some(column) = table.columns.iter().find(is_padded)
            && self.server.client_mode.contains("PAD_CHAR_TO_FULL_LENGTH")
        {
            return Some(format!(
                "computes a value from the CHAR column {}, which the sql_mode PAD_CHAR_TO_FULL_LENGTH changes; drop that \
                 mode, or make the column a VARCHAR",
                column.name
            ));
        }
        let (on_connect, zone) = (self.variables.text("init_connect").to_lowercase(), &self.server.client_zone);
        let is_skipped = on_connect.contains("time_zone") && !on_connect.contains(&zone.to_lowercase());
        (is_skipped && goes_by_zone(table)).then(|| {
            "computes a value by the zone that init_connect sets, which an administrator skips; use an account without \
             SUPER or CONNECTION_ADMIN, or make that zone the server's default"
                .to_owned()
        })
    }

    /// For each row, whether only UTC spells its instants exactly, and the table allows that.
    pub(super) async fn need_utc(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<bool>> {
        let is_asked = self.dialect.in_client_zone && !goes_by_zone(&layout.table);
        let offsets = self.repeated_offsets(layout, if is_asked { rows } else { &[] }).await?;
        Ok(rows.iter().map(|row| instants(layout, row).any(|(_, start)| offsets.contains_key(&start))).collect())
    }

    /// Of the rows' quarter hours, those whose local time the server would read as another, each with its offset from UTC.
    async fn repeated_offsets(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<BTreeMap<i64, String>> {
        let instants = BTreeSet::from_iter(rows.iter().flat_map(|row| instants(layout, row)).map(|(_, start)| start));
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

    /// A row with an odd date goes in under a mode that takes it.
    pub(super) async fn insert_as_client(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        let offsets = self.repeated_offsets(layout, rows).await?;
        let mut groups = BTreeMap::<(Clock<'_>, bool), Vec<&Row>>::new();
        for row in rows {
            let mut cells = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written());
            let is_odd = cells.any(|(field, cell)| cell.is_some_and(|value| field.column.is_odd_date(value)));
            groups.entry((clock_for(layout, row, &offsets)?, is_odd)).or_default().push(row);
        }
        let dialect = self.dialect.clone();
        for ((clock, is_odd), rows) in groups {
            let mode = &self.client_write_mode(is_odd);
            let (now, set, reset) = match clock {
                Clock::Local => (None, String::new(), ""),
                Clock::Offset(offset) => {
                    (None, format!(", time_zone = {}", dialect.text(offset)), ", time_zone = @zone")
                }
                Clock::SetTo(now) => {
                    (Some(now), format!(", timestamp = {}", unix_of(now).unwrap_or_default()), ", timestamp = DEFAULT")
                }
            };
            let statements = Inserts { mode, now, ..dialect.server_inserts() }.of(layout, &rows)?;
            self.execute(format!("SET @zone = @@time_zone, @mode = @@sql_mode; SET sql_mode = '{mode}'{set}")).await?;
            let inserted = self.execute_all(statements).await;
            inserted.and(self.execute(format!("SET sql_mode = @mode{reset}")).await)?;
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
