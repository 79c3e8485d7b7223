//! A minimum age holds for partitions, for `expire` and `restore`, and whatever the source's clock says.

use crate::scene::{Ends, Report};
use crate::support::PrivateServer;
use crate::{ALL, OLD, counts, dated};

scenarios!(crate::scene::Ends, [mariadb, postgres, sqlite]: [expiry_keeps_it, a_restore_keeps_it_only_where_it_may_be_deleting_live_rows]);

fn expiry_keeps_it(ends: Ends) {
    let scene = ends.scene(&dated(ends, 60));
    scene.archive(&format!("{OLD} --dest-per month")).exits(0);
    let expire = format!("expire --dest {} --table t --older-than 1y --yes", scene.urls[1]);
    scene.home.run("min-age set t 30y --column created").exits(0);
    scene.home.run(&expire).exits(0).says("the minimum age of t");
    assert_eq!(scene.dest.count("t_202001"), 60);
    scene.home.run("min-age set t 2y --column created --replace").exits(0);
    scene.home.run(&expire).exits(0).says("deleted 1 table");
}

fn a_restore_keeps_it_only_where_it_may_be_deleting_live_rows(ends: Ends) {
    let scene = ends.scene(&dated(ends, 60));
    scene.archive(ALL).exits(0);
    scene.home.run("min-age set t 60d --column created").exits(0);
    scene.restore(ALL).exits(0).moved(100);

    // Nothing has ever shown which of these two is the archive.
    let scene = ends.scene(&format!("{}; DELETE FROM t", dated(ends, 60))).with_dest(&dated(ends, 60));
    scene.home.run("min-age set t 60d --column created").exits(0);
    scene.restore(ALL).exits(0);
    assert_eq!(counts(&scene), [60, 40]);
}

#[test]
fn postgres_partitions_have_their_parents() {
    let mut scene = Ends::postgres().scene(
        "CREATE TABLE t (id int PRIMARY KEY, created timestamp) PARTITION BY RANGE (id);
         CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF t DEFAULT;
         INSERT INTO t VALUES (1, '2020-01-01'), (2, now() - interval '1 day'), (11, '2020-01-01')",
    );
    scene.home.run("min-age set t 60d --column created").exits(0);
    for partition in ["low", "high"] {
        scene.table = partition.to_owned();
        scene.archive(&format!("{ALL} --dest-table t")).exits(0).moved(1);
    }
    assert_eq!(counts(&scene), [1, 2]);
}

#[test]
fn mariadb_whose_clock_is_ahead_keeps_young_rows() {
    let ahead =
        PrivateServer::start("mariadb", &["--init-connect=SET timestamp = UNIX_TIMESTAMP() + 100 * 86400"], &[]);
    let ends = Ends(Some([ahead.server; 2]));
    let mut scene = ends.scene(&dated(ends, 60));
    // An administrator's connections skip init_connect.
    scene.limit_account(0, "SELECT, DELETE");
    scene.home.run("min-age set t 60d --column created").exits(0);
    scene.home.run(&scene.line("purge", OLD)).exits(0).moved(60);
    scene.home.run(&scene.line("purge", "--where 'created < NOW() - INTERVAL 70 DAY'")).exits(0).moved(0);
}

#[test]
fn mariadb_expiry_keeps_it_whichever_column_the_last_run_went_by() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, made DATETIME, changed DATETIME, KEY (made), KEY (changed));
         INSERT INTO t VALUES (1, '2019-01-05', NOW()), (2, '2019-01-05', '2019-02-05')",
    );
    scene.archive("--column made --older-than 1y --dest-per year --where id=1").exits(0).moved(1);
    scene.home.run("min-age set t 5y --column changed").exits(0);
    scene.archive("--column changed --older-than 5y --dest-per year").exits(0).moved(1);
    scene
        .home
        .run(&format!("expire --dest {} --table t --older-than 5y --yes", scene.urls[1]))
        .says("the minimum age of t");
    assert_eq!(scene.dest.count("t_2019"), 2);
}

#[test]
fn postgres_view_that_is_not_ours_is_kept_and_ours_outlasts_a_failed_expiry() {
    let ends = Ends::postgres();
    let scene = ends.scene(&dated(ends, 3)).with_dest("CREATE VIEW t_all AS SELECT 1 AS id");
    let flags = format!("{OLD} --dest-per year");
    scene.archive(&flags).exits(1).says("would be replaced");
    scene.dest.execute("DROP VIEW t_all");
    scene.archive(&flags).exits(0);
    scene.dest.execute("CREATE VIEW mine AS SELECT id FROM t_2020");
    scene.home.run(&format!("expire --dest {} --table t --older-than 1y --yes", scene.urls[1])).exits(1);
    assert_eq!(scene.dest.count("t_all"), 3);
}

