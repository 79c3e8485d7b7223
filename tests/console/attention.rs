//! What the first screen says at night, and the way from there to the cause.

use crate::journeys::{archive_job, chat, connect};
use crate::shell_job;
use crate::support::{Home, Server};
use crate::terminal::{ENTER, ESC, Terminal};

#[test]
fn mariadb_enter_leads_from_the_first_screen_to_the_session_that_blocks_a_run() {
    let (home, source, dest) = (Home::default(), chat(300), Server::dest().unborn_database());
    connect(&home, &source, &dest);
    home.apply(&archive_job("old-chat", "", "dest = 'history'"));
    let mut session = source.session();
    session.rows("LOCK TABLES im_message WRITE");
    let mut console = Terminal::console(&home, &[]);
    home.run("run old-chat").exits(0);
    console
        .sees("Needs attention")
        .sees("› ‖ old-chat waits")
        .sees("is locked by")
        .press(ENTER)
        .sees("Run 1: old-chat");
    console.sees("or run KILL ").sees("The server does not say who");
    session.rows("UNLOCK TABLES");
    console.sees("succeeded").press(ESC).sees("Today").loses("Needs attention");
    assert_eq!(dest.count("im_message"), 300);
}

#[test]
fn a_failing_job_leads_until_it_recovers() {
    let home = Home::default();
    home.apply(&shell_job("backup", &format!("echo no space; test -e {}", home.path("fixed").display())));
    (0..2).for_each(|_| drop(home.run("run backup --wait").exits(1)));
    home.run("status --json").says("backup failed 2 times in a row");
    let mut console = Terminal::console(&home, &[]);
    console.sees("› ✗ backup failed 2 times in a row").sees("Today").sees("7 days").sees("Running").sees("Runs/hour");
    console.press(ENTER).sees("Run 2: backup").sees("no space").press(ESC).sees("Needs attention");
    std::fs::write(home.path("fixed"), "").unwrap();
    home.run("run backup --wait").exits(0);
    console.loses("Needs attention");
}

#[test]
fn the_logs_of_all_runs_are_followed_narrowed_and_searched() {
    let home = Home::default();
    home.apply(
        &[shell_job("backup", "echo wrote $((6*7)) files"), shell_job("export", "echo upload denied; exit 1")].concat(),
    );
    home.run("run backup --wait").exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.press("7").sees("Logs of all runs").sees("backup #1  wrote 42 files");
    home.run("run export --wait").exits(1);
    console.sees("export #2  upload denied").press("L").loses("wrote 42").press("LL").sees("wrote 42");
    console.press("/42 f\r").sees("only matches").press("m").loses("upload denied").sees("wrote 42");
    console.press(ENTER).sees("Run 1: backup").press(ESC).sees("Logs of").press(ESC).sees("upload denied");
    console
        .press("J")
        .sees("(any job)")
        .press("expo")
        .press(ENTER)
        .sees("Logs of export")
        .loses("wrote 42")
        .sees("upload denied");
}
