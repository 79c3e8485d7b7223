//! Timeouts, retries, overlap, downtime and windows.

use serde_json::Value;

use crate::desk::{UNTIL_GO, home_with, job, milliseconds, shell, state, text, window};
use crate::support::{Home, wait_for, wait_until};

#[test]
fn a_timeout_ends_the_run_and_is_not_retried() {
    let home = home_with(&job("j", "timeout = '1s'\nretries = 2", "sleep 300 & echo $! >> pid; wait"));
    let run = home.run("run j --wait --json").exits(4).says("timeout of 1s").json();
    assert_eq!((text(&run["status"]), &run["steps"][0]["attempts"]), ("timed_out", &1.into()));
    assert!(milliseconds(&run["ended_at"]) - milliseconds(&run["started_at"]) >= 1000);
    assert!(home.numbers("pid", 0).into_iter().all(|pid| state(pid).is_none()));
}

#[test]
fn a_failed_step_is_retried_with_a_growing_wait() {
    let command = "date +%s%3N >> tries; [ $(wc -l < tries) = 3 ]";
    let steps = job("j", "retries = 2\nretry_delay = '200ms'", "echo 1 >> first") + &shell(command);
    let home = home_with(&steps);
    assert_eq!(home.run("run j --wait --json").exits(0).json()["steps"][1]["attempts"], 3);
    let tries = home.numbers("tries", 3);
    assert!(tries[1] - tries[0] >= 200 && tries[2] - tries[1] >= 400, "{tries:?}");
    assert_eq!(home.read("first"), "1\n", "a step that succeeded is not repeated");
    home.run("run j --wait").exits(1);
    assert_eq!(home.numbers("tries", 6).len(), 6);
}

#[test]
fn a_run_that_waits_to_retry_says_so_and_can_be_paused_and_killed() {
    let home = home_with(&job("j", "retries = 1\nretry_delay = '1h'", "false"));
    home.once(home.trigger("j"), "the wait", |run| run["progress"]["waiting"] == "retry 1 of 1 in 1h00m");
    home.run("pause 1").exits(0);
    home.reaches(1, "paused");
    home.run("kill 1").exits(0);
    home.reaches(1, "killed");
}

#[test]
fn an_overlapping_time_is_skipped_or_one_is_queued() {
    let jobs = ["skip", "queue"].map(|how| job(how, &format!("schedule = 'every 1s'\non_overlap = '{how}'"), UNTIL_GO));
    let home = home_with(&jobs.concat());
    let _daemon = home.daemon();
    let live = |name: &str, reason: &str| {
        home.wait_for_run(reason, |run| run["job"] == name && text(&run["reason"]).ends_with(reason));
        home.list(&format!("runs --job {name} --status queued,running"))
    };
    assert_eq!(live("skip", "is still running").len(), 1);
    let [waiting, running] = &live("queue", "is already queued")[..] else { panic!("not two live runs") };
    let id = waiting["id"].as_i64().unwrap();
    assert_eq!(waiting["reason"], format!("waiting for run {} of the same job", running["id"]));
    home.run("run skip").exits(1).says("skipped: overlap");
    home.write("go", "");
    let (second, first) = (home.reaches(id, "succeeded"), home.show(running["id"].as_i64().unwrap()));
    assert!(text(&second["started_at"]) >= text(&first["ended_at"]));
}

#[test]
fn after_downtime_a_job_skips_its_times_or_runs_once() {
    // Its times are half a day from now, so none comes during the test.
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 12) % 24;
    let keys = |how| format!("schedule = '0 {hour} * * *'\nzone = 'UTC'\non_missed = '{how}'");
    let home = home_with(&["skip", "run_once"].map(|how| job(how, &keys(how), "true")).concat());
    home.in_store("UPDATE jobs SET next_at = next_at - 3 * 86400000");
    let _daemon = home.daemon();
    home.wait_for_run("the run that makes up", |run| run["status"] == "succeeded");
    let results = |name: &str| -> Vec<String> {
        let result = |run: &Value| format!("{} {}", text(&run["status"]), text(&run["reason"]));
        home.list(&format!("runs --job {name}")).iter().map(result).collect()
    };
    let missed = "skipped missed while nothing was scheduling";
    assert_eq!(results("skip"), [missed; 3]);
    assert_eq!(results("run_once"), ["succeeded ", missed, missed]);
}

