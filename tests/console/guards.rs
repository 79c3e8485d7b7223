//! Holds, minimum ages, approvals and backlogs.

#[path = "../guards/store_lock.rs"]
mod store_lock;

use store_lock::StoreLock;

use crate::journeys::{archive_job, chat, connect, percent_of};
use crate::support::{Database, Home, Server, wait_until};
use crate::terminal::{CLEAR, ENTER, ESC, SUBMIT, TAB, Terminal};

fn home_with(source: &Database, schedule: &str, more: &str) -> Home {
    let home = Home::default();
    connect(&home, source, &Server::dest().unborn_database());
    home.apply(&archive_job("old-chat", schedule, &format!("dest = 'history'\n{more}")));
    home
}

#[test]
fn mariadb_a_hold_shows_on_every_screen_until_it_is_lifted() {
    let home = home_with(&chat(3000), "", "rows_per_second = 20");
    home.run("run old-chat").exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.wait_for("a percent", |console| percent_of(console, "old-chat"));
    console.press("H").sees("Hold work").press("failover drill").press(SUBMIT).sees("HOLD (H lifts it)");
    home.wait_for_run("the run to rest", |run| run["status"] == "paused");
    for (key, text) in [("2", "1 job"), ("4", "Groups"), ("6", "Audit trail"), ("7", "Logs of")] {
        assert!(console.press(key).sees(text).text().contains("HOLD (H lifts it)"));
    }
    console.press("H").sees("d lift").press("d").sees("Lift hold 1?").press("y").loses("HOLD");
    home.wait_for_run("the run to go on", |run| run["status"] == "running");
}

#[test]
fn mariadb_a_typo_in_the_age_is_shown_before_saving_and_a_minimum_age_refuses_it() {
    let home = home_with(&chat(10), "", "");
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("1 job").press("e").sees("Edit old-chat").go_up_to("older than").press(CLEAR).press("7h");
    console.press(SUBMIT).sees(" y  save").sees("  old ").sees("70d").sees("  new ").press("n").loses("Save old-chat?");
    console.press(ESC).sees("Leave without saving?").press(ENTER).sees("LAST RESULTS");

    console.press("M").sees("No table has one").press("n").sees("[ Done ]");
    console.press(&["im_message", "60d", "create_time"].join(TAB)).press(SUBMIT).sees("it covers 1 job");
    console.press("D").sees("Edit old-chat").press(SUBMIT).sees("✗ older_than is not valid");
    home.run("job export").says("70d");
}

#[test]
fn mariadb_a_surprising_run_goes_on_once_it_is_approved() {
    let source = chat(1);
    let home = home_with(&source, "", "");
    home.run("settings surprise_rows 10").exits(0);
    home.run("run old-chat --wait").exits(0);
    home.apply(&archive_job("old-chat", "schedule = 'every 2s'", "dest = 'history'").replace("70d", "7h"));
    let mut console = Terminal::console(&home, &[]);
    console.sees("needs approval");
    assert_eq!(source.count("im_message"), 50);
    console.press("A").sees("Approve run").press("y").sees("approved");
    home.wait_for_run("its end", |run| run["rows_moved"] == 50 && run["status"] == "succeeded");
}

#[test]
fn mariadb_the_page_of_a_job_shows_its_backlog() {
    let home = home_with(&chat(1000), "schedule = '30 2 * * *'", "max_rows = 300");
    home.run("run old-chat --wait").exits(4);
    Terminal::console(&home, &[]).press("2").sees("1 job").press(ENTER).sees("about 700 rows still due, 3 nights");
}

#[test]
fn mariadb_the_restore_form_does_not_take_over_a_jobs_leave_to_fire_triggers() {
    let source = chat(3);
    source.execute("CREATE TRIGGER stamp BEFORE INSERT ON im_message FOR EACH ROW SET @fired = 1");
    let home = home_with(&source, "", "allow_triggers = true");
    home.run("run old-chat --wait").exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("1 job").press("R").sees("Restore rows").go_to("where").press("id = 1");
    console.press(SUBMIT).sees("triggers would fire");
}

#[test]
fn a_hold_and_a_kill_work_while_the_store_is_locked() {
    let home = Home::default();
    home.apply(&crate::shell_job("slow", "sleep 600"));
    home.run("run slow").exits(0);
    home.wait_for_run("its start", |run| run["status"] == "running");
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("1 job");
    let lock = StoreLock::take(&home);
    let logs = |text: &str| wait_until(text, || home.run("logs 1").out.contains(text));
    console.press("H").sees("Hold work").press("drill").press(SUBMIT).sees("hold 1 is in force");
    logs("drill");
    console.press("x").sees("Kill run 1").press("y").sees("killing run 1");
    logs("step 1 killed");
    drop(lock);
    home.wait_for_run("its end", |run| run["status"] == "killed");
}
