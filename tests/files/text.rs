//! pt-archiver's text files, read back by LOAD DATA.

use std::fs;
use std::io::Write;

use mysql::LocalInfileHandler;
use mysql::prelude::Queryable;

use super::moving::DATED_ROWS;
use super::upkeep::expire;
use crate::archive::{Archive, Setup};
use crate::column_types::random_tables;
use crate::scene::{DUE, THREE_ROWS};
use crate::support::Outcome;
use crate::support::server::PASSWORD;

const TSV: &str = "--where due=1 --format tsv --file-name %t.txt";

/// Runs the statement that the manifest gives.
fn load(archive: &Archive) {
    let (mut connection, file) = (archive.source.database().connect(), archive.manifests()[0]["files"][0].clone());
    let content = fs::read(archive.files(file["path"].as_str().unwrap()).remove(0)).unwrap();
    connection.query_drop("SET GLOBAL local_infile = 1").unwrap();
    connection.set_local_infile_handler(Some(LocalInfileHandler::new(move |_, out| out.write_all(&content))));
    file["load"].as_str().unwrap().split("; ").for_each(|sql| connection.query_drop(sql).unwrap());
}

fn text(archive: &Archive, name: &str) -> String {
    fs::read_to_string(archive.folder().join(name)).unwrap()
}

fn load_data_reads_every_column_type_back_exactly(setup: Setup) {
    for ((sql, batch_rows), format) in random_tables(setup.ends, 2).zip(["tsv", "csv --header"].iter().cycle()) {
        let archive = setup.archive(&sql);
        archive.source.execute(
            "ALTER TABLE t ADD made INT AS (LENGTH(c4)) VIRTUAL,
             ADD hidden INT DEFAULT 7 /*!80023 INVISIBLE */ /*M! INVISIBLE */",
        );
        let before = archive.source.exact("t");
        archive.archive(&format!("--where 1=1 --format {format} --batch-rows {batch_rows}")).exits(0);
        archive.is_sound();
        assert_eq!(archive.source.count("t"), 0);
        load(&archive);
        assert_eq!(archive.source.exact("t"), before);
    }
}

scenarios!([mariadb_folder, mariadb_bucket, mysql84_folder]: [load_data_reads_every_column_type_back_exactly]);

#[test]
fn mariadb_the_load_statement_skips_a_header_only_where_the_file_has_one() {
    for (first, second) in [("", "--header"), ("--header", "")] {
        let archive = Setup::mariadb_folder().archive(THREE_ROWS);
        for (id, header) in [(1, first), (2, second)] {
            archive.archive(&format!("--where id={id} --format tsv --file-name %t.txt {header}")).exits(0);
        }
        let skips = |manifest: &serde_json::Value| manifest["files"][0]["load"].as_str().unwrap().contains("IGNORE 1");
        assert_eq!(archive.manifests().iter().map(skips).collect::<Vec<_>>(), [!first.is_empty(); 2]);
    }
}

fn pt_archiver(archive: &Archive, options: &str) -> Outcome {
    let database = archive.source.database();
    let source = format!("h=127.0.0.1,P={},u=dba,p={PASSWORD},D={},t=t", database.server.port, database.name);
    archive.home.run(&format!("pt-archiver --source {source} {options}"))
}

#[test]
fn mariadb_pt_archivers_line_names_its_file_and_appends_to_it() {
    let archive = Setup::mariadb_folder().archive(
        "CREATE TABLE t (id INT PRIMARY KEY, at DATETIME(2), price DECIMAL(6,2), v TEXT);
         INSERT INTO t VALUES (1, '2020-01-01', 1.5, 'tab\\t\\\\hello\\n'), (2, NULL, 0, ''), (3, NULL, NULL, NULL)",
    );
    let years = || jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system()).year();
    let year = years();
    for id in [1, 2] {
        pt_archiver(&archive, &format!("--file cold/%D/%t-%Y.txt --header --where id={id}")).exits(0);
    }
    if year == years() {
        let expected = "id\tat\tprice\tv\n1\t2020-01-01 00:00:00.00\t1.50\ttab\\\t\\\\hello\\\n\n2\t\\N\t0.00\t\n";
        assert_eq!(text(&archive, &format!("{}/t-{year}.txt", archive.source.database().name)), expected);
    }
    archive.is_sound();
    archive.restore("--where 1=1").exits(1).says("LOAD DATA LOCAL INFILE");
    for (options, cause) in [
        ("--file x --dest t=a", "choose one"),
        ("--file /dev/null", "use --purge"),
        ("--file x --columns id", "would be lost"),
        ("--file x --output-format xml", "dump or csv"),
    ] {
        pt_archiver(&archive, &format!("{options} --where 1=1")).exits(2).says(cause);
    }
    assert_eq!(archive.source.rows("SELECT id FROM t"), ["3"]);
}

