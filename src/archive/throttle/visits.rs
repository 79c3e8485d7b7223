//! Connects to the MySQL and MariaDB servers that may be replicas, and to those that they feed in turn.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;

use super::neighbours::{HostAndPort, neighbour, try_connecting};
use super::search::Search;
use crate::db::{Db, Relation};
use crate::model::Address;
use crate::work::Replica;

/// A replica that is set to stay this many seconds behind is a backup, which no application reads.
const BACKUP_DELAY: u64 = 300;

#[derive(Default)]
pub struct Visits {
    /// Each with its server id.
    pub reached: Vec<(Replica, u64)>,
    /// Those that are connected to the primary itself, with the named ones and the backups.
    pub direct: Vec<Address>,
    pub named_ids: Vec<u64>,
    /// By their endpoints, how those failed to show whether they are replicas.
    pub failed: BTreeMap<String, String>,
}

async fn server_id(db: &mut Db) -> u64 {
    db.engine.lineage().await.map_or(0, |lineage| lineage.server_id)
}

/// Where the replicas of `replica` may answer, if it passes its primary's changes on.
async fn relayed_to(replica: &mut Db) -> Option<Vec<HostAndPort>> {
    replica.engine.lineage().await.ok().filter(|lineage| lineage.is_relay)?;
    Some(replica.engine.followers().await.into_iter().flatten().flat_map(|one| one.addresses).collect())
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
    for &address in search.named {
        let mut is_relayed = false;
        if let Ok(mut replica) = try_connecting(address).await
            && replica.relation_to(primary).await.ok() == Some(Relation::Follows)
        {
            is_relayed = replica.channel_from(primary).await.is_ok_and(|channel| channel.is_none());
            servers.insert(replica.server().identity.clone());
            visits.named_ids.push(server_id(&mut replica).await);
            if let Some(followers) = relayed_to(&mut replica).await {
                hosts.extend(followers);
                relays.push((replica, vec![address.clone()]));
            }
        }
        visits.direct.extend((!is_relayed).then(|| address.clone()));
    }
    loop {
        let wanted = std::mem::take(&mut hosts).into_iter().filter(|host| !search.ignores_address(host));
        let neighbours = wanted.filter_map(|host| neighbour(search.address, &host));
        let untried: Vec<Address> = neighbours.filter(|other| tried.insert(other.endpoint())).collect();
        for (answer, address) in join_all(untried.iter().map(try_connecting)).await.into_iter().zip(untried) {
            match answer {
                Ok(db) => answered.extend(servers.insert(db.server().identity.clone()).then_some((db, address))),
                Err(error) => drop(visits.failed.insert(address.endpoint(), format!("cannot be reached ({error})"))),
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
        if !is_placed {
            let failure = match replica.relation_to(primary).await {
                Ok(Relation::Follows) => None,
                Ok(Relation::NotAReplica) => continue,
                Ok(Relation::Unsure(other) | Relation::FollowsAnother(other)) => {
                    Some(format!("is not seen to get its changes, but is set to follow {other}"))
                }
                Err(error) => Some(format!("cannot be read ({error})")),
            };
            if let Some(failure) = failure {
                visits.failed.insert(address.endpoint(), failure);
                continue;
            }
        }
        visits.direct.extend((is_placed && path.is_empty()).then(|| address.clone()));
        if replica.engine.delay().await.is_ok_and(|seconds| seconds >= BACKUP_DELAY) {
            continue;
        }
        let is_standby = replica.engine.is_standby().await.unwrap_or(false);
        let reached = Replica { address: address.clone(), is_standby, relays: path.clone() };
        visits.reached.push((reached, server_id(&mut replica).await));
        if let Some(followers) = relayed_to(&mut replica).await {
            hosts.extend(followers);
            relays.push((replica, [path, vec![address]].concat()));
        }
    }
}
