//! A replica that could take over is waited for, or the move is refused: none that is known is passed over.

use crate::proxy::{Flow, Proxy};
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};
use crate::{ALL, counts};

pub fn catalog(server: &PrivateServer) -> Database {
    Database { server: server.server, name: "public".to_owned() }
}

pub fn await_followers(primary: &PrivateServer, followers: u64) {
    wait_until("the followers", || {
        catalog(primary).count("pg_stat_replication WHERE replay_lsn IS NOT NULL") == followers
    });
}

pub fn standby_of(port: u16, options: &[&str]) -> PrivateServer {
    PrivateServer::start("standby", &[&[port.to_string().as_str()], options].concat(), &[])
}

fn give_slot(primary: &PrivateServer, standby: &PrivateServer, name: &str) {
    primary.server.execute(&format!("SELECT pg_create_physical_replication_slot('{name}')"));
    standby.server.execute(&format!("ALTER SYSTEM SET primary_slot_name = '{name}'"));
    standby.server.execute("SELECT pg_reload_conf()");
    let slot = format!("pg_replication_slots WHERE slot_name = '{name}' AND restart_lsn IS NOT NULL");
    wait_until("the slot", || catalog(primary).count(&slot) == 1);
}

fn fail_over(scene: &mut Scene, heir: &PrivateServer) {
    let mirror = Database { server: heir.server, ..scene.dest.database().clone() };
    (scene.urls[1], scene.dest) = (mirror.url(), crate::place::Place::Server(mirror));
}

/// Gives the dest's schema to an account that may not read statistics.
pub fn limit_postgres_account(scene: &mut Scene) -> String {
    let name = scene.dest.database().name.clone();
    scene.dest.execute(&format!("CREATE USER {name} PASSWORD '{PASSWORD}'; GRANT ALL ON SCHEMA {name} TO {name}"));
    scene.urls[1] = scene.urls[1].replace("dba:", &format!("{name}:"));
    name
}

