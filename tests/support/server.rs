//! Real servers. MySQL is reached through a driver that the product does not use.

use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use mysql::prelude::Queryable;
use mysql::{Conn, OptsBuilder};
use rustix::process::{Pid, Signal, kill_process};

use super::{Session, reserve_port, shared, wait_for};

pub const PASSWORD: &str = "test-secret";
const SESSION: &str =
    "SET time_zone = '+00:00', sql_mode = 'NO_AUTO_VALUE_ON_ZERO', autocommit = 1, sql_safe_updates = 0,
    sql_select_limit = 18446744073709551615";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    MySql,
    /// A [`Database`] is a schema there.
    Postgres,
    /// PostgreSQL, which stowdeck reaches through the PgBouncer on this port.
    Pooled(u16),
}

#[derive(Debug, Clone, Copy)]
pub struct Server {
    pub port: u16,
    pub kind: Kind,
}

impl Server {
    fn shared_mysql(name: &str, kind: &str, options: &[&str]) -> Self {
        let options = [&["--innodb-buffer-pool-size=512M", "--max-connections=500"], options].concat();
        Self { port: shared::port(name, kind, &options), kind: Kind::MySql }
    }

    /// MariaDB, with table statistics on.
    pub fn source() -> Self {
        Self::shared_mysql("source", "mariadb", &["--userstat=1", "--max-allowed-packet=64M"])
    }

    /// Another MariaDB, at +08:00.
    pub fn dest() -> Self {
        Self::shared_mysql("dest", "mariadb", &["--default-time-zone=+08:00"])
    }

    pub fn mysql84() -> Self {
        Self::shared_mysql("mysql", "mysql", &["--log-bin=log"])
    }

    /// A source in UTC, and a dest whose zone and ways of printing values are all unusual.
    pub fn postgres() -> [Self; 2] {
        let unusual = [
            "--timezone=Asia/Shanghai",
            "--datestyle=German, DMY",
            "--intervalstyle=sql_standard",
            "--extra-float-digits=-3",
            "--bytea-output=escape",
            "--default-transaction-isolation=serializable",
        ];
        [shared::port("postgres", "postgres", &[]), shared::port("postgres-dest", "postgres", &unusual)]
            .map(|port| Self { port, kind: Kind::Postgres })
    }

    /// The same two, each behind PgBouncer in transaction mode.
    pub fn postgres_pooled() -> [Self; 2] {
        Self::postgres().map(|server| {
            let behind = server.port.to_string();
            let pooler = shared::port(&format!("pooler-{behind}"), "pgbouncer", &[&behind]);
            wait_for("the pooler", || TcpStream::connect(("127.0.0.1", pooler)).ok());
            Self { kind: Kind::Pooled(pooler), ..server }
        })
    }

    pub fn is_postgres(self) -> bool {
        self.kind != Kind::MySql
    }

    /// The port that stowdeck is given.
    pub fn entrance(self) -> u16 {
        if let Kind::Pooled(port) = self.kind { port } else { self.port }
    }

    /// Waits until the server is up. The session is in UTC and takes any value.
    pub fn connect(self) -> Conn {
        let options = OptsBuilder::new()
            .ip_or_hostname(Some("127.0.0.1"))
            .tcp_port(self.port)
            .user(Some("dba"))
            .pass(Some(PASSWORD))
            .read_timeout(Some(super::deadline::COMMAND));
        let options =
            options.prefer_socket(false).max_allowed_packet(Some(64 << 20)).init(vec!["SET NAMES utf8mb4", SESSION]);
        wait_for("the server", || Conn::new(options.clone()).ok())
    }

    pub fn version(self) -> [u32; 3] {
        let version = self.connect().server_version();
        [version.0, version.1, version.2].map(u32::from)
    }

    /// `STOWDECK_TEST_MYSQLD` can name one.
    pub fn is_mysql57(self) -> bool {
        !self.is_postgres() && !self.is_mariadb() && self.version() < [8, 0, 0]
    }

    pub fn is_mariadb(self) -> bool {
        self.connect().query_first::<String, _>("SELECT VERSION()").unwrap().unwrap().contains("MariaDB")
    }

    #[track_caller]
    pub fn execute(self, sql: &str) {
        Session::open(self).rows(sql);
    }

    /// A name for a database that does not exist yet.
    pub fn unborn_database(self) -> Database {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        drop(Session::open(self));
        Database { server: self, name: format!("db_{}_{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)) }
    }

    /// A new database, in which `sql` has run.
    pub fn database(self, sql: &str) -> Database {
        let database = self.unborn_database();
        self.execute(&format!("CREATE SCHEMA {}", database.name));
        if !sql.is_empty() {
            database.execute(sql);
        }
        database
    }
}

#[derive(Debug, Clone)]
pub struct Database {
    pub server: Server,
    pub name: String,
}

impl Database {
    pub fn url(&self) -> String {
        let (scheme, path) = if self.server.is_postgres() { ("postgres", "postgres?schema=") } else { ("mysql", "") };
        format!("{scheme}://dba:{PASSWORD}@127.0.0.1:{}/{path}{}", self.server.entrance(), self.name)
    }

    pub fn connect(&self) -> Conn {
        let mut connection = self.server.connect();
        connection.select_db(&self.name).unwrap();
        connection
    }

    pub fn session(&self) -> Session {
        let mut session = Session::open(self.server);
        session.enter(&self.name).unwrap();
        session
    }

    /// Several statements; any one's error fails the test.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.rows(sql);
    }

    /// Each row's values, joined by `|`.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        self.session().rows(sql)
    }

