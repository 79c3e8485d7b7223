//! Step 5 of a batch: the one place where a move deletes from the side that it empties.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashMap;

use super::diverged::diverged;
use super::{Moving, Problem, Verified, loops, shared};
use crate::archive::journal::pack;
use crate::archive::{End, Family, KEEPALIVE, gates, gather, keys_by_table, referenced_roots};
use crate::db::{Budget, DbResult, Failure, Filter, Flushing, Key, Layout, Lock, Row, has_loops, repeated};
use crate::model::UnmovedReason;
use crate::work::Waiter;

/// How long the source counts as having the other primaries' changes, within one batch.
const CAUGHT_UP_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fate {
    Deleted,
    Changed,
    NoLongerDue,
    /// Another transaction holds it, or it is gone.
    NotLocked,
    /// A row that stays points at it.
    Held,
    /// The server would not delete exactly these rows, or a row that is not due needs them.
    Refused(UnmovedReason, String),
}

/// Locks the families, and deletes those that still match and still equal their copies.
async fn lock_and_delete(
    moving: &Moving,
    from: &mut End,
    filter: Option<&Filter>,
    families: &[&Family],
    by_runs: Option<&Layout>,
    diverged: Vec<Problem>,
) -> DbResult<Vec<Fate>> {
    let ordinals: LazyLock<HashMap<&Key, usize>, _> =
        LazyLock::new(|| families.iter().enumerate().map(|(ordinal, family)| (family.key(), ordinal)).collect());
    let keys: Vec<&Key> = families.iter().map(|family| family.key()).collect();
    let mut fates = vec![Fate::NotLocked; families.len()];
    let mut parents = Vec::new();
    let layout = &from.layouts[0];
    let has_several_rows = from.layouts.len() > 1 || layout.is_keyless();
    let mut next = 0;
    let mut judge = |matches: bool, row: Row| {
        // Rows usually come in the order of their reading, and then need no hashing.
        let key = layout.key_of(&row);
        let Some(ordinal) = (keys.get(next) == Some(&&key)).then_some(next).or_else(|| ordinals.get(&key).copied())
        else {
            return;
        };
        next = ordinal + 1;
        match matches {
            true if has_several_rows => parents.push(row),
            true => fates[ordinal] = if row == families[ordinal].parts[0].row { Fate::Deleted } else { Fate::Changed },
            false => fates[ordinal] = Fate::NoLongerDue,
        }
    };
    // A count of identical rows must miss none.
    let lock = if layout.is_keyless() { Lock::All } else { Lock::SkipBusy };
    from.db.fetch_each(by_runs.unwrap_or(layout), &keys, lock, filter, &mut judge).await?;
    // Children are never skipped: one that was missed would be orphaned.
    let mut locked = gather(&mut from.db, &from.layouts, parents, Lock::All, &mut { Budget::UNLIMITED }).await?;
    moving.keep_to_quotas(&mut locked);
    let mut tied = Vec::new();
    if moving.request.is_restore() {
        let state = moving.state();
        for family in &mut locked {
            family.parts.retain(|part| !state.spare_children.contains(&(part.table, part.key.clone())));
        }
    }
    if shared::can_share(&from.layouts) {
        match moving.request.is_restore() {
            true => shared::leave_to_later_parents(moving, &mut from.db, &from.layouts, &mut locked).await?,
            false => {
                let due = shared::Due::under_lock(moving, filter);
                tied = shared::tied_to_live_rows(&mut from.db, &from.layouts, due, &locked).await?;
            }
        }
    }
    for family in locked {
        let ordinal = ordinals[family.key()];
        fates[ordinal] = if family == *families[ordinal] { Fate::Deleted } else { Fate::Changed };
    }
    for problem in tied {
        fates[ordinals[&problem.key]] = Fate::Refused(problem.reason, problem.detail);
    }
    for problem in diverged {
        let fate = &mut fates[ordinals[&problem.key]];
        if *fate == Fate::Deleted {
            *fate = Fate::Refused(problem.reason, problem.detail);
        }
    }
    let due = families.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Deleted).map(|(family, _)| *family);
    for key in referenced_roots(&mut from.db, &from.layouts, &Vec::from_iter(due), true).await? {
        fates[ordinals[&key]] = Fate::NoLongerDue;
    }
    if has_loops(&from.layouts) && !moving.request.is_restore() {
        let due = Vec::from_iter(
            families.iter().zip(&fates).filter(|(_, fate)| **fate == Fate::Deleted).map(|(family, _)| *family),
        );
        for (ordinal, _) in loops::held(moving, &mut from.db, &from.layouts, &due, true).await? {
            fates[ordinals[due[ordinal].key()]] = Fate::Held;
        }
    }
    gates::pass("locked").await;
    // Only now: MariaDB lets a new table point at rows until they are locked.
    if !from.db.engine.dialect().holds_attachments() {
        from.check_attachments().await?;
    }
    from.delete_families(&leaving(from, families, &fates), by_runs).await?;
    from.legal_holds.check_again(&mut from.db).await?;
    Ok(fates)
}

