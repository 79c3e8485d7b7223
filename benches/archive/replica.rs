//! How far a replica that no flag names falls behind, by a heartbeat.

use std::time::{Duration, Instant};

use mysql::prelude::Queryable;

use crate::contenders::{Tool, earlier_binary};
use crate::measuring::Cost;
use crate::support::server::Pair;
use crate::support::{Home, Server};
use crate::workload::{DUE, MAIN, checksum};

const BEAT: Duration = Duration::from_millis(100);

fn heat(tool: Tool) {
    // Its small buffer pool makes it slower than its primary.
    let pair = Pair::start(&["--innodb-buffer-pool-size=16M", "--log-slave-updates", "--sync-binlog=1"]);
    pair.primary.server.execute("SET GLOBAL binlog_format = ROW, GLOBAL innodb_buffer_pool_size = 1073741824");
    let source = MAIN.fill_logging(&pair.primary, true);
    let (home, dest) = (Home::default(), Server::dest().database("DO 0"));
    let expected = checksum(&source, &format!("t WHERE {DUE}"));
    pair.catch_up();
    source.execute("CREATE TABLE beat (at DATETIME(6)); INSERT INTO beat VALUES (NOW(6))");
    pair.catch_up();
    let (mut primary, mut replica) = (source.connect(), pair.mirror(&source).connect());
    let (mut beaten, mut worst) = (Instant::now() - BEAT, 0.0f64);
    let mut lag = || {
        if beaten.elapsed() >= BEAT {
            primary.query_drop("UPDATE beat SET at = NOW(6)").unwrap();
            beaten = Instant::now();
        }
        let age = "SELECT TIMESTAMPDIFF(MICROSECOND, at, NOW(6)) / 1e6 FROM beat";
        let seconds: f64 = replica.query_first(age).unwrap().unwrap();
        worst = worst.max(seconds);
        seconds
    };
    let (outcome, cost) = Cost::of(tool.start(&home, &source, Some(&dest)), || {
        lag();
    });
    while lag() > 0.5 {
        std::thread::sleep(BEAT);
    }
    outcome.exits(0);
    assert_eq!(checksum(&dest, "t"), expected);
    println!("{tool:?}: {} rows in {:.1?}; the replica was at most {worst:.1} s behind", MAIN.due, cost.took);
}

pub fn run() {
    heat(Tool::Stowdeck);
    if earlier_binary().is_some() {
        heat(Tool::Earlier);
    }
}
