//! Notices a dest that has lost its notes with its rows, so that its checksums have nothing against it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::former_places::entries_due_at;
use crate::db::{Db, Slot, TableName};
use crate::model::{Address, LedgerAction, LedgerEntry, counted};
use crate::store::Store;

/// Tells of the rows that this home has archived to `name` since the last accepted check, and that the dest has no entry for.
pub async fn forgotten_run(store: &Store, address: &Address, db: &mut Db, name: &TableName) -> Result<Option<String>> {
    let own = store.ledger().await?;
    // An entry is pending until it stands beside the archive, so that is asked last.
    let mut known = BTreeSet::from_iter(store.home.pending()?.into_iter().flat_map(|(_, all)| all).map(|own| own.id));
    let mut beside: Vec<LedgerEntry> = Vec::new();
    if db.has_notes_beside(name).await? {
        beside = db.notes_under(&Slot::in_ledger(name, None)).await?;
    }
    let (mut own, here) = (entries_due_at(address, own, &beside), Some(address.location()));
    own.retain(|entry| entry.archive_table == Some(name.to_string()));
    own.drain(..own.iter().rposition(|entry| entry.baseline.is_some() && entry.dest_at == here).unwrap_or(0));
    known.extend(beside.into_iter().map(|entry| entry.id));
    own.retain(|entry| entry.action == LedgerAction::Archive && entry.rows > 0 && !known.contains(&entry.id));
    Ok(own.last().map(|last| {
        format!(
            "{name} has no record of {} that this home archived up to {}: its database was dropped or set back, or \
             copied before that, or _stowdeck_movers was emptied",
            counted(own.iter().map(|entry| entry.rows).sum(), "row"),
            last.at
        )
    }))
}
