use std::net::TcpListener;

use serde_json::Value;

use crate::support::{Database, Home, Server};

fn job(name: &str, step: &str) -> String {
    format!(
        "[[job]]\nname = '{name}'\n[[job.step]]\nkind = 'archive'\ntable = 'orders'\nwhere = 'closed = 1'\n{step}\n"
    )
}

fn connect(home: &Home, source: &Database, dest: &Database) {
    home.run(&format!("conn add shop {}", source.url())).exits(0);
    home.run(&format!("conn add history {}", dest.url())).exits(0);
}

/// Orders 1 to 50 of 100 are archived, with their items.
fn shop(more: &str) -> (Home, Database, Database) {
    let source = Server::source().database(
        "CREATE TABLE orders (id INT PRIMARY KEY, buyer VARCHAR(300), closed INT, KEY (buyer)) CHARSET utf8mb4;
         CREATE TABLE items (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id));
         INSERT INTO orders SELECT seq, CONCAT('o''王', seq % 50), seq <= 50 FROM seq_1_to_100;
         INSERT INTO items SELECT id + 1000, id FROM orders",
    );
    let (home, dest) = (Home::default(), Server::dest().unborn_database());
    connect(&home, &source, &dest);
    home.apply(&job("old", &format!("source = 'shop'\ndest = 'history'\nchild = ['items']\n{more}")));
    home.run("run old --wait").exits(0);
    (home, source, dest)
}

fn places(findings: &Value) -> Vec<String> {
    let place = |row: &Value| format!("{} {}", row["side"].as_str().unwrap(), row["key"].as_str().unwrap());
    findings["rows"].as_array().unwrap().iter().map(place).collect()
}

fn run_the_printed_restore(home: &Home, search: &str) {
    let printed = home.run(search).exits(0).out;
    let restore = printed.lines().find_map(|line| line.trim().strip_prefix("stowdeck ")).unwrap();
    home.run(&format!("{restore} --yes")).exits(0);
}

#[test]
fn mariadb_a_row_is_found_on_either_side_and_the_printed_command_restores_it() {
    let (home, source, _) = shop("");
    assert_eq!(places(&home.run("find orders 7 --json").exits(0).json()), ["dest id=7"]);
    assert_eq!(places(&home.run("find orders 70 --json").exits(0).json()), ["source id=70"]);
    assert_eq!(places(&home.run("find items order_id=7 --json").exits(0).json()), ["dest id=1007"]);
    home.run("find orders 700").exits(0).says("0 rows in the 2 tables searched");
    run_the_printed_restore(&home, "find orders 7");
    assert_eq!(source.rows("SELECT id FROM items WHERE id <= 1050"), ["1007"]);
}

#[test]
fn mariadb_a_column_is_searched_only_where_it_has_an_index() {
    let search = r#"find orders "buyer=o'王7" --json"#;
    let (home, ..) = shop("");
    assert_eq!(places(&home.run(search).exits(3).says(r#"dest_index = ["buyer"]"#).json()), ["source id=57"]);
    home.run("find orders closed=1").exits(1).says("no index that starts with (closed)");

    let (home, _, dest) = shop("dest_index = ['buyer']");
    assert_eq!(places(&home.run(search).exits(0).json()), ["source id=57", "dest id=7"]);
    home.run("run old --wait").exits(0);
    assert_eq!(dest.rows("SHOW INDEX FROM orders").len(), 2);
}

#[test]
fn mariadb_mistakes_are_named_and_values_stay_text() {
    let (home, ..) = shop("dest_index = ['buyer']");
    home.run("find ordres 7").exits(2).says("orders");
    home.run("find orders 7x").exits(1).says("takes a whole number");
    home.run("find orders buyr=x").exits(1).says("buyer");
    home.run(r#"find orders "buyer=x' OR '1'='1""#).exits(0).says("0 rows");
}

#[test]
fn mariadb_a_silent_server_costs_only_the_time_limit() {
    let ((home, ..), silent) = (shop(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let mute = format!("source = 'mysql://dba@{}/shop'\npurge = true", silent.local_addr().unwrap());
    home.apply(&job("a-mute-one", &mute));
    let findings = home.run("find orders 7 --time-limit 5s --json").exits(3).says("no answer within 5s").json();
    assert_eq!(places(&findings), ["dest id=7"]);
}

#[test]
fn mariadb_a_row_is_located_among_64_shards_that_share_an_archive() {
    let table = |shard| {
        format!(
            "CREATE TABLE orders_{shard:02} (id INT PRIMARY KEY, closed INT);
             INSERT INTO orders_{shard:02} VALUES (1, 1), ({shard} + 100, 1), ({shard} + 200, 0);"
        )
    };
    let source = Server::source().database(&(0..64).map(table).collect::<String>());
    let (home, dest) = (Home::default(), Server::dest().unborn_database());
    connect(&home, &source, &dest);
    home.run("group add shards --shards {00..63} --source shop --table {table}_{shard} --dest history --merge")
        .exits(0);
    home.apply(&job("old", "group = 'shards'"));
    home.run("run old --wait").exits(0);

    for (id, side) in [(141, "dest"), (241, "source")] {
        let findings = home.run(&format!("find orders {id} --time-limit 2min --json")).exits(0).json();
        assert_eq!(places(&findings), [format!("{side} id={id}")]);
        assert_eq!((findings["rows"][0]["shard"].as_str(), findings["searched"].as_u64()), (Some("41"), Some(128)));
    }
    run_the_printed_restore(&home, "find orders 141 --time-limit 2min");
    assert_eq!(source.rows("SELECT id FROM orders_41"), ["141", "241"]);
}
