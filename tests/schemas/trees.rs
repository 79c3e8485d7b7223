//! Rows that move with all their descendants.

use crate::scene::{DUE, Ends, Report, THREE_ROWS, numbers};
use crate::{Target, ids, moves_and_restores};

const WITH_CHILDREN: &str = "--where due=1 --with-children";
const TABLES: [&str; 4] = ["t", "work", "output", "pool"];
const TREE: &str = "
    CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, flow INT NOT NULL, label VARCHAR(9) NOT NULL, UNIQUE (flow, label));
    CREATE TABLE pool (id INT NOT NULL PRIMARY KEY);
    CREATE TABLE work (id INT NOT NULL PRIMARY KEY, flow INT, label VARCHAR(9), pool_id INT,
        FOREIGN KEY (flow, label) REFERENCES t (flow, label), FOREIGN KEY (pool_id) REFERENCES pool (id));
    CREATE TABLE output (id INT NOT NULL PRIMARY KEY, work_id INT, FOREIGN KEY (work_id) REFERENCES work (id));
    INSERT INTO t VALUES (1, 1, 7, 'a'), (2, 1, 7, 'b'), (3, 0, 7, 'c'), (4, 1, 8, 'a'), (5, 1, 8, 'b'), (6, 1, 8, 'c');
    INSERT INTO pool VALUES (1);
    INSERT INTO work VALUES (10, 7, 'a', 1), (11, 7, 'a', 1), (30, 7, 'c', 1), (60, 8, 'c', 1), (70, 8, NULL, 1);
    INSERT INTO output VALUES (100, 10), (300, 30), (600, 60), (700, NULL)";

everywhere!([
    a_tree_moves_whole,
    the_refusal_and_the_plan_show_the_whole_tree,
    a_declared_link_joins_the_tree,
    a_kill_leaves_each_family_in_one_place,
]);

/// PostgreSQL and SQLite have no index on these links.
fn a_tree_moves_whole(target: impl Target) {
    moves_and_restores(&target.with(TREE), WITH_CHILDREN, 10, &TABLES, "3 / 30 70 / 300 700 / 1");
}

fn the_refusal_and_the_plan_show_the_whole_tree(target: impl Target) {
    let scene = target.with(TREE);
    let refusal = scene.archive(DUE).exits(1).says("work(flow, label) = ").says("output(work_id) = ");
    let reason = refusal.json()["reason"].as_str().unwrap().to_owned();
    assert!(reason.find("--unreferenced").unwrap() < reason.find("--with-children").unwrap(), "{reason}");
    let plan = scene.archive(&format!("{WITH_CHILDREN} --dry-run")).exits(0);
    assert!(!plan.out.contains("pool("), "{}", plan.out);
    plan.says("work(flow, label) = ").says("output(work_id) = ").says(" in all");
    scene.archive(&format!("{WITH_CHILDREN} --unreferenced")).exits(2).says("cannot go with");
    assert_eq!(scene.source.count("t"), 6);
}

fn a_declared_link_joins_the_tree(target: impl Target) {
    let scene = target.with(&format!(
        "{TREE}; CREATE TABLE note (id INT NOT NULL PRIMARY KEY, output_id INT); CREATE INDEX by_output ON note (output_id);
         CREATE TABLE reply (id INT NOT NULL PRIMARY KEY, note_id INT, FOREIGN KEY (note_id) REFERENCES note (id));
         INSERT INTO note VALUES (1, 100), (3, 300); INSERT INTO reply VALUES (1, 1), (3, 3)"
    ));
    let flags = format!("{WITH_CHILDREN} --child 'note(output_id)=output(id)'");
    moves_and_restores(&scene, &flags, 12, &["t", "note", "reply"], "3 / 3 / 3");
}

fn a_kill_leaves_each_family_in_one_place(target: impl Target) {
    for stage in ["marked", "deleted"] {
        let scene = target.with(TREE);
        scene.crash_at(stage, "archive", WITH_CHILDREN);
        scene.archive(WITH_CHILDREN).exits(0).left(&[]);
        assert_eq!(ids(&scene, &TABLES), "3 / 30 70 / 300 700 / 1");
        scene.restore("--where 1=1").exits(0).moved(10);
    }
}

fn no_child_can_be_added_to_a_locked_parent(ends: Ends) {
    let scene = ends.scene(TREE);
    let run = scene.held_at("locked", "archive", WITH_CHILDREN);
    let mut application = scene.source.database().session();
    let is_postgres = scene.source.database().server.is_postgres();
    application
        .try_rows(if is_postgres { "SET lock_timeout = 200" } else { "SET innodb_lock_wait_timeout = 1" })
        .unwrap();
    assert!(application.try_rows("INSERT INTO work VALUES (20, 7, 'b', 1)").is_err(), "{ends:?}");
    scene.finish(run, "locked").exits(0).moved(10);
}

#[test]
fn mariadb_mysql84_and_postgres_add_no_child_by_a_unique_key_of_a_locked_parent() {
    [Ends::mariadb(), Ends::mysql84(), Ends::postgres()].into_iter().for_each(no_child_can_be_added_to_a_locked_parent);
}

#[test]
fn postgres_a_big_child_needs_an_index() {
    let scene =
        Ends::postgres().scene(&format!("{TREE}; INSERT INTO output SELECT 1000 + n, 30 FROM {}", numbers(10_000)));
    scene.refuses(WITH_CHILDREN, "there are over 10,000; run CREATE INDEX");
    scene.source.execute("CREATE INDEX ON output (work_id)");
    scene.archive(WITH_CHILDREN).exits(0).moved(10);
}

#[test]
fn mariadb_a_table_that_was_archived_alone_gets_the_index_that_its_parents_restore_needs() {
    let mut scene = Ends::mariadb().scene(TREE);
    scene.table = "output".to_owned();
    scene.archive("--where id=700").exits(0).moved(1);
    scene.table = "t".to_owned();
    moves_and_restores(&scene, WITH_CHILDREN, 10, &TABLES, "3 / 30 70 / 300 / 1");
}

#[test]
fn mariadb_a_child_table_that_appears_in_mid_run_stops_it() {
    let scene = Ends::mariadb().scene(THREE_ROWS);
    let late = "CREATE TABLE late (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id)); INSERT INTO late VALUES (9, 1)";
    scene.archive_despite(WITH_CHILDREN, late).exits(1).says("has come or gone");
    assert_eq!(ids(&scene, &["t", "late"]), "1 2 3 / 9");
    scene.archive(WITH_CHILDREN).exits(0).moved(3);
}
