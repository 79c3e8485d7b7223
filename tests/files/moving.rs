//! Archiving to files, under writers and crashes.

use rustix::process::Signal;

use crate::archive::Setup;
use crate::scene::{DUE, Report, THREE_ROWS};
use crate::support::Home;

pub const DATED_ROWS: &str = "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, at DATETIME, v VARCHAR(20));
    INSERT INTO t VALUES (1, '2020-01-05 10:00:00', 'a'), (2, '2020-01-31 23:59:59', 'b'), (9, '2020-02-01 00:00:00', 'c'),
                         (10, '2020-02-20 08:00:00', 'd'), (11, '2021-03-01 00:00:00', 'e'), (12, '2999-01-01 00:00:00', 'f')";
pub const BY_AGE: &str = "--column at --older-than 70d";
pub const FAMILIES: &str = "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, v VARCHAR(20));
    CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
    CREATE INDEX by_t ON items (t_id);
    INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 0, 'c'), (4, 1, 'd');
    INSERT INTO items VALUES (1, 4), (2, 1), (3, 4), (4, 3)";

fn rows_are_filed_by_table_and_month(setup: Setup) {
    let archive = setup.archive(DATED_ROWS);
    archive.archive(&format!("{BY_AGE} --dry-run")).exits(0).says("by the month of at");
    assert_eq!(archive.names(), [""; 0]);
    archive.archive(&format!("{BY_AGE} --batch-rows 2")).exits(0).moved(5);
    let months = archive.query("t", "SELECT stowdeck_month, list(id ORDER BY id) FROM files GROUP BY 1 ORDER BY 1");
    assert_eq!(months, ["2020-01|[1, 2]", "2020-02|[9, 10]", "2021-03|[11]"]);
    assert_eq!(
        archive.query(
            "t",
            &format!(
                "SELECT DISTINCT compression FROM parquet_metadata('{}/**/*.parquet')",
                archive.folder().display()
            )
        ),
        ["ZSTD"]
    );
    let february = &archive.manifests()[1];
    assert_eq!(february["dates"], serde_json::json!(["2020-02-01 00:00:00", "2020-02-20 08:00:00"]));
    assert_eq!((&february["files"][0]["rows"], &february["files"][0]["keys"]), (&2.into(), &["id=9", "id=10"].into()));
    assert!(february["origin"]["tables"][0]["ddl"].as_str().unwrap().contains("PRIMARY KEY"));
    archive.is_sound();
}

fn a_row_that_changes_is_filed_with_its_last_value_or_not_at_all(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive
        .archive_despite(DUE, "UPDATE t SET v = 'new' WHERE id = 1; UPDATE t SET due = 0 WHERE id = 2")
        .exits(0)
        .moved(1);
    archive.holds("2|0|b 3|0|c", "1|1|new");
}

fn a_row_that_something_else_deletes_is_kept_and_listed(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.archive_despite(DUE, "DELETE FROM t WHERE id = 1").exits(0).left(&["id=1 vanished"]);
    archive.holds("3|0|c", "1|1|a 2|1|b");
    assert_eq!(archive.in_doubt(), ["id=1"]);
}

fn after_a_crash_at_any_stage_each_row_is_in_one_place(setup: Setup) {
    for stage in ["journaled", "written", "marked", "deleted", "publishing", "unlisted", "listed", "published"] {
        let archive = setup.archive(THREE_ROWS);
        archive.crash_at(stage, "archive", DUE);
        if ["written", "marked", "deleted", "publishing"].contains(&stage) {
            assert_eq!(archive.filed("t"), "", "readers saw staged rows at {stage}");
        }
        archive.archive(DUE).exits(0).left(&[]);
        archive.holds("3|0|c", "1|1|a 2|1|b");
    }
}

fn the_ledger_counts_each_row_once_wherever_a_run_is_killed(setup: Setup) {
    let in_run = |stage| vec![stage];
    let in_recovery = |first| ["counting", "counted"].map(|stage| vec![first, stage]);
    let crashes = |committed| ["counting", "counted"].map(in_run).into_iter().chain(in_recovery(committed));
    for (archiving, restoring) in crashes("deleted").zip(crashes("written")) {
        let archive = setup.archive(THREE_ROWS);
        for (verb, stages) in [("archive", archiving), ("restore", restoring)] {
            stages.iter().for_each(|stage| archive.crash_at(stage, verb, DUE));
            archive.archive("--where 1=0").exits(0);
            archive.is_sound();
            let ledger = archive.home.run("ledger --json").json();
            let own = ledger.as_array().unwrap().iter().filter(|entry| entry["action"] == verb);
            assert_eq!(own.map(|entry| entry["rows"].as_u64().unwrap()).sum::<u64>(), 2, "{verb} at {stages:?}");
        }
    }
}

