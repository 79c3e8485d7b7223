//! A run is killed or told to stop in mid-batch, and the next one recovers from the journal.

use rustix::process::Signal;

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS};

fn after_a_kill_at_any_stage_each_row_ends_in_one_place(ends: Ends) {
    for stage in ["read", "journaled", "inserted", "committed", "written", "verified", "locked", "marked", "deleted"] {
        let scene = ends.scene(THREE_ROWS);
        scene.crash_at(stage, "archive", DUE);
        scene.archive(DUE).exits(0).left(&[]);
        scene.holds("3|0|c", "1|1|a 2|1|b");
    }
}

fn a_row_updated_after_a_kill_before_the_mark_is_no_conflict(ends: Ends) {
    for stage in ["committed", "locked"] {
        let scene = ends.scene(THREE_ROWS);
        scene.crash_at(stage, "archive", DUE);
        scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1; UPDATE t SET due = 0 WHERE id = 2");
        scene.archive(DUE).exits(0).left(&[]);
        scene.holds("2|0|b 3|0|c", "1|1|new");
    }
}

fn a_marked_copy_survives_when_the_key_is_used_again(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("deleted", "archive", DUE);
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'again'), (2, 0, 'not due')");
    scene.archive(DUE).exits(3).left(&["id=1 in_doubt v", "id=2 in_doubt"]);
    scene.holds("1|1|again 2|0|not due 3|0|c", "1|1|a 2|1|b");
}

fn a_doubt_outlives_a_second_kill(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("deleted", "archive", DUE);
    scene.source.execute("INSERT INTO t VALUES (2, 0, 'again')");
    scene.crash_at("recovering", "archive", DUE);
    scene.crash_at("verified", "archive", DUE);
    scene.archive(DUE).exits(3).left(&["id=2 in_doubt"]);
    scene.holds("2|0|again 3|0|c", "1|1|a 2|1|b");
}

fn recovery_never_withdraws_a_copy_that_was_there_before(ends: Ends) {
    let scene =
        ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 1, 'a')"));
    scene.crash_at("verified", "archive", "--where due=1 --adopt");
    scene.source.execute("UPDATE t SET due = 0");
    scene.archive(DUE).exits(0);
    scene.holds("1|0|a 2|0|b 3|0|c", "1|1|a");
}

fn recovery_spares_a_row_that_another_writer_put_there_first(ends: Ends) {
    for stage in ["written", "deleted"] {
        let scene = ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS})"));
        let run = scene.held_at("journaled", "archive", DUE);
        scene.dest.execute("INSERT INTO t VALUES (1, 1, 'theirs')");
        scene.kill(scene.advance(run, "journaled", stage), stage);
        scene.archive(DUE).exits(3).left(&["id=1 conflict v"]);
        scene.holds("1|1|a 3|0|c", "1|1|theirs 2|1|b");
    }
}

fn recovery_spares_a_row_that_another_writer_put_there_after_the_kill(ends: Ends) {
    for stage in ["journaled", "inserted"] {
        let scene = ends.scene(THREE_ROWS);
        scene.crash_at(stage, "archive", DUE);
        scene.dest.execute("INSERT INTO t VALUES (1, 1, 'theirs')");
        scene.archive(DUE).exits(3).left(&["id=1 in_doubt v"]);
        scene.holds("1|1|a 3|0|c", "1|1|theirs 2|1|b");
    }
}

fn recovery_keeps_the_copy_of_a_row_that_vanished(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("verified", "archive", DUE);
    scene.source.execute("DELETE FROM t WHERE id = 1");
    scene.archive(DUE).exits(0).left(&["id=1 vanished"]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

fn recovery_reports_a_copy_that_the_dest_has_lost(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("deleted", "archive", DUE);
    scene.dest.execute("DELETE FROM t WHERE id = 2");
    scene.archive(DUE).exits(3).left(&["id=2 missing"]);
}

fn no_batch_starts_before_recovery_ends(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("verified", "archive", DUE);
    scene.home.hold("read");
    let run = scene.held_at("recovering", "archive", DUE);
    scene.home.release("recovering");
    crate::support::wait_until("the first batch", || scene.home.reached("read"));
    scene.holds("1|1|a 2|1|b 3|0|c", "");
    scene.finish(run, "read").exits(0).moved(2);
}

fn a_kill_while_withdrawing_is_recovered(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    scene.kill(scene.advance(run, "verified", "withdrawing"), "withdrawing");
    scene.archive(DUE).exits(0).left(&[]);
    scene.holds("3|0|c", "1|1|new 2|1|b");
}

fn sigterm_finishes_the_batch(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("deleted", "archive", "--where due=1 --batch-rows 1 --sleep 1h");
    run.signal(Signal::TERM);
    assert_eq!(scene.finish(run, "deleted").exits(4).says("ended early").moved(1).json()["status"], "killed");
    scene.holds("2|1|b 3|0|c", "1|1|a");
}

scenarios!([mariadb, mysql84, postgres, postgres_pooled, sqlite]: [
    after_a_kill_at_any_stage_each_row_ends_in_one_place,
    a_row_updated_after_a_kill_before_the_mark_is_no_conflict,
    a_marked_copy_survives_when_the_key_is_used_again,
    a_doubt_outlives_a_second_kill,
    recovery_never_withdraws_a_copy_that_was_there_before,
    recovery_spares_a_row_that_another_writer_put_there_first,
    recovery_spares_a_row_that_another_writer_put_there_after_the_kill,
    recovery_keeps_the_copy_of_a_row_that_vanished,
    recovery_reports_a_copy_that_the_dest_has_lost,
    no_batch_starts_before_recovery_ends,
    a_kill_while_withdrawing_is_recovered,
    sigterm_finishes_the_batch,
]);

#[test]
fn mariadb_a_copy_that_the_dest_altered_is_withdrawn_only_once_its_write_is_confirmed() {
    for (stage, left, dest) in [("committed", "id=1 in_doubt v", "1|1|2 2|1|3"), ("written", "id=1 altered v", "2|1|3")]
    {
        let table =
            |decimals| format!("CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, v DECIMAL(9, {decimals}))");
        let rows = "INSERT INTO t VALUES (1, 1, 1.5), (2, 1, 3)";
        let scene = Ends::mariadb().scene(&format!("{}; {rows}", table(1))).with_dest(&table(0));
        scene.crash_at(stage, "archive", DUE);
        scene.archive(DUE).exits(3).left(&[left]);
        scene.holds("1|1|1.5", dest);
    }
}

#[test]
fn mariadb_sigterm_undoes_a_batch_that_cannot_finish() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let run = scene.held_at("locked", "archive", DUE);
    run.signal(Signal::TERM);
    run.finish().exits(4).says("ended early").moved(0);
    scene.holds("1|1|a 2|1|b 3|0|c", "");
    assert_eq!(scene.dest.markers(), 0);
}

#[test]
fn mariadb_a_hang_up_does_not_end_the_run() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    run.signal(Signal::HUP);
    scene.finish(run, "verified").exits(0).moved(2);
}

