//! What the two sides show of an interrupted batch.

use std::collections::HashSet;

use anyhow::Result;

use crate::archive::End;
use crate::archive::batch::{Moving, Problem};
use crate::archive::journal::{Checksums, Entry, KeysByTable, Write, checksum, unpack};
use crate::archive::recovery::keyless::{self, Outcome, keys_in};
use crate::archive::recovery::{Finding, Mark, Standing, judge_copy};
use crate::db::{Key, Layout, Lock, TableName, repeated, tally};

/// The step of an entry that only carries doubts. Its rows are counted by the batch that tries them.
pub const CARRIED_OVER: usize = 0;

#[derive(Default)]
pub struct Findings {
    pub withdrawn: KeysByTable,
    pub doubled: KeysByTable,
    pub gone: KeysByTable,
    pub vanished: Vec<Problem>,
    /// Rows that left with a verified copy which the other side no longer has, and keyless rows that are in doubt.
    pub reported: Vec<Problem>,
    /// Rows of tables with no key that the archive has too many of.
    pub surplus: KeysByTable,
    /// Copies that turn out to be spares, and stay: those that a restore is known to have put into production, and
    /// those that an archive relied on without deleting their rows.
    pub kept_spares: Vec<(usize, Key)>,
    /// Under a vanished row's key the dest has another writer's row.
    pub has_strangers: bool,
}

/// Whether production has committed an entry's owned rows. `there` are those that it has now.
async fn has_arrived(entry: &Entry, there: &KeysByTable, from: &[Layout], to: &mut End) -> Result<bool> {
    match (entry.write, &entry.unconfirmed) {
        (Write::AtOnce, Some(written)) if !entry.is_unsent => {
            Ok(own_copies(there, written, from, to).await?.contains(&true))
        }
        (write, _) => Ok(write == Write::Confirmed),
    }
}

/// For each row that `to` has under `keys`, whether it is, byte for byte, one that the batch set out to write.
async fn own_copies(keys: &KeysByTable, written: &Checksums, from: &[Layout], to: &mut End) -> Result<Vec<bool>> {
    let written = written.unpack()?;
    let mut are_own = Vec::new();
    for (table, keys) in keys.iter().enumerate().filter(|(_, keys)| !keys.is_empty()) {
        let key: Vec<String> = from[table].key_fields().map(|field| field.column.name.clone()).collect();
        let whole = Layout::new(&to.layouts[table].table, &from[table].table.columns, &key, None);
        let mut check = |_, row| are_own.push(written.contains(&checksum(table, &row)));
        to.db.fetch_each(&whole, &keys.iter().collect::<Vec<_>>(), Lock::None, None, &mut check).await?;
    }
    Ok(are_own)
}

/// Where the root table has no key. The copies of an archive's rows that did not leave are surplus.
pub async fn examine_keyless(entry: &Entry, production: &mut End, archive: &mut End) -> Result<Findings> {
    let outcomes = keyless::deletes(entry, production).await?;
    let (owned, earlier) = (keys_in(entry.owned.first())?, keys_in(entry.earlier.first())?);
    let with = |wanted: Outcome| {
        Vec::from_iter(owned.iter().filter(|key| outcomes.get(key).copied().unwrap_or(Outcome::Undone) == wanted))
    };
    let (gone, earlier) = (with(Outcome::Committed), tally(&earlier));
    let surplus = archive.surplus(0, &with(Outcome::Undone), &earlier).await?;
    let copied = tally(archive.surplus(0, &gone, &earlier).await?);
    let lost = tally(gone.iter().copied()).into_iter().filter(|(key, count)| copied.get(key) != Some(count));
    let in_doubt = outcomes.iter().filter(|(_, outcome)| **outcome == Outcome::Unknown);
    Ok(Findings {
        reported: lost
            .map(|(key, _)| Problem::missing(0, key))
            .chain(in_doubt.map(|(key, _)| Problem::in_doubt(0, key)))
            .collect(),
        surplus: vec![surplus.into_iter().cloned().collect()],
        gone: vec![gone.into_iter().cloned().collect()],
        ..Findings::default()
    })
}

