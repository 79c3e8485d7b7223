//! `archive --whole-partitions`.

use std::time::{Duration, Instant};

use crate::archive::Setup;
use crate::scene::{Ends, Report, Scene};
use crate::{DUE_ROWS, KEY, WHOLE, asides, is_postgres, months, names};

on_each_engine!([
    due_partitions_leave_whole_and_come_back,
    a_purge_drops_them,
    a_purge_of_an_archive_minds_its_hold_and_its_checksum,
    an_archive_keeps_the_copies_of_a_partition_that_is_set_aside,
    an_archives_own_partition_that_is_set_aside_is_not_passed_over,
    each_month_goes_to_its_own_table,
    a_table_with_no_key_keeps_its_twins,
    a_twin_that_the_dest_has_lost_is_copied_again,
    another_dest_gets_each_row_once,
    rows_that_are_copied_again_count_once,
    a_row_in_conflict_goes_back_to_the_live_table,
    what_is_set_aside_is_shown_and_finished,
    a_dest_that_was_emptied_meanwhile_is_filled_again,
    a_stopped_partition_is_finished_by_what_holds_then,
    values_that_came_after_the_copy_are_not_dropped,
    insert_triggers_need_consent_and_change_no_row,
    the_application_does_not_queue_behind_an_open_transaction,
    options_that_do_not_fit_are_refused,
    guards_hold,
]);

#[track_caller]
fn leaves_and_comes_back(scene: &Scene, flags: &str, rows: u64) {
    let before = scene.source.exact("t");
    let run = scene.archive(&format!("{WHOLE} --batch-rows 4 {flags}")).exits(0).moved(rows);
    assert!(!run.err.contains("row by row"), "{}", run.err);
    assert_eq!((scene.source.count("t"), names(scene).as_str(), asides(scene)), (2, "live later", 0));
    scene.archive(&format!("{WHOLE} {flags}")).exits(0).moved(0);
    scene.restore_run(1, flags).exits(0).moved(rows);
    assert_eq!(scene.source.exact("t"), before);
}

fn due_partitions_leave_whole_and_come_back(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    let plan = |flags: &str| scene.home.run(&format!("archive {} --table t --dry-run {flags}", scene.ends())).exits(0);
    plan(WHOLE).says("p202003 leaves").says("live stays until 2091-01-01");
    plan("--column made --older-than 1y").says("whole");
    leaves_and_comes_back(&scene, "", DUE_ROWS);
}

#[test]
fn mariadb_and_postgres_partitions_go_to_files() {
    for (setup, ends) in [(Setup::mariadb_folder(), Ends::mariadb()), (Setup::postgres_folder(), Ends::postgres())] {
        let archive = setup.archive(&months(ends, KEY));
        leaves_and_comes_back(&archive, "", DUE_ROWS);
        archive.is_sound();

        let archive = setup.archive(&months(ends, KEY));
        archive.crash_at("copied", "archive", WHOLE);
        archive.files(".parquet").iter().for_each(|file| std::fs::remove_file(file).unwrap());
        archive.archive(WHOLE).exits(0).says("copied again").moved(DUE_ROWS);

        let archive = setup.archive(&months(ends, KEY));
        archive.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 6")).exits(4);
        archive.files(".parquet").iter().for_each(|file| std::fs::remove_file(file).unwrap());
        archive.archive(WHOLE).exits(0).says("copied again").moved(DUE_ROWS);

        for stage in ["set_aside", "publishing", "verified", "passed", "copied", "dropped"] {
            let archive = setup.archive(&months(ends, KEY));
            let before = archive.source.exact("t");
            archive.crash_at(stage, "archive", WHOLE);
            archive.archive(WHOLE).exits(0);
            archive.is_sound();
            archive.restore("--where 1=1").exits(0).moved(DUE_ROWS);
            assert_eq!(archive.source.exact("t"), before, "{stage}");
        }
    }
}

