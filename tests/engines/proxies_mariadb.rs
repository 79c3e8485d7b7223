//! ProxySQL and Galera, for which MariaDB stands in, and MariaDB's own newer collations.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::rewriter::{Rewriter, with_variable};
use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::{Server, wait_until};

fn as_galera(uuid: &'static str) -> impl Fn(String) -> String {
    move |sql| {
        let sql =
            sql.replace("SHOW GLOBAL STATUS LIKE 'wsrep_cluster_state_uuid'", &format!("SELECT '{uuid}' AS value"));
        with_variable(sql, "wsrep_on", "ON")
    }
}

#[test]
fn nothing_is_killed_through_proxysql() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let is_cut = AtomicBool::new(false);
    let proxy = Rewriter::before(&mut scene, 0, move |sql| match sql.as_str() {
        "select @@version_comment limit 1" => "SELECT '(ProxySQL)' AS `@@version_comment`".to_owned(),
        _ if sql.contains("FOR UPDATE SKIP LOCKED") && !is_cut.swap(true, SeqCst) => "KILL CONNECTION_ID()".to_owned(),
        _ => sql,
    });
    scene.archive(DUE).exits(0).says("reconnecting").moved(2);
    scene.home.apply(&format!(
        "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'sql'\nconnection = '{}'\nsql = 'DO SLEEP(20)'",
        scene.urls[0]
    ));
    scene.home.run("run j").exits(0);
    wait_until("the statement", || proxy.has_heard("SLEEP(20)"));
    scene.home.run("kill 2").exits(0);
    scene.home.wait_for_run("its end", |run| run["id"] == 2 && run["status"] == "killed");
    scene.home.run("logs 2").says("may still be running");
    assert!(!proxy.has_heard("KILL"));
}

#[test]
fn a_commit_that_galera_rolls_back_leaves_no_doubt() {
    let mut scene = Ends::mariadb().scene(THREE_ROWS);
    let (has_deleted, has_failed, galera) = (AtomicBool::new(false), AtomicBool::new(false), as_galera("a"));
    let _node = Rewriter::before(&mut scene, 0, move |sql| {
        has_deleted.fetch_or(sql.contains("; DELETE "), SeqCst);
        match sql.ends_with("COMMIT") && has_deleted.load(SeqCst) && !has_failed.swap(true, SeqCst) {
            true => "ROLLBACK; UPDATE t SET v = 'new' WHERE id = 1; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213"
                .to_owned(),
            false => galera(sql),
        }
    });
    scene.archive(DUE).exits(0).left(&[]).moved(2);
    scene.holds("3|0|c", "1|1|new 2|1|b");
}

#[test]
fn galera_clusters_are_told_apart_by_their_state_and_not_their_name() {
    for (uuid, code) in [("a", 1), ("b", 0)] {
        let mut scene = Ends::mariadb().scene(THREE_ROWS);
        let name = &scene.source.database().name.clone();
        Server::dest().execute(&format!(
            "CREATE DATABASE {name}; CREATE TABLE {name}.t (id INT PRIMARY KEY, due INT, v VARCHAR(20))"
        ));
        scene.urls[1] = scene.urls[1].replace(&scene.dest.database().name, name);
        let _nodes = [(0, "a"), (1, uuid)].map(|(side, uuid)| Rewriter::before(&mut scene, side, as_galera(uuid)));
        scene.archive(DUE).exits(code).says(if code == 0 { "succeeded" } else { "one server or cluster" });
    }
}

#[test]
fn a_child_that_is_spelled_otherwise_under_uca1400_comes_back_from_new_and_mended_archives() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (code VARCHAR(9) PRIMARY KEY) COLLATE utf8mb4_uca1400_ai_ci;
         CREATE TABLE c (id INT PRIMARY KEY, code VARCHAR(9), FOREIGN KEY (code) REFERENCES t (code)) COLLATE utf8mb4_uca1400_ai_ci;
         INSERT INTO t VALUES ('AB'); INSERT INTO c VALUES (1, 'ab')",
    );
    let all = "--where 1=1 --with-children";
    scene.archive(all).exits(0).moved(2);
    scene.restore("--where 1=1").exits(0).moved(2);
    scene.archive(all).exits(0).moved(2);
    scene.dest.execute("ALTER TABLE t MODIFY code VARCHAR(9) COLLATE utf8mb4_bin; ALTER TABLE c MODIFY code VARCHAR(9) COLLATE utf8mb4_bin");
    scene.restore("--where 1=1 --dry-run").exits(0).says("stays there");
    scene.archive(all).exits(0).moved(0);
    scene.restore("--where 1=1").exits(0).moved(2);
}
