//! The replicas that a run has met. It forgets none when it plans again, as after a reconnect or for another step.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use crate::db::Follower;
use crate::model::Address;

#[derive(Debug, Clone)]
pub struct Replica {
    pub address: Address,
    /// It could take its primary's place.
    pub is_standby: bool,
    /// The replicas through which it follows, from the primary's own down.
    pub relays: Vec<Address>,
}

#[derive(Debug, Clone, Default)]
pub struct Found {
    /// Those that answer to the primary's own account.
    pub reached: Vec<Replica>,
    /// Those on which the primary itself reports.
    pub reported: Vec<Follower>,
    /// How many more there are.
    pub unmeasured: usize,
}

/// A replica that must have each batch before it is deleted.
#[derive(Debug, Clone)]
pub struct Standby {
    pub address: Address,
    /// A filter can leave out the table of markers, as one for names that start with an underscore does.
    pub gets_stamps: bool,
}

impl Found {
    /// Adds those that were found `earlier`, and are down or have yet to connect again.
    fn keep(&mut self, earlier: &Self) {
        let is_missing = |replica: &&Replica| self.reached.iter().all(|own| own.address != replica.address);
        self.reached.extend(Vec::from_iter(earlier.reached.iter().filter(is_missing).cloned()));
        // Several can have one name.
        let mut names = Vec::from_iter(self.reported.iter().map(|own| own.name.clone()));
        for follower in &earlier.reported {
            match names.iter().position(|name| *name == follower.name) {
                Some(ordinal) => drop(names.swap_remove(ordinal)),
                None => self.reported.push(follower.clone()),
            }
        }
        self.unmeasured = self.unmeasured.max(earlier.unmeasured);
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
        let earlier = by_search.entry(search).or_default();
        found.keep(earlier);
        earlier.clone_from(&found);
        found
    }

    pub fn add_standby(&self, standby: Standby) {
        self.standbys.lock().unwrap_or_else(PoisonError::into_inner).insert(standby.address.endpoint(), standby);
    }

    pub fn standby_at(&self, address: &Address) -> Option<Standby> {
        self.standbys.lock().unwrap_or_else(PoisonError::into_inner).get(&address.endpoint()).cloned()
    }
}
