//! `verify`, and what it knows to be missing.

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::{DUE, Ends, THREE_ROWS, numbers};

scenarios!(crate::scene::Ends, [mariadb, postgres, sqlite]: [
    missing_changed_and_foreign_rows_are_named_until_they_are_accepted,
    a_kill_at_any_stage_leaves_the_checksum_and_the_ledger_right,
    an_archive_from_before_takes_a_baseline_and_says_so,
    identical_rows_with_no_key_are_counted,
    a_table_that_was_made_anew_is_missed_until_that_is_accepted,
    parents_do_not_come_back_without_children_that_were_lost,
    an_archive_that_lost_its_notes_too_is_missed_by_the_home,
    a_second_tier_and_a_renamed_child_raise_no_alarm,
]);

fn a_table_that_was_made_anew_is_missed_until_that_is_accepted(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where 'id <= 10'");
    archive.dest.execute("DROP TABLE line; DROP TABLE t");
    archive.take("--where 'id <= 20'");
    archive.take("");
    archive.on_it("verify").exits(1).says("t was dropped, renamed or emptied").says("line was dropped");
    // The family that is there now is whole.
    archive.bring_back("id = 30");
    assert_eq!(archive.source.count("line"), 2);
    archive.on_it("verify --new-baseline").exits(0);
    archive.on_it("verify").exits(0).says("57 rows").says("all match");
}

fn an_archive_that_lost_its_notes_too_is_missed_by_the_home(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where 'id <= 10'");
    archive.dest.execute("DROP TABLE line; DROP TABLE t; DROP TABLE _stowdeck_movers");
    archive.take("");
    archive.on_it("verify").exits(1).says("has no record of 10 rows");
    archive.on_it("verify --new-baseline").exits(0).says("has no record of 10 rows");
    archive.home.run("audit").says("accept changes");
    archive.on_it("verify").exits(0).says("60 rows");
}

fn a_second_tier_and_a_renamed_child_raise_no_alarm(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where 'id <= 10'");
    let tier =
        format!("--source {} --dest file://{} --table line", archive.urls[1], archive.home.path("cold").display());
    for verb in ["archive", "restore"] {
        archive.home.run(&format!("{verb} {tier} --where 'id < 9' --yes")).exits(0);
        archive.on_it("verify").exits(0);
    }
    [&archive.source, &archive.dest].iter().for_each(|side| side.execute("ALTER TABLE line RENAME TO item"));
    archive.take("--adopt");
    // There a table's comment does not name its source.
    let flag = if ends.0.is_none() { "--new-baseline" } else { "" };
    archive.on_it(&format!("verify {flag}")).exits(0).says("90 rows");
}

fn remove_files(archive: &Archive, part: &str) {
    let files = archive.files("").into_iter().filter(|path| path.to_str().unwrap().contains(part));
    files.for_each(|path| std::fs::remove_file(path).unwrap());
}

#[test]
fn spares_make_up_for_no_lost_file() {
    for removal in ["", "expire", "erase"] {
        let archive = Archive::new(Ends::sqlite(), Kind::Files);
        archive.take("--where 'id <= 10' --keep-source");
        archive.take("--where 'id > 10'");
        match removal {
            "expire" => drop(archive.on_it(&format!("expire --older-than {} --yes", oldest_age())).exits(0)),
            "erase" => drop(archive.home.run(&archive.filtered("erase --yes", "id <= 10")).exits(0)),
            _ => {}
        }
        remove_files(&archive, "2020-01_");
        archive.on_it("verify").exits(1).says("t should have 20 rows by the ledger, and its manifests list 10");
    }
}

#[test]
fn files_with_an_honest_history_raise_no_alarm() {
    let archive = Archive::new(Ends::sqlite(), Kind::Files);
    archive.home.run(&archive.line("archive", "--where id=2").replace("--table t", "--table line")).exits(0);
    archive.take("");
    archive.on_it("verify").exits(0).says("89 rows");

    let [original, mirror] = ["cold", "mirror"].map(|name| archive.home.path(name));
    let copy = || {
        let _ = std::fs::remove_dir_all(&mirror);
        assert!(std::process::Command::new("cp").arg("-a").args([&original, &mirror]).status().unwrap().success());
    };
    let check_mirror = || archive.home.run(&format!("verify file://{}", mirror.display())).exits(0);
    copy();
    archive.on_it(&format!("expire --older-than {} --yes", oldest_age())).exits(0);
    check_mirror().says("90 rows");
    copy();
    check_mirror().says("61 rows");

    archive.bring_back("id > 0");
    archive.on_it("verify").exits(0).says("0 files");
}

