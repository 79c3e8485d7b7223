//! A restored row stays exempt by whichever table, parent or key a purge reaches it.

use crate::ALL;
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};

scenarios!(crate::scene::Ends, [mariadb, postgres]: [children_are_exempt_and_keep_their_parents, a_new_key_ends_no_exemption]);

const EXEMPT: &str = "--where 1=1 --exempt 30d";

fn purge(scene: &Scene, flags: &str, rows: u64) {
    scene.home.run(&scene.line("purge", flags)).exits(0).moved(rows);
}

fn children_are_exempt_and_keep_their_parents(ends: Ends) {
    let mut scene = ends.scene(&format!(
        "{THREE_ROWS}; CREATE TABLE item (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
         INSERT INTO item VALUES (1, 1), (2, 2), (3, 3)"
    ));
    scene.archive("--where id=1 --with-children").exits(0);
    scene.restore(EXEMPT).exits(0).moved(2);
    scene.table = "item".to_owned();
    scene.archive("--where 'id <= 2'").exits(0).moved(1);
    scene.restore(EXEMPT).exits(0).moved(1);
    scene.table = "t".to_owned();
    purge(&scene, &format!("{ALL} --with-children"), 2);
    assert_eq!(scene.source.table("item"), "1|1 2|2");
}

fn a_new_key_ends_no_exemption(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    scene.restore(EXEMPT).exits(0);
    let drop = if scene.source.database().server.is_postgres() { "CONSTRAINT t_pkey" } else { "PRIMARY KEY" };
    scene.source.execute(&format!("ALTER TABLE t DROP {drop}, ADD PRIMARY KEY (due, id)"));
    purge(&scene, ALL, 1);
}

#[test]
fn postgres_partition_has_its_tables_exemptions() {
    let mut scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, due INT) PARTITION BY RANGE (id); CREATE TABLE t1 PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, 1), (2, 0)",
    );
    scene.archive(DUE).exits(0);
    scene.restore(EXEMPT).exits(0);
    scene.table = "t1".to_owned();
    purge(&scene, ALL, 1);
}

#[test]
fn mariadb_exemption_outlasts_a_new_server_and_a_new_name() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    scene.restore(EXEMPT).exits(0).moved(2);
    scene.source.execute("RENAME TABLE t TO u");
    scene.table = "u".to_owned();
    scene.home.run(&scene.line("purge", ALL)).exits(1).says("exempt lift 2");

    let (name, heir) = (&scene.source.database().name, crate::support::Server::mysql84());
    heir.execute(&format!("CREATE DATABASE {name}; USE {name}; {THREE_ROWS}"));
    scene.urls[0] = crate::support::Database { server: heir, ..scene.source.database().clone() }.url();
    scene.table = "t".to_owned();
    purge(&scene, ALL, 1);
}

#[test]
fn mariadb_exemption_outlasts_a_new_character_set_and_collation() {
    let scene = Ends::mariadb()
        .scene("CREATE TABLE t (id VARCHAR(20) CHARSET latin1 PRIMARY KEY); INSERT INTO t VALUES ('Müller')");
    scene.archive(ALL).exits(0);
    scene.restore(EXEMPT).exits(0).moved(1);
    scene
        .source
        .execute("ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4 COLLATE utf8mb4_bin; INSERT INTO t VALUES ('Al')");
    purge(&scene, ALL, 1);
    assert_eq!(scene.source.rows("SELECT id FROM t"), ["Müller"]);
}

#[test]
fn mariadb_exemption_outlasts_a_change_of_case_in_its_key() {
    let scene = Ends::mariadb().scene("CREATE TABLE t (id VARCHAR(20) PRIMARY KEY); INSERT INTO t VALUES ('Bob')");
    scene.archive(ALL).exits(0);
    scene.restore(EXEMPT).exits(0).moved(1);
    scene.source.execute("UPDATE t SET id = 'BOB'; INSERT INTO t VALUES ('Al')");
    purge(&scene, ALL, 1);
    assert_eq!(scene.source.rows("SELECT id FROM t"), ["BOB"]);
}
