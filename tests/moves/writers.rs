//! The application writes while rows move.

use mysql::prelude::Queryable;

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS, numbers};

fn a_row_changed_after_its_copy_is_archived_with_its_new_value(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, "UPDATE t SET v = '999' WHERE id = 1").exits(0).moved(2).left(&[]);
    scene.holds("3|0|c", "1|1|999 2|1|b");
}

fn a_change_that_the_collation_ignores_is_still_a_change(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, "UPDATE t SET v = 'A' WHERE id = 1; UPDATE t SET v = 'b ' WHERE id = 2").exits(0);
    scene.holds("3|0|c", "1|1|A 2|1|b ");
}

fn a_row_that_stops_matching_remains_without_a_copy(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, "UPDATE t SET due = 0 WHERE id = 1").exits(0).moved(1).left(&[]);
    scene.holds("1|0|a 3|0|c", "2|1|b");
}

fn rows_that_start_matching_inside_the_batch_are_not_deleted_uncopied(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, CASE n WHEN 6 THEN 0 ELSE 1 END, 'old' FROM {} WHERE n <> 12",
        numbers(20)
    ));
    scene.archive_despite(DUE, "UPDATE t SET due = 1 WHERE id = 6; INSERT INTO t VALUES (12, 1, 'new')").exits(0);
    assert_eq!((scene.source.table("t").as_str(), scene.dest.count("t")), ("6|1|old 12|1|new", 18));
}

fn a_row_that_changes_at_every_try_stays(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let mut run = scene.held_at("verified", "archive", DUE);
    for value in ["x", "y"] {
        scene.source.execute(&format!("UPDATE t SET v = '{value}' WHERE id = 1"));
        run = scene.advance(scene.advance(run, "verified", "written"), "written", "verified");
    }
    scene.source.execute("UPDATE t SET v = 'z' WHERE id = 1");
    scene.finish(run, "verified").exits(3).left(&["id=1 changing"]);
    scene.holds("1|1|z 3|0|c", "2|1|b");
}

fn the_copy_of_a_row_that_vanished_is_kept_and_reported(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, "DELETE FROM t WHERE id = 1").exits(0).moved(1).left(&["id=1 vanished"]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

fn a_column_added_and_filled_during_the_run_is_archived(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, "ALTER TABLE t ADD COLUMN w INT; UPDATE t SET w = id * 7").exits(0).moved(2);
    scene.holds("3|0|c|21", "1|1|a|7 2|1|b|14");
}

fn a_column_added_during_the_run_stops_it_when_the_dest_cannot_follow(ends: Ends) {
    let scene = ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS})"));
    scene
        .archive_despite(DUE, "ALTER TABLE t ADD COLUMN w INT; UPDATE t SET w = 7")
        .exits(1)
        .says("lacks the column w; run ALTER");
    scene.holds("1|1|a|7 2|1|b|7 3|0|c|7", "");
}

fn a_purge_spares_a_row_that_stops_matching(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("verified", "purge", DUE);
    scene.source.execute("UPDATE t SET due = 0 WHERE id = 1; UPDATE t SET v = 'x' WHERE id = 2");
    scene.finish(run, "verified").exits(0).moved(1);
    assert_eq!((scene.source.table("t").as_str(), scene.dest.exists()), ("1|0|a 3|0|c", false));
}

fn rows_that_arrive_past_the_end_wait_for_the_next_run(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    let run = scene.held_at("read", "archive", "--where due=1 --batch-rows 1");
    scene.source.execute("INSERT INTO t VALUES (4, 1, 'd')");
    scene.finish(run, "read").exits(0);
    scene.holds("3|0|c 4|1|d", "1|1|a 2|1|b");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_row_changed_after_its_copy_is_archived_with_its_new_value,
    a_change_that_the_collation_ignores_is_still_a_change,
    a_row_that_stops_matching_remains_without_a_copy,
    rows_that_start_matching_inside_the_batch_are_not_deleted_uncopied,
    a_row_that_changes_at_every_try_stays,
    the_copy_of_a_row_that_vanished_is_kept_and_reported,
    a_column_added_and_filled_during_the_run_is_archived,
    a_column_added_during_the_run_stops_it_when_the_dest_cannot_follow,
    a_purge_spares_a_row_that_stops_matching,
    rows_that_arrive_past_the_end_wait_for_the_next_run,
]);

mod on_servers {
    use super::*;
    use crate::support::wait_until;

    fn a_key_that_only_changes_case_has_not_vanished(ends: Ends) {
        for crashes in [false, true] {
            let scene =
                ends.scene("CREATE TABLE t (id VARCHAR(9) PRIMARY KEY, due INT); INSERT INTO t VALUES ('bob', 1)");
            let run = scene.held_at("verified", "archive", DUE);
            scene.source.execute("UPDATE t SET id = 'Bob'");
            if crashes {
                scene.kill(run, "verified");
            } else {
                scene.finish(run, "verified").exits(0).left(&[]);
            }
            scene.archive(DUE).exits(0).left(&[]);
            scene.holds("", "Bob|1");
        }
    }

