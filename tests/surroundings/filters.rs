//! A filter picks the same rows from the first batch to the last.

use crate::ownership::{FAMILIES, WITH_ITEMS};
use crate::scene::{COLUMNS, Ends, Report, Scene, numbers};

scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [
    a_value_from_the_table_itself_is_fixed_at_the_start,
    rows_of_the_table_itself_and_chance_are_refused,
    other_tables_and_a_rows_own_children_may_be_read,
    the_clock_stands_still,
    a_set_in_further_brackets_is_still_a_set,
]);

fn thousand(ends: Ends) -> Scene {
    ends.scene(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, n, 'a' FROM {}", numbers(1000)))
}

fn a_set_in_further_brackets_is_still_a_set(ends: Ends) {
    let scene = thousand(ends);
    scene.source.execute("CREATE TABLE kept (id INT)");
    let filter = "id not in ((select id from kept))";
    let due = scene.source.count(&format!("t WHERE {filter}"));
    scene.archive(&format!("--where '{filter}'")).exits(0).moved(due);
}

#[test]
fn sqlite_a_quoted_column_in_a_subquery_is_no_string() {
    let scene = thousand(Ends::sqlite());
    scene.source.execute("CREATE TABLE kept (t_id INT); INSERT INTO kept VALUES (2)");
    scene.archive(r#"--where '(select count(*) from "kept" where "t_id" = "id") = 0'"#).exits(0).moved(999);
}

#[test]
fn postgres_table_is_known_by_a_name_of_three_parts() {
    let scene = thousand(Ends::postgres());
    let name = format!("postgres.{}.t", scene.source.database().name);
    scene.refuses(&format!("--where 'exists (select 1 from {name} b where b.id = t.id + 1)'"), "could pick other rows");
}

fn a_value_from_the_table_itself_is_fixed_at_the_start(ends: Ends) {
    let scene = thousand(ends);
    let flags = "--where 'due < (select min(due) + 400 from t)' --batch-rows 50";
    scene.home.run(&scene.line("purge", flags)).exits(0).moved(400);
    scene.archive(flags).exits(0).moved(400);
    scene.restore(flags).exits(0).moved(400);
}

fn rows_of_the_table_itself_and_chance_are_refused(ends: Ends) {
    let scene = thousand(ends);
    scene.refuses("--where 'exists (select 1 from t later where later.id = t.id + 1)'", "could pick other rows");
    scene.refuses("--where 'random() < 0.5'", "picks other rows each time");
    scene
        .source
        .execute("CREATE VIEW firsts AS SELECT min(id) AS id FROM t; CREATE VIEW above AS SELECT id FROM firsts");
    scene.archive("--where 'id in (select id from above)'").exits(1).says("firsts, which the filter uses, reads");
    assert_eq!(scene.source.count("t"), 1000);
}

fn other_tables_and_a_rows_own_children_may_be_read(ends: Ends) {
    let scene = thousand(ends);
    scene.source.execute(FAMILIES);
    scene
        .archive(&format!("--where 'exists (select 1 from items where t_id = t.id and items.id = 20)' {WITH_ITEMS}"))
        .exits(0)
        .moved(2);
    scene
        .archive(&format!("--where 'not exists (select 1 from items where t_id = t.due + 1)' {WITH_ITEMS}"))
        .exits(1)
        .says("could pick other rows");
    scene.archive("--where 'id in (select id from items)'").exits(0).moved(3);
}

#[test]
fn mysql84_mariadb_postgres_and_sqlite_subqueries_keep_their_type_and_their_collation() {
    let mut cases = [Ends::mysql84(), Ends::mariadb()]
        .map(|ends| {
            (
                ends,
                "DECIMAL(10, 6)",
                "(1, 1.666680), (2, 1.5)",
                "INT); INSERT INTO k VALUES (1), (2), (2)",
                "v < (select avg(v) from k)",
            )
        })
        .to_vec();
    for ends in [Ends::mysql84(), Ends::mariadb()] {
        let rate = "DOUBLE); INSERT INTO k VALUES (1.1)";
        cases.push((ends, "INT", "(1, 100), (2, 1)", rate, "v * (select v from k) <= 110"));
        let (rows, fine) = ("(1, 1), (2, 2)", "DECIMAL(30, 20)); INSERT INTO k VALUES (1.00000000000000000001)");
        cases.push((ends, "INT", rows, fine, "v < (select v from k)"));
    }
    for other in
        ["INT); INSERT INTO k VALUES (500)", "BLOB); INSERT INTO k VALUES (500)", "TEXT); INSERT INTO k VALUES (500)"]
    {
        for filter in ["v <= (select v from k)", "v + 0 <= (select v from k)", "v > (select max(v) from k)"] {
            cases.push((Ends::sqlite(), "TEXT", "(1, '1000'), (2, '60'), (3, '500')", other, filter));
        }
    }
    let icu = "TEXT COLLATE \"en-x-icu\"); INSERT INTO k VALUES ('m')";
    cases.push((Ends::postgres(), "TEXT", "(1, 'Young'), (2, 'adams')", icu, "v < (select max(v) from k)"));
    for (ends, kind, rows, other, filter) in cases {
        let scene = ends.scene(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, v {kind}); INSERT INTO t VALUES {rows}; CREATE TABLE k (v {other}"
        ));
        let kept = scene.source.rows(&format!("SELECT id FROM t WHERE NOT ({filter}) ORDER BY id"));
        scene.home.run(&scene.line("purge", &format!("--where '{filter}'"))).exits(0);
        assert_eq!(scene.source.rows("SELECT id FROM t ORDER BY id"), kept, "{ends:?} {other} {filter}");
    }
}

#[test]
fn postgres_filter_that_sorts_or_prints_otherwise_is_refused() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, name TEXT COLLATE \"en-x-icu\", day DATE);
         INSERT INTO t VALUES (1, 'adams', '2020-01-05'), (2, 'Young', '2020-01-05')",
    );
    let in_german = |filter: &str| {
        let mut command = scene.home.command(&scene.line("archive", &format!("--where \"{filter}\"")));
        command.env("PGDATESTYLE", "German");
        crate::support::Running::start(command).finish()
    };
    in_german("day::text not like '05.01.%'").exits(1).says("DateStyle is German");
    in_german("day < '06.01.2020'").exits(0).moved(2);
    scene.restore("--where \"name < 'm'\"").exits(1).says("name has the collation en-x-icu");
    scene.restore("--where \"name = 'adams' and id < 5\"").exits(0).moved(1);
}

