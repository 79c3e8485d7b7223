//! What one process does for all: it fires, admits, alerts and keeps retention. In a shared store the agents take turns.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{Mutex, watch};
use tokio::time::sleep;

use super::dispatch::dispatch;
use super::repeating::{POLL, SWEEP_EVERY, keep_doing};
use super::{clock, firing, retention, silence};
use crate::alert;
use crate::model::Moment;
use crate::model::moment::since_boot;
use crate::store::{Store, lease};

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

/// It never ends.
pub async fn lead(store: &Store, since: Moment) {
    let watcher = &Mutex::new(alert::Watcher::new(store.clone()));
    tokio::join!(
        keep_doing("scheduling", || tick(store, since)),
        keep_doing("alerting", || async { watcher.lock().await.tick().await.map(|()| SWEEP_EVERY / 2) }),
        keep_doing("retention", || retention::apply(store)),
        keep_doing("watching the clock", || clock::follow(store)),
    );
}

/// Ends with the term. `steady_since` is when after the boot this host last had trouble reaching the store.
async fn keep_term(store: &Store, steady_since: &watch::Sender<Duration>) {
    let between_renewals = lease().1;
    loop {
        let before = since_boot();
        sleep(between_renewals).await;
        match store.renew_term().await {
            Ok(false) => return,
            Ok(true) if since_boot() - before < between_renewals * 2 => {}
            _ => drop(steady_since.send_replace(since_boot())),
        }
    }
}

/// Leads for one term, if no other host does, and says how long to wait before asking again.
pub async fn stand_for_term(store: &Store) -> Result<Duration> {
    let (length, between_renewals) = lease();
    let Some(store) = &store.lead().await? else { return Ok(between_renewals) };
    tracing::info!("leading the hosts");
    let (steady_since, alerted) = (&watch::Sender::new(since_boot()), &Mutex::new(HashSet::new()));
    let watch_hosts = || async {
        silence::take_back_offers(store).await?;
        // After trouble with the store the others are silent for the same reason, and get a whole lease.
        let is_steady = since_boot() - *steady_since.borrow() > length;
        if is_steady {
            silence::reclaim(store, &mut *alerted.lock().await).await?;
        }
        Ok(between_renewals / 2)
    };
    tokio::select! {
        () = lead(store, Moment::now()) => {}
        () = keep_doing("watching the hosts", watch_hosts) => {}
        () = keep_term(store, steady_since) => tracing::warn!("this host's term as the leader has run out"),
    }
    Ok(Duration::ZERO)
}