#[test]
fn mariadb_an_append_that_was_cut_short_is_finished_and_other_lines_are_left_alone() {
    for (after_crash, expected) in [
        ("old\n1\t1\ta\n2\t1\tb\n", "old\n1\t1\ta\n2\t1\tb\n"),
        ("old\n1\t1\ta\n2\t", "old\n1\t1\ta\n2\t1\tb\n"),
        ("old\nother", "old\nother\n1\t1\ta\n2\t1\tb\n"),
        ("", "1\t1\ta\n2\t1\tb\n"),
    ] {
        let archive = Setup::mariadb_folder().archive(THREE_ROWS);
        fs::create_dir(archive.folder()).unwrap();
        fs::write(archive.folder().join("t.txt"), "old\n").unwrap();
        archive.crash_at("unlisted", "archive", TSV);
        fs::write(archive.folder().join("t.txt"), after_crash).unwrap();
        archive.archive(DUE).exits(0);
        assert_eq!(text(&archive, "t.txt"), expected);
        archive.is_sound();
    }
}

#[test]
fn mariadb_a_text_file_expires_only_when_all_of_it_has() {
    let archive = Setup::mariadb_folder().archive(DATED_ROWS);
    for (name, dates) in [("old", "< '2020-02-01'"), ("mixed", "< '2020-03-01'"), ("mixed", "> '2100-01-01'")] {
        archive.archive(&format!("--where \"at {dates}\" --format tsv --header --file-name {name}")).exits(0);
    }
    expire(&archive, "--older-than 1y --column at --yes")
        .exits(0)
        .says("mixed is kept")
        .says("deleted 1 file with 2 rows");
    assert_eq!((archive.files("old").len(), text(&archive, "mixed").lines().count()), (0, 4));
    archive.is_sound();
}

const TWO_AGES: &str = "CREATE TABLE t (id INT PRIMARY KEY, created DATE, closed DATE);
    INSERT INTO t VALUES (1, '2018-01-01', CURDATE() - INTERVAL 60 DAY), (2, CURDATE() - INTERVAL 60 DAY, CURDATE())";

#[test]
fn mariadb_a_rotated_files_age_does_not_pass_to_the_next_of_its_name() {
    let archive = Setup::mariadb_folder().archive(TWO_AGES);
    let by_age = |age: &str| {
        archive.archive(&format!("--column created --older-than {age} --format tsv --file-name %t.txt")).exits(0)
    };
    by_age("5y");
    fs::rename(archive.folder().join("t.txt"), archive.folder().join("t.txt.1")).unwrap();
    by_age("30d");
    expire(&archive, "--older-than 5y --yes").exits(0);
    assert!(text(&archive, "t.txt").starts_with("2\t") && text(&archive, "t.txt.1").starts_with("1\t"));
}

#[test]
fn mariadb_a_spare_line_that_becomes_the_only_copy_does_not_expire_by_its_old_age() {
    let archive = Setup::mariadb_folder().archive(TWO_AGES);
    for flags in ["--column created --older-than 5y --keep-source", "--column closed --older-than 30d"] {
        archive.archive(&format!("{flags} --format tsv --file-name %t.txt")).exits(0);
    }
    expire(&archive, "--older-than 5y --yes").exits(0);
    assert_eq!(text(&archive, "t.txt").lines().count(), 1);
}

