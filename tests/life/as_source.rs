//! A filter or an age picks the rows of an archive table that it would pick in the source.

use crate::scene::{Ends, Scene, numbers};
use crate::support::{PrivateServer, Server};

/// Runs each command that takes a filter on its own archive of `sql`'s rows, and expects it to take `rows`.
fn each_command_takes(ends: Ends, sql: &str, filter: &str, rows: u64) {
    for command in ["erase --dest", "archive --purge --source", "restore"] {
        let scene = archived(ends, sql);
        let (before, ends) = (scene.dest.count("t"), scene.ends());
        let place = if command == "restore" { &ends } else { &scene.urls[1] };
        scene.home.run(&format!("{command} {place} --table t {filter} --yes")).exits(0);
        assert_eq!(before - scene.dest.count("t"), rows, "{command} {filter}");
    }
}

fn archived(ends: Ends, sql: &str) -> Scene {
    let scene = ends.scene(sql);
    scene.archive("--where 'id > 0'").exits(0);
    scene
}

fn erase(scene: &Scene, filter: &str) -> crate::support::Outcome {
    scene.home.run(&format!("erase --dest {} --table t {filter} --yes", scene.urls[1]))
}

/// One row for each of the last 48 hours, on the source's clocks.
fn hours() -> String {
    format!(
        "CREATE TABLE t (id INT PRIMARY KEY, d DATETIME, ts TIMESTAMP NULL); SET time_zone = DEFAULT;
         INSERT INTO t SELECT n, now() - INTERVAL n * 60 - 30 MINUTE, now() - INTERVAL n * 60 - 30 MINUTE FROM {}",
        numbers(48)
    )
}

const A_DAY_OLD: &str = "--where 'd < now() - INTERVAL 24 HOUR'";

#[test]
fn mariadb_clock_is_the_sources() {
    for (options, zone) in [(&["--default-time-zone=-08:00"][..], "UTC0"), (&[], "JST-9")] {
        let source = PrivateServer::start("mariadb", options, &[("TZ", zone)]);
        let ends = Ends(Some([source.server, Server::dest()]));
        each_command_takes(ends, &hours(), A_DAY_OLD, 24);
        let scene = archived(ends, &hours());
        scene
            .home
            .run(&format!("archive --purge --source {} --table t --column d --older-than 24h --yes", scene.urls[1]))
            .exits(0);
        assert_eq!(scene.dest.count("t"), 24);
    }
}

#[test]
fn mariadb_summer_time_that_the_archive_does_not_know_is_not_guessed() {
    let source = PrivateServer::start("mariadb", &[], &[("TZ", "PST8PDT,M3.2.0,M11.1.0")]);
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, d DATETIME, ts TIMESTAMP NULL); SET time_zone = DEFAULT;
        INSERT INTO t VALUES (1, '2020-07-01 11:30', '2020-07-01 11:30'), (2, '2020-07-01 12:30', '2020-07-01 12:30')";
    each_command_takes(Ends(Some([source.server; 2])), sql, "--where \"ts < '2020-07-01 12:00' AND d < now()\"", 1);
    let scene = archived(Ends(Some([source.server, Server::dest()])), sql);
    erase(&scene, A_DAY_OLD).exits(1).says("summer time");
    erase(&scene, "--where \"ts < '2020-07-01 12:00'\"").exits(1).says("CONVERT_TZ");
    erase(&scene, "--where \"ts < CONVERT_TZ('2020-07-01 12:00', '-07:00', @@time_zone)\"").exits(0);
    assert_eq!(scene.dest.rows("SELECT id FROM t"), ["2"]);
    erase(&scene, "--where 'ts < now() - INTERVAL 1 DAY'").exits(0);
    assert_eq!(scene.dest.count("t"), 0);
}

#[test]
fn postgres_clock_is_the_sources() {
    let source = PrivateServer::start("postgres", &["--timezone=Etc/GMT+8"], &[]);
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, d timestamp); SET timezone = 'Etc/GMT+8';
        INSERT INTO t SELECT n, localtimestamp - (n - 0.5) * interval '1 hour' FROM generate_series(1, 48) n";
    let ends = Ends(Some([source.server, Ends::postgres().0.unwrap()[1]]));
    each_command_takes(ends, sql, "--where \"d < now() - interval '24 hours'\"", 24);
}

#[test]
fn mariadb_sql_mode_is_the_sources_on_mysql84_too() {
    let ansi = PrivateServer::start("mariadb", &["--sql-mode=ANSI_QUOTES,PIPES_AS_CONCAT,TIME_ROUND_FRACTIONAL"], &[]);
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, state VARCHAR(9)); INSERT INTO t VALUES (1, 'void'), (2, 'paid'), (3, 'paid')";
    let (quoted, piped) = (r#"--where "\"state\" <> 'paid'""#, "--where \"id || state = '1void'\"");
    for dest in [Server::dest(), Ends::mysql84().0.unwrap()[1]] {
        [quoted, piped].iter().for_each(|filter| each_command_takes(Ends(Some([ansi.server, dest])), sql, filter, 1));
    }

    let mut scene = Ends(Some([ansi.server; 2])).scene(sql);
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene.archive("--where 'id > 0'").exits(0);
    scene.restore(quoted).exits(0);
    assert_eq!(scene.source.rows("SELECT id FROM t"), ["1"]);
    drop(scene);

    let scene = archived(Ends(Some([Server::source(), ansi.server])), sql);
    erase(&scene, quoted).exits(1).says("ANSI_QUOTES");
    erase(&scene, piped).exits(1).says("PIPES_AS_CONCAT");
    erase(&scene, "--where 'state = \"void\"'").exits(0);
    assert_eq!(scene.dest.count("t"), 2);
}
