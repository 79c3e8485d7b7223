//! A column's type changes between an archive and its restore. The row that stayed in production has the right value.

use crate::ALL;
use crate::changes::in_files;
use crate::scene::{Ends, Report, Scene};

/// The old type, the new type, and a value.
type Change = (&'static str, &'static str, &'static str);

fn alter(scene: &Scene, column: &str, declared: &str) -> String {
    match scene.source.database().server.is_postgres() {
        true => format!("ALTER TABLE t ALTER {column} TYPE {declared} USING {column}::{declared}"),
        false => format!("ALTER TABLE t MODIFY {column} {declared}"),
    }
}

/// Rows 1 and 2 are archived, to a table and to files, and rows 3 and 4 go through the change.
fn changed(ends: Ends, (old, new, value): Change) -> [Scene; 2] {
    let rows = [1, 2, 3, 4].map(|id| format!("({id}, {value})")).join(", ");
    let sql = format!("CREATE TABLE t (id INT PRIMARY KEY, v {old}); INSERT INTO t VALUES {rows}");
    [ends.scene(&sql), in_files(ends.scene(&sql))].map(|scene| {
        scene.archive("--where id<3").exits(0).moved(2);
        scene.source.execute(&alter(&scene, "v", new));
        scene
    })
}

#[track_caller]
fn has_equal_rows(scene: &Scene, change: Change) {
    let values = scene.source.database().rows("SELECT v FROM t ORDER BY id");
    assert_eq!(values, [values.last().unwrap().as_str(); 4], "{change:?}");
}

fn come_back_as_those_that_stayed(ends: Ends, changes: &[Change]) {
    for change in changes {
        for scene in changed(ends, *change) {
            scene.restore("--where id=1").exits(0).moved(1);
            scene.archive("--where id=3").exits(0).moved(1);
            scene.restore(ALL).exits(0).moved(2);
            has_equal_rows(&scene, *change);
        }
    }
}

fn are_refused_until_the_archive_has_the_new_type(ends: Ends, changes: &[Change]) {
    for change @ (old, new, _) in changes {
        let [table, files] = changed(ends, *change);
        files.restore(ALL).exits(1).says(&format!("v is {old} in the archive"));
        table.restore(ALL).exits(1).says("give both the same type");
        table.dest.execute(&alter(&table, "v", new));
        table.restore(ALL).exits(0).moved(2);
        has_equal_rows(&table, *change);
    }
}

#[test]
fn mariadb_addresses_that_became_bytes() {
    let changes = [("inet6", "varbinary(16)", "'2001:db8::1'"), ("inet4", "varbinary(16)", "'10.0.0.1'")];
    for scene in changes.into_iter().flat_map(|change| changed(Ends::mariadb(), change)) {
        scene.restore(ALL).exits(1).says("v is inet");
    }
}

#[test]
fn postgres_bytes_and_bits_that_are_spelled_anew() {
    let changes = [("text", "bytea", r"'\x6162'"), ("bit(4)", "int", "'1101'")];
    for change in changes {
        changed(Ends::postgres(), change).iter().for_each(|scene| drop(scene.restore(ALL).exits(1).says(change.0)));
    }
}

#[test]
fn mariadb_or_mysql84_column_that_came_with_a_time_for_its_default() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let scene = ends.scene(crate::scene::THREE_ROWS);
        scene.archive("--where id=1").exits(0);
        scene.source.execute(
            "ALTER TABLE t ADD seen DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP; UPDATE t SET seen = '2020-01-01'",
        );
        scene.archive("--where id=2").exits(0);
        scene.restore("--where id<3").exits(0);
        assert_eq!(scene.source.rows("SELECT id, seen > '2021-01-01' FROM t ORDER BY id"), ["1|1", "2|0", "3|0"]);
    }
}

