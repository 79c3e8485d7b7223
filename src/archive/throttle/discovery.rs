//! Finds a server's replicas, which nobody may have named, and accounts for each that it or the home knows of.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::join_all;

use super::memory::{missed, recall};
use super::neighbours::{is_loopback, neighbour, try_connecting};
use super::pace::CAUTIOUS_ROWS_PER_SECOND;
use super::search::Search;
use super::visits::visit;
use crate::db::{Db, Follower, Relation, Role};
use crate::model::{Address, count, counted};
use crate::store::Home;
use crate::work::{Found, Obstacle, Remembered, Tracked, Untracked};

impl Found {
    pub fn names(&self) -> Vec<String> {
        let reached = self.reached.iter().map(|replica| replica.address.endpoint());
        let unmeasured =
            (!self.unmeasured.is_empty()).then(|| format!("{} that cannot be measured", self.unmeasured.len()));
        reached.chain(self.reported.iter().map(|follower| follower.name.clone())).chain(unmeasured).collect()
    }

    pub fn caution(&self, primary: &Db) -> Option<String> {
        (!self.unmeasured.is_empty()).then(|| {
            format!(
                "{} has {} that this account cannot measure, so the run keeps to {} rows a second. \
                 Run {}, or name each with --watch-replica or `conn add --replica`. To not wait for it, pass {}",
                primary.server().name,
                counted(self.unmeasured.len() as u64, "replica"),
                count(CAUTIOUS_ROWS_PER_SECOND),
                primary.engine.grant_for_followers(),
                flags_to_ignore(&self.unmeasured)
            )
        })
    }

    fn add_untracked(&mut self, name: &str, role: Role, obstacle: Obstacle) {
        self.untracked.push(Untracked { name: name.to_owned(), role, obstacle });
    }
}

pub fn flags_to_ignore<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let flags = BTreeSet::from_iter(names).into_iter();
    Vec::from_iter(flags.map(|name| format!("--ignore-replica {}", shell_words::quote(name)))).join(" ")
}

/// On MySQL and MariaDB the primary shows at most its followers' hosts, so each is asked itself.
async fn find_by_visits(
    primary: &mut Db,
    search: &Search<'_>,
    mut followers: Vec<Follower>,
    remembered: Vec<Remembered>,
) -> (Found, Vec<Remembered>) {
    let place = |replica: &Remembered| (replica.name.clone(), replica.port.unwrap_or_default());
    let listed = BTreeSet::from_iter(followers.iter().flat_map(|one| one.addresses.clone()));
    let visits = visit(primary, search, listed.iter().cloned().chain(remembered.iter().map(place)).collect()).await;
    let host_of = |address: &Address| match address {
        Address::MySql(server) => (server.host.clone(), server.port),
        _ => Default::default(),
    };

    let standbys = followers.iter().filter(|one| one.role == Role::Standby).count();
    for (host, _) in visits.direct.iter().map(host_of) {
        // A host can have another name or address from there.
        let own = followers.iter().position(|one| search.is_same_host(&one.name, &host)).unwrap_or(0);
        followers.drain(own..followers.len().min(own + 1));
    }
    followers.retain(|one| !search.ignores_follower(one));
    for (host, _) in search.ignored_addresses() {
        followers.iter().position(|one| search.is_same_host(&one.name, host)).map(|own| followers.remove(own));
    }
    let mut found = Found { unmeasured: followers.iter().map(|one| one.name.clone()).collect(), ..Found::default() };
    // Nothing tells which of the rest are replicas, only whether any is.
    if standbys > visits.direct.len() {
        followers.iter().for_each(|one| found.add_untracked(&one.name, Role::Standby, Obstacle::Unseen));
    }

    let mut memory = Vec::new();
    for (replica, id) in visits.reached {
        let (name, port) = host_of(&replica.address);
        memory.push(Remembered { name, port: Some(port), id: id.to_string(), missed_since: None });
        found.reached.push(replica);
    }
    for replica in remembered {
        let (host, port) = place(&replica);
        let endpoint = neighbour(search.address, &place(&replica)).map(|one| one.endpoint()).unwrap_or_default();
        let is_listed = || listed.iter().any(|own| own.1 == port && search.is_same_host(&own.0, &host));
        if memory.iter().any(|own| own.id == replica.id) {
            continue;
        } else if visits.named_ids.iter().any(|id| id.to_string() == replica.id)
            || search.ignores_address(&place(&replica)) && is_listed()
        {
            memory.push(replica);
        } else if let Some(failure) = visits.failed.get(&endpoint) {
            found.add_untracked(&format!("{host}:{port}"), Role::Standby, Obstacle::Gone(failure.clone()));
            memory.extend(missed(&replica));
        }
    }
    (found, memory)
}