fn parents_do_not_come_back_without_children_that_were_lost(ends: Ends) {
    for loss in ["ALTER TABLE line RENAME TO old_lines", "DELETE FROM line"] {
        let archive = Archive::new(ends, Kind::Table);
        archive.take("--where 'id <= 10'");
        archive.dest.execute(loss);
        let is_refused = || {
            archive.restore("--where id=1").exits(1).says("would come back without them");
            assert_eq!(archive.source.count("t WHERE id = 1"), 0);
        };
        is_refused();
        archive.take("--adopt");
        is_refused();
        archive.on_it("verify --new-baseline").exits(0);
        archive.bring_back("id IN (1, 30)");
        assert_eq!([archive.source.count("t"), archive.source.count("line")], [2, 2]);
    }
}

#[test]
fn files_that_went_with_their_manifests_are_missed_until_that_is_accepted() {
    let archive = Archive::new(Ends::sqlite(), Kind::Files);
    let remove = |part: &str| remove_files(&archive, part);
    let elsewhere = || crate::support::Home::default().run(&archive.command("verify"));
    archive.take("--keep-source");
    archive.home.run(&format!("verify {}", archive.urls[1])).exits(0).says("90 rows");
    archive.take("");
    archive.bring_back("id = 30");
    archive.on_it(&format!("expire --older-than {} --yes", oldest_age())).exits(0);
    elsewhere().exits(0).says("57 rows");
    archive.on_it("verify").exits(0).says("57 rows");

    remove("2020-01_");
    for checked in [elsewhere(), archive.on_it("verify"), archive.on_it("verify")] {
        checked
            .exits(1)
            .says("t should have 19 rows by the ledger, and its manifests list 9")
            .says("line should have 38");
    }
    archive.on_it("verify --new-baseline").exits(0);
    elsewhere().exits(0).says("27 rows");

    // As by a rule that removes whatever is old.
    ["2020-02_", "/_ledger/"].into_iter().for_each(remove);
    archive.on_it("verify").exits(1).says("t should have 9 rows by the ledger, and its manifests list 0");
}

fn missing_changed_and_foreign_rows_are_named_until_they_are_accepted(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("");
    archive.dest.execute("ALTER TABLE t RENAME COLUMN v TO w");
    archive.on_it("verify").exits(0);
    archive
        .dest
        .execute("DELETE FROM line WHERE id = 9; UPDATE t SET w = NULL WHERE id = 4; INSERT INTO t (id) VALUES (99)");
    archive
        .on_it("verify")
        .exits(1)
        .says("line: the row id=9 is missing")
        .says("id=4 was changed")
        .says("id=99 was not written");
    archive.home.run("archives").says("id=9 is missing");
    archive.dest.execute("DELETE FROM line");
    archive.on_it("verify").exits(1).says("it has 0, and should have 60");
    archive.on_it("--read-only verify --new-baseline").exits(1).says("--read-only");
    archive.on_it("verify --new-baseline").exits(0);
    archive.on_it("verify").exits(0).says("all match");
    let on_source = format!("verify --dest {} --table t", archive.urls[0]);
    archive.home.run(&on_source).exits(1).says("is not known to be an archive");
}

fn a_kill_at_any_stage_leaves_the_checksum_and_the_ledger_right(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where id=1");
    for stage in ["inserted", "committed", "verified", "locked", "marked", "deleted"] {
        archive.crash_at(stage, "archive", &archive.flags("--batch-rows 3"));
        archive.on_it("verify").exits(3).says("was interrupted");
    }
    archive.take("");
    archive.crash_at("deleted", "restore", "--where 'id > 20' --batch-rows 3");
    archive.bring_back("id > 20");
    archive.on_it("verify").exits(0).says("all match");
    assert_eq!(
        [archive.report("", "t")["archived_rows"].clone(), archive.report("", "line")["restored_rows"].clone()],
        [30, 20]
    );
}