pub fn waits_behind(link: &Proxy, scene: &Scene, verb: &str, flags: &str) {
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
    let remedy = format!("--ignore-replica gone:127.0.0.1:{}", pair.replica.server.port);
    scene.archive("--where id=0 --ignore-replica 127.0.0.1").exits(0);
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
fn mariadb_replica_that_leaves_a_child_out_must_have_the_parents() {
    let pair = Pair::start(&["--replicate-wild-ignore-table=%.line"]);
    let family = format!(
        "{THREE_ROWS}; CREATE TABLE line (id INT PRIMARY KEY, t INT, FOREIGN KEY (t) REFERENCES t (id)); INSERT INTO line SELECT id, id FROM t"
    );
    let there = Ends(Some([Server::source(), pair.primary.server])).scene(&family);
    let back = Ends(Some([pair.primary.server, Server::dest()])).scene(&family);
    pair.catch_up();
    back.archive("--where id=1 --with-children").exits(0);
    let named = format!("--dest-replica {}", pair.mirror(there.dest.database()).url());
    for (scene, verb, flags) in [
        (&there, "archive", "id=1 --with-children"),
        (&there, "archive", &format!("id=2 --with-children {named}")),
        (&back, "restore", "id=1"),
    ] {
        let mut run = scene.held_at("journaled", verb, &format!("--where {flags}"));
        let emptied = if verb == "restore" { &scene.dest } else { &scene.source };
        let rows = emptied.count("t");
        pair.replica.server.execute("STOP SLAVE SQL_THREAD");
        scene.home.release("journaled");
        scene.waits_for(&mut run, "does not have the batch yet");
        assert_eq!(emptied.count("t"), rows);
        pair.replica.server.execute("START SLAVE");
        run.finish().exits(0).says("line out").moved(2);
    }
}

#[test]
fn mariadb_replica_that_the_account_could_not_enter_is_missed_too() {
    for grants in ["PROCESS, REPLICA MONITOR", "PROCESS, REPLICA MONITOR, REPLICATION MASTER ADMIN"] {
        let mut pair = Pair::start(&[]);
        let mut back = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
        let mut refused = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS).with_dest("DO 0");
        for (scene, side) in [(&mut back, 0), (&mut refused, 1)] {
            let account = scene.limit_account(side, "SELECT, INSERT, DELETE, CREATE");
            pair.primary.server.execute(&format!("GRANT {grants} ON *.* TO '{account}'@'%'"));
            pair.catch_up();
            pair.replica.server.execute(&format!("SET sql_log_bin = 0; DROP USER '{account}'@'%'"));
        }
        back.archive("--where id=1").exits(0);
        refused.refuses(DUE, "a failover could lose rows");
        pair.replica.kill();
        let catalog = Database { server: pair.primary.server, name: "information_schema".to_owned() };
        wait_until("the end of its thread", || {
            pair.primary.server.execute("FLUSH LOGS");
            catalog.count("processlist WHERE command = 'Binlog Dump'") == 0
        });
        refused.refuses(DUE, "which an earlier run met");
        back.archive("--where id=2").exits(0);
        let said = back.restore(ALL).exits(1).says("which an earlier run met").err;
        let remedy = said.split_once("pass ").unwrap().1.split_once(", or put").unwrap().0;
        back.restore(&format!("--where id=1 {remedy}")).exits(0).moved(1);
        back.restore(ALL).exits(0).moved(1);
    }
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
    let remedy = "--ignore-replica 'gone:walreceiver at 127.0.0.1'";
    scene.archive("--where id=0 --ignore-replica walreceiver").exits(0);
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

    give_slot(&primary, &standby, "second");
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

#[test]
fn postgres_archive_is_not_widened_without_its_subscriber() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let subscriber = PrivateServer::start("postgres", &[], &[]);
    let table = "CREATE TABLE t (id INT PRIMARY KEY, v NUMERIC(10, 2))";
    let scene =
        Ends(Some([Server::postgres()[0], publisher.server])).scene(&format!("{table}; INSERT INTO t VALUES (1, 1)"));
    scene.archive(ALL).exits(0).moved(1);
    let mirror = Database { server: subscriber.server, ..scene.dest.database().clone() };
    subscriber.server.execute(&format!("CREATE SCHEMA {}", mirror.name));
    mirror.execute(table);
    scene.dest.execute("CREATE PUBLICATION one FOR TABLE t");
    subscriber.server.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres' PUBLICATION one",
        publisher.server.port
    ));
    wait_until("the snapshot", || catalog(&subscriber).count("pg_subscription_rel WHERE srsubstate = 'r'") == 1);
    let widen = "ALTER TABLE t ALTER v TYPE NUMERIC(12, 4)";
    scene.source.execute(&format!("{widen}; INSERT INTO t VALUES (2, 1.2345)"));
    scene.refuses(ALL, "under the publication one");
    mirror.execute(widen);
    scene.dest.execute(widen);
    scene.archive(ALL).exits(0).moved(1);
    wait_until("the copy", || mirror.count("t WHERE v = 1.2345") == 1);
}

#[test]
fn postgres_standbys_of_one_name_are_told_apart() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let link = Proxy::to(primary.server.port);
    let (heir, mut other) = (standby_of(link.port, &[]), standby_of(primary.server.port, &[]));
    give_slot(&primary, &heir, "heir");
    await_followers(&primary, 2);
    let scene = || Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);

    let mut limited = scene();
    limit_postgres_account(&mut limited);
    let named = Database { server: heir.server, ..limited.dest.database().clone() };
    limited.refuses(&format!("{DUE} --dest-replica {}", named.url()), "pg_read_all_stats");

    let mut scene = scene();
    scene.archive("--where id=1").exits(0);
    other.kill();
    await_followers(&primary, 1);
    // Neither another database nor the source's own list makes it forgotten.
    primary.server.execute("CREATE DATABASE second");
    scene.home.run(&format!("conn add shop {} --ignore-replica walreceiver", scene.urls[0])).exits(0);
    let own = scene.urls[1].clone();
    scene.urls[1] = own.split("/postgres?").next().unwrap().to_owned() + "/second";
    scene.archive(DUE).exits(1).says("which an earlier run met");
    scene.urls[1] = own;
    waits_behind(&link, &scene, "archive", "--where id=2 --ignore-replica 'gone:walreceiver at 127.0.0.1'");

    other.restart();
    give_slot(&primary, &other, "reports");
    waits_behind(&link, &limited, "archive", &format!("{DUE} --ignore-replica reports"));
}

