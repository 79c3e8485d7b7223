//! A filter means what it does under the server's own SQL mode.

use crate::scene::{Ends, Report, numbers};

scenarios!(crate::scene::Ends, [mariadb, mysql84]: [
    text_that_makes_no_date_in_the_client_makes_none_in_a_filter,
    odd_dates_in_a_key_move_under_a_filter,
]);

const ANY_DATE: &str = "SET sql_mode = 'ALLOW_INVALID_DATES';";

fn text_that_makes_no_date_in_the_client_makes_none_in_a_filter(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT, at DATETIME, v VARCHAR(10), PRIMARY KEY (id, at)); {ANY_DATE}
         INSERT INTO t VALUES (1, 0, '0000-00-00'), (2, '2020-02-31', '2020-02-31'), (3, '2020-00-00', '2020-01-00')"
    ));
    let mut filters = vec!["id = 2 AND v <> '0000-00-00' AND date(v) IS NOT NULL"];
    // MariaDB's client takes more.
    if !scene.source.database().server.is_mariadb() {
        filters.extend([
            "date(v) < '2021-01-01'",
            "str_to_date('2020-01-00', '%Y-%m-%d') IS NOT NULL",
            "cast(v AS date) < '2021-01-01'",
            "str_to_date(v, '%Y-%m-%d') < now()",
        ]);
    }
    for filter in filters {
        scene.home.run(&scene.line("purge", &format!("--where \"{filter}\"")));
        assert_eq!(scene.source.count("t"), 3, "{filter}");
    }
}

fn odd_dates_in_a_key_move_under_a_filter(ends: Ends) {
    let dates = ["0000-00-00", "0000-00-01", "2019-12-31", "2020-00-00", "2020-02-00", "2020-02-29", "2020-02-31"];
    let days = dates.map(|date| format!("SELECT '{date}' AS day")).join(" UNION ALL ");
    for (kind, time) in [("DATE", ""), ("DATETIME", ""), ("DATETIME(3)", " 01:00:00.5")] {
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT, at {kind}, v INT, stamp TIMESTAMP NULL, PRIMARY KEY (at, id)); {ANY_DATE}
             INSERT INTO t SELECT n, concat(day, '{time}'), n % 2, 0 FROM {}, ({days}) days",
            numbers(4)
        ));
        scene.archive("--where 'v = 1' --batch-rows 3").exits(0).moved(14);
        scene.restore("--where 'v + 0 = 1' --batch-rows 5").exits(0).moved(14);
        scene.archive("--where 'v = 0' --column at --older-than 1d").exits(0).moved(if time.is_empty() {
            12
        } else {
            14
        });
        scene.restore("--where \"at = '2020-02-31' OR at > '2020-02-31' OR at < '0000-00-00'\"").exits(0).moved(2);
    }
}

#[test]
fn mariadb_filter_follows_rounding_and_refuses_what_oracle_mode_would_change() {
    let private = crate::support::PrivateServer::start("mariadb", &["--sql-mode=TIME_ROUND_FRACTIONAL"], &[]);
    let scene = Ends(Some([private.server; 2])).scene(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(3), v VARCHAR(3)); INSERT INTO t VALUES (1, '2020-01-01 23:59:59.7', 'a')",
    );
    scene.archive("--where \"cast(at AS datetime) < '2020-01-02'\"").exits(0).moved(0);
    private.server.execute("SET GLOBAL sql_mode = 'ORACLE'");
    scene.refuses("--where \"replace(v, 'y', NULL) IS NULL\"", "oracle_schema.replace()");
    scene.refuses("--where 'v || NULL IS NULL'", "oracle_schema.concat()");
    scene.archive("--where \"oracle_schema.replace(v, 'y', NULL) = 'a'\"").exits(0).moved(1);
}

#[test]
fn mysql84_makes_no_date_of_a_number_that_the_clock_or_a_subquery_gives() {
    let scene = Ends::mysql84().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, day DATE, y YEAR, n INT); CREATE TABLE settings (n INT, hour TIME);
         INSERT INTO t VALUES (1, '2020-01-01', '2020-01-01', 2020, 20200101); INSERT INTO settings VALUES (20210101, '12:00')",
    );
    for filter in [
        "at < curdate() - 1",
        "id = 0 OR (curdate() + 0 > t.at)",
        "at BETWEEN '2001-01-01' AND (SELECT n FROM settings)",
        "at < (SELECT hour FROM settings)",
        "y < (SELECT n % 100 + 20 FROM settings)",
    ] {
        scene.refuses(&format!("--where \"{filter}\""), "may or may not take for a date");
    }
    let plain = "at < curdate() - INTERVAL 1 DAY AND at < 20210101 AND day < (SELECT n FROM settings) \
        AND y < year(now()) - 1 AND n < curdate() + 0 AND to_days(at) < to_days(now()) - 1 AND to_days(now()) > to_days(at)";
    scene.archive(&format!("--where '{plain}'")).exits(0).moved(1);
}
