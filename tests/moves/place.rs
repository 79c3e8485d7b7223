//! A database on a server or in a SQLite file, as a test sees it.

use std::path::PathBuf;

use mysql::prelude::Queryable;
use mysql::{Row, Value};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Row as _};

use crate::support::{Database, Session};

#[derive(Debug, Clone)]
pub enum Place {
    Server(Database),
    File(PathBuf),
}

fn in_file(path: &PathBuf, sql: &str) -> Vec<String> {
    let work = async {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true).foreign_keys(false);
        let mut connection = options.busy_timeout(std::time::Duration::from_secs(60)).connect().await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows
    };
    let line = |row: &SqliteRow| {
        let cell = |place| row.try_get_unchecked::<Option<String>, _>(place).unwrap().unwrap_or("NULL".to_owned());
        (0..row.len()).map(cell).collect::<Vec<_>>().join("|")
    };
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
        .block_on(work)
        .iter()
        .map(line)
        .collect()
}

fn exactly(value: Value) -> String {
    match value {
        Value::Bytes(bytes) if bytes.len() > 200 => {
            format!("{} bytes, {}", bytes.len(), hex::encode(ring::digest::digest(&ring::digest::SHA256, &bytes)))
        }
        Value::Bytes(bytes) => format!("\"{}\"", bytes.escape_ascii()),
        Value::Float(number) => format!("{number:?}"),
        Value::Double(number) => format!("{number:?}"),
        other => other.as_sql(true),
    }
}

/// Arrays, types that are not built in, and those that name objects, are read as text, since their binary form holds ids.
fn in_binary(database: &Database, table: &str) -> Vec<String> {
    let table = format!("\"{}\"", table.replace('"', "\"\""));
    let columns = database.rows(&format!(
        "SELECT CASE WHEN base.oid < 16384 AND base.typsend <> 0 AND base.typcategory <> 'A' AND base.typname !~ '^(reg|text$)'
                THEN format('%s(%I::%s)', base.typsend, attname, format_type(base.oid, -1))
                ELSE format('textsend(CASE WHEN num_nulls(%1$I) = 0 THEN format(''%%s'', %1$I) END)', attname) END
         FROM pg_attribute JOIN pg_type own ON own.oid = atttypid
            JOIN pg_type base ON base.oid = CASE own.typtype WHEN 'd' THEN own.typbasetype ELSE own.oid END
         WHERE attrelid = '{}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        table.replace('\'', "''")
    ));
    database.rows(&format!("SELECT {} FROM {table}", columns.join(", ")))
}

impl Place {
    #[track_caller]
    pub fn database(&self) -> &Database {
        let Self::Server(database) = self else { panic!("this scenario needs a server") };
        database
    }

    pub fn url(&self) -> String {
        match self {
            Self::Server(database) => database.url(),
            Self::File(path) => format!("sqlite://{}", path.display()),
        }
    }

    pub fn exists(&self) -> bool {
        match self {
            Self::Server(Database { server, name }) => {
                let sql = format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = '{name}'");
                !Session::open(*server).rows(&sql).is_empty()
            }
            Self::File(path) => path.exists(),
        }
    }

    /// Creates the database if need be.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        match self {
            Self::Server(database) => {
                database.server.execute(&format!("CREATE SCHEMA IF NOT EXISTS {}", database.name));
                database.execute(sql);
            }
            Self::File(path) => drop(in_file(path, sql)),
        }
    }

    /// Each row's values, joined by `|`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self {
            Self::Server(database) => database.rows(sql),
            Self::File(path) => in_file(path, sql),
        }
    }

    /// A whole table in one line, such as `1|1|a 2|1|b`.
    #[track_caller]
    pub fn table(&self, name: &str) -> String {
        self.rows(&format!("SELECT * FROM {name} ORDER BY 1, 2")).join(" ")
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> u64 {
        self.rows(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }

    /// The rows of the marker table that name a run. The others are notes.
    pub fn markers(&self) -> u64 {
        self.count("_stowdeck_movers WHERE archive_table NOT LIKE '/%' OR archive_table LIKE '/stamp/%'")
    }

    pub fn tables(&self) -> Vec<String> {
        match self {
            _ if !self.exists() => Vec::new(),
            Self::Server(database) if database.server.is_postgres() => self.rows(
                "SELECT relname FROM pg_class WHERE relnamespace = current_schema()::regnamespace AND relkind IN ('r', 'p') ORDER BY 1",
            ),
            Self::Server(_) => self.rows("SHOW TABLES"),
            Self::File(_) => self.rows("SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY 1"),
        }
    }

    /// Every stored byte and bit of a table, sorted. On a server it is read over the binary protocol, which the
    /// product does not use, so that a fault in its reading cannot hide here.
    #[track_caller]
    pub fn exact(&self, table: &str) -> Vec<String> {
        let quoted = |name: &str| format!("`{}`", name.replace('`', "``"));
        let mut rows = match self {
            Self::Server(database) if database.server.is_postgres() => in_binary(database, table),
            Self::Server(database) => {
                let mut connection = database.connect();
                let name = |row: Row| quoted(&row.get::<String, _>(0).unwrap());
                let columns = connection.query_map(format!("SHOW COLUMNS FROM {}", quoted(table)), name).unwrap();
                connection.query_drop("SET character_set_results = binary").unwrap();
                let line = |row: Row| row.unwrap().into_iter().map(exactly).collect::<Vec<_>>().join("|");
                connection.exec_map(format!("SELECT {} FROM {}", columns.join(", "), quoted(table)), (), line).unwrap()
            }
            Self::File(_) => {
                let read = |name: &String| {
                    let c = quoted(name);
                    format!("typeof({c}) || iif(typeof({c}) = 'real', printf('%!.20e', {c}), hex({c}))")
                };
                let columns =
                    self.rows(&format!("SELECT name FROM pragma_table_xinfo('{}')", table.replace('\'', "''")));
                let list: Vec<String> = columns.iter().map(read).collect();
                self.rows(&format!("SELECT {} FROM {}", list.join(", "), quoted(table)))
            }
        };
        rows.sort();
        rows
    }
}
