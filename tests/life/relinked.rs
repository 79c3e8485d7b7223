//! The link between archived parents and their children is renamed, or comes to lead elsewhere.

use crate::archive::{Archive, KINDS, Kind, oldest_age};
use crate::scene::Ends;

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    children_do_not_pass_to_another_parent_table,
    children_do_not_pass_to_a_new_links_default,
    a_link_that_is_renamed_on_both_sides_is_followed,
    a_renamed_child_is_named_by_an_erasure_and_stays_held,
    an_expiry_takes_rows_that_outlive_their_parent_only_by_name,
    children_do_not_go_to_a_table_that_took_their_name,
    children_are_not_left_behind_once_their_foreign_key_has_gone,
    an_erasure_tells_of_children_that_left_with_another_parent,
    a_row_between_two_archives_comes_back_with_the_second,
    children_stay_with_their_name_when_a_copy_keeps_the_foreign_key,
]);

fn archived(ends: Ends) -> Archive {
    let archive = Archive::new(ends, Kind::Table);
    archive.take("--where id<3");
    archive
}

fn drop_link(archive: &Archive) -> &'static str {
    match archive.source.database().server.is_postgres() {
        true => "ALTER TABLE line DROP CONSTRAINT line_t_id_fkey",
        false => "ALTER TABLE line DROP FOREIGN KEY line_ibfk_1",
    }
}

fn children_do_not_pass_to_another_parent_table(ends: Ends) {
    let archive = archived(ends);
    archive.source.execute(&format!(
        "CREATE TABLE bill (id INT PRIMARY KEY); INSERT INTO bill SELECT id FROM t; INSERT INTO bill VALUES (1);
         {}; ALTER TABLE line ADD FOREIGN KEY (t_id) REFERENCES bill (id)",
        drop_link(&archive)
    ));
    let bills = format!("archive {} --table bill --where id<9 --with-children --yes", archive.ends());
    archive.home.run(&bills).exits(1).says("point at t by t_id, and the source's point at bill now");
    archive.dest.execute("DELETE FROM line");
    archive.home.run(&format!("{bills} --adopt")).exits(0);
    archive.home.run(&bills).exits(0);
}

fn children_do_not_pass_to_a_new_links_default(ends: Ends) {
    let archive = archived(ends);
    let rename = "ALTER TABLE line RENAME COLUMN t_id TO order_id";
    archive.source.execute(&format!("ALTER TABLE line ALTER t_id SET DEFAULT 1; {rename}"));
    archive.archive(&archive.flags("")).exits(1).says("whose default they would all get");
    archive.dest.execute(rename);
    archive.take("");
}

fn a_link_that_is_renamed_on_both_sides_is_followed(ends: Ends) {
    let archive = archived(ends);
    [&archive.source, &archive.dest]
        .iter()
        .for_each(|side| side.execute("ALTER TABLE line RENAME COLUMN t_id TO order_id"));
    let erase = archive.filtered("erase --yes", "id = 1");
    archive.home.run(&erase).exits(1).says("has lost t_id");
    archive.take("--where id=3");
    archive.home.run(&erase).exits(0);
    assert_eq!(archive.ids("line"), [4, 5, 6, 7]);
    archive.take(&format!("--keep-archive {}", oldest_age())).says("expired");
    assert_eq!(archive.dest.count("line"), 40);
}

fn a_renamed_child_is_named_by_an_erasure_and_stays_held(ends: Ends) {
    let archive = archived(ends);
    archive.dest.execute("ALTER TABLE line RENAME TO item");
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("item also has rows");
    archive.on_it("legal-hold place --reason case").exits(0);
    let erase =
        |table| archive.home.run(&format!("erase --yes --dest {} --table {table} --where id=2", archive.urls[1]));
    erase("item").exits(1).says("legal hold");
    archive.on_it("legal-hold lift").exits(0);
    archive.dest.execute("ALTER TABLE t RENAME TO orders");
    erase("orders").exits(3).says("item also has rows");
}

