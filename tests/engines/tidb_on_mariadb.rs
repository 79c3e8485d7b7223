//! No TiDB can be run here, so MariaDB answers in its name.

use std::sync::{Arc, Mutex};

use crate::rewriter::{Rewriter, with_variable};
use crate::scene::{DUE, Ends, Report, Scene, THREE_ROWS};
use crate::support::{Home, PrivateServer, Server};

#[derive(Clone, Copy)]
struct Cluster {
    release: &'static str,
    id: Option<u32>,
    is_read_only: bool,
}

const WITHOUT_LOCKS: Cluster = Cluster { release: "5.4.3", id: None, is_read_only: false };
const WITHOUT_ID: Cluster = Cluster { release: "7.5.1", ..WITHOUT_LOCKS };

fn with_id(id: u32) -> Cluster {
    Cluster { release: "8.5.6", id: Some(id), is_read_only: false }
}

fn as_tidb(scene: &mut Scene, side: usize, cluster: Cluster) -> (Rewriter, Arc<Mutex<Cluster>>) {
    let cluster = Arc::new(Mutex::new(cluster));
    let now = cluster.clone();
    let through_local_time = regex_lite::Regex::new(r"UNIX_TIMESTAMP\(([\w.]*`\w+`)\)").unwrap();
    let rewrite = move |sql: String| {
        let Cluster { release, id, is_read_only } = *now.lock().unwrap();
        let has_id = u8::from(id.is_some());
        let replacements = [
            ("tidb_version()", format!("'Release Version: v{release}\\nEdition: Community'")),
            (
                "mysql.tidb",
                format!(
                    "(SELECT 'cluster_id' variable_name, {} variable_value FROM dual WHERE {has_id}) t",
                    id.unwrap_or(0)
                ),
            ),
            (
                "SHOW GLOBAL VARIABLES WHERE",
                format!(
                    "SELECT * FROM (SELECT 'tidb_super_read_only' variable_name, {} value) t WHERE",
                    u8::from(is_read_only)
                ),
            ),
            ("tidb_multi_statement_mode = 'ON', ", "@".to_owned()),
            ("BEGIN PESSIMISTIC", "BEGIN".to_owned()),
            (" NONCLUSTERED", String::new()),
            (" SHARD_ROW_ID_BITS=4 PRE_SPLIT_REGIONS=4", String::new()),
        ];
        let sql = replacements.iter().fold(sql, |sql, (own, stand_in)| sql.replace(own, stand_in));
        let sql = through_local_time.replace_all(&sql, "UNIX_TIMESTAMP(CAST($1 AS DATETIME(6)))").into_owned();
        with_variable(sql, "tidb_txn_mode", "pessimistic")
    };
    (Rewriter::before(scene, side, rewrite), cluster)
}

#[test]
fn a_dest_with_the_sources_name_is_taken_on_another_cluster_and_refused_on_the_same() {
    for clusters in [[with_id(1), with_id(2)], [WITHOUT_ID, WITHOUT_ID], [with_id(1), WITHOUT_ID]] {
        let mut scene = Ends::mariadb().scene(THREE_ROWS);
        let name = scene.source.database().name.clone();
        scene.urls[1] = scene.urls[1].replace(&scene.dest.database().name, &name);
        let [(source, _), _] = [0, 1].map(|side| as_tidb(&mut scene, side, clusters[side]));
        scene.archive(DUE).exits(0).moved(2);
        assert!(source.has_heard("GET_LOCK") && !source.has_heard("IS_USED_LOCK") && !source.has_heard("(1 OR"));
    }
    for clusters in [[with_id(1); 2], [WITHOUT_ID; 2], [with_id(1), WITHOUT_ID], [WITHOUT_LOCKS; 2]] {
        let mut scene = Ends(Some([Server::source(); 2])).scene(THREE_ROWS);
        scene.urls[1] = scene.urls[0].clone();
        let _nodes = [0, 1].map(|side| as_tidb(&mut scene, side, clusters[side]));
        scene.refuses(DUE, "is the source table");
    }
}

#[test]
fn a_journal_from_before_the_cluster_had_an_id_is_recovered() {
    for earlier in [WITHOUT_LOCKS, WITHOUT_ID] {
        let mut scene = Ends::mariadb().scene(THREE_ROWS);
        let [(_, source), (_, dest)] = [0, 1].map(|side| as_tidb(&mut scene, side, [earlier, WITHOUT_ID][side]));
        scene.crash_at("verified", "archive", DUE);
        scene.source.execute("UPDATE t SET v = 'new' WHERE id = 1");
        (*source.lock().unwrap(), *dest.lock().unwrap()) = (with_id(1), with_id(2));
        scene.archive(DUE).exits(0).moved(2);
        scene.holds("3|0|c", "1|1|new 2|1|b");
    }
}

