//! Writes a batch's rows, without those that the other side refuses.

use anyhow::Result;
use foldhash::HashMap;
use tinyvec::{TinyVec, tiny_vec};

use super::read_back::read_back;
use super::task::Task;
use crate::archive::batch::{Moving, Problem};
use crate::archive::{End, Part, gates, keys_by_table, pointing};
use crate::db::{CopyNote, DbResult, Failure, Layout, Pointer, Row, has_loops};
use crate::model::{Direction, UnmovedReason, clipped};

/// Below this, rows that the dest refuses are found faster one by one than by halving.
const SMALLEST_HALVED: usize = 16;

/// The ordinals of families that point at each other, and so are written together. It is nearly always one.
type Unit = TinyVec<[usize; 1]>;

fn written_in<'t>(tasks: &'t [Task], group: &[usize], table: usize) -> Vec<&'t Part> {
    group.iter().flat_map(|ordinal| tasks[*ordinal].copy.written_parts()).filter(|part| part.table == table).collect()
}

/// Inserts parents first. A row that the dest refuses comes back as a problem of the group's first family.
async fn insert(to: &mut End, tasks: &[Task], group: &[usize]) -> Result<Option<Problem>> {
    let rows = |table: usize| written_in(tasks, group, table).into_iter().map(|part| &part.row).collect();
    let tables: Vec<(&Layout, Vec<&Row>)> =
        to.layouts.iter().enumerate().map(|(table, layout)| (layout, rows(table))).collect();
    let is_looped = has_loops(&to.layouts);
    for tables in tables.chunks(if is_looped { tables.len() } else { 1 }) {
        let (layout, rows) = &tables[0];
        match if is_looped { to.db.insert_together(tables).await } else { to.db.insert(layout, rows).await } {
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

/// Gives restored rows the values that triggers have overwritten. Children go first, since theirs may write to a parent.
async fn undo_stamps(to: &mut End, tasks: &[Task], group: &[usize]) -> DbResult<()> {
    for table in (0..to.layouts.len()).rev() {
        let parts = written_in(tasks, group, table);
        let found = to.rows_under(table, &Vec::from_iter(parts.iter().map(|part| &part.key))).await?;
        let pairs = parts.iter().filter_map(|part| Some((&part.row, found.get(&part.key)?.first()?)));
        let layout = &to.layouts[table];
        let stamped = Vec::from_iter(pairs.filter(|(ours, theirs)| to.db.difference(layout, ours, theirs).is_some()));
        to.db.put_back(layout, &stamped).await?;
    }
    Ok(())
}

/// Reads back inside the write's transaction.
async fn check_write(moving: &Moving, to: &mut End, tasks: &[Task], group: &[usize]) -> Result<Vec<(usize, Problem)>> {
    let mut problems = read_back(to, tasks, group, &HashMap::default()).await?;
    if problems.is_empty() || !moving.request.is_restore() || !moving.request.options.allow_triggers {
        return Ok(problems);
    }
    match undo_stamps(to, tasks, group).await {
        Ok(()) => problems = read_back(to, tasks, group, &HashMap::default()).await?,
        Err(error) if matches!(error.failure, Failure::Denied | Failure::Data) => {
            problems
                .iter_mut()
                .for_each(|(_, problem)| problem.detail += &format!(", and refused to change it back: {error}"));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(problems)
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

async fn add_to_checksums(to: &mut End, tasks: &[Task], group: &[usize]) -> DbResult<()> {
    let Some(summer) = to.summer else { return Ok(()) };
    for (table, layout) in to.layouts.iter().enumerate() {
        let rows = Vec::from_iter(written_in(tasks, group, table).into_iter().map(|part| (&part.key, &part.row)));
        summer.after_insert(&mut to.db, layout, &rows).await?;
    }
    Ok(())
}

/// Production has another row under the key of one that is in conflict, and would take what points at that for its own.
fn hold_back_with_targets(tasks: &mut [Task], targets: &[Vec<usize>]) {
    let mut pointers = vec![Vec::new(); tasks.len()];
    targets.iter().enumerate().for_each(|(own, targets)| targets.iter().for_each(|target| pointers[*target].push(own)));
    let mut failed = Vec::from_iter((0..tasks.len()).filter(|ordinal| tasks[*ordinal].problem.is_some()));
    while let Some(target) = failed.pop() {
        for ordinal in std::mem::take(&mut pointers[target]) {
            let Task { copy, problem } = &mut tasks[ordinal];
            if problem.is_none() {
                let detail = "it points at a row that could not be restored";
                *problem = Some(Problem::new(0, copy.family.key(), UnmovedReason::Referenced, detail));
                copy.written.fill(false);
                failed.push(ordinal);
            }
        }
    }
}

/// Commits each family whole or not at all, halving a group until the rows that the dest refuses stand alone.
pub async fn write(moving: &Moving, entry: u64, to: &mut End, tasks: &mut [Task]) -> Result<()> {
    let restore = moving.request.is_restore();
    // A unit comes after those that it points at.
    let mut all: Vec<Unit> = (0..tasks.len()).map(|ordinal| tiny_vec!([usize; 1] => ordinal)).collect();
    if has_loops(&to.layouts) {
        let pointing = pointing(&Pointer::all_of(&to.layouts), tasks.iter().map(|task| &task.copy.family));
        if restore {
            hold_back_with_targets(tasks, &pointing.targets);
        }
        all = pointing.groups.into_iter().map(Unit::Heap).collect();
    }
    let has_work =
        |ordinal: &usize| tasks[*ordinal].copy.written.contains(&true) || !tasks[*ordinal].copy.spares.is_empty();
    all.iter_mut().for_each(|unit| unit.retain(has_work));
    let mut groups = vec![all];
    if restore && to.layouts[0].is_distributed() {
        moving.journal(|journal| journal.split(entry))?;
        let keys = Vec::from_iter(tasks.iter().map(|task| task.copy.family.key()));
        // There a family is a unit, since no loop is allowed.
        let (units, shards) = (groups.remove(0), to.db.by_citus_shard(&to.layouts[0], &keys).await?);
        groups.extend(
            shards.iter().map(|ordinals| Vec::from_iter(ordinals.iter().map(|ordinal| units[*ordinal].clone()))),
        );
    }
    while let Some(mut units) = groups.pop() {
        units.retain(|unit| !unit.is_empty());
        let group = Vec::from_iter(units.iter().flatten().copied());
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
            Some(problem) if units.len() == 1 => {
                let of = |ordinal: &usize| {
                    (*ordinal, Problem { key: tasks[*ordinal].copy.family.key().clone(), ..problem.clone() })
                };
                group.iter().map(of).collect()
            }
            Some(_) => {
                to.db.rollback().await?;
                let size = if units.len() <= SMALLEST_HALVED { 1 } else { units.len().div_ceil(2) };
                groups.extend(units.chunks(size).rev().map(<[Unit]>::to_vec));
                continue;
            }
            // A bad copy could not be withdrawn from production, nor be found again without a key.
            None if restore || to.layouts.iter().any(Layout::is_keyless) => {
                check_write(moving, to, tasks, &group).await?
            }
            None => Vec::new(),
        };
        if problems.is_empty() {
            set_notes(moving, to, tasks, &group).await?;
            add_to_checksums(to, tasks, &group).await?;
            gates::pass("inserted").await;
            if restore {
                moving.journal(|journal| journal.send(entry))?;
            }
            gates::pass("sending").await;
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
        units.iter_mut().for_each(|unit| unit.retain(|ordinal| tasks[*ordinal].problem.is_none()));
        groups.push(units);
    }
    Ok(())
}
