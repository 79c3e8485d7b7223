//! A source that answers a delete before it is on disk loses no row.

use rustix::process::Signal;

use crate::scene::{Ends, Report, Scene, numbers};
use crate::support::{PrivateServer, Running, Server, wait_until};
use crate::{ALL, OLD, counts, dated};

fn flush_every(source: &PrivateServer, seconds: u32) {
    source.server.execute(&format!(
        "SET GLOBAL innodb_flush_log_at_trx_commit = 0, GLOBAL innodb_flush_log_at_timeout = {seconds}"
    ));
}

/// 50 old rows and 40 new ones, on disk.
fn scene(source: &PrivateServer, kind: &str) -> Scene {
    source.server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
    let ends = Ends(Some([source.server, Server::source()]));
    let mut scene = ends.scene(&dated(ends, 50));
    if kind.contains("files") {
        scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    }
    if kind.contains("keyless") {
        scene.source.execute("ALTER TABLE t DROP PRIMARY KEY, ADD INDEX (id)");
    }
    scene
}

fn until_all_are_deleted(scene: &Scene, verb: &str) -> Running {
    let run = scene.home.start(&scene.line(verb, &format!("{OLD} --batch-rows 10")));
    wait_until("every delete", || scene.source.count("t") == 40);
    run
}

fn add_twins(scene: &Scene) {
    scene.source.execute(&format!("INSERT INTO t SELECT n, concat('v', n), '2020-01-15' FROM {}", numbers(50)));
}

fn has_archived(scene: &Scene, rows: u32) {
    scene.home.run(&format!("verify {} --table t", scene.urls[1])).exits(0).says(&format!(" {rows} rows"));
}

#[test]
fn mariadb_source_that_forgets_a_delete_has_no_row_archived_twice() {
    let mut source = PrivateServer::start("mariadb", &[], &[]);
    for kind in ["keyed", "files", "purge"] {
        let scene = scene(&source, kind);
        let verb = if kind == "purge" { kind } else { "archive" };
        flush_every(&source, 60);
        let run = until_all_are_deleted(&scene, verb);
        source.restart();
        let outcome = run.finish().exits(0);
        assert_eq!(scene.source.count("t"), 40, "{kind}");

        flush_every(&source, 2);
        scene.home.run(&scene.line(verb, ALL)).exits(0).moved(40);
        source.restart();
        assert_eq!(scene.source.count("t"), 0, "{kind}");
        if kind != "purge" {
            outcome.moved(50);
            has_archived(&scene, 90);
            assert_eq!(scene.home.run("report --by table --json").exits(0).json()[0]["archived_rows"], 90, "{kind}");
        }
    }
}

fn twins_do_not_pass_for_an_undone_delete(server: &str) {
    let mut source = PrivateServer::start(server, &[], &[]);
    for (kind, restarts) in [("keyless", false), ("keyless files", false), ("keyless", true)] {
        let scene = scene(&source, kind);
        flush_every(&source, 60);
        let run = scene.held_at("deleted", "archive", OLD);
        scene.kill(run, "deleted");
        source.server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1, GLOBAL innodb_flush_log_at_timeout = 1");
        add_twins(&scene);
        if restarts {
            source.restart();
            scene.archive(OLD).says("in_doubt");
        }
        scene.archive(OLD).exits(0);
        assert_eq!(scene.source.count("t"), 40, "{kind}");
        has_archived(&scene, 100);
    }
}

#[test]
fn mariadb_twins_do_not_pass_for_an_undone_delete() {
    twins_do_not_pass_for_an_undone_delete("mariadb");
}

#[test]
fn mysql84_twins_do_not_pass_for_an_undone_delete() {
    twins_do_not_pass_for_an_undone_delete("mysql");
}

#[test]
fn mariadb_recovery_waits_for_the_flush() {
    let mut source = PrivateServer::start("mariadb", &[], &[]);
    for kind in ["keyed", "files"] {
        let scene = scene(&source, kind);
        flush_every(&source, 6);
        scene.crash_at("deleted", "archive", OLD);
        scene.archive(OLD).exits(0);
        source.restart();
        assert_eq!(scene.source.count("t"), 40, "{kind}");
    }
}

#[test]
fn mariadb_twins_that_come_with_a_restart_are_not_taken_for_the_rows() {
    let mut source = PrivateServer::start("mariadb", &[], &[]);
    for kind in ["keyless", "keyless files"] {
        let scene = scene(&source, kind);
        flush_every(&source, 60);
        let run = until_all_are_deleted(&scene, "archive");
        run.signal(Signal::STOP);
        source.server.execute("SET GLOBAL innodb_flush_log_at_trx_commit = 1");
        add_twins(&scene);
        source.restart();
        run.signal(Signal::CONT);
        run.finish().exits(3).says("in_doubt");
        scene.archive(OLD).exits(0);
        has_archived(&scene, 100);
    }
}

#[test]
fn mariadb_copy_is_kept_while_a_replica_may_have_the_delete() {
    let mut source = PrivateServer::start("mariadb", &["--log-bin=binlog", "--server-id=1"], &[]);
    for kind in ["files", "keyless", "keyless files"] {
        let scene = scene(&source, kind);
        flush_every(&source, 60);
        let run = until_all_are_deleted(&scene, "archive");
        source.restart();
        run.finish().exits(3).says("in_doubt");
        assert_eq!(scene.source.count("t"), 90, "{kind}");
        has_archived(&scene, 50);
        if kind == "files" {
            scene.archive(OLD).exits(0).moved(50);
            scene.restore(ALL).exits(0);
            assert_eq!(scene.source.count("t"), 90);
        }
    }
}

#[test]
fn mariadb_source_that_turns_lazy_in_mid_run_is_waited_for() {
    let mut source = PrivateServer::start("mariadb", &[], &[]);
    let scene = scene(&source, "keyed");
    let run = scene.held_at("verified", "archive", OLD);
    flush_every(&source, 60);
    scene.home.release("verified");
    wait_until("every delete", || scene.source.count("t") == 40);
    source.restart();
    run.finish().exits(0).moved(50);
    assert_eq!(counts(&scene), [40, 50]);
}
