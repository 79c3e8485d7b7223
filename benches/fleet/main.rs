//! A group at scale: the memory and the connections of a move of 256 tables on two servers with one shard broken,
//! how soon a hold stops its deletes, and the time of a dry run of 1,000 shards.
//! Run it as `tests/run --exec cargo bench --bench fleet`.

#[path = "../../tests/scheduling/desk.rs"]
pub mod desk;
#[path = "../../tests/fleet/shop.rs"]
pub mod shop;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::time::{Duration, Instant};

use mysql::prelude::Queryable;

use shop::{DUE, Shop};
use support::Outcome;

const ROWS: usize = 2000;
/// The first shards of each server get rows this wide and many, which fill every batch to its byte cap.
const WIDE: (usize, usize, usize) = (3, 4000, 20_000);
const TARGET_MIB: f64 = 256.0;
/// Six shards at once, each with its reader, its deleter and its writer, and as many again that are closing.
const TARGET_CONNECTIONS: u64 = 36;

const TARGET_HOLD: Duration = Duration::from_secs(2);
const HOLDS: usize = 5;

struct Watched {
    outcome: Outcome,
    took: Duration,
    peak_mib: f64,
    connections: u64,
}

fn watch(shop: &Shop, line: &str) -> Watched {
    let mut servers = shop.sources.each_ref().map(|source| source.server.connect());
    let (started, mut command) = (Instant::now(), shop.home.start(line));
    let (mut peak_mib, mut connections) = (0.0, 0);
    while command.child.try_wait().unwrap().is_none() {
        let status = std::fs::read_to_string(format!("/proc/{}/status", command.child.id())).unwrap_or_default();
        let peak = status
            .lines()
            .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
        peak_mib = peak.map_or(peak_mib, |kib| kib / 1024.0);
        let others = "SELECT count(*) - 1 FROM information_schema.processlist WHERE user = 'dba'";
        connections = connections
            .max(servers.iter_mut().map(|server| server.query_first::<u64, _>(others).unwrap().unwrap()).sum());
        std::thread::sleep(Duration::from_millis(20));
    }
    let watched = Watched { took: started.elapsed(), outcome: command.finish(), peak_mib, connections };
    let load = std::fs::read_to_string("/proc/loadavg").unwrap();
    println!(
        "  {:.1?}, peak {peak_mib:.1} MiB, at most {connections} connections (load average {})",
        watched.took,
        &load[..4]
    );
    assert!(watched.peak_mib < TARGET_MIB && watched.connections <= TARGET_CONNECTIONS);
    watched
}

/// From the start of the `hold` command until the servers' count of deleted rows last changes.
fn time_holds(shop: &Shop) -> Vec<Duration> {
    let mut servers = shop.sources.each_ref().map(|source| source.server.connect());
    let mut deleted = || {
        let status = "SHOW GLOBAL STATUS LIKE 'Handler_delete'";
        servers.each_mut().map(|server| server.query_first::<(String, u64), _>(status).unwrap().unwrap().1)
    };
    let _run = shop.home.start(&format!("archive {DUE} --yes"));
    let mut time_one = || {
        let at_rest = deleted();
        support::wait_until("deletes", || deleted().iter().sum::<u64>() > at_rest.iter().sum::<u64>() + 5000);
        let (started, hold) = (Instant::now(), shop.home.start("hold --reason benchmark"));
        let (mut seen, mut last) = (deleted(), Duration::ZERO);
        while started.elapsed() < 3 * TARGET_HOLD {
            std::thread::sleep(Duration::from_millis(5));
            let now = deleted();
            if std::mem::replace(&mut seen, now) != now {
                last = started.elapsed();
            }
        }
        hold.finish().exits(0);
        shop.home.run("hold lift").exits(0);
        last
    };
    (0..HOLDS).map(|_| time_one()).collect()
}

fn main() {
    let (shop, (wide_shards, width, wide_rows)) = (Shop::new(256, ROWS, ""), WIDE);
    for shard in (0..wide_shards).flat_map(|shard| [shard, 128 + shard]) {
        let rows = format!("SELECT {ROWS} + seq, 1, repeat(md5(seq), {width} DIV 32) FROM seq_1_to_{wide_rows}");
        shop.source_of(shard).execute(&format!("INSERT INTO orders_{shard:03} {rows}"));
    }
    shop.source_of(77).execute("DROP TABLE orders_077");
    shop.home.run("settings max_moves_per_server 3").exits(0);
    println!("256 tables on two servers, six at once, one of them missing:");
    let run =
        watch(&shop, &format!("archive {DUE} --yes --json")).outcome.exits(1).says("1 of 256 shards failed").json();
    assert_eq!(run["rows_moved"], 255 * (ROWS - 1) + 2 * wide_shards * wide_rows);
    println!("  {} rows moved", run["rows_moved"]);

    let shop = Shop::new(6, 150_000, "");
    shop.home.run("settings max_moves_per_server 3").exits(0);
    let delays = time_holds(&shop);
    println!("From a hold to the last delete, with six shards at full speed: {delays:.2?}");
    assert!(delays.iter().all(|delay| *delay < TARGET_HOLD));

    let shop = Shop::new(1000, 10, "");
    println!("A dry run of one shard:");
    let one = watch(&shop, &format!("archive {DUE} --shards 000 --dry-run"));
    println!("A dry run of 1,000 shards:");
    let all = watch(&shop, &format!("archive {DUE} --dry-run"));
    let lines = all.outcome.exits(0).says("1,000 shards").out.lines().count();
    let ratio = all.took.div_duration_f64(one.took);
    println!("  {lines} lines, and {ratio:.0} times as long as one shard's");
    assert!(lines <= one.outcome.out.lines().count() + 10 && ratio < 1000.0);
}
