//! How many rows a move makes production read, by the server's own count.

use crate::scene::{Ends, Report, Scene, numbers};

const OLD: &str = "--column at --older-than 70d";

fn rows_read(scene: &Scene) -> u64 {
    let sql = match scene.source.database().server.is_mariadb() {
        true => {
            "SELECT IFNULL(SUM(rows_read), 0) FROM information_schema.table_statistics WHERE table_schema = DATABASE()"
        }
        false => {
            "SELECT IFNULL(SUM(count_fetch), 0) FROM performance_schema.table_io_waits_summary_by_table WHERE object_schema = DATABASE()"
        }
    };
    scene.source.rows(sql)[0].parse().unwrap()
}

/// The rows that an archive reads to move `rows`.
#[track_caller]
fn cost(scene: &Scene, flags: &str, rows: u64) -> u64 {
    let before = rows_read(scene);
    scene.archive(flags).exits(0).moved(rows);
    let read = rows_read(scene) - before;
    println!("{flags}: {read} rows read to move {rows}");
    read
}

#[test]
fn mariadb_rows_read_follow_the_rows_due_in_a_table_of_a_million() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, v INT, KEY (at)); SET unique_checks = 0, foreign_key_checks = 0;
         INSERT INTO t SELECT seq, NOW() - INTERVAL (1000000 - seq) SECOND, 0 FROM seq_1_to_1000000",
    );
    for flags in [OLD, "--where 'at < NOW() - INTERVAL 70 DAY'"] {
        assert!(cost(&scene, flags, 0) < 100);
    }
    scene.source.execute("UPDATE t SET at = at - INTERVAL 1 YEAR WHERE id <= 150");
    assert!((150..150 * 8).contains(&cost(&scene, OLD, 150)));
    scene
        .source
        .execute("UPDATE t SET at = '2001-01-01' + INTERVAL CRC32(id) % 9999 HOUR WHERE id % 100 = 0 AND id > 150");
    assert!((9999..9999 * 6).contains(&cost(&scene, OLD, 9999)));
}

#[test]
fn mariadb_a_partitioned_table_is_not_sorted_for_each_batch() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT, at DATETIME, v INT, PRIMARY KEY (id, at), KEY (at)) PARTITION BY HASH (id) PARTITIONS 3;
         INSERT INTO t SELECT seq, IF(seq > 20000, NOW(), '2020-01-01' + INTERVAL CRC32(seq) % 3000 MINUTE), 0 FROM seq_1_to_21000",
    );
    assert!(cost(&scene, &format!("{OLD} --batch-rows 200"), 20_000) < 20_000 * 12);
}

#[test]
fn mariadb_the_last_batch_of_a_big_tenant_reads_no_more_than_the_first() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (tenant INT, id INT, due INT, PRIMARY KEY (tenant, id));
         INSERT INTO t SELECT 1, seq, seq % 100 = 0 FROM seq_1_to_100000",
    );
    // Were each of the 100 batches to start at the tenant's first row, they would read five million.
    assert!((100_000..350_000).contains(&cost(&scene, "--where due=1 --batch-rows 10", 1000)));
}

#[test]
fn mariadb_without_an_index_the_plan_names_one_and_each_statement_is_bounded() {
    let mut scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME);
         INSERT INTO t SELECT seq, IF(seq IN (1, 99999), '2001-01-01', NOW()) FROM seq_1_to_100000",
    );
    scene.archive(&format!("{OLD} --dry-run")).exits(0).says("ADD INDEX (`at`)");
    let account = scene.limit_account(0, "SELECT, DELETE");
    scene.source.execute(
        "SET GLOBAL log_output = 'TABLE', GLOBAL slow_query_log = 1, GLOBAL min_examined_row_limit = 5000,
             GLOBAL long_query_time = 0",
    );
    scene.archive(OLD).exits(0).moved(2);
    scene.source.execute("SET GLOBAL slow_query_log = 0");
    let most =
        scene.source.rows(&format!("SELECT MAX(rows_examined) FROM mysql.slow_log WHERE user_host LIKE '{account}[%'"));
    assert!((5000..=10_001).contains(&most[0].parse().unwrap()), "{most:?}");
}

#[test]
fn mysql84_rows_read_follow_the_rows_due() {
    let scene = Ends::mysql84().scene(&format!(
        "CREATE TABLE t (tenant INT, id INT, at TIMESTAMP NULL, v INT, PRIMARY KEY (tenant, id), KEY (at));
         INSERT INTO t SELECT n % 3, n, IF(n % 20 = 0, '2001-01-01', NOW()), 0 FROM {}",
        numbers(20_000)
    ));
    for (rows, most) in [(1000, 8000), (0, 100)] {
        assert!((rows..most).contains(&cost(&scene, &format!("{OLD} --batch-rows 100 --where 'at < NOW()'"), rows)));
    }
}

fn statistics_that_call_the_table_empty_cause_no_scan(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME, v INT, KEY (at)) STATS_AUTO_RECALC = 0;
         INSERT INTO t SELECT n, IF(n <= 150, '2001-01-01', NOW()), 0 FROM {};
         UPDATE mysql.innodb_table_stats SET n_rows = 0 WHERE database_name = DATABASE(); FLUSH TABLES t",
        numbers(10_000)
    ));
    assert!((150..150 * 8).contains(&cost(&scene, OLD, 150)));
    assert!(cost(&scene, OLD, 0) < 100);
    scene.source.execute("ALTER TABLE t DROP v; UPDATE mysql.innodb_table_stats SET n_rows = 0 WHERE database_name = DATABASE(); FLUSH TABLES t");
    assert!((150..150 * 8).contains(&cost(&scene, "--where 'id <= 300'", 150)));
}

scenarios!([mariadb, mysql84]: [statistics_that_call_the_table_empty_cause_no_scan]);

fn text_that_only_sorts_among_old_days_is_not_old(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, day CHAR(10));
         INSERT INTO t SELECT n, CASE n WHEN 20 THEN '2020-12-26' WHEN 21 THEN '12/31/99' WHEN 22 THEN '15' ELSE '20200101' END FROM {}",
        numbers(40)
    ));
    scene.archive("--column day --column-format yyyymmdd --older-than 30d").exits(0).moved(37);
}

mod on_every_engine {
    use super::text_that_only_sorts_among_old_days_is_not_old;

    scenarios!([mariadb, mysql84, postgres, sqlite]: [text_that_only_sorts_among_old_days_is_not_old]);
}

#[test]
fn mariadb_and_mysql84_skip_from_one_leading_value_to_the_next() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let scene = ends.scene(&format!(
            "CREATE TABLE t (probe INT, tick INT, v INT, PRIMARY KEY (probe, tick));
             INSERT INTO t SELECT n % 200 * 3, (n - 1) DIV 200, 0 FROM {} ORDER BY 1, 2",
            numbers(200_000)
        ));
        for rows in [2200, 0] {
            assert!(cost(&scene, "--where 'tick < 11'", rows) < 22_000);
        }
    }
}
