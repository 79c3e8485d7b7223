//! Whole pieces of work, from the first key to the rows in the archive.

use crate::support::{Database, Home, Server, wait_until};
use crate::terminal::{self, CLEAR, ENTER, ESC, SMALL, SUBMIT, TAB, Terminal};

/// `due` old messages, and 50 new ones.
pub fn chat(due: u32) -> Database {
    Server::source().database(&format!(
        "CREATE TABLE im_message (id INT PRIMARY KEY, body VARCHAR(40), create_time DATETIME NOT NULL, KEY (create_time));
         INSERT INTO im_message SELECT seq, CONCAT('你好 ', seq), NOW() - INTERVAL IF(seq <= {due}, 100, 1) DAY FROM seq_1_to_{};
         CREATE TABLE users (id INT PRIMARY KEY)",
        due + 50
    ))
}

pub fn connect(home: &Home, source: &Database, dest: &Database) {
    home.run(&format!("conn add chat {}", source.url())).exits(0);
    home.run(&format!("conn add history {}", dest.url())).exits(0);
}

pub fn archive_job(name: &str, schedule: &str, more: &str) -> String {
    format!(
        "[[job]]\nname = '{name}'\n{schedule}\n[[job.step]]\nkind = 'archive'\nsource = 'chat'\ntable = 'im_message'\n\
         column = 'create_time'\nolder_than = '70d'\n{more}"
    )
}

pub fn percent_of(terminal: &Terminal, job: &str) -> Option<u32> {
    let text = terminal.text();
    let line = text.lines().find(|line| line.contains(job) && line.contains('%'))?;
    line.split_once('%')?.0.rsplit(' ').next()?.parse().ok()
}

#[test]
fn mariadb_a_scheduled_archive_shows_its_progress_and_outlives_a_hang_up() {
    let (home, source, dest) = (Home::default(), chat(3000), Server::dest().unborn_database());
    connect(&home, &source, &dest);
    let mut console = Terminal::console(&home, &[]);
    home.apply(&archive_job("old-chat", "schedule = 'every 2s'", "dest = 'history'\nrows_per_second = 20"));

    let first = console.wait_for("a percent", |console| percent_of(console, "old-chat"));
    console.wait_for("a higher percent", |console| percent_of(console, "old-chat").filter(|now| *now > first));
    console.sees("this console is scheduling");
    console.hang_up();

    let run = home.wait_for_run("the run to be still going", |run| run["status"] == "running");
    home.run(&format!("retune {} --rows-per-second 0", run["id"])).exits(0);
    let ended = home.wait_for_run("its end", |now| now["id"] == run["id"] && !now["ended_at"].is_null());
    assert_eq!((ended["status"].as_str(), ended["rows_moved"].as_u64()), (Some("succeeded"), Some(3000)));
    assert_eq!((source.count("im_message"), dest.count("im_message")), (50, 3000));
    home.wait_for_run("a later time to fire", |later| {
        later["status"] == "succeeded" && later["scheduled_for"].as_str() > ended["ended_at"].as_str()
    });

    let mut console = Terminal::console(&home, &[]);
    console.sees("daemon").sees("3,000 rows archived").press("3").sees("STATUS").press("G");
    console.wait_for("that run", |console| {
        console.text().lines().find(|line| line.contains("✓ succeeded") && line.contains("3,000")).map(drop)
    });
}

