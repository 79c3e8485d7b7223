//! Steps 2 to 4 of a batch: journal, write, verify. Only this file can make a [`Verified`].

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use foldhash::HashMap;

use super::moving::{Moving, Problem};
use super::{dest_replica, spares};
use crate::archive::journal::{Checksums, Entry, Write, pack};
use crate::archive::plan::ADOPT;
use crate::archive::{End, Family, Part, gates, keys_by_table};
use crate::db::{CopyNote, Failure, Key, Row, Spans};
use crate::model::{Direction, UnmovedReason, clipped};

/// Below this, rows that the dest refuses are found faster one by one than by halving.
const SMALLEST_HALVED: usize = 16;

pub struct Copy {
    pub family: Family,
    /// For each part, whether this batch wrote its copy.
    pub written: Vec<bool>,
    /// The ordinals of the parts whose copies were spares until this batch came to rely on them.
    spares: Vec<usize>,
}

impl Copy {
    pub fn spare_parts(&self) -> impl Iterator<Item = &Part> {
        self.spares.iter().map(|ordinal| &self.family.parts[*ordinal])
    }

    /// Whether it relies on a copy that may stand for a row which has left before.
    pub fn relies_on_earlier_copy(&self) -> bool {
        (0..self.written.len()).any(|ordinal| !self.written[ordinal] && !self.spares.contains(&ordinal))
    }
    pub fn written_parts(&self) -> impl Iterator<Item = &Part> {
        self.family.parts.iter().zip(&self.written).filter_map(|(part, written)| written.then_some(part))
    }
}

/// Families whose every row the dest has committed and returned unchanged, and those for which that failed.
#[derive(Default)]
pub struct Verified {
    entry: Option<u64>,
    copies: Vec<Copy>,
    failed: Vec<(Copy, Problem)>,
    pub took: Duration,
}

impl Verified {
    /// A purge has no copy. Its rows need only still match the filter under lock.
    pub fn for_purge(families: Vec<Family>) -> Self {
        let copy = |family| Copy { family, written: Vec::new(), spares: Vec::new() };
        Self { copies: families.into_iter().map(copy).collect(), ..Self::default() }
    }

    pub fn entry(&self) -> Option<u64> {
        self.entry
    }

    pub fn copies(&self) -> &[Copy] {
        &self.copies
    }

    pub fn failed(&self) -> &[(Copy, Problem)] {
        &self.failed
    }
}

struct Task {
    copy: Copy,
    problem: Option<Problem>,
}

fn problem_with(to: &End, part: &Part, found: &[Row], reason: UnmovedReason) -> Option<Problem> {
    let layout = &to.layouts[part.table];
    let problem = |detail: String| Problem::new(part.table, &part.key, reason, detail);
    let Some(first) = found.first() else {
        return Some(problem(format!("{} did not return the row when it was read back", layout.name())));
    };
    if found.iter().any(|row| to.db.difference(layout, &part.row, row).is_none()) {
        return None;
    }
    let ordinal = to.db.difference(layout, &part.row, first)?;
    let [ours, theirs] =
        [&part.row, first].map(|row| clipped(&to.db.show(&layout.fields[ordinal], row.cell(ordinal)), 60));
    let verb = if reason == UnmovedReason::Conflict { "already has this key, with" } else { "stored" };
    Some(Problem {
        column: Some(layout.fields[ordinal].column.name.clone()),
        ..problem(format!("{} {verb} {theirs} instead of {ours}", layout.name()))
    })
}

/// Whether an equal row is known to be a copy that will stay. A dest that is fed from the source has equal rows too.
fn is_trusted(moving: &Moving, part: &Part) -> bool {
    let state = moving.state();
    moving.request.direction != Direction::Archive
        || state.trusts_equal_rows
        || state.redone.contains(&(part.table, part.key.clone()))
}