fn an_archive_from_before_takes_a_baseline_and_says_so(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where 'id < 9'");
    archive.dest.execute("DELETE FROM _stowdeck_movers WHERE archive_table LIKE '%checksum%'");
    archive.take("--where 'id < 15'");
    archive.on_it("--read-only verify").exits(3).says("needs a baseline");
    archive.on_it("verify").exits(0).says("42 rows").says("taken as the baseline");
    archive.take("");
    archive.on_it("verify").exits(0).says("90 rows").says("all match");
}

fn identical_rows_with_no_key_are_counted(ends: Ends) {
    let scene = ends.scene("CREATE TABLE t (a INT NOT NULL, v INT); CREATE INDEX by_a ON t (a); INSERT INTO t VALUES (1, 1), (1, 1), (2, 2), (3, 3)");
    let verify = || scene.home.run(&format!("verify --dest {} --table t", scene.urls[1]));
    scene.archive("--where 1=1").exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 1)");
    scene.archive("--where 1=1").exits(0);
    scene.restore_run(2, "").exits(0);
    verify().exits(0).says("4 rows").says("all match");
    scene.home.run(&format!("erase --dest {} --table t --where a=1 --yes", scene.urls[1])).exits(0).says("2 rows");
    verify().exits(0).says("2 rows").says("all match");
    scene.dest.execute("DELETE FROM t WHERE a = 2");
    verify().exits(1).says("a=2 is missing");
}

#[test]
fn mariadb_shards_of_one_table_are_checked_and_erased_apart() {
    let scenes = ["a", "b"].map(|shard| (shard, Ends::mariadb().scene(THREE_ROWS)));
    let dest = scenes[0].1.urls[1].clone();
    for (shard, scene) in &scenes {
        scene
            .home
            .run(&format!("archive --source {} --dest {dest} --table t {DUE} --merge-as {shard} --yes", scene.urls[0]))
            .exits(0);
    }
    let on_it = |words: &str| scenes[0].1.home.run(&format!("{words} --dest {dest} --table t"));
    on_it("erase --where \"id = 1 AND _shard = 'a'\" --yes").exits(0).says("1 row");
    on_it("verify").exits(0).says("3 rows").says("all match");
    scenes[0].1.dest.execute("DELETE FROM t WHERE _shard = 'b'");
    on_it("verify").exits(1).says("shard b: the row id=1 is missing");
}

#[test]
fn mariadb_a_column_that_is_widened_raises_no_alarm() {
    let scene = Ends::mariadb().scene("CREATE TABLE t (id INT PRIMARY KEY, f FLOAT, at DATETIME); INSERT INTO t VALUES (1, 0.1, NOW()), (2, 0.2, NOW())");
    let verify = || scene.home.run(&format!("verify --dest {} --table t", scene.urls[1])).exits(0);
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t MODIFY id BIGINT, MODIFY f DOUBLE, MODIFY at DATETIME(3)");
    scene.archive("--where id=2").exits(0);
    verify();
    verify().says("all match");
}

#[test]
fn postgres_job_that_is_killed_goes_on_from_there_and_fails_on_a_change() {
    let scene = Ends::postgres()
        .scene(&format!("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t SELECT n FROM {}", numbers(12_000)));
    scene.archive("--where 1=1").exits(0);
    let job = |pace: u32| {
        format!(
            "[[job]]\nname = 'check'\n[[job.step]]\nkind = 'verify'\ndest = '{}'\ntable = 't'\nrows_per_second = {pace}",
            scene.urls[1]
        )
    };
    scene.home.apply(&job(10));
    scene.home.run("run check").exits(0);
    scene.home.wait_for_run("its first rows", |run| run["id"] == 2 && run["progress"]["fraction"].as_f64() > Some(0.0));
    scene.home.run("kill 2").exits(0);
    scene.dest.execute("DELETE FROM t WHERE id = 11000");
    scene.home.apply(&job(1_000_000));
    scene.home.run("run check --wait").exits(1).says("id=11000 is missing");
    scene.home.run("logs 3").says("going on after the 5,000 rows");
}
