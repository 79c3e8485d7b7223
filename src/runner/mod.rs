//! One run's process: its steps in order, their retries, and its result.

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
mod supervisor;
mod volumes;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use crate::archive::{self, Context, Finish, Level, Stop};
use crate::model::job::Job;
use crate::model::moment::Moment;
use crate::model::run::{Run, Status, StepResult};
use crate::model::step::Step;
use crate::model::text::{counted, duration};
use crate::store::{Ending, Store};
use output::Output;
use processes::Family;
use supervisor::Supervisor;
use volumes::Clearance;

const PAUSE_POLL: Duration = Duration::from_millis(100);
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

async fn move_rows(context: &Context, job: &Job, step: &Step) -> Result<StepEnd> {
    let (store, shares) = (&context.store, shards::shares(&context.store, step).await?);
    let clearance = match Clearance::obtain(context, job).await? {
        Ok(clearance) => clearance,
        Err(end) => return Ok(end),
    };
    wait_while_paused(context).await;
    let ended = match shares {
        Some(shares) => fleet::run(context, (&job.name, step), shares, &clearance).await,
        None => {
            async {
                carry_out(context, moves::request(store, step).await?.resuming(&store.home, Some(&job.name))).await
            }
            .await
        }
    };
    clearance.conclude(context, job, ended.as_ref().map_or(Status::Failed, |end| end.status)).await;
    ended
}

async fn carry_out(context: &Context, request: archive::Request) -> Result<StepEnd> {
    let finish = archive::execute(context.clone(), request).await?;
    let left = context.meter.counters().left;
    let stayed = format!("{} stayed; see `stowdeck left {}`", counted(left, "row"), context.run);
    Ok(match finish {
        Finish::Complete if left > 0 => StepEnd::new(Status::Partial, Some(stayed)),
        Finish::Complete => StepEnd::new(Status::Succeeded, None),
        Finish::Stopped(stop) if left > 0 && stop.status == Status::Stopped => {
            StepEnd::new(Status::Partial, Some(format!("{}, and {stayed}", stop.reason)))
        }
        Finish::Stopped(stop) => stop.into(),
    })
}

async fn wait_while_paused(context: &Context) {
    while context.control.borrow().paused && context.stop().is_none() {
        context.meter.counters().at_rest = true;
        tokio::time::sleep(PAUSE_POLL).await;
    }
    context.meter.counters().at_rest = false;
}

async fn try_step(context: &Context, job: &Job, step: &Step, output: &Arc<Output>) -> StepEnd {
    wait_while_paused(context).await;
    let ended = match (context.stop(), step) {
        (Some(stop), _) => Ok(stop.into()),
        (None, Step::Archive(_) | Step::Restore(_)) => move_rows(context, job, step).await,
        (None, Step::Shell(step)) => shell::run(context, &job.name, step, output).await,
        (None, Step::Sql(step)) => sql::run(context, step, output).await,
    };
    ended.unwrap_or_else(|error| StepEnd::new(Status::Failed, Some(format!("{error:#}"))))
}

/// Between two tries nothing is under way, so a pause takes hold at once.
async fn rest_while_paused(context: &Context) {
    loop {
        let paused = context.control.borrow().paused;
        context.meter.counters().at_rest = paused;
        tokio::time::sleep(PAUSE_POLL).await;
    }
}

async fn run_step(supervisor: &Supervisor, context: &Context, job: &Job, step: &Step, output: &Arc<Output>) -> StepEnd {
    let mut retry = 0;
    loop {
        supervisor.update_step(|result| result.attempts += 1);
        let end = try_step(context, job, step, output).await;
        retry += 1;
        if end.status != Status::Failed || retry > job.retries {
            return end;
        }
        let waiting = format!("retry {retry} of {} in {}", job.retries, duration(job.backoff(retry)));
        context.warn(format!("{}; {waiting}", end.reason.as_deref().unwrap_or_default()));
        context.meter.counters().waiting = Some(waiting);
        tokio::select! {
            () = tokio::time::sleep(job.backoff(retry)) => context.meter.counters().waiting = None,
            () = rest_while_paused(context) => unreachable!("it never ends"),
            _ = context.stopped() => {}
        }
        match context.stop() {
            // A window that closes on a failing step is no clean stop, and must not count as a success.
            Some(stop) if stop.status == Status::Stopped => return end,
            Some(stop) => return stop.into(),
            None => {}
        }
    }
}

async fn run_steps(supervisor: &Supervisor, mut context: Context, job: &Job, output: &Arc<Output>) -> Ending {
    let mut ending = Ending { status: Status::Succeeded, reason: None };
    for (place, step) in job.steps.iter().enumerate() {
        (context.step, context.meter) = (place + 1, supervisor.begin_step(place, step).await);
        context.info(format!("step {} of {}: {}", place + 1, job.steps.len(), step.title()));
        let StepEnd { status, reason, exit_code } = run_step(supervisor, &context, job, step, output).await;
        let moved = step.moves_rows().then(|| format!(", {} moved", counted(context.meter.counters().moved, "row")));
        let level = match status {
            Status::Succeeded | Status::Stopped => Level::Info,
            Status::Partial => Level::Warn,
            _ => Level::Error,
        };
        let cause = reason.as_ref().map(|reason| format!(": {reason}"));
        output.line(
            level,
            &format!("step {} {status}{}{}", place + 1, moved.unwrap_or_default(), cause.unwrap_or_default()),
        );
        let (reclaimable, ended_at) = (context.meter.counters().reclaimable(), Some(Moment::now()));
        supervisor.update_step(|result| {
            *result = StepResult {
                status,
                exit_code,
                error: reason.clone(),
                ended_at,
                reclaimable: reclaimable.clone(),
                ..result.clone()
            }
        });
        // A partial result outranks a later clean stop, so that it is not missed.
        if status != Status::Succeeded && (status, ending.status) != (Status::Stopped, Status::Partial) {
            ending = Ending { status, reason };
        }
        if !job.goes_on_after(status) {
            break;
        }
    }
    ending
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
            let ending = run_steps(&supervisor, context, job, &output).await;
            if matches!(ending.status, Status::Killed | Status::TimedOut) {
                // An earlier step or try may have left some in the background.
                Family::of(store, id).end().await;
            }
            output.close();
            supervisor.finish().await;
            ending
        }
    };
    // The work is done, so the result is worth waiting for a busy store.
    let mut tries = 0;
    loop {
        tries += 1;
        match store.finish(id, &[Status::Running, Status::Paused], &ending).await {
            Err(_) if tries < 10 => tokio::time::sleep(Duration::from_millis(500)).await,
            result => return result.map(drop),
        }
    }
}
