//! Tables that point at themselves, and at their own children.

use crate::scene::{DUE, Ends, Report, numbers};
use crate::{Target, ids, moves_and_restores};

everywhere!([
    a_chain_that_a_live_row_points_at_stays_and_others_move,
    a_chain_moves_whichever_way_it_points,
    a_cycle_of_due_rows_moves_as_one,
    a_row_that_comes_to_point_at_a_due_one_keeps_it,
    a_run_is_undone_exactly,
    a_row_comes_back_only_with_what_it_points_at,
    a_row_does_not_come_back_to_point_at_a_stranger,
    a_parent_and_a_child_that_point_at_each_other_move,
    replies_move_with_their_post_unless_a_live_one_has_answered,
    unreferenced_takes_the_chains_that_nothing_live_points_at,
    a_kill_leaves_no_chain_broken,
    chains_and_cycles_span_months,
]);

/// Rows 1 to 30, of which the last is live. `prior` is SQL, with `@` for the id.
fn readings(prior: &str, rule: &str) -> String {
    format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, made DATE, prior_id INT, FOREIGN KEY (prior_id) REFERENCES t (id) {rule});
         CREATE INDEX by_made ON t (made);
         INSERT INTO t (id, due) SELECT n, CASE WHEN n < 30 THEN 1 ELSE 0 END FROM {};
         UPDATE t SET prior_id = {}",
        numbers(30),
        prior.replace('@', "id")
    )
}

const TWO_CHAINS: &str = "CASE WHEN @ IN (1, 27) THEN NULL ELSE @ - 1 END";
const ONE_CHAIN: &str = "CASE WHEN @ IN (1, 30) THEN NULL ELSE @ - 1 END";

fn a_chain_that_a_live_row_points_at_stays_and_others_move(target: impl Target) {
    for rule in ["", "ON DELETE CASCADE", "ON DELETE SET NULL"] {
        let scene = target.with(&readings(TWO_CHAINS, rule));
        let before = scene.source.exact("t");
        let run = scene.archive(&format!("{DUE} --batch-rows 4")).exits(3).moved(26);
        run.left(&["id=27 referenced", "id=28 referenced", "id=29 referenced"]).says("id=30 points at it");
        assert_eq!(scene.source.rows("SELECT id, prior_id FROM t ORDER BY id"), ["27|NULL", "28|27", "29|28", "30|29"]);
        scene.restore("--where 1=1 --batch-rows 4").exits(0).moved(26);
        assert_eq!(scene.source.exact("t"), before);
    }
}

fn a_chain_moves_whichever_way_it_points(target: impl Target) {
    for prior in ["CASE WHEN @ < 29 THEN @ + 1 END", "CASE WHEN @ < 30 THEN @ END", "CASE WHEN @ < 30 THEN 30 END"] {
        moves_and_restores(&target.with(&readings(prior, "")), DUE, 29, &["t"], "30");
    }
}

fn a_cycle_of_due_rows_moves_as_one(target: impl Target) {
    let prior = "CASE WHEN @ = 1 THEN 29 WHEN @ = 29 THEN 15 WHEN @ < 29 THEN @ - 1 END";
    moves_and_restores(&target.with(&readings(prior, "")), DUE, 29, &["t"], "30");
}

fn a_row_that_comes_to_point_at_a_due_one_keeps_it(target: impl Target) {
    let scene = target.with(&readings(ONE_CHAIN, "ON DELETE CASCADE"));
    let run = scene.archive_despite(DUE, "UPDATE t SET prior_id = 2 WHERE id = 30");
    run.exits(3).left(&["id=1 referenced", "id=2 referenced"]).moved(27);
    assert_eq!(ids(&scene, &["t"]), "1 2 30");
    scene.restore("--where 1=1").exits(0).moved(27);
}

fn a_run_is_undone_exactly(target: impl Target) {
    let scene = target.with(&readings(ONE_CHAIN, ""));
    scene.archive("--where 'id BETWEEN 25 AND 29' --batch-rows 4").exits(0).moved(5);
    scene.archive(&format!("{DUE} --batch-rows 4")).exits(0).moved(24);
    scene.restore_run(2, "--batch-rows 3").exits(0).moved(24);
    assert_eq!(scene.source.count("t"), 25);
    scene.restore_run(1, "").exits(0).moved(5);
}

fn a_row_comes_back_only_with_what_it_points_at(target: impl Target) {
    let scene = target.with(&readings(ONE_CHAIN, ""));
    scene.archive(DUE).exits(0);
    scene.restore("--where 'id IN (1, 2, 4)'").exits(3).moved(2).says("id=4");
    assert_eq!(ids(&scene, &["t"]), "1 2 30");
}

fn a_row_does_not_come_back_to_point_at_a_stranger(target: impl Target) {
    let scene = target.with(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, prior_id INT, FOREIGN KEY (prior_id) REFERENCES t (id));
         INSERT INTO t VALUES (1, 1, NULL); INSERT INTO t VALUES (2, 1, 1); INSERT INTO t VALUES (3, 1, 2), (4, 1, NULL)",
    );
    scene.archive(DUE).exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 0, NULL)");
    scene.restore("--where 1=1").exits(3).moved(1);
    assert_eq!(ids(&scene, &["t"]), "1 4");
}

