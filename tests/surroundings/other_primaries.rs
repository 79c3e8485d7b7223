//! A source that is one of several primaries deletes no row whose update it has yet to apply.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};

/// Each server follows the one before it, and the first, which is the source, follows the last.
struct Ring(Vec<PrivateServer>);

impl Ring {
    fn start(kind: &str, size: usize, options: &[&str]) -> Self {
        let options = [&["--log-bin=log", "--log-slave-updates", "--binlog-format=ROW"], options].concat();
        let servers: Vec<PrivateServer> = std::thread::scope(|scope| {
            let starting = Vec::from_iter((0..size).map(|_| scope.spawn(|| PrivateServer::start(kind, &options, &[]))));
            starting.into_iter().map(|one| one.join().unwrap()).collect()
        });
        for (ordinal, own) in servers.iter().enumerate() {
            let port = servers[(ordinal + size - 1) % size].server.port;
            let link = format!(
                "SOURCE_host = '127.0.0.1', SOURCE_port = {port}, SOURCE_user = 'dba', SOURCE_password = '{PASSWORD}'"
            );
            own.server.execute(&match kind {
                "mariadb" => format!("CHANGE MASTER TO {}; START REPLICA", link.replace("SOURCE", "master")),
                _ => format!("CHANGE REPLICATION SOURCE TO {link}, get_source_public_key = 1; START REPLICA"),
            });
        }
        Self(servers)
    }

    /// With the second server's side of its source.
    fn scene(&self, sql: &str) -> (Scene, Database) {
        let dest = if self.0[0].server.is_mariadb() { Server::dest() } else { Server::mysql84() };
        let scene = Ends(Some([self.0[0].server, dest])).scene(sql);
        for place in 1..self.0.len() {
            let mut session = self.side(&scene, place).server.connect();
            let sql = format!("SELECT 1 FROM {}.t", scene.source.database().name);
            wait_until("the table", || {
                mysql::prelude::Queryable::query_first::<u8, _>(&mut session, &sql).is_ok_and(|row| row.is_some())
            });
        }
        let other = self.side(&scene, 1);
        (scene, other)
    }

    fn side(&self, scene: &Scene, place: usize) -> Database {
        Database { server: self.0[place].server, ..scene.source.database().clone() }
    }
}

/// The server that follows the second applies nothing until the returned session ends.
fn stall(ring: &Ring, scene: &Scene, other: &Database) -> impl Sized + use<> {
    let taker = ring.side(scene, 2 % ring.0.len());
    other.execute("CREATE TABLE gate (n INT PRIMARY KEY)");
    wait_until("the gate", || taker.session().try_rows("SELECT 1 FROM gate").is_ok());
    let mut reader = taker.session();
    reader.rows("LOCK TABLES gate READ");
    other.execute("INSERT INTO gate VALUES (1)");
    reader
}

fn an_update_on_its_way_is_waited_for(ring: &Ring) {
    let (scene, other) = ring.scene(THREE_ROWS);
    let stalled = stall(ring, &scene, &other);
    other.execute("UPDATE t SET due = 0, v = 'reopened' WHERE id = 1");
    let mut run = scene.home.start(&scene.line("archive", &format!("{DUE} --max-lag 0")));
    scene.waits_for(&mut run, "has yet to apply changes made on");
    assert_eq!(scene.source.count("t"), 3);
    drop(stalled);
    run.finish().exits(0).moved(1);
    scene.holds("1|0|reopened 3|0|c", "2|1|b");
}

fn a_halted_channel_is_refused_until_it_runs(ring: &Ring) {
    let (scene, other) = ring.scene(THREE_ROWS);
    scene.source.execute("STOP REPLICA SQL_THREAD");
    other.execute("UPDATE t SET v = 'corrected' WHERE id = 1");
    scene.refuses(DUE, "another primary, since its SQL thread is stopped");
    scene.source.execute("STOP REPLICA");
    scene.refuses(DUE, "another primary, since replication is stopped");
    scene.source.execute("START REPLICA");
    wait_until("the update", || scene.source.count("t WHERE v = 'corrected'") == 1);
    // A new log starts with events that no replica applies.
    other.execute("FLUSH BINARY LOGS");
    scene.archive(&format!("{DUE} --batch-rows 1")).exits(0).moved(2);
    scene.holds("3|0|c", "1|1|corrected 2|1|b");
}

fn a_read_only_primary_needs_no_channel(ring: &Ring) {
    let (scene, other) = ring.scene(THREE_ROWS);
    scene.source.execute("STOP REPLICA");
    other.execute("ANALYZE TABLE t; SET GLOBAL read_only = 1");
    scene.archive(DUE).exits(0).moved(2);
    other.execute("SET GLOBAL read_only = 0");
    scene.source.execute("START REPLICA");
}

fn a_partition_waits_too(ring: &Ring) {
    let (scene, other) = ring.scene(
        "CREATE TABLE t (id INT, made DATE, v INT, PRIMARY KEY (id, made)) PARTITION BY RANGE COLUMNS (made)
             (PARTITION old VALUES LESS THAN ('2020-01-01'), PARTITION live VALUES LESS THAN ('2090-01-01'));
         INSERT INTO t VALUES (1, '2019-05-05', 0)",
    );
    let stalled = stall(ring, &scene, &other);
    other.execute("UPDATE t SET v = 1");
    let mut run = scene.home.start(&scene.line("archive", "--column made --older-than 30d --whole-partitions"));
    scene.waits_for(&mut run, "has yet to apply changes made on");
    drop(stalled);
    run.finish().exits(0).says("row by row, since the replica").moved(1);
    assert_eq!(scene.dest.table("t"), "1|2019-05-05|1");
}

