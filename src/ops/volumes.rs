//! Approving a surprising volume, and reading a job's backlog.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::archive::Plan;
use crate::model::{Backlog, Job, Moment, Step, Volume, invalid};
use crate::resolve;
use crate::store::Store;

/// A day, give or take a change of the clocks.
const ABOUT_A_DAY: std::ops::RangeInclusive<Duration> = Duration::from_secs(23 * 3600)..=Duration::from_secs(25 * 3600);

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StepBacklog {
    /// Counted from 1.
    pub step: usize,
    pub table: String,
    #[serde(flatten)]
    pub backlog: Backlog,
}

/// What the last run of each archive step did not get to. It asks no server.
pub async fn backlogs(store: &Store, job: &Job) -> Result<Vec<StepBacklog>> {
    let next = job.next_fire(Moment::now());
    let is_nightly =
        next.and_then(|next| Some(job.next_fire(next)?.since(next))).is_some_and(|gap| ABOUT_A_DAY.contains(&gap));
    let mut backlogs = Vec::new();
    for archive in job.archives() {
        let backlog = Backlog::of(&store.volumes(&job.name, &archive.subject).await?, is_nightly);
        backlogs.extend(backlog.map(|backlog| StepBacklog {
            step: archive.ordinal + 1,
            table: archive.step.table.clone(),
            backlog,
        }));
    }
    Ok(backlogs)
}

/// Lets a run that waits for approval go on.
pub async fn approve_run(store: &Store, id: i64) -> Result<()> {
    let run = super::runs::current(store, id).await?;
    let Some(surprise) = &run.progress.approval else { bail!("run {id} is {}, and waits for no approval", run.status) };
    store.approve(id, run.progress.step + 1).await?;
    store.audit("approve", &run.title, &format!("run {id}: {surprise}")).await
}

/// What each of the job's archive steps would take now, for [`approve_job`].
pub async fn plans_to_approve(store: &Store, job: &Job) -> Result<Vec<Plan>> {
    let mut plans = Vec::new();
    for archive in job.archives() {
        let plan = resolve::plan(store, &Step::Archive(Box::new(archive.step.clone()))).await?;
        plan.refuse_if_unsafe()?;
        plans.push(plan);
    }
    if plans.is_empty() {
        invalid!("the job {} archives no rows, so it has nothing to approve", job.name);
    }
    Ok(plans)
}

/// Approves the job's rules and their volumes ahead of its next run, so that this does not wait.
pub async fn approve_job(store: &Store, job: &Job, plans: &[Plan]) -> Result<()> {
    for (archive, plan) in job.archives().into_iter().zip(plans) {
        let rule = archive.step.clone();
        let rows = plan.estimated_rows;
        let overruled = resolve::overruled_rules(store, &job.name, &rule).await?.into_keys().collect();
        let volume =
            Volume { at: Moment::now(), rule, due: Some(rows), still_due: rows, overruled, ..Volume::default() };
        store.record_volume(&job.name, &archive.subject, &volume).await?;
        store.audit("approve", &job.name, &format!("{} rows of {}", plan.rows_text(), plan.table)).await?;
    }
    Ok(())
}
