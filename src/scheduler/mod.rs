//! Fires what is due, starts what is queued, and notices what was lost. Any number of processes may
//! run [`serve`]; the one that has the scheduler lock does the work, and the others stand by.

mod clock;
pub mod dispatch;
mod firing;
pub mod launch;
mod lost;
mod retention;

use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::alert;
use crate::model::Moment;
use crate::store::{Store, is_locked, try_lock};

pub use dispatch::dispatch;
pub use firing::overlap;
pub use lost::sweep;

/// How soon a change by another process is seen.
const POLL: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_secs(1);

pub const HOLDER_KEY: &str = "scheduler";

/// Who holds the scheduler lock.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Holder {
    /// `console` or `daemon`.
    pub kind: String,
    pub pid: u32,
    pub user: String,
    pub since: Moment,
}

pub fn is_running(store: &Store) -> bool {
    is_locked(&store.home.scheduler_lock())
}

async fn tick(store: &Store, since: Moment) -> Result<Duration> {
    let mut earliest = store.earliest_fire().await?;
    let due = earliest.is_some_and(|time| time <= Moment::now());
    let fired = if due { firing::fire_due(store, since).await } else { Ok(()) };
    dispatch(store).await.and(fired)?;
    if due {
        earliest = store.earliest_fire().await?;
    }
    Ok(earliest.map_or(POLL, |time| time.since(Moment::now()).clamp(Duration::from_millis(1), POLL)))
}

/// Repeats `work`, which says how long to wait. An error is logged when it is new, and the work goes on.
async fn keep_doing<F: Future<Output = Result<Duration>>>(what: &str, mut work: impl FnMut() -> F) {
    let mut last_error = None;
    loop {
        let done = work().await;
        let error = done.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(text) = error.as_ref()
            && error != last_error
        {
            tracing::error!("{what}: {text}");
        }
        last_error = error;
        sleep(done.unwrap_or(POLL)).await;
    }
}

/// Ends when the home is deleted, or when `patience` runs out before the lock is free.
pub async fn serve(store: Store, kind: &str, patience: Option<Duration>) -> Result<()> {
    let waiting_since = Instant::now();
    let _lock = loop {
        match try_lock(&store.home.scheduler_lock())? {
            Some(lock) => break lock,
            None if patience.is_some_and(|patience| waiting_since.elapsed() > patience) => return Ok(()),
            None => sleep(POLL / 2).await,
        }
    };
    let holder =
        Holder { kind: kind.to_owned(), pid: std::process::id(), user: Store::operator(), since: Moment::now() };
    tracing::info!("scheduling as {kind} {}", holder.pid);
    let store = &store;
    let announce = async {
        store.remember(HOLDER_KEY, &serde_json::to_string(&holder)?).await?;
        firing::fire_at_boot(store).await
    };
    if let Err(error) = announce.await {
        tracing::error!("starting to schedule: {error:#}");
    }
    let home_removed = async {
        while store.home.store().exists() {
            sleep(SWEEP_EVERY).await;
        }
    };
    let watcher = &tokio::sync::Mutex::new(alert::Watcher::new(store.clone()));
    tokio::select! {
        () = keep_doing("scheduling", || tick(store, holder.since)) => {}
        () = keep_doing("looking for lost runs", || async { sweep(store).await.map(|()| SWEEP_EVERY) }) => {}
        () = keep_doing("alerting", || async { watcher.lock().await.tick().await.map(|()| SWEEP_EVERY / 2) }) => {}
        () = keep_doing("retention", || retention::apply(store)) => {}
        () = keep_doing("watching the clock", || clock::follow(store)) => {}
        () = home_removed => {}
    }
    Ok(())
}

/// What a scheduler would do next after a run has ended, for when none is up.
pub async fn stand_in(store: &Store) -> Result<()> {
    if !is_running(store) {
        dispatch(store).await?;
        alert::flush(store, || is_running(store)).await?;
    }
    Ok(())
}
