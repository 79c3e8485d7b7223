//! A table computes its values, and its triggers run, in the application's zone and SQL mode.

use crate::changes::in_files;
use crate::scene::{Ends, Report, Scene};
use crate::support::{PrivateServer, Server};

const OLD: &str = "--column d --older-than 1y";
/// The first is on another day in UTC.
const ROWS: &str = "INSERT INTO t (id, d) VALUES (1, '2020-01-02 03:00'), (2, '2020-01-02 12:00'), (9, '2037-01-01')";

/// The scene's own sessions are in UTC.
fn as_application(scene: &Scene, sql: &str) -> Vec<String> {
    let mut session = scene.source.database().session();
    session.rows("SET time_zone = DEFAULT, sql_mode = DEFAULT");
    session.rows(sql)
}

fn filled(ends: Ends, table: &str, rows: &str) -> Scene {
    let scene = ends.scene(table);
    as_application(&scene, rows);
    scene
}

#[track_caller]
fn is_sound(scene: &Scene, table: &str) {
    let verdict = as_application(scene, &format!("CHECK TABLE {table}"));
    assert!(verdict.len() == 1 && verdict[0].ends_with("|OK"), "{verdict:?}");
}

fn local_days_stay_local(kind: &str, further: &[(&str, &str)]) {
    let east = PrivateServer::start(kind, &["--default-time-zone=+08:00"], &[]);
    let ends = Ends(Some([east.server, Server::dest()]));
    let columns = [
        ("day DATE AS (DATE(d)) VIRTUAL, KEY by_day (day)", "day"),
        ("day DATE AS (DATE(d)) STORED, KEY by_day (day)", "day"),
    ];
    for (column, day) in columns.iter().chain(further) {
        let table = format!("CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, KEY (d), {column})");
        for (scene, is_table) in [(filled(ends, &table, ROWS), true), (in_files(filled(ends, &table, ROWS)), false)] {
            scene.archive(OLD).exits(0).moved(2);
            is_sound(&scene, "t");
            assert!(!is_table || *day != "day" || scene.dest.count("t WHERE day = '2020-01-02'") == 2);
            scene.restore_run(1, "").exits(0).moved(2);
            let found = format!("SELECT id, d FROM t FORCE INDEX (by_day) WHERE {day} = '2020-01-02' ORDER BY id");
            assert_eq!(as_application(&scene, &found), ["1|2020-01-02 03:00:00", "2|2020-01-02 12:00:00"]);
            scene.home.run(&scene.line("purge", OLD)).exits(0).moved(2);
            is_sound(&scene, "t");
        }
    }

    let table = "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, day DATE AS (DATE(d)) VIRTUAL, KEY (day))";
    let hours = Vec::from_iter((0..1200).map(|hour| format!("({hour}, '2020-01-01' + INTERVAL {hour} HOUR)")));
    let scene = filled(ends, table, &format!("INSERT INTO t (id, d) VALUES {}", hours.join(", ")));
    scene.archive("--column day --older-than 1y --dest-per month").exits(0).moved(1200);
    assert_eq!([scene.dest.count("t_202001"), scene.source.count("t")], [31 * 24, 0]);

    let own = "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, day DATE AS (DATE(d)) VIRTUAL, KEY (day))";
    let scene = filled(Ends(Some([east.server; 2])), own, ROWS).with_dest(own);
    scene.archive(OLD).exits(0).moved(2);
    scene.home.run(&format!("verify {} --table t", scene.urls[1])).exits(0);
    scene.restore_run(1, "").exits(0).moved(2);

    let family = "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL); CREATE TABLE days (day DATE);
        CREATE TABLE c (id INT PRIMARY KEY, t INT, at TIMESTAMP NULL, day DATE AS (DATE(at)) VIRTUAL, KEY (day), FOREIGN KEY (t) REFERENCES t (id))";
    let scene = filled(ends, family, ROWS);
    as_application(&scene, "INSERT INTO c (id, t, at) VALUES (1, 1, '2020-01-02 03:00')");
    scene.archive(&format!("{OLD} --with-children")).exits(0).moved(3);
    is_sound(&scene, "c");

    let counted = "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL); CREATE TABLE days (day DATE);
        CREATE TRIGGER gone AFTER DELETE ON t FOR EACH ROW INSERT INTO days VALUES (DATE(OLD.d))";
    let scene = filled(ends, counted, ROWS);
    scene.archive(&format!("{OLD} --allow-triggers")).exits(0).moved(2);
    assert_eq!(scene.source.rows("SELECT day FROM days"), ["2020-01-02"; 2]);

    let plain = "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL)";
    for scene in [filled(ends, plain, ROWS), in_files(filled(ends, plain, ROWS))] {
        scene.archive(OLD).exits(0).moved(2);
        as_application(&scene, "SET sql_log_bin = 0; ALTER TABLE t ADD day DATE DEFAULT (DATE(d))");
        scene.restore_run(1, "").exits(0).moved(2);
        assert_eq!(scene.source.count("t WHERE day = '2020-01-02'"), 2);
    }

    let divided = "CREATE TABLE t (id INT, d TIMESTAMP NOT NULL, day DATE AS (DATE(d)) VIRTUAL, PRIMARY KEY (id, d))
        PARTITION BY RANGE (UNIX_TIMESTAMP(d)) (PARTITION old VALUES LESS THAN (1600000000),
        PARTITION live VALUES LESS THAN (2100000000), PARTITION later VALUES LESS THAN (2140000000))";
    let scene = filled(ends, divided, ROWS);
    let run = scene.archive(&format!("{OLD} --whole-partitions")).exits(0).moved(2);
    assert!(!run.err.contains("again") && scene.dest.count("t WHERE day = '2020-01-02'") == 2, "{}", run.err);
    scene.restore_run(1, "").exits(0).moved(2);
}

