//! No server stands in for a replica that it is not.

use crate::durability::follow;
use crate::failovers::{await_followers, catalog, limit_postgres_account, registered, standby_of, waits_behind};
use crate::proxy::Proxy;
use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};

#[test]
fn mariadb_replica_that_is_named_twice_is_one() {
    let (pair, other) = (Pair::start(&[]), PrivateServer::start("mariadb", &[], &[]));
    follow(&other, "", &pair.primary);
    wait_until("both replicas", || registered(&pair.primary) == 2);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS).with_dest("DO 0");
    scene.limit_account(1, "SELECT, INSERT, DELETE, CREATE");
    pair.catch_up();
    let replica = pair.mirror(scene.dest.database()).url();
    scene.home.run(&format!("conn add first {replica}")).exits(0);
    scene.home.run(&format!("conn add history {} --replica first", scene.urls[1])).exits(0);
    scene.urls[1] = "history".to_owned();
    for again in ["first".to_owned(), replica.replace("127.0.0.1", "localhost")] {
        scene.refuses(&format!("{DUE} --dest-replica {again}"), "1 replica that this account cannot reach");
    }
}

#[test]
fn mariadb_replica_is_not_the_server_that_answers_at_the_port_it_reports() {
    let pair = Pair::start(&["--log-bin=log", "--log-slave-updates"]);
    let sibling = pair.replica.server.port;
    // A standalone server, a sibling, and behind a relay nobody.
    let closed = crate::support::reserve_port();
    for (port, upstream) in [(Server::source().port, &pair.primary), (sibling, &pair.primary), (closed, &pair.replica)]
    {
        let mapped = PrivateServer::start("mariadb", &[&format!("--report-port={port}")], &[]);
        let before = registered(upstream);
        follow(&mapped, "", upstream);
        wait_until("the replica", || registered(upstream) > before);
        let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
        scene.refuses(DUE, &format!("--ignore-replica 127.0.0.1:{port}"));
        drop(mapped);
        wait_until("its primary to notice", || {
            pair.primary.server.execute("CREATE DATABASE noise; DROP DATABASE noise");
            registered(upstream) == before
        });
    }
}

#[test]
fn postgres_named_standby_stands_for_no_other() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let [relay, _unnamed] = [(); 2].map(|()| standby_of(primary.server.port, &[]));
    let leaf = standby_of(relay.server.port, &[]);
    let mut scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    limit_postgres_account(&mut scene);
    await_followers(&primary, 2);
    await_followers(&relay, 1);
    let [relay, leaf] =
        [&relay, &leaf].map(|own| Database { server: own.server, ..scene.dest.database().clone() }.url());
    scene.home.run(&format!("conn add relay {relay}")).exits(0);
    scene.home.run(&format!("conn add history {} --replica relay", scene.urls[1])).exits(0);
    scene.urls[1] = "history".to_owned();
    for other in [leaf, relay.replace("127.0.0.1", "localhost")] {
        scene.refuses(&format!("{DUE} --dest-replica {other}"), "pg_read_all_stats");
    }
}

#[test]
fn postgres_subscriber_is_waited_for_by_any_name() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let subscriber = PrivateServer::start("postgres", &[], &[]);
    let link = Proxy::to(publisher.server.port);
    let mut scene = Ends(Some([Server::postgres()[0], publisher.server])).scene(THREE_ROWS);
    let account = limit_postgres_account(&mut scene);
    scene.archive("--where id=3").exits(0).moved(1);
    let mirror = Database { server: subscriber.server, ..scene.dest.database().clone() };
    subscriber.server.execute(&format!("CREATE SCHEMA {}", mirror.name));
    mirror.execute(&format!("{THREE_ROWS}; DELETE FROM t"));
    scene.dest.execute("CREATE PUBLICATION one FOR TABLE t");
    subscriber.server.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres application_name=second'
         PUBLICATION one",
        link.port
    ));
    wait_until("the snapshot", || catalog(&subscriber).count("pg_subscription_rel WHERE srsubstate = 'r'") == 1);
    waits_behind(&link, &scene, "archive", "--where id=1");
    scene.dest.execute(&format!("GRANT pg_read_all_stats TO {account}"));
    waits_behind(&link, &scene, "archive", "--where id=2");
}
