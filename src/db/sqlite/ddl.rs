//! The DDL of an archive table: the source's columns and key, in types that convert no value.

use super::dialect::{SqliteDialect, affinity};
use crate::db::{Column, Dialect, Kind, Table, TableName};

impl SqliteDialect {
    fn column(&self, column: &Column) -> String {
        let is_plain = column.declared.chars().all(|c| c.is_ascii_alphanumeric() || " (),_".contains(c));
        let declared = match affinity(column) {
            // Outside a STRICT table, ANY would turn text into numbers.
            "none" => "BLOB",
            // Only the rowid may be a key declared INTEGER: such a key refuses anything else.
            _ if column.kind != Kind::Integer && column.declared.eq_ignore_ascii_case("integer") => "INT",
            _ if is_plain => &column.declared,
            other => other,
        };
        format!("{} {declared}", self.quote(&column.name))
    }

    pub fn create_table(&self, source: &Table, lookup: &[String], name: &TableName) -> Vec<String> {
        let mut lines: Vec<String> = source.columns.iter().map(|column| self.column(column)).collect();
        lines.extend(source.key().map(|key| format!("PRIMARY KEY ({})", self.list(&key.columns()))));
        let columns = lines.join(",\n  ");
        let mut statements = vec![format!(
            "CREATE TABLE {} ( /* {} */\n  {columns}\n)",
            self.table(name),
            source.mark_for_archive(name)
        )];
        if !lookup.is_empty() && !source.key().is_some_and(|key| key.starts_with(lookup)) {
            statements.push(self.add_index(name, lookup, false));
        }
        statements
    }

    pub fn follow(&self, source: &Table, existing: &Table) -> Vec<String> {
        let add = |column: &Column| {
            let backfill =
                existing.backfill(source, column).map(|value| format!(" DEFAULT {value}")).unwrap_or_default();
            format!("ALTER TABLE {} ADD COLUMN {}{backfill}", self.table(&existing.name), self.column(column))
        };
        source.columns.iter().filter(|column| existing.column(&column.name).is_none()).map(add).collect()
    }
}
