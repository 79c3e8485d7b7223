//! Servers in other zones and modes, replicas, and old versions. Each test has a server of its own.

use mysql::prelude::Queryable;

use crate::place::Place;
use crate::scene::{COLUMNS, DUE, Ends, Report, THREE_ROWS};
use crate::support::server::PASSWORD;
use crate::support::{Database, PrivateServer, Server, wait_until};

#[test]
fn mariadb_instants_survive_the_hour_that_new_york_repeats() {
    let new_york = PrivateServer::start("mariadb", &[], &[("TZ", "America/New_York")]);
    let table = "CREATE TABLE t (ts TIMESTAMP NOT NULL DEFAULT '2001-01-01 00:00:00', id INT, PRIMARY KEY (ts, id));
        INSERT INTO t VALUES ('2023-11-05 05:30:00', 1), ('2023-11-05 06:30:00', 1), ('2023-11-05 05:45:00', 2),
                             ('2023-11-05 06:00:00', 1), ('2023-03-12 06:59:59', 1), ('2023-03-12 07:00:00', 1)";
    for ends in [[new_york.server, Server::dest()], [Server::source(), new_york.server]] {
        Ends(Some(ends)).scene(table).round_trip("--batch-rows 1");
        let scene = Ends(Some(ends)).scene(table);
        let before = scene.source.exact("t");
        scene.archive("--column ts --older-than 1d --batch-rows 2").exits(0).moved(6);
        assert_eq!(scene.dest.exact("t"), before);
    }
}

