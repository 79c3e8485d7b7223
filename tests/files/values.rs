//! What Parquet makes of values. `STOWDECK_TEST_SEED` and `STOWDECK_TEST_TABLES` choose other random tables, or more.

use crate::archive::Setup;
use crate::column_types::random_tables;
use crate::scene::Report;

fn round_trip(setup: Setup, sql: &str, batch_rows: u8) {
    let archive = setup.archive(sql);
    let (before, flags) = (archive.source.exact("t"), format!("--where 1=1 --batch-rows {batch_rows}"));
    archive.archive(&format!("{flags} --file-rows 10")).exits(0).moved(before.len() as u64);
    assert_eq!(
        (archive.source.count("t"), archive.query("t", "SELECT count(hash(files)) FROM files")),
        (0, vec![before.len().to_string()])
    );
    archive.is_sound();
    archive.restore(&flags).exits(0);
    assert_eq!((archive.source.exact("t"), archive.names()), (before, vec![]));
}

#[test]
fn postgres_every_column_type_keeps_its_bytes() {
    for (ends, sql, batch_rows) in crate::postgres_column_types::random_tables(3) {
        round_trip(Setup { ends, in_bucket: false }, &sql, batch_rows);
    }
}

fn every_column_type_keeps_its_bytes(setup: Setup) {
    for (sql, batch_rows) in random_tables(setup.ends, 3) {
        round_trip(setup, &sql, batch_rows);
    }
}

scenarios!([mariadb_folder, mariadb_bucket, mysql84_folder, sqlite_folder]: [every_column_type_keeps_its_bytes]);

/// Archives one row, and returns each column's type and value as DuckDB has them, and then the exact values.
fn as_read(setup: Setup, columns: &[(&str, &str)]) -> Vec<String> {
    let declared: String = (0..).zip(columns).map(|(place, (declared, _))| format!(", c{place} {declared}")).collect();
    let values: String = columns.iter().map(|(_, value)| format!(", {value}")).collect();
    let archive =
        setup.archive(&format!("CREATE TABLE t (id INT PRIMARY KEY{declared}); INSERT INTO t VALUES (1{values})"));
    let before = archive.source.exact("t");
    archive.archive("--where 1=1").exits(0);
    let each: String =
        (0..columns.len()).map(|place| format!("SELECT typeof(c{place}), c{place} FROM files;")).collect();
    let read = archive.query("t", &format!("SET TimeZone = 'UTC'; {each} SELECT _stowdeck_exact FROM files"));
    archive.restore_run(1, "").exits(0);
    assert_eq!(archive.source.exact("t"), before);
    read
}

#[track_caller]
fn reads_as(setup: Setup, cases: &[(&str, &str, &str)], exact: &str) {
    let columns: Vec<(&str, &str)> = cases.iter().map(|(declared, value, _)| (*declared, *value)).collect();
    assert_eq!(as_read(setup, &columns), cases.iter().map(|(.., read)| *read).chain([exact]).collect::<Vec<_>>());
}

