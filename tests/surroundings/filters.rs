//! A filter picks the same rows from the first batch to the last.

use crate::ownership::{FAMILIES, WITH_ITEMS};
use crate::scene::{COLUMNS, Ends, Report, Scene, numbers};

scenarios!(crate::scene::Ends, [mariadb, mysql84, postgres, sqlite]: [
    a_value_from_the_table_itself_is_fixed_at_the_start,
    rows_of_the_table_itself_and_chance_are_refused,
    other_tables_and_a_rows_own_children_may_be_read,
    the_clock_stands_still,
]);

fn thousand(ends: Ends) -> Scene {
    ends.scene(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, n, 'a' FROM {}", numbers(1000)))
}

fn a_value_from_the_table_itself_is_fixed_at_the_start(ends: Ends) {
    let scene = thousand(ends);
    let flags = "--where 'due < (select min(due) + 400 from t)' --batch-rows 50";
    scene.home.run(&scene.line("purge", flags)).exits(0).moved(400);
    scene.archive(flags).exits(0).moved(400);
    scene.restore(flags).exits(0).moved(400);
}

fn rows_of_the_table_itself_and_chance_are_refused(ends: Ends) {
    let scene = thousand(ends);
    scene.refuses("--where 'exists (select 1 from t later where later.id = t.id + 1)'", "could pick other rows");
    scene.refuses("--where 'random() < 0.5'", "picks other rows each time");
    scene
        .source
        .execute("CREATE VIEW firsts AS SELECT min(id) AS id FROM t; CREATE VIEW above AS SELECT id FROM firsts");
    scene.archive("--where 'id in (select id from above)'").exits(1).says("firsts, which the filter uses, reads");
    assert_eq!(scene.source.count("t"), 1000);
}

fn other_tables_and_a_rows_own_children_may_be_read(ends: Ends) {
    let scene = thousand(ends);
    scene.source.execute(FAMILIES);
    scene
        .archive(&format!("--where 'exists (select 1 from items where t_id = t.id and items.id = 20)' {WITH_ITEMS}"))
        .exits(0)
        .moved(2);
    scene.archive("--where 'id in (select id from items)'").exits(0).moved(3);
}

fn the_clock_stands_still(ends: Ends) {
    let (time, in_a_moment) = match ends.0 {
        Some([source, _]) if source.is_postgres() => ("TIMESTAMP", "now()"),
        Some(_) => ("DATETIME", "now()"),
        None => ("DATETIME", "datetime('now')"),
    };
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, at {time}); INSERT INTO t VALUES (1, '2020-01-01 00:00:00'), (2, '2020-01-01 00:00:00')"
    ));
    let run = scene.held_at("verified", "archive", &format!("--where \"at < {in_a_moment}\""));
    scene.source.execute(&format!("UPDATE t SET at = {in_a_moment} WHERE id = 2"));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    scene.finish(run, "verified").exits(0).moved(1);
}
