//! The queue: lets runs in, oldest first, within the limits, and starts their processes.

use std::collections::HashMap;

use anyhow::Result;

use super::placement::Placement;
use super::{agent, launch};
use crate::model::{Settings, Wait};
use crate::resolve::Holds;
use crate::store::{Slot, Store};

/// Admits each waiting run that fits and for which `prepare` succeeds, and says what the others wait for.
fn decide(
    slots: &mut [Slot],
    settings: &Settings,
    held: &HashMap<i64, String>,
    placement: Option<&Placement>,
    mut prepare: impl FnMut(&Slot) -> bool,
) {
    let (mut total, mut jobs, mut servers) = (0, HashMap::new(), HashMap::<String, u32>::new());
    let mut hosts = HashMap::<String, u32>::new();
    let (admitted, waiting): (Vec<&mut Slot>, Vec<&mut Slot>) = slots.iter_mut().partition(|slot| slot.admitted);
    for slot in admitted.into_iter().chain(waiting) {
        if !slot.admitted {
            let limit = settings.max_moves_per_server;
            let own = slot.job.as_ref().and_then(|job| jobs.get(job)).map(|run| Wait::SameJob(*run));
            let full = slot.servers.iter().find(|server| servers.get(*server).is_some_and(|moves| *moves >= limit));
            let server = full.map(|server| Wait::ServerFull { server: server.clone(), limit });
            let all = (total >= settings.max_runs).then_some(Wait::NoFreeSlot(settings.max_runs));
            slot.hold = held.get(&slot.id).cloned();
            let placed = match slot.hold.clone().map(Wait::Held).or(own).or(server).or(all) {
                Some(wait) => Err(wait),
                None => placement.map(|placement| placement.choose(slot, &hosts)).transpose(),
            };
            slot.reason = placed.as_ref().err().map(Wait::to_string);
            slot.host = placed.unwrap_or_default();
            slot.admitted = slot.reason.is_none() && prepare(slot);
        }
        if slot.admitted {
            total += 1;
            slot.host.iter().for_each(|host| *hosts.entry(host.clone()).or_default() += 1);
            jobs.extend(slot.job.clone().map(|job| (job, slot.id)));
            slot.servers.iter().for_each(|server| *servers.entry(server.clone()).or_default() += 1);
        }
    }
}

/// The waiting runs that a hold covers, each with its reason. One that slips past is held by its own process.
async fn held_runs(store: &Store, slots: &[Slot]) -> Result<HashMap<i64, String>> {
    let holds = Holds::in_force(store).await?;
    let mut held = HashMap::new();
    for slot in slots.iter().filter(|slot| !slot.admitted && !holds.is_empty()) {
        let hold = match holds.on_all() {
            None => holds.on_job(store, &store.definition(slot.id).await?.unwrap_or_default()).await?,
            all => all,
        };
        held.extend(hold.map(|hold| (slot.id, hold.as_reason())));
    }
    Ok(held)
}

/// In a shared store it offers runs to hosts, and starts those that this one gets.
pub async fn dispatch(store: &Store) -> Result<()> {
    let seen = if store.serves() { store.slots().await? } else { Vec::new() };
    if seen.iter().all(|slot| slot.admitted) {
        return Ok(());
    }
    let settings = store.settings().await?;
    let mut trial = seen.clone();
    let held = held_runs(store, &seen).await?;
    let placement = Placement::of(store).await?;
    decide(&mut trial, &settings, &held, placement.as_ref(), |_| true);
    if trial == seen {
        return Ok(());
    }
    if placement.is_some() {
        store.admit(|slots| decide(slots, &settings, &held, placement.as_ref(), |_| true)).await?;
        // A daemon has its own environment, which a job may rely on.
        let has_agent = super::is_running(store);
        return if has_agent { Ok(()) } else { agent::pull(store).await };
    }
    // A run's lock is taken before it is admitted and handed to its process, so it is never admitted and unlocked while alive.
    let mut locks = Vec::new();
    let mut failure = Ok(());
    let mut prepare = |slot: &Slot| match store.home.run(slot.id).lock() {
        Ok(lock) => lock.map(|lock| locks.push((slot.id, lock, slot.launches))).is_some(),
        Err(error) => {
            failure = Err(error);
            false
        }
    };
    store.admit(|slots| decide(slots, &settings, &held, None, &mut prepare)).await?;
    for (id, lock, launches) in locks {
        failure = failure.and(launch::run(&store.home, id, lock, launches));
    }
    failure
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_run_says_why_and_holds_up_no_other() {
        let slot = |id, job: &str, server: &str| Slot {
            id,
            job: Some(job.into()),
            servers: vec![server.into()],
            ..Slot::default()
        };
        let mut slots = [slot(1, "a", "x"), slot(2, "a", "y"), slot(3, "b", "x"), slot(4, "c", "y"), slot(5, "d", "z")];
        decide(
            &mut slots,
            &Settings { max_runs: 2, max_moves_per_server: 1, ..Settings::default() },
            &HashMap::new(),
            None,
            |_| true,
        );
        assert_eq!(
            slots.map(|slot| slot.reason.unwrap_or(format!("admitted: {}", slot.admitted))),
            [
                "admitted: true",
                "waiting for run 1 of the same job",
                "waiting for the server x: max_moves_per_server is 1",
                "admitted: true",
                "waiting for a free slot: max_runs is 2"
            ]
        );
    }
}
