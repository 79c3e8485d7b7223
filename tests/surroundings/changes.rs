//! Production's columns and keys change between an archive and its restore.

use crate::ALL;
use crate::scene::{Ends, Report, Scene};

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    a_null_in_a_renamed_column_never_becomes_its_default,
    identical_rows_in_files_keep_their_number_under_a_new_key,
    a_run_is_undone_by_the_key_that_it_had,
]);

fn in_files(mut scene: Scene) -> Scene {
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene
}

fn new_key(scene: &Scene, columns: &str) -> String {
    let drop = if scene.source.database().server.is_postgres() { "CONSTRAINT t_pkey" } else { "PRIMARY KEY" };
    format!("ALTER TABLE t DROP {drop}, ADD PRIMARY KEY ({columns})")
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
fn postgres_padding_never_becomes_text() {
    let scene =
        || Ends::postgres().scene("CREATE TABLE t (id INT PRIMARY KEY, v CHAR(5)); INSERT INTO t VALUES (1, 'a')");
    for scene in [scene(), in_files(scene())] {
        scene.archive(ALL).exits(0);
        scene.source.execute("ALTER TABLE t ALTER v TYPE text");
        scene.restore(ALL).exits(1).says("character(5)");
    }
}

#[test]
fn mysql84_enum_without_a_label_never_becomes_the_empty_label() {
    let scene = || {
        Ends::mysql84().scene(
            "CREATE TABLE t (id INT PRIMARY KEY, v ENUM('y', '')); INSERT INTO t VALUES (1, 'z'), (2, ''), (3, 'y')",
        )
    };
    for scene in [scene(), in_files(scene())] {
        assert_ne!(scene.archive(ALL).code, Some(0));
        scene.archive("--where 'id > 1'").exits(0);
        scene.restore(ALL).exits(0).moved(2);
        assert_eq!(scene.source.count("t WHERE v + 0 = ELT(id, 0, 2, 1)"), 3);
    }
}
