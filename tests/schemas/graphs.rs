//! Children with several parents.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::scene::{Ends, Report, Scene, numbers};
use crate::{Target, ids, moves_and_restores};

const WITH_CHILDREN: &str = "--where due=1 --with-children";

everywhere!([
    a_row_in_a_diamond_moves_once,
    a_row_with_two_due_parents_moves_with_them,
    a_row_that_shares_a_child_with_a_live_one_stays,
    a_parent_that_turns_live_keeps_the_other_too,
    a_kill_loses_no_shared_child,
    an_exempt_parent_keeps_the_other_too,
    a_partial_restore_leaves_no_dangling_key,
    random_graphs_come_back_whole,
]);

/// Forty alarms, of which the last is live. Each of `cleared` names two.
fn alarms(cleared: &str) -> String {
    format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT);
         CREATE TABLE cleared (id INT NOT NULL PRIMARY KEY, raised INT, ended INT,
             FOREIGN KEY (raised) REFERENCES t (id), FOREIGN KEY (ended) REFERENCES t (id));
         CREATE TABLE tag (id INT NOT NULL PRIMARY KEY, alarm INT, FOREIGN KEY (alarm) REFERENCES t (id));
         INSERT INTO t SELECT n, CASE WHEN n < 40 THEN 1 ELSE 0 END FROM {};
         INSERT INTO cleared VALUES {cleared}; INSERT INTO tag VALUES (1, 1), (2, 2), (40, 40)",
        numbers(40)
    )
}

const ALARMS: [&str; 3] = ["t", "cleared", "tag"];
const FAR_AND_NEAR: &str = "(1, 1, 39), (2, 2, 3), (3, 3, 4), (4, 30, 5), (5, 6, 6), (6, NULL, 7)";

fn a_row_in_a_diamond_moves_once(target: impl Target) {
    let scene = target.with(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT);
         CREATE TABLE line (id INT NOT NULL PRIMARY KEY, sale INT, FOREIGN KEY (sale) REFERENCES t (id));
         CREATE TABLE voucher (id INT NOT NULL PRIMARY KEY, sale INT, FOREIGN KEY (sale) REFERENCES t (id));
         CREATE TABLE bill (id INT NOT NULL PRIMARY KEY, voucher INT, code INT UNIQUE, FOREIGN KEY (voucher) REFERENCES voucher (id));
         CREATE TABLE billed (id INT NOT NULL PRIMARY KEY, bill INT, line INT,
             FOREIGN KEY (bill) REFERENCES bill (code), FOREIGN KEY (line) REFERENCES line (id));
         INSERT INTO t VALUES (1, 1), (2, 1), (3, 0); INSERT INTO line VALUES (1, 1), (2, 2), (3, 3);
         INSERT INTO voucher VALUES (1, 1), (2, 2), (3, 3); INSERT INTO bill VALUES (1, 1, 11), (2, 2, 12), (3, 3, 13);
         INSERT INTO billed VALUES (1, 11, 1), (2, NULL, 2), (3, 12, NULL), (4, 11, 2), (5, 13, 3), (6, NULL, NULL)",
    );
    moves_and_restores(&scene, WITH_CHILDREN, 12, &["t", "line", "voucher", "bill", "billed"], "3 / 3 / 3 / 3 / 5 6");
}

fn a_row_with_two_due_parents_moves_with_them(target: impl Target) {
    moves_and_restores(&target.with(&alarms(FAR_AND_NEAR)), WITH_CHILDREN, 47, &ALARMS, "40 /  / 40");
}

fn a_row_that_shares_a_child_with_a_live_one_stays(target: impl Target) {
    let scene = target.with(&alarms("(1, 1, 40), (2, 2, 3)"));
    scene.archive(WITH_CHILDREN).exits(3).left(&["id=1 referenced"]).says("id=40, which is not due").moved(40);
    assert_eq!(ids(&scene, &ALARMS), "1 40 / 1 / 1 40");
}

fn a_parent_that_turns_live_keeps_the_other_too(target: impl Target) {
    let scene = target.with(&alarms("(1, 1, 39)"));
    scene.archive_despite(WITH_CHILDREN, "UPDATE t SET due = 0 WHERE id = 39").exits(3).left(&["id=1 referenced"]);
    assert_eq!(ids(&scene, &ALARMS), "1 39 40 / 1 / 1 40");
    scene.restore("--where 1=1").exits(0).moved(38);
}

fn an_exempt_parent_keeps_the_other_too(target: impl Target) {
    let scene = target.with(&alarms("(1, 1, 2)"));
    scene.archive(WITH_CHILDREN).exits(0);
    scene.restore("--where id=2 --exempt 30d").exits(0);
    scene.restore("--where id=1").exits(0);
    scene.home.run(&scene.line("purge", WITH_CHILDREN)).exits(3).left(&["id=1 referenced"]);
    assert_eq!(ids(&scene, &ALARMS), "1 2 40 / 1 / 1 2 40");
}

