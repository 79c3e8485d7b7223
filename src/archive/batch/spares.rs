//! Keeps track of the copies whose rows stowdeck did not delete, so that no restore passes them off as live data.

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::moving::{Moving, Problem};
use crate::archive::{End, Family, keys_by_table};
use crate::db::{CopyNote, Db, DbResult, Key, Layout};
use crate::model::UnmovedReason;

/// Durably gives `note` to the copies of `rows`, each a table's ordinal and a key.
pub async fn note(moving: &Moving, archive: &mut End, rows: Vec<(usize, &Key)>, note: CopyNote) -> Result<()> {
    let mut keys = vec![Vec::new(); archive.layouts.len()];
    // A note on a row with no key would be about all that are identical to it.
    rows.into_iter()
        .filter(|(table, _)| !archive.layouts[*table].is_keyless())
        .for_each(|(table, key)| keys[table].push(key));
    if keys.iter().all(Vec::is_empty) {
        return Ok(());
    }
    moving.state().has_copy_notes = true;
    archive.begin().await?;
    for (layout, keys) in archive.layouts.iter().zip(&mut keys) {
        let slot = layout.table.slot();
        // A doubt about the source's row does not make a spare any less of one.
        let known = archive.db.copy_notes(&slot, keys).await?;
        keys.retain(|key| known.get(key) != Some(&CopyNote::Spare));
        archive.db.set_copy_notes(&slot, keys, Some(note)).await?;
    }
    archive.db.commit().await?;
    Ok(archive.db.await_flush().await?)
}

/// Notes the copies that `problems` report as vanished or in doubt.
pub async fn note_reported(moving: &Moving, archive: &mut End, problems: &[Problem]) -> Result<()> {
    for (reason, copy) in [(UnmovedReason::Vanished, CopyNote::Spare), (UnmovedReason::InDoubt, CopyNote::InDoubt)] {
        let reported = problems.iter().filter(|problem| problem.reason == reason);
        note(moving, archive, reported.map(|problem| (problem.table, &problem.key)).collect(), copy).await?;
    }
    Ok(())
}

/// The notes on the copies under `keys`, by table.
pub async fn notes_on<'k>(
    moving: &Moving,
    archive: &mut Db,
    layouts: &[Layout],
    keys: &[Vec<&'k Key>],
) -> DbResult<Vec<HashMap<&'k Key, CopyNote>>> {
    let has_any = moving.state().has_copy_notes;
    let mut notes = Vec::new();
    for (layout, keys) in layouts.iter().zip(keys) {
        notes.push(if has_any { archive.copy_notes(&layout.table.slot(), keys).await? } else { HashMap::default() });
    }
    Ok(notes)
}

/// Takes the spares out of what a restore has read, and returns them. They stay in the archive.
pub async fn pass_over(
    moving: &Moving,
    archive: &mut Db,
    layouts: &[Layout],
    families: &mut Vec<Family>,
) -> Result<Vec<Problem>> {
    if !moving.request.is_restore() || moving.request.takes_spares || !moving.state().has_copy_notes {
        return Ok(Vec::new());
    }
    let keys = keys_by_table(layouts.len(), families.iter().flat_map(|family| &family.parts));
    let mut spares = HashSet::default();
    for (table, notes) in notes_on(moving, archive, layouts, &keys).await?.into_iter().enumerate() {
        spares.extend(
            notes.into_iter().filter(|(_, note)| *note == CopyNote::Spare).map(|(key, _)| (table, key.clone())),
        );
    }
    let mut state = moving.state();
    // Production has these, and an interrupted restore has yet to take them out of the archive.
    spares.retain(|row| !state.redone.contains(row));

    families.retain(|family| !spares.contains(&(0, family.key().clone())));
    for family in families {
        let children = family.parts.extract_if(.., |part| spares.contains(&(part.table, part.key.clone())));
        state.spare_children.extend(children.map(|part| (part.table, part.key)));
    }
    Ok(spares.iter().map(|(table, key)| Problem::spare(*table, key)).collect())
}
