//! What psql takes from its variables, its service file and `~/.postgresql`.

use std::fs;
use std::process::Command;

use crate::scene::THREE_ROWS;
use crate::support::server::PASSWORD;
use crate::support::{Home, Outcome, PrivateServer, Running, Server};

const CERTIFICATES: &str = "set -e
    new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$1 -keyout $1.key -out $1.crt $2; }
    signed='-CA root.crt -CAkey root.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE'
    new root; new other; new server \"$signed\"; new certified \"$signed\"
    printf '[ca]\\ndefault_ca=own\\n[own]\\ndatabase=index\\ncrlnumber=number\\ndefault_md=sha256\\n' >ca.cnf
    touch index; echo 01 >number
    ca() { openssl ca -config ca.cnf -cert root.crt -keyfile root.key $@; }
    ca -gencrl -crldays 2 -out empty.crl; ca -revoke server.crt; ca -gencrl -crldays 2 -out revoked.crl
    chown --reference=. server.key other.key
    printf \"ssl=on\\nssl_ca_file='root.crt'\\n\" >>postgresql.conf
    sed -i '1i hostssl all certified all cert' pg_hba.conf";

/// `variables` are written as in a shell.
fn run_with(home: &Home, variables: &str, line: &str) -> Outcome {
    let mut command = home.command(line);
    for variable in shell_words::split(variables).unwrap() {
        let (name, value) = variable.split_once('=').unwrap();
        command.env(name, value);
    }
    Running::start(command).finish()
}

#[test]
fn tls_follows_the_variables_and_files_of_psql() {
    let (home, mut private) = (Home::default(), PrivateServer::start("postgres", &[], &[]));
    let (data, port) = (private.folder.path().join("data"), private.server.port);
    let database = private.server.database(&format!("{THREE_ROWS}; CREATE ROLE certified LOGIN"));
    let purge = format!("archive --source {} --table t --where due=1 --purge --yes", database.url());
    fs::write(home.path(".pg_service.conf"), "[other]\nsslmode=disable\n[safe]\nsslmode=require\n").unwrap();
    for (variables, cause) in [
        ("PGSSLMODE=require", "PGSSLMODE"),
        ("PGREQUIRESSL=1", "TLS"),
        ("PGSSLMODE=requires", "cannot honour"),
        ("PGSERVICE=safe PGSSLMODE=disable", "sslmode of [safe]"),
        ("PGSERVICE=absent", "no service file"),
        ("PGCHANNELBINDING=require", "channel binding"),
        ("PGGSSENCMODE=require", "PGGSSENCMODE"),
        ("PGREQUIREAUTH=gss", "PGREQUIREAUTH"),
    ] {
        assert_ne!(run_with(&home, variables, &purge).says(cause).code, Some(0));
    }
    assert_eq!(database.count("t"), 3);
    let url = format!("postgres://dba:{PASSWORD}@localhost:{port}/postgres");
    for option in ["sslmode=prefer".to_owned(), format!("socket={}", private.folder.path().display())] {
        run_with(&home, "PGSSLMODE=require", &format!("conn test {url}?{option}")).exits(0);
    }

    let made = Command::new("sh").args(["-c", CERTIFICATES]).current_dir(&data).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    private.restart();
    let check = |variables: &str, url: &str, outcome: &str| {
        let tested = run_with(&home, &variables.replace("DATA", data.to_str().unwrap()), &format!("conn test {url}"));
        assert_eq!(tested.code == Some(0), outcome == "ok", "{variables} {url}: {tested:?}");
        tested.says(outcome);
    };
    let (required, certified) =
        (format!("{url}?sslmode=require"), format!("postgres://certified@localhost:{port}/postgres"));
    check("", &url, "ok");
    check("PGSSLMODE=require PGCHANNELBINDING=require PGSSLMINPROTOCOLVERSION=TLSv1.3", &url, "ok");
    check("PGSSLMODE=verify-full PGSSLROOTCERT=DATA/root.crt", &url, "ok");
    check(
        "PGSSLMODE=verify-full PGSSLROOTCERT=DATA/root.crt",
        &url.replace("localhost", "127.0.0.1"),
        "not valid for name",
    );
    check("PGSSLMODE=verify-full PGSSLROOTCERT=DATA/other.crt", &url, "UnknownIssuer");
    check("PGSSLMODE=verify-full PGSSLROOTCERT=absent.crt", &url, "absent.crt");
    check("PGSSLROOTCERT=system", &url, "UnknownIssuer");
    check("PGSSLROOTCERT=DATA/other.crt", &required, "UnknownIssuer");
    check("PGSSLROOTCERT=DATA/root.crt PGSSLCRL=DATA/empty.crl", &required, "ok");
    check("PGSSLROOTCERT=DATA/root.crt PGSSLCRL=DATA/revoked.crl", &required, "Revoked");
    check("", &certified, "client certificate");
    check("PGSSLCERT=DATA/certified.crt PGSSLKEY=DATA/certified.key", &certified, "ok");

    fs::create_dir(home.path(".postgresql")).unwrap();
    let install = |from: &str, name: &str| fs::copy(data.join(from), home.path(".postgresql").join(name)).unwrap();
    install("other.crt", "root.crt");
    check("", &required, ".postgresql/root.crt");
    check("", &url, "ok");
    install("root.crt", "root.crt");
    install("certified.crt", "postgresql.crt");
    install("certified.key", "postgresql.key");
    check("PGSSLMODE=verify-full", &certified, "ok");
    install("revoked.crl", "root.crl");
    check("", &required, "Revoked");

    fs::remove_dir_all(home.path(".postgresql")).unwrap();
    private.server.execute("ALTER SYSTEM SET ssl_cert_file = 'other.crt'");
    private.server.execute("ALTER SYSTEM SET ssl_key_file = 'other.key'");
    private.restart();
    check("PGSSLROOTCERT=DATA/other.crt", &required, "ok");
    check("PGSSLROOTCERT=DATA/root.crt", &required, "certificate");
}