#[test]
fn postgres_standby_is_missed_after_its_slot_has_gone_by_itself_and_after_a_failover() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let heir = standby_of(primary.server.port, &[]);
    let mut other = standby_of(primary.server.port, &["--wal-receiver-create-temp-slot=on"]);
    let mut scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    await_followers(&primary, 2);
    scene.archive("--where id=1").exits(0);
    other.kill();
    await_followers(&primary, 1);
    scene.refuses(DUE, "which an earlier run met");

    primary.kill();
    heir.server.execute("SELECT pg_promote()");
    fail_over(&mut scene, &heir);
    scene.archive(&format!("{DUE} --takeover")).exits(1).says("which an earlier run met");
    scene.archive("--where id=2 --takeover --ignore-replica 'gone:walreceiver at 127.0.0.1'").exits(0).moved(1);
    scene.archive(ALL).exits(0).moved(1);
}

#[test]
fn mariadb_replica_is_missed_once_named_or_promoted_and_by_the_one_that_took_over() {
    let mut pair = Pair::start(&["--log-bin=log"]);
    let mut other = PrivateServer::start("mariadb", &[], &[]);
    crate::durability::follow(&other, "", &pair.primary);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    wait_until("both replicas", || registered(&pair.primary) == 2);
    let named = Database { server: other.server, ..scene.dest.database().clone() };
    scene.archive(&format!("--where id=1 --dest-replica {}", named.url())).exits(0);
    other.kill();
    let missed = format!("the replica 127.0.0.1:{} of", other.server.port);
    scene.refuses(DUE, &missed);

    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE; RESET SLAVE ALL");
    scene.refuses(&format!("{DUE} --ignore-replica gone:127.0.0.1:{}", other.server.port), "may have taken over");
    pair.primary.kill();
    fail_over(&mut scene, &pair.replica);
    scene.archive(&format!("{DUE} --takeover")).exits(1).says(&missed);
}

pub fn registered(primary: &PrivateServer) -> usize {
    crate::support::Session::open(primary.server).rows("SHOW SLAVE HOSTS").len()
}

#[test]
fn mariadb_replica_that_is_closed_to_the_account_is_passed_over_only_by_its_own_address() {
    let pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS).with_dest("DO 0");
    let account = scene.limit_account(1, "ALL");
    scene.dest.execute(&format!("GRANT PROCESS, REPLICA MONITOR, REPLICATION MASTER ADMIN ON *.* TO {account}"));
    pair.catch_up();
    pair.replica.server.execute(&format!("ALTER USER {account} ACCOUNT LOCK"));
    let waiver = format!("--ignore-replica 127.0.0.1:{}", pair.replica.server.port);
    let stale = format!("{DUE} --ignore-replica 127.0.0.1:{}", Server::source().port);
    scene.refuses(&stale, "account is locked").says(&waiver);
    scene.archive(&format!("{DUE} {waiver}")).exits(0).moved(2);
}

#[test]
fn mariadb_conflict_is_not_resolved_for_a_row_that_the_dests_replica_lacks() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    pair.catch_up();
    scene.archive("--where id=2").exits(0);
    pair.replica.server.execute("STOP SLAVE");
    scene.dest.execute("INSERT INTO t VALUES (1, 1, 'other')");
    scene.archive("--where id=1").exits(3);
    let resolve = || scene.home.run(&format!("conflict resolve 2 id=1 --keep dest --yes {}", scene.ends()));
    resolve().exits(1).says("a failover could lose the row");
    assert_eq!(scene.source.count("t WHERE id = 1"), 1);
    pair.replica.server.execute("START SLAVE");
    pair.catch_up();
    resolve().exits(0);
    assert_eq!(scene.source.count("t WHERE id = 1"), 0);
}