    #[track_caller]
    pub fn count(&self, table: &str) -> u64 {
        self.rows(&format!("SELECT count(*) FROM {table}"))[0].parse().unwrap()
    }
}

/// A server of one test's own, which it may kill or reconfigure. It is killed when dropped.
pub struct PrivateServer {
    pub server: Server,
    command: Command,
    process: Child,
    pub folder: tempfile::TempDir,
}

impl PrivateServer {
    /// `kind` and `options` are those of `tests/start-server`.
    pub fn start(kind: &str, options: &[&str], variables: &[(&str, &str)]) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), reserve_port());
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/start-server"));
        command.arg(kind).arg(folder.path()).arg(port.to_string()).args(options).envs(variables.iter().copied());
        let server = Server { port, kind: if kind.starts_with('m') { Kind::MySql } else { Kind::Postgres } };
        let mut started = Self { server, process: command.spawn().unwrap(), command, folder };
        started.wait_until_it_listens();
        if kind != "pgbouncer" {
            drop(Session::open(server));
        }
        started
    }

    /// A server that ends instead fails the test at once, with its logs.
    fn wait_until_it_listens(&mut self) {
        wait_for("the server to listen", || {
            if let Some(status) = self.process.try_wait().unwrap() {
                let log = |name| std::fs::read_to_string(self.folder.path().join(name)).unwrap_or_default();
                panic!("the server ended with {status}:\n{}{}", log("install.log"), log("error.log"));
            }
            TcpStream::connect(("127.0.0.1", self.server.port)).ok()
        });
    }

    /// With that of its children that have ended.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id())).unwrap();
        stat.split(' ').skip(13).take(4).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// Gives it no CPU for `span`, nor the processes of its sessions.
    pub fn starve(&self, span: std::time::Duration) {
        let own = self.process.id();
        let children = std::fs::read_to_string(format!("/proc/{own}/task/{own}/children")).unwrap();
        let ids = children.split_whitespace().map(|id| id.parse().unwrap()).chain([own as i32]);
        let all = Vec::from_iter(ids.filter_map(Pid::from_raw));
        all.iter().for_each(|process| _ = kill_process(*process, Signal::STOP));
        std::thread::sleep(span);
        all.iter().for_each(|process| _ = kill_process(*process, Signal::CONT));
    }

    pub fn kill(&mut self) {
        // PostgreSQL takes SIGQUIT for a crash, and ends its sessions too, which would otherwise outlive it.
        let signal = if self.folder.path().join("data/postmaster.pid").exists() { Signal::QUIT } else { Signal::KILL };
        if self.process.try_wait().unwrap().is_none() {
            let _ = kill_process(Pid::from_child(&self.process), signal);
        }
        let _ = self.process.wait();
    }

    /// Kills it if it is up, and starts it on the same data.
    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        self.wait_until_it_listens();
        drop(Session::open(self.server));
    }
}

impl Drop for PrivateServer {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A MariaDB primary and its replica, both a test's own.
pub struct Pair {
    pub primary: PrivateServer,
    pub replica: PrivateServer,
}

impl Pair {
    pub fn start(replica_options: &[&str]) -> Self {
        Self::with_options(&[], replica_options)
    }

    pub fn with_options(primary_options: &[&str], replica_options: &[&str]) -> Self {
        let start = |options: &[&str]| PrivateServer::start("mariadb", &[&["--log-bin=log"], options].concat(), &[]);
        let (primary, replica) = std::thread::scope(|scope| {
            let primary = scope.spawn(|| start(primary_options));
            let replica = start(replica_options);
            (primary.join().unwrap(), replica)
        });
        replica.server.execute(&format!(
            "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {}, master_user = 'dba',
             master_password = '{PASSWORD}', master_use_gtid = slave_pos, master_connect_retry = 1",
            primary.server.port
        ));
        replica.server.execute("START SLAVE");
        Self { primary, replica }
    }

    /// Waits until the replica has all that the primary has now.
    pub fn catch_up(&self) {
        let position: String = self.primary.server.connect().query_first("SELECT @@gtid_binlog_pos").unwrap().unwrap();
        let waited = self.replica.server.connect().query_first(format!("SELECT MASTER_GTID_WAIT('{position}', 120)"));
        assert_eq!(waited.unwrap(), Some(0));
    }

    /// The replica's side of a database on the primary.
    pub fn mirror(&self, database: &Database) -> Database {
        Database { server: self.replica.server, name: database.name.clone() }
    }

    /// The primary dies, and the replica goes on with what it has.
    pub fn promote(&mut self) {
        self.primary.kill();
        self.replica.server.execute("STOP SLAVE");
        self.replica.server.execute("RESET SLAVE ALL");
    }
}
