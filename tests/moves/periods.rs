//! A dest table for each month or year.

use crate::scene::{Ends, Report, Scene};

const MONTHLY: &str = "--column day --older-than 30d --dest-per month";

fn orders(ends: Ends) -> Scene {
    ends.scene(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, day DATE, v VARCHAR(9)); CREATE INDEX by_day ON t (day);
         INSERT INTO t VALUES (1, '2020-01-31', 'a'), (2, '2020-02-01', 'b'), (3, '2019-06-15', 'c'), (4, '2020-01-01', 'd'),
                              (5, NULL, 'e'), (6, '2999-01-01', 'f')",
    )
}

/// The ids in the source, then in each table of the dest.
fn ids(scene: &Scene) -> String {
    let ids =
        |place: &crate::place::Place, table: &str| place.rows(&format!("SELECT id FROM {table} ORDER BY 1")).join(",");
    let tables = scene.dest.tables().into_iter().filter(|table| !table.starts_with('_') && !table.ends_with("_all"));
    tables.fold(ids(&scene.source, "t"), |all, table| format!("{all} {table}:{}", ids(&scene.dest, &table)))
}

const ALL_MOVED: &str = "5,6 t_201906:3 t_202001:1,4 t_202002:2";

fn rows_go_to_their_month_and_come_back_from_all(ends: Ends) {
    let scene = orders(ends);
    let before = scene.source.exact("t");
    let plan = scene.archive(&format!("{MONTHLY} --dry-run")).exits(0).json();
    assert!(
        plan["estimated_rows"] == 4 && plan["tables"].as_str().unwrap().contains("3 tables, t_201906 to t_202002"),
        "{plan}"
    );
    assert!(!scene.dest.exists());
    scene.archive(&format!("{MONTHLY} --max-rows 2")).exits(4).moved(2);
    scene.archive(MONTHLY).exits(0).moved(2);
    scene.archive(MONTHLY).exits(0).moved(0);
    assert_eq!((ids(&scene).as_str(), scene.dest.count("t_all")), (ALL_MOVED, 4));
    scene.restore("--where 'id IN (1, 3)' --dest-per month").exits(0).moved(2);
    assert_eq!(scene.dest.table("t_all"), "2|2020-02-01|b 4|2020-01-01|d");
    scene.restore("--where 1=1 --dest-per month").exits(0).moved(2);
    assert_eq!(scene.source.exact("t"), before);
}

fn a_run_is_undone_exactly_although_two_months_share_a_key(ends: Ends) {
    let scene = orders(ends);
    scene.archive(MONTHLY).exits(0);
    scene.source.execute(
        "ALTER TABLE t ADD COLUMN w INT; INSERT INTO t VALUES (3, '2020-03-01', 'again', 7), (7, '2019-06-01', 'g', 8)",
    );
    scene.archive(MONTHLY).exits(0).moved(2);
    assert_eq!(
        scene.dest.table("t_all WHERE id IN (2, 3)"),
        "2|2020-02-01|b|NULL 3|2019-06-15|c|NULL 3|2020-03-01|again|7"
    );
    scene.restore_run(2, "").exits(0).moved(2).left(&[]);
    assert_eq!(ids(&scene), "3,5,6,7 t_201906:3 t_202001:1,4 t_202002:2 t_202003:");
}

fn of_a_key_in_two_months_the_later_row_comes_back(ends: Ends) {
    let scene = orders(ends);
    scene.archive(&format!("{MONTHLY} --keep-source")).exits(0);
    scene.source.execute("UPDATE t SET day = '2020-03-01', v = 'new' WHERE id = 1");
    scene.archive(MONTHLY).exits(0).moved(4);
    scene.restore("--where id=1 --dest-per month").exits(0).moved(1).left(&["id=1 spare"]);
    assert_eq!(scene.source.table("t WHERE id = 1"), "1|2020-03-01|new");
}

fn undoing_a_run_tells_of_its_rows_that_have_expired(ends: Ends) {
    let scene = orders(ends);
    scene.archive(MONTHLY).exits(0).moved(4);
    scene.dest.execute("DROP VIEW t_all; DROP TABLE t_201906");
    scene.restore_run(1, "").exits(0).moved(3).says("lacks 1 of the rows that the run moved, such as id=3");
}

