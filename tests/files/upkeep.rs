//! `verify` and `expire`.

use std::fs;
use std::process::Command;

use super::moving::{BY_AGE, DATED_ROWS, FAMILIES};
use crate::archive::{Archive, Setup};
use crate::scene::{DUE, Report, THREE_ROWS};
use crate::support::{Home, Outcome};

pub fn expire(archive: &Archive, flags: &str) -> Outcome {
    archive.home.run(&format!("expire --dest {} {flags}", archive.urls[1]))
}

/// The age that puts the cutoff in the middle of February 2020.
fn mid_february() -> String {
    format!("--older-than {}s", jiff::Timestamp::now().as_second() - 1_581_724_800)
}

#[test]
fn verify_names_each_file_that_is_not_as_published() {
    let archive = Setup::sqlite_folder().archive(DATED_ROWS);
    archive.verify("").exits(1).says("has no manifest");
    archive.archive(BY_AGE).exits(0);
    let elsewhere = Home::default().run(&format!("verify {} --list", archive.urls[1]));
    elsewhere.exits(0).says("2020-02-01 00:00:00 to 2020-02-20 08:00:00  id=9 to id=10").says("3 files, 5 rows");
    archive.verify("--table other").exits(1).says("no manifest of other");
    let [flipped, missing, unlisted] = <[_; 3]>::try_from(archive.files(".parquet")).unwrap();
    let mut content = fs::read(&flipped).unwrap();
    content[20] ^= 1;
    fs::write(&flipped, content).unwrap();
    fs::remove_file(&missing).unwrap();
    fs::write(archive.files("manifest/2021").remove(0), r#"{"version": 2}"#).unwrap();
    let report = archive.verify("--table t --json").exits(1).says("a newer stowdeck wrote");
    assert_eq!(report.json()["problems"].as_array().unwrap().len(), 4);
    for (path, problem) in [(flipped, "does not match"), (missing, "is missing"), (unlisted, "is in no manifest")] {
        assert!(report.err.contains(&format!("{} {problem}", path.display())), "{}", report.err);
    }
}

fn expire_previews_and_deletes_only_files_whose_every_row_is_past_the_age(setup: Setup) {
    let archive = setup.archive(DATED_ROWS);
    archive.archive(BY_AGE).exits(0);
    let before = archive.names();
    expire(&archive, &format!("{} --dry-run", mid_february())).exits(0).says("would delete 1 file with 2 rows");
    expire(&archive, &mid_february()).exits(1).says("=2020-01/").says("--yes");
    assert_eq!(archive.names(), before);
    expire(&archive, &format!("{} --yes", mid_february())).exits(0).says("deleted 1 file");
    assert_eq!(archive.query("t", "SELECT id FROM files ORDER BY 1"), ["9", "10", "11"]);
    archive.is_sound();
    assert!(!archive.home.run("audit").exits(0).says("expire files").out.contains("test-secret"));
}

scenarios!([mariadb_bucket, sqlite_folder]: [expire_previews_and_deletes_only_files_whose_every_row_is_past_the_age]);

#[test]
fn files_with_no_date_expire_by_when_they_were_archived_and_take_their_children() {
    let archive = Setup::sqlite_folder().archive(FAMILIES);
    archive.archive(&format!("{DUE} --child items")).exits(0);
    expire(&archive, "--older-than 1h --yes").exits(0).says("can be deleted");
    let path = archive.files("/manifest/").remove(0);
    let mut manifest = archive.manifests().remove(0);
    manifest["archived_at"] = "2020-01-01T00:00:00Z".into();
    fs::write(&path, manifest.to_string()).unwrap();
    expire(&archive, "--older-than 1h --table main.t --yes").exits(0).says("deleted 2 files with 6 rows");
    assert_eq!(archive.names(), [""; 0]);

    manifest["files"][0]["path"] = "../source.db".into();
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, manifest.to_string()).unwrap();
    expire(&archive, "--older-than 1h --yes").exits(1).says("not a name inside the archive");
    assert_eq!(archive.source.count("t"), 1);
}

#[test]
fn nothing_expires_while_a_run_is_unfinished() {
    let archive = Setup::sqlite_folder().archive(DATED_ROWS);
    archive.crash_at("listed", "archive", BY_AGE);
    expire(&archive, "--older-than 1d --yes").exits(0).says("a run is using them or was interrupted");
    archive.verify("").exits(0).says("was interrupted").says("5 rows");
}

#[test]
fn an_archive_of_the_first_version_is_read() {
    let archive = Setup::sqlite_folder().archive(&format!("{THREE_ROWS}; DELETE FROM t"));
    assert!(Command::new("cp").args(["-r", "tests/files/version-1"]).arg(archive.folder()).status().unwrap().success());
    archive.verify("").exits(0).says("2 rows");
    archive.restore(DUE).exits(0).moved(2);
    archive.holds("1|1|a 2|1|b", "");
}

#[test]
fn mariadb_prefixes_of_one_bucket_are_different_archives() {
    let archive = Setup::mariadb_bucket().archive(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATE, KEY (at)); INSERT INTO t SELECT seq, CURDATE() - INTERVAL 5 YEAR FROM seq_1_to_9",
    );
    let (home, dest) = (&archive.home, |prefix: &str| archive.urls[1].replace("old%20rows", prefix));
    let run = |job: &str, prefix: &str, filter: &str, keep: &str| {
        let ends = format!("source = '{}'\ndest = '{}'\ntable = 't'", archive.urls[0], dest(prefix));
        let rule = format!("column = 'at'\nolder_than = '1y'\nwhere = '{filter}'\nkeep_archive = '{keep}'");
        home.apply(&format!("[[job]]\nname = '{job}'\n[[job.step]]\nkind = 'archive'\n{ends}\n{rule}"));
        home.run(&format!("run {job} --wait")).exits(0);
    };
    let rows = |prefix: &str| home.run(&format!("verify {}", dest(prefix))).exits(0);
    run("long", "a", "id <= 3", "10y");
    run("other", "b", "id > 6", "3y");
    home.run("logs 2").says("expired");
    run("long", "b", "id <= 3", "3y");
    run("short", "a", "id IN (4, 5)", "3y");
    rows("a").says("5 rows");
    rows("b");
    assert_eq!(home.run("archives --json").json().as_array().unwrap().len(), 2);
}

#[test]
fn rows_that_are_staged_in_a_former_dest_are_named_until_they_are_published() {
    let mut archive = Setup::sqlite_folder().archive(DATED_ROWS);
    archive.crash_at("publishing", "archive", BY_AGE);
    let other = format!("file://{}", archive.home.path("other").display());
    let former = std::mem::replace(&mut archive.urls[1], other);
    archive.archive(BY_AGE).exits(0).says(&format!("are staged in {former}"));
    let line = format!("archive --source {} --dest {former} --table t --yes {BY_AGE}", archive.urls[0]);
    archive.home.run(&line).exits(0);
    assert!(!archive.archive(BY_AGE).exits(0).err.contains("staged"));
}
