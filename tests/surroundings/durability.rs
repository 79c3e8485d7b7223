//! A row leaves only once its copy would outlive a crash or a failover of the dest.

use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};
use crate::{ALL, OLD, counts, dated};

fn a_crash_straight_after_the_run_loses_nothing(kind: &str) {
    let mut lazy = PrivateServer::start(kind, &["--innodb-flush-log-at-trx-commit=0"], &[]);
    let ends = Ends(Some([Server::source(), lazy.server]));
    let mut scene = ends.scene(&dated(ends, 600));
    scene.dest.execute("DO 0");
    scene.limit_account(1, "SELECT, INSERT, DELETE, CREATE");
    scene.archive(OLD).exits(0).moved(600);
    lazy.restart();
    assert_eq!(counts(&scene), [40, 600]);

    lazy.server.execute("SET GLOBAL innodb_flush_log_at_timeout = 2700");
    scene.refuses(ALL, "flushes only every 2700 s");
}

#[test]
fn mariadb_that_flushes_lazily_is_waited_for() {
    a_crash_straight_after_the_run_loses_nothing("mariadb");
}

#[test]
fn mariadb_to_mysql84_that_flushes_lazily_is_waited_for() {
    a_crash_straight_after_the_run_loses_nothing("mysql");
}

#[test]
fn mariadb_to_mysql84_with_no_redo_log_is_refused() {
    let careless = PrivateServer::start("mysql", &[], &[]);
    if !careless.server.is_mysql57() {
        careless.server.execute("ALTER INSTANCE DISABLE INNODB REDO_LOG");
        Ends(Some([Server::source(), careless.server])).scene(THREE_ROWS).refuses(DUE, "has no redo log");
    }
}

#[test]
fn postgres_that_never_syncs_is_refused() {
    let careless = PrivateServer::start("postgres", &["--fsync=off"], &[]);
    Ends(Some([Server::postgres()[0], careless.server])).scene(THREE_ROWS).refuses(DUE, "fsync=off");
}

#[test]
fn postgres_that_stops_syncing_in_mid_run_stops_it() {
    let dest = PrivateServer::start("postgres", &[], &[]);
    let scene = Ends(Some([Server::postgres()[0], dest.server])).scene(THREE_ROWS);
    let set = |value: &str| {
        dest.server.execute(&format!("ALTER SYSTEM SET fsync = {value}"));
        dest.server.execute("SELECT pg_reload_conf()");
        wait_until("the reload", || {
            scene.dest.count(&format!("pg_settings WHERE name = 'fsync' AND setting = '{value}'")) == 1
        });
    };
    let run = scene.held_at("journaled", "archive", DUE);
    set("off");
    scene.finish(run, "journaled").exits(1).says("fsync=off");
    assert_eq!(scene.source.count("t"), 3);
    set("on");
    scene.archive(DUE).exits(0).moved(2);
    assert_eq!(counts(&scene), [1, 2]);
}

#[test]
fn mariadb_replicas_of_the_receiving_side_get_each_batch_first() {
    let pair = Pair::start(&[]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    pair.catch_up();
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    let mut run = scene.home.start(&scene.line("archive", DUE));
    scene.waits_for(&mut run, "the dest's replica");
    assert_eq!(scene.source.count("t"), 3);
    pair.replica.server.execute("START SLAVE");
    run.finish().exits(0).moved(2);

    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let mut run = scene.held_at("journaled", "restore", ALL);
    pair.replica.server.execute("STOP SLAVE SQL_THREAD");
    scene.home.release("journaled");
    scene.waits_for(&mut run, "the source's replica");
    assert_eq!(scene.dest.count("t"), 2);
    pair.replica.server.execute("START SLAVE");
    run.finish().exits(0).moved(2);
}

#[test]
fn mariadb_replica_is_waited_for_though_it_is_watched_or_filters_other_tables() {
    let pair = Pair::start(&["--replicate-wild-ignore-table=%.\\_%"]);
    let waits = |scene: &Scene, command: &str, flags: &str, side: &str| {
        pair.catch_up();
        let mut run = scene.held_at("journaled", command, flags);
        pair.replica.server.execute("STOP SLAVE SQL_THREAD");
        scene.home.release("journaled");
        scene.waits_for(&mut run, &format!("the {side}'s replica"));
        pair.replica.server.execute("START SLAVE");
        run.finish().exits(0).moved(2);
    };
    waits(&Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS), "archive", DUE, "dest");
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    waits(
        &scene,
        "restore",
        &format!("{ALL} --watch-replica {}", pair.mirror(scene.source.database()).url()),
        "source",
    );
}

