//! One connection's settings and transactions.
//!
//! Every statement runs in a transaction that sets what it needs with SET LOCAL. So nothing depends on which server
//! session a pooler hands out, and nothing is left behind there for the application.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use tokio_postgres::SimpleQueryMessage;

use super::dialect::{BEGIN, PostgresDialect};
use super::values::{self, OWN_MONEY, OWN_ZONE, quoted};
use super::wire::{Receiver, Record, Reply, Wire};
use crate::db::{
    ClientSpelling, DbError, DbResult, Dialect, Failure, Layout, Node, Options, Row, Server, Sink, TableName,
};
use crate::model::{ServerAddress, fingerprint};

const OLDEST_VERSION: u64 = 130_000;
/// Longer names are cut short.
const APPLICATION_NAME_BYTES: usize = 63;
/// What decides how values are printed and parsed, and how long the server waits for a run that it cannot hear.
const FIXED_SETTINGS: [&str; 11] = [
    "IntervalStyle = postgres",
    "extra_float_digits = 3",
    "bytea_output = hex",
    "xmloption = content",
    "array_nulls = on",
    "standard_conforming_strings = on",
    "quote_all_identifiers = off",
    "row_security = off",
    "jit = off",
    "lock_timeout = '1s'",
    "idle_in_transaction_session_timeout = '60s'",
];
/// There are no index hints. Without these, stale statistics could turn a short step into a scan of the table.
const PLANNER_SETTINGS: [&str; 3] =
    ["enable_seqscan = off", "enable_sort = off", "max_parallel_workers_per_gather = 0"];

const PASS_ON: &str = "SET LOCAL citus.propagate_set_commands";

/// A pooler gives its own start-up message to the server, and passes ours on with SET.
const FACTS: &str =
    "SELECT current_setting('server_version') AS version, current_setting('server_version_num') AS number,
    pg_backend_pid() AS thread, current_user AS account, current_database() AS database,
    current_setting('port') AS port, current_setting('cluster_name') AS node_name, host(inet_server_addr()) AS own_host,
    (SELECT system_identifier FROM pg_control_system()) AS system,
    (SELECT oid FROM pg_database WHERE datname = current_database()) AS database_id,
    (SELECT extversion FROM pg_extension WHERE extname = 'citus') AS citus,
    extract(epoch FROM pg_postmaster_start_time()) AS started,
    pg_is_in_recovery() AS is_standby, EXISTS (SELECT FROM pg_proc WHERE proname = 'aurora_version') AS is_aurora,
    current_setting('transaction_read_only')::bool AS read_only,
    (SELECT source = 'client' AND reset_val = setting FROM pg_settings WHERE name = 'application_name') AS direct,
    current_setting('synchronous_commit') = 'off' AS commits_lazily,
    current_setting('session_replication_role') = 'replica' AS skips_foreign_keys,
    current_setting('TimeZone') AS zone, right(current_setting('DateStyle'), 3) AS date_order,
    nullif(split_part(current_setting('DateStyle'), ',', 1), 'ISO') AS date_style,
    current_setting('standard_conforming_strings') = 'off' AS escapes_backslashes,
    current_setting('bytea_output') <> 'hex' AS escapes_bytes, current_setting('extra_float_digits')::int < 1 AS rounds_floats,
    current_setting('IntervalStyle') <> 'postgres' AS has_other_intervals,
    current_setting('IntervalStyle') = 'sql_standard' AS signs_intervals_once, current_setting('array_nulls') = 'off' AS has_no_null_in_arrays,
    pg_encoding_max_length(pg_char_to_encoding(getdatabaseencoding())) > 1 AND getdatabaseencoding() <> 'UTF8' AS has_lossy_encoding,
    current_setting('transform_null_equals') = 'on' AS null_equals_null,
    CASE WHEN (-123456789)::money::text <> '-$123,456,789.00' THEN current_setting('lc_monetary') END AS money,
    (SELECT string_agg(quote_ident(name), ', ') FROM unnest(current_schemas(false)) name) AS path,
    (SELECT string_agg(DISTINCT opcnamespace::regnamespace::text, ', ') FROM pg_opclass
     WHERE opcnamespace <> 'pg_catalog'::regnamespace) AS operator_path";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Transaction {
    None,
    Open,
    /// An error ended it. Until the caller ends it too, statements can only read.
    Undone,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Rows,
    /// Only built-in names are in sight, so that every other type is printed with its schema.
    Catalog,
    /// A user's own statements, with the server's settings.
    Untouched,
}

