//! Triggering runs, controlling live ones, and reading what they did.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::model::{Job, Limits, Moment, Run, Status, Trigger, UnmovedRow, Wait, invalid};
use crate::runner::{self, RunOptions};
use crate::store::{Contents, Delivery, Ending, NewRun, RunQuery, Store, unless_busy};
use crate::{resolve, scheduler};

const POLL: Duration = Duration::from_millis(100);

fn has_lost_its_process(store: &Store, run: &Run) -> bool {
    matches!(run.status, Status::Running | Status::Paused) && !store.may_have_process(run.id, run.host.as_deref())
}

/// A process that only looks marks no run as lost, and still must not show one as live.
async fn as_it_stands(store: &Store, run: Run) -> Result<Run> {
    if !store.is_read_only || !has_lost_its_process(store, &run) {
        return Ok(run);
    }
    // It may have ended in good order since it was read.
    let run = store.run(run.id).await?.unwrap_or(run);
    Ok(if run.status.is_live() { Run { status: Status::Lost, ..run } } else { run })
}

pub async fn get(store: &Store, id: i64) -> Result<Run> {
    match store.run(id).await? {
        Some(run) => as_it_stands(store, run).await,
        None => invalid!("there is no run {id}"),
    }
}

/// The file with a run's output, from whichever host had it.
pub async fn output(store: &Store, id: i64) -> Result<std::path::PathBuf> {
    if store.is_viewer() && store.run(id).await?.is_some_and(|run| run.rows_moved.is_some()) {
        crate::model::refuse!("a viewer of the store may not read a move's output, which quotes keys and values");
    }
    Ok(store.run_files(id, Contents::Output).await?.output())
}

/// The rows that a run could not move, from whichever host had it.
pub async fn unmoved(store: &Store, id: i64) -> Result<impl Iterator<Item = UnmovedRow> + Send + use<>> {
    if store.is_viewer() {
        crate::model::refuse!("a viewer of the store may not read the rows that a run has left");
    }
    store.run_files(id, Contents::Unmoved).await?.unmoved()
}

/// With no scheduler up, whoever looks at runs notices the lost ones and moves the queue. A locked store leaves that
/// to the next who looks.
pub async fn catch_up(store: &Store) -> Result<()> {
    if store.is_read_only || scheduler::is_running(store) {
        return Ok(());
    }
    let store = &store.impatient();
    let caught_up = async {
        scheduler::sweep(store).await?;
        if !store.is_shared() {
            scheduler::fire_followers(store).await?;
        }
        scheduler::dispatch(store).await
    };
    unless_busy(caught_up.await).map(drop)
}

/// Like [`get`], but a run whose process has died is not mistaken for a live one.
pub async fn current(store: &Store, id: i64) -> Result<Run> {
    catch_up(store).await?;
    get(store, id).await
}

pub async fn list(store: &Store, query: &RunQuery) -> Result<Vec<Run>> {
    if query.host.is_some() {
        store.joined()?;
    }
    catch_up(store).await?;
    let mut runs = Vec::new();
    for run in store.runs(query).await? {
        runs.push(as_it_stands(store, run).await?);
    }
    // A deleted job keeps its runs, so only a name with neither is a mistake.
    if let Some(name) = query.job.as_ref()
        && runs.is_empty()
        && store.runs(&RunQuery { job: query.job.clone(), limit: 1, ..RunQuery::default() }).await?.is_empty()
    {
        super::jobs::get(store, name).await?;
    }
    Ok(runs)
}

/// Queues a run, and starts its process if the limits allow. It is skipped where a scheduled time would be.
pub async fn start(store: &Store, job: &Job) -> Result<Run> {
    start_as(store, job, Trigger::Manual).await
}

/// A window that is closed now is ignored; one that is open still ends the run.
pub async fn start_even_if_closed(store: &Store, job: &Job, trigger: Trigger) -> Result<Run> {
    start_as(store, &job.clone().ignoring_window(job.closed_window(Moment::now()).is_some()), trigger).await
}

