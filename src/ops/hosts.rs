//! Listing, draining, giving up and removing the hosts of a shared store.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::model::{Host, Pin, Status, invalid, refuse, some_of, suggestion};
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Standing {
    #[serde(flatten)]
    pub host: Host,
    pub runs: Vec<i64>,
    /// Those that were lost with it, and whose jobs wait for it.
    pub lost_runs: Vec<i64>,
    pub pins: Vec<Pin>,
}

impl Standing {
    pub fn percent(share: Option<f64>) -> Option<String> {
        share.map(|share| format!("{:.0}%", share * 100.0))
    }
}

pub async fn list(store: &Store) -> Result<Vec<Standing>> {
    let (hosts, slots, pins) = (store.hosts().await?, store.slots().await?, store.pins().await?);
    let standing = |host: Host| {
        let own = slots.iter().filter(|slot| slot.host.as_ref() == Some(&host.name));
        let ids =
            |lost: bool| own.clone().filter(|slot| (slot.status == Status::Lost) == lost).map(|slot| slot.id).collect();
        let (runs, lost_runs) = (ids(false), ids(true));
        let pins = pins.iter().filter(|pin| pin.host == host.name).cloned().collect();
        Standing { runs, lost_runs, pins, host }
    };
    Ok(hosts.into_iter().map(standing).collect())
}

async fn get(store: &Store, name: &str) -> Result<Standing> {
    let hosts = list(store).await?;
    match hosts.iter().find(|one| one.host.name == name) {
        Some(one) => Ok(one.clone()),
        None => {
            invalid!("there is no host {name:?}{}", suggestion(name, hosts.iter().map(|one| one.host.name.as_str())))
        }
    }
}

/// A host that drains gets no new runs. Returns those that it still has.
pub async fn set_draining(store: &Store, name: &str, is_draining: bool) -> Result<Vec<i64>> {
    let standing = get(store, name).await?;
    if !store.set_draining(name, is_draining).await? {
        refuse!("only an admin of the store, or the host's own login, may change the host {name}");
    }
    Ok(standing.runs)
}

/// Stops waiting for a host that is gone.
pub async fn take_over(store: &Store, name: &str) -> Result<Standing> {
    let standing = get(store, name).await?;
    if standing.host.is_heard() {
        refuse!("the host {name} is {}, and recovers its own work; stop its daemon first", standing.host.state);
    }
    let pinning = standing.pins.iter().filter(|pin| !pin.given_up).map(|pin| &pin.run);
    let runs: BTreeSet<i64> = standing.runs.iter().chain(&standing.lost_runs).chain(pinning).copied().collect();
    if runs.is_empty() {
        bail!("nothing waits for the host {name}");
    }
    store.give_up(name, &Vec::from_iter(runs), "").await.map(|()| standing)
}

pub async fn remove(store: &Store, name: &str) -> Result<()> {
    let Standing { host, runs, lost_runs, pins } = get(store, name).await?;
    if host.is_heard() {
        refuse!("the host {name} is {}; drain it, and stop its daemon first", host.state);
    }
    if !runs.is_empty() || !lost_runs.is_empty() || pins.iter().any(|pin| !pin.given_up) {
        refuse!("the host {name} has unfinished work; let it finish that, or run `stowdeck hosts takeover {name}`");
    }
    let others = Vec::from_iter(store.hosts().await?.into_iter().filter(|other| other.name != name));
    let jobs = store.jobs().await?.into_iter().map(|stored| stored.job);
    let is_bound = |run_on: &[String]| {
        !run_on.is_empty() && host.is_among(run_on) && !others.iter().any(|other| other.is_among(run_on))
    };
    let bound = Vec::from_iter(jobs.filter(|job| job.enabled && is_bound(&job.run_on)).map(|job| job.name));
    if !bound.is_empty() {
        refuse!(
            "only the host {name} may run {}; change their run_on, or disable them",
            some_of(bound.iter().map(String::as_str))
        );
    }
    store.remove_host(name).await
}
