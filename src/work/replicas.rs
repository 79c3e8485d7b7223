//! The replicas that a run has met. It forgets none when it plans again, as after a reconnect or for another step.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

use crate::db::{Follower, Node, Role};
use crate::model::{Address, Moment};

#[derive(Debug, Clone)]
pub struct Replica {
    pub address: Address,
    /// It could take its primary's place.
    pub is_standby: bool,
    /// The replicas through which it follows, from the primary's own down.
    pub relays: Vec<Address>,
}

/// A follower of which its primary, or the standby that feeds it, tells how far it has stored the log.
#[derive(Debug, Clone)]
pub struct Tracked {
    pub follower: Follower,
    pub relay: Option<Address>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Obstacle {
    /// It is connected, and the account can neither reach it nor see how far it is.
    Unseen,
    /// It is connected, and this tells why the account did not get in where it should answer.
    Closed(String),
    /// An earlier run met it. This tells how it is now.
    Gone(String),
    VacantSlot,
    /// No run has met it, and nothing is connected, though this setting expects it.
    Expected(&'static str),
}

/// A replica that could take over, and that cannot be waited for.
#[derive(Debug, Clone)]
pub struct Untracked {
    /// As `ignore_replica` takes it.
    pub name: String,
    pub role: Role,
    pub obstacle: Obstacle,
}

/// Those that one server feeds, and that could take over.
#[derive(Debug, Clone)]
pub struct Roster {
    /// `None` for the primary.
    pub relay: Option<Address>,
    pub heirs: Vec<String>,
}

impl Roster {
    pub fn of(relay: Option<&Address>, followers: &[Follower]) -> Self {
        Self { relay: relay.cloned(), heirs: Follower::heirs(followers) }
    }

    /// Returns whether any of `heirs` was new to it.
    pub fn add(&mut self, heirs: &[String]) -> bool {
        let known = self.heirs.len();
        keep_by(&mut self.heirs, heirs, String::clone);
        self.heirs.len() > known
    }
}

/// What the home keeps of a replica, which no longer shows on its primary once it has stopped.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Remembered {
    /// Its host, or with no port, what its primary calls it.
    pub name: String,
    pub port: Option<u16>,
    /// What it keeps when its address changes.
    pub id: String,
    /// On the primary itself.
    pub slot: Option<String>,
    /// On MySQL and MariaDB, what its own replicas are remembered under once it is promoted.
    pub identity: Option<String>,
    pub missed_since: Option<Moment>,
}

/// What the home knows of one primary.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Memory {
    pub primary: String,
    pub node: Node,
    pub replicas: Vec<Remembered>,
    /// A shared store has had it, so that store's own is the same or later.
    #[serde(default)]
    pub is_shared: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Found {
    /// Those that answer to the primary's own account.
    pub reached: Vec<Replica>,
    /// Those on which the primary itself reports.
    pub reported: Vec<Follower>,
    /// The names of the others, as `ignore_replica` takes them.
    pub unmeasured: Vec<String>,
    pub tracked: Vec<Tracked>,
    pub untracked: Vec<Untracked>,
    pub memory: Option<Memory>,
    /// Where a move must notice a newcomer: one for the primary, and one for each relay.
    pub rosters: Vec<Roster>,
    /// It has subscribers, which matter once a publication has the move's tables.
    pub has_idle_subscribers: bool,
}

/// A replica that must have each batch before it is deleted.
#[derive(Debug, Clone)]
pub struct Standby {
    pub address: Address,
    /// A filter can leave out the table of markers, as one for names that start with an underscore does.
    pub gets_stamps: bool,
    /// The ordinals of the move's tables that never reach it.
    pub left_out: Vec<usize>,
}

/// Adds those of `earlier` that `own` lacks. Several can have one name.
fn keep_by<T: Clone, N: PartialEq>(own: &mut Vec<T>, earlier: &[T], name: impl Fn(&T) -> N) {
    let mut names = Vec::from_iter(own.iter().map(&name));
    for one in earlier {
        match names.iter().position(|other| *other == name(one)) {
            Some(ordinal) => drop(names.swap_remove(ordinal)),
            None => own.push(one.clone()),
        }
    }
}

/// What a move's plan has found.
#[derive(Default)]
pub struct BothSides {
    pub of_production: Found,
    pub of_dest: Found,
    /// The receiving side's replicas that must have each batch, besides those named for that and those it reports on.
    pub standbys: Vec<Standby>,
}

impl Found {
    pub fn add_untracked(&mut self, name: &str, role: Role, obstacle: Obstacle) {
        self.untracked.push(Untracked { name: name.to_owned(), role, obstacle });
    }

    /// Adds those that were found `earlier`, and are down or have yet to connect again. They are waited for.
    fn keep(&mut self, earlier: &Self) {
        keep_by(&mut self.reached, &earlier.reached, |replica| replica.address.clone());
        keep_by(&mut self.reported, &earlier.reported, |follower| follower.name.clone());
        keep_by(&mut self.tracked, &earlier.tracked, |one| (one.follower.key().to_owned(), one.relay.clone()));
        keep_by(&mut self.unmeasured, &earlier.unmeasured, String::clone);
        let (mut rosters, mut has_newcomer) = (earlier.rosters.clone(), false);
        for own in self.rosters.drain(..) {
            match rosters.iter_mut().find(|other| other.relay == own.relay) {
                Some(other) => has_newcomer |= other.add(&own.heirs),
                None => rosters.push(own),
            }
        }
        self.rosters = rosters;
        self.untracked.retain(|own| match own.obstacle {
            Obstacle::Unseen | Obstacle::Closed(_) if has_newcomer => true,
            _ => earlier.untracked.iter().any(|other| other.name == own.name),
        });
    }
}

#[derive(Clone, Default)]
pub struct KnownReplicas {
    by_search: Arc<Mutex<HashMap<Vec<String>, Found>>>,
    standbys: Arc<Mutex<HashMap<String, Standby>>>,
}

impl KnownReplicas {
    /// With all that the same `search` has found before.
    pub fn complete(&self, search: Vec<String>, mut found: Found) -> Found {
        let mut by_search = self.by_search.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(earlier) = by_search.get(&search) {
            found.keep(earlier);
        }
        by_search.insert(search, found.clone());
        found
    }

    pub fn add_standby(&self, standby: Standby) {
        self.standbys.lock().unwrap_or_else(PoisonError::into_inner).insert(standby.address.endpoint(), standby);
    }

    pub fn standby_at(&self, address: &Address) -> Option<Standby> {
        self.standbys.lock().unwrap_or_else(PoisonError::into_inner).get(&address.endpoint()).cloned()
    }
}
