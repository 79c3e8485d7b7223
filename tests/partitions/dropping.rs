//! A partition is not dropped while its subpartitions, its children or its copies could come to harm.

use crate::scene::{Ends, Report, Scene};
use crate::support::server::PASSWORD;

const WHOLE: &str = "--column made --older-than 30d --whole-partitions";
const PARTITIONED: &str =
    "CREATE TABLE t (id INT, made DATE, account INT, PRIMARY KEY (id, made)) PARTITION BY RANGE (made);
    CREATE TABLE old PARTITION OF t FOR VALUES FROM ('2019-01-01') TO ('2020-01-01') PARTITION BY HASH (id);
    CREATE TABLE leaf PARTITION OF old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE live PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2090-01-01')";

fn divided(sql: &str) -> Scene {
    Ends::postgres().scene(&format!("{PARTITIONED}; INSERT INTO t VALUES (1, '2019-05-05', 1); {sql}"))
}

#[test]
fn postgres_subpartition_that_is_set_aside_is_out_of_every_writers_reach() {
    let scene = divided(
        "CREATE TABLE accounts (id INT PRIMARY KEY); INSERT INTO accounts VALUES (1);
         ALTER TABLE leaf ADD FOREIGN KEY (account) REFERENCES accounts ON DELETE CASCADE",
    );
    let run = scene.held_at("set_aside", "archive", WHOLE);
    let mut application = scene.source.database().session();
    assert!(application.try_rows("UPDATE leaf SET account = NULL").is_err());
    application.rows("DELETE FROM accounts");
    scene.finish(run, "set_aside").exits(0).moved(1);
    assert_eq!(scene.dest.table("t"), "1|2019-05-05|1");
}

#[test]
fn postgres_subpartition_that_something_depends_on_moves_row_by_row() {
    for user in ["CREATE VIEW early AS SELECT * FROM leaf", "CREATE SEQUENCE early OWNED BY leaf.id"] {
        let scene = divided(user);
        scene.archive(WHOLE).exits(0).says("row by row").moved(1);
        scene.source.execute("SELECT * FROM early");
    }
}

#[test]
fn postgres_archives_partitions_do_not_leave_their_children() {
    let scene = Ends::postgres()
        .scene(
            "CREATE TABLE t (id INT PRIMARY KEY, made DATE, account INT); INSERT INTO t VALUES (1, '2019-05-05', 1);
             CREATE TABLE c (id INT PRIMARY KEY, t INT REFERENCES t); CREATE INDEX ON c (t); INSERT INTO c VALUES (1, 1)",
        )
        .with_dest(PARTITIONED);
    scene.archive("--where id=1 --with-children").exits(0).moved(2);
    let purge = format!("archive --source {} --table t --purge {WHOLE} --yes", scene.urls[1]);
    scene.home.run(&purge).exits(1).says("would be orphaned");
    assert_eq!(scene.dest.count("t"), 1);
}

#[test]
fn mariadb_text_file_that_has_lost_its_last_lines_gets_them_again() {
    let mut scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT, made DATE, PRIMARY KEY (id, made)) PARTITION BY RANGE COLUMNS (made)
             (PARTITION old VALUES LESS THAN ('2020-01-01'), PARTITION live VALUES LESS THAN ('2090-01-01'));
         INSERT INTO t VALUES (1, '2019-05-05'), (2, '2019-05-05')",
    );
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    let (text, file) = ("--format tsv --file-name t.tsv", scene.home.path("cold/t.tsv"));
    scene.archive(&format!("--where id=1 {text}")).exits(0);
    let earlier = std::fs::read(&file).unwrap();
    scene.crash_at("copied", "archive", &format!("{WHOLE} {text}"));
    std::fs::write(&file, earlier).unwrap();
    scene.archive(&format!("{WHOLE} {text}")).exits(0);
    assert_eq!(std::fs::read_to_string(&file).unwrap().lines().count(), 2);
}

fn aside(scene: &Scene) -> String {
    scene
        .source
        .rows("SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND tablename ~ '^_stowdeck_aside'")
        .remove(0)
}

#[test]
fn postgres_values_that_a_migration_writes_after_the_copy_are_not_dropped() {
    for is_filed in [false, true] {
        let mut scene = divided("");
        if is_filed {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        let run = scene.held_at("copied", "archive", WHOLE);
        scene.source.execute(&format!("UPDATE {} SET account = 77", aside(&scene)));
        scene.finish(run, "copied");
        let exported = scene.home.run(&format!("export --dest {} --table t --format csv", scene.urls[1])).exits(0).out;
        assert!(exported.contains(",77") || scene.source.count("t WHERE account = 77") == 1, "{exported}");
    }
}

#[test]
fn postgres_copy_starts_again_under_another_key() {
    let scene = divided("INSERT INTO t VALUES (2, '2019-05-05', 1)");
    scene.archive(&format!("{WHOLE} --max-rows 1 --batch-rows 1")).exits(4);
    let key = "ADD PRIMARY KEY (made, id)";
    scene.source.execute(&format!(
        "ALTER TABLE t DROP CONSTRAINT t_pkey, {key}; ALTER TABLE {} DROP CONSTRAINT old_pkey, {key}",
        aside(&scene)
    ));
    scene.archive(WHOLE).exits(0).says("another key");
    assert_eq!(scene.dest.count("t"), 2);
}

#[test]
fn postgres_last_partition_stays_so_that_a_restore_can_create_the_others() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT, made DATE, PRIMARY KEY (id, made)) PARTITION BY RANGE (made);
         CREATE TABLE t_201901 PARTITION OF t FOR VALUES FROM ('2019-01-01') TO ('2019-02-01');
         CREATE TABLE t_201902 PARTITION OF t FOR VALUES FROM ('2019-02-01') TO ('2019-03-01');
         INSERT INTO t VALUES (1, '2019-01-05'), (2, '2019-02-05')",
    );
    scene.archive(WHOLE).exits(0).moved(2);
    scene.restore_run(1, "").exits(0).moved(2);
}

#[test]
fn postgres_partition_of_another_owner_moves_row_by_row() {
    let mut scene = divided("SELECT 1");
    let owner = scene.source.database().name.clone();
    scene.source.execute(&format!("CREATE USER {owner} PASSWORD '{PASSWORD}'"));
    scene.urls[0] = scene.urls[0].replace("dba:", &format!("{owner}:"));
    scene.source.execute(&format!(
        "GRANT ALL ON SCHEMA {owner} TO {owner}; GRANT ALL ON ALL TABLES IN SCHEMA {owner} TO {owner}; ALTER TABLE t OWNER TO {owner}"
    ));
    let due = scene.source.count("old");
    scene.archive(WHOLE).exits(0).says("must be owner").moved(due);
    assert!(due > 0 && !scene.home.run("doctor").out.contains("aside"));
}

#[test]
fn postgres_partition_with_row_security_of_its_own_is_refused_at_the_start() {
    let mut scene = divided("ALTER TABLE old ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY");
    let owner = scene.source.database().name.clone();
    scene.source.execute(&format!("CREATE USER {owner} PASSWORD '{PASSWORD}'"));
    scene.urls[0] = scene.urls[0].replace("dba:", &format!("{owner}:"));
    let handed = ["t", "old", "leaf", "live"].map(|table| format!("ALTER TABLE {table} OWNER TO {owner}; ")).concat();
    scene.source.execute(&format!("{handed} GRANT ALL ON SCHEMA {owner} TO {owner}"));
    scene.refuses(WHOLE, "BYPASSRLS");
}
