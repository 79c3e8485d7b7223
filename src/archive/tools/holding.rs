//! Places and lifts a legal hold.

use anyhow::Result;

use super::bundles::Bundles;
use super::tables::{self, connect, entry_on};
use super::verify::entry_for;
use crate::archive::known_holds::LegalHold;
use crate::archive::ledger;
use crate::db::{Options, Table, TableName};
use crate::files::{Storage, legal_hold_of};
use crate::model::{Address, LedgerAction, Moment, refuse};
use crate::store::Store;

/// What is to stand in the place of `old`. A second case must not replace the first, and then end it.
fn next_hold(table: &TableName, old: Option<LegalHold>, reason: Option<&str>) -> Result<Option<LegalHold>> {
    match (old, reason) {
        (Some(old), Some(_)) => old.refuse().map(|()| None),
        (None, None) => refuse!("{table} has no legal hold of its own"),
        _ => Ok(reason.map(|reason| LegalHold {
            table: table.clone(),
            who: Store::operator(),
            at: Moment::now(),
            reason: reason.to_owned(),
        })),
    }
}

/// With a reason it places one, and without one it lifts it. Returns the table's full name.
pub async fn set_legal_hold(store: &Store, dest: &Address, table: &str, reason: Option<&str>) -> Result<String> {
    let action = if reason.is_some() { LedgerAction::PlaceLegalHold } else { LedgerAction::LiftLegalHold };
    let mut entries = Vec::new();
    if dest.is_files() {
        let bundles = Bundles::of(Storage::at(dest, Options::default().deadline)?, table).await?;
        let (manifest, ordinal) = bundles.shapes().await?.remove(0);
        let (storage, stored) = (&bundles.storage, &manifest.origin.tables[ordinal]);
        let record = legal_hold_of(&stored.archive);
        match next_hold(&stored.archive, storage.record(&record).await?, reason)? {
            Some(hold) => storage.put_record(&record, &hold).await?,
            None => storage.remove(&record).await?,
        }
        entry_for(&mut entries, action, dest, stored);
    } else {
        let mut db = connect(dest, "legal hold").await?;
        let name = tables::table_name(dest, Some(table))?;
        // A hold outlasts its table.
        let is_held =
            db.has_notes_beside(&name).await? && db.note::<LegalHold>(&LegalHold::slot(&name)).await?.is_some();
        let table =
            if is_held { Table { name, ..Table::default() } } else { tables::named(&mut db, &name).await?.remove(0) };
        tables::refuse_replica(&mut db, dest, &table).await?;
        let name = table.name_without_period();
        let hold = next_hold(&name, db.note(&LegalHold::slot(&name)).await?, reason)?;
        db.begin().await?;
        match hold {
            Some(hold) => db.put_note(&LegalHold::slot(&name), &hold).await?,
            None => db.remove_marker(&LegalHold::slot(&name), None).await?,
        }
        db.commit().await?;
        db.await_flush().await?;
        entries.push(entry_on(action, dest, &mut db, &table).await?);
    }
    entries[0].remark = reason.map(str::to_owned);
    ledger::record(store, dest, &entries).await?;
    Ok(entries.remove(0).archive_table.unwrap_or_default())
}
