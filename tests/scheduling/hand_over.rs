//! Daemons that compete, die, stall and have their binary replaced.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use rustix::process::Signal;

use crate::desk::{UNTIL_GO, home_with, job, milliseconds, text};
use crate::support::home::BINARY;
use crate::support::{Home, Running, wait_for, wait_until};

#[test]
fn with_the_holder_killed_again_and_again_each_time_runs_once_or_is_skipped() {
    let names = ["a", "b", "c", "d", "e"];
    let home = home_with(&names.map(|name| job(name, "schedule = 'every 1s'", "echo $STOWDECK_RUN >> ran")).concat());
    let first_times = home.in_store("SELECT next_at FROM jobs ORDER BY name");
    let mut daemons = [(); 3].map(|()| home.start("daemon"));
    let newest = || home.in_store("SELECT coalesce(max(id), 0) FROM runs")[0];
    for round in 0..30 {
        let holder = wait_for("a holder", || {
            let pid = home.run("status --json").json()["scheduler"]["pid"].clone();
            daemons.iter().position(|daemon| pid == daemon.child.id())
        });
        // Just after a claim, the holder is admitting the run or starting its process.
        let seen = newest();
        while round % 3 > 0 && newest() == seen {
            assert!(daemons[holder].child.try_wait().unwrap().is_none(), "the holder ended by itself");
        }
        daemons[holder].signal(Signal::KILL);
        daemons[holder] = home.start("daemon");
    }
    let seen = newest();
    wait_until("the last holder to catch up", || newest() > seen + 5);
    home.run("job disable a b c d e").exits(0);
    let runs = wait_for("the runs to end", || {
        Some(home.runs()).filter(|runs| runs.iter().all(|run| !run["ended_at"].is_null()))
    });

    for (name, first) in names.into_iter().zip(first_times) {
        let times: Vec<i64> =
            runs.iter().rev().filter(|run| run["job"] == name).map(|run| milliseconds(&run["scheduled_for"])).collect();
        assert_eq!(times, (0..times.len().max(2) as i64).map(|beat| first + beat * 1000).collect::<Vec<_>>(), "{name}");
    }
    let (ran, skipped): (Vec<_>, Vec<_>) = runs.iter().rev().partition(|run| run["status"] == "succeeded");
    assert!(skipped.iter().all(|run| run["status"] == "skipped" && !text(&run["reason"]).is_empty()), "{skipped:#?}");
    let mut executed = home.numbers("ran", 1);
    executed.sort_unstable();
    assert_eq!(executed, ran.iter().map(|run| run["id"].as_i64().unwrap()).collect::<Vec<_>>());
}

#[test]
fn a_run_outlives_its_scheduler() {
    let home = home_with(&job("j", "schedule = 'every 1s'", UNTIL_GO));
    let daemon = home.daemon();
    let run = home.wait_for_run("a run", |run| run["status"] == "running")["id"].as_i64().unwrap();
    drop(daemon);
    let _next = home.daemon();
    home.write("go", "");
    home.reaches(run, "succeeded");
}

#[test]
fn status_fails_when_nothing_is_scheduling() {
    let home = Home::default();
    home.run("status").exits(1).says("nothing is scheduling");
    home.run("daemon --detach").exits(0);
    let pid = home.run("status --json").exits(0).json()["scheduler"]["pid"].clone();
    home.run("daemon --detach").exits(0).says(&format!("daemon {pid}"));
    home.run("daemon --stop").exits(0);
    assert_eq!(home.run("status --json").exits(1).json()["scheduling"], false);
    home.run("daemon --stop").exits(1).says("nothing is scheduling");
}

#[test]
fn status_fails_when_the_holder_has_stalled() {
    let home = home_with(&job("j", "schedule = '0 0 29 2 *'", "true"));
    // It holds the lock and does nothing, as a stopped daemon would.
    let lock = fs::File::create(home.root().join("scheduler.lock")).unwrap();
    lock.lock().unwrap();
    let holder = r#"{"kind": "daemon", "pid": 0, "user": "dba", "since": "2020-01-01T00:00:00Z"}"#;
    home.in_store(&format!("REPLACE INTO meta VALUES ('scheduler', '{holder}')"));
    home.run("status").exits(0);
    home.in_store("UPDATE jobs SET next_at = (unixepoch() - 60) * 1000");
    home.run("status").exits(1).says("stalled");
    home.run("daemon --stop").exits(1).says("no longer has");
}

#[test]
fn replacing_or_breaking_the_binary_under_a_daemon_stops_no_run() {
    let home = home_with(&job("j", "schedule = 'every 1s'", "stat -L -c %i /proc/$PPID/exe >> programs"));
    // A file that this process had open for writing could be busy in a child that another test is forking.
    let install = |from: &str| {
        let script = r#"cp "$0" staged && chmod +x staged && mv staged stowdeck && stat -c %i stowdeck"#;
        let done = Command::new("sh").args(["-c", script, from]).current_dir(home.path("")).output().unwrap();
        String::from_utf8(done.stdout).unwrap().trim().parse::<i64>().unwrap()
    };
    let next_runs_use = |program: i64| {
        let seen = home.numbers("programs", 0).len();
        wait_until("a run", || home.numbers("programs", seen + 1).last() == Some(&program));
    };
    let original = install(BINARY);
    let mut daemon = Command::new(home.path("stowdeck"));
    daemon.arg("daemon").envs(home.variables());
    let _daemon = Running::start(daemon);
    next_runs_use(original);
    let upgrade = install(BINARY);
    next_runs_use(upgrade);
    install("/bin/false");
    next_runs_use(original);
    fs::remove_file(home.path("stowdeck")).unwrap();
    next_runs_use(original);
    let statuses: BTreeSet<String> = home.runs().iter().map(|run| text(&run["status"]).to_owned()).collect();
    assert!(!statuses.contains("failed") && !statuses.contains("lost"), "{statuses:?}");
}