/// Decides which rows to write: those whose key the dest lacks. An equal row there counts as the copy if it is trusted.
/// Also gives, by table, the stretches of keys in which the dest had no row at all.
async fn look_up(moving: &Moving, to: &mut End, families: Vec<Family>) -> Result<(Vec<Task>, HashMap<usize, Spans>)> {
    let restore = moving.request.is_restore();
    let (mut found, mut vacant) = (Vec::new(), HashMap::default());
    for (table, keys) in
        keys_by_table(to.layouts.len(), families.iter().flat_map(|family| &family.parts)).iter().enumerate()
    {
        // In production a stretch can be full of deleted rows that the server has yet to purge.
        if !restore && let Some(spans) = to.db.vacant_spans(&to.layouts[table], keys).await? {
            vacant.insert(table, spans);
            found.push(HashMap::default());
        } else {
            found.push(to.rows_under(table, keys).await?);
        }
    }
    let mut taken = vec![Vec::new(); found.len()];
    if moving.request.direction == Direction::Archive {
        taken = found.iter().map(|rows| rows.keys().copied().collect()).collect();
    }
    let notes = spares::notes_on(moving, &mut to.db, &to.layouts, &taken).await?;
    let judge = |family: &Family| {
        let note = |part: &Part| notes[part.table].get(&part.key).copied();
        let is_there = |part: &Part| found[part.table].contains_key(&part.key);
        let conflict = |part: &Part| problem_with(to, part, found[part.table].get(&part.key)?, UnmovedReason::Conflict);
        let is_in_doubt = note(&family.parts[0]) == Some(CopyNote::InDoubt);
        let stranger = |part: &Part| {
            (is_there(part) && note(part).is_none() && !is_in_doubt && !is_trusted(moving, part)).then(|| {
                let name = to.layouts[part.table].name();
                let detail = format!(
                    "{name} already has this row, and nothing shows that stowdeck wrote it; if it is a true copy, {ADOPT}"
                );
                Problem::new(part.table, &part.key, UnmovedReason::Conflict, detail)
            })
        };
        let problem = family.parts.iter().find_map(conflict).or_else(|| family.parts.iter().find_map(stranger));
        let is_spare = |part: &Part| problem.is_none() && note(part) == Some(CopyNote::Spare);
        let written = family.parts.iter().map(|part| problem.is_none() && !is_there(part)).collect();
        let spares = (0..family.parts.len()).filter(|ordinal| is_spare(&family.parts[*ordinal])).collect();
        (written, spares, problem)
    };
    let verdicts: Vec<(Vec<bool>, Vec<usize>, Option<Problem>)> = families.iter().map(judge).collect();
    let task = |(family, (written, spares, problem))| Task { copy: Copy { family, written, spares }, problem };
    Ok((families.into_iter().zip(verdicts).map(task).collect(), vacant))
}

/// Reads back what was written for `group`, and returns the families that did not come back the same.
async fn read_back(
    to: &mut End,
    tasks: &[Task],
    group: &[usize],
    vacant: &HashMap<usize, Spans>,
) -> Result<Vec<(usize, Problem)>> {
    let written = || group.iter().flat_map(|ordinal| tasks[*ordinal].copy.written_parts());
    let mut suspects = Vec::new();
    for table in 0..to.layouts.len() {
        let parts: Vec<&Part> = written().filter(|part| part.table == table).collect();
        // Nearly every row comes back byte for byte. The rest are read again, to be judged value by value.
        let unlike = to.not_returned(table, &parts, vacant.get(&table)).await?;
        let keys: Vec<&Key> = parts.iter().filter(|part| unlike.contains(&part.row)).map(|part| &part.key).collect();
        suspects.push((to.rows_under(table, &keys).await?, unlike));
    }
    let check = |part: &Part| {
        let (found, unlike) = &suspects[part.table];
        let found = unlike.contains(&part.row).then(|| found.get(&part.key).map_or(&[][..], Vec::as_slice))?;
        problem_with(to, part, found, UnmovedReason::Altered)
    };
    Ok(group
        .iter()
        .filter_map(|ordinal| Some((*ordinal, tasks[*ordinal].copy.written_parts().find_map(check)?)))
        .collect())
}

