//! The same rules where the archive is files.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::archive::Setup;
use crate::ownership::{FAMILIES, WITH_ITEMS, rival};
use crate::scene::{DUE, Report, THREE_ROWS};
use crate::{ALL, OLD, dated};

scenarios!(crate::archive::Setup, [mariadb_folder, mariadb_bucket, postgres_folder, sqlite_folder]: [
    a_row_is_in_the_files_once,
    no_spare_comes_back,
    two_sources_never_mix,
    families_and_renamed_columns_come_back,
    expiry_goes_by_a_column_only_where_the_job_named_it,
]);

fn a_row_is_in_the_files_once(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    for flags in ["--where 1=1 --keep-source", "--where id=1 --keep-source", "--where 1=1 --keep-source"] {
        archive.archive(flags).exits(0);
        assert_eq!(archive.filed("t"), "1|1|a 2|1|b 3|0|c");
    }
    archive.crash_at("listed", "archive", DUE);
    archive.archive(DUE).exits(0);
    archive.holds("3|0|c", "1|1|a 2|1|b 3|0|c");
    archive.restore(ALL).exits(0).moved(2);
}

fn no_spare_comes_back(setup: Setup) {
    let archive = setup.archive(THREE_ROWS);
    archive.archive("--where id=1 --keep-source").exits(0);
    archive.source.execute("UPDATE t SET v = 'paid' WHERE id = 1");
    archive.archive_despite(ALL, "DELETE FROM t WHERE id = 2").exits(0).moved(2);
    archive.restore("--where \"v = 'a'\"").exits(0).moved(0);
    archive.restore("--where id=1").exits(0).moved(1);
    archive.crash_at("written", "restore", ALL);
    archive.source.execute("DELETE FROM t WHERE id = 3");
    archive.restore(ALL).exits(0).moved(0);
    assert_eq!(archive.source.table("t"), "1|1|paid");
    archive.restore("--where id=2 --spares").exits(0).moved(1);
}

fn two_sources_never_mix(setup: Setup) {
    let first = setup.archive(THREE_ROWS);
    let second = rival(setup.ends, &first);
    let into_one = "--dest-table shop.t";
    first.archive(&format!("{DUE} {into_one}")).exits(0);
    second.archive(&format!("{DUE} {into_one}")).exits(1).says("--merge-as");
    second.restore(&format!("{ALL} {into_one}")).exits(1).says("is the archive of");
    second.restore(&format!("{ALL} {into_one} --adopt")).exits(0).moved(2);
}

fn families_and_renamed_columns_come_back(setup: Setup) {
    let archive = setup.archive(&format!("{THREE_ROWS}; {FAMILIES}"));
    archive.archive(&format!("{DUE} {WITH_ITEMS}")).exits(0);
    archive.source.execute("ALTER TABLE t RENAME COLUMN v TO v_old; ALTER TABLE t ADD v VARCHAR(20)");
    archive.restore(ALL).exits(1).says("--rename-column v=v_old");
    archive.restore("--where \"v_old <> ''\" --rename-column v=v_old").exits(0).moved(5);
    archive.holds("1|1|a|NULL 2|1|b|NULL 3|0|c|NULL", "");
    assert_eq!(archive.source.count("items"), 4);
}

fn expiry_goes_by_a_column_only_where_the_job_named_it(setup: Setup) {
    let archive = setup.archive(&dated(setup.ends, 60));
    let expire =
        |flags: &str| archive.home.run(&format!("expire {} --older-than 1y --yes {flags}", archive.urls[1])).exits(0);
    archive.archive("--where \"created < '2021-01-01' AND id <= 30\"").exits(0).moved(30);
    archive.archive(OLD).exits(0).moved(30);
    archive.home.run("min-age set t 30y --column created").exits(0);
    expire("--column created").says("the minimum age of t").says("can be deleted");
    archive.home.run("min-age set t 2y --column created --replace").exits(0);
    expire("").says("deleted 1 file with 30 rows").says("--column created");
    assert_eq!(archive.query("t", "SELECT min(id), max(id) FROM files"), ["1|30"]);
    expire("--column created").says("deleted 1 file");
}

