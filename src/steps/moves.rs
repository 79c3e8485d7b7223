//! The `archive` and `restore` steps.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};

use super::{Clearance, Executor, Processes, StepEnd, carry_out, fleet};
use crate::archive::tools;
use crate::model::{Address, Age, ArchiveStep, Job, Refusal, RestoreStep, Status, Step};
use crate::resolve::{self, Holds};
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
    if let Step::Restore(restore) = step
        && let Some(side) = &restore.copy_to
    {
        let copied = tools::copy_to_side_table(work, &resolve::request(&work.store, step).await?, side).await;
        return work.stop().map_or(copied.map(|()| StepEnd::new(Status::Succeeded, None)), |stop| Ok(stop.into()));
    }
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
    match (step.as_archive().and_then(|step| step.keep_archive), &ended) {
        (Some(age), Ok(end)) if end.status != Status::Failed => {
            age_out(work, &job.name, step, age).await.context("keep_archive").and(ended)
        }
        _ => ended,
    }
}

/// Once for each archive, after all shards, since those that share one would keep each other out.
async fn age_out(work: &Work, job: &str, step: &Step, age: Age) -> Result<()> {
    let mut requests = Vec::new();
    match resolve::shares(&work.store, step).await? {
        Some(shares) => {
            for share in &shares {
                requests.push(share.request(&work.store).await?);
            }
        }
        None => requests.push(resolve::request(&work.store, step).await?),
    }
    let mut by_archive = BTreeMap::<_, Vec<_>>::new();
    for request in &requests {
        let archive = (request.archive.as_ref().map(Address::catalog), tools::archive_of(request)?);
        by_archive.entry(archive).or_default().push(request.clone().resuming(&work.store.home, Some(job)));
    }
    for sharers in by_archive.values() {
        work.wait_while_paused().await;
        let Some(dest) = sharers[0].archive.as_ref().filter(|_| work.stop().is_none()) else { continue };
        let aged = match Holds::in_force(&work.store).await?.on_work_at(&work.store, &[resolve::server(dest)]).await? {
            Some(hold) => Err(Refusal(format!("it is {}", hold.as_reason())).into()),
            None => tools::age_out(work, sharers, age).await,
        };
        match aged {
            Err(error) if error.is::<Refusal>() => work.warn(format!("nothing expires: {error}")),
            aged => aged?,
        }
    }
    Ok(())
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