#[test]
fn postgres_standbys_of_the_dest_get_each_batch_first() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let link = crate::proxy::Proxy::to(primary.server.port);
    let standby = PrivateServer::start("standby", &[&link.port.to_string()], &[]);
    let scene = Ends(Some([Server::postgres()[0], primary.server])).scene(THREE_ROWS);
    let public = Database { server: primary.server, name: "public".to_owned() };
    wait_until("the standby", || public.count("pg_stat_replication WHERE replay_lsn IS NOT NULL") == 1);
    link.stall(crate::proxy::Flow::Replies);
    let mut run = scene.home.start(&scene.line("archive", DUE));
    scene.waits_for(&mut run, "the dest's replica");
    assert_eq!(scene.source.count("t"), 3);
    link.resume();
    run.finish().exits(0).moved(2);

    let mut run = scene.held_at("journaled", "archive", ALL);
    link.lead_to(Server::postgres()[0].port);
    link.cut();
    wait_until("the standby's end", || public.count("pg_stat_replication") == 0);
    scene.home.release("journaled");
    scene.waits_for(&mut run, "has disconnected");
    assert_eq!(scene.source.count("t"), 1);
    link.lead_to(primary.server.port);
    run.finish().exits(0).moved(1);
    drop(standby);
}

/// The replica dies, and then the run has to plan again. `flags` lead to that.
fn a_replica_that_is_down_is_not_forgotten(mut scene: Scene, replica: &mut PrivateServer, flags: &str) {
    let links = scene.proxied();
    let mut run = scene.held_at("deleted", "archive", &format!("{OLD} {flags}"));
    replica.kill();
    if !flags.contains("--dest-per") {
        links[0].cut();
    }
    scene.home.release("deleted");
    scene.waits_for(&mut run, "the dest's replica");
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert!(scene.source.count("t") > 40);
    replica.restart();
    run.finish().exits(0).moved(50);
}

fn two_months(ends: Ends) -> Scene {
    let scene = ends.scene(&dated(ends, 50));
    scene.source.execute("UPDATE t SET created = '2019-06-15' WHERE id <= 5");
    scene
}

#[test]
fn mariadb_replica_that_is_down_is_not_forgotten() {
    let mut pair = Pair::start(&[]);
    for flags in ["--batch-rows 5", "--dest-per month"] {
        pair.catch_up();
        let scene = two_months(Ends(Some([Server::source(), pair.primary.server])));
        a_replica_that_is_down_is_not_forgotten(scene, &mut pair.replica, flags);
    }
}

#[test]
fn postgres_standby_that_is_down_is_not_forgotten() {
    let primary = PrivateServer::start("postgres", &[], &[]);
    let mut standby = PrivateServer::start("standby", &[&primary.server.port.to_string()], &[]);
    let public = Database { server: primary.server, name: "public".to_owned() };
    for flags in ["--batch-rows 5", "--dest-per month"] {
        wait_until("the standby", || public.count("pg_stat_replication WHERE state = 'streaming'") == 1);
        let scene = two_months(Ends(Some([Server::postgres()[0], primary.server])));
        a_replica_that_is_down_is_not_forgotten(scene, &mut standby, flags);
    }
}

#[test]
fn mariadb_replica_of_an_earlier_step_is_not_forgotten() {
    let mut pair = Pair::start(&[]);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let [source, dest] = &scene.urls;
    let step = |id| {
        format!(
            "[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'\nwhere = 'id = {id}'\n"
        )
    };
    scene.home.apply(&format!("[[job]]\nname = 'j'\n{}{}", step(1), step(2)));
    pair.catch_up();
    scene.home.hold("deleted");
    let mut run = scene.home.start("run j --wait");
    wait_until("the first delete", || scene.home.reached("deleted"));
    pair.replica.kill();
    scene.home.release("deleted");
    scene.waits_for(&mut run, "the dest's replica");
    assert_eq!(scene.source.count("t"), 2);
    pair.replica.restart();
    run.finish().exits(0);
}

pub fn follow(replica: &PrivateServer, channel: &str, primary: &PrivateServer) {
    replica.server.execute(&format!(
        "CHANGE MASTER '{channel}' TO master_host = '127.0.0.1', master_port = {}, master_user = 'dba',
         master_password = '{PASSWORD}', master_use_gtid = no, master_log_file = 'log.000001', master_log_pos = 4",
        primary.server.port
    ));
    replica.server.execute(&format!("START SLAVE '{channel}'"));
    let catalog = Database { server: primary.server, name: "information_schema".to_owned() };
    wait_until("the replica", || catalog.count("processlist WHERE command = 'Binlog Dump'") > 0);
}