#[test]
fn mariadb_files_keep_a_child_for_as_long_as_its_youngest_parent() {
    let mut scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, created DATETIME, KEY (created));
         CREATE TABLE k (id INT PRIMARY KEY, a INT, b INT, FOREIGN KEY (a) REFERENCES t (id), FOREIGN KEY (b) REFERENCES t (id));
         INSERT INTO t VALUES (1, NOW() - INTERVAL 9 YEAR), (2, NOW() - INTERVAL 2 YEAR); INSERT INTO k VALUES (1, 1, 2)",
    );
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene.archive("--column created --older-than 1y --with-children").exits(0).moved(3);
    scene.home.run(&format!("expire {} --older-than 5y --yes", scene.urls[1])).exits(0);
    scene.restore(ALL).exits(0).moved(3);
}

#[test]
fn mariadb_expiry_by_another_column_keeps_what_is_young_by_that() {
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, created DATETIME, seen DATETIME, KEY (created));
         INSERT INTO t VALUES (1, '2015-01-01', NOW())";
    let [tables, mut files] = [(); 2].map(|()| Ends::mariadb().scene(sql));
    files.urls[1] = format!("file://{}", files.home.path("cold").display());
    for (scene, flags) in [(tables, "--dest-per year"), (files, "")] {
        scene.archive(&format!("{OLD} {flags}")).exits(0);
        let expire = format!("expire --dest {} --table t --older-than 7y --yes --column seen", scene.urls[1]);
        scene.home.run(&expire).exits(0).says("kept");
        scene.restore(&format!("{ALL} {flags}")).exits(0).moved(1);
    }
}

#[test]
fn postgres_minimum_age_may_name_the_database() {
    let scene = Ends::postgres().scene(&dated(Ends::postgres(), 3));
    scene.home.run("min-age set postgres.t 20y --column created").exits(0);
    scene.refuses(OLD, "below the minimum age");
}

#[test]
fn postgres_and_mariadb_text_dates_with_a_zone_are_never_taken_early() {
    let stamp = |hours: i64, form: &str| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).strftime(form).to_string()
    };
    let young = [stamp(-8, "%F %T-08:00"), stamp(0, "%F %TZ"), stamp(-8, "%F %T PST")];
    let old = [stamp(-48, "%F %T-08:00"), stamp(-7, "%F %TZ"), stamp(-7, "%F %T")];
    let rows =
        Vec::from_iter(young.iter().chain(&old).enumerate().map(|(id, text)| format!("({id}, '{text}')"))).join(", ");
    // The second is at +08:00.
    for source in [Ends::postgres().0.unwrap()[0], Ends::mariadb().0.unwrap()[1]] {
        let scene = Ends(Some([source, source]))
            .scene(&format!("CREATE TABLE t (id INT PRIMARY KEY, c VARCHAR(40)); INSERT INTO t VALUES {rows}"));
        scene.home.run(&scene.line("purge", "--column c --column-format text --older-than 6h")).exits(0).moved(3);
        assert_eq!(scene.source.count("t WHERE id < 3"), 3);
    }
}

#[test]
fn mariadb_a_childs_monthly_tables_expire_only_with_their_parents() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, created DATETIME, KEY (created));
         CREATE TABLE k (id INT PRIMARY KEY, t_id INT, FOREIGN KEY (t_id) REFERENCES t (id));
         INSERT INTO t VALUES (1, '2019-01-05'); INSERT INTO k VALUES (1, 1)",
    );
    scene.archive(&format!("{OLD} --with-children --dest-per month")).exits(0);
    scene
        .home
        .run(&format!("expire --dest {} --table k --older-than 2y --yes", scene.urls[1]))
        .exits(0)
        .says("has children of");
    assert_eq!(scene.dest.count("k_201901"), 1);
}

#[test]
fn mariadb_and_postgres_take_no_other_order_of_digits_for_yyyymmdd() {
    for ends in [Ends::mariadb(), Ends::postgres(), Ends::sqlite()] {
        for kind in ["INT", "VARCHAR(8)"] {
            let scene = ends.scene(&format!(
                "CREATE TABLE t (id INT PRIMARY KEY, day {kind}); INSERT INTO t SELECT n, '20191231' FROM {};
                 UPDATE t SET day = '12252027' WHERE id = 15; UPDATE t SET day = '20122027' WHERE id = 16",
                crate::scene::numbers(30)
            ));
            scene.archive("--column day --column-format yyyymmdd --older-than 30d").exits(0).moved(28);
        }
    }
}