fn a_purge_drops_them(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.home.run(&scene.line("purge", WHOLE)).exits(0).moved(DUE_ROWS);
    assert_eq!((scene.source.count("t"), names(&scene).as_str(), asides(&scene)), (2, "live later", 0));
    assert_eq!(scene.home.run("report --by table --json").exits(0).json()[0]["purged_rows"], DUE_ROWS);
}

fn a_purge_of_an_archive_minds_its_hold_and_its_checksum(ends: Ends) {
    let table = months(ends, KEY);
    let scene = ends.scene(&table).with_dest(&format!("{table}; DELETE FROM t"));
    scene.archive(WHOLE).exits(0);
    let purge = format!("archive --purge --source {} --table t {WHOLE} --yes", scene.urls[1]);
    let hold = |verb: &str| scene.home.run(&format!("legal-hold {verb} --dest {} --table t", scene.urls[1])).exits(0);
    scene.home.hold("dropped");
    let run = scene.home.start(&purge);
    crate::support::wait_until("the first drop", || scene.home.reached("dropped"));
    hold("place --reason case");
    scene.home.release("dropped");
    run.finish().exits(1).says("under a legal hold");
    assert_eq!(scene.dest.count("t"), DUE_ROWS - 10);
    hold("lift");
    scene.home.run(&purge).exits(0);
    scene.home.run(&format!("verify {} --table t", scene.urls[1])).exits(0).says("baseline");
}