/// Inserts parents first. A row that the dest refuses comes back as a problem of the group's first family.
async fn insert(to: &mut End, tasks: &[Task], group: &[usize]) -> Result<Option<Problem>> {
    for (table, layout) in to.layouts.iter().enumerate() {
        let parts = group.iter().flat_map(|ordinal| tasks[*ordinal].copy.written_parts());
        let rows: Vec<&Row> = parts.filter(|part| part.table == table).map(|part| &part.row).collect();
        match to.db.insert(layout, &rows).await {
            Err(error) if error.failure == Failure::Data => {
                let detail = format!("{} refused a row: {}", layout.name(), clipped(&error.message, 300));
                let problem = Problem::new(0, tasks[group[0]].copy.family.key(), UnmovedReason::Rejected, detail);
                return Ok(Some(Problem { column: layout.column_in(&error.message), ..problem }));
            }
            result => result?,
        }
    }
    Ok(None)
}

/// In the write's transaction: a copy that leaves its row in the source is a spare, and any other is not.
async fn set_notes(moving: &Moving, to: &mut End, tasks: &[Task], group: &[usize]) -> Result<()> {
    let note = match moving.request.direction {
        Direction::Copy => Some(CopyNote::Spare),
        Direction::Archive if moving.state().has_copy_notes => None,
        Direction::Archive | Direction::Purge | Direction::Restore => return Ok(()),
    };
    let copies = group.iter().map(|ordinal| &tasks[*ordinal].copy);
    let keys = keys_by_table(to.layouts.len(), copies.flat_map(|copy| copy.written_parts().chain(copy.spare_parts())));
    for (layout, keys) in to.layouts.iter().zip(keys) {
        to.db.set_copy_notes(&layout.table.slot(), &keys, note).await?;
    }
    Ok(())
}

/// Commits each family whole or not at all, halving a group until the rows that the dest refuses stand alone.
async fn write(moving: &Moving, entry: u64, to: &mut End, tasks: &mut [Task]) -> Result<()> {
    let restore = moving.request.is_restore();
    let has_work =
        |ordinal: &usize| tasks[*ordinal].copy.written.contains(&true) || !tasks[*ordinal].copy.spares.is_empty();
    let mut groups: Vec<Vec<usize>> = vec![(0..tasks.len()).filter(has_work).collect()];
    while let Some(mut group) = groups.pop() {
        if group.is_empty() {
            continue;
        }
        to.begin().await?;
        let refusal = insert(to, tasks, &group).await?;
        // What preflight found, such as an engine that keeps its rows, holds only for the table that it saw.
        to.check_definitions().await?;
        to.check_attachments().await?;
        if refusal.is_some() && restore {
            moving.journal(|journal| journal.split(entry))?;
        }
        let problems = match refusal {
            Some(problem) if group.len() == 1 => vec![(group[0], problem)],
            Some(_) => {
                to.db.rollback().await?;
                let size = if group.len() <= SMALLEST_HALVED { 1 } else { group.len().div_ceil(2) };
                groups.extend(group.chunks(size).rev().map(<[usize]>::to_vec));
                continue;
            }
            // Nothing is ever withdrawn from production, so a bad copy must not be committed there.
            None if restore => read_back(to, tasks, &group, &HashMap::default()).await?,
            None => Vec::new(),
        };
        if problems.is_empty() {
            set_notes(moving, to, tasks, &group).await?;
            gates::pass("inserted").await;
            to.db.commit().await?;
            continue;
        }
        to.db.rollback().await?;
        if restore {
            moving.journal(|journal| journal.split(entry))?;
        }
        for (ordinal, problem) in problems {
            tasks[ordinal].copy.written.fill(false);
            tasks[ordinal].problem = Some(problem);
        }
        group.retain(|ordinal| tasks[*ordinal].problem.is_none());
        groups.push(group);
    }
    Ok(())
}

