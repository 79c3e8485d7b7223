//! Reports on, searches, checks and exports 10,000,000 archived rows, in a table and in files.
//! Run it as `tests/run --exec cargo bench --bench life`. `STOWDECK_BENCH_ROWS` sets another number of rows.

#[path = "../archive/measuring.rs"]
pub mod measuring;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use measuring::measured;
use support::{Home, Server};

const MOST_MEBIBYTES: f64 = 128.0;

fn main() {
    let rows: u64 = std::env::var("STOWDECK_BENCH_ROWS").map_or(10_000_000, |rows| rows.parse().unwrap());
    let table = Server::dest().unborn_database().url();
    let mut has_missed = false;
    for (kind, dest) in [("table", table.as_str()), ("files", "file://cold")] {
        let (home, source) = (
            Home::default(),
            Server::source().database("CREATE TABLE t (id INT PRIMARY KEY, created DATE, v CHAR(32))"),
        );
        for first in (1..=rows).step_by(1_000_000) {
            let last = rows.min(first + 999_999);
            source.execute(&format!("INSERT INTO t SELECT seq, '2020-01-01' + INTERVAL seq DIV 30000 DAY, MD5(seq) FROM seq_{first}_to_{last}"));
        }
        let (source, archive) = (source.url(), format!("--dest {dest} --table t"));
        let all = format!("{rows}");
        for (line, expected, most_seconds) in [
            (
                format!("archive --source {source} {archive} --column created --older-than 1y --yes --json"),
                all.clone(),
                None,
            ),
            ("report --json".to_owned(), all.clone(), Some(1.0)),
            (format!("find t {} --source {source} --dest {dest}", rows / 2), "is in the dest".to_owned(), Some(2.0)),
            (format!("verify {archive}"), "all match".to_owned(), None),
            (format!("export {archive} --json --output all.csv"), all.clone(), None),
            (format!("export {archive} --json --format parquet --output all.parquet"), all.clone(), None),
        ] {
            let (outcome, took, mebibytes) = measured(&home, &line);
            outcome.exits(0).says(&expected);
            let (command, seconds) = (line.split(' ').next().unwrap(), took.as_secs_f64());
            println!("{kind}, {command}: {seconds:.2} s, {mebibytes:.0} MiB at most");
            has_missed |= mebibytes >= MOST_MEBIBYTES || most_seconds.is_some_and(|most| seconds >= most);
        }
    }
    assert!(!has_missed, "a target was missed");
}
