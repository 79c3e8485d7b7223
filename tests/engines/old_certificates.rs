//! Certificates of X.509 version 1, which OpenSSL made by default until 3.2.

use std::path::Path;
use std::process::Command;

use crate::scene::THREE_ROWS;
use crate::support::{Home, PrivateServer};

fn make_in(folder: &Path) {
    let script = "set -e
        openssl req -new -newkey rsa:2048 -nodes -subj /CN=old -keyout server.key -out request
        openssl x509 -req -in request -signkey server.key -days 1 -out server.crt $(openssl x509 -help 2>&1 | grep -o -e -x509v1)
        openssl x509 -in server.crt -text | grep 'Version: 1'
        chown --reference=. server.key";
    let made = Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
}

fn says_of_itself(url: &str, sql: &str, expected: &str) {
    let home = Home::default();
    home.apply(&format!("[[job]]\nname = 'j'\n[[job.step]]\nkind = 'sql'\nconnection = '{url}'\nsql = \"{sql}\""));
    home.run("run j --wait").exits(0);
    home.run("logs 1").says(expected);
}

#[test]
fn postgres_takes_one_unless_it_is_to_be_verified() {
    let mut private = PrivateServer::start("postgres", &[], &[]);
    make_in(&private.folder.path().join("data"));
    private.server.execute("ALTER SYSTEM SET ssl = on");
    private.restart();
    let url = private.server.database("").url();
    let version = "SELECT version FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    says_of_itself(&url, version, "TLSv1.3");
    says_of_itself(&format!("{url}&sslmode=require&ssl_max_protocol_version=TLSv1.2"), version, "TLSv1.2");
    Home::default().run(&format!("conn test {url}&sslmode=verify-full")).exits(1).says("certificate");
}

fn takes_one(kind: &str) {
    let folder = tempfile::tempdir().unwrap();
    make_in(folder.path());
    let options = [("cert", "crt"), ("key", "key")]
        .map(|(option, ending)| format!("--ssl-{option}={}/server.{ending}", folder.path().display()));
    let private = PrivateServer::start(kind, &[&options[0], &options[1]], &[]);
    let (home, database) = (Home::default(), private.server.database(THREE_ROWS));
    let url = database.url();
    // MySQL asks for the whole password once it has forgotten the last login.
    private.server.execute("FLUSH PRIVILEGES");
    for option in ["", "?ssl-mode=required"] {
        says_of_itself(&format!("{url}{option}"), "SHOW STATUS LIKE 'Ssl_version'", "TLSv1.3");
    }
    home.run(&format!("archive --source {url} --dest {url} --table t --dest-table a --where due=1 --yes")).exits(0);
    assert_eq!(database.count("a"), 2);
    home.run(&format!("conn test {}", url.replace("test-secret", "wrong"))).exits(1).says("denied");
    home.run(&format!("conn test {url}?ssl-mode=verify_identity")).exits(1).says("certificate");
}

#[test]
fn mariadb_takes_one_unless_it_is_to_be_verified() {
    takes_one("mariadb");
}

#[test]
fn mysql84_takes_one_unless_it_is_to_be_verified() {
    takes_one("mysql");
}
