//! Compares the rows that manifests list with the ledger, which alone knows of files that went with their manifests.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::file_records::{Records, records_test};
use super::former_places::entries_due_at;
use crate::archive::ledger::{self, new_entry, read_beside};
use crate::db::TableName;
use crate::files::{Storage, records_of};
use crate::model::{Address, Baseline, LedgerAction, LedgerEntry, Moment, VerifyStep, count};
use crate::store::Store;

/// What the ledger expects of one table's files.
#[derive(Default)]
struct Expected {
    source_table: String,
    /// At least. Spares are left out, since a later run replaces them, and so is what no entry tells of.
    rows: u64,
    removed: u64,
    /// The tables whose manifests list its files: its own, or its top parents'.
    roots: BTreeSet<String>,
}

fn sum_up(entries: &[LedgerEntry], now: Moment) -> BTreeMap<String, Expected> {
    let mut tables: BTreeMap<String, Expected> = BTreeMap::new();
    for entry in entries {
        let Some(name) = &entry.archive_table else { continue };
        let expected = tables.entry(name.clone()).or_default();
        expected.source_table.clone_from(&entry.table);
        match (entry.action, entry.baseline) {
            (LedgerAction::Archive, _) => expected.rows += entry.rows,
            (LedgerAction::Restore | LedgerAction::Erase | LedgerAction::Expire, _) => {
                let moved = entry.rows.saturating_sub(entry.spares);
                (expected.rows, expected.removed) = (expected.rows.saturating_sub(moved), expected.removed + moved);
            }
            // One from a clock that was ahead would undo all that has happened since.
            (_, Some(Baseline { rows, removed })) if entry.at <= now => {
                expected.rows = rows.saturating_sub(expected.removed.saturating_sub(removed));
            }
            _ => {}
        }
        if [LedgerAction::Archive, LedgerAction::Copy].contains(&entry.action) || entry.baseline.is_some() {
            expected.roots.insert(entry.parent.clone().unwrap_or_else(|| name.clone()));
        }
    }
    tables
}

/// By the archive's name for each table. A rule that removes old files takes old entries too, so the home's count as well.
async fn expected_in(store: &Store, address: &Address) -> Result<BTreeMap<String, Expected>> {
    let (own, beside) = (store.ledger().await?, read_beside(address, &TableName::default()).await?);
    let own = entries_due_at(address, own, &beside);
    let all = beside.into_iter().chain(own);
    let mut entries = Vec::from_iter(BTreeMap::from_iter(all.map(|entry| (entry.id.clone(), entry))).into_values());
    entries.sort_by_key(|entry| entry.at);
    Ok(sum_up(&entries, Moment::now()))
}

/// What the manifests list of one table.
#[derive(Default)]
pub struct Listed {
    /// Those that runs have moved.
    pub moved: u64,
    /// Those that were copied as lines of text, and may have been moved since.
    pub maybe_moved: u64,
    pub roots: BTreeSet<String>,
}

/// The ledger's entries for one check, with what it has seen of each table.
#[derive(Default)]
pub struct Findings {
    pub entries: Vec<LedgerEntry>,
    pub tables: BTreeMap<String, Listed>,
    /// The manifests whose rows cannot be counted.
    pub unread: Vec<String>,
}

/// Gives the entries their baselines, and records them. One that accepts a loss goes beside the files too, for every home.
pub async fn compare_with_ledger(
    store: &Store,
    (address, storage): (&Address, &Storage),
    step: &VerifyStep,
    records: &Records,
    Findings { entries, tables, unread }: &mut Findings,
    [problems, warnings]: [&mut Vec<String>; 2],
) -> Result<()> {
    let mut expected = expected_in(store, address).await?;
    let (later, is_wanted) =
        (Records::find(storage, step.table.as_deref()).await?, records_test(step.table.as_deref()));
    let is_settled = |root: &String| {
        let folder = records_of(TableName::parse(root, None).as_ref());
        let is_read = !unread.iter().any(|name| name.starts_with(&format!("{folder}/")));
        is_wanted(&folder) && is_read && records.stood_still(&later, &folder)
    };
    tables.iter().for_each(|(name, own)| expected.entry(name.clone()).or_default().roots.extend(own.roots.clone()));
    expected.retain(|_, own| !own.roots.is_empty() && own.roots.iter().all(is_settled));
    let mut accepted = Vec::new();
    for (name, expected) in expected {
        let archive_table = Some(name.clone());
        // An archive that stowdeck has emptied is still an archive.
        if tables.is_empty() || expected.rows > 0 && !tables.contains_key(&name) {
            let (table, entry) = (expected.source_table, new_entry(LedgerAction::Verify).in_dest(address));
            entries.push(LedgerEntry { table, archive_table: archive_table.clone(), ..entry });
        }
        let Some(entry) = entries.iter_mut().find(|entry| entry.archive_table == archive_table) else { continue };
        let (moved, maybe_moved) = tables.get(&name).map_or((0, 0), |own| (own.moved, own.maybe_moved));
        let loss = (moved + maybe_moved < expected.rows).then(|| {
            let [listed, known] = [moved + maybe_moved, expected.rows].map(count);
            format!("{name} should have {known} rows by the ledger, and its manifests list {listed}: files have gone with their manifests, or were not copied here")
        });
        if let Some(loss) = loss.as_ref().filter(|_| !step.new_baseline || store.is_read_only) {
            problems.push(format!("{loss}; if that is meant, --new-baseline accepts it"));
            entry.remark = entry.remark.take().or(Some(loss.clone()));
            continue;
        }
        entry.parent = expected.roots.into_iter().find(|root| *root != name);
        (entry.at, entry.baseline) = (Moment::now(), Some(Baseline { rows: moved, removed: expected.removed }));
        if let Some(loss) = loss {
            store.audit("accept changes", &name, &address.name()).await?;
            warnings.push(loss);
            accepted.push(entry.clone());
        }
    }
    if !accepted.is_empty() {
        ledger::record(store, address, &accepted).await?;
    }
    if store.is_read_only { Ok(()) } else { store.add_to_ledger(entries).await }
}
