//! Tells one home, and one run, from another.

use anyhow::Result;

use super::Journal;
use crate::archive::Request;
use crate::db::{Db, Marker, TableName};
use crate::model::fingerprint;
use crate::store::{Home, NewPin, Store, host_name, until_free};
use crate::work::Work;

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

/// Pins the tables of the named journals to this host.
pub async fn pin(work: &Work, request: &Request, journals: Vec<String>) -> Result<()> {
    let new = |name: &String| NewPin {
        journal: fingerprint(name),
        label: request.pin_label(),
        run: work.run,
        shard: work.shard.clone(),
    };
    let pins = Vec::from_iter(journals.iter().map(new));
    until_free(|| work.store.pin(&pins, work.takeover)).await
}

/// Those of a home that joins a shared store with unfinished work.
pub fn pins_of(home: &Home) -> Result<Vec<NewPin>> {
    let mut pins = Vec::new();
    for journal in Journal::all(home) {
        let Journal { path, header, entries, .. } = journal?;
        let label = header.tables.first().map(|pair| pair.production.to_string()).unwrap_or_default();
        let journal = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        pins.extend(entries.into_values().next().map(|entry| NewPin {
            journal,
            label,
            run: entry.run,
            shard: entry.shard,
        }));
    }
    for note in home.asides() {
        let name = fingerprint(&format!("{}\n{}", note.server_identity, note.table));
        pins.push(NewPin { journal: fingerprint(&name), label: note.table, run: note.run, shard: None });
    }
    Ok(pins)
}
