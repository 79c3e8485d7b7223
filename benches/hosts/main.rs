//! 20 agents and 10,000 jobs on one shared store: what they ask of it when idle, and how late they start runs at 20 a
//! second. Run it as `tests/run --exec cargo bench --bench hosts`.

#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::thread::sleep;
use std::time::{Duration, Instant};

use support::{Home, PrivateServer, SharedStore, wait_until};

const AGENTS: usize = 20;
const JOBS: u32 = 10_000;
const STARTS_A_SECOND: u32 = 20;
const PHASE: Duration = Duration::from_secs(40);
const SETTLE: Duration = Duration::from_secs(10);
const TARGET_DELAY_MS: f64 = 1000.0;

fn jobs(schedule: &str) -> String {
    let job = |nth: u32| {
        format!("[[job]]\nname = 'j{nth}'\nschedule = '{schedule}'\n[[job.step]]\nkind = 'shell'\ncommand = 'true'\n")
    };
    (0..JOBS).map(job).collect()
}

fn number(store: &SharedStore, sql: &str) -> f64 {
    store.rows(sql)[0].parse().unwrap()
}

/// An idle agent's statements each stand alone, so the server's count of transactions counts them.
fn watch(phase: &str, store: &SharedStore) {
    let commits = || number(store, "SELECT xact_commit FROM pg_stat_database WHERE datname = current_database()");
    let (before, since) = (commits(), Instant::now());
    sleep(PHASE);
    let rate = (commits() - before) / since.elapsed().as_secs_f64();
    let connections = number(store, "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'stowdeck%'");
    println!("{phase}: {rate:.0} transactions a second, on {connections} connections");
}

fn main() {
    let server = PrivateServer::start("postgres", &["--max-connections=200"], &[]);
    let store = SharedStore::on(server.server, 30);
    let homes = Vec::from_iter((0..AGENTS).map(|nth| store.host(&format!("host{nth}"))));
    homes[0].apply(&jobs("0 0 29 2 *"));
    homes[0].run("alert add sink command true").exits(0);
    let _agents = Vec::from_iter(homes.iter().map(|home: &Home| home.start("daemon")));
    wait_until("the agents", || number(&store, "SELECT count(agent_pid) FROM hosts") == AGENTS as f64);
    sleep(SETTLE);
    watch("idle", &store);

    homes[0].apply(&jobs(&format!("every {}s", JOBS / STARTS_A_SECOND)));
    sleep(SETTLE * 2);
    let from = number(&store, "SELECT now_ms()");
    watch("busy", &store);
    let due = format!("FROM runs WHERE scheduled_for BETWEEN {from} AND {}", number(&store, "SELECT now_ms()"));
    sleep(SETTLE / 2);
    let [runs, succeeded, hosts] = ["*", "CASE WHEN status = 'succeeded' THEN 1 END", "DISTINCT host"]
        .map(|what| number(&store, &format!("SELECT count({what}) {due}")));
    let [median, high, highest] = [0.5, 0.99, 1.0].map(|share| {
        number(
            &store,
            &format!("SELECT percentile_disc({share}) WITHIN GROUP (ORDER BY started_at - scheduled_for) {due}"),
        )
    });
    println!(
        "{runs} runs on {hosts} hosts, {succeeded} succeeded; due to started: p50 {median} ms, p99 {high} ms, max {highest} ms"
    );
    assert!(runs == succeeded && high < TARGET_DELAY_MS);
}
