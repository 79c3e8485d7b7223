//! Tells one home, and one run, from another.

use anyhow::Result;

use super::Journal;
use crate::db::{Db, Marker, TableName};
use crate::model::fingerprint;
use crate::store::{Home, Store, host_name};

/// Text that no other process, and no other call, produces.
pub fn unique_text() -> String {
    let salt = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
    fingerprint(&format!("{} {} {:?} {:?}", host_name(), std::process::id(), std::time::SystemTime::now(), salt))
}

pub fn home_name(home: &Home) -> String {
    format!("{}:{}", host_name(), home.root.display())
}

/// Only the very home that set a marker can tell. A copy of it has the same id, and not the live run's lock.
fn is_over(store: &Store, marker: &Marker) -> bool {
    marker.home_id == store.id.to_string()
        && marker.home == home_name(&store.home)
        && !Journal::is_in_use(&store.home, &marker.journal)
}

/// The marker of a run that is writing to the archive table `name`, or was interrupted there.
pub async fn unfinished_writer(store: &Store, db: &mut Db, name: &TableName) -> Result<Option<Marker>> {
    if db.engine.describe(&Marker::table_beside(name)).await?.is_none() {
        return Ok(None);
    }
    Ok(db.markers_on(name).await?.into_iter().find(|marker| !is_over(store, marker)))
}
