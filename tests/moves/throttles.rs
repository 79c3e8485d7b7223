//! The load limits and the throttle query: their reasons, their changes on a live run, and the alert for a long wait.

use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::wait_until;

fn the_query_holds_the_run_with_its_reason_until_it_says_go(ends: Ends) {
    let scene =
        ends.scene(&format!("{THREE_ROWS}; CREATE TABLE busy (why VARCHAR(20)); INSERT INTO busy VALUES ('3')"));
    let flags = "--where due=1 --throttle-query 'SELECT why FROM busy; -- a flag'";
    let mut run = scene.home.start(&scene.line("archive", flags));
    scene.waits_for(&mut run, "the throttle query says 3");
    scene.source.execute("UPDATE busy SET why = 'a backup runs'");
    scene.waits_for(&mut run, "the throttle query says a backup runs");
    scene.source.execute("ALTER TABLE busy RENAME TO idle");
    scene.waits_for(&mut run, "the load is unknown");
    assert_eq!(scene.source.count("t"), 3);
    scene.source.execute("UPDATE idle SET why = '0'; ALTER TABLE idle RENAME TO busy");
    run.finish().exits(0).moved(2);
    scene.home.run("logs 1").says("waiting: the throttle query says 3").says("going on after");
}

fn a_throttle_that_cannot_be_read_is_refused(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.refuses("--where due=1 --max-load Threads_runing=9", "has no status number Threads_runing");
    scene.refuses("--where due=1 --throttle-query 'SELECT 1 FROM nowhere'", "throttle_query: ");
    scene.refuses("--where due=1 --throttle-query 'WITH x AS (SELECT 1) DELETE FROM t'", "throttle_query: ");
    scene.archive("--where due=1 --throttle-query 'SELECT 1; DELETE FROM t'").exits(2).says("must be one SELECT");
    scene.archive("--where due=1 --max-load 40").exits(2).says("not a list of limits");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    the_query_holds_the_run_with_its_reason_until_it_says_go,
    a_throttle_that_cannot_be_read_is_refused,
]);

mod on_servers {
    use super::*;

    fn load_limits_are_set_changed_and_lifted_on_a_live_run(ends: Ends) {
        let scene = ends.scene(THREE_ROWS);
        // An open snapshot keeps the history of the write that follows it.
        let _snapshot = scene.transaction("SELECT * FROM t");
        scene.source.execute("UPDATE t SET v = 'z' WHERE id = 3");
        let mut run = scene.held_at("read", "archive", "--where due=1 --batch-rows 1");
        scene.home.run("retune 1 --max-load Threads_running=0").exits(0);
        wait_until("the new limit", || scene.home.run("logs 1").out.contains("new limits"));
        scene.home.release("read");
        scene.waits_for(&mut run, "Threads_running is ");
        scene.home.run("retune 1 --max-load Threads_running=9999,undo_history=0").exits(0);
        scene.waits_for(&mut run, "undo_history is ");
        scene.home.run("retune 1 --max-load 0").exits(0);
        run.finish().exits(0).moved(2);
    }

    scenarios!([mariadb, mysql84]: [load_limits_are_set_changed_and_lifted_on_a_live_run]);
}

#[test]
fn sqlite_a_long_wait_alerts_and_the_time_limit_still_ends_it() {
    let scene = Ends::sqlite().scene(THREE_ROWS);
    scene.home.run("alert add file command 'cat >> \"$HOME/alerts\"'").exits(0);
    let _daemon = scene.home.start("daemon");
    let flags = format!("{DUE} --throttle-query 'SELECT 1' --stall-alert 100ms");
    let run = scene.home.start(&scene.line("archive", &flags));
    let alerts = || std::fs::read_to_string(scene.home.path("alerts")).unwrap_or_default();
    wait_until("the alert", || alerts().contains("is stalled") && alerts().contains("the throttle query says 1"));
    scene.home.run("retune 1 --max-time 1ms").exits(0);
    let ended = run.finish().exits(4).says("stalled for").moved(0).json();
    assert!(ended["progress"]["waiting"].is_null() && ended["progress"]["stalled_since"].is_null(), "{ended}");
}
