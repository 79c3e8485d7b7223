//! An archive that takes several windows, and jobs that are green but useless.

use crate::desk::{text, window};
use crate::orders::{A_DAY, Orders, job};
use crate::shop::Shop;
use crate::support::{Database, wait_until};

/// Three of the stretches that a move reads with one statement.
const ROWS: u64 = 30_000;

/// One row in 100 is due, and no index says which.
fn sparse(orders: &Orders) -> impl Fn(&str, &str) {
    orders.source.execute(&format!(
        "CREATE TABLE log (id INT PRIMARY KEY, due INT) SELECT seq AS id, seq % 100 = 0 AS due FROM seq_1_to_{ROWS}; ANALYZE TABLE log"
    ));
    |job: &str, step: &str| {
        orders.home.apply(&format!(
            "[[job]]\nname = 'j'\nschedule = '0 2 * * *'\n{job}\n[[job.step]]\nkind = 'archive'\nsource = 'shop'\ndest = 'history'\n\
             table = 'log'\nwhere = 'due = 1'\n{step}"
        ));
    }
}

/// The server's count of rows read from the table.
fn rows_read(source: &Database) -> u64 {
    let sql = "SELECT coalesce(sum(rows_read), 0) FROM information_schema.table_statistics WHERE table_schema = DATABASE() AND table_name = 'log'";
    source.rows(sql)[0].parse().unwrap()
}

#[test]
fn a_backlog_ends_in_its_third_window_without_scanning_again_what_it_has_passed() {
    let orders = Orders::new();
    let (home, source, define) = (&orders.home, &orders.source, sparse(&orders));
    for night in 1..=2 {
        // Each night does one batch, and rests until its window ends. A machine too slow to begin gets a longer window.
        let ended = (3..).step_by(3).take(10).find_map(|seconds| {
            define(&window(-3600, seconds), "batch_rows = 200\nlock_time = '0'\nsleep = '1h'");
            Some(home.run("run j --wait --json").json()).filter(|run| run["rows_moved"].as_u64() > Some(0))
        });
        let ended = ended.unwrap();
        assert!(ended["status"] == "stopped" && text(&ended["reason"]).contains("window"), "{ended}");
        assert_eq!(orders.archive.count("log"), 100 * night);
        // A row behind the bookmark comes due. A run that scanned from the start would take it.
        source.execute(&format!("UPDATE log SET due = 1 WHERE id = {night}"));
    }
    let backlog = home.run("job show j --json").json()["backlog"][0].clone();
    assert!((7000..14_000).contains(&backlog["rows_due"].as_u64().unwrap()), "{backlog}");
    home.run("job show j").says("# Backlog of log: at most about").says(" to go");

    define(&window(-3600, 3600), "");
    let before = rows_read(source);
    home.run("run j --wait").exits(0);
    let resumed = rows_read(source) - before;
    assert_eq!(source.rows("SELECT id FROM log WHERE due"), ["1", "2"]);
    assert_eq!(home.run("job show j --json").json()["backlog"], serde_json::json!([]));

    let before = rows_read(source);
    home.run("run j --wait").exits(0);
    let afresh = rows_read(source) - before;
    assert_eq!((source.count("log WHERE due"), orders.archive.count("log")), (0, 302));
    assert!(resumed < afresh / 2, "{resumed} rows were read for the last third, and {afresh} for the whole");
}

#[test]
fn the_shards_that_a_run_did_not_reach_go_first_in_the_next() {
    let shop = Shop::new(4, 2, "");
    shop.job(["", &format!("parallel = 1\nsentinel = '{}'", shop.home.path("stop").display())]);
    for shard in 0..4 {
        // Each run is stopped while its first shard is finishing.
        shop.home.hold("deleted");
        let run = shop.home.trigger("j");
        wait_until("a delete", || shop.home.reached("deleted"));
        shop.home.write("stop", "");
        shop.home.release("deleted");
        shop.home.reaches(run, "stopped");
        std::fs::remove_file(shop.home.path("stop")).unwrap();
        let reached: Vec<String> = shop.results(run).into_iter().filter(|line| !line.contains("skipped")).collect();
        assert_eq!(reached, [format!("00{shard} succeeded 1")]);
    }
}

#[test]
fn a_changed_filter_starts_afresh() {
    let orders = Orders::new();
    sparse(&orders)("", "max_rows = 10");
    orders.home.run("run j --wait").exits(4);
    orders.home.apply(&orders.home.read("jobs.toml").replace("due = 1", "due = 1 OR id % 100 = 1"));
    orders.home.run("run j --wait").exits(4);
    assert_eq!(orders.source.count("log WHERE id = 1"), 0);
}

#[test]
fn the_nights_left_are_shown_and_a_growing_backlog_alerts() {
    let orders = Orders::new();
    let home = &orders.home;
    home.apply(&job("62d", ["", "max_rows = 20"]).replace("every 1000d", "0 2 * * *"));
    home.run("run j --wait").exits(4);
    home.run("job show j").says("# Backlog of orders: about 480 rows still due, 24 nights to go");
    for _ in 0..3 {
        assert!(home.alerts().is_empty());
        orders.a_day_passes();
        home.run("run j --wait").exits(4);
    }
    assert_eq!(home.alerts(), ["backlog: orders has about 570 rows still due, up from 480 over 3 runs"]);
}

#[test]
fn a_busy_job_that_moves_nothing_alerts_once() {
    let orders = Orders::new();
    let home = &orders.home;
    home.apply(&job("70d", ["", ""]));
    for _ in 0..3 {
        orders.a_day_passes();
        home.run("run j --wait").exits(0);
    }
    assert!(home.alerts().is_empty());
    for _ in 0..2 {
        home.run("run j --wait").exits(0);
    }
    wait_until("the alert", || !home.alerts().is_empty());
    let alerts = home.list("alert list");
    assert_eq!((alerts.len(), &alerts[0]["count"], text(&alerts[0]["subject"])), (1, &1.into(), "j moved nothing"));
    assert!(text(&alerts[0]["detail"]).ends_with(&format!("at least {A_DAY} rows")));
}
