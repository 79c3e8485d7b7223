//! Values that other tools damage, and what counts as old.

use crate::scene::{DUE, Ends, Report, numbers};

fn text_keeps_its_bytes_in_any_character_set(ends: Ends) {
    let scene = ends.scene(
        r#"CREATE TABLE t (id INT PRIMARY KEY, u VARCHAR(30) CHARSET utf8mb4, l VARCHAR(9), g VARCHAR(9) CHARSET gbk,
                           w TEXT CHARSET utf16, b BLOB, e ENUM('é', 'it''s', '1', '0'), s SET('é', 'x')) CHARSET latin1;
           INSERT INTO t VALUES (1, 'é中😀', _latin1 X'E981FF', _gbk X'D6D0955C', '😀\\', X'00FF80', 'é', 'é,x'),
                                (2, 'hello\n', 'a\tb', '\\', '', '', 'it''s', ''),
                                (3, '\\N ''q'' "d" \0 \Z %', '', ' ', NULL, NULL, '0', NULL),
                                (4, NULL, 'NULL', NULL, ' ', '\\', '1', 'x'),
                                (5, '', NULL, '', '\0', X'27', 'no such label', 'x')"#,
    );
    scene.round_trip("");
}

fn numbers_keep_their_bits(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id BIGINT UNSIGNED PRIMARY KEY, f FLOAT, d DOUBLE, r FLOAT(9,2), x DECIMAL(65,30), b BIT(64),
                         z INT(6) ZEROFILL, y YEAR);
         INSERT INTO t VALUES (1, 1234567.875, 0.1e0 + 0.2e0, 1234567.89, 0.000000000000000000000000000001, ~0, 7, 0),
                              (2, 16777216, 1.7976931348623157e308, 0.1, -99999999999999999999999999999999999.5, 0, 0, 2155),
                              (3, 3.4028234e38, 5e-324, -0.01, 100, 256, 1234567, 1901),
                              (18446744073709551615, 1e-45, -2.2250738585072014e-308, NULL, 0, NULL, NULL, NULL)",
    );
    scene.round_trip("");
}

fn odd_dates_and_instants_stay_what_they_are(ends: Ends) {
    let scene = ends.scene(
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE t (id INT PRIMARY KEY, d DATE, dt DATETIME(6), ts TIMESTAMP(6) NULL, tm TIME(2),
                         touched TIMESTAMP NOT NULL DEFAULT '2001-01-01 00:00:00' ON UPDATE CURRENT_TIMESTAMP);
         INSERT INTO t VALUES (1, '0000-00-00', '0000-00-00', '0000-00-00', '-838:59:59', '0000-00-00'),
                              (2, '2020-00-15', '2020-02-31 10:00:00.5', '1970-01-01 00:00:01', '00:00:00', DEFAULT),
                              (3, '9999-12-31', '0001-01-01', '2038-01-19 03:14:07.999999', '-00:00:00.10', DEFAULT),
                              (4, NULL, NULL, NULL, NULL, '2023-11-05 06:30:00')",
    );
    scene.round_trip("");
}

fn times_in_whole_seconds_keep_their_century(ends: Ends) {
    let scene = ends.scene(
        "SET sql_mode = 'ALLOW_INVALID_DATES';
         CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, exact DATETIME(6));
         INSERT INTO t (id, at) VALUES (1, '0000-00-00 00:00:01'), (2, '0000-01-01 10:00:00'), (3, '0069-12-31 23:59:59'),
            (4, '0999-12-31 23:59:59'), (5, '1000-00-00 00:00:01'), (6, '1001-00-00 00:00:01'), (7, '2020-02-31 10:00:00'),
            (8, '2020-00-15 01:02:03'), (9, '2020-03-00 01:02:03'), (10, '9999-12-31 23:59:59');
         UPDATE t SET exact = at",
    );
    scene.round_trip("");
}

fn generated_and_invisible_columns_and_id_zero_travel(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, a INT, twice INT AS (a * 2) VIRTUAL,
                         next INT AS (a + 1) STORED, place POINT,
                         hidden INT DEFAULT 1 /*!80023 INVISIBLE */ /*M! INVISIBLE */);
         INSERT INTO t (id, a, hidden, place) VALUES (0, 5, 77, POINT(1.5, 2)), (1, NULL, NULL, NULL), (9, 1, 3, NULL)",
    );
    if !scene.source.database().server.is_mysql57() {
        return scene.round_trip("");
    }
    let before = scene.source.exact("t");
    scene.archive("--where 1=1").exits(3).moved(2).left(&["id=9 highest_id"]);
    scene.restore("--where 1=1").exits(0).moved(2);
    assert_eq!(scene.source.exact("t"), before);
}

