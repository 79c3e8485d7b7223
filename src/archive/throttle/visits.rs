//! Connects to the MySQL and MariaDB servers that may be replicas, and to those that they feed in turn.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::neighbours::{HostAndPort, neighbour, try_connecting};
use super::search::Search;
use crate::db::{Db, Follower, Relation};
use crate::model::Address;
use crate::work::{Replica, Roster};

/// A replica that is set to stay this many seconds behind is a backup, which no application reads.
const BACKUP_DELAY: u64 = 300;

/// A server that has answered.
#[derive(Clone)]
pub struct Met {
    pub address: Address,
    pub server_id: u64,
    pub identity: String,
}

/// How a server failed to show itself as a replica.
pub struct Failure {
    pub cause: String,
    pub has_answered: bool,
}

#[derive(Default)]
pub struct Visits {
    pub reached: Vec<Replica>,
    /// Those, and the named ones that follow the primary.
    pub replicas: Vec<Met>,
    /// Those that the primary may list: also backups, and none behind a relay.
    pub direct: Vec<Met>,
    /// Those that follow nobody. A primary goes on listing a former replica until a write to it fails.
    pub standalone: Vec<Met>,
    /// The replicas that relays list, and the ids of all servers that have answered.
    pub relayed: Vec<Follower>,
    pub server_ids: BTreeSet<u64>,
    pub rosters: Vec<Roster>,
    /// By their endpoints.
    pub failed: BTreeMap<String, Failure>,
}

async fn meet(db: &mut Db, address: &Address) -> Met {
    let server_id = db.engine.lineage().await.map_or(0, |lineage| lineage.server_id);
    Met { address: address.clone(), server_id, identity: db.server().identity.clone() }
}

impl Visits {
    /// Where the replicas of `replica` may answer, if it passes its primary's changes on.
    async fn relayed_by(&mut self, replica: &mut Db, address: &Address) -> Option<Vec<HostAndPort>> {
        replica.engine.lineage().await.ok().filter(|lineage| lineage.is_relay)?;
        let followers = replica.engine.followers().await.unwrap_or_default();
        self.rosters.push(Roster::of(Some(address), &followers));
        self.relayed.extend(followers.iter().filter(|one| one.registration.is_some()).cloned());
        Some(followers.into_iter().flat_map(|one| one.addresses).collect())
    }
}

/// The relays between `primary` and `replica`, if it is connected to that or to one of `relays`.
async fn relays_to(replica: &mut Db, primary: &mut Db, relays: &mut [(Db, Vec<Address>)]) -> Option<Vec<Address>> {
    if replica.channel_from(primary).await.ok()?.is_some() {
        return Some(Vec::new());
    }
    for (relay, path) in relays {
        if replica.channel_from(relay).await.is_ok_and(|channel| channel.is_some()) {
            return Some(path.clone());
        }
    }
    None
}

pub async fn visit(primary: &mut Db, search: &Search<'_>, mut hosts: BTreeSet<HostAndPort>) -> Visits {
    let mut visits = Visits::default();
    let mut tried: BTreeSet<String> = search.named.iter().chain([&search.address]).map(|one| one.endpoint()).collect();
    let mut servers = BTreeSet::from([primary.server().identity.clone()]);
    let (mut answered, mut relays) = (Vec::new(), Vec::new());
    visits.server_ids.insert(meet(primary, search.address).await.server_id);
    let (mut named_places, mut named_servers) = (BTreeSet::new(), BTreeSet::new());
    for &address in search.named.iter().filter(|one| named_places.insert(one.endpoint())) {
        let Ok(mut replica) = try_connecting(address).await else {
            visits.direct.push(Met { address: address.clone(), server_id: 0, identity: String::new() });
            continue;
        };
        let (met, mut is_relayed) = (meet(&mut replica, address).await, false);
        if !named_servers.insert(met.identity.clone()) {
            continue;
        }
        visits.server_ids.insert(met.server_id);
        if replica.relation_to(primary).await.ok() == Some(Relation::Follows) {
            is_relayed = replica.channel_from(primary).await.is_ok_and(|channel| channel.is_none());
            servers.insert(met.identity.clone());
            visits.replicas.push(met.clone());
            if let Some(followers) = visits.relayed_by(&mut replica, address).await {
                hosts.extend(followers);
                relays.push((replica, vec![address.clone()]));
            }
        }
        visits.direct.extend((!is_relayed).then_some(met));
    }
    loop {
        let wanted = std::mem::take(&mut hosts).into_iter().filter(|host| !search.ignores_address(host));
        let neighbours = wanted.filter_map(|host| neighbour(search.address, &host));
        let untried: Vec<Address> = neighbours.filter(|other| tried.insert(other.endpoint())).collect();
        for (answer, address) in join_all(untried.iter().map(try_connecting)).await.into_iter().zip(untried) {
            match answer {
                Ok(db) => answered.extend(servers.insert(db.server().identity.clone()).then_some((db, address))),
                Err(error) => {
                    let cause = format!("cannot be reached ({error})");
                    visits.failed.insert(address.endpoint(), Failure { cause, has_answered: false });
                }
            }
        }
        // One that was remembered can answer before its relay is known, so GTIDs are gone by only at the end.
        let mut next = None;
        for (ordinal, (replica, _)) in answered.iter_mut().enumerate() {
            if let Some(path) = relays_to(replica, primary, &mut relays).await {
                next = Some((ordinal, path));
                break;
            }
        }
        let is_placed = next.is_some();
        if answered.is_empty() {
            return visits;
        }
        let (ordinal, path) = next.unwrap_or_default();
        let (mut replica, address) = answered.remove(ordinal);
        let met = meet(&mut replica, &address).await;
        visits.server_ids.insert(met.server_id);
        if !is_placed {
            let cause = match replica.relation_to(primary).await {
                Ok(Relation::Follows) => None,
                Ok(Relation::NotAReplica) => {
                    visits.standalone.push(met.clone());
                    Some("is no replica any more, and may have taken over".to_owned())
                }
                Ok(Relation::Unsure(other) | Relation::FollowsAnother(other)) => {
                    Some(format!("is not seen to get its changes, but is set to follow {other}"))
                }
                Err(error) => Some(format!("cannot be read ({error})")),
            };
            if let Some(cause) = cause {
                visits.failed.insert(address.endpoint(), Failure { cause, has_answered: true });
                continue;
            }
        }
        visits.direct.extend((is_placed && path.is_empty()).then(|| met.clone()));
        if replica.engine.delay().await.is_ok_and(|seconds| seconds >= BACKUP_DELAY) {
            continue;
        }
        let is_standby = replica.engine.is_standby().await.unwrap_or(false);
        visits.reached.push(Replica { address: address.clone(), is_standby, relays: path.clone() });
        visits.replicas.push(met);
        if let Some(followers) = visits.relayed_by(&mut replica, &address).await {
            hosts.extend(followers);
            relays.push((replica, [path, vec![address]].concat()));
        }
    }
}
