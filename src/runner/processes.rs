//! Finds and ends the processes that a run started. They are known by a variable in their
//! environment, which a reused pid cannot have and a new session does not shed.

use std::collections::HashSet;
use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process_group};

use crate::store::Store;

pub const RUN_KEY: &str = "STOWDECK_RUN_KEY";
/// Between TERM and KILL.
const GRACE: Duration = Duration::from_secs(3);

pub fn run_key(store: &Store, run: i64) -> String {
    format!("{}-{run}", store.id)
}

/// The process groups of the run's living processes.
fn groups(key: &str) -> HashSet<Pid> {
    let entry = format!("{RUN_KEY}={key}");
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
    let belongs = |pid: &Pid| {
        fs::read(format!("/proc/{}/environ", pid.as_raw_nonzero()))
            .is_ok_and(|all| all.split(|byte| *byte == 0).any(|one| one == entry.as_bytes()))
    };
    pids.filter(belongs).filter_map(|pid| getpgid(Some(pid)).ok()).filter(|group| *group != getpgrp()).collect()
}

/// `known` is the step's own group, whose members may have cleared their environment.
pub fn signal(key: &str, known: Option<Pid>, signal: Signal) -> HashSet<Pid> {
    let mut groups = groups(key);
    groups.extend(known);
    groups.retain(|group| kill_process_group(*group, signal).is_ok());
    groups
}

/// TERM, then KILL for whatever remains.
pub async fn end_all(key: &str, known: Option<Pid>) {
    let (asked, since) = (signal(key, known, Signal::TERM), Instant::now());
    // A stopped process handles nothing until it is continued.
    signal(key, known, Signal::CONT);
    while !groups(key).is_empty() && since.elapsed() < GRACE {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    for group in asked.into_iter().chain(groups(key)) {
        let _ = kill_process_group(group, Signal::KILL);
    }
}