/// It ends the source's channel.
fn an_update_that_never_comes_keeps_its_row(ring: &Ring) {
    let (scene, other) = ring.scene(THREE_ROWS);
    scene.source.execute("STOP REPLICA");
    other.execute("UPDATE t SET due = 0, v = 'reopened' WHERE id = 1; SET GLOBAL read_only = 1");
    // Without GTIDs nothing shows that a read-only server once took writes.
    if other.server.is_mariadb() {
        scene.archive("--where id=1").exits(3).left(&["id=1 diverged"]);
    }
    other.execute("SET GLOBAL read_only = 0");
    scene.source.execute("RESET REPLICA ALL");
    scene.archive(DUE).exits(3).moved(1).left(&["id=1 diverged"]);
    scene.holds("1|1|a 3|0|c", "2|1|b");
    wait_until("the delete", || other.rows("SELECT v FROM t ORDER BY id") == ["reopened", "c"]);
    scene.archive(&format!("{DUE} --ignore-replica 127.0.0.1:{}", other.server.port)).exits(0).moved(1);
}

fn a_replica_that_is_only_behind_keeps_no_row(ring: &Ring) {
    let (scene, other) = ring.scene(THREE_ROWS);
    let mut reader = other.session();
    reader.rows("LOCK TABLES t READ");
    scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
    let run = scene.held_at("verified", "archive", &format!("{DUE} --max-lag 0"));
    scene.home.release("verified");
    std::thread::sleep(std::time::Duration::from_millis(500));
    drop(reader);
    run.finish().exits(0).moved(2);
}

fn all_hold(ring: &Ring) {
    an_update_on_its_way_is_waited_for(ring);
    a_halted_channel_is_refused_until_it_runs(ring);
    a_partition_waits_too(ring);
    a_read_only_primary_needs_no_channel(ring);
    a_replica_that_is_only_behind_keeps_no_row(ring);
    an_update_that_never_comes_keeps_its_row(ring);
}

#[test]
fn mariadb_source_waits_for_the_other_primary() {
    all_hold(&Ring::start("mariadb", 2, &[]));
}

#[test]
fn mariadb_family_stays_that_a_replica_has_added_to() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE c (t INT, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         INSERT INTO t VALUES (1), (2), (3), (4); INSERT INTO c VALUES (1), (4)",
    );
    pair.catch_up();
    pair.mirror(scene.source.database()).execute(
        "INSERT INTO c VALUES (1); ALTER TABLE t ADD note TEXT; UPDATE t SET note = 'new' WHERE id = 2; DELETE FROM t WHERE id = 3",
    );
    let diverged = ["id=1 diverged", "id=2 diverged", "id=3 diverged"];
    scene.archive("--where id>0 --with-children").exits(3).moved(2).left(&diverged);
}

#[test]
fn mariadb_replicas_update_is_seen_by_a_purge_and_past_a_column_that_it_has_dropped() {
    let pair = Pair::start(&[]);
    for (command, change) in [("purge", "DO 0"), ("archive", "ALTER TABLE t DROP v"), ("purge", "ALTER TABLE t DROP v")]
    {
        let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
        pair.catch_up();
        pair.mirror(scene.source.database()).execute(&format!("{change}; UPDATE t SET due = 0 WHERE id = 1"));
        scene.home.run(&scene.line(command, DUE)).exits(3).moved(1).left(&["id=1 diverged"]);
    }
}

#[test]
fn mariadb_conflict_is_not_resolved_against_a_row_that_a_replica_has_updated() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'again')");
    scene.archive(DUE).exits(3);
    pair.catch_up();
    pair.mirror(scene.source.database()).execute("UPDATE t SET v = 'newer' WHERE id = 1");
    std::fs::write(scene.home.path(".my.cnf"), format!("[client]\npassword={PASSWORD}\n")).unwrap();
    scene.home.run("conflict resolve 2 id=1 --keep dest --yes").exits(1).says("has other values");
    assert_eq!(scene.source.count("t"), 2);
}

#[test]
fn mariadb_source_waits_for_every_primary_of_a_ring() {
    let ring = Ring::start("mariadb", 3, &[]);
    ring.0.iter().for_each(|own| own.server.execute("SET GLOBAL gtid_domain_id = @@server_id"));
    an_update_on_its_way_is_waited_for(&ring);
}

#[test]
fn mysql84_source_waits_for_the_other_primary() {
    all_hold(&Ring::start("mysql", 2, &[]));
}

#[test]
fn mysql84_gtids_clear_a_stopped_channel_but_not_a_filtered_one() {
    let ring = Ring::start("mysql", 2, &["--gtid-mode=ON", "--enforce-gtid-consistency"]);
    a_halted_channel_is_refused_until_it_runs(&ring);
    let (scene, other) = ring.scene(THREE_ROWS);
    scene.source.execute("STOP REPLICA");
    scene.archive("--where id=2").exits(0).moved(1);

    let filter = format!("REPLICATE_WILD_IGNORE_TABLE = ('{}.%')", other.name);
    scene.source.execute(&format!("CHANGE REPLICATION FILTER {filter}; START REPLICA"));
    other.execute("UPDATE t SET v = 'filtered out' WHERE id = 1");
    scene.archive(DUE).exits(3).left(&["id=1 diverged"]);
}
