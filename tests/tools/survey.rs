//! `survey` on each kind of server.

use std::collections::HashMap;

use jiff::{Timestamp, ToSpan};
use serde_json::{Value, json};

use crate::support::{Database, Home, Server};

const ROWS: i64 = 400;

/// Row `n` of each table is `ROWS - n` days old.
fn shop(server: Server) -> Database {
    let at = |id: i64| Timestamp::now() - ((ROWS - id) * 24 + 12).hours();
    let date = |id: i64| at(id).strftime("'%Y-%m-%d %H:%M:%S'").to_string();
    let time = if server.is_postgres() { "TIMESTAMP" } else { "DATETIME" };
    let table = |name: &str, columns: &str, row: &dyn Fn(i64) -> String| {
        let rows = Vec::from_iter((1..=ROWS).map(|id| format!("({id}, {})", row(id)))).join(",");
        let analyse = if server.is_postgres() { "ANALYZE" } else { "ANALYZE TABLE" };
        format!(
            "CREATE TABLE {name} (id INT PRIMARY KEY, {columns}); INSERT INTO {name} VALUES {rows}; {analyse} {name};"
        )
    };
    let next_year = Timestamp::now().strftime("%Y").to_string().parse::<u32>().unwrap() + 1;
    let visits = match server.is_postgres() {
        true => format!(
            "PARTITION BY RANGE (seen); CREATE TABLE visits_a PARTITION OF visits FOR VALUES FROM ('2000-01-01') TO ('2020-01-01');
             CREATE TABLE visits_b PARTITION OF visits FOR VALUES FROM ('2020-01-01') TO ('{next_year}-12-01')"
        ),
        false => format!("PARTITION BY RANGE COLUMNS (seen) (PARTITION a VALUES LESS THAN ('2020-01-01'), PARTITION b VALUES LESS THAN ('{next_year}-12-01'))"),
    };
    server.database(&[
        table("customers", &format!("birth_date DATE, joined_at {time}"), &|id| format!("'1995-01-01', {}", date(id))),
        table("orders", &format!("customer INT, deleted_at {time}, updated_at {time}, created_at {time}, FOREIGN KEY (customer) REFERENCES customers (id)"), &|id| {
            format!("1 + {id} % 7, NULL, {0}, {0}", date(id))
        }),
        table("items", "parent INT, FOREIGN KEY (parent) REFERENCES orders (id)", &|id| id.to_string()),
        table("calls", "phone BIGINT, call_time BIGINT", &|id| format!("{}, {}", at(id).as_second(), at(id).as_millisecond())),
        table("notes", &format!("closed_at {time}, update_count INT"), &|id| format!("NULL, {id}")),
        "CREATE INDEX by_deletion ON orders (deleted_at); CREATE INDEX by_order ON items (parent); CREATE INDEX by_customer ON orders (customer);".to_owned(),
        format!("CREATE TABLE visits (id INT, seen {time}, PRIMARY KEY (id, seen)) {visits}; INSERT INTO visits VALUES (1, '2019-01-01'), (2, {})", date(ROWS)),
    ].concat())
}

fn proposes_the_right_jobs(source: Server, dest: Server) {
    let (home, source, dest) = (Home::default(), shop(source), dest.database(""));
    home.run(&format!("conn add shop {}", source.url())).exits(0);
    home.run(&format!("conn add vault {}", dest.url())).exits(0);
    let survey = || -> HashMap<String, Value> {
        let tables = home.run("--read-only survey shop --older-than 100d --json").exits(0).json();
        tables
            .as_array()
            .unwrap()
            .iter()
            .map(|table| (table["name"].as_str().unwrap().to_owned(), table.clone()))
            .collect()
    };
    let tables = survey();
    let columns =
        ["customers", "orders", "items", "calls", "notes", "visits"].map(|name| tables[name]["column"].as_str());
    assert_eq!(
        columns,
        [Some("joined_at"), Some("created_at"), None, Some("call_time"), None, Some("seen")],
        "{tables:#?}"
    );
    assert!((280..=320).contains(&tables["orders"]["old_rows"].as_u64().unwrap()), "{}", tables["orders"]);
    let growth =
        tables["calls"]["growth_bytes_per_month"].as_f64().unwrap() / tables["calls"]["bytes"].as_f64().unwrap();
    assert!((0.06..0.09).contains(&growth), "{growth}");
    assert_eq!(
        (&tables["customers"]["in_use_by"], &tables["customers"]["children"]),
        (&json!("orders"), &json!(["items", "orders"]))
    );
    assert_eq!((&tables["orders"]["in_use_by"], &tables["visits"]["partitions"]), (&Value::Null, &json!(2)));

    home.run("survey shop --older-than 100d --toml").exits(2).says("dest is missing");
    let jobs = home
        .run("survey shop --older-than 100d --dest vault --toml")
        .exits(0)
        .says("No new job for customers: old rows may be in use by orders");
    home.apply(&jobs.says("whole_partitions = true").says("with_children = true").out);
    assert_eq!(home.run("job list --json").json().as_array().unwrap().len(), 3);
    for name in ["orders", "calls", "visits"] {
        home.run(&format!("run archive-{name} --wait")).exits(0);
    }
    let counts = ["orders", "items", "calls", "visits"].map(|table| (source.count(table), dest.count(table)));
    assert_eq!((counts, source.count("customers")), ([(100, 300), (100, 300), (100, 300), (1, 1)], 400));
    assert_eq!(survey()["items"]["jobs"], json!(["archive-orders"]));
    home.run("survey shop --older-than 100d --dest vault --toml --table customers")
        .exits(0)
        .says("unreferenced = true");
    assert!(
        !home.run("survey vault --older-than 1d --purge --toml").exits(0).says("is an archive").out.contains("[[job]]")
    );
    home.run("archive --source shop --dest vault --table notes --column closed_at --older-than 1d --dry-run")
        .says("closed_at is NULL or zero");
}

