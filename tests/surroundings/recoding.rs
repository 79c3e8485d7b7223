//! One source's new character set changes no text that another has archived.

use crate::ALL;
use crate::scene::{Ends, Scene};

const OTHER: &str = "--where 1=1 --merge-as b --dest-table t --table u";

/// The shard `a` has the table `t`, and the shard `b` has archived the one row of `u`.
fn shards(ends: Ends, [ours, theirs]: [&str; 2], hex: &str) -> Scene {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, v TEXT CHARSET {ours}); INSERT INTO t VALUES (1, NULL), (2, NULL);
         CREATE TABLE u (id INT PRIMARY KEY, v TEXT CHARSET {theirs}); INSERT INTO u VALUES (1, x'{hex}')"
    ));
    scene.archive("--where id=1 --merge-as a").exits(0);
    scene.home.run(&format!("archive {} --yes {OTHER}", scene.ends())).exits(0);
    scene
}

#[test]
fn mariadb_or_mysql84_shard_converts_the_archive_only_if_the_others_text_survives() {
    let cases = [
        (["big5", "big5"], "A15AA1C3", "TEXT CHARSET utf8mb4", 1),
        (["big5", "big5"], "A440", "TEXT CHARSET utf8mb4", 0),
        (["cp932", "cp932"], "8790", "TEXT CHARSET utf8mb4", 1),
        (["latin1", "latin1"], "81E9", "TEXT CHARSET utf8mb4", 0),
        (["utf8mb4", "latin1"], "E9", "LONGBLOB", 1),
        (["utf8mb4", "utf8mb4"], "C3A9", "LONGBLOB", 0),
    ];
    for ends in [Ends::mariadb(), Ends::mysql84()] {
        for (charsets, hex, new, code) in cases {
            let scene = shards(ends, charsets, hex);
            scene.source.execute(&format!("ALTER TABLE t MODIFY v {new}"));
            let run = scene.archive("--where id=2 --merge-as a").exits(code);
            assert_eq!(run.err.contains("text of the shard b for good"), code == 1);
            scene.home.run(&format!("restore {} --yes {OTHER}", scene.ends())).exits(0);
            assert_eq!(scene.source.rows("SELECT hex(v) FROM u"), [hex]);
        }
    }
}

#[test]
fn mariadb_archive_that_is_wider_than_its_source_does_not_become_other_bytes() {
    let scene = Ends::mariadb().scene("CREATE TABLE t (id INT PRIMARY KEY, v TEXT CHARSET utf8mb4)");
    scene.archive(ALL).exits(0);
    scene.source.execute("ALTER TABLE t MODIFY v TEXT CHARSET latin1; INSERT INTO t VALUES (1, x'E9')");
    scene.archive(ALL).exits(0);
    scene.source.execute("ALTER TABLE t MODIFY v BLOB");
    scene.archive(ALL).exits(1).says("would change latin1 text");
}
