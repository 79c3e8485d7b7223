//! Which of a batch's rows the other side lacks.

use anyhow::Result;
use foldhash::HashMap;

use super::task::{Copy, Task, problem_with};
use crate::archive::batch::{Moving, Problem, spares};
use crate::archive::plan::ADOPT;
use crate::archive::{End, Family, Part, keys_by_table};
use crate::db::{CopyNote, Spans};
use crate::model::{Direction, UnmovedReason};

/// Whether an equal row is known to be a copy that will stay. A dest that is fed from the source has equal rows too.
fn is_trusted(moving: &Moving, part: &Part) -> bool {
    let state = moving.state();
    moving.request.direction != Direction::Archive
        || state.trusts_equal_rows
        || state.redone.contains(&(part.table, part.key.clone()))
}

fn doubt_of_replication(moving: &Moving, to: &End, part: &Part) -> Option<Problem> {
    let state = moving.state();
    let primary = state.halted_primary.as_ref().filter(|_| !state.redone.contains(&(part.table, part.key.clone())))?;
    let detail = format!(
        "{} already has this row, but the dest's replication from {primary} is halted, and may yet delete it; \
         let it catch up, or end it with RESET REPLICA ALL",
        to.layouts[part.table].name()
    );
    Some(Problem::new(part.table, &part.key, UnmovedReason::Conflict, detail))
}

/// An equal root does not show that the identical rows of a child with no key are the family's own. `there` counts them.
fn doubt_of_twins(moving: &Moving, to: &End, family: &Family, there: impl Fn(&Part) -> usize) -> Option<Problem> {
    let state = moving.state();
    if moving.request.adopts || state.trusts_equal_rows || state.redone.contains(&(0, family.key().clone())) {
        return None;
    }
    let sets = family.parts.chunk_by(Part::eq).filter(|set| to.layouts[set[0].table].is_keyless());
    let twin = sets.clone().map(|set| &set[0]).find(|part| there(part) > 0)?;
    // A family that production has whole is the same one, as a single equal row is.
    let is_whole = moving.request.is_restore() && sets.into_iter().all(|set| there(&set[0]) == set.len());
    let detail = format!(
        "{} already has this row, and {}, which has no key, has rows like its children's. They may be copies or further \
         rows, so both sides are kept; if they are copies, {ADOPT}",
        to.layouts[0].name(),
        to.layouts[twin.table].name()
    );
    (!is_whole).then(|| Problem::new(0, family.key(), UnmovedReason::Conflict, detail))
}

/// Decides which rows to write: those whose key the dest lacks. An equal row there counts as the copy if it is trusted.
/// Also gives, by table, the stretches of keys in which the dest had no row at all.
pub async fn look_up(
    moving: &Moving,
    to: &mut End,
    families: Vec<Family>,
) -> Result<(Vec<Task>, HashMap<usize, Spans>)> {
    let restore = moving.request.is_restore();
    let (mut found, mut vacant) = (Vec::new(), HashMap::default());
    for (table, keys) in
        keys_by_table(to.layouts.len(), families.iter().flat_map(|family| &family.parts)).iter().enumerate()
    {
        // In production a stretch can be full of deleted rows that the server has yet to purge.
        if !restore
            && !to.layouts[table].is_keyless()
            && let Some(spans) = to.db.vacant_spans(&to.layouts[table], keys).await?
        {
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
                    "{name} already has this row, from an earlier move of its key or from another writer; if it is a true copy, {ADOPT}"
                );
                Problem::new(part.table, &part.key, UnmovedReason::Conflict, detail)
            })
        };
        let keyed = || family.parts.iter().filter(|part| !to.layouts[part.table].is_keyless());
        let problem = keyed()
            .find_map(conflict)
            .or_else(|| keyed().filter(|part| is_there(part)).find_map(|part| doubt_of_replication(moving, to, part)))
            .or_else(|| keyed().find_map(stranger));
        let problem = problem.or_else(|| {
            let there = |part: &Part| found[part.table].get(&part.key).map_or(0, Vec::len);
            let has_equal_root = !to.layouts[0].is_keyless() && is_there(&family.parts[0]) && !is_in_doubt;
            has_equal_root.then(|| doubt_of_twins(moving, to, family, there)).flatten()
        });
        let is_spare = |part: &Part| problem.is_none() && note(part) == Some(CopyNote::Spare);
        let written = family.parts.iter().map(|part| problem.is_none() && !is_there(part));
        let spares = (0..family.parts.len()).filter(|ordinal| is_spare(&family.parts[*ordinal])).collect();
        let mut copy = Copy { spares, ..Copy::of(Family { parts: Vec::new() }, written) };
        if problem.is_none() {
            let relies = match to.layouts[0].is_keyless() {
                true => restore && moving.state().redone.contains(&(0, family.key().clone())),
                false => is_there(&family.parts[0]),
            };
            copy.count_keyless(family, &to.layouts, &found, relies);
        }
        Task { copy, problem }
    };
    let mut tasks: Vec<Task> = families.iter().map(judge).collect();
    drop((notes, taken, found));
    tasks.iter_mut().zip(families).for_each(|(task, family)| task.copy.family = family);
    Ok((tasks, vacant))
}