fn an_archive_keeps_the_copies_of_a_partition_that_is_set_aside(ends: Ends) {
    for (per, is_files) in [("", false), ("--dest-per month", false), ("", true)] {
        let mut scene = ends.scene(&months(ends, KEY));
        if is_files {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        scene.archive(&format!("{WHOLE} {per} --max-rows 6 --batch-rows 6")).exits(4);
        scene.home.run(&format!("find t id=9 {}", scene.ends())).says("_stowdeck_aside_");
        let dest = &scene.urls[1];
        if per.is_empty() && !is_files {
            let purge = format!("archive --purge --source {dest} --table t --where id=1 --yes");
            scene.home.run(&purge).exits(1).says("has yet to finish their copy");
        } else {
            let expire = format!("expire --dest {dest} --table t --older-than 1y --yes");
            scene.home.run(&expire).exits(0).says("archive has finished");
        }
        scene.archive(&format!("{WHOLE} {per}")).exits(0).moved(DUE_ROWS - 6);
    }
}

fn an_archives_own_partition_that_is_set_aside_is_not_passed_over(ends: Ends) {
    let table = months(ends, KEY);
    let scene = ends.scene(&table).with_dest(&format!("{table}; DELETE FROM t"));
    scene.archive(WHOLE).exits(0);
    let (dest, cold) = (&scene.urls[1], scene.home.path("cold"));
    let onward = format!("archive --source {dest} --dest file://{} --table t {WHOLE} --yes", cold.display());
    scene.home.run(&format!("{onward} --max-rows 6 --batch-rows 6")).exits(4);
    scene.home.run(&format!("find t id=9 {}", scene.ends())).exits(0).says("_stowdeck_aside_");
    scene.home.run(&format!("export --dest {dest} --table t --where id=9 --output one.csv")).says("exported 1 row");
    scene.home.run(&format!("erase --dest {dest} --table t --where id=9 --yes")).exits(1).says("run that again first");
    scene.restore("--where id=9").exits(1).says("run that again first");
    scene.home.run(&format!("restore --run 1 {} --yes", scene.ends())).exits(1).says("run that again first");
}

fn each_month_goes_to_its_own_table(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.archive(&format!("{WHOLE} --dest-per month")).exits(0).moved(DUE_ROWS);
    assert_eq!(["t_202001", "t_202002", "t_202003"].map(|table| scene.dest.count(table)), [10; 3]);
    assert_eq!(names(&scene), "live later");
}

fn a_table_with_no_key_keeps_its_twins(ends: Ends) {
    let twins = "CREATE INDEX by_id ON t (id); INSERT INTO t SELECT * FROM t WHERE id IN (1, 4, 15)";
    leaves_and_comes_back(&ends.scene(&format!("{}; {twins}", months(ends, ""))), "", DUE_ROWS + 3);
}

fn another_dest_gets_each_row_once(ends: Ends) {
    let keyless = format!("{}; CREATE INDEX by_id ON t (id)", months(ends, ""));
    for (sql, is_keyless) in [(keyless, true), (months(ends, KEY), false)] {
        let stopped = || {
            let scene = ends.scene(&sql);
            scene.archive(&format!("{WHOLE} --max-rows 2 --batch-rows 2")).exits(4);
            scene
        };
        let scene = stopped();
        scene.archive(&format!("{WHOLE} --dest-table t2")).exits(0).moved(DUE_ROWS);
        assert_eq!(scene.dest.count("t2"), DUE_ROWS);
        let scene = stopped();
        let by_month = scene.archive(&format!("{WHOLE} --dest-per month"));
        if is_keyless {
            by_month.exits(1).says("finish it with no dest_per");
            scene.archive(WHOLE).exits(0).moved(DUE_ROWS - 2);
        } else {
            by_month.exits(0).moved(DUE_ROWS);
        }
    }
}

fn rows_that_are_copied_again_count_once(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.archive(&format!("{WHOLE} --max-rows 4 --batch-rows 4")).exits(4).moved(4);
    let second = scene.dest.rows("SELECT id FROM t ORDER BY id").remove(1);
    scene.dest.execute(&format!("DELETE FROM t WHERE id = {second}"));
    scene.archive(&format!("{WHOLE} --adopt")).exits(0).says("copied again").moved(DUE_ROWS - 4);
    assert_eq!(scene.dest.count("t"), DUE_ROWS);
}

fn a_twin_that_the_dest_has_lost_is_copied_again(ends: Ends) {
    let twins = "CREATE INDEX by_id ON t (id); INSERT INTO t SELECT * FROM t WHERE id = 4";
    let scene = ends.scene(&format!("{}; {twins}", months(ends, "")));
    scene.crash_at("copied", "archive", WHOLE);
    scene.dest.execute("DELETE FROM t WHERE id = 4; INSERT INTO t VALUES (4, '2020-01-15 10:00:00', 0)");
    scene.archive(WHOLE).exits(0).says("copied again");
    assert!(scene.dest.count("t WHERE id = 4") >= 2);
}

#[test]
fn postgres_file_that_is_gone_with_its_manifest_is_missed() {
    let archive = Setup::postgres_folder().archive(&months(Ends::postgres(), KEY));
    archive.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 2 --file-rows 2")).exits(4);
    let files = archive.files(".parquet");
    assert!(files.len() > 1);
    let bundle = files[0].file_stem().unwrap().to_str().unwrap();
    archive.files(bundle).iter().for_each(|file| std::fs::remove_file(file).unwrap());
    archive.archive(WHOLE).exits(0).says("copied again").moved(DUE_ROWS);
}

#[test]
fn postgres_partitions_of_one_name_are_told_apart() {
    let scene = Ends::postgres()
        .scene("CREATE TABLE t (id int, made timestamp, PRIMARY KEY (id, made)) PARTITION BY RANGE (made)");
    for (from, to) in [(2020, 2021), (2021, 2022), (2022, 2090), (2090, 2091)] {
        let schema = format!("{}_{from}", scene.source.database().name);
        scene.source.execute(&format!(
            "CREATE SCHEMA {schema}; CREATE TABLE {schema}.t PARTITION OF t FOR VALUES FROM ('{from}-01-01') TO ('{to}-01-01')"
        ));
    }
    scene.source.execute("INSERT INTO t VALUES (1, '2020-06-01'), (2, '2021-06-01')");
    scene.archive(WHOLE).exits(0).moved(2);
    assert_eq!(names(&scene), "t t");
}

#[test]
fn postgres_rows_go_back_into_new_partitions_beside_a_wide_one() {
    let ends = Ends::postgres();
    let ranges = [("t_2020", "2021-01-01"), ("t_2021", "2022-01-01"), ("t_now", "2090-01-01")];
    let rows =
        "INSERT INTO t VALUES (1, '2020-06-01', 0), (2, '2020-07-01', 1), (3, '2021-06-01', 0), (4, '2021-07-01', 1)";
    let scene = ends
        .scene(&format!("{}{rows}", crate::partitioned(ends, KEY, &ranges)))
        .with_dest(&format!("CREATE TABLE t (id int, made timestamp, v int CHECK (v = 0){KEY})"));
    scene.archive(WHOLE).exits(3).moved(2);
    assert_eq!((scene.source.count("t"), asides(&scene)), (2, 0));
}

fn a_row_in_conflict_goes_back_to_the_live_table(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.archive("--where id=12").exits(0).moved(1);
    scene.source.execute("INSERT INTO t VALUES (12, '2020-02-15 10:00:00', 7)");
    scene.archive(WHOLE).exits(3).moved(DUE_ROWS - 1).says("conflict");
    assert_eq!(scene.source.rows("SELECT id, v FROM t ORDER BY id"), ["12|7", "31|0", "32|0"]);
    assert_eq!((scene.dest.count("t WHERE v = 0"), asides(&scene)), (DUE_ROWS, 0));
}

fn what_is_set_aside_is_shown_and_finished(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.crash_at("set_aside", "archive", WHOLE);
    scene.home.run("doctor").says("set the partition p202001");
    assert_eq!(crate::listed(&scene)["set_aside"].as_array().unwrap().len(), 1);
    scene.home.run(&scene.line("purge", WHOLE)).exits(1).says("run that archive again");
    crate::support::Home::default()
        .run(&scene.line("purge", &format!("{WHOLE} --takeover")))
        .exits(1)
        .says("run that archive again");
    scene.archive("--where id=0").exits(0).says("set the partition p202001");
    crate::support::Home::default().run(&scene.line("archive", WHOLE)).exits(1).says("another home");
    scene.archive(WHOLE).exits(0).moved(DUE_ROWS);
    let doctor = scene.home.run("doctor");
    assert!(!doctor.out.contains("aside"), "{}", doctor.out);
}

fn a_dest_that_was_emptied_meanwhile_is_filled_again(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.crash_at("copied", "archive", WHOLE);
    scene.dest.execute("DELETE FROM t");
    scene.archive(WHOLE).exits(1).says("has lost its copy");
    scene.archive(&format!("{WHOLE} --adopt")).exits(0);
    assert_eq!(scene.dest.count("t"), DUE_ROWS);
}

fn values_that_came_after_the_copy_are_not_dropped(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 6")).exits(4);
    for table in scene.source.tables().iter().filter(|name| *name == "t" || name.starts_with("_stowdeck_aside_")) {
        scene.source.execute(&format!("ALTER TABLE {table} ADD z INT; UPDATE {table} SET z = id"));
    }
    scene.archive(WHOLE).exits(3);
    assert_eq!(scene.source.count("t WHERE z = id") + scene.dest.count("t WHERE z = id"), DUE_ROWS + 2);
}

#[test]
fn postgres_rows_that_are_set_aside_keep_their_parents_and_their_guards() {
    let ends = Ends::postgres();
    let scene = ends.scene(&format!(
        "{}; CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner VALUES (1); ALTER TABLE t ADD owner int DEFAULT 1 REFERENCES owner",
        months(ends, KEY)
    ));
    scene.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 6")).exits(4);
    let purge = |table: &str, flags: &str| {
        scene
            .home
            .run(&format!("archive --source {} --table {table} --purge --where id>0 --yes {flags}", scene.urls[0]))
    };
    purge("owner", "--unreferenced").exits(1).says("would lose their parents");
    let elsewhere =
        |words: String| crate::support::Home::alone().run(&words).exits(1).says("another home has set rows");
    elsewhere(format!("archive --source {} --table owner --purge --where id>0 --unreferenced --yes", scene.urls[0]));
    elsewhere(format!("restore {} --table t --where id>0 --yes", scene.ends()));
    let aside = scene.source.tables().into_iter().find(|name| name.starts_with("_stowdeck_aside_")).unwrap();
    purge(&aside, "").exits(1).says("has set aside");
    let erase = format!("erase --dest {} --table t --where id=4 --yes", scene.urls[1]);
    scene.home.run(&erase).exits(1).says("run that archive again first");
    elsewhere(erase.clone());
    scene.archive(WHOLE).exits(0);
    scene.home.run(&erase).exits(0);
}

#[test]
fn postgres_files_of_a_partition_that_is_set_aside_are_erased_from_no_home() {
    let ends = Ends::postgres();
    let mut scene = ends.scene(&months(ends, KEY));
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 6")).exits(4);
    let erase = || crate::support::Home::alone().run(&format!("erase {} --table t --where id=4 --yes", scene.ends()));
    erase().exits(1).says("another home has set rows");
    scene.archive(WHOLE).exits(0);
    erase().exits(0);
}

#[test]
fn postgres_a_run_that_dies_before_the_drop_keeps_every_home_from_erasing() {
    let ends = Ends::postgres();
    for is_files in [false, true] {
        let mut scene = ends.scene(&months(ends, KEY));
        if is_files {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        let erase = format!("erase {} --table t --where id=4 --yes", scene.ends());
        scene.crash_at("copied", "archive", WHOLE);
        crate::support::Home::alone().run(&erase).exits(1).says("another home has set rows");
        scene.archive(WHOLE).exits(0);
        crate::support::Home::alone().run(&erase).exits(0);
    }
}

#[test]
fn postgres_restore_creates_the_partitions_of_a_child() {
    let ends = Ends::postgres();
    let scene = ends.scene(&format!(
        "{}; CREATE TABLE owner (id int PRIMARY KEY); INSERT INTO owner VALUES (1); ALTER TABLE t ADD owner int DEFAULT 1 REFERENCES owner",
        months(ends, KEY)
    ));
    let before = scene.source.count("t");
    let on_owner =
        |words: &str| scene.home.run(&format!("{words} {} --table owner --where id=1 --yes", scene.ends())).exits(0);
    on_owner("archive --with-children");
    scene.archive(WHOLE).exits(0);
    on_owner("restore");
    assert_eq!(scene.source.count("t"), before);
}

fn a_stopped_partition_is_finished_by_what_holds_then(ends: Ends) {
    let stopped = || {
        let scene = ends.scene(&months(ends, KEY));
        scene.archive(&format!("{WHOLE} --max-rows 6 --batch-rows 6")).exits(4).moved(6).says("cannot see its rows");
        scene
    };
    let scene = stopped();
    scene.restore("--where id=1").exits(1).says("run that archive again first");
    scene.dest.execute("DELETE FROM t WHERE id = 4");
    scene.archive(&format!("{WHOLE} --adopt")).exits(0).says("copied again");
    assert_eq!(scene.dest.count("t"), DUE_ROWS);

    let scene = stopped();
    scene.home.run("min-age set t 50y --column made").exits(0);
    scene.archive("--whole-partitions --column made --older-than 50y").exits(0).moved(0);
    assert_eq!((scene.source.count("t"), scene.dest.count("t"), asides(&scene)), (DUE_ROWS + 2 - 6, 6, 0));
}

fn insert_triggers_need_consent_and_change_no_row(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.archive("--where id=12").exits(0);
    scene.source.execute("INSERT INTO t VALUES (12, '2020-02-15 10:00:00', 7); CREATE TABLE seen (id INT)");
    let body = "BEGIN INSERT INTO seen VALUES (NEW.id)";
    scene.source.execute(&match is_postgres(ends) {
        true => format!(
            "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS '{body}; NEW.v = 9; RETURN NEW; END';
             CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp()"
        ),
        false => format!("CREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW {body}; SET NEW.v = 9; END"),
    });
    scene.refuses(WHOLE, "is put back");
    scene.archive(&format!("{WHOLE} --allow-triggers")).exits(3).moved(DUE_ROWS - 1);
    assert_eq!(scene.source.rows("SELECT id, v FROM t ORDER BY id"), ["12|7", "31|0", "32|0"]);
}

fn the_application_does_not_queue_behind_an_open_transaction(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    let [mut reader, mut application] = [(); 2].map(|()| scene.source.database().session());
    reader.rows("BEGIN");
    reader.rows("SELECT * FROM t");
    let mut run = scene.home.start(&scene.line("archive", WHOLE));
    // The server fails any statement that waits for longer.
    application.rows(if is_postgres(ends) { "SET lock_timeout = '2s'" } else { "SET lock_wait_timeout = 2" });
    scene.waits_for(&mut run, "thread ");
    let seconds = std::env::var("STOWDECK_TEST_HELD_SECONDS").map_or(5, |text| text.parse().unwrap());
    let (started, mut longest) = (Instant::now(), Duration::ZERO);
    while started.elapsed().as_secs() < seconds {
        let sent = Instant::now();
        application.rows("UPDATE t SET v = v + 1 WHERE id = 32 AND made = '2089-01-01'");
        longest = longest.max(sent.elapsed());
        std::thread::sleep(Duration::from_millis(20));
    }
    println!("the longest statement took {longest:?}");
    assert_eq!(scene.source.count("t"), DUE_ROWS + 2);
    reader.rows("COMMIT");
    run.finish().exits(0).moved(DUE_ROWS);
}

fn options_that_do_not_fit_are_refused(ends: Ends) {
    let scene = ends.scene(&format!("{}; CREATE TABLE plain (id INT PRIMARY KEY, made DATE)", months(ends, KEY)));
    scene.refuses("--whole-partitions --column v --column-format seconds --older-than 1y", "is partitioned by made");
    for flags in ["--whole-partitions --where v=0", &format!("{WHOLE} --where v=0"), &format!("{WHOLE} --keep-source")]
    {
        scene.archive(flags).exits(2).says("whole");
    }
    let mut scene = scene;
    scene.table = "plain".to_owned();
    scene.refuses(WHOLE, "is not partitioned");
}

fn guards_hold(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    scene.home.run(&format!("--read-only {}", scene.line("archive", WHOLE))).exits(1);
    scene.archive(&format!("{WHOLE} --max-rows 10")).moved(10);
    scene.restore("--where id=3 --exempt 1y").exits(0).moved(1);
    scene.archive(WHOLE).exits(0).moved(DUE_ROWS - 10);
    assert_eq!(scene.source.rows("SELECT id FROM t ORDER BY id"), ["3", "31", "32"]);
}

#[test]
fn mariadb_and_mysql84_bounds_are_read_in_every_spelling() {
    let spellings = [
        ("DATETIME", "RANGE (TO_DAYS(made))", "TO_DAYS('@')", "'@'", ""),
        ("DATE", "RANGE (YEAR(made))", "YEAR('@')", "'@'", ""),
        ("DATETIME", "RANGE (TO_SECONDS(made))", "TO_SECONDS('@')", "'@'", ""),
        ("TIMESTAMP", "RANGE (UNIX_TIMESTAMP(made))", "UNIX_TIMESTAMP('@')", "'@'", ""),
        ("BIGINT", "RANGE (made)", "UNIX_TIMESTAMP('@')", "UNIX_TIMESTAMP('@')", "--column-format seconds"),
        (
            "BIGINT",
            "RANGE (made)",
            "UNIX_TIMESTAMP('@') * 1000",
            "UNIX_TIMESTAMP('@') * 1000",
            "--column-format milliseconds",
        ),
    ];
    for (ends, (kind, method, bound, value, flags)) in
        [Ends::mariadb(), Ends::mysql84()].into_iter().flat_map(|ends| spellings.map(|spelling| (ends, spelling)))
    {
        let range = |year: u32| {
            format!("PARTITION p{year} VALUES LESS THAN ({})", bound.replace('@', &format!("{}-01-01", year + 1)))
        };
        let row = |id: u32, day: &str| format!("({id}, {})", value.replace('@', day));
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT NOT NULL, made {kind} NOT NULL, PRIMARY KEY (id, made)) PARTITION BY {method} ({}); INSERT INTO t VALUES {}",
            [2019, 2020, 2035, 2036].map(range).join(", "),
            [row(1, "2019-06-01"), row(2, "2020-12-31"), row(3, "2021-01-01")].join(", ")
        ));
        scene.archive(&format!("{WHOLE} {flags}")).exits(0).moved(2).says("set the partition p2020 aside");
        assert_eq!(
            (scene.source.rows("SELECT id FROM t"), names(&scene)),
            (vec!["3".to_owned()], "p2035 p2036".to_owned()),
            "{method}"
        );
    }
}