#[test]
fn postgres_filter_that_folds_case_otherwise_is_refused() {
    let scene = Ends::postgres()
        .scene("CREATE TABLE t (id INT PRIMARY KEY, name TEXT COLLATE \"C.utf8\"); INSERT INTO t VALUES (1, 'é')");
    scene.archive("--where id=1").exits(0);
    scene.restore("--where \"upper(name) = 'É'\"").exits(1).says("COLLATE");
    scene.restore("--where \"lower(name) <> 'e'\"").exits(0).moved(1);
}

#[test]
fn mariadb_modes_that_would_change_a_filter_refuse_it() {
    let private = crate::support::PrivateServer::start(
        "mariadb",
        &["--sql-mode=EMPTY_STRING_IS_NULL,PAD_CHAR_TO_FULL_LENGTH"],
        &[],
    );
    let scene = Ends(Some([private.server; 2]))
        .scene("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(3), c CHAR(3)); INSERT INTO t VALUES (1, 'a', 'a')");
    scene.refuses("--where \"v <> ''\"", "EMPTY_STRING_IS_NULL");
    scene.refuses("--where 'length(c) < 3'", "PAD_CHAR_TO_FULL_LENGTH");
    scene.archive("--where \"rtrim(c) = 'a'\"").exits(0).moved(1);
}

#[test]
fn postgres_rows_under_another_name_are_the_same_rows() {
    let mut scene = Ends::postgres().scene(
        "CREATE TABLE whole (id INT PRIMARY KEY, p INT) PARTITION BY RANGE (id); CREATE TABLE t PARTITION OF whole DEFAULT",
    );
    scene.refuses("--where 'not exists (select 1 from whole z where z.id = t.p)'", "could pick other rows");
    scene.table = "whole".to_owned();
    scene.refuses("--where 'not exists (select 1 from t z where z.id = whole.p)'", "could pick other rows");
}

