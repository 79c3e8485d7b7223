//! Settles the entries that an interrupted move left in the journal.

use std::collections::HashSet;

use anyhow::{Context, Result};

use super::checksums::{Checksums, checksum};
use super::end::End;
use super::gates;
use super::journal::{Entry, KeysByTable, TablePair, Write, pack, unpack};
use super::ledger::{Ledger, Problem};
use super::spares;
use crate::db::{CopyNote, Db, Key, Layout, Lock, PackedKeys, SHARD_COLUMN};
use crate::model::text::counted;

/// The step of an entry that only carries [`Doubts`]. Its rows are counted by the batch that tries them.
const CARRIED_OVER: usize = 0;

/// Keys that both sides hold after a delete or a write of unknown outcome. The move tries them first: those that
/// are still equal leave, and the rest are reported. Their entry owns nothing, and stays open until then.
#[derive(Debug, Clone)]
pub struct Doubts {
    pub entry: u64,
    pub keys: KeysByTable,
}

/// Both sides of the journal's tables, by their keys alone.
pub async fn layouts(
    production: &mut Db,
    archive: &mut Db,
    tables: &[TablePair],
) -> Result<(Vec<Layout>, Vec<Layout>)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for pair in tables {
        let gone = |what: String| {
            format!("cannot recover an interrupted run, because {what} is gone; pass --takeover to give its journal up")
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
    spare: KeysByTable,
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
    let (written, mut are_own) = (written.unpack()?, Vec::new());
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
    let marks = entry.marks.iter().map(|mark| unpack(mark)).collect::<Result<Vec<_>>>()?;
    let mut findings = Findings::default();
    for table in 0..from.layouts.len() {
        let marked: HashSet<&Key> = marks.iter().filter_map(|mark| mark.get(table)).flatten().collect();
        let all: HashSet<&Key> = owned.get(table).into_iter().flatten().chain(marked.iter().copied()).collect();
        let copied = to.present(table, &all.into_iter().collect::<Vec<_>>(), Lock::None).await?;
        if !entry.restore {
            let uncopied: Vec<&Key> = (&marked - &copied.iter().copied().collect()).into_iter().collect();
            let stayed: HashSet<&Key> = from.present(table, &uncopied, Lock::None).await?.into_iter().collect();
            findings
                .missing
                .extend(uncopied.iter().filter(|key| !stayed.contains(*key)).map(|key| Problem::missing(table, key)));
        }
        let mut remaining: HashSet<&Key> = from.present(table, &copied, Lock::None).await?.into_iter().collect();
        let unexplained = |key: &&Key| !entry.restore && !remaining.contains(key) && !marked.contains(key);
        let missed: Vec<&Key> = copied.iter().copied().filter(unexplained).collect();
        remaining.extend(from.answered(table, &missed).await?);
        let (mut spare, mut doubled, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        for key in copied {
            match (remaining.contains(key), marked.contains(key)) {
                (false, true) => gone.push(key.clone()),
                (false, false) => findings.vanished.push(Problem::vanished(table, key)),
                // The delete may have committed, and the application may have used the key again.
                (true, true) => doubled.push(key.clone()),
                // A restore never withdraws: the application may have written to the row since.
                (true, false) if entry.restore => doubled.push(key.clone()),
                (true, false) => spare.push(key.clone()),
            }
        }
        findings.spare.push(spare);
        findings.doubled.push(doubled);
        findings.gone.push(gone);
    }
    for (table, keys) in unpack(&entry.spares)?.into_iter().enumerate() {
        let marked: HashSet<&Key> = marks.iter().filter_map(|mark| mark.get(table)).flatten().collect();
        findings.kept_spares.extend(keys.into_iter().filter(|key| !marked.contains(key)).map(|key| (table, key)));
    }
    if entry.restore {
        let has_arrived = has_arrived(entry, &findings.doubled, &from.layouts, to).await?;
        for table in 0..from.layouts.len() {
            let marked = marks.iter().filter_map(|mark| mark.get(table)).flatten();
            let written = owned.get(table).into_iter().flatten().filter(|_| has_arrived);
            // An entry that only carries doubts has marks for keys that production may never have had from the archive.
            let keys: Vec<&Key> = written.chain(marked.filter(|_| entry.step != CARRIED_OVER)).collect();
            findings
                .kept_spares
                .extend(from.present(table, &keys, Lock::None).await?.into_iter().map(|key| (table, key.clone())));
        }
    } else if let Some(written) = &entry.unconfirmed {
        let mut vanished = vec![Vec::new(); from.layouts.len()];
        findings.vanished.iter().for_each(|problem| vanished[problem.table].push(problem.key.clone()));
        findings.has_strangers = own_copies(&vanished, written, &from.layouts, to).await?.contains(&false);
        // All are kept or none, since the row that is in doubt may be a parent or a child of the others.
        if own_copies(&findings.spare, written, &from.layouts, to).await?.contains(&false) {
            findings.doubled.iter_mut().zip(&mut findings.spare).for_each(|(doubled, spare)| doubled.append(spare));
        }
    }
    Ok(findings)
}

/// With `redo`, the keys that both sides hold are left for the coming move to try. Otherwise they are reported.
pub async fn recover(ledger: &Ledger, production: &mut End, archive: &mut End, redo: bool) -> Result<Option<Doubts>> {
    let context = &ledger.context;
    let (mut to_redo, mut kept) = (vec![HashSet::new(); production.layouts.len()], None);
    for (id, entry) in ledger.journal(|journal| journal.entries.clone()) {
        let (from, to) =
            if entry.restore { (&mut *archive, &mut *production) } else { (&mut *production, &mut *archive) };
        let Findings { spare, doubled, gone, vanished: mut notes, missing, kept_spares, has_strangers } =
            examine(&entry, from, to).await?;
        spares::note(ledger, archive, kept_spares.iter().map(|(table, key)| (*table, key)), CopyNote::Spare).await?;
        if !entry.restore && !has_strangers {
            spares::note_reported(ledger, archive, &notes).await?;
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
        spares::note_reported(ledger, archive, &notes[noted..]).await?;
        ledger.report(production, &notes)?;
        if entry.step != CARRIED_OVER {
            let [withdrawn, moved] = [&spare, &gone].map(|keys| keys.iter().map(|keys| keys.len() as u64).sum::<u64>());
            context.info(format!(
                "recovered a batch of run {}: {} had left, {} withdrawn",
                entry.run,
                counted(moved, "row"),
                counted(withdrawn, "spare row")
            ));
            if !entry.restore && !gone[0].is_empty() {
                context.store.home.run(entry.run).of_shard(entry.shard.as_ref()).add_moved_in(
                    entry.period,
                    entry.step,
                    &PackedKeys::pack(&gone[0]),
                )?;
            }
            if (entry.run, entry.step) == (context.run, context.step) {
                context.meter.counters().moved += moved;
            }
        }
        // What is left of the entry goes on record before the entry itself is closed.
        ledger.journal(|journal| {
            if carries_over {
                let marks = vec![pack(&to_redo.iter().map(|keys| keys.iter().collect()).collect::<Vec<_>>())];
                let rest = journal.open(Entry {
                    step: CARRIED_OVER,
                    owned: Vec::new(),
                    unconfirmed: None,
                    write: Write::InParts,
                    spares: Vec::new(),
                    marks,
                    ..entry
                })?;
                kept.replace(rest).map_or(Ok(()), |earlier| journal.close(earlier))?;
            }
            journal.close(id)
        })?;
    }
    Ok(kept.map(|entry| Doubts { entry, keys: to_redo.into_iter().map(Vec::from_iter).collect() }))
}
