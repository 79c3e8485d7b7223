//! Accounts for a MySQL or MariaDB server's replicas. It shows at most where they are, so each is asked itself.

use std::collections::BTreeSet;

use super::memory::{missed, name_of};
use super::neighbours::{HostAndPort, neighbour};
use super::search::Search;
use super::unentered;
use super::visits::{Met, visit};
use crate::db::{Db, Follower, Registration, Role};
use crate::model::Address;
use crate::work::{Found, Memory, Obstacle, Remembered};

fn place_of(address: &Address) -> HostAndPort {
    match address {
        Address::MySql(server) => (server.host.clone(), server.port),
        _ => HostAndPort::default(),
    }
}

/// The followers that are yet to be accounted for.
struct Roll<'a> {
    search: &'a Search<'a>,
    followers: Vec<Follower>,
}

impl Roll<'_> {
    fn has_guessed_name(follower: &Follower) -> bool {
        follower.registration.is_none_or(|own| !own.has_host)
    }

    /// Gives the follower at `own` another's name, where both names are guesses.
    fn swap_name(&mut self, own: usize, is_other: impl Fn(&Follower) -> bool) {
        let other = self.followers.iter().position(|one| Self::has_guessed_name(one) && is_other(one));
        if let Some(other) = other.filter(|_| Self::has_guessed_name(&self.followers[own])) {
            let name = self.followers[own].name.clone();
            self.followers[own].name = std::mem::replace(&mut self.followers[other].name, name);
        }
    }

    /// Takes out the replica on `host`: by its registration, or where those are hidden, by `is_likely`.
    fn strike(
        &mut self,
        host: &str,
        is_its: impl Fn(&Follower, Registration) -> bool,
        is_likely: impl Fn(&Follower) -> bool,
    ) {
        let search = self.search;
        let is_there = |one: &Follower| search.is_same_host(&one.name, host);
        let is_it = |one: &Follower| match one.registration {
            Some(registration) => is_its(one, registration),
            None => one.role == Role::Standby && is_likely(one),
        };
        let own = self.followers.iter().position(|one| is_it(one) && is_there(one));
        if let Some(own) = own.or_else(|| self.followers.iter().position(is_it)) {
            self.swap_name(own, is_there);
            self.followers.remove(own);
        }
    }

    fn strike_met(&mut self, met: &Met) {
        let (host, port) = place_of(&met.address);
        let is_its =
            |_: &Follower, own: Registration| own.server_id == met.server_id || met.server_id == 0 && own.port == port;
        // A host can have another name or address from there.
        self.strike(&host, is_its, |_| true);
    }

    fn strike_ignored(&mut self) {
        let search = self.search;
        for (host, port) in search.ignored_addresses() {
            let is_listed =
                |one: &Follower| one.addresses.iter().any(|own| own.1 == port && search.is_same_host(&own.0, host));
            let is_there = |one: &Follower| search.is_same_host(&one.name, host);
            let is_its = |one: &Follower, own: Registration| {
                own.port == port && (is_there(one) || !own.has_host && is_listed(one))
            };
            self.strike(host, is_its, |one| is_there(one) && is_listed(one));
        }
        // Where it is a guess which hosts are replicas, one that is ignored is taken for none.
        for own in 0..self.followers.len() {
            if self.followers[own].role == Role::Standby && search.ignores_follower(&self.followers[own]) {
                self.swap_name(own, |one| one.role == Role::Other && !search.ignores_follower(one));
            }
        }
        self.followers.retain(|one| !search.ignores_follower(one));
    }
}

