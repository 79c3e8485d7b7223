//! A dest that is fed from the source holds no copies, whatever it seems to hold.

use std::fs;

use crate::scene::{COLUMNS, DUE, Ends, Report, Scene, THREE_ROWS, numbers};
use crate::support::server::{PASSWORD, Pair};
use crate::support::{Database, PrivateServer, Running, Server, wait_until};
use crate::{ALL, counts};

scenarios!(crate::scene::Ends, [mariadb, postgres, sqlite]: [
    a_mirror_is_refused,
    equal_rows_are_copies_only_once_adopted,
    a_feed_without_a_snapshot_takes_one_small_batch_that_the_home_has,
    a_copy_that_goes_missing_later_stops_the_run_and_the_next,
    older_history_and_stowdecks_own_deletes_raise_no_alarm,
    a_row_that_the_application_makes_again_stops_nothing,
    a_small_move_outlives_a_feed_that_shows_only_after_it,
    a_feed_that_starts_between_short_runs_stops_the_next,
]);

fn many(ends: Ends, rows: u32) -> Scene {
    let fill = format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t SELECT n, 1, 'it''s' FROM {}", numbers(rows));
    ends.scene(&fill).with_dest(&format!("CREATE TABLE t ({COLUMNS})"))
}

fn a_mirror_is_refused(ends: Ends) {
    let scene = ends.scene(THREE_ROWS).with_dest(THREE_ROWS);
    scene.refuses(DUE, "mirrors live rows of the source, such as id=3");
    scene.refuses(&format!("{DUE} --adopt"), "mirrors live rows");
    scene.refuses(ALL, "that stowdeck did not write");

    // One that starts to be fed after stowdeck has made it.
    let scene = ends.scene(THREE_ROWS);
    scene.archive("--where id=1").exits(0);
    scene.dest.execute("INSERT INTO t VALUES (3, 0, 'c')");
    scene.refuses(DUE, "mirrors live rows");
}

fn a_row_that_the_application_makes_again_stops_nothing(ends: Ends) {
    let scene = ends.scene(&format!("{THREE_ROWS}; INSERT INTO t VALUES (4, 0, 'd'), (5, 0, 'e'), (6, 0, 'f')"));
    scene.archive("--where id=1").exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 1, 'a')");
    scene.archive("--where id=2").exits(0).moved(1);
    // It might have been a feed's first row, so the pair was tried again.
    assert!(
        fs::read_dir(scene.home.root().join("trials")).unwrap().any(|file| file
            .unwrap()
            .path()
            .to_str()
            .unwrap()
            .ends_with("run2.sql"))
    );
    scene.archive("--where 'id < 6'").exits(3).moved(3).left(&["id=1 conflict"]);

    scene.source.execute("INSERT INTO t VALUES (2, 1, 'b')");
    scene.refuses("--where id=6", "mirrors live rows");
    scene.archive("--where id=6 --adopt").exits(0).moved(1);
    scene.archive(ALL).exits(0).moved(2);
}

fn a_small_move_outlives_a_feed_that_shows_only_after_it(ends: Ends) {
    let scene = many(ends, 3000);
    let before = scene.source.exact("t");
    scene.dest.execute("DROP TABLE t");
    scene.archive(DUE).exits(0);
    scene.dest.execute("DELETE FROM t");
    let said = scene.archive(DUE).exits(1).says("has lost its copy").json();
    let saved = said["reason"].as_str().unwrap().split(' ').find(|word| word.contains(".sql")).unwrap();
    scene.source.execute(&fs::read_to_string(saved.trim_end_matches('.')).unwrap());
    assert_eq!(scene.source.exact("t"), before);
}

fn a_feed_that_starts_between_short_runs_stops_the_next(ends: Ends) {
    let scene = many(ends, 3);
    scene.archive("--where id=1").exits(0);
    scene.archive("--where id=2").exits(0);
    scene.dest.execute("DELETE FROM t WHERE id = 2");
    scene.refuses("--where id=3", "has lost its copy");
}

