//! Foreign keys, triggers, and tables that cannot be emptied safely.

use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS};

pub fn child(action: &str) -> String {
    format!(
        "CREATE TABLE c (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE {action});
         INSERT INTO c VALUES (10, 1)"
    )
}

fn a_table_that_another_references_is_refused(ends: Ends) {
    for action in ["CASCADE", "SET NULL", "RESTRICT"] {
        let scene = ends.scene(&format!("{THREE_ROWS}; {}", child(action)));
        scene.refuses(DUE, "c has a foreign key");
        scene.home.run(&scene.line("purge", DUE)).exits(1).says("c has a foreign key");
    }
}

fn a_purge_takes_rows_that_outlive_their_parent_only_by_name(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; {}", child("SET NULL")));
    let purge = |flags: &str| scene.home.run(&scene.line("purge", &format!("{DUE} --with-children {flags}")));
    purge("").exits(1).says("would delete them for good");
    assert_eq!((scene.source.count("t"), scene.source.count("c")), (3, 1));
    purge("--child c").exits(0).moved(3);

    let scene = ends.scene(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2);
         CREATE TABLE c (id INT PRIMARY KEY, owner_id INT, editor_id INT,
             FOREIGN KEY (owner_id) REFERENCES t (id) ON DELETE CASCADE, FOREIGN KEY (editor_id) REFERENCES t (id) ON DELETE SET NULL);
         CREATE INDEX by_owner ON c (owner_id); CREATE INDEX by_editor ON c (editor_id); INSERT INTO c VALUES (10, 1, NULL), (11, NULL, 1)",
    );
    scene.home.run(&scene.line("purge", "--where id=1 --child 'c(owner_id)=t(id)'")).exits(1).says("by editor_id");
    assert_eq!(scene.source.count("c"), 2);
}

#[test]
fn postgres_purge_of_a_partition_takes_no_row_that_outlives_its_parent() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE orders (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE t PARTITION OF orders FOR VALUES FROM (0) TO (9);
         CREATE TABLE c (id int PRIMARY KEY, order_id int REFERENCES orders ON DELETE SET NULL);
         INSERT INTO t VALUES (1); INSERT INTO c VALUES (1, 1)",
    );
    scene.home.run(&scene.line("purge", "--where id=1 --with-children")).exits(1).says("would delete them for good");
}

fn no_delete_cascades_to_a_live_row_of_its_own_table(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id INT PRIMARY KEY, up INT, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL), (2, 1)",
    );
    scene.archive("--where id=1").exits(3).says("id=2 points at it");
    scene.holds("1|NULL 2|1", "");
}

fn a_foreign_key_added_during_the_run_does_not_cascade(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive_despite(DUE, &child("CASCADE"));
    assert_eq!(scene.source.table("c"), "10|1");
}

fn triggers_must_be_acknowledged(ends: Ends) {
    let (function, action) = match ends.0 {
        Some([server, _]) if server.is_postgres() => (
            "CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO log VALUES (1); RETURN NULL; END';",
            "EXECUTE FUNCTION note()",
        ),
        _ => ("", "BEGIN INSERT INTO log VALUES (1); END"),
    };
    let trigger = |event: &str| {
        format!("CREATE TABLE log (n INT); {function} CREATE TRIGGER noted AFTER {event} ON t FOR EACH ROW {action}")
    };
    let on_source = ends.scene(&format!("{THREE_ROWS}; {}", trigger("DELETE")));
    let on_dest = ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS}); {}", trigger("INSERT")));
    for (scene, place) in [(&on_source, &on_source.source), (&on_dest, &on_dest.dest)] {
        scene.refuses(DUE, "--allow-triggers").says("noted");
        scene.archive("--where due=1 --allow-triggers").exits(0).says("these triggers will fire: noted").moved(2);
        assert_eq!(place.count("log"), 2);
    }
}

fn a_view_is_refused_on_either_side(ends: Ends) {
    let view = format!(
        "CREATE TABLE under ({COLUMNS}); INSERT INTO under VALUES (1, 1, 'a'); CREATE VIEW t AS SELECT * FROM under"
    );
    ends.scene(&view).refuses(DUE, "is a view");
    ends.scene(THREE_ROWS).with_dest(&view).refuses(DUE, "is a view");
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_table_that_another_references_is_refused,
    a_purge_takes_rows_that_outlive_their_parent_only_by_name,
    no_delete_cascades_to_a_live_row_of_its_own_table,
    a_foreign_key_added_during_the_run_does_not_cascade,
    triggers_must_be_acknowledged,
    a_view_is_refused_on_either_side,
]);

mod on_servers {
    use super::*;

    fn a_source_without_transactions_is_refused(ends: Ends) {
        ends.scene(&format!("{THREE_ROWS}; ALTER TABLE t ENGINE=MyISAM")).refuses(DUE, "ENGINE=InnoDB");
    }

    fn a_partitioned_source_moves(ends: Ends) {
        ends.scene(&format!("{THREE_ROWS}; ALTER TABLE t PARTITION BY HASH (id) PARTITIONS 2")).round_trip("");
    }

    fn a_child_in_another_schema_is_found_even_where_the_account_cannot_read_it(ends: Ends) {
        let mut scene = ends.scene(THREE_ROWS);
        let server = scene.source.database().server;
        let table = if server.is_mysql57() { "t-表" } else { "t-é表" };
        scene.source.execute(&format!("RENAME TABLE t TO `{table}`"));
        scene.table = table.to_owned();
        let name = scene.source.database().name.clone();
        let other = format!("`{name}-other`");
        let child = child("CASCADE").replace("REFERENCES t", &format!("REFERENCES {name}.`{table}`"));
        scene.source.execute(&format!("CREATE DATABASE {other}; USE {other}; {child}"));
        scene.refuses(DUE, "-other.c has a foreign key");
        let account = scene.limit_account(0, "SELECT, DELETE");
        // MySQL 8 shows InnoDB's list of foreign keys to any account.
        if server.is_mariadb() || server.is_mysql57() {
            scene.refuses("--where id=1", "GRANT PROCESS");
            assert_eq!(scene.source.count(&format!("{other}.c")), 1);
            scene.source.execute(&format!("GRANT PROCESS ON *.* TO {account}"));
        }
        scene.refuses(DUE, "-other.c has a foreign key");
    }

    scenarios!([mariadb, mysql84]: [
        a_source_without_transactions_is_refused,
        a_partitioned_source_moves,
        a_child_in_another_schema_is_found_even_where_the_account_cannot_read_it,
    ]);
}

#[test]
fn mariadb_a_system_versioned_table_is_refused() {
    Ends::mariadb()
        .scene(&format!("{THREE_ROWS}; ALTER TABLE t ADD SYSTEM VERSIONING"))
        .refuses(DUE, "system-versioned");
}
