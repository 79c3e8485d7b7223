//! `partitions list` and `partitions create`.

use jiff::ToSpan;
use jiff::civil::Date;

use crate::scene::{Ends, Scene, numbers};
use crate::support::Outcome;
use crate::{KEY, WHOLE, is_postgres, listed, months, names, partitioned};

on_each_engine!([
    new_partitions_continue_the_interval_and_the_naming,
    a_job_creates_them,
    a_large_last_partition_is_not_rewritten,
    the_list_says_what_is_due,
    a_table_that_runs_out_is_warned_of,
]);

/// The first day of the month that is `months` from this one.
fn month(months: i32) -> Date {
    jiff::tz::TimeZone::UTC
        .to_datetime(jiff::Timestamp::now())
        .date()
        .first_of_month()
        .checked_add(months.months())
        .unwrap()
}

fn name(spelling: &str, months: i32) -> String {
    month(months).strftime(spelling).to_string()
}

/// Last month's partition and this one's.
fn recent(ends: Ends, spelling: &str) -> String {
    let ranges = [-2, -1, 0].map(|months| (name(spelling, months), month(months + 1).to_string()));
    partitioned(ends, KEY, &ranges.each_ref().map(|(name, to)| (name.as_str(), to.as_str())))
}

fn create(scene: &Scene, flags: &str) -> Outcome {
    scene.home.run(&format!("partitions create --source {} --table t --ahead 3mo {flags}", scene.urls[0]))
}

fn new_partitions_continue_the_interval_and_the_naming(ends: Ends) {
    for spelling in ["p%Y%m", "t_y%Ym%m", "log_%Y_%m_%d"] {
        let scene = ends.scene(&recent(ends, spelling));
        let before = names(&scene);
        create(&scene, "--dry-run").exits(0).says(&name(spelling, 3));
        assert_eq!(names(&scene), before);
        for _ in 0..2 {
            create(&scene, "--yes").exits(0);
            assert_eq!(names(&scene), Vec::from_iter((-2..=3).map(|months| name(spelling, months))).join(" "));
        }
        assert_eq!(create(&scene, "--dry-run --json").json()["ddl"], serde_json::json!([]));
        assert_eq!(listed(&scene)["lasts_until"], format!("{}T00:00:00", month(4)));
    }
}

fn a_job_creates_them(ends: Ends) {
    let scene = ends.scene(&recent(ends, "p%Y%m"));
    scene.home.run(&format!("conn add shop {}", scene.urls[0])).exits(0);
    scene.home.apply(
        "[[job]]\nname = 'ahead'\n[[job.step]]\nkind = 'partitions'\nsource = 'shop'\ntable = 't'\nahead = '1mo'",
    );
    scene.home.run("run ahead --wait").exits(0);
    assert!(names(&scene).ends_with(&name("p%Y%m", 1)));
}

fn a_large_last_partition_is_not_rewritten(ends: Ends) {
    let open = match is_postgres(ends) {
        true => "CREATE TABLE rest PARTITION OF t DEFAULT",
        false => "ALTER TABLE t ADD PARTITION (PARTITION rest VALUES LESS THAN (MAXVALUE))",
    };
    let scene = ends.scene(&format!(
        "{}{open}; INSERT INTO t SELECT n, '2089-01-01', 0 FROM {}",
        recent(ends, "p%Y%m"),
        numbers(10_001)
    ));
    create(&scene, "--yes").exits(1).says("at a quiet time");
    scene.source.execute("DELETE FROM t");
    create(&scene, "--yes").exits(0);
    assert!(names(&scene).ends_with(&format!("{} rest", name("p%Y%m", 3))));
}

fn the_list_says_what_is_due(ends: Ends) {
    let scene = ends.scene(&months(ends, KEY));
    let first = &listed(&scene)["partitions"][1];
    assert_eq!([&first["from"], &first["to"], &first["state"]], ["2020-02-01T00:00:00", "2020-03-01T00:00:00", "live"]);
    scene
        .home
        .run(&format!("partitions list --source {} --table t", scene.urls[0]))
        .exits(0)
        .says("future")
        .says("last until 2091-01-01");
}

fn a_table_that_runs_out_is_warned_of(ends: Ends) {
    let scene = ends.scene(&partitioned(ends, KEY, &[("p202001", "2020-02-01"), ("p202002", "2020-03-01")]));
    assert!(listed(&scene)["warning"].as_str().unwrap().contains("end at 2020-03-01"));
    scene.archive(WHOLE).exits(0).says("end at 2020-03-01");

    let alerts = scene.home.path("alerts");
    scene.home.run(&format!("conn add shop {}", scene.urls[0])).exits(0);
    scene.home.run(&format!("alert add file command 'cat >> {}'", alerts.display())).exits(0);
    scene.home.apply(
        "[[job]]\nname = 'old'\n[[job.step]]\nkind = 'archive'\nsource = 'shop'\ntable = 't'\npurge = true\ncolumn = 'made'\nolder_than = '1y'",
    );
    scene.home.run("run old --wait").exits(0);
    crate::support::wait_until("the alert", || {
        std::fs::read_to_string(&alerts).is_ok_and(|text| text.contains("running out of partitions"))
    });
}

#[test]
fn postgres_gap_is_warned_of_and_filled() {
    let ends = Ends::postgres();
    let later = format!(
        "CREATE TABLE {} PARTITION OF t FOR VALUES FROM ('{}') TO ('{}')",
        name("p%Y%m", 2),
        month(2),
        month(3)
    );
    let scene = ends.scene(&format!("{}DROP TABLE {}; {later}", recent(ends, "p%Y%m"), name("p%Y%m", 0)));
    assert!(listed(&scene)["warning"].as_str().unwrap().contains(&format!("end at {}", month(0))));
    create(&scene, "--yes").exits(0);
    assert_eq!(names(&scene), Vec::from_iter((-2..=3).map(|months| name("p%Y%m", months))).join(" "));
}
