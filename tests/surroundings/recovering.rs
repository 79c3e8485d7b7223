//! Recovery gives up a copy only where the move itself would have.

use std::process::Command;

use crate::changes::in_files;
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::Pair;
use crate::support::{PrivateServer, Server};
use crate::{ALL, OLD, dated};

const KINDS: [&str; 4] = ["keyed table", "keyless table", "keyed files", "keyless files"];

/// 20 old rows and 40 new ones.
fn scene(source: Server, kind: &str) -> Scene {
    let ends = Ends(Some([source, Server::dest()]));
    let scene = ends.scene(&dated(ends, 20));
    if kind.contains("keyless") {
        scene.source.execute("ALTER TABLE t DROP PRIMARY KEY, ADD INDEX (id)");
    }
    if kind.contains("files") { in_files(scene) } else { scene }
}

fn archived(scene: &Scene) -> usize {
    let exported = scene.home.run(&format!("export --dest {} --table t --format csv", scene.urls[1]));
    exported.out.lines().skip(1).count()
}

#[test]
fn mariadb_recovered_restore_waits_for_productions_replica() {
    let pair = Pair::start(&[]);
    for (kind, recoverer) in KINDS.into_iter().zip(["restore", "archive", "archive", "restore"]) {
        let scene = scene(pair.primary.server, kind);
        scene.archive(OLD).exits(0);
        pair.catch_up();
        let mut run = scene.held_at("journaled", "restore", ALL);
        pair.replica.server.execute("STOP SLAVE SQL_THREAD");
        scene.home.release("journaled");
        scene.waits_for(&mut run, "the source's replica");
        scene.home.hold("recovering");
        scene.kill(run, "recovering");

        scene.home.hold("recovering");
        let mut run =
            scene.home.start(&scene.line(recoverer, if recoverer == "restore" { ALL } else { "--where 1=0" }));
        crate::support::wait_until("the second run", || scene.home.runs().len() == 3);
        scene.waits_for(&mut run, "the source's replica");
        assert!(!scene.home.reached("recovering"), "{kind}");
        assert_eq!(archived(&scene), 20, "{kind}");
        pair.replica.server.execute("START SLAVE");
        scene.finish(run, "recovering");
        scene.restore(ALL).exits(0);
        assert_eq!((scene.source.count("t"), archived(&scene)), (60, 0), "{kind}");
    }
}

#[test]
fn mariadb_restore_that_is_cut_off_keeps_what_the_replica_lacks() {
    let pair = Pair::start(&[]);
    let scene = scene(pair.primary.server, "keyed files");
    scene.archive(OLD).exits(0);
    pair.catch_up();
    let mut run = scene.held_at("journaled", "restore", ALL);
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.home.release("journaled");
    scene.waits_for(&mut run, "the source's replica");
    scene.home.run("kill 2").exits(0);
    run.finish().exits(4).says("on both sides");
    scene.restore(&format!("{ALL} --max-time 1s")).exits(4);
    assert_eq!(archived(&scene), 20);
}

#[test]
fn mariadb_twin_on_the_replica_does_not_pass_for_a_restored_row() {
    let pair = Pair::start(&[]);
    let sql = "CREATE TABLE t (n INT, KEY (n)); INSERT INTO t VALUES (1)";
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(sql);
    scene.archive(ALL).exits(0);
    scene.source.execute("INSERT INTO t VALUES (1)");
    pair.catch_up();
    let mut run = scene.held_at("journaled", "restore", ALL);
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.home.release("journaled");
    scene.waits_for(&mut run, "the source's replica");
    pair.replica.server.execute("START SLAVE");
    run.finish().exits(0).moved(1);
}

#[test]
fn mariadb_recovered_restore_waits_for_productions_flush() {
    let mut source = PrivateServer::start("mariadb", &[], &[]);
    let scene = scene(source.server, "keyed files");
    scene.archive(OLD).exits(0);
    source.server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL innodb_flush_log_at_timeout = 6");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    scene.crash_at("committed", "restore", ALL);
    scene.restore(ALL).exits(0);
    source.restart();
    assert_eq!(scene.source.count("t"), 60);
}

#[test]
fn mariadb_conflict_is_not_resolved_for_a_row_that_productions_replica_lacks() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'other')");
    scene.archive("--where id=1 --max-lag 0").exits(3);
    let resolve = || scene.home.run(&format!("conflict resolve 2 id=1 --keep source --yes {}", scene.ends()));
    resolve().exits(1).says("a failover could lose the row");
    pair.replica.server.execute("START SLAVE");
    pair.catch_up();
    resolve().exits(0);
    assert_eq!(scene.dest.count("t"), 1);
}

#[test]
fn mariadb_journal_that_was_set_back_withdraws_no_only_copy() {
    for kind in KINDS {
        let scene = scene(Server::source(), kind);
        let (journals, snapshot) = (scene.home.root().join("journals"), scene.home.path("snapshot"));
        let run = scene.held_at("verified", "archive", OLD);
        assert!(Command::new("cp").arg("-a").args([&journals, &snapshot]).status().unwrap().success());
        scene.kill(scene.advance(run, "verified", "deleted"), "deleted");
        std::fs::remove_dir_all(&journals).unwrap();
        std::fs::rename(&snapshot, &journals).unwrap();
        scene.archive(OLD);
        assert_eq!((scene.source.count("t"), archived(&scene)), (40, 20), "{kind}");
    }
}

#[test]
fn mariadb_one_equal_row_does_not_pass_for_a_restored_batch() {
    let urgent_row = "INSERT INTO t VALUES (7, 'v7', '2020-01-15')";
    for kind in ["keyed table", "keyed files"] {
        for (stage, flags, rows) in [("inserted", "", 60), ("sending", "", 41), ("sending", "--spares", 60)] {
            let scene = scene(Server::source(), kind);
            scene.archive(OLD).exits(0);
            scene.crash_at(stage, "restore", ALL);
            scene.source.execute(urgent_row);
            scene.restore(ALL);
            scene.restore(&format!("{ALL} {flags}"));
            assert_eq!(scene.source.count("t"), rows, "{kind} at {stage}");
            assert!(archived(&scene) as u64 >= 60 - rows, "{kind} at {stage}");
        }
    }
}

#[test]
fn mariadb_twin_does_not_pass_for_a_row_whose_commit_was_never_sent() {
    let scene = Ends::mariadb().scene("CREATE TABLE t (n INT, KEY (n)); INSERT INTO t VALUES (1)");
    scene.archive(ALL).exits(0);
    scene.crash_at("inserted", "restore", ALL);
    scene.source.execute("INSERT INTO t VALUES (1)");
    scene.restore(ALL).exits(0);
    assert_eq!(scene.source.count("t"), 2);
}

#[test]
fn postgres_restore_waits_behind_a_lock_and_takes_no_new_row_for_its_batch() {
    let ends = Ends::postgres();
    let scene = in_files(ends.scene(&dated(ends, 20)));
    scene.archive(OLD).exits(0);
    let mut run = scene.held_at("journaled", "restore", ALL);
    let mut application = scene.source.database().session();
    application.rows("BEGIN; LOCK t IN SHARE MODE; INSERT INTO t VALUES (7, 'v7', '2020-01-15')");
    scene.home.release("journaled");
    scene.waits_for(&mut run, "lock");
    application.rows("COMMIT");
    run.finish().exits(0);
    assert_eq!(scene.source.count("t"), 60);
}