#[test]
fn mariadb_mysql84_or_postgres_null_of_a_rows_own_does_not_become_a_later_default() {
    for ends in [Ends::mariadb(), Ends::mysql84(), Ends::postgres()] {
        let scene = ends.scene("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
        scene.archive(ALL).exits(0);
        scene.source.execute("ALTER TABLE t ADD discount INT; INSERT INTO t VALUES (2, NULL), (3, 5)");
        scene.archive(ALL).exits(0).moved(2);
        scene.source.execute(match scene.source.database().server.is_postgres() {
            true => "ALTER TABLE t ALTER discount SET NOT NULL, ALTER discount SET DEFAULT 8",
            false => "ALTER TABLE t MODIFY discount INT NOT NULL DEFAULT 8",
        });
        scene.archive(ALL).exits(0).moved(0);
        scene.restore(ALL).exits(3).says("rejected").moved(1);
        assert_eq!((scene.source.table("t").as_str(), scene.dest.count("t")), ("3|5", 2));
    }
}

#[test]
fn mariadb_or_mysql84_text_grows_with_its_character_set() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        // In utf8mb4 the white space is past the type's last byte.
        for (declared, letters) in [("TINYTEXT", 127), ("TEXT", 32_767)] {
            let scene = ends.scene(&format!(
                "CREATE TABLE t (id INT PRIMARY KEY, v {declared} CHARSET latin1);
                 INSERT INTO t VALUES (1, concat(repeat(x'e9', {letters}), x'61200a090d0a'))"
            ));
            let texts = "SELECT md5(convert(v USING utf8mb4)) FROM t WHERE id = 1";
            let before = scene.source.rows(texts);
            scene.archive(ALL).exits(0).moved(1);
            scene.source.execute(&format!(
                "ALTER TABLE t MODIFY v {declared} CHARSET utf8mb4; INSERT INTO t VALUES (2, _utf8mb4 x'f09f9880')"
            ));
            scene.archive(ALL).exits(0).moved(1);
            assert_eq!(scene.dest.rows(texts), before);
            scene.restore(ALL).exits(3).moved(1);
            scene.source.execute("ALTER TABLE t MODIFY v MEDIUMTEXT CHARSET utf8mb4");
            scene.restore(ALL).exits(0).moved(1);
            assert_eq!(scene.source.rows(texts), before);
        }
    }
}

#[test]
fn sqlite_child_whose_link_compares_otherwise_than_its_foreign_key() {
    let scene = Ends::sqlite().scene(
        "CREATE TABLE t (id TEXT PRIMARY KEY NOT NULL); CREATE TABLE k (id INTEGER PRIMARY KEY, t_id INTEGER REFERENCES t);
         INSERT INTO t VALUES ('01'), ('1'); INSERT INTO k VALUES (7, 1)",
    );
    scene.archive("--where \"id = '01'\" --with-children").exits(1).says("or another's taken");
}

#[test]
fn mariadb_wider_types() {
    let changes = [
        ("binary(2)", "binary(4)", "'ab'"),
        ("date", "datetime(6)", "'2020-01-02'"),
        ("int", "decimal(12,2)", "10"),
        ("float", "double", "0.1"),
    ];
    come_back_as_those_that_stayed(Ends::mariadb(), &changes);
}