pub struct Postgres {
    wire: Wire,
    transaction: Transaction,
    comment: String,
    /// The URL's schema, which leads the search path.
    schema: Option<String>,
    untouched: bool,
    /// Its transactions override a `session_replication_role` under which no foreign key is checked.
    acts_as_origin: bool,
    /// What PGTZ and PGDATESTYLE set, by the setting's name.
    client_settings: Vec<(&'static str, String)>,
    /// The zone of a client that asks for none. The application wrote its dates in it, so ages are counted in it.
    pub(super) default_zone: String,
    pub(super) deadline: Duration,
    pub(super) server: Server,
    pub(super) dialect: Arc<PostgresDialect>,
    pub(super) facts: Record,
    /// Advisory locks that each transaction takes anew, because a pooler keeps none between them.
    pub(super) relocked: Vec<i64>,
    /// The tables that were described, and found to be on Citus's workers.
    pub(super) distributed: HashSet<TableName>,
}

/// What ends the application name of the connection that was opened with `tag`.
pub(super) fn tag_suffix(tag: &str) -> String {
    format!(" {}", fingerprint(tag))
}

impl Postgres {
    pub async fn connect(address: &ServerAddress, server_name: String, options: &Options) -> DbResult<Self> {
        let mut session = Self::open(address, server_name.clone(), options).await?;
        if let Some(given) = address.options.get("options")
            && !options.untouched
        {
            if session.facts.is("skips_foreign_keys") && given.to_lowercase().contains("replication") {
                let cause = "PGOPTIONS sets session_replication_role, under which deletes would orphan rows; unset it";
                return Err(DbError::new(Failure::Other, format!("{}: {cause}", session.server.name)));
            }
            // A session that starts with a zone cannot see the one that it would have had.
            if given.to_lowercase().contains("timezone") {
                let mut plain = address.clone();
                plain.options.remove("options");
                let untagged = Options { tag: None, ..options.clone() };
                session.default_zone = Self::open(&plain, server_name, &untagged).await?.default_zone;
            }
        }
        session.learn_client_settings().await?;
        Ok(session)
    }

    async fn open(address: &ServerAddress, server_name: String, options: &Options) -> DbResult<Self> {
        // Nothing in a label can close the comment.
        let label: String = options.label.chars().filter(|c| c.is_alphanumeric() || " -_.".contains(*c)).collect();
        let suffix = options.tag.as_deref().map(tag_suffix).unwrap_or_default();
        let name = format!("stowdeck {label}");
        let name: String = name.chars().filter(char::is_ascii).take(APPLICATION_NAME_BYTES - suffix.len()).collect();
        let server_name = address.database.iter().fold(server_name, |server, database| format!("{server}/{database}"));
        let wire = Wire::open(address, &server_name, &(name + &suffix), options.deadline).await;
        let mut session = Self {
            wire: wire.map_err(|error| DbError::new(error.failure, format!("cannot connect to {error}")))?,
            transaction: Transaction::None,
            comment: format!("/* stowdeck {label} */ "),
            schema: address.options.get("schema").cloned(),
            untouched: options.untouched,
            acts_as_origin: false,
            client_settings: ["timezone", "datestyle"]
                .into_iter()
                .filter_map(|name| Some((name, address.options.get(name)?.clone())))
                .collect(),
            default_zone: String::new(),
            deadline: options.deadline,
            server: Server { kind: "PostgreSQL", name: server_name, ..Server::default() },
            dialect: Arc::default(),
            facts: Record::default(),
            relocked: Vec::new(),
            distributed: HashSet::new(),
        };
        session.learn_server().await?;
        Ok(session)
    }

