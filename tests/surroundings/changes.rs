//! Production's columns and keys change between an archive and its restore.

use crate::ALL;
use crate::scene::{Ends, Report, Scene};
use crate::support::{PrivateServer, Server};

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    a_null_in_a_renamed_column_never_becomes_its_default,
    identical_rows_in_files_keep_their_number_under_a_new_key,
    a_run_is_undone_by_the_key_that_it_had,
    a_new_key_column_needs_a_new_archive,
    a_dropped_column_is_named_with_its_remedy,
    a_child_in_files_is_restored_only_with_its_parent,
    the_advice_for_an_archives_own_foreign_key_works,
    rows_that_share_a_narrowed_key_are_all_kept,
    a_runs_rows_are_not_looked_for_by_a_later_key,
    a_renamed_column_of_the_sources_is_not_taken_for_the_archives_bookkeeping,
]);

pub fn in_files(mut scene: Scene) -> Scene {
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene
}

fn new_key(scene: &Scene, columns: &str) -> String {
    let drop = if scene.source.database().server.is_postgres() { "CONSTRAINT t_pkey" } else { "PRIMARY KEY" };
    format!("ALTER TABLE t DROP {drop}, ADD PRIMARY KEY ({columns})")
}

fn a_dropped_column_is_named_with_its_remedy(ends: Ends) {
    let scene = ends.scene("CREATE TABLE t (id INT PRIMARY KEY, g INT); INSERT INTO t VALUES (1, 99)");
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t DROP g");
    scene.restore("--where id=1").exits(3).says("has no such column for 99").left(&["id=1 altered g"]);
}

fn a_child_in_files_is_restored_only_with_its_parent(ends: Ends) {
    let scene = in_files(ends.scene(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE k (id INT PRIMARY KEY, a INT, FOREIGN KEY (a) REFERENCES t (id));
         INSERT INTO t VALUES (1); INSERT INTO k VALUES (7, 1)",
    ));
    scene.archive("--where id=1 --with-children").exits(0).moved(2);
    scene
        .home
        .run(&format!("restore {} --table k --where id=7 --yes", scene.ends()))
        .exits(1)
        .says("restore its parent");
}

#[test]
fn postgres_row_of_a_last_heir_that_is_gone_names_it() {
    let scene = Ends::postgres().scene("CREATE TABLE t (id INT); CREATE TABLE h () INHERITS (t); CREATE INDEX ON t (id); CREATE INDEX ON h (id); INSERT INTO h VALUES (1)");
    scene.archive("--where id=1").exits(0).moved(1);
    scene.source.execute("DROP TABLE h");
    scene.restore("--where id=1").exits(3).says("which no longer inherits");
}

fn a_new_key_column_needs_a_new_archive(ends: Ends) {
    let scene = ends.scene("CREATE TABLE t (n INT); CREATE INDEX by_n ON t (n); INSERT INTO t VALUES (1), (1), (2)");
    scene.archive("--where n=1").exits(0);
    scene.source.execute("ALTER TABLE t ADD id SERIAL");
    scene.source.execute("ALTER TABLE t ADD PRIMARY KEY (id)");
    scene.archive("--where n=2").exits(1).says("archive to a new table");
    scene.archive("--where n=2 --dest-table t2").exits(0).moved(1);
    scene.restore("--where n=1").exits(0).moved(2);
}

fn the_advice_for_an_archives_own_foreign_key_works(ends: Ends) {
    let tables =
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE k (id INT PRIMARY KEY, a INT); CREATE INDEX by_a ON k (a)";
    let scene = ends.scene(tables).with_dest(&format!(
        "{tables}; ALTER TABLE k ADD FOREIGN KEY (a) REFERENCES t (id); INSERT INTO t VALUES (1); INSERT INTO k VALUES (7, 1)"
    ));
    scene.restore("--where id=1").exits(1).says("--child 'k(a)=t(id)'");
    scene.restore("--where id=1 --child 'k(a)=t(id)'").exits(0).moved(2);
}

fn a_null_in_a_renamed_column_never_becomes_its_default(ends: Ends) {
    let scene =
        || ends.scene("CREATE TABLE t (id INT PRIMARY KEY, days INT DEFAULT 30); INSERT INTO t VALUES (1, NULL)");
    let scenes = [scene(), in_files(scene())];
    for scene in &scenes {
        scene.archive(ALL).exits(0);
        scene.source.execute("ALTER TABLE t RENAME COLUMN days TO kept");
        scene.restore(ALL).exits(1).says("could come back as its default");
    }
    scenes[0].dest.execute("ALTER TABLE t RENAME COLUMN days TO kept");
    for (scene, flags) in scenes.iter().zip(["", "--rename-column days=kept"]) {
        scene.restore(&format!("{ALL} {flags}")).exits(0).moved(1);
        assert_eq!(scene.source.count("t WHERE kept IS NULL"), 1);
    }
}