#[test]
fn mariadb_duckdb_reads_the_sources_values() {
    let cases = [
        ("BIGINT", "-9223372036854775808", "BIGINT|-9223372036854775808"),
        ("BIGINT UNSIGNED", "18446744073709551615", "UBIGINT|18446744073709551615"),
        ("INT UNSIGNED", "4294967295", "BIGINT|4294967295"),
        ("DECIMAL(12,4)", "-0.0500", "DECIMAL(12,4)|-0.0500"),
        (
            "DECIMAL(38,10)",
            "'-1234567890123456789012345678.0123456789'",
            "DECIMAL(38,10)|-1234567890123456789012345678.0123456789",
        ),
        ("DECIMAL(65,30)", "'1.000000000000000000000000000001'", "VARCHAR|1.000000000000000000000000000001"),
        ("FLOAT", "1234567.875", "DOUBLE|1234567.875"),
        ("DOUBLE", "0.1e0 + 0.2e0", "DOUBLE|0.30000000000000004"),
        ("DATE", "'1000-01-01'", "DATE|1000-01-01"),
        ("DATETIME(6)", "'1969-12-31 23:59:59.000001'", "TIMESTAMP|1969-12-31 23:59:59.000001"),
        ("TIMESTAMP(3) NULL", "'2023-11-05 05:30:00.5'", "TIMESTAMP WITH TIME ZONE|2023-11-05 05:30:00.5+00"),
        ("TIME(2)", "'23:59:59.25'", "VARCHAR|23:59:59.25"),
        ("BIT(9)", "257", "BIGINT|257"),
        ("ENUM('z', 'a')", "'a'", "VARCHAR|a"),
        ("BLOB", "x'00FF80'", "BLOB|\\x00\\xFF\\x80"),
        ("TEXT CHARSET utf8mb4", "'é中😀'", "VARCHAR|é中😀"),
        ("TEXT CHARSET latin1", "'é€'", "VARCHAR|é€"),
        ("TEXT CHARSET gbk", "'中表'", "VARCHAR|中表"),
        ("TEXT CHARSET utf16", "'中😀'", "VARCHAR|中😀"),
        ("TEXT", "''", "VARCHAR|"),
        ("TEXT", "NULL", "VARCHAR|NULL"),
    ];
    reads_as(Setup::mariadb_bucket(), &cases, "NULL");
}

#[test]
fn mariadb_what_a_type_cannot_hold_is_kept_beside_it() {
    let cases = [
        ("DATE", "'0000-00-00'", "DATE|NULL"),
        ("DATETIME", "'2020-00-15 10:00:00'", "TIMESTAMP|NULL"),
        ("TEXT CHARSET ascii", "x'41FF'", "VARCHAR|A\u{fffd}"),
    ];
    let exact = r#"{"c0":"0000-00-00","c1":"2020-00-15 10:00:00","c2":{"hex":"41ff"}}"#;
    reads_as(Setup::mariadb_folder(), &cases, exact);
}

#[test]
fn a_sqlite_value_of_another_type_than_its_column_is_kept_beside_it() {
    let cases = [
        ("INT", "7", "BIGINT|7"),
        ("REAL", "0.1", "DOUBLE|0.1"),
        ("TEXT", "'é'", "VARCHAR|é"),
        ("INT", "'x'", "BIGINT|NULL"),
    ];
    reads_as(Setup::sqlite_folder(), &cases, r#"{"c3":"tx"}"#);
}

#[test]
fn postgres_duckdb_reads_the_sources_values() {
    let cases = [
        ("boolean", "true", "BOOLEAN|true"),
        ("numeric(20,2)", "-10.50", "DECIMAL(20,2)|-10.50"),
        ("numeric", "1.500", "VARCHAR|1.500"),
        ("real", "16777216", "FLOAT|16777216.0"),
        ("float8", "0.00001", "DOUBLE|1e-05"),
        ("float8", "123456789012345", "DOUBLE|123456789012345.0"),
        ("float8", "'-Infinity'", "DOUBLE|-inf"),
        ("date", "'2020-02-29'", "DATE|2020-02-29"),
        ("timestamp", "'2020-01-01'", "TIMESTAMP|2020-01-01 00:00:00"),
        ("timestamptz", "'2020-01-01 08:00:00.25+08'", "TIMESTAMP WITH TIME ZONE|2020-01-01 00:00:00.25+00"),
        ("bytea", "'\\x00ff'", "BLOB|\\x00\\xFF"),
        ("int[]", "'{1,NULL}'", "VARCHAR|{1,NULL}"),
        ("date", "'0044-03-15 BC'", "DATE|NULL"),
    ];
    reads_as(Setup::postgres_folder(), &cases, r#"{"c12":"0044-03-15 BC"}"#);
}
