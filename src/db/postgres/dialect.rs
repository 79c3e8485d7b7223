//! How PostgreSQL spells statements.

use jiff::Timestamp;

use super::values::{self, OWN_MONEY, OWN_ZONE, quoted};
use super::{heirs, types};
use crate::db::{
    Column, Cutoff, DbResult, Dialect, Field, Index, Kind, Layout, Lock, MARKER_COLUMNS, PLACE, Row, Sample, Table,
    TableName,
};
use crate::model::Syntax;

pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED";

/// The client's settings, where a filter runs under them and they print values otherwise than ours.
#[derive(Debug, Clone, Default)]
pub struct PostgresDialect {
    pub client_zone: Option<String>,
    pub client_money: Option<String>,
    /// It sends the whole text of a message that has a SET LOCAL to its workers.
    pub has_citus: bool,
    /// The database's encoding has characters that come back from UTF-8 as others.
    pub has_lossy_encoding: bool,
}

/// A domain over an enum has no operators until it is cast.
fn operand(column: &str, field: &Field) -> String {
    match field.column.kind {
        Kind::Choice => format!("{column}::{}", field.column.declared),
        _ => column.to_owned(),
    }
}

/// Gives `printed`, or fails the statement where `is_lossy`. Only a cast can raise an error here.
fn unless_lossy(column: &str, is_lossy: &str, cause: &str, printed: &str) -> String {
    let cause = quoted(cause);
    format!(
        "CASE WHEN CASE WHEN {is_lossy} THEN ({cause} || left({column}::text, 0))::int END IS NULL THEN {printed} END"
    )
}

fn unless_changed_by_utf8(column: &str, Column { name, .. }: &Column, printed: &str) -> String {
    let is_lossy = format!("convert_from(convert_to({column}::text, 'UTF8'), 'UTF8') <> {column}::text COLLATE \"C\"");
    let cause = format!(
        "a value of {name} would change in UTF-8, in which rows travel; correct it, or leave its row out by a filter"
    );
    unless_lossy(column, &is_lossy, &cause, printed)
}

/// A `seg` prints six digits, and an `xml` inside a composite no declaration. Only their stored bytes show that.
fn unless_printed_short(column: &str, Column { name, declared, attributes, .. }: &Column, printed: &str) -> String {
    // A composite is compared by its attributes, since its own header and compression are no part of the value.
    let row = if attributes.is_empty() || declared.ends_with("[]") { "ROW" } else { "" };
    let is_lossy = format!("NOT record_image_eq({row}({column}::{declared}), {row}({column}::text::{declared}))");
    let cause = format!(
        "a value of {name} would lose an XML declaration or a digit as text, in which rows travel; give that up with \
         SET {name} = {name}::text::{declared}, or leave its row out by a filter"
    );
    unless_lossy(column, &is_lossy, &cause, printed)
}

impl PostgresDialect {
    pub fn list(&self, names: &[String]) -> String {
        names.iter().map(|name| self.quote(name)).collect::<Vec<_>>().join(", ")
    }

    pub fn written_columns(&self, layout: &Layout) -> String {
        let written = layout.fields.iter().filter(|field| field.is_written());
        let [shard, _] = layout.table.insert_prefixes(self);
        shard + &self.list(&written.map(|field| field.column.name.clone()).collect::<Vec<_>>())
    }

    /// One statement that writes `rows` to `table`, which is the layout's own or an heir of it.
    pub(super) fn insert(&self, layout: &Layout, table: &TableName, rows: &[&Row]) -> String {
        let [_, shard] = layout.table.insert_prefixes(self);
        let tuple = |row: &&Row| {
            let cells = layout.fields.iter().zip(row.cells()).filter(|(field, _)| field.is_written());
            let values = cells.map(|(field, cell)| cell.map_or("NULL".to_owned(), |value| self.literal(field, value)));
            format!("({shard}{})", Vec::from_iter(values).join(", "))
        };
        let tuples = Vec::from_iter(rows.iter().map(tuple)).join(", ");
        format!(
            "INSERT INTO {} ({}) OVERRIDING SYSTEM VALUE VALUES {tuples}",
            self.table(table),
            self.written_columns(layout)
        )
    }

