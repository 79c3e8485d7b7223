//! One connection: opening it, its settings, and statements with a deadline.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlConnection, MySqlDatabaseError, MySqlRow};
use sqlx::{AssertSqlSafe, Column, Either, Executor, Row, SqlSafeStr};
use tinyvec::TinyVec;

use super::dialect::MySqlDialect;
use super::errors::translate;
use super::own_statements::OwnStatements;
use super::values::OWN_SQL_MODE;
use super::{Flavor, opening, tls};
use crate::db::{DbError, DbResult, Dialect, Failure, Options, Server, Sink};
use crate::model::{ServerAddress, TLS_ORIGIN, VIA, duration};

/// What the account was found to see, by table.
#[derive(Debug, Clone, Copy)]
pub struct Sight {
    pub triggers: bool,
    pub references: bool,
}

const SYNTAX_ERROR: u16 = 1064;
/// The server ends a silent session after this long, and so frees the locks of a run that it cannot hear.
const IDLE_SECONDS: u32 = 60;
/// The parts of the server's default SQL mode that change what a filter means.
const FILTER_MODES: [&str; 6] = [
    "ANSI_QUOTES",
    "PIPES_AS_CONCAT",
    "NO_BACKSLASH_ESCAPES",
    "HIGH_NOT_PRECEDENCE",
    "NO_UNSIGNED_SUBTRACTION",
    "REAL_AS_FLOAT",
];
/// Those that say which texts and numbers make a date.
const DATE_MODES: [&str; 3] = ["NO_ZERO_DATE", "NO_ZERO_IN_DATE", "ALLOW_INVALID_DATES"];
const VARIABLES: &str = "'partial_revokes', 'log_output', 'enforce_storage_engine', \
    'sql_require_primary_key', 'innodb_force_primary_key', 'init_connect', \
    'server_uuid', 'server_id', 'hostname', 'port', 'datadir', 'read_only', 'innodb_read_only', 'log_bin', \
    'binlog_format', 'sync_binlog', 'innodb_flush_log_at_trx_commit', 'max_allowed_packet', 'wsrep_on',  \
    'group_replication_group_name', 'tidb_txn_mode', 'lower_case_table_names', 'replicate_rewrite_db', 'report_port', \
    'show_gipk_in_create_table_and_information_schema', 'log_slave_updates', 'log_replica_updates'";

/// A row of a small result, by lower-case column name. NULL reads as empty.
#[derive(Debug, Clone, Default)]
pub struct Record(HashMap<String, String>);

impl Record {
    /// For a result of one column, whose name varies.
    pub fn only_value(&self) -> &str {
        self.0.values().next().map_or("", String::as_str)
    }

