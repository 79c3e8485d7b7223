//! A filter on an archive, after the source's column has become narrower, or another than the archive has.

use crate::archive::{Archive, Kind};
use crate::scene::Ends;

/// Orders 1 and 2 are in files, with `values` in the column `s`.
fn in_files(ends: Ends, declared: &str, values: [&str; 2]) -> Archive {
    archived(ends, Kind::Files, declared, values)
}

fn archived(ends: Ends, kind: Kind, declared: &str, [first, second]: [&str; 2]) -> Archive {
    let archive = Archive::new(ends, kind);
    archive.source.execute(&format!(
        "ALTER TABLE t ADD s {declared}; UPDATE t SET s = {first} WHERE id = 1; UPDATE t SET s = {second} WHERE id = 2"
    ));
    archive.take("--where id<3");
    archive
}

/// Each case has the old type, the new, a value that fits, one that does not, and a filter that only the first matches.
fn picks_no_row_by_a_value_that_does_not_fit(ends: Ends, change: &str, cases: &[[&str; 5]]) {
    for [old, new, fitting, unfitting, filter] in cases {
        let [archive, harmless] = [unfitting, &"NULL"].map(|other| in_files(ends, old, [fitting, other]));
        [&archive, &harmless].iter().for_each(|one| one.source.execute(&format!("ALTER TABLE t {change} {new}")));
        for command in ["erase --yes", "export"] {
            archive.home.run(&archive.filtered(command, filter)).exits(1).says("values of s that do not fit");
        }
        assert_ne!(archive.restore("--where 1=1 --copy-to side").code, Some(0), "{new}");
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(0);
        harmless.home.run(&harmless.filtered("erase --yes", filter)).exits(0);
        assert_eq!([archive.ids("t"), harmless.ids("t")], [[2], [2]], "{new}");
    }
}

#[test]
fn mysql84_filter_picks_no_row_by_a_value_that_does_not_fit() {
    let cases = [
        ["INT", "INT UNSIGNED", "5", "-1", "s > 1"],
        ["DECIMAL(10,2)", "INT", "0", "0.25", "s = 0"],
        ["VARCHAR(9) CHARSET utf8mb4", "VARCHAR(9) CHARSET latin1", "'??'", "'中文'", "s = '??'"],
    ];
    picks_no_row_by_a_value_that_does_not_fit(Ends::mysql84(), "MODIFY s", &cases);
}

#[test]
fn mariadb_filter_picks_no_row_by_a_value_that_does_not_fit() {
    let cases = [
        ["DATETIME", "DATE", "'2020-01-01'", "'2020-01-01 10:00'", "s < '2020-01-01 05:00'"],
        ["TIMESTAMP(6) NULL", "TIMESTAMP NULL", "'2020-01-01'", "'2020-01-01 00:00:00.4'", "s = '2020-01-01'"],
    ];
    picks_no_row_by_a_value_that_does_not_fit(Ends::mariadb(), "MODIFY s", &cases);
}

#[test]
fn postgres_filter_picks_no_row_by_a_value_that_does_not_fit() {
    let cases = [
        ["varchar(20)", "varchar(3)", "'abc'", "'abcdef'", "s = 'abc'"],
        ["numeric(10,2)", "numeric(10,0)", "0", "0.25", "s = 0"],
    ];
    picks_no_row_by_a_value_that_does_not_fit(Ends::postgres(), "ALTER s TYPE", &cases);
}

#[test]
fn postgres_filter_is_refused_on_a_column_that_a_cast_respelled() {
    let archive = in_files(Ends::postgres(), "boolean", ["true", "false"]);
    archive.source.execute("ALTER TABLE t ALTER s TYPE text");
    archive.home.run(&archive.filtered("erase --yes", "s <> 'true'")).exits(1).says("s is boolean in the archive");
    archive.restore("--where 1=1 --copy-to side").exits(1).says("s is boolean in the archive");
}

#[test]
fn mariadb_filter_on_files_sees_a_value_with_its_new_padding() {
    let archive = in_files(Ends::mariadb(), "BINARY(2)", ["'ab'", "'cd'"]);
    archive.source.execute("ALTER TABLE t MODIFY s BINARY(4)");
    archive.home.run(&archive.filtered("erase --yes", "s = 0x61620000")).exits(0);
    assert_eq!(archive.ids("t"), [2]);
}

#[test]
fn postgres_files_are_not_ruled_out_by_dates_of_an_earlier_type() {
    let archive = Archive::new(Ends::postgres(), Kind::Files);
    archive.source.execute("ALTER TABLE t ALTER created TYPE timestamp USING created + time '23:00'");
    archive.take("");
    archive.source.execute("ALTER TABLE t ALTER created TYPE date");
    archive.home.run(&archive.filtered("erase --yes", "created = '2020-01-15'")).exits(1).says("do not fit");
}

#[test]
fn mariadb_and_postgres_filter_on_a_table_is_refused_where_the_source_now_compares_otherwise() {
    let uuid = "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'";
    for (ends, old, value, change) in [
        (Ends::mariadb(), "VARCHAR(9) COLLATE utf8mb4_bin", "'Bob'", "MODIFY s VARCHAR(9) COLLATE utf8mb4_general_ci"),
        (Ends::mariadb(), "VARCHAR(9) CHARSET latin1", "'Müller'", "MODIFY s VARCHAR(9) CHARSET utf8mb4"),
        (Ends::postgres(), "text", uuid, "ALTER s TYPE uuid USING s::uuid"),
        (Ends::postgres(), "date", "'2020-01-01'", "ALTER s TYPE timestamp"),
    ] {
        let archive = archived(ends, Kind::Table, old, [value, "NULL"]);
        archive.source.execute(&format!("ALTER TABLE t {change}"));
        let filter = format!("s = {}", value.to_lowercase());
        archive.home.run(&archive.filtered("erase --yes", &filter)).exits(1).says("s has been changed in");
        archive.restore(&format!("--where \"{filter}\"")).exits(1).says("s has been changed in");
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(0);
    }
    for (ends, old, change) in
        [(Ends::mariadb(), "VARCHAR(9)", "MODIFY s TEXT"), (Ends::postgres(), "int", "ALTER s TYPE bigint")]
    {
        let archive = archived(ends, Kind::Table, old, ["1", "2"]);
        archive.source.execute(&format!("ALTER TABLE t {change}"));
        archive.home.run(&archive.filtered("erase --yes", "s = '1'")).exits(0);
        assert_eq!(archive.ids("t"), [2]);
    }
}

#[test]
fn mariadb_and_postgres_filter_is_refused_on_a_name_that_has_passed_to_another_column() {
    for (ends, kind) in
        [Ends::mariadb(), Ends::postgres()].into_iter().flat_map(|ends| [(ends, Kind::Files), (ends, Kind::Table)])
    {
        let archive = archived(ends, kind, "INT", ["7", "8"]);
        archive.source.execute("ALTER TABLE t RENAME COLUMN s TO s_old; ALTER TABLE t ADD s INT");
        for command in ["erase --yes", "export"] {
            archive.home.run(&archive.filtered(command, "s = 7")).exits(1).says("does not seem to be the one in");
        }
        archive.home.run(&archive.filtered("erase --yes", "customer = 1")).exits(0);
        assert_eq!(archive.ids("t"), [2]);
    }
}
