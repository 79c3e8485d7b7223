//! The `archive` and `restore` steps.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};

use super::ageing::age_out;
use super::{Clearance, Executor, Processes, StepEnd, carry_out, fleet};
use crate::archive::{share_memories, tools};
use crate::db::TableName;
use crate::model::{ArchiveStep, Job, LedgerAction, RestoreStep, Status, Step};
use crate::resolve;
use crate::store::{Store, is_locked};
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
    share_memories(&work.store).await?;
    let clearance = match Clearance::obtain(work, job).await? {
        Ok(clearance) => clearance,
        Err(end) => return Ok(end),
    };
    work.wait_while_paused().await;
    let ended = match shares {
        Some(shares) => fleet::run(work, &job.name, step, shares, &clearance).await,
        None => async { carry_out(work, &job.name, resolve::request(&work.store, step).await?).await }.await,
    };
    let approved = clearance.approved_rules.clone();
    clearance.conclude(work, job, ended.as_ref().map_or(Status::Failed, |end| end.status)).await;
    if let (Some(step), Ok(end)) = (step.as_archive(), &ended)
        && end.status == Status::Succeeded
    {
        warn_of_staged_rows(work, step).await?;
    }
    match (step.as_archive().and_then(|step| step.keep_archive), &ended) {
        (Some(age), Ok(end)) if end.status != Status::Failed => {
            age_out(work, &job.name, step, age, approved.as_ref()).await.context("keep_archive").and(ended)
        }
        _ => ended,
    }
}

/// Only a run into their own dest publishes the rows that an interrupted one has moved. Its entry is pending until then.
async fn warn_of_staged_rows(work: &Work, step: &ArchiveStep) -> Result<()> {
    let home = &work.store.home;
    for entry in home.pending()?.into_iter().filter_map(|(_, entries)| entries.into_iter().next()) {
        let (Some(run), Some(dest), Some(archive)) = (entry.run, &entry.dest, &entry.archive_table) else { continue };
        if entry.action == LedgerAction::Archive
            && TableName::parse(&entry.table, None).is_some_and(|name| name.table == step.bare_table())
            && !is_locked(&home.run(run).lock_path())
            && let Ok(address) = resolve::address(&work.store, dest).await
            && address.is_files()
            && tools::has_staged_rows(&address, archive).await.unwrap_or(false)
        {
            work.warn(format!(
                "run {run} was interrupted, and rows that it moved are staged in {dest}, where no reader sees them; \
                 archive {} there once more to publish them",
                entry.table
            ));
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