fn odd_names_are_only_names(ends: Ends) {
    let mut scene = ends.scene(
        "CREATE TABLE `o'dd ``表\"; --` (`select` INT PRIMARY KEY, `a``b` TEXT, `it's \\ 列?` INT, `/*` INT COMMENT 'x\n) y');
         INSERT INTO `o'dd ``表\"; --` VALUES (1, 'a', 2, 3)",
    );
    scene.table = "o'dd `表\"; --".to_owned();
    scene.round_trip("");
}

scenarios!([mariadb, mysql84, mysql84_to_mariadb, mariadb_to_mysql84]: [
    text_keeps_its_bytes_in_any_character_set,
    numbers_keep_their_bits,
    odd_dates_and_instants_stay_what_they_are,
    times_in_whole_seconds_keep_their_century,
    generated_and_invisible_columns_and_id_zero_travel,
    odd_names_are_only_names,
]);

#[test]
fn mysql84_json_moves_as_text_and_comes_back_as_the_same_document() {
    let table = r#"CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, '{"a": 9088544342.689999}'),
        (2, JSON_OBJECT('price', 1.10, 'é', 'x\\"y')), (3, 'null'), (4, NULL), (5, '[18446744073709551615, 1e300]')"#;
    let scene = Ends::mysql84().scene(table);
    let before = scene.source.table("t");
    scene.archive("--where 1=1").exits(0).moved(5);
    scene.holds("", &before);
    scene.restore("--where 1=1").exits(0).moved(5);
    assert_eq!(scene.source.table("t WHERE id > 2"), "3|null 4|NULL 5|[18446744073709551615, 1e300]");

    let scene = Ends::mysql84().scene(table).with_dest("CREATE TABLE t (id INT PRIMARY KEY, j JSON)");
    scene.source.execute("INSERT INTO t VALUES (6, JSON_ARRAY(0.12345678901234567890123))");
    scene.archive("--where 1=1").exits(0).moved(6);

    let scene = Ends::mysql84()
        .scene("CREATE TABLE t (id INT PRIMARY KEY, j TEXT); INSERT INTO t VALUES (1, '[1.00000000000000001e-200]')")
        .with_dest("CREATE TABLE t (id INT PRIMARY KEY, j JSON)");
    scene.archive("--where 1=1").exits(3).left(&["id=1 altered j"]);
}

#[test]
fn mysql84_json_keeps_every_digit() {
    let scene = Ends::mysql84().scene(&format!(
        r#"CREATE TABLE t (id INT PRIMARY KEY, j JSON);
         INSERT INTO t SELECT n, JSON_OBJECT('', RAND(n) * POW(10, n % 60 - 30), 'it''s \\ é', JSON_ARRAY(TRUE, NULL, 'a\\"', JSON_ARRAY(),
             -CAST(82461580478 + n * 0.003331 AS DECIMAL(18, 6)) - 0.0000001), 'short', ROUND(RAND(n) * 1000, n % 12)) FROM {};
         INSERT INTO t VALUES (301, CAST(99999999999999.99 AS JSON)), (302, JSON_ARRAY(12345678901234567.0, 123456789012345678901234)),
             (303, JSON_ARRAY(REPEAT('x', 600000), 405.40353712197725e0))"#,
        numbers(300)
    ));
    let documents = || scene.source.rows("SELECT id, IF(id = 303, MD5(j), j) FROM t ORDER BY id");
    let before = documents();
    scene.archive("--where 1=1").exits(0);
    scene.restore("--where 1=1").exits(0).moved(303);
    documents().iter().zip(before).for_each(|(now, then)| assert_eq!(*now, then));
}

#[test]
fn mysql84_negative_zero_keeps_its_sign() {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, f FLOAT, d DOUBLE); INSERT INTO t VALUES (1, -0e0, -0e0)";
    Ends::mysql84().scene(table).round_trip("");
}

#[test]
fn mariadb_big_rows_move_in_small_batches_and_one_too_big_for_the_dest_stays() {
    let scene = Ends::mariadb().scene(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, b LONGBLOB);
         INSERT INTO t SELECT n, REPEAT(CHAR(n), IF(n = 5, 20, 1) * 1048576) FROM {}",
        numbers(12)
    ));
    let digests = "SELECT id, SHA2(b, 256) FROM t WHERE id <> 5";
    let before = scene.source.rows(digests);
    let run = scene.held_at("verified", "archive", "--where id<5");
    assert!(scene.dest.count("t WHERE id < 4") == 3 && scene.source.count("t") == 12);
    let run = scene.advance(run, "verified", "deleted");
    assert_eq!(scene.source.count("t"), 9, "a batch holds about 3 MiB");
    scene.finish(run, "deleted").exits(0);
    scene.archive("--where 1=1").exits(3).says("max_allowed_packet").left(&["id=5 rejected"]);
    assert_eq!(scene.source.rows("SELECT id, LENGTH(b) FROM t"), ["5|20971520"]);
    assert_eq!(scene.dest.rows(digests), before);
}

