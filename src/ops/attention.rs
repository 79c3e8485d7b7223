//! What needs a person now. It asks no server.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use serde::Serialize;

use super::overview::grouped;
use super::scheduling::Health;
use super::volumes;
use crate::model::{Moment, Run, Status, counted};
use crate::store::{RunQuery, Store};

/// Of each kind. One more line counts the rest.
const MOST_LISTED: usize = 20;
/// Below this a replica is merely at work.
const BEHIND_SECONDS: u64 = 10;
const BRIEF_QUEUEING: Duration = Duration::from_secs(3);

/// Where the cause is to be found.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Run(i64),
    Job(String),
    Jobs,
    Hosts,
    Alerts,
    Scheduler,
}

/// The most pressing first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trouble {
    Down,
    Waiting,
    Failing,
    Lag,
    Queued,
    Backlog,
    Alerts,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Concern {
    pub kind: Trouble,
    /// Such as "orders waits".
    pub subject: String,
    pub detail: String,
    pub cause: Cause,
}

fn concern(kind: Trouble, subject: String, detail: impl Into<String>, cause: Cause) -> Concern {
    Concern { kind, subject, detail: detail.into(), cause }
}

pub fn of_live_runs(runs: &[Run], now: Moment) -> Vec<Concern> {
    let of_run = |run: &Run| {
        let (kind, verb, detail) = match (run.status, &run.progress.waiting, run.progress.replica_lag_seconds) {
            (Status::Queued, ..) => return None,
            (_, Some(wait), _) if run.progress.is_obstructed => (Trouble::Waiting, "waits", wait.clone()),
            (Status::Paused, ..) => (Trouble::Waiting, "is paused", "it rests until someone resumes it".to_owned()),
            (.., Some(lag @ BEHIND_SECONDS..)) => (Trouble::Lag, "has a replica behind", format!("by {lag}s")),
            _ => return None,
        };
        Some(concern(kind, format!("{} {verb}", run.title), detail, Cause::Run(run.id)))
    };
    let mut concerns = Vec::from_iter(runs.iter().filter_map(of_run));
    let queued = Vec::from_iter(
        runs.iter().filter(|run| run.status == Status::Queued && now.since(run.queued_at) > BRIEF_QUEUEING),
    );
    let reasons = grouped(queued.iter().filter_map(|run| Some((run.id.to_string(), run.reason.clone()?))));
    for (reason, ids) in reasons.into_iter().take(MOST_LISTED) {
        let Some(first) = queued.iter().find(|run| run.reason.as_ref() == Some(&reason)) else { continue };
        let subject = if ids.len() == 1 {
            format!("{} is queued", first.title)
        } else {
            format!("{} runs are queued", ids.len())
        };
        concerns.push(concern(Trouble::Queued, subject, reason, Cause::Run(first.id)));
    }
    concerns
}

pub fn of_health(health: &Health, now: Moment) -> Vec<Concern> {
    let silent = |host: &String| {
        concern(Trouble::Down, format!("the host {host} is gone"), "it has sent no heartbeat", Cause::Hosts)
    };
    let mut concerns = Vec::from_iter(health.silent_hosts.iter().map(silent));
    if !health.scheduling && health.next_fire.is_some() {
        concerns.push(concern(Trouble::Down, "no job will fire".to_owned(), health.describe(now), Cause::Scheduler));
    }
    if health.stuck_alerts > 0 {
        let subject = format!("{} stuck", counted(health.stuck_alerts, "alert"));
        concerns.push(concern(Trouble::Alerts, subject, "a channel does not take them", Cause::Alerts));
    }
    concerns
}

/// The enabled jobs whose last run failed, and those that fall further behind with each run.
pub async fn of_jobs(store: &Store) -> Result<Vec<Concern>> {
    let failures = Vec::from_iter(Status::value_variants().iter().copied().filter(|status| status.is_failure()));
    let troubled = store.jobs_that_last(&[&failures[..], &[Status::Stopped]].concat()).await?;
    let (stopped, failing): (Vec<_>, Vec<_>) =
        troubled.into_iter().partition(|job| job.recent.last() == Some(&Status::Stopped));
    let mut dated = Vec::new();
    for job in failing.iter().take(MOST_LISTED) {
        let statuses = Vec::from_iter(job.recent.last().copied());
        let query = RunQuery { job: Some(job.name.clone()), statuses, limit: 1, ..RunQuery::default() };
        let Some(run) = store.runs(&query).await?.pop() else { continue };
        let streak = job.recent.iter().rev().take_while(|status| status.is_failure()).count();
        let subject = match (streak, run.status) {
            (1, Status::Failed) => format!("{} failed", job.name),
            (1, status) => format!("{} ended as {status}", job.name),
            (times, _) => format!("{} failed {times} times in a row", job.name),
        };
        dated.push((
            run.ended_at,
            concern(Trouble::Failing, subject, run.reason.unwrap_or_default(), Cause::Run(run.id)),
        ));
    }
    dated.sort_by_key(|(ended_at, _)| std::cmp::Reverse(*ended_at));
    let mut concerns = Vec::from_iter(dated.into_iter().map(|(_, concern)| concern));
    if let rest @ 1.. = failing.len().saturating_sub(MOST_LISTED) {
        concerns.push(concern(
            Trouble::Failing,
            format!("{rest} more are failing"),
            "sort the jobs by failures",
            Cause::Jobs,
        ));
    }
    // Only a run that is stopped early leaves a backlog without failing.
    for job in stopped.into_iter().take(MOST_LISTED * 10) {
        let Some(stored) = store.job(&job.name).await? else { continue };
        for step in
            volumes::backlogs(store, &stored.job).await?.into_iter().filter(|step| step.backlog.grown_from.is_some())
        {
            let detail = format!("{} has {}", step.table, step.backlog);
            concerns.push(concern(
                Trouble::Backlog,
                format!("{} is falling behind", job.name),
                detail,
                Cause::Job(job.name.clone()),
            ));
        }
    }
    Ok(concerns)
}

pub async fn concerns(store: &Store, health: &Health) -> Result<Vec<Concern>> {
    let now = Moment::now();
    let mut all =
        [of_health(health, now), of_live_runs(&store.live_runs().await?, now), of_jobs(store).await?].concat();
    all.sort_by_key(|concern| concern.kind);
    Ok(all)
}
