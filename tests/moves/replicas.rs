//! Reading from a replica that lags, stops, dies or differs. Each test has servers of its own.

use mysql::prelude::Queryable;

use crate::place::Place;
use crate::scene::{COLUMNS, Ends, Report, Scene, THREE_ROWS};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Server, wait_until};

/// A scene whose source is on the pair, the replica's side of it, and the flag that reads from there.
fn replicated(pair: &Pair, sql: &str) -> (Scene, Database, String) {
    let scene = Ends(Some([pair.primary.server, Server::dest()])).scene(sql);
    pair.catch_up();
    let mirror = pair.mirror(scene.source.database());
    let flag = format!("--replica {}", mirror.url());
    (scene, mirror, flag)
}

fn rows_read(database: &Database) -> u64 {
    let sql = format!(
        "SELECT IFNULL(SUM(rows_read), 0) FROM information_schema.table_statistics WHERE table_schema = '{}'",
        database.name
    );
    database.rows(&sql)[0].parse().unwrap()
}

fn the_search_runs_on_the_replica(pair: &Pair) {
    pair.primary.server.execute("SET GLOBAL userstat = 1");
    let (scene, mirror, replica) = replicated(
        pair,
        &format!(
            "CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT seq, seq % 1000 = 0, 'a' FROM seq_1_to_80000; ANALYZE TABLE t"
        ),
    );
    let before = [scene.source.database(), &mirror].map(rows_read);
    scene.archive(&format!("--where due=1 {replica}")).exits(0).moved(80);
    let after = [scene.source.database(), &mirror].map(rows_read);
    assert!(after[0] - before[0] < 500 && after[1] - before[1] >= 80_000, "{before:?} {after:?}");
}

/// Each row is wrong on the replica in another way.
fn a_replica_that_differs_costs_no_row(pair: &Pair) {
    let table = format!(
        "CREATE TABLE t ({COLUMNS}, KEY (due));
         INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 0, 'c'), (5, 1, 'e'), (6, 1, 'f'), (7, 1, 'g')"
    );
    let damage =
        "UPDATE t SET v = 'stale' WHERE id IN (1, 6); DELETE FROM t WHERE id = 2; UPDATE t SET due = 1 WHERE id = 3;
                  INSERT INTO t VALUES (4, 1, 'ghost'); UPDATE t SET due = 0 WHERE id = 5";
    let (scene, mirror, replica) = replicated(pair, &table);
    mirror.execute(damage);
    scene.archive(&format!("--where 'due = 1 AND id >= 6' --keep-source {replica}")).exits(0);
    assert_eq!(scene.dest.table("t"), "6|1|f 7|1|g");
    scene.archive(&format!("--where due=1 {replica}")).exits(0).moved(5).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b 5|1|e 6|1|f 7|1|g");
}

fn only_a_true_replica_is_read(pair: &Pair) {
    let (scene, mirror, replica) = replicated(pair, &format!("{THREE_ROWS}; CREATE INDEX by_due ON t (due)"));
    scene.refuses(&format!("--where due=1 --replica {}", scene.urls[0]), "is not a replica");
    scene.refuses(&format!("--where due=1 --dest-replica {}", mirror.url()), "which is not");
    scene.refuses(&format!("--where due=1 {}", replica.replace(PASSWORD, "wrong")), "replica: cannot connect");
    Ends::mariadb().scene(THREE_ROWS).refuses(&format!("--where due=1 {replica}"), "which is not");
    mirror
        .execute(&format!("CREATE USER plain IDENTIFIED BY '{PASSWORD}'; GRANT SELECT ON {}.* TO plain", mirror.name));
    let plain = format!("--where due=1 {}", replica.replace("dba:", "plain:"));
    scene.refuses(&plain, "GRANT REPLICA MONITOR ON *.* TO 'plain'@'%'");
    mirror.execute("GRANT REPLICA MONITOR ON *.* TO plain; DROP INDEX by_due ON t");
    scene.refuses(&plain, "lacks the index by_due");
    mirror.execute("CREATE INDEX by_due ON t (due)");
    scene.archive(&plain).exits(0).moved(2);
    assert!(!scene.home.run("logs 1").out.contains(PASSWORD));
}

#[test]
fn mariadb_rows_are_found_on_the_replica_and_confirmed_on_the_primary() {
    let pair = Pair::start(&["--userstat=1", "--slave-exec-mode=IDEMPOTENT"]);
    pair.primary.server.execute("SET GLOBAL binlog_format = ROW");
    the_search_runs_on_the_replica(&pair);
    a_replica_that_differs_costs_no_row(&pair);
    only_a_true_replica_is_read(&pair);
}

