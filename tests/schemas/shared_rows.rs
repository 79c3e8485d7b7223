//! Rows that others point at, and that are due only once none does.

use crate::scene::{Ends, Report};
use crate::{Target, ids, moves_and_restores};

const UNREFERENCED: &str = "--where due=1 --unreferenced";
/// `reading` has no key.
const SHARED: &str = "
    CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, code INT NOT NULL UNIQUE);
    CREATE TABLE reading (id INT, t_id INT, t_code INT,
        FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE, FOREIGN KEY (t_code) REFERENCES t (code) ON DELETE CASCADE);
    INSERT INTO t VALUES (1, 1, 11), (2, 1, 12), (3, 1, 13), (4, 1, 14), (5, 1, 15), (6, 1, 16), (7, 0, 17);
    INSERT INTO reading VALUES (1, 2, NULL), (2, 2, NULL), (3, NULL, 15), (4, NULL, NULL)";

everywhere!([
    only_rows_that_nothing_refers_to_move,
    a_row_that_is_referred_to_after_its_copy_stays,
    a_row_whose_child_is_referred_to_stays,
    a_row_that_its_own_table_refers_to_stays,
    a_row_of_a_table_with_no_key_that_is_referred_to_stays,
]);

fn only_rows_that_nothing_refers_to_move(target: impl Target) {
    moves_and_restores(&target.with(SHARED), UNREFERENCED, 4, &["t", "reading"], "2 5 7 / 1 2 3 4");
}

fn a_row_that_is_referred_to_after_its_copy_stays(target: impl Target) {
    let scene = target.with(SHARED);
    scene.archive_despite(UNREFERENCED, "INSERT INTO reading VALUES (5, 1, NULL), (6, NULL, 13)").exits(0).moved(2);
    assert_eq!(ids(&scene, &["t", "reading"]), "1 2 3 5 7 / 1 2 3 4 5 6");
    scene.restore("--where 1=1").exits(0).moved(2);
}

fn a_row_whose_child_is_referred_to_stays(target: impl Target) {
    let scene = target.with(&format!(
        "{SHARED}; CREATE TABLE part (id INT NOT NULL PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
         CREATE TABLE mention (id INT, part_id INT, FOREIGN KEY (part_id) REFERENCES part (id));
         INSERT INTO part VALUES (10, 1), (11, 1), (30, 3); INSERT INTO mention VALUES (1, 11)"
    ));
    moves_and_restores(&scene, &format!("{UNREFERENCED} --child part"), 4, &["t", "part"], "1 2 5 7 / 10 11");
}

fn a_row_of_a_table_with_no_key_that_is_referred_to_stays(target: impl Target) {
    let scene = target.with(
        "CREATE TABLE t (id INT UNIQUE, due INT); CREATE INDEX by_due ON t (due);
         CREATE TABLE part (id INT UNIQUE, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, 1), (2, 1), (NULL, 1); INSERT INTO part VALUES (10, 1)",
    );
    moves_and_restores(&scene, UNREFERENCED, 2, &["t", "part"], "1 / 10");
    scene.archive_despite(UNREFERENCED, "INSERT INTO part VALUES (20, 2)").exits(0).moved(1);
    scene.home.run(&scene.line("purge", UNREFERENCED)).exits(0).moved(0);
    assert_eq!(ids(&scene, &["t", "part"]), "1 2 / 10 20");

    let scene = target.with(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT);
         CREATE TABLE part (id INT UNIQUE, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
         CREATE TABLE mention (id INT, part_id INT, FOREIGN KEY (part_id) REFERENCES part (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, 1), (2, 1); INSERT INTO part VALUES (10, 1), (20, 2); INSERT INTO mention VALUES (7, 10)",
    );
    moves_and_restores(&scene, &format!("{UNREFERENCED} --child part"), 2, &["t", "part", "mention"], "1 / 10 / 7");
}

fn a_row_that_its_own_table_refers_to_stays(target: impl Target) {
    let scene = target.with(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, prior_id INT, FOREIGN KEY (prior_id) REFERENCES t (id));
         INSERT INTO t VALUES (1, 1, NULL); INSERT INTO t VALUES (2, 0, 1), (3, 1, 1), (4, 1, NULL)",
    );
    moves_and_restores(&scene, UNREFERENCED, 2, &["t"], "1 2");
}

fn references_are_decided_under_lock(ends: Ends) {
    let scene = ends.scene(SHARED);
    let mut application = scene.source.database().session();
    let is_postgres = scene.source.database().server.is_postgres();
    application
        .try_rows(if is_postgres { "SET lock_timeout = 200" } else { "SET innodb_lock_wait_timeout = 1" })
        .unwrap();
    let run = scene.held_at("locked", "archive", "--where id=1 --unreferenced");
    for late in ["(5, 1, NULL)", "(5, NULL, 11)"] {
        assert!(application.try_rows(&format!("INSERT INTO reading VALUES {late}")).is_err(), "{ends:?} {late}");
    }
    scene.finish(run, "locked").exits(0).moved(1);

    application.try_rows("BEGIN").unwrap();
    application.try_rows("INSERT INTO reading VALUES (5, 3, NULL), (6, NULL, 14)").unwrap();
    scene.archive(UNREFERENCED).exits(3).left(&["id=3 locked", "id=4 locked"]);
    application.try_rows("COMMIT").unwrap();
    scene.archive(UNREFERENCED).exits(0).moved(0);
    assert_eq!(ids(&scene, &["t", "reading"]), "2 3 4 5 7 / 1 2 3 4 5 6");
}

#[test]
fn mariadb_mysql84_and_postgres_decide_under_lock() {
    [Ends::mariadb(), Ends::mysql84(), Ends::postgres()].into_iter().for_each(references_are_decided_under_lock);
}

#[test]
fn mariadb_a_restore_leaves_the_referrers_own_archive_alone() {
    let mut scene = Ends::mariadb().scene(&SHARED.replace("reading (id INT,", "reading (id INT PRIMARY KEY,"));
    scene.table = "reading".to_owned();
    scene.archive("--where 'id <= 2'").exits(0).moved(2);
    scene.table = "t".to_owned();
    moves_and_restores(&scene, UNREFERENCED, 5, &["t", "reading"], "5 7 / 3 4");
}

#[test]
fn mariadb_a_job_purges_unreferenced_rows() {
    let scene = Ends::mariadb().scene(SHARED);
    let job = format!(
        "[[job]]\nname = 'tidy'\n[[job.step]]\nkind = 'archive'\nsource = '{}'\ntable = 't'\nwhere = 'due = 1'\npurge = true\nunreferenced = true\n",
        scene.urls[0]
    );
    scene.home.apply(&job);
    scene.home.run("run tidy --wait").exits(0);
    assert_eq!(ids(&scene, &["t", "reading"]), "2 5 7 / 1 2 3 4");
}

#[test]
fn mariadb_enums_that_a_foreign_key_links_by_number_are_refused() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id ENUM('a', 'b') PRIMARY KEY, due INT); CREATE TABLE k (p ENUM('b', 'a'), FOREIGN KEY (p) REFERENCES t (id));
         INSERT INTO t VALUES ('a', 1); INSERT INTO k VALUES ('b')",
    );
    scene.refuses(UNREFERENCED, "a child could be missed");
}
