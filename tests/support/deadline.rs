//! Turns a hang into a failure.

use std::process::{Child, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

const CONDITION: Duration = Duration::from_secs(120);
/// For one command or statement. A benchmark's may be long.
pub const COMMAND: Duration = Duration::from_secs(if cfg!(debug_assertions) { 600 } else { 7200 });
const WHOLE_TEST: Duration = Duration::from_secs(900);

/// Polls until `probe` gives a value.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + CONDITION;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub fn wait_for_exit(child: &mut Child) -> ExitStatus {
    if child.try_wait().unwrap().is_none() {
        let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty()).unwrap();
        let deadline = Timespec::try_from(COMMAND).unwrap();
        let ended = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&process, PollFlags::IN)], Some(&deadline)));
        assert_eq!(ended, Ok(1), "gave up waiting for a command to end");
    }
    child.wait().unwrap()
}

/// Covers every other wait: unless it is dropped in time, it names the test and ends the test program.
pub struct Watchdog {
    _alive: mpsc::Sender<()>,
}

impl Default for Watchdog {
    fn default() -> Self {
        let (alive, dropped) = mpsc::channel();
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        // Benchmarks and long campaigns take as long as they are asked to.
        if cfg!(debug_assertions) && std::env::var_os("STOWDECK_TEST_FAULTS").is_none() {
            std::thread::spawn(move || {
                if dropped.recv_timeout(WHOLE_TEST) == Err(RecvTimeoutError::Timeout) {
                    let _ = rustix::io::write(std::io::stderr(), format!("the test {test} hangs\n").as_bytes());
                    std::process::exit(1);
                }
            });
        }
        Self { _alive: alive }
    }
}
