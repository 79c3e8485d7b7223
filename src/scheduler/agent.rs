//! A host's part in a shared store: its heartbeat, and the runs that it is offered.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::launch;
use super::upgrade::{TRUST, Trust};
use crate::model::{VERSION, Vitals, counted};
use crate::store::{Home, Store, lease};
use crate::{alert, resolve};

/// In the home, what the store is known to have had.
pub const HEARTBEATS: &str = "heartbeats.json";

#[derive(Default, Serialize, Deserialize)]
struct Heartbeats {
    count: u64,
    history: String,
}

fn memory_in_use() -> Option<f64> {
    let text = fs::read_to_string("/proc/meminfo").ok()?;
    let amount = |name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse::<f64>().ok())
    };
    Some(1.0 - amount("MemAvailable:")? / amount("MemTotal:")?)
}

fn vitals(home: &Home) -> Vitals {
    let load: Option<f64> =
        fs::read_to_string("/proc/loadavg").ok().and_then(|text| text.split(' ').next()?.parse().ok());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let disk = rustix::fs::statvfs(&home.root).ok().filter(|disk| disk.f_blocks > 0);
    Vitals {
        version: Some(VERSION.to_owned()),
        cpu: load.map(|load| load / cores as f64),
        memory: memory_in_use(),
        upgrades_after: home.note::<Trust>(TRUST).ok().flatten().map(|trust| trust.since),
        disk: disk.map(|disk| 1.0 - disk.f_bavail as f64 / disk.f_blocks as f64),
    }
}

/// A store that has restarted first gets back the runs that it has lost, since the leader waits for this heartbeat.
pub async fn heartbeat(store: &Store) -> Result<Duration> {
    let (count, history) = store.heartbeats().await?;
    let known: Heartbeats = store.home.note(HEARTBEATS)?.unwrap_or_default();
    if count < known.count || history != known.history {
        let runs = store.record_claims_again().await?;
        if count < known.count || runs > 0 {
            let detail = format!(
                "the host {} has recorded {} again. Check that recent holds, kills and edits are still there",
                store.joined()?.name,
                counted(runs, "run")
            );
            alert::about_host(store, "the store has lost commits".to_owned(), detail).await?;
        }
    }
    let count = count.max(known.count) + 1;
    store.heartbeat(count, &history, &vitals(&store.home)).await?;
    store.home.save_note(HEARTBEATS, &Heartbeats { count, history })?;
    Ok(lease().1)
}

/// Starts the runs that this host is offered, and turns down those that it cannot run.
pub async fn pull(store: &Store) -> Result<()> {
    for offer in store.offers().await? {
        if let Some(cause) = resolve::unfitness(store, &offer.definition).await? {
            store.decline(offer, cause).await?;
        } else if let Some(lock) = store.home.run(offer.run).lock()?
            && store.accept(&offer).await?
        {
            launch::run(&store.home, offer.run, lock, offer.launches - 1)?;
        }
    }
    Ok(())
}