    pub fn only(&self, names: &[&str]) -> Self {
        Self(self.0.clone().into_iter().filter(|(name, _)| names.contains(&name.as_str())).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> u64 {
        self.text(name).split('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}

pub struct MySql {
    connection: MySqlConnection,
    /// Set during a statement. Still set afterwards, it means that the stream may be half read.
    broken: bool,
    comment: String,
    pub(super) deadline: Duration,
    pub(super) server: Server,
    pub(super) dialect: Arc<MySqlDialect>,
    pub(super) account: String,
    pub(super) variables: Record,
    /// The client's SQL mode, once the session is for filters.
    filter_mode: Option<String>,
    pub(super) deletes_computed_rows: bool,
    pub(super) has_named_locks: bool,
    pub(super) has_database: bool,
    pub(super) is_behind_proxysql: bool,
    pub(super) own_statements: OwnStatements,
    /// How many others had run when the server was last asked.
    pub(super) statements_of_others: Option<(Instant, u64)>,
    pub(super) sights: HashMap<crate::db::TableName, Sight>,
}

pub(super) fn cell(row: &MySqlRow, ordinal: usize) -> Result<Option<&[u8]>, sqlx::Error> {
    row.try_get_unchecked(ordinal)
}

impl MySql {
    pub async fn connect(address: &ServerAddress, server_name: String, options: &Options) -> DbResult<Self> {
        let connection = opening::open(address, &server_name, options.deadline).await;
        // Nothing in a label can close the comment.
        let label: String = options.label.chars().filter(|c| c.is_alphanumeric() || " -_.".contains(*c)).collect();
        let mut session = Self {
            connection: connection
                .map_err(|error| DbError::new(error.failure, format!("cannot connect to {error}")))?,
            broken: false,
            comment: String::new(),
            deadline: options.deadline,
            server: Server { kind: "MySQL", name: server_name, ..Server::default() },
            dialect: Arc::default(),
            account: String::new(),
            variables: Record::default(),
            filter_mode: None,
            deletes_computed_rows: false,
            has_named_locks: false,
            has_database: false,
            is_behind_proxysql: false,
            own_statements: OwnStatements::default(),
            statements_of_others: None,
            sights: HashMap::new(),
        };
        // ProxySQL answers this itself, but only in this very spelling and with no comment.
        let comment = session.record("select @@version_comment limit 1".to_owned()).await?;
        session.is_behind_proxysql = comment.text("@@version_comment") == "(ProxySQL)";
        session.comment = format!("/* stowdeck {label} */ ");
        session.check_handshake(address).await?;
        session.learn_server().await?;
        if session.server.is_tidb {
            session
                .learn_cluster(&format!(
                    "{}:{}{}",
                    address.host,
                    address.port,
                    address.via().map(|via| format!(" {VIA} {via}")).unwrap_or_default()
                ))
                .await?;
        }
        if !options.untouched {
            session.apply_own_settings().await?;
        }
        if let Some(tag) = options.tag.as_ref()
            && session.has_named_locks
        {
            session.execute(format!("DO GET_LOCK({}, 0)", session.dialect.text(tag))).await?;
        }
        Ok(session)
    }

    async fn check_handshake(&mut self, address: &ServerAddress) -> DbResult<()> {
        if !tls::limits_handshake(&address.options) {
            return Ok(());
        }
        let status = self.records(tls::AGREED.to_owned()).await?;
        let [version, cipher] = ["Ssl_version", "Ssl_cipher"].map(|name| {
            status.iter().find(|row| row.text("variable_name") == name).map_or("", |row| row.text("value"))
        });
        tls::objection(&address.options, version, cipher).map_or(Ok(()), |objection| {
            let origin = address.options.get(TLS_ORIGIN).map(|files| format!(" (in {files})")).unwrap_or_default();
            Err(DbError::new(Failure::Other, format!("cannot connect to {}: {objection}{origin}", self.server.name)))
        })
    }

    async fn learn_server(&mut self) -> DbResult<()> {
        let facts = "SELECT VERSION() AS version, CONNECTION_ID() AS thread, CURRENT_USER() AS account, @@time_zone AS zone, @@sql_mode AS mode LIMIT 1";
        let facts = self.record(facts.to_owned()).await?;
        // A server's default for sql_select_limit would cut this list short.
        let sql = format!(
            "SET sql_select_limit = 1000; SHOW VARIABLES WHERE variable_name IN ({VARIABLES}); SET sql_select_limit = DEFAULT"
        );
        let variables = self.records(sql).await?;
        let variables = Record(
            variables.iter().map(|row| (row.text("variable_name").to_owned(), row.text("value").to_owned())).collect(),
        );
        let on = |name: &str| !matches!(variables.text(name), "" | "OFF" | "0");
        let number = facts.text("version").split('-').next().unwrap_or_default();
        let mut parts = number.split('.').map(|part| part.parse().unwrap_or(0));
        let version: [u32; 3] = std::array::from_fn(|_| parts.next().unwrap_or(0));
        // TiDB's VERSION() can be set to anything.
        let (flavor, product) = match variables.get("tidb_txn_mode") {
            Some(_) => (Flavor::TiDb, format!("TiDB {}", facts.text("version"))),
            None if facts.text("version").contains("MariaDB") => (Flavor::MariaDb, format!("MariaDB {number}")),
            None => (Flavor::MySql, format!("MySQL {number}")),
        };
        let weak = [
            ("innodb_flush_log_at_trx_commit", flavor != Flavor::TiDb),
            ("sync_binlog", flavor != Flavor::TiDb && on("log_bin")),
        ]
        .into_iter()
        .filter(|(name, applies)| *applies && !matches!(variables.text(name), "1" | "3" | ""))
        .map(|(name, _)| format!("{name}={}", variables.text(name)));
        // Galera clusters often keep the default name.
        let cluster = match on("wsrep_on") {
            true => Some(self.status_value("wsrep_cluster_state_uuid").await?.text("value").to_owned()),
            false => {
                on("group_replication_group_name").then(|| variables.text("group_replication_group_name").to_owned())
            }
        };
        // UUID_SHORT() has the second of the server's start above a counter.
        let start = match flavor {
            Flavor::TiDb => None,
            _ => self.records_if_allowed("SELECT UUID_SHORT() >> 24 AS started").await?.and_then(|mut rows| rows.pop()),
        };
        self.server = Server {
            version: product,
            started: start.unwrap_or_default().text("started").to_owned(),
            is_tidb: flavor == Flavor::TiDb,
            identity: match flavor {
                Flavor::MySql | Flavor::TiDb => variables.text("server_uuid").to_owned(),
                Flavor::MariaDb => {
                    ["hostname", "port", "datadir", "server_id"].map(|name| variables.text(name)).join(":")
                }
            },
            cluster,
            thread: Some(facts.number("thread")),
            read_only: on("read_only") || on("innodb_read_only"),
            weak_commits: weak.reduce(|a, b| format!("{a}, {b}")),
            reuses_ids: (flavor == Flavor::MySql && version < [8, 0, 0])
                || (flavor == Flavor::MariaDb && version < [10, 2, 4]),
            client_zone: facts.text("zone").to_owned(),
            client_mode: facts.text("mode").to_owned(),
            ..self.server.clone()
        };
        self.dialect = Arc::new(MySqlDialect {
            flavor,
            version,
            largest_packet: variables.number("max_allowed_packet") as usize,
            ..MySqlDialect::default()
        });
        self.has_named_locks = !on("wsrep_on");
        self.own_statements = OwnStatements::on(&self.server.identity);
        self.account = facts.text("account").to_owned();
        self.variables = variables;
        Ok(())
    }

    pub(super) fn logs_statements(&self) -> bool {
        self.variables.text("log_bin") == "ON" && self.variables.text("binlog_format") == "STATEMENT"
    }

    async fn apply_own_settings(&mut self) -> DbResult<()> {
        // READ COMMITTED takes no gap locks, but cannot write to a binlog of statements.
        let isolation = if self.logs_statements() && self.dialect.flavor != Flavor::TiDb {
            "REPEATABLE READ"
        } else {
            "READ COMMITTED"
        };
        self.execute(format!(
            "SET character_set_results = binary, time_zone = '+00:00', sql_mode = '{OWN_SQL_MODE}', autocommit = 1, completion_type = 0,
             sql_select_limit = 18446744073709551615, sql_big_selects = 1, sql_safe_updates = 0, sql_auto_is_null = 0, unique_checks = 1,
             sql_quote_show_create = 1, innodb_lock_wait_timeout = 1, lock_wait_timeout = 2, wait_timeout = {IDLE_SECONDS}"
        ))
        .await?;
        self.execute(format!("SET SESSION TRANSACTION ISOLATION LEVEL {isolation}")).await?;
        // While it is off the catalog leaves out a primary key that the server generated, and its values would be lost.
        if self.variables.text("show_gipk_in_create_table_and_information_schema") == "OFF" {
            self.execute("SET show_gipk_in_create_table_and_information_schema = ON".to_owned()).await?;
        }
        if self.dialect.flavor == Flavor::TiDb {
            self.execute("SET tidb_multi_statement_mode = 'ON', allow_auto_random_explicit_insert = 1".to_owned())
                .await?;
        }
        Ok(())
    }

    pub(super) async fn adopt_client_settings(&mut self, server: &Server) -> DbResult<()> {
        self.filter_mode = Some(server.client_mode.clone());
        self.execute(format!("SET time_zone = {}", self.dialect.text(&server.client_zone))).await?;
        self.use_filter_mode(false).await?;
        let zone_shifts = self.server.is_tidb && self.zone_shifts().await?;
        self.dialect = Arc::new(MySqlDialect { in_client_zone: true, zone_shifts, ..*self.dialect });
        Ok(())
    }

    /// Our own modes, with those of the client's that change what an expression gives. Where rows are computed, it is
    /// strict only if the client is, whose rows may make an expression warn.
    fn modes_of<'a>(&self, client_mode: &'a str, checks_dates: bool, computes: bool) -> Vec<&'a str> {
        // An archive's source may be of the other flavor.
        let is_known = |mode: &str| match mode {
            "TIME_TRUNCATE_FRACTIONAL" => self.dialect.flavor == Flavor::MySql && self.dialect.version >= [8, 0, 1],
            "TIME_ROUND_FRACTIONAL" => self.dialect.flavor == Flavor::MariaDb && self.dialect.version >= [10, 4, 1],
            _ => FILTER_MODES.contains(&mode),
        };
        let is_clients = |mode: &&str| is_known(mode) || checks_dates && DATE_MODES.contains(mode);
        let is_too_strict = |mode: &str| computes && mode.starts_with("STRICT_") && !client_mode.contains("STRICT_");
        let own = OWN_SQL_MODE.split(',').filter(|mode| !is_clients(mode) && !is_too_strict(mode));
        own.chain(client_mode.split(',').filter(is_clients)).collect()
    }

    /// The read-back catches what a lenient one changes.
    pub(super) fn client_write_mode(&self, takes_odd_dates: bool) -> String {
        let client_mode = self.filter_mode.as_deref().unwrap_or(OWN_SQL_MODE);
        self.modes_of(client_mode, !takes_odd_dates && self.dialect.flavor != Flavor::TiDb, true).join(",")
    }

    pub(super) async fn use_filter_mode(&mut self, takes_odd_dates: bool) -> DbResult<()> {
        let Some(client_mode) = self.filter_mode.clone() else { return Ok(()) };
        // TiDB is untested.
        let checks_dates = !takes_odd_dates && self.dialect.flavor != Flavor::TiDb;
        let modes = self.modes_of(&client_mode, checks_dates, self.deletes_computed_rows);
        let [plain_backslashes, ansi_quotes] =
            ["NO_BACKSLASH_ESCAPES", "ANSI_QUOTES"].map(|mode| modes.contains(&mode));
        self.execute(format!("SET sql_mode = '{}'", modes.join(","))).await?;
        self.dialect = Arc::new(MySqlDialect { plain_backslashes, ansi_quotes, checks_dates, ..*self.dialect });
        Ok(())
    }

    pub(super) async fn stream(
        &mut self,
        deadline: Duration,
        sql: &str,
        each: &mut (dyn FnMut(Either<u64, MySqlRow>) -> Result<(), sqlx::Error> + Send),
    ) -> DbResult<()> {
        let server_name = &self.server.name;
        if std::mem::replace(&mut self.broken, true) {
            return Err(DbError::new(Failure::Lost, format!("{server_name}: the connection was interrupted")));
        }
        let mut results = sqlx::raw_sql(AssertSqlSafe([&self.comment, sql].concat())).fetch_many(&mut self.connection);
        let read_all = async {
            while let Some(item) = results.try_next().await? {
                if item.is_left() {
                    self.own_statements.add_one();
                }
                each(item.map_left(|result| result.rows_affected()))?;
            }
            Ok(())
        };
        let result = match tokio::time::timeout(deadline, read_all).await {
            Ok(result) => result.map_err(|error| translate(server_name, &error)),
            Err(_) => {
                Err(DbError::new(Failure::Lost, format!("{server_name}: no answer within {}", duration(deadline))))
            }
        };
        self.broken = result.as_ref().is_err_and(|error| error.failure == Failure::Lost);
        result
    }

    pub(super) async fn run_within(&mut self, deadline: Duration, sql: String, each: &mut Sink<'_>) -> DbResult<u64> {
        let mut affected = 0;
        let mut receive = |item: Either<u64, MySqlRow>| {
            match item {
                Either::Left(rows) => affected += rows,
                Either::Right(row) => {
                    let mut cells = TinyVec::<[Option<&[u8]>; 16]>::with_capacity(row.len());
                    for ordinal in 0..row.len() {
                        cells.push(cell(&row, ordinal)?);
                    }
                    each(&cells)
                }
            }
            Ok(())
        };
        self.stream(deadline, &sql, &mut receive).await?;
        Ok(affected)
    }

    pub(super) async fn execute(&mut self, sql: String) -> DbResult<()> {
        self.stream(self.deadline, &sql, &mut |_| Ok(())).await
    }

    pub(super) async fn execute_all(&mut self, statements: Vec<String>) -> DbResult<()> {
        for sql in statements {
            self.execute(sql).await?;
        }
        Ok(())
    }

    pub(super) async fn records(&mut self, sql: String) -> DbResult<Vec<Record>> {
        let mut records = Vec::new();
        let mut receive = |item: Either<u64, MySqlRow>| {
            if let Either::Right(row) = item {
                let value = |ordinal: usize| Some(String::from_utf8_lossy(cell(&row, ordinal).ok()??).into_owned());
                let cells = row.columns().iter();
                records.push(Record(
                    cells.filter_map(|column| Some((column.name().to_lowercase(), value(column.ordinal())?))).collect(),
                ));
            }
            Ok(())
        };
        self.stream(self.deadline, &sql, &mut receive).await?;
        Ok(records)
    }

    pub(super) async fn record(&mut self, sql: String) -> DbResult<Record> {
        Ok(self.records(sql).await?.pop().unwrap_or_default())
    }

    /// Whether the text is one whole statement. Nothing runs, and any other fault is left for the run to report.
    pub(super) async fn parses(&mut self, sql: &str) -> DbResult<bool> {
        match self.connection.prepare(AssertSqlSafe(sql).into_sql_str()).await {
            Ok(_) => Ok(true),
            Err(sqlx::Error::Database(error)) => {
                Ok(error.try_downcast_ref::<MySqlDatabaseError>().is_none_or(|error| error.number() != SYNTAX_ERROR))
            }
            Err(error) => Err(translate(&self.server.name, &error)),
        }
    }
}
