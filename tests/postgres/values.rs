//! Values, filters and names, between servers that print and parse them differently.

use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::Server;

/// The source is in Shanghai, and writes the day before the month.
fn from_the_unusual_server() -> Ends {
    let [plain, unusual] = Server::postgres_pooled();
    Ends(Some([unusual, plain]))
}

#[test]
fn a_filter_means_what_it_does_in_psql() {
    let scene = from_the_unusual_server().scene(
        r#"CREATE TABLE t (id int PRIMARY KEY, ts timestamptz, seen timestamptz[], doc jsonb); CREATE INDEX ON t (ts);
           INSERT INTO t SELECT n, ts, ARRAY[ts], '{"a": 1}'
           FROM generate_series(1, 3) n, LATERAL (SELECT timestamptz '2020-01-31 14:00Z' + n * interval '1h') at(ts)"#,
    );
    let outcome = scene.archive(r#"--where "ts <= '01/02/2020'::timestamptz AND doc ? \$\$a\$\$""#);
    outcome.exits(0).moved(2).says("index    t_ts_idx");
    assert_eq!(
        scene.dest.rows("SELECT seen[1] FROM t WHERE ts = seen[1]"),
        ["2020-01-31 15:00:00+00", "2020-01-31 16:00:00+00"]
    );
    for (filter, cause) in [("true; DELETE FROM t", "second statement"), ("id", "rejects the filter")] {
        assert!(scene.archive(&format!("--where '{filter}'")).says(cause).code != Some(0));
    }
    assert_eq!(scene.source.count("t"), 1);
}

#[test]
fn an_age_is_counted_on_the_servers_clocks_and_never_is_not_old() {
    for (declared, now) in [("timestamp", "now() AT TIME ZONE 'Asia/Shanghai'"), ("timestamptz", "now()")] {
        let scene = from_the_unusual_server().scene(&format!(
            "CREATE TABLE t (id int PRIMARY KEY, ts {declared});
             INSERT INTO t VALUES (1, {now} - interval '3h'), (2, {now} - interval '1h'), (3, NULL), (4, '-infinity')"
        ));
        scene.archive("--column ts --older-than 2h").exits(0).moved(1).says("Asia/Shanghai");
        assert_eq!(scene.dest.rows("SELECT id FROM t"), ["1"]);
    }
}

#[test]
fn a_key_in_an_hour_that_repeats_stays_itself() {
    let table = "CREATE TABLE t (ts timestamptz PRIMARY KEY); INSERT INTO t VALUES ('1991-09-14 16:30Z'), ('1991-09-14 17:30Z')";
    from_the_unusual_server().scene(table).round_trip("--batch-rows 1");
}

#[test]
fn identity_generated_and_large_values_travel() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone int, b bytea,
                         size int GENERATED ALWAYS AS (length(b)) STORED);
         ALTER TABLE t DROP COLUMN gone; INSERT INTO t (b) VALUES (''), (NULL), (decode(repeat('00ff', 1500000), 'hex'))",
    );
    scene.round_trip("");
}

#[test]
fn odd_names_are_only_names() {
    let mut scene = Ends::postgres().scene(
        r#"CREATE TABLE "Or""der's; $$" ("Select" int PRIMARY KEY, "a\b*/" text); INSERT INTO "Or""der's; $$" VALUES (1, 'x')"#,
    );
    scene.table = "Or\"der's; $$".to_owned();
    scene.round_trip("");
    let twins = Ends::postgres().scene(r#"CREATE TABLE t (id int PRIMARY KEY, due int, v text, "V" text)"#);
    twins.refuses(DUE, "but for case");
}

#[test]
fn a_key_of_an_extensions_type_is_walked_in_its_own_order() {
    let scene = Ends::postgres().scene(
        "CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
         CREATE TABLE t (k extensions.citext PRIMARY KEY); INSERT INTO t VALUES ('a'), ('B'), ('c'), ('D')",
    );
    scene.round_trip("--batch-rows 1");
}

#[test]
fn a_row_that_the_dest_refuses_or_alters_stays() {
    let scene = Ends::postgres()
        .scene(
            "CREATE TABLE t (id int PRIMARY KEY, v text, n bigint, d numeric(9,4), ts timestamp);
             INSERT INTO t (id, v) VALUES (1, 'ok'), (2, 'too long'), (3, 'pad    '), (7, 'twin'), (8, 'twin');
             INSERT INTO t (id, n) VALUES (4, 5000000000); INSERT INTO t (id, d) VALUES (5, 1.2345);
             INSERT INTO t (id, ts) VALUES (6, '2020-01-01 00:00:00.5')",
        )
        .with_dest(
            "CREATE TABLE t (id int PRIMARY KEY, v varchar(4) UNIQUE DEFERRABLE INITIALLY DEFERRED, n int, d numeric(9,2),
                             ts timestamp(0))",
        );
    scene.archive("--where true").exits(3).moved(2).left(&[
        "id=2 rejected v",
        "id=3 altered v",
        "id=4 rejected n",
        "id=5 altered d",
        "id=6 altered ts",
        "id=8 rejected",
    ]);
    assert_eq!(
        (scene.dest.rows("SELECT id FROM t ORDER BY 1").join(" ").as_str(), scene.source.count("t")),
        ("1 7", 6)
    );
}

#[test]
fn its_own_table_follows_wider_types_and_new_labels() {
    let scene = Ends::postgres().scene(
        "CREATE TYPE mood AS ENUM ('sad'); CREATE TABLE t (id int PRIMARY KEY, c char(1), d numeric(3,1), m mood);
         INSERT INTO t VALUES (1, 'a', 1.5, 'sad')",
    );
    scene.archive("--where true").exits(0);
    scene.source.execute("ALTER TYPE mood ADD VALUE 'glad'");
    scene.source.execute(
        "ALTER TABLE t ALTER id TYPE bigint, ALTER c TYPE char(2), ALTER d TYPE numeric(5,3), ADD n mood NOT NULL DEFAULT 'sad';
         INSERT INTO t VALUES (5000000000, 'bb', 1.125, 'glad', 'glad')",
    );
    scene.archive("--where true").exits(0).moved(1);
    scene.restore("--where true").exits(0).moved(2);
    scene.holds("1|a |1.500|sad|sad 5000000000|bb|1.125|glad|glad", "");
}

#[test]
fn a_database_in_another_encoding_keeps_what_it_can_hold() {
    let mut scene =
        Ends::postgres().scene(&format!("{THREE_ROWS}; UPDATE t SET v = CASE id WHEN 1 THEN 'é' ELSE '中' END"));
    let dest = scene.dest.database().clone();
    dest.server.execute(&format!("CREATE DATABASE {} ENCODING LATIN1 TEMPLATE template0", dest.name));
    // With no schema named, the archive's has the name of the source's.
    scene.urls[1] = format!("{}/{}", scene.urls[1].rsplit_once('/').unwrap().0, dest.name);
    let archive = format!("{}.t refused a row", scene.source.database().name);
    scene.archive(DUE).exits(3).moved(1).left(&["id=2 rejected"]).says(&archive);
    scene.restore(DUE).exits(0).moved(1);
    assert_eq!(scene.source.table("t"), "1|1|é 2|1|中 3|0|中");
}