fn waits_while_stopped(scene: &Scene, replica: &PrivateServer, flags: &str) {
    let mut run = scene.held_at("journaled", "archive", &format!("{DUE} {flags}"));
    replica.server.execute("STOP ALL SLAVES");
    scene.home.release("journaled");
    scene.waits_for(&mut run, &format!("the dest's replica 127.0.0.1:{}", replica.server.port));
    assert_eq!(scene.source.count("t"), 3);
    replica.server.execute("START ALL SLAVES");
    run.finish().exits(0).moved(2);
}

#[test]
fn mariadb_replica_behind_a_relay_is_waited_for_unless_that_filters() {
    let (pair, leaf) = (Pair::start(&["--log-slave-updates"]), PrivateServer::start("mariadb", &[], &[]));
    follow(&leaf, "", &pair.replica);
    // The leaf's GTIDs then name only the relay.
    pair.catch_up();
    pair.replica.server.execute("CREATE DATABASE only_on_the_relay");
    let scene = || Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    waits_while_stopped(&scene(), &leaf, "");
    waits_while_stopped(&scene(), &leaf, &format!("--dest-replica {}", pair.replica.server.unborn_database().url()));

    let filtered = scene();
    let ignore = format!("SET GLOBAL replicate_wild_ignore_table = '{}.%'", filtered.dest.database().name);
    ["STOP SLAVE", &ignore, "START SLAVE"].iter().for_each(|sql| pair.replica.server.execute(sql));
    filtered.archive(&format!("{DUE} --max-time 30s")).exits(0).moved(2);
}

#[test]
fn mariadb_replica_is_waited_for_whatever_it_does_to_other_databases() {
    let pair = Pair::start(&["--crm.replicate-do-db=crm"]);
    let other = PrivateServer::start("mariadb", &["--log-bin=log"], &[]);
    follow(&pair.replica, "crm", &other);
    let scene = Ends(Some([Server::source(), pair.primary.server])).scene(THREE_ROWS);
    let rewrite = format!("SET GLOBAL replicate_rewrite_db = '{}_2019->old'", scene.dest.database().name);
    let namesake = format!("SET GLOBAL replicate_ignore_db = '{}'", scene.dest.database().name.to_uppercase());
    ["STOP SLAVE", &rewrite, &namesake, "START SLAVE"].iter().for_each(|sql| pair.replica.server.execute(sql));
    pair.primary.server.execute("CREATE DATABASE caught_up");
    wait_until("the replica", || {
        Database { server: pair.replica.server, name: "information_schema".to_owned() }
            .count("schemata WHERE schema_name = 'caught_up'")
            == 1
    });
    waits_while_stopped(&scene, &pair.replica, "");
}

#[test]
fn sqlite_archive_that_is_moved_in_mid_run_stops_it() {
    let scene = Ends::sqlite().scene(THREE_ROWS).with_dest("PRAGMA journal_mode = WAL");
    scene.archive("--where id=1").exits(0).moved(1);
    let run = scene.held_at("journaled", "archive", ALL);
    let moved = scene.home.path("moved.db");
    std::fs::rename(scene.home.path("dest.db"), &moved).unwrap();
    scene.finish(run, "journaled").exits(1).says("has been moved");
    assert_eq!(scene.source.count("t"), 2);
    assert_eq!(crate::place::Place::File(moved).count("t WHERE id = 1"), 1);
}

#[test]
fn mariadb_replicas_that_never_get_the_archive_are_told_of_and_not_waited_for() {
    let pair = Pair::with_options(&["--binlog-ignore-db=unlogged"], &[]);
    for source in [Server::source(), pair.primary.server] {
        let scene = Ends(Some([source, pair.primary.server])).scene(THREE_ROWS);
        pair.catch_up();
        let dest = format!("--dest-table unlogged.t_{}", source.port);
        scene.archive(&format!("{DUE} {dest}")).exits(0).moved(2).says("leaves unlogged out of its binlog");
    }
}

