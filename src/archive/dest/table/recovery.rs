//! Settles the entries that an interrupted move left in the journal.

use std::collections::HashSet;

use anyhow::{Context, Result};

use crate::archive::batch::{Doubts, Moving, Problem, spares};
use crate::archive::journal::{Checksums, Entry, KeysByTable, TablePair, Write, checksum, pack, unpack};
use crate::archive::recovery::{Finding, Mark, Standing, account, judge_copy};
use crate::archive::{End, gates};
use crate::db::{CopyNote, Db, Key, Layout, Lock, SHARD_COLUMN};

/// The step of an entry that only carries [`Doubts`]. Its rows are counted by the batch that tries them.
const CARRIED_OVER: usize = 0;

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
        let columns = pair.key.iter().map(key_column).collect::<Result<Vec<_>>>()?;
        let key: Vec<String> = columns.iter().map(|column| column.name.clone()).collect();
        ours.push(Layout::new(&source, &columns, &key, None));
        theirs.push(Layout::new(&dest, &columns, &key, None));
    }
    Ok((ours, theirs))
}

#[derive(Default)]
struct Findings {
    withdrawn: KeysByTable,
    doubled: KeysByTable,
    gone: KeysByTable,
    vanished: Vec<Problem>,
    /// Rows that left with a verified copy which the other side no longer has.
    missing: Vec<Problem>,
    /// Copies that turn out to be spares, and stay: those that a restore is known to have put into production, and
    /// those that an archive relied on without deleting their rows.
    kept_spares: Vec<(usize, Key)>,
    /// Under a vanished row's key the dest has another writer's row.
    has_strangers: bool,
}

/// Whether production has committed an entry's owned rows. `there` are those that it has now.
async fn has_arrived(entry: &Entry, there: &KeysByTable, from: &[Layout], to: &mut End) -> Result<bool> {
    match (entry.write, &entry.unconfirmed) {
        (Write::AtOnce, Some(written)) => Ok(own_copies(there, written, from, to).await?.contains(&true)),
        (write, _) => Ok(write == Write::Confirmed),
    }
}

/// For each row that `to` has under `keys`, whether it is, byte for byte, one that the batch set out to write.
async fn own_copies(keys: &KeysByTable, written: &Checksums, from: &[Layout], to: &mut End) -> Result<Vec<bool>> {
    let written = written.unpack()?;
    let mut are_own = Vec::new();
    for (table, keys) in keys.iter().enumerate() {
        let key: Vec<String> = from[table].key_fields().map(|field| field.column.name.clone()).collect();
        let whole = Layout::new(&to.layouts[table].table, &from[table].table.columns, &key, None);
        let mut check = |_, row| are_own.push(written.contains(&checksum(table, &row)));
        to.db.fetch_each(&whole, &keys.iter().collect::<Vec<_>>(), Lock::None, None, &mut check).await?;
    }
    Ok(are_own)
}