    async fn learn_server(&mut self) -> DbResult<()> {
        let facts = self.records_for(Purpose::Untouched, FACTS).await?.pop().unwrap_or_default();
        let version = format!("PostgreSQL {}", facts.text("version").split(' ').next().unwrap_or_default());
        if facts.number("number") < OLDEST_VERSION {
            let message = format!("{} is {version}; 13 or later is needed", self.server.name);
            return Err(DbError::new(Failure::Other, message));
        }
        let timeline = match (facts.is("is_standby"), facts.is("is_aurora")) {
            (true, _) => "standby".to_owned(),
            // It refuses the question, and its failover keeps the storage.
            (_, true) => "aurora".to_owned(),
            _ => {
                let sql = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) AS timeline";
                self.records_for(Purpose::Untouched, sql).await?.pop().unwrap_or_default().text("timeline").to_owned()
            }
        };
        let spellings = [
            ("escapes_bytes", ClientSpelling::EscapedBytes),
            ("rounds_floats", ClientSpelling::RoundedFloats),
            ("has_other_intervals", ClientSpelling::OtherIntervals),
            ("signs_intervals_once", ClientSpelling::OneSignPerInterval),
            ("has_no_null_in_arrays", ClientSpelling::NoNullInArrays),
            ("null_equals_null", ClientSpelling::NullEqualsNull),
        ];
        self.server = Server {
            version,
            client_spellings: spellings
                .into_iter()
                .filter_map(|(fact, spelling)| facts.is(fact).then_some(spelling))
                .collect(),
            // A promoted standby keeps the system's identifier, and starts a new timeline.
            identity: [facts.text("system"), facts.text("database_id"), &timeline].join(":"),
            thread: facts.is("direct").then(|| facts.number("thread")),
            read_only: facts.is("read_only"),
            weak_commits: None,
            started: facts.text("started").to_owned(),
            node: Node {
                name: facts.text("node_name").to_owned(),
                host: facts.get("own_host").filter(|_| facts.is("direct")).map(str::to_owned),
                port: facts.number("port") as u16,
            },
            system: Some(facts.text("system").to_owned()),
            database: Some(facts.text("database").to_owned()),
            client_zone: facts.text("zone").to_owned(),
            client_mode: facts.text("date_order").to_owned(),
            client_escapes_backslashes: facts.is("escapes_backslashes"),
            client_date_style: facts.get("date_style").map(str::to_owned),
            ..self.server.clone()
        };
        self.default_zone = facts.text("zone").to_owned();
        self.facts = facts;
        let (has_citus, has_lossy_encoding) = (self.has_citus(), self.facts.is("has_lossy_encoding"));
        self.dialect = Arc::new(PostgresDialect { has_citus, has_lossy_encoding, ..PostgresDialect::default() });
        Ok(())
    }

    /// Has the server read them. A user's statements get them for the session, which a pooler tracks for each client.
    async fn learn_client_settings(&mut self) -> DbResult<()> {
        if self.client_settings.is_empty() {
            return Ok(());
        }
        let set = |(name, value): &(&str, String)| {
            format!("set_config('{name}', {}, {}) AS {name}", quoted(value), !self.untouched)
        };
        let sql = format!("SELECT {}", self.client_settings.iter().map(set).collect::<Vec<_>>().join(", "));
        let answer = self.records_for(Purpose::Untouched, &sql).await;
        let blame = |error: DbError| match error.failure {
            Failure::Data => DbError::new(Failure::Other, format!("{error}; fix PGTZ or PGDATESTYLE")),
            _ => error,
        };
        let answer = answer.map_err(blame)?.pop().unwrap_or_default();
        if let Some(zone) = answer.get("timezone") {
            self.server.client_zone = zone.to_owned();
        }
        self.server.has_client_overrides = !self.client_settings.is_empty();
        if let Some((style, order)) = answer.text("datestyle").split_once(", ") {
            self.server.client_date_style = (style != "ISO").then(|| style.to_owned());
            self.server.client_mode = order.to_owned();
        }
        Ok(())
    }

    pub(super) fn adopt_client_zone(&mut self, server: &Server) {
        let zone = server.client_zone.as_str();
        let client_zone = (!["UTC", "Etc/UTC", "GMT"].contains(&zone)).then(|| zone.to_owned());
        self.dialect = Arc::new(PostgresDialect { client_zone, ..(*self.dialect).clone() });
    }

    pub(super) fn adopt_client_settings(&mut self, server: &Server) {
        self.adopt_client_zone(server);
        self.server.client_mode.clone_from(&server.client_mode);
        let client_money = self.facts.get("money").map(str::to_owned);
        self.dialect = Arc::new(PostgresDialect { client_money, ..(*self.dialect).clone() });
    }

    pub(super) async fn act_as_origin(&mut self) -> DbResult<()> {
        if !self.facts.is("skips_foreign_keys") || std::mem::replace(&mut self.acts_as_origin, true) {
            return Ok(());
        }
        match self.record("SELECT 1").await {
            Err(error) if error.failure == Failure::Denied => {
                self.acts_as_origin = false;
                let cause = format!(
                    "{} has session_replication_role=replica, under which restored rows could be orphans; \
                     run ALTER ROLE {} SET session_replication_role = origin",
                    self.server.name,
                    self.dialect.quote(self.facts.text("account"))
                );
                Err(DbError::new(Failure::Denied, cause))
            }
            answer => answer.map(drop),
        }
    }

