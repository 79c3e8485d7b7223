//! Listing the rows that stayed, comparing them, and settling them.

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS, numbers};

fn a_conflict_is_shown_and_resolved_for_either_side(ends: Ends) {
    let scene = ends
        .scene(THREE_ROWS)
        .with_dest(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 1, 'it''s'), (2, 1, 'old')"));
    scene.archive(DUE).exits(3);
    scene.home.run("left 1").exits(0).says("id=1: conflict in column v").says("id=2");
    let conflict = |words: &str| scene.home.run(&format!("conflict {words} {}", scene.ends()));
    let shown = conflict("show 1 id=1 --json").exits(0).json();
    assert_eq!(
        shown["columns"][2],
        serde_json::json!({ "column": "v", "source": "a", "dest": "it's", "differs": true })
    );
    conflict("show 1 id=3").exits(2).says("reported no row");
    conflict("resolve 1 id=1 --keep source").exits(1).says("--yes");
    let saved = conflict("resolve 1 id=1 --keep source --yes").exits(0).err;
    conflict("resolve 1 2 --keep dest --yes").exits(0);
    conflict("resolve 1 2 --keep source --yes").exits(1).says("nothing to resolve");
    scene.holds("1|1|a 3|0|c", "2|1|old");
    scene.dest.execute(&std::fs::read_to_string(saved.trim().rsplit(' ').next().unwrap()).unwrap());
    scene.holds("1|1|a 3|0|c", "1|1|it's 2|1|old");
}

const CHILD: &str =
    "CREATE TABLE c (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
    INSERT INTO c VALUES (10, 1)";

fn resolving_never_cascades_in_the_archive(ends: Ends) {
    let dest = format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 1, 'old')");
    let scene = ends.scene(THREE_ROWS).with_dest(&dest);
    scene.archive(DUE).exits(3);
    scene.dest.execute(CHILD);
    let is_postgres = ends.0.is_some_and(|[server, _]| server.is_postgres());
    let resolve = format!("conflict resolve 1 id=1 --keep source --yes {}", scene.ends());
    scene.home.run(&resolve).exits(1).says(if is_postgres { "foreign key to the dest" } else { "have children" });
    assert_eq!(scene.dest.table("c"), "10|1");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_conflict_is_shown_and_resolved_for_either_side,
    resolving_never_cascades_in_the_archive,
]);

#[test]
fn mariadb_resolving_never_cascades_to_a_child_that_the_account_cannot_see() {
    let dest = format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 1, 'old')");
    let mut scene = Ends::mariadb().scene(THREE_ROWS).with_dest(&dest);
    let name = scene.source.database().name.clone();
    let child = CHILD.replace("REFERENCES t", &format!("REFERENCES {name}.t"));
    scene.limit_account(0, "SELECT, DELETE");
    scene.archive(DUE).exits(3);
    scene.source.execute(&format!("CREATE DATABASE {name}_other; USE {name}_other; {child}"));
    scene
        .home
        .run(&format!("conflict resolve 1 id=1 --keep dest --yes {}", scene.ends()))
        .exits(1)
        .says("GRANT PROCESS");
    assert_eq!(scene.source.count(&format!("{name}_other.c")), 1);
}

#[test]
fn mariadb_every_row_that_stays_is_listed_though_the_log_and_the_json_are_capped() {
    let table =
        |v: &str| format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, 1, '{v}' FROM {}", numbers(3000));
    let scene = Ends::mariadb().scene(&table("new")).with_dest(&table("old"));
    let outcome = scene.archive(DUE).exits(3).moved(0).says("3,000 rows could not be moved");
    let run = outcome.json();
    assert_eq!((run["rows_left"].as_u64(), run["left"].as_array().unwrap().len()), (Some(3000), 1000));
    assert!(outcome.err.lines().count() < 100);
    assert_eq!(scene.home.run("left 1 --json").json().as_array().unwrap().len(), 3000);
}
