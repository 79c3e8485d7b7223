//! A child table that was archived by its own date, and then again with its parents.

use crate::archive::{Archive, KINDS, Kind};
use crate::scene::Ends;

/// Lines 2 and 3, which are all of order 1's, and line 4 left alone in 2003.
fn with_lone_lines(kind: Kind) -> Archive {
    let archive = Archive::new(Ends::mariadb(), kind);
    archive
        .source
        .execute("ALTER TABLE line ADD sent DATE, ADD KEY (sent); UPDATE line SET sent = '2003-06-01' WHERE id <= 4");
    archive.home.run(&lines(&archive, "")).exits(0);
    archive.take("");
    archive
}

fn lines(archive: &Archive, more: &str) -> String {
    let ([source, dest], per) = (&archive.urls, if archive.kind == Kind::Monthly { "--dest-per month" } else { "" });
    format!("archive --source {source} --dest {dest} --table line --column sent --older-than 30d --yes {per} {more}")
}

fn on_lines(archive: &Archive, words: &str) -> String {
    format!("{words} --dest {} --table {}", archive.urls[1], archive.name("line"))
}

#[test]
fn mariadb_a_hold_on_the_parent_covers_them() {
    for archive in [Kind::Monthly, Kind::Files].map(with_lone_lines) {
        archive.on_it("legal-hold place --reason case").exits(0);
        let erase = format!("erase --yes --where id=2 --source {}", archive.urls[0]);
        for words in ["expire --older-than 20y --yes", &erase] {
            archive.home.run(&on_lines(&archive, words)).exits(1).says("legal hold");
        }
        archive.home.run(&lines(&archive, "--keep-archive 20y")).exits(0).says("nothing expires");
        assert_eq!(archive.ids("line").len(), 60);
    }
}

#[test]
fn mariadb_an_erasure_names_a_child_that_only_other_parents_left_with() {
    for archive in [Kind::Monthly, Kind::Files].map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.source.execute(
            "ALTER TABLE line ADD sent DATE, ADD KEY (sent); UPDATE line SET sent = '2020-01-01' WHERE t_id = 1",
        );
        archive.home.run(&lines(&archive, "")).exits(0);
        archive.archive(&archive.flags("").replace("--with-children", "--unreferenced")).exits(0);
        archive.take("--where 'id > 10'");
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("archived alone");
    }
}

#[test]
fn mariadb_parents_that_left_unreferenced_still_have_children() {
    for archive in KINDS.map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.source.execute("ALTER TABLE line ADD sent DATE DEFAULT '2020-01-01', ADD KEY (sent)");
        archive.home.run(&lines(&archive, "")).exits(0);
        archive.archive(&archive.flags("").replace("--with-children", "--unreferenced")).exits(0);
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("archived alone");
        archive.on_it("legal-hold place --reason case").exits(0);
        let erase = format!("erase --yes --where id=4 --source {}", archive.urls[0]);
        archive.home.run(&on_lines(&archive, &erase)).exits(1).says("legal hold");
    }
}

#[test]
fn mariadb_children_are_found_under_any_name() {
    for parents_leave in ["--unreferenced", "--with-children"] {
        for archive in KINDS.map(|kind| Archive::new(Ends::mariadb(), kind)) {
            archive.source.execute("ALTER TABLE line ADD sent DATE DEFAULT '2020-01-01', ADD KEY (sent)");
            archive.home.run(&lines(&archive, "--dest-table old_items --where t_id=1")).exits(0);
            archive.archive(&archive.flags("").replace("--with-children", parents_leave)).exits(0);
            let on_them = |words: &str| {
                let (table, [source, dest]) = (archive.name("old_items"), &archive.urls);
                archive.home.run(&format!("{words} --source {source} --dest {dest} --table {table}"))
            };
            archive.on_it("legal-hold place --reason case").exits(0);
            on_them("erase --yes --where id=2").exits(1).says("legal hold");
            archive.on_it("legal-hold lift").exits(0);
            archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("old_items also has rows");
            on_them("erase --yes --where id=2").exits(0);
        }
    }
}

