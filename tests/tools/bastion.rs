//! Connections through an sshd of the test's own.

use std::net::TcpStream;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::home::{Outcome, Running};
use crate::support::{Home, Server, reserve_port, wait_for, wait_until};

struct Bastion {
    folder: tempfile::TempDir,
    port: u16,
    sshd: Child,
}

impl Bastion {
    fn start() -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), reserve_port());
        let sshd = Command::new("tests/start-sshd").arg(folder.path()).arg(port.to_string()).spawn().unwrap();
        wait_for("sshd", || TcpStream::connect(("127.0.0.1", port)).ok());
        Self { folder, port, sshd }
    }

    fn start_in(&self, home: &Home, line: &str) -> Running {
        let mut command = home.command(line);
        command.env("PATH", format!("{}/bin:{}", self.folder.path().display(), std::env::var("PATH").unwrap()));
        Running::start(command)
    }

    fn run(&self, home: &Home, line: &str) -> Outcome {
        self.start_in(home, line).finish()
    }

    /// The `ssh` processes that stowdeck has started, and that still run.
    fn tunnels(&self) -> Vec<Pid> {
        let (started, folder) = (
            std::fs::read_to_string(self.folder.path().join("clients")).unwrap(),
            self.folder.path().to_str().unwrap(),
        );
        let is_ours = |pid: &&str| {
            std::fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(folder))
        };
        started.lines().filter(is_ours).filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
    }
}

impl Drop for Bastion {
    fn drop(&mut self) {
        let _ = self.sshd.kill().and_then(|()| self.sshd.wait());
    }
}

fn outlives_a_dropped_tunnel(source: Server, dest: Server) {
    let values = Vec::from_iter((1..=600).map(|id| format!("({id}, 'row {id}')"))).join(",");
    let source =
        source.database(&format!("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(20)); INSERT INTO t VALUES {values}"));
    let (home, bastion, dest) = (Home::default(), Bastion::start(), dest.database(""));
    let due = source.rows("SELECT * FROM t WHERE id < 600 ORDER BY id");
    home.run(&format!("conn add shop {} --via gate", source.url())).exits(0).says("via=gate");
    home.run(&format!("conn add vault {} --via gate:{}", dest.url(), bastion.port)).exits(0);
    bastion.run(&home, "conn test").exits(0);

    let running = bastion.start_in(
        &home,
        "archive --source shop --dest vault --table t --where 'id < 600' --batch-rows 20 --rows-per-second 100 --yes",
    );
    home.wait_for_run("some rows", |run| run["rows_moved"].as_u64() > Some(0));
    let tunnels = bastion.tunnels();
    assert!(tunnels.len() >= 2);
    tunnels.into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
    running.finish().exits(0);
    home.run("logs 1").says("reconnecting");
    assert_eq!((source.count("t"), dest.rows("SELECT * FROM t ORDER BY id")), (1, due));
    wait_until("the tunnels to end", || bastion.tunnels().is_empty());
}

#[test]
fn mariadb_a_move_outlives_a_dropped_tunnel() {
    outlives_a_dropped_tunnel(Server::source(), Server::dest());
}

#[test]
fn mysql84_a_move_outlives_a_dropped_tunnel() {
    outlives_a_dropped_tunnel(Server::mysql84(), Server::mysql84());
}

#[test]
fn postgres_a_move_outlives_a_dropped_tunnel() {
    let [source, dest] = Server::postgres();
    outlives_a_dropped_tunnel(source, dest);
}

#[test]
fn mariadb_an_error_says_whether_ssh_or_the_server_refused() {
    let (home, bastion, url) = (Home::default(), Bastion::start(), Server::source().database("").url());
    bastion
        .run(&home, &format!("conn test {url}?via=stranger@gate"))
        .exits(1)
        .says("`ssh stranger@gate` failed")
        .says("Permission denied");
    bastion
        .run(&home, &format!("conn test {}?via=gate", url.replace("test-secret", "wrong")))
        .exits(1)
        .says("Access denied");
    for scheme in ["mysql", "postgres"] {
        bastion.run(&home, &format!("conn test {scheme}://u@127.0.0.1:1/d?via=gate")).exits(1).says("open failed");
    }
    for via in ["-oProxyCommand=id", "'a;b'", "'a b'", "gate:port"] {
        home.run(&format!("conn add x {url} --via={via}")).exits(2).says("takes an SSH host");
    }
    home.run("conn add x sqlite://a.db --via gate").exits(2).says("is for MySQL and PostgreSQL");
    home.run("conn add x mysql://u@localhost/d?socket=/tmp/s --via gate").exits(2).says("not a socket");
}