pub(super) async fn start_as(store: &Store, job: &Job, trigger: Trigger) -> Result<Run> {
    scheduler::sweep(store).await?;
    let closed = job.closed_window(Moment::now()).map(|window| window.as_reason() + "; --ignore-window runs it anyway");
    let skip = closed.or(scheduler::overlap(job, &store.slots().await?));
    // Holding the lock keeps a scheduler from starting a run that is about to be skipped.
    // No agent takes an ad-hoc run of a shared store, so it starts here and now.
    let in_this_process = skip.is_some() || store.is_shared() && job.name.is_empty();
    let new = NewRun { job, trigger, servers: resolve::source_servers(store, job).await?, in_this_process };
    let (id, lock) = store.enqueue(&new).await?;
    store.audit("trigger", &get(store, id).await?.title, &format!("run {id}")).await?;
    match (skip, lock) {
        (Some(reason), _lock) => {
            store.finish(id, &[Status::Queued], &Ending { status: Status::Skipped, reason: Some(reason) }).await?;
        }
        (None, Some(lock)) => scheduler::launch::run(&store.home, id, lock, 0)?,
        (None, None) if store.is_shared() => drop(unless_busy(scheduler::dispatch(store).await)?),
        (None, None) => scheduler::dispatch(store).await?,
    }
    let mut run = get(store, id).await?;
    if run.status == Status::Queued && run.host.is_none() && !store.serves() && store.leader().await?.is_none() {
        run.reason = Some(Wait::NoHost("none runs a daemon".to_owned()).to_string());
    }
    Ok(run)
}

pub async fn trigger(store: &Store, name: &str, ignore_window: bool) -> Result<Run> {
    start(store, &super::jobs::get(store, name).await?.job.ignoring_window(ignore_window)).await
}

/// The body of a run's own process, which inherited the run's lock.
pub async fn execute(store: &Store, id: i64) -> Result<()> {
    let Some(job) = store.definition(id).await? else { invalid!("there is no run {id}") };
    runner::execute(store, id, &job, RunOptions::default()).await?;
    scheduler::stand_in(store).await
}

/// Follows the run until `done` holds or it has ended.
pub async fn wait_until(store: &Store, id: i64, mut done: impl FnMut(&Run) -> bool) -> Result<Run> {
    loop {
        catch_up(store).await?;
        for _ in 0..10 {
            let run = get(store, id).await?;
            if done(&run) || !run.status.is_live() {
                return Ok(run);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

fn if_live(run: Run) -> Result<Run> {
    if !run.status.is_live() {
        bail!("run {} has already ended: {}", run.id, run.status);
    }
    Ok(run)
}

async fn live(store: &Store, id: i64) -> Result<Run> {
    if_live(current(store, id).await?)
}

/// Catching up is left out where it can be: it may take seconds, or start the very run that is to be killed.
async fn killable(store: &Store, id: i64) -> Result<Run> {
    let run = get(store, id).await?;
    if has_lost_its_process(store, &run) { live(store, id).await } else { if_live(run) }
}

/// One that has ended meanwhile is an error, and does not save the others.
pub async fn kill_all(store: &Store, ids: &[i64]) -> Result<Delivery> {
    let (mut runs, mut failure) = (Vec::new(), None);
    for id in ids {
        match killable(store, *id).await {
            Ok(run) => runs.push(run),
            Err(error) => failure = Some(error),
        }
    }
    let delivery = if runs.is_empty() { Delivery::Recorded } else { store.request_kills(&runs).await? };
    failure.map_or(Ok(delivery), Err)
}

pub async fn kill(store: &Store, id: i64) -> Result<Delivery> {
    kill_all(store, &[id]).await
}

pub async fn set_paused(store: &Store, id: i64, pause: bool) -> Result<()> {
    let run = live(store, id).await?;
    if pause
        && run.status == Status::Running
        && let Some(step) = run.steps.get(run.progress.step)
        && !step.can_pause()
        && run.progress.step + 1 == run.steps.len()
    {
        bail!("a {} step cannot be paused, since it would keep its locks meanwhile; kill it instead", step.kind);
    }
    if let Some(hold) = run.progress.hold.as_ref()
        && !pause
        && !run.requests.pause
    {
        bail!("run {id} is {hold}; it goes on when that is lifted");
    }
    if run.progress.approval.is_some() && !pause && !run.requests.pause {
        bail!("run {id} waits for approval; approve it, or kill it");
    }
    store.request_pause(id, pause).await?;
    store.audit(if pause { "pause" } else { "resume" }, &run.title, &format!("run {id}")).await
}

/// Changes the limits that are given, and keeps the rest.
pub async fn retune(store: &Store, id: i64, limits: Limits) -> Result<()> {
    limits.validate()?;
    let run = live(store, id).await?;
    if run.rows_moved.is_none() {
        bail!("run {id} moves no rows, so it has no limits to change");
    }
    store.request_limits(id, limits.over(&run.requests.limits)).await?;
    store.audit("retune", &run.title, &format!("run {id}: {}", limits.describe())).await
}
