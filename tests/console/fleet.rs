//! Groups, inventories, and finding a row.

use crate::support::{Home, Server};
use crate::terminal::{ENTER, ESC, SUBMIT, TAB, Terminal, UP};

#[test]
fn mariadb_a_group_is_defined_archived_mended_and_searched_by_keys() {
    let table = |shard: u32| {
        format!(
            "CREATE TABLE orders_{shard} (id INT PRIMARY KEY, made DATETIME, KEY (made));
             INSERT INTO orders_{shard} VALUES ({shard} + 10, '2020-01-01');"
        )
    };
    let (source, dest) = (Server::source().database(&[0, 1, 3].map(table).concat()), Server::dest().unborn_database());
    let home = Home::default();
    let entry = |name: &str, url: String| format!("[[connection]]\nname = '{name}'\nurl = '{url}'\n");
    std::fs::write(home.path("fleet.toml"), entry("shop", source.url()) + &entry("history", dest.url())).unwrap();

    let mut console = Terminal::console(&home, &[]);
    console.press("4i").sees("Sync an inventory").press("~/fleet.toml").press(SUBMIT).sees("Make 2 changes?");
    console.press("y").sees("made 2 changes").press(TAB).press("n").sees("New group");
    console.press(&["sales", "{0..3}", "shops", "", "{table}_{shard}", "", "history"].join(TAB)).press(SUBMIT);
    console.sees("there is none").press(&UP.repeat(4)).press("\x7f").press(SUBMIT).sees("sales saved, with 4 shards");
    console.sees("› sales").press("t").sees("✓ MariaDB").press(ESC).loses("✓ MariaDB").press(ENTER).sees("{table}_3");

    console.press("n").sees("New job");
    for (field, detail) in [("table", "on shard 0"), ("column", "indexed")] {
        console.go_to(field).press(ENTER).sees(detail).press(ENTER).loses("Choose the");
    }
    console
        .go_up_to("older than")
        .press("1y")
        .go_to("name")
        .press("old-orders")
        .press(SUBMIT)
        .sees("1 of the shards will fail")
        .press("y");
    console
        .sees("old-orders saved")
        .press("2")
        .sees("1 job")
        .press("t")
        .sees(" y  trigger")
        .press("y")
        .sees("triggered");
    home.wait_for_run("the first run", |run| !run["ended_at"].is_null());
    console.press("3").sees("S shards").press("S").sees("3 of 4 shards done, 1 failed").sees("there is no table");

    source.execute(&table(2));
    console.press("A").sees("1 shard on").sees(" y  trigger").press("y").sees("run 2 of old-orders triggered");
    assert_eq!(home.wait_for_run("the rerun", |run| run["id"] == 2 && run["status"] == "succeeded")["rows_moved"], 1);
    assert_eq!(home.runs()[0]["trigger"], "rerun");

    console
        .press("F")
        .sees("Find a row")
        .press("orders")
        .press(TAB)
        .press("12")
        .press(SUBMIT)
        .sees("8 tables searched");
    console.sees("2020-01-01").press("R").sees(" y  restore").press("y").sees("Run 3").sees("✓ succeeded");
    assert_eq!(source.rows("SELECT id FROM orders_2"), ["12"]);
    assert!(!String::from_utf8_lossy(&console.received).contains(crate::support::server::PASSWORD));
}
