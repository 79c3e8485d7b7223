//! What the server's catalog says about tables.

use super::dialect::OWN_SQL_MODE;
use super::session::{MySql, Record};
use super::types;
use crate::db::engine::{Dialect, TableFacts};
use crate::db::error::{DbError, DbResult, Failure};
use crate::db::table::{Index, IndexPart, OWN_MARK, Table, TableName};

const SYSTEM_DATABASES: &str = "'mysql', 'information_schema', 'performance_schema', 'sys', 'metrics_schema'";
const TRANSACTIONAL_ENGINES: [&str; 3] = ["innodb", "rocksdb", "tokudb"];

fn unfitness(facts: &Record) -> Option<String> {
    match (facts.text("table_type"), facts.text("engine")) {
        ("BASE TABLE", engine) if TRANSACTIONAL_ENGINES.contains(&engine.to_lowercase().as_str()) => None,
        ("BASE TABLE", engine) => Some(format!(
            "uses the {engine} engine, which has no durable transactions; convert it with ALTER TABLE ... ENGINE=InnoDB"
        )),
        ("VIEW" | "SYSTEM VIEW", _) => Some("is a view; name the table beneath it".to_owned()),
        ("SYSTEM VERSIONED", _) => {
            Some("is system-versioned, so a delete only adds to its history; use DELETE HISTORY".to_owned())
        }
        (other, _) => Some(format!("is a {}, not a table", other.to_lowercase())),
    }
}

fn indexes(parts: &[Record]) -> Vec<Index> {
    let usable = |part: &Record| {
        part.get("column_name").is_some()
            && ["BTREE", "LSMTREE"].contains(&part.text("index_type"))
            && part.text("visible") != "NO"
            && part.text("ignored") != "YES"
    };
    let index = |parts: &[Record]| Index {
        name: parts[0].text("key_name").to_owned(),
        primary: parts[0].text("key_name") == "PRIMARY",
        unique: parts[0].text("non_unique") == "0",
        parts: parts
            .iter()
            .map(|part| IndexPart {
                column: part.text("column_name").to_owned(),
                prefix: part.text("sub_part").parse().ok(),
                descending: part.text("collation") == "D",
            })
            .collect(),
    };
    let whole = parts.chunk_by(|a, b| a.text("key_name") == b.text("key_name"));
    let mut indexes: Vec<Index> = whole.filter(|parts| parts.iter().all(usable)).map(index).collect();
    indexes.sort_by_key(|index| !index.primary);
    indexes
}

/// A CREATE TABLE without what moves by itself, such as the AUTO_INCREMENT counter and the partitions.
/// The character set counts: a column that has the table's default does not name it.
fn essentials(create_table: &str) -> String {
    let (columns, rest) = create_table.rsplit_once("\n) ").unwrap_or((create_table, ""));
    let counts =
        |word: &&str| ["ENGINE=", "CHARSET=", "COLLATE=", "VERSIONING"].iter().any(|start| word.starts_with(start));
    let options: Vec<&str> = rest.lines().next().unwrap_or_default().split(' ').filter(counts).collect();
    format!("{columns}\n) {}", options.join(" "))
}

impl MySql {
    pub(super) fn catalog_row(&self, database_column: &str, table_column: &str, name: &TableName) -> String {
        format!(
            "{database_column} = {} AND {table_column} = {}",
            self.dialect.text(&name.database),
            self.dialect.text(&name.table)
        )
    }

    /// Some catalogs compare names without case even where `Orders` and `orders` are two tables.
    pub(super) fn is_named(&self, name: &TableName, database: &str, table: &str) -> bool {
        let folds_case = self.variables.text("lower_case_table_names") != "0";
        [(&name.database, database), (&name.table, table)]
            .iter()
            .all(|(a, b)| a == b || (folds_case && a.to_lowercase() == b.to_lowercase()))
    }