fn a_partial_restore_leaves_no_dangling_key(target: impl Target) {
    let scene = target.with(&alarms("(1, 1, 2)"));
    scene.archive(WITH_CHILDREN).exits(0);
    let is_filed = scene.urls[1].starts_with("file:");
    scene.restore("--where id=1").exits(if is_filed { 3 } else { 0 });
    assert_eq!(scene.source.count("cleared"), 0);
    scene.restore("--where 'id <= 2'").exits(0);
    assert_eq!(ids(&scene, &ALARMS), "1 2 40 / 1 / 1 2 40");
}

#[test]
fn sqlite_files_take_no_copy_of_shared_children_and_give_back_no_dangling_key() {
    let setup = crate::archive::Setup::sqlite_folder();
    let scene = setup.with(&alarms("(1, 1, 2)"));
    scene.archive(&format!("{WITH_CHILDREN} --keep-source")).exits(1).says("copy to a table");
    a_partial_restore_leaves_no_dangling_key(setup);
}

fn a_kill_loses_no_shared_child(target: impl Target) {
    for stage in ["written", "deleted"] {
        let scene = target.with(&alarms(FAR_AND_NEAR));
        let before = ALARMS.map(|table| scene.source.exact(table));
        let flags = format!("{WITH_CHILDREN} --batch-rows 4");
        scene.crash_at(stage, "archive", &flags);
        scene.archive(&flags).exits(0);
        assert_eq!(ids(&scene, &ALARMS), "40 /  / 40");
        scene.crash_at("written", "restore", "--where 1=1 --batch-rows 4");
        scene.restore("--where 1=1 --batch-rows 4").exits(0);
        assert_eq!(ALARMS.map(|table| scene.source.exact(table)), before);
    }
}

/// `t` and four more tables, each with up to three foreign keys to earlier ones. With an odd seed, `t` also points at
/// itself and at `c1`, and `c2` at itself.
struct Graph {
    /// For each table, the parent of each of its links.
    parents: Vec<Vec<usize>>,
    has_loops: bool,
    sql: String,
}

const TABLES: [&str; 5] = ["t", "c1", "c2", "c3", "c4"];
const ROWS: u32 = 30;
const LOOPS: [(&str, &str, &str); 3] = [("t", "earlier", "t"), ("t", "chosen", "c1"), ("c2", "answers", "c2")];

impl Graph {
    fn random(seed: u64, is_sqlite: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut sql = format!(
            "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, due INT); INSERT INTO t SELECT n, CASE WHEN n % 9 = 0 THEN 0 ELSE 1 END FROM {}",
            numbers(ROWS)
        );
        let mut parents = vec![Vec::new()];
        for (ordinal, name) in TABLES.iter().enumerate().skip(1) {
            let own: Vec<usize> = (0..random.usize(1..=3)).map(|_| random.usize(..ordinal)).collect();
            let columns: String = (0..own.len()).map(|link| format!(", l{link} INT")).collect();
            let key = |(link, parent): (usize, &usize)| {
                format!(", FOREIGN KEY (l{link}) REFERENCES {} (id)", TABLES[*parent])
            };
            let keys: String = own.iter().enumerate().map(key).collect();
            let mut value =
                || if random.u8(..3) == 0 { ", NULL".to_owned() } else { format!(", {}", random.u32(1..=ROWS)) };
            let rows: Vec<String> =
                (1..=ROWS).map(|id| format!("({id}{})", own.iter().map(|_| value()).collect::<String>())).collect();
            sql += &format!(
                "; CREATE TABLE {name} (id INT NOT NULL PRIMARY KEY{columns}{keys}); INSERT INTO {name} VALUES {}",
                rows.join(",")
            );
            parents.push(own);
        }
        let has_loops = seed % 2 == 1;
        for (table, column, target) in LOOPS.iter().filter(|_| has_loops) {
            sql += &format!("; ALTER TABLE {table} ADD COLUMN {column} INT REFERENCES {target} (id)");
            if !is_sqlite {
                sql = sql.replace(
                    &format!("{column} INT REFERENCES"),
                    &format!("{column} INT, ADD FOREIGN KEY ({column}) REFERENCES"),
                );
            }
            for _ in 0..8 {
                sql += &format!(
                    "; UPDATE {table} SET {column} = {} WHERE id = {}",
                    random.u32(1..=ROWS),
                    random.u32(1..=ROWS)
                );
            }
        }
        Self { parents, has_loops, sql }
    }