#[test]
fn postgres_archive_that_takes_no_deletes_is_not_restored_from() {
    let scene = Ends::postgres().scene("CREATE TABLE t (id int); CREATE INDEX ON t (id); INSERT INTO t VALUES (1)");
    scene.archive("--where id=1").exits(0);
    let publication = format!("p_{}", scene.dest.database().name);
    scene.dest.execute(&format!("CREATE PUBLICATION {publication} FOR TABLE t"));
    scene.restore("--where id=1").exits(1).says("REPLICA IDENTITY FULL");
    assert_eq!(scene.source.count("t"), 0);
    scene.dest.execute("ALTER TABLE t REPLICA IDENTITY FULL");
    scene.restore("--where id=1").exits(0).moved(1);
    scene.dest.execute(&format!("DROP PUBLICATION {publication}"));
}

#[test]
fn file_system_that_is_in_memory_or_no_longer_mounted_takes_no_rows() {
    for (scheme, name) in [("file", "shop"), ("sqlite", "shop.db")] {
        let mut scene = Ends::sqlite().scene(THREE_ROWS);
        let (share, place) = (tempfile::tempdir_in("/dev/shm").unwrap(), scene.home.path("cold"));
        std::os::unix::fs::symlink(share.path(), &place).unwrap();
        scene.urls[1] = format!("{scheme}://{}/{name}", place.display());
        scene.archive("--where id=1").exits(1).says("a reboot would lose its rows");
        scene.archive("--where id=1 --adopt").exits(0);
        scene.archive("--where id=2").exits(0).moved(1);
        std::fs::remove_file(&place).unwrap();
        std::fs::create_dir_all(place.join("shop/_stowdeck/_ledger")).unwrap();
        scene.restore(ALL).exits(1);
        scene.archive(ALL).exits(1).says("is no longer on the file system at /dev/shm");
        assert_eq!(scene.source.count("t"), 1);
        scene.archive(&format!("{ALL} --adopt")).exits(0).moved(1);
    }
}

#[test]
fn sqlite_copy_of_an_archive_gives_no_old_values() {
    let mut scene = Ends::sqlite().scene(THREE_ROWS);
    scene.archive(DUE).exits(0);
    let [original, copy] = ["dest.db", "copy.db"].map(|name| scene.home.path(name));
    std::fs::copy(&original, &copy).unwrap();
    scene.urls[1] = format!("sqlite://{}", copy.display());
    scene.restore(ALL).exits(1).says("is a copy of the archive");
    std::fs::remove_file(&original).unwrap();
    std::os::unix::fs::symlink(copy, original).unwrap();
    scene.restore(ALL).exits(0).moved(2);
}

#[test]
fn postgres_copy_of_an_archives_database_gives_no_old_values() {
    let dest = PrivateServer::start("postgres", &[], &[]);
    let mut scene = Ends(Some([Server::postgres()[0], dest.server])).scene(THREE_ROWS);
    let server = scene.urls[1].split("/postgres?").next().unwrap().to_owned();
    dest.server.execute("CREATE DATABASE history");
    scene.urls[1] = format!("{server}/history");
    scene.archive(DUE).exits(0);
    dest.server.execute("CREATE DATABASE stale TEMPLATE history");
    scene.urls[1] = format!("{server}/stale");
    scene.restore(ALL).exits(1).says("is a copy of the archive in the database history");
    dest.server.execute("DROP DATABASE history");
    scene.restore(ALL).exits(0).moved(2);
}

#[test]
fn mariadb_or_postgres_copy_of_an_archive_beside_it_gives_no_old_values() {
    for ends in [Ends::mariadb(), Ends::postgres()] {
        let mut scene = ends.scene(THREE_ROWS);
        scene.archive(DUE).exits(0);
        let original = scene.dest.database().clone();
        let like = |table: &str| match original.server.is_postgres() {
            true => format!("CREATE TABLE {table} (LIKE {}.{table} INCLUDING ALL)", original.name),
            false => format!("CREATE TABLE {table} LIKE {}.{table}", original.name),
        };
        let copy = |table| format!("{}; INSERT INTO {table} SELECT * FROM {}.{table}", like(table), original.name);
        scene.urls[1] = original.server.database(&["t", "_stowdeck_movers"].map(copy).join("; ")).url();
        scene.restore(ALL).exits(1).says(&format!("is a copy of the archive {}.t", original.name));
        original.execute("DROP TABLE t");
        scene.restore(ALL).exits(0).moved(2);
    }
}

#[test]
fn mariadb_that_enforces_another_engine_is_refused_at_once() {
    let private = PrivateServer::start("mariadb", &[], &[]);
    let scene = Ends(Some([Server::source(), private.server])).scene(THREE_ROWS);
    private.server.execute("SET GLOBAL enforce_storage_engine = Aria");
    scene.archive(DUE).exits(1).says("unset enforce_storage_engine");
    assert_eq!(scene.source.count("t"), 3);
}
