//! Counts this process's statements on a server, to tell them from those of others.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

#[derive(Default)]
pub struct OwnStatements(Arc<AtomicU64>);

impl OwnStatements {
    /// All connections to one server share a count.
    pub fn on(identity: &str) -> Self {
        static BY_SERVER: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());
        let mut by_server = BY_SERVER.lock().unwrap_or_else(PoisonError::into_inner);
        Self(by_server.entry(identity.to_owned()).or_default().clone())
    }

    pub fn add_one(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    pub fn count(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}
