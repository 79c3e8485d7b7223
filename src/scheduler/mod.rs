//! Fires what is due, starts what is queued, and notices what was lost. Any number of a home's processes may ask for the
//! scheduler lock; the one that has it serves, and the others stand by. In a shared store that one is its host's agent,
//! and a candidate for leader.

mod agent;
mod clock;
pub mod dispatch;
mod firing;
pub mod launch;
mod leader;
mod lost;
pub mod metrics;
mod placement;
mod repeating;
mod retention;
mod silence;
pub mod upgrade;

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::time::sleep;

use crate::alert;
use crate::model::Moment;
use crate::store::{Store, is_locked, lease, try_lock};
use repeating::{POLL, SWEEP_EVERY, keep_doing};

pub use agent::HEARTBEATS;
pub use dispatch::dispatch;
pub use firing::{fire_followers, overlap};
pub use lost::sweep;

/// Who holds a scheduler lock.
#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Holder {
    /// `console` or `daemon`.
    pub kind: String,
    pub pid: u32,
    pub user: String,
    pub since: Moment,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
}

/// The key of a value that a shared store remembers for each host.
fn key_of(name: &str, host: Option<&str>) -> String {
    host.map_or(name.to_owned(), |host| format!("{name} {host}"))
}

/// The last to have held a host's lock.
pub async fn holder(store: &Store, host: Option<&str>) -> Result<Option<Holder>> {
    Ok(store.recall(&key_of("scheduler", host)).await?.and_then(|text| serde_json::from_str(&text).ok()))
}

/// In this home.
pub fn is_running(store: &Store) -> bool {
    is_locked(&store.home.scheduler_lock())
}

/// `None` when `patience` runs out before the lock is free.
pub async fn take_lock(store: &Store, patience: Option<Duration>) -> Result<Option<File>> {
    let waiting_since = Instant::now();
    loop {
        match try_lock(&store.home.scheduler_lock())? {
            None if patience.is_none_or(|patience| waiting_since.elapsed() <= patience) => sleep(POLL / 2).await,
            lock => return Ok(lock),
        }
    }
}

async fn act_as_agent(store: &Store) {
    tokio::join!(
        keep_doing("sending a heartbeat", || agent::heartbeat(store)),
        keep_doing("pulling runs", || async { agent::pull(store).await.map(|()| POLL) }),
        keep_doing("sending files", || async { store.send_unsent_files().await.map(|()| lease().1) }),
        keep_doing("standing for leader", || leader::stand_for_term(store)),
    );
}

/// For the holder of the lock. Ends when the home is deleted.
pub async fn serve(store: &Store, kind: &str) {
    let (user, host) = (Store::operator(), store.host().map(str::to_owned));
    let holder = Holder { kind: kind.to_owned(), pid: std::process::id(), user, since: Moment::now(), host };
    tracing::info!("scheduling as {kind} {}", holder.pid);
    let announce = async {
        store.remember(&key_of("scheduler", store.host()), &serde_json::to_string(&holder)?).await?;
        firing::fire_at_boot(store, &key_of("boot", store.host())).await
    };
    if let Err(error) = announce.await {
        tracing::error!("starting to schedule: {error:#}");
    }
    let home_removed = async {
        while store.home.exists() {
            sleep(SWEEP_EVERY).await;
        }
    };
    tokio::select! {
        () = act_as_agent(store), if store.is_shared() => {}
        () = leader::lead(store, holder.since), if !store.is_shared() => {}
        () = keep_doing("looking for lost runs", || async { sweep(store).await.map(|()| SWEEP_EVERY) }) => {}
        () = keep_doing("tidying the home", || retention::tidy_home(store)) => {}
        () = keep_doing("writing metrics", || metrics::keep_file(store)) => {}
        () = home_removed => {}
    }
}

/// What a scheduler would do next after a run has ended, for when none is up.
pub async fn stand_in(store: &Store) -> Result<()> {
    if !is_running(store) && store.serves() && (!store.is_shared() || store.leader().await?.is_none()) {
        firing::fire_followers(store).await?;
        dispatch(store).await?;
        alert::flush(store, || is_running(store)).await?;
    }
    Ok(())
}