#[test]
fn mariadb_and_mysql84_rows_with_no_date_stay_and_ids_are_not_handed_out_again() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let scene = ends.scene(
            "CREATE TABLE t (id INT NOT NULL AUTO_INCREMENT, made DATE, KEY (id)) PARTITION BY RANGE (YEAR(made)) (
                 PARTITION p2019 VALUES LESS THAN (2020), PARTITION p2020 VALUES LESS THAN (2021), PARTITION rest VALUES LESS THAN MAXVALUE);
             INSERT INTO t VALUES (1, NULL), (2, '2019-01-01'), (3, '2089-01-01'), (90, '2020-01-01')",
        );
        scene.archive(WHOLE).exits(0).moved(2);
        scene.source.execute("INSERT INTO t (made) VALUES ('2089-01-01')");
        assert_eq!(scene.source.rows("SELECT id FROM t ORDER BY id"), ["1", "3", "91"]);
    }
}

#[test]
fn mariadb_and_mysql84_partitions_leave_after_an_instant_add_column() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let scene =
            ends.scene(&format!("{}; ALTER TABLE t ADD w INT DEFAULT 5, ALGORITHM = INSTANT", months(ends, KEY)));
        scene.archive(WHOLE).exits(0).moved(DUE_ROWS);
        assert_eq!(
            (scene.dest.count("t WHERE w = 5"), names(&scene).as_str(), asides(&scene)),
            (DUE_ROWS, "live later", 0)
        );
    }
}

