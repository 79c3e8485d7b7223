//! Keys with gaps between them, which the dest is asked for by stretches.

use crate::scene::{DUE, Ends, Report, Scene, numbers};

const TABLE: &str = "CREATE TABLE t (tenant INT, id INT, due INT, v INT, PRIMARY KEY (tenant, id))";

/// Tenant 0 has the ids 3, 6 and so on up to 300.
fn tenants(ends: Ends) -> Scene {
    ends.scene(&format!("{TABLE}; INSERT INTO t SELECT n % 3, n, 1, n FROM {}", numbers(300))).with_dest(TABLE)
}

fn rows_at_the_ends_of_a_stretch_are_found(ends: Ends) {
    for id in [3, 150, 300] {
        let scene = tenants(ends).with_dest(&format!("INSERT INTO t VALUES (0, {id}, 1, 0)"));
        scene.archive(DUE).exits(3).moved(299).left(&[&format!("tenant=0, id={id} conflict v")]);
        assert_eq!((scene.source.table("t"), scene.dest.count("t")), (format!("0|{id}|1|{id}"), 300));
    }
}

fn rows_that_arrive_in_a_stretch_stand_in_for_no_copy(ends: Ends) {
    let scene = tenants(ends);
    let run = scene.held_at("written", "archive", DUE);
    scene.dest.execute(
        "INSERT INTO t VALUES (0, 4, 1, 4), (0, 5, 1, 5), (0, 7, 1, 7); DELETE FROM t WHERE id = 6;
         UPDATE t SET v = 0 WHERE id IN (9, 297)",
    );
    let altered = ["tenant=0, id=297 altered v", "tenant=0, id=6 altered", "tenant=0, id=9 altered v"];
    scene.finish(run, "written").exits(3).moved(297).left(&altered);
    assert_eq!(scene.source.table("t"), "0|6|1|6 0|9|1|9 0|297|1|297");
    assert_eq!(
        scene.dest.rows("SELECT id FROM t WHERE tenant = 0 AND id < 13 ORDER BY id"),
        ["3", "4", "5", "7", "12"]
    );
}

scenarios!([mariadb, mysql84]: [
    rows_at_the_ends_of_a_stretch_are_found,
    rows_that_arrive_in_a_stretch_stand_in_for_no_copy,
]);

#[test]
fn mysql84_an_empty_stretch_costs_one_seek_and_a_full_one_is_not_read() {
    let reads = |scene: &Scene| -> u64 {
        let sql = "SELECT SUM(count_fetch) FROM performance_schema.table_io_waits_summary_by_table
                   WHERE object_schema = DATABASE() AND object_name = 't'";
        scene.archive(DUE).exits(0).moved(300);
        scene.dest.rows(sql)[0].parse().unwrap()
    };
    // A seek that finds nothing counts too, so lists of keys cost 300 for the look-up and 300 for the read-back.
    assert!((300..350).contains(&reads(&tenants(Ends::mysql84()))));
    let crowded = Ends::mysql84()
        .scene(&format!("{TABLE}; INSERT INTO t SELECT 0, n * 100, 1, n FROM {}", numbers(300)))
        .with_dest(&format!("{TABLE}; INSERT INTO t SELECT 0, n * 2 + 1, 1, n FROM {}", numbers(10_000)));
    assert!((300..650).contains(&reads(&crowded)));
}
