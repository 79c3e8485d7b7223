//! One run's process: its start, its result, and the clearing up after one that was lost.

mod charts;
mod lease;
mod sequence;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::model::{Job, Moment, Run, Status};
use crate::steps::{self, Processes};
use crate::store::{Ending, Store, until_free};
use crate::work::{Log, LogEvent, Meter, Output, Work};
use lease::Lease;
use supervisor::Supervisor;

/// A server that does not answer must not keep a lost run from being marked.
const CANCEL_DEADLINE: Duration = Duration::from_secs(3);

type Echo = Box<dyn Fn(&LogEvent) + Send + Sync>;

#[derive(Default)]
pub struct RunOptions {
    pub takeover: bool,
    /// Also receives stowdeck's own lines of the run's log.
    pub echo: Option<Echo>,
}

/// Ends what a lost run left behind: its processes, and a statement that its server is still working on.
pub async fn end_leftovers(store: &Store, run: &Run) {
    let cancel = async {
        // The last report may be from an earlier step.
        for step in store.definition(run.id).await?.iter().flat_map(|job| job.steps.iter().skip(run.progress.step)) {
            steps::end_leftovers(step, store, run.id).await?;
        }
        anyhow::Ok(())
    };
    let processes = Processes::of(store, run.id);
    let ((), cancelled) = tokio::join!(processes.end(), tokio::time::timeout(CANCEL_DEADLINE, cancel));
    if let Err(error) = cancelled.unwrap_or_else(|late| Err(late.into())) {
        tracing::warn!("a statement of the lost run {} may still be running: {error:#}", run.id);
    }
}

/// Runs a queued run to its end. The caller holds the run's lock.
pub async fn execute(store: &Store, id: i64, job: &Job, options: RunOptions) -> Result<()> {
    let (store, started) = (&store.waiting(), Moment::now());
    let signals = supervisor::Signals::listen()?;
    if let Some(window) = job.closed_window(started) {
        let ending = Ending { status: Status::Skipped, reason: Some(window.as_reason()) };
        return store.finish(id, &[Status::Queued], &ending).await.map(drop);
    }
    let lease = if store.is_shared() { Lease::take(store, id, started).await?.map(Arc::new) } else { None };
    if lease.is_none() && (store.is_shared() || !store.start_run(id, started).await?) {
        return Ok(());
    }
    let prepared = async { Output::open(&store.home.run(id).output(), store.settings().await?.max_output) };
    let ending = match prepared.await.map(Arc::new) {
        Err(error) => Ending { status: Status::Failed, reason: Some(format!("{error:#}")) },
        Ok(output) => {
            let file = output.clone();
            let log: Log = Arc::new(move |event| {
                file.line(&event);
                options.echo.iter().for_each(|echo| echo(&event));
            });
            let supervisor = Supervisor::start(store.clone(), id, job, signals, log.clone(), lease.clone());
            let label = if job.name.is_empty() { format!("run {id}") } else { format!("job {} run {id}", job.name) };
            let work = Work {
                store: store.clone(),
                run: id,
                step: 0,
                shard: None,
                label,
                takeover: options.takeover,
                control: supervisor.control(),
                meter: Meter::default(),
                replicas: Default::default(),
                log,
            };
            let ending = sequence::run_steps(&supervisor, work, job, &output).await;
            if matches!(ending.status, Status::Killed | Status::TimedOut | Status::Lost) {
                // An earlier step or try may have left some in the background.
                Processes::of(store, id).end().await;
            }
            // Other hosts get the log as the supervisor finishes.
            output.close();
            supervisor.finish(&ending).await;
            ending
        }
    };
    // So that a run which shows as killed has its kill in the audit trail.
    let _ = until_free(|| store.admit_orders()).await;
    // The work is done, so the result is worth waiting for a busy store.
    let mut tries = 0;
    loop {
        tries += 1;
        match until_free(|| store.finish(id, &[Status::Running, Status::Paused, Status::Lost], &ending)).await {
            Err(_) if tries < 10 => tokio::time::sleep(Duration::from_millis(500)).await,
            result => return result.map(drop),
        }
    }
}
