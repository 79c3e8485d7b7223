//! How SQLite spells statements and values.
//!
//! A value carries its own type, so it travels with a tag: `r` for a real, `t` for text and `b` for a
//! blob. An integer is just its digits.

use crate::db::{
    Column, Cutoff, DbResult, Dialect, Field, Index, Kind, Layout, Lock, MARKER_COLUMNS, PLACE, Row, Sample, Table,
    TableName,
};
use crate::model::Syntax;

const ROWS_PER_INSERT: usize = 500;

pub struct SqliteDialect;

/// A whole number scaled by powers of two, which is exact. SQLite's reading of decimals is not.
fn exact_real(number: f64) -> String {
    if number == 0.0 || number.is_infinite() {
        let sign = if number.is_sign_negative() { "-" } else { "" };
        return format!("{sign}{}", if number == 0.0 { "0.0" } else { "9e999" });
    }
    let biased = (number.to_bits() >> 52 & 0x7ff) as i32;
    let fraction = number.to_bits() & ((1 << 52) - 1);
    let whole = if biased == 0 { fraction } else { fraction | 1 << 52 };
    let mut exponent = biased.max(1) - 1075 + whole.trailing_zeros() as i32;
    let mut sql = format!("(1.0 * {}{}", if number < 0.0 { "-" } else { "" }, whole >> whole.trailing_zeros());
    while exponent != 0 {
        let step = exponent.clamp(-62, 62);
        sql += &format!(" {} {}", if step < 0 { '/' } else { '*' }, 1u64 << step.abs());
        exponent -= step;
    }
    sql + ")"
}

/// How a column converts what is stored in it, by SQLite's own rules for a declared type.
pub(super) fn affinity(column: &Column) -> &'static str {
    let declared = column.declared.to_uppercase();
    let has = |words: &[&str]| words.iter().any(|word| declared.contains(word));
    match () {
        () if has(&["INT"]) => "numeric",
        () if has(&["CHAR", "CLOB", "TEXT"]) => "text",
        () if has(&["BLOB"]) || declared.is_empty() || declared == "ANY" => "none",
        () if has(&["REAL", "FLOA", "DOUB"]) => "real",
        () => "numeric",
    }
}

impl SqliteDialect {
    pub(super) fn list(&self, columns: &[String]) -> String {
        columns.iter().map(|column| self.quote(column)).collect::<Vec<_>>().join(", ")
    }
}

impl Dialect for SqliteDialect {
    fn table(&self, name: &TableName) -> String {
        self.quote(&name.table)
    }

    fn syntax(&self) -> Syntax {
        Syntax::Sqlite
    }

