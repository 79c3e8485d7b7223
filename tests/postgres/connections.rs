//! Passwords, TLS, the pooler, and PostgreSQL in jobs and the other commands.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::scene::{DUE, Ends, Report, THREE_ROWS};
use crate::support::server::PASSWORD;
use crate::support::{Home, PrivateServer, Server, Session, wait_until};

#[test]
fn the_password_comes_from_pgpass_and_shows_nowhere() {
    let (home, database) = (Home::default(), Server::postgres()[0].database(THREE_ROWS));
    home.run(&format!("conn add shop {}", database.url().replace(&format!(":{PASSWORD}"), ""))).exits(0);
    home.run("conn test shop").exits(1).says("password");
    let (file, port) = (home.path(".pgpass"), database.server.port);
    fs::write(&file, format!("malformed {PASSWORD}\n*:1:*:dba:wrong\n127.0.0.1:{port}:postgres:dba:{PASSWORD}\n"))
        .unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    home.run("conn test shop").exits(1).says("chmod 600");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    home.run("conn test shop").exits(0).says("PostgreSQL").says("1 table");
    home.run("archive --source shop --table t --where due=1 --purge --yes --json").exits(0).moved(2);
    let found = Command::new("grep").args(["-rl", PASSWORD]).arg(home.root()).output().unwrap();
    assert_eq!((found.status.code(), String::from_utf8_lossy(&found.stdout).as_ref()), (Some(1), ""));
}

#[test]
fn mistakes_in_a_url_are_named() {
    let (home, url) = (Home::default(), Server::postgres()[0].unborn_database().url());
    home.run(&format!("conn add a {url}&ssl-mode=require")).exits(2).says("did you mean");
    home.run(&format!("conn add a {url}&sslmode=required")).exits(2).says("verify-full");
    home.run(&format!("conn test {}", url.replace("/postgres?", "/absent?"))).exits(1).says("create it");
    let mut scene = Ends::postgres().scene(THREE_ROWS);
    scene.urls[1] = "sqlite://archive.db".to_owned();
    scene.refuses(DUE, "rows cannot move between PostgreSQL and SQLite");
}

#[test]
fn tls_is_verified_as_far_as_the_mode_says_and_a_socket_works() {
    let (home, mut private) = (Home::default(), PrivateServer::start("postgres", &[], &[]));
    let url = format!("postgres://dba:{PASSWORD}@127.0.0.1:{}/postgres", private.server.port);
    home.run(&format!("conn test {url}?socket={}", private.folder.path().display())).exits(0);
    home.run(&format!("conn test {url}?sslmode=require")).exits(1).says("TLS");
    let data = private.folder.path().join("data");
    let script = "new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt $2; }
        new root && new other && new server '-CA root.crt -CAkey root.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE' &&
        chown --reference=. server.key && echo ssl=on >>postgresql.conf";
    assert!(Command::new("sh").args(["-c", script]).current_dir(&data).output().unwrap().status.success());
    private.restart();
    for (host, mode, root, code) in [
        ("127.0.0.1", "require", None, 0),
        ("127.0.0.1", "verify-ca", Some("root"), 0),
        ("127.0.0.1", "verify-ca", Some("other"), 1),
        ("127.0.0.1", "verify-full", Some("root"), 1),
        ("localhost", "verify-full", Some("root"), 0),
        ("localhost", "verify-full", None, 1),
    ] {
        let root = root.map(|name| format!("&sslrootcert={}/{name}.crt", data.display())).unwrap_or_default();
        let outcome = home.run(&format!("conn test {}?sslmode={mode}{root}", url.replace("127.0.0.1", host)));
        outcome.exits(code).says(if code == 0 { "PostgreSQL" } else { "certificate" });
    }
}

#[test]
fn the_servers_lock_keeps_out_another_home() {
    let scene = Ends::postgres().scene(THREE_ROWS);
    let run = scene.held_at("verified", "archive", DUE);
    Home::default().run(&scene.line("restore", "--where due=1 --takeover")).exits(1).says("as process");
    scene.finish(run, "verified").exits(0).moved(2);
}