/// The standbys of the standbys that answer to the primary's account, or are named.
async fn cascaded(primary: &mut Db, search: &Search<'_>, followers: &[Follower]) -> Vec<Tracked> {
    let guesses = |followers: &[Follower]| {
        let standbys = followers.iter().filter(|one| one.role == Role::Standby);
        // One on its primary's own host has another port.
        let hosts = standbys.flat_map(|one| &one.addresses).filter(|(host, _)| !is_loopback(host));
        Vec::from_iter(hosts.filter_map(|host| neighbour(search.address, host)))
    };
    let mut next = Vec::from_iter(search.named.iter().copied().cloned().chain(guesses(followers)));
    let (mut tried, mut cascaded) = (BTreeSet::from([search.address.endpoint()]), Vec::<Tracked>::new());
    while !next.is_empty() {
        let relays = Vec::from_iter(next.drain(..).filter(|relay| tried.insert(relay.endpoint())));
        for (answer, relay) in join_all(relays.iter().map(try_connecting)).await.into_iter().zip(relays) {
            if let Ok(mut db) = answer
                && db.relation_to(primary).await.ok() == Some(Relation::Follows)
                && let Ok(mut fed) = db.engine.followers().await
            {
                fed.retain(|one| one.role == Role::Standby && !search.ignores_follower(one));
                next.extend(guesses(&fed));
                cascaded.extend(fed.into_iter().map(|follower| Tracked { follower, relay: Some(relay.clone()) }));
            }
        }
    }
    cascaded
}

/// On PostgreSQL each server reports on those that it feeds.
async fn find_by_reports(
    primary: &mut Db,
    search: &Search<'_>,
    all: Vec<Follower>,
    mut remembered: Vec<Remembered>,
) -> Result<(Found, Vec<Remembered>)> {
    let (waved_aside, followers): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| search.ignores_follower(one));
    let (reported, unmeasured): (Vec<_>, Vec<_>) = followers.iter().cloned().partition(|one| one.progress.is_some());
    let unmeasured = unmeasured.into_iter().skip(search.named.len()).map(|one| one.name).collect();
    let mut found = Found { reported, unmeasured, ..Found::default() };

    let cascaded = if search.is_receiver { cascaded(primary, search, &followers).await } else { Vec::new() };
    let direct = followers.into_iter().map(|follower| Tracked { follower, relay: None });
    let heirs = Vec::from_iter(direct.chain(cascaded).filter(|one| one.follower.role != Role::Other));
    let unseen = Vec::from_iter(heirs.iter().map(|one| &one.follower).filter(|one| one.stored.is_none()));
    if unseen.len() > search.named.len() {
        unseen.iter().for_each(|one| found.add_untracked(&one.name, one.role, Obstacle::Unseen));
    }
    for slot in primary.engine.vacant_slots().await?.iter().filter(|slot| !search.ignores_follower(slot)) {
        found.add_untracked(&slot.name, slot.role, Obstacle::VacantSlot);
    }

    // The primary's own slots are its memory, and dropping one says that its standby is gone.
    let note = |one: &Follower| {
        let id = one.name.split(" at ").next().unwrap_or_default().to_owned();
        Remembered { name: one.name.clone(), port: None, id, missed_since: None }
    };
    let present =
        waved_aside.iter().map(|one| (one, false)).chain(heirs.iter().map(|one| (&one.follower, one.relay.is_some())));
    let present = Vec::from_iter(present.map(|(one, is_relayed)| (note(one), is_relayed || one.slot.is_none())));
    let mut newcomers = Vec::new();
    for (own, _) in &present {
        match remembered.iter().position(|one| one.name == own.name) {
            Some(ordinal) => drop(remembered.swap_remove(ordinal)),
            None => newcomers.push(&own.id),
        }
    }
    for id in newcomers {
        remembered.iter().position(|one| one.id == *id).map(|ordinal| remembered.swap_remove(ordinal));
    }
    let mut memory = Vec::from_iter(present.into_iter().filter_map(|(own, is_kept)| is_kept.then_some(own)));
    for replica in remembered.iter().filter(|one| !search.ignores(&one.name)) {
        found.add_untracked(&replica.name, Role::Standby, Obstacle::Gone("is not seen to be connected".to_owned()));
        memory.extend(missed(replica));
    }
    found.tracked = heirs.into_iter().filter(|one| one.follower.stored.is_some()).collect();
    Ok((found, memory))
}

pub async fn find_replicas(home: &Home, primary: &mut Db, search: &Search<'_>) -> Result<Found> {
    let mut followers = primary.engine.followers().await?;
    followers.iter_mut().filter(|one| one.name.is_empty()).for_each(|one| one.name = search.name_of_unnamed());
    let identity = primary.server().identity.clone();
    let remembered = recall(home, &identity);
    let (found, memory) = match search.address {
        Address::MySql(_) => find_by_visits(primary, search, followers, remembered).await,
        _ => find_by_reports(primary, search, followers, remembered).await?,
    };
    Ok(Found { memory: Some((identity, memory)), ..found })
}
