//! Tells one home, and one run, from another.

use super::Journal;
use crate::db::Marker;
use crate::model::fingerprint;
use crate::store::{Home, Store, host_name};

/// Text that no other process, and no other call, produces.
pub fn unique_text() -> String {
    fingerprint(&format!(
        "{} {} {:?} {:?}",
        host_name(),
        std::process::id(),
        std::time::SystemTime::now(),
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
    ))
}

pub fn home_name(home: &Home) -> String {
    format!("{}:{}", host_name(), home.root.display())
}

/// Only the very home that set a marker can tell. A copy of it has the same id, and not the live run's lock.
pub fn is_over(store: &Store, marker: &Marker) -> bool {
    marker.home_id == store.id.to_string()
        && marker.home == home_name(&store.home)
        && !Journal::is_in_use(&store.home, &marker.journal)
}
