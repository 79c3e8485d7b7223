//! A host whose clock is set forwards or backwards.

use std::process::Command;

use jiff::{SignedDuration, Timestamp};

use crate::desk::{home_with, job};
use crate::support::{Home, Outcome, Running, wait_until};

const FAR: i32 = 400;

fn start_shifted(home: &Home, days: i32, line: &str) -> Running {
    let library = home.path("shifted_clock.so");
    if !library.exists() {
        // Building stowdeck needs a C compiler too.
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "tests/guards/shifted_clock.c", "-o"]).arg(&library);
        assert!(compiler.status().unwrap().success());
    }
    let mut command = home.command(line);
    command.env("LD_PRELOAD", library).env("CLOCK_SHIFT_DAYS", days.to_string());
    Running::start(command)
}

fn shifted(home: &Home, days: i32, line: &str) -> Outcome {
    start_shifted(home, days, line).finish()
}

/// Lets a scheduler do one whole round of retention, the last act of which is to forget an ended exemption.
fn apply_retention(home: &Home, days: i32) {
    home.in_store("INSERT INTO exemptions VALUES ('long ago', x'00', 't', 0, 0)");
    let _daemon = start_shifted(home, days, "daemon");
    wait_until("retention", || home.in_store("SELECT run FROM exemptions WHERE run = 0").is_empty());
}

#[test]
fn a_jump_ends_no_hold() {
    let tomorrow = Timestamp::now() + SignedDuration::from_hours(24);
    for end in ["--for 2h".to_owned(), format!("--until {tomorrow}"), String::new()] {
        let home = home_with(&job("j", "on_overlap = 'queue'", "echo 1 > ran"));
        home.run(&format!("hold {end} --reason failover")).exits(0);
        shifted(&home, FAR, "run j").exits(0).says("is queued: held by");
        for days in [FAR, -FAR, 0] {
            apply_retention(&home, days);
            shifted(&home, days, "hold list").says("in force");
        }
        assert_eq!(home.read("ran"), "");
    }
}

#[test]
fn a_hold_lasts_its_length_whatever_the_clock_does() {
    let home = Home::default();
    for (placed, asked) in [(FAR, 0), (0, FAR)] {
        shifted(&home, placed, "hold --for 1s --reason briefly").exits(0);
        wait_until("its end", || !shifted(&home, asked, "hold list").exits(0).out.contains("briefly"));
    }
    shifted(&home, -FAR, "hold --for 2h --reason failover").exits(0);
    home.run("runs").says("failover").says("after a reboot or a jump of the clock");
}

#[test]
fn a_jump_ends_no_exemption() {
    let home = Home::default();
    home.apply(&format!("[[job]]\nname = 'j'\n{}", home.archive_step("a", 3)));
    home.run("run j --wait").exits(0);
    shifted(&home, -FAR, "restore --run 1 --exempt 30d --yes").exits(0);
    for days in [0, FAR] {
        apply_retention(&home, days);
        assert_eq!(shifted(&home, days, "run j --wait --json").json()["rows_moved"], 0);
    }
    assert_eq!((home.rows_in("a"), home.list("exempt list").len()), (3, 1));
}

#[test]
fn a_jump_erases_no_history() {
    let home = home_with(&job("j", "", "echo kept"));
    home.run("run j --wait").exits(0);
    apply_retention(&home, FAR);
    shifted(&home, -FAR, "run j --wait").exits(0);
    apply_retention(&home, 0);
    assert_eq!(home.runs().len(), 2);
    home.run("logs 1").says("kept");
    assert_eq!(home.in_store("SELECT sum(runs) FROM tallies"), [2]);
}
