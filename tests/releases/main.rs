//! What a release stored opens whole in every later one. A fixture is never edited: a new format adds another.
//!
//! `home-1` was written in `/srv/jump`, and `shown` has what its release printed of it. Run 2 archived rows 1 and 2,
//! and run 3 was killed once it had copied rows 3 and 4.

#[path = "../support/mod.rs"]
pub mod support;

use std::fs;
use std::process::Command;

use ring::digest::{SHA256, digest};
use serde_json::Value;

use support::{Home, execute_sqlite};

const WRITTEN_IN: &str = "/srv/jump";

/// A journal is named after its source, and a SQLite source is known by its path.
fn journal_of_format_1(folder: &str) -> String {
    let short = |text: String| hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..12]);
    format!("home/journals/{}.journal", short(short(format!("{folder}/source.db\nmain.t"))))
}

/// The fixture, as if it had been written where it now is.
fn first_home() -> (Home, String) {
    let home = Home::default();
    let folder = home.path("").canonicalize().unwrap().display().to_string();
    assert!(Command::new("cp").args(["-r", "tests/releases/home-1/.", &folder]).status().unwrap().success());
    fs::rename(home.path(&journal_of_format_1(WRITTEN_IN)), home.path(&journal_of_format_1(&folder))).unwrap();
    let sql = format!("UPDATE connections SET body = replace(body, '{WRITTEN_IN}', '{folder}')");
    execute_sqlite(&home.root().join("store.db"), sql);
    (home, folder)
}

/// A later release may add fields.
fn still_holds(then: &Value, now: &Value) -> bool {
    match (then, now) {
        (Value::Object(then), Value::Object(now)) => {
            then.iter().all(|(key, value)| now.get(key).is_some_and(|now| still_holds(value, now)))
        }
        (Value::Array(then), Value::Array(now)) => {
            then.len() == now.len() && then.iter().zip(now).all(|(then, now)| still_holds(then, now))
        }
        _ => then == now,
    }
}

#[test]
fn the_first_home_shows_all_that_it_held() {
    let (home, folder) = first_home();
    let files: Vec<_> = fs::read_dir(home.path("shown")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(files.len(), 9);
    for file in files {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let command = name.rsplit_once('-').map_or(name.to_owned(), |(noun, verb)| format!("{noun} {verb}"));
        let then = fs::read_to_string(&file).unwrap();
        let [then, now]: [Value; 2] = if file.extension().unwrap() == "json" {
            [serde_json::from_str(&then).unwrap(), home.run(&format!("{command} --json")).exits(0).json()]
        } else {
            [then.replace(WRITTEN_IN, &folder), home.run(&command).exits(0).out]
                .map(|text| toml::from_str(&text).unwrap())
        };
        assert!(still_holds(&then, &now), "{command} gave {now:#}");
    }
    home.run("logs 1").exits(0).says("no space");
    home.run("alert test sms").exits(0);
}

#[test]
fn the_first_homes_journal_recovers_and_its_run_can_be_restored() {
    let (home, _) = first_home();
    // Without the journal, the copy of row 3 would now be a conflict.
    execute_sqlite(&home.path("source.db"), "UPDATE t SET v = 'changed' WHERE id = 3".to_owned());
    assert_eq!(home.run("run 旧消息 --wait --json").exits(0).json()["rows_moved"], 2);
    assert_eq!(home.run("restore --run 2 --yes --json").exits(0).json()["rows_moved"], 2);
    for (id, value) in [(2, "中"), (3, "changed")] {
        home.run(&format!("find t {id}")).exits(0).says(value);
    }
}
