//! Steps: their order, and the `shell` and `sql` kinds.

use serde_json::Value;

use crate::desk::{UNTIL_GO, home_with, job, shell, sqlite, text};
use crate::support::server::PASSWORD;
use crate::support::{Home, Server};

fn statuses(run: &Value) -> Vec<&str> {
    run["steps"].as_array().unwrap().iter().map(|step| text(&step["status"])).collect()
}

#[test]
fn a_step_starts_only_after_the_one_before_succeeded() {
    let steps = shell("echo two >> order; echo 'disk full' >&2; exit 7") + &shell("echo three >> order");
    let home = home_with(&(job("j", "", "echo one >> order") + &steps));
    let run = home.run("run j --wait --json").exits(1).json();
    assert_eq!(home.read("order"), "one\ntwo\n");
    assert_eq!(statuses(&run), ["succeeded", "failed", "skipped"]);
    assert_eq!((text(&run["reason"]), &run["steps"][1]["exit_code"]), ("exit code 7: disk full", &7.into()));
}

#[test]
fn a_shell_step_gets_its_variables_folder_input_and_shell() {
    let command = r#"echo "$A|$STOWDECK_JOB|$STOWDECK_RUN|${PWD##*/}|${BASH_VERSION:+bash}"; cat; echo err >&2"#;
    let keys = "env = { A = '$(中 文)' }\nfolder = '~/work'\ninput = \"in\\n\"\nshell = 'bash'\n";
    let home = home_with(&(job("j", "", command) + keys));
    home.run("run j --wait").exits(1).says("cannot start bash in");
    std::fs::create_dir(home.path("work")).unwrap();
    assert_eq!(home.run("run j --wait").exits(0).out, "2\n");
    home.run("logs 2").exits(0).says("\n$(中 文)|j|2|work|bash\nin\nerr\n");
}

#[test]
fn a_background_process_does_not_keep_its_step_running() {
    let home = home_with(&job("j", "", &format!("({UNTIL_GO}) & echo started")));
    home.run("run j --wait").exits(0);
    home.write("go", "");
}

#[test]
fn a_job_may_go_on_after_a_stopped_or_partial_step() {
    let home = Home::default();
    let jobs = [("strict", ""), ("lenient", "continue_on = ['stopped', 'partial']")].map(|(name, keys)| {
        format!("[[job]]\nname = '{name}'\n{keys}\n{}max_rows = 10\n{}", home.archive_step(name, 20), shell("true"))
    });
    home.apply(&jobs.concat());
    for (name, second) in [("strict", "skipped"), ("lenient", "succeeded")] {
        let line = format!("run {name} --wait --json");
        assert_eq!(statuses(&home.run(&line).exits(4).json()), ["stopped", second]);
        sqlite(&home.path(&format!("{name}-old.db")), "INSERT INTO t VALUES (15, 'another row')");
        let run = home.run(&line).exits(3).json();
        assert_eq!((statuses(&run), &run["rows_left"]), (vec!["partial", second], &1.into()));
    }
}

#[test]
fn a_restore_step_brings_back_what_an_archive_step_moved() {
    let home = Home::default();
    let archive = home.archive_step("shop", 30);
    let restore = archive.replace("'archive'", "'restore'").replace("id > 0", "id <= 10");
    home.apply(&format!("[[job]]\nname = 'j'\n{archive}{restore}"));
    assert_eq!(home.run("run j --wait --json").exits(0).json()["rows_moved"], 40);
    assert_eq!((home.rows_in("shop"), home.rows_in("shop-old")), (10, 20));
}

fn statements_stop_at_the_first_error(url: &str) -> Home {
    let sql = "CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('a;b'); SELECT v AS found FROM t; \
               DELETE FROM nowhere; DELETE FROM t";
    let home =
        home_with(&format!("[[job]]\nname = 'j'\n[[job.step]]\nkind = 'sql'\nconnection = '{url}'\nsql = \"{sql}\""));
    home.run("run j --wait").exits(1).says("nowhere");
    home.run("logs 1").says("found\na;b\n");
    home
}

#[test]
fn a_sql_step_runs_statements_on_sqlite() {
    let file = tempfile::NamedTempFile::new().unwrap();
    statements_stop_at_the_first_error(&format!("sqlite://{}", file.path().display()));
    assert_eq!(sqlite(file.path(), "SELECT count(*) FROM t"), [1]);
}

#[test]
fn a_sql_step_runs_statements_on_mariadb_and_keeps_the_password_apart() {
    let database = Server::source().database("");
    statements_stop_at_the_first_error(&database.url()).never_shows(PASSWORD);
    assert_eq!(database.count("t"), 1);
}
