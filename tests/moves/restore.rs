//! Rows go back to production.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};

fn archived(ends: Ends) -> Scene {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(DUE).exits(0).moved(2);
    scene
}

fn a_run_is_undone_exactly_even_one_that_was_killed(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("deleted", "archive", "--where id=2");
    scene.archive("--where 1=1").exits(0).moved(2);
    scene.restore_run(1, "").exits(0).moved(1);
    scene.holds("2|1|b", "1|1|a 3|0|c");
    scene.restore_run(2, "").exits(0).moved(2);
    assert!(!scene.restore_run(2, "").exits(0).moved(0).err.contains("lacks"));
    scene.holds("1|1|a 2|1|b 3|0|c", "");
}

fn a_row_of_the_run_that_the_archive_has_lost_is_told_of(ends: Ends) {
    let scene = archived(ends);
    scene.dest.execute("DELETE FROM t WHERE id = 2");
    scene.restore_run(1, "").exits(0).moved(1).says("lacks 1 of the rows that the run moved, such as id=2");
}

fn a_key_that_production_has_used_again_is_a_conflict(ends: Ends) {
    let scene = archived(ends);
    scene.source.execute("INSERT INTO t VALUES (1, 0, 'again')");
    scene.restore(DUE).exits(3).moved(1).left(&["id=1 conflict due"]);
    scene.holds("1|0|again 2|1|b 3|0|c", "1|1|a");
}

fn the_applications_write_to_a_restored_row_is_never_withdrawn(ends: Ends) {
    let scene = archived(ends);
    let run = scene.held_at("written", "restore", DUE);
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    scene.finish(run, "written").exits(3).left(&["id=1 in_doubt"]);
    scene.holds("1|1|new 2|1|b 3|0|c", "1|1|a");
}

fn nor_is_it_withdrawn_after_a_kill(ends: Ends) {
    let scene = archived(ends);
    scene.crash_at("written", "restore", DUE);
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    scene.restore(DUE).exits(3).left(&["id=1 in_doubt v"]);
    scene.holds("1|1|new 2|1|b 3|0|c", "1|1|a");
}

fn a_restore_recovers_a_killed_archive_and_the_reverse(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("verified", "archive", DUE);
    scene.restore(DUE).exits(0).moved(0);
    scene.holds("1|1|a 2|1|b 3|0|c", "");
    scene.archive(DUE).exits(0);
    scene.crash_at("written", "restore", DUE);
    scene.archive(DUE).exits(0).moved(2).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_run_is_undone_exactly_even_one_that_was_killed,
    a_row_of_the_run_that_the_archive_has_lost_is_told_of,
    a_key_that_production_has_used_again_is_a_conflict,
    the_applications_write_to_a_restored_row_is_never_withdrawn,
    nor_is_it_withdrawn_after_a_kill,
    a_restore_recovers_a_killed_archive_and_the_reverse,
]);

#[test]
fn mariadb_a_row_that_production_would_alter_is_never_committed_there() {
    let scene = Ends::mariadb()
        .scene("CREATE TABLE t (id INT PRIMARY KEY, d DECIMAL(9,4)); INSERT INTO t VALUES (1, 1.2345), (2, 1.5)");
    scene.archive("--where 1=1").exits(0);
    scene.source.execute("ALTER TABLE t MODIFY d DECIMAL(9,2)");
    scene.restore("--where 1=1").exits(3).left(&["id=1 altered d"]);
    scene.holds("2|1.50", "1|1.2345");
}

#[test]
fn mariadb_a_row_whose_parent_is_gone_stays_in_the_archive() {
    let scene = archived(Ends::mariadb());
    scene.source.execute("CREATE TABLE p (v VARCHAR(20) PRIMARY KEY); INSERT INTO p VALUES ('b'), ('c'); ALTER TABLE t ADD FOREIGN KEY (v) REFERENCES p (v)");
    scene.restore(DUE).exits(3).left(&["id=1 rejected"]);
    scene.holds("2|1|b 3|0|c", "1|1|a");
}

#[test]
fn sqlite_a_restore_warns_of_the_job_that_would_undo_it_and_can_exempt_its_rows() {
    let scene = archived(Ends::sqlite());
    let [source, dest] = &scene.urls;
    scene.home.apply(&format!(
        "[[job]]\nname = 'nightly'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'\nwhere = 'due = 1'"
    ));
    scene.restore("--where id=1").exits(0).says("the enabled job nightly");
    let exempting = scene.restore("--where id=2 --exempt 30d").exits(0);
    assert!(!exempting.err.contains("nightly"));
    scene.home.run("run nightly --wait --json").exits(0).moved(1);
    scene.holds("2|1|b 3|0|c", "1|1|a");
    assert_eq!(scene.home.run("exempt list --json").json()[0]["rows"], 1);
    scene.home.run(&format!("exempt lift {}", exempting.json()["id"])).exits(0);
    scene.archive(DUE).exits(0).moved(1);
}

#[test]
fn sqlite_rows_are_exempt_even_if_their_restore_is_killed() {
    let scene = archived(Ends::sqlite());
    scene.crash_at("deleted", "restore", "--where id=1 --exempt 30d");
    scene.archive(DUE).exits(0).moved(0);
    scene.holds("1|1|a 3|0|c", "2|1|b");
}

#[test]
fn sqlite_a_damaged_list_of_moved_keys_is_not_taken_for_a_shorter_one() {
    let scene = archived(Ends::sqlite());
    let list = scene.home.root().join("runs/0/1/moved-1.jsonl");
    let whole = std::fs::read_to_string(&list).unwrap();
    for damaged in [whole.replacen('"', "x", 1), whole.replacen('"', "\"x", 1)] {
        std::fs::write(&list, damaged).unwrap();
        scene.restore_run(1, "").exits(1).says("list of moved keys is damaged");
    }
    std::fs::write(&list, format!("{}{whole}", &whole[..5])).unwrap();
    scene.restore_run(1, "").exits(0).moved(2);
}
