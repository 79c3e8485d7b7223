//! Finds and ends the processes that a run started. They are known by a variable in their environment, which a
//! reused pid cannot have and a new session does not shed, or by the step's process group, which `env -i` keeps.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgrp, kill_process_group};

use crate::store::Store;

pub const RUN_KEY: &str = "STOWDECK_RUN_KEY";
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);

pub fn run_key(store: &Store, run: i64) -> String {
    format!("{}-{run}", store.id)
}

pub fn boot_id() -> std::io::Result<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id")
}

struct Process {
    group: Pid,
    /// In clock ticks since the boot.
    started: String,
}

/// `None` once it has ended, reaped or not.
fn living(pid: Pid) -> Option<Process> {
    let stat = fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let group = Pid::from_raw(fields.get(2)?.parse().ok().filter(|group| *group > 0)?)?;
    (fields[0] != "Z").then_some(Process { group, started: (*fields.get(19)?).to_owned() })
}

/// Text that no other process has, before or after this one.
fn identity(pid: Pid) -> Option<String> {
    Some(format!("{} {} {}", pid.as_raw_nonzero(), living(pid)?.started, boot_id().ok()?))
}

/// The processes of one run.
pub struct Processes {
    pub key: String,
    /// The current step's process group.
    group: Option<Pid>,
    /// Names the group's leader, for whoever finds the run lost.
    note: PathBuf,
}

impl Processes {
    pub fn of(store: &Store, run: i64) -> Self {
        let note = store.home.run(run).folder.join("leader");
        let group = fs::read_to_string(&note).ok().and_then(|noted| {
            Pid::from_raw(noted.split(' ').next()?.parse().ok()?).filter(|pid| identity(*pid).as_ref() == Some(&noted))
        });
        Self { key: run_key(store, run), group, note }
    }

    /// With `None` when the step has ended. Without the note, only the variable finds a lost run's processes.
    pub fn set_leader(&mut self, leader: Option<Pid>) {
        self.group = leader;
        let _ = match leader.and_then(identity) {
            Some(identity) => fs::write(&self.note, identity),
            None => fs::remove_file(&self.note),
        };
    }

    /// The process groups of the living.
    fn groups(&self) -> HashSet<Pid> {
        let entry = format!("{RUN_KEY}={}", self.key);
        let has_key = |pid: Pid| {
            fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero()))
                .is_ok_and(|all| all.split(|byte| *byte == 0).any(|one| one == entry.as_bytes()))
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries
            .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
            .filter_map(|pid| Some(living(pid)?.group).filter(|group| Some(*group) == self.group || has_key(pid)))
            .filter(|group| *group != getpgrp())
            .collect()
    }

    /// Says whether any process was left to receive it.
    pub fn signal(&self, signal: Signal) -> bool {
        self.groups().into_iter().filter(|group| kill_process_group(*group, signal).is_ok()).count() > 0
    }

    async fn outlasts_grace(&self) -> bool {
        let since = Instant::now();
        while !self.groups().is_empty() {
            if since.elapsed() > GRACE {
                return true;
            }
            tokio::time::sleep(POLL).await;
        }
        false
    }

    /// TERM, then KILL for whatever remains.
    pub async fn end(&self) {
        // A stopped process handles nothing until it is continued.
        if self.signal(Signal::TERM) && self.signal(Signal::CONT) && self.outlasts_grace().await {
            self.signal(Signal::KILL);
            self.outlasts_grace().await;
        }
    }
}
