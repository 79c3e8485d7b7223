//! Taking a spare copy out of an archive that has foreign keys, or several rows under one key.

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS};
use crate::side_effects::child;

const ACTIONS: [&str; 3] = ["CASCADE", "SET NULL", "RESTRICT"];

fn recovery_leaves_the_rows_that_refer_to_a_copy(ends: Ends) {
    for action in ACTIONS {
        let scene = ends.scene(THREE_ROWS);
        scene.crash_at("written", "archive", DUE);
        scene.dest.execute(&child(action));
        scene.archive(DUE).exits(0).says("2 had not").moved(2);
        assert_eq!(scene.dest.table("c"), "10|1", "{action}");
    }
}

fn a_changed_row_is_copied_again_under_the_rows_that_refer_to_it(ends: Ends) {
    for action in ACTIONS {
        let scene = ends.scene(THREE_ROWS);
        let run = scene.held_at("verified", "archive", DUE);
        scene.dest.execute(&child(action));
        scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
        scene.finish(run, "verified").exits(0).moved(2);
        assert_eq!(scene.dest.table("c"), "10|1", "{action}");
    }
}

scenarios!([mariadb, mysql84, sqlite]: [
    recovery_leaves_the_rows_that_refer_to_a_copy,
    a_changed_row_is_copied_again_under_the_rows_that_refer_to_it,
]);

#[test]
fn mariadb_the_dest_still_checks_its_foreign_keys_after_a_withdrawal() {
    let scene = Ends::mariadb().scene(THREE_ROWS).with_dest(&format!(
        "CREATE TABLE p (v VARCHAR(20) PRIMARY KEY); INSERT INTO p VALUES ('a'), ('b');
         CREATE TABLE t ({COLUMNS}, FOREIGN KEY (v) REFERENCES p (v))"
    ));
    scene.archive_despite(DUE, "UPDATE t SET v = 'new' WHERE id = 1").exits(3).says("rejected").moved(1);
}

#[test]
fn postgres_a_foreign_key_to_the_dest_is_refused_until_it_is_dropped() {
    for action in ACTIONS {
        let scene = Ends::postgres().scene(THREE_ROWS);
        let run = scene.held_at("verified", "archive", DUE);
        scene.dest.execute(&child(action));
        scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
        scene.finish(run, "verified").exits(1).says("c has a foreign key to the dest");
        scene.refuses(DUE, "c has a foreign key to the dest");
        scene.refuses("--where due=1 --keep-source --dry-run", "c has a foreign key to the dest");
        scene.dest.execute("ALTER TABLE c DROP CONSTRAINT c_t_id_fkey");
        scene.archive(DUE).exits(0).moved(1);
        assert_eq!([scene.dest.table("c"), scene.dest.table("t")], ["10|1", "1|1|new 2|1|b"], "{action}");
    }
}

mod under_one_key {
    use super::*;

    fn takeover_gives_up_a_journal_whose_copies_cannot_be_withdrawn(ends: Ends) {
        let dest = "CREATE TABLE t (id INT NOT NULL, due INT, v VARCHAR(20)); CREATE INDEX by_id ON t (id)";
        let scene = ends.scene(THREE_ROWS).with_dest(dest);
        scene.crash_at("written", "archive", DUE);
        scene.dest.execute("INSERT INTO t VALUES (1, 1, 'other')");
        scene.archive(DUE).exits(1).says("reached 3 rows for 2 keys").says("--takeover");
        scene.archive("--where due=1 --takeover").exits(0).says("discarded the journal").moved(2);
        assert_eq!(scene.dest.rows("SELECT v FROM t ORDER BY v"), ["a", "b", "other"]);
    }

    scenarios!([mariadb, postgres, sqlite]: [takeover_gives_up_a_journal_whose_copies_cannot_be_withdrawn]);
}
