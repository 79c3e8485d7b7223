//! An archive knows whose it is, what its columns were, and which children came with its rows.

use std::fs;

use crate::scene::{COLUMNS, DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::{Home, Server};
use crate::{ALL, OLD, counts, dated};

scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [
    a_restore_with_its_ends_swapped_is_refused,
    two_sources_never_mix,
    a_name_that_has_passed_to_another_column_is_refused,
    added_and_renamed_columns_go_back,
    a_rebuilt_table_has_the_same_columns,
    children_are_not_left_under_a_former_link,
    a_child_table_that_is_gone_is_named_with_the_remedy,
    families_come_back_whole_and_are_not_purged_by_halves,
    an_archive_without_notes_is_known_by_its_mark,
    expiry_drops_only_what_stowdeck_made_and_children_with_their_parents,
]);

pub const FAMILIES: &str =
    "CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT); CREATE INDEX by_parent ON items (t_id);
    INSERT INTO items VALUES (10, 1), (11, 1), (20, 2), (99, 99)";
pub const WITH_ITEMS: &str = "--child 'items(t_id)=t(id)'";

fn a_restore_with_its_ends_swapped_is_refused(ends: Ends) {
    for dest in [None, Some(format!("CREATE TABLE t ({COLUMNS})"))] {
        let mut scene = ends.scene(THREE_ROWS);
        dest.iter().for_each(|sql| scene.dest.execute(sql));
        scene.archive(DUE).exits(0);
        scene.urls.reverse();
        scene.restore(ALL).exits(1).says("the ends look swapped");
        Home::default().run(&scene.line("restore", ALL)).exits(1).says("the ends look swapped");
        scene.archive(ALL).exits(1).says("the ends look swapped");
        scene.holds("3|0|c", "1|1|a 2|1|b");
    }
}

/// Another source with the same rows, which is told to use `first`'s dest.
pub fn rival(ends: Ends, first: &Scene) -> Scene {
    let mut second = ends.scene(&format!("{THREE_ROWS}; UPDATE t SET id = id + 10"));
    second.urls[1].clone_from(&first.urls[1]);
    second
}

fn two_sources_never_mix(ends: Ends) {
    let first = ends.scene(THREE_ROWS);
    let second = rival(ends, &first);
    first.archive(DUE).exits(0);
    second.archive(DUE).exits(1).says("--merge-as");
    second.restore(ALL).exits(1).says("is the archive of");
    first.holds("3|0|c", "1|1|a 2|1|b");

    // As after a move of the server.
    second.archive(&format!("{DUE} --adopt")).exits(0).moved(2);
    second.restore("--where id=1").exits(0).moved(1);
    first.archive(ALL).exits(1).says("is the archive of");
    // An empty archive is nobody's.
    second.restore(ALL).exits(0).moved(3);
    first.archive(ALL).exits(0).moved(1);
}

#[test]
fn mariadb_and_mysql84_with_one_table_name_are_two_sources_and_two_spellings_of_a_host_are_one() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let twin = crate::support::Database { server: Server::mysql84(), ..scene.source.database().clone() };
    twin.server.execute(&format!("CREATE DATABASE {}", twin.name));
    twin.execute(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    scene.urls = scene.urls.clone().map(|url| url.replace("127.0.0.1", "localhost"));
    scene.restore(ALL).exits(0).moved(1);
    scene.archive("--where id=1").exits(0);
    scene.urls[0] = twin.url();
    scene.archive("--where id=2").exits(1).says("--merge-as");
}

fn a_name_that_has_passed_to_another_column_is_refused(ends: Ends) {
    // The last of these gives the old column a name that says nothing, and so leaves only the values to tell.
    for (old, run_between) in [("v_old", false), ("v_old", true), ("label", false)] {
        let scene = ends.scene(THREE_ROWS);
        scene.archive("--where id=1").exits(0);
        scene.source.execute(&format!("ALTER TABLE t RENAME COLUMN v TO {old}"));
        if run_between {
            scene.archive("--where id=2").exits(0);
        }
        scene.source.execute("ALTER TABLE t ADD v VARCHAR(20)");
        scene.restore(ALL).exits(1).says("their values would mix");
        scene.refuses(ALL, "their values would mix");
        if !run_between {
            scene.dest.execute(&format!("ALTER TABLE t RENAME COLUMN v TO {old}"));
            scene.restore(ALL).exits(0);
            scene.holds("1|1|a|NULL 2|1|b|NULL 3|0|c|NULL", "");
        }
    }
}

fn added_and_renamed_columns_go_back(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let place = if ends.0.is_some_and(|[source, _]| !source.is_postgres()) { "AFTER due" } else { "" };
    scene.source.execute(&format!("ALTER TABLE t ADD first_v VARCHAR(20) {place}"));
    scene.restore("--where id=1").exits(0).moved(1);
    for side in [&scene.source, &scene.dest] {
        side.execute("ALTER TABLE t RENAME COLUMN v TO w");
    }
    scene.restore(ALL).exits(0).moved(1);
    assert_eq!(scene.source.rows("SELECT w FROM t WHERE first_v IS NULL ORDER BY id"), ["a", "b", "c"]);
}

fn children_are_not_left_under_a_former_link(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; {FAMILIES}"));
    scene.archive(&format!("--where id=1 {WITH_ITEMS}")).exits(0);
    scene.source.execute("ALTER TABLE items RENAME COLUMN t_id TO parent");
    scene.archive("--where id=2 --child 'items(parent)=t(id)'").exits(0);
    scene.restore(ALL).exits(1).says("t_id links archived rows to their parents");
}