    fn a_moving_cutoff_deletes_only_what_was_copied(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (id INT PRIMARY KEY, ts TIMESTAMP(3) NULL);
             INSERT INTO t VALUES (1, '2020-01-01'), (2, '2037-01-01'), (3, '2020-01-01')",
        );
        let run = scene.held_at("verified", "archive", "--where 'ts < NOW(3)'");
        scene.source.execute("UPDATE t SET ts = NOW(3) + INTERVAL 50000 MICROSECOND WHERE id = 2");
        wait_until("row 2 to be due", || scene.source.count("t WHERE ts < NOW(3)") == 3);
        scene.finish(run, "verified").exits(0);
        assert_eq!([&scene.source, &scene.dest].map(|place| place.rows("SELECT id FROM t").concat()), ["2", "13"]);
    }

    fn a_locked_row_stays_and_the_rest_move(ends: Ends) {
        let scene =
            ends.scene(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, 1, 'a' FROM {}", numbers(30)));
        let mut holder = scene.transaction("UPDATE t SET v = 'held' WHERE id = 15");
        scene.archive(DUE).exits(3).moved(29).left(&["id=15 locked"]);
        holder.query_drop("COMMIT").unwrap();
        assert_eq!((scene.source.table("t").as_str(), scene.dest.count("t WHERE id = 15")), ("15|1|held", 0));
    }

    fn a_delete_locks_its_own_rows_and_no_others(ends: Ends) {
        let scene = ends.scene(&format!(
            "CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, n NOT IN (8, 20), 'a' FROM {} WHERE n <> 14",
            numbers(20)
        ));
        let run = scene.held_at("marked", "archive", DUE);
        scene.source.execute(
            "SET innodb_lock_wait_timeout = 1; SELECT * FROM t WHERE id = 8 FOR UPDATE;
             SELECT * FROM t WHERE id = 20 FOR UPDATE; INSERT INTO t VALUES (14, 0, 'gap')",
        );
        let mut writer = scene.source.database().connect();
        writer.query_drop("SET innodb_lock_wait_timeout = 1").unwrap();
        let waited = writer.query_drop("SELECT * FROM t WHERE id = 7 FOR UPDATE").unwrap_err();
        assert!(waited.to_string().contains("1205"), "{waited}");
        scene.finish(run, "marked").exits(0).moved(17);
    }

    fn a_row_that_moves_ahead_in_the_index_is_in_one_batch_at_a_time(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (id INT PRIMARY KEY, at INT, KEY (at)); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)",
        );
        let run = scene.held_at("read", "archive", "--where 'at < 99' --batch-rows 1");
        scene.source.execute("UPDATE t SET at = 15 WHERE id = 1");
        scene.finish(scene.advance(run, "read", "verified"), "verified").exits(0).moved(3).left(&[]);
        scene.holds("", "1|15 2|20 3|30");
    }

    fn a_table_converted_to_another_character_set_during_the_run_keeps_its_text(ends: Ends) {
        for flags in [DUE, "--where due=1 --keep-source"] {
            let scene =
                ends.scene(&format!("CREATE TABLE t ({COLUMNS}) CHARSET latin1; INSERT INTO t VALUES (1, 1, 'é')"));
            scene.archive_despite(flags, "ALTER TABLE t CONVERT TO CHARSET utf8mb4").exits(0).says("changed").moved(1);
            assert_eq!(scene.dest.table("t"), "1|1|é");
        }
    }

    fn a_table_that_loses_its_transactions_during_the_run_stops_it(ends: Ends) {
        let scene = ends.scene(THREE_ROWS);
        scene.archive_despite(DUE, "ALTER TABLE t ENGINE=MyISAM").exits(1).says("uses the MyISAM engine");
        assert_eq!(scene.source.count("t"), 3);
    }

    fn a_row_that_left_with_an_earlier_batch_is_no_conflict(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (id INT PRIMARY KEY, at INT, v INT, KEY (at)); INSERT INTO t VALUES (1, 10, 0), (2, 30, 0)",
        );
        let run = scene.held_at("read", "archive", "--where 'at < 99' --batch-rows 1");
        scene.source.execute("UPDATE t SET at = 20 WHERE id = 1");
        let run = scene.advance(run, "read", "verified");
        scene.source.execute("UPDATE t SET v = 1 WHERE id = 1");
        scene.finish(run, "verified").exits(0).moved(2).left(&[]);
        scene.holds("", "1|20|1 2|30|0");
    }

    scenarios!([mariadb, mysql84]: [
        a_table_converted_to_another_character_set_during_the_run_keeps_its_text,
        a_table_that_loses_its_transactions_during_the_run_stops_it,
        a_row_that_left_with_an_earlier_batch_is_no_conflict,
        a_key_that_only_changes_case_has_not_vanished,
        a_moving_cutoff_deletes_only_what_was_copied,
        a_locked_row_stays_and_the_rest_move,
        a_delete_locks_its_own_rows_and_no_others,
        a_row_that_moves_ahead_in_the_index_is_in_one_batch_at_a_time,
    ]);
}
