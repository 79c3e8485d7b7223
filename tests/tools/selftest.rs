use crate::support::{Database, Home, Server};

fn scratch_tables(database: &Database) -> Vec<String> {
    database.rows("SHOW TABLES LIKE '%selftest%'")
}

fn passes(source: Server, dest: Server) {
    let (home, source, dest) = (Home::default(), source.database(""), dest.database(""));
    let report = home.run(&format!("selftest --source {} --dest {} --json", source.url(), dest.url())).exits(0).json();
    assert_eq!(report["checks"][3], "every value came back as it was");
    assert_eq!(home.runs().iter().map(|run| run["rows_moved"].as_u64().unwrap()).collect::<Vec<_>>(), [4, 4]);
    assert_eq!([scratch_tables(&source), scratch_tables(&dest)].concat(), [""; 0]);
}

#[test]
fn mariadb_to_mariadb_passes_and_leaves_no_table() {
    passes(Server::source(), Server::dest());
}

#[test]
fn mysql84_and_mariadb_pass_both_ways() {
    passes(Server::mysql84(), Server::dest());
    passes(Server::source(), Server::mysql84());
}

#[test]
fn sqlite_passes_into_a_file_that_is_new() {
    let home = Home::default();
    std::fs::write(home.path("a.db"), "").unwrap();
    let [source, dest] = ["a.db", "b.db"].map(|name| format!("sqlite://{}", home.path(name).display()));
    home.run(&format!("selftest --source {source} --dest {dest}")).exits(0).says("every value came back");
}

#[test]
fn mariadb_a_value_that_changes_in_the_archive_fails_it() {
    let (home, source, dest) = (Home::default(), Server::source().database(""), Server::dest().database(""));
    home.hold("marked");
    let selftest = home.start(&format!("selftest --source {} --dest {}", source.url(), dest.url()));
    crate::support::wait_until("the delete", || home.reached("marked"));
    dest.execute(&format!("UPDATE {} SET twice = 0.3 WHERE id = 0", scratch_tables(&dest)[0]));
    home.release("marked");
    selftest.finish().exits(1).says("twice of row 0 was '0.30000000000000004', and came back as '0.3'");
    assert_eq!([scratch_tables(&source), scratch_tables(&dest)].concat(), [""; 0]);
}

#[test]
fn mariadb_an_unknown_database_is_named() {
    let (home, dest) = (Home::default(), Server::dest().database(""));
    let outcome = home.run(&format!("selftest --source {0} --dest {0} --database nowhere", dest.url()));
    outcome.exits(1).says("cannot create the scratch table nowhere.");
}
