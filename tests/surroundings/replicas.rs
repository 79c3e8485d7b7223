//! Production's replicas are protected although no flag names them, and none is taken for a source.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};
use crate::{ALL, OLD, dated};

fn scene_on(pair: &Pair, sql: &str) -> Scene {
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(sql);
    pair.catch_up();
    scene
}

fn one_that_is_far_behind_is_waited_for(pair: &Pair) {
    let scene = scene_on(pair, THREE_ROWS);
    let (replica, name) = (pair.replica.server, format!("127.0.0.1:{}", pair.replica.server.port));
    scene.archive("--where id=1").exits(0).says(&name);
    pair.catch_up();
    let mut reader = pair.mirror(scene.source.database()).session();
    reader.rows("LOCK TABLES t READ");
    scene.source.execute("UPDATE t SET v = 'late' WHERE id = 3; DO SLEEP(3)");
    let mut run = scene.home.start(&scene.line("archive", &format!("{DUE} --max-lag 1s")));
    scene.waits_for(&mut run, "behind, over 1s (to skip it, set ignore_replica");
    assert_eq!(scene.source.count("t"), 2);
    drop(run);

    scene.home.run(&format!("conn add shop {} --ignore-replica {name}", scene.urls[0])).exits(0);
    scene.archive(DUE).exits(0).moved(1);
    scene.home.run("conn rm shop").exits(0);
    drop(reader);
    pair.catch_up();

    replica.execute("STOP SLAVE; CHANGE MASTER TO master_delay = 3600; START SLAVE");
    wait_until("the delayed replica", || !scene.source.rows("SHOW SLAVE HOSTS").is_empty());
    let plan = scene.archive(&format!("{ALL} --dry-run")).exits(0);
    assert!(!plan.out.contains(&name) && !plan.out.contains("cannot measure"), "{}", plan.out);
    replica.execute("STOP SLAVE; CHANGE MASTER TO master_delay = 0; START SLAVE");
    pair.catch_up();
}