fn identical_rows_in_files_keep_their_number_under_a_new_key(ends: Ends) {
    let scene = in_files(ends.scene(
        "CREATE TABLE t (id INT NOT NULL, v INT); CREATE INDEX by_id ON t (id); INSERT INTO t VALUES (1, 5), (1, 5), (1, 5), (2, 5)",
    ));
    scene.archive(ALL).exits(0).moved(4);
    scene.source.execute("ALTER TABLE t ADD PRIMARY KEY (id)");
    scene.restore(ALL).exits(3).moved(1);
    let drop = if scene.source.database().server.is_postgres() { "CONSTRAINT t_pkey" } else { "PRIMARY KEY" };
    scene.source.execute(&format!("ALTER TABLE t DROP {drop}"));
    scene.restore(ALL).exits(0).moved(3);
}

fn a_run_is_undone_by_the_key_that_it_had(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (a INT, b INT, c INT NOT NULL, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 2, 0), (2, 1, 0)",
    );
    scene.archive("--where a=1").exits(0);
    scene.archive("--where a=2").exits(0);
    scene.source.execute(&new_key(&scene, "b, a"));
    scene.restore_run(1, "").exits(0);
    scene.holds("1|2|0", "2|1|0");
    for side in [&scene.source, &scene.dest] {
        side.execute(&new_key(&scene, "a, b, c"));
    }
    scene.restore_run(2, "").exits(1).says("no longer a key");
}

#[test]
fn mysql84_enum_without_a_label_never_becomes_the_empty_label() {
    let scene = || {
        Ends::mysql84().scene(
            "CREATE TABLE t (id INT PRIMARY KEY, v ENUM('y', '')); INSERT INTO t VALUES (1, 'z'), (2, ''), (3, 'y')",
        )
    };
    for scene in [scene(), in_files(scene())] {
        scene.archive(ALL).exits(3).says("none of its labels").moved(2);
        scene.archive(ALL).exits(3).moved(0);
        scene.restore(ALL).exits(0).moved(2);
        assert_eq!(scene.source.count("t WHERE v + 0 = ELT(id, 0, 2, 1)"), 3);
    }
}

fn a_renamed_column_of_the_sources_is_not_taken_for_the_archives_bookkeeping(ends: Ends) {
    let counts_up =
        if ends.0.unwrap()[0].is_postgres() { "GENERATED BY DEFAULT AS IDENTITY" } else { "AUTO_INCREMENT UNIQUE" };
    for (name, declared, value) in [
        ("invoice", format!("INT {counts_up}"), "4711"),
        ("archived_on", "DATE NOT NULL DEFAULT '2000-01-01'".to_owned(), "'2019-05-05'"),
    ] {
        let create = format!("CREATE TABLE t (id INT PRIMARY KEY, {name} {declared})");
        let scene = ends.scene(&format!("{create}; INSERT INTO t VALUES (1, {value})")).with_dest(&create);
        scene.archive(ALL).exits(0);
        scene.source.execute(&format!("ALTER TABLE t RENAME COLUMN {name} TO renamed"));
        scene.restore(ALL).exits(3).moved(0);
        scene.dest.execute(&format!("ALTER TABLE t RENAME COLUMN {name} TO renamed"));
        scene.restore(ALL).exits(0).moved(1);
        assert_eq!(scene.source.count(&format!("t WHERE renamed = {value}")), 1);
    }
}

#[test]
fn postgres_composite_value_is_not_restored_into_other_attributes() {
    let sql = "CREATE TYPE c AS (x int, y int); CREATE TYPE outer_c AS (c c); CREATE TABLE t (id int PRIMARY KEY, w outer_c[]);
        INSERT INTO t SELECT n, ARRAY[ROW(ROW(1, 2))::outer_c] FROM generate_series(1, 2) n";
    for scene in [Ends::postgres().scene(sql), in_files(Ends::postgres().scene(sql))] {
        scene.archive(ALL).exits(0);
        scene.source.execute("ALTER TYPE c RENAME ATTRIBUTE x TO first");
        scene.restore("--where id=1").exits(0).moved(1);
        scene.source.execute("ALTER TYPE c DROP ATTRIBUTE first, ADD ATTRIBUTE z int");
        scene.restore(ALL).exits(1).says("has lost its attribute x");
    }
}