fn a_rebuilt_table_has_the_same_columns(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    scene.source.execute(
        "CREATE TABLE new (id INT NOT NULL PRIMARY KEY, due INT, z INT, v VARCHAR(20));
         INSERT INTO new SELECT id, due, NULL, v FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t",
    );
    scene.restore(ALL).exits(0).moved(2);
}

fn a_child_table_that_is_gone_is_named_with_the_remedy(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; {FAMILIES}"));
    scene.archive(&format!("{DUE} {WITH_ITEMS}")).exits(0);
    scene.source.execute("DROP TABLE items");
    scene.restore(ALL).exits(1).says("Create it again, or rename");
    scene.dest.execute("ALTER TABLE items RENAME TO former_items");
    scene.restore(ALL).exits(0).moved(2);
}

#[test]
fn children_of_the_first_format_are_known_from_the_journal() {
    let scene = Ends::sqlite().scene(&format!("{THREE_ROWS}; {FAMILIES}"));
    scene.archive(&format!("{DUE} {WITH_ITEMS}")).exits(0);
    scene.dest.execute("DELETE FROM _stowdeck_movers");
    for journal in fs::read_dir(scene.home.root().join("journals")).unwrap().map(|entry| entry.unwrap().path()) {
        fs::write(&journal, fs::read_to_string(&journal).unwrap().replace(",\"keeps_notes\":true", "")).unwrap();
    }
    scene.restore(ALL).exits(1).says("would not move");
    scene
        .home
        .run(&format!("archive --purge --source {} --table t {ALL} --yes", scene.urls[1]))
        .exits(1)
        .says("would not move");
    scene.restore(&format!("{ALL} {WITH_ITEMS}")).exits(0).moved(5);
}

fn families_come_back_whole_and_are_not_purged_by_halves(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; {FAMILIES}"));
    scene.archive(&format!("{DUE} {WITH_ITEMS}")).exits(0).moved(5);
    scene.restore("--where id=1").exits(0).moved(3);
    assert_eq!(scene.source.table("items"), "10|1 11|1 99|99");

    let purge = format!("archive --purge --source {} --table t {ALL} --yes", scene.urls[1]);
    let refusal = scene.home.run(&purge).exits(1).says("would be orphaned").err;
    assert_eq!(scene.dest.table("t"), "2|1|b");
    scene.home.run(&format!("{purge} --child '{}'", refusal.split('\'').nth(1).unwrap())).exits(0);
    assert_eq!([scene.dest.count("t"), scene.dest.count("items")], [0, 0]);
}

/// Format 1 left the marker table empty.
fn an_archive_without_notes_is_known_by_its_mark(ends: Ends) {
    let scene = ends.scene(THREE_ROWS);
    scene.archive(&format!("{ALL} --keep-source")).exits(0);
    scene.dest.execute("DELETE FROM _stowdeck_movers");
    fs::remove_dir_all(scene.home.root()).unwrap();
    // SQLite's mark names no source.
    if ends.0.is_some() {
        rival(ends, &scene).archive(DUE).exits(1).says("--merge-as");
    }
    scene.archive("--where id=1").exits(0).moved(1);
    scene.archive("--where id=2").exits(0).moved(1);
    assert_eq!(counts(&scene), [1, 3]);
}

fn expiry_drops_only_what_stowdeck_made_and_children_with_their_parents(ends: Ends) {
    let scene = ends.scene(&format!("{}; {FAMILIES}", dated(ends, 60)));
    scene.archive(&format!("{OLD} --dest-per month {WITH_ITEMS}")).exits(0);
    scene.dest.execute(&match ends.0 {
        Some([_, dest]) if dest.is_postgres() => "CREATE TABLE t_201912 (LIKE t_202001 INCLUDING ALL)".to_owned(),
        Some(_) => "CREATE TABLE t_201912 LIKE t_202001".to_owned(),
        None => scene
            .dest
            .rows("SELECT replace(sql, 't_202001', 't_201912') FROM sqlite_schema WHERE name = 't_202001'")
            .remove(0),
    });
    scene.home.run(&format!("expire --dest {} --table t --older-than 1y --yes", scene.urls[1])).exits(0);
    assert_eq!(scene.dest.tables(), ["_stowdeck_movers", "t_201912"]);
}

#[test]
fn postgres_rows_that_point_at_large_objects_stay() {
    let server = Server::postgres()[0];
    let name = server.unborn_database().name;
    server.execute(&format!("CREATE DATABASE {name}"));
    let (home, url) = (Home::default(), format!("postgres://dba:test-secret@127.0.0.1:{}/{name}", server.port));
    let sql = "CREATE TABLE t (id int PRIMARY KEY, body oid); INSERT INTO t VALUES (1, lo_from_bytea(0, ''x''))"
        .replace("''", "'");
    home.apply(&format!("[[job]]\nname = 'fill'\n[[job.step]]\nkind = 'sql'\nconnection = '{url}'\nsql = \"{sql}\""));
    home.run("run fill --wait").exits(0);
    home.run(&format!("archive --source {url} --table t {ALL} --dest {url} --dest-table a --yes"))
        .exits(1)
        .says("large objects");
    server.execute(&format!("DROP DATABASE {name} WITH (FORCE)"));
}
