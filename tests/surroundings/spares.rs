//! A copy whose row stowdeck did not delete never comes back as live data.

use mysql::prelude::Queryable;

use crate::ownership::{FAMILIES, WITH_ITEMS};
use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::{ALL, OLD, dated};

scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [
    a_row_that_the_application_deleted_stays_deleted,
    only_a_rows_last_value_comes_back,
    a_child_that_is_deleted_in_mid_batch_stays_deleted,
    a_row_that_is_deleted_after_a_killed_restore_stays_deleted,
    a_note_does_not_outlive_its_spare,
    a_renamed_archive_gives_no_spare_back_unasked,
]);

fn a_row_that_the_application_deleted_stays_deleted(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(&format!("{DUE} --keep-source")).exits(0);
    scene.source.execute("DELETE FROM t WHERE id = 1");
    scene.archive(DUE).exits(0).moved(1);
    scene.restore(ALL).exits(0).moved(1).left(&["id=1 spare"]);
    scene.holds("2|1|b 3|0|c", "1|1|a");
    scene.restore(&format!("{ALL} --spares")).exits(0).moved(1);
}

fn only_a_rows_last_value_comes_back(ends: Ends) {
    let scene = ends.scene(&dated(ends, 60));
    scene.archive(&format!("{OLD} --dest-per month --keep-source")).exits(0);
    scene.source.execute("UPDATE t SET v = 'last', created = '2019-06-01 00:00:00' WHERE id = 40");
    scene.archive(&format!("{OLD} --dest-per month")).exits(0).moved(60);
    scene.restore(&format!("{ALL} --dest-per month")).exits(0).moved(60);
    assert_eq!(scene.source.rows("SELECT v FROM t WHERE id = 40"), ["last"]);
}

fn a_child_that_is_deleted_in_mid_batch_stays_deleted(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; {FAMILIES}"));
    scene.archive_despite(&format!("{DUE} {WITH_ITEMS}"), "DELETE FROM items WHERE id = 10").exits(0);
    scene.restore(ALL).exits(0).moved(4);
    assert_eq!([scene.source.table("items"), scene.dest.table("items")], ["11|1 20|2 99|99", "10|1"]);
}

fn a_row_that_is_deleted_after_a_killed_restore_stays_deleted(ends: Ends) {
    for stage in ["committed", "written", "marked"] {
        let scene = ends.scene(THREE_ROWS);
        scene.archive(DUE).exits(0);
        scene.crash_at(stage, "restore", ALL);
        scene.source.execute("DELETE FROM t WHERE id = 1");
        scene.restore(ALL).exits(0);
        scene.holds("2|1|b 3|0|c", "1|1|a");
    }
}

fn a_note_does_not_outlive_its_spare(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(&format!("{DUE} --keep-source")).exits(0);
    scene.dest.execute("DELETE FROM t WHERE id = 1");
    scene.crash_at("journaled", "archive", DUE);
    scene.archive(DUE).exits(0).moved(2);
    scene.restore(ALL).exits(0).moved(2);
    scene.holds("1|1|a 2|1|b 3|0|c", "");
}

fn a_renamed_archive_gives_no_spare_back_unasked(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive("--where id=1 --keep-source").exits(0);
    scene.source.execute("DELETE FROM t WHERE id = 1");
    scene.dest.execute("ALTER TABLE t RENAME TO rotated");
    scene.archive(DUE).exits(0);
    scene.restore(&format!("{ALL} --dest-table rotated")).exits(1).says("seems to have been renamed");
    scene.restore(ALL).exits(0).moved(1);
    scene.restore(&format!("{ALL} --dest-table rotated --spares")).exits(0).moved(1);
}

#[test]
fn mariadb_whose_key_has_changed_raises_no_alarm_and_gives_no_spare_back() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    scene.archive("--where id=1 --keep-source").exits(0);
    scene.source.execute("DELETE FROM t WHERE id = 1");
    scene.archive(DUE).exits(0).moved(1);
    for side in [&scene.source, &scene.dest] {
        side.execute("ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, due)");
    }
    scene.archive(ALL).exits(0).moved(1);
    scene.restore(ALL).exits(1).says("another key");
}

#[test]
fn mariadb_notes_on_spares_wait_for_no_other_row() {
    let scene = Ends::mariadb().scene(&dated(Ends::mariadb(), 60));
    scene.archive(&format!("{OLD} --keep-source")).exits(0);
    let mut rival = scene.dest.database().connect();
    rival
        .query_drop(
            "INSERT INTO _stowdeck_movers VALUES ('~other', '', '', '', '', '', '');
             BEGIN; SELECT token FROM _stowdeck_movers WHERE archive_table = '~other' LOCK IN SHARE MODE",
        )
        .unwrap();
    scene.archive(&format!("{OLD} --max-time 20s")).exits(0).moved(60);
}
