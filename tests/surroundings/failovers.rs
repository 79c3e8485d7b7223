//! A replica that could take over is waited for, or the move is refused: none that is known is passed over.

use crate::proxy::{Flow, Proxy};
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};
use crate::{ALL, counts};

fn catalog(server: &PrivateServer) -> Database {
    Database { server: server.server, name: "public".to_owned() }
}

fn await_followers(primary: &PrivateServer, followers: u64) {
    wait_until("the followers", || {
        catalog(primary).count("pg_stat_replication WHERE replay_lsn IS NOT NULL") == followers
    });
}

fn standby_of(port: u16, options: &[&str]) -> PrivateServer {
    PrivateServer::start("standby", &[&[port.to_string().as_str()], options].concat(), &[])
}

/// Gives the dest's schema to an account that may not read statistics.
fn limit_postgres_account(scene: &mut Scene) -> String {
    let name = scene.dest.database().name.clone();
    scene.dest.execute(&format!("CREATE USER {name} PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA {name} TO {name}"));
    scene.urls[1] = scene.urls[1].replace("dba:", &format!("{name}:"));
    name
}

fn waits_behind(link: &Proxy, scene: &Scene, verb: &str, flags: &str) {
    let mut run = scene.held_at("journaled", verb, flags);
    let emptied = if verb == "restore" { &scene.dest } else { &scene.source };
    let rows = emptied.count("t");
    link.stall(Flow::Replies);
    scene.home.release("journaled");
    scene.waits_for(&mut run, "does not have the batch yet");
    assert_eq!(emptied.count("t"), rows);
    link.resume();
    run.finish().exits(0);
    assert!(emptied.count("t") < rows);
}

#[test]
fn mariadb_replica_that_an_earlier_run_met_is_missed_until_it_is_given_up() {
    let mut pair = Pair::start(&[]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let back = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    pair.catch_up();
    scene.archive("--where id=1").exits(0);
    back.archive("--where id=1").exits(0);
    pair.replica.kill();
    let catalog = Database { server: pair.primary.server, name: "information_schema".to_owned() };
    wait_until("the end of its thread", || {
        pair.primary.server.execute("FLUSH LOGS");
        catalog.count("processlist WHERE command = 'Binlog Dump'") == 0
    });
    let remedy = format!("--ignore-replica 127.0.0.1:{}", pair.replica.server.port);
    for flags in ["", "--ignore-replica another-host"] {
        scene.refuses(&format!("{DUE} {flags}"), "which an earlier run met, cannot be reached").says(&remedy);
    }
    scene.archive(&format!("--where id=2 {remedy}")).exits(0).moved(1);
    scene.archive(ALL).exits(0).moved(1);

    // Production's replica matters only once production takes rows.
    back.archive("--where id=2").exits(0).moved(1);
    back.restore(ALL).exits(1).says(&remedy);
    assert_eq!(counts(&back), [1, 2]);
    pair.replica.restart();
    pair.catch_up();
    back.restore(ALL).exits(0).moved(2);
}

#[test]
fn mariadb_replica_that_the_account_can_only_count_is_granted_or_given_up() {
    let pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS).with_dest("DO 0");
    let account = scene.limit_account(1, "SELECT, INSERT, DELETE, CREATE");
    pair.catch_up();
    let grant = format!("GRANT PROCESS, REPLICA MONITOR, REPLICATION MASTER ADMIN ON *.* TO '{account}'@'%'");
    let waiver = format!("--ignore-replica replicas-of:127.0.0.1:{}", pair.primary.server.port);
    for flags in ["", "--ignore-replica backup-host", "--ignore-replica backup-host:3306"] {
        let cause = "1 replica that this account cannot reach or see into";
        scene.refuses(&format!("{DUE} {flags}"), cause).says(&grant).says(&waiver);
    }
    scene.archive(&format!("--where id=1 {waiver}")).exits(0).moved(1);
    let replica = pair.mirror(scene.dest.database()).url();
    scene.archive(&format!("--where id=2 --dest-replica {replica}")).exits(0).moved(1);
    scene.dest.execute(&grant);
    pair.catch_up();
    scene.archive(ALL).exits(0).moved(1);
}

