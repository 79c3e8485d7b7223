//! One mover for each table, across runs and across homes.

use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::Home;

fn a_second_mover_of_the_table_is_refused(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    for verb in ["restore", "archive", "purge"] {
        scene.home.run(&scene.line(verb, DUE)).exits(1).says("another run is moving rows");
    }
    scene.holds("1|1|a 2|1|b 3|0|c", "1|1|a 2|1|b");
    scene.finish(run, "verified").exits(0).moved(2);
}

fn an_archive_in_the_opposite_direction_is_refused(ends: Ends) {
    let (scene, other) = (ends.scene(THREE_ROWS), Home::default());
    let backwards = format!("archive --source {} --dest {} --table t {DUE} --yes --json", scene.urls[1], scene.urls[0]);
    let run = scene.held_at("verified", "archive", DUE);
    other.run(&backwards).exits(1).says("the ends look swapped");
    let onwards =
        format!("archive --source {0} --dest {0} --table t --dest-table older {DUE} --yes --json", scene.urls[1]);
    other.run(&onwards).exits(1).says("is the archive of run 1");
    scene.finish(run, "verified").exits(0).moved(2);
    scene.holds("3|0|c", "1|1|a 2|1|b");
    other.run(&backwards).exits(1).says("the ends look swapped");
    other.run(&onwards).exits(0).moved(2);
    scene.holds("3|0|c", "");
}

fn an_old_journal_never_withdraws_what_another_home_has_archived(ends: Ends) {
    let (scene, other) = (ends.scene(THREE_ROWS), Home::default());
    scene.crash_at("verified", "archive", DUE);
    other.run(&scene.line("archive", DUE)).exits(1).says("--takeover");
    other.run(&scene.line("archive", "--where due=1 --takeover")).exits(0).moved(2);
    scene.source.execute("INSERT INTO t VALUES (1, 0, 'again')");
    scene.archive(DUE).exits(0).says("discarded an old journal");
    scene.holds("1|0|again 3|0|c", "1|1|a 2|1|b");
}

fn a_run_that_ends_lets_other_homes_in(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    Home::default().run(&scene.line("archive", DUE)).exits(0).moved(1);
}

fn a_run_whose_marker_was_taken_writes_no_more(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    scene.source.execute("UPDATE t SET due = 0");
    scene.dest.execute("UPDATE _stowdeck_movers SET home_id = 'x', home = 'elsewhere', epoch = 'x', token = 'x' WHERE archive_table = 't'");
    scene.finish(run, "verified").exits(1).says("has taken over");
    scene.holds("1|0|a 2|0|b 3|0|c", "1|1|a 2|1|b");
}

fn a_journal_put_back_from_a_backup_withdraws_nothing(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("verified", "archive", DUE);
    let files = std::fs::read_dir(scene.home.root().join("journals")).unwrap().map(|entry| entry.unwrap().path());
    let backup: Vec<_> = files.map(|path| (std::fs::read(&path).unwrap(), path)).collect();
    scene.archive(DUE).exits(0).moved(2);
    scene.source.execute("INSERT INTO t VALUES (1, 0, 'again')");
    backup.iter().for_each(|(content, path)| std::fs::write(path, content).unwrap());
    scene.archive(DUE).exits(0);
    scene.holds("1|0|again 3|0|c", "1|1|a 2|1|b");
}

fn recovery_finds_the_archive_of_the_interrupted_run(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.crash_at("verified", "archive", DUE);
    scene.archive("--where due=1 --dest-table other").exits(0).moved(2);
    scene.holds("3|0|c", "");
    assert_eq!(scene.dest.table("other"), "1|1|a 2|1|b");
}

scenarios!([mariadb, mysql84, postgres, postgres_pooled, sqlite]: [
    a_second_mover_of_the_table_is_refused,
    an_archive_in_the_opposite_direction_is_refused,
    an_old_journal_never_withdraws_what_another_home_has_archived,
    a_run_that_ends_lets_other_homes_in,
    a_run_whose_marker_was_taken_writes_no_more,
    a_journal_put_back_from_a_backup_withdraws_nothing,
    recovery_finds_the_archive_of_the_interrupted_run,
]);

#[test]
fn mariadb_the_servers_lock_keeps_out_another_home_even_with_takeover() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    Home::default().run(&scene.line("restore", "--where due=1 --takeover")).exits(1).says("another run is moving rows");
    scene.finish(run, "verified").exits(0).moved(2);
}