#[test]
fn postgres_settings_that_give_a_name_or_a_text_another_meaning_refuse_it() {
    let private = crate::support::PrivateServer::start(
        "postgres",
        &["--search-path=a,public", "--standard-conforming-strings=off"],
        &[],
    );
    private
        .server
        .execute("CREATE SCHEMA a; CREATE TABLE a.t (v TEXT PRIMARY KEY); CREATE TABLE public.t (v TEXT PRIMARY KEY)");
    let url = format!("postgres://dba:{}@127.0.0.1:{}/postgres", crate::support::server::PASSWORD, private.server.port);
    let purge =
        |rest: &str| crate::support::Home::default().run(&format!("archive --purge --yes --source {url} {rest}"));
    purge("--table t --where true").exits(1).says("a.t by the search path");
    purge(r#"--table a.t --where "v <> 'x\\ty'""#).exits(1).says("standard_conforming_strings");
    purge("--table a.t --where true").exits(0);
}

#[test]
fn mysql84_filter_that_the_server_warns_of_deletes_nothing() {
    let scene = thousand(Ends::mysql84());
    scene.source.execute("CREATE TABLE holds SELECT id FROM t WHERE id <= 400");
    for filter in ["not find_in_set(id, (select group_concat(id) from holds))", "v = 0"] {
        scene.home.run(&scene.line("purge", &format!("--where '{filter}'"))).exits(1).says("the server warns");
        assert_eq!(scene.source.count("t"), 1000);
    }
}

#[test]
fn a_url_that_is_given_where_none_belongs_is_shown_without_its_password() {
    let outcome = crate::support::Home::default().run("archive mysql://dba:Zq9secret@127.0.0.1:1/x --table t").exits(2);
    assert!(outcome.err.contains("dba@127") && !outcome.err.contains("Zq9"), "{}", outcome.err);
}

fn the_clock_stands_still(ends: Ends) {
    let (time, in_a_moment) = match ends.0 {
        Some([source, _]) if source.is_postgres() => ("TIMESTAMP", "now()"),
        Some(_) => ("DATETIME", "now()"),
        None => ("DATETIME", "datetime('now')"),
    };
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, at {time}); INSERT INTO t VALUES (1, '2020-01-01 00:00:00'), (2, '2020-01-01 00:00:00')"
    ));
    let run = scene.held_at("verified", "archive", &format!("--where \"at < {in_a_moment}\""));
    scene.source.execute(&format!("UPDATE t SET at = {in_a_moment} WHERE id = 2"));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    scene.finish(run, "verified").exits(0).moved(1);
}

#[test]
fn postgres_filter_that_the_clients_settings_would_read_otherwise_is_refused() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, b bytea, f float8, i interval, a text[]);
         INSERT INTO t VALUES (1, 'ab', 0.1::float8 + 0.2, '1 day', ARRAY['NULL'])",
    );
    let purge = |setting: &str, filter: &str| {
        let mut command = scene.home.command(&scene.line("purge", &format!("--where \"{filter}\"")));
        command.env("PGOPTIONS", format!("-c {setting}"));
        crate::support::Running::start(command).finish()
    };
    for (setting, filter) in [
        ("bytea_output=escape", "b::text <> 'ab'"),
        ("extra_float_digits=0", "f::text <> '0.3'"),
        ("IntervalStyle=iso_8601", "i::text <> 'P1D'"),
        ("IntervalStyle=sql_standard", "i > '-1 30:00:00'"),
        ("array_nulls=off", "a <> '{NULL}'"),
        ("transform_null_equals=on", "a = NULL"),
    ] {
        purge(setting, filter).exits(1).says(setting.split('=').next().unwrap());
        purge(setting, "b <> 'ab' OR f > 1 OR i > '2 days' OR a IS NULL").exits(0).moved(0);
    }
}