fn a_row_that_changes_after_a_crash_before_its_mark_is_no_doubt(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.crash_at("verified", "archive", DUE);
    archive.source.execute("UPDATE t SET v = 'new' WHERE id = 1; UPDATE t SET due = 0 WHERE id = 2");
    archive.crash_at("recovering", "archive", DUE);
    archive.archive(DUE).exits(0).left(&[]);
    archive.holds("2|0|b 3|0|c", "1|1|new");
}

fn a_key_that_is_used_again_after_a_crash_keeps_both_rows(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.crash_at("deleted", "archive", DUE);
    archive.source.execute("INSERT INTO t VALUES (1, 1, 'again')");
    archive.archive(DUE).exits(3).left(&["id=1 in_doubt"]);
    archive.holds("1|1|again 3|0|c", "1|1|a 2|1|b");
    assert_eq!(archive.in_doubt(), ["id=1"]);
    archive.verify("").exits(0).says("lists 1 row as in doubt");
}

fn a_family_is_filed_or_stays_whole(setup: Setup) {
    let archive = setup.archive(FAMILIES);
    let flags = format!("{DUE} --child items");
    archive
        .archive_despite(&flags, "INSERT INTO items VALUES (5, 2); UPDATE t SET due = 0 WHERE id = 1")
        .exits(0)
        .moved(5);
    archive.holds("1|0|a 3|0|c", "2|1|b 4|1|d");
    assert_eq!([archive.source.table("items"), archive.filed("items")], ["2|1 4|3", "1|4 3|4 5|2"]);
}

scenarios!([mariadb_bucket, postgres_folder, sqlite_folder]: [
    rows_are_filed_by_table_and_month,
    a_row_that_changes_is_filed_with_its_last_value_or_not_at_all,
    a_row_that_something_else_deletes_is_kept_and_listed,
    after_a_crash_at_any_stage_each_row_is_in_one_place,
    the_ledger_counts_each_row_once_wherever_a_run_is_killed,
    a_row_that_changes_after_a_crash_before_its_mark_is_no_doubt,
    a_key_that_is_used_again_after_a_crash_keeps_both_rows,
    a_family_is_filed_or_stays_whole,
]);

#[test]
fn mariadb_another_home_is_refused_until_it_takes_over_and_then_keeps_every_copy() {
    let (archive, other) = (Setup::mariadb_folder().archive(THREE_ROWS), Home::default());
    let run = archive.held_at("verified", "archive", DUE);
    archive.source.execute("UPDATE t SET due = 0 WHERE id = 2");
    archive.kill(archive.advance(run, "verified", "deleted"), "deleted");
    other.run(&archive.line("archive", DUE)).exits(1).says("--takeover");
    other.run(&archive.line("archive", &format!("{DUE} --takeover"))).exits(3).left(&["id=2 in_doubt"]);
    archive.archive(DUE).exits(0).says("discarded an old journal");
    archive.holds("2|0|b 3|0|c", "1|1|a 2|1|b");
    assert_eq!(archive.in_doubt(), ["id=2"]);
}

