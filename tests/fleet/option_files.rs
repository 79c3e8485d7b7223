//! The TLS settings of the client's option files, wherever the password comes from.

use std::process::Command;

use crate::connections::{CERTIFICATES, server_with_tls};
use crate::support::server::PASSWORD;
use crate::support::{Home, Running, Server};

const ROWS: &str = "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

#[test]
fn a_server_without_tls_loses_no_row_to_a_client_that_demands_it_on_mariadb() {
    let (home, database) = (Home::default(), Server::source().database(ROWS));
    let (url, bare) = (database.url(), database.url().replace(&format!(":{PASSWORD}"), ""));
    home.write("secret", PASSWORD);
    home.write("plain.cnf", format!("[client]\npassword={PASSWORD}\n"));
    let sources = [
        ("saved", &url, ""),
        ("variable", &bare, "--password-env OWN"),
        ("file", &bare, "--password-file secret"),
        ("command", &bare, "--password-command 'cat ~/secret'"),
        ("client", &bare, ""),
    ];
    for (name, url, flags) in sources {
        home.run(&format!("conn add {name} {url} {flags}")).exits(0);
    }
    let purge = |source: &str| {
        let mut command = home.command(&format!("archive --source {source} --table t --where id=1 --purge --yes"));
        command.env("OWN", PASSWORD).env("MYSQL_HOME", home.path("installed"));
        Running::start(command).finish()
    };
    home.write(".my.cnf", format!("[client]\npassword={PASSWORD}\nssl-mode=REQUIRED\n"));
    for source in sources.map(|(name, ..)| name).into_iter().chain([url.as_str()]) {
        purge(source).exits(1).says("does not support TLS").says(".my.cnf");
    }
    for text in [
        "[client]\nssl-verify-server-cert",
        "[client]\nloose-ssl-mode=REQUIRED",
        "[client]\nssl # always",
        "[client]\nskip-ssl\nenable-ssl",
        "[mysql]\nssl_verify_server_cert = ON",
        "[mariadb-client]\nloose_ssl",
    ] {
        home.write(".my.cnf", text);
        purge(&url).exits(1).says("does not support TLS");
    }
    home.write(".my.cnf", "");
    std::fs::create_dir(home.path("installed")).unwrap();
    home.write("installed/my.cnf", b"[client]\nssl # \xb1\xb8\n");
    purge(&url).exits(1).says("installed/my.cnf");
    assert_eq!(database.count("t"), 2);

    purge(&format!("{url}?ssl-mode=disabled")).exits(0);
    purge(&format!("{bare}?option-file=plain.cnf")).exits(0);
    for text in ["[client]\nskip-ssl", "[client]\nssl=0\ndisable-ssl-verify-server-cert\n[mysqld]\nssl-crl=x"] {
        home.write(".my.cnf", text);
        purge(&url).exits(0);
    }
    assert_eq!(database.count("t"), 1);
}

#[test]
fn certificates_are_checked_as_the_option_file_says_on_mariadb() {
    let home = Home::default();
    let script = format!(
        "{CERTIFICATES}\nfor name in ca stranger; do mkdir $name; cp $name.pem $name; openssl rehash $name; done"
    );
    assert!(Command::new("sh").args(["-c", &script]).current_dir(home.path("")).output().unwrap().status.success());
    let private = server_with_tls(&home, "--tls-version=TLSv1.2");
    for (host, query, settings, outcome) in [
        ("127.0.0.1", "", "", "ok"),
        ("127.0.0.1", "", "ssl-ca=ca.pem\nssl-verify-server-cert", "ok"),
        ("localhost", "", "ssl-ca=ca.pem\nssl-verify-server-cert", "not valid for name"),
        ("localhost", "", "ssl-ca=ca.pem\nssl-verify-server-cert\nskip-ssl-verify-server-cert", "ok"),
        ("127.0.0.1", "", "ssl-verify-server-cert", "UnknownIssuer"),
        ("127.0.0.1", "", "loose-ssl-ca=stranger.pem\nloose-ssl-verify-server-cert", "UnknownIssuer"),
        ("127.0.0.1", "", "ssl-ca=stranger.pem", "UnknownIssuer"),
        ("127.0.0.1", "", "skip-ssl\nssl-ca=stranger.pem", "UnknownIssuer"),
        ("127.0.0.1", "", "ssl-ca=stranger.pem\nskip-ssl", "ok"),
        ("127.0.0.1", "", "ssl-mode=verify_ca", "name a PEM file in ssl-ca"),
        ("127.0.0.1", "", "ssl-capath=ca", "ok"),
        ("127.0.0.1", "", "ssl-capath=stranger", "UnknownIssuer"),
        ("127.0.0.1", "ssl-ca=ca.pem", "ssl-ca=stranger.pem", "ok"),
        ("localhost", "ssl-ca=ca.pem", "ssl-verify-server-cert", "not valid for name"),
        ("127.0.0.1", "ssl-ca=stranger.pem", "ssl-mode=disabled", "UnknownIssuer"),
        ("127.0.0.1", "ssl-mode=verify_identity", "ssl-ca=ca.pem", "ok"),
        ("127.0.0.1", "", "ssl-ca=ca.pem\nssl-crl=revoked.pem", "sets ssl-crl"),
        ("127.0.0.1", "", "ssl-ca=ca.pem\nssl-crl=revoked.pem\n[stowdeck]\nssl-crl=", "ok"),
        ("127.0.0.1", "", "tls-version=TLSv1.2,TLSv1.3\nssl-fips-mode=OFF", "ok"),
        ("127.0.0.1", "", "tls-version=TLSv1.3", "tls-version rules out"),
        ("127.0.0.1", "", "ssl-cipher=AES128-SHA", "ssl-cipher does not name"),
        ("127.0.0.1", "", "ssl-cipher=ECDHE-ECDSA-AES256-GCM-SHA384:ECDHE-ECDSA-AES128-GCM-SHA256", "ok"),
    ] {
        home.write(".my.cnf", format!("[client]\n{settings}\n"));
        let tested = home.run(&format!("conn test 'mysql://dba:{PASSWORD}@{host}:{}/?{query}'", private.server.port));
        assert_eq!(tested.code == Some(0), outcome == "ok", "{host} {query} {settings}: {tested:?}");
        tested.says(outcome);
    }
}

#[test]
fn a_self_signed_server_is_refused_only_when_the_option_file_verifies_on_mysql84() {
    let (home, database) = (Home::default(), Server::mysql84().database(""));
    for (settings, code) in [
        ("ssl-mode=REQUIRED\ntls-version=TLSv1.2,TLSv1.3", 0),
        ("ssl-mode=VERIFY_IDENTITY", 1),
        ("ssl-cipher=NONE\ntls-ciphersuites=TLS_AES_128_CCM_SHA256", 1),
    ] {
        home.write(".my.cnf", format!("[client]\n{settings}\n"));
        home.run(&format!("conn test {}", database.url())).exits(code);
    }
}
