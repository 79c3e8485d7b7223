//! The shards of a run, and running again those that did not succeed.

use anyhow::{Context, Result, bail};

use crate::model::{Job, Run, ShardResult, Status, Step, Trigger, invalid};
use crate::store::Store;

/// Empty for a run on no group. Shards that an ended run cut short take its status, and those that never began are skipped.
pub async fn of_run(store: &Store, run: &Run) -> Result<Vec<ShardResult>> {
    let mut results = store.shard_results(run.id).await?;
    let step_is_over = |result: &ShardResult| run.steps.get(result.step - 1).is_none_or(|step| !step.status.is_live());
    for result in results.iter_mut().filter(|result| result.status.is_live() && step_is_over(result)) {
        result.status = if result.started_at.is_some() { run.status } else { Status::Skipped };
        (result.fraction, result.waiting) = (None, None);
    }
    Ok(results)
}

/// The shards of a run that did not succeed, and the steps that never began. A job is taken as it is now,
/// since it may have been mended.
pub async fn remainder(store: &Store, id: i64) -> Result<Job> {
    let run = super::runs::current(store, id).await?;
    if run.status.is_live() {
        bail!("run {id} is still going; wait for it or kill it first");
    }
    let results = of_run(store, &run).await?;
    let then = store.definition(id).await?.context("the run is no longer kept")?;
    let job = match &run.job {
        Some(name) => super::jobs::get(store, name).await?.job,
        None => then.clone(),
    };
    let (mut steps, mut any) = (Vec::new(), false);
    // The run may itself be a rerun, with fewer steps than its job.
    let mut current = job.steps.iter();
    for (number, (step, result)) in (1..).zip(then.steps.iter().zip(&run.steps)) {
        let Some(now) = current.find(|now| (now.title(), now.group()) == (step.title(), step.group())) else {
            bail!("the job's steps have changed since run {id}; run it whole");
        };
        let unfinished = results.iter().filter(|shard| shard.step == number && shard.status != Status::Succeeded);
        let mut now = now.clone();
        let names = unfinished.map(|shard| shard.shard.clone()).collect::<Vec<_>>();
        let fleet = match &mut now {
            Step::Archive(step) => Some(&mut step.fleet),
            Step::Restore(step) => Some(&mut step.fleet),
            Step::Citus(_) | Step::Partitions(_) | Step::Shell(_) | Step::Sql(_) | Step::Verify(_) => None,
        };
        if let Some(fleet) = fleet.filter(|_| !names.is_empty()) {
            fleet.shards = names;
            any = true;
            steps.push(now);
        } else if any && result.started_at.is_none() {
            steps.push(now);
        }
    }
    if results.is_empty() {
        invalid!("run {id} reached no shard; start it anew");
    }
    if !any {
        invalid!("run {id} has no shard that did not succeed");
    }
    Ok(Job { steps, ..job })
}

pub async fn rerun(store: &Store, id: i64, ignore_window: bool) -> Result<Run> {
    super::runs::start_as(store, &remainder(store, id).await?.ignoring_window(ignore_window), Trigger::Rerun).await
}
