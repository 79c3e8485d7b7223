//! Archiving, purging and restoring distributed tables.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Cluster, ORDERS, on_both_sides};
use crate::scene::{DUE, Ends, Report, Scene};
use crate::support::server::PASSWORD;
use crate::support::{Outcome, Server, wait_until};

const FAMILIES: &str = "--where due=1 --with-children";

fn counts(scene: &Scene) -> [u64; 2] {
    ["t", "line"].map(|table| scene.source.database().count(table))
}

fn source_rows(scene: &Scene) -> [Vec<String>; 2] {
    ["t", "line"].map(|table| {
        let mut rows = scene.source.database().rows(&format!("SELECT own::text FROM {table} own"));
        rows.sort();
        rows
    })
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn families_go_to_an_archive_distributed_alike_and_come_back_with_no_commit_in_two_phases() {
    let cluster = Cluster::start();
    let scene = cluster.scene(ORDERS);
    let before = source_rows(&scene);
    scene.archive(&format!("{FAMILIES} --dry-run")).exits(0).says("citus");
    scene.archive(&format!("{FAMILIES} --batch-rows 50")).exits(0);
    assert_eq!(counts(&scene), [200, 400]);
    assert_eq!(["t", "line"].map(|table| on_both_sides(&scene, table)), before);
    let schema = &scene.dest.database().name;
    let spread = format!(
        "SELECT distribution_column, shard_count, count(*) FROM citus_tables WHERE table_name::text LIKE '{schema}.%' GROUP BY 1, 2, colocation_id"
    );
    assert_eq!(cluster.rows(&spread), ["tenant|6|2"]);
    scene.restore("--where 1=1").exits(0);
    assert_eq!(source_rows(&scene), before);

    cluster.rows("ALTER SYSTEM SET citus.recover_2pc_interval = -1");
    cluster.rows("SELECT pg_reload_conf(), recover_prepared_transactions()");
    let prepared = || cluster.rows("SELECT count(*) FROM pg_dist_transaction");
    let so_far = prepared();
    scene.home.run(&scene.line("purge", FAMILIES)).exits(0);
    assert_eq!((counts(&scene), prepared()), ([200, 400], so_far));
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn other_servers_and_files_take_distributed_rows_and_give_them_back() {
    let cluster = Cluster::start();
    for dest in [Some(Server::postgres()[1]), None] {
        let mut scene = Ends(Some([cluster.server(), dest.unwrap_or(cluster.server())])).scene(ORDERS);
        if dest.is_none() {
            scene.urls[1] = format!("file://{}", scene.home.path("files").display());
        }
        let before = source_rows(&scene);
        scene.archive(FAMILIES).exits(0);
        assert_eq!(counts(&scene), [200, 400]);
        scene.restore("--where 1=1").exits(0);
        assert_eq!(source_rows(&scene), before);
    }
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_plain_table_is_archived_into_citus_by_the_column_given() {
    let cluster = Cluster::start();
    let sql = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT n, md5(n::text) FROM generate_series(1, 300) n";
    let scene = Ends(Some([Server::postgres()[0], cluster.server()])).scene(sql);
    scene.refuses("--where 1=1 --distribute-by v", "key");
    let before = scene.source.exact("t");
    scene.archive("--where 1=1 --distribute-by id").exits(0).moved(300);
    assert_eq!(cluster.rows("SELECT distribution_column FROM citus_tables"), ["id"]);
    scene.restore("--where 1=1").exits(0).moved(300);
    assert_eq!(scene.source.exact("t"), before);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_filter_means_on_the_workers_what_it_means_on_the_coordinator() {
    let cluster = Cluster::start();
    for worker in &cluster.workers {
        worker.server.execute("SET citus.enable_ddl_propagation = off; ALTER ROLE dba SET timezone = 'Asia/Tokyo'; ALTER ROLE dba SET datestyle = 'German, DMY'");
    }
    let tenants =
        "CREATE TABLE gone (id int PRIMARY KEY); SELECT create_reference_table('gone'); INSERT INTO gone VALUES (3)";
    let scene = cluster.scene(&format!("{ORDERS}; DROP TABLE line; {tenants}"));
    let before = scene.source.database().rows("SELECT own::text FROM t own ORDER BY 1");
    scene.archive("--where \"at < '2020-01-02 00:00'\"").exits(0).moved(23);
    scene.archive("--where \"at::date = '2020-01-02'\"").exits(0).moved(24);
    scene.archive("--where 'tenant IN (SELECT id FROM gone)'").exits(0).moved(27);
    scene.archive("--column at --older-than 1d").exits(0).moved(526);
    assert_eq!(on_both_sides(&scene, "t"), before);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn an_account_with_few_rights_archives_a_partitioned_table() {
    let cluster = Cluster::start();
    let mut scene = Ends(Some([cluster.server(), Server::postgres()[1]])).scene(
        "CREATE TABLE t (tenant text, day date, due int, PRIMARY KEY (tenant, day)) PARTITION BY RANGE (day);
         CREATE TABLE t_old PARTITION OF t FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
         CREATE TABLE t_new PARTITION OF t FOR VALUES FROM ('2020-02-01') TO ('2021-01-01');
         SELECT create_distributed_table('t', 'tenant', shard_count => 4);
         INSERT INTO t SELECT 'it''s ' || n % 7, date '2020-01-01' + n, (n < 50)::int FROM generate_series(0, 99) n",
    );
    let schema = &scene.source.database().name;
    cluster.rows(&format!(
        "CREATE ROLE app LOGIN PASSWORD '{PASSWORD}'; GRANT USAGE ON SCHEMA {schema} TO app; GRANT SELECT, UPDATE, DELETE ON {schema}.t TO app"
    ));
    scene.refuses("--column day --older-than 1d --whole-partitions", "whole_partitions");
    scene.urls[0] = scene.urls[0].replace("dba:", "app:");
    scene.archive(DUE).exits(0).moved(50);
    assert_eq!([scene.source.database().count("t"), scene.dest.database().count("t")], [50, 50]);
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn what_cannot_be_locked_in_one_shard_is_refused() {
    let cluster = Cluster::start();
    for (columns, spread, cause) in [
        ("id int PRIMARY KEY", "create_reference_table('t')", "is a reference table"),
        ("id int", "create_distributed_table('t', 'id', shard_count => 2)", "key"),
    ] {
        let scene = cluster.scene(&format!("CREATE TABLE t ({columns}); SELECT {spread}; INSERT INTO t VALUES (1)"));
        scene.refuses("--where 1=1", cause);
    }
    let mut scene = cluster.scene(ORDERS);
    let [coordinator, worker] =
        [&cluster.coordinator, &cluster.workers[0]].map(|node| format!(":{}/", node.server.port));
    scene.urls[0] = scene.urls[0].replace(&coordinator, &worker);
    scene.refuses(FAMILIES, "connect to the coordinator");
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_kill_at_any_stage_loses_nothing() {
    let cluster = Cluster::start();
    let scene = cluster.scene(ORDERS);
    let before = source_rows(&scene);
    for stage in ["inserted", "verified", "locked", "marked", "deleted", "committed"] {
        scene.crash_at(stage, "archive", &format!("{FAMILIES} --batch-rows 40"));
    }
    scene.archive(FAMILIES).exits(0);
    assert_eq!((counts(&scene), ["t", "line"].map(|table| on_both_sides(&scene, table))), ([200, 400], before));
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_shard_stays_where_it_is_while_its_rows_are_locked() {
    let cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let run = scene.held_at("locked", "archive", "--where tenant=3 --with-children");
    let ports = cluster.workers.each_ref().map(|worker| worker.server.port);
    let moving = format!(
        "SELECT citus_move_shard_placement(get_shard_id_for_distribution_column('t', 3), '127.0.0.1', {}, '127.0.0.1', {})",
        ports[0], ports[1]
    );
    let source = scene.source.database().clone();
    let mover = std::thread::spawn(move || source.execute(&moving));
    let waits = "SELECT 1 FROM citus_lock_waits WHERE blocked_statement LIKE '%citus_move_shard_placement%'";
    wait_until("the move to wait", || mover.is_finished() || !cluster.rows(waits).is_empty());
    assert_eq!(cluster.shards_by_worker(), [12, 0]);
    scene.finish(run, "locked").exits(0);
    mover.join().unwrap();
    assert_eq!((cluster.shards_by_worker(), counts(&scene)), ([10, 2], [570, 1140]));
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn no_write_is_lost_while_shards_move_under_an_archive() {
    let cluster = Cluster::start();
    let scene = cluster.lopsided_scene();
    let (source, is_over) = (scene.source.database().clone(), AtomicBool::new(false));
    let citus = |words: &str| scene.home.run(&format!("citus {words} --connection {} --yes", scene.urls[0])).exits(0);
    let (written, moved_meanwhile) = std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (mut session, mut random) = (source.session(), fastrand::Rng::with_seed(20));
            let (mut written, mut newest) = (BTreeMap::new(), 600);
            for turn in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                newest += i32::from(turn % 4 == 0);
                let id = if turn % 4 == 0 { newest } else { newest - random.i32(0..200) };
                let sql = match turn % 4 {
                    0 => format!("INSERT INTO t VALUES ({}, {id}, 1, now(), '{turn}') RETURNING id", id % 20),
                    _ => format!("UPDATE t SET v = '{turn}' WHERE tenant = {} AND id = {id} RETURNING id", id % 20),
                };
                written.extend(session.rows(&sql).pop().map(|id| (id, turn.to_string())));
                std::thread::sleep(std::time::Duration::from_millis(3));
            }
            written
        });
        let mover = scope.spawn(|| {
            citus("rebalance");
            citus(&format!("drain --worker {}", cluster.worker(0)));
        });
        let mut runs = Vec::new();
        while !mover.is_finished() {
            runs.push(scene.archive(&format!("{FAMILIES} --batch-rows 20")));
        }
        is_over.store(true, Ordering::Relaxed);
        mover.join().unwrap();
        let moved = |run: Outcome| {
            assert!(matches!(run.code, Some(0 | 3)), "{run:?}");
            run.json()["rows_moved"].as_u64().unwrap()
        };
        (writer.join().unwrap(), runs.into_iter().map(moved).sum::<u64>())
    });
    assert_eq!(cluster.shards_by_worker(), [0, 12]);
    assert!(moved_meanwhile > 400 && written.len() > 100, "{moved_meanwhile} {}", written.len());
    scene.archive("--where 1=1 --with-children").exits(0);
    let archived = scene.dest.database().rows("SELECT id, v FROM t");
    let archived = BTreeMap::from_iter(archived.iter().filter_map(|row| row.split_once('|')));
    assert_eq!((counts(&scene), scene.dest.database().count("line")), ([0, 0], 1200));
    assert!((1..=600).all(|id| archived.contains_key(id.to_string().as_str())));
    for (id, value) in &written {
        assert_eq!(archived.get(id.as_str()), Some(&value.as_str()), "{id}");
    }
}

#[test]
#[ignore = "needs STOWDECK_TEST_CITUS"]
fn a_key_of_an_extensions_type_is_walked_and_a_distributed_schema_takes_no_archive() {
    let cluster = Cluster::start();
    cluster.rows("CREATE EXTENSION citext");
    let scene = cluster.scene(
        "CREATE TABLE t (tenant public.citext, id int, PRIMARY KEY (tenant, id)); SELECT create_distributed_table('t', 'tenant', shard_count => 2);
         INSERT INTO t SELECT 'Shop' || n % 3, n FROM generate_series(1, 30) n",
    );
    cluster.rows("CREATE SCHEMA tenant; SELECT citus_schema_distribute('tenant')");
    scene.refuses("--where 1=1 --dest-table tenant.t", "is a distributed schema");
    scene.archive("--where 'id > 10' --batch-rows 7").exits(0).moved(20);
}