    #[track_caller]
    fn has_no_dangling_key(&self, scene: &Scene) {
        for (table, column, target) in LOOPS.iter().filter(|_| self.has_loops) {
            let dangling = format!("{table} WHERE {column} NOT IN (SELECT id FROM {target}) AND {column} IS NOT NULL");
            assert_eq!(scene.source.count(&dangling), 0, "{dangling}\n{}", self.sql);
        }
        for (name, parents) in TABLES.iter().zip(&self.parents) {
            for (link, parent) in parents.iter().enumerate() {
                let dangling =
                    format!("{name} WHERE l{link} NOT IN (SELECT id FROM {}) AND l{link} IS NOT NULL", TABLES[*parent]);
                assert_eq!(scene.source.count(&dangling), 0, "{dangling}\n{}", self.sql);
            }
        }
    }

    /// A query for the rows of `table` that descend from a root which meets `condition`.
    fn below(&self, table: usize, condition: &str) -> String {
        let by_link = |(link, parent): (usize, &usize)| format!("l{link} IN ({})", self.below(*parent, condition));
        let links: Vec<String> = self.parents[table].iter().enumerate().map(by_link).collect();
        format!(
            "SELECT id FROM {} WHERE {}",
            TABLES[table],
            if table == 0 { condition.to_owned() } else { links.join(" OR ") }
        )
    }
}

fn random_graphs_come_back_whole(target: impl Target) {
    let seeds = std::env::var("STOWDECK_TEST_GRAPHS").map_or(6, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let graph = Graph::random(seed, target.is_sqlite());
        let scene = target.with(&graph.sql);
        let contents = || TABLES.map(|table| scene.source.exact(table));
        let live = || [0, 1, 2, 3, 4].map(|table| scene.source.rows(&(graph.below(table, "due = 0") + " ORDER BY id")));
        let (before, live_before) = (contents(), live());
        let run = scene.archive(&format!("{WITH_CHILDREN} --batch-rows 4")).json();
        let left = run["left"].as_array().unwrap();
        assert!(
            left.iter().all(|row| row["reason"] == "referenced") && run["rows_moved"].as_u64() > Some(0),
            "{seed}: {run}"
        );
        assert_eq!(scene.source.count("t WHERE due = 1"), left.len() as u64, "{seed}: {run}");
        graph.has_no_dangling_key(&scene);
        assert_eq!(live(), live_before, "{seed}");
        scene.restore("--where 1=1 --batch-rows 4").exits(0).moved(run["rows_moved"].as_u64().unwrap());
        assert_eq!(contents(), before, "{seed}");
    }
}

/// The writer adds rows to the last table, and points its rows at other parents.
fn a_writer_meets_no_dangling_key_and_loses_no_row(ends: Ends) {
    for seed in 10..14 {
        let graph = Graph::random(seed, false);
        let scene = ends.scene(&graph.sql);
        let is_done = AtomicBool::new(false);
        let mut session = scene.source.database().session();
        let added = std::thread::scope(|scope| {
            let writer = scope.spawn(|| {
                let (mut random, mut added) = (fastrand::Rng::with_seed(seed), 0);
                while !is_done.load(Ordering::Relaxed) {
                    let link = random.usize(..graph.parents[4].len());
                    let [id, parent] = [(); 2].map(|()| random.u32(1..=ROWS));
                    let _ = session.try_rows(&format!("UPDATE c4 SET l{link} = {parent} WHERE id = {id}"));
                    if graph.has_loops {
                        let _ = session
                            .try_rows(&format!("UPDATE t SET earlier = {parent} WHERE id = {id} AND id % 4 = 0"));
                    }
                    added += u64::from(
                        session
                            .try_rows(&format!("INSERT INTO c4 (id, l{link}) VALUES ({}, {id})", 100 + added))
                            .is_ok(),
                    );
                    std::thread::sleep(std::time::Duration::from_millis(15));
                }
                added
            });
            let run = scene.archive(&format!("{WITH_CHILDREN} --batch-rows 4 --ease-off 0"));
            is_done.store(true, Ordering::Relaxed);
            assert!(matches!(run.code, Some(0 | 3)), "{run:?}");
            writer.join().unwrap()
        });
        graph.has_no_dangling_key(&scene);
        assert!(scene.dest.count("t") > 0, "{seed}");
        let rows = [0, 0, 0, 0, added].map(|more| u64::from(ROWS) + more);
        assert_eq!(TABLES.map(|table| scene.source.count(table) + scene.dest.count(table)), rows, "{seed}");
        scene.restore("--where 1=1").exits(0);
        assert_eq!(TABLES.map(|table| scene.source.count(table)), rows, "{seed}");
    }
}

#[test]
fn mariadb_mysql84_and_postgres_keep_a_writers_rows() {
    [Ends::mariadb(), Ends::mysql84(), Ends::postgres()]
        .into_iter()
        .for_each(a_writer_meets_no_dangling_key_and_loses_no_row);
}
