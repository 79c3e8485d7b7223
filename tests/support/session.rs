//! A connection to either kind of server, for SQL that both understand.

use mysql::prelude::Queryable;
use mysql::{Conn, Row, Value};
use postgres::{Client, NoTls, SimpleQueryMessage};

use super::server::{Kind, PASSWORD, Server};
use super::wait_for;

/// Every value prints exactly, and the same on any server.
const POSTGRES_SETTINGS: &str = "-c TimeZone=UTC -c DateStyle=ISO,MDY -c IntervalStyle=postgres -c extra_float_digits=3 \
    -c bytea_output=hex -c lc_monetary=C -c standard_conforming_strings=on -c default_transaction_read_only=off";

pub enum Session {
    MySql(Conn),
    Postgres(Box<Client>),
}

impl Session {
    /// Waits until the server is up.
    pub fn open(server: Server) -> Self {
        if server.kind == Kind::MySql {
            return Self::MySql(server.connect());
        }
        Self::on_postgres(server, "dba", "postgres")
    }

    pub fn on_postgres(server: Server, user: &str, database: &str) -> Self {
        let mut config = postgres::Config::new();
        config.host("127.0.0.1").port(server.port).user(user).password(PASSWORD).dbname(database);
        config.options(POSTGRES_SETTINGS);
        Self::Postgres(Box::new(wait_for("the server", || config.connect(NoTls).ok())))
    }

    /// Makes bare names mean the tables of one database or schema.
    pub fn enter(&mut self, name: &str) -> Result<(), String> {
        let verb = if matches!(self, Self::MySql(_)) { "USE" } else { "SET search_path =" };
        self.try_rows(&format!("{verb} {name}")).map(drop)
    }

    /// The rows of several statements, each row's values joined by `|`. Any one's error fails them all.
    pub fn try_rows(&mut self, sql: &str) -> Result<Vec<String>, String> {
        match self {
            Self::MySql(connection) => mysql_rows(connection, sql).map_err(|error| error.to_string()),
            Self::Postgres(client) => {
                let line = |message: &SimpleQueryMessage| {
                    let SimpleQueryMessage::Row(row) = message else { return None };
                    Some((0..row.len()).map(|place| row.get(place).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
                };
                Ok(client.simple_query(sql).map_err(|error| format!("{error:?}"))?.iter().filter_map(line).collect())
            }
        }
    }

    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        self.try_rows(sql).unwrap()
    }
}

fn mysql_rows(connection: &mut Conn, sql: &str) -> mysql::Result<Vec<String>> {
    let text = |value: Value| match value {
        Value::Bytes(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        _ => "NULL".to_owned(),
    };
    let line = |row: Row| row.unwrap().into_iter().map(text).collect::<Vec<_>>().join("|");
    let (mut results, mut lines) = (connection.query_iter(sql)?, Vec::new());
    while let Some(rows) = results.iter() {
        for row in rows {
            lines.push(line(row?));
        }
    }
    Ok(lines)
}