fn a_stopped_or_dead_replica_pauses_the_run(pair: &mut Pair) {
    let (scene, mirror, replica) = replicated(pair, THREE_ROWS);
    let mut run = scene.held_at(
        "read",
        "archive",
        &format!("--where due=1 --batch-rows 1 --sleep 300ms --reconnect-for 1s {replica}"),
    );
    mirror.execute("STOP SLAVE SQL_THREAD");
    scene.home.release("read");
    scene.waits_for(&mut run, "is unknown: its SQL thread is stopped");
    pair.replica.kill();
    scene.waits_for(&mut run, "is unknown: cannot connect");
    assert_eq!(scene.source.count("t WHERE id = 2"), 1);
    pair.replica.restart();
    run.finish().exits(0).moved(2).left(&[]);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

fn a_lagging_replica_holds_pt_archivers_line_until_the_limit_is_raised(pair: &Pair) {
    let (scene, mirror, _) = replicated(pair, THREE_ROWS);
    mirror.execute("STOP SLAVE; CHANGE MASTER TO master_delay = 3600; START SLAVE");
    scene.source.execute("UPDATE t SET v = 'late' WHERE id = 3");
    let lag = || {
        mirror
            .connect()
            .query_first::<mysql::Row, _>("SHOW SLAVE STATUS")
            .unwrap()?
            .get::<Option<u64>, _>("Seconds_Behind_Master")?
    };
    wait_until("the lag", || lag() >= Some(1));
    let mut run = scene.home.start(&format!(
        "pt-archiver --sentinel stop -h 127.0.0.1 -u dba -p {PASSWORD} --source P={},D={},t=t --purge --where due=1 \
         --check-slave-lag P={} --max-lag 0",
        pair.primary.server.port, mirror.name, mirror.server.port
    ));
    scene.waits_for(&mut run, "behind, over 1ms");
    assert_eq!(scene.source.count("t"), 3);
    scene.home.run("retune 1 --max-lag 1h").exits(0);
    run.finish().exits(0);
    assert_eq!(scene.source.count("t"), 1);
}

#[test]
fn mariadb_a_replica_in_trouble_pauses_the_run_with_its_reason() {
    let mut pair = Pair::start(&[]);
    a_stopped_or_dead_replica_pauses_the_run(&mut pair);
    a_lagging_replica_holds_pt_archivers_line_until_the_limit_is_raised(&pair);
}

#[test]
fn mysql84_a_replica_is_known_by_its_sources_uuid_and_waited_for() {
    // On a shared server the replica would count for every test whose dest that is.
    let own = PrivateServer::start("mysql", &["--log-bin=log"], &[]);
    let replica = PrivateServer::start("mysql", &["--replicate-wild-do-table=followed.%", "--skip-log-bin"], &[]);
    let [source, mirror] = [own.server, replica.server].map(|server| Database { server, name: "followed".to_owned() });
    let status: mysql::Row = source.server.connect().query("SHOW BINARY LOGS").unwrap().pop().unwrap();
    let (change, primary, follower) = match source.server.is_mysql57() {
        true => ("MASTER TO", "master", "SLAVE"),
        false => ("REPLICATION SOURCE TO get_source_public_key = 1,", "source", "REPLICA"),
    };
    replica.server.execute(&format!(
        "CHANGE {change} {primary}_host = '127.0.0.1', {primary}_port = {}, {primary}_user = 'dba',
         {primary}_password = '{PASSWORD}', {primary}_log_file = '{}', {primary}_log_pos = {}",
        source.server.port,
        status.get::<String, _>(0).unwrap(),
        status.get::<u64, _>(1).unwrap()
    ));
    replica.server.execute(&format!("START {follower}"));
    let flags = format!("--where due=1 --replica {}", mirror.url());
    let mut scene = Ends::mysql84_to_mariadb().scene("SELECT 1");
    (scene.urls[0], scene.source) = (source.url(), Place::Server(source));
    scene.source.execute(THREE_ROWS);
    let twin = Place::Server(mirror);
    wait_until("the replica", || twin.tables() == ["t"] && twin.count("t") == 3);
    Ends::mariadb().scene(THREE_ROWS).refuses(&flags, "which is not");
    twin.execute(&format!("STOP {follower} IO_THREAD; UPDATE t SET v = 'stale'"));
    let mut run = scene.home.start(&scene.line("archive", &flags));
    scene.waits_for(&mut run, "it is not connected to its primary");
    twin.execute(&format!("START {follower}"));
    run.finish().exits(0).moved(2);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}
