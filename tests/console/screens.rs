//! A snapshot of each screen, small and large. `INSTA_UPDATE=always` accepts changed ones.

use std::time::Duration;

use crate::sample_home::{self, SHOWN_TIME};
use crate::support::Home;
use crate::support::home::BINARY;
use crate::terminal::{self, ENTER, LARGE, SMALL, TAB, Terminal};

/// A name, and the keys that lead to it, each with the text that shows that they have worked.
type Route<'a> = (&'a str, &'a [(&'a str, &'a str)]);

/// `STOWDECK_TEST_FRAMES` names a folder for the same frames with their colours, to look at with `cat`.
fn snapshot(home: &Home, routes: &[Route], everywhere: &str) {
    let temporary_file = regex_lite::Regex::new(r"  /\S{3,} *").unwrap();
    for ((name, route), size) in routes.iter().flat_map(|route| [(route, SMALL), (route, LARGE)]) {
        let mut command = terminal::command(home, BINARY, &[]);
        command.env("STOWDECK_SHOWN_TIME", SHOWN_TIME);
        let mut console = Terminal::start(command, size);
        console.sees(everywhere);
        for (keys, text) in *route {
            console.press(keys).sees(text).loses("Loading…");
        }
        console.loses("max 0 ").sees(if size == LARGE { "queued · Wed" } else { "" });
        while console.listen(Duration::from_millis(250)) {}
        let name = format!("{name}_{}x{}", size.0, size.1);
        if let Ok(folder) = std::env::var("STOWDECK_TEST_FRAMES") {
            std::fs::write(format!("{folder}/{name}.ansi"), console.screen().contents_formatted()).unwrap();
        }
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, temporary_file.replace_all(&console.text(), "  FILE "));
        });
    }
}

#[test]
fn the_screens_of_a_busy_home() {
    let home = Home::default();
    let _locks = sample_home::fill(&home);
    let (jobs, live_run) = (("2", "5 jobs"), (TAB, "› im-message"));
    let routes: &[Route] = &[
        ("dashboard", &[("", "ok of"), ("", "im-message")]),
        ("jobs", &[jobs]),
        ("job", &[jobs, ("j", "› im-message"), (ENTER, "Duration")]),
        ("editor", &[jobs, ("j", "› im-message"), ("e", "quietest")]),
        ("runs", &[("3", "the latest 200")]),
        ("run", &[live_run, (ENTER, "Rows a second")]),
        ("shards", &[live_run, ("S", "replica lag")]),
        ("kill", &[live_run, ("x", "Kill run")]),
        ("retune", &[live_run, ("u", "Change the limits of run")]),
        ("log", &[live_run, ("l", "reconnected"), ("/rows\r", "› 14:14")]),
        ("connections", &[("4", "history"), ("", "sales")]),
        ("group", &[("4", "sales"), ("\t\r", "{table}_03")]),
        ("alerts", &[("5", "backup failed"), (TAB, "› 08:42")]),
        ("audit", &[("6", "on-call")]),
        ("logs", &[("7", "reconnected")]),
        ("own_log", &[("7", "Logs of"), (TAB, "daemon 4242")]),
        ("hold", &[jobs, ("H", "Hold work")]),
        ("minimum_ages", &[("M", "create_time")]),
        ("help", &[jobs, ("?", "Here")]),
        ("palette", &[jobs, (":mess", "Job im-message")]),
    ];
    snapshot(&home, routes, "ALERTS STUCK");

    let mut hold =
        home.command("hold --reason 'spring sale' --tag chat --from 2096-03-07T12:00:00Z --until 2096-03-09T00:00:00Z");
    assert!(hold.env("SUDO_USER", "dba").output().unwrap().status.success());
    snapshot(&home, &[("holds", &[("H", "in force")])], "HOLD");
}

#[test]
fn the_screens_of_a_new_home() {
    let routes: &[Route] = &[("welcome", &[]), ("new_connection", &[(ENTER, "New connection")])];
    snapshot(&Home::default(), routes, "Welcome");
}

#[test]
fn the_screens_that_ask_a_database() {
    let home = Home::default();
    let table = "CREATE TABLE orders (id INTEGER PRIMARY KEY, buyer TEXT, total REAL, closed INTEGER);";
    let files = [
        (
            "shop",
            "INSERT INTO orders VALUES (7, '王芳', 19.5, 1); CREATE TABLE users (id INTEGER PRIMARY KEY, name TEXT)",
        ),
        ("vault", "INSERT INTO orders VALUES (7, '王芳', 91.5, 1)"),
    ];
    for (name, rows) in files {
        let file = home.path(&format!("{name}.db"));
        crate::support::execute_sqlite(&file, format!("{table} {rows}"));
        home.run(&format!("conn add {name} sqlite://{}", file.display())).exits(0);
    }
    home.apply(
        "[[job]]\nname = 'orders'\n\
         step = [{ kind = 'archive', source = 'shop', table = 'orders', where = 'closed = 1', dest = 'vault' }]",
    );
    home.run("run orders --wait").exits(3);
    let to_conflict = [("3", "o job  f by job"), (ENTER, "s lists them"), ("s", "enter compare"), (ENTER, "91.5")];
    let to_found =
        [("4", "vault"), (ENTER, "2 tables by"), ("F", "Find a row"), ("orders\t7\x13", "2 tables searched")];
    let routes: &[Route] = &[
        ("survey", &[("4", "vault"), (ENTER, "2 tables by")]),
        ("find", &to_found[..3]),
        ("found", &to_found),
        ("not_moved", &to_conflict[..3]),
        ("conflict", &to_conflict),
    ];
    snapshot(&home, routes, "1 Dashboard");
}