    /// An instant inside an array, a range or a record prints in the session's zone, which the filter needs to be
    /// the client's. An array's elements are evaluated in order, so ours is set just around the one value.
    fn print_in_own_settings(&self, column: &str) -> Option<String> {
        let settings = [("TimeZone", OWN_ZONE, &self.client_zone), ("lc_monetary", OWN_MONEY, &self.client_money)];
        let set = |name: &str, value: &str| format!("set_config('{name}', {}, true)", quoted(value));
        let pairs =
            settings.into_iter().filter_map(|(name, own, client)| Some((set(name, own), set(name, client.as_ref()?))));
        let (ours, theirs): (Vec<String>, Vec<String>) = pairs.unzip();
        let steps = format!("{}, format('%s', {column}), {}", ours.join(", "), theirs.join(", "));
        (!ours.is_empty())
            .then(|| format!("CASE WHEN num_nulls({column}) = 0 THEN (ARRAY[{steps}])[{}] END", ours.len() + 1))
    }
}

impl Dialect for PostgresDialect {
    fn quote(&self, name: &str) -> String {
        format!("\"{}\"", name.replace('"', "\"\""))
    }

    fn syntax(&self) -> Syntax {
        Syntax::Postgres
    }

    fn begin(&self) -> &'static str {
        BEGIN
    }

    fn lock(&self, lock: Lock) -> &'static str {
        match lock {
            Lock::None => "",
            Lock::SkipBusy => " FOR UPDATE SKIP LOCKED",
            Lock::All => " FOR UPDATE NOWAIT",
            Lock::Shared => " FOR SHARE NOWAIT",
        }
    }

    fn shares_locks(&self) -> bool {
        true
    }

    fn using(&self, _: &Index) -> String {
        String::new()
    }

    fn forbid_scan(&self, _: &Table, _: &Index, _: &str) -> String {
        String::new()
    }

    fn seeks_by_plain_bounds(&self) -> bool {
        false
    }

    fn compare_rows(&self, values: &[(&Field, &[u8])], operator: &str) -> Option<String> {
        let pair = |(field, value): &(&Field, &[u8])| {
            (operand(&self.quote(&field.column.name), field), self.literal(field, value))
        };
        // Citus would send the first column's operator for all of them.
        if self.has_citus && !values.iter().all(|(field, _)| types::is_portable(&field.column)) {
            return None;
        }
        let (columns, literals): (Vec<String>, Vec<String>) = values.iter().map(pair).unzip();
        Some(format!("({}) {operator} ({})", columns.join(", "), literals.join(", ")))
    }

    /// A bare list would be planned as so many ORs. The first row gives the others their types, and no length.
    fn tuple_list(&self, fields: &[&Field], tuples: &str) -> Option<String> {
        let nulls = Vec::from_iter(fields.iter().map(|field| format!("NULL::{}", field.column.declared))).join(",");
        let is_plain = |field: &&Field| types::is_portable(&field.column) && field.column.collation.is_none();
        fields.iter().all(is_plain).then(|| format!("(VALUES ({nulls}),{tuples})"))
    }

    fn seeks_by_several_ranges(&self) -> bool {
        false
    }

    fn nulls_sort_last(&self) -> bool {
        true
    }

    fn indexes_end_with_key(&self) -> bool {
        false
    }

    fn always_follows_foreign_keys(&self) -> bool {
        true
    }

    fn terms_per_statement(&self) -> usize {
        1000
    }

    fn text(&self, text: &str) -> String {
        quoted(text)
    }

    fn in_written_order(&self, select: String) -> String {
        if self.has_citus {
            return select;
        }
        format!("SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off; {select}")
    }

    fn read(&self, column: &str, field: &Field) -> String {
        if let Some(heir) = heirs::read(column, field) {
            return heir;
        }
        if field.column.kind == Kind::Timestamp {
            return format!("{column} AT TIME ZONE '{OWN_ZONE}'");
        }
        let printed = match field.column.declared.as_str() {
            // Printed as xml, a document loses its declaration.
            "xml" => Some(format!("{column}::text")),
            "xml[]" => Some(format!("{column}::text[]")),
            _ if types::prints_by_settings(&field.column) => self.print_in_own_settings(column),
            _ => None,
        };
        let mut printed = printed.unwrap_or_else(|| column.to_owned());
        if field.column.prints_short {
            printed = unless_printed_short(column, &field.column, &printed);
        }
        match field.column.kind {
            Kind::Text | Kind::Json | Kind::Choice if self.has_lossy_encoding => {
                unless_changed_by_utf8(column, &field.column, &printed)
            }
            _ => printed,
        }
    }

    fn decode(&self, field: &Field, cell: &[u8], row: &mut Row) {
        values::decode(field, cell, row);
    }

    fn literal(&self, field: &Field, value: &[u8]) -> String {
        values::literal(field, value)
    }

    fn compare(&self, column: &str, field: &Field, operator: &str, value: &[u8]) -> String {
        format!("{} {operator} {}", operand(column, field), self.literal(field, value))
    }

    fn can_list(&self, field: &Field) -> bool {
        field.column.kind != Kind::Choice
    }

    fn in_index_order(&self, column: &Column) -> Field {
        Field::of(column)
    }

    fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8] {
        cell
    }

    fn same_value(&self, field: &Field, written: &[u8], read: &[u8]) -> bool {
        field.is_retyped && values::is_reprint(&field.column, written, read)
    }

    fn inserts(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>> {
        Ok(heirs::by_table(layout, rows)?.iter().map(|(table, rows)| self.insert(layout, table, rows)).collect())
    }

    fn delete(&self, layout: &Layout, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.table(layout.name()))
    }

    fn row_address(&self, _: &Layout) -> String {
        "(tableoid::text || ctid::text)".to_owned()
    }

    fn row_age(&self) -> &'static str {
        "abs(age(xmin)::bigint)"
    }

    /// `-infinity` stands for "never", as a zero date does elsewhere.
    fn before(&self, column: &Column, cutoff: &Cutoff) -> String {
        let name = self.quote(&column.name);
        let end = match Timestamp::from_second(cutoff.unix) {
            Ok(instant) if column.kind == Kind::Timestamp => quoted(&instant.to_string()),
            _ => format!("timestamp {}", quoted(&cutoff.local)),
        };
        format!("{name} > '-infinity' AND {name} < {end}")
    }

    fn create_marker_table(&self, name: &TableName) -> String {
        let columns = MARKER_COLUMNS.map(|column| format!("{column} text NOT NULL")).join(", ");
        let table = self.table(name);
        format!("CREATE TABLE IF NOT EXISTS {table} (archive_table text COLLATE \"C\" PRIMARY KEY, {columns})")
    }

    fn add_look_up_index(&self, table: &TableName, columns: &[Column]) -> String {
        let names: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        format!("CREATE INDEX ON {} ({})", self.table(table), self.list(&names))
    }

    fn sample(&self) -> Sample {
        Sample(include_str!("sample.sql"))
    }

    fn add_index(&self, table: &TableName, columns: &[String], unique: bool) -> String {
        let unique = if unique { "UNIQUE " } else { "" };
        format!("CREATE {unique}INDEX CONCURRENTLY ON {} ({})", self.table(table), self.list(columns))
    }

    /// The table's own columns lead the union, and give it their collations.
    fn rows_as_table(&self, table: &Table, fields: &[Field], rows: &[Row]) -> (String, String) {
        let tuple = |(ordinal, row): (usize, &Row)| {
            let value = |(field, cell): (&Field, Option<&[u8]>)| {
                let literal = cell.map_or("NULL".to_owned(), |value| self.literal(field, value));
                format!(", ({literal})::{}", field.column.declared)
            };
            format!("({ordinal}{})", String::from_iter(fields.iter().zip(row.cells()).map(value)))
        };
        let columns = String::from_iter(fields.iter().map(|field| format!(", {}", self.quote(&field.column.name))));
        let tuples = rows.iter().enumerate().map(tuple).collect::<Vec<_>>().join(", ");
        let from = self.table(&table.name);
        (String::new(), format!("SELECT 0 AS {PLACE}{columns} FROM {from} WHERE false UNION ALL VALUES {tuples}"))
    }

    fn script_settings(&self) -> String {
        format!("SET client_encoding = 'UTF8'; SET IntervalStyle = postgres; SET lc_monetary = '{OWN_MONEY}';\n")
    }

    fn fits(&self, from: &Column, to: &Column) -> bool {
        types::fits(from, to)
    }

    fn converts_otherwise(&self, was: &str, now: &Column) -> bool {
        types::converts_otherwise(was, now)
    }

    fn widens(&self, from: &Column, to: &Column) -> bool {
        types::widens(from, to)
    }

    fn tells_apart(&self, from: &Column, to: &Column) -> bool {
        types::tells_apart(from, to)
    }

    fn joins_as_a_key(&self, parent: &Column, child: &Column) -> bool {
        types::joins_as_a_key(parent, child)
    }
}
