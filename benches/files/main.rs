//! Moves 5,000,000 rows to Parquet files in a folder, and fewer to a bucket and back, and measures time and memory.
//! Run it as `tests/run --exec cargo bench --bench files`. `STOWDECK_BENCH_ROWS` sets another number of rows.

#[path = "../../tests/files/bucket.rs"]
pub mod bucket;
#[path = "../archive/measuring.rs"]
pub mod measuring;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use bucket::Bucket;
use measuring::{digest, measured, messages};
use support::{Database, Home, Server};

const MOST_MEBIBYTES: f64 = 128.0;

/// Returns the rows a second.
fn step(what: &str, home: &Home, line: &str, rows: u64) -> f64 {
    let (outcome, took, mebibytes) = measured(home, &format!("{line} --yes --json"));
    assert_eq!(outcome.exits(0).json()["rows_moved"], rows);
    let rate = rows as f64 / took.as_secs_f64();
    println!("{what}: {rows} rows in {:.1} s, {rate:.0} a second, {mebibytes:.1} MiB at most", took.as_secs_f64());
    assert!(mebibytes > 0.0 && mebibytes < MOST_MEBIBYTES);
    rate
}

fn verify(home: &Home, dest: &str) {
    let (outcome, took, mebibytes) = measured(home, &format!("verify {dest}"));
    println!("  {} ({:.1} s, {mebibytes:.1} MiB at most)", outcome.exits(0).out.trim(), took.as_secs_f64());
}

fn ends(source: &Database, dest: &str) -> String {
    format!("--source {} --dest {dest} --table messages", source.url())
}

fn main() {
    const EVERY_ROW: &str = "--where \"create_time > '2000-01-01'\"";
    let rows: u64 = std::env::var("STOWDECK_BENCH_ROWS").map_or(5_000_000, |rows| rows.parse().unwrap());
    let (home, source) = (Home::default(), messages(Server::source(), rows, rows));
    step("to a folder", &home, &format!("archive {} {EVERY_ROW}", ends(&source, "file://all")), rows);
    verify(&home, "file://all");

    let (rows, bucket) = (rows / 10, Bucket::on_shared_server());
    let (source, dest) = (messages(Server::source(), rows, rows), bucket.url(bucket.port));
    let before = digest(&source, "1");
    let to_bucket = step("to a bucket", &home, &format!("archive {} {EVERY_ROW}", ends(&source, &dest)), rows);
    step("back from the bucket", &home, &format!("restore {} {EVERY_ROW}", ends(&source, &dest)), rows);
    assert_eq!(digest(&source, "1"), before);
    let table = Server::dest().unborn_database().url();
    let to_table = step("to a table", &home, &format!("archive {} {EVERY_ROW}", ends(&source, &table)), rows);
    println!("a bucket takes rows {:.2} times as fast as a table", to_bucket / to_table);

    let wide = Server::source().database(
        "CREATE TABLE messages (id INT PRIMARY KEY, body LONGBLOB);
         INSERT INTO messages SELECT seq, REPEAT(UNHEX(MD5(seq)), 65536) FROM seq_1_to_200",
    );
    step("rows of 1 MiB", &home, &format!("archive {} --where 1=1", ends(&wide, "file://wide")), 200);
    step("and back", &home, &format!("restore {} --where 1=1", ends(&wide, "file://wide")), 200);
}