#[test]
fn postgres_standby_that_connects_in_mid_run_is_waited_for() {
    for is_relayed in [false, true] {
        let primary = PrivateServer::start("postgres", &[], &[]);
        let mut other = standby_of(primary.server.port, &["--cluster-name=other"]);
        let link = Proxy::to(if is_relayed { &other } else { &primary }.server.port);
        let scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
        await_followers(&primary, 1);
        let relay = Database { server: other.server, ..scene.dest.database().clone() }.url();
        let flag = if is_relayed { format!("--dest-replica {relay}") } else { "--ignore-replica other".to_owned() };
        let mut run = scene.held_at("journaled", "archive", &format!("{DUE} {flag}"));
        if !is_relayed {
            other.kill();
            await_followers(&primary, 0);
        }
        let _standby = standby_of(link.port, &[]);
        await_followers(if is_relayed { &other } else { &primary }, 1);
        link.stall(Flow::Replies);
        std::thread::sleep(std::time::Duration::from_secs(2));
        scene.home.release("journaled");
        scene.waits_for(&mut run, "walreceiver at 127.0.0.1 does not have the batch yet");
        assert_eq!(scene.source.count("t"), 3);
        link.resume();
        run.finish().exits(0).moved(2);
    }
}

#[test]
fn postgres_standby_is_missed_after_two_failovers_and_the_promoted_one_is_not() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let mut second = standby_of(primary.server.port, &["--cluster-name=second"]);
    let link = Proxy::to(primary.server.port);
    let third = standby_of(link.port, &["--cluster-name=third"]);
    let mut scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    await_followers(&primary, 2);
    scene.archive("--where id=1").exits(0);
    primary.kill();
    second.server.execute("SELECT pg_promote()");
    link.lead_to(second.server.port);
    third.server.execute("SELECT pg_reload_conf()");
    await_followers(&second, 1);
    second.kill();
    third.server.execute("SELECT pg_promote()");
    fail_over(&mut scene, &third);
    scene.archive(&format!("{DUE} --takeover")).exits(1).says("the replica second at 127.0.0.1 of");
}

#[test]
fn mariadb_replica_that_has_a_new_server_id_is_one_replica() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    pair.catch_up();
    scene.archive("--where id=1").exits(0);
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE; SET GLOBAL server_id = 99; START SLAVE");
    wait_until("both registrations", || registered(&pair.primary) == 2);
    scene.archive(DUE).exits(0).moved(1);
}

#[test]
fn postgres_standby_is_not_taken_for_a_promoted_one_of_another_name() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let mut known = standby_of(primary.server.port, &["--cluster-name=known"]);
    let mut scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    await_followers(&primary, 1);
    scene.archive("--where id=1").exits(0);
    known.kill();
    let newer = standby_of(primary.server.port, &["--cluster-name=newer"]);
    primary.kill();
    newer.server.execute("SELECT pg_promote()");
    fail_over(&mut scene, &newer);
    scene.archive(DUE).exits(1).says("the replica known at 127.0.0.1 of");
    drop(scene);
}

#[test]
fn postgres_subscribers_of_one_server_are_waited_for_by_database() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let mut scene = Ends(Some([publisher.server; 2])).scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    scene.dest.execute("CREATE PUBLICATION old FOR TABLE t");
    publisher.server.execute("SELECT pg_create_logical_replication_slot('old', 'pgoutput')");
    scene.archive(DUE).exits(1).says("the replication slot old");
    assert_eq!(scene.source.count("t"), 2);
    publisher.server.execute("CREATE DATABASE history");
    scene.urls[1] = scene.urls[1].split("/postgres?").next().unwrap().to_owned() + "/history";
    scene.archive(DUE).exits(0).moved(1);
}