#[test]
fn mariadb_local_days_stay_local() {
    local_days_stay_local("mariadb", &[]);
}

#[test]
fn mysql84_local_days_stay_local() {
    local_days_stay_local("mysql", &[("KEY by_day ((DATE(d)))", "DATE(d)")]);
}

#[test]
fn mariadb_or_mysql84_dates_are_cast_by_the_applications_mode() {
    for kind in ["mariadb", "mysql"] {
        let lenient = PrivateServer::start(kind, &["--sql-mode=NO_ZERO_IN_DATE,NO_ZERO_DATE"], &[]);
        let scene = filled(
            Ends(Some([lenient.server, Server::dest()])),
            "CREATE TABLE t (id INT PRIMARY KEY, d DATE, s VARCHAR(20), g DATE AS (CAST(s AS DATE)) VIRTUAL, KEY by_g (g))",
            "INSERT INTO t (id, d, s) VALUES (1, '2020-01-01', '0000-00-00'), (2, '2020-01-01', '2020-02-31')",
        );
        scene.archive(OLD).exits(0).moved(2);
        is_sound(&scene, "t");
        assert_eq!(scene.dest.count("t WHERE g IS NULL"), 2);
        scene.restore_run(1, "").exits(0).moved(2);
        assert_eq!(as_application(&scene, "SELECT count(*) FROM t FORCE INDEX (by_g) WHERE g IS NULL"), ["2"]);
    }
}

#[test]
fn mariadb_or_mysql84_rows_of_a_repeated_hour_come_back() {
    for kind in ["mariadb", "mysql"] {
        let western = PrivateServer::start(kind, &[], &[("TZ", "EST5EDT,M3.2.0,M11.1.0")]);
        let scene = Ends(Some([western.server, Server::dest()]))
            .scene("CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, hour INT AS (HOUR(d)) STORED, z DATE)");
        scene.source.execute(
            "SET time_zone = '-04:00'; INSERT INTO t (id, d) VALUES (1, '2020-11-01 01:30');
             SET time_zone = '-05:00'; INSERT INTO t (id, d) VALUES (2, '2020-11-01 01:30'), (3, '2020-11-01 02:30');
             INSERT INTO t (id, d, z) VALUES (4, '2020-11-01 01:45', '0000-00-00')",
        );
        let rows = "SELECT id, UNIX_TIMESTAMP(d), hour, z FROM t ORDER BY id";
        let before = scene.source.rows(rows);
        scene.archive(OLD).exits(0).moved(4);
        scene.restore_run(1, "").exits(0).moved(4);
        assert_eq!(scene.source.rows(rows), before);

        let ends = Ends(Some([western.server, Server::dest()]));
        let repeated = "SET time_zone = '-05:00'; UPDATE t SET seen = '2020-11-01 01:30:00.5'";
        let seasons = filled(
            ends,
            "CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, seen TIMESTAMP(3) NULL, day DATE AS (DATE(d)) VIRTUAL)",
            &format!("INSERT INTO t (id, d) VALUES (1, '2020-07-02 00:30'); {repeated}"),
        );
        as_application(&seasons, "CREATE INDEX by_day ON t (day)");
        let stamped = filled(
            ends,
            "CREATE TABLE t (id INT PRIMARY KEY, d DATE, seen TIMESTAMP(3) NULL);
             CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW SET NEW.seen = now()",
            &format!("INSERT INTO t (id, d) VALUES (1, '2020-07-02'); {repeated}"),
        );
        for (scene, flags) in [(&seasons, ""), (&stamped, "--allow-triggers")] {
            scene.archive(OLD).exits(0).moved(1);
            scene.restore_run(1, flags).exits(0).moved(1);
            assert_eq!(scene.source.rows("SELECT UNIX_TIMESTAMP(seen) FROM t"), ["1604212200.500"]);
        }
        assert_eq!(as_application(&seasons, "SELECT id FROM t FORCE INDEX (by_day) WHERE day = '2020-07-02'"), ["1"]);
    }
}

