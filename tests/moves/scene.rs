//! A source, a dest and a home, and the few verbs that scenarios are written in.

use mysql::Conn;
use mysql::prelude::Queryable;
use rustix::process::Signal;

use crate::place::Place;
use crate::proxy::Proxy;
use crate::support::server::PASSWORD;
use crate::support::{Home, Outcome, Running, Server, wait_until};

/// The filter that `THREE_ROWS` is made for.
pub const DUE: &str = "--where due=1";
pub const COLUMNS: &str = "id INT NOT NULL PRIMARY KEY, due INT, v VARCHAR(20)";
pub const THREE_ROWS: &str = "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, v VARCHAR(20));
    INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 0, 'c')";

/// A derived table of the numbers 1 to `count` in the column `n`, on any server.
pub fn numbers(count: u32) -> String {
    let digits = (0..10).map(|digit| format!("SELECT {digit} AS d")).collect::<Vec<_>>().join(" UNION ALL ");
    let places = 0..=(count - 1).max(1).ilog10();
    let sum: String = places.clone().map(|place| format!(" + d{place}.d * {}", 10u32.pow(place))).collect();
    let tables = places.map(|place| format!("({digits}) d{place}")).collect::<Vec<_>>().join(", ");
    format!("(SELECT 1{sum} AS n FROM {tables} WHERE 1{sum} <= {count}) numbers")
}

/// The servers of the source and of the dest, or none for SQLite files.
#[derive(Debug, Clone, Copy)]
pub struct Ends(pub Option<[Server; 2]>);

impl Ends {
    pub fn mariadb() -> Self {
        Self(Some([Server::source(), Server::dest()]))
    }

    pub fn mysql84() -> Self {
        Self(Some([Server::mysql84(), Server::mysql84()]))
    }

    pub fn mysql84_to_mariadb() -> Self {
        Self(Some([Server::mysql84(), Server::dest()]))
    }

    pub fn mariadb_to_mysql84() -> Self {
        Self(Some([Server::source(), Server::mysql84()]))
    }

    pub fn postgres() -> Self {
        Self(Some(Server::postgres()))
    }

    pub fn postgres_pooled() -> Self {
        Self(Some(Server::postgres_pooled()))
    }

    pub fn sqlite() -> Self {
        Self(None)
    }

    /// A source in which `sql` has run, and a dest that does not exist yet.
    #[track_caller]
    pub fn scene(self, sql: &str) -> Scene {
        let home = Home::default();
        let [source, dest] = match self.0 {
            Some(servers) => servers.map(|server| Place::Server(server.unborn_database())),
            None => ["source.db", "dest.db"].map(|name| Place::File(home.path(name))),
        };
        source.execute(sql);
        Scene { urls: [source.url(), dest.url()], table: "t".to_owned(), home, source, dest }
    }
}

pub struct Scene {
    pub home: Home,
    pub source: Place,
    pub dest: Place,
    /// How stowdeck is told to reach the two.
    pub urls: [String; 2],
    pub table: String,
}

impl Scene {
    #[track_caller]
    pub fn with_dest(self, sql: &str) -> Self {
        self.dest.execute(sql);
        self
    }

    /// Leads stowdeck's links to the source and to the dest through proxies.
    pub fn proxied(&mut self) -> [Proxy; 2] {
        [0, 1].map(|side| {
            let port = [&self.source, &self.dest][side].database().server.entrance();
            let proxy = Proxy::to(port);
            self.urls[side] = self.urls[side].replace(&format!(":{port}/"), &format!(":{}/", proxy.port));
            proxy
        })
    }

    /// Makes stowdeck use a new account on one side, with `privileges` on that side's database. Returns its name.
    pub fn limit_account(&mut self, side: usize, privileges: &str) -> String {
        let database = [&self.source, &self.dest][side].database();
        let (name, mut connection) = (&database.name, database.server.connect());
        connection.query_drop(format!("CREATE USER {name} IDENTIFIED BY '{PASSWORD}'")).unwrap();
        connection.query_drop(format!("GRANT {privileges} ON {name}.* TO {name}")).unwrap();
        self.urls[side] = self.urls[side].replace("dba:", &format!("{name}:"));
        name.clone()
    }

    pub fn ends(&self) -> String {
        format!("--source {} --dest {}", self.urls[0], self.urls[1])
    }

    /// `verb` is `archive`, `restore` or `purge`.
    pub fn line(&self, verb: &str, flags: &str) -> String {
        let table = shell_words::quote(&self.table);
        match verb {
            "purge" => format!("archive --purge --source {} --table {table} --yes --json {flags}", self.urls[0]),
            _ => format!("{verb} {} --table {table} --yes --json {flags}", self.ends()),
        }
    }

    pub fn archive(&self, flags: &str) -> Outcome {
        self.home.run(&self.line("archive", flags))
    }

    pub fn restore(&self, flags: &str) -> Outcome {
        self.home.run(&self.line("restore", flags))
    }

    pub fn restore_run(&self, run: u32, flags: &str) -> Outcome {
        self.home.run(&format!("restore --run {run} {} --yes --json {flags}", self.ends()))
    }

