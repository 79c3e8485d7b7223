//! The tables that the benchmarks move, and the servers that hold them.

use crate::support::{Database, PrivateServer};

const SERVER_OPTIONS: [&str; 5] =
    ["--log-bin=log", "--binlog-format=ROW", "--sync-binlog=1", "--innodb-buffer-pool-size=2G", "--local-infile=1"];
/// Row `n` belongs to the user `n * 7919 % USERS`, so a user's rows are spread over the table.
pub const USERS: u64 = 100_000;

/// A source and a dest of one kind, `mariadb` or `mysql`.
pub fn servers(kind: &str) -> [PrivateServer; 2] {
    servers_with(kind, &[])
}

pub fn servers_with(kind: &str, options: &[&str]) -> [PrivateServer; 2] {
    let redo = if kind == "mysql" { "--innodb-redo-log-capacity=1G" } else { "--innodb-log-file-size=1G" };
    let start = || PrivateServer::start(kind, &[&SERVER_OPTIONS[..], &[redo], options].concat(), &[]);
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
    pub shape: Shape,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Plain,
    /// The due rows fill four monthly partitions.
    Partitioned,
    /// The id is a random UUID, as text.
    Uuid,
    /// Each row has one in each of `CHILDREN`.
    Parent,
}

pub const CHILDREN: [&str; 2] = ["items", "notes"];
pub const MAIN: Workload =
    Workload { rows: 600_000, due: 500_000, scattered: false, key: "id", body_bytes: 192, shape: Shape::Plain };
pub const PARTITIONED: Workload =
    Workload { key: "id, create_time", shape: Shape::Partitioned, ..Workload::with_due(400_000) };
const FOUR_MONTHS_SECONDS: u64 = 121 * 86_400;
pub const DUE: &str = "create_time < NOW() - INTERVAL 70 DAY";

impl Workload {
    /// The main table with a sixth of its rows not due.
    pub const fn with_due(due: u64) -> Self {
        Self { rows: due / 5 * 6, due, ..MAIN }
    }

    pub fn create_table(&self, name: &str) -> String {
        format!(
            "CREATE TABLE {name} (id {} NOT NULL, tenant INT NOT NULL, user_id BIGINT NOT NULL, state TINYINT NOT NULL,
             amount DECIMAL(12,2), body VARCHAR({}), create_time DATETIME NOT NULL,
             PRIMARY KEY ({}), KEY (create_time), KEY (user_id)) CHARSET utf8mb4",
            if self.shape == Shape::Uuid { "CHAR(36)" } else { "BIGINT" },
            self.body_bytes + 8,
            self.key
        )
    }

    /// Its tables, children first.
    pub fn tables(&self) -> Vec<&'static str> {
        CHILDREN.into_iter().filter(|_| self.shape == Shape::Parent).chain(["t"]).collect()
    }

    /// The dest's, which have no partitions and no foreign keys.
    pub fn create_tables(&self) -> String {
        Vec::from_iter(self.tables().iter().map(|name| self.create_table(name))).join("; ")
    }

    pub fn fill(&self, server: &PrivateServer) -> Database {
        self.fill_logging(server, false)
    }

    pub fn fill_logging(&self, server: &PrivateServer, is_replicated: bool) -> Database {
        let Self { rows, due, .. } = *self;
        let is_due = if self.scattered { format!("n % {} = 0", rows / due) } else { format!("n <= {due}") };
        let numbers = (0..2000).map(|number| format!("({number})")).collect::<Vec<_>>().join(",");
        let (mut id, mut layout) = ("n", String::new());
        let mut time = format!("NOW() - INTERVAL IF({is_due}, 100, 40) DAY + INTERVAL n SECOND");
        match self.shape {
            Shape::Uuid => id = "INSERT(INSERT(INSERT(INSERT(MD5(n), 21, 0, '-'), 17, 0, '-'), 13, 0, '-'), 9, 0, '-')",
            Shape::Partitioned => {
                let month = |nth: u8| format!("PARTITION p20200{nth} VALUES LESS THAN ('2020-0{}-01'), ", nth + 1);
                let months = String::from_iter((1..=4).map(month));
                layout = format!(
                    "PARTITION BY RANGE COLUMNS (create_time) ({months}PARTITION live VALUES LESS THAN ('2090-01-01'))"
                );
                time = format!(
                    "IF({is_due}, '2020-01-01' + INTERVAL (n - 1) * {FOUR_MONTHS_SECONDS} DIV {due} SECOND, {time})"
                );
            }
            Shape::Plain | Shape::Parent => {}
        }
        let child = |name: &&str| {
            let create = self.create_table(name).replace("KEY (user_id)", "FOREIGN KEY (user_id) REFERENCES t (id)");
            format!(
                "{create}; INSERT INTO {name} SELECT id, tenant, id, state, amount, body, create_time FROM t; ANALYZE TABLE {name};"
            )
        };
        let children = String::from_iter(self.tables().iter().filter(|name| **name != "t").map(child));
        server.server.database(&format!(
            "SET sql_log_bin = {is_replicated}, unique_checks = 0, foreign_key_checks = 0; CREATE TABLE numbers (n INT PRIMARY KEY);
             INSERT INTO numbers VALUES {numbers}; {} {layout};
             INSERT INTO t SELECT {id}, n % 50, n * 7919 % {USERS}, n % 4, n / 16, CONCAT('é中', REPEAT(MD5(n), {})), {time}
             FROM (SELECT high.n * 2000 + low.n + 1 AS n FROM numbers high STRAIGHT_JOIN numbers low
                   WHERE high.n < {}) ids WHERE n <= {rows};
             {children} ANALYZE TABLE t",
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