async fn examine(entry: &Entry, from: &mut End, to: &mut End) -> Result<Findings> {
    let owned = unpack(&entry.owned)?;
    let marks = (0..from.layouts.len()).map(|table| entry.marked(table)).collect::<Result<Vec<_>>>()?;
    let mut findings = Findings::default();
    for (table, marked) in marks.iter().enumerate() {
        let marked: HashSet<&Key> = marked.iter().collect();
        let all: HashSet<&Key> = owned.get(table).into_iter().flatten().chain(marked.iter().copied()).collect();
        let copied = to.present(table, &all.into_iter().collect::<Vec<_>>(), Lock::None).await?;
        if !entry.restore {
            let uncopied: Vec<&Key> = (&marked - &copied.iter().copied().collect()).into_iter().collect();
            let remaining: HashSet<&Key> = from.present(table, &uncopied, Lock::None).await?.into_iter().collect();
            let lost = uncopied.iter().filter(|key| !remaining.contains(*key));
            findings.missing.extend(lost.map(|key| Problem::missing(table, key)));
        }
        let mut remaining: HashSet<&Key> = from.present(table, &copied, Lock::None).await?.into_iter().collect();
        let unexplained = |key: &&Key| !entry.restore && !remaining.contains(key) && !marked.contains(key);
        let missed: Vec<&Key> = copied.iter().copied().filter(unexplained).collect();
        remaining.extend(from.answered(table, &missed).await?);
        let (mut spare, mut doubled, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for key in copied {
            let mark = if marked.contains(key) { Mark::Marked } else { Mark::Unmarked };
            let standing = if remaining.contains(key) { Standing::Present } else { Standing::Absent };
            // A restore never withdraws: the application may have written to the row since.
            match judge_copy(mark, standing, !entry.restore) {
                Finding::Moved => gone.push(key.clone()),
                Finding::NotMoved => spare.push(key.clone()),
                Finding::Vanished => findings.vanished.push(Problem::vanished(table, key)),
                Finding::Doubled => doubled.push(key.clone()),
            }
        }
        findings.withdrawn.push(spare);
        findings.doubled.push(doubled);
        findings.gone.push(gone);
    }
    for (table, keys) in unpack(&entry.spares)?.into_iter().enumerate() {
        findings.kept_spares.extend(keys.into_iter().filter(|key| !marks[table].contains(key)).map(|key| (table, key)));
    }
    if entry.restore {
        let has_arrived = has_arrived(entry, &findings.doubled, &from.layouts, to).await?;
        for (table, marked) in marks.iter().enumerate() {
            let mut keys: Vec<&Key> =
                if has_arrived { owned.get(table).into_iter().flatten().collect() } else { Vec::new() };
            // An entry that only carries doubts has marks for keys that production may never have had from the archive.
            if entry.step != CARRIED_OVER {
                keys.extend(marked);
            }
            let present = from.present(table, &keys, Lock::None).await?;
            findings.kept_spares.extend(present.into_iter().map(|key| (table, key.clone())));
        }
    } else if let Some(written) = &entry.unconfirmed {
        let mut vanished = vec![Vec::new(); from.layouts.len()];
        findings.vanished.iter().for_each(|problem| vanished[problem.table].push(problem.key.clone()));
        findings.has_strangers = own_copies(&vanished, written, &from.layouts, to).await?.contains(&false);
        // All are kept or none, since the row that is in doubt may be a parent or a child of the others.
        if own_copies(&findings.withdrawn, written, &from.layouts, to).await?.contains(&false) {
            findings.doubled.iter_mut().zip(&mut findings.withdrawn).for_each(|(doubled, spare)| doubled.append(spare));
        }
    }
    Ok(findings)
}

/// With `redo`, the keys that both sides hold are left for the coming move to try. Otherwise they are reported.
pub async fn recover(moving: &Moving, production: &mut End, archive: &mut End, redo: bool) -> Result<Option<Doubts>> {
    let mut to_redo = vec![HashSet::new(); production.layouts.len()];
    let mut kept = None;
    for (id, entry) in moving.journal(|journal| journal.entries.clone()) {
        let (from, to) =
            if entry.restore { (&mut *archive, &mut *production) } else { (&mut *production, &mut *archive) };
        let Findings { withdrawn: spare, doubled, gone, vanished: mut notes, missing, kept_spares, has_strangers } =
            examine(&entry, from, to).await?;
        spares::note(moving, archive, kept_spares.iter().map(|(table, key)| (*table, key)).collect(), CopyNote::Spare)
            .await?;
        if !entry.restore && !has_strangers {
            spares::note_reported(moving, archive, &notes).await?;
        }
        let noted = notes.len();
        notes.extend(missing);
        gates::pass("recovering").await;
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
            let [withdrawn, moved] = [&spare, &gone].map(|keys| keys.iter().map(|keys| keys.len() as u64).sum::<u64>());
            account(moving, &entry, Vec::from_iter(&gone[0]), moved, withdrawn)?;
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
