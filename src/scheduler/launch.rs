//! Starts stowdeck's own detached processes. Each has a session of its own, apart from any terminal.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use tokio::process::Command;

use crate::steps::RUN_KEY;
use crate::store::Home;

/// Read once at start-up: after an upgrade the kernel calls the running file deleted, while this path leads to the new one.
pub static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| std::env::current_exe().unwrap_or_default());
/// The running file itself, for the moment in which the path is missing or half written.
const RUNNING_PROGRAM: &str = "/proc/self/exe";

fn spawn(home: &Home, arguments: &[&str], lock: Option<&File>, program: &Path) -> Result<()> {
    let start = |program: &Path| {
        let mut command = Command::new(program);
        command.arg0("stowdeck").arg("--home").arg(&home.root).args(arguments).current_dir("/").env_remove(RUN_KEY);
        // The child must not leave later by itself: a hang-up or a suspend in between would reach it.
        // SAFETY: setsid is async-signal-safe, and nothing here allocates.
        unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
        let input = lock.map(File::try_clone).transpose()?.map_or(Stdio::null(), Stdio::from);
        command.stdin(input).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    };
    start(program).or_else(|_| start(RUNNING_PROGRAM.as_ref())).map(drop).context("cannot start a stowdeck process")
}

/// The run's lock becomes the process's standard input, and so lasts exactly as long as it does.
/// When an earlier launch came to nothing, the file at the path may be a broken upgrade, so the two take turns.
pub fn run(home: &Home, id: i64, lock: File, earlier_launches: u32) -> Result<()> {
    let program = if earlier_launches.is_multiple_of(2) { PROGRAM.as_path() } else { RUNNING_PROGRAM.as_ref() };
    spawn(home, &["execute", &id.to_string()], Some(&lock), program)
}

pub fn daemon(home: &Home) -> Result<()> {
    spawn(home, &["daemon", "--handed-over"], None, &PROGRAM)
}