/// Each filter brings back the rows that the server picks, or is refused if it is among the last `refused`.
fn agrees_with_the_server(setup: Setup, table: &str, filters: &[&str], refused: usize) {
    let archive = setup.archive(table);
    let ids = |filter: &str| archive.source.rows(&format!("SELECT id FROM t WHERE {filter} ORDER BY id"));
    let picked: Vec<Vec<String>> = filters.iter().map(|filter| ids(filter)).collect();
    for (place, (filter, picked)) in filters.iter().zip(picked).enumerate() {
        archive.archive("--column created --older-than 1d").exits(0);
        let outcome = archive.restore(&format!("--where {}", shell_words::quote(filter)));
        if place + refused >= filters.len() {
            outcome.exits(1).says("refused");
        } else {
            outcome.exits(0);
            assert_eq!(ids("1 = 1"), picked, "{filter}");
        }
    }
}

const ROWS: &str = "INSERT INTO t VALUES (1, 'Émile', 'new', 5, 90071992547409.93, '2024-01-01 00:00:00'),
    (2, 'emile', 'paid', 4, 90071992547409.94, '2024-01-01 09:30:00'), (3, 'bob ', 'done', 7, 0.30, '2024-01-31 12:00:00'),
    (4, 'a_b', 'paid', 0, 10.10, '2024-02-05 00:00:00'), (5, NULL, NULL, NULL, NULL, '2024-03-01 00:00:00')";
const ANYWHERE: [&str; 12] = [
    "name = 'emile'",
    "name = 'bob'",
    "qty / 2 > 2",
    "total = 90071992547409.93",
    "total - 0.1 = 0.2",
    r"name like 'a\_b'",
    "created < '2024-1-15'",
    "created between '2024/01/01' and '2024/01/31'",
    "date(created) = '2024-01-31 00:00:00'",
    "id in (2, 4) and created >= '2024-02-05'",
    "state = 'paid' or name is null",
    "qty = '5'",
];

fn agrees_with_mysql(setup: Setup) {
    let table = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20), state ENUM('new', 'paid', 'done'), qty INT, total DECIMAL(20, 2), created DATETIME)
         CHARSET utf8mb4; {ROWS}"
    );
    agrees_with_the_server(
        setup,
        &table,
        &[&ANYWHERE[..], &["id = 1 || id = 3", "created < 20240115", "state = 2"]].concat(),
        1,
    );
}

#[test]
fn mariadb_judges_a_filter_on_files() {
    agrees_with_mysql(Setup::mariadb_folder());
}

#[test]
fn mysql84_judges_a_filter_on_files() {
    agrees_with_mysql(Setup::mysql84_folder());
}

#[test]
fn postgres_judges_a_filter_on_files() {
    let table = format!(
        "CREATE TYPE state AS ENUM ('new', 'paid', 'done');
         CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(20) COLLATE \"und-x-icu\", state state, qty INT, total DECIMAL(20, 2), created TIMESTAMP); {ROWS}"
    );
    agrees_with_the_server(
        Setup::postgres_folder(),
        &table,
        &[&ANYWHERE[..], &["state < 'done'", "name < 'f'"]].concat(),
        0,
    );
}

#[test]
fn sqlite_judges_a_filter_on_files() {
    let table = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, name TEXT COLLATE NOCASE, state TEXT, qty INT, total DECIMAL, created DATETIME); {ROWS}"
    );
    agrees_with_the_server(Setup::sqlite_folder(), &table, &[&ANYWHERE[..], &["name = 'EMILE'"]].concat(), 0);
}

