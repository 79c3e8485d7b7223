//! When jobs fire, and `next`.

use crate::desk::{home_with, job, milliseconds, text};
use crate::support::{Home, wait_for, wait_until};

#[test]
fn next_follows_linux_across_clock_changes() {
    let home = Home::alone();
    for (expression, zone, after, expected) in [
        ("30 2 * * *", "America/New_York", "2027-03-13T12:00", "2027-03-14T03:00:00-04:00 2027-03-15T02:30:00-04:00"),
        ("30 1 * * *", "America/New_York", "2027-11-06T12:00", "2027-11-07T01:30:00-04:00 2027-11-08T01:30:00-05:00"),
        ("30 * * * *", "America/New_York", "2027-11-07T00:45", "2027-11-07T01:30:00-04:00 2027-11-07T01:30:00-05:00"),
        (
            "15 2 * * *",
            "Australia/Lord_Howe",
            "2027-10-02T12:00",
            "2027-10-03T02:30:00+11:00 2027-10-04T02:15:00+11:00",
        ),
        ("0 0 13 * 5", "Asia/Kathmandu", "2027-01-09", "2027-01-13T00:00:00+05:45 2027-01-15T00:00:00+05:45"),
        ("0 0 * * sat-sun", "UTC", "2027-01-01", "2027-01-02T00:00:00+00:00 2027-01-03T00:00:00+00:00"),
        ("0 0 29 2 *", "UTC", "2096-01-01", "2096-02-29T00:00:00+00:00 2104-02-29T00:00:00+00:00"),
        ("every 90s", "UTC", "2027-01-01T00:00:01Z", "2027-01-01T00:01:30+00:00 2027-01-01T00:03:00+00:00"),
    ] {
        let times = home.run(&format!("next '{expression}' --zone {zone} --after {after} --count 2")).exits(0).out;
        assert_eq!(times.replace('\n', " ").trim(), expected, "{expression} in {zone}");
    }
    assert!(!home.root().exists(), "it needs no home");
}

#[test]
fn next_refuses_what_it_cannot_read() {
    let home = Home::default();
    for (arguments, cause) in [
        ("'0 0 30 2 *'", "never fires"),
        ("'0 0 0 * * *'", "five fields"),
        ("@nightly", "@daily"),
        ("'every 500ms'", "shortest interval"),
        ("manual", "has no times"),
        ("@daily --zone Mars/Olympus", "not a time zone"),
        ("@daily --after yesterday", "not a time"),
    ] {
        assert_eq!(home.run(&format!("next {arguments}")).exits(2).says(cause).out, "");
    }
}

#[test]
fn an_interval_keeps_its_beat_and_only_enabled_schedules_fire() {
    let jobs = [("beat", "schedule = 'every 1s'"), ("off", "schedule = 'every 1s'\nenabled = false"), ("manual", "")];
    let home = home_with(&jobs.map(|(name, keys)| job(name, keys, "true")).concat());
    let _daemon = home.daemon();
    let enough = |runs: &Vec<serde_json::Value>| runs.iter().filter(|run| run["status"] == "succeeded").count() >= 3;
    let runs = wait_for("three runs", || Some(home.runs()).filter(enough));
    assert!(runs.iter().all(|run| run["job"] == "beat" && run["trigger"] == "schedule"));
    let times: Vec<i64> = runs.iter().map(|run| milliseconds(&run["scheduled_for"])).collect();
    assert!(times.windows(2).all(|pair| pair[0] - pair[1] == 1000), "{times:?}");
    for run in runs.iter().filter(|run| !run["started_at"].is_null()) {
        assert!(text(&run["started_at"]) >= text(&run["scheduled_for"]), "{run}");
    }
    home.run("job enable off").exits(0);
    home.wait_for_run("the enabled job", |run| run["job"] == "off");
    home.run("job disable off").exits(0);
    assert!(home.run("job show off --json").json()["next_at"].is_null());
}

#[test]
fn a_crontab_expression_is_read_in_the_jobs_zone() {
    let home = home_with(&job("nightly", "schedule = '30 2 * * *'\nzone = 'Asia/Shanghai'", "true"));
    assert!(text(&home.list("job list")[0]["next_at"]).ends_with("T18:30:00.000Z"));
}

#[test]
fn a_reboot_job_runs_once_for_each_boot() {
    let jobs = job("boot", "schedule = '@reboot'", "true") + &job("beat", "schedule = 'every 1s'", "true");
    let home = home_with(&jobs);
    let runs_after_a_start = || {
        let _daemon = home.daemon();
        let before = home.list("runs --job beat").len();
        wait_until("a tick", || home.list("runs --job beat").len() > before);
        home.list("runs --job boot").len()
    };
    assert_eq!([runs_after_a_start(), runs_after_a_start()], [1, 1]);
    home.in_store("UPDATE meta SET value = 'an earlier boot' WHERE key LIKE 'boot%'");
    assert_eq!(runs_after_a_start(), 2);
}

#[test]
fn a_job_that_cannot_be_read_holds_up_no_other() {
    let home = home_with(&["later", "plain"].map(|name| job(name, "schedule = 'every 1s'", "true")).concat());
    home.in_store("UPDATE jobs SET body = replace(body, 'shell', 'teleport'), next_at = 0 WHERE name = 'later'");
    let _daemon = home.daemon();
    home.wait_for_run("the other job", |run| run["job"] == "plain" && run["status"] == "succeeded");
}

#[test]
fn schedules_follow_a_clock_that_was_a_year_ahead_and_is_corrected() {
    let home = home_with(&job("j", "schedule = 'every 1s'", "true"));
    home.in_store(
        "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
         INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, ended_at, reviewed)
         SELECT name, name, 'schedule', 'skipped', next_at + i * 1000, next_at, next_at, 1 FROM jobs, n;
         UPDATE jobs SET next_at = next_at + 31536000000;
         INSERT INTO meta SELECT 'clock', next_at FROM jobs",
    );
    let _daemon = home.daemon();
    home.wait_for_run("a run", |run| run["status"] == "succeeded");
}
