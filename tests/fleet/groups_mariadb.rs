//! Steps on a group.

use mysql::prelude::Queryable;
use rustix::process::Signal;
use serde_json::Value;

use crate::desk::{signal, text};
use crate::shop::{DUE, Shop};
use crate::support::{wait_for, wait_until};

fn running_on_each_server(shop: &Shop, run: i64) -> [usize; 2] {
    let shards = shop.home.list(&format!("shards {run} --status running"));
    let on = |port: u16| shards.iter().filter(|shard| text(&shard["server"]).ends_with(&format!(":{port}"))).count();
    shop.sources.each_ref().map(|source| on(source.server.port))
}

fn sockets_of(pid: u32) -> usize {
    let files = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    files.filter(|file| file.path().read_link().is_ok_and(|link| link.to_string_lossy().starts_with("socket:"))).count()
}

#[test]
fn a_group_of_256_tables_moves_in_one_run_and_its_broken_shard_in_a_rerun() {
    let shop = Shop::new(256, 3, "");
    let before = shop.production();
    shop.source_of(77).execute("RENAME TABLE orders_077 TO away");
    let mut run = shop.home.start(&format!("archive {DUE} --yes --json"));
    let mut most_sockets = 0;
    while run.child.try_wait().unwrap().is_none() {
        most_sockets = most_sockets.max(sockets_of(run.child.id()));
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let ended = run.finish().exits(1).says("1 of 256 shards failed").says("there is no table").json();
    assert_eq!((&ended["rows_moved"], &ended["progress"]["shards"]["succeeded"]), (&510.into(), &255.into()));
    // Two shards on each of two servers, a few connections for each, and the process's own signal sockets.
    assert!((3..=24).contains(&most_sockets), "{most_sockets}");
    let failed = shop.home.list("shards 1 --status failed");
    assert!(failed.len() == 1 && failed[0]["shard"] == "077" && text(&failed[0]["error"]).contains("orders_077"));

    shop.source_of(77).execute("RENAME TABLE away TO orders_077");
    shop.home.run("rerun 1 --wait").exits(0);
    assert_eq!(shop.results(2), ["077 succeeded 2"]);
    let staying: Vec<String> = before.iter().filter(|row| row.contains("|3|0|")).cloned().collect();
    assert_eq!(shop.production(), staying);
    let copies = (0..256).map(|shard| format!("SELECT {shard} AS shard, t.* FROM orders_{shard:03} t"));
    let copies = shop.archive.rows(&(copies.collect::<Vec<_>>().join(" UNION ALL ") + " ORDER BY shard, id"));
    assert_eq!(copies, before.into_iter().filter(|row| !staying.contains(row)).collect::<Vec<_>>());
    shop.home.run("rerun 2").exits(2).says("no shard that did not succeed");
}

#[test]
fn a_dry_run_sums_the_shards_and_folds_their_refusals() {
    let shop = Shop::new(8, 4, "");
    shop.sources[0].execute("DROP TABLE orders_001, orders_002");
    let shown = shop.home.run(&format!("archive {DUE} --dry-run")).exits(1);
    let shown = shown.says("8 shards on 2 servers").says("2 of the shards will fail").says("(likewise 002)");
    assert_eq!(shown.out.matches("COMMENT='stowdeck archive").count(), 1, "{}", shown.out);
    let plan = shop.home.run(&format!("archive {DUE} --shards '{{004..007}}' --dry-run --json")).exits(0).json();
    assert_eq!((plan["shards"].as_array().unwrap().len(), &plan["estimated_rows"]), (4, &16.into()));
    shop.home.run("archive --group shop --table ordres --where due=1 --dry-run").exits(1).says("refused");
    assert_eq!(shop.sources[1].count("orders_007"), 4);
}

#[test]
fn a_restore_brings_each_shards_rows_home() {
    for options in ["", "--merge"] {
        let shop = Shop::new(4, 4, options);
        let before = shop.production();
        shop.home.run("archive --group shop --table orders --where id=1 --yes").exits(0);
        shop.home.run(&format!("archive {DUE} --shards 000,003 --yes")).exits(0);
        if !options.is_empty() {
            assert_eq!(shop.archive.rows("SELECT v FROM orders WHERE id = 1 ORDER BY v"), ["0-1", "1-1", "2-1", "3-1"]);
        }
        assert_eq!(shop.home.run("restore --run 2 --yes --json").exits(0).json()["rows_moved"], 4);
        assert_eq!(shop.results(3), ["000 succeeded 2", "003 succeeded 2"]);
        shop.home.run("restore --group shop --table orders --where id=1 --yes").exits(0);
        assert_eq!(shop.production(), before);
    }
}

#[test]
fn children_follow_the_groups_pattern_into_a_merged_archive_and_back() {
    let shop = Shop::new(2, 2, "--merge");
    for shard in 0..2 {
        shop.source_of(shard).execute(&format!(
            "CREATE TABLE items_00{shard} (id INT PRIMARY KEY, o INT, KEY (o)); INSERT INTO items_00{shard} VALUES (7, 1), (8, 2)"
        ));
    }
    shop.home.run(&format!("archive {DUE} --child 'items(o)=orders(id)' --yes")).exits(0);
    assert_eq!(shop.archive.rows("SELECT id FROM items"), ["7", "7"]);
    shop.home.run("restore --run 1 --yes").exits(0);
    assert_eq!((shop.archive.count("items"), shop.sources[1].count("items_001")), (0, 2));
}

#[test]
fn shards_keep_to_the_limits_and_count_in_the_queue() {
    for (keys, expected) in [("", [2, 2]), ("per_server = 1", [1, 1]), ("parallel = 3", [2, 1])] {
        let shop = Shop::new(8, 2, "");
        shop.job(["", keys]);
        shop.sources[0].execute("CREATE TABLE other (id INT PRIMARY KEY)");
        shop.home.apply("[[job]]\nname = 'k'\n[[job.step]]\nkind = 'archive'\nsource = 'db0'\ntable = 'other'\nwhere = 'id = 0'\npurge = true");
        shop.home.hold("verified");
        let run = shop.home.trigger("j");
        wait_until("the shards", || {
            let running = running_on_each_server(&shop, run);
            assert!(running[0] <= expected[0] && running[1] <= expected[1], "{running:?}");
            running == expected
        });
        let other = shop.home.trigger("k");
        if expected[0] == 2 {
            assert!(text(&shop.home.reaches(other, "queued")["reason"]).ends_with("max_moves_per_server is 2"));
        }
        shop.home.release("verified");
        assert_eq!(shop.home.reaches(run, "succeeded")["rows_moved"], 8);
        shop.home.reaches(other, "succeeded");
    }
}

#[test]
fn a_retry_takes_only_the_shard_that_failed() {
    let shop = Shop::new(4, 2, "");
    shop.job(["retries = 50\nretry_delay = '300ms'", ""]);
    shop.sources[1].execute("RENAME TABLE orders_002 TO away");
    let run = shop.home.trigger("j");
    shop.home.once(run, "a retry", |run| run["steps"][0]["attempts"].as_u64() > Some(1));
    shop.sources[0].execute("INSERT INTO orders_000 VALUES (9, 1, 'late')");
    shop.sources[1].execute("RENAME TABLE away TO orders_002");
    assert_eq!(shop.home.reaches(run, "succeeded")["rows_moved"], 4);
    assert_eq!(shop.sources[0].count("orders_000 WHERE id = 9"), 1);
}

#[test]
fn pause_and_kill_reach_every_shard() {
    let shop = Shop::new(6, 500, "");
    shop.job(["", "batch_rows = 1\nsleep = '200ms'"]);
    let run = shop.home.trigger("j");
    shop.home.once(run, "rows", |run| run["rows_moved"].as_u64() > Some(4) && run["percent"].is_u64());
    shop.home.run(&format!("pause {run}")).exits(0);
    shop.home.reaches(run, "paused");
    wait_until("the shards to rest", || shop.home.list(&format!("shards {run} --status paused")).len() == 4);
    shop.home.run(&format!("kill {run}")).exits(0);
    let moved = shop.home.reaches(run, "killed")["rows_moved"].as_u64().unwrap();
    let statuses: Vec<Value> = shop.home.list("shards 1").iter().map(|shard| shard["status"].clone()).collect();
    assert_eq!(statuses, ["killed", "killed", "skipped", "killed", "killed", "skipped"]);
    assert_eq!(shop.production().len() as u64, 3000 - moved);
}

#[test]
fn a_time_limit_ends_the_whole_step() {
    let shop = Shop::new(8, 500, "");
    let ended = shop.home.run(&format!("archive {DUE} --batch-rows 1 --sleep 200ms --max-time 1s --yes --json"));
    assert_eq!(ended.exits(4).says("time limit").json()["status"], "stopped");
    assert_eq!(shop.home.list("shards 1 --status skipped").len(), 4);
}

#[test]
fn rows_that_a_lost_run_moved_are_known_by_their_shard() {
    let shop = Shop::new(2, 3, "--merge");
    let before = shop.production();
    shop.job(["", ""]);
    shop.home.hold("deleted");
    let run = shop.home.trigger("j");
    wait_until("both deletes", || shop.production().len() == 2);
    signal(&wait_for("the pid", || Some(shop.home.show(run)["pid"].clone()).filter(Value::is_u64)), Signal::KILL);
    shop.home.reaches(run, "lost");
    shop.home.release("deleted");
    // The server frees the dead run's locks when it sees its connections gone.
    for source in &shop.sources {
        let busy = format!("SELECT count(*) FROM information_schema.processlist WHERE db = '{}'", source.name);
        wait_until("its sessions to end", || source.server.connect().query_first(&busy).unwrap() == Some(0));
    }
    shop.home.run("run j --wait").exits(0);
    shop.home.run(&format!("restore --run {run} --yes")).exits(0);
    assert_eq!(shop.production(), before);
}

#[test]
fn a_conflict_is_settled_on_its_own_shard() {
    let shop = Shop::new(2, 2, "--merge");
    shop.home.run(&format!("archive {DUE} --yes")).exits(0);
    (0..2).for_each(|shard| {
        shop.source_of(shard).execute(&format!("INSERT INTO orders_00{shard} VALUES (1, 1, 'again')"))
    });
    shop.home.run(&format!("archive {DUE} --yes")).exits(3).says("2 of 2 shards could not move every row");
    shop.home.run("left 2").says("shard 001: ");
    shop.home.run("conflict show 2 id=1").exits(2).says("SHARD/id=1");
    shop.home.run("conflict resolve 2 001/id=1 --keep source --yes").exits(0).says("1-1");
    assert_eq!(shop.archive.rows("SELECT v FROM orders"), ["0-1"]);
}