fn one_that_has_stopped_is_remembered(pair: &Pair) {
    let scene = scene_on(pair, THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    pair.replica.server.execute("STOP SLAVE");
    let mut run = scene.home.start(&scene.line("archive", DUE));
    scene.waits_for(&mut run, "replication is stopped");
    pair.replica.server.execute("START SLAVE");
    run.finish().exits(0).moved(1);
}

/// The replica is not behind yet by its own figure, and it applies nothing.
fn the_run_gets_only_so_far_ahead(pair: &Pair) {
    let scene = scene_on(pair, &dated(Ends::mariadb(), 9000));
    let mut reader = pair.mirror(scene.source.database()).session();
    reader.rows("LOCK TABLES t READ");
    let mut run = scene.home.start(&scene.line("archive", OLD));
    scene.waits_for(&mut run, "behind, over 5s");
    assert!(scene.source.count("t") > 7000, "{}", scene.source.count("t"));
    drop(reader);
    run.finish().exits(0).moved(9000);
}

fn one_that_cannot_be_measured_means_a_cautious_pace_until_the_connection_names_it(pair: &Pair) {
    let mut scene = scene_on(pair, &dated(Ends::mariadb(), 900));
    let account = scene.limit_account(0, "SELECT, DELETE, TRIGGER");
    scene.source.execute(&format!("GRANT PROCESS, REPLICA MONITOR ON *.* TO {account}"));
    let mut run = scene.held_at("verified", "archive", OLD);
    scene.home.release("verified");
    run.child.wait().unwrap();
    let slow = run.finish().exits(0).says("has 1 replica that this account cannot measure").json();
    assert_eq!(slow["rows_moved"], 900);
    // A rate of 1,000 makes batches of 250 at most.
    assert!(scene.home.lock_times(1).split(' ').next().unwrap().parse::<u32>().unwrap() >= 4);

    scene.home.run(&format!("conn add standby {}", pair.mirror(scene.source.database()).url())).exits(0);
    scene
        .home
        .run(&format!("conn add shop {} --replica standby --max-load Threads_connected=0", scene.urls[0]))
        .exits(0);
    let plan = scene.archive(&format!("{ALL} --dry-run")).exits(0).says("watched replica").says("Threads_connected is");
    assert!(!plan.out.contains("cannot measure"), "{}", plan.out);
    scene.home.run("conn rm standby").exits(1).says("is a replica of the connection shop");
    scene.home.run("inventory export").says("replica = [\"standby\"]");
}

#[test]
fn mariadb_replicas_are_found_and_waited_for() {
    let pair = Pair::start(&[]);
    one_that_is_far_behind_is_waited_for(&pair);
    one_that_has_stopped_is_remembered(&pair);
    the_run_gets_only_so_far_ahead(&pair);
    one_that_cannot_be_measured_means_a_cautious_pace_until_the_connection_names_it(&pair);
}

#[test]
fn mariadb_replica_is_no_source_until_it_is_promoted() {
    let mut pair = Pair::start(&[]);
    let mut scene = scene_on(&pair, THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    pair.catch_up();
    let mirror = pair.mirror(scene.source.database());
    (scene.urls[0], scene.source) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
    let primary = format!("is a replica of 127.0.0.1:{}", pair.primary.server.port);
    scene.refuses(DUE, &primary);
    scene.restore(ALL).exits(1).says(&primary);
    scene.archive(&format!("{DUE} --keep-source")).exits(0);

    // A table of its own is no replica of anything.
    mirror.execute("CREATE TABLE local LIKE t; INSERT INTO local SELECT * FROM t");
    scene.home.run(&format!("archive --purge --source {} --table local {ALL} --yes", mirror.url())).exits(0);

    pair.primary.kill();
    pair.replica.server.execute("STOP SLAVE");
    scene.archive(DUE).exits(0).moved(1);
    scene.restore(ALL).exits(0).moved(2);
}

#[test]
fn mariadb_replica_of_the_archive_is_no_dest_until_it_is_promoted() {
    let mut pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    pair.catch_up();
    let mirror = pair.mirror(scene.dest.database());
    (scene.urls[1], scene.dest) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
    let remedy = format!("is a replica of 127.0.0.1:{}; point the dest at", pair.primary.server.port);
    scene.refuses(DUE, &remedy);
    scene.refuses(&format!("{DUE} --keep-source"), &remedy);
    scene.restore(ALL).exits(1).says(&remedy);

    // This account cannot ask for the primary, so only the archive's notes tell.
    scene.limit_account(1, "ALL");
    scene.restore(ALL).exits(1).says("point the dest at");
    scene.archive("--where id=2 --dest-table local").exits(0).moved(1);
    scene.restore(&format!("{ALL} --dest-table local")).exits(0).moved(1);

    pair.primary.kill();
    pair.replica.server.execute("STOP SLAVE");
    scene.restore(ALL).exits(0).moved(1);
    assert_eq!(scene.source.count("t"), 3);
}

#[test]
fn mariadb_primarys_new_archive_replaces_none_on_its_replica() {
    let pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let mirror = pair.mirror(scene.dest.database());
    let on_primary = scene.urls[1].clone();
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.urls[1] = mirror.url();
    scene.archive("--where id=1").exits(0).moved(1);
    scene.urls[1] = on_primary;
    let ignoring = format!("--ignore-replica 127.0.0.1:{}", pair.replica.server.port);
    scene.archive(&format!("--where id=2 {ignoring}")).exits(0).moved(1);
    scene.archive(&format!("--where id=3 --dest-table late {ignoring}")).exits(0).moved(1);
    scene.urls[1] = mirror.url();
    scene.archive(&format!("{ALL} --dest-table late")).exits(1).says("point the dest at");

    pair.replica.server.execute("START SLAVE");
    // The two archives' markers collide, which comes after the CREATE.
    wait_until("replication to halt", || {
        mirror.rows("SELECT 1 FROM information_schema.processlist WHERE command = 'Slave_SQL'").is_empty()
    });
    assert_eq!(mirror.rows("SELECT v FROM t WHERE id = 1"), ["a"]);
}

#[test]
fn mariadb_replica_takes_no_archive_in_a_replicated_database_and_expires_none() {
    let pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(&dated(Ends::mariadb(), 10));
    scene.archive(&format!("{OLD} --dest-per year --max-rows 2"));
    pair.catch_up();
    let mirror = pair.mirror(scene.dest.database());
    (scene.urls[1], scene.dest) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
    scene.refuses(&format!("{OLD} --dest-table local"), "Archive to a database that only this server has");
    let expire = format!("expire {} --table t --older-than 1d --yes", mirror.url());
    scene.home.run(&expire).exits(1).says("point the dest at");
    scene.archive(&format!("{OLD} --dest-table only_here.t")).exits(0).moved(8);
}

#[test]
fn mariadb_detached_copy_of_an_archive_gives_no_old_values() {
    let pair = Pair::start(&[]);
    let mut scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE; RESET SLAVE ALL");
    scene.urls[1] = pair.mirror(scene.dest.database()).url();
    scene.restore(ALL).exits(1).says(&format!("is a copy of the archive on 127.0.0.1:{}", pair.primary.server.port));
    scene.restore(&format!("{ALL} --adopt")).exits(0).moved(2);
}

#[test]
fn mariadb_replica_is_a_dest_only_if_a_lasting_filter_leaves_the_database_out() {
    for (pattern, is_set_later, is_dest) in [("db%.%", false, true), ("%.t", false, false), ("db%.%", true, false)] {
        let option = format!("--replicate-wild-ignore-table={pattern}");
        let pair = Pair::start(&Vec::from_iter((!is_set_later).then_some(option.as_str())));
        if is_set_later {
            pair.replica
                .server
                .execute(&format!("STOP SLAVE; SET GLOBAL replicate_wild_ignore_table = '{pattern}'; START SLAVE"));
        }
        let mut scene = scene_on(&pair, THREE_ROWS);
        let mirror = pair.mirror(scene.source.database());
        (scene.urls[1], scene.dest) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
        if is_dest {
            scene.archive(DUE).exits(0).moved(2);
            scene.source.execute(&format!("DROP DATABASE {0}; CREATE DATABASE {0}", mirror.name));
            pair.catch_up();
            assert_eq!(mirror.count("t"), 2);
        } else {
            scene.archive(DUE).exits(1).says("in its option file");
        }
    }
}

#[test]
fn mariadb_replicated_database_is_seen_with_an_account_that_only_the_replica_has() {
    let pair = Pair::start(&[]);
    let mut scene = scene_on(&pair, THREE_ROWS);
    pair.catch_up();
    pair.replica.server.execute(&format!("CREATE USER keeper IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO keeper"));
    scene.urls[1] = pair.mirror(scene.source.database()).url().replace("dba:", "keeper:");
    scene.archive(&format!("{DUE} --dest-table local")).exits(1).says("is replicated from");
}

#[test]
fn mysql84_filter_that_a_restart_ends_guards_no_archive() {
    let [primary, replica] = [(); 2].map(|()| PrivateServer::start("mysql", &["--log-bin=log"], &[]));
    replica.server.execute(&format!(
        "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {}, source_user = 'dba', source_password = '{PASSWORD}',
         get_source_public_key = 1; CHANGE REPLICATION FILTER REPLICATE_WILD_IGNORE_TABLE = ('db%.%'); START REPLICA",
        primary.server.port
    ));
    let mut scene = Ends(Some([primary.server, Server::mysql84()])).scene(THREE_ROWS);
    scene.urls[1] = scene.urls[0].replace(&format!(":{}/", primary.server.port), &format!(":{}/", replica.server.port));
    scene.archive(DUE).exits(1).says("in its option file");
}

#[test]
fn mysql84_replicas_are_found_and_are_no_source() {
    let [primary, replica] = std::thread::scope(|scope| {
        [(); 2]
            .map(|()| scope.spawn(|| PrivateServer::start("mysql", &["--log-bin=log"], &[])))
            .map(|started| started.join().unwrap())
    });
    replica.server.execute(&format!(
        "CHANGE REPLICATION SOURCE TO source_host = '127.0.0.1', source_port = {}, source_user = 'dba', source_password = '{PASSWORD}',
         get_source_public_key = 1; START REPLICA",
        primary.server.port
    ));
    let mut scene = Ends(Some([primary.server, Server::mysql84()])).scene(THREE_ROWS);
    let mirror = Database { server: replica.server, ..scene.source.database().clone() };
    wait_until("the replica", || {
        crate::support::Session::open(replica.server).try_rows(&format!("SELECT 1 FROM {}.t", mirror.name)).is_ok()
    });
    replica.server.execute("STOP REPLICA SQL_THREAD");
    let mut run = scene.home.start(&scene.line("archive", DUE));
    scene.waits_for(&mut run, "its SQL thread is stopped");
    replica.server.execute("START REPLICA");
    run.finish().exits(0).moved(2);
    scene.urls[0] = mirror.url();
    scene.refuses(ALL, &format!("is a replica of 127.0.0.1:{}", primary.server.port));
}

#[test]
fn postgres_failover_doubles_no_rows_of_a_table_with_no_key() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let standby = PrivateServer::start("standby", &[&primary.server.port.to_string()], &[]);
    let tables = "CREATE TABLE t (id int); CREATE INDEX ON t (id); INSERT INTO t VALUES (1), (2)";
    let mut scenes = [(); 2].map(|()| Ends(Some([primary.server, Server::postgres()[1]])).scene(tables));
    scenes[1].urls[1] = format!("file://{}", scenes[1].home.path("cold").display());
    let mirrors = scenes.each_ref().map(|scene| Database { server: standby.server, ..scene.source.database().clone() });
    wait_until("the standby", || mirrors[1].session().try_rows("SELECT FROM t").is_ok());
    mirrors[0].execute("SELECT pg_promote()");
    scenes.iter().for_each(|scene| drop(scene.archive("--where id=1").exits(0).moved(1)));
    primary.kill();
    for (scene, mirror) in scenes.iter_mut().zip(mirrors) {
        (scene.urls[0], scene.source) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
        scene.archive("--where id>0").exits(1).says("would be doubled");
        scene.archive("--where id>0 --takeover").exits(1).says("would be doubled");
        scene.restore("--where id>0").exits(1).says("would be doubled");
        mirror.execute("DELETE FROM t WHERE id = 1");
        scene.archive("--where id>0 --adopt").exits(0).moved(1);
        scene.restore("--where id>0").exits(0).moved(2);
    }
}

#[test]
fn postgres_standbys_are_found_and_waited_for_and_one_that_is_promoted_is_the_same_source() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let standby = PrivateServer::start("standby", &[&primary.server.port.to_string()], &[]);
    let ends = Ends(Some([primary.server, Server::postgres()[1]]));
    let mut scene = ends.scene(&dated(ends, 9000));
    let mirror = Database { server: standby.server, ..scene.source.database().clone() };
    wait_until("the standby", || mirror.session().try_rows("SELECT FROM t LIMIT 1").is_ok());
    mirror.execute("SELECT pg_wal_replay_pause()");
    let mut run = scene.home.start(&scene.line("archive", OLD));
    scene.waits_for(&mut run, "behind, over 5s");
    assert!(scene.source.count("t") > 7000);
    mirror.execute("SELECT pg_wal_replay_resume()");
    run.finish().exits(0).moved(9000);

    wait_until("the deletes", || mirror.count("t") == 40);
    mirror.execute("SELECT pg_promote()");
    (scene.urls[0], scene.source) = (mirror.url(), crate::place::Place::Server(mirror.clone()));
    // While the primary lives, this is a clone, such as a staging server.
    scene.restore(ALL).exits(1).says("is the archive of");
    primary.kill();
    scene.archive(ALL).exits(0).moved(40);
}
