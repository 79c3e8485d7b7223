//! A temporary home, and the binary run in it.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::SharedStore;
use super::deadline::{Watchdog, wait_for, wait_for_exit};

pub const BINARY: &str = env!("CARGO_BIN_EXE_stowdeck");

#[derive(Debug)]
pub struct Outcome {
    /// `None` after a signal.
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Outcome {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in:\n{}{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {}{}", self.out, self.err))
    }
}

/// A command in the background. It is killed when dropped.
pub struct Running {
    pub child: Child,
    output: [tempfile::NamedTempFile; 2],
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let output = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let child = command.stdout(output[0].reopen().unwrap()).stderr(output[1].reopen().unwrap()).spawn().unwrap();
        Self { child, output }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn finish(mut self) -> Outcome {
        let code = wait_for_exit(&mut self.child).code();
        let [out, err] =
            self.output.each_ref().map(|file| String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned());
        Outcome { code, out, err }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A folder that stands for the account's home, with stowdeck's home inside it.
pub struct Home {
    folder: tempfile::TempDir,
    _watchdog: Watchdog,
    pub store: Option<SharedStore>,
}

impl Default for Home {
    /// The target `hosts` runs the scheduler's tests again, each on a shared store.
    fn default() -> Self {
        match env!("CARGO_CRATE_NAME") {
            "hosts" => SharedStore::on(SharedStore::server(), 30).host("only"),
            _ => Self::alone(),
        }
    }
}

impl Home {
    pub fn alone() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), _watchdog: Watchdog::default(), store: None }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// stowdeck's own home.
    pub fn root(&self) -> PathBuf {
        self.path("home")
    }

    pub fn variables(&self) -> [(&'static str, PathBuf); 6] {
        [
            ("STOWDECK_SHORT_LEASES", self.store.as_ref().map_or(30, |store| store.lease).to_string().into()),
            ("STOWDECK_SHORT_TRIALS", PathBuf::from("1")),
            ("STOWDECK_NEVER_CROWDED", PathBuf::from("1")),
            ("HOME", self.folder.path().to_owned()),
            ("STOWDECK_HOME", self.root()),
            ("STOWDECK_GATES", self.folder.path().to_owned()),
        ]
    }

    /// `line` is split into words as a shell would.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command.args(shell_words::split(line).unwrap()).envs(self.variables()).env_remove("MYSQL_PWD");
        command.env_remove("PGPASSWORD").env_remove("PGPASSFILE");
        command.current_dir(self.folder.path()).stdin(Stdio::null());
        command
    }

    pub fn start(&self, line: &str) -> Running {
        Running::start(self.command(line))
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.start(line).finish()
    }

    #[track_caller]
    pub fn apply(&self, jobs: &str) {
        fs::write(self.path("jobs.toml"), jobs).unwrap();
        self.run("job apply jobs.toml").exits(0);
    }

    /// The line of a run's log that counts its deletes and sums up how long they held their locks.
    pub fn lock_times(&self, run: u32) -> String {
        let log = self.run(&format!("logs {run}")).out;
        log.lines().find_map(|line| line.split_once("locks    ")).unwrap().1.to_owned()
    }

    /// Newest first.
    pub fn runs(&self) -> Vec<Value> {
        self.run("runs --json").exits(0).json().as_array().unwrap().clone()
    }

    pub fn wait_for_run(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || self.runs().into_iter().find(&wanted))
    }

    /// Makes a move wait at the named stage until [`Home::release`].
    pub fn hold(&self, stage: &str) {
        let _ = fs::remove_file(self.path(&format!("{stage}.reached")));
        fs::write(self.path(&format!("{stage}.hold")), "").unwrap();
    }

    pub fn reached(&self, stage: &str) -> bool {
        self.path(&format!("{stage}.reached")).exists()
    }

    pub fn release(&self, stage: &str) {
        fs::remove_file(self.path(&format!("{stage}.hold"))).unwrap();
    }
}

impl Drop for Home {
    /// Daemons and runs are detached, so they are ended through the product.
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            println!("the home is kept in {}", self.folder.path().display());
        }
        if !["store.db", "host.json"].iter().any(|name| self.root().join(name).exists()) {
            return;
        }
        self.run("daemon --stop");
        let live: Vec<Value> =
            serde_json::from_str(&self.run("runs --json --status queued,running,paused").out).unwrap_or_default();
        let is_own = |run: &&Value| run["host"].is_null() || self.root().join(format!("claims/{}", run["id"])).exists();
        for run in live.iter().filter(is_own) {
            self.run(&format!("kill {}", run["id"]));
        }
    }
}