fn a_runs_rows_are_not_looked_for_by_a_later_key(ends: Ends) {
    let sql = "CREATE TABLE t (id INT NOT NULL, v INT NOT NULL); CREATE INDEX by_id ON t (id); INSERT INTO t VALUES (1, 5), (1, 5)";
    for scene in [ends.scene(sql), in_files(ends.scene(sql))] {
        scene.archive(ALL).exits(0).moved(2);
        scene.source.execute("ALTER TABLE t ADD COLUMN n SERIAL PRIMARY KEY");
        let restore = scene.restore_run(1, "").exits(0).moved(2);
        assert!(!restore.err.contains("the run moved"), "{}", restore.err);
    }
    let scene = ends.scene("CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 2), (3, 4)");
    scene.archive("--where a>0").exits(0);
    scene.source.execute(&new_key(&scene, "b, a"));
    scene.restore("--where a=1").exits(0).moved(1);
    scene.restore_run(1, "").exits(0).moved(1).says("1 of the rows that the run moved did not come back now");
}

fn rows_that_share_a_narrowed_key_are_all_kept(ends: Ends) {
    let scene =
        || ends.scene("CREATE TABLE t (a INT, b INT, PRIMARY KEY (a, b)); INSERT INTO t VALUES (1, 1), (1, 2), (2, 1)");
    for scene in [scene(), in_files(scene())] {
        scene.archive("--where a>0").exits(0);
        scene.source.execute(&new_key(&scene, "a"));
        scene.restore("--where a>0").exits(3);
        assert_eq!(scene.source.count("t"), 2);
        scene.source.execute(&new_key(&scene, "a, b"));
        scene.restore("--where a>0").exits(0);
        assert_eq!(scene.source.table("t"), "1|1 1|2 2|1");
    }
}

/// Two archived rows, of which the second has lost its parent since.
fn with_a_lost_parent(ends: Ends) -> Scene {
    let scene = ends.scene(
        "CREATE TABLE p (id INT PRIMARY KEY); INSERT INTO p VALUES (1), (2);
         CREATE TABLE t (id INT PRIMARY KEY, p_id INT, FOREIGN KEY (p_id) REFERENCES p (id)); INSERT INTO t VALUES (1, 1), (2, 2)",
    );
    scene.archive(ALL).exits(0).moved(2);
    scene.source.execute("DELETE FROM p WHERE id = 2");
    scene
}

#[test]
fn mariadb_a_restore_makes_no_orphan_where_foreign_keys_are_off_by_default() {
    let lax = PrivateServer::start("mariadb", &[], &[]);
    let scene = with_a_lost_parent(Ends(Some([lax.server, Server::dest()])));
    lax.server.execute("SET GLOBAL foreign_key_checks = 0");
    scene.restore(ALL).exits(3).left(&["id=2 rejected"]);
    scene.holds("1|1", "2|2");
}

#[test]
fn postgres_a_restore_makes_no_orphan_where_foreign_keys_are_off_by_default() {
    let mut scene = with_a_lost_parent(Ends::postgres());
    let (role, password) = (scene.source.database().name.clone(), crate::support::server::PASSWORD);
    scene.source.execute(&format!(
        "CREATE ROLE {role} LOGIN PASSWORD '{password}'; ALTER ROLE {role} SET session_replication_role = replica;
         GRANT USAGE ON SCHEMA {role} TO {role}; GRANT ALL ON t TO {role}"
    ));
    scene.urls[0] = scene.urls[0].replace("dba:", &format!("{role}:"));
    scene.restore(ALL).exits(1).says("SET session_replication_role = origin");
    scene.holds("", "1|1 2|2");
    scene.source.execute(&format!("ALTER ROLE {role} SUPERUSER"));
    scene.restore(ALL).exits(3).left(&["id=2 rejected"]);
    scene.holds("1|1", "2|2");
}

#[test]
fn postgres_replica_trigger_counts_where_it_would_fire() {
    let mut scene = Ends::postgres().scene(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1);
         CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN old; END';
         CREATE TRIGGER cleans_up AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION f(); ALTER TABLE t ENABLE REPLICA TRIGGER cleans_up",
    );
    scene.archive(&format!("{ALL} --dry-run")).exits(0);
    let role = scene.source.database().name.clone();
    let password = crate::support::server::PASSWORD;
    scene.source.execute(&format!(
        "CREATE ROLE {role} LOGIN SUPERUSER PASSWORD '{password}'; ALTER ROLE {role} SET session_replication_role = replica"
    ));
    scene.urls[0] = scene.urls[0].replace("dba:", &format!("{role}:"));
    scene.refuses(ALL, "cleans_up");
}
