//! Dests that already hold rows, are shaped otherwise, or cannot be trusted.

use crate::place::Place;
use crate::scene::{COLUMNS, DUE, Ends, Report, Scene, THREE_ROWS};

fn with_archive(ends: Ends, columns: &str, then: &str) -> Scene {
    ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({columns}); {then}"))
}

fn rename_v_to_w(scene: &Scene, definition: &str) {
    match &scene.source {
        Place::Server(database) if database.server.is_mysql57() => {
            database.execute(&format!("ALTER TABLE t CHANGE v w {definition}"))
        }
        place => place.execute("ALTER TABLE t RENAME COLUMN v TO w"),
    }
}

fn a_key_with_other_values_is_a_conflict_and_an_equal_one_is_the_copy(ends: Ends) {
    let scene = with_archive(ends, COLUMNS, "INSERT INTO t VALUES (1, 1, 'first'), (2, 1, 'b')");
    assert_eq!(
        scene.archive("--where due=1 --adopt").exits(3).moved(1).left(&["id=1 conflict v"]).json()["status"],
        "partial"
    );
    scene.holds("1|1|a 3|0|c", "1|1|first 2|1|b");
}

fn an_equal_copy_that_the_run_did_not_write_is_never_withdrawn(ends: Ends) {
    let scene = with_archive(ends, COLUMNS, "INSERT INTO t VALUES (1, 1, 'a')");
    scene
        .archive_despite("--where due=1 --adopt", "UPDATE t SET v = 'new' WHERE id = 1")
        .exits(3)
        .left(&["id=1 in_doubt v"]);
    scene.holds("1|1|new 3|0|c", "1|1|a 2|1|b");
}

fn a_clash_on_another_unique_key_leaves_both(ends: Ends) {
    let scene = with_archive(ends, &format!("{COLUMNS} UNIQUE"), "INSERT INTO t VALUES (9, 1, 'a')");
    let run = scene.archive(DUE).exits(3).moved(1).json();
    assert_eq!([&run["left"][0]["key"], &run["left"][0]["reason"]], ["id=1", "rejected"]);
    scene.holds("1|1|a 3|0|c", "2|1|b 9|1|a");
}

fn columns_may_be_in_another_order_with_an_extra_one(ends: Ends) {
    let scene = with_archive(ends, "v VARCHAR(40), note INT DEFAULT 5, due BIGINT, id INT PRIMARY KEY", "SELECT 1");
    scene.archive(DUE).exits(0);
    scene.holds("3|0|c", "a|5|1|1 b|5|1|2");
    scene.restore(&format!("{DUE} --drop-column note")).exits(0);
    scene.holds("1|1|a 2|1|b 3|0|c", "");
}

fn a_missing_column_is_refused_with_an_alter_that_works(ends: Ends) {
    let scene = with_archive(ends, "id INT PRIMARY KEY, due INT", "SELECT 1");
    let reason = scene.refuses(DUE, "lacks the column v").json()["reason"].as_str().unwrap().to_owned();
    scene.dest.execute(reason.split_once("; run ").unwrap().1);
    scene.archive(DUE).exits(0).moved(2);
}

fn its_own_table_follows_added_and_dropped_columns(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t ADD COLUMN w INT NOT NULL DEFAULT 7; UPDATE t SET w = 8");
    scene.archive("--where id=2").exits(0);
    scene.holds("3|0|c|8", "1|1|a|7 2|1|b|8");
    scene.restore("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t DROP COLUMN w");
    scene.archive("--where id=3").exits(0);
    scene.holds("1|1|a", "2|1|b|8 3|0|c|NULL");
    scene.restore("--where 1=1").exits(3).left(&["id=2 altered w"]);
    scene.holds("1|1|a 3|0|c", "2|1|b|8");
}

