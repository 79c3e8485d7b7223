//! Tables with no key, whose identical rows keep their number.

use crate::Target;
use crate::scene::{Ends, Report, Scene, numbers};

everywhere!([
    identical_rows_keep_their_number,
    a_row_that_is_identical_to_an_archived_one_is_another_row,
    a_kill_at_any_stage_keeps_the_number,
    a_row_that_arrives_after_a_kill_is_not_taken_for_its_twin,
    rows_that_change_under_a_batch_keep_their_number,
    a_child_with_no_key_moves_with_its_parent,
    an_equal_parent_makes_no_copies_of_its_childrens_twins,
    a_run_is_undone_after_the_table_gains_a_column,
    only_a_table_with_no_index_is_refused,
    the_row_limit_counts_identical_rows,
]);

const OLD: &str = "--column tick --column-format seconds --older-than 1y";
const SMALL: &str = "--batch-rows 4";
const DUE_ROWS: u64 = 47;

/// Rows that tie in the index, differ only in case or by a NULL, or are identical.
fn samples() -> String {
    format!(
        "CREATE TABLE t (probe INT, tick BIGINT NOT NULL, v DOUBLE PRECISION, note VARCHAR(10));
         CREATE INDEX by_probe ON t (probe, tick);
         INSERT INTO t SELECT n % 3, 1500000000 + n % 2, CASE WHEN n % 5 > 0 THEN 0.1 END, NULL FROM {};
         INSERT INTO t VALUES (NULL, 1500000000, NULL, NULL), (NULL, 1500000000, NULL, NULL), (NULL, 1500000000, NULL, ''),
             (7, 1500000000, 1, 'a'), (7, 1500000000, 1, 'A'), (7, 1500000000, 1, 'a '), (7, 1500000000, 1, 'a'),
             (1, 4000000000, 1, 'live'), (1, 4000000000, 1, 'live')",
        numbers(40)
    )
}

#[track_caller]
fn comes_back_as(scene: &Scene, before: &[String]) {
    assert_eq!(scene.source.count("t"), 2);
    scene.restore(&format!("--where 1=1 {SMALL}")).exits(0).moved(before.len() as u64 - 2);
    assert_eq!(scene.source.exact("t"), before);
    scene.restore("--where 1=1").exits(0).moved(0);
}

fn identical_rows_keep_their_number(target: impl Target) {
    let scene = target.with(&samples());
    let before = scene.source.exact("t");
    scene.archive(&format!("--where 'v IS NULL' {SMALL}")).exits(0).moved(11);
    scene.archive(&format!("{OLD} {SMALL}")).exits(0).moved(DUE_ROWS - 11);
    comes_back_as(&scene, &before);
    scene.home.run(&scene.line("purge", &format!("{OLD} {SMALL}"))).exits(0).moved(DUE_ROWS);
}

const TWIN: &str = "INSERT INTO t VALUES (NULL, 1500000000, NULL, NULL)";

fn a_row_that_is_identical_to_an_archived_one_is_another_row(target: impl Target) {
    let scene = target.with(&samples());
    scene.archive(OLD).exits(0);
    for rows in [1, 2] {
        (0..rows).for_each(|_| scene.source.execute(TWIN));
        scene.archive(OLD).exits(0).moved(rows);
    }
    scene.restore_run(3, SMALL).exits(0).moved(2);
    scene.restore_run(3, SMALL).moved(0);
    for (run, rows) in [(1, DUE_ROWS), (2, 1)] {
        scene.restore_run(run, SMALL).exits(0).moved(rows);
    }
    assert_eq!([scene.source.count("t WHERE probe IS NULL"), scene.source.count("t")], [6, DUE_ROWS + 5]);
}

#[test]
fn postgres_and_mariadb_restore_into_a_table_that_has_gained_a_key() {
    for ends in [Ends::postgres(), Ends::mariadb()] {
        let scene = ends.scene("CREATE TABLE t (id INT NOT NULL, due INT); CREATE INDEX by_due ON t (due); INSERT INTO t VALUES (1, 1), (2, 1), (2, 1)");
        scene.archive("--where due=1").exits(0).moved(3);
        scene.source.execute("CREATE UNIQUE INDEX by_id ON t (id)");
        scene.restore("--where 1=1").exits(3).moved(1);
        assert_eq!([scene.source.count("t"), scene.dest.count("t")], [1, 2]);
    }
}

fn a_kill_at_any_stage_keeps_the_number(target: impl Target) {
    let scene = target.with(&samples());
    let is_filed = scene.urls[1].starts_with("file:");
    let before = scene.source.exact("t");
    for stage in ["journaled", "committed", "written", "marked", "deleted"] {
        let stage = if is_filed && stage == "committed" { "locked" } else { stage };
        scene.crash_at(stage, "archive", &format!("{OLD} {SMALL}"));
    }
    scene.archive(OLD).exits(0);
    assert_eq!(scene.source.count("t"), 2);
    for stage in ["inserted", "committed", "written", "marked", if is_filed { "publishing" } else { "deleted" }] {
        let flags = if stage == "publishing" { "--where probe=2" } else { "--where 1=1" };
        scene.crash_at(stage, "restore", &format!("{flags} --batch-rows 1"));
    }
    scene.restore("--where 1=1").exits(0);
    assert_eq!(scene.source.exact("t"), before);
    scene.restore("--where 1=1").exits(0).moved(0);
}

