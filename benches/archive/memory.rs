//! Whether memory stays bounded: for many rows, for wide rows, and when every row stays.

use std::time::Duration;

use crate::measuring::{digest, measured, messages};
use crate::support::{Home, Server};

const ROWS: u64 = 600_000;
const DUE: u64 = 500_000;
const MOST_MEBIBYTES: f64 = 64.0;

fn report(what: &str, rows: u64, took: Duration, mebibytes: f64) {
    let seconds = took.as_secs_f64();
    println!(
        "{what}: {rows} rows in {seconds:.1} s, {:.0} a second, {mebibytes:.1} MiB at most",
        rows as f64 / seconds
    );
    assert!(mebibytes > 0.0 && mebibytes < MOST_MEBIBYTES);
}

fn archive(what: &str, server: Server) {
    let (home, source, dest) = (Home::default(), messages(server, ROWS, DUE), Server::dest().unborn_database());
    let before = [format!("id <= {DUE}"), format!("id > {DUE}")].map(|condition| digest(&source, &condition));
    let ends = format!("--source {} --dest {}", source.url(), dest.url());
    let (outcome, took, mebibytes) =
        measured(&home, &format!("archive {ends} --table messages --column create_time --older-than 70d --yes --json"));
    let run = outcome.exits(0).json();
    assert_eq!((run["rows_moved"].as_u64(), [digest(&dest, "1"), digest(&source, "1")]), (Some(DUE), before));
    report(&format!("{what}, longest lock {} ms", run["progress"]["longest_lock_ms"]), DUE, took, mebibytes);
}

fn all_stay(what: &str, rows: u64) {
    let table = |value: u8| {
        format!("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t SELECT seq, {value} FROM seq_1_to_{rows}")
    };
    let (home, source, dest) =
        (Home::default(), Server::source().database(&table(1)), Server::dest().database(&table(2)));
    let (outcome, took, mebibytes) = measured(
        &home,
        &format!("archive --source {} --dest {} --table t --where v=1 --yes --json", source.url(), dest.url()),
    );
    assert_eq!(outcome.exits(3).json()["rows_left"], rows);
    let size = |name: &str| std::fs::metadata(home.root().join(name)).unwrap().len() >> 10;
    report(
        &format!("{what}, store {} KiB, list {} KiB", size("store.db"), size("runs/0/1/left.jsonl")),
        rows,
        took,
        mebibytes,
    );
}

fn wide_rows(what: &str, rows: u64) {
    let table = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO t SELECT seq, REPEAT(UNHEX(MD5(seq)), 65536) FROM seq_1_to_{rows}"
    );
    let (home, source, dest) = (Home::default(), Server::source().database(&table), Server::dest().unborn_database());
    let before = source.rows("SELECT id, MD5(b) FROM t");
    let (outcome, took, mebibytes) = measured(
        &home,
        &format!("archive --source {} --dest {} --table t --where 1=1 --yes", source.url(), dest.url()),
    );
    outcome.exits(0);
    assert_eq!(dest.rows("SELECT id, MD5(b) FROM t"), before);
    report(what, rows, took, mebibytes);
}

pub fn run() {
    archive("MariaDB to MariaDB", Server::source());
    archive("MySQL 8.4 to MariaDB", Server::mysql84());
    wide_rows("rows of 1 MiB", 200);
    all_stay("every row a conflict", 1_000_000);
}
