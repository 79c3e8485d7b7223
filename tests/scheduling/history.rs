//! What is kept of runs: output, estimates, statistics, retention and the audit trail.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::desk::{UNTIL_GO, home_with, job, text};
use crate::support::{Home, Running, wait_until};

#[test]
fn runs_are_listed_newest_first_in_the_promised_shape() {
    let home = home_with(&(job("good", "", "true") + &job("bad", "", "false")));
    home.run("run good --wait").exits(0);
    home.run("run bad --wait").exits(1);
    let runs = home.runs();
    let fields = |place: usize| ["id", "job", "status", "scheduled_for"].map(|key| runs[place].get(key).cloned());
    assert_eq!(json!([fields(0), fields(1)]), json!([[2, "bad", "failed", null], [1, "good", "succeeded", null]]));
    let shape = regex_lite::Regex::new(r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$").unwrap();
    assert!(["started_at", "ended_at"].iter().all(|key| shape.is_match(text(&runs[0][key]))), "{}", runs[0]);
    for (filter, count) in [("--job good", 1), ("--status failed,lost", 1), ("-n 1", 1), ("--until 2020-01-01", 0)] {
        assert_eq!(home.list(&format!("runs {filter}")).len(), count, "{filter}");
    }
    home.run("runs --job god").exits(2).says("did you mean \"good\"");
    home.run("job rm good").exits(0);
    home.run("runs --job good").exits(0).says("succeeded");
    home.run("show 2").exits(0).says("exit code 1");
}

#[test]
fn logs_follow_a_run_to_its_end_byte_for_byte() {
    let home = home_with(&job("j", "", &format!(r"echo early; {UNTIL_GO}; printf 'late \033[31m\377'")));
    home.trigger("j");
    let mut follow = home.command("logs 1 -f");
    let mut follower = follow.stdout(fs::File::create(home.path("followed")).unwrap()).spawn().unwrap();
    wait_until("the first line", || home.read("followed").contains("early\n"));
    home.write("go", "");
    assert!(follower.wait().unwrap().success());
    let followed = fs::read(home.path("followed")).unwrap();
    assert!(followed.windows(11).any(|bytes| bytes == b"late \x1b[31m\xff") && followed.ends_with(b"succeeded\n"));
}

#[test]
fn past_the_cap_a_log_keeps_its_start_and_its_end() {
    let home = home_with(&job("j", "", "seq 500000; echo the end"));
    home.run("settings max_output 20KiB").exits(0);
    home.run("run j --wait").exits(0);
    let log = home.run("logs 1").says("\n1\n2\n").says("were dropped here").says("500000\nthe end\n").out;
    assert!((20_480..20_600).contains(&log.len()), "{}", log.len());
}

#[test]
fn a_shell_run_is_estimated_from_history_and_never_shows_100_percent() {
    let home = home_with(&job("j", "", UNTIL_GO));
    assert!(home.reaches(home.trigger("j"), "running")["percent"].is_null());
    home.run("runs").says("no estimate");
    home.write("go", "");
    home.reaches(1, "succeeded");
    fs::remove_file(home.path("go")).unwrap();
    assert_eq!(home.once(home.trigger("j"), "overdue", |run| run["overdue"] == true)["percent"], 99);
    home.run("runs").says("99%, overdue");
    home.in_store("UPDATE runs SET usual_ms = 36000000, started_at = started_at - 9000000 WHERE id = 2");
    home.run("runs").says("25%, 7h29m left");
}

#[test]
fn statistics_count_in_local_time_and_judge_only_results() {
    let home = Home::default();
    home.run("runs").exits(0);
    // Wherever it is now about noon, so that no day ends during the test. The half hour tells local hours from UTC's.
    let now = jiff::Timestamp::now().as_second();
    let offset = (12 - now / 3600 % 24) * 3600 + 1800;
    let midnight = (now + offset) / 86_400 * 86_400 - offset;
    let today = ["succeeded", "succeeded", "stopped", "partial", "failed", "timed_out", "lost", "killed", "skipped"];
    let earlier = [("succeeded", -1), ("succeeded", -6 * 86_400), ("failed", -6 * 86_400 - 1)];
    for (status, second) in today.map(|status| (status, 0)).into_iter().chain(earlier) {
        let at = (midnight + second) * 1000;
        home.in_store(&format!(
            "INSERT INTO runs (title, origin, status, queued_at, ended_at, rows_moved) VALUES ('j', 'manual', '{status}', {at}, {at}, 10)"
        ));
    }
    let stats = |line: &str| {
        let mut command = home.command(line);
        let (sign, size) = (if offset > 0 { '-' } else { '+' }, offset.abs());
        command.env("TZ", format!("NOON{sign}{}:{:02}", size / 3600, size % 3600 / 60));
        Running::start(command).finish().exits(0)
    };
    stats("stats").says("42.8%").says("55.5%");
    let stats = stats("stats --json").json();
    let [today, week] =
        ["today", "week"].map(|period| ["runs", "failures", "rows_moved"].map(|key| &stats[period][key]));
    assert_eq!(json!([today, week]), json!([[9, 4, 90], [11, 4, 110]]));
    for slices in ["hours", "minutes"] {
        let counts = stats[slices].as_array().unwrap().iter().map(|tally| tally["runs"].as_u64().unwrap());
        assert_eq!(counts.filter(|runs| *runs > 0).collect::<Vec<_>>(), [1, 9], "{slices}");
    }
}

#[test]
fn retention_forgets_old_runs_and_removes_the_oldest_output_but_spares_live_runs() {
    let home = home_with(&(job("live", "", UNTIL_GO) + &job("loud", "", "head -c 100000 /dev/zero")));
    home.reaches(home.trigger("live"), "running");
    for _ in 0..3 {
        home.run("run loud --wait").exits(0);
    }
    home.in_store("UPDATE runs SET queued_at = queued_at - 7200000, ended_at = ended_at - 7200000 WHERE id <= 2");
    home.run("settings keep_runs 1h").exits(0);
    home.run("settings keep_bytes 150kB").exits(0);
    let _daemon = home.daemon();
    let has_files = |run: i64| home.root().join(format!("runs/0/{run}")).exists();
    wait_until("retention", || !has_files(3));
    assert_eq!([1, 2, 4].map(has_files), [true, false, true]);
    assert_eq!(home.runs().iter().map(|run| run["id"].clone()).collect::<Vec<_>>(), [4, 3, 1]);
    home.run("logs 3").exits(0).says("retention removed it");
}

#[test]
fn the_audit_trail_names_the_person_behind_sudo() {
    let home = Home::default();
    let as_alice = |line: &str| {
        let mut command = home.command(line);
        command.env("SUDO_USER", "alice");
        Running::start(command).finish().exits(0);
    };
    for keys in ["", "timeout = '1h'"] {
        home.write("jobs.toml", job("j", keys, UNTIL_GO));
        as_alice("job apply jobs.toml");
    }
    ["job disable j", "run j", "pause 1", "resume 1"].into_iter().for_each(as_alice);
    home.run("job rm j").exits(1).says("kill it first");
    as_alice("kill 1");
    assert!(text(&home.reaches(1, "killed")["reason"]).starts_with("killed by alice"));
    ["job rm j", "settings max_runs 3"].into_iter().for_each(as_alice);
    let mut trail = home.list("audit");
    trail.retain(|entry| entry["action"] != "join");
    assert!(trail.iter().all(|entry| entry["who"] == if home.store.is_some() { "dba (alice)" } else { "alice" }));
    let actions: Vec<&str> = trail.iter().rev().map(|entry| text(&entry["action"])).collect();
    let expected =
        ["create job", "change job", "disable job", "trigger", "pause", "resume", "kill", "delete job", "set"];
    assert_eq!(actions, expected);
    home.run("audit").says("jobs.toml, timeout").says("64 to 3");
}

#[test]
fn a_home_is_closed_to_others_but_a_folder_with_other_uses_is_left_alone() {
    let home = Home::default();
    let mode = |name: &str| fs::metadata(home.path(name)).unwrap().permissions().mode() & 0o777;
    fs::create_dir_all(home.path("shared/theirs")).unwrap();
    for name in ["shared", "shared/theirs"] {
        fs::set_permissions(home.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    home.run("--home shared runs").exits(1).says("choose a new folder");
    home.run("runs --home shared/theirs").exits(0);
    assert_eq!([mode("shared"), mode("shared/theirs")], [0o755, 0o700]);
}
