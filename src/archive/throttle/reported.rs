//! Accounts for a PostgreSQL server's standbys and subscribers. Each server reports on those that it feeds.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::future::join_all;

use super::memory::{missed, name_of, pair_off};
use super::neighbours::{is_loopback, neighbour, try_connecting};
use super::search::Search;
use crate::db::{Db, Follower, Node, Relation, Role, Server};
use crate::work::{Found, Memory, Obstacle, Remembered, Roster, Tracked};

/// What the standbys that are named, or that answer to the primary's account, say themselves.
#[derive(Default)]
struct Answers {
    cascaded: Vec<Tracked>,
    rosters: Vec<Roster>,
    /// Each of these is one of which its primary may show the account nothing.
    named_without_slot: usize,
}

async fn ask_standbys(primary: &mut Db, search: &Search<'_>, followers: &[Follower]) -> Answers {
    let guesses = |followers: &[Follower]| {
        let standbys = followers.iter().filter(|one| one.role == Role::Standby);
        // One on its primary's own host has another port.
        let hosts = standbys.flat_map(|one| &one.addresses).filter(|(host, _)| !is_loopback(host));
        Vec::from_iter(hosts.filter_map(|host| neighbour(search.address, host)))
    };
    let mut next = Vec::from_iter(search.named.iter().copied().cloned().chain(guesses(followers)));
    let (mut tried, mut answers) = (BTreeSet::from([search.address.endpoint()]), Answers::default());
    let Node { host, port, .. } = primary.server().node.clone();
    let own_places = [Some(search.address.endpoint()), host.map(|host| format!("{host}:{port}"))];
    let (mut servers, mut maybe_cascaded, mut seen_cascaded) = (BTreeSet::new(), 0, 0);
    while !next.is_empty() {
        let relays = Vec::from_iter(next.drain(..).filter(|relay| tried.insert(relay.endpoint())));
        for (answer, relay) in join_all(relays.iter().map(try_connecting)).await.into_iter().zip(relays) {
            if let Ok(mut db) = answer
                && db.relation_to(primary).await.ok() == Some(Relation::Follows)
                && let (Ok(mut fed), Ok(lineage)) = (db.engine.followers().await, db.engine.lineage().await)
                && servers.insert(db.server().started.clone())
            {
                let has_slot = lineage.channels.iter().any(|channel| channel.has_slot);
                let is_direct = lineage.channels.iter().any(|own| own_places.contains(&Some(own.endpoint.clone())));
                if !has_slot && search.named.contains(&&relay) {
                    answers.named_without_slot += 1;
                    maybe_cascaded += usize::from(!is_direct);
                }
                seen_cascaded += fed.iter().filter(|one| one.slot.is_none() && one.stored.is_some()).count();
                answers.rosters.push(Roster::of(Some(&relay), &fed));
                fed.retain(|one| one.role == Role::Standby && !search.ignores_follower(one));
                next.extend(guesses(&fed));
                let tracked = fed.into_iter().map(|follower| Tracked { follower, relay: Some(relay.clone()) });
                answers.cascaded.extend(tracked);
            }
        }
    }
    // One that its relay shows cannot also stand for one that is not seen.
    answers.named_without_slot -= maybe_cascaded.min(seen_cascaded);
    answers
}

/// Those in `memory` that are neither `primary` now nor among its `present` standbys.
fn absent(primary: &Server, present: &[Remembered], memory: Memory) -> Vec<Remembered> {
    let (mut present, mut replicas) = (Vec::from_iter(present), memory.replicas);
    if memory.primary == name_of(primary) {
        pair_off(&mut present, &mut replicas, |old, new| old.slot.is_some() && old.slot == new.slot);
        pair_off(&mut present, &mut replicas, |old, new| old.name == new.name && old.slot == new.slot);
        // It has another address or slot now.
        pair_off(&mut present, &mut replicas, |old, new| old.id == new.id);
        return replicas;
    }
    // After a failover the slots have stayed behind, and a newcomer is rather the old primary.
    replicas.iter_mut().for_each(|one| one.slot = None);
    pair_off(&mut present, &mut replicas, |old, new| old.name == new.name);
    let node = &primary.node;
    let has_own_name = !node.name.is_empty() && node.name != memory.node.name;
    let own_host = node.host.as_deref().filter(|host| !is_loopback(host));
    let may_be_here = |one: &Remembered| {
        one.name.split_once(" at ").zip(own_host).map_or(!has_own_name, |((_, host), own)| host == own)
    };
    let is_back = node.host.is_some() && *node == memory.node;
    let promoted =
        replicas.iter().position(|one| one.id == node.name).or_else(|| replicas.iter().position(may_be_here));
    promoted.filter(|_| !is_back).map(|own| replicas.remove(own));
    replicas
}

/// With what to remember.
pub async fn find(
    primary: &mut Db,
    search: &Search<'_>,
    all: Vec<Follower>,
    memory: Memory,
) -> Result<(Found, Vec<Remembered>)> {
    let (waved_aside, followers): (Vec<_>, Vec<_>) = all.into_iter().partition(|one| search.ignores_follower(one));
    let (reported, unmeasured): (Vec<_>, Vec<_>) = followers.iter().cloned().partition(|one| one.progress.is_some());
    let unmeasured = unmeasured.into_iter().skip(search.named.len()).map(|one| one.name).collect();
    let mut found = Found { reported, unmeasured, ..Found::default() };

    let answers = if search.is_receiver { ask_standbys(primary, search, &followers).await } else { Answers::default() };
    found.rosters = answers.rosters;
    let direct = followers.into_iter().map(|follower| Tracked { follower, relay: None });
    let heirs = Vec::from_iter(direct.chain(answers.cascaded).filter(|one| one.follower.role != Role::Other));
    let unseen = Vec::from_iter(heirs.iter().map(|one| &one.follower).filter(|one| one.stored.is_none()));
    if unseen.len() > answers.named_without_slot {
        unseen.iter().for_each(|one| found.add_untracked(&one.name, one.role, Obstacle::Unseen));
    }
    let vacant = primary.engine.vacant_slots().await?;
    for slot in vacant.iter().filter(|slot| !search.ignores_follower(slot)) {
        found.add_untracked(&slot.name, slot.role, Obstacle::VacantSlot);
    }

    let note = |(one, is_direct): (&Follower, bool)| Remembered {
        name: one.name.clone(),
        port: None,
        id: one.name.split(" at ").next().unwrap_or_default().to_owned(),
        slot: one.slot.clone().filter(|_| is_direct),
        identity: None,
        missed_since: None,
    };
    let present =
        waved_aside.iter().map(|one| (one, true)).chain(heirs.iter().map(|one| (&one.follower, one.relay.is_none())));
    let mut kept = Vec::from_iter(present.filter(|(one, _)| one.role == Role::Standby).map(note));
    for replica in absent(primary.server(), &kept, memory) {
        if replica.slot.is_some() {
            // The slot speaks for it, and dropping that says that it is gone.
            kept.extend(vacant.iter().any(|one| one.slot == replica.slot).then_some(replica));
        } else if !search.gives_up(&replica.name) {
            if !search.ignores(&replica.name) {
                let obstacle = Obstacle::Gone("is not seen to be connected".to_owned());
                found.add_untracked(&replica.name, Role::Standby, obstacle);
            }
            kept.extend(missed(&replica));
        }
    }
    found.tracked = heirs.into_iter().filter(|one| one.follower.stored.is_some()).collect();
    Ok((found, kept))
}