#[test]
fn mariadb_proposes_the_right_jobs() {
    proposes_the_right_jobs(Server::source(), Server::dest());
}

#[test]
fn mysql84_proposes_the_right_jobs() {
    proposes_the_right_jobs(Server::mysql84(), Server::mysql84());
}

#[test]
fn postgres_proposes_the_right_jobs() {
    let [source, dest] = Server::postgres();
    proposes_the_right_jobs(source, dest);
}

#[test]
fn mariadb_reads_a_few_hundred_rows_of_a_large_table() {
    let source = Server::source().database(
        "CREATE TABLE t (id INT PRIMARY KEY, made DATETIME); INSERT INTO t SELECT seq, NOW() - INTERVAL seq HOUR FROM seq_1_to_100000;
         CREATE TABLE u (id CHAR(32) PRIMARY KEY, made DATETIME); INSERT INTO u SELECT MD5(id), made FROM t",
    );
    let read = || {
        let sql = format!(
            "SELECT sum(rows_read) FROM information_schema.table_statistics WHERE table_schema = '{}'",
            source.name
        );
        source.rows(&sql)[0].parse::<u64>().unwrap()
    };
    let before = read();
    Home::default().run(&format!("survey {}", source.url())).exits(0).says("no index: each run reads it all");
    assert!((200..=400).contains(&(read() - before)), "{}", read() - before);
}

/// Each schema has live rows that a job on its first table must not take.
fn proposes_no_job_that_takes_live_rows(server: Server) {
    let (rows, day, time) = match server.is_postgres() {
        true => ("generate_series(1, 300) seq", "* INTERVAL '1 day'", "TIMESTAMP"),
        false => ("seq_1_to_300", "DAY", "DATETIME"),
    };
    let ago = |days: &str| format!("NOW() - {}({days}) {day}", if server.is_postgres() { "" } else { "INTERVAL " });
    let (spread, today, long_ago) = (ago("300 - seq"), ago("0"), ago("400"));
    let dated = |name: &str, age: &str| {
        format!(
            "CREATE TABLE {name} (id INT PRIMARY KEY, created_at {time}); INSERT INTO {name} SELECT seq, {age} FROM {rows};"
        )
    };
    let child = |name: &str, parent: &str, rule: &str, values: &str| {
        format!(
            "CREATE TABLE {name} (id INT PRIMARY KEY, up INT, created_at {time}, FOREIGN KEY (up) REFERENCES {parent} (id) {rule});
             INSERT INTO {name} SELECT seq, {values} FROM {rows};"
        )
    };
    let source = server.database(&[
        dated("plans", &long_ago),
        child("plan_orders", "plans", "", &format!("seq, {spread}")),
        dated("customers", &spread),
        child("accounts", "customers", "", &format!("seq, {spread}")),
        child("payments", "accounts", "", &format!("1, {today}")),
        dated("posts", &spread),
        child("fees", "posts", "ON DELETE SET NULL", &format!("seq, {spread}")),
        dated("sales", &spread),
        child("invoices", "sales", "", &format!("seq, {spread}")),
        dated("countries", &long_ago),
        dated("schema_migrations", &spread),
        format!(
            "CREATE TABLE users (id CHAR(32) PRIMARY KEY, created_at {time}); INSERT INTO users SELECT MD5(CONCAT(seq)), {spread} FROM {rows};
             CREATE TABLE carts (id CHAR(32) PRIMARY KEY, up CHAR(32), created_at {time}, FOREIGN KEY (up) REFERENCES users (id));
             INSERT INTO carts SELECT id, id, {today} FROM users;
             CREATE TABLE spans (id INT PRIMARY KEY, cpu_time BIGINT, since DATE, created_at {time}); CREATE INDEX by_cpu ON spans (cpu_time); CREATE INDEX by_since ON spans (since);
             INSERT INTO spans SELECT seq, 700000000 + seq * 7919 % 900 * 1000000, {long_ago}, {today} FROM {rows};
             CREATE TABLE sessions (id INT PRIMARY KEY, created_at {time}, expires_at {time}); INSERT INTO sessions SELECT seq, {spread}, {} FROM {rows};",
            ago("-30")
        ),
    ].concat());
    let home = Home::default();
    home.run(&format!("conn add shop {}", source.url())).exits(0);
    home.apply("[[job]]\nname = 'own'\nstep = [{ kind = 'archive', source = 'shop', table = 'invoices', column = 'created_at', older_than = '7y', purge = true }]");
    let jobs = home.run("survey shop --older-than 90d --purge --toml").exits(0).out;
    home.apply(&jobs);
    for job in home.run("job list --json").json().as_array().unwrap() {
        home.run(&format!("run {} --wait", job["name"]));
    }
    for table in [
        "plans",
        "customers",
        "payments",
        "posts",
        "sales",
        "invoices",
        "countries",
        "schema_migrations",
        "users",
        "carts",
        "spans",
        "sessions",
    ] {
        assert_eq!(source.count(table), 300, "{table}\n{jobs}");
    }
    assert!((90..=91).contains(&source.count("plan_orders")), "{jobs}");
}

#[test]
fn mariadb_proposes_no_job_that_takes_live_rows() {
    proposes_no_job_that_takes_live_rows(Server::source());
}

#[test]
fn postgres_proposes_no_job_that_takes_live_rows() {
    proposes_no_job_that_takes_live_rows(Server::postgres()[0]);
}