    /// Starts a move, and returns once it waits at `stage`.
    #[track_caller]
    pub fn held_at(&self, stage: &str, verb: &str, flags: &str) -> Running {
        self.home.hold(stage);
        self.reaching(stage, self.home.start(&self.line(verb, flags)))
    }

    #[track_caller]
    fn reaching(&self, stage: &str, mut run: Running) -> Running {
        wait_until(stage, || self.home.reached(stage) || run.child.try_wait().unwrap().is_some());
        assert!(self.home.reached(stage), "it ended before the stage {stage}: {:?}", run.finish());
        run
    }

    /// Lets a held move go on to another stage.
    #[track_caller]
    pub fn advance(&self, run: Running, from: &str, to: &str) -> Running {
        self.home.hold(to);
        self.home.release(from);
        self.reaching(to, run)
    }

    pub fn finish(&self, run: Running, stage: &str) -> Outcome {
        self.home.release(stage);
        run.finish()
    }

    /// Archives, with `sql` run on the source between the first batch's copy and its delete.
    #[track_caller]
    pub fn archive_despite(&self, flags: &str, sql: &str) -> Outcome {
        let run = self.held_at("verified", "archive", flags);
        self.source.execute(sql);
        self.finish(run, "verified")
    }

    pub fn kill(&self, run: Running, stage: &str) {
        run.signal(Signal::KILL);
        assert_eq!(run.finish().code, None);
        self.home.release(stage);
    }

    #[track_caller]
    pub fn crash_at(&self, stage: &str, verb: &str, flags: &str) {
        self.kill(self.held_at(stage, verb, flags), stage);
    }

    /// Returns once the newest run gives `reason` for waiting.
    #[track_caller]
    pub fn waits_for(&self, run: &mut Running, reason: &str) {
        wait_until(reason, || {
            let newest = self.home.runs().into_iter().next().unwrap_or_default();
            assert!(run.child.try_wait().unwrap().is_none(), "it ended without waiting for {reason:?}: {newest}");
            newest["progress"]["waiting"].as_str().is_some_and(|waiting| waiting.contains(reason))
        });
    }

    /// An open transaction on the source, in which `sql` has run.
    pub fn transaction(&self, sql: &str) -> Conn {
        let mut connection = self.source.database().connect();
        connection.query_drop("BEGIN").unwrap();
        connection.query_drop(sql).unwrap();
        connection
    }

    #[track_caller]
    pub fn holds(&self, t: &str, a: &str) {
        assert_eq!([self.source.table("t"), self.dest.table("t")], [t, a]);
    }

    /// Every table of both sides, with its rows.
    pub fn everything(&self) -> Vec<(String, Vec<String>)> {
        let tables = |place: &Place| {
            place.tables().into_iter().map(|table| (table.clone(), place.exact(&table))).collect::<Vec<_>>()
        };
        [tables(&self.source), tables(&self.dest)].concat()
    }

    /// The archive fails, says `cause`, and changes nothing.
    #[track_caller]
    pub fn refuses(&self, flags: &str, cause: &str) -> Outcome {
        let before = (self.everything(), self.dest.exists());
        let outcome = self.archive(flags).exits(1).says(cause);
        assert_eq!((self.everything(), self.dest.exists()), before);
        outcome
    }

    /// Archives every row and restores it. The archive, and then the source, hold the very bytes that the source had.
    #[track_caller]
    pub fn round_trip(&self, flags: &str) {
        let before = self.source.exact(&self.table);
        let run = self.archive(&format!("--where 1=1 {flags}")).exits(0).json();
        assert_eq!((self.source.exact(&self.table), &self.dest.exact(&self.table)), (vec![], &before));
        assert!(!before.is_empty() && run["rows_moved"] == before.len(), "{run}");
        self.restore(&format!("--where 1=1 {flags}")).exits(0);
        assert_eq!((self.source.exact(&self.table), self.dest.exact(&self.table)), (before, vec![]));
    }
}

impl Drop for Scene {
    /// A failed test's databases are left for whoever looks into it.
    fn drop(&mut self) {
        for place in [&self.dest, &self.source].into_iter().filter(|_| !std::thread::panicking()) {
            if let Place::Server(database) = place {
                database.server.execute(&match database.server.is_postgres() {
                    true => format!("DROP SCHEMA IF EXISTS {} CASCADE", database.name),
                    false => format!("SET foreign_key_checks = 0; DROP DATABASE IF EXISTS {}", database.name),
                });
            }
        }
    }
}

pub trait Report {
    /// Asserts on the rows that the run reported, each as `KEY REASON` or `KEY REASON COLUMN`.
    fn left(self, expected: &[&str]) -> Self;
    fn moved(self, rows: u64) -> Self;
}

impl Report for Outcome {
    #[track_caller]
    fn left(self, expected: &[&str]) -> Self {
        let line = |row: &serde_json::Value| {
            ["key", "reason", "column"].iter().filter_map(|field| row[field].as_str()).collect::<Vec<_>>().join(" ")
        };
        let mut left: Vec<String> = self.json()["left"].as_array().unwrap().iter().map(line).collect();
        left.sort();
        assert_eq!(left, expected, "{}", self.err);
        self
    }

    #[track_caller]
    fn moved(self, rows: u64) -> Self {
        assert_eq!(self.json()["rows_moved"], rows, "{}", self.err);
        self
    }
}
