//! A home moves into a shared store.

use std::fs;
use std::process::Command;

use ring::digest::{SHA256, digest};

use crate::desk::{UNTIL_GO, job, sqlite, text};
use crate::site::{Link, store};
use crate::support::{Home, Server, SharedStore, wait_until};

/// The home of `tests/releases`, whose run 2 archived two rows, and whose run 3 was killed in mid-batch.
fn released_home() -> Home {
    let home = Home::alone();
    let folder = home.path("").canonicalize().unwrap().display().to_string();
    assert!(Command::new("cp").args(["-r", "tests/releases/home-1/.", &folder]).status().unwrap().success());
    let short = |text: String| hex::encode(&digest(&SHA256, text.as_bytes()).as_ref()[..12]);
    let [then, now] = ["/srv/jump", &folder]
        .map(|at| format!("home/journals/{}.journal", short(short(format!("{at}/source.db\nmain.t")))));
    fs::rename(home.path(&then), home.path(&now)).unwrap();
    home.in_store(&format!("UPDATE connections SET body = replace(body, '/srv/jump', '{folder}')"));
    home
}

#[test]
fn the_first_releases_home_joins_with_its_jobs_runs_output_and_journal() {
    let (store, home) = (store(), released_home());
    let lists = ["conn list", "hold list", "min-age list", "exempt list", "alert channels", "group list", "settings"];
    let shown = |home: &Home| lists.map(|list| home.run(&format!("{list} --json")).exits(0).out);
    let (mut runs, jobs, before) = (home.runs(), home.list("job list"), shown(&home));
    home.run(&store.line_to_join("old --dry-run")).exits(0).says("3 runs").says("main.t");
    assert!(store.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'public'").is_empty());
    home.run(&store.line_to_join("old")).exits(0);
    assert!(!home.root().join("store.db").exists());

    let other = store.host("new");
    runs.iter_mut().for_each(|run| run["host"] = "old".into());
    assert_eq!((other.runs(), other.list("job list"), shown(&other)), (runs, jobs, before));
    other.run("logs 1").exits(0).says("no space");
    other.run("job export").says(r#"run_on = ["old"]"#);
    assert_eq!(other.host("old")["pins"][0]["run"], 3);

    // Without the journal, the copy of row 3 would now be a conflict.
    sqlite(&home.path("source.db"), "UPDATE t SET v = 'changed' WHERE id = 3");
    let run = home.run("run 旧消息 --wait --json").exits(0).json();
    assert_eq!((&run["id"], &run["rows_moved"]), (&4.into(), &2.into()));
    assert!(other.host("old")["pins"][0].is_null());
    assert_eq!(other.run("restore --run 2 --yes --json").exits(0).json()["rows_moved"], 2);
    home.run("alert test sms").exits(0);
}

#[test]
fn a_second_homes_runs_are_numbered_on_and_can_still_be_undone() {
    let (store, home) = (store(), Home::alone());
    let first = store.host("first");
    first.apply(&job("same", "", "echo from the first"));
    first.run("run same --wait").exits(0);
    let source = Server::postgres()[0].database("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)");
    home.run(&format!("conn add shop {}", source.url())).exits(0);
    home.run(&format!(
        "archive --source shop --dest file://{} --table t --where id=1 --yes",
        home.path("cold").display()
    ))
    .exits(0);
    home.apply(&job("same", "", UNTIL_GO));
    home.run("hold --reason kept --connection shop --for 2h").exits(0);

    let (daemon, join) = (home.daemon(), store.line_to_join("second"));
    home.run(&join).exits(1).says("daemon --stop");
    drop(daemon);
    let run = home.trigger("same");
    home.run(&join).exits(1).says("run 2 is still");
    home.run(&format!("kill {run}")).exits(0);
    home.run(&join).exits(1).says("already has the job same");
    home.run("job rm same").exits(0);
    home.run(&store.line_to_join("first")).exits(1).says("another host is named first");
    assert_eq!(home.runs().len(), 2);
    let hold = home.list("hold list");
    home.run(&join).exits(0).says("grow by 1");

    assert_eq!(
        Vec::from_iter(first.runs().iter().map(|run| text(&run["host"]).to_owned())),
        ["second", "second", "first"]
    );
    home.run("logs 1").says("from the first");
    first.run("logs 2").says("archive t");
    assert_eq!(first.list("hold list"), hold);
    home.run("hold lift").exits(0);
    assert_eq!(home.run("restore --run 2 --yes --json").exits(0).json()["rows_moved"], 1);
    released_home().run(&store.line_to_join("third")).exits(1).says("run it again so that it recovers");
}

#[test]
fn a_join_that_was_cut_short_lets_nothing_fire_until_it_is_repeated() {
    let (store, home) = (store(), Home::alone());
    let (_first, link) = (store.host("first"), Link::to(&store));
    home.apply(&job("mine", "", "echo said"));
    home.run("run mine --wait").exits(0);
    let mut turn = store.session("dba");
    turn.rows("BEGIN; SELECT take_turn()");
    let line = format!("join {} --name second", store.url("dba", link.0.port));
    let joining = home.start(&line);
    wait_until("the copy", || home.root().join("host.json").exists());
    link.cut();
    joining.finish().exits(1);
    home.run("run mine").exits(1).says("has not finished joining");
    turn.rows("ROLLBACK");
    link.mend();
    home.run(&line).exits(0);
    home.run("logs 1").exits(0).says("said");

    home.run(&store.line_to_join("second --tag east --slots 3")).exits(0);
    link.cut();
    assert_eq!((&home.host("second")["tags"][0], &home.host("second")["slots"]), (&"east".into(), &3.into()));
    home.run(&store.line_to_join("other")).exits(2).says("keeps that name");
    home.never_shows("test-secret");
}

#[test]
fn only_an_empty_postgresql_database_becomes_a_store() {
    let (used, home) = (store(), Home::alone());
    used.rows("CREATE TABLE orders (id int)");
    home.run(&used.line_to_join("a")).exits(1).says("other tables, such as orders");
    home.run("join mysql://dba@127.0.0.1:1/x --name a").exits(2).says("PostgreSQL");
    home.run("hosts").exits(2).says("has joined no shared store");
    let joined = Home::default();
    joined.run(&SharedStore::on(used.server, 30).line_to_join("only")).exits(1).says("has joined another store");
}