#[test]
fn the_variables_give_the_port_database_and_user_and_a_saved_url_keeps_its_server() {
    let (home, database) = (Home::default(), Server::postgres()[0].database(THREE_ROWS));
    let url = format!("postgres://:{PASSWORD}@127.0.0.1?schema={}", database.name);
    let variables = format!("PGPORT={} PGDATABASE=postgres PGUSER=dba", database.server.port);
    // Before anything connects, so that a fault cannot send a purge to the usual port.
    run_with(&home, &variables, &format!("conn add shop {url}")).exits(0);
    home.run("conn list --json").says(&format!("127.0.0.1:{}/postgres", database.server.port));
    run_with(&home, "PGPORT=1 PGDATABASE=other PGUSER=dba", "conn test shop").exits(0);
    run_with(&home, &variables, &format!("archive --source {url} --table t --where due=1 --purge --yes")).exits(0);
    assert_eq!(database.count("t"), 1);
    for (variables, cause) in [("PGPORT=1,2", "write the port"), ("PGSERVICE=shop", "no service file")] {
        run_with(&home, variables, &format!("conn add other {url}")).exits(2).says(cause);
    }
}

#[test]
fn keywords_a_socket_and_a_service_lead_where_they_lead_psql() {
    let (home, private) = (Home::default(), PrivateServer::start("postgres", &[], &[]));
    let (port, folder) = (private.server.port, private.folder.path().display());
    private.server.execute(THREE_ROWS);
    let purge = |source: &str, id: u32| {
        home.run(&format!("archive --source '{source}' --table t --where id={id} --purge --yes"))
    };
    purge(&format!("host=127.0.0.1 port={port} user=dba dbname=postgres password={PASSWORD}"), 1).exits(0);

    let on_socket = format!("postgresql:///postgres?host={folder}&port={port}&user=dba");
    purge(&on_socket, 2).exits(1).says("password");
    fs::write(home.path(".pgpass"), format!("{folder}:{port}:*:dba:{PASSWORD}\n")).unwrap();
    fs::set_permissions(home.path(".pgpass"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    purge(&on_socket, 2).exits(0);
    run_with(&home, &format!("PGHOST={folder} PGPORT={port}"), "conn test postgres://dba@/postgres").exits(0);

    let service = |port: u16| {
        let text = format!("[shop]\nhost=127.0.0.1\nport={port}\ndbname=postgres\nuser=dba\npassword={PASSWORD}\n");
        fs::write(home.path(".pg_service.conf"), text).unwrap();
    };
    service(1);
    home.run("conn add shop postgresql://?service=shop").exits(0).says("postgres://?service=shop");
    service(port);
    purge("shop", 3).exits(0);
    assert_eq!(crate::support::Session::open(private.server).rows("SELECT count(*) FROM t"), ["0"]);
    let found = Command::new("grep").args(["-rl", PASSWORD]).arg(home.root()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&found.stdout), "");
}

#[test]
fn of_several_hosts_the_first_that_will_do_is_taken_and_no_other_cluster_after_it() {
    let mut primary = PrivateServer::start("postgres", &[], &[]);
    let mut scene = crate::scene::Ends(Some([primary.server, Server::postgres()[1]])).scene(THREE_ROWS);
    let standby = PrivateServer::start("standby", &[&primary.server.port.to_string()], &[]);
    let (silent, stranger) = (std::net::TcpListener::bind("127.0.0.1:0").unwrap(), Server::postgres()[0].port);
    let ports = [1, silent.local_addr().unwrap().port(), standby.server.port, primary.server.port, stranger];
    let hosts = ports.map(|port| format!("127.0.0.1:{port}")).join(",");
    let url = scene.urls[0].replace(&format!("127.0.0.1:{}", primary.server.port), &hosts)
        + "&connect_timeout=1&target_session_attrs=";
    scene.home.run(&format!("conn test {url}prefer-standby")).exits(0).says("read-only");
    drop(silent);
    scene.urls[0] = url + "read-write";
    scene.archive("--where id=1").exits(0);
    let run = scene.held_at("verified", "archive", "--where id=2");
    primary.kill();
    scene.finish(run, "verified").exits(1).says("now leads to another server");
    primary.restart();
    scene.archive("--where id=2").exits(0);
    scene.holds("3|0|c", "1|1|a 2|1|b");
}

#[test]
fn a_filter_is_read_in_the_clients_zone_and_an_age_in_the_servers() {
    let ([direct, _], [pooled, _]) = (Server::postgres(), Server::postgres_pooled());
    for (server, variables) in [
        (direct, "PGTZ=America/Los_Angeles PGDATESTYLE=German"),
        (pooled, "PGTZ=America/Los_Angeles PGDATESTYLE='ISO, DMY'"),
        (direct, "PGOPTIONS='-c TimeZone=America/Los_Angeles -c datestyle=DMY'"),
    ] {
        let home = Home::default();
        let database = server.database(
            "CREATE TABLE t (id int PRIMARY KEY, at timestamptz);
             INSERT INTO t VALUES (1, '2024-02-01 07:00Z'), (2, '2024-02-01 09:00Z');
             CREATE TABLE aged (id int PRIMARY KEY, at timestamp);
             INSERT INTO aged VALUES (1, localtimestamp - interval '25 hours'), (2, localtimestamp - interval '23 hours')",
        );
        let purge = format!("archive --source {} --purge --yes --table", database.url());
        run_with(&home, variables, &format!("{purge} t --where \"at >= '01/02/2024'\"")).exits(0);
        run_with(&home, variables, &format!("{purge} aged --column at --older-than 1d")).exits(0);
        assert_eq!([database.rows("SELECT id FROM t"), database.rows("SELECT id FROM aged")], [["1"], ["2"]]);
    }
}

#[test]
fn options_that_forbid_or_endanger_a_purge_stop_it() {
    let (home, database) = (Home::default(), Server::postgres()[0].database(THREE_ROWS));
    let purge = format!("archive --source {} --table t --where due=1 --purge --yes", database.url());
    for (variables, cause) in [
        ("PGOPTIONS='-c default_transaction_read_only=on'", "read-only"),
        ("PGOPTIONS='-c session_replication_role=replica'", "orphan"),
        ("PGTZ=Nowhere/Else", "PGTZ"),
    ] {
        run_with(&home, variables, &purge).exits(1).says(cause);
    }
    assert_eq!(database.count("t"), 3);
}

#[test]
fn a_sql_step_has_the_clients_zone_and_logs_its_notices() {
    let sql = "DO $$ BEGIN RAISE NOTICE 'half done'; RAISE WARNING 'running low'; END $$; COMMIT;
        SELECT timestamptz '2024-01-01 08:00Z' AS at";
    for server in [Server::postgres()[0], Server::postgres_pooled()[0]] {
        let (home, url) = (Home::default(), server.database("").url());
        home.apply(&format!(
            "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'sql'\nconnection = '{url}'\nsql = '''{sql}'''"
        ));
        run_with(&home, "PGTZ=America/Los_Angeles", "run j --wait").exits(0);
        home.run("logs 1").says("NOTICE: half done\nWARNING: running low\n").says("2024-01-01 00:00:00-08");
        home.run("run j --wait").exits(0);
        home.run("logs 2").says("2024-01-01 08:00:00+00");
    }
}
