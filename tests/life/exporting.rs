//! `export`, `find` in files, and copies into a side table.

use crate::archive::{Archive, KINDS, Kind};
use crate::scene::Ends;

mod duckdb {
    use super::*;
    scenarios!(crate::scene::Ends, [mariadb, postgres, sqlite]: [matching_rows_are_handed_out_in_each_format_and_the_archive_stays_whole]);
}

scenarios!(crate::scene::Ends, [mariadb, postgres]: [find_opens_only_the_files_that_can_have_the_key]);

fn matching_rows_are_handed_out_in_each_format_and_the_archive_stays_whole(ends: Ends) {
    for archive in KINDS.map(|kind| Archive::new(ends, kind)) {
        archive
            .source
            .execute("UPDATE t SET v = '=1,\"a''é' WHERE id = 4; UPDATE t SET v = NULL, customer = -1 WHERE id = 24");
        let before = archive.source.rows("SELECT id, customer, created, v FROM t WHERE id IN (4, 24) ORDER BY id");
        archive.take("--where 'id <= 20'");
        archive.source.execute("ALTER TABLE t ADD COLUMN more INT");
        archive.take("");
        let export = |flags: &str| archive.home.run(&archive.filtered(&format!("export {flags}"), "id IN (4, 24)"));
        let csv = "id,customer,created,v,more\n4,4,2005-01-15,\"'=1,\"\"a'é\",\n24,-1,2020-02-15,,\n";
        assert_eq!(export("").exits(0).out, csv, "{:?}", archive.kind);

        export("--format parquet --output out.parquet").exits(0).says("exported 2 rows");
        export("--format parquet --output out.parquet").exits(1).says("out.parquet");
        let duckdb = std::path::PathBuf::from(std::env::var("STOWDECK_TEST_FILE_TOOLS").unwrap()).join("duckdb");
        let sql = format!("SELECT id, customer, created, v FROM '{}'", archive.home.path("out.parquet").display());
        let read = std::process::Command::new(duckdb).args(["-list", "-noheader", "-c", &sql]).output().unwrap();
        assert_eq!(Vec::from_iter(String::from_utf8(read.stdout).unwrap().lines()), before);

        archive.restore("--where 'id IN (4, 24)' --copy-to side").exits(0);
        archive.restore("--where 1=1 --copy-to t").exits(1).says("exists");
        assert_eq!(archive.source.rows("SELECT id, customer, created, v FROM side ORDER BY id"), before);
        archive.is_accounted_for();
        if archive.kind == Kind::Files {
            archive.source.execute(&export("--format sql").exits(0).out);
            assert_eq!(archive.source.rows("SELECT id, customer, created, v FROM t ORDER BY id"), before);
        }
        let lines = format!("export --dest {} --table {}", archive.urls[1], archive.name("line"));
        assert_eq!(archive.home.run(&lines).exits(0).out.lines().count(), 61);
    }
}

fn find_opens_only_the_files_that_can_have_the_key(ends: Ends) {
    let archive = Archive::new(ends, Kind::Files);
    archive.take("");
    let find = |words: &str| archive.home.run(&format!("find t {words} {} --json", archive.ends()));
    assert_eq!(find("customer=3").exits(3).json()["rows"].as_array().unwrap().len(), 6);
    archive
        .files(".parquet")
        .iter()
        .filter(|path| !path.to_str().unwrap().contains("2020-01"))
        .for_each(|path| std::fs::remove_file(path).unwrap());
    let found = find("15").exits(0).json();
    assert_eq!([&found["rows"][0]["key"], &found["rows"][0]["side"]], ["id=15", "dest"]);
    find("25").exits(3).says("is missing");
}
