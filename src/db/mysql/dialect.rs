//! How MySQL, MariaDB and TiDB spell statements.

use super::inserts::Inserts;
use super::values::{self, OWN_SQL_MODE, ZERO_DATE};
use super::{Flavor, odd_dates, types};
use crate::db::json::same_json;
use crate::db::{
    Column, Cutoff, DbResult, Dialect, Field, Index, Kind, Layout, Lock, MARKER_COLUMNS, PLACE, Row, Sample, Table,
    TableName,
};
use crate::model::Syntax;

#[derive(Debug, Clone, Copy, Default)]
pub struct MySqlDialect {
    pub(super) flavor: Flavor,
    pub version: [u32; 3],
    pub largest_packet: usize,
    /// The session's zone is the server's default rather than UTC.
    pub in_client_zone: bool,
    pub plain_backslashes: bool,
    pub ansi_quotes: bool,
    /// The session makes dates as the client's SQL mode has it.
    pub checks_dates: bool,
    /// The session's zone has changed its offset at some time.
    pub zone_shifts: bool,
}

impl MySqlDialect {
    pub(super) fn can_avoid_waits(&self) -> bool {
        match self.flavor {
            Flavor::MySql => self.version >= [8, 0, 1],
            Flavor::MariaDb => self.version >= [10, 6, 0],
            Flavor::TiDb => false,
        }
    }

    pub(super) fn deletes_without_waiting(&self) -> bool {
        self.flavor == Flavor::MariaDb && self.version >= [10, 3, 0]
    }

    /// No cast gives FLOAT(M,D), which compares by its decimals. A server without JSON_TABLE rejects the statement.
    fn constant_of_type(&self, field: &Field, cell: Option<&[u8]>) -> String {
        let Column { kind, declared, .. } = &field.column;
        let has_json_table = self.can_avoid_waits() && self.version >= [8, 0, 4];
        let needs_type = declared.contains('(') || has_json_table && declared.starts_with("float");
        if *kind != Kind::Float || !needs_type {
            return values::typed(field, cell);
        }
        let array = self.text(&format!("[{}]", String::from_utf8_lossy(cell.unwrap_or_default())));
        format!("(SELECT v FROM JSON_TABLE({array}, '$[*]' COLUMNS (v {declared} PATH '$')) j)")
    }

    pub(super) fn server_inserts(&self) -> Inserts<'_> {
        let (largest_packet, has_numeric_times) = (self.largest_packet, self.flavor != Flavor::TiDb);
        Inserts { dialect: self, largest_packet, mode: OWN_SQL_MODE, now: None, has_numeric_times, is_script: false }
    }

    /// Compares with an instant from a zone whose clocks may repeat an hour. The local bounds serve the
    /// index, and are widened near a clock change; the Unix time decides.
    fn compare_instant(column: &str, operator: &str, unix: &str) -> String {
        let slack = format!(
            "INTERVAL IFNULL(2 * ABS(14400 - TIMESTAMPDIFF(SECOND, FROM_UNIXTIME({unix} - 7200), FROM_UNIXTIME({unix} + 7200))), 0) SECOND"
        );
        let (low, high) = (format!("FROM_UNIXTIME({unix}) - {slack}"), format!("FROM_UNIXTIME({unix}) + {slack}"));
        let range = match operator {
            ">" => format!("{column} > {low}"),
            "<" => format!("{column} < {high}"),
            _ => format!("{column} >= {low} AND {column} <= {high}"),
        };
        format!("({range} AND IFNULL(UNIX_TIMESTAMP({column}), 0) {operator} {unix})")
    }
}

impl Dialect for MySqlDialect {
    fn syntax(&self) -> Syntax {
        Syntax::MySql { backslash_escapes: !self.plain_backslashes, ansi_quotes: self.ansi_quotes }
    }

