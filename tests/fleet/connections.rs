//! TLS, sockets, IPv6, MySQL 8's default authentication, and each source of a password.

use std::process::Command;

use mysql::prelude::Queryable;

use crate::support::server::PASSWORD;
use crate::support::{Home, Outcome, PrivateServer, Server};

/// Makes two authorities, and from the first a certificate for the server at 127.0.0.1 and one for a client.
pub const CERTIFICATES: &str = r#"
set -e
new() { name=$1; shift; openssl req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj "/CN=$name" -keyout $name.key "$@"; }
for name in ca stranger; do new $name -x509 -days 2 -out $name.pem; done
echo 'subjectAltName = IP:127.0.0.1' > extensions
for name in server client; do
  new $name -out $name.csr
  openssl x509 -req -in $name.csr -CA ca.pem -CAkey ca.key -CAcreateserial -days 2 -extfile extensions -out $name.pem
done"#;

/// A MariaDB with the certificates that were made in `home`, and its socket there.
pub fn server_with_tls(home: &Home, option: &str) -> PrivateServer {
    let files = [("ssl-ca", "ca.pem"), ("ssl-cert", "server.pem"), ("ssl-key", "server.key"), ("socket", "socket")];
    let files = files.map(|(option, file)| format!("--{option}={}", home.path(file).display()));
    PrivateServer::start("mariadb", &files.iter().map(String::as_str).chain([option]).collect::<Vec<_>>(), &[])
}

fn test(home: &Home, account: &str, place: &str, options: &str) -> Outcome {
    let added = home.run(&format!("conn add c 'mysql://{account}@{place}' {options} --replace"));
    if added.code == Some(0) { home.run("conn test c") } else { added }
}

#[test]
fn tls_modes_client_certificates_ipv6_and_sockets_on_mariadb() {
    let home = Home::default();
    let made = Command::new("sh").args(["-c", CERTIFICATES]).current_dir(home.path("")).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let private = server_with_tls(&home, "--bind-address=127.0.0.1,::1");
    for (user, demand) in [("tls", "SSL"), ("certified", "X509")] {
        private.server.connect().query_drop(format!("CREATE USER {user} IDENTIFIED BY 'pw' REQUIRE {demand}")).unwrap();
    }
    let [by_number, by_name, by_ipv6] =
        ["127.0.0.1", "localhost", "[::1]"].map(|host| format!("{host}:{}", private.server.port));
    for (account, place, query, outcome) in [
        ("tls:pw", &by_number, "", "ok"),
        ("tls:pw", &by_number, "ssl-mode=REQUIRED", "ok"),
        ("tls:pw", &by_number, "ssl-mode=disabled", "Access denied"),
        ("tls:pw", &by_number, "ssl-mode=verify-identity&ssl-ca=ca.pem", "ok"),
        ("tls:pw", &by_name, "ssl-mode=verify_identity&ssl-ca=ca.pem", "not valid for name"),
        ("tls:pw", &by_name, "ssl-mode=verify_ca&ssl-ca=ca.pem", "ok"),
        ("tls:pw", &by_number, "ssl-mode=verify_ca&ssl-ca=stranger.pem", "UnknownIssuer"),
        ("tls:pw", &by_number, "ssl-ca=stranger.pem", "UnknownIssuer"),
        ("tls:pw", &by_number, "ssl-ca=absent.pem", "absent.pem"),
        ("tls:pw", &by_number, "ssl-mode=strict", "ssl-mode is one of"),
        ("certified:pw", &by_number, "ssl-ca=ca.pem", "Access denied"),
        ("certified:pw", &by_number, "ssl-ca=ca.pem&ssl-cert=client.pem&ssl-key=client.key", "ok"),
        ("certified:pw", &by_number, "ssl-cert=client.pem", "ssl-cert and ssl-key go together"),
        ("tls:pw", &by_ipv6, "ssl-mode=required", "ok"),
        ("dba:test-secret", &"localhost".to_owned(), "socket=socket", "ok"),
    ] {
        let tested = test(&home, account, &format!("{place}/?{query}"), "");
        assert_eq!(tested.code == Some(0), outcome == "ok", "{place} {query}: {tested:?}");
        tested.says(outcome);
    }
    let [ca, certificate, key] =
        ["ca.pem", "client.pem", "client.key"].map(|file| home.path(file).display().to_string());
    home.write(".my.cnf", format!("[client]\npassword=pw\nssl-ca={ca}\nssl_cert={certificate}\nssl-key={key}\n"));
    home.run(&format!("conn test mysql://certified@{by_number}")).exits(0);
}

