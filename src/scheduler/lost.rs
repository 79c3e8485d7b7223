//! Notices runs whose process is gone. That is decided by the run's lock, never by a pid.

use anyhow::Result;
use clap::ValueEnum;
use futures_util::future::join_all;

use crate::model::{Status, Trigger};
use crate::store::{Conclusion, Ending, NewRun, RunQuery, Slot, Store, unless_busy, until_free};
use crate::{resolve, runner};

const MOST_LAUNCHES: u32 = 5;
/// A job that takes its host down must not do so for ever.
const MOST_RESTARTS: u32 = 3;

async fn restart(store: &Store, slot: &Slot) -> Result<()> {
    let Some(name) = &slot.job else { return Ok(()) };
    let Some(stored) = store.job(name).await?.filter(|stored| stored.job.restart_lost) else { return Ok(()) };
    // Times that were skipped meanwhile say nothing about the job.
    let statuses = Status::value_variants().iter().copied().filter(|status| *status != Status::Skipped).collect();
    let query = RunQuery { job: slot.job.clone(), statuses, limit: MOST_RESTARTS, ..RunQuery::default() };
    let latest = store.runs(&query).await?;
    let in_a_loop = latest.iter().filter(|run| run.trigger == Trigger::Restart && run.status == Status::Lost).count()
        == MOST_RESTARTS as usize;
    let follows = latest.iter().any(|run| run.status.is_live());
    if !in_a_loop && !follows && latest.iter().all(|run| run.id != slot.id || run.requests.kill.is_none()) {
        let servers = resolve::source_servers(store, &stored.job).await?;
        store.enqueue(&NewRun { job: &stored.job, trigger: Trigger::Restart, servers, in_this_process: false }).await?;
    }
    Ok(())
}

/// For a run whose process never began.
pub(super) async fn requeue(store: &Store, slot: &Slot) -> Result<()> {
    if slot.launches < MOST_LAUNCHES {
        return store.requeue(slot).await;
    }
    let ending = Ending { status: Status::Failed, reason: Some("its process could not be started".to_owned()) };
    store.finish(slot.id, &[Status::Queued], &ending).await.map(drop)
}

/// Records a result that has waited in the home, and says whether there was one.
async fn hand_in(store: &Store, run: i64) -> Result<bool> {
    let Some(claim) = store.home.claim(run)? else { return Ok(false) };
    store.send_files(run).await?;
    let Some(Conclusion { ending, steps, progress }) = &claim.conclusion else { return Ok(false) };
    if store.renew(&claim).await? {
        store.report(run, Status::Running, steps, progress).await?;
        store.finish(run, &[Status::Running, Status::Paused], ending).await?;
    }
    Ok(true)
}

async fn bury(store: &Store, slot: Slot) -> Result<()> {
    if hand_in(store, slot.id).await? {
        return Ok(());
    }
    if slot.status == Status::Queued {
        return requeue(store, &slot).await;
    }
    // It may have ended in good order since the list was read, and its background processes are then its own affair.
    let Some(run) = store.run(slot.id).await?.filter(|run| run.status.is_live() || slot.status == Status::Lost) else {
        return Ok(());
    };
    runner::end_leftovers(store, &run).await;
    let ending = Ending { status: Status::Lost, reason: Some("its process ended without a result".to_owned()) };
    if store.finish(slot.id, &[Status::Running, Status::Paused], &ending).await?
        || store.is_shared() && store.settle(slot.id).await?
    {
        tracing::warn!("run {} was lost", slot.id);
        // No later sweep would come back to it.
        until_free(|| restart(store, &slot)).await?;
    }
    Ok(())
}

pub async fn sweep(store: &Store) -> Result<()> {
    // First, so that a run which was killed is not restarted.
    if unless_busy(store.admit_orders().await)?.is_none() {
        return Ok(());
    }
    let gone = store
        .slots()
        .await?
        .into_iter()
        .filter(|slot| slot.admitted && !slot.is_offered && !store.may_have_process(slot.id, slot.host.as_deref()));
    join_all(gone.map(|slot| bury(store, slot))).await.into_iter().collect()
}