    fn begin(&self) -> &'static str {
        match self.flavor {
            // In an optimistic transaction FOR UPDATE takes no lock.
            Flavor::TiDb => "BEGIN PESSIMISTIC",
            // The last DELETE left it at 0, and then a row that SKIP LOCKED passes over makes the COMMIT fail.
            _ if self.deletes_without_waiting() => "SET innodb_lock_wait_timeout = 1; START TRANSACTION",
            _ => "START TRANSACTION",
        }
    }

    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::SkipBusy if self.can_avoid_waits() => " FOR UPDATE SKIP LOCKED",
            Lock::Shared if self.shares_locks() && self.flavor == Flavor::MySql => " FOR SHARE NOWAIT",
            Lock::Shared if self.shares_locks() => " LOCK IN SHARE MODE NOWAIT",
            _ if self.can_avoid_waits() || self.flavor == Flavor::TiDb => " FOR UPDATE NOWAIT",
            _ => " FOR UPDATE",
        }
    }

    /// TiDB takes no shared lock, and the older servers are untested.
    fn shares_locks(&self) -> bool {
        self.can_avoid_waits()
    }

    fn using(&self, index: &Index) -> String {
        format!("FORCE INDEX ({})", self.quote(&index.name))
    }

    /// FORCE INDEX rules out a scan of the table, but not of an index that has every column named. Such a scan wins
    /// when stale statistics call the table small, and a DELETE then locks every row. So one more column is named.
    fn forbid_scan(&self, table: &Table, index: &Index, alias: &str) -> String {
        // It could cut the ranges of a key down to its first column there.
        if self.flavor == Flavor::TiDb {
            return String::new();
        }
        let indexed: Vec<String> = table.key().into_iter().chain([index]).flat_map(Index::columns).collect();
        let others = table.columns.iter().filter(|column| !column.generated && !indexed.contains(&column.name));
        let width = |column: &&Column| match column.kind {
            Kind::Text | Kind::Binary | Kind::Json => column.room[0] as u64,
            _ => 0,
        };
        let naming = |column: &Column| format!(" AND (1 OR {alias}{} IS NULL)", self.quote(&column.name));
        others.min_by_key(width).map(naming).unwrap_or_default()
    }

    fn seeks_by_plain_bounds(&self) -> bool {
        false
    }

    /// Text that has to be converted could turn the list into a scan.
    fn tuple_list(&self, fields: &[&Field], tuples: &str) -> Option<String> {
        let is_plain = |field: &&Field| field.column.is_date() || types::base_type(&field.column).ends_with("int");
        (self.can_avoid_waits() && fields.iter().all(is_plain)).then(|| format!("({tuples})"))
    }

    /// From 8.0.3 a new foreign key takes the metadata lock of its parent.
    fn holds_attachments(&self) -> bool {
        self.flavor == Flavor::MySql && self.version >= [8, 0, 3]
    }

    fn blurs_repeated_hour(&self) -> bool {
        self.flavor == Flavor::TiDb && self.zone_shifts
    }

    fn locks_index_entries(&self) -> bool {
        true
    }

    fn stops_ranges_at_limit(&self) -> bool {
        // TiDB is untested.
        self.flavor != Flavor::TiDb
    }

    fn terms_per_statement(&self) -> usize {
        // MariaDB turns a list of 1,000 into a subquery, and may then scan the table.
        900
    }

    fn text(&self, text: &str) -> String {
        let mut out = String::new();
        let text = text.replace('\0', "");
        values::write_quoted(&mut out, &if self.plain_backslashes { text } else { text.replace('\\', "\\\\") });
        out
    }

    fn in_written_order(&self, select: String) -> String {
        select.replacen("SELECT ", "SELECT STRAIGHT_JOIN ", 1)
    }

    fn read(&self, column: &str, field: &Field) -> String {
        values::read(column, field)
    }

    fn decode(&self, field: &Field, cell: &[u8], row: &mut Row) {
        values::decode(field, cell, row);
    }

    fn literal(&self, field: &Field, value: &[u8]) -> String {
        let mut out = String::new();
        values::write_literal(&mut out, field, value);
        out
    }

    fn assigned(&self, field: &Field, value: &[u8]) -> String {
        match (!self.can_list(field)).then(|| values::unix_of(value)).flatten() {
            Some(unix) => format!("FROM_UNIXTIME({unix})"),
            None => self.literal(field, value),
        }
    }

    fn compare(&self, column: &str, field: &Field, operator: &str, value: &[u8]) -> String {
        if let Some(unix) = (!self.can_list(field)).then(|| values::unix_of(value)).flatten() {
            return Self::compare_instant(column, operator, &unix);
        }
        if self.rejects_odd_dates()
            && let Some(comparison) = odd_dates::compare(column, &field.column, operator, value)
        {
            return comparison;
        }
        let ordinal = (field.column.kind == Kind::Integer && types::base_type(&field.column) == "enum")
            .then(|| str::from_utf8(value).ok()?.parse::<usize>().ok());
        if let Some(ordinal) = ordinal.flatten()
            && operator != "="
        {
            // An index gives no range for `>` on an ENUM, only for a list.
            let others = (0..=types::labels(&field.column).len())
                .filter(|other| if operator == ">" { *other > ordinal } else { *other < ordinal });
            let list: Vec<String> = others.map(|other| other.to_string()).collect();
            return if list.is_empty() { "1 = 0".to_owned() } else { format!("{column} IN ({})", list.join(",")) };
        }
        format!("{column} {operator} {}", self.literal(field, value))
    }

    fn can_list(&self, field: &Field) -> bool {
        !(self.in_client_zone && field.column.kind == Kind::Timestamp)
    }

    fn takes_constants_for_dates(&self) -> bool {
        self.flavor != Flavor::MariaDb
    }

    /// MariaDB compares a column with any such literal, whatever the mode.
    fn rejects_odd_dates(&self) -> bool {
        self.checks_dates && self.flavor == Flavor::MySql
    }

    fn in_index_order(&self, column: &Column) -> Field {
        match column.kind {
            Kind::Choice => Field::of(&Column { kind: Kind::Integer, charset: None, ..column.clone() }),
            _ => Field::of(column),
        }
    }

    fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell
    }

    fn same_value(&self, field: &Field, written: &[u8], read: &[u8]) -> bool {
        match types::base_type(&field.column) {
            "json" => same_json(written, read),
            "binary" if field.is_retyped => {
                read.strip_prefix(written).is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
            }
            _ => false,
        }
    }

    fn inserts(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>> {
        Inserts { has_numeric_times: false, is_script: true, ..self.server_inserts() }.of(layout, rows)
    }

    fn delete(&self, layout: &Layout, condition: &str) -> String {
        let (table, from) = (self.table(layout.name()), self.table_of(layout));
        let no_wait = if self.deletes_without_waiting() { "SET innodb_lock_wait_timeout = 0; " } else { "" };
        // Only the form for several tables takes an index hint. Without one, a small table is scanned, locks and all.
        match &layout.index {
            Some(index) => format!("{no_wait}DELETE {table} FROM {from} {} WHERE {condition}", self.using(index)),
            None => format!("{no_wait}DELETE FROM {from} WHERE {condition}"),
        }
    }

    /// Unless it needs a column outside the key, MariaDB may read all of the index.
    fn delete_notes(&self, table: &TableName, condition: &str) -> String {
        format!(
            "DELETE {0} FROM {0} FORCE INDEX (PRIMARY) WHERE {condition} AND (1 OR token IS NULL)",
            self.table(table)
        )
    }

    /// InnoDB does not show its row ids, so identical rows have one address.
    fn row_address(&self, layout: &Layout) -> String {
        let digest =
            |field: &Field| format!("IFNULL(SHA2({}, 256), '')", self.read(&self.quote(&field.column.name), field));
        let digests = layout.fields.iter().filter(|field| !field.absent).map(digest);
        format!("CAST(SHA2(CONCAT_WS(',', {}), 256) AS BINARY)", Vec::from_iter(digests).join(", "))
    }

    fn before(&self, column: &Column, cutoff: &Cutoff) -> String {
        let name = self.quote(&column.name);
        let before = match column.kind {
            Kind::Timestamp => self.compare(
                &name,
                &Field::of(column),
                "<",
                values::utc_of(&cutoff.unix.to_string()).unwrap_or_default().as_bytes(),
            ),
            _ => format!("{name} < {}", self.text(&cutoff.local)),
        };
        let zero = if self.flavor == Flavor::MySql { "0".to_owned() } else { format!("'{ZERO_DATE} 00:00:00'") };
        format!("{name} > {zero} AND {before}")
    }

    fn create_marker_table(&self, name: &TableName) -> String {
        let columns = MARKER_COLUMNS.map(|column| format!("{column} text NOT NULL")).join(", ");
        format!(
            "CREATE TABLE IF NOT EXISTS {} (archive_table varbinary(255) NOT NULL PRIMARY KEY, {columns}) ENGINE=InnoDB CHARSET=utf8mb4",
            self.table(name)
        )
    }

    fn add_look_up_index(&self, table: &TableName, columns: &[Column]) -> String {
        // Four bytes a character of this many fit the 767 bytes that every server allows.
        const LONGEST_PART: f64 = 191.0;
        let part = |column: &Column| match column.kind {
            Kind::Text | Kind::Binary | Kind::Json if column.room[0] > LONGEST_PART => {
                format!("{}({LONGEST_PART})", self.quote(&column.name))
            }
            _ => self.quote(&column.name),
        };
        let parts = columns.iter().map(part).collect::<Vec<_>>().join(", ");
        format!("ALTER TABLE {} ADD INDEX ({parts})", self.table(table))
    }

    fn sample(&self) -> Sample {
        Sample(include_str!("sample.sql"))
    }

    fn add_index(&self, table: &TableName, columns: &[String], unique: bool) -> String {
        let columns = columns.iter().map(|column| self.quote(column)).collect::<Vec<_>>().join(", ");
        format!("ALTER TABLE {} ADD {}INDEX ({columns})", self.table(table), if unique { "UNIQUE " } else { "" })
    }

    fn rows_as_table(&self, _: &Table, fields: &[Field], rows: &[Row]) -> (String, String) {
        let select = |(ordinal, row): (usize, &Row)| {
            let value = |(field, cell): (&Field, _)| {
                format!(", {} AS {}", self.constant_of_type(field, cell), self.quote(&field.column.name))
            };
            format!("SELECT {ordinal} AS {PLACE}{}", String::from_iter(fields.iter().zip(row.cells()).map(value)))
        };
        // The limit keeps the server from pushing the filter down to the constants, whose collations would then win.
        let union = rows.iter().enumerate().map(select).collect::<Vec<_>>().join(" UNION ALL ");
        (String::new(), format!("{union} LIMIT {}", rows.len()))
    }

    fn script_settings(&self) -> String {
        format!("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '{OWN_SQL_MODE}';\n")
    }

    fn fits(&self, from: &Column, to: &Column) -> bool {
        types::fits(from, to)
    }

    fn converts_otherwise(&self, was: &str, now: &Column) -> bool {
        types::converts_otherwise(was, now)
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        // There an archive keeps some text as bytes.
        let needs_more_bytes = self.flavor == Flavor::TiDb && from.kind == Kind::Binary && to.charset.is_some();
        types::widened(from, to).is_some() || needs_more_bytes && !types::fits(to, from)
    }

    /// InnoDB links an ENUM or a SET by its number, and `=` by its label. It compares text with a number as a float.
    /// InnoDB links a DECIMAL or a YEAR by its bytes.
    fn joins_as_a_key(&self, parent: &Column, child: &Column) -> bool {
        let shared = |a: &Column, b: &Column| b.declared.starts_with(a.declared.trim_end_matches(')'));
        let is_number = |column: &Column| matches!(column.kind, Kind::Integer | Kind::Decimal | Kind::Float);
        let has_choice = parent.kind == Kind::Choice || child.kind == Kind::Choice;
        let is_year_and_byte =
            matches!([parent, child].map(types::base_type), ["year", "tinyint"] | ["tinyint", "year"]);
        let has_other_scale = [parent.kind, child.kind] == [Kind::Decimal; 2] && parent.room[2] != child.room[2];
        !has_other_scale
            && !is_year_and_byte
            && is_number(parent) == is_number(child)
            && (!has_choice || shared(parent, child) || shared(child, parent))
    }

    /// A join cuts the parent's text to the child's length, though `ss` may equal `ß`, and drops the padding of a CHAR.
    fn may_miss_odd_children(&self, parent: &Column, child: &Column) -> bool {
        let Some(collation) = &child.collation else { return false };
        let expands = !["_bin", "_general_ci", "_swedish_ci"].iter().any(|plain| collation.ends_with(plain));
        expands && child.room[0] < parent.room[0]
            || !types::pads_with_spaces(collation) && types::base_type(parent) != types::base_type(child)
    }

    fn tells_apart(&self, from: &Column, to: &Column) -> bool {
        types::tells_apart(from, to)
    }
}