#[test]
fn a_server_that_cannot_be_verified_is_not_used_on_mariadb() {
    let (home, account) = (Home::default(), format!("dba:{PASSWORD}"));
    let place = format!("127.0.0.1:{}", Server::source().database("").server.port);
    test(&home, &account, &place, "").exits(0);
    test(&home, &account, &format!("{place}/?ssl-mode=verify_identity"), "").exits(1).says("cannot connect");
}

#[test]
fn caching_sha2_password_works_on_a_cold_cache_with_and_without_tls_on_mysql84() {
    let (home, server) = (Home::default(), Server::mysql84());
    for mode in ["disabled", "required"] {
        let user = format!("sha2_{mode}_{}", std::process::id());
        server
            .connect()
            .query_drop(format!("CREATE USER {user} IDENTIFIED WITH caching_sha2_password BY 'p@ss/#wörd'"))
            .unwrap();
        let place = format!("127.0.0.1:{}/?ssl-mode={mode}", server.port);
        test(&home, &format!("{user}:wrong"), &place, "").exits(1).says("Access denied");
        for _cold_then_warm in 0..2 {
            test(&home, &format!("{user}:p%40ss%2F%23w%C3%B6rd"), &place, "")
                .exits(0)
                .says(&format!("MySQL {}", server.version().map(|part| part.to_string()).join(".")));
        }
    }
}

#[test]
fn every_source_of_a_password_works_on_mariadb() {
    let place = format!("127.0.0.1:{}", Server::source().database("").server.port);
    let options = format!("[mysqld]\npassword = wrong\n[client]\nuser = dba\npassword = \"{PASSWORD}\"\n");
    for (file, content, flags) in [
        ("secret", format!("\u{feff}{PASSWORD}\r\n"), "--password-file secret"),
        ("secret", PASSWORD.to_owned(), "--password-command 'cat \"$HOME/secret\"'"),
        ("own.cnf", options.clone(), "--option-file own.cnf"),
        (".my.cnf", options.clone(), ""),
        (".my.cnf", "!include included.cnf\n".to_owned(), ""),
    ] {
        let home = Home::default();
        home.write("included.cnf", &options);
        test(&home, "dba", &place, flags).exits(1).says("failed");
        home.write(file, content);
        home.run("conn test c").exits(0);
    }
    for (variable, flags) in [("MYSQL_PWD", ""), ("OWN", "--password-env OWN")] {
        let home = Home::default();
        test(&home, "dba", &place, flags).exits(1);
        assert!(home.command("conn test c").env(variable, PASSWORD).output().unwrap().status.success());
    }
}

#[test]
fn a_typed_password_is_not_echoed_and_goes_to_a_closed_file_on_mariadb() {
    use std::io::{Read, Write};
    use std::os::unix::fs::PermissionsExt;

    let (home, port) = (Home::default(), Server::source().database("").server.port);
    let terminal = portable_pty::native_pty_system().openpty(portable_pty::PtySize::default()).unwrap();
    let mut command = portable_pty::CommandBuilder::new(crate::support::home::BINARY);
    command.args(["conn", "add", "c", &format!("mysql://dba@127.0.0.1:{port}"), "--ask-password"]);
    home.variables().iter().for_each(|(name, value)| command.env(name, value));
    let mut child = terminal.slave.spawn_command(command).unwrap();
    drop(terminal.slave);
    let echoes = || {
        format!("{:?}", terminal.master.get_termios().unwrap().local_flags)
            .split(['(', ')', ' '])
            .any(|flag| flag == "ECHO")
    };
    crate::support::wait_until("the prompt", || !echoes());
    let mut keyboard = terminal.master.take_writer().unwrap();
    writeln!(keyboard, "{PASSWORD}").unwrap();
    assert!(child.wait().unwrap().success());
    let mut screen = Vec::new();
    let _ = terminal.master.try_clone_reader().unwrap().read_to_end(&mut screen);
    let screen = String::from_utf8_lossy(&screen);
    assert!(screen.contains("Password:") && !screen.contains(PASSWORD), "{screen}");
    let saved = std::fs::read_dir(home.root().join("secrets")).unwrap().next().unwrap().unwrap();
    assert_eq!(saved.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    home.run("conn test c").exits(0);
}
