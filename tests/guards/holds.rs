//! Holds on the queue and on commands, planned holds, and bad ones.

use jiff::{SignedDuration, Timestamp};

use crate::desk::{UNTIL_GO, home_with, job, state, text};
use crate::support::wait_until;

#[test]
fn a_hold_on_a_tag_keeps_one_run_waiting_and_skips_the_rest_without_an_alert() {
    let held = job("j", "tags = ['heavy']\nschedule = 'every 1000d'\non_missed = 'run_once'", "echo 1 >> ran");
    let home = home_with(&(held + &job("light", "", "true")));
    for line in ["alert add log command true", "settings queue_alert_length 1", "hold --tag heavy --reason peak"] {
        home.run(line).exits(0);
    }
    let _daemon = home.daemon();
    let first = home.fire();
    home.once(first, "its reason", |run| text(&run["reason"]).contains("peak (hold 1)"));
    assert!(text(&home.reaches(home.fire(), "skipped")["reason"]).starts_with("held by"));
    assert!(!home.alerts().iter().any(|alert| alert.starts_with("missed") || alert.contains("held by")));
    home.run("run light --wait").exits(0);
    assert_eq!(home.read("ran"), "");
    home.run("hold lift").exits(0);
    home.reaches(first, "succeeded");
}

#[test]
fn a_planned_hold_begins_by_itself_and_a_timed_one_ends_by_itself() {
    let home = home_with(&job("j", "", &format!("echo $$ > pid; {UNTIL_GO}")));
    let later = |seconds| Timestamp::now() + SignedDuration::from_secs(seconds);
    home.run(&format!("hold --from {} --for 1d --reason tomorrow", later(86_400))).exits(0);
    let (run, pid) = (home.trigger("j"), home.numbers("pid", 1)[0]);
    home.run("hold list").says("planned");
    home.run("hold lift").exits(2).says("no hold is in force");

    home.run(&format!("hold --from {} --reason soon", later(1))).exits(0);
    home.reaches(run, "paused");
    // A shell that is starting a command waits for its stopped child.
    wait_until("the command to stop", || matches!(state(pid), Some('T' | 'D')));
    home.run("hold --for 1s --reason briefly").exits(0);
    home.run("hold lift 2").exits(0);
    home.write("go", "");
    home.reaches(run, "succeeded");
    assert_eq!(home.list("hold list").len(), 1);
}

#[test]
fn a_hold_that_would_hold_nothing_is_refused() {
    let home = home_with(&job("j", "tags = ['heavy']", "true"));
    for (options, cause) in [
        ("", "reason is needed"),
        ("--reason x --tag haevy", "did you mean \"heavy\""),
        ("--reason x --connection db", "there is no connection"),
        ("--reason x --group g", "there is no group"),
        ("--reason x --tag heavy --group g", "a hold of their own"),
        ("--reason x --until 2001-01-01", "before it begins"),
        ("--reason x --for 5m", "minutes or months"),
        ("lift 7", "there is no hold 7"),
    ] {
        home.run(&format!("hold {options}")).exits(2).says(cause);
    }
    assert!(home.list("hold list").is_empty());
}
