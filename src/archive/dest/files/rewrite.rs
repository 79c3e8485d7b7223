//! Takes restored families out of a bundle, by writing it anew without them.
//!
//! The journal marks each family by its ordinal once production has returned it, and the entries stay open until the
//! bundle is replaced. Places are used since a bundle can hold a key twice.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result};

use super::{Draft, ROW_GROUP_BYTES, Record, Staging, adopt_layouts, family_of, in_turn, standings};
use crate::archive::batch::{Moving, Problem};
use crate::archive::journal::{Entry, Write, unpack};
use crate::archive::recovery::keyless::{self, Outcome};
use crate::archive::recovery::restored::await_writes;
use crate::archive::recovery::{Arrival, Finding, Standing, credit, judge_restored, rows_by_table};
use crate::archive::{End, Family, gates};
use crate::db::{Key, Lock, PackedKeys, Row, TableName};
use crate::files::{BundleName, Manifest, Storage};

/// A NULL and eight bytes, as no row's key is.
pub fn ordinal_mark(ordinal: u64) -> Key {
    Key::from_cells([None, Some(&ordinal.to_le_bytes()[..])])
}

fn marked_ordinal(key: &Key) -> Option<u64> {
    let (None, Some(bytes), 2) = (key.cell(0), key.cell(1), key.cells().count()) else { return None };
    Some(u64::from_le_bytes(bytes.try_into().ok()?))
}

/// Says which bundle the journal's entries are about from here on, and which tables its rows go to.
pub async fn announce(staging: &Staging, bundle: &BundleName, tables: &[&TableName]) -> Result<()> {
    staging.storage.put_record(&staging.name(bundle, Record::Restoring), &tables).await
}

pub async fn replace(
    staging: &Staging,
    bundle: &BundleName,
    successor: &BundleName,
    restored: &BTreeSet<u64>,
) -> Result<()> {
    let spares = staging.storage.record(&staging.name(bundle, Record::Sparing)).await?.unwrap_or_default();
    rewrite_without(&staging.storage, staging.root(), [bundle, successor], [restored, &spares]).await
}

/// Can be repeated: the old manifest goes last, and until the new one is there nothing old is touched.
pub async fn rewrite_without(
    storage: &Storage,
    root: &TableName,
    [bundle, successor]: [&BundleName; 2],
    [restored, new_spares]: [&BTreeSet<u64>; 2],
) -> Result<()> {
    let name = Manifest::name(root, bundle);
    if restored.is_empty() {
        return Ok(());
    }
    let Some(old) = Manifest::load(storage, &name).await? else { return Ok(()) };

    let is_needed = (restored.len() as u64) < old.files[0].rows;
    if is_needed && storage.get(&Manifest::name(root, successor)).await?.is_none() {
        let origin = &old.origin;
        let doubts = HashSet::<&String>::from_iter(&old.files[0].in_doubt);
        let (date_of, key_of) = (origin.dating(), origin.keying());
        let mut reader = old.open(storage).await?;
        let mut draft = Draft::new(origin, old.format)?;
        let mut ordinals = 0..;
        let mut keep = |rows: Vec<(usize, Row)>| {
            if let Some(ordinal) = ordinals.next().filter(|ordinal| !restored.contains(ordinal)) {
                let is_new_spare = new_spares.contains(&ordinal);
                let key = (is_new_spare || !doubts.is_empty()).then(|| origin.show_key(0, &key_of(0, &rows[0].1)));
                let date = date_of(&rows[0].1);
                let is_spare = is_new_spare || old.files[0].spares.binary_search(&ordinal).is_ok();
                draft.push(rows, date, key.filter(|key| is_new_spare || doubts.contains(key)), is_spare);
            }
            if draft.waiting_bytes() > ROW_GROUP_BYTES { draft.flush() } else { Ok(()) }
        };
        while in_turn(&mut reader, &mut keep).await? {}
        drop(reader);
        draft.publish_parquet(storage, successor, old.archived_at).await?;
    }
    gates::pass("listed").await;
    for file in &old.files {
        storage.remove(&file.path).await?;
    }
    gates::pass("published").await;
    storage.remove(&name).await
}