fn leaving<'a>(from: &End, families: &[&'a Family], fates: &[Fate]) -> Vec<Vec<&'a Key>> {
    let deleted = families.iter().zip(fates).filter(|(_, fate)| **fate == Fate::Deleted);
    keys_by_table(from.layouts.len(), deleted.flat_map(|(family, _)| &family.parts))
}

/// A stop does not end the wait: it cuts the batch off, and its copies are withdrawn.
async fn wait_while_held(moving: &Moving, from: &mut End) -> DbResult<()> {
    let mut pinged = Instant::now();
    while moving.work.control.borrow().forbids_deletes() {
        moving.state().last_progress = Instant::now();
        tokio::time::sleep(Duration::from_millis(20)).await;
        if pinged.elapsed() > KEEPALIVE {
            from.db.ping().await?;
            pinged = Instant::now();
        }
    }
    Ok(())
}

/// Waits until `families` may be deleted, and gives those that a replica forbids. `caught_up` is when the source last had
/// the other primaries' changes.
async fn wait_for_turn(
    moving: &Moving,
    from: &mut End,
    families: &[&Family],
    caught_up: &mut Option<Instant>,
) -> Result<Vec<Problem>> {
    loop {
        wait_while_held(moving, from).await?;
        if caught_up.is_none_or(|at| at.elapsed() >= CAUGHT_UP_FOR) {
            let tell = |wait| {
                moving.keep_waiting(Waiter::OtherPrimary, wait);
                Ok(())
            };
            from.other_primaries.catch_up(&mut from.db, tell).await?;
            moving.work.end_wait(Waiter::OtherPrimary);
            *caught_up = Some(Instant::now());
        }
        let problems = diverged(&mut from.own_writes, &mut from.db, &from.layouts, families).await;
        if !moving.work.control.borrow().forbids_deletes() {
            return Ok(problems);
        }
    }
}

/// The fate of each verified family.
pub async fn delete(
    moving: &Moving,
    from: &mut End,
    filter: Option<&Filter>,
    verified: &Verified,
) -> Result<Vec<Fate>> {
    if from.flushing == Flushing::AtCommit {
        from.flushing = from.db.engine.flushing().await?;
    }
    if let (Flushing::Lazily(boot) | Flushing::Seldom(boot), Some(entry)) = (from.flushing, verified.entry()) {
        moving.journal(|journal| journal.note_lazy_boot(entry, boot))?;
    }
    from.layouts[0].meant = filter.map(|filter| filter.sql.clone()).filter(|sql| !sql.is_empty());
    let all: Vec<&Family> = verified.copies().iter().map(|copy| &copy.family).collect();
    let mut fates = vec![Fate::NotLocked; all.len()];
    let keys = Vec::from_iter(all.iter().map(|family| family.key()));
    for ordinals in from.db.by_citus_shard(&from.layouts[0], &keys).await? {
        let families = Vec::from_iter(ordinals.iter().map(|ordinal| all[*ordinal]));
        let own = delete_in_parts(moving, from, filter, verified, &families).await?;
        ordinals.into_iter().zip(own).for_each(|(ordinal, fate)| fates[ordinal] = fate);
    }
    Ok(fates)
}

