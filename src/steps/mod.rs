//! An executor for each kind of step.

mod ageing;
pub mod citus;
mod clearance;
mod fleet;
mod masking;
mod moves;
mod one_move;
mod partitions;
pub mod processes;
mod shell;
mod sql;
mod verify;

use anyhow::Result;

use crate::db::without_values;
use crate::model::{Job, Status, Step, step_kinds};
use crate::store::Store;
use crate::work::{Output, Stop, Work};

pub use clearance::Clearance;
pub use masking::Mask;
pub use one_move::carry_out;
pub use processes::{Processes, RUN_KEY};
pub use verify::verify;

/// Carries out one kind of step.
trait Executor {
    /// It must end soon after `work` is told to stop.
    async fn execute(&self, work: &Work, job: &Job, output: &Output) -> Result<StepEnd>;
    /// Ends what a lost run may still have going on a server. Its processes are ended for it.
    async fn end_leftovers(&self, store: &Store, run: i64) -> Result<()>;
}

macro_rules! dispatch {
    ($($name:literal => $variant:ident($definition:ty),)*) => {
        pub async fn execute(step: &Step, work: &Work, job: &Job, output: &Output) -> Result<StepEnd> {
            match step { $(Step::$variant(step) => step.execute(work, job, output).await,)* }
        }

        pub async fn end_leftovers(step: &Step, store: &Store, run: i64) -> Result<()> {
            match step { $(Step::$variant(step) => step.end_leftovers(store, run).await,)* }
        }
    };
}
step_kinds!(dispatch);

pub struct StepEnd {
    pub status: Status,
    pub reason: Option<String>,
    pub exit_code: Option<i32>,
}

impl StepEnd {
    fn new(status: Status, reason: Option<String>) -> Self {
        Self { status, reason, exit_code: None }
    }

    pub fn failed(error: anyhow::Error) -> Self {
        Self::new(Status::Failed, Some(format!("{error:#}")))
    }

    /// The viewers of a shared store read a move's error, so what may quote a row goes to its output alone.
    pub fn of_error(work: &Work, step: &Step, error: anyhow::Error) -> Self {
        match without_values(&error).filter(|_| step.moves_rows() && work.store.is_shared()) {
            Some(reason) => {
                work.warn(format!("{error:#}"));
                Self::new(Status::Failed, Some(reason))
            }
            None => Self::failed(error),
        }
    }
}

impl From<Stop> for StepEnd {
    fn from(stop: Stop) -> Self {
        Self::new(stop.status, Some(stop.reason))
    }
}