    pub(super) async fn list_tables(&mut self, database: Option<&str>) -> DbResult<Vec<TableFacts>> {
        let scope = database.map_or(format!("lower(table_schema) NOT IN ({SYSTEM_DATABASES})"), |name| {
            format!("table_schema = {}", self.dialect.text(name))
        });
        let sql = format!(
            "SELECT table_schema, table_name, table_rows, data_length + index_length AS bytes
             FROM information_schema.tables WHERE {scope} AND table_type = 'BASE TABLE' ORDER BY bytes DESC, table_name"
        );
        let facts = |row: &Record| TableFacts {
            database: row.text("table_schema").to_owned(),
            table: row.text("table_name").to_owned(),
            rows: row.number("table_rows"),
            bytes: row.number("bytes"),
        };
        Ok(self.records(sql).await?.iter().map(facts).collect())
    }

    pub(super) async fn describe_table(&mut self, asked: &TableName) -> DbResult<Option<Table>> {
        let this = self.catalog_row("table_schema", "table_name", asked);
        let sql = format!(
            "SELECT table_schema, table_name, table_type, engine, table_rows, table_comment FROM information_schema.tables WHERE {this}"
        );
        let mut found = self.records(sql).await?;
        found.retain(|row| self.is_named(asked, row.text("table_schema"), row.text("table_name")));
        let Some(facts) = found.pop() else { return Ok(None) };
        // MariaDB's catalog does not wait for a table that is being created or altered, and leaves its facts out.
        let in_flux = || DbError::new(Failure::Busy, format!("{asked} is being created or altered"));
        if facts.text("table_type") == "BASE TABLE" && facts.get("engine").is_none() {
            self.show_definition(asked).await?;
            return Err(in_flux());
        }
        let mut table = Table {
            name: TableName {
                database: facts.text("table_schema").to_owned(),
                table: facts.text("table_name").to_owned(),
            },
            unfit: unfitness(&facts),
            own_mark: facts.get("table_comment").filter(|comment| comment.starts_with(OWN_MARK)).map(str::to_owned),
            estimated_rows: facts.number("table_rows"),
            ..Table::default()
        };
        if table.unfit.is_some() {
            return Ok(Some(table));
        }
        // Read first: if the table changes after this, the definition is stale and the next batch notices.
        table.definition = self.show_definition(&table.name).await?;
        let mut columns = self
            .records(format!("SELECT * FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"))
            .await?;
        columns.retain(|row| self.is_named(asked, row.text("table_schema"), row.text("table_name")));
        table.columns = columns.iter().map(|row| types::column(row, &self.dialect)).collect();
        table.indexes = indexes(&self.records(format!("SHOW INDEX FROM {}", self.dialect.table(&table.name))).await?);
        table.unfit = table.columns.iter().find_map(types::unfitness);
        // The catalog leaves out the columns that an account may not read, and their values would be lost.
        let defined = table.definition.lines().filter(|line| line.starts_with("  `")).count();
        if defined > table.columns.len() {
            if table.columns.is_empty() || self.show_definition(&table.name).await? != table.definition {
                return Err(in_flux());
            }
            table.unfit =
                Some(format!("has columns that this account cannot see; {}", self.grant("SELECT", &table.name)));
        }
        Ok(Some(table))
    }

    pub(super) async fn show_definition(&mut self, name: &TableName) -> DbResult<String> {
        let mut sql = format!("SHOW CREATE TABLE {}", self.dialect.table(name));
        // The mode changes how the same table is quoted, and the zone how a TIMESTAMP's default is shown.
        if self.dialect.in_client_zone {
            sql = format!(
                "SET @zone = @@time_zone, @mode = @@sql_mode, time_zone = '+00:00', sql_mode = '{OWN_SQL_MODE}';
                 {sql}; SET time_zone = @zone, sql_mode = @mode"
            );
        }
        Ok(essentials(self.record(sql).await?.text("create table")))
    }
}