#[test]
fn mariadb_subpartitions_and_missing_privileges_are_refused() {
    let ends = Ends::mariadb();
    let divided =
        months(ends, KEY).replace("COLUMNS (made)", "COLUMNS (made) SUBPARTITION BY HASH (id) SUBPARTITIONS 2");
    ends.scene(&divided).refuses(WHOLE, "has subpartitions");

    let mut scene = ends.scene(&months(ends, KEY));
    let account = scene.limit_account(0, "SELECT, DELETE");
    let refusal = scene.archive(WHOLE).exits(1).says("LOCK TABLES");
    assert_eq!(scene.source.count("t"), DUE_ROWS + 2, "{}", refusal.err);
    let mut scene = ends.scene(&months(ends, KEY));
    assert_ne!(scene.limit_account(0, "SELECT, INSERT, DELETE, CREATE, ALTER, DROP, LOCK TABLES"), account);
    scene.archive(WHOLE).exits(0).moved(DUE_ROWS);
}

#[test]
fn mysql84_partition_does_not_leave_past_a_hidden_trigger() {
    let (ends, grants) = (Ends::mysql84(), "SELECT, INSERT, DELETE, CREATE, ALTER, DROP, LOCK TABLES");
    let guarded = || {
        let scene = ends.scene(&months(ends, KEY));
        scene.source.execute("CREATE TRIGGER guard BEFORE DELETE ON t FOR EACH ROW SIGNAL SQLSTATE '45000'");
        scene
    };
    let mut scene = guarded();
    scene.limit_account(0, grants);
    scene.home.run(&scene.line("purge", WHOLE)).exits(1).says("LOCK TABLES, TRIGGER");
    assert_eq!(scene.source.count("t"), DUE_ROWS + 2);

    let mut scene = guarded();
    let (account, database) = (scene.limit_account(0, grants), scene.source.database().name.clone());
    scene.source.execute(&format!(
        "CREATE ROLE {database}_role; GRANT TRIGGER ON {database}.* TO {database}_role;
         GRANT {database}_role TO {account}; SET DEFAULT ROLE ALL TO {account}"
    ));
    scene.archive(WHOLE).exits(1).says("guard on");
    scene.archive(&format!("{WHOLE} --allow-triggers")).exits(0).moved(DUE_ROWS);
}