#[test]
fn postgres_function_that_reads_the_table_is_refused_however_it_is_called() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id int PRIMARY KEY, oldest_id int); INSERT INTO t SELECT generate_series(1, 9);
         CREATE FUNCTION oldest(r t) RETURNS bool LANGUAGE sql STABLE AS 'SELECT r.id < min(id) + 2 FROM t';
         CREATE FUNCTION oldest_id(n int, span int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT n < min(id) + span FROM t';
         CREATE OPERATOR <<<< (leftarg = int, rightarg = int, function = oldest_id);
         CREATE FUNCTION built(n int) RETURNS bool LANGUAGE plpgsql STABLE AS
            $$ DECLARE low int; BEGIN EXECUTE 'SELECT min(id) FROM ' || chr(116) INTO low; RETURN n < low + 2; END $$",
    );
    for filter in ["t.oldest", "id <<<< 2", "built(id)"] {
        scene.archive(&format!("--where '{filter}'")).exits(1).says("which the filter uses");
    }
    scene.archive("--where 't.oldest_id IS NULL AND t.id < 3'").exits(0).moved(2);
}

#[test]
fn sqlite_takes_no_quoted_name_for_a_string() {
    let scene = Ends::sqlite().scene(crate::scene::THREE_ROWS);
    scene.refuses(r#"--where '"state" <> 1'"#, "no such column: state");
    scene.archive(r#"--where '"id" = 1'"#).exits(0).moved(1);
}

fn purge_archive(scene: &Scene, filter: &str) -> crate::support::Outcome {
    scene.home.run(&format!("archive --purge --yes --json --source {} --table t --where \"{filter}\"", scene.urls[1]))
}

fn erase(scene: &Scene, filter: &str) -> crate::support::Outcome {
    let [source, dest] = &scene.urls;
    let judge = if dest.starts_with("file:") { format!("--source {source}") } else { String::new() };
    scene.home.run(&format!("erase --yes --dest {dest} {judge} --table t --where \"{filter}\""))
}

#[test]
fn postgres_purge_of_an_archive_reads_its_filter_as_the_source_would() {
    let scene = Ends::postgres().scene(
        "CREATE TYPE level AS ENUM ('debug', 'warn', 'error'); CREATE TABLE t (id INT PRIMARY KEY, level level, at TIMESTAMPTZ);
         INSERT INTO t VALUES (1, 'debug', '2020-12-31 10:00+00'), (2, 'error', '2020-12-31 20:00+00')",
    );
    let mut in_tokyo = scene.home.command(&scene.line("archive", "--where id>0"));
    in_tokyo.env("PGOPTIONS", "-c TimeZone=Asia/Tokyo");
    crate::support::Running::start(in_tokyo).finish().exits(0);
    purge_archive(&scene, "level < 'warn'").exits(1).says("compares otherwise");
    purge_archive(&scene, "at < '2021-01-01'").exits(0).moved(1);
}

#[test]
fn sqlite_collation_that_the_archive_lacks_must_be_named() {
    let scene = Ends::sqlite().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, state TEXT COLLATE NOCASE, code TEXT COLLATE RTRIM);
         INSERT INTO t VALUES (1, 'HOLD', 'a '), (2, 'done', 'b')",
    );
    scene.archive("--where id>0").exits(0);
    erase(&scene, "state <> 'hold'").exits(1).says("state COLLATE NOCASE");
    purge_archive(&scene, "code <> 'a'").exits(1).says("code COLLATE RTRIM");
    scene.restore("--where \"state = 'hold'\"").exits(1).says("state COLLATE NOCASE");
    scene.restore("--where \"state COLLATE NOCASE = 'hold'\"").exits(0).moved(1);
}

#[test]
fn mysql84_to_mariadb_collation_takes_no_other_subjects_rows() {
    let scene = Ends::mysql84_to_mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, login VARCHAR(9) COLLATE utf8mb4_0900_ai_ci);
         INSERT INTO t VALUES (1, 'kim😀'), (2, 'kim🐱'), (3, 'ann'), (4, 'ann '), (5, 'Bob')",
    );
    scene.archive("--where id>0").exits(0);
    erase(&scene, "login = 'kim😀'").exits(1).says("BINARY login");
    scene.restore("--where \"login IN ('ann', 'x')\"").exits(1).says("BINARY login");
    ["BINARY login = 'ann'", "login = 'bob'"].into_iter().for_each(|filter| drop(erase(&scene, filter).exits(0)));
    assert_eq!(scene.dest.rows("SELECT id FROM t ORDER BY id"), ["1", "2", "4"]);
}

