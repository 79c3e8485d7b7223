//! Keys of an id and a time, which are locked and deleted by runs of ids.

use mysql::prelude::Queryable;

use crate::scene::{DUE, Ends, Report, Scene, numbers};
use crate::support::{PrivateServer, Server, wait_until};

const BY_MONTH: &str = "PARTITION BY RANGE COLUMNS (made)
    (PARTITION `jan,uary` VALUES LESS THAN ('2019-01-01'), PARTITION `o``ld` VALUES LESS THAN ('2020-02-01'),
     PARTITION live VALUES LESS THAN (MAXVALUE))";

/// The ids 1 to 90, which one batch takes, a minute apart from `first`.
fn table(time: &str, layout: &str, first: &str) -> String {
    format!(
        "CREATE TABLE t (id INT, made {time} NOT NULL, due INT, owner INT, PRIMARY KEY (id, made), KEY (owner)) {layout};
         INSERT INTO t SELECT n, '{first}' + INTERVAL n MINUTE, 1, n FROM {}",
        numbers(90)
    )
}

fn by_month(ends: Ends) -> Scene {
    ends.scene(&table("DATETIME", BY_MONTH, "2020-01-10"))
}

fn every_layout_moves_and_comes_back(ends: Ends) {
    let by_instant = "PARTITION BY RANGE (UNIX_TIMESTAMP(made))
        (PARTITION a VALUES LESS THAN (1580515200), PARTITION b VALUES LESS THAN MAXVALUE)";
    let nested = "PARTITION BY RANGE (TO_DAYS(made)) SUBPARTITION BY HASH (YEAR(made)) SUBPARTITIONS 2
        (PARTITION a VALUES LESS THAN MAXVALUE)";
    for (time, layout, first) in [
        ("DATETIME", "", "2020-01-10"),
        ("DATETIME", BY_MONTH, "2018-01-10"),
        ("DATETIME", BY_MONTH, "2020-01-10"),
        ("DATETIME", BY_MONTH, "2020-01-31 23:00:00"),
        ("TIMESTAMP", by_instant, "2020-01-10"),
        ("DATETIME", "PARTITION BY HASH (id) PARTITIONS 3", "2020-01-10"),
        ("DATETIME", nested, "2020-01-10"),
    ] {
        let scene = ends.scene(&(table(time, layout, first) + "; UPDATE t SET due = 0 WHERE id IN (40, 43, 90)"));
        let before = scene.source.exact("t");
        scene.archive(DUE).exits(0).moved(87);
        assert_eq!(scene.source.rows("SELECT id FROM t ORDER BY id"), ["40", "43", "90"], "{layout}");
        scene.restore("--where 1=1").exits(0).moved(87);
        assert_eq!(scene.source.exact("t"), before, "{layout}");
    }
}

fn another_row_with_one_of_the_ids_stays(ends: Ends) {
    for stage in ["verified", "locked"] {
        let scene = by_month(ends);
        let run = scene.held_at(stage, "archive", DUE);
        scene.source.execute("INSERT INTO t VALUES (50, '2020-01-09', 0, 0), (50, '2020-03-01', 0, 0)");
        scene.finish(run, stage).exits(0).moved(90).left(&[]);
        assert_eq!(scene.source.table("t"), "50|2020-01-09 00:00:00|0|0 50|2020-03-01 00:00:00|0|0", "{stage}");
    }
}

fn a_row_whose_time_has_changed_is_not_taken_for_its_copy(ends: Ends) {
    let scene = by_month(ends);
    let run = scene.held_at("verified", "archive", DUE);
    scene.source.execute("UPDATE t SET made = '2020-01-20', due = 0 WHERE id = 50");
    scene.finish(run, "verified").moved(89);
    assert_eq!(scene.source.table("t"), "50|2020-01-20 00:00:00|0|50");
}

fn only_the_rows_of_the_batch_are_locked(ends: Ends) {
    let scene = by_month(ends);
    scene.source.execute("UPDATE t SET due = 0 WHERE id IN (1, 40, 90)");
    let _holder = scene.transaction("UPDATE t SET owner = 0 WHERE owner = 90");
    let run = scene.held_at("marked", "archive", DUE);
    let mut application = scene.source.database().connect();
    for id in [1, 40] {
        application.query_drop(format!("SELECT * FROM t WHERE owner = {id} FOR UPDATE NOWAIT")).unwrap();
    }
    scene.finish(run, "marked").exits(0).moved(87).left(&[]);
}

/// A DELETE that waited for the new row would close a deadlock.
fn a_transaction_with_a_new_row_among_the_ids_is_never_a_deadlocks_victim(ends: Ends) {
    for index in ["", "; ALTER TABLE t DROP KEY owner"] {
        let scene = ends.scene(&(table("DATETIME", BY_MONTH, "2020-01-10") + index));
        let run = scene.held_at("locked", "archive", DUE);
        let mut application = scene.transaction("INSERT INTO t VALUES (50, '2020-01-09', 0, 0)");
        let waiting = format!(
            "information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_mysql_thread_id = {}",
            application.connection_id()
        );
        let write = std::thread::spawn(move || {
            application.query_drop("UPDATE t SET owner = 0 WHERE id = 10 AND made = '2020-01-10 00:10:00'")?;
            application.query_drop("COMMIT")
        });
        // The server refreshes this view only once it has gone unread for a while.
        wait_until("the write to wait", || {
            std::thread::sleep(std::time::Duration::from_millis(150));
            scene.source.count(&waiting) == 1
        });
        scene.finish(run, "locked").exits(0).moved(90);
        write.join().unwrap().unwrap();
        assert_eq!(scene.source.table("t"), "50|2020-01-09 00:00:00|0|0");
    }
}

scenarios!([mariadb, mysql84]: [
    a_transaction_with_a_new_row_among_the_ids_is_never_a_deadlocks_victim,
    every_layout_moves_and_comes_back,
    another_row_with_one_of_the_ids_stays,
    a_row_whose_time_has_changed_is_not_taken_for_its_copy,
    only_the_rows_of_the_batch_are_locked,
]);

#[test]
fn mysql84_the_locks_name_the_partition_and_a_run() {
    let scene = by_month(Ends::mysql84());
    scene.archive(DUE).exits(0).moved(90);
    let locks = scene.source.rows(
        "SELECT digest_text FROM performance_schema.events_statements_summary_by_digest
         WHERE digest_text LIKE CONCAT('%`', DATABASE(), '` . `t` PARTITION %BETWEEN%FOR UPDATE SKIP LOCKED')",
    );
    assert_eq!(locks.len(), 1, "{locks:?}");
}

#[test]
fn mariadb_a_binlog_of_statements_gets_exact_keys_and_a_mixed_one_rows() {
    for (format, expected) in [("STATEMENT", "(1,'2020-01-10 00:01:00')"), ("MIXED", "Delete_rows")] {
        let source = PrivateServer::start("mariadb", &["--log-bin=log", &format!("--binlog-format={format}")], &[]);
        let scene = by_month(Ends(Some([source.server, Server::dest()])));
        scene.archive(DUE).exits(0).moved(90);
        let events = scene.source.rows("SHOW BINLOG EVENTS");
        let is_replayed = |event: &&String| event.contains("|Query|") && event.contains("BETWEEN");
        assert!(events.concat().contains(expected) && !events.iter().any(|event| is_replayed(&event)), "{events:?}");
    }
}
