//! The tables that the benchmarks move, and the servers that hold them.

use crate::support::{Database, PrivateServer};

const SERVER_OPTIONS: [&str; 5] =
    ["--log-bin=log", "--binlog-format=ROW", "--sync-binlog=1", "--innodb-buffer-pool-size=2G", "--local-infile=1"];
/// Row `n` belongs to the user `n * 7919 % USERS`, so a user's rows are spread over the table.
pub const USERS: u64 = 100_000;

/// A source and a dest of one kind, `mariadb` or `mysql`.
pub fn servers(kind: &str) -> [PrivateServer; 2] {
    let redo = if kind == "mysql" { "--innodb-redo-log-capacity=1G" } else { "--innodb-log-file-size=1G" };
    let start = || PrivateServer::start(kind, &[&SERVER_OPTIONS[..], &[redo]].concat(), &[]);
    std::thread::scope(|scope| [scope.spawn(start), scope.spawn(start)].map(|up| up.join().unwrap()))
}

/// The table `t`: seven columns and two secondary indexes.
#[derive(Debug, Clone, Copy)]
pub struct Workload {
    pub rows: u64,
    pub due: u64,
    /// The due rows are spread evenly over the keys, instead of coming first.
    pub scattered: bool,
    pub key: &'static str,
    pub body_bytes: u64,
}

pub const MAIN: Workload = Workload { rows: 600_000, due: 500_000, scattered: false, key: "id", body_bytes: 192 };
pub const DUE: &str = "create_time < NOW() - INTERVAL 70 DAY";

impl Workload {
    /// The main table with a sixth of its rows not due.
    pub const fn with_due(due: u64) -> Self {
        Self { rows: due / 5 * 6, due, ..MAIN }
    }

    pub fn create_table(&self, name: &str) -> String {
        format!(
            "CREATE TABLE {name} (id BIGINT NOT NULL, tenant INT NOT NULL, user_id BIGINT NOT NULL, state TINYINT NOT NULL,
             amount DECIMAL(12,2), body VARCHAR({}), create_time DATETIME NOT NULL,
             PRIMARY KEY ({}), KEY (create_time), KEY (user_id)) CHARSET utf8mb4",
            self.body_bytes + 8,
            self.key
        )
    }

    pub fn fill(&self, server: &PrivateServer) -> Database {
        self.fill_logging(server, false)
    }

    pub fn fill_logging(&self, server: &PrivateServer, is_replicated: bool) -> Database {
        let Self { rows, due, .. } = *self;
        let is_due = if self.scattered { format!("n % {} = 0", rows / due) } else { format!("n <= {due}") };
        let numbers = (0..2000).map(|number| format!("({number})")).collect::<Vec<_>>().join(",");
        server.server.database(&format!(
            "SET sql_log_bin = {is_replicated}, unique_checks = 0, foreign_key_checks = 0; CREATE TABLE numbers (n INT PRIMARY KEY);
             INSERT INTO numbers VALUES {numbers}; {};
             INSERT INTO t SELECT n, n % 50, n * 7919 % {USERS}, n % 4, n / 16, CONCAT('é中', REPEAT(MD5(n), {})),
                                  NOW() - INTERVAL IF({is_due}, 100, 40) DAY + INTERVAL n SECOND
             FROM (SELECT high.n * 2000 + low.n + 1 AS n FROM numbers high STRAIGHT_JOIN numbers low
                   WHERE high.n < {}) ids WHERE n <= {rows};
             ANALYZE TABLE t",
            self.create_table("t"),
            self.body_bytes / 32,
            rows.div_ceil(2000)
        ))
    }
}

/// The count and a sum over every value of the rows in `from`.
pub fn checksum(database: &Database, from: &str) -> String {
    let row = "CONCAT_WS('|', id, tenant, user_id, state, amount, body, create_time)";
    database.rows(&format!("SELECT count(*), SUM(CRC32({row})) FROM {from}")).concat()
}

/// Frees the disk, and spares the next contender the purge of this one's deletes.
pub fn discard(databases: &[&Database]) {
    for database in databases {
        database.server.execute(&format!("DROP DATABASE {}", database.name));
        let reset = if database.server.is_mariadb() { "RESET MASTER" } else { "RESET BINARY LOGS AND GTIDS" };
        database.server.execute(reset);
    }
}
