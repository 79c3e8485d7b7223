//! PostgreSQL tables whose rows, keys and foreign keys are in the tables below them.

use crate::archive::Setup;
use crate::scene::{DUE, Ends, Report};
use crate::{Target, ids, moves_and_restores};

fn a_key_on_partitions_only(target: impl Target) {
    let part = |n: u32| format!("CREATE TABLE t{n} PARTITION OF t (PRIMARY KEY (id)) FOR VALUES IN ({n});");
    let scene = target.with(&format!(
        "CREATE TABLE t (id INT NOT NULL, year INT, due INT) PARTITION BY LIST (year); {}
         INSERT INTO t VALUES (1, 1, 1), (1, 2, 1), (1, 3, 0), (2, 3, 0)",
        String::from_iter((1..=3).map(part))
    ));
    moves_and_restores(&scene, DUE, 2, &["t", "t3"], "1 2 / 1 2");
}

fn fees(second_points_at: &str) -> String {
    format!(
        "CREATE TABLE t (id INT PRIMARY KEY, due INT); CREATE TABLE other (id INT PRIMARY KEY);
         CREATE TABLE fee (id INT, loan INT, year INT) PARTITION BY LIST (year);
         CREATE TABLE fee1 PARTITION OF fee (FOREIGN KEY (loan) REFERENCES t) FOR VALUES IN (1);
         CREATE TABLE fee2 PARTITION OF fee (FOREIGN KEY (loan) REFERENCES {second_points_at}) FOR VALUES IN (2);
         CREATE INDEX ON fee1 (loan); CREATE INDEX ON fee2 (loan);
         INSERT INTO t VALUES (1, 1), (2, 0); INSERT INTO other VALUES (1), (2); INSERT INTO fee VALUES (1, 1, 1), (2, 1, 2), (3, 2, 2)"
    )
}

fn a_foreign_key_on_partitions_only(target: impl Target) {
    let (scene, flags) = (target.with(&fees("t")), format!("{DUE} --with-children"));
    scene.archive(&format!("{flags} --dry-run")).exits(0).says(".fee(loan)");
    moves_and_restores(&scene, &flags, 3, &["t", "fee"], "2 / 3");
    moves_and_restores(&target.with(&fees("other")), &flags, 2, &["t", "fee"], "2 / 2 3");
}

#[test]
fn postgres_foreign_key_that_some_of_a_childs_rows_lack_is_not_guessed_at() {
    let flags = format!("{DUE} --with-children");
    let scene = Ends::postgres()
        .scene(&fees("t").replace("fee (FOREIGN KEY (loan) REFERENCES t) FOR VALUES IN (2)", "fee FOR VALUES IN (2)"));
    scene.archive(&flags).exits(1).says("fee2 has none").says(".fee(loan)=");
    moves_and_restores(&scene, &format!("{flags} --child 'fee(loan)=t(id)'"), 3, &["t", "fee"], "2 / 3");

    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, due INT); CREATE TABLE other (id INT PRIMARY KEY);
         CREATE TABLE fee (id INT, loan INT REFERENCES t); CREATE TABLE heir (FOREIGN KEY (loan) REFERENCES other) INHERITS (fee);
         INSERT INTO t VALUES (1, 1); INSERT INTO other VALUES (1); INSERT INTO fee VALUES (1, 1); INSERT INTO heir VALUES (2, 1)",
    );
    for flags in [flags, format!("{DUE} --child fee")] {
        scene.archive(&flags).exits(1).says("heir holds rows of");
    }
    assert_eq!(ids(&scene, &["t", "fee"]), "1 / 1 2");
}

#[test]
fn postgres_row_of_a_partition_that_is_referred_to_stays() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT, due INT) PARTITION BY LIST (due); CREATE TABLE t1 PARTITION OF t (PRIMARY KEY (id)) DEFAULT;
         CREATE TABLE fee (id INT, loan INT REFERENCES t1 ON DELETE CASCADE); INSERT INTO t VALUES (1, 1), (2, 1); INSERT INTO fee VALUES (7, 1)",
    );
    moves_and_restores(&scene, &format!("{DUE} --unreferenced"), 1, &["t", "fee"], "1 / 7");
}

const SAMPLES: &str = r#"CREATE TABLE t (id INT PRIMARY KEY, year INT, due INT);
    CREATE TABLE t1 (PRIMARY KEY (id), CHECK (year = 1)) INHERITS (t); CREATE TABLE "T.2" (PRIMARY KEY (id), CHECK (year = 2)) INHERITS (t);
    INSERT INTO t VALUES (1, 1, 1), (5, 0, 0); INSERT INTO t1 VALUES (1, 1, 1), (2, 1, 1), (3, 1, 0); INSERT INTO "T.2" VALUES (1, 2, 1)"#;

fn each_row_returns_to_its_heir(target: impl Target) {
    let scene = target.with(SAMPLES);
    let homes = || scene.source.rows("SELECT tableoid::regclass, * FROM t ORDER BY 1, 2");
    let before = homes();
    moves_and_restores(&scene, DUE, 4, &["t"], "3 5");
    assert_eq!(homes(), before);

    scene.archive(DUE).exits(0);
    scene.source.execute(r#"DROP TABLE "T.2""#);
    scene.restore("--where 1=1").exits(3).says("no longer inherits").moved(3);
    scene.source.execute("ALTER TABLE t1 ADD more INT");
    scene.archive(DUE).exits(1).says("further columns would be lost");
}

#[test]
fn postgres_tables_and_files_take_partitions_and_heirs() {
    fn all(target: impl Target) {
        a_key_on_partitions_only(target);
        a_foreign_key_on_partitions_only(target);
        each_row_returns_to_its_heir(target);
    }
    all(Ends::postgres());
    all(Setup::postgres_folder());
}

#[test]
fn postgres_heir_is_no_archive_of_its_parent() {
    let mut scene = Ends::postgres().scene(SAMPLES);
    scene.urls[1] = scene.urls[0].clone();
    scene.archive(&format!("{DUE} --dest-table t1")).exits(1).says("they have the same rows");
    assert_eq!(ids(&scene, &["t1"]), "1 2 3");
}

#[test]
fn mariadb_and_postgres_children_of_one_name_in_two_databases_have_an_archive_each() {
    for ends in [Ends::mariadb(), Ends::postgres()] {
        let scene = ends.scene("CREATE TABLE t (id INT PRIMARY KEY, due INT); INSERT INTO t VALUES (1, 1)");
        let elsewhere = ends.scene("SELECT 1");
        let parent = format!("{}.t", scene.source.database().name);
        for place in [&scene.source, &elsewhere.source] {
            place.execute(&format!(
                "CREATE TABLE note (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES {parent} (id)); INSERT INTO note VALUES (1, 1)"
            ));
        }
        moves_and_restores(&scene, &format!("{DUE} --with-children"), 3, &["t", "note"], " / ");
        assert_eq!(ids(&elsewhere, &["note"]), "1");
    }
}
