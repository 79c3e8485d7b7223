//! Keys in which the time comes second.

use crate::Target;
use crate::scene::{Report, numbers};

everywhere!([each_due_row_moves_once]);

/// More probes than one section has, with gaps between them, and few enough rows a batch to end some inside a probe.
fn each_due_row_moves_once(target: impl Target) {
    let scene = target.with(&format!(
        "CREATE TABLE t (probe VARCHAR(9) NOT NULL, tick INT NOT NULL, v INT, PRIMARY KEY (probe, tick));
         INSERT INTO t SELECT concat('p', n % 130 * 3), (n - n % 130) / 130, n % 7 FROM {}",
        numbers(130 * 120)
    ));
    let before = scene.source.exact("t");
    for filter in ["tick < 4 AND v = 3", "tick < 4", "tick > 117"] {
        let due = scene.source.count(&format!("t WHERE {filter}"));
        let run = scene.archive(&format!("--where '{filter}' --batch-rows 70")).exits(0).moved(due);
        assert!(!run.err.contains("no index narrows"), "{}", run.err);
        assert_eq!(scene.source.count(&format!("t WHERE {filter}")), 0);
    }
    scene.restore("--where 1=1").exits(0);
    assert_eq!(scene.source.exact("t"), before);
}

#[test]
fn mariadb_mysql84_and_postgres_rows_keyed_by_id_and_time_move_exactly() {
    use crate::scene::{Ends, Report, numbers};
    for ends in [Ends::mariadb(), Ends::mysql84(), Ends::postgres()] {
        let (time, cast, layout) = match crate::Target::is_postgres(ends) {
            true => (
                "TIMESTAMPTZ",
                "::timestamptz",
                "PARTITION BY RANGE (made); CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (MINVALUE) TO ('2020-01-15'); CREATE TABLE t2 PARTITION OF t DEFAULT",
            ),
            false => (
                "DATETIME(3)",
                "",
                "PARTITION BY RANGE COLUMNS (made) (PARTITION a VALUES LESS THAN ('2020-01-15'), PARTITION b VALUES LESS THAN (MAXVALUE))",
            ),
        };
        // Each id has a row that is due, and one that is not at a time among the due ones.
        let rows = |due: u8, rest: &str| {
            format!(
                "INSERT INTO t SELECT n, concat('2020-01-', 10 + n % 9, ' 10:00:00{rest}'){cast}, {due} FROM {};",
                numbers(9000)
            )
        };
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id BIGINT NOT NULL, made {time} NOT NULL, due INT, PRIMARY KEY (id, made)) {layout};
             CREATE INDEX by_due ON t (due); {}{}",
            rows(1, ""),
            rows(0, ".5")
        ));
        let before = scene.source.exact("t");
        scene.archive("--where due=1 --lock-time 10ms").exits(0).moved(9000);
        assert_eq!([scene.source.count("t WHERE due = 0"), scene.dest.count("t WHERE due = 1")], [9000; 2]);
        scene.restore("--where 1=1").exits(0).moved(9000);
        assert_eq!(scene.source.exact("t"), before);
    }
}