#[test]
fn postgres_standby_that_an_earlier_run_met_is_missed_until_it_is_given_up() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let mut standby = standby_of(primary.server.port, &[]);
    let scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    await_followers(&primary, 1);
    scene.archive("--where id=1").exits(0);
    standby.kill();
    await_followers(&primary, 0);
    let remedy = "--ignore-replica 'walreceiver at 127.0.0.1'";
    scene.refuses(DUE, "which an earlier run met").says(remedy);
    scene.archive(&format!("--where id=2 {remedy}")).exits(0).moved(1);
    scene.archive(ALL).exits(0).moved(1);
}

#[test]
fn postgres_standby_is_followed_by_its_slot_or_needs_a_grant() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let link = Proxy::to(primary.server.port);
    let mut standby = standby_of(link.port, &[]);
    let mut scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    let account = limit_postgres_account(&mut scene);
    await_followers(&primary, 1);
    scene.refuses(DUE, &format!("GRANT pg_read_all_stats TO \"{account}\""));

    primary.server.execute("SELECT pg_create_physical_replication_slot('second')");
    standby.server.execute("ALTER SYSTEM SET primary_slot_name = 'second'");
    standby.server.execute("SELECT pg_reload_conf()");
    wait_until("the slot", || catalog(&primary).count("pg_replication_slots WHERE restart_lsn IS NOT NULL") == 1);
    waits_behind(&link, &scene, "archive", "--where id=1");

    standby.kill();
    wait_until("the slot", || catalog(&primary).count("pg_replication_slots WHERE active") == 0);
    scene.refuses(DUE, "nothing is connected to the replication slot second");
    primary.server.execute("SELECT pg_drop_replication_slot('second')");
    scene.archive(ALL).exits(0).moved(2);
}

#[test]
fn postgres_standby_of_a_named_standby_is_waited_for() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let relay = standby_of(primary.server.port, &[]);
    let link = Proxy::to(relay.server.port);
    let _leaf = standby_of(link.port, &[]);
    let scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    await_followers(&relay, 1);
    let named = Database { server: relay.server, ..scene.dest.database().clone() };
    waits_behind(&link, &scene, "archive", &format!("{DUE} --dest-replica {}", named.url()));
}

#[test]
fn postgres_subscriber_is_waited_for_if_it_takes_the_table() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let subscriber = PrivateServer::start("postgres", &[], &[]);
    let link = Proxy::to(publisher.server.port);
    let [scene, unpublished] =
        [(); 2].map(|()| Ends(Some([publisher.server, Server::postgres()[1]])).scene(THREE_ROWS));
    let mirror = Database { server: subscriber.server, ..scene.source.database().clone() };
    subscriber.server.execute(&format!("CREATE SCHEMA {}", mirror.name));
    mirror.execute(&format!("{THREE_ROWS}; DELETE FROM t"));
    scene.source.execute("CREATE PUBLICATION one FOR TABLE t");
    subscriber.server.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres' PUBLICATION one",
        link.port
    ));
    wait_until("the snapshot", || catalog(&subscriber).count("pg_subscription_rel WHERE srsubstate = 'r'") == 1);
    [&scene, &unpublished].into_iter().for_each(|scene| drop(scene.archive(DUE).exits(0).moved(2)));
    waits_behind(&link, &scene, "restore", "--where id=1");
    assert_eq!(mirror.count("t WHERE id = 1"), 1);

    subscriber.server.execute("ALTER SUBSCRIPTION copy DISABLE");
    wait_until("the slot", || catalog(&publisher).count("pg_replication_slots WHERE active") == 0);
    scene.restore(ALL).exits(1).says("the replication slot copy");
    unpublished.restore(ALL).exits(0).moved(2);
    scene.restore(&format!("{ALL} --ignore-replica copy")).exits(0).moved(1);
}
