//! Partitions, inheritance, policies, rules and privileges: nothing is skipped silently, or deleted uncopied.

use crate::scene::{COLUMNS, DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::PrivateServer;
use crate::support::server::PASSWORD;

const PARTITIONED: &str = "CREATE TABLE t (id int PRIMARY KEY, due int, v text) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (2);
    CREATE TABLE rest (v text, due int, id int NOT NULL); ALTER TABLE t ATTACH PARTITION rest DEFAULT;
    INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 0, 'c')";

/// Makes stowdeck use a new account, with no privileges, on one side. Returns its name.
fn plain_account(scene: &mut Scene, side: usize) -> String {
    let database = [&scene.source, &scene.dest][side].database();
    database.server.execute(&format!("CREATE USER {} PASSWORD '{PASSWORD}'", database.name));
    scene.urls[side] = scene.urls[side].replace("dba:", &format!("{}:", database.name));
    database.name.clone()
}

#[test]
fn a_partitioned_table_moves_with_its_default_partition() {
    let mut scene = Ends::postgres().scene(PARTITIONED);
    let change = "UPDATE t SET id = 4 WHERE id = 1; CREATE TABLE high PARTITION OF t FOR VALUES FROM (10) TO (20)";
    scene.archive_despite(DUE, change).exits(0).moved(1).left(&["id=1 vanished"]);
    scene.holds("3|0|c 4|1|a", "1|1|a 2|1|b");
    scene.restore("--where true --spares").exits(0).moved(2);
    scene.table = "low".to_owned();
    scene.archive(DUE).exits(0).moved(1);
    assert_eq!([scene.source.table("t"), scene.dest.table("low")], ["2|1|b 3|0|c 4|1|a", "1|1|a"]);
}

#[test]
fn a_row_with_no_partition_in_the_dest_stays() {
    let scene = Ends::postgres().scene(THREE_ROWS).with_dest(&format!(
        "CREATE TABLE t ({COLUMNS}) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF t FOR VALUES IN (1)"
    ));
    scene.archive(DUE).exits(3).left(&["id=2 rejected"]);
    scene.holds("2|1|b 3|0|c", "1|1|a");
}

#[test]
fn a_partition_and_its_parent_are_not_each_others_archive() {
    let mut scene = Ends::postgres().scene(PARTITIONED);
    scene.urls[1] = scene.urls[0].replace("127.0.0.1", "localhost");
    scene.refuses("--where due=1 --dest-table low", "a partition of the other");
    scene.table = "low".to_owned();
    scene.refuses("--where due=1 --dest-table t", "a partition of the other");
}

#[test]
fn what_hangs_from_one_partition_is_seen() {
    let mut scene = Ends::postgres().scene(&format!(
        "{PARTITIONED}; CREATE FUNCTION noted() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
         CREATE TRIGGER keeps BEFORE DELETE ON low FOR EACH ROW EXECUTE FUNCTION noted();
         CREATE TABLE items (id int PRIMARY KEY, t_id int REFERENCES rest ON DELETE CASCADE)"
    ));
    scene.refuses(DUE, "items has a foreign key").says("keeps (DELETE");
    scene.source.execute(
        "DROP TABLE items; CREATE TABLE items (id int PRIMARY KEY, t_id int REFERENCES t ON DELETE CASCADE);
         CREATE INDEX ON items (t_id); INSERT INTO items VALUES (10, 1), (20, 2)",
    );
    // The trigger swallows the first row's delete, which the count of deleted rows gives away.
    scene.archive("--where due=1 --child items --allow-triggers").exits(3).moved(2).left(&["id=1 rejected"]);
    assert_eq!([scene.source.table("items"), scene.dest.table("items")], ["10|1", "20|2"]);
    scene.table = "low".to_owned();
    scene.refuses("--where due=1 --allow-triggers", "items has a foreign key");
}

#[test]
fn an_heir_with_further_columns_is_refused_even_if_it_comes_during_the_run() {
    let mut scene = Ends::postgres().scene(THREE_ROWS);
    let heir =
        "CREATE TABLE heir (extra text, PRIMARY KEY (id)) INHERITS (t); INSERT INTO heir VALUES (1, 1, 'a', 'more')";
    scene.archive_despite(DUE, heir).exits(1).says("further columns would be lost");
    assert_eq!(scene.source.count("t"), 4);
    scene.table = "heir".to_owned();
    scene.archive("--where due=1 --dest-table heirs").exits(0).moved(1);
    assert_eq!((scene.dest.table("heirs").as_str(), scene.source.count("t")), ("1|1|a|more", 3));
}

#[test]
fn a_table_that_may_not_keep_what_it_is_given_is_refused() {
    for (change, cause) in [
        ("ALTER TABLE t SET UNLOGGED", "is unlogged"),
        ("CREATE RULE quiet AS ON INSERT TO t DO INSTEAD NOTHING", "has the rule quiet"),
    ] {
        Ends::postgres()
            .scene(THREE_ROWS)
            .with_dest(&format!("CREATE TABLE t ({COLUMNS}); {change}"))
            .refuses(DUE, cause);
    }
}

