//! One run's process: its start, its result, and the clearing up after one that was lost.

mod fleet;
pub mod holds;
mod masking;
pub mod moves;
mod output;
mod passwords;
pub mod places;
pub mod planning;
pub mod processes;
pub mod shards;
mod shell;
mod sql;
mod steps;
mod supervisor;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::archive::{self, Context, Level, Stop};
use crate::model::job::Job;
use crate::model::moment::Moment;
use crate::model::run::{Run, Status};
use crate::model::step::Step;
use crate::store::busy::until_free;
use crate::store::{Ending, Store};
use output::Output;
use processes::Family;
use supervisor::Supervisor;

/// A server that does not answer must not keep a lost run from being marked.
const CANCEL_DEADLINE: Duration = Duration::from_secs(3);

type Echo = Box<dyn Fn(Level, &str) + Send + Sync>;

#[derive(Default)]
pub struct RunOptions {
    pub takeover: bool,
    /// Also receives stowdeck's own lines of the run's log.
    pub echo: Option<Echo>,
}

struct StepEnd {
    status: Status,
    reason: Option<String>,
    exit_code: Option<i32>,
}

impl StepEnd {
    fn new(status: Status, reason: Option<String>) -> Self {
        Self { status, reason, exit_code: None }
    }
}

impl From<Stop> for StepEnd {
    fn from(stop: Stop) -> Self {
        Self::new(stop.status, Some(stop.reason))
    }
}

/// Ends what a lost run left behind: its processes, and a statement that its server is still working on.
pub async fn end_leftovers(store: &Store, run: &Run) {
    let cancel = async {
        // The last report may be from an earlier step.
        for step in store.definition(run.id).await?.iter().flat_map(|job| job.steps.iter().skip(run.progress.step)) {
            if let Step::Sql(step) = step {
                let address = places::resolve(store, &step.connection).await?;
                sql::cancel(store, run.id, &address, format!("lost run {}", run.id)).await?;
            }
        }
        anyhow::Ok(())
    };
    let family = Family::of(store, run.id);
    let ((), cancelled) = tokio::join!(family.end(), tokio::time::timeout(CANCEL_DEADLINE, cancel));
    if let Err(error) = cancelled.unwrap_or_else(|late| Err(late.into())) {
        tracing::warn!("a statement of the lost run {} may still be running: {error:#}", run.id);
    }
}

/// Runs a queued run to its end. The caller holds the run's lock.
pub async fn execute(store: &Store, id: i64, job: &Job, options: RunOptions) -> Result<()> {
    let started = Moment::now();
    let signals = supervisor::Signals::listen()?;
    if let Some(window) = job.closed_window(started) {
        let ending = Ending { status: Status::Skipped, reason: Some(format!("outside its window, {window}")) };
        return store.finish(id, &[Status::Queued], &ending).await.map(drop);
    }
    if !store.start_run(id, started).await? {
        return Ok(());
    }
    let prepared = async { Output::open(&store.home.run(id).output(), store.settings().await?.max_output) };
    let ending = match prepared.await.map(Arc::new) {
        Err(error) => Ending { status: Status::Failed, reason: Some(format!("{error:#}")) },
        Ok(output) => {
            let (log, echo) = (output.clone(), options.echo);
            let log: archive::Log = Arc::new(move |level, message| {
                log.line(level, message);
                echo.iter().for_each(|echo| echo(level, message));
            });
            let supervisor = Supervisor::start(store.clone(), id, job, signals, log.clone());
            let label = if job.name.is_empty() { format!("run {id}") } else { format!("job {} run {id}", job.name) };
            let context = Context {
                store: store.clone(),
                run: id,
                step: 0,
                shard: None,
                label,
                takeover: options.takeover,
                control: supervisor.control(),
                meter: archive::Meter::default(),
                log,
            };
            let ending = steps::run_steps(&supervisor, context, job, &output).await;
            if matches!(ending.status, Status::Killed | Status::TimedOut) {
                // An earlier step or try may have left some in the background.
                Family::of(store, id).end().await;
            }
            supervisor.finish().await;
            output.close();
            ending
        }
    };
    // So that a run which shows as killed has its kill in the audit trail.
    let _ = until_free(|| store.admit_orders()).await;
    // The work is done, so the result is worth waiting for a busy store.
    let mut tries = 0;
    loop {
        tries += 1;
        match until_free(|| store.finish(id, &[Status::Running, Status::Paused], &ending)).await {
            Err(_) if tries < 10 => tokio::time::sleep(Duration::from_millis(500)).await,
            result => return result.map(drop),
        }
    }
}
