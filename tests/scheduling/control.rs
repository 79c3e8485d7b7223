//! Kill, pause and resume, and runs that are lost.

use mysql::prelude::Queryable;
use rustix::process::Signal;

use crate::desk::{UNTIL_GO, home_with, job, milliseconds, shell, signal, state, text};
use crate::support::{Database, Home, Server, wait_until};

/// Four processes, each hard to find or to end in its own way. Each writes its pid once it is so.
const BROOD: &str = r#"
    sh -c 'trap "" TERM; echo $$ >> pids; exec sleep 300' &
    setsid sh -c 'echo $$ >> pids; exec sleep 300' &
    env -i /bin/sh -c 'trap "sleep 0.3; echo 1 > tidied; exit" TERM; echo $$ >> pids; sleep 300 & wait' &
    echo $$ >> pids; exec env -i sleep 300"#;

#[test]
fn kill_ends_every_process_of_the_run_with_term_and_then_kill() {
    let home = home_with(&(job("j", "retries = 3", BROOD) + &shell("echo 1 > next")));
    home.trigger("j");
    let pids = home.numbers("pids", 4);
    home.run("kill 1").exits(0);
    assert!(text(&home.reaches(1, "killed")["reason"]).starts_with("killed by "));
    assert_eq!(pids.into_iter().filter_map(state).count(), 0);
    assert_eq!([home.read("tidied"), home.read("next")], ["1\n", ""]);
    home.run("kill 1").exits(1).says("already ended: killed");
    home.run("kill 9").exits(2).says("no run 9");
}

#[test]
fn kill_also_ends_what_an_earlier_try_left_in_the_background() {
    let home = home_with(&job("j", "retries = 1\nretry_delay = '1h'", "sleep 300 & echo $! > pid; false"));
    home.once(home.trigger("j"), "the wait", |run| !run["progress"]["waiting"].is_null());
    home.run("kill 1").exits(0);
    home.reaches(1, "killed");
    assert_eq!(state(home.numbers("pid", 1)[0]), None);
}

#[test]
fn a_paused_shell_step_stands_still_until_it_is_resumed() {
    let home = home_with(&job("j", "", &format!("sleep 300 & echo $! > pid; {UNTIL_GO}; kill $!")));
    home.trigger("j");
    let pid = home.numbers("pid", 1)[0];
    home.run("pause 1").exits(0);
    wait_until("the process to stop", || state(pid) == Some('T'));
    home.write("go", "");
    assert_eq!(home.once(1, "a second", |run| run["progress"]["paused_seconds"] != 0)["status"], "paused");
    home.run("resume 1").exits(0);
    home.reaches(1, "succeeded");
}

#[test]
fn time_spent_paused_counts_neither_for_the_timeout_nor_as_usual() {
    let home = home_with(&(job("first", "", UNTIL_GO) + &job("j", "timeout = '4s'", "true")));
    home.run("settings max_runs 1").exits(0);
    assert_eq!([home.trigger("first"), home.trigger("j")], [1, 2]);
    home.run("pause 2").exits(0);
    home.write("go", "");
    home.once(2, "a long pause", |run| {
        run["progress"]["paused_seconds"].as_u64() > Some(4) || run["status"] == "timed_out"
    });
    home.run("resume 2").exits(0);
    let run = home.reaches(2, "succeeded");
    let took = milliseconds(&run["ended_at"]) - milliseconds(&run["started_at"]);
    assert!(home.run("job show j --json").json()["usual_ms"].as_i64().unwrap() <= took - 5000);
}

#[test]
fn an_archive_shows_its_progress_pauses_between_batches_and_is_killed_cleanly() {
    let home = Home::default();
    home.apply(&format!("[[job]]\nname = 'j'\n{}batch_rows = 50\nsleep = '200ms'", home.archive_step("shop", 20_000)));
    let first = home.once(home.trigger("j"), "an estimate", |run| run["remaining_seconds"].as_f64() > Some(0.0));
    home.once(1, "the percent to rise", |run| run["percent"].as_u64() > first["percent"].as_u64());
    home.run("pause 1").exits(0);
    let moved = home.reaches(1, "paused")["rows_moved"].as_i64().unwrap();
    assert_eq!((home.rows_in("shop"), home.rows_in("shop-old")), (20_000 - moved, moved));
    home.run("resume 1").exits(0);
    home.once(1, "more rows", |run| run["rows_moved"].as_i64() > Some(moved));
    home.run("kill 1").exits(0);
    let moved = home.reaches(1, "killed")["rows_moved"].as_i64().unwrap();
    assert_eq!((home.rows_in("shop"), home.rows_in("shop-old")), (20_000 - moved, moved));
}

#[test]
fn a_lost_run_is_noticed_and_its_processes_end_before_its_restart() {
    let report = "for pid in $(cat pids); do grep -s '^State:.[^Z]' /proc/$pid/status; done > survivors; exit 0";
    let home = home_with(&job("j", "restart_lost = true", &format!("if [ -e pids ]; then {report}; fi; {BROOD}")));
    let _daemon = home.daemon();
    home.trigger("j");
    home.numbers("pids", 4);
    signal(&home.show(1)["pid"], Signal::KILL);
    home.reaches(1, "lost");
    home.wait_for_run("the restart", |run| run["trigger"] == "restart" && run["status"] == "succeeded");
    assert_eq!((home.path("survivors").exists(), home.read("survivors").as_str()), (true, ""));
}

#[test]
fn a_job_is_restarted_only_if_it_asks_and_not_for_ever() {
    let home = home_with(&(job("once", "", "kill -9 $PPID") + &job("again", "restart_lost = true", "kill -9 $PPID")));
    home.run("run once --wait").exits(1).says("lost");
    home.trigger("again");
    wait_until("the restarts to end", || home.runs().iter().all(|run| run["status"] == "lost"));
    assert_eq!([home.list("runs --job once").len(), home.list("runs --job again").len()], [1, 4]);
}

/// Starts a statement that waits for a row lock, and goes on waiting when its client is gone.
fn ends_the_statement(database: &Database, end: impl Fn(&Home), status: &str) {
    database.execute("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut blocker = database.connect();
    blocker.query_drop("BEGIN; DELETE FROM t").unwrap();
    let sql = "SET innodb_lock_wait_timeout = 600; UPDATE t SET id = 2";
    let step = format!("[[job.step]]\nkind = 'sql'\nconnection = '{}'\nsql = '{sql}'", database.url());
    let home = home_with(&format!("[[job]]\nname = 'j'\n{step}"));
    let threads =
        "information_schema.processlist WHERE db = database() AND id <> connection_id() AND info LIKE '%UPDATE t%'";
    home.trigger("j");
    wait_until("the statement", || database.count(threads) == 1);
    end(&home);
    home.reaches(1, status);
    wait_until("the statement to end", || database.count(threads) == 0);
}

fn kill_or_loss_cancels_the_statement(server: Server) {
    let kill = |home: &Home| {
        home.run("pause 1").exits(1).says("cannot be paused");
        home.run("kill 1").exits(0);
    };
    ends_the_statement(&server.database(""), kill, "killed");
    ends_the_statement(&server.database(""), |home| signal(&home.show(1)["pid"], Signal::KILL), "lost");
}

#[test]
fn kill_or_loss_cancels_the_statement_on_mariadb() {
    kill_or_loss_cancels_the_statement(Server::source());
}

#[test]
fn kill_or_loss_cancels_the_statement_on_mysql84() {
    kill_or_loss_cancels_the_statement(Server::mysql84());
}