fn a_childs_expired_month_does_not_keep_later_months_back(ends: Ends) {
    let scene = orders(ends);
    scene.source.execute(
        "CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT); CREATE INDEX by_t ON items (t_id);
         INSERT INTO items VALUES (20, 2), (30, 3)",
    );
    scene.archive(&format!("{MONTHLY} --child 'items(t_id)=t(id)'")).exits(0).moved(6);
    scene.dest.execute("DROP VIEW items_all; DROP TABLE items_201906");
    scene.restore_run(1, "").exits(1).moved(4).says("has expired");
    scene.restore("--where id=3 --dest-per month").exits(1).says("would come back without them");
    scene.home.run(&format!("verify --dest {} --table t --new-baseline", scene.urls[1])).exits(0);
    scene.restore("--where id=3 --dest-per month").exits(0).moved(1);
    assert_eq!((scene.source.count("t"), scene.source.table("items").as_str()), (6, "20|2"));
}

fn a_row_whose_date_changes_is_in_its_new_month_only(ends: Ends) {
    let scene = orders(ends);
    scene.archive_despite(MONTHLY, "UPDATE t SET day = '2020-02-09' WHERE id = 3").exits(0).moved(4).left(&[]);
    assert_eq!(ids(&scene), "5,6 t_201906: t_202001:1,4 t_202002:2,3");
}

fn a_kill_is_recovered_even_when_its_month_has_no_row_left(ends: Ends) {
    for stage in ["written", "marked", "deleted"] {
        let scene = orders(ends);
        scene.crash_at(stage, "archive", MONTHLY);
        scene.archive(MONTHLY).exits(0).left(&[]);
        assert_eq!((ids(&scene).as_str(), scene.dest.markers()), (ALL_MOVED, 0));
    }
    let scene = orders(ends);
    scene.crash_at("deleted", "archive", MONTHLY);
    scene.restore_run(1, "").exits(0).moved(1);
}

fn a_conflict_stays_out_of_later_months_and_can_be_resolved(ends: Ends) {
    let scene = orders(ends);
    scene.archive(&format!("{MONTHLY} --keep-source")).exits(0);
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    scene.archive(MONTHLY).exits(3).moved(3).left(&["id=1 conflict v"]);
    assert_eq!(ids(&scene), format!("1,{ALL_MOVED}"));
    scene.home.run(&format!("conflict resolve 2 id=1 --keep source --yes {}", scene.ends())).exits(0);
    scene.archive(MONTHLY).exits(0).moved(1);
    assert_eq!(scene.dest.table("t_202001"), "1|2020-01-31|new 4|2020-01-01|d");
}

fn children_go_with_their_parents_year(ends: Ends) {
    let scene = ends.scene(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, at BIGINT); CREATE INDEX by_at ON t (at);
         CREATE TABLE items (id INT NOT NULL PRIMARY KEY, t_id INT); CREATE INDEX by_t ON items (t_id);
         INSERT INTO t VALUES (1, 1577836799999), (2, 1577836800000); INSERT INTO items VALUES (10, 1), (20, 2)",
    );
    let [source, dest] = &scene.urls;
    scene.home.apply(&format!(
        "[[job]]\nname = 'yearly'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'\ncolumn = 'at'
         older_than = '1y'\ncolumn_format = 'milliseconds'\ndest_per = 'year'\nchild = ['items(t_id)=t(id)']"
    ));
    scene.home.run("run yearly --wait --json").exits(0).moved(4);
    assert_eq!(
        (ids(&scene).as_str(), scene.dest.count("items_all")),
        (" items_2019:10 items_2020:20 t_2019:1 t_2020:2", 2)
    );
    scene.home.run("find t 2").exits(0).says("t_2020");
}

fn only_whole_periods_expire_and_none_that_is_in_use(ends: Ends) {
    let scene = orders(ends);
    let days = (jiff::Timestamp::now().as_second() - 1_579_089_600) / 86_400;
    let expire = |flags: &str| scene.home.run(&format!("expire --dest {} --table t {flags}", scene.urls[1]));
    let run = scene.held_at("verified", "archive", MONTHLY);
    expire("--older-than 1y --yes").exits(1).says("is using");
    let copy = format!("--home {}", scene.home.path("copy").display());
    std::fs::create_dir(scene.home.path("copy")).unwrap();
    let store = crate::place::Place::File(scene.home.root().join("store.db"));
    store.execute(&format!("VACUUM INTO '{}'", scene.home.path("copy/store.db").display()));
    expire(&format!("--older-than 1y --yes {copy}")).exits(1).says("is using");
    scene.finish(run, "verified").exits(0);
    scene.home.run("hold --reason audit").exits(0);
    expire("--older-than 1y --yes").exits(1).says("audit (hold 1)");
    scene.home.run("hold lift").exits(0);
    scene.dest.execute("CREATE TABLE t_201801 (id INT)");
    // The cutoff is in the middle of January 2020.
    expire(&format!("--older-than {days}d --dry-run")).exits(0).says("t_201906");
    expire(&format!("--older-than {days}d")).exits(1).says("--yes");
    assert_eq!(scene.dest.count("t_all"), 4);
    expire(&format!("--older-than {days}d --yes")).exits(0);
    assert_eq!((ids(&scene).as_str(), scene.dest.count("t_all")), ("5,6 t_201801: t_202001:1,4 t_202002:2", 3));
}