#[test]
fn postgres_restore_creates_no_partition_that_a_subscriber_would_lack() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let month = |name: &str, from: u32| {
        format!("CREATE TABLE {name} PARTITION OF t FOR VALUES FROM ('2020-0{from}-01') TO ('2020-0{}-01');", from + 1)
    };
    let scene = Ends(Some([publisher.server, Server::postgres()[1]])).scene(&format!(
        "CREATE TABLE t (id INT, d DATE, PRIMARY KEY (id, d)) PARTITION BY RANGE (d); {} {} {}
         INSERT INTO t VALUES (1, '2020-01-15'), (2, '2020-02-15')",
        month("t_202001", 1),
        month("t_202002", 2),
        month("t_202003", 3)
    ));
    scene.archive("--where id=1").exits(0);
    scene.source.execute("DROP TABLE t_202001; CREATE PUBLICATION one FOR TABLE t");
    publisher.server.execute("SELECT pg_create_logical_replication_slot('copy', 'pgoutput')");
    let flags = format!("{ALL} --ignore-replica copy");
    scene.restore(&flags).exits(1).says("create it on both sides").says("PARTITION OF");
    scene.source.execute(&month("t_202001", 1));
    scene.restore(&flags).exits(0).moved(1);
}

#[test]
fn postgres_publication_that_would_leave_a_subscriber_short_or_halt_it_is_refused() {
    let publisher = PrivateServer::start("postgres", &["--wal-level=logical"], &[]);
    let subscriber = PrivateServer::start("postgres", &[], &[]);
    let scene = Ends(Some([publisher.server; 2])).scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    publisher.server.execute("CREATE PUBLICATION one");
    subscriber.server.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres' PUBLICATION one",
        publisher.server.port
    ));
    await_followers(&publisher, 1);
    for (part, actions) in [("t WHERE (id > 2)", "insert"), ("t (id)", "insert"), ("t", "update, delete")] {
        scene.dest.execute(&format!(
            "ALTER PUBLICATION one SET TABLE {part}; ALTER PUBLICATION one SET (publish = '{actions}')"
        ));
        scene.archive(DUE).exits(1).says("Publish the whole table").says("--ignore-replica copy");
    }
    scene.dest.execute("ALTER PUBLICATION one SET (publish = 'insert, delete')");
    scene.archive(&format!("{DUE} --dry-run")).exits(0);
    scene.source.execute("ALTER PUBLICATION one SET TABLE t; ALTER PUBLICATION one SET (publish = 'insert, update')");
    scene.restore(ALL).exits(1).says("would halt");
    assert_eq!(counts(&scene), [2, 1]);
    scene.restore(&format!("{ALL} --ignore-replica copy")).exits(0).moved(1);
}

#[test]
fn postgres_standby_that_no_run_has_met_is_missed_if_a_setting_names_it() {
    let dest = PrivateServer::start("postgres", &["--synchronous-commit=local", "--synchronous-standby-names=n2"], &[]);
    let scene = Ends(Some([Server::postgres()[0], dest.server])).scene(THREE_ROWS);
    scene.refuses(DUE, "synchronous_standby_names");
    scene.archive(&format!("{DUE} --ignore-replica replicas-of:127.0.0.1:{}", dest.server.port)).exits(0).moved(2);
}

#[test]
fn mariadb_replica_that_no_run_has_met_is_missed_if_it_has_confirmed_commits() {
    let semi_sync = ["--rpl-semi-sync-master-enabled", "--rpl-semi-sync-master-timeout=100"];
    let mut pair = Pair::with_options(&semi_sync, &["--rpl-semi-sync-slave-enabled"]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    pair.catch_up();
    pair.replica.kill();
    // The primary notices only when it next sends something.
    wait_until("the replica to be gone", || {
        scene.dest.execute("CREATE OR REPLACE TABLE nudge (id INT)");
        registered(&pair.primary) == 0
    });
    scene.refuses(DUE, "semi-synchronous");
    pair.primary.server.execute("SET GLOBAL rpl_semi_sync_master_enabled = 0");
    scene.archive(DUE).exits(0).moved(2);
}