fn a_restore_gives_up_only_bookkeeping_and_the_columns_that_are_named(ends: Ends) {
    let columns = "id INT PRIMARY KEY, due INT, v VARCHAR(20) DEFAULT 'x', archived_at DATE DEFAULT '2020-01-01'";
    let scene = with_archive(ends, columns, "SELECT 1");
    scene.archive(DUE).exits(0);
    scene.restore("--where id=1").exits(0).says("archived_at is not in");
    rename_v_to_w(&scene, "VARCHAR(20)");
    scene.restore(DUE).exits(3).left(&["id=2 altered v"]);
    scene.holds("1|1|a 3|0|c", "2|1|b|2020-01-01");
    scene.restore(&format!("{DUE} --drop-column V")).exits(0);
    scene.holds("1|1|a 2|1|NULL 3|0|c", "");
}

fn a_null_in_a_renamed_column_does_not_become_its_default(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY); ALTER TABLE t ADD COLUMN v VARCHAR(5) DEFAULT 'x';
         INSERT INTO t VALUES (1, NULL), (2, 'y')",
    );
    scene.archive("--where id=1").exits(0);
    rename_v_to_w(&scene, "VARCHAR(5) DEFAULT 'x'");
    scene.archive("--where id=2").exits(0).says("if it is v renamed");
    scene.restore("--where 1=1").exits(0);
    scene.holds("1|NULL 2|y", "");
}

fn a_dest_whose_key_cannot_find_each_row_is_refused(ends: Ends) {
    with_archive(ends, "id INT, due INT, v VARCHAR(20)", "SELECT 1").refuses(DUE, "no index on the source's key");
    let scene =
        ends.scene("CREATE TABLE t (a INT NOT NULL, b INT NOT NULL, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 1)");
    scene.with_dest("CREATE TABLE t (a INT PRIMARY KEY, b INT)").refuses("--where 1=1", "cannot tell apart");
}

fn the_source_table_is_refused_as_its_own_dest(ends: Ends) {
    let mut scene = ends.scene(THREE_ROWS);
    scene.urls[1] = scene.urls[0].replace("127.0.0.1", "localhost").replace("/source.db", "/./source.db");
    scene.refuses(DUE, "is the source table");
    scene.archive("--where due=1 --dest-table t_old").exits(0);
    assert_eq!([scene.source.table("t"), scene.source.table("t_old")], ["3|0|c", "1|1|a 2|1|b"]);
}

fn keep_source_deletes_nothing_and_can_be_repeated(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    for _ in 0..2 {
        scene.archive("--where due=1 --keep-source").exits(0).moved(2).left(&[]);
        scene.holds("1|1|a 2|1|b 3|0|c", "1|1|a 2|1|b");
    }
    // The kept copies belong to no batch, so a later run's recovery leaves them.
    scene.crash_at("verified", "archive", DUE);
    scene.archive("--where id=1").exits(0);
    scene.holds("2|1|b 3|0|c", "1|1|a 2|1|b");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_key_with_other_values_is_a_conflict_and_an_equal_one_is_the_copy,
    an_equal_copy_that_the_run_did_not_write_is_never_withdrawn,
    a_clash_on_another_unique_key_leaves_both,
    a_restore_gives_up_only_bookkeeping_and_the_columns_that_are_named,
    a_null_in_a_renamed_column_does_not_become_its_default,
    columns_may_be_in_another_order_with_an_extra_one,
    a_missing_column_is_refused_with_an_alter_that_works,
    its_own_table_follows_added_and_dropped_columns,
    a_dest_whose_key_cannot_find_each_row_is_refused,
    the_source_table_is_refused_as_its_own_dest,
    keep_source_deletes_nothing_and_can_be_repeated,
]);

mod on_servers {
    use super::*;

