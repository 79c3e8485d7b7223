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
