//! What the leader does about hosts and runs that have not been heard from.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::lost;
use crate::alert;
use crate::model::{Host, HostState, Moment, Pin, Status, counted, some_of};
use crate::store::{Slot, Store};

/// Takes back the runs that were offered or pulled, and never began.
pub async fn take_back_offers(store: &Store) -> Result<()> {
    for slot in store
        .slots()
        .await?
        .into_iter()
        .filter(|slot| slot.status == Status::Queued && slot.admitted && slot.has_lapsed)
    {
        if slot.is_offered { store.withdraw_offer(slot.id).await? } else { lost::requeue(store, &slot).await? }
    }
    Ok(())
}

fn consequences(host: &str, slots: &[Slot], pins: &[Pin]) -> String {
    let runs = slots.iter().filter(|slot| slot.host.as_deref() == Some(host)).count() as u64;
    let tables =
        Vec::from_iter(pins.iter().filter(|pin| pin.host == host && !pin.given_up).map(|pin| pin.table.as_str()));
    if runs == 0 && tables.is_empty() {
        return "it had no run; start its daemon again".to_owned();
    }
    let pinned = if tables.is_empty() {
        String::new()
    } else {
        format!(", and so do the runs on {}", some_of(tables.into_iter()))
    };
    format!(
        "it had {}, whose jobs wait for it{pinned}. Start its daemon again; if it is gone for good, run `stowdeck hosts takeover {host}`",
        counted(runs, "run")
    )
}

/// Gives up a silent host's moves, where their jobs ask for that.
async fn take_over(store: &Store, host: &Host, slots: &[Slot], pins: &[Pin]) -> Result<()> {
    let lost = slots.iter().filter(|slot| slot.status == Status::Lost && slot.host.as_ref() == Some(&host.name));
    let pinning = pins.iter().filter(|pin| pin.host == host.name && !pin.given_up);
    let runs: BTreeSet<i64> = lost.map(|slot| slot.id).chain(pinning.map(|pin| pin.run)).collect();
    for id in runs {
        let Some(run) = store.run(id).await?.filter(|run| !run.status.is_live()) else { continue };
        let Some(stored) = store.job(run.job.as_deref().unwrap_or_default()).await? else { continue };
        let last_heard = host.last_heartbeat.max(run.ended_at).unwrap_or_default();
        // A command or a statement may still be at work.
        let was_moving = run.status != Status::Lost
            || run.steps.get(run.progress.step).is_some_and(|step| step.direction().is_some());
        if let Some(after) =
            stored.job.takeover_after.filter(|after| was_moving && Moment::now().since(last_heard) >= after.0)
        {
            store.give_up(&host.name, &[id], &format!("run {id}, by takeover_after of {after}")).await?;
        }
    }
    Ok(())
}

/// `alerted` are the hosts whose silence has had its alert.
pub async fn reclaim(store: &Store, alerted: &mut HashSet<String>) -> Result<()> {
    for slot in store
        .slots()
        .await?
        .iter()
        .filter(|slot| slot.has_lapsed && matches!(slot.status, Status::Running | Status::Paused))
    {
        if store.lose(slot.id).await? {
            tracing::warn!("run {} was lost with its host", slot.id);
        }
    }
    let (hosts, slots, pins) = (store.hosts().await?, store.slots().await?, store.pins().await?);
    alerted.retain(|name| hosts.iter().any(|host| host.name == *name && host.state == HostState::Silent));
    for host in hosts.iter().filter(|host| !host.is_heard()) {
        if host.state == HostState::Silent && !alerted.contains(&host.name) {
            let subject = format!("the host {} is silent", host.name);
            alert::about_host(store, subject, consequences(&host.name, &slots, &pins)).await?;
            alerted.insert(host.name.clone());
        }
        take_over(store, host, &slots, &pins).await?;
    }
    Ok(())
}
