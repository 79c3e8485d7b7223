//! When a batch and the application want the same locks, the batch is the one that gives up.

use mysql::prelude::Queryable;

use crate::scene::{Ends, Report, numbers};
use crate::support::wait_until;

/// The application locks an entry of a secondary index, and waits for the row that the batch holds. A DELETE that
/// then waited for that entry would close a deadlock, whose victim is the smaller transaction.
fn a_write_through_a_secondary_index_is_never_a_deadlocks_victim(ends: Ends) {
    for (index, condition) in [("KEY (owner)", "owner = 90"), ("UNIQUE KEY (owner, kind)", "owner = 90 AND kind = 1")] {
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, due INT, owner INT, kind INT, v INT, KEY (kind), {index});
             INSERT INTO t SELECT n, 1, n, 1, 0 FROM {}; ANALYZE TABLE t",
            numbers(100)
        ));
        let run = scene.held_at("locked", "archive", "--where due=1");
        let mut application = scene.source.database().connect();
        let waiting = format!(
            "information_schema.innodb_trx WHERE trx_state = 'LOCK WAIT' AND trx_mysql_thread_id = {}",
            application.connection_id()
        );
        let write = std::thread::spawn(move || {
            application
                .query_drop(format!("UPDATE t SET v = 7 WHERE {condition}"))
                .map(|()| application.affected_rows())
        });
        // The server refreshes this view only once it has gone unread for a while.
        wait_until("the write to wait", || {
            std::thread::sleep(std::time::Duration::from_millis(150));
            scene.source.count(&waiting) == 1
        });
        scene.finish(run, "locked").exits(0).moved(100);
        assert_eq!(write.join().unwrap().unwrap(), 1);
        assert_eq!(scene.dest.rows("SELECT id FROM t WHERE v = 7"), ["90"]);
    }
}

fn a_lock_on_a_row_with_an_equal_indexed_value_stops_nothing(ends: Ends) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, due INT, kind INT, code INT, name VARCHAR(20), v INT,
                         KEY (kind), UNIQUE KEY (code), KEY (name(2)), KEY (kind, id, due));
         INSERT INTO t SELECT n, n <> 50, 1, NULL, 'same', 0 FROM {}",
        numbers(100)
    ));
    let _holder = scene.transaction("DELETE FROM t WHERE id = 50");
    scene.archive("--where due=1").exits(0).moved(99).left(&[]);
}

fn a_run_that_keeps_meeting_writes_eases_off_until_it_is_told_not_to(ends: Ends) {
    let [eased, unhindered] = ["", "--ease-off 0"].map(|flag| {
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, due INT, v INT); INSERT INTO t SELECT n, 1, 0 FROM {}",
            numbers(3000)
        ));
        let _holder = scene.transaction(
            "UPDATE t SET v = 1 WHERE id = 1; UPDATE t SET v = 1 WHERE id = 201; UPDATE t SET v = 1 WHERE id = 401",
        );
        let outcome =
            scene.archive(&format!("--where due=1 --batch-rows 200 --lock-time 0 {flag}")).exits(3).moved(2997);
        assert_eq!(outcome.err.contains("easing off"), flag.is_empty());
        scene.home.lock_times(1).split(' ').next().unwrap().parse::<u32>().unwrap()
    });
    // The trial batch, fifteen more, and two more tries for each locked row.
    assert!(unhindered == 22 && eased >= 27, "{eased} {unhindered}");
}

scenarios!([mariadb, mysql84]: [
    a_write_through_a_secondary_index_is_never_a_deadlocks_victim,
    a_lock_on_a_row_with_an_equal_indexed_value_stops_nothing,
    a_run_that_keeps_meeting_writes_eases_off_until_it_is_told_not_to,
]);
