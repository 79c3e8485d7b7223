//! From a server to its jobs, and changing many at once.

use crate::support::server::PASSWORD;
use crate::support::{Database, Home, Server};
use crate::terminal::{CLEAR, DOWN, ENTER, SUBMIT, TAB, Terminal};

/// Fifteen logs, each with an indexed date that is never set, then 25 smaller tables of which none can be archived.
fn shop() -> Database {
    let log = |nth: u32| {
        format!(
            "CREATE TABLE log_{nth:02} (id INT PRIMARY KEY, deleted_at DATETIME, body CHAR(200), created_at DATETIME NOT NULL, KEY (deleted_at), KEY (created_at));
             INSERT INTO log_{nth:02} SELECT seq, NULL, 'x', NOW() - INTERVAL 400 - seq DAY + INTERVAL 12 HOUR FROM seq_1_to_399; ANALYZE TABLE log_{nth:02};"
        )
    };
    let setting = |nth: u32| {
        format!(
            "CREATE TABLE setting_{nth:02} (id INT PRIMARY KEY, retired_on DATE); INSERT INTO setting_{nth:02} VALUES (1, NULL);"
        )
    };
    Server::source().database(&(1..=15).map(log).chain((1..=25).map(setting)).collect::<String>())
}

#[test]
fn mariadb_an_empty_home_gets_fifteen_right_jobs_in_under_sixty_keys() {
    let (home, source, dest) = (Home::default(), shop(), Server::dest().database(""));
    let (mut console, mut keys) = (Terminal::console(&home, &[]), 0);
    let mut press = |console: &mut Terminal, typed: &str, then: &str| {
        keys += typed.replace(DOWN, "↓").chars().count();
        console.press(typed).sees(then);
    };
    console.sees("› 1.");
    for (name, database) in [("shop", &source), ("vault", &dest)] {
        press(&mut console, ENTER, "New connection");
        press(&mut console, &[name, TAB].concat(), "› url");
        console.press(&format!("mysql://dba:{PASSWORD}@127.0.0.1:{}/{}", database.server.port, database.name));
        press(&mut console, SUBMIT, &format!("{name} saved: "));
    }
    console.sees("› 3.");
    press(&mut console, ENTER, "Which is the production server?");
    press(&mut console, ENTER, "40 tables by size");
    press(&mut console, &" ".repeat(16), "15 ticked");
    console.sees("retired_on is empty in every sampled row");
    press(&mut console, ENTER, "Jobs for 15 tables");
    press(&mut console, "70d", "70d");
    press(&mut console, SUBMIT, "Create 15 jobs?");
    console.sees("15 jobs: archive rows older than 70d from shop to vault").sees("created_at in 15 tables");
    press(&mut console, "y", "15 jobs created");
    assert!(keys < 60, "{keys}");

    let jobs = home.run("job list --json").json();
    let starts = std::collections::BTreeSet::from_iter(
        jobs.as_array().unwrap().iter().map(|job| job["schedule"].as_str().unwrap()),
    );
    assert_eq!(starts.len(), 15);
    for nth in 1..=15 {
        let job = home.run(&format!("job show archive-log_{nth:02} --json")).json();
        assert!(
            ("01:00".."05:00").contains(&&job["next_at"].as_str().unwrap()[11..16]) || std::env::var("TZ").is_ok(),
            "{job}"
        );
        home.run(&format!("run archive-log_{nth:02} --wait")).exits(0);
        let table = format!("log_{nth:02}");
        assert_eq!((source.count(&table), dest.count(&table)), (70, 329));
    }
}

fn with_events(home: &Home) {
    crate::support::execute_sqlite(
        &home.path("shop.db"),
        "CREATE TABLE events (id INTEGER PRIMARY KEY, closed_at DATETIME, at DATETIME); INSERT INTO events VALUES (1, NULL, '2020-01-01 00:00:00')".to_owned(),
    );
    for name in ["shop", "vault"] {
        home.run(&format!("conn add {name} sqlite://{}", home.path(&format!("{name}.db")).display())).exits(0);
    }
}

#[test]
fn an_empty_column_is_challenged_in_the_survey_and_in_the_form() {
    let home = Home::default();
    with_events(&home);
    let mut console = Terminal::console(&home, &[]);
    console
        .press("4")
        .sees("vault")
        .press(ENTER)
        .sees("1 table by size")
        .press("c")
        .sees("is empty in every sampled row");
    console
        .press("closed")
        .press(ENTER)
        .sees("may never move a row")
        .press("n")
        .loses("may never")
        .press("n")
        .sees("› older than");
    console
        .press("30d")
        .sees("column               at")
        .go_to("column")
        .press("closed")
        .sees("is empty in every")
        .press(ENTER);
    console.go_to("dest").press("vault").sees("sqlite://").press(ENTER).loses("Choose the");
    console.press(SUBMIT).sees("Save archive-events?").sees("closed_at is NULL or zero").sees("save anyway");
}

#[test]
fn a_purge_is_one_of_two_sentences_and_has_no_dest() {
    let home = Home::default();
    with_events(&home);
    let mut console = Terminal::console(&home, &[]);
    console.press("4").sees("vault").press(ENTER).sees("1 table by size").press("n").sees("› older than").press("30d");
    console
        .sees("column               at")
        .go_to("dest")
        .press("vault")
        .sees("sqlite://")
        .press(ENTER)
        .loses("Choose the");
    console.go_up_to("old rows").press(" ").sees("(•) Delete them for good").loses("vault");
    console.press(SUBMIT).sees("Type events").press("events\r").sees("purge-events saved");
    assert!(!home.run("job export").says("purge = true").says("column = \"at\"").out.contains("dest"));
}

#[test]
fn marked_jobs_change_together_after_a_summary_and_one_is_renamed() {
    let home = Home::default();
    with_events(&home);
    let job = |nth: u32| {
        let table = if nth == 7 { "gone" } else { "events" };
        format!(
            "[[job]]\nname = 'job-{nth:02}'\nretries = {nth}\nstep = [{{ kind = 'archive', source = 'shop', table = '{table}', column = 'at', older_than = '30d', dest = 'vault' }}]\n"
        )
    };
    home.apply(&(1..=20).map(job).collect::<String>());
    let mut console = Terminal::console(&home, &[]);
    console
        .press("2")
        .sees("20 jobs")
        .press("a")
        .sees("20 marked")
        .press("e")
        .sees("Edit 20 jobs")
        .press("45d")
        .press(SUBMIT);
    console
        .sees("older than  30d → 45d")
        .sees("20 jobs: archive rows older than 45d from shop to vault")
        .sees("job-07: ");
    assert!(!console.text().contains("more ↓") && !console.text().contains("↓ "), "{}", console.text());
    console.sees("save anyway").press("y").sees("20 jobs changed");
    let exported = home.run("job export").out;
    assert_eq!((exported.matches("45d").count(), exported.matches("retries = 19").count()), (20, 1));

    console.press("a").loses("marked").press("N").sees("Rename job-01").press("job-02").press(SUBMIT).sees("is taken");
    console.press(CLEAR).press("first").press(SUBMIT).sees("job-01 is now first");
    home.run("job show first").exits(0);
}