#[test]
fn a_named_lock_keeps_another_home_out() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let _source = as_tidb(&mut scene, 0, with_id(1));
    let run = scene.held_at("verified", "archive", DUE);
    Home::default().run(&scene.line("purge", DUE)).exits(1).says("as a session on");
    scene.finish(run, "verified").exits(0).moved(2);
}

#[test]
fn an_instant_in_the_repeated_hour_is_copied_exactly_and_the_filter_keeps_its_zone() {
    let server = PrivateServer::start("mariadb", &[], &[("TZ", "America/New_York")]);
    let mut scene = Ends(Some([server.server, Server::dest()])).scene(
        "CREATE TABLE t (id INT PRIMARY KEY, at TIMESTAMP NULL); CREATE TABLE c (id INT PRIMARY KEY, t INT, at TIMESTAMP NULL, KEY (t));
         INSERT INTO t VALUES (1, '2024-11-03 05:30:00'), (2, '2024-11-03 06:30:00'), (3, '2024-11-03 08:00:00');
         INSERT INTO c SELECT id, id, at FROM t; CREATE TABLE keyless (at TIMESTAMP NULL, KEY (at))",
    );
    let _source = as_tidb(&mut scene, 0, with_id(1));
    let filter = "--where \"at < '2024-11-03 02:00:00'\"";
    scene.archive(&format!("{filter} --child 'c(t)=t(id)'")).exits(0).moved(4);
    assert_eq!(
        scene.dest.rows("SELECT t.at, c.at FROM t JOIN c USING (id) ORDER BY id"),
        ["2024-11-03 05:30:00|2024-11-03 05:30:00", "2024-11-03 06:30:00|2024-11-03 06:30:00"]
    );
    scene.table = "keyless".to_owned();
    scene.archive(filter).exits(1).says("an hour off");
}

#[test]
fn latin1_is_kept_as_bytes_that_name_their_set_and_grow_with_the_source() {
    let mut scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(2) CHARSET latin1); INSERT INTO t VALUES (1, 'é'), (2, 'A')",
    );
    let (dest, _) = as_tidb(&mut scene, 1, with_id(2));
    scene.archive("--where 1=1").exits(0);
    scene.source.execute(
        "ALTER TABLE t MODIFY id BIGINT, MODIFY v VARCHAR(9) CHARSET latin1; INSERT INTO t VALUES (3, 'éééé')",
    );
    scene.archive("--where 1=1").exits(0).moved(1);
    assert_eq!(scene.dest.rows("SELECT hex(v) FROM t ORDER BY id"), ["E9", "41", "E9E9E9E9"]);
    scene.restore("--where \"v = 'a'\"").exits(1).says("CONVERT(v USING latin1)");
    scene.restore("--where \"CONVERT(v USING latin1) = 'a'\"").exits(0).moved(1);
    assert!(dest.has_heard("allow_auto_random_explicit_insert = 1"));
    scene.source.execute("ALTER TABLE t CONVERT TO CHARSET utf8mb4");
    scene.restore("--where 1=1").exits(1).says("has its bytes in latin1");
    scene.refuses("--where 1=1", "has its bytes in latin1");
}

#[test]
fn a_change_of_sign_in_the_key_and_a_read_only_cluster_are_refused() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let (_, dest) = as_tidb(&mut scene, 1, Cluster { is_read_only: true, ..with_id(2) });
    scene.refuses(DUE, "is read-only");
    dest.lock().unwrap().is_read_only = false;
    scene.archive(DUE).exits(0);
    scene.source.execute("ALTER TABLE t MODIFY id BIGINT UNSIGNED");
    scene.refuses("--where 1=1", "TiDB cannot change it");
}

#[test]
fn selftest_tries_what_is_tidbs_own() {
    let mut scene = Ends::mariadb().scene("DO 0").with_dest("DO 0");
    let _clusters = [0, 1].map(|side| as_tidb(&mut scene, side, [WITHOUT_ID, with_id(2)][side]));
    // Only TiDB knows zones by their names without being given their tables.
    Server::source().execute(
        "INSERT IGNORE INTO mysql.time_zone VALUES (77, 'N'); INSERT IGNORE INTO mysql.time_zone_name VALUES ('America/New_York', 77);
         INSERT IGNORE INTO mysql.time_zone_transition_type VALUES (77, 0, -18000, 0, 'EST'), (77, 1, -14400, 1, 'EDT');
         INSERT IGNORE INTO mysql.time_zone_transition VALUES (77, 1710054000, 1), (77, 1730613600, 0)",
    );
    let tested = scene.home.run(&format!("selftest {}", scene.ends())).exits(0);
    tested.says("is read exactly").says("\"TiDB 2\", and its named locks hold").says("the archive followed");
}