/// SQLite adds no foreign key to a table, and lets one name a table that is yet to come.
fn with_foreign_key(target: impl Target, columns: &str, key: &str, rest: &str) -> String {
    match target.is_sqlite() {
        true => format!("CREATE TABLE t ({columns}, {key}); {rest}"),
        false => format!("CREATE TABLE t ({columns}); {rest}; ALTER TABLE t ADD {key}"),
    }
}

fn a_parent_and_a_child_that_point_at_each_other_move(target: impl Target) {
    let rest = format!(
        "CREATE TABLE version (id INT NOT NULL PRIMARY KEY, page INT NOT NULL, FOREIGN KEY (page) REFERENCES t (id));
         INSERT INTO t SELECT n, CASE WHEN n < 10 THEN 1 ELSE 0 END, CASE WHEN n = 2 THEN 9 ELSE n END FROM {0};
         INSERT INTO version SELECT n, n FROM {0}",
        numbers(10)
    );
    let columns = "id INT NOT NULL PRIMARY KEY, due INT, latest INT NOT NULL";
    let scene = target.with(&with_foreign_key(target, columns, "FOREIGN KEY (latest) REFERENCES version (id)", &rest));
    scene.archive(&format!("{DUE} --with-children --dry-run")).exits(0).says("t(latest)");
    moves_and_restores(&scene, &format!("{DUE} --with-children"), 18, &["t", "version"], "10 / 10");
}

fn replies_move_with_their_post_unless_a_live_one_has_answered(target: impl Target) {
    let scene = target.with(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT);
         CREATE TABLE reply (id INT NOT NULL PRIMARY KEY, post INT, answers INT,
             FOREIGN KEY (post) REFERENCES t (id), FOREIGN KEY (answers) REFERENCES reply (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, 1), (2, 1), (3, 1), (4, 0);
         INSERT INTO reply VALUES (9, 1, NULL), (8, 1, 9), (7, 2, 8), (6, 3, NULL), (5, 4, 6)",
    );
    let before = scene.source.exact("reply");
    scene.archive(&format!("{DUE} --with-children --batch-rows 1")).exits(3).left(&["id=3 referenced"]).moved(5);
    assert_eq!(ids(&scene, &["t", "reply"]), "3 4 / 5 6");
    scene.restore("--where 1=1 --batch-rows 1").exits(0).moved(5);
    assert_eq!(scene.source.exact("reply"), before);
}

fn unreferenced_takes_the_chains_that_nothing_live_points_at(target: impl Target) {
    let scene = target.with(&readings(TWO_CHAINS, ""));
    moves_and_restores(&scene, &format!("{DUE} --unreferenced"), 26, &["t"], "27 28 29 30");
}

fn a_kill_leaves_no_chain_broken(target: impl Target) {
    for stage in ["written", "marked", "deleted"] {
        let scene = target.with(&readings(ONE_CHAIN, ""));
        let before = scene.source.exact("t");
        scene.crash_at(stage, "archive", DUE);
        scene.archive(&format!("{DUE} --batch-rows 4")).exits(0);
        assert_eq!(ids(&scene, &["t"]), "30");
        scene.crash_at("written", "restore", "--where 1=1 --batch-rows 4");
        scene.restore("--where 1=1 --batch-rows 4").exits(0);
        assert_eq!(scene.source.exact("t"), before);
    }
}

const BY_MONTH: &str = "UPDATE t SET made = '2020-03-05' WHERE id < 30; UPDATE t SET made = '2020-02-05' WHERE id < 20;
    UPDATE t SET made = '2020-01-05' WHERE id < 10";

fn chains_and_cycles_span_months(target: impl Target) {
    let cycle = "CASE WHEN @ = 1 THEN 25 WHEN @ < 30 THEN @ - 1 END";
    for prior in [ONE_CHAIN, "CASE WHEN @ < 29 THEN @ + 1 END", cycle] {
        let scene = target.with(&format!("{}; {BY_MONTH}", readings(prior, "")));
        moves_and_restores(&scene, "--column made --older-than 1y", 29, &["t"], "30");
    }
}

#[test]
fn mariadb_chain_goes_to_monthly_tables_and_back_and_is_purged() {
    let scene = Ends::mariadb().scene(&format!("{}; {BY_MONTH}", readings(ONE_CHAIN, "")));
    scene.archive("--column made --older-than 1y --dest-per month").exits(0).moved(29);
    scene.restore("--where 1=1 --dest-per month").exits(0).moved(29);
    scene.home.run(&scene.line("purge", "--where 'id <> 3' --batch-rows 4")).exits(3).moved(27);
    assert_eq!(ids(&scene, &["t"]), "1 2 3");
}

#[test]
fn mariadb_restore_of_a_loop_still_checks_the_other_foreign_keys() {
    let scene = Ends::mariadb().scene(&format!(
        "{}; CREATE TABLE kind (id INT PRIMARY KEY); INSERT INTO kind VALUES (0), (1), (2); UPDATE t SET due = 2 WHERE id = 28;
         ALTER TABLE t ADD FOREIGN KEY (due) REFERENCES kind (id)",
        readings(ONE_CHAIN, "")
    ));
    scene.archive("--where 'due > 0'").exits(0);
    scene.source.execute("DELETE FROM kind WHERE id = 2");
    scene.restore("--where 1=1").exits(3).left(&["id=28 rejected", "id=29 rejected"]).says("kind lacks").moved(27);
}
