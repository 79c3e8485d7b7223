//! A replica's earlier rows, whose delete it has yet to apply, do not pass for a batch.

use crate::ALL;
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{PrivateServer, Server};

const UNTHROTTLED: &str = "--max-lag 0";

fn waits_for_replica(pair: &Pair, scene: &Scene, verb: &str, flags: &str, reason: &str) {
    let mut run = scene.home.start(&scene.line(verb, &format!("{flags} {UNTHROTTLED}")));
    scene.waits_for(&mut run, reason);
    pair.replica.server.execute("START SLAVE");
    run.finish().exits(0).moved(2);
}

#[test]
fn mariadb_restore_waits_for_the_archives_delete() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.archive(&format!("{DUE} {UNTHROTTLED}")).exits(0);
    waits_for_replica(&pair, &scene, "restore", ALL, "still has rows of the batch");
}

#[test]
fn mariadb_restore_waits_for_a_replica_that_is_only_now_getting_the_first_insert() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    scene.source.execute("DELETE FROM t");
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b')");
    let inserted = scene.source.rows("SELECT @@gtid_binlog_pos").remove(0);
    scene.archive(&format!("{DUE} {UNTHROTTLED}")).exits(0);
    let mut run = scene.held_at("journaled", "restore", &format!("{ALL} {UNTHROTTLED}"));
    pair.replica.server.execute(&format!(
        "STOP SLAVE; START SLAVE UNTIL master_gtid_pos = '{inserted}'; DO MASTER_GTID_WAIT('{inserted}')"
    ));
    scene.home.release("journaled");
    scene.waits_for(&mut run, "does not have the batch yet");
    pair.replica.server.execute("STOP SLAVE; START SLAVE");
    run.finish().exits(0).moved(2);
}

#[test]
fn mariadb_archive_waits_for_a_restores_delete_where_the_replica_gets_no_stamp() {
    let pair = Pair::start(&["--replicate-wild-ignore-table=%.\\_%"]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.restore(ALL).exits(0);
    waits_for_replica(&pair, &scene, "archive", DUE, "still has rows of the batch");
}

#[test]
fn mysql84_restore_waits_for_a_replica_that_is_only_now_getting_the_first_insert() {
    let [primary, replica] = [(); 2].map(|()| PrivateServer::start("mysql", &["--log-bin=log"], &[]));
    replica.server.execute(&format!(
        "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {}, source_user = 'dba',
         source_password = '{PASSWORD}', get_source_public_key = 1; START REPLICA",
        primary.server.port
    ));
    let scene = Ends(Some([primary.server, Server::mysql84()])).scene(THREE_ROWS);
    let place_after = |sql: &str| {
        scene.source.execute(sql);
        let status = scene.source.rows("SHOW BINARY LOG STATUS").remove(0);
        [0, 1].map(|column| status.split('|').nth(column).unwrap().to_owned())
    };
    let [file, emptied] = place_after("DELETE FROM t");
    replica.server.execute(&format!("DO SOURCE_POS_WAIT('{file}', {emptied}); STOP REPLICA SQL_THREAD"));
    let [file, inserted] = place_after("INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b')");
    scene.archive(&format!("{DUE} {UNTHROTTLED}")).exits(0);
    let mut run = scene.held_at("journaled", "restore", &format!("{ALL} {UNTHROTTLED}"));
    replica.server.execute(&format!(
        "START REPLICA SQL_THREAD UNTIL source_log_file = '{file}', source_log_pos = {inserted};
         DO SOURCE_POS_WAIT('{file}', {inserted})"
    ));
    scene.home.release("journaled");
    scene.waits_for(&mut run, "does not have the batch yet");
    replica.server.execute("STOP REPLICA; START REPLICA");
    run.finish().exits(0).moved(2);
}

#[test]
fn mariadb_promoted_dest_has_no_copy_that_its_stopped_channel_could_delete() {
    let mut pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    pair.replica.server.execute("STOP SLAVE");
    scene.restore("--where id=1").exits(0).moved(1);
    scene.urls[1] = pair.mirror(scene.dest.database()).url();
    pair.primary.kill();
    scene.archive(&format!("{DUE} --adopt")).exits(3).says("may yet delete it").left(&["id=1 conflict"]);
    pair.replica.server.execute("RESET SLAVE ALL");
    scene.archive(DUE).exits(0).moved(1);
    pair.primary.restart();
}