/// On a lock conflict it gives way at once, and tries the halves on their own.
async fn delete_in_parts(
    moving: &Moving,
    from: &mut End,
    filter: Option<&Filter>,
    verified: &Verified,
    all: &[&Family],
) -> Result<Vec<Fate>> {
    let mut fates = Vec::with_capacity(all.len());
    let (mut groups, mut caught_up) = (vec![all], None::<Instant>);
    while let Some(mut group) = groups.pop().filter(|group| !group.is_empty()) {
        let limits = moving.limits();
        let (splits, most) = {
            let state = moving.state();
            (state.splits_deletes, state.pace.delete_rows(&limits))
        };
        // A little over is better than two halves.
        if let (true, parts @ 2..) = (splits, (group.len() + most * 3 / 4) / most) {
            let (first, rest) = group.split_at(group.len() / parts);
            group = first;
            groups.push(rest);
        }
        let diverged = wait_for_turn(moving, from, group, &mut caught_up).await?;
        from.begin().await?;
        from.lock_definitions().await?;
        if from.db.engine.dialect().holds_attachments() {
            from.check_attachments().await?;
        }
        // In a loop a cascade could take one of the rows, and so make up for a stranger in the count.
        let by_runs = match has_loops(&from.layouts) {
            true => None,
            false => from.db.by_id_runs(&from.layouts[0], &Vec::from_iter(group.iter().map(|one| one.key()))).await?,
        };
        let locked_at = Instant::now();
        let outcome = match lock_and_delete(moving, from, filter, group, by_runs.as_ref(), diverged).await {
            Err(error) if matches!(error.failure, Failure::Busy | Failure::Data) => {
                from.db.rollback().await?;
                match group.split_at(group.len() / 2) {
                    ([], _) if error.failure == Failure::Busy => fates.push(Fate::NotLocked),
                    ([], _) => fates.push(Fate::Refused(UnmovedReason::Rejected, error.message)),
                    (first, second) => groups.extend([second, first]),
                }
                continue;
            }
            outcome => outcome?,
        };
        // Asked while the rows are locked, so that no host can have taken the table over and restored them.
        if !moving.work.has_lease() {
            from.db.rollback().await?;
            groups.push(group);
            continue;
        }
        // Without a durable mark there is no commit: the error ends the connection, which rolls back.
        let (marked, is_keyless) = (leaving(from, group, &outcome), from.layouts[0].is_keyless());
        match verified.entry() {
            Some(entry) if is_keyless => {
                // Only a restore leaves some of a set of identical rows.
                let sets = if moving.request.is_restore() { &marked[0][..] } else { &[] };
                let remaining = repeated(from.counts(0, sets).await?);
                moving.journal(|journal| journal.mark_removal(entry, &marked[0], &remaining))?;
            }
            Some(entry) => moving.journal(|journal| journal.mark(entry, pack(&marked)))?,
            None => {}
        }
        gates::pass("marked").await;
        match from.db.commit().await {
            Err(error) if error.is_rolled_back => {
                verified.entry().map_or(Ok(()), |entry| moving.journal(|journal| journal.unmark(entry)))?;
                fates.extend(outcome.into_iter().map(|fate| if fate == Fate::Deleted { Fate::Changed } else { fate }));
                continue;
            }
            committed => committed?,
        }
        let locked_for = locked_at.elapsed();
        if is_keyless && let Some(entry) = verified.entry() {
            moving.journal(|journal| journal.confirm_removal(entry))?;
        }
        moving.state().pace.note_lock(&limits, group.len(), locked_for);
        moving.work.meter.counters().lock_times.push(locked_for);
        fates.extend(outcome);
        gates::pass("deleted").await;
    }
    Ok(fates)
}