    fn begin(&self) -> &'static str {
        "BEGIN IMMEDIATE"
    }

    fn lock(&self, _: Lock) -> &'static str {
        ""
    }

    fn shares_locks(&self) -> bool {
        false
    }

    fn using(&self, index: &Index) -> String {
        if index.name.is_empty() { "NOT INDEXED".to_owned() } else { format!("INDEXED BY {}", self.quote(&index.name)) }
    }

    fn forbid_scan(&self, _: &Table, _: &Index, _: &str) -> String {
        String::new()
    }

    fn seeks_by_plain_bounds(&self) -> bool {
        true
    }

    fn terms_per_statement(&self) -> usize {
        // Each OR deepens the expression, whose limit is 1,000.
        200
    }

    fn text(&self, text: &str) -> String {
        format!("'{}'", text.replace('\0', "").replace('\'', "''"))
    }

    fn in_written_order(&self, select: String) -> String {
        // CROSS JOIN already does that.
        select
    }

    fn read(&self, column: &str, _: &Field) -> String {
        column.to_owned()
    }

    fn decode(&self, _: &Field, cell: &[u8], row: &mut Row) {
        row.push(Some(cell));
    }

    fn literal(&self, _: &Field, value: &[u8]) -> String {
        let content = self.content(value);
        let text = str::from_utf8(content).ok().filter(|text| !text.contains('\0'));
        let plain = match value.first() {
            Some(b'b') => None,
            Some(b't') => {
                Some(text.map_or_else(|| format!("CAST(X'{}' AS TEXT)", hex::encode(content)), |text| self.text(text)))
            }
            Some(b'r') => text.and_then(|text| text.parse().ok()).map(exact_real),
            _ => text.and_then(|text| text.parse::<i64>().ok()).map(|number| number.to_string()),
        };
        plain.unwrap_or_else(|| format!("X'{}'", hex::encode(content)))
    }

    fn compare(&self, column: &str, field: &Field, operator: &str, value: &[u8]) -> String {
        format!("{column} {operator} {}", self.literal(field, value))
    }

    fn can_list(&self, _: &Field) -> bool {
        true
    }

    fn in_index_order(&self, column: &Column) -> Field {
        Field::of(column)
    }

    fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        match cell {
            [b'r' | b't' | b'b', content @ ..] => content,
            _ => cell,
        }
    }

    fn same_value(&self, _: &Field, _: &[u8], _: &[u8]) -> bool {
        false
    }

    fn inserts(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>> {
        // The default that filled an added column's old rows cannot be removed. Once the source has dropped the
        // column, new rows must not get it.
        let is_dropped = |column: &&Column| {
            layout.table.own_mark.is_some()
                && column.backfill.is_some()
                && !layout.fields.iter().any(|field| field.column.name == column.name)
        };
        let dropped: Vec<&Column> = layout.table.columns.iter().filter(is_dropped).collect();
        let written = layout.fields.iter().filter(|field| field.is_written()).map(|field| &field.column);
        let columns: Vec<String> = written.chain(dropped.iter().copied()).map(|column| column.name.clone()).collect();
        let [shard_column, shard] = layout.table.insert_prefixes(self);
        let tuple = |row: &&Row| {
            let cells = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written());
            let values = cells.map(|(field, cell)| cell.map_or("NULL".to_owned(), |value| self.literal(field, value)));
            format!("({shard}{}{})", values.collect::<Vec<_>>().join(","), ",NULL".repeat(dropped.len()))
        };
        // OR ABORT overrides a table's own ON CONFLICT REPLACE or IGNORE.
        let table = self.table(layout.name());
        let head = format!("INSERT OR ABORT INTO {table} ({shard_column}{}) VALUES ", self.list(&columns));
        let chunks = rows.chunks(ROWS_PER_INSERT);
        Ok(chunks.map(|rows| head.clone() + &rows.iter().map(tuple).collect::<Vec<_>>().join(",")).collect())
    }

    fn delete(&self, layout: &Layout, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.table(layout.name()))
    }

    fn row_address(&self, _: &Layout) -> String {
        "CAST(_rowid_ AS TEXT)".to_owned()
    }

    fn before(&self, column: &Column, cutoff: &Cutoff) -> String {
        // Numbers sort before all text, so the lower bound keeps them out.
        let name = self.quote(&column.name);
        format!("{name} >= '1000-01-01' AND {name} < {} AND {name} LIKE '____-__-__%'", self.text(&cutoff.local))
    }

    fn create_marker_table(&self, name: &TableName) -> String {
        let columns = MARKER_COLUMNS.map(|column| format!("{column} TEXT NOT NULL")).join(", ");
        format!("CREATE TABLE IF NOT EXISTS {} (archive_table TEXT NOT NULL PRIMARY KEY, {columns})", self.table(name))
    }

    fn sample(&self) -> Sample {
        Sample(include_str!("sample.sql"))
    }

    fn add_index(&self, table: &TableName, columns: &[String], unique: bool) -> String {
        self.create_index(table, columns, unique, &[])
    }

    /// A temporary table gives the values their columns' affinities, and the union the columns' collations.
    fn rows_as_table(&self, table: &Table, fields: &[Field], rows: &[Row]) -> (String, String) {
        let tuple = |(ordinal, row): (usize, &Row)| {
            let value = |(field, cell): (&Field, Option<&[u8]>)| {
                format!(", {}", cell.map_or("NULL".to_owned(), |value| self.literal(field, value)))
            };
            format!("({ordinal}{})", String::from_iter(fields.iter().zip(row.cells()).map(value)))
        };
        let columns = String::from_iter(fields.iter().map(|field| format!(", {}", self.quote(&field.column.name))));
        let none = format!("SELECT 0 AS {PLACE}{columns} FROM {} WHERE 0", self.table(&table.name));
        let tuples = rows.iter().enumerate().map(tuple).collect::<Vec<_>>().join(", ");
        let held = "temp._stowdeck_rows";
        let before =
            format!("DROP TABLE IF EXISTS {held}; CREATE TABLE {held} AS {none}; INSERT INTO {held} VALUES {tuples}; ");
        (before, format!("{none} UNION ALL SELECT * FROM {held} LIMIT {}", rows.len()))
    }

    fn script_settings(&self) -> String {
        String::new()
    }

    fn fits(&self, from: &Column, to: &Column) -> bool {
        (affinity(to) == "none" || affinity(from) == affinity(to))
            && (to.kind != Kind::Integer || from.kind == Kind::Integer)
    }

    fn widens(&self, _: &Column, _: &Column) -> bool {
        false
    }

    /// A foreign key converts the child's value as its parent's column would, and `=` converts only towards numbers.
    fn joins_as_a_key(&self, parent: &Column, child: &Column) -> bool {
        let is_number = |column: &Column| ["numeric", "real"].contains(&affinity(column));
        is_number(parent) || affinity(parent) == affinity(child) || affinity(parent) == "none" && !is_number(child)
    }

    fn tells_apart(&self, from: &Column, to: &Column) -> bool {
        to.collation.is_none() || from.collation == to.collation
    }
}
