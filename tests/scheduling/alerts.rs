//! What raises an alert, who gets it, and how repeats are folded.

use crate::desk::{UNTIL_GO, home_with, job, sqlite, text};
use crate::services::{Service, http};
use crate::support::{Home, wait_until};

fn listen(home: &Home, name: &str, options: &str) -> Service {
    let service = Service::start("webhook");
    home.run(&format!("alert add {name} webhook {} {options}", service.url)).exits(0);
    service
}

/// Each alert in the outbox, once the rules have seen every run.
fn outbox(home: &Home) -> Vec<String> {
    wait_until("the review", || home.in_store("SELECT id FROM runs WHERE ended_at > 0 AND reviewed = 0").is_empty());
    let line = |alert: &serde_json::Value| {
        format!("{} {} {}", text(&alert["channel"]), text(&alert["subject"]), alert["count"])
    };
    let mut alerts: Vec<String> = home.list("alert list").iter().map(line).collect();
    alerts.sort();
    alerts
}

#[test]
fn each_bad_end_raises_its_alert_and_other_ends_none() {
    let home = Home::default();
    let _service = listen(&home, "ops", "");
    let jobs = [
        job("bad", "", "false"),
        job("long", "timeout = '100ms'", UNTIL_GO),
        job("gone", "", "kill -9 $PPID"),
        job("good", "", "true"),
        job("killed", "", UNTIL_GO),
        job("missed", "schedule = 'every 1000d'", "true"),
        format!("[[job]]\nname = 'clash'\n{}", home.archive_step("shop", 3)),
    ];
    home.apply(&jobs.concat());
    sqlite(&home.path("shop-old.db"), "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT); INSERT INTO t VALUES (1, 'x')");
    home.in_store("UPDATE jobs SET next_at = next_at - 86400000000");
    let _daemon = home.daemon();
    for (name, code) in [("bad", 1), ("long", 4), ("gone", 1), ("good", 0), ("clash", 3)] {
        home.run(&format!("run {name} --wait")).exits(code);
    }
    home.run(&format!("kill {}", home.trigger("killed"))).exits(0);
    let subjects =
        ["bad failed", "clash could not move every row", "gone was lost", "long timed out", "missed missed its time"];
    assert_eq!(outbox(&home), subjects.map(|subject| format!("ops {subject} 1")));
}

#[test]
fn repeats_are_folded_and_arrive_before_the_recovery() {
    let home = home_with(&job("j", "", "[ -e mended ]"));
    let (service, _daemon) = (listen(&home, "ops", ""), home.daemon());
    home.run("run j --wait").exits(1);
    service.takes("j failed");
    for _ in 0..3 {
        home.run("run j --wait").exits(1);
    }
    assert_eq!((outbox(&home), service.received().len()), (vec!["ops j failed 1".into(), "ops j failed 3".into()], 1));
    home.write("mended", "");
    home.run("run j --wait").exits(0);
    let news = service.takes("j recovered").text;
    assert!(news.find("3 times").unwrap() < news.find("j recovered").unwrap(), "{news}");

    // A job that flaps is held back too, and what happened last is told last.
    for code in [1, 0, 1] {
        let _ =
            if code == 0 { std::fs::write(home.path("mended"), "") } else { std::fs::remove_file(home.path("mended")) };
        home.run("run j --wait").exits(code);
        outbox(&home);
    }
    assert_eq!(service.received().len(), 2);
    home.in_store("UPDATE outbox SET next_try = next_try - 600000");
    let news = service.takes("2 times").text;
    assert!(news.find("j recovered").unwrap() < news.find("j failed").unwrap(), "{news}");
}

#[test]
fn a_slow_run_and_a_stuck_or_long_queue_are_alerted_while_they_last() {
    let home = home_with(&["slow", "second"].map(|name| job(name, "", UNTIL_GO)).concat());
    let service = listen(&home, "ops", "");
    home.run("settings max_runs 1").exits(0);
    home.in_store("UPDATE jobs SET usual_ms = 60000");
    home.reaches(home.trigger("slow"), "running");
    home.trigger("second");
    home.in_store("UPDATE runs SET started_at = started_at - 600000, queued_at = queued_at - 3600000");
    let daemon = home.daemon();
    assert!(service.takes("slow is far slower than usual").text.contains("the usual is 1m00s"));
    assert!(service.takes("the queue is backed up").text.contains("second, for 1h00m: waiting for a free slot"));
    wait_until("the record", || home.list("alert list").iter().all(|alert| alert["state"] == "sent"));
    drop(daemon);

    home.in_store("DELETE FROM outbox; UPDATE runs SET queued_at = unixepoch() * 1000");
    home.run("settings queue_alert_length 1").exits(0);
    let _daemon = home.daemon();
    wait_until("the long queue", || service.received().iter().filter(|one| one.text.contains("1 queued")).count() == 2);
}

#[test]
fn a_job_picks_its_channels_and_a_channel_its_events() {
    let home = Home::default();
    let _services = [listen(&home, "chat", ""), listen(&home, "pager", "--events lost,timed_out")];
    let jobs = [("any", ""), ("quiet", "alert = ['none']"), ("urgent", "alert = ['pager']\ntimeout = '100ms'")];
    home.apply(&jobs.map(|(name, keys)| job(name, keys, if name == "urgent" { UNTIL_GO } else { "false" })).concat());
    let _daemon = home.daemon();
    for (name, _) in jobs {
        home.run(&format!("run {name} --wait"));
    }
    assert_eq!(outbox(&home), ["chat any failed 1", "pager urgent timed out 1"]);
}

#[test]
fn with_no_scheduler_up_runs_send_their_own_alerts() {
    let home = home_with(&["a", "b"].map(|name| job(name, "", "false")).concat());
    let service = listen(&home, "ops", "");
    home.trigger("a");
    service.takes("a failed");
    home.trigger("b");
    service.takes("b failed");
}

#[test]
fn the_outbox_outlives_its_scheduler_and_gives_up_after_a_day() {
    let home = home_with(&["a", "b"].map(|name| job(name, "", "false")).concat());
    let service = listen(&home, "ops", "");
    let refused_once = |name: &str| {
        service.fail_once(http("429 Too Many Requests\r\nRetry-After: 3600", ""));
        let _daemon = home.daemon();
        home.run(&format!("run {name} --wait")).exits(1);
        wait_until("a refusal", || home.run("status --json").json()["stuck_alerts"] == 1);
    };
    refused_once("a");
    home.in_store("DELETE FROM channel_pace");
    let daemon = home.daemon();
    service.takes("a failed");
    wait_until("the record", || home.list("alert list")[0]["state"] == "sent");
    drop(daemon);

    refused_once("b");
    service.fail_once(http("500 Internal Server Error", ""));
    home.in_store("UPDATE outbox SET next_try = next_try - 90000000; DELETE FROM channel_pace");
    let _daemon = home.daemon();
    wait_until("giving up", || home.list("alert list")[0]["state"] == "dropped");
}