#[test]
fn an_unlogged_table_gives_its_rows_up_and_takes_none_back() {
    for to_files in [false, true] {
        let mut scene = Ends::postgres().scene(&format!("{THREE_ROWS}; ALTER TABLE t SET UNLOGGED"));
        if to_files {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        scene.archive("--where id=1").exits(0).moved(1);
        scene.archive(DUE).exits(0).moved(1);
        scene.restore(DUE).exits(1).says("SET LOGGED");
        scene.source.execute("ALTER TABLE t SET LOGGED");
        scene.restore(DUE).exits(0).moved(2);
    }
}

#[test]
fn the_grants_that_a_refusal_names_are_enough_and_hidden_rows_are_refused() {
    let mut scene = Ends::postgres().scene(THREE_ROWS);
    let account = plain_account(&mut scene, 0);
    plain_account(&mut scene, 1);
    let unseen = scene.refuses(DUE, "may not see it").json();
    scene.source.execute(unseen["reason"].as_str().unwrap().split_once("see it: ").unwrap().1);
    let refusal = scene.refuses("--where due=1 --max-load sessions=9", "GRANT pg_read_all_stats");
    let reason = refusal.json()["reason"].as_str().unwrap().split(". Also").next().unwrap().to_owned();
    for part in reason.replace("; run on ", "; on ").split("; on ").skip(1) {
        let (endpoint, grant) = part.split_once(": ").unwrap();
        let mut servers = [&scene.source, &scene.dest].map(|place| place.database().server).into_iter();
        servers.find(|server| endpoint.contains(&format!(":{}/", server.port))).unwrap().execute(grant);
    }
    scene.archive("--where id=1").exits(0).moved(1);
    scene.source.execute("CREATE POLICY some_rows ON t USING (id = 3); ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    scene.refuses(DUE, "BYPASSRLS");
    scene.source.execute(&format!("ALTER ROLE {account} BYPASSRLS"));
    scene.archive(DUE).exits(0).moved(1);
}

#[test]
fn a_locked_row_stays_and_a_locked_table_is_waited_for() {
    let scene = Ends::postgres_pooled().scene(THREE_ROWS);
    let mut application = scene.source.database().session();
    application.rows("BEGIN; SELECT FROM t WHERE id = 1 FOR KEY SHARE");
    scene.archive(DUE).exits(3).moved(1).left(&["id=1 locked"]);
    application.rows("ROLLBACK");
    let mut run = scene.held_at("verified", "archive", DUE);
    application.rows("BEGIN; LOCK TABLE t");
    scene.home.release("verified");
    scene.waits_for(&mut run, "is locked by thread");
    application.rows("ROLLBACK");
    run.finish().exits(0).moved(1);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_subscriber_is_refused() {
    let private = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let [source, _] = Ends::postgres().0.unwrap();
    let scene =
        Ends(Some([source, private.server])).scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS})"));
    scene.archive("--where id=1").exits(0);
    // The server publishes to itself, which is enough to enter the table in a subscription.
    scene.dest.execute("CREATE PUBLICATION all_rows FOR TABLE t");
    let run = scene.held_at("read", "archive", DUE);
    scene.dest.execute(&format!(
        "CREATE SUBSCRIPTION follows CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres'
         PUBLICATION all_rows WITH (create_slot = false, enabled = false)",
        private.server.port
    ));
    scene.finish(run, "read").exits(1).says("is a replica").moved(0);
    scene.refuses(DUE, "is a replica");
    scene.dest.execute("ALTER SUBSCRIPTION follows SET (slot_name = NONE); DROP SUBSCRIPTION follows");
    scene.archive(DUE).exits(0).moved(1);
}

#[test]
fn a_link_is_refused_unless_a_join_finds_what_its_cascade_would() {
    for (parent, child, moves) in [
        ("char(8)", "text", false),
        ("varchar(8)", "char(8)", false),
        ("char(8)", "varchar(8)", true),
        ("char(8)", "char(9)", true),
    ] {
        let scene = Ends::postgres().scene(&format!(
            "CREATE TABLE t (code {parent} PRIMARY KEY, due int);
             CREATE TABLE items (id int PRIMARY KEY, code {child} REFERENCES t ON DELETE CASCADE); CREATE INDEX ON items (code);
             INSERT INTO t VALUES ('AB', 1); INSERT INTO items VALUES (1, 'AB'), (2, 'AB      ')"
        ));
        if moves {
            scene.archive("--where due=1 --child items").exits(0).moved(3);
        } else {
            scene.refuses("--where due=1 --child items", "a child could be missed");
        }
    }
}

#[test]
fn archived_bytes_are_not_respelled_when_the_source_turns_them_to_text() {
    let scene =
        Ends::postgres().scene("CREATE TABLE t (id int PRIMARY KEY, v bytea); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t ALTER v TYPE text USING convert_from(v, 'UTF8')");
    scene.archive("--where id=2").exits(0);
    scene.restore("--where true").exits(0);
    scene.holds("1|a 2|b", "");
}

#[test]
fn a_restore_asks_for_its_grant_on_each_heir() {
    let mut scene = Ends::postgres().scene(&format!("{THREE_ROWS}; CREATE TABLE heir () INHERITS (t)"));
    scene.archive(DUE).exits(0);
    let account = plain_account(&mut scene, 0);
    scene
        .source
        .execute(&format!("GRANT USAGE ON SCHEMA {account} TO {account}; GRANT SELECT, INSERT ON t TO {account}"));
    scene.restore(DUE).exits(1).says("GRANT INSERT ON").says("heir");
}