#[test]
fn mariadb_row_that_changed_back_has_the_last_line() {
    for (format, last) in [("tsv", "a,\\\t\"\t1"), ("csv", "\"a,\\\t\\\"\",1")] {
        let archive = Setup::mariadb_folder()
            .archive("CREATE TABLE t (v TEXT, id INT PRIMARY KEY); INSERT INTO t VALUES ('', 1), ('', 2)");
        for (value, keeps) in [("a,\t\"", "--keep-source"), ("b", "--keep-source"), ("a,\t\"", "")] {
            archive.source.execute(&format!("UPDATE t SET v = '{value}' WHERE id = 1"));
            archive.archive(&format!("--where 1=1 --format {format} --file-name t.txt {keeps}")).exits(0);
        }
        let content = text(&archive, "t.txt");
        assert_eq!((content.lines().count(), content.lines().last()), (4, Some(last)));
    }
}

#[test]
fn mariadb_name_that_leads_to_no_regular_file_is_left_as_it_is() {
    use std::os::unix::fs::MetadataExt;
    let archive = Setup::mariadb_folder().archive(THREE_ROWS);
    let pipe = archive.home.path("pipe");
    assert!(std::process::Command::new("mkfifo").args(["-m", "666"]).arg(&pipe).status().unwrap().success());
    std::fs::create_dir_all(archive.folder()).unwrap();
    std::os::unix::fs::symlink(&pipe, archive.folder().join("t.txt")).unwrap();
    archive.archive("--where id=1 --format tsv --file-name t.txt").exits(1).says("not a regular file");
    assert_eq!(pipe.metadata().unwrap().mode() & 0o777, 0o666);
}

#[test]
fn mariadb_lines_with_other_columns_get_another_file() {
    let archive = Setup::mariadb_folder().archive(THREE_ROWS);
    archive.archive("--where id=1 --format tsv --file-name %t.txt").exits(0);
    archive.source.execute("ALTER TABLE t ADD x INT DEFAULT 9 AFTER id");
    for id in [2, 3] {
        archive.archive(&format!("--where id={id} --format tsv --file-name %t.txt")).exits(0).says("go to t.txt.2");
    }
    assert_eq!([text(&archive, "t.txt"), text(&archive, "t.txt.2")], ["1\t1\ta\n", "2\t9\t1\tb\n3\t9\t0\tc\n"]);
}

#[test]
fn mariadb_lines_in_another_format_or_character_set_get_another_file() {
    let archive = Setup::mariadb_folder().archive(THREE_ROWS);
    archive.archive("--where id=1 --format tsv --file-name t.txt").exits(0);
    archive.archive("--where id=2 --format csv --file-name t.txt").exits(0).says("go to t.txt.2");
    archive.source.execute("ALTER TABLE t CONVERT TO CHARSET latin1");
    archive.archive("--where id=3 --format tsv --file-name t.txt").exits(0).says("go to t.txt.3");
}

#[test]
fn mariadb_a_copy_of_a_folder_is_restored_from_only_once_adopted() {
    let mut archive = Setup::mariadb_folder().archive(THREE_ROWS);
    archive.archive("--where 1=1").exits(0);
    let [copy, link] = ["copy", "link"].map(|name| archive.home.path(name));
    assert!(std::process::Command::new("cp").arg("-a").args([&archive.folder(), &copy]).status().unwrap().success());
    std::os::unix::fs::symlink(archive.folder(), &link).unwrap();
    archive.urls[1] = format!("file://{}", link.display());
    archive.restore("--where id=1").exits(0);
    archive.source.execute("DELETE FROM t");
    archive.urls[1] = format!("file://{}", copy.display());
    archive.restore("--where 1=1").exits(1).says("is a copy of the archive");
    assert_eq!(archive.source.count("t"), 0);
    archive.restore("--where id=2 --adopt").exits(0);
    archive.restore("--where id=3").exits(0);
    assert_eq!(archive.source.count("t"), 2);
}

#[test]
fn mariadb_a_folder_that_is_moved_in_mid_run_stops_the_deletes_and_goes_on_in_its_new_place() {
    let mut archive = Setup::mariadb_folder().archive(THREE_ROWS);
    let run = archive.held_at("read", "archive", "--where 1=1 --batch-rows 1");
    let moved = archive.home.path("moved");
    fs::rename(archive.folder(), &moved).unwrap();
    archive.finish(run, "read").exits(1).says("has been moved or removed");
    assert_eq!(archive.source.count("t"), 3);
    archive.urls[1] = format!("file://{}", moved.display());
    archive.archive("--where 1=1").exits(0);
    archive.restore("--where 1=1").exits(0);
    assert_eq!(archive.source.count("t"), 3);
}