#[test]
fn mariadb_text_has_each_row_once_and_only_its_owner_can_read_any_file() {
    let archive = Setup::mariadb_folder().archive(THREE_ROWS);
    let modes = || Vec::from_iter(archive.files("").iter().map(|path| path.metadata().unwrap().mode() & 0o077));
    fs::create_dir(archive.folder()).unwrap();
    fs::write(archive.folder().join("rows"), "").unwrap();
    fs::set_permissions(archive.folder().join("rows"), Permissions::from_mode(0o644)).unwrap();
    for flags in ["--where id=1 --keep-source", "--where id=1 --keep-source", DUE] {
        archive.archive(&format!("{flags} --format tsv --file-name rows")).exits(0);
    }
    assert_eq!(fs::read_to_string(archive.folder().join("rows")).unwrap(), "1\t1\ta\n2\t1\tb\n");
    archive.archive(&format!("{ALL} --keep-source")).exits(0);
    assert!(modes().len() > 4 && modes().iter().all(|mode| *mode == 0), "{:?}", modes());

    fs::set_permissions(archive.folder(), Permissions::from_mode(0o2750)).unwrap();
    archive.archive(ALL).exits(0);
    assert!(archive.files(".parquet").iter().all(|path| path.metadata().unwrap().mode() & 0o077 == 0o040));
}

#[test]
fn mariadb_and_mysql84_float_compares_in_files_as_in_its_column() {
    for setup in [Setup::mariadb_folder(), Setup::mysql84_folder()] {
        let archive = setup.archive(
            "CREATE TABLE t (id INT PRIMARY KEY, price FLOAT(7,2), plain FLOAT);
             INSERT INTO t VALUES (1, 19.99, 19.99), (2, 0.1, 0.1), (3, NULL, NULL)",
        );
        archive.archive(ALL).exits(0);
        archive.restore("--where \"plain NOT LIKE '19.99' AND price <> 0.1\"").exits(0).moved(0);
        archive.restore("--where 'price < 19.99'").exits(0).moved(1);
        archive.restore("--where \"price = 19.99 AND plain LIKE '19.99'\"").exits(0).moved(1);
    }
}

#[test]
fn postgres_filter_on_the_whole_row_is_refused_for_files() {
    let archive = Setup::postgres_folder().archive(THREE_ROWS);
    archive.archive(ALL).exits(0);
    for filter in ["to_jsonb(t) ->> 'v' IS NULL", "t::text NOT LIKE '%a%'", "row(t.*) IS NOT NULL"] {
        archive.restore(&format!("--where \"{filter}\"")).exits(1).says("the whole row");
    }
    archive.restore("--where t.id=1").exits(0).moved(1);
}

#[test]
fn mariadb_rename_reaches_only_the_table_and_the_files_that_it_is_meant_for() {
    let archive = Setup::mariadb_folder().archive(
        "CREATE TABLE t (id INT PRIMARY KEY, v CHAR(1), w CHAR(1)); INSERT INTO t VALUES (1, 'v', 'w'), (2, 'v', 'w');
         CREATE TABLE c (id INT PRIMARY KEY, t INT, v CHAR(1), w CHAR(1), FOREIGN KEY (t) REFERENCES t (id));
         INSERT INTO c VALUES (1, 1, 'v', 'w')",
    );
    archive.archive("--where id=1 --with-children").exits(0);
    archive.source.execute("ALTER TABLE t CHANGE v w CHAR(1), CHANGE w v CHAR(1)");
    archive.archive("--where id=2 --with-children").exits(0);
    let swap = "--rename-column v=w --rename-column w=v";
    archive.restore(&format!("{ALL} {swap}")).exits(1).says("Restore them apart");
    archive.source.execute("ALTER TABLE c RENAME COLUMN w TO x");
    archive.restore(&format!("--where id=1 {swap} --rename-column c.w=x")).exits(0).moved(2);
    archive.restore(ALL).exits(0).moved(1);
    assert_eq!([archive.source.table("t"), archive.source.table("c")], ["1|v|w 2|v|w", "1|1|v|w"]);
}

#[test]
fn mariadb_rows_do_not_merge_when_a_part_of_their_key_is_dropped() {
    let archive = Setup::mariadb_folder()
        .archive("CREATE TABLE t (tenant INT, id INT, PRIMARY KEY (tenant, id)); INSERT INTO t VALUES (1, 1), (2, 1)");
    archive.archive(ALL).exits(0);
    archive.source.execute("ALTER TABLE t DROP PRIMARY KEY, DROP tenant, ADD PRIMARY KEY (id)");
    archive.restore(&format!("{ALL} --drop-column tenant")).exits(1).says("several rows could become one");
    assert_eq!(archive.filed("t"), "1|1 2|1");
}