/// Says durably which families a bundle is to be rewritten without.
pub async fn record_ordinals(staging: &Staging, bundle: &BundleName, ordinals: &BTreeSet<u64>) -> Result<()> {
    let marks = PackedKeys::pack(&ordinals.iter().map(|ordinal| ordinal_mark(*ordinal)).collect::<Vec<_>>());
    staging.storage.put_record(&staging.name(bundle, Record::Rewriting), &marks).await
}

pub async fn recorded_ordinals(staging: &Staging, bundle: &BundleName) -> Result<Option<BTreeSet<u64>>> {
    let name = staging.name(bundle, Record::Rewriting);
    let Some(marks) = staging.storage.record::<PackedKeys>(&name).await? else { return Ok(None) };
    let marks = marks.unpack().with_context(|| format!("{} is damaged", staging.storage.locate(&name)))?;
    Ok(Some(marks.iter().filter_map(marked_ordinal).collect()))
}

/// Ends the restoring of a bundle, and closes the journal's entries.
pub async fn conclude(moving: &Moving, staging: &Staging, bundle: &BundleName, restored: &BTreeSet<u64>) -> Result<()> {
    record_ordinals(staging, bundle, restored).await?;
    gates::pass("publishing").await;
    // The record has taken the entries' place. It stays, so that a later bundle's are never taken for this one's.
    moving.journal(|journal| journal.close_all())?;
    replace(staging, bundle, &bundle.rewritten(staging.unique()), restored).await
}

