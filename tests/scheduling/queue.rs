//! The queue's limits, and what a queued run says.

use crate::desk::{UNTIL_GO, home_with, job, shell, text};
use crate::support::Home;

#[test]
fn runs_wait_for_a_slot_and_start_in_order_with_no_scheduler_up() {
    let command = format!("echo $STOWDECK_RUN >> order; {UNTIL_GO}");
    let home = home_with(&["a", "b", "c", "d"].map(|name| job(name, "", &command)).concat());
    home.run("settings max_runs 1").exits(0);
    assert_eq!(["a", "b", "c", "d"].map(|name| home.trigger(name)), [1, 2, 3, 4]);
    home.run("runs --job b").says("queued").says("waiting for a free slot: max_runs is 1");
    home.run("kill 3").exits(0).says("killed");
    home.write("go", "");
    assert_eq!(home.numbers("order", 3), [1, 2, 4]);
    assert!(text(&home.reaches(4, "succeeded")["started_at"]) >= text(&home.show(2)["ended_at"]));
    assert!(home.show(3)["started_at"].is_null());
}

#[test]
fn archives_wait_for_their_own_source_server_only() {
    let home = Home::default();
    let (shop, chat) = (home.archive_step("shop", 5), home.archive_step("chat", 5));
    let jobs = [("first", shop.clone() + &shell(UNTIL_GO)), ("second", shop), ("other", chat)];
    home.apply(&jobs.map(|(name, steps)| format!("[[job]]\nname = '{name}'\n{steps}")).concat());
    home.run("settings max_moves_per_server 1").exits(0);
    home.trigger("first");
    let second = home.trigger("second");
    home.run("run other --wait").exits(0);
    assert!(text(&home.reaches(second, "queued")["reason"]).ends_with("shop.db: max_moves_per_server is 1"));
    home.write("go", "");
    home.reaches(second, "succeeded");
}

#[test]
fn a_run_paused_in_the_queue_does_not_begin_its_step() {
    let home = home_with(&(job("first", "", UNTIL_GO) + &job("second", "", "echo 1 > ran")));
    home.run("settings max_runs 1").exits(0);
    assert_eq!([home.trigger("first"), home.trigger("second")], [1, 2]);
    home.run("pause 2").exits(0);
    home.write("go", "");
    home.reaches(2, "paused");
    assert_eq!(home.read("ran"), "");
    home.run("resume 2").exits(0);
    home.reaches(2, "succeeded");
}

#[test]
fn a_setting_refuses_a_value_that_would_do_harm() {
    let home = Home::default();
    for (change, cause) in [
        ("max_runs 0", "above 0"),
        ("keep_runs 0", "above 0"),
        ("keep_runs 6m", "minutes or months"),
        ("keep_bytes 5", "such as 500MiB"),
        ("max_run 5", "did you mean \"max_runs\""),
    ] {
        home.run(&format!("settings {change}")).exits(2).says(cause);
    }
    assert_eq!(home.run("settings --json").json()["max_runs"], 64);
}