#[test]
fn mariadb_a_row_limit_stops_cleanly_and_the_next_run_goes_on() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    assert_eq!(scene.archive("--where due=1 --max-rows 1").exits(4).moved(1).json()["status"], "stopped");
    scene.archive("--where due=1 --max-rows 1").exits(0).moved(1);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn mariadb_a_delete_is_not_committed_when_its_mark_cannot_be_written() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let run = scene.held_at("locked", "archive", DUE);
    let full_disk = Rlimit { current: Some(0), maximum: Some(0) };
    prlimit(Some(Pid::from_child(&run.child)), Resource::Fsize, full_disk).unwrap();
    assert_ne!(scene.finish(run, "locked").code, Some(0));
    assert_eq!(scene.source.count("t"), 3);
}

mod two_writers {
    use mysql::prelude::Queryable;

    use super::*;
    use crate::support::wait_until;

    fn both_write_under_the_one_marker_and_are_recovered_together(ends: Ends) {
        let scene = ends.scene(THREE_ROWS);
        let run = scene.held_at("inserted", "archive", "--where due=1 --batch-rows 1");
        let open = match scene.dest.database().server.is_postgres() {
            true => "pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock'",
            false => "t",
        };
        let dirty = if open == "t" { "SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;" } else { "" };
        wait_until("two open inserts", || scene.dest.rows(&format!("{dirty} SELECT count(*) FROM {open}")) == ["2"]);
        let run = scene.advance(run, "inserted", "written");
        wait_until("both commits", || scene.dest.count("t") == 2);
        scene.kill(run, "written");
        scene.source.execute("UPDATE t SET v = 'new'");
        scene.archive(DUE).exits(0).moved(2);
        scene.holds("3|0|new", "1|1|new 2|1|new");
    }

    scenarios!([mariadb, mariadb_to_mysql84, postgres]: [both_write_under_the_one_marker_and_are_recovered_together]);

    #[test]
    fn mariadb_a_dest_in_which_two_batches_could_clash_has_one_writer() {
        for (keys, connections) in [
            ("PRIMARY KEY (id)", 4),
            ("PRIMARY KEY (id, due)", 3),
            ("PRIMARY KEY (id), UNIQUE KEY (v)", 3),
            ("PRIMARY KEY (id), FOREIGN KEY (due) REFERENCES t (id)", 3),
        ] {
            let dest = format!("CREATE TABLE t (id INT NOT NULL, due INT, v VARCHAR(20), {keys})");
            let scene = Ends::mariadb().scene(THREE_ROWS).with_dest(&dest);
            let run = scene.held_at("read", "archive", "--where due=1 --batch-rows 1");
            let threads = |run: &serde_json::Value| run["progress"]["threads"].as_array().map_or(0, Vec::len);
            assert_eq!(threads(&scene.home.wait_for_run("its threads", |run| threads(run) > 0)), connections, "{keys}");
            scene.finish(run, "read").exits(0).moved(2);
        }
    }

    #[test]
    fn mariadb_after_a_lock_in_the_dest_one_writer_goes_on() {
        let scene = Ends::mariadb().scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS})"));
        let mut holder = scene.dest.database().connect();
        holder.query_drop("BEGIN; INSERT INTO t VALUES (1, 1, 'x')").unwrap();
        scene.home.hold("verified");
        let run = scene.home.start(&scene.line("archive", DUE));
        wait_until("the lock wait to end", || scene.home.run("logs 1").out.contains("reconnecting"));
        drop(holder);
        scene
            .home
            .wait_for_run("one writer", |run| run["progress"]["threads"].as_array().is_some_and(|all| all.len() == 3));
        scene.finish(run, "verified").exits(0).moved(2);
    }

    #[test]
    fn mariadb_an_account_with_one_connection_does_with_one() {
        let mut scene = Ends::mariadb().scene(THREE_ROWS).with_dest("DO 0");
        let account = scene.limit_account(1, "ALL");
        scene.dest.execute(&format!("ALTER USER {account} WITH MAX_USER_CONNECTIONS 1"));
        scene.archive("--where due=1 --batch-rows 1").exits(0).moved(2);
    }
}
