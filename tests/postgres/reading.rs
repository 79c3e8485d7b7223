//! Finding rows: every due row is met once, and few others are read.

use crate::scene::{Ends, Report, Scene};
use crate::support::wait_for;

/// The rows and index entries of `t` that an archive reads. A session reports its counts as it ends.
fn reads(scene: &Scene, flags: &str, moved: u64) -> u64 {
    scene.source.execute("ALTER TABLE t SET (autovacuum_enabled = off)");
    scene.archive(flags).exits(0).moved(moved);
    let counts = format!(
        "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = 't'::regclass)
         FROM pg_stat_user_tables WHERE relid = 't'::regclass AND n_tup_del = {moved} AND idx_scan > 0"
    );
    let read = || scene.source.rows(&counts).pop()?.parse::<u64>().ok().filter(|read| *read >= 3 * moved);
    wait_for("the server's counts", read)
}

#[test]
fn rows_read_stay_in_proportion_to_rows_moved() {
    for (due, moved) in [("false", 0), ("n <= 150", 150), ("n % 100 = 7", 500)] {
        let scene = Ends::postgres().scene(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, ts timestamptz); CREATE INDEX ON t (ts);
             INSERT INTO t SELECT n, now() - n * interval '1s' - CASE WHEN {due} THEN interval '99d' ELSE '0' END
             FROM generate_series(1, 50000) n"
        ));
        let read = reads(&scene, "--column ts --older-than 70d --batch-rows 50", moved);
        assert!(read < 100 + 8 * moved, "{read} read for {moved} moved");
    }
}

#[test]
fn a_late_batch_of_one_tenant_reads_no_more_than_an_early_one() {
    for filter in ["tenant<9", "tenant=1"] {
        let scene = Ends::postgres().scene(
            "CREATE TABLE t (tenant int, id int, PRIMARY KEY (tenant, id)); INSERT INTO t SELECT 1, generate_series(1, 4000);
             INSERT INTO t VALUES (2, 1)",
        );
        // While an old snapshot lives, a seek that starts too early reads the deleted rows again.
        let mut report = scene.source.database().session();
        report.rows("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        let read =
            reads(&scene, &format!("--where '{filter}' --batch-rows 100"), 4000 + u64::from(filter == "tenant<9"));
        assert!(read < 8 * 4000, "{read} read by {filter}");
    }
}

#[test]
fn an_index_on_which_most_rows_tie_is_passed_over() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id int PRIMARY KEY, due int); CREATE INDEX tied ON t (due);
         INSERT INTO t SELECT generate_series(1, 30000), 1; ANALYZE t",
    );
    let plan = scene.archive("--where due=1 --dry-run").exits(0).json();
    assert_eq!(plan["index"], "PRIMARY (id)");
    scene.source.execute(
        plan["warnings"][0].as_str().unwrap().split_once("due rows: ").unwrap().1.replace("CONCURRENTLY", "").as_str(),
    );
    assert_eq!(scene.archive("--where due=1 --dry-run").exits(0).json()["index"], "t_due_id_idx (due, id)");
}

#[test]
fn nulls_and_descending_columns_are_walked_one_row_at_a_time() {
    for order in ["a, b", "a DESC, b", "a, b DESC", "a DESC, b DESC"] {
        let scene = Ends::postgres().scene(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, a int, b int); CREATE INDEX walked ON t ({order});
             INSERT INTO t VALUES (1, 1, NULL), (2, 1, 5), (3, 1, NULL), (4, 2, 4), (5, 2, NULL), (6, 1, 4), (7, NULL, 1), (8, 9, 1)"
        ));
        scene.archive("--where 'a < 3' --batch-rows 1 --keep-source").exits(0).moved(6).says("index    walked");
    }
}

#[test]
fn a_run_skips_from_one_leading_value_to_the_next() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (probe int, tick int, v int, PRIMARY KEY (probe, tick));
         INSERT INTO t SELECT n % 200 * 3, n / 200, 0 FROM generate_series(0, 199999) n",
    );
    let read = reads(&scene, "--where 'tick < 11'", 2200);
    println!("{read} rows read to move 2200");
    assert!(read < 22_000, "{read}");
}
