//! A run that waits for a lock names the session that has it. Each server is private, so no other session is older.

use crate::support::{Home, PrivateServer};

fn names_the_blocker(kind: &str) {
    let private = PrivateServer::start(kind, &[], &[]);
    let source = private.server.database(
        "CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')",
    );
    let (home, url, mut session) = (Home::default(), source.url(), source.session());
    let is_postgres = private.server.is_postgres();
    let thread: u64 = session.rows(if is_postgres { "SELECT pg_backend_pid()" } else { "SELECT CONNECTION_ID()" })[0]
        .parse()
        .unwrap();
    let who = format!("thread {thread} of dba@");
    let archive = format!("archive --source {url} --dest {url} --table t --dest-table old --where 'id < 3' --yes");
    let blocked = |id: u32| {
        let run = home.wait_for_run("a blocker", |run| run["id"] == id && !run["progress"]["blocker"].is_null());
        assert_eq!(run["progress"]["blocker"]["thread"], thread, "{run}");
        home.run("status").says("attention").says(&who);
    };

    session.rows("BEGIN; UPDATE t SET v = 'hunter2' WHERE id = 1");
    home.run(&archive).exits(3);
    let log = home.run("logs 1").says(&who).says("old and idle").out;
    // MariaDB keeps no idle session's statement.
    assert!(
        !log.contains("hunter2") && (kind == "mariadb" || log.contains("UPDATE t SET v = ? WHERE id = ?")),
        "{log}"
    );

    home.apply(&format!("[[job]]\nname = 'j'\nstep = [{{ kind = 'sql', connection = '{url}', sql = 'UPDATE t SET v = NULL WHERE id = 1' }}]"));
    let waiting = home.start("run j --wait");
    blocked(2);
    session.rows("ROLLBACK");
    waiting.finish().exits(0);

    session.rows(if is_postgres { "BEGIN; LOCK TABLE t" } else { "LOCK TABLES t WRITE" });
    home.apply(&format!(
        "[[job]]\nname = 'k'\nstep = [{{ kind = 'archive', source = '{url}', dest = '{url}', table = 't', dest_table = 'old', where = 'id < 3' }}]"
    ));
    let waiting = home.start("run k --wait");
    blocked(3);
    drop(session);
    waiting.finish().exits(0);
    assert_eq!((source.count("t"), source.count("old")), (1, 2));
}

#[test]
fn mariadb_names_the_blocker() {
    names_the_blocker("mariadb");
}

#[test]
fn mysql84_names_the_blocker() {
    names_the_blocker("mysql");
}

#[test]
fn postgres_names_the_blocker() {
    names_the_blocker("postgres");
}