/// For a batch of a partition that is set aside. Unless it is marked, that table still has its rows to give.
pub async fn examine_aside(
    entry: &Entry,
    aside: &TableName,
    production: &mut End,
    archive: &mut End,
) -> Result<Findings> {
    let mut findings = Findings { gone: vec![Vec::new()], surplus: vec![Vec::new()], ..Findings::default() };
    if let Some(marked) = entry.marks.first() {
        findings.gone = unpack(marked)?;
        return Ok(findings);
    }
    if production.db.engine.describe(aside).await?.is_none() {
        return Ok(findings);
    }
    let (owned, earlier) = (unpack(&entry.owned)?, keys_in(entry.earlier.first())?);
    findings.kept_spares = keys_in(entry.spares.first())?.into_iter().map(|key| (0, key)).collect();
    if archive.layouts[0].is_keyless() {
        findings.surplus[0]
            .extend(archive.surplus(0, &Vec::from_iter(&owned[0]), &tally(&earlier)).await?.into_iter().cloned());
        return Ok(findings);
    }
    if let Some(written) = &entry.unconfirmed
        && own_copies(&owned, written, &production.layouts, archive).await?.contains(&false)
    {
        return Ok(findings);
    }
    findings.surplus[0].extend(archive.present(0, &Vec::from_iter(&owned[0]), Lock::None).await?.into_iter().cloned());
    Ok(findings)
}

/// The same for a restore, where the rows that production has taken are surplus.
pub async fn examine_keyless_restore(
    moving: &Moving,
    id: u64,
    production: &mut End,
    archive: &mut End,
) -> Result<Findings> {
    let entry = || moving.journal(|journal| journal.entries.get(&id).cloned().unwrap_or_default());
    let (marked, writes) = (entry().marked(0)?, keyless::writes(&entry(), production).await?);
    let unmarked = |wanted: Outcome| {
        let own = writes.iter().filter(|(key, (outcome, _))| *outcome == wanted && !marked.contains(key));
        Vec::from_iter(own.map(|(key, (_, rows))| (key, *rows)))
    };
    let arrived = unmarked(Outcome::Committed);
    if !arrived.is_empty() {
        let rows = repeated(arrived.iter().copied());
        let now = archive.counts(0, &rows).await?;
        // On record first, so that a second recovery takes no more.
        let remaining = repeated(arrived.iter().map(|(key, rows)| (*key, now[key].saturating_sub(*rows))));
        moving.journal(|journal| journal.mark_removal(id, &rows, &remaining))?;
    }
    let (mut gone, mut surplus) = (Vec::new(), Vec::new());
    for removal in entry().removals {
        let (rows, remaining) = (keys_in(Some(&removal.rows))?, keys_in(Some(&removal.remaining))?);
        surplus.extend(archive.surplus(0, &Vec::from_iter(&rows), &tally(&remaining)).await?.into_iter().cloned());
        gone.extend(rows);
    }
    let settled: HashSet<&Key> = gone.iter().collect();
    let in_doubt = unmarked(Outcome::Unknown)
        .into_iter()
        .map(|(key, _)| key)
        .chain(marked.iter().filter(|key| !settled.contains(key)));
    let reported = in_doubt.map(|key| Problem::in_doubt(0, key)).collect();
    Ok(Findings { reported, surplus: vec![surplus], gone: vec![gone], ..Findings::default() })
}

pub async fn examine(entry: &Entry, from: &mut End, to: &mut End) -> Result<Findings> {
    let owned = unpack(&entry.owned)?;
    let marks = (0..from.layouts.len()).map(|table| entry.marked(table)).collect::<Result<Vec<_>>>()?;
    let mut findings = Findings::default();
    for (table, marked) in marks.iter().enumerate() {
        findings.surplus.push(Vec::new());
        // Children with no key follow their root: another try writes as many of them as its copy lacks.
        if from.layouts[table].is_keyless() {
            let (own, earlier) = (owned.get(table).into_iter().flatten(), keys_in(entry.earlier.get(table))?);
            let (left, stayed): (Vec<&Key>, Vec<&Key>) = own.partition(|key| marked.contains(key));
            if !entry.restore {
                findings.surplus[table]
                    .extend(to.surplus(table, &stayed, &tally(&earlier)).await?.into_iter().cloned());
            }
            let now = from.counts(table, &left).await?;
            findings.gone.push(left.into_iter().filter(|key| now[key] == 0).cloned().collect());
            findings.withdrawn.push(Vec::new());
            findings.doubled.push(Vec::new());
            continue;
        }
        let marked: HashSet<&Key> = marked.iter().collect();
        let all: HashSet<&Key> = owned.get(table).into_iter().flatten().chain(marked.iter().copied()).collect();
        let copied = to.present(table, &all.into_iter().collect::<Vec<_>>(), Lock::None).await?;
        if !entry.restore {
            let uncopied: Vec<&Key> = (&marked - &copied.iter().copied().collect()).into_iter().collect();
            let remaining: HashSet<&Key> = from.present(table, &uncopied, Lock::None).await?.into_iter().collect();
            let lost = uncopied.iter().filter(|key| !remaining.contains(*key));
            findings.reported.extend(lost.map(|key| Problem::missing(table, key)));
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
