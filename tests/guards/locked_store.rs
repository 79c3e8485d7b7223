//! Kills and holds while another process has the store's write lock.

use std::thread::sleep;
use std::time::Duration;

use crate::desk::{UNTIL_GO, home_with, job, shell, state, text};
use crate::orders::{self, A_DAY, Orders};
use crate::shop::{DUE, Shop};
use crate::store_lock::StoreLock;
use crate::support::{Home, wait_for, wait_until};

const SLOWLY: &str = "--batch-rows 2 --sleep 20ms";
const ORDERS: u64 = 72 * A_DAY;

/// The rows once they have stopped changing, which can only be seen by looking for a while.
fn settled(rows: impl Fn() -> u64) -> u64 {
    wait_for("the deletes to stop", || {
        let before = rows();
        sleep(Duration::from_millis(800));
        (rows() == before).then_some(before)
    })
}

fn audited(home: &Home, action: &str) -> usize {
    home.list("audit").iter().filter(|entry| entry["action"] == action).count()
}

#[test]
fn mariadb_an_ad_hoc_purge_is_killed_and_records_what_it_deleted() {
    let orders = Orders::new();
    let home = &orders.home;
    let purge = home.start(&format!("archive --source shop --table orders --where id>=0 --purge --yes {SLOWLY}"));
    wait_until("deletes", || orders.source.count("orders") < ORDERS);
    let lock = StoreLock::take(home);
    home.run("kill 1").exits(0).says("the store is locked");
    let left = settled(|| orders.source.count("orders"));
    assert!(left > 0);
    drop(lock);
    purge.finish().exits(4);
    assert_eq!(home.reaches(1, "killed")["rows_moved"], ORDERS - left);
    assert_eq!(audited(home, "kill"), 1);
}

#[test]
fn mariadb_a_killed_job_also_ends_what_its_earlier_steps_left_running() {
    let orders = Orders::new();
    let home = &orders.home;
    let first = shell(&format!("({UNTIL_GO}) > /dev/null 2>&1 & echo $! > pid"));
    home.apply(&orders::job("1d", [&first, "batch_rows = 2\nsleep = '20ms'"]));
    let (run, pid) = (home.trigger("j"), home.numbers("pid", 1)[0]);
    wait_until("deletes", || orders.source.count("orders") < ORDERS);
    let lock = StoreLock::take(home);
    home.run(&format!("kill {run}")).exits(0);
    wait_until("the process to end", || state(pid).is_none());
    drop(lock);
    assert_eq!(home.reaches(run, "killed")["rows_moved"], orders.archive.count("orders"));
}

#[test]
fn mariadb_a_group_run_obeys_a_hold_on_each_server_and_then_a_kill() {
    let shop = Shop::new(8, 2000, "");
    let (home, rows) = (&shop.home, || shop.production().len() as u64);
    let archive = home.start(&format!("archive {DUE} --yes {SLOWLY}"));
    wait_until("deletes", || rows() < 16_000);
    let lock = StoreLock::take(home);
    home.run("hold --connection db0 --reason first").exits(0).says("hold 1 on").says("the store is locked");
    home.run("hold --connection db1 --reason second").exits(0).says("hold 2 on");
    assert!(settled(rows) > 8);
    home.run("kill 1").exits(0);
    wait_until("the shards to end", || home.read("home/runs/0/1/output.log").contains(" killed, "));
    drop(lock);
    archive.finish().exits(4);
    let of_shards: u64 = home.list("shards 1").iter().filter_map(|shard| shard["rows_moved"].as_u64()).sum();
    assert_eq!([home.show(1)["rows_moved"].as_u64().unwrap(), of_shards], [16_000 - rows(); 2]);
    home.run("hold lift 2").exits(0).says("db1");
    assert_eq!((audited(home, "hold"), audited(home, "kill")), (2, 1));
}

#[test]
fn a_run_that_ends_under_a_short_lock_has_the_right_count() {
    let home = Home::default();
    home.apply(&format!("[[job]]\nname = 'j'\n{}batch_rows = 10\nsleep = '20ms'", home.archive_step("a", 300)));
    home.hold("verified");
    let run = home.trigger("j");
    wait_until("the first batch", || home.reached("verified"));
    let lock = StoreLock::take(&home);
    home.release("verified");
    wait_until("the last batch", || home.rows_in("a") == 0);
    home.run("runs").exits(0);
    drop(lock);
    assert_eq!(home.reaches(run, "succeeded")["rows_moved"], 300);
}

#[test]
fn a_queued_run_that_is_killed_under_the_lock_never_starts() {
    let home = home_with(&job("j", "", "echo 1 > ran"));
    home.run("hold --reason wait").exits(0);
    let run = home.trigger("j");
    // The queue now has something to do, which must not get in the kill's way.
    home.in_store("DELETE FROM holds");
    let lock = StoreLock::take(&home);
    home.run(&format!("kill {run}")).exits(0);
    drop(lock);
    assert!(text(&home.reaches(run, "killed")["reason"]).ends_with("while queued"));
    assert_eq!(home.read("ran"), "");
}

#[test]
fn an_order_is_admitted_once_although_its_file_outlives_that() {
    let home = home_with(&job("j", "", "true"));
    let lock = StoreLock::take(&home);
    home.run("hold --reason peak").exits(0);
    home.run("hold list").says("peak");
    let path = std::fs::read_dir(home.root().join("orders")).unwrap().next().unwrap().unwrap().path();
    let order = std::fs::read(&path).unwrap();
    drop(lock);
    assert_eq!(audited(&home, "hold"), 1);
    std::fs::write(&path, order).unwrap();
    assert_eq!((home.list("hold list").len(), audited(&home, "hold")), (1, 1));
    home.run("hold lift").exits(0);
    assert!(home.list("hold list").is_empty());
}
