//! The link between archived parents and their children is renamed, or comes to lead elsewhere.

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::Ends;

scenarios!(crate::scene::Ends, [mariadb, postgres]: [
    children_do_not_pass_to_another_parent_table,
    children_do_not_pass_to_a_new_links_default,
    a_link_that_is_renamed_on_both_sides_is_followed,
    a_renamed_child_is_named_by_an_erasure_and_stays_held,
    an_expiry_takes_rows_that_outlive_their_parent_only_by_name,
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