#[test]
fn a_run_that_died_with_its_host_does_not_cost_the_time_that_makes_up() {
    let home = home_with(&job("j", "schedule = 'every 100d'\non_missed = 'run_once'", "true"));
    home.run("run j --wait").exits(0);
    wait_until("the run's process to end", || state(home.show(1)["pid"].as_i64().unwrap()).is_none());
    // In a shared store the home keeps a run's result too.
    let _ = std::fs::remove_file(home.root().join("claims/1"));
    home.in_store(
        "UPDATE runs SET status = 'running', ended_at = NULL; UPDATE jobs SET next_at = next_at - 8640000000",
    );
    let _daemon = home.daemon();
    wait_until("the time", || home.runs().len() == 2);
    home.reaches(2, "succeeded");
    home.reaches(1, "lost");
}

#[test]
fn outside_its_window_a_job_is_skipped_unless_told_otherwise() {
    let home = home_with(&job("j", &format!("schedule = 'every 1s'\n{}", window(3600, 7200)), "echo 1 >> ran"));
    home.run("run j").exits(1).says("outside its window").says("--ignore-window");
    home.run("run j --wait --ignore-window").exits(0);
    let _daemon = home.daemon();
    let run = home.wait_for_run("a scheduled time", |run| run["trigger"] == "schedule");
    assert!(run["status"] == "skipped" && text(&run["reason"]).starts_with("outside its window"), "{run}");
    assert_eq!(home.read("ran"), "1\n");
}

#[test]
fn at_the_end_of_its_window_an_archive_stops_cleanly_and_goes_on_next_time() {
    let home = Home::default();
    let step = home.archive_step("shop", 5000);
    let mut seconds = 1;
    // On a busy machine the window may close before the first batch.
    let stopped = wait_for("a run that moved rows", || {
        seconds += 2;
        home.apply(&format!("[[job]]\nname = 'j'\n{}\n{step}batch_rows = 10\nsleep = '200ms'", window(-60, seconds)));
        Some(home.run("run j --wait --json").json()).filter(|run| run["rows_moved"] != 0)
    });
    assert!(stopped["status"] == "stopped" && text(&stopped["reason"]).contains("window"), "{stopped}");
    let moved = stopped["rows_moved"].as_i64().unwrap();
    assert_eq!((home.rows_in("shop"), home.rows_in("shop-old")), (5000 - moved, moved));
    home.apply(&format!("[[job]]\nname = 'j'\n{}\n{step}", window(-60, 3600)));
    assert_eq!(home.run("run j --wait --json").exits(0).json()["rows_moved"], 5000 - moved);
    assert_eq!(home.run("stats --json").json()["week"]["success_rate"], 1.0);
}

#[test]
fn a_window_that_closes_on_a_failing_archive_leaves_it_failed() {
    let home = Home::default();
    let step = home.archive_step("shop", 5).replace("table = 't'", "table = 'absent'");
    let mut seconds = 0;
    // On a busy machine the window may close before the first try.
    let run = wait_for("a run that waited to retry", || {
        seconds += 2;
        home.apply(&format!("[[job]]\nname = 'j'\nretries = 1\nretry_delay = '1h'\n{}\n{step}", window(-60, seconds)));
        let run = home.run("run j --wait --json").json();
        home.run(&format!("logs {}", run["id"])).out.contains("retry 1 of 1").then_some(run)
    });
    assert!(run["status"] == "failed" && text(&run["reason"]).contains("absent"), "{run}");
}