    fn a_value_that_does_not_fit_stays_and_leaves_no_damaged_copy(ends: Ends) {
        // The source's type, the dest's, a value that fits both, and one that does not.
        let cases = [
            ("VARCHAR(20)", "VARCHAR(4)", "'abcd'", "'abcdefghij'"),
            ("VARCHAR(20)", "VARCHAR(4)", "'ab'", "'abcd   '"),
            ("VARCHAR(20)", "CHAR(20)", "'ab'", "'ab '"),
            ("VARCHAR(20) CHARSET utf8mb4", "VARCHAR(20) CHARSET latin1", "'é'", "'中'"),
            ("VARCHAR(20) CHARSET utf8mb4", "VARCHAR(20) CHARSET utf8mb3", "'中'", "'😀'"),
            ("VARCHAR(20)", "ENUM('a', 'b')", "'a'", "'B'"),
            ("VARBINARY(4)", "BINARY(4)", "'abcd'", "'ab'"),
            ("BIGINT", "INT", "5", "5000000000"),
            ("INT", "INT UNSIGNED", "5", "-5"),
            ("DECIMAL(10,4)", "DECIMAL(10,2)", "1.2", "1.2345"),
            ("DECIMAL(10,4)", "INT", "3", "3.5"),
            ("DOUBLE", "FLOAT", "0.5", "0.1"),
            ("DATETIME(6)", "DATETIME", "'2020-01-01 01:02:03'", "'2020-01-01 01:02:03.000004'"),
            ("DATETIME", "DATE", "'2020-01-01'", "'2020-01-01 01:02:03'"),
            ("TIMESTAMP(3) NULL", "TIMESTAMP NULL", "'2020-01-01'", "'2020-01-01 01:02:03.5'"),
            ("TIME(3)", "TIME", "'-10:00:00'", "'10:00:00.25'"),
            ("INT", "INT NOT NULL", "0", "NULL"),
        ];
        let (mut ours, mut theirs, mut rows) = (String::new(), String::new(), Vec::new());
        for (place, (source, dest, ..)) in cases.iter().enumerate() {
            ours += &format!(", c{place} {source}");
            theirs += &format!(", c{place} {dest}");
        }
        for id in 0..=cases.len() {
            let values = cases.iter().enumerate().map(|(place, case)| if place == id { case.3 } else { case.2 });
            rows.push(format!("({id}, {})", values.collect::<Vec<_>>().join(", ")));
        }
        let scene = ends
            .scene(&format!("CREATE TABLE t (id INT PRIMARY KEY{ours}); INSERT INTO t VALUES {}", rows.join(", ")))
            .with_dest(&format!("CREATE TABLE t (id INT PRIMARY KEY{theirs})"));
        let before = scene.source.exact("t");
        let run = scene.archive("--where 1=1").exits(3).moved(1).json();
        let columns: Vec<String> =
            run["left"].as_array().unwrap().iter().map(|row| format!("{} {}", row["key"], row["column"])).collect();
        assert_eq!(columns, (0..cases.len()).map(|id| format!("\"id={id}\" \"c{id}\"")).collect::<Vec<_>>());
        assert_eq!(scene.dest.rows("SELECT id FROM t"), [cases.len().to_string()]);
        scene.restore("--where 1=1").exits(0);
        assert_eq!(scene.source.exact("t"), before);
    }

    fn a_key_that_the_dest_would_fold_or_cut_is_refused(ends: Ends) {
        for (ours, theirs) in [
            ("VARCHAR(9) COLLATE utf8mb4_bin", "VARCHAR(9) COLLATE utf8mb4_general_ci"),
            ("VARBINARY(9)", "VARCHAR(9)"),
            ("VARCHAR(9)", "VARCHAR(2)"),
            ("BIGINT", "INT"),
            ("DECIMAL(9,2)", "DECIMAL(9,1)"),
        ] {
            let scene = ends.scene(&format!("CREATE TABLE t (k {ours} PRIMARY KEY); INSERT INTO t VALUES (1)"));
            scene
                .with_dest(&format!("CREATE TABLE t (k {theirs} PRIMARY KEY)"))
                .refuses("--where 1=1", "two keys could");
        }
    }

    fn a_key_that_the_dest_spells_otherwise_is_a_conflict(ends: Ends) {
        let table = "CREATE TABLE t (k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v INT); INSERT INTO t VALUES";
        let scene = ends.scene(&format!("{table} ('a', 1), ('b', 2), ('e', 3)"));
        let scene = scene.with_dest(&format!("{table} ('A', 1), ('é', 3)"));
        scene.archive("--where 1=1").exits(3).left(&["k=a conflict k", "k=e conflict k"]);
        scene.holds("a|1 e|3", "A|1 b|2 é|3");
    }

