//! What the server's catalog says about tables.

use super::dialect::MySqlDialect;
use super::session::{MySql, Record};
use super::values::OWN_SQL_MODE;
use super::{Flavor, types};
use crate::db::{
    Column, DbError, DbResult, Dialect, Failure, Index, IndexPart, Kind, OWN_MARK, Table, TableFacts, TableName,
};

const SYSTEM_DATABASES: &str = "'mysql', 'information_schema', 'performance_schema', 'sys', 'metrics_schema'";
/// Starts the comment of an archive's column that holds text as bytes. The character set follows.
pub const BYTES_MARK: &str = "stowdeck: bytes of ";
const TRANSACTIONAL_ENGINES: [&str; 3] = ["innodb", "rocksdb", "tokudb"];

pub fn column(row: &Record, dialect: &MySqlDialect) -> Column {
    let declared = row.text("column_type");
    let number = |name: &str| row.number(name) as f64;
    let integer = |bits: i32| match declared.contains("unsigned") {
        true => (Kind::Integer, [2f64.powi(bits), 0.0, 0.0]),
        false => (Kind::Integer, [2f64.powi(bits - 1), 2f64.powi(bits - 1), 0.0]),
    };
    let sized = |kind: Kind| (kind, [number("character_maximum_length"), number("character_octet_length"), 0.0]);
    let (kind, room) = match row.text("data_type") {
        "tinyint" => integer(8),
        "smallint" => integer(16),
        "mediumint" => integer(24),
        "int" => integer(32),
        "bigint" => integer(64),
        "year" => (Kind::Integer, [2155.0, 0.0, 0.0]),
        "bit" => (Kind::Integer, [2f64.powf(number("numeric_precision")), 0.0, 0.0]),
        "decimal" => {
            let largest = 10f64.powf(number("numeric_precision") - number("numeric_scale"));
            (
                Kind::Decimal,
                [largest, if declared.contains("unsigned") { 0.0 } else { largest }, number("numeric_scale")],
            )
        }
        float @ ("float" | "double") => {
            let decimals = row.get("numeric_scale").map_or(f64::MAX, |_| number("numeric_scale"));
            (Kind::Float, [if float == "float" { 4.0 } else { 8.0 }, decimals, 0.0])
        }
        "date" => (Kind::Date, [0.0; 3]),
        "datetime" => (Kind::Date, [1.0, number("datetime_precision"), 0.0]),
        "timestamp" => (Kind::Timestamp, [1.0, number("datetime_precision"), 0.0]),
        "time" => (Kind::Time, [1.0, number("datetime_precision"), 0.0]),
        "enum" | "set" => sized(Kind::Choice),
        "json" => (Kind::Json, [f64::from(u32::MAX), 0.0, 0.0]),
        "uuid" => (Kind::Text, [36.0, 36.0, 0.0]),
        "inet4" | "inet6" => (Kind::Text, [45.0, 45.0, 0.0]),
        _ if row.get("collation_name").is_some_and(|collation| collation != "binary") => sized(Kind::Text),
        _ if row.get("character_maximum_length").is_some() => sized(Kind::Binary),
        _ => (Kind::Binary, [f64::from(u32::MAX), 0.0, 0.0]),
    };
    let extra = row.text("extra").to_lowercase();
    let nullable = row.text("is_nullable") == "YES";
    let default = row.get("column_default").filter(|default| dialect.flavor != Flavor::MariaDb || *default != "NULL");
    // The same three-byte set is `utf8` on older servers.
    let modern = |name: &str| {
        if name == "utf8" || name.starts_with("utf8_") { name.replacen("utf8", "utf8mb3", 1) } else { name.to_owned() }
    };
    let column = Column {
        attributes: Vec::new(),
        labels: Vec::new(),
        prints_short: false,
        name: row.text("column_name").to_owned(),
        kind,
        declared: if kind == Kind::Choice { declared } else { declared.split(" /*").next().unwrap_or(declared) }.into(),
        charset: if kind == Kind::Json {
            Some("utf8mb4".to_owned())
        } else {
            row.get("character_set_name").filter(|name| *name != "binary").map(modern)
        },
        collation: row.get("collation_name").filter(|name| *name != "binary").map(modern),
        bytes_of: row.text("column_comment").strip_prefix(BYTES_MARK).map(str::to_owned),
        sort_order: None,
        nullable,
        generated: extra.contains("virtual generated") || extra.contains("stored generated"),
        auto_increment: extra.contains("auto_increment"),
        number: None,
        has_default: default.is_some(),
        backfill: None,
        room,
    };
    Column { backfill: super::backfills::listed(row, default, &column, dialect), ..column }
}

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
        let database = self.dialect.text(&name.database);
        format!("{database_column} = {database} AND {table_column} = {}", self.dialect.text(&name.table))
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
            "SELECT table_schema, table_name, table_type, engine, table_rows, table_comment, create_options FROM information_schema.tables WHERE {this}"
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
            can_refer: facts.text("table_type") == "SYSTEM VERSIONED",
            own_mark: facts.get("table_comment").filter(|comment| comment.starts_with(OWN_MARK)).map(str::to_owned),
            estimated_rows: facts.number("table_rows"),
            sorts_whole_ranges: self.dialect.flavor == super::Flavor::MariaDb
                && facts.text("create_options").contains("partitioned"),
            ..Table::default()
        };
        if table.unfit.is_some() && !table.can_refer {
            return Ok(Some(table));
        }
        // Read first: if the table changes after this, the definition is stale and the next batch notices.
        table.definition = self.show_definition(&table.name).await?;
        table.computes = super::computing::computes(&table.definition);
        let mut columns = self
            .records(format!("SELECT * FROM information_schema.columns WHERE {this} ORDER BY ordinal_position"))
            .await?;
        columns.retain(|row| self.is_named(asked, row.text("table_schema"), row.text("table_name")));
        table.columns = columns.iter().map(|row| column(row, &self.dialect)).collect();
        table.indexes = indexes(&self.records(format!("SHOW INDEX FROM {}", self.dialect.table(&table.name))).await?);
        table.unfit = table.unfit.or_else(|| table.columns.iter().find_map(types::unfitness));
        table.unfit = table.unfit.clone().or_else(|| self.bar_to_computing(&table));
        // The catalog leaves out the columns that an account may not read, and their values would be lost.
        let defined = table.definition.lines().filter(|line| line.starts_with("  `")).count();
        if defined > table.columns.len() {
            if table.columns.is_empty() || self.show_definition(&table.name).await? != table.definition {
                return Err(in_flux());
            }
            table.unfit =
                Some(format!("has columns that this account cannot see; {}", self.grant("SELECT", &table.name)));
        }
        self.read_exact_backfills(&mut table).await?;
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