    /// The client's own path, then wherever extensions keep their operators: without those, a key of such a type
    /// would be compared as text, in another order than its index has.
    fn search_path(&self) -> String {
        let named = self.schema.as_ref().map(|schema| self.dialect.quote(schema));
        let schemas = [named.as_deref(), self.facts.get("path"), self.facts.get("operator_path")];
        let path = schemas.into_iter().flatten().collect::<Vec<_>>().join(", ");
        format!("search_path = {}", if path.is_empty() { "pg_catalog" } else { &path })
    }

    /// The messages that begin a transaction.
    fn opening(&self, purpose: Purpose, deadline: Duration) -> Vec<String> {
        let for_rows = purpose == Purpose::Rows;
        let zone = if for_rows { self.dialect.client_zone.as_deref().unwrap_or(OWN_ZONE) } else { OWN_ZONE };
        let money = if for_rows { self.dialect.client_money.as_deref().unwrap_or(OWN_MONEY) } else { OWN_MONEY };
        let varying = [
            format!("DateStyle = {}", quoted(&format!("ISO, {}", self.server.client_mode))),
            format!("TimeZone = {}", quoted(zone)),
            format!("lc_monetary = {}", quoted(money)),
            format!("statement_timeout = {}", deadline.as_millis().min(i32::MAX as u128)),
            if for_rows { self.search_path() } else { "search_path = pg_catalog".to_owned() },
        ];
        let settings = FIXED_SETTINGS
            .into_iter()
            .chain(varying.iter().map(String::as_str))
            .chain(if for_rows { &PLANNER_SETTINGS[..] } else { &[] }.iter().copied())
            .chain(self.acts_as_origin.then_some("session_replication_role = origin"))
            .chain((self.facts.is("commits_lazily") || self.has_citus()).then_some("synchronous_commit = on"));
        let access = if self.transaction == Transaction::Undone { " READ ONLY" } else { "" };
        let (begin, settings) =
            (format!("{}{BEGIN}{access}", self.comment), settings.map(|setting| format!("SET LOCAL {setting}")));
        // Unless it is asked, Citus passes no setting on to its workers. Then it sends each one's whole message.
        match (self.has_citus(), for_rows) {
            (true, true) => [format!("{begin}; {PASS_ON} = 'local'")].into_iter().chain(settings).collect(),
            (true, false) => vec![format!("{begin}; {PASS_ON} = 'none'"), Vec::from_iter(settings).join("; ")],
            (false, _) => vec![settings.fold(begin, |all, setting| format!("{all}; {setting}"))],
        }
    }

    /// Ends the transaction at its first error, which frees its locks at once.
    async fn undo_after(&mut self, result: DbResult<()>) -> DbResult<()> {
        if self.transaction == Transaction::Open && result.as_ref().is_err_and(|error| error.failure != Failure::Lost) {
            self.transaction = Transaction::Undone;
            let undone = self.wire.send_all(self.deadline, &["ROLLBACK"], 0, &mut drop).await;
            // A COPY that fails before it has begun, as on a lock, puts the driver out of step.
            if undone.is_err() && result.as_ref().is_err_and(|error| error.failure == Failure::Data) {
                return undone;
            }
        }
        result
    }

    pub(super) async fn send(
        &mut self,
        purpose: Purpose,
        deadline: Duration,
        sql: &str,
        each: &mut Receiver<'_>,
    ) -> DbResult<()> {
        let stands_alone = self.transaction != Transaction::Open && purpose != Purpose::Untouched;
        let opening = if stands_alone { self.opening(purpose, deadline) } else { Vec::new() };
        let sql = format!("{}{sql}", self.comment);
        let messages =
            Vec::from_iter(opening.iter().map(String::as_str).chain([&*sql]).chain(stands_alone.then_some("COMMIT")));
        let result = self.wire.send_all(deadline, &messages, opening.len(), each).await;
        self.undo_after(result).await
    }

    async fn begin(&mut self) -> DbResult<()> {
        let locks: String = self.relocked.iter().map(|key| format!("; SELECT pg_advisory_xact_lock({key})")).collect();
        self.transaction = Transaction::Open;
        // A deferred constraint would refuse a row only at the commit, too late to tell which.
        let mut messages = self.opening(Purpose::Rows, self.deadline);
        messages.push(format!("SET CONSTRAINTS ALL IMMEDIATE{locks}"));
        let result =
            self.wire.send_all(self.deadline, &Vec::from_iter(messages.iter().map(String::as_str)), 0, &mut drop).await;
        self.undo_after(result).await
    }