#[test]
fn postgres_wider_types() {
    let changes = [
        ("numeric(4,1)[]", "numeric(8,3)[]", "'{1.5,10,NULL}'"),
        ("numeric", "numeric(12,2)", "19.90"),
        ("char(2)", "char(5)", "'a'"),
        ("date", "timestamp", "'2020-01-02'"),
        ("json", "jsonb", r#"'{"b":1.50,"c":1e-05,"a":[2]}'"#),
    ];
    come_back_as_those_that_stayed(Ends::postgres(), &changes);
}

#[test]
fn mariadb_values_that_became_text() {
    let changes = [
        ("decimal(4,2)", "varchar(30)", "1.5"),
        ("float", "varchar(30)", "0.1"),
        ("datetime", "varchar(30)", "'2020-01-02 00:00:00'"),
        ("time(3)", "varchar(30)", "'03:04:05.1'"),
        ("int(3) unsigned zerofill", "varchar(30)", "7"),
    ];
    are_refused_until_the_archive_has_the_new_type(Ends::mariadb(), &changes);
}

#[test]
fn postgres_values_that_a_cast_changes() {
    let changes = [
        ("character(5)", "text", "'a'"),
        ("boolean", "text", "true"),
        ("inet", "varchar(50)", "'10.0.0.1'"),
        ("numeric(4,2)", "text", "1.5"),
        ("real", "double precision", "0.1"),
    ];
    are_refused_until_the_archive_has_the_new_type(Ends::postgres(), &changes);
}

#[test]
fn mariadb_integers_and_dates_come_back_from_files_as_text() {
    for change in [("int", "varchar(20)", "70"), ("date", "varchar(20)", "'2020-01-02'")] {
        let [_, files] = changed(Ends::mariadb(), change);
        files.restore(ALL).exits(0).moved(2);
        has_equal_rows(&files, change);
    }
}

#[test]
fn postgres_value_that_a_narrower_type_would_round_is_not_restored() {
    for scene in changed(Ends::postgres(), ("numeric(8,3)[]", "numeric(4,1)[]", "'{1.55}'")) {
        scene.restore(ALL).exits(3).left(&["id=1 altered v", "id=2 altered v"]);
    }
}

#[test]
fn postgres_document_with_a_near_number_is_no_copy() {
    for scene in changed(Ends::postgres(), ("json", "jsonb", "'[1.0000000000000002]'")) {
        scene.source.execute("INSERT INTO t VALUES (1, '[1.0]')");
        scene.restore(ALL).exits(3).moved(1).left(&["id=1 conflict v"]);
    }
}

/// Row 1 has a spare, and the application has deleted it.
fn with_a_spare(ends: Ends, (old, new, key): Change) -> Scene {
    let scene = ends.scene(&format!("CREATE TABLE t (k {old} PRIMARY KEY, id INT); INSERT INTO t VALUES ({key}, 1)"));
    scene.archive(&format!("{ALL} --keep-source")).exits(0);
    scene.source.execute("DELETE FROM t");
    [&scene.source, &scene.dest].iter().for_each(|side| side.execute(&alter(&scene, "k", new)));
    scene
}

#[test]
fn mariadb_and_postgres_spare_stays_one_when_its_key_is_spelled_anew() {
    for (ends, change) in [
        (Ends::mariadb(), ("binary(2)", "binary(4)", "'ab'")),
        (Ends::mariadb(), ("varchar(5) CHARSET latin1", "varchar(5) CHARSET utf8mb4", "'é'")),
        (Ends::postgres(), ("char(2)", "char(5)", "'a'")),
        (Ends::postgres(), ("date", "timestamp", "'2020-01-02'")),
    ] {
        with_a_spare(ends, change).restore(ALL).exits(1).says("another key");
    }
    for change in [("int", "bigint", "1"), ("varchar(2)", "varchar(9)", "'a'")] {
        for ends in [Ends::mariadb(), Ends::postgres()] {
            with_a_spare(ends, change).restore(ALL).exits(0).moved(0);
        }
    }
}

#[test]
fn mariadb_and_mysql84_rows_from_before_a_column_get_its_exact_default() {
    let columns = [
        "stamp TIMESTAMP NULL DEFAULT '2020-06-01'",
        "flag BIT(1) DEFAULT b'1'",
        "mood VARCHAR(9) CHARSET utf8mb4 DEFAULT '👍'",
        "size FLOAT DEFAULT 1234567",
        "weight FLOAT NOT NULL DEFAULT 1234567",
        "raw BINARY(2) DEFAULT 0xFF80",
        "address VARBINARY(16) NOT NULL DEFAULT 0x7F000001",
        "doc JSON DEFAULT ('{}')",
    ];
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let scene = ends.scene(crate::scene::THREE_ROWS);
        scene.archive("--where id=1").exits(0);
        scene.source.execute(&format!("SET time_zone = '+08:00'; ALTER TABLE t ADD {}", columns.join(", ADD ")));
        scene.archive("--where id=2").exits(0);
        scene.restore("--where id<3").exits(0).moved(2);
        let values = scene.source.rows(
            "SELECT stamp, flag + 0, mood, size * 1e0, weight * 1e0, hex(raw), hex(address), doc FROM t ORDER BY id",
        );
        assert_eq!(values, [values[2].as_str(); 3]);
    }
}

