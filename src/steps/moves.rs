//! The `archive` and `restore` steps.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;

use super::{Clearance, Executor, Processes, StepEnd, carry_out, fleet};
use crate::model::{ArchiveStep, Job, RestoreStep, Status};
use crate::resolve;
use crate::store::Store;
use crate::work::{Control, Output, Work};

const SLOW_END: Duration = Duration::from_secs(2);

trait MovesRows {}
impl MovesRows for ArchiveStep {}
impl MovesRows for RestoreStep {}

impl<S: MovesRows> Executor for S {
    async fn execute(&self, work: &Work, job: &Job, _: &Output) -> Result<StepEnd> {
        tokio::select! {
            ended = move_rows(work, job) => ended,
            never = end_background_after_slow_kill(work) => match never {},
        }
    }

    /// The server undoes its transaction, and the next move on the table recovers the rest.
    async fn end_leftovers(&self, _: &Store, _: i64) -> Result<()> {
        Ok(())
    }
}

async fn move_rows(work: &Work, job: &Job) -> Result<StepEnd> {
    let step = &job.steps[work.step - 1];
    let shares = resolve::shares(&work.store, step).await?;
    let clearance = match Clearance::obtain(work, job).await? {
        Ok(clearance) => clearance,
        Err(end) => return Ok(end),
    };
    work.wait_while_paused().await;
    let ended = match shares {
        Some(shares) => fleet::run(work, &job.name, step, shares, &clearance).await,
        None => async { carry_out(work, &job.name, resolve::request(&work.store, step).await?).await }.await,
    };
    clearance.conclude(work, job, ended.as_ref().map_or(Status::Failed, |end| end.status)).await;
    ended
}

/// A killed move may wait long to record its result, and what earlier steps run in the background must not.
async fn end_background_after_slow_kill(work: &Work) -> Infallible {
    let is_killed = |control: &Control| control.stop.as_ref().is_some_and(|stop| stop.status != Status::Stopped);
    if work.control.clone().wait_for(is_killed).await.is_ok() {
        tokio::time::sleep(SLOW_END).await;
        Processes::of(&work.store, work.run).end().await;
    }
    std::future::pending().await
}
