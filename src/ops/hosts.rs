//! Listing, draining, giving up and removing the hosts of a shared store.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::model::{Host, Job, Pin, Status, Vitals, invalid, refuse, some_of, suggestion};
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
    /// Whether jobs wait for it to come back. A run that outlives its agent needs none.
    pub fn is_awaited(&self) -> bool {
        let is_left = |pin: &Pin| !pin.given_up && !self.runs.contains(&pin.run);
        !self.host.is_heard() && (!self.lost_runs.is_empty() || self.pins.iter().any(is_left))
    }

    pub fn slots_in_use(&self) -> String {
        let lost = if self.lost_runs.is_empty() { String::new() } else { format!(", {} lost", self.lost_runs.len()) };
        format!("{}/{}{lost}", self.runs.len(), self.host.slots)
    }

    /// Its load for each core, and the memory and disk in use, while it is heard from.
    pub fn vitals(&self) -> [Option<String>; 3] {
        let Vitals { cpu, memory, disk, .. } = self.host.vitals;
        let percent = |share: f64| format!("{:.0}%", share * 100.0);
        [cpu.map(|load| format!("{load:.2}")), memory.map(percent), disk.map(percent)]
            .map(|text| text.filter(|_| self.host.is_heard()))
    }
}

/// The words in the jobs' `run_on` that no host answers to yet.
pub async fn doubts(store: &Store, jobs: &[Job]) -> Result<Vec<String>> {
    if !store.is_shared() {
        return Ok(Vec::new());
    }
    let hosts = store.hosts().await?;
    let known =
        BTreeSet::from_iter(hosts.iter().flat_map(|host| host.tags.iter().chain([&host.name])).map(String::as_str));
    let unknown =
        BTreeSet::from_iter(jobs.iter().flat_map(|job| &job.run_on).filter(|word| !known.contains(word.as_str())));
    let doubt =
        |word: &String| format!("no host is named or tagged {word:?}{}", suggestion(word, known.iter().copied()));
    Ok(unknown.into_iter().map(doubt).collect())
}

/// The enabled jobs that no other host may run, as a short list.
pub async fn bound_jobs(store: &Store, name: &str) -> Result<Option<String>> {
    let hosts = store.hosts().await?;
    let is_bound = |job: &Job| {
        let allowed = Vec::from_iter(hosts.iter().filter(|host| host.slots > 0 && host.is_among(&job.run_on)));
        job.enabled && !job.run_on.is_empty() && matches!(allowed[..], [only] if only.name == name)
    };
    let jobs = Vec::from_iter(store.timetable().await?.into_iter().map(|stored| stored.job).filter(is_bound));
    Ok((!jobs.is_empty()).then(|| some_of(jobs.iter().map(|job| job.name.as_str()))))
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

/// A host that drains gets no new runs. Returns it as it stood.
pub async fn set_draining(store: &Store, name: &str, is_draining: bool) -> Result<Standing> {
    let standing = get(store, name).await?;
    if !store.set_draining(name, is_draining).await? {
        refuse!("only an admin of the store, or the host's own login, may change the host {name}");
    }
    Ok(standing)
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
    if !store.joined()?.rights.administers {
        refuse!("only an admin of the store may remove a host");
    }
    let Standing { host, runs, lost_runs, pins } = get(store, name).await?;
    if host.is_heard() {
        refuse!("the host {name} is {}; drain it, and stop its daemon first", host.state);
    }
    if !runs.is_empty() || !lost_runs.is_empty() || pins.iter().any(|pin| !pin.given_up) {
        refuse!("the host {name} has unfinished work; let it finish that, or run `stowdeck hosts takeover {name}`");
    }
    if let Some(jobs) = bound_jobs(store, name).await? {
        refuse!("only the host {name} may run {jobs}; change their run_on, or disable them");
    }
    store.remove_host(name).await
}
