//! The servers that tests share. The first test to need one starts it, and `tests/run` ends it.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use super::ports::{reserve_port, shared_folder};
use super::wait_for;

/// The port of the server `name`, which may still be starting. `kind` and `options` are those of `tests/start-server`.
#[expect(clippy::zombie_processes, reason = "the server outlives this test program")]
pub fn port(name: &str, kind: &str, options: &[&str]) -> u16 {
    let folder = shared_folder().join(name);
    let turn = File::create(folder.with_extension("lock")).unwrap();
    wait_for("the turn to start a server", || turn.try_lock().ok());
    if let Ok(port) = fs::read_to_string(folder.with_extension("port")) {
        return port.parse().unwrap();
    }
    let port = reserve_port();
    let server = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/start-server"))
        .arg(kind)
        .arg(&folder)
        .arg(port.to_string())
        .args(options)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(File::create(folder.with_extension("errors")).unwrap())
        .process_group(0)
        .spawn()
        .unwrap();
    fs::write(folder.with_extension("pid"), server.id().to_string()).unwrap();
    fs::write(folder.with_extension("port"), port.to_string()).unwrap();
    port
}