/// Order 1's row of a table that points at its line leaves alone, and the order follows once its lines are purged.
fn a_grandchild_is_held_and_named(ends: Ends, in_other_schema: bool) {
    for archive in KINDS.map(|kind| Archive::new(ends, kind)) {
        let (own, [source, dest]) = (archive.source.database(), &archive.urls);
        let other = own.server.database("");
        let note = format!("{}.note", if in_other_schema { &other.name } else { &own.name });
        archive.source.execute(&format!(
            "CREATE TABLE {note} (id INT PRIMARY KEY, line_id INT, sent DATE, FOREIGN KEY (line_id) REFERENCES line (id));
             CREATE INDEX by_line ON {note} (line_id); CREATE INDEX by_sent ON {note} (sent);
             INSERT INTO {note} VALUES (1, 2, '2003-06-01')"
        ));
        let dest = if in_other_schema { dest.split('?').next().unwrap() } else { dest };
        let run = |words: &str| archive.home.run(&format!("{words} --source {source} --yes"));
        let per = if archive.kind == Kind::Monthly { "--dest-per month" } else { "" };
        run(&format!("archive --dest {dest} --table {note} --column sent --older-than 30d {per}")).exits(0);
        run("archive --purge --table line --where t_id=1 --unreferenced").exits(0);
        let orders = format!("--dest {dest} --table {}.t", own.name);
        let stored = format!("archive {orders} {}", archive.flags("").replace("--with-children", "--unreferenced"));
        run(&stored).exits(0);
        let [orders, notes] = ["t", "note"].map(|table| format!("--dest {dest} --table {}", archive.name(table)));
        archive.home.run(&format!("legal-hold place {orders} --reason case")).exits(0);
        run(&format!("erase {notes} --where id=1")).exits(1).says("legal hold");
        archive.home.run(&format!("legal-hold lift {orders}")).exits(0);
        run(&format!("erase {orders} --where id=1")).exits(3).says("note also has rows");
    }
}

#[test]
fn mariadb_a_grandchild_is_held_and_named() {
    a_grandchild_is_held_and_named(Ends::mariadb(), false);
}

#[test]
fn postgres_a_grandchild_in_another_schema_is_held_and_named() {
    a_grandchild_is_held_and_named(Ends::postgres(), true);
}

#[test]
fn mariadb_files_are_erased_after_their_source_is_renamed_and_adopted() {
    let archive = Archive::new(Ends::mariadb(), Kind::Files);
    archive.take("");
    archive.source.execute("ALTER TABLE t RENAME TO sale");
    let flags = archive.flags("--dest-table t --adopt --yes");
    archive.home.run(&format!("archive {} --table sale {flags}", archive.ends())).exits(0);
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(0);
    assert_eq!(archive.ids("t").len(), 29);
}

#[test]
fn mariadb_a_hold_leaves_the_live_tables_beside_it_alone() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    let live = &archive.urls[0];
    let run = |words: &str| archive.home.run(&format!("{words} --dest {live}"));
    let take = |rows: &str| run(&format!("archive --source {live} --yes --table {rows}")).exits(0);
    let orders = "t --column created --older-than 30d --dest-per year --unreferenced";
    take("line --dest-table line_archive --where t_id=1");
    take(orders);
    run("legal-hold place --table t --reason case").exits(0);
    run("erase --yes --table line_archive --where id=2").exits(1).says("legal hold");
    take("line --dest-table line_archive --where t_id=2");
    take(orders);
    assert_eq!(archive.source.count("t_2005"), 2);
}

#[test]
fn mariadb_an_erasure_says_which_rows_it_cannot_reach() {
    for archive in [Kind::Monthly, Kind::Files].map(with_lone_lines) {
        archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("archived alone");
        let on_them =
            |words: &str| archive.home.run(&on_lines(&archive, &format!("{words} --source {}", archive.urls[0])));
        assert_eq!(on_them("export --where t_id=2").exits(0).out.lines().count(), 3);
        on_them("erase --yes --where t_id=1").exits(0);
        if archive.kind == Kind::Files {
            on_them("erase --yes --where id=5").exits(1).says("lie with their parents");
            on_them("erase --yes --where t_id=2").exits(3).says("lie with their parents");
        }
        assert!(archive.ids("line").iter().all(|id| *id > 3));
    }
}