#[test]
fn mariadb_keys_alone_lead_from_an_empty_home_to_an_archive_a_kill_and_a_log_line() {
    let (home, source, dest) = (Home::default(), chat(2000), Server::dest().database(""));
    let old_rows = source.rows("SELECT * FROM im_message WHERE id <= 2000");
    let mut console = Terminal::console(&home, &[]);
    for (step, name, database) in [("› 1.", "chat", &source), ("› 2.", "history", &dest)] {
        let url = format!("mysql://dba@127.0.0.1:{}/{}", database.server.port, database.name);
        console.sees(step).press(ENTER).sees("New connection");
        console.press(&[name, TAB, &url, TAB, crate::support::server::PASSWORD, SUBMIT].concat());
        console.sees(&format!("{name} saved: "));
    }
    console.sees("› 3.").press("n").sees("New job");
    let choices = [("source", "cha", "mysql://"), ("table", &format!("{}.immsg", source.name), "rows")];
    for (field, typed, detail) in choices {
        console.go_to(field).press(typed).sees("Choose the").sees(detail).press(ENTER).loses("Choose the");
    }
    console
        .go_to("older than")
        .press("70d")
        .sees("column               create_time")
        .go_to("dest")
        .press("hist")
        .sees("mysql://")
        .press(ENTER)
        .loses("Choose the");
    console.press("30 2 29 2 *").sees("02:30").press(TAB).press("old-chat");
    console.press(SUBMIT).sees("Save old-chat?").sees("2,000").sees(" y  save").press("y").sees("old-chat saved");

    console
        .press("2")
        .sees("LAST RESULTS")
        .press("t")
        .sees(" y  trigger")
        .press("y")
        .sees("run 1 of old-chat triggered");
    console.press("3").sees("STATUS").sees("✓ succeeded").sees("2,000");
    assert_eq!(dest.rows("SELECT * FROM im_message"), old_rows);
    assert_eq!(source.count("im_message"), 50);

    console
        .press("2")
        .sees("LAST RESULTS")
        .press("n")
        .sees("New job")
        .go_to("name")
        .press("report")
        .press("\x0e")
        .sees("Add a step");
    console
        .press("shell")
        .press(ENTER)
        .sees("Step 1: shell")
        // Ignoring TERM keeps the run "being killed" for a while, which must not pass for its end.
        .press("trap '' TERM; seq 1 500; echo found-$((6*7)); seq 501 1000; sleep 600");
    console.press(SUBMIT).sees(" y  save").press("y").sees("report saved").sees("2 jobs");
    console
        .press("/report")
        .press(ENTER)
        .sees("1 of 1")
        .press("t")
        .sees(" y  trigger")
        .press("y")
        .sees("run 2 of report triggered");
    console.press("l").sees("Log of run 2").sees(" 999").press(ESC).loses("Log of run 2");
    console.press("x").sees("Kill run 2 of report?").press("y").sees("killing run 2").press("3").sees("† killed");
    console.press("l").sees("Log of run 2").sees(" 999");
    assert!(!console.text().contains("found-42"));
    console.press("/found-4").press(ENTER).sees("› found-42");
    assert_eq!(home.runs()[0]["status"], "killed");
    assert!(!String::from_utf8_lossy(&console.received).contains(crate::support::server::PASSWORD));
}

#[test]
fn mariadb_a_live_run_is_paused_and_retuned_and_its_rows_are_restored() {
    let (home, source, dest) = (Home::default(), chat(3000), Server::dest().unborn_database());
    let before = source.rows("SELECT * FROM im_message");
    connect(&home, &source, &dest);
    home.apply(&archive_job("old-chat", "", "dest = 'history'\nrows_per_second = 20"));
    home.run("run old-chat").exits(0);
    let mut console = Terminal::console(&home, &[]);
    console.wait_for("a percent", |console| percent_of(console, "old-chat"));
    console.press(ENTER).sees("Run 1: old-chat").sees("p pause").press("p").sees("p resume");
    home.wait_for_run("the pause", |run| run["status"] == "paused");
    console
        .press("u")
        .sees("Change the limits of run 1")
        .go_to("rows per second")
        .press(CLEAR)
        .press("fast")
        .press(SUBMIT);
    console.sees("✗ write a whole number").press(CLEAR).press("0").press(SUBMIT).sees("run 1 has its new limits");
    console.press("p").sees("✓ succeeded").sees("3,000 rows").sees("R restore");
    console.press("R").sees("Restore the rows that run 1 moved").press(SUBMIT).sees(" y  restore").press("y");
    console.sees("Run 2").sees("✓ succeeded");
    assert_eq!((source.rows("SELECT * FROM im_message"), dest.count("im_message")), (before, 0));
}

#[test]
fn mariadb_a_purge_asks_for_the_name_of_its_table() {
    let (home, source) = (Home::default(), chat(100));
    connect(&home, &source, &source);
    home.apply(&archive_job("forget", "", "purge = true"));
    let mut console = Terminal::console(&home, &[]);
    console.press("2").sees("forget").press("t").sees("Type im_message and press Enter");
    console.press("y").press(ENTER).sees("That is not it");
    assert!(home.runs().is_empty());
    console.press(CLEAR).press("im_message").press(ENTER).sees("triggered");
    wait_until("the purge", || source.count("im_message") == 50);
}

