//! Steps: their order, and the `shell` and `sql` kinds.

use serde_json::Value;

use crate::desk::{UNTIL_GO, home_with, job, shell, sqlite, text};
use crate::support::server::PASSWORD;
use crate::support::{Home, Outcome, Server};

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

/// Runs a job of the statements and then a shell step, which makes the file `next`.
fn run_statements(home: &Home, url: &str, sql: &str) -> Outcome {
    let step = format!("[[job.step]]\nkind = 'sql'\nconnection = '{url}'\nsql = '''\n{sql}\n'''\n");
    home.apply(&format!("[[job]]\nname = 'j'\n{step}{}", shell("touch next")));
    home.run("run j --wait")
}

fn an_error_row_ends_the_step(server: Server) {
    let (home, database) = (Home::default(), server.database("CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('kept')"));
    for sql in [
        "optimize table no_such",
        "BEGIN; COMMIT; /* ; */ CHECK TABLE t, no_such",
        "REPAIR TABLE no_such",
        "SET sql_mode = 'NO_BACKSLASH_ESCAPES'; DO '\\'; ANALYZE TABLE no_such",
        "PREPARE s FROM 'OPTIMIZE TABLE no_such'; EXECUTE s",
        "CREATE PROCEDURE p() BEGIN IF 1 THEN DO 1; END IF; OPTIMIZE TABLE no_such; END; CALL p()",
    ] {
        run_statements(&home, &database.url(), &format!("{sql}; DELETE FROM t")).exits(1).says("no_such failed");
        assert!(database.count("t") == 1 && !home.path("next").exists(), "{sql}");
    }
    let sound = r"CHECK TABLE t; OPTIMIZE TABLE t; -- DELETE FROM t; DELETE FROM t;
        SELECT 'error'; SELECT 't' AS `Table`, 'check' AS Op, 'error' AS Msg_type, 'an old one' AS Msg_text;
        CREATE TRIGGER g BEFORE INSERT ON t FOR EACH ROW BEGIN SET NEW.v = concat(NEW.v, ';end'); DO 1; END;
        /*!50003 CREATE*/ /*!50003 PROCEDURE q() l: LOOP DO 1; LEAVE l; END LOOP */; CALL q();
        INSERT INTO t VALUES ('a\';b'); INSERT INTO t VALUES (ROW_COUNT()); # the end";
    run_statements(&home, &database.url(), sound).exits(0);
    assert_eq!(database.rows("SELECT v FROM t"), ["kept", "a';b;end", "1;end"]);
}

#[test]
fn an_error_row_ends_a_sql_step_on_mariadb() {
    an_error_row_ends_the_step(Server::source());
}

#[test]
fn an_error_row_ends_a_sql_step_on_mysql84() {
    an_error_row_ends_the_step(Server::mysql84());
}

#[test]
fn a_block_is_one_statement_and_a_corrupt_table_fails_its_check_on_mariadb() {
    let (home, database) = (Home::default(), Server::source().database("CREATE TABLE t (v INT NOT NULL) ENGINE = CSV"));
    let blocks = "BEGIN NOT ATOMIC INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); END;
        IF 1 THEN INSERT INTO t VALUES (3); END IF; FOR i IN 4..5 DO INSERT INTO t VALUES (i); END FOR; FLUSH TABLE t";
    run_statements(&home, &database.url(), blocks).exits(0);
    assert_eq!(database.count("t"), 5);
    let file = format!("{}{}/t.CSV", database.rows("SELECT @@datadir")[0], database.name);
    std::fs::write(file, "1\n").unwrap();
    run_statements(&home, &database.url(), "CHECK TABLE t").exits(1).says("Corrupt");
}

#[test]
fn damage_that_an_integrity_check_finds_ends_a_sql_step_on_sqlite() {
    let (home, file) = (Home::default(), tempfile::NamedTempFile::new().unwrap());
    let url = format!("sqlite://{}", file.path().display());
    let sound = "CREATE TABLE t (integrity_check CHECK (integrity_check <> 'bad')); PRAGMA integrity_check;
        CREATE TRIGGER g AFTER DELETE ON t BEGIN SELECT 1; SELECT integrity_check FROM t; END;
        PRAGMA ignore_check_constraints = 1; INSERT INTO t VALUES ('bad'); SELECT * FROM t";
    run_statements(&home, &url, sound).exits(0);
    for check in ["PRAGMA integrity_check", "pragma main.quick_check(5)", "SELECT * FROM pragma_integrity_check"] {
        run_statements(&home, &url, &format!("SELECT 1; {check}; DELETE FROM t")).exits(1).says("_check failed");
    }
    assert_eq!(sqlite(file.path(), "SELECT count(*) FROM t"), [1]);
}
