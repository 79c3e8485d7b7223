//! The DDL of an archive table: the source's columns and key, in types that any database has.
//!
//! Nothing is generated, defaulted, constrained or partitioned, and every column outside the key allows NULL,
//! so that the table takes any row and outlives a column that the source drops.

use super::session::Postgres;
use super::types;
use super::values::quoted;
use crate::db::{Column, DbResult, Dialect, Table, TableName};

const FIRST_WITH_MULTIRANGES: u64 = 140_000;

impl Postgres {
    fn column_type<'a>(&self, column: &'a Column) -> &'a str {
        match types::archived(column) {
            name if name.contains("multirange") && self.facts.number("number") < FIRST_WITH_MULTIRANGES => "text",
            name => name,
        }
    }

    fn column(&self, column: &Column) -> String {
        format!("{} {}", self.dialect.quote(&column.name), self.column_type(column))
    }

    /// One text, so that the table is never seen without the comment that marks it as ours.
    fn create_table(&self, source: &Table, lookup: &[String], name: &TableName) -> String {
        let dialect = &self.dialect;
        let table = self.dialect.table(name);
        let mut lines: Vec<String> = source.columns.iter().map(|column| self.column(column)).collect();
        lines.extend(source.key().map(|key| format!("PRIMARY KEY ({})", dialect.list(&key.columns()))));
        let mut sql = format!("CREATE TABLE {table} (\n  {}\n);\n", lines.join(",\n  "));
        if !lookup.is_empty() && !source.key().is_some_and(|key| key.starts_with(lookup)) {
            sql += &format!("CREATE INDEX ON {table} ({});\n", dialect.list(lookup));
        }
        let mark = quoted(&format!("{} of {}", source.mark_for_archive(name), source.name));
        sql + &format!("COMMENT ON TABLE {table} IS {mark}")
    }

    /// Adds what the source has gained and widens what it has widened. It never narrows.
    pub(super) fn follow(&self, source: &Table, existing: &Table) -> Option<String> {
        let (mut changes, mut afterwards) = (Vec::new(), Vec::new());
        for column in &source.columns {
            match (existing.column(&column.name), existing.backfill(source, column)) {
                // Rows archived earlier get the value that the source gave its own, so that they can go back.
                // Later rows must not get it, should the source drop the column again.
                (None, Some(value)) => {
                    changes.push(format!("ADD COLUMN {} DEFAULT {value}", self.column(column)));
                    afterwards.push(format!("ALTER COLUMN {} DROP DEFAULT", self.dialect.quote(&column.name)));
                }
                (None, None) => changes.push(format!("ADD COLUMN {}", self.column(column))),
                (Some(own), _) if types::widens(own, column) => {
                    let quoted = self.dialect.quote(&own.name);
                    changes.push(format!("ALTER COLUMN {quoted} TYPE {}", self.column_type(column)));
                }
                (Some(_), _) => {}
            }
        }
        let alter = |changes: &Vec<String>| {
            format!("ALTER TABLE {} {}", self.dialect.table(&existing.name), changes.join(", "))
        };
        let lists = [changes, afterwards];
        lists.iter().filter(|changes| !changes.is_empty()).map(alter).reduce(|a, b| format!("{a};\n{b}"))
    }

    pub(super) async fn create(
        &mut self,
        source: &Table,
        lookup: &[String],
        name: &TableName,
    ) -> DbResult<Vec<String>> {
        self.check_schema_for_archive(name).await?;
        let known =
            self.records(&format!("SELECT 1 FROM pg_namespace WHERE nspname = {}", quoted(&name.database))).await?;
        let schema =
            known.is_empty().then(|| format!("CREATE SCHEMA IF NOT EXISTS {}", self.dialect.quote(&name.database)));
        let mut create = self.create_table(source, lookup, name);
        if let Some(wanted) = &source.distribution {
            create.extend(self.distributing(name, wanted).await?.map(|sql| format!(";\n{sql}")));
        }
        Ok(schema.into_iter().chain([create]).collect())
    }
}
