//! Families: orders, their items, and the items' notes.

use crate::scene::{Ends, Report, Scene, THREE_ROWS};

const FAMILY: &str = "--where due=1 --child notes --child items";

fn shop(ends: Ends) -> Scene {
    ends.scene(&format!(
        "{THREE_ROWS};
         CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE notes (id INT NOT NULL PRIMARY KEY, item INT, v VARCHAR(9), FOREIGN KEY (item) REFERENCES items (id));
         CREATE INDEX by_order ON items (t_id); CREATE INDEX by_item ON notes (item);
         INSERT INTO items VALUES (10, 1), (11, 1), (20, 2), (30, 3), (40, NULL);
         INSERT INTO notes VALUES (100, 10, 'x'), (300, 30, 'z')"
    ))
}

/// The ids in the three tables of the source, and of the dest.
fn ids(scene: &Scene) -> [String; 2] {
    let sql = "SELECT id FROM t UNION ALL SELECT id FROM items UNION ALL SELECT id FROM notes ORDER BY 1";
    [&scene.source, &scene.dest].map(|place| place.rows(sql).join(" "))
}

const ALL_MOVED: [&str; 2] = ["3 30 40 300", "1 2 10 11 20 100"];
const FIRST_STAYS: [&str; 2] = ["1 3 10 11 30 40 100 300", "2 20"];

fn a_family_leaves_in_one_transaction_and_comes_back_parents_first(ends: Ends) {
    let scene = shop(ends);
    let before = scene.everything();
    scene.refuses("--where due=1 --child items", "notes has a foreign key");
    let run = scene.held_at("marked", "archive", FAMILY);
    assert_eq!(ids(&scene)[0], "1 2 3 10 11 20 30 40 100 300");
    scene.finish(run, "marked").exits(0).moved(6);
    assert_eq!(ids(&scene), ALL_MOVED);
    scene.restore_run(2, "").exits(0).moved(6);
    assert_eq!((&scene.everything()[..3], ids(&scene)[1].as_str()), (&before[..], ""));
}

fn a_restore_brings_children_back_whether_or_not_it_names_them(ends: Ends) {
    let scene = shop(ends);
    scene.archive(FAMILY).exits(0);
    scene.restore("--where id=2").exits(0).moved(2);
    scene.restore("--where id=1 --child items --child notes").exits(0).moved(4);
}

fn children_that_come_change_or_go_after_the_copy_are_seen_under_lock(ends: Ends) {
    let scene = shop(ends);
    let changes = "INSERT INTO notes VALUES (200, 20, 'late'); UPDATE notes SET v = 'new' WHERE id = 100;
                   UPDATE items SET t_id = 3 WHERE id = 11";
    scene.archive_despite(FAMILY, changes).exits(0).left(&[]);
    assert_eq!(ids(&scene), ["3 11 30 40 300", "1 2 10 20 100 200"]);
    assert_eq!(scene.dest.table("notes"), "100|10|new 200|20|late");
}

fn a_declared_link_must_name_both_ends_of_the_foreign_key(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT, number INT NOT NULL UNIQUE);
         CREATE TABLE items (id INT NOT NULL PRIMARY KEY, of_t INT, FOREIGN KEY (of_t) REFERENCES t (number) ON DELETE CASCADE);
         CREATE INDEX by_t ON items (of_t); INSERT INTO t VALUES (1, 1, 1001); INSERT INTO items VALUES (10, 1001)",
    );
    scene.refuses("--where due=1 --child items(of_t)=t(id)", "(number) by (of_t), which is not what makes it a child");
    scene.archive("--where due=1 --child items(of_t)=t(number)").exits(0).moved(2);
}

fn a_conflict_in_a_grandchild_keeps_its_whole_family(ends: Ends) {
    let scene = shop(ends);
    scene.archive("--where 1=0 --child notes --child items").exits(0);
    scene.dest.execute("INSERT INTO notes VALUES (100, 99, 'other')");
    scene.archive(FAMILY).exits(3).left(&["id=100 conflict item"]);
    assert_eq!(ids(&scene), [FIRST_STAYS[0], "2 20 100"]);
}

fn a_family_is_recovered_whole(ends: Ends) {
    for stage in ["committed", "written", "marked", "deleted"] {
        let scene = shop(ends);
        scene.crash_at(stage, "archive", FAMILY);
        scene.archive(FAMILY).exits(0).left(&[]);
        assert_eq!(ids(&scene), ALL_MOVED);
    }
}

fn another_writers_child_survives_recovery_and_keeps_its_family(ends: Ends) {
    let scene = shop(ends);
    scene.crash_at("journaled", "archive", FAMILY);
    scene.dest.execute("INSERT INTO notes VALUES (100, 99, 'other')");
    scene.archive(FAMILY).exits(3).says("in_doubt");
    assert_eq!(ids(&scene), [FIRST_STAYS[0], "2 20 100"]);
    assert_eq!(scene.dest.table("notes"), "100|99|other");
}