fn owned<'w>(to: &End, tasks: &'w [Task]) -> Vec<Vec<&'w Key>> {
    keys_by_table(to.layouts.len(), tasks.iter().flat_map(|task| task.copy.written_parts()))
}

fn open_entry(
    moving: &Moving,
    owned: &[Vec<&Key>],
    spares: &[Vec<&Key>],
    unconfirmed: Option<Checksums>,
) -> Result<u64> {
    let entry = Entry {
        period: moving.request.selection.period,
        run: moving.work.run,
        step: moving.work.step,
        shard: moving.work.shard.clone(),
        restore: moving.request.is_restore(),
        owned: pack(owned),
        unconfirmed,
        write: Write::AtOnce,
        spares: if spares.iter().all(Vec::is_empty) { Vec::new() } else { pack(spares) },
        marks: Vec::new(),
    };
    moving.journal(|journal| journal.open(entry))
}

pub async fn copy(moving: &Moving, to: &mut End, families: Vec<Family>) -> Result<Verified> {
    let restore = moving.request.is_restore();
    let started = Instant::now();
    let (mut tasks, vacant) = look_up(moving, to, families).await?;
    let unconfirmed = Checksums::of(tasks.iter().flat_map(|task| task.copy.written_parts()));
    let spares = keys_by_table(to.layouts.len(), tasks.iter().flat_map(|task| task.copy.spare_parts()));
    let entry = open_entry(moving, &owned(to, &tasks), &spares, Some(unconfirmed))?;
    gates::pass("journaled").await;
    let troubled = |tasks: &[Task]| tasks.iter().filter(|task| task.problem.is_some()).count();
    let conflicts = troubled(&tasks);
    let written = write(moving, entry, to, &mut tasks).await;
    // A refused key may be another writer's by now, and recovery would withdraw that row.
    if troubled(&tasks) > conflicts {
        moving.journal(|journal| journal.narrow(entry, pack(&owned(to, &tasks))))?;
    }
    written?;
    gates::pass("committed").await;
    to.db.await_flush().await?;
    moving.journal(|journal| journal.confirm(entry))?;
    gates::pass("written").await;
    for (ordinal, problem) in read_back(to, &tasks, &(0..tasks.len()).collect::<Vec<_>>(), &vacant).await? {
        // Production took the row whole, so a difference now is the application's own write.
        tasks[ordinal].problem = Some(if restore { Problem::in_doubt(problem.table, &problem.key) } else { problem });
    }
    let mut verified = Verified { entry: Some(entry), ..Verified::default() };
    for Task { copy, problem } in tasks {
        match problem {
            Some(problem) => verified.failed.push((copy, problem)),
            None => verified.copies.push(copy),
        }
    }
    dest_replica::wait(moving, to, &Vec::from_iter(verified.copies.iter().flat_map(|copy| &copy.family.parts))).await?;
    Ok(Verified { took: started.elapsed(), ..verified })
}

/// The same steps where every copy is new, and either all come back or none does.
pub async fn copy_whole(moving: &Moving, families: Vec<Family>, write: &dyn WholeWriter) -> Result<Verified> {
    if families.is_empty() {
        return Ok(Verified::default());
    }
    let entry = open_entry(moving, &[families.iter().map(Family::key).collect()], &[], None)?;
    gates::pass("journaled").await;
    write.write_and_read_back(entry, &families).await?;
    gates::pass("written").await;
    let copy = |family: Family| Copy { written: vec![true; family.parts.len()], spares: Vec::new(), family };
    Ok(Verified { entry: Some(entry), copies: families.into_iter().map(copy).collect(), ..Verified::default() })
}

#[async_trait]
pub trait WholeWriter: Sync {
    /// Succeeds only once the dest has durably taken, and given back, exactly `families`.
    async fn write_and_read_back(&self, entry: u64, families: &[Family]) -> Result<()>;
}