fn a_row_that_arrives_after_a_kill_is_not_taken_for_its_twin(target: impl Target) {
    for stage in ["written", "marked", "deleted"] {
        let scene = target.with(&samples());
        let flags = "--where 'probe IS NULL AND note IS NULL'";
        scene.crash_at(stage, "archive", flags);
        scene.source.execute(&format!("{TWIN}; {TWIN}"));
        scene.archive(flags).exits(0);
        scene.restore("--where 1=1").exits(0).moved(4);
    }
}

#[test]
fn mariadb_rows_deleted_after_a_kill_do_not_pass_for_its_outcome() {
    for (verb, stage) in [("archive", "marked"), ("restore", "committed")] {
        let scene = Ends::mariadb().scene(&format!(
            "CREATE TABLE t (id INT, due INT); CREATE INDEX by_id ON t (id); INSERT INTO t SELECT n, 1 FROM {}",
            numbers(5)
        ));
        if verb == "restore" {
            scene.archive("--where due=1").exits(0).moved(5);
        }
        scene.crash_at(stage, verb, "--where due=1");
        scene.source.execute("DELETE FROM t WHERE id < 5");
        let doubts = Vec::from_iter((1..=5).map(|id| format!("id={id} in_doubt")));
        let outcome = scene.home.run(&scene.line(verb, "--where due=1"));
        outcome.exits(3).left(&Vec::from_iter(doubts.iter().map(String::as_str)));
    }
}

fn rows_that_change_under_a_batch_keep_their_number(target: impl Target) {
    let scene = target.with(&samples());
    scene.archive("--where 'probe = 7'").exits(0).moved(4);
    let twins = "INSERT INTO t VALUES (7, 1500000000, 1, 'a'), (7, 1500000000, 1, 'A')";
    scene.source.execute(twins);
    let changes = format!("{twins}; DELETE FROM t WHERE probe = 0; UPDATE t SET tick = 4000000000 WHERE probe = 2");
    scene.archive_despite(OLD, &changes).exits(0).moved(14 + 3 + 4);
    assert_eq!(scene.source.count("t"), 2 + 13);
    scene.restore("--where 1=1").exits(0).moved(14 + 3 + 8);
}

fn a_child_with_no_key_moves_with_its_parent(target: impl Target) {
    let scene = target.with(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT);
         CREATE TABLE argument (attempt_id INT, name VARCHAR(9), v TEXT, FOREIGN KEY (attempt_id) REFERENCES t (id));
         CREATE TABLE stage (id INT NOT NULL PRIMARY KEY, attempt_id INT, FOREIGN KEY (attempt_id) REFERENCES t (id));
         CREATE TABLE stage_state (stage_id INT, state INT, FOREIGN KEY (stage_id) REFERENCES stage (id));
         INSERT INTO t SELECT n, CASE WHEN n < 20 THEN 1 ELSE 0 END FROM {0}; INSERT INTO stage SELECT n, n FROM {0};
         INSERT INTO argument SELECT 1 + n % 20, 'x', CASE WHEN n > 40 THEN 'y' END FROM {1};
         INSERT INTO stage_state SELECT 1 + n % 20, 0 FROM {1}",
        numbers(20),
        numbers(60)
    ));
    let tables = ["t", "argument", "stage", "stage_state"];
    let before = tables.map(|table| scene.source.exact(table));
    let flags = format!("--where due=1 --with-children {SMALL}");
    for stage in ["written", "marked", "deleted"] {
        scene.crash_at(stage, "archive", &flags);
    }
    scene.archive(&flags).exits(0);
    assert_eq!(tables.map(|table| scene.source.count(table)), [1, 3, 1, 3]);
    for stage in ["committed", "marked"] {
        scene.crash_at(stage, "restore", &format!("--where 1=1 {SMALL}"));
    }
    scene.restore("--where 1=1").exits(0);
    assert_eq!(tables.map(|table| scene.source.exact(table)), before);
    scene.archive_despite(&flags, "INSERT INTO argument VALUES (1, 'x', NULL)").exits(0).moved(19 * 8 + 1);
    scene.restore("--where 1=1").exits(0).moved(19 * 8 + 1);
}

const PARENT_OF_TWINS: &str = "CREATE TABLE t (id INT PRIMARY KEY, due INT); CREATE TABLE c (t INT, sku CHAR(1), FOREIGN KEY (t) REFERENCES t (id));
    CREATE INDEX by_t ON c (t); INSERT INTO t VALUES (1, 1), (9, 0); INSERT INTO c VALUES (1, 'a'), (1, 'b')";

