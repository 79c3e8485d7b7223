//! What a run tells its log.

use std::sync::Arc;
use std::time::Duration;

use crate::model::{Level, Reclaimable, Status, Wait, counted, duration};

pub type Log = Arc<dyn Fn(LogEvent) + Send + Sync>;

#[derive(Debug, derive_more::Display)]
pub enum LogEvent {
    #[display("step {number} of {steps}: {title}")]
    StepBegan {
        number: usize,
        steps: usize,
        title: String,
    },
    #[display("step {_0} {_1}")]
    StepEnded(usize, Outcome),
    #[display("shard {_0} {_1}")]
    ShardEnded(String, Outcome),
    /// A labelled line, as those of a plan are.
    #[display("{_0:8} {_1}")]
    Fact(&'static str, String),
    #[display("recovered a batch of run {run}: {} had moved, and {withdrawn} had not", counted(*moved, "row"))]
    Recovered {
        run: i64,
        moved: u64,
        withdrawn: u64,
    },
    #[display("waiting: {_0}")]
    Waiting(Wait),
    #[display("stalled for {}: {_1}", duration(*_0))]
    Stalled(Duration, Wait),
    #[display("unused   {_0}")]
    Unused(Reclaimable),
    #[display("shard {_0}: {_1}")]
    OnShard(String, Box<LogEvent>),
    Note(String),
    Warning(String),
}

#[derive(Debug, derive_more::Display)]
#[display(
    "{status}{}{}",
    moved.map(|rows| format!(", {} moved", counted(rows, "row"))).unwrap_or_default(),
    reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default()
)]
pub struct Outcome {
    pub status: Status,
    pub moved: Option<u64>,
    pub reason: Option<String>,
}

impl LogEvent {
    pub fn level(&self) -> Level {
        match self {
            Self::StepEnded(_, Outcome { status: Status::Succeeded | Status::Stopped, .. }) => Level::Info,
            Self::StepEnded(_, Outcome { status: Status::Partial, .. }) => Level::Warn,
            Self::StepEnded(..) => Level::Error,
            Self::ShardEnded(_, outcome) if outcome.status.is_failure() => Level::Warn,
            Self::Stalled(..) | Self::Warning(_) => Level::Warn,
            Self::OnShard(_, event) => event.level(),
            _ => Level::Info,
        }
    }
}