#[test]
fn mysql84_a_value_over_16_mib_moves_where_the_dest_takes_it() {
    let scene = Ends::mysql84().scene(
        "CREATE TABLE t (b LONGTEXT, id INT PRIMARY KEY); INSERT INTO t VALUES (REPEAT('é\\\\', 6000000), 1), ('x', 2)",
    );
    let digests = "SELECT id, SHA2(b, 256) FROM t";
    let before = scene.source.rows(digests);
    scene.archive("--where 1=1").exits(0).moved(2);
    assert_eq!(scene.dest.rows(digests), before);
}

mod ages {
    use super::*;

    fn a_column_that_is_no_date_needs_its_format(ends: Ends) {
        let (now, day) = (jiff::Timestamp::now(), jiff::SignedDuration::from_hours(24));
        let row = |id: u32, at: jiff::Timestamp| {
            format!(
                "({id}, {}, {}, {}, '{}')",
                at.as_second(),
                at.as_millisecond(),
                at.strftime("%Y%m%d"),
                at.strftime("%F %T")
            )
        };
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, seconds INT, milliseconds BIGINT, yyyymmdd INT, text VARCHAR(19));
             INSERT INTO t VALUES {}, {}, (3, 0, 0, 0, ''), (4, NULL, NULL, NULL, NULL)",
            row(1, now - day * 72),
            row(2, now - day * 68)
        ));
        scene.refuses("--column seconds --older-than 70d", "--column-format");
        scene
            .refuses("--column seconds --older-than 70d --column-format milliseconds", "is not a date as milliseconds");
        scene.refuses("--column milliseconds --older-than 70d --column-format seconds", "is not a date as seconds");
        for format in ["seconds", "milliseconds", "yyyymmdd", "text"] {
            scene
                .archive(&format!("--column {format} --older-than 70d --column-format {format} --keep-source"))
                .exits(0)
                .moved(1);
            assert_eq!(scene.dest.rows("SELECT id FROM t"), ["1"]);
        }
    }

    scenarios!([mariadb, mysql84, postgres, sqlite]: [a_column_that_is_no_date_needs_its_format]);
}

mod dates {
    use super::*;

    fn null_and_zero_dates_are_not_old(ends: Ends) {
        for kind in ["DATE", "DATETIME(3)", "TIMESTAMP"] {
            let scene = ends.scene(&format!(
                "CREATE TABLE t (id INT PRIMARY KEY, at {kind} NULL, KEY (at)); INSERT INTO t VALUES
                 (1, NOW() - INTERVAL 72 DAY), (2, NOW() - INTERVAL 68 DAY), (3, '0000-00-00'), (4, NULL), (5, '1999-01-01')"
            ));
            scene.archive("--column at --older-than 100y").exits(0).moved(0);
            scene.archive("--column at --older-than 70d --where id<5").exits(0).moved(1);
            scene.archive("--column at --older-than 70d").exits(0).moved(1);
            assert_eq!(scene.dest.rows("SELECT id FROM t"), ["1", "5"]);
        }
    }

    scenarios!([mariadb, mysql84]: [null_and_zero_dates_are_not_old]);
}

#[test]
fn mariadb_a_year_of_two_digits_is_refused_at_either_end_until_it_has_four() {
    let table = |year: &str| format!("CREATE TABLE t (id INT, y {year} NOT NULL, due INT, PRIMARY KEY (id, y))");
    let rows = "INSERT INTO t VALUES (1, 1950, 1), (1, 1998, 1), (1, 2001, 1), (1, 2080, 1)";
    let cause = "has the YEAR(2) column y";
    Ends::mariadb().scene(&format!("{}; {rows}", table("YEAR"))).with_dest(&table("YEAR(2)")).refuses(DUE, cause);

    let scene = Ends::mariadb().scene(&format!("{}; {rows}", table("YEAR(2)")));
    scene.refuses(DUE, cause);
    scene.home.run(&scene.line("purge", DUE)).exits(1).says(cause);
    scene.source.execute("ALTER TABLE t MODIFY y YEAR NOT NULL");
    scene.archive(DUE).exits(0);
    scene.holds("", "1|1950|1 1|1998|1 1|2001|1 1|2080|1");
}