#[test]
fn mysql84_empty_table_gives_its_exact_default_too() {
    let scene = Ends::mysql84().scene(crate::scene::THREE_ROWS);
    scene.archive(ALL).exits(0);
    scene.source.execute("ALTER TABLE t ADD address VARBINARY(16) NOT NULL DEFAULT 0x7F000001");
    scene.archive(ALL).exits(0).moved(0);
    scene.restore(ALL).exits(0).moved(3);
    assert_eq!(scene.source.count("t WHERE address = 0x7F000001"), 3);
}

#[test]
fn postgres_xml_keeps_its_declaration() {
    let document = "E'<?xml version=\"1.0\" encoding=\"UTF-8\"?>\\n\\n<a/>'::xml";
    let sql = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, x xml, xs xml[]); INSERT INTO t SELECT n, {document}, ARRAY[{document}] FROM generate_series(1, 2) n"
    );
    for scene in [Ends::postgres().scene(&sql), in_files(Ends::postgres().scene(&sql))] {
        scene.archive("--where id=1").exits(0).moved(1);
        scene.restore(ALL).exits(0).moved(1);
        assert_eq!(scene.source.rows("SELECT length(x::text), length(xs[1]::text) FROM t"), ["44|44"; 2]);
    }
}

#[test]
fn postgres_text_that_utf8_would_change_stays() {
    let private = crate::support::PrivateServer::start("postgres", &[], &[]);
    private.server.execute("CREATE DATABASE jp TEMPLATE template0 ENCODING 'EUC_JP' LOCALE 'C'");
    let url = |database: &str| {
        format!("postgres://dba:{}@127.0.0.1:{}/{database}", crate::support::server::PASSWORD, private.server.port)
    };
    let mut source = postgres::Client::connect(&url("jp"), postgres::NoTls).unwrap();
    let rows = r"INSERT INTO t VALUES (1, convert_from('\xadf0', 'EUC_JP')), (2, '中')";
    source.batch_execute(&format!("CREATE TABLE t (id INT PRIMARY KEY, v CHAR(3)); {rows}")).unwrap();
    let home = crate::support::Home::default();
    let archive = |id: u32| {
        home.run(&format!("archive --source {} --dest {} --table t --where id={id} --yes", url("jp"), url("postgres")))
    };
    archive(1).exits(1).says("a value of v would change in UTF-8");
    archive(2).exits(0);
    assert_eq!(source.query_one("SELECT id FROM t", &[]).unwrap().get::<_, i32>(0), 1);
}

#[test]
fn postgres_value_that_its_text_would_cut_stays() {
    let declared = r#"'<?xml version="1.0" encoding="UTF-8"?><a/>'"#;
    let record = "CREATE TYPE note AS (n INT, body xml)";
    let seg = "CREATE EXTENSION seg";
    for (setup, kind, cut, whole) in [
        (record, "note", format!("ROW(1, {declared})"), "ROW(1, '<a>' || repeat('x', 9000) || '</a>')::text::note"),
        (record, "note[]", format!("ARRAY[ROW(1, {declared})::note]"), "ARRAY[ROW(1, '<a/>')::note]"),
        (seg, "seg", "'1.234567'".to_owned(), "'<1.5 .. 2.25'"),
        (seg, "seg[]", "'{1.234567}'".to_owned(), "'{1.23457, NULL}'"),
    ] {
        let scene = Ends::postgres().scene(&format!(
            "{setup}; CREATE TABLE t (id INT PRIMARY KEY, v {kind}); INSERT INTO t VALUES (1, {cut}), (2, {whole}), (3, NULL)"
        ));
        let before = scene.source.rows("SELECT id, v::text FROM t ORDER BY id");
        scene.archive(ALL).exits(1).says("a value of v would lose");
        scene.archive("--where 'id > 1'").exits(0).moved(2);
        scene.source.execute(&format!("UPDATE t SET v = v::text::{kind}"));
        scene.archive(ALL).exits(0).moved(1);
        scene.restore(ALL).exits(0).moved(3);
        assert_eq!(scene.source.rows("SELECT id, v::text FROM t ORDER BY id"), before);
    }
}
