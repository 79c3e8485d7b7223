//! Holds on moves.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::desk::text;
use crate::orders::{Orders, job};
use crate::shop::{DUE, Shop};
use crate::support::wait_until;

const SLOWLY: [&str; 2] = ["", "batch_rows = 2\nsleep = '20ms'"];

/// That nothing happens can only be seen by looking for a while.
fn stays<T: PartialEq + std::fmt::Debug>(look: impl Fn() -> T) -> T {
    let (first, since) = (look(), Instant::now());
    while since.elapsed() < Duration::from_millis(700) {
        assert_eq!(look(), first);
    }
    first
}

#[test]
fn a_hold_stops_all_deletes_and_survives_a_restart_of_the_scheduler() {
    let orders = Orders::new();
    let (home, daemon) = (&orders.home, orders.home.daemon());
    home.apply(&job("1d", SLOWLY));
    let run = home.fire();
    home.once(run, "rows", |run| run["rows_moved"].as_u64() > Some(0));
    home.run("hold --reason 'sales peak'").exits(0).says("hold 1 on all work");
    assert!(text(&home.reaches(run, "paused")["progress"]["hold"]).contains("sales peak"));
    let rows = stays(|| orders.source.count("orders"));

    daemon.signal(Signal::KILL);
    daemon.finish();
    let _daemon = home.daemon();
    home.run("status").says("sales peak");
    home.run(&format!("resume {run}")).exits(1).says("held by");
    let by_hand = home.start("archive --source shop --table orders --where id=0 --purge --yes");
    home.wait_for_run("the ad-hoc run", |run| run["job"].is_null() && run["status"] == "paused");
    assert_eq!(stays(|| orders.source.count("orders")), rows);
    by_hand.signal(Signal::INT);
    by_hand.finish().exits(4).says("sales peak");

    home.run(&format!("retune {run} --batch-rows 1000 --sleep 0")).exits(0);
    home.run("hold lift").exits(0);
    home.reaches(run, "succeeded");
    assert_eq!(orders.days_left(), 1);
    home.run("audit").says("sales peak").says("lift hold");
}

#[test]
fn a_batch_that_is_late_does_not_delete_under_a_hold_even_when_killed() {
    let orders = Orders::new();
    let home = &orders.home;
    home.apply(&job("70d", ["", ""]));
    home.hold("verified");
    let run = home.trigger("j");
    wait_until("the copy", || home.reached("verified"));
    home.run("hold --connection history --reason repairs").exits(0);
    home.reaches(run, "paused");
    home.release("verified");
    assert_eq!(stays(|| orders.days_left()), 72);
    home.run(&format!("kill {run}")).exits(0);
    home.reaches(run, "killed");
    assert_eq!((orders.days_left(), orders.archive.count("orders")), (72, 0));
}

#[test]
fn a_hold_on_one_server_lets_the_other_shards_go_on() {
    let shop = Shop::new(8, 3, "");
    shop.job(["", ""]);
    shop.home.hold("verified");
    let run = shop.home.trigger("j");
    wait_until("the first shards", || shop.home.list("shards 1 --status running").len() == 4);
    shop.home.run("hold --connection db0 --reason failover").exits(0);
    wait_until("them to rest", || shop.home.list("shards 1 --status paused").len() == 2);
    shop.home.release("verified");
    assert_eq!(shop.home.reaches(run, "paused")["progress"]["shards"]["succeeded"], 4);
    shop.home.run("shards 1 --status queued").says("failover");
    assert_eq!(stays(|| shop.production().len()), 4 * 3 + 4);
    shop.home.run("hold lift 1").exits(0);
    assert_eq!(shop.home.reaches(run, "succeeded")["rows_moved"], 16);
}

#[test]
fn a_hold_on_a_group_covers_its_steps_and_restores_and_no_other_work() {
    let shop = Shop::new(2, 3, "");
    shop.job(["", ""]);
    shop.home.run(&format!("archive {DUE} --yes")).exits(0);
    shop.home.run("hold --group shop --reason audit").exits(0);
    shop.home.run("run j").exits(0).says("is queued: held by");
    let restore = shop.home.start("restore --run 1 --yes");
    shop.home.wait_for_run("the restore", |run| run["status"] == "paused");
    shop.home.run("archive --source db0 --table orders_000 --where id=3 --purge --yes").exits(0);
    shop.home.run("kill 2").exits(0);
    shop.home.run("hold lift").exits(0);
    restore.finish().exits(0);
    assert_eq!(shop.production().len(), 5);
}

#[test]
fn a_runs_threads_are_shown_and_its_sql_names_the_job_and_the_run() {
    let orders = Orders::new();
    let slow = format!(
        "where = 'id = 3599 AND SLEEP(0.5) = 0'\n{}",
        "[[job.step]]\nkind = 'sql'\nconnection = 'shop'\nsql = 'DO SLEEP(600)'"
    );
    orders.home.apply(&job("70d", ["", &slow]));
    let run = orders.home.trigger("j");
    for step in [0, 1] {
        wait_until("its statement", || {
            let working = orders.source.rows(&format!(
                "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE '/* stowdeck job j run {run} */%'"
            ));
            let progress = orders.home.show(run)["progress"].clone();
            assert!(progress["step"].as_u64() <= Some(step), "{progress}");
            let is_shown = |id: &String| progress["threads"].to_string().contains(&format!("\"{id} on "));
            progress["step"] == step && working.iter().any(is_shown)
        });
    }
}

#[test]
fn a_hold_on_a_group_or_on_a_shards_server_covers_resolving_and_expiring() {
    let shop = Shop::new(2, 3, "");
    let home = &shop.home;
    home.run(&format!("archive {DUE} --keep-source --yes")).exits(0);
    shop.source_of(0)
        .execute("CREATE TABLE t (id INT PRIMARY KEY, made DATE, KEY (made)) SELECT 1 AS id, '2001-01-01' AS made");
    home.run("archive --source db0 --dest history --table t --column made --older-than 1d --dest-per year --yes")
        .exits(0);
    shop.archive.execute("INSERT INTO orders_000 VALUES (3, 1, 'other')");
    home.run("archive --group shop --shards 000 --table orders --where id=3 --yes").exits(3);
    home.run("archive --source db0 --dest history --table orders_000 --where id=3 --yes").exits(3);
    let resolve = |run: u32| home.run(&format!("conflict resolve {run} id=3 --keep dest --yes"));
    for scope in ["--group shop", "--connection db0"] {
        home.run(&format!("hold {scope} --reason repairs")).exits(0);
        for run in [3, 4] {
            resolve(run).exits(1).says("repairs");
        }
        if scope == "--group shop" {
            home.run("expire history --table t --older-than 1y --yes").exits(1).says("repairs");
        }
        home.run("hold lift").exits(0);
    }
    home.run("conn add elsewhere sqlite://elsewhere.db").exits(0);
    home.run("group add other --shards 1 --source elsewhere").exits(0);
    home.run("hold --group other --reason unrelated").exits(0);
    resolve(4).exits(0);
}