    /// The server answers the COMMIT of a failed transaction with success, so it is never asked.
    async fn end(&mut self, sql: &str) -> DbResult<()> {
        match std::mem::replace(&mut self.transaction, Transaction::None) {
            Transaction::Open => self.wire.send_all(self.deadline, &[sql], 0, &mut drop).await,
            _ if sql == "ROLLBACK" => Ok(()),
            _ => Err(DbError::new(Failure::Other, format!("{}: there is nothing to commit", self.server.name))),
        }
    }

    pub(super) async fn run_statement(&mut self, sql: &str, each: &mut Sink<'_>) -> DbResult<u64> {
        let (mut affected, mut unreadable) = (0, false);
        let mut receive = |message| match message {
            SimpleQueryMessage::CommandComplete(rows) => affected += rows,
            SimpleQueryMessage::Row(row) => {
                let cell = |ordinal| row.try_get(ordinal).map(|cell| cell.map(str::as_bytes));
                match (0..row.len()).map(cell).collect::<Result<Vec<_>, _>>() {
                    Ok(cells) => each(&cells),
                    Err(_) => unreadable = true,
                }
            }
            _ => {}
        };
        match sql {
            BEGIN => self.begin().await?,
            "COMMIT" | "ROLLBACK" => self.end(sql).await?,
            _ => self.send(Purpose::Rows, self.deadline, sql, &mut receive).await?,
        }
        if unreadable {
            return Err(DbError::new(Failure::Other, format!("{}: a value is not UTF-8", self.server.name)));
        }
        Ok(affected)
    }

    pub(super) async fn copy_rows(&mut self, layout: &Layout, table: &TableName, rows: &[&Row]) -> DbResult<()> {
        if self.transaction != Transaction::Open {
            return Err(DbError::new(Failure::Other, "rows are written only inside a transaction"));
        }
        let table = self.dialect.table(table);
        let columns = self.dialect.written_columns(layout);
        let sql = format!("{}COPY {table} ({columns}) FROM STDIN", self.comment);
        let result = self.wire.copy(self.deadline, &sql, values::copy_data(layout, rows)).await;
        self.undo_after(result).await
    }

    pub(super) async fn records_for(&mut self, purpose: Purpose, sql: &str) -> DbResult<Vec<Record>> {
        let mut records = Vec::new();
        let mut receive = |message| {
            if let SimpleQueryMessage::Row(row) = message {
                records.push(Record::of(&row));
            }
        };
        self.send(purpose, self.deadline, sql, &mut receive).await?;
        Ok(records)
    }

    pub(super) async fn records(&mut self, sql: &str) -> DbResult<Vec<Record>> {
        self.records_for(Purpose::Catalog, sql).await
    }

    pub(super) async fn record(&mut self, sql: &str) -> DbResult<Record> {
        Ok(self.records(sql).await?.pop().unwrap_or_default())
    }

    pub(super) async fn print_results(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        let mut sql = sql.to_owned();
        let mut silent = false;
        if self.untouched && self.schema.is_some() {
            // VACUUM and its like refuse to share a message, so the session is set where it is ours alone.
            if self.facts.is("direct") {
                self.records_for(Purpose::Untouched, &format!("SET {}", self.search_path())).await?;
            } else {
                sql = format!("SET LOCAL {}; {sql}", self.search_path());
                silent = true;
            }
        }
        let mut receive = |reply| match reply {
            Reply::Notice(notice) => print(notice.to_string()),
            Reply::Result(SimpleQueryMessage::RowDescription(columns)) => {
                silent = true;
                print(columns.iter().map(|column| column.name()).collect::<Vec<_>>().join("\t"));
            }
            Reply::Result(SimpleQueryMessage::Row(row)) => {
                let text = |ordinal| row.try_get(ordinal).ok().flatten().unwrap_or("NULL");
                print((0..row.len()).map(text).collect::<Vec<_>>().join("\t"));
            }
            Reply::Result(SimpleQueryMessage::CommandComplete(rows)) if !std::mem::take(&mut silent) => {
                print(format!("ok, {rows} affected"));
            }
            Reply::Result(_) => {}
        };
        self.wire.script(&format!("{}{sql}", self.comment), &mut receive).await
    }
}