#[test]
fn nothing_is_left_in_the_poolers_sessions() {
    let scene = Ends::postgres().scene(THREE_ROWS);
    let port = scene.source.database().server.port;
    let pooler = PrivateServer::start("pgbouncer", &[&port.to_string()], &[]);
    let through = |url: &String| url.replace(&format!(":{port}/"), &format!(":{}/", pooler.server.port));
    let url = through(&scene.urls[0]);
    scene
        .home
        .run(&format!("archive --source {url} --dest {url} --table t --dest-table a {DUE} --yes --json"))
        .exits(0)
        .moved(2);
    let client = ::postgres::Client::connect(url.split('?').next().unwrap(), ::postgres::NoTls).unwrap();
    let mut application = Session::Postgres(Box::new(client));
    let leftovers =
        "SELECT name FROM pg_settings WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')
        UNION ALL SELECT locktype FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory'
        UNION ALL SELECT statement FROM pg_prepared_statements";
    for _ in 0..6 {
        assert_eq!(application.rows(leftovers), [""; 0]);
    }
}

#[test]
fn a_job_archives_and_runs_sql_and_a_kill_ends_its_statement() {
    for ends in [Ends::postgres(), Ends::postgres_pooled()] {
        let scene = ends.scene(THREE_ROWS);
        let (home, [source, dest], name) = (&scene.home, &scene.urls, &scene.source.database().name);
        let sql =
            |place: &str, sql: &str| format!("[[job.step]]\nkind = 'sql'\nconnection = '{place}'\nsql = \"{sql}\"\n");
        home.apply(&format!(
            "[[job]]\nname = 'nightly'\n[[job.step]]\nkind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = 't'
             where = \"due = 1 AND v <> $$;$$\"\n{}{}[[job]]\nname = 'slow'\n{}",
            sql(source, "UPDATE t SET v = NULL; SELECT id, v FROM t"),
            sql(source.split('?').next().unwrap(), &format!("VACUUM {name}.t")),
            sql(source, &format!("SELECT pg_sleep(600) AS {name}")),
        ));
        home.run("run nightly --wait --json").exits(0).moved(2);
        home.run("logs 1").says("ok, 1 affected").says("3\tNULL");
        home.run("run slow").exits(0);
        let sleepers = format!("pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%stowdeck%{name}'");
        wait_until("the statement", || scene.source.count(&sleepers) == 1);
        home.run("kill 2").exits(0);
        wait_until("its end", || scene.source.count(&sleepers) == 0);
    }
}

#[test]
fn the_catalog_the_throttles_and_selftest_work() {
    let scene = Ends::postgres().scene(&format!(
        "{THREE_ROWS}; CREATE TABLE p (id int) PARTITION BY HASH (id);
         CREATE TABLE p0 PARTITION OF p FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO p VALUES (1); ANALYZE p, t"
    ));
    scene.home.run(&format!("selftest {}", scene.ends())).exits(0).says("every value came back as it was");
    let tables = scene.home.run(&format!("conn tables {} --json", scene.urls[0])).exits(0).json();
    let own = tables.as_array().unwrap().iter().filter(|table| table["database"] == scene.source.database().name);
    assert_eq!(
        own.map(|table| format!("{} {}", table["name"], table["rows"])).collect::<Vec<_>>(),
        ["\"t\" 3", "\"p\" 1"]
    );
    let mut run = scene.home.start(
        &scene.line("archive", "--where due=1 --max-load sessions=900 --throttle-query 'SELECT count(*) > 0 FROM p'"),
    );
    scene.waits_for(&mut run, "the throttle query says");
    scene.source.execute("DELETE FROM p");
    run.finish().exits(0).moved(2);
}

#[test]
fn postgres_shards_of_a_merged_group_run_side_by_side_through_a_pooler() {
    let [source, dest] = crate::support::Server::postgres_pooled();
    let tables = "CREATE TABLE t0 (id INT PRIMARY KEY); CREATE TABLE t1 (id INT PRIMARY KEY); INSERT INTO t0 VALUES (1); INSERT INTO t1 VALUES (1)";
    let (home, source, dest) = (crate::support::Home::default(), source.database(tables), dest.database("SELECT 1"));
    home.run(&format!("conn add db {}", source.url())).exits(0);
    home.run(&format!("conn add old {}", dest.url())).exits(0);
    home.run("group add g --shards {0..1} --source db --table {table}{0..1} --dest old --merge").exits(0);
    home.hold("verified");
    let run = home.start("archive --group g --table t --where true --per-server 2 --yes");
    crate::support::wait_until("both copies", || {
        dest.session().try_rows("SELECT count(*) FROM t").is_ok_and(|rows| rows == ["2"])
    });
    home.release("verified");
    run.finish().exits(0);
}
