//! Archived rows come back whole and right, or not at all, whatever has become of their tables.

use crate::archive::Setup;
use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::{ALL, OLD, dated};

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    an_expiry_keeps_the_children_of_another_parent,
    renamed_tables_keep_their_children,
]);

fn an_expiry_keeps_the_children_of_another_parent(ends: Ends) {
    let mut scene = ends.scene(&format!(
        "{}; CREATE TABLE invoice (id INT PRIMARY KEY, created DATE); CREATE INDEX by_day ON invoice (created);
         CREATE TABLE attachment (id INT PRIMARY KEY, t_id INT, invoice_id INT,
             FOREIGN KEY (t_id) REFERENCES t (id), FOREIGN KEY (invoice_id) REFERENCES invoice (id));
         INSERT INTO invoice VALUES (1, '2020-01-20'); INSERT INTO attachment VALUES (1, 1, NULL), (2, NULL, 1)",
        dated(ends, 1)
    ));
    for table in ["t", "invoice"] {
        scene.table = table.to_owned();
        scene.archive(&format!("{OLD} --dest-per month --with-children")).exits(0).moved(2);
    }
    let expire =
        |table: &str| scene.home.run(&format!("expire --dest {} --table {table} --older-than 1y --yes", scene.urls[1]));
    expire("t").exits(0).says("attachment_202001 is kept");
    scene.restore_run(2, "").exits(0).moved(2);
    expire("invoice").exits(0);
    assert_eq!(scene.dest.tables(), ["_stowdeck_movers"]);
}

fn renamed_tables_keep_their_children(ends: Ends) {
    for (old, new) in [("item", "line"), ("t", "u")] {
        let mut scene = ends.scene(&format!(
            "{THREE_ROWS}; CREATE TABLE item (id INT PRIMARY KEY, t_id INT); CREATE INDEX by_t ON item (t_id);
             INSERT INTO item VALUES (1, 1)"
        ));
        scene.archive(&format!("{DUE} --child 'item(t_id)=t(id)'")).exits(0);
        [&scene.source, &scene.dest]
            .iter()
            .for_each(|side| side.execute(&format!("ALTER TABLE {old} RENAME TO {new}")));
        scene.table = scene.table.replace(old, new);
        scene.restore(&format!("{ALL} --adopt")).exits(0).moved(3);
    }
}

#[test]
fn a_child_that_the_archive_would_not_join_to_its_parent_stays() {
    let scene = Ends::sqlite().scene(
        "CREATE TABLE t (id TEXT COLLATE NOCASE NOT NULL PRIMARY KEY, due INT); INSERT INTO t VALUES ('ab', 1), ('cd', 1);
         CREATE TABLE item (id INTEGER PRIMARY KEY, t_id TEXT COLLATE NOCASE REFERENCES t (id));
         INSERT INTO item VALUES (1, 'AB'), (2, 'cd')",
    );
    scene.archive(&format!("{DUE} --with-children")).exits(3).says("spell both alike").moved(2);
    assert_eq!([scene.dest.table("t"), scene.dest.table("item")], ["cd|1", "2|cd"]);
}

#[test]
fn postgres_archive_is_not_asked_to_order_an_enum_as_text() {
    let scene = Ends::postgres().scene(
        "CREATE TYPE state AS ENUM ('new', 'paid', 'closed'); CREATE TABLE t (id INT PRIMARY KEY, v state);
         INSERT INTO t VALUES (1, 'new'), (2, 'paid'), (3, 'closed')",
    );
    scene.archive(ALL).exits(0);
    scene.restore("--where \"v >= 'paid'\"").exits(1).says("could pick other rows");
    scene.restore("--where \"v IN ('paid', 'closed')\"").exits(0).moved(2);
    scene.restore("--where \"v::text > 'a'\"").exits(0).moved(1);
}

#[test]
fn mariadb_files_give_no_value_to_a_column_that_means_something_else() {
    let scene = Setup::mariadb_folder().archive(&dated(Ends::mariadb(), 3));
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t MODIFY created TIMESTAMP NULL");
    scene.restore(ALL).exits(1).says("its times would shift");
    scene.source.execute("ALTER TABLE t MODIFY created DATETIME, DROP v");
    scene.archive("--where id=2").exits(0);
    scene.source.execute("ALTER TABLE t ADD v VARCHAR(20) AFTER id");
    scene.restore(ALL).exits(1).says("--rename-column v=");
}