fn a_row_between_two_archives_comes_back_with_the_second(ends: Ends) {
    for key in [", PRIMARY KEY (t_id, tag_id)", ""] {
        let archive = Archive::new(ends, Kind::Table);
        archive.source.execute(&format!(
            "CREATE TABLE tag (id INT PRIMARY KEY); INSERT INTO tag VALUES (1), (2), (3), (4);
             CREATE TABLE tagged (t_id INT NOT NULL, tag_id INT NOT NULL{key},
                 FOREIGN KEY (t_id) REFERENCES t (id), FOREIGN KEY (tag_id) REFERENCES tag (id));
             INSERT INTO tagged SELECT t.id, tag.id FROM t, tag WHERE t.id < 4"
        ));
        let on_tags = |words: &str| archive.home.run(&format!("{words} {} --table tag --yes", archive.ends())).exits(0);
        let counts = || [&archive.source, &archive.dest].map(|side| side.count("tagged"));
        archive.take("--where id<3");
        on_tags("archive --where id<3 --with-children");
        if !key.is_empty() {
            on_tags("archive --where id=3 --with-children --keep-source");
        }
        let spares = u64::from(!key.is_empty());
        archive.restore("--where id=1").exits(0).says("comes back with that one");
        assert_eq!(counts(), [4, 8 + spares]);
        on_tags("restore --where id<3");
        assert_eq!(counts(), [8, 4 + spares]);
        archive.restore("--where id=2").exits(0);
        assert_eq!(counts(), [12, spares]);
    }
}

fn an_erasure_tells_of_children_that_left_with_another_parent(ends: Ends) {
    for kind in KINDS {
        let archive = Archive::new(ends, kind);
        archive.source.execute(
            "CREATE TABLE tag (id INT PRIMARY KEY, created DATE); CREATE INDEX by_date ON tag (created);
             INSERT INTO tag VALUES (1, '2010-01-01');
             CREATE TABLE tagged (t_id INT, tag_id INT, PRIMARY KEY (t_id, tag_id),
                 FOREIGN KEY (t_id) REFERENCES t (id), FOREIGN KEY (tag_id) REFERENCES tag (id));
             INSERT INTO tagged VALUES (1, 1)",
        );
        let name = if kind == Kind::Table { "--dest-table tag_old" } else { "" };
        archive.home.run(&format!("archive {} --table tag {} --yes", archive.ends(), archive.flags(name))).exits(0);
        archive.take("");
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("with another parent");
    }
}

fn children_are_not_left_behind_once_their_foreign_key_has_gone(ends: Ends) {
    for kind in KINDS {
        let archive = Archive::new(ends, kind);
        archive.take("--where id<3");
        archive.source.execute(drop_link(&archive));
        archive.archive(&archive.flags("--where id=3")).exits(1).says("would be left behind");
        archive.take("--where id=3 --child 'line(t_id)=t(id)'");
        assert_eq!(archive.source.count("line"), 54);
    }
}

fn with_name_taken(ends: Ends, kind: Kind) -> Archive {
    let archive = Archive::new(ends, kind);
    archive.take("--where id<3");
    archive
        .source
        .execute("ALTER TABLE line RENAME TO item; CREATE TABLE line (id INT PRIMARY KEY, t_id INT NOT NULL)");
    archive.restore("--where id=1").exits(1).says("no foreign key links");
    archive
}

fn children_do_not_go_to_a_table_that_took_their_name(ends: Ends) {
    for kind in [Kind::Table, Kind::Files] {
        let archive = with_name_taken(ends, kind);
        if kind == Kind::Table {
            archive.dest.execute("ALTER TABLE line RENAME TO item");
        }
        archive.take("--where id=3 --adopt");
        archive.restore("--where id<9 --child item").exits(0);
        assert_eq!(["t", "item", "line"].map(|table| archive.source.count(table)), [30, 60, 0]);
    }
}

fn children_stay_with_their_name_when_a_copy_keeps_the_foreign_key(ends: Ends) {
    for kind in [Kind::Table, Kind::Files] {
        let archive = with_name_taken(ends, kind);
        let restore = |more: &str| archive.restore(&format!("--where id<9 --child 'line(t_id)=t(id)' {more}"));
        // There the table's number shows that the archive is the renamed one's.
        if kind == Kind::Table && archive.urls[0].starts_with("postgres") {
            restore("").exits(1).says(".item on");
            restore("--adopt").exits(0);
        } else {
            restore("").exits(0);
        }
        assert_eq!(["t", "item", "line"].map(|table| archive.source.count(table)), [30, 56, 4]);
    }
}

fn an_expiry_takes_rows_that_outlive_their_parent_only_by_name(ends: Ends) {
    let archive = Archive::new(ends, Kind::Table);
    archive.source.execute(
        "CREATE TABLE customer (id INT PRIMARY KEY, last_order INT, FOREIGN KEY (last_order) REFERENCES t (id) ON DELETE SET NULL);
         INSERT INTO customer VALUES (1, 1)",
    );
    let keep = format!("--keep-archive {}", oldest_age());
    archive.archive(&archive.flags(&keep)).exits(1).says("keep_archive would delete them for good");
    archive.take(&format!("{keep} --child customer"));
}
