//! A source that is short of CPU.

use std::thread::sleep;
use std::time::Duration;

use crate::scene::{DUE, Ends, Report, numbers};
use crate::support::{PrivateServer, Running, Server};

const ROWS: u32 = 20_000;

/// Whether a run eases off while its source gets only about half of the time.
fn eases_off(source: &PrivateServer, dest: Server, has_application: bool, flags: &str) -> bool {
    let scene = Ends(Some([source.server, dest])).scene(&format!(
        "CREATE TABLE t (id INT PRIMARY KEY, due INT); INSERT INTO t SELECT n, 1 FROM {}",
        numbers(ROWS)
    ));
    let mut application = has_application.then(|| scene.source.database().session());
    let mut command = scene.home.command(&scene.line("archive", &format!("{DUE} --batch-rows 200 {flags}")));
    command.env_remove("STOWDECK_NEVER_CROWDED");
    let mut run = Running::start(command);
    while run.child.try_wait().unwrap().is_none() {
        source.starve(Duration::from_millis(10));
        application.iter_mut().for_each(|session| drop(session.rows(&"SELECT 1;".repeat(10))));
        sleep(Duration::from_millis(13));
    }
    run.finish().exits(0).moved(ROWS.into()).err.contains("the source is short of CPU")
}

fn eases_off_only_for_an_application(kind: &str, dest: Server) -> PrivateServer {
    let source = PrivateServer::start(kind, &[], &[]);
    assert!(!eases_off(&source, dest, false, ""));
    assert!(eases_off(&source, dest, true, "--ease-off 1s"));
    source
}

#[test]
fn mariadb_a_run_eases_off_for_an_application_unless_it_is_told_not_to() {
    let source = eases_off_only_for_an_application("mariadb", Server::dest());
    assert!(!eases_off(&source, Server::dest(), true, "--ease-off 0"));
}

#[test]
fn mysql84_a_run_eases_off_for_an_application() {
    eases_off_only_for_an_application("mysql", Server::mysql84());
}

#[test]
fn postgres_a_run_eases_off_for_an_application() {
    eases_off_only_for_an_application("postgres", Server::postgres()[1]);
}