fn an_equal_parent_makes_no_copies_of_its_childrens_twins(target: impl Target) {
    let scene = target.with(PARENT_OF_TWINS);
    scene.archive("--where due=1 --with-children").exits(0).moved(3);
    scene.source.execute("INSERT INTO t VALUES (1, 1); INSERT INTO c VALUES (1, 'a')");
    scene.restore("--where id=1").exits(3).left(&["id=1 conflict"]);
    scene.source.execute("DELETE FROM c");
    scene.restore("--where id=1").exits(0);
    assert_eq!(scene.source.count("c"), 2);
}

#[test]
fn mariadb_spare_parent_makes_no_copies_of_children_that_left_alone() {
    let scene = Ends::mariadb().scene(PARENT_OF_TWINS);
    scene.home.run(&format!("archive {} --table c --where t=1 --yes", scene.ends())).exits(0);
    scene.archive("--where due=1 --keep-source").exits(0);
    scene.source.execute("INSERT INTO c VALUES (1, 'a')");
    scene.archive("--where due=1 --with-children").exits(3).left(&["id=1 conflict"]);
    assert_eq!([scene.source.count("c"), scene.dest.count("c")], [1, 2]);
}

fn a_run_is_undone_after_the_table_gains_a_column(target: impl Target) {
    let scene = target.with(&samples());
    scene.archive("--where probe=7").exits(0);
    scene.source.execute("ALTER TABLE t ADD COLUMN unit INT NOT NULL DEFAULT 5");
    scene.archive(OLD).exits(0);
    scene.restore_run(1, "").exits(0).moved(4);
    assert_eq!(scene.source.count("t WHERE probe = 7 AND unit = 5"), 4);
}

/// 100 sets of three identical rows, half in each of two months.
fn triplets() -> String {
    format!(
        "CREATE TABLE t (id INT, made DATE); CREATE INDEX by_id ON t (id); CREATE INDEX by_made ON t (made, id);
         INSERT INTO t SELECT n % 100, '2020-01-15' FROM {}; UPDATE t SET made = '2020-02-15' WHERE id >= 50",
        numbers(300)
    )
}

fn the_row_limit_counts_identical_rows(target: impl Target) {
    let scene = target.with(&triplets());
    let flags = "--where 'id >= 0' --max-rows 100 --batch-rows 30";
    scene.archive(flags).moved(102);
    scene.home.run(&scene.line("purge", flags)).moved(102);
}

#[test]
fn mariadb_run_into_monthly_tables_comes_back_with_no_row_missed() {
    let scene = Ends::mariadb().scene(&triplets());
    scene.archive("--column made --older-than 1y --dest-per month").exits(0).moved(300);
    let restored = scene.restore_run(1, "").exits(0).moved(300);
    assert!(!restored.err.contains("did not come back"), "{}", restored.err);
}

fn only_a_table_with_no_index_is_refused(target: impl Target) {
    let scene = target.with("CREATE TABLE t (v INT, tick BIGINT); INSERT INTO t VALUES (1, 1500000000)");
    scene.archive(OLD).exits(1).says("each batch would read all of it").says("INDEX");
    scene.source.execute("CREATE INDEX by_v ON t (v); CREATE INDEX by_tick ON t (tick)");
    scene.archive(&format!("{OLD} --keep-source")).exits(1).says("leave out keep_source");
    scene.archive(OLD).exits(0).moved(1).says("rows are found by tick");
}

#[test]
fn mariadb_dest_that_is_made_like_the_source_takes_twins_and_no_altered_row() {
    let scene = Ends::mariadb()
        .scene(&samples())
        .with_dest("CREATE TABLE t (id SERIAL, probe INT, tick BIGINT, v DOUBLE, note CHAR(10), KEY (probe, tick))");
    let before = scene.source.exact("t");
    scene.archive(OLD).exits(3).left(&["probe=7, tick=1500000000 altered"]).moved(DUE_ROWS - 1);
    assert_eq!(scene.dest.count("t"), DUE_ROWS - 1);
    scene.restore("--where 1=1").exits(0);
    assert_eq!(scene.source.exact("t"), before);
}

#[test]
fn mariadb_shards_with_no_key_share_an_archive() {
    let scene = Ends::mariadb().scene(&samples());
    let before = scene.source.exact("t");
    scene.archive(&format!("{OLD} --merge-as a")).exits(0).moved(DUE_ROWS);
    scene.source.execute(TWIN);
    scene.archive(&format!("{OLD} --merge-as b")).exits(0).moved(1);
    scene.restore("--where 1=1 --merge-as a").exits(0).moved(DUE_ROWS);
    assert_eq!((scene.source.exact("t"), scene.dest.count("t")), (before, 1));
}

#[test]
fn mysql84_long_numbers_in_json_come_back_to_a_table_with_no_key() {
    let scene = Ends::mysql84().scene(&format!(
        "CREATE TABLE t (n INT, j JSON, KEY (n)); INSERT INTO t SELECT n % 3, JSON_ARRAY(RAND(n % 20) * 1000, 12.50) FROM {}",
        numbers(60)
    ));
    let before = scene.source.table("t");
    scene.archive("--where n<3").exits(0).moved(60);
    scene.restore("--where 1=1").exits(0).moved(60);
    assert_eq!(scene.source.table("t"), before);
}
