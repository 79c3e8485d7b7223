//! Finds a server's replicas, which nobody may have named.

use std::collections::BTreeSet;
use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;

use super::pace::CAUTIOUS_ROWS_PER_SECOND;
use crate::db::{Db, Options, Relation};
use crate::model::{Address, ServerAddress, count, counted, fingerprint};
use crate::store::{Home, make_folder, replace_file};
use crate::work::{Found, Replica};

/// Some of the addresses are guesses, and a firewall answers those with silence.
pub const ANSWER_DEADLINE: Duration = Duration::from_secs(2);

/// A replica that is set to stay this many seconds behind is a backup, which no application reads.
const BACKUP_DELAY: u64 = 300;

type HostAndPort = (String, u16);

pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The same account on a server that `address`'s own knows by this host and port.
pub fn neighbour(address: &Address, (host, port): &HostAndPort) -> Option<Address> {
    let Address::MySql(server) = address else { return None };
    let host = if is_loopback(host) { &server.host } else { host };
    let mut neighbour = ServerAddress { name: None, host: host.clone(), port: *port, ..server.clone() };
    neighbour.options.remove("socket");
    Some(Address::MySql(neighbour))
}

pub async fn try_connecting(address: &Address) -> crate::db::DbResult<Db> {
    Db::connect(address, &Options { label: "replicas".to_owned(), deadline: ANSWER_DEADLINE, ..Options::default() })
        .await
}

fn memory(home: &Home, address: &Address) -> PathBuf {
    home.root.join(format!("replicas/{}.json", fingerprint(&address.endpoint())))
}

impl Found {
    pub fn names(&self) -> Vec<String> {
        let reached = self.reached.iter().map(|replica| replica.address.endpoint());
        let unmeasured = (self.unmeasured > 0).then(|| format!("{} that cannot be measured", self.unmeasured));
        reached.chain(self.reported.iter().map(|follower| follower.name.clone())).chain(unmeasured).collect()
    }

    pub fn caution(&self, primary: &Db) -> Option<String> {
        let remedy = match primary.server().kind {
            "PostgreSQL" => "Grant this account pg_read_all_stats, or name",
            _ => "Name",
        };
        (self.unmeasured > 0).then(|| {
            format!(
                "{} has {} that this account cannot measure, so the run keeps to {} rows a second. \
                 {remedy} each with --watch-replica or `conn add --replica`, or with --ignore-replica to not wait for it",
                primary.server().name,
                counted(self.unmeasured as u64, "replica"),
                count(CAUTIOUS_ROWS_PER_SECOND)
            )
        })
    }

    /// A replica that is stopped later no longer shows on its primary.
    pub fn remember(&self, home: &Home, primary: &Address) -> std::io::Result<()> {
        let host = |replica: &Replica| match &replica.address {
            Address::MySql(server) => Some((server.host.clone(), server.port)),
            _ => None,
        };
        let path = memory(home, primary);
        let hosts = Vec::from_iter(self.reached.iter().filter_map(host));
        if hosts.is_empty() && !path.exists() {
            return Ok(());
        }
        path.parent().map_or(Ok(()), make_folder)?;
        replace_file(&path, &serde_json::to_vec(&hosts)?)
    }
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

/// Leaves out the `named` ones, and those that `ignored` has by host, or by host and port.
pub async fn find_replicas(
    home: &Home,
    primary: &mut Db,
    address: &Address,
    named: &[&Address],
    ignored: &[String],
) -> Result<Found> {
    let is_ignored = |name: &str| name.split(" at ").any(|part| ignored.iter().any(|own| own == part));
    let followers = primary.engine.followers().await?;
    let remembered = fs::read(memory(home, address))
        .ok()
        .and_then(|content| serde_json::from_slice::<Vec<HostAndPort>>(&content).ok());
    let mut hosts: BTreeSet<HostAndPort> =
        followers.iter().flat_map(|one| one.addresses.clone()).chain(remembered.unwrap_or_default()).collect();
    let unreported = followers.iter().filter(|one| one.progress.is_none()).count();
    let mut found = Found {
        reported: followers.iter().filter(|one| one.progress.is_some() && !is_ignored(&one.name)).cloned().collect(),
        unmeasured: unreported.saturating_sub(named.len() + ignored.len()),
        ..Found::default()
    };
    let mut tried: BTreeSet<String> = named.iter().copied().chain([address]).map(Address::endpoint).collect();
    let mut servers = BTreeSet::from([primary.server().identity.clone()]);
    let (mut answered, mut relays) = (Vec::new(), Vec::new());
    for address in named.iter().filter(|address| matches!(address, Address::MySql(_))) {
        if let Ok(mut replica) = try_connecting(address).await
            && replica.relation_to(primary).await.ok() == Some(Relation::Follows)
            && let Some(followers) = relayed_to(&mut replica).await
        {
            hosts.extend(followers);
            relays.push((replica, vec![(*address).clone()]));
        }
    }
    loop {
        let wanted = std::mem::take(&mut hosts)
            .into_iter()
            .filter(|(host, port)| !is_ignored(host) && !is_ignored(&format!("{host}:{port}")));
        let neighbours = wanted.filter_map(|host| neighbour(address, &host));
        let untried: Vec<Address> = neighbours.filter(|other| tried.insert(other.endpoint())).collect();
        for (answer, address) in join_all(untried.iter().map(try_connecting)).await.into_iter().zip(untried) {
            answered
                .extend(answer.ok().filter(|db| servers.insert(db.server().identity.clone())).map(|db| (db, address)));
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
            break;
        }
        let (ordinal, path) = next.unwrap_or_default();
        let (mut replica, address) = answered.remove(ordinal);
        if !is_placed && replica.relation_to(primary).await.ok() != Some(Relation::Follows) {
            continue;
        }
        found.unmeasured = found.unmeasured.saturating_sub(path.is_empty().into());
        if replica.engine.delay().await.is_ok_and(|seconds| seconds >= BACKUP_DELAY) {
            continue;
        }
        let is_standby = replica.engine.is_standby().await.unwrap_or(false);
        found.reached.push(Replica { address: address.clone(), is_standby, relays: path.clone() });
        if let Some(followers) = relayed_to(&mut replica).await {
            hosts.extend(followers);
            relays.push((replica, [path, vec![address]].concat()));
        }
    }
    Ok(found)
}
