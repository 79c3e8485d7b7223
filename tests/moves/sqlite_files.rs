//! What only SQLite does: any type in any column, conflict clauses, and files with several names.

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS, numbers};

#[test]
fn each_value_keeps_its_own_type() {
    let values = "(1), (1.5), ('1'), (x'31'), (''), (x''), (0.1 + 0.2), (9e999), (5e-324), (-9223372036854775808),
                  ('a' || char(0) || 'b'), (CAST(x'ff80' AS TEXT)), ('é中😀''\n')";
    for options in ["", "WITHOUT ROWID"] {
        let scene = Ends::sqlite().scene(&format!(
            "CREATE TABLE t (k NOT NULL PRIMARY KEY, i INTEGER, r REAL, x TEXT, n NUMERIC, g AS (typeof(k))) {options};
             INSERT INTO t SELECT column1, column1, column1, column1, column1 FROM (VALUES {values})"
        ));
        scene.round_trip("--batch-rows 2");
    }
    Ends::sqlite()
        .scene("CREATE TABLE t (id INTEGER PRIMARY KEY, v ANY) STRICT; INSERT INTO t VALUES (1, '007')")
        .round_trip("");
}

#[test]
fn text_in_a_utf16_file_arrives_as_the_same_characters() {
    let scene = Ends::sqlite().scene(&format!("PRAGMA encoding = 'UTF-16le'; {THREE_ROWS}; UPDATE t SET v = 'é中😀'"));
    let before = scene.source.exact("t");
    scene.archive(DUE).exits(0).moved(2);
    assert_eq!(scene.dest.table("t"), "1|1|é中😀 2|1|é中😀");
    scene.restore(DUE).exits(0);
    assert_eq!(scene.source.exact("t"), before);
}

#[test]
fn a_dest_that_would_convert_a_value_leaves_the_row() {
    let scene = Ends::sqlite().scene(&format!("{THREE_ROWS}; UPDATE t SET v = '007' WHERE id = 1"));
    let scene = scene.with_dest("CREATE TABLE t (id INT PRIMARY KEY, due INT, v INT)");
    scene.archive(DUE).exits(3).left(&["id=1 altered v"]);
    scene.holds("1|1|007 3|0|c", "2|1|b");
}

#[test]
fn a_replace_clause_on_the_dest_replaces_nothing() {
    let dest = format!("CREATE TABLE t ({COLUMNS} UNIQUE ON CONFLICT REPLACE); INSERT INTO t VALUES (9, 1, 'a')");
    let scene = Ends::sqlite().scene(THREE_ROWS).with_dest(&dest);
    scene.archive(DUE).exits(3).moved(1);
    scene.holds("1|1|a 3|0|c", "2|1|b 9|1|a");
}

#[test]
fn a_row_with_a_null_key_stays() {
    let table = "CREATE TABLE t (k TEXT PRIMARY KEY, v); INSERT INTO t VALUES (NULL, 1), ('a', 2)";
    let scene = Ends::sqlite().scene(table);
    scene.archive("--where 1=1").exits(3).left(&["k=NULL rejected"]);
    scene.holds("NULL|1", "a|2");
    let scene = Ends::sqlite().scene(table);
    scene.home.run(&scene.line("purge", "--where 1=1")).exits(3).moved(1).left(&["k=NULL rejected"]);
}

#[test]
fn a_link_to_the_source_file_is_refused_as_the_dest() {
    for link in [std::fs::hard_link, std::os::unix::fs::symlink] {
        let scene = Ends::sqlite().scene(THREE_ROWS);
        link(scene.home.path("source.db"), scene.home.path("dest.db")).unwrap();
        scene.refuses(DUE, "is the source table");
    }
}

#[test]
fn many_batches_move_within_one_file() {
    let mut scene = Ends::sqlite().scene(&format!(
        "CREATE TABLE t (a INT, b TEXT, at DATETIME, PRIMARY KEY (a, b)); CREATE INDEX by_date ON t (at);
         INSERT INTO t SELECT n % 700, n, datetime('now', -(n % 100) || ' days', '-1 hour') FROM {}",
        numbers(5000)
    ));
    scene.urls[1] = scene.urls[0].clone();
    scene
        .archive("--column at --older-than 70d --dest-table old --batch-rows 300")
        .exits(0)
        .says("by_date")
        .moved(1500);
    assert_eq!((scene.source.count("t"), scene.source.count("old")), (3500, 1500));
}
