//! Rows that one short transaction could not take.

use crate::scene::{Ends, Report, numbers};

fn a_huge_family_stays_with_a_way_out(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT); INSERT INTO t SELECT n, 1 FROM {};
         CREATE TABLE item (id INT NOT NULL PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
         CREATE INDEX by_parent ON item (t_id);
         INSERT INTO item SELECT n, CASE WHEN n <= 6 THEN n ELSE 3 END FROM {}",
        numbers(6),
        numbers(20_010)
    ));
    let flags = "--where due=1 --with-children";
    scene.archive(flags).exits(3).left(&["id=3 too_large"]).says("item first").moved(10);
    scene.archive(&format!("{flags} --lock-time 100ms")).exits(0).moved(20_006);
    scene.restore("--where 1=1").exits(0).moved(20_016);
}

fn too_many_ties_stay_with_the_index_that_would_help(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (day INT, v INT); CREATE INDEX by_day ON t (day);
         INSERT INTO t SELECT CASE WHEN n <= 6 THEN n ELSE 3 END, n FROM {}",
        numbers(21_000)
    ));
    for (filter, moved) in [("day > 0", 5), ("v < 9", 0)] {
        scene
            .archive(&format!("--where '{filter}'"))
            .exits(3)
            .left(&["day=3 too_large"])
            .says("ANOTHER_COLUMN")
            .moved(moved);
    }
    scene.source.execute("CREATE INDEX by_day_and_v ON t (day, v)");
    scene.archive("--where 'v < 9'").exits(0).moved(3);
}

#[test]
fn mariadb_postgres_and_sqlite_leave_what_is_too_large() {
    for ends in [Ends::mariadb(), Ends::postgres(), Ends::sqlite()] {
        a_huge_family_stays_with_a_way_out(ends);
        too_many_ties_stay_with_the_index_that_would_help(ends);
    }
}
