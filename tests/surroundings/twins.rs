//! In a table with no key, archived rows that differ only in a column that the source has lost are different rows.

use crate::scene::{Ends, Report, Scene};

scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [
    only_the_copy_is_withdrawn,
    only_the_copy_is_withdrawn_from_a_table_with_a_default,
    a_restore_takes_the_row_that_was_meant,
    each_twin_that_stays_is_counted,
]);

const ROWS: &str = "CREATE TABLE t (n INT, due INT, lost VARCHAR(9)); CREATE INDEX by_n ON t (n);
    INSERT INTO t VALUES (1, 1, 'a'), (1, 1, 'b')";

fn lose_column(scene: Scene) -> Scene {
    scene.archive("--where n=1").exits(0).moved(2);
    scene.source.execute("ALTER TABLE t DROP COLUMN lost; INSERT INTO t VALUES (1, 1)");
    scene
}

#[track_caller]
fn keeps(scene: &Scene, lost: &[&str]) {
    assert_eq!(scene.dest.rows("SELECT coalesce(lost, '-') FROM t ORDER BY 1"), lost);
    scene.home.run(&format!("verify {} --table t", scene.urls[1])).exits(0);
}

fn only_the_copy_is_withdrawn(ends: Ends) {
    let scene = lose_column(ends.scene(ROWS));
    scene.archive_despite("--where due=1", "UPDATE t SET due = 0").exits(0).moved(0);
    keeps(&scene, &["a", "b"]);
}

fn only_the_copy_is_withdrawn_from_a_table_with_a_default(ends: Ends) {
    let own = "CREATE TABLE t (n INT, due INT, lost VARCHAR(9) DEFAULT 'c'); CREATE INDEX by_n ON t (n)";
    let scene = lose_column(ends.scene(ROWS).with_dest(own));
    scene.archive_despite("--where due=1", "UPDATE t SET due = 0").exits(0).moved(0);
    keeps(&scene, &["a", "b"]);
}

fn each_twin_that_stays_is_counted(ends: Ends) {
    let own = "CREATE TABLE t (n INT, due INT, lost VARCHAR(9) NOT NULL); CREATE INDEX by_n ON t (n)";
    let scene = ends.scene(&format!("{ROWS}, (2, 1, NULL), (2, 1, NULL), (3, 1, NULL)")).with_dest(own);
    scene.archive("--where due=1").exits(3).says("3 rows could not be moved").moved(2);
}

#[test]
fn mariadb_twins_that_stay_in_files_are_each_counted() {
    let rows = "CREATE TABLE t (n INT, KEY (n)); INSERT INTO t VALUES (1), (1), (2)";
    let scene = crate::changes::in_files(Ends::mariadb().scene(rows));
    scene.archive("--where 'n > 0'").exits(0).moved(3);
    scene.source.execute("ALTER TABLE t ADD CHECK (n > 1)");
    scene.restore("--where 'n > 0'").exits(3).moved(1).left(&["n=1 rejected", "n=1 rejected"]);
}

fn a_restore_takes_the_row_that_was_meant(ends: Ends) {
    let scene = lose_column(ends.scene(ROWS));
    scene.archive("--where n=1").exits(0).moved(1);
    scene.restore_run(2, "").exits(0).moved(1);
    keeps(&scene, &["a", "b"]);
    scene.archive("--where n=1").exits(0).moved(1);
    scene.restore("--where \"lost = 'b'\" --drop-column lost").exits(0).moved(1);
    keeps(&scene, &["-", "a"]);
}
