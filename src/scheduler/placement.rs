//! Which host of a shared store a run goes to.

use std::collections::HashMap;

use anyhow::Result;

use crate::model::{Host, HostState, Moment, Pin, Wait, some_of};
use crate::store::{Slot, Store, lease};

pub struct Placement {
    hosts: Vec<Host>,
    pins: Vec<Pin>,
    now: Moment,
}

/// The share of its slots that one more run would fill, weighed by how busy the machine is.
fn load(host: &Host, runs: u32) -> f64 {
    let [cpu, memory, disk] = [host.vitals.cpu, host.vitals.memory, host.vitals.disk].map(Option::unwrap_or_default);
    f64::from(runs + 1) / f64::from(host.slots) * (1.0 + cpu + memory / 2.0 + disk / 2.0)
}

impl Placement {
    pub async fn of(store: &Store) -> Result<Option<Self>> {
        if !store.is_shared() {
            return Ok(None);
        }
        let (mut hosts, now) = (store.hosts().await?, Moment::now());
        // With no daemon anywhere, a host starts runs as a home on its own does.
        if hosts.iter().all(|host| !host.is_heard())
            && let Some(own) = hosts.iter_mut().find(|host| Some(host.name.as_str()) == store.host())
        {
            (own.state, own.last_heartbeat) = (HostState::Up, Some(now));
        }
        Ok(Some(Self { hosts, pins: store.pins().await?, now }))
    }

    /// Why the host cannot take the run now. One that drains still recovers what is pinned to it.
    fn obstacle(&self, host: &Host, slot: &Slot, runs: u32, is_pinned: bool) -> Option<String> {
        let (length, between_heartbeats) = lease();
        let is_late = host.last_heartbeat.is_none_or(|last| self.now.since(last) > between_heartbeats * 5 / 2);
        let declined = slot.declined.get(&host.name).filter(|(at, _)| self.now.since(*at) < length);
        let obstacle = match host.state {
            HostState::Stopped => "runs no daemon".to_owned(),
            _ if is_late => "is silent".to_owned(),
            HostState::Upgrading => "is upgrading".to_owned(),
            _ if host.draining && !is_pinned => "is draining".to_owned(),
            _ if runs >= host.slots => format!("has no free slot of {}", host.slots),
            _ => declined?.1.clone(),
        };
        Some(format!("{} {obstacle}", host.name))
    }

    /// `runs` are those that each host has.
    pub fn choose(&self, slot: &Slot, runs: &HashMap<String, u32>) -> Result<String, Wait> {
        let runs_on = |host: &Host| runs.get(&host.name).copied().unwrap_or(0);
        for pin in self.pins.iter().filter(|pin| pin.job == slot.job && !pin.given_up) {
            let Some(host) = self.hosts.iter().find(|host| host.name == pin.host) else { continue };
            match self.obstacle(host, slot, runs_on(host), true) {
                None => return Ok(host.name.clone()),
                // The other shards go on.
                Some(_) if pin.shard.is_some() => {}
                Some(cause) => return Err(Wait::Pinned { host: pin.host.clone(), table: pin.table.clone(), cause }),
            }
        }
        let allowed = self.hosts.iter().filter(|host| host.is_among(&slot.run_on) && host.slots > 0);
        let judged = Vec::from_iter(allowed.map(|host| (host, self.obstacle(host, slot, runs_on(host), false))));
        let fit =
            judged.iter().filter(|(_, obstacle)| obstacle.is_none()).map(|(host, _)| (load(host, runs_on(host)), host));
        match fit.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, host)) => Ok(host.name.clone()),
            None if !judged.is_empty() => {
                Err(Wait::NoHost(some_of(judged.iter().filter_map(|(_, obstacle)| obstacle.as_deref()))))
            }
            None if slot.run_on.is_empty() => Err(Wait::NoHost("none has a slot".to_owned())),
            None => Err(Wait::NoHost(format!("none that has slots is named or tagged {}", slot.run_on.join(" or ")))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Vitals;

    #[test]
    fn runs_spread_by_slots_and_shun_a_busy_machine() {
        let host = |name: &str, slots, cpu| Host {
            name: name.into(),
            state: HostState::Up,
            slots,
            last_heartbeat: Some(Moment(0)),
            vitals: Vitals { cpu: Some(cpu), ..Vitals::default() },
            ..Host::default()
        };
        let hosts = vec![host("big", 8, 0.0), host("busy", 8, 3.0), host("small", 4, 0.0)];
        let (placement, mut runs) = (Placement { hosts, pins: Vec::new(), now: Moment(0) }, HashMap::new());
        for _ in 0..14 {
            *runs.entry(placement.choose(&Slot::default(), &runs).unwrap()).or_default() += 1;
        }
        assert_eq!(["big", "busy", "small"].map(|name| runs[name]), [8, 2, 4]);
    }
}
