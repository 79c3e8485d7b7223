//! What an application feels while its table is archived: its latency and errors with no archive, under stowdeck and
//! under pt-archiver's bulk mode.
//! Run it as `tests/run --exec cargo bench --bench load`, with `-- mariadb`, `mysql`, `mariadb-recent` or `mysql-recent` for
//! only one part.

#[path = "../archive/contenders.rs"]
pub mod contenders;
#[path = "../../tests/support/mod.rs"]
pub mod support;
#[path = "../archive/workload.rs"]
pub mod workload;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use contenders::{Tool, is_wanted, median, require_pt_archiver, rounds};
use fastrand::Rng;
use mysql::prelude::Queryable;
use support::{Database, Home, PrivateServer};
use workload::{DUE, USERS, Workload, discard, servers};

const TABLE: Workload = Workload::with_due(250_000);
const CLIENTS: u64 = 8;
/// Each client's pace: 400 statements a second in all.
const GAP: Duration = Duration::from_millis(20);
const QUIET_FOR: Duration = Duration::from_secs(5);

/// Rows are read and written by their key and through a secondary index: the old as often as the new, or only the new.
fn statement(rng: &mut Rng, new_id: u64, spares_old_rows: bool) -> String {
    let (id, user) = (rng.u64(if spares_old_rows { TABLE.due + 1 } else { 1 }..=TABLE.rows), rng.u64(..USERS));
    match rng.u8(..10) {
        3..5 if spares_old_rows => format!("SELECT * FROM t WHERE user_id = {user} AND id > {}", TABLE.due),
        7..9 if spares_old_rows => format!("UPDATE t SET state = (state + 1) % 4 WHERE id = {id}"),
        0..3 => format!("SELECT * FROM t WHERE id = {id}"),
        3..5 => format!("SELECT * FROM t WHERE user_id = {user}"),
        5..7 => format!("UPDATE t SET amount = amount + 1 WHERE id = {id}"),
        7..9 => format!("UPDATE t SET state = (state + 1) % 4 WHERE user_id = {user}"),
        _ => format!("INSERT INTO t VALUES ({new_id}, 1, {user}, 0, 0, 'new', NOW())"),
    }
}

#[derive(Default)]
struct Felt {
    milliseconds: Vec<f64>,
    errors: Vec<String>,
}

/// Latency counts from when a statement was due, so that a stall also counts against those queued behind it.
fn client(database: &Database, number: u64, spares_old_rows: bool, done: &AtomicBool) -> Felt {
    let (mut connection, mut rng, mut felt) = (database.connect(), Rng::with_seed(number), Felt::default());
    let mut due = Instant::now() + GAP / CLIENTS as u32 * number as u32;
    while !done.load(SeqCst) {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let new_id = TABLE.rows + 1 + felt.milliseconds.len() as u64 * CLIENTS + number;
        felt.errors.extend(
            connection.query_drop(statement(&mut rng, new_id, spares_old_rows)).err().map(|error| error.to_string()),
        );
        felt.milliseconds.push(due.elapsed().as_secs_f64() * 1000.0);
        due += GAP;
    }
    felt
}

/// What the clients felt, and how long the tool took.
fn heat(servers: &[PrivateServer; 2], tool: Option<Tool>, spares_old_rows: bool) -> (Felt, f64) {
    let (home, source, dest) =
        (Home::default(), TABLE.fill(&servers[0]), servers[1].server.database(&TABLE.create_table("t")));
    let (done, started, mut all) = (AtomicBool::new(false), Instant::now(), Felt::default());
    let outcome = thread::scope(|scope| {
        let (source, done) = (&source, &done);
        let clients: Vec<_> =
            (0..CLIENTS).map(|number| scope.spawn(move || client(source, number, spares_old_rows, done))).collect();
        let outcome = tool.map(|tool| tool.start(&home, source, Some(&dest)).finish());
        thread::sleep(if tool.is_none() { QUIET_FOR } else { Duration::ZERO });
        done.store(true, SeqCst);
        for felt in clients.into_iter().map(|client| client.join().unwrap()) {
            all.milliseconds.extend(felt.milliseconds);
            all.errors.extend(felt.errors);
        }
        outcome
    });
    let took = started.elapsed().as_secs_f64();
    if let Some(outcome) = outcome {
        let (moved, stayed) = (dest.count("t"), source.count(&format!("t WHERE {DUE}")));
        if outcome.code != Some(0) {
            println!(
                "  {tool:?} exited with {:?} and left {stayed} rows: {}",
                outcome.code,
                outcome.err.lines().last().unwrap_or_default()
            );
        }
        assert!(tool != Some(Tool::Stowdeck) || moved + stayed == TABLE.due);
    }
    discard(&[&source, &dest]);
    all.milliseconds.sort_by(f64::total_cmp);
    (all, took)
}

fn main() {
    require_pt_archiver();
    let contenders =
        [("no archive", None), ("stowdeck", Some(Tool::Stowdeck)), ("pt-archiver bulk", Some(Tool::PtBulk))];
    for kind in ["mariadb", "mysql", "mariadb-recent", "mysql-recent"].into_iter().filter(|kind| is_wanted(kind)) {
        let servers = servers(kind.trim_end_matches("-recent"));
        let heats: Vec<_> = (0..rounds())
            .map(|_| contenders.map(|(_, tool)| heat(&servers, tool, kind.ends_with("-recent"))))
            .collect();
        for (place, (name, _)) in contenders.iter().enumerate() {
            let own = || heats.iter().map(|round| &round[place]);
            let at = |share: f64| {
                own().map(move |(felt, _)| felt.milliseconds[((felt.milliseconds.len() - 1) as f64 * share) as usize])
            };
            let errors: Vec<&String> = own().flat_map(|(felt, _)| &felt.errors).collect();
            println!(
                "{kind}, {name}: {:.1} s; p50 {:.1} ms, p99 {:.1} ms (each round: {:.1?}), longest {:.0} ms; {} errors in {} statements {}",
                median(own().map(|(_, took)| *took)),
                median(at(0.5)),
                median(at(0.99)),
                at(0.99).collect::<Vec<_>>(),
                median(at(1.0)),
                errors.len(),
                own().map(|(felt, _)| felt.milliseconds.len()).sum::<usize>(),
                errors.first().map_or("", |error| error.as_str())
            );
        }
    }
}
