//! `--read-only` on the command line.

use rustix::process::Signal;

use crate::desk::{UNTIL_GO, home_with, job, signal};
use crate::support::{Home, wait_until};

const PURGE: &str = "archive --source sqlite://a.db --table t --where id>0 --purge --yes";
const PT_PURGE: &str = "pt-archiver --source h=127.0.0.1,P=1,u=u,D=d,t=t --where 1=1 --purge";

fn home_with_rows() -> Home {
    let home = Home::default();
    home.apply(&format!("[[job]]\nname = 'j'\n{}", home.archive_step("a", 3)));
    home
}

fn in_both_places(line: &str) -> [String; 2] {
    [format!("--read-only {line}"), format!("{line} --read-only")]
}

#[test]
fn whatever_would_change_something_is_refused() {
    let home = home_with_rows();
    let audit = home.list("audit");
    let lines = [
        PURGE,
        PT_PURGE,
        "pt-archiver --stop --dry-run --sentinel stop",
        "run j",
        "execute 1",
        "restore --run 1 --yes",
        "expire file://files --older-than 1d --yes",
        "conflict resolve 1 id=1 --keep dest --yes",
        "job apply jobs.toml",
        "job rm j",
        "conn add c sqlite://a.db",
        "settings max_runs 1",
        "hold --reason x",
        "hold lift",
        "kill 1",
        "doctor --send",
        "alert test",
        "daemon --detach",
    ];
    for line in lines.into_iter().flat_map(in_both_places) {
        home.run(&line).exits(1).says("--read-only forbids");
    }
    assert_eq!((home.rows_in("a"), home.list("audit"), home.path("stop").exists()), (3, audit, false));
}

#[test]
fn whatever_only_looks_works() {
    let home = home_with_rows();
    home.run("run j --wait").exits(0);
    let audit = home.list("audit");
    let lists = ["job", "conn", "group", "hold", "exempt", "min-age", "alert"].map(|noun| format!("{noun} list"));
    let looks = [
        &format!("{PURGE} --dry-run"),
        "restore --run 1 --dry-run",
        "job apply jobs.toml --dry-run",
        "job plan j",
        "job export",
        "find t 1",
        "runs",
        "show 1",
        "logs 1",
        "left 1",
        "stats",
        "settings --json",
        "next @daily",
        "pt-archiver --version",
    ];
    for line in lists.iter().map(String::as_str).chain(looks).flat_map(in_both_places) {
        home.run(&line).exits(0);
    }
    assert_eq!(home.list("audit"), audit);
}

#[test]
fn looking_starts_no_queued_run_and_restarts_no_lost_one() {
    let home = home_with(&(job("lost", "restart_lost = true", UNTIL_GO) + &job("queued", "", "true")));
    home.run("settings max_runs 1").exits(0);
    let pid = home.reaches(home.trigger("lost"), "running")["pid"].clone();
    home.trigger("queued");
    signal(&pid, Signal::KILL);
    wait_until("the loss to show", || home.list("--read-only runs")[1]["status"] == "lost");
    for line in ["show 2", "stats", "status", "logs 1 --follow"] {
        home.run(&format!("--read-only {line}"));
    }
    assert_eq!(home.in_store("SELECT admitted FROM runs WHERE ended_at IS NULL ORDER BY id"), [1, 0]);
    home.write("go", "");
}
