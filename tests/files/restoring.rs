//! Bringing rows back from Parquet files.

use super::moving::{BY_AGE, DATED_ROWS, FAMILIES};
use crate::archive::{Archive, Setup};
use crate::scene::{DUE, Report, THREE_ROWS};
use crate::support::Home;

fn ids(archive: &Archive) -> [String; 2] {
    archive.is_sound();
    [archive.source.rows("SELECT id FROM t ORDER BY id"), archive.query("t", "SELECT id FROM files ORDER BY id")]
        .map(|ids| ids.join(" "))
}

fn a_run_comes_back_without_the_rows_of_others(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.archive("--where id=1").exits(0);
    archive.source.execute("INSERT INTO t VALUES (1, 1, 'again')");
    archive.archive(DUE).exits(0);
    archive.restore_run(2, "").exits(0).moved(2);
    archive.holds("1|1|again 2|1|b 3|0|c", "1|1|a");
    archive.restore_run(1, "").exits(3).left(&["id=1 conflict v"]);
    archive.holds("1|1|again 2|1|b 3|0|c", "1|1|a");
}

fn of_a_key_in_two_files_the_later_runs_row_comes_back(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.archive("--where id=1").exits(0);
    archive.source.execute("INSERT INTO t VALUES (1, 1, 'new')");
    archive.archive("--where id=1").exits(0);
    archive.restore("--where id=1").exits(3).moved(1).left(&["id=1 conflict v"]);
    archive.holds("1|1|new 2|1|b 3|0|c", "1|1|a");
}

fn a_date_range_or_a_filter_comes_back_without_the_home(setup: Setup) {
    let (archive, other) = (setup.archive(DATED_ROWS), Home::default());
    archive.archive(BY_AGE).exits(0);
    other.run(&archive.line("restore", "--since '2020-01-31 23:59:59' --before 2020-02-20")).exits(0).moved(2);
    assert_eq!(ids(&archive), ["2 9 12", "1 10 11"]);
    other.run(&archive.line("restore", "--where \"t.id > 9 AND v = 'e'\"")).exits(0).moved(1);
    assert_eq!(ids(&archive), ["2 9 11 12", "1 10"]);
}

fn after_a_crash_at_any_stage_each_row_is_in_one_place(setup: Setup) {
    for stage in ["inserted", "written", "marked", "publishing", "unlisted", "listed", "published"] {
        let archive = setup.archive(THREE_ROWS);
        archive.archive(DUE).exits(0);
        archive.crash_at(stage, "restore", "--where id=1");
        archive.archive("--where 1=0").exits(0).left(&[]);
        if stage == "inserted" { archive.holds("3|0|c", "1|1|a 2|1|b") } else { archive.holds("1|1|a 3|0|c", "2|1|b") }
    }
}

fn a_restored_row_that_changes_around_a_crash_is_kept_on_both_sides(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.archive(DUE).exits(0);
    archive.crash_at("written", "restore", DUE);
    archive.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    archive.restore(DUE).exits(3).left(&["id=1 in_doubt"]);
    archive.holds("1|1|new 2|1|b 3|0|c", "1|1|a");
}

fn the_ledger_agrees_with_the_files_whatever_two_recoveries_find(setup: Setup) {
    for stage in ["written", "uncounted"] {
        let archive = setup.archive(THREE_ROWS);
        archive.archive("--where 1=1").exits(0);
        archive.crash_at(stage, "restore", DUE);
        archive.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
        archive.crash_at("recovering", "archive", "--where 1=0");
        archive.source.execute("DELETE FROM t WHERE id = 1");
        archive.archive("--where 1=0").exits(0);
        archive.is_sound();
    }
}

fn a_family_comes_back_whole(setup: Setup) {
    let archive = setup.archive(FAMILIES);
    archive.archive(&format!("{DUE} --child items")).exits(0);
    archive.restore("--where id=1").exits(0).moved(2);
    assert_eq!([archive.source.table("items"), archive.filed("items")], ["2|1 4|3", "1|4 3|4"]);
    archive.restore_run(1, "").exits(0).moved(4);
    assert_eq!((archive.source.count("t"), archive.source.count("items"), archive.names()), (4, 4, vec![]));
}

scenarios!([mariadb_bucket, postgres_folder, sqlite_folder]: [
    a_run_comes_back_without_the_rows_of_others,
    a_date_range_or_a_filter_comes_back_without_the_home,
    after_a_crash_at_any_stage_each_row_is_in_one_place,
    a_restored_row_that_changes_around_a_crash_is_kept_on_both_sides,
    the_ledger_agrees_with_the_files_whatever_two_recoveries_find,
    a_family_comes_back_whole,
    of_a_key_in_two_files_the_later_runs_row_comes_back,
]);

#[test]
fn mariadb_only_the_files_that_can_hold_the_rows_are_opened() {
    for (flags, rows) in [
        ("--since 2020-02-01 --before 2020-03-01", 2),
        ("--where \"at >= '2020-02-01' AND at < '2020-03-01'\"", 2),
        ("--where \"at BETWEEN '2020-02-02' AND '2020-02-20 08:00'\"", 1),
        ("--where \"at = '2020-02-01' AND v = 'C'\"", 1),
        ("--where 'id IN (5, 10)'", 1),
    ] {
        let archive = Setup::mariadb_folder().archive(DATED_ROWS);
        archive.archive(BY_AGE).exits(0);
        for path in [archive.files("=2020-01/"), archive.files("=2021-03/")].concat() {
            std::fs::write(path, "unreadable").unwrap();
        }
        archive.restore(flags).exits(0).moved(rows);
        archive.restore("--where 'id = 10 OR id = 1'").exits(1).says("has 10 bytes instead of");
    }
}

#[test]
fn mariadb_rows_follow_the_table_through_its_changes() {
    let archive = Setup::mariadb_folder().archive(&THREE_ROWS.replace("VARCHAR(20)", "VARCHAR(20) CHARSET latin1"));
    archive.source.execute("UPDATE t SET v = 'é', due = NULL WHERE id = 1");
    archive.archive("--where 'id < 3'").exits(0);
    archive.source.execute("ALTER TABLE t CONVERT TO CHARSET utf8mb4, DROP due, ADD n INT NOT NULL FIRST");
    archive.restore("--where 1=1").exits(1).says("needs a value for n");
    archive.source.execute("ALTER TABLE t ALTER n SET DEFAULT 7");
    archive.restore("--where 1=1").exits(3).left(&["id=2 altered due"]);
    archive.holds("0|3|c 7|1|é", "2|1|b");
    archive.restore("--where 1=1 --drop-column due --drop-column v").exits(0).says("is dropped");
    archive.holds("0|3|c 7|1|é 7|2|b", "");
}

#[test]
fn mariadb_a_row_whose_parent_is_gone_stays_in_the_files() {
    let mut archive = Setup::mariadb_folder().archive(FAMILIES);
    archive.table = "items".to_owned();
    archive.archive("--where 't_id = 1'").exits(0);
    archive.source.execute("DELETE FROM t WHERE id = 1");
    archive.restore("--where 1=1").exits(3).moved(0);
    assert_eq!(archive.filed("items"), "2|1");
}

#[test]
fn limits_and_exemptions_apply() {
    let archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.archive(DUE).exits(0);
    archive.restore("--where 'due < NOW() - INTERVAL 1 DAY'").exits(1).says("the server rejects the filter");
    archive.restore(&format!("{DUE} --max-rows 1 --exempt 1d")).exits(4).moved(1);
    archive.archive(DUE).exits(0).moved(0);
    archive.holds("1|1|a 3|0|c", "2|1|b");
}
