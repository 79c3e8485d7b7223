//! The table that the benchmarks move, and how a move is measured.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::{Duration, Instant};

use mysql::Value;
use mysql::prelude::Queryable;

use crate::support::{Database, Home, Outcome, Running, Server};

const TICKS_PER_SECOND: f64 = 100.0;

/// The first `due` of the rows are 100 days old, and the rest 10.
pub fn messages(server: Server, rows: u64, due: u64) -> Database {
    let numbers = (0..(rows / 1000).max(1000)).map(|number| format!("({number})")).collect::<Vec<_>>().join(",");
    server.database(&format!(
        "CREATE TABLE numbers (n INT PRIMARY KEY); INSERT INTO numbers VALUES {numbers};
         CREATE TABLE messages (id BIGINT AUTO_INCREMENT PRIMARY KEY, sender BIGINT NOT NULL, body VARCHAR(500), score DOUBLE,
                                price DECIMAL(12,4), token VARBINARY(16), create_time DATETIME NOT NULL, KEY (create_time));
         INSERT INTO messages
         SELECT id, CRC32(id), CONCAT('é中😀\\n', REPEAT(MD5(id), 4)), id / 7e0, id / 16, UNHEX(MD5(id)),
                NOW() - INTERVAL IF(id <= {due}, 100, 10) DAY + INTERVAL id SECOND
         FROM (SELECT high.n * 1000 + low.n + 1 AS id FROM numbers high, numbers low WHERE low.n < 1000 AND high.n * 1000 < {rows}) ids ORDER BY id"
    ))
}

/// A hash of every byte of the rows, in key order, as the binary protocol gives them.
pub fn digest(database: &Database, condition: &str) -> u64 {
    let (mut connection, mut hasher) = (database.connect(), DefaultHasher::new());
    for row in connection.exec_iter(format!("SELECT * FROM messages WHERE {condition} ORDER BY id"), ()).unwrap() {
        for value in row.unwrap().unwrap() {
            match value {
                Value::Bytes(bytes) => bytes.hash(&mut hasher),
                other => format!("{other:?}").hash(&mut hasher),
            }
        }
    }
    hasher.finish()
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Cost {
    pub took: Duration,
    pub cpu_seconds: f64,
    /// The kernel's high-water mark of resident memory.
    pub mebibytes: f64,
    pub source_cpu_seconds: f64,
    pub dest_cpu_seconds: f64,
    pub binlog_bytes: u64,
}

impl Cost {
    /// Waits for the process, calling `meanwhile` at each look.
    pub fn of(mut run: Running, mut meanwhile: impl FnMut()) -> (Outcome, Self) {
        let (started, mut cost) = (Instant::now(), Self::default());
        while run.child.try_wait().unwrap().is_none() {
            let read =
                |name: &str| std::fs::read_to_string(format!("/proc/{}/{name}", run.child.id())).unwrap_or_default();
            let kibibytes = |line: &str| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok();
            cost.mebibytes = cost.mebibytes.max(read("status").lines().find_map(kibibytes).unwrap_or(0.0) / 1024.0);
            let ticks: f64 =
                read("stat").split(' ').skip(13).take(2).filter_map(|ticks| ticks.parse::<f64>().ok()).sum();
            cost.cpu_seconds = cost.cpu_seconds.max(ticks / TICKS_PER_SECOND);
            meanwhile();
            std::thread::sleep(Duration::from_millis(20));
        }
        cost.took = started.elapsed();
        (run.finish(), cost)
    }
}

/// The outcome, the time taken, and the most memory in MiB.
pub fn measured(home: &Home, line: &str) -> (Outcome, Duration, f64) {
    let (outcome, cost) = Cost::of(home.start(line), || {});
    (outcome, cost.took, cost.mebibytes)
}
