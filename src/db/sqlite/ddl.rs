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

    pub fn create_table(&self, source: &Table, name: &TableName) -> String {
        let mut lines: Vec<String> = source.columns.iter().map(|column| self.column(column)).collect();
        lines.extend(source.key().map(|key| format!("PRIMARY KEY ({})", self.list(&key.columns()))));
        let columns = lines.join(",\n  ");
        format!("CREATE TABLE {} ( /* {} */\n  {columns}\n)", self.table(name), source.mark_for_archive(name))
    }

    /// An index's name counts for the whole file, and stays with a table that is renamed. `taken` are in lower case.
    pub fn create_index(&self, table: &TableName, columns: &[String], unique: bool, taken: &[String]) -> String {
        let stem = format!("{}_by_{}", table.table, columns.join("_"));
        let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}_{number}")));
        let name = names.find(|name| !taken.contains(&name.to_ascii_lowercase())).unwrap_or_default();
        let unique = if unique { "UNIQUE " } else { "" };
        format!("CREATE {unique}INDEX {} ON {} ({})", self.quote(&name), self.table(table), self.list(columns))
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