#[test]
fn mariadb_a_dests_replica_that_filters_by_database_gets_all_of_the_archive() {
    let pair = Pair::start(&["--replicate-do-db=vault"]);
    let mut scene =
        Ends::mariadb().scene(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b')"));
    scene.urls[1] = format!("mysql://dba:{PASSWORD}@127.0.0.1:{}/vault", pair.primary.server.port);
    pair.primary.server.execute("SET GLOBAL binlog_format = MIXED");
    scene.archive("--where id=1").exits(0);
    scene.source.execute("ALTER TABLE t ADD amount INT; UPDATE t SET amount = 500");
    scene.archive("--where id=2").exits(0);
    scene.home.run(&format!("erase --dest {} --table t --where id=1 --yes", scene.urls[1])).exits(0);
    pair.catch_up();
    let [primary, replica] =
        [&pair.primary, &pair.replica].map(|own| Database { server: own.server, name: "vault".into() });
    assert_eq!(replica.rows("SELECT amount FROM t"), ["500"]);
    assert_eq!(replica.count("_stowdeck_movers"), primary.count("_stowdeck_movers"));
}

fn equal_rows_are_copies_only_once_adopted(ends: Ends) {
    // The row is in the middle, where preflight's samples do not reach.
    let scene = many(ends, 300);
    scene.dest.execute("INSERT INTO t VALUES (150, 1, 'it''s')");
    scene.archive(DUE).exits(3).left(&["id=150 conflict"]).says("or from another writer");
    scene.refuses(DUE, "--adopt");
    let [source, dest] = &scene.urls;
    scene.home.apply(&format!(
        "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'\nwhere = 'due = 1'"
    ));
    scene.home.run("job adopt j --yes").exits(0).says("adopted");
    assert_eq!(counts(&scene), [1, 300]);
    scene.home.run("run j --wait").exits(0);
    assert_eq!(counts(&scene), [0, 300]);
    scene.home.run("audit").says("adopt");
}

fn a_feed_without_a_snapshot_takes_one_small_batch_that_the_home_has(ends: Ends) {
    let scene = many(ends, 1000);
    let before = scene.source.exact("t");
    let mut command = scene.home.command(&scene.line("archive", DUE));
    command.env_remove("STOWDECK_SHORT_TRIALS");
    let _feed = ends.0.map(|_| scene.dest.database().session());
    scene.home.hold("deleted");
    let run = Running::start(command);
    wait_until("the first delete", || scene.home.reached("deleted"));
    scene.dest.execute("DELETE FROM t WHERE id <= 100");
    let said = scene.finish(run, "deleted").exits(1).says("has lost its copy of id=1").json();
    assert_eq!(counts(&scene), [900, 0]);
    scene.refuses(DUE, "has lost its copy");

    let saved = said["reason"].as_str().unwrap().split(' ').find(|word| word.contains(".sql")).unwrap();
    scene.source.execute(&fs::read_to_string(saved.trim_end_matches('.')).unwrap());
    assert_eq!(scene.source.exact("t"), before);
}

/// The script has no session while the run looks for one.
fn a_script_that_comes_and_goes_takes_only_rows_that_the_home_has(ends: Ends) {
    let scene = many(ends, 1000);
    let before = scene.source.exact("t");
    let mut command = scene.home.command(&scene.line("archive", DUE));
    command.env_remove("STOWDECK_SHORT_TRIALS");
    let run = Running::start(command);
    wait_until("later batches", || scene.source.count("t") < 900);
    scene.dest.execute("DELETE FROM t");
    let said = run.finish().exits(1).json();
    let saved = fs::read_dir(scene.home.root().join("trials")).unwrap().map(|entry| entry.unwrap().path());
    for script in saved.filter(|path| path.extension().unwrap() == "sql") {
        assert!(fs::read_to_string(&script).unwrap().contains("101"), "{said}");
        scene.source.execute("CREATE TABLE stayed AS SELECT * FROM t; DELETE FROM t");
        scene.source.execute(&fs::read_to_string(script).unwrap());
        scene.source.execute("INSERT INTO t SELECT * FROM stayed WHERE id NOT IN (SELECT id FROM t)");
    }
    assert_eq!(scene.source.exact("t"), before);
}

#[test]
fn mariadb_that_nothing_else_is_connected_to_has_its_early_batches_saved() {
    let quiet = PrivateServer::start("mariadb", &[], &[]);
    a_script_that_comes_and_goes_takes_only_rows_that_the_home_has(Ends(Some([Server::source(), quiet.server])));
}

#[test]
fn postgres_that_nothing_else_is_connected_to_has_its_early_batches_saved() {
    let quiet = PrivateServer::start("postgres", &[], &[]);
    a_script_that_comes_and_goes_takes_only_rows_that_the_home_has(Ends(Some([Server::postgres()[0], quiet.server])));
}

fn a_copy_that_goes_missing_later_stops_the_run_and_the_next(ends: Ends) {
    let scene = many(ends, 3000);
    let run = scene.home.start(&scene.line("archive", &format!("{DUE} --rows-per-second 200")));
    wait_until("later batches", || scene.source.count("t") < 2800);
    scene.dest.execute("DELETE FROM t WHERE id = 1");
    run.finish().exits(1).says("has lost its copy of id=1");
    assert!(scene.source.count("t") > 0);
    scene.refuses(DUE, "If the copy was deleted on purpose");
    scene.archive(&format!("{DUE} --adopt")).exits(0);
    assert_eq!(counts(&scene), [0, 2999]);
}

fn older_history_and_stowdecks_own_deletes_raise_no_alarm(ends: Ends) {
    let scene =
        ends.scene(THREE_ROWS).with_dest(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (0, 1, 'z')"));
    scene.restore("--where id=0").exits(0).moved(1);
    scene.archive("--where 'id < 2'").exits(0).moved(2);
    scene.restore("--where id=0").exits(0).moved(1);
    scene.archive("--where id=0").exits(0).moved(1);
    scene.home.run(&format!("archive --purge --source {} --table t {ALL} --yes", scene.urls[1])).exits(0);
    scene.archive(DUE).exits(0).moved(1);
    scene.holds("3|0|c", "2|1|b");
}

#[test]
fn mariadb_replication_under_another_name_through_a_middle_server_is_refused() {
    let pair = Pair::start(&["--log-slave-updates", "--replicate-rewrite-db=shop->history"]);
    let last = PrivateServer::start("mariadb", &[], &[]);
    pair.primary.server.execute("SET GLOBAL binlog_format = ROW; SET sql_log_bin = 0; CREATE DATABASE shop");
    for server in [pair.replica.server, last.server] {
        server.execute("SET sql_log_bin = 0; CREATE DATABASE history");
    }
    last.server.execute(&format!(
        "CHANGE MASTER TO master_host = '127.0.0.1', master_port = {}, master_user = 'dba', master_password = '{PASSWORD}'; START SLAVE",
        pair.replica.server.port
    ));
    let [source, dest] = [(pair.primary.server, "shop"), (last.server, "history")]
        .map(|(server, name)| crate::support::Database { server, name: name.to_owned() });
    source.execute(THREE_ROWS);
    wait_until("the chain", || dest.session().try_rows("SELECT 1 FROM t").is_ok_and(|rows| rows.len() == 3));
    let line = format!("archive --source {} --dest {} --table t {DUE} --yes", source.url(), dest.url());
    crate::support::Home::default().run(&line).exits(1).says("is a replica of");
    // This account cannot ask whom the dest follows, so only its rows tell.
    last.server.execute(&format!("CREATE USER own IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON history.* TO own"));
    let line = line.replace(&dest.url(), &dest.url().replace("dba:", "own:"));
    crate::support::Home::default().run(&line).exits(1).says("mirrors live rows");
    assert_eq!([source.count("t"), dest.count("t")], [3, 3]);
}

#[test]
fn postgres_logical_replication_is_neither_a_dest_nor_a_source_nor_halted() {
    let [publisher, subscriber] = [["--wal-level=logical"], ["--wal-level=replica"]]
        .map(|options| PrivateServer::start("postgres", &options, &[]));
    let mut scene = Ends(Some([publisher.server, subscriber.server])).scene(THREE_ROWS);
    let mirror = crate::support::Database { server: subscriber.server, ..scene.source.database().clone() };
    subscriber.server.execute(&format!("CREATE SCHEMA {0}; CREATE TABLE {0}.t ({COLUMNS})", mirror.name));
    publisher.server.execute("CREATE PUBLICATION everything FOR ALL TABLES");
    subscriber.server.execute(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION 'host=127.0.0.1 port={} user=dba password={PASSWORD} dbname=postgres' PUBLICATION everything",
        publisher.server.port
    ));
    wait_until("the snapshot", || mirror.count("t") == 3);
    let [source, elsewhere] = scene.urls.clone();

    scene.urls = [source.clone(), mirror.url()];
    scene.refuses(DUE, "is a replica");
    scene.urls = [mirror.url(), elsewhere.clone()];
    scene.refuses(DUE, "is a replica of the publisher of its subscription copy");
    scene.urls = [source.clone(), source.clone()];
    scene.refuses(&format!("{DUE} --dest-table old"), "under the publication everything");
    scene.home.run(&format!("selftest --source {source} --dest {elsewhere}")).exits(1).says("publication everything");

    scene.urls = [source, elsewhere];
    scene.archive(DUE).exits(0).moved(2);
    wait_until("the subscriber", || mirror.count("t") == 1);
}
