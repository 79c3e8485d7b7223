//! What any step is handed: its stop, its limits, its progress and its log.

mod log;
mod meter;
mod output;
mod replicas;
mod waiting;

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::model::moment::since_boot;
use crate::model::{Limits, MoveOptions, Status, Wait};
use crate::store::Store;

pub use log::{Log, LogEvent, Outcome};
pub use meter::{Counters, Meter};
pub use output::Output;
pub use replicas::{
    BothSides, Found, KnownReplicas, Memory, Obstacle, Remembered, Replica, Roster, Standby, Tracked, Untracked,
};
pub use waiting::Waiter;

pub const PAUSE_POLL: Duration = Duration::from_millis(100);

#[derive(Debug, Clone, PartialEq)]
pub struct Stop {
    pub status: Status,
    pub reason: String,
}

impl Stop {
    /// The step ends in good order, and its next run goes on from there.
    pub fn clean(reason: String) -> Self {
        Self { status: Status::Stopped, reason }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Control {
    pub stop: Option<Stop>,
    pub paused: bool,
    /// When the run heard of the operator's hold that it is paused for.
    pub held_since: Option<Instant>,
    /// Set on the live run, over the step's own.
    pub limits: Limits,
    /// In a shared store, until when after the host's boot no other host can have taken the run's tables over.
    pub lease_until: Option<Duration>,
}

impl Control {
    pub fn has_lease(&self) -> bool {
        self.lease_until.is_none_or(|until| since_boot() < until)
    }

    /// Under a hold the batches under way get a moment to settle, and after that no delete begins.
    /// Without a lease the run would not hear of one.
    pub fn forbids_deletes(&self) -> bool {
        !self.has_lease() || self.held_since.is_some_and(|since| since.elapsed() > Duration::from_millis(700))
    }
}

/// A step's handle on its run.
#[derive(Clone)]
pub struct Work {
    pub store: Store,
    pub run: i64,
    /// Counted from 1.
    pub step: usize,
    /// The shard that the move is for, in a step on a group.
    pub shard: Option<String>,
    /// Names the job and the run in the server's process list.
    pub label: String,
    /// Displace another home's marker, or give up a journal that cannot be recovered.
    pub takeover: bool,
    pub control: watch::Receiver<Control>,
    pub meter: Meter,
    pub replicas: KnownReplicas,
    pub log: Log,
}

impl Work {
    pub fn tell(&self, event: LogEvent) {
        (self.log)(event);
    }

    pub fn info(&self, message: impl Into<String>) {
        self.tell(LogEvent::Note(message.into()));
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.tell(LogEvent::Warning(message.into()));
    }

    /// For a wait that is to be expected, and so is not logged.
    pub fn show_wait(&self, wait: Option<Wait>) {
        self.meter.counters().waiting = wait;
    }

    pub fn is_paused(&self) -> bool {
        self.control.borrow().paused
    }

    pub fn has_lease(&self) -> bool {
        self.control.borrow().has_lease()
    }

    /// For a run that has been given up it never ends, so the caller must mind a stop.
    pub async fn wait_for_lease(&self) {
        while !self.has_lease() {
            tokio::time::sleep(PAUSE_POLL).await;
        }
    }

    pub async fn wait_while_paused(&self) {
        while self.is_paused() && self.stop().is_none() {
            self.meter.counters().at_rest = true;
            tokio::time::sleep(PAUSE_POLL).await;
        }
        self.meter.counters().at_rest = false;
    }

    /// The step's own limits, under any that were set on the live run.
    pub fn limits(&self, options: &MoveOptions) -> Limits {
        self.control.borrow().limits.over(&options.limits)
    }

    /// Why a move that began at `started` may start no further batch.
    pub fn stop_for(&self, options: &MoveOptions, started: Instant) -> Option<Stop> {
        let timed = self.limits(options).max_time.filter(|span| !span.0.is_zero() && started.elapsed() >= span.0);
        let sentinel = options.sentinel.as_ref().filter(|path| std::path::Path::new(path).exists());
        let reason = timed.map(|span| format!("it reached its time limit of {span}"));
        self.stop().or(reason.or(sentinel.map(|path| format!("the sentinel {path} exists"))).map(Stop::clean))
    }

    pub fn stop(&self) -> Option<Stop> {
        self.control.borrow().stop.clone()
    }

    /// Ends when the run is told to stop.
    pub async fn stopped(&self) -> Stop {
        let mut control = self.control.clone();
        let stopped = control.wait_for(|control| control.stop.is_some()).await.map(|control| control.stop.clone());
        match stopped.ok().flatten() {
            Some(stop) => stop,
            None => std::future::pending().await,
        }
    }
}