fn a_child_key_used_again_after_a_kill_is_reported(ends: Ends) {
    let scene = shop(ends);
    scene.crash_at("deleted", "archive", FAMILY);
    scene.source.execute("INSERT INTO t VALUES (2, 0, 'again'); INSERT INTO items VALUES (10, 3)");
    scene.archive(FAMILY).exits(3).left(&["id=10 in_doubt", "id=2 in_doubt"]);
}

fn a_purge_takes_the_children_too(ends: Ends) {
    let scene = shop(ends);
    scene.home.run(&scene.line("purge", FAMILY)).exits(0).moved(6);
    assert_eq!([scene.source.table("items"), scene.source.table("notes")], ["30|3 40|NULL", "300|30|z"]);
}

fn a_link_can_be_declared_and_needs_an_index(ends: Ends) {
    let scene = ends.scene(&format!(
        "{THREE_ROWS}; CREATE TABLE tags (id INT NOT NULL PRIMARY KEY, owner INT); INSERT INTO tags VALUES (7, 1), (8, 3)"
    ));
    let declared = "--where due=1 --child 'tags(owner)=t(id)' --dest-table t_old";
    scene.refuses("--where due=1 --child tags", "nothing links tags");
    // Elsewhere a child this small needs none.
    if ends.0.is_some_and(|[source, _]| !source.is_postgres()) {
        scene.refuses(declared, "no index finds the rows");
    }
    scene.refuses("--where due=1 --child 'tags(id)=t(due)'", "could have two parents");
    scene.source.execute("CREATE INDEX by_owner ON tags (owner)");
    scene.archive(declared).exits(0).moved(3);
    assert_eq!([scene.source.table("tags"), scene.dest.table("tags_old")], ["8|3", "7|1"]);
    scene.restore(declared).exits(0).moved(3);
}

fn a_job_file_copies_moves_and_restores_a_family(ends: Ends) {
    let scene = shop(ends);
    let [source, dest] = &scene.urls;
    let job = |name: &str, step: &str| {
        format!(
            "[[job]]\nname = '{name}'\n[[job.step]]\n{step}\nsource = '{source}'\ndest = '{dest}'\ntable = 't'
             where = 'due = 1'\nchild = ['items', 'notes(item)=items(id)']\nbatch_rows = 1\n"
        )
    };
    let jobs =
        [("copy", "kind = 'archive'\nkeep_source = true"), ("move", "kind = 'archive'"), ("back", "kind = 'restore'")];
    scene.home.apply(&jobs.map(|(name, step)| job(name, step)).concat());
    let all = "1 2 3 10 11 20 30 40 100 300";
    for (name, expected) in [("copy", [all, ALL_MOVED[1]]), ("move", ALL_MOVED), ("back", [all, ""])] {
        scene.home.run(&format!("run {name} --wait --json")).exits(0).moved(6);
        assert_eq!(ids(&scene), expected);
    }
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    a_job_file_copies_moves_and_restores_a_family,
    a_declared_link_must_name_both_ends_of_the_foreign_key,
    a_family_leaves_in_one_transaction_and_comes_back_parents_first,
    children_that_come_change_or_go_after_the_copy_are_seen_under_lock,
    a_conflict_in_a_grandchild_keeps_its_whole_family,
    a_family_is_recovered_whole,
    a_restore_brings_children_back_whether_or_not_it_names_them,
    another_writers_child_survives_recovery_and_keeps_its_family,
    a_child_key_used_again_after_a_kill_is_reported,
    a_purge_takes_the_children_too,
    a_link_can_be_declared_and_needs_an_index,
]);

mod on_servers {
    use super::*;

    fn a_locked_grandchild_keeps_its_whole_family(ends: Ends) {
        let scene = shop(ends);
        let _holder = scene.transaction("UPDATE notes SET v = 'held' WHERE id = 100");
        scene.archive(FAMILY).exits(3).left(&["id=1 locked"]);
        assert_eq!(ids(&scene), FIRST_STAYS);
    }

    fn a_child_may_spell_its_parents_key_otherwise(ends: Ends) {
        let scene = ends.scene(
            "CREATE TABLE t (k VARCHAR(5), n INT, PRIMARY KEY (k, n));
             CREATE TABLE c (id INT PRIMARY KEY, k VARCHAR(5), n INT, FOREIGN KEY (k, n) REFERENCES t (k, n));
             INSERT INTO t VALUES ('abc', 1), ('abc', 2); INSERT INTO c VALUES (1, 'ABC', 1), (2, 'abc', 2)",
        );
        scene.archive("--where n=1 --child c").exits(0).moved(2);
        assert_eq!([scene.source.table("c"), scene.dest.table("c")], ["2|abc|2", "1|ABC|1"]);
        scene.restore_run(1, "").exits(0).moved(2);
    }

    scenarios!([mariadb, mysql84, mysql84_to_mariadb]: [
        a_locked_grandchild_keeps_its_whole_family,
        a_child_may_spell_its_parents_key_otherwise,
    ]);
}