    fn its_own_table_follows_widened_columns(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(2) CHARSET latin1, d DECIMAL(4,1), e ENUM('a'), at DATETIME,
                             n INT, f FLOAT);
             INSERT INTO t VALUES (1, 'é', 1.5, 'a', '2020-01-01', 1, 0.1)",
        );
        scene.archive("--where 1=1 --keep-source").exits(0);
        scene.source.execute(
            "ALTER TABLE t MODIFY id BIGINT, MODIFY s TEXT CHARSET utf8mb4, MODIFY d DECIMAL(9,3), MODIFY e ENUM('b', 'a'),
                           MODIFY at DATETIME(6), MODIFY n BIGINT UNSIGNED, MODIFY f DOUBLE;
             INSERT INTO t VALUES (5000000000, '中😀中', 12345.678, 'b', '2020-01-01 00:00:00.000001', 18446744073709551615, 0.1)",
        );
        scene.round_trip("");
    }

    fn an_engine_that_does_not_keep_rows_is_refused(ends: Ends) {
        for engine in ["MEMORY", "MyISAM"] {
            let scene = ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS}) ENGINE={engine}"));
            scene.refuses(DUE, &format!("uses the {engine} engine"));
        }
    }

    fn a_trigger_that_alters_the_copy_is_caught_by_the_read_back(ends: Ends) {
        let trigger = "CREATE TRIGGER up BEFORE INSERT ON t FOR EACH ROW SET NEW.v = REPLACE(NEW.v, 'a', 'A')";
        let scene = with_archive(ends, COLUMNS, trigger);
        scene.archive("--where due=1 --allow-triggers").exits(3).left(&["id=1 altered v"]);
        scene.holds("1|1|a 3|0|c", "2|1|b");
    }

    scenarios!([mariadb, mysql84]: [
        a_value_that_does_not_fit_stays_and_leaves_no_damaged_copy,
        a_key_that_the_dest_would_fold_or_cut_is_refused,
        a_key_that_the_dest_spells_otherwise_is_a_conflict,
        its_own_table_follows_widened_columns,
        an_engine_that_does_not_keep_rows_is_refused,
        a_trigger_that_alters_the_copy_is_caught_by_the_read_back,
    ]);
}

#[test]
fn mysql84_a_dest_that_stops_keeping_rows_in_mid_run_is_refused() {
    for engine in ["BLACKHOLE", "MEMORY"] {
        let (scene, cause) = (with_archive(Ends::mysql84(), COLUMNS, "SELECT 1"), format!("uses the {engine} engine"));
        let run = scene.held_at("journaled", "archive", DUE);
        scene.dest.execute(&format!("ALTER TABLE t ENGINE={engine}"));
        scene.finish(run, "journaled").exits(1).says(&cause).moved(0);
        scene.refuses(DUE, &cause);
        assert_eq!(scene.source.count("t"), 3);
    }
}

/// No TiDB can be run here, so a trigger answers with its error numbers.
#[test]
fn mariadb_tidbs_conflicts_are_retried_and_a_row_over_its_limit_stays() {
    let signal =
        |when: &str, number: u32| format!("IF {when} THEN SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {number}; END IF;");
    let conflicts: String = (1..)
        .zip([8002, 8022, 8028, 9007, 1213])
        .map(|(try_, number)| signal(&format!("@try = {try_}"), number))
        .collect();
    let trigger = format!(
        "CREATE SEQUENCE tries NOCACHE; CREATE TRIGGER tidb BEFORE INSERT ON t FOR EACH ROW
         BEGIN SET @try = NEXTVAL(tries); {conflicts} {} END",
        signal("NEW.id = 2", 8025)
    );
    let scene = with_archive(Ends::mariadb(), COLUMNS, &trigger);
    scene.archive("--where due=1 --allow-triggers").exits(3).says("error 9007").left(&["id=2 rejected"]);
    scene.holds("2|1|b 3|0|c", "1|1|a");
}
