//! Settles the entries that an interrupted move left in the journal.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::findings::{CARRIED_OVER, Findings, examine, examine_aside, examine_keyless, examine_keyless_restore};
use crate::archive::batch::{Doubts, Moving, Problem, spares};
use crate::archive::journal::{Entry, TablePair, pack};
use crate::archive::recovery::restored::await_writes;
use crate::archive::recovery::{account, await_deletes};
use crate::archive::{End, gates, keeping_alive};
use crate::db::{CopyNote, Db, Layout, SHARD_COLUMN};

/// Both sides of the journal's tables, by their keys alone.
pub async fn key_layouts(
    production: &mut Db,
    archive: &mut Db,
    tables: &[TablePair],
) -> Result<(Vec<Layout>, Vec<Layout>)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for pair in tables {
        let gone = |what: String| {
            format!("cannot recover an interrupted run, because {what} is gone; pass --takeover to discard its journal")
        };
        let source =
            production.engine.describe(&pair.production).await?.with_context(|| gone(pair.production.to_string()))?;
        let dest = archive.engine.describe(&pair.archive).await?.with_context(|| gone(pair.archive.to_string()))?;
        let dest = match &pair.shard {
            Some(shard) => dest.seen_by(shard, &*archive.engine.dialect()).ok(),
            None => Some(dest),
        };
        let dest = dest.with_context(|| gone(format!("the key column {SHARD_COLUMN}")))?;
        let key_column = |name: &String| {
            dest.column(name).and(source.column(name)).cloned().with_context(|| gone(format!("the key column {name}")))
        };
        let mut columns = pair.key.iter().map(key_column).collect::<Result<Vec<_>>>()?;
        let key: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        for name in pair.digested.iter().flatten().filter(|name| !pair.key.contains(name)) {
            columns.push(
                source
                    .column(name)
                    .or(dest.column(name))
                    .cloned()
                    .with_context(|| gone(format!("the column {name}")))?,
            );
        }
        for (layouts, table) in [(&mut ours, &source), (&mut theirs, &dest)] {
            let layout = Layout::new(table, &columns, &key, None);
            layouts.push(if pair.digested.is_some() { layout.without_key() } else { layout });
        }
    }
    Ok((ours, theirs))
}

/// With `redo`, the keys that both sides hold are left for the coming move to try. Otherwise they are reported.
pub async fn recover(moving: &Moving, production: &mut End, archive: &mut End, redo: bool) -> Result<Option<Doubts>> {
    let mut to_redo = vec![HashSet::new(); production.layouts.len()];
    let mut kept = None;
    let entries = moving.journal(|journal| journal.entries.clone());
    keeping_alive(&mut archive.db, await_deletes(production, entries.values().filter(|one| !one.restore))).await??;
    keeping_alive(&mut production.db, await_deletes(archive, entries.values().filter(|one| one.restore))).await??;
    for (id, entry) in entries {
        await_writes(moving, &entry, production, Some(&mut archive.db)).await?;
        let findings = match (production.layouts[0].is_keyless(), entry.restore) {
            _ if let Some(aside) = &entry.aside => examine_aside(&entry, aside, production, archive).await?,
            (true, true) => examine_keyless_restore(moving, id, production, archive).await?,
            (true, false) => examine_keyless(&entry, production, archive).await?,
            (false, true) => examine(&entry, archive, production).await?,
            (false, false) => examine(&entry, production, archive).await?,
        };
        let Findings {
            withdrawn,
            doubled,
            gone,
            vanished: mut notes,
            reported,
            surplus: mut spare,
            kept_spares,
            has_strangers,
        } = findings;
        spare.iter_mut().zip(withdrawn).for_each(|(keyless, keyed)| keyless.extend(keyed));
        spares::note(moving, archive, kept_spares.iter().map(|(table, key)| (*table, key)).collect(), CopyNote::Spare)
            .await?;
        if !entry.restore && !has_strangers {
            spares::note_reported(moving, archive, &notes).await?;
        }
        let noted = notes.len();
        notes.extend(reported);
        gates::pass("recovering").await;
        moving.state().trial.as_mut().map_or(Ok(()), |trial| trial.forget_samples(&archive.layouts, &spare))?;
        archive.withdraw(&spare.iter().map(|keys| keys.iter().collect()).collect::<Vec<_>>()).await?;
        let carries_over = redo && doubled.iter().any(|keys| !keys.is_empty());
        for (table, keys) in doubled.into_iter().enumerate() {
            if redo {
                to_redo[table].extend(keys);
            } else {
                notes.extend(keys.iter().map(|key| Problem::in_doubt(table, key)));
            }
        }
        spares::note_reported(moving, archive, &notes[noted..]).await?;
        moving.report(production, &notes)?;
        if entry.step != CARRIED_OVER {
            let withdrawn = spare.iter().map(|keys| keys.len() as u64).sum();
            let moved = &Vec::from_iter(gone.iter().map(|keys| keys.len() as u64));
            account(moving, (id, &entry), Vec::from_iter(&gone[0]), moved, if entry.restore { 0 } else { withdrawn })?;
        }
        // What is left of the entry goes on record before the entry itself is closed.
        moving.journal(|journal| {
            if carries_over {
                let marks = vec![pack(&to_redo.iter().map(|keys| keys.iter().collect()).collect::<Vec<_>>())];
                let Entry { run, shard, period, restore, .. } = entry;
                let rest = Entry { run, step: CARRIED_OVER, shard, period, restore, marks, ..Entry::default() };
                let rest = journal.open(rest)?;
                kept.replace(rest).map_or(Ok(()), |earlier| journal.close(earlier))?;
            }
            journal.close(id)
        })?;
    }
    Ok(kept.map(|entry| Doubts { entry, keys: to_redo.into_iter().map(Vec::from_iter).collect() }))
}
