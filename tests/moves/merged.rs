//! Several shards whose rows go to one archive table.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};

/// A second source for the same dest.
fn sibling(ends: Ends, first: &Scene, sql: &str) -> Scene {
    let mut second = ends.scene(sql);
    (second.dest, second.urls[1]) = (first.dest.clone(), first.urls[1].clone());
    second
}

fn equal_keys_and_equal_rows_all_survive_and_go_home(ends: Ends) {
    let east = ends.scene(THREE_ROWS);
    let west = sibling(ends, &east, &format!("{THREE_ROWS}; UPDATE t SET v = 'w' WHERE id = 2"));
    east.archive("--where due=1 --merge-as east").exits(0).moved(2).left(&[]);
    // The name is only text, and differs from the other's only where a loose collation would not see it.
    west.archive("--where due=1 --merge-as East").exits(0).moved(2).left(&[]);
    assert_eq!(east.dest.table("t"), "East|1|1|a East|2|1|w east|1|1|a east|2|1|b");
    west.restore("--where 1=1 --merge-as East --batch-rows 1").exits(0).moved(2);
    west.holds("1|1|a 2|1|w 3|0|c", "east|1|1|a east|2|1|b");
    west.archive(r#"--where id=1 --merge-as "o'\\é""#).exits(0).moved(1);
    east.restore_run(1, "").exits(0).moved(2);
    east.holds("1|1|a 2|1|b 3|0|c", r"o'\é|1|1|a");
}

fn a_withdrawal_and_a_recovery_touch_only_their_own_shard(ends: Ends) {
    let east = ends.scene(THREE_ROWS);
    let west = sibling(ends, &east, THREE_ROWS);
    east.crash_at("written", "archive", "--where due=1 --merge-as east");
    west.archive_despite("--where due=1 --merge-as west", "UPDATE t SET due = 0 WHERE id = 2").exits(0).moved(1);
    assert_eq!(east.dest.table("t"), "east|1|1|a east|2|1|b west|1|1|a");
    east.source.execute("UPDATE t SET due = 0 WHERE id = 1");
    east.archive("--where due=1 --merge-as east").exits(0).moved(1).left(&[]);
    east.holds("1|0|a 3|0|c", "east|2|1|b west|1|1|a");
}

fn families_keep_to_their_shard(ends: Ends) {
    let shop = |item: u32| {
        format!(
            "{THREE_ROWS}; CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT); CREATE INDEX by_t ON items (t_id);
             INSERT INTO items VALUES (10, 1), ({item}, 2)"
        )
    };
    let east = ends.scene(&shop(20));
    let west = sibling(ends, &east, &shop(21));
    let flags = |shard: &str| format!("{DUE} --child 'items(t_id)=t(id)' --merge-as {shard}");
    east.archive(&flags("east")).exits(0).moved(4);
    west.archive(&flags("west")).exits(0).moved(4);
    west.restore(&flags("west")).exits(0).moved(4);
    assert_eq!([west.source.table("items"), west.dest.table("items")], ["10|1 21|2", "east|10|1 east|20|2"]);
}

fn a_table_is_either_shared_or_not(ends: Ends) {
    let plain = ends.scene(THREE_ROWS);
    plain.archive("--where id=1").exits(0);
    plain.refuses("--where due=1 --merge-as east", "cannot keep shards apart");
    let shared = ends.scene(THREE_ROWS);
    shared.archive("--where id=1 --merge-as east").exits(0);
    shared.refuses(DUE, "name this one with --merge-as");
    shared.restore(DUE).exits(1).says("name this one with --merge-as");
    shared.source.execute("ALTER TABLE t ADD COLUMN w INT");
    shared.archive("--where id=2 --merge-as east").exits(0);
    shared.holds("3|0|c|NULL", "east|1|1|a|NULL east|2|1|b|NULL");
}

fn shards_may_race_to_create_and_to_change_the_table(ends: Ends) {
    let first = ends.scene(THREE_ROWS);
    let others: Vec<Scene> = (0..3).map(|_| sibling(ends, &first, THREE_ROWS)).collect();
    let all = || std::iter::once(&first).chain(&others).enumerate();
    for id in [1, 2] {
        let start = |(shard, scene): (usize, &Scene)| {
            scene.home.start(&scene.line("archive", &format!("--where id={id} --merge-as s{shard}")))
        };
        all().map(start).collect::<Vec<_>>().into_iter().for_each(|run| drop(run.finish().exits(0).moved(1)));
        all().for_each(|(_, scene)| scene.source.execute(&format!("ALTER TABLE t ADD COLUMN w{id} INT")));
    }
    assert_eq!(first.dest.count("t"), 8);
}

scenarios!([mariadb, mysql84, postgres, sqlite]: [
    equal_keys_and_equal_rows_all_survive_and_go_home,
    a_withdrawal_and_a_recovery_touch_only_their_own_shard,
    families_keep_to_their_shard,
    a_table_is_either_shared_or_not,
    shards_may_race_to_create_and_to_change_the_table,
]);

#[test]
fn mariadb_a_hand_made_table_must_tell_the_names_apart() {
    let table = |collation: &str| {
        format!(
            "CREATE TABLE t (id INT, due INT, v VARCHAR(20), _shard VARCHAR(100) COLLATE {collation}, PRIMARY KEY (id, _shard))"
        )
    };
    let loose = Ends::mariadb().scene(THREE_ROWS).with_dest(&table("utf8mb4_general_ci"));
    loose.refuses("--where due=1 --merge-as east", "two shards' names for one");
    let exact = Ends::mariadb().scene(THREE_ROWS).with_dest(&table("utf8mb4_bin"));
    exact.archive("--where due=1 --merge-as east").exits(0);
    exact.holds("3|0|c", "1|1|a|east 2|1|b|east");
}