/// With what to remember.
pub async fn find(
    primary: &mut Db,
    search: &Search<'_>,
    followers: Vec<Follower>,
    mut memory: Memory,
) -> (Found, Vec<Remembered>) {
    let is_inherited = memory.primary != name_of(primary.server());
    memory.replicas.retain(|one| one.identity.as_ref() != Some(&primary.server().identity));
    let mut earlier_unentered = Vec::from_iter(memory.replicas.extract_if(.., |one| one.port.is_none()));
    // This server may be one of them.
    earlier_unentered.retain(|_| !is_inherited);
    let place = |replica: &Remembered| (replica.name.clone(), replica.port.unwrap_or_default());
    let listed = BTreeSet::from_iter(followers.iter().flat_map(|one| one.addresses.clone()));
    let visits =
        visit(primary, search, listed.iter().cloned().chain(memory.replicas.iter().map(place)).collect()).await;
    let failure_at = |place: &HostAndPort| visits.failed.get(&neighbour(search.address, place)?.endpoint());
    let (mut found, mut roll) = (Found::default(), Roll { search, followers: followers.clone() });
    visits.direct.iter().for_each(|met| roll.strike_met(met));
    for met in &visits.standalone {
        let was_replica = memory.replicas.iter().any(|one| one.identity.as_ref() == Some(&met.identity));
        roll.strike(&place_of(&met.address).0, |_, own| own.server_id == met.server_id, |_| was_replica);
    }
    // One that was rebuilt is listed under its old server id too, until a write to that fails. Under any other id it
    // may be a neighbour that reports the same port.
    for (host, port) in visits.direct.iter().map(|met| place_of(&met.address)) {
        for former in
            memory.replicas.iter().filter(|one| one.port == Some(port) && search.is_same_host(&one.name, &host))
        {
            roll.strike(&host, |_, own| own.server_id.to_string() == former.id, |_| false);
        }
    }

    let note = |met: &Met| {
        let ((name, port), id) = (place_of(&met.address), met.server_id.to_string());
        Remembered { name, port: Some(port), id, slot: None, identity: Some(met.identity.clone()), missed_since: None }
    };
    let mut kept = Vec::from_iter(visits.replicas.iter().map(note));
    for replica in memory.replicas {
        let (host, port) = place(&replica);
        let name = format!("{host}:{port}");
        if kept.iter().any(|own| own.id == replica.id) {
            continue;
        }
        if search.ignores_address(&place(&replica)) {
            let is_listed = listed.iter().any(|own| own.1 == port && search.is_same_host(&own.0, &host));
            kept.extend(if is_listed { Some(replica) } else { missed(&replica).filter(|_| !search.gives_up(&name)) });
        // A sibling that is up and follows another has stayed with the old primary.
        } else if let Some(failure) = failure_at(&place(&replica)).filter(|own| !is_inherited || !own.has_answered) {
            let is_there = |one: &Follower| search.is_same_host(&one.name, &host);
            roll.strike(&host, |_, own| own.server_id.to_string() == replica.id, is_there);
            if !search.gives_up(&name) {
                found.add_untracked(&name, Role::Standby, Obstacle::Gone(failure.cause.clone()));
                kept.extend(missed(&replica));
            }
        }
    }

    let is_unmet = |one: &&Follower| one.registration.is_some_and(|own| !visits.server_ids.contains(&own.server_id));
    let is_remembered = |one: &Follower| {
        one.registration.is_some_and(|own| kept.iter().any(|replica| replica.id == own.server_id.to_string()))
    };
    let unmet = Vec::from_iter(visits.relayed.iter().filter(is_unmet).filter(|one| !is_remembered(one)).cloned());
    let present = Vec::from_iter(followers.iter().chain(&visits.relayed).map(|one| unentered::note(search, one)));
    kept.extend(unentered::miss(search, earlier_unentered, &present, &mut found));
    kept.extend(unentered::notes(search, &[&roll.followers[..], &unmet].concat(), &followers));
    roll.followers.extend(unmet.into_iter().filter(|_| search.is_receiver));
    roll.strike_ignored();
    for follower in &roll.followers {
        let port = follower.registration.map(|own| own.port).filter(|_| follower.name != search.name_of_unnamed());
        let name = port.map_or(follower.name.clone(), |port| format!("{}:{port}", follower.name));
        if follower.role == Role::Standby {
            let failure = port.and_then(|port| failure_at(&(follower.name.clone(), port)));
            found.add_untracked(
                &name,
                Role::Standby,
                failure.map_or(Obstacle::Unseen, |own| Obstacle::Closed(own.cause.clone())),
            );
        }
        found.unmeasured.push(name);
    }
    (Found { reached: visits.reached, rosters: visits.rosters, ..found }, kept)
}
