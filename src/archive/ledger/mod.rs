//! Puts the ledger's entries into the store and beside their archive, and reads them back from there.

mod tally;

use std::time::Duration;

use anyhow::Result;
use tokio::time::timeout;

use super::journal::unique_text;
use crate::db::{Db, Options, Slot, TableName};
use crate::files::{LEDGER, Storage};
use crate::model::{Address, LedgerAction, LedgerEntry, Moment};
use crate::store::{Store, if_present, is_locked};

pub use tally::{LONGEST_FILTER, Tallies};

/// The entries wait in the home for the next run, so none need hang on a server that has gone.
const PUBLISH_DEADLINE: Duration = Duration::from_secs(5);

/// With its id, time and person.
pub fn new_entry(action: LedgerAction) -> LedgerEntry {
    LedgerEntry { id: unique_text(), at: Moment::now(), who: Store::operator(), action, ..LedgerEntry::default() }
}

async fn open(address: &Address) -> Result<Db> {
    Ok(Db::connect(address, &Options { label: "ledger".to_owned(), ..Options::default() }).await?)
}

async fn put_beside(address: &Address, entries: &[LedgerEntry]) -> Result<()> {
    if address.is_files() {
        let storage = Storage::at(address, PUBLISH_DEADLINE)?;
        for entry in entries {
            storage.put_record(&format!("{LEDGER}/{}.json", entry.id), entry).await?;
        }
        return Ok(());
    }
    let mut db = open(address).await?;
    db.begin().await?;
    for entry in entries {
        if let Some(name) = entry.archive_table.as_ref().and_then(|name| TableName::parse(name, None)) {
            db.engine.use_database(&name.database).await?;
            db.put_note(&Slot::in_ledger(&name, Some(&entry.id)), entry).await?;
        }
    }
    Ok(db.commit().await?)
}

/// Publishes the pending entries that no run is still adding to, and those that `is_own`. An entry of another dest than
/// `dest` reaches only the store for now.
pub async fn publish(store: &Store, dest: Option<&Address>, is_own: impl Fn(&LedgerEntry) -> bool) -> Result<()> {
    for (path, mut entries) in store.home.pending()? {
        let is_over = |entry: &LedgerEntry| entry.run.is_none_or(|run| !is_locked(&store.home.run(run).lock_path()));
        if !entries.iter().any(|entry| is_own(entry) || is_over(entry)) {
            continue;
        }
        let dest_at = entries[0].dest_at.clone();
        entries.retain(|entry| {
            entry.rows > 0
                || matches!(
                    entry.action,
                    LedgerAction::Verify | LedgerAction::PlaceLegalHold | LedgerAction::LiftLegalHold
                )
        });
        store.impatient().add_to_ledger(&entries).await?;
        match dest.filter(|dest| Some(dest.location()) == dest_at) {
            Some(dest) => timeout(PUBLISH_DEADLINE, put_beside(dest, &entries)).await??,
            None if dest_at.is_some() => continue,
            None => {}
        }
        if_present(std::fs::remove_file(path))?;
    }
    Ok(())
}

/// Shows other homes how long a run's rows are to be kept, in case it is killed and taken over. Its end replaces the
/// entries. False while they have no rows.
pub async fn publish_early(dest: &Address, mut entries: Vec<LedgerEntry>) -> bool {
    entries.retain(|entry| entry.rows > 0);
    if entries.is_empty() {
        return false;
    }
    let _ = timeout(PUBLISH_DEADLINE, put_beside(dest, &entries)).await;
    true
}

/// For work that is no move. What cannot be published now waits in the home.
pub async fn record(store: &Store, dest: &Address, entries: &[LedgerEntry]) -> Result<()> {
    store.home.save_pending(entries)?;
    let _ = publish(store, Some(dest), |own| entries.iter().any(|entry| entry.id == own.id)).await;
    Ok(())
}

/// What every home has recorded beside the archives in one folder, or in the database of `beside`. Oldest first.
pub async fn read_beside(address: &Address, beside: &TableName) -> Result<Vec<LedgerEntry>> {
    let mut entries: Vec<LedgerEntry> = Vec::new();
    if address.is_files() {
        let storage = Storage::at(address, Options::default().deadline)?;
        for name in storage.list(LEDGER).await?.iter().filter(|name| name.ends_with(".json")) {
            entries.extend(storage.record(name).await?);
        }
    } else {
        let mut db = open(address).await?;
        if db.has_notes_beside(beside).await? {
            entries = db.notes_under(&Slot::in_ledger(beside, None)).await?;
        }
    }
    entries.sort_by_key(|entry| entry.at);
    Ok(entries)
}
