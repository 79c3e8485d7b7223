//! What a home has recorded of an archive at a place that its runs have left.

use std::collections::BTreeSet;

use anyhow::Result;

use super::file_records::Records;
use crate::archive::ledger;
use crate::db::{Options, TableName};
use crate::files::Storage;
use crate::model::{Address, LedgerAction, LedgerEntry, refuse};
use crate::store::Store;

/// Those of the home's entries that `address` should have beside its archives. A copy shows where it came from by the
/// entries that came with it. It answers for all that was done there once it has taken that place's name or its runs,
/// which a backup never does.
pub fn entries_due_at(address: &Address, mut own: Vec<LedgerEntry>, beside: &[LedgerEntry]) -> Vec<LedgerEntry> {
    let (here, name) = (Some(address.location()), Some(LedgerEntry::target(address)));
    let copied = BTreeSet::from_iter(beside.iter().map(|entry| &entry.id));
    let places = own.iter().filter(|entry| copied.contains(&entry.id)).map(|entry| entry.dest_at.clone());
    let places = BTreeSet::from_iter(places);
    let first_run = own.iter().find(|entry| entry.dest_at == here && entry.action == LedgerAction::Archive);
    let first_run = first_run.map(|entry| entry.at);
    own.retain(|entry| {
        entry.dest_at == here || places.contains(&entry.dest_at) && (entry.dest == name || Some(entry.at) < first_run)
    });
    // A check from its time as a backup asked for none of that.
    let inherited = Vec::from_iter(own.iter().filter(|entry| entry.dest_at != here).map(|entry| entry.dest.clone()));
    let is_of_backup = |entry: &LedgerEntry| {
        entry.action == LedgerAction::Verify && Some(entry.at) < first_run && !inherited.contains(&entry.dest)
    };
    own.retain(|entry| inherited.is_empty() || !is_of_backup(entry));
    own
}

/// Whether a run is at work on the table's files, or has left rows in their staging folder.
pub async fn has_staged_rows(address: &Address, table: &str) -> Result<bool> {
    Ok(!Records::find(&Storage::at(address, Options::default().deadline)?, Some(table)).await?.busy.is_empty())
}

/// Refuses if this home has placed a legal hold of which the dest knows nothing, as a copy or a replica from before it.
pub async fn refuse_if_hold_is_left_behind(store: &Store, address: &Address, table: Option<&str>) -> Result<()> {
    let is_about_hold =
        |entry: &&LedgerEntry| [LedgerAction::PlaceLegalHold, LedgerAction::LiftLegalHold].contains(&entry.action);
    let own = store.ledger().await?;
    if !own.iter().any(|entry| is_about_hold(&entry)) {
        return Ok(());
    }
    let name = table.and_then(|table| TableName::parse(table, address.database().or(Some("")))).unwrap_or_default();
    // An entry is pending until it stands beside the archive, so that is asked last.
    let mut known = Vec::from_iter(store.home.pending()?.into_iter().flat_map(|(_, entries)| entries));
    let beside = ledger::read_beside(address, &name).await?;
    let due = entries_due_at(address, own, &beside);
    known.extend(beside.iter().cloned());
    known.extend(due.iter().filter(|entry| entry.action == LedgerAction::LiftLegalHold).cloned());
    // A database may have got another name with the copy.
    let held = |entry: &LedgerEntry| TableName::parse(entry.archive_table.as_deref()?, None);
    let bare = |entry: &LedgerEntry| held(entry).map(|name| name.table);
    let is_beside = |hold: &LedgerEntry| {
        address.is_files()
            || held(hold).is_some_and(|held| held.database == name.database)
            || beside.iter().any(|entry| entry.archive_table == hold.archive_table)
    };
    for hold in due.iter().filter(|entry| entry.action == LedgerAction::PlaceLegalHold && is_beside(entry)) {
        if !known.iter().filter(is_about_hold).any(|entry| entry.at >= hold.at && bare(entry) == bare(hold)) {
            refuse!(
                "{} has no record of the legal hold that {} placed on {}: {}. Place it there, and lift it if it has ended",
                address.name(),
                hold.who,
                hold.archive_table.as_deref().unwrap_or_default(),
                hold.remark.as_deref().unwrap_or_default()
            );
        }
    }
    Ok(())
}