#[test]
fn mariadb_a_conflict_is_compared_and_resolved() {
    let (home, source) = (Home::default(), chat(10));
    let dest = Server::dest().database(
        "CREATE TABLE im_message (id INT PRIMARY KEY, body VARCHAR(40), create_time DATETIME NOT NULL);
         INSERT INTO im_message VALUES (7, 'an earlier seven', '2020-01-01')",
    );
    connect(&home, &source, &dest);
    home.apply(&archive_job("old-chat", "", "dest = 'history'"));
    home.run("run old-chat --wait").exits(3);
    let mut console = Terminal::console(&home, &[]);
    console.press("3").sees("partial").press(ENTER).sees("s lists them").press("s").sees("enter compare").press(ENTER);
    console.sees("an earlier seven").sees("你好 7").press("d").sees(" y ").press("y");
    wait_until("the source's row to go", || source.count("im_message") == 50);
    assert_eq!(dest.rows("SELECT body FROM im_message WHERE id = 7"), ["an earlier seven"]);
}

#[test]
fn mariadb_a_job_starts_from_a_table_that_has_none() {
    let (home, source) = (Home::default(), chat(10));
    connect(&home, &source, &Server::dest().unborn_database());
    home.apply(&archive_job("old-chat", "", "dest = 'history'"));
    let mut console = Terminal::console(&home, &[]);
    console.press("4").sees("history").press("t").sees("✓ ").press(ENTER).sees("SIZE");
    console.press(&format!("/{}.", source.name)).press(ENTER).sees("im_message").sees("users");
    console.press("u").loses("im_message").press("n").sees("New job").sees("archive-users");
    let filled =
        |field: &str, value: &str| console.text().lines().any(|line| line.contains(field) && line.contains(value));
    assert!(filled("source", "chat") && filled("table", "users"), "{}", console.text());
}

#[test]
fn the_demo_moves_real_rows_and_leaves_nothing_behind() {
    let home = Home::default();
    let mut command = terminal::command(&home, crate::support::home::BINARY, &["demo"]);
    command.env("TMPDIR", home.path(""));
    let mut console = Terminal::start(command, SMALL);
    let first = console.sees("DEMO").wait_for("a percent", |console| percent_of(console, "audit-log"));
    console.wait_for("a higher percent", |console| percent_of(console, "audit-log").filter(|now| *now > first));
    assert_eq!(console.press("q").exit_code(), 0);

    assert_eq!(std::fs::read_dir(home.path("")).unwrap().count(), 0);
    let folder = home.path("").display().to_string();
    wait_until("its processes to end", || {
        let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
        !processes.any(|process| {
            std::fs::read_to_string(process.path().join("environ")).is_ok_and(|text| text.contains(&folder))
        })
    });
}

#[test]
fn mariadb_partitions_are_a_timeline_and_more_are_created_from_it() {
    let this_year = jiff::Timestamp::now().strftime("%Y").to_string().parse::<u32>().unwrap();
    let range = |year: u32| format!("PARTITION p{year} VALUES LESS THAN ({})", year + 1);
    let source = Server::source().database(&format!(
        "CREATE TABLE im_message (id INT, create_time DATE, KEY (id)) PARTITION BY RANGE (YEAR(create_time)) ({})",
        [this_year - 2, this_year - 1, this_year].map(range).join(", ")
    ));
    let home = Home::default();
    connect(&home, &source, &source);
    home.apply(&archive_job("old-chat", "", "purge = true"));
    let mut console = Terminal::console(&home, &[]);
    console
        .press("4")
        .sees("chat")
        .press(ENTER)
        .sees("im_message")
        .press(&format!("/{}.", source.name))
        .press(ENTER)
        .sees(&format!("/ {}.", source.name))
        .press("p")
        .sees("1 year each")
        .sees("due")
        .sees("live");
    console.press("c").sees("ahead").press(CLEAR).press("1y").press(SUBMIT).sees("ADD PARTITION").press("y");
    console.sees(&format!("p{}", this_year + 1)).sees("future");
}