/// The ordinals that the entries vouch for, and those of unmarked families that production turns out to have.
async fn examine(
    moving: &Moving,
    production: &mut End,
    staging: &Staging,
    bundle: &BundleName,
    entries: &BTreeMap<u64, Entry>,
) -> Result<BTreeSet<u64>> {
    let (mut restored, mut unsure) = (BTreeSet::new(), HashSet::new());
    // Batches do not overlap, so only the last can lack its mark or its count.
    let Some((&last_id, last)) = entries.last_key_value() else { return Ok(restored) };
    let uncounted = if last.counted.is_empty() { last.marked(0)? } else { HashSet::new() };
    for entry in entries.values() {
        for packed in entry.marks.iter().chain(entry.marks.is_empty().then_some(&entry.owned)) {
            for key in unpack(packed)?.into_iter().next().unwrap_or_default() {
                match marked_ordinal(&key) {
                    Some(ordinal) => restored.insert(ordinal),
                    None => unsure.insert(key),
                };
            }
        }
    }
    let storage = &staging.storage;
    let name = Manifest::name(staging.root(), bundle);
    let manifest =
        if unsure.is_empty() && uncounted.is_empty() { None } else { Manifest::load(storage, &name).await? };
    let Some(manifest) = manifest else {
        return credit(moving, (last_id, last), &[]).map(|()| restored);
    };
    let tables: Vec<TableName> = storage.record(&staging.name(bundle, Record::Restoring)).await?.unwrap_or_default();
    adopt_layouts(production, &manifest.origin, tables.iter()).await?;
    anyhow::ensure!(tables.len() == manifest.origin.tables.len(), "{} has changed", storage.locate(&name));
    for entry in entries.values() {
        await_writes(moving, entry, production, None).await?;
    }
    let mut reader = manifest.open(storage).await?;
    let (mut ordinals, mut found, mut marked) = (0.., Vec::new(), Vec::new());
    let mut gather = |rows| {
        let family = family_of(&production.layouts, rows);
        let ordinal = ordinals.next().unwrap_or_default();
        if uncounted.contains(&ordinal_mark(ordinal)) {
            marked.push(family);
        } else if unsure.contains(family.key()) && !restored.contains(&ordinal) {
            found.push((ordinal, family));
        }
        Ok(())
    };
    while in_turn(&mut reader, &mut gather).await? {}
    let standings = standings(production, &Vec::from_iter(found.iter().map(|(_, family)| family)), Lock::None).await?;
    let mut problems = Vec::new();
    let (mut arrivals, mut spares) = (HashMap::new(), BTreeSet::new());
    for entry in entries.values().filter(|entry| entry.marks.is_empty()) {
        let owned: HashSet<Key> = unpack(&entry.owned)?.into_iter().next().into_iter().flatten().collect();
        let shows_it = |((_, family), standing): (&(u64, Family), &Standing)| {
            *standing == Standing::Equal && owned.contains(family.key())
        };
        let arrival = match entry.write {
            Write::Confirmed => Arrival::Confirmed,
            Write::AtOnce if !entry.is_unsent && found.iter().zip(&standings).any(shows_it) => Arrival::Likely,
            Write::AtOnce | Write::InParts => Arrival::Unseen,
        };
        arrivals.extend(owned.into_iter().map(|key| (key, arrival)));
    }
    // Of two families with one key, nothing says which it was.
    let mut keys = HashSet::new();
    for (_, family) in found.iter().filter(|(_, family)| !keys.insert(family.key())) {
        arrivals.remove(family.key());
    }
    let mut writes = foldhash::HashMap::default();
    let is_keyless = production.layouts[0].is_keyless();
    for entry in entries.values().filter(|entry| is_keyless && entry.marks.is_empty()) {
        writes.extend(keyless::writes(entry, production).await?);
    }
    for ((ordinal, family), standing) in found.iter().zip(standings) {
        let finding = match writes.get_mut(family.key()) {
            _ if !is_keyless => {
                judge_restored(standing, arrivals.get(family.key()).copied().unwrap_or(Arrival::Unseen))
            }
            Some((Outcome::Undone, _) | (_, 0)) => Finding::NotMoved,
            Some((outcome, rows)) => {
                *rows -= 1;
                if *outcome == Outcome::Committed { Finding::Moved } else { Finding::Doubled }
            }
            None => Finding::Doubled,
        };
        match finding {
            Finding::Moved => _ = restored.insert(*ordinal),
            Finding::Doubled => problems.push(Problem::in_doubt(0, family.key())),
            Finding::Vanished => {
                spares.insert(*ordinal);
                problems.push(Problem::vanished(0, family.key()));
            }
            Finding::NotMoved => {}
        }
    }
    moving.report(production, &problems)?;
    let arrived = Vec::from_iter(found.iter().filter(|(ordinal, _)| restored.contains(ordinal)));
    if !unsure.is_empty() {
        storage.put_record(&staging.name(bundle, Record::Sparing), &spares).await?;
        // A second recovery could judge otherwise than the ledger has heard.
        let marks = PackedKeys::pack(&Vec::from_iter(arrived.iter().map(|(ordinal, _)| ordinal_mark(*ordinal))));
        moving.journal(|journal| journal.mark(last_id, vec![marks]))?;
    }
    credit(moving, (last_id, last), &rows_by_table(arrived.iter().map(|(_, family)| family).chain(&marked)))?;
    Ok(restored)
}

/// Finishes an interrupted restore's bundle. Without the journal's `entries`, its rows stay in the files too.
pub async fn recover(
    moving: &Moving,
    production: &mut End,
    staging: &Staging,
    names: &[String],
    entries: Option<&BTreeMap<u64, Entry>>,
) -> Result<()> {
    for stem in Record::Restoring.among(names) {
        let bundle = BundleName::of_file(&format!("{stem}."));
        match (recorded_ordinals(staging, &bundle).await?, entries) {
            (Some(ordinals), _) => replace(staging, &bundle, &bundle.rewritten(staging.unique()), &ordinals).await?,
            (None, Some(entries)) => {
                let restored = examine(moving, production, staging, &bundle, entries).await?;
                gates::pass("recovering").await;
                conclude(moving, staging, &bundle, &restored).await?
            }
            (None, None) => moving.work.warn(format!("rows of {bundle} may be in the source too; restore them again")),
        }
    }
    Ok(())
}