#[test]
fn mariadb_odd_defaults_change_no_value_and_filters_read_as_in_the_dbas_client() {
    let options = [
        "--default-time-zone=-08:00",
        "--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,NO_ZERO_DATE,NO_ZERO_IN_DATE,PAD_CHAR_TO_FULL_LENGTH,EMPTY_STRING_IS_NULL",
        "--log-bin=log",
        "--binlog-format=STATEMENT",
        "--innodb-flush-log-at-trx-commit=2",
        "--lower-case-table-names=1",
        "--character-set-server=latin1",
        "--max-allowed-packet=1M",
        "--transaction-isolation=SERIALIZABLE",
    ];
    let odd = PrivateServer::start("mariadb", &options, &[]);
    let table = r"CREATE TABLE t (id INT PRIMARY KEY, c CHAR(5) DEFAULT 'a\\b', d DATE, b LONGBLOB);
        INSERT INTO t VALUES (1, 'a\\b', '0000-00-00', REPEAT('x', 700000)), (2, '', '2020-00-15', ''), (3, NULL, NULL, NULL)";
    let [from, to] =
        [[odd.server, Server::dest()], [Server::source(), odd.server]].map(|ends| Ends(Some(ends)).scene(table));
    let defaults = "SET GLOBAL sql_select_limit = 1, GLOBAL autocommit = 0, GLOBAL sql_safe_updates = 1, GLOBAL sql_quote_show_create = 0";
    odd.server.connect().query_drop(defaults).unwrap();
    from.round_trip("");
    to.round_trip("");

    from.archive(r#"--where "\"c\" = 'a\\b'""#).exits(0).moved(1);

    let mut scene = Ends(Some([odd.server, Server::dest()])).scene(
        "SET time_zone = '-08:00'; CREATE TABLE t (id INT PRIMARY KEY, create_time DATETIME, KEY (create_time));
         INSERT INTO t SELECT seq, NOW() - INTERVAL 70 DAY - INTERVAL 9 HOUR + INTERVAL seq * 2 HOUR FROM seq_1_to_8",
    );
    scene.archive("--where 'create_time < NOW() - INTERVAL 70 DAY' --keep-source").exits(0).moved(4);
    scene.table = "T".to_owned();
    scene.archive("--column CREATE_TIME --older-than 70d").exits(0).says("-08:00").moved(4);
}

#[test]
fn mariadb_a_dest_that_would_receive_the_sources_deletes_is_refused() {
    let primary = PrivateServer::start("mariadb", &["--log-bin=log"], &[]);
    let replica = PrivateServer::start("mariadb", &["--replicate-rewrite-db=shop->mirror"], &[]);
    let on_replica = |name: &str| Place::Server(Database { server: replica.server, name: name.to_owned() });
    let mut early = Ends(Some([primary.server, replica.server])).scene(THREE_ROWS);
    let shop = Place::Server(Database { server: primary.server, name: "shop".to_owned() });
    shop.execute(THREE_ROWS);
    on_replica("mirror").execute(THREE_ROWS);
    let position = &shop.rows("SELECT @@gtid_binlog_pos")[0];
    on_replica("mirror").execute(&format!(
        "SET GLOBAL gtid_slave_pos = '{position}'; CHANGE MASTER TO master_host = '127.0.0.1', master_port = {},
         master_user = 'dba', master_password = '{PASSWORD}', master_use_gtid = slave_pos; START SLAVE",
        primary.server.port
    ));

    // The replica has the table.
    let mut scene = Ends(Some([primary.server, replica.server])).scene(THREE_ROWS);
    let twin = on_replica(&scene.source.database().name);
    wait_until("the replica", || twin.tables() == ["t"] && twin.count("t") == 3);
    scene.urls[1] = twin.url();
    scene.refuses("--where 1=1", "receives the source's deletes");
    // The other way round, a withdrawn copy would be deleted from the source.
    scene.urls.reverse();
    scene.refuses("--where 1=1", "would receive the archive's own changes");
    scene.urls.reverse();
    // It has it under another name.
    let own_urls = std::mem::replace(&mut scene.urls, [shop.url(), on_replica("mirror").url()]);
    scene.refuses("--where 1=1", "receives the source's deletes");
    // It lacks the table, and one created under that name would receive the deletes too.
    early.urls[1] = on_replica(&early.source.database().name).url();
    early.refuses("--where 1=1", "receives the source's deletes");
    // An account that may not ask about replication finds out as well.
    twin.execute(&format!("CREATE USER plain IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON `db%`.* TO plain"));
    early.urls[1] = early.urls[1].replace("dba:", "plain:");
    early.refuses("--where 1=1", "receives the source's deletes");

    scene.urls = [own_urls[0].clone(), scene.dest.url()];
    scene.archive(DUE).exits(0).moved(2);
    wait_until("the deletes on the replica", || twin.count("t") == 1);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn mysql84_a_generated_key_that_the_catalog_hides_travels() {
    let hiding = PrivateServer::start("mysql", &["--show-gipk-in-create-table-and-information-schema=OFF"], &[]);
    let scene = Ends(Some([hiding.server, Server::dest()])).scene(
        "SET sql_generate_invisible_primary_key = ON; CREATE TABLE t (a INT NOT NULL UNIQUE);
         INSERT INTO t VALUES (10), (20), (30)",
    );
    scene.archive("--where 'a < 25'").exits(0).moved(2);
    assert_eq!(scene.dest.rows("SELECT my_row_id, a FROM t"), ["1|10", "2|20"]);
    scene.restore_run(1, "").exits(0).moved(2);
    assert_eq!(scene.source.rows("SELECT my_row_id, a FROM t ORDER BY a"), ["1|10", "2|20", "3|30"]);
}

#[test]
fn mariadb_or_mysql84_dest_that_demands_a_primary_key_takes_rows_with_none() {
    for (kind, option) in [("mariadb", "--innodb-force-primary-key"), ("mysql", "--sql-require-primary-key")] {
        let demanding = PrivateServer::start(kind, &[option], &[]);
        let scene = Ends(Some([Server::source(), demanding.server]))
            .scene("CREATE TABLE t (a INT, KEY (a)); INSERT INTO t VALUES (1), (1), (2), (3)");
        scene.archive("--where a=1").exits(0).moved(2);
        scene.archive("--where a=2").exits(0).moved(1);
        scene.home.run(&format!("verify {} --table t", scene.urls[1])).exits(0);
        scene.restore_run(1, "").exits(0).moved(2);
        scene.restore("--where a=2").exits(0).moved(1);
        assert_eq!(scene.source.rows("SELECT a FROM t ORDER BY a"), ["1", "1", "2", "3"]);
    }
}

#[test]
fn mariadb_the_highest_id_is_kept_on_a_version_that_would_reuse_it() {
    let old = PrivateServer::start("mariadb", &["--version=10.1.48-MariaDB"], &[]);
    let table = format!(
        "CREATE TABLE t ({COLUMNS}); ALTER TABLE t MODIFY id INT AUTO_INCREMENT; INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b')"
    );
    let scene = Ends(Some([old.server, Server::dest()])).scene(&table);
    scene.archive(DUE).exits(3).says("after a restart").left(&["id=2 highest_id"]);
    scene.holds("2|1|b", "1|1|a");
    Ends::mariadb().scene(&table).archive(DUE).exits(0).moved(2);

    // That version cannot skip a locked row either, so it waits briefly.
    let scene = Ends(Some([old.server, Server::dest()])).scene(THREE_ROWS);
    let _holder = scene.transaction("UPDATE t SET v = 'held' WHERE id = 2");
    scene.archive(DUE).exits(3).moved(1).left(&["id=2 locked"]);
}