#[test]
fn mariadb_generated_value_that_comes_out_otherwise_can_be_given_up() {
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, g INT AS (id + 1) VIRTUAL); INSERT INTO t (id) VALUES (1)";
    for scene in [Ends::mariadb().scene(sql), in_files(Ends::mariadb().scene(sql))] {
        scene.archive("--where id=1").exits(0);
        scene.source.execute("ALTER TABLE t MODIFY g INT AS (id + 2) VIRTUAL");
        scene.restore("--where id=1").exits(3).left(&["id=1 altered g"]);
        scene.restore("--where id=1 --drop-column g").exits(0).moved(1);
        assert_eq!(scene.source.table("t"), "1|3");
    }
}

#[test]
fn mariadb_mysql84_or_postgres_rows_from_before_a_generated_column_come_back() {
    for ends in [Ends::mariadb(), Ends::mysql84(), Ends::postgres()] {
        let scene = ends.scene("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
        scene.archive("--where id=1").exits(0);
        scene.source.execute("ALTER TABLE t ADD g INT GENERATED ALWAYS AS (id + 1) STORED");
        scene.archive("--where id=2").exits(0);
        scene.restore("--where id>0").exits(0).moved(2);
        assert_eq!(scene.source.table("t"), "1|2 2|3");
    }
}

#[test]
fn mariadb_generated_column_that_the_source_had_is_not_dropped_unasked() {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, total INT AS (id * 12) STORED)";
    let scene = Ends::mariadb().scene(&format!("{table}; INSERT INTO t (id) VALUES (1)")).with_dest(table);
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t CHANGE total amount INT");
    scene.restore("--where id=1").exits(3);
    assert_eq!(scene.dest.table("t"), "1|12");
}

#[test]
fn mysql84_settings_that_a_session_cannot_share_are_refused() {
    let options = ["--sql-mode=PAD_CHAR_TO_FULL_LENGTH", "--init-connect=SET time_zone = '+08:00'"];
    let odd = PrivateServer::start("mysql", &options, &[]);
    let scene = |column: &str| {
        let table =
            format!("CREATE TABLE t (id INT PRIMARY KEY, d TIMESTAMP NULL, a CHAR(5), n INT AS ({column}) VIRTUAL)");
        Ends(Some([odd.server, Server::dest()])).scene(&format!("{table}; {ROWS}"))
    };
    scene("char_length(a)").refuses(OLD, "PAD_CHAR_TO_FULL_LENGTH");
    scene("hour(d)").refuses(OLD, "init_connect");
    scene("id + 1").archive(OLD).exits(0).moved(2);
}

#[test]
fn postgres_table_goes_by_the_applications_zone() {
    let mut scene = Ends::postgres().scene(
        "SET TimeZone = 'Asia/Shanghai'; CREATE TABLE t (id INT PRIMARY KEY, d timestamptz, day DATE);
         CREATE FUNCTION day_of(timestamptz) RETURNS date IMMUTABLE LANGUAGE sql AS 'SELECT $1::date';
         ALTER TABLE t ADD local_day DATE GENERATED ALWAYS AS (day_of(d)) STORED;
         INSERT INTO t VALUES (1, '2020-01-02 03:00', '2020-01-02')",
    );
    let role = scene.source.database().name.clone();
    let password = crate::support::server::PASSWORD;
    scene.source.execute(&format!(
        "CREATE USER {role} SUPERUSER PASSWORD '{password}'; ALTER ROLE {role} SET TimeZone = 'Asia/Shanghai'"
    ));
    scene.urls[0] = scene.urls[0].replace("dba:", &format!("{role}:"));
    scene.archive(OLD).exits(0).moved(1);
    scene.restore_run(1, "").exits(0).moved(1);
    scene.archive(OLD).exits(0).moved(1);
    scene.source.execute("ALTER TABLE t DROP local_day, ADD CHECK (day = date(d))");
    scene.restore_run(3, "--drop-column local_day").exits(0).moved(1);
    assert_eq!(scene.source.count("t WHERE d = '2020-01-01 19:00+00'"), 1);
}

#[test]
fn mariadb_virtual_columns_warnings_are_not_the_filters() {
    let scene = Ends::mariadb().scene(
        "SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, code VARCHAR(9), n INT AS (CAST(code AS SIGNED)) VIRTUAL);
         INSERT INTO t (id, code) SELECT seq, 'n/a' FROM seq_1_to_200",
    );
    scene.archive("--where 'id > 100 AND code = 0'").exits(1).says("the server warns");
    scene.archive("--where 'id > 0 AND length(code) = 3'").exits(0).moved(200);
}