#[test]
fn postgres_default_partitions_subpartitions_and_foreign_keys() {
    let ends = Ends::postgres();
    let scene = ends.scene(&format!(
        "{}; CREATE TABLE others PARTITION OF t DEFAULT;
         CREATE TABLE p2019 PARTITION OF t FOR VALUES FROM ('2019-01-01') TO ('2020-01-01') PARTITION BY HASH (id);
         CREATE TABLE p2019a PARTITION OF p2019 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO t VALUES (40, '2019-05-05', 0), (41, '2001-01-01', 0)",
        months(ends, KEY)
    ));
    scene.archive(WHOLE).exits(0).moved(DUE_ROWS + 1);
    assert_eq!(scene.source.rows("SELECT id FROM t ORDER BY id"), ["31", "32", "41"]);

    for target in ["t", "p202002"] {
        let pointing = format!(
            "CREATE TABLE k (id INT, made TIMESTAMP, FOREIGN KEY (id, made) REFERENCES {target} ON DELETE CASCADE)"
        );
        ends.scene(&format!("{}; {pointing}", months(ends, KEY))).refuses(WHOLE, "foreign key");
    }
}

#[test]
fn postgres_partition_that_owns_the_tables_sequence_is_moved_row_by_row() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE old (id serial, made timestamp NOT NULL); INSERT INTO old (made) VALUES ('2019-01-01');
         CREATE TABLE t (LIKE old INCLUDING DEFAULTS, PRIMARY KEY (id, made)) PARTITION BY RANGE (made);
         ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM ('2019-01-01') TO ('2020-01-01');
         CREATE TABLE live PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2090-01-01')",
    );
    scene.archive(WHOLE).exits(0).moved(1).says("OWNED BY NONE");
    assert_eq!(asides(&scene), 0);
}