fn a_plain_archive_that_is_named_like_a_period_never_expires(ends: Ends) {
    let scene = orders(ends);
    scene.archive("--where id=6 --dest-table t_2001").exits(0).moved(1);
    scene.archive(MONTHLY).exits(0).moved(4);
    scene.refuses("--where id=5 --dest-table t_202001", "has one month or year");
    scene.home.run(&format!("expire --dest {} --table t --older-than 1y --yes", scene.urls[1])).exits(0);
    assert_eq!(ids(&scene), "5 t_2001:6");
}

fn what_cannot_be_routed_is_refused(ends: Ends) {
    let scene = orders(ends).with_dest("CREATE TABLE t_202002 (id INT NOT NULL PRIMARY KEY, day DATE, v VARCHAR(9))");
    scene.refuses(MONTHLY, "is not a table that stowdeck made");
    scene.refuses(&format!("{MONTHLY} --dest-table {}", "t".repeat(60)), "is longer than");
    scene.archive("--where 1=1 --dest-per month").exits(2).says("dest_per needs");
    scene.restore("--where 1=1 --dest-per month").exits(1).says("has no table of a month");
    ends.scene("CREATE TABLE t (id INT NOT NULL PRIMARY KEY, day DATE)").refuses(MONTHLY, "no index starts with day");
}

scenarios!([mariadb, postgres, sqlite]: [
    rows_go_to_their_month_and_come_back_from_all,
    a_run_is_undone_exactly_although_two_months_share_a_key,
    of_a_key_in_two_months_the_later_row_comes_back,
    undoing_a_run_tells_of_its_rows_that_have_expired,
    a_childs_expired_month_does_not_keep_later_months_back,
    a_row_whose_date_changes_is_in_its_new_month_only,
    a_kill_is_recovered_even_when_its_month_has_no_row_left,
    a_conflict_stays_out_of_later_months_and_can_be_resolved,
    children_go_with_their_parents_year,
    only_whole_periods_expire_and_none_that_is_in_use,
    a_plain_archive_that_is_named_like_a_period_never_expires,
    what_cannot_be_routed_is_refused,
]);

mod servers {
    use super::*;

    /// The source is the server that is eight hours ahead, and a filter puts the session in its zone.
    fn an_instant_goes_by_utc_and_a_table_under_the_view_can_widen(ends: Ends) {
        let [other, ahead] = ends.0.unwrap();
        let (instant, widen) = match ahead.is_postgres() {
            true => ("timestamptz", "ALTER v TYPE varchar(20)"),
            false => ("TIMESTAMP(6) NULL", "MODIFY v varchar(20)"),
        };
        let scene = Ends(Some([ahead, other])).scene(&format!(
            "CREATE TABLE t (id INT PRIMARY KEY, day {instant}, v varchar(1)); CREATE INDEX by_day ON t (day);
             INSERT INTO t VALUES (1, '2020-01-31 23:59:59.999999', 'a'), (2, '2020-02-01 00:00:00', 'b')"
        ));
        scene.archive(&format!("{MONTHLY} --where 'id > 0'")).exits(0).moved(2);
        scene.source.execute(&format!("ALTER TABLE t {widen}; INSERT INTO t VALUES (3, '2020-02-02', 'longer')"));
        scene.archive(MONTHLY).exits(0).moved(1);
        assert_eq!((ids(&scene).as_str(), scene.dest.count("t_all")), (" t_202001:1 t_202002:2,3", 3));
    }

    scenarios!([mariadb, mysql84, postgres]: [an_instant_goes_by_utc_and_a_table_under_the_view_can_widen]);
}