#[test]
fn mariadb_case_is_not_vouched_for_by_another_condition() {
    let table = |collation: &str| {
        format!("CREATE TABLE t (id INT PRIMARY KEY, token VARCHAR(9) COLLATE {collation}, kind TEXT)")
    };
    let scene = Ends::mariadb()
        .scene(&format!("{}; INSERT INTO t VALUES (1, 'aB', 'binary'), (2, 'Ab', 'binary')", table("utf8mb4_bin")))
        .with_dest(&table("utf8mb4_general_ci"));
    scene.archive("--where id>0").exits(0);
    erase(&scene, "token = 'aB' AND lower(kind) = 'binary'").exits(1).says("the case of token");
    purge_archive(&scene, "token = 'aB'").exits(1).says("the case of token");
    scene.restore("--where \"token = 'aB'\"").exits(1).says("BINARY token");
}

#[test]
fn mariadb_and_mysql84_routine_that_reads_the_table_is_refused_and_its_namesake_is_not() {
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        let (scene, other) = (thousand(ends), thousand(ends));
        let reading = "FUNCTION plain(n INT) RETURNS INT NO SQL RETURN n < (SELECT min(id) + 2 FROM t)";
        other.source.execute(&format!("CREATE {reading}"));
        for routine in [
            &reading.replace("plain", "silent"),
            "FUNCTION plain(n INT) RETURNS INT READS SQL DATA RETURN n < 3",
            "PROCEDURE edge(OUT low INT) SELECT min(id) INTO low FROM t",
            "FUNCTION calling(n INT) RETURNS INT READS SQL DATA BEGIN DECLARE low INT; CALL edge(low); RETURN n < low + 2; END",
        ] {
            scene.source.execute(&format!("CREATE {routine}"));
        }
        for function in ["silent", "calling", &format!("{}.plain", other.source.database().name)] {
            scene.refuses(&format!("--where '{function}(id)'"), "which the filter uses, reads");
        }
        scene.archive("--where 'plain(id)'").exits(0).moved(2);
    }
}

#[test]
fn mariadb_filter_that_counts_or_that_a_copy_would_read_otherwise_is_refused() {
    let sql = r#"SET sql_mode = ''; CREATE TABLE t (id INT PRIMARY KEY, at DATETIME NOT NULL, j JSON);
                 INSERT INTO t VALUES (1, 0, '1'), (2, '2020-01-01', '2')"#;
    for scene in [Ends::mariadb().scene(sql), crate::changes::in_files(Ends::mariadb().scene(sql))] {
        scene.archive("--where 'rownum() < 2'").exits(1).says("other rows each time");
        scene.archive("--where '(@n := coalesce(@n, 0) + 1) < 2'").exits(1).says("other rows each time");
        scene.archive("--where id>0").exits(0).moved(2);
        erase(&scene, "at IS NULL").exits(1).says("write at = 0");
        erase(&scene, "NOT json_contains(json_array(j), '1')").exits(1).says("JSON_EXTRACT(j");
        scene.restore("--where \"at = 0 AND json_contains(json_array(json_extract(j, '$')), '1')\"").exits(0).moved(1);
    }
}

#[test]
fn postgres_filter_that_slides_by_a_rarer_way_is_refused() {
    let scene = thousand(Ends::postgres());
    scene.source.execute(
        "CREATE FUNCTION low(n int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT n < min(id) + 2 FROM t';
         CREATE OPERATOR !! (rightarg = int, function = low);
         CREATE VIEW some_ids AS SELECT n FROM generate_series(1, 1000) n WHERE random() < 0.5",
    );
    let by_text =
        "id < 2 + (xpath('//min/text()', query_to_xml('SELECT min(id) FROM t', false, true, '')))[1]::text::int";
    for filter in ["!! id", "id IN (SELECT n FROM some_ids)", by_text] {
        scene.refuses(&format!("--where \"{filter}\""), "which the filter uses");
    }
}