#[test]
fn postgres_sequence_that_only_the_application_uses_outlives_its_partition() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE old (id serial, made timestamp NOT NULL); INSERT INTO old (made) VALUES ('2019-01-01');
         CREATE TABLE t (LIKE old, PRIMARY KEY (id, made)) PARTITION BY RANGE (made);
         ALTER TABLE t ATTACH PARTITION old FOR VALUES FROM ('2019-01-01') TO ('2020-01-01');
         CREATE TABLE live PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2090-01-01')",
    );
    scene.archive(WHOLE).exits(0).moved(1).says("OWNED BY NONE");
    assert_eq!(scene.source.rows("SELECT nextval('old_id_seq')"), ["2"]);
}

#[test]
fn postgres_a_partition_that_could_not_be_dropped_moves_row_by_row() {
    for user in [
        "VIEW early AS SELECT * FROM p202001",
        "FUNCTION early() RETURNS bigint BEGIN ATOMIC SELECT count(*) FROM p202001; END",
        "TABLE early (one p202001)",
        "TABLE early (id INT); CREATE POLICY known ON early USING (id IN (SELECT id FROM p202001))",
    ] {
        let scene = Ends::postgres().scene(&format!("{}; CREATE {user}", months(Ends::postgres(), KEY)));
        scene.archive(WHOLE).exits(0).says("row by row").moved(DUE_ROWS);
        assert_eq!(asides(&scene), 0);
    }
}