#[test]
fn an_interrupted_run_must_be_recovered_with_its_own_dest_and_its_staged_files() {
    let mut archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.crash_at("deleted", "archive", DUE);
    let own = archive.urls[1].clone();
    for other in ["file://elsewhere", "sqlite://other.db"] {
        archive.urls[1] = other.to_owned();
        archive.archive(DUE).exits(1).says("with that dest");
    }
    archive.urls[1] = own;
    let (batch, aside) = (archive.files(".batch").remove(0), archive.home.path("aside"));
    std::fs::rename(&batch, &aside).unwrap();
    archive.archive(DUE).exits(1).says("may have the only copy");
    let mut content = std::fs::read(&aside).unwrap();
    *content.iter_mut().nth_back(20).unwrap() ^= 1;
    std::fs::write(&batch, content).unwrap();
    archive.archive(DUE).exits(1).says("is damaged");
    std::fs::rename(&aside, &batch).unwrap();
    archive.archive(DUE).exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn staged_rows_outlive_their_claim() {
    let archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.crash_at("deleted", "archive", DUE);
    std::fs::remove_file(archive.files("claim.json").remove(0)).unwrap();
    archive.archive(DUE).exits(0).says("discarded an old journal");
    archive.verify("").exits(0).says("no run claims");
    archive.archive(&format!("{DUE} --takeover")).exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn after_a_failover_staged_rows_wait_for_a_takeover() {
    let mut archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.crash_at("deleted", "archive", DUE);
    std::fs::copy(archive.home.path("source.db"), archive.home.path("promoted.db")).unwrap();
    archive.urls[0] = "sqlite://promoted.db".to_owned();
    archive.archive(DUE).exits(1).says("after a failover");
    assert_eq!(archive.filed("t"), "");
    archive.archive(&format!("{DUE} --takeover")).exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_run_that_is_stopped_publishes_what_has_left() {
    let archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.archive(&format!("{DUE} --max-rows 1")).exits(4).moved(1);
    archive.holds("2|1|b 3|0|c", "1|1|a");
    let run = archive.held_at("deleted", "archive", DUE);
    run.signal(Signal::TERM);
    run.finish().exits(4);
    archive.home.release("deleted");
    archive.archive("--where 1=0").exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_copy_deletes_nothing() {
    let archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.archive(&format!("{DUE} --keep-source")).exits(0);
    archive.holds("1|1|a 2|1|b 3|0|c", "1|1|a 2|1|b");
}

#[test]
fn shards_share_a_folder_and_get_their_own_rows_back() {
    let (east, mut west) = (Setup::sqlite_folder().archive(THREE_ROWS), Setup::sqlite_folder().archive(THREE_ROWS));
    west.urls[1].clone_from(&east.urls[1]);
    west.source.execute("UPDATE t SET v = 'west'");
    east.crash_at("deleted", "archive", &format!("{DUE} --merge-as east"));
    west.archive(&format!("{DUE} --merge-as west")).exits(0);
    east.archive(&format!("{DUE} --merge-as east")).exits(0);
    assert_eq!(east.query("t", "SELECT stowdeck_shard, v FROM files WHERE id = 1 ORDER BY 1"), ["east|a", "west|west"]);
    west.restore("--where 1=1").exits(0).moved(0).says("--merge-as");
    west.restore("--where 1=1 --merge-as west").exits(0).moved(2);
    east.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_job_files_rows_through_a_named_connection() {
    let archive = Setup::sqlite_folder().archive(THREE_ROWS);
    archive.home.run("conn add cold file://cold").exits(0);
    archive.home.run("conn test cold").exits(0).says("files, 0 manifests");
    archive.home.apply(&format!(
        "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\nsource = '{}'\ntable = 't'\nwhere = 'due = 1'\n\
         dest = 'cold'\nformat = 'parquet'\nfile_rows = 1",
        archive.urls[0]
    ));
    archive.home.run("run j --wait").exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b");
    archive.home.run("verify --dest cold").exits(0).says("2 rows");
}

#[test]
fn a_tables_name_cannot_lead_out_of_the_folder() {
    let mut archive = Setup::sqlite_folder().archive(&THREE_ROWS.replace(" t ", " `../_x/*` "));
    archive.table = "`../_x/*`".to_owned();
    archive.archive(DUE).exits(0);
    assert_eq!(archive.filed("%2E%2E%2F_x%2F%2A"), "1|1|a 2|1|b");
    archive.restore(DUE).exits(0).moved(2);
}

#[test]
fn options_that_do_not_go_together_are_refused() {
    let mut archive = Setup::sqlite_folder().archive(THREE_ROWS);
    for (flags, code, cause) in [
        ("--header", 2, "needs the format tsv"),
        ("--format tsv --file-name ../x", 2, "inside the dest"),
        ("--format tsv --file-name x --child items", 2, "needs %t"),
        ("--format tsv", 1, "use parquet"),
        ("--dest-index v", 1, "no indexes"),
    ] {
        archive.archive(&format!("{DUE} {flags}")).exits(code).says(cause);
    }
    archive.restore("--since yesterday").exits(2).says("not a date");
    archive.urls[1] = "file://source.db/cold".to_owned();
    archive.archive(DUE).exits(1).says("is not a folder");
    archive.urls[1] = "sqlite://dest.db".to_owned();
    archive.archive(&format!("{DUE} --format parquet")).exits(1).says("need a file:// or s3:// dest");
    archive.urls.swap(0, 1);
    archive.urls[0] = "file://cold".to_owned();
    archive.archive(DUE).exits(1).says("this needs a database");
    archive.holds("1|1|a 2|1|b 3|0|c", "");
}
