//! Syncing connections and groups from a file or a command.

use serde_json::json;

use crate::desk::text;
use crate::support::server::PASSWORD;
use crate::support::{Home, Server};

const FLEET: &str = r#"
[credentials.prod]
user = "archiver"
password = "hunter2-shared"

[[connection]]
name = "db{000..299}"
url = "mysql://127.0.0.1:{1..3}/shop_{000..299}"
credentials = "prod"

[[group]]
name = "shop"

[[group.range]]
shards = "{000..299}"
source = "db{shard}"
"#;

fn changes(home: &Home, options: &str) -> Vec<String> {
    let line = |change: &serde_json::Value| format!("{} {}", text(&change["action"]), text(&change["name"]));
    home.list(&format!("inventory sync fleet.toml {options}")).iter().map(line).collect()
}

#[test]
fn a_sync_previews_asks_and_then_changes_nothing_more() {
    let home = Home::default();
    home.write("fleet.toml", format!("\u{feff}{}", FLEET.replace('\n', "\r\n")));
    assert_eq!(changes(&home, "--dry-run").len(), 301);
    home.run("inventory sync fleet.toml").exits(1).says("pass --yes");
    assert!(home.list("conn list").is_empty());
    home.run("inventory sync fleet.toml --yes").exits(0).says("301 changes made");
    assert_eq!(home.list("conn list")[150]["url"], "mysql://archiver@127.0.0.1:2/shop_150");
    assert!(changes(&home, "").is_empty());
    home.write("fleet.toml", home.run("inventory export").exits(0).out);
    assert!(changes(&home, "--prune").is_empty());
    home.never_shows("hunter2");
}

#[test]
fn shared_credentials_reach_every_kind_of_server() {
    let home = Home::default();
    let shared = "[credentials.prod]\nuser = 'archiver'\noptions = { sslmode = 'verify-full' }\n";
    home.write(
        "fleet.toml",
        format!("{shared}[[connection]]\nname = 'pg'\nurl = 'postgres://127.0.0.1:1/shop'\ncredentials = 'prod'"),
    );
    home.run("inventory sync fleet.toml --yes").exits(0);
    assert_eq!(home.list("conn list")[0]["url"], "postgres://archiver@127.0.0.1:1/shop?sslmode=verify-full");
    home.write("fleet.toml", "[[group]]\nname = 'g'\n[[group.range]]\nshards = '{0..0}'\nsource = 'pg'");
    // The file has no connection, so none is tested.
    home.run("inventory sync fleet.toml --yes --test").exits(0);
}

#[test]
fn a_reader_that_has_left_does_not_stop_a_sync() {
    let home = Home::default();
    home.write("fleet.toml", FLEET);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert!(home.command("inventory sync fleet.toml --yes").stdout(writer).output().unwrap().status.success());
    assert_eq!(home.list("conn list").len(), 300);
}

#[test]
fn pruning_takes_only_what_an_inventory_brought_and_nothing_uses() {
    let home = Home::default();
    let connection = |name: &str| format!("[[connection]]\nname = '{name}'\nurl = 'sqlite:///{name}.db'\n");
    home.write("fleet.toml", ["a", "b", "c"].map(connection).concat());
    changes(&home, "--yes");
    home.run("conn add own sqlite://own.db").exits(0);
    home.apply("[[job]]\nname = 'j'\n[[job.step]]\nkind = 'sql'\nconnection = 'b'\nsql = 'SELECT 1'");
    home.write("fleet.toml", connection("a").replace("a.db", "moved.db"));
    assert_eq!(changes(&home, "--yes"), ["change a", "keep b", "keep c"]);
    assert_eq!(changes(&home, "--prune --yes"), ["keep b", "remove c"]);
    assert_eq!(home.list("conn list").iter().map(|one| text(&one["name"])).collect::<Vec<_>>(), ["a", "b", "own"]);
    home.run("audit").says("remove connection");
}

#[test]
fn a_bad_inventory_changes_nothing_and_names_the_cause() {
    let home = Home::default();
    for (from, to, cause) in [
        ("credentials = ", "credential = ", "fleet.toml:9: unknown field `credential`"),
        ("= \"prod\"", "= \"prd\"", "did you mean \"prod\"?"),
        ("{1..3}", "{1..7}", "7 values cannot be spread evenly over 300"),
        ("db{shard}", "bd{shard}", "needs the connection \"bd000\""),
        ("\"hunter2-shared\"", "80417252", "fleet.toml:4: a value has the wrong type"),
        ("user = ", "password_env = ", "more than one source"),
        (FLEET, "", "has no connection and no group"),
    ] {
        home.write("fleet.toml", FLEET.replacen(from, to, 1));
        let refused = home.run("inventory sync fleet.toml --yes").exits(2).says(cause);
        assert!(!refused.err.contains("hunter2") && !refused.err.contains("80417252"), "{}", refused.err);
    }
    home.write("fleet.toml", FLEET);
    home.run("inventory sync --command 'cat fleet.toml; exit 7' --yes").exits(1).says("the command failed");
    assert!(home.list("conn list").is_empty());
}

#[test]
fn a_services_json_is_synced_and_tested_with_one_call_for_a_shared_password_on_mariadb() {
    let (home, database) = (Home::default(), Server::source().database(""));
    let url = format!("mysql://127.0.0.1:{}/{}", database.server.port, database.name);
    home.write("vault", PASSWORD);
    let inventory = json!({
        "credentials": { "prod": { "user": "dba", "password_command": "echo asked >> calls; cat vault" } },
        "connections": [
            { "name": "db{01..20}", "url": url, "credentials": "prod" },
            { "name": "odd", "url": url, "credentials": "prod", "password_env": "NO_SUCH_VARIABLE" },
        ],
    });
    home.write("fleet.json", inventory.to_string());
    let synced = home.run("inventory sync --command 'cat fleet.json' --yes --test").exits(1);
    synced.says("db20: ok, MariaDB").says("NO_SUCH_VARIABLE is not set").says("20 of 21 connections work");
    assert_eq!(home.read("calls"), "asked\n");
}
