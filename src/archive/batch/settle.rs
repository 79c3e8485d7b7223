//! Step 6 of a batch: after the delete, withdraws the copies of rows that remain, tries changed rows again, and reports.

use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use foldhash::{HashMap, HashSet};

use super::backlog::{Backlog, Moved};
use super::delete::delete;
use super::{Batch, Deletion, Fate, Moving, Problem, Receiver, Settler, Verified, shared, spares};
use crate::archive::{End, Family, gates, keeping_alive, read_by_key};
use crate::db::{Awaited, Filter, Key, Lock, PackedKeys};
use crate::model::{Direction, UnmovedReason, Wait};
use crate::work::Waiter;

/// The wait before each further try of a locked row. A row gets three tries in all.
const LOCK_WAITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

const ASK_WHO_BLOCKS_EVERY: Duration = Duration::from_secs(3);
const CHANGING: &str = "another transaction changed it at every try";

pub struct TableSettler {
    pub from: End,
    pub filter: Option<Filter>,
    pub asked_who_blocks: Option<Instant>,
    pub backlog: Backlog,
}

/// What a batch's tries have come to so far, by root key.
#[derive(Default)]
struct Tries {
    problems: HashMap<Key, Problem>,
    /// The other side has a copy that may not be withdrawn.
    doubled: HashSet<Key>,
    /// The rows that deserve another try.
    again: HashMap<Key, UnmovedReason>,
}

impl Tries {
    fn note<'v>(&mut self, moving: &Moving, verified: &'v Verified, fates: Vec<Fate>) -> Deletion<'v> {
        let mut deletion = Deletion { entry: verified.entry(), moved: Vec::new(), unmoved: Vec::new() };
        for (copy, fate) in verified.copies().iter().zip(fates) {
            let key = copy.family.key();
            match fate {
                Fate::Deleted => {
                    self.doubled.remove(key);
                    deletion.moved.push(&copy.family);
                    continue;
                }
                Fate::Changed => _ = self.again.insert(key.clone(), UnmovedReason::Changing),
                Fate::NotLocked => _ = self.again.insert(key.clone(), UnmovedReason::Locked),
                Fate::Held => _ = self.again.insert(key.clone(), UnmovedReason::Referenced),
                Fate::NoLongerDue => {}
                Fate::Refused(reason, why) => _ = self.problems.insert(key.clone(), Problem::new(0, key, reason, why)),
            }
            if moving.request.is_restore() || copy.relies_on_earlier_copy() {
                self.doubled.insert(key.clone());
            }
            deletion.unmoved.push(copy);
        }
        for (copy, problem) in verified.failed() {
            self.problems.insert(copy.family.key().clone(), problem.clone());
            deletion.unmoved.push(copy);
        }
        deletion
    }
}

impl TableSettler {
    /// One try, ending with its journal entry closed or in the backlog.
    async fn try_once(
        &mut self,
        moving: &Moving,
        to: &dyn Receiver,
        verified: Verified,
        tries: &mut Tries,
    ) -> Result<()> {
        let request = &moving.request;
        gates::pass("verified").await;
        to.before_delete(moving, &mut self.from, &verified).await?;
        let fates = if request.direction == Direction::Copy {
            self.from.check_definitions().await?;
            vec![Fate::Deleted; verified.copies().len()]
        } else {
            delete(moving, &mut self.from, self.filter.as_ref(), &verified).await?
        };
        let deletion = tries.note(moving, &verified, fates);
        let mut problems = to.after_delete(moving, &mut self.from, &deletion).await?;
        // These cannot wait for the batch's end: once the entry is closed, a crash would leave no trace of them.
        let in_doubt = tries.problems.extract_if(|_, problem| problem.reason == UnmovedReason::InDoubt);
        problems.extend(in_doubt.map(|(_, problem)| problem));
        to.remember(moving, &mut self.from, &problems).await?;
        // A purge has no entry by which recovery could count its rows.
        let is_lazy = self.from.flushing.is_lazy() && request.direction != Direction::Purge;
        // A row that stays may have another try, and no key may be in two open entries.
        let is_deferred = is_lazy && deletion.unmoved.is_empty();
        if is_lazy && !is_deferred {
            self.backlog.clear(moving, &mut self.from.db).await?;
            if !deletion.moved.is_empty() {
                self.from.db.await_flush().await?;
            }
        }
        let is_listed = match &request.selection.moved_by {
            None => request.direction == Direction::Archive,
            Some(_) => self.from.layouts[0].is_keyless(),
        };
        let keys = deletion.moved.iter().flat_map(|family| family.root_keys());
        let keys = (is_listed && !deletion.moved.is_empty()).then(|| PackedKeys::pack(keys));
        let mut tallies = self.backlog.tallies(moving);
        tallies.add(&moving.work, request, &self.from.db, &self.from.layouts, &deletion.moved);
        let rows = deletion.moved.iter().map(|family| family.parts.len() as u64).sum();
        let moved = Moved { entry: verified.entry(), rows, keys, tallies };
        moving.report(&self.from, &problems)?;
        if !is_deferred {
            return moved.record(moving);
        }
        self.backlog.add(moved);
        Ok(())
    }

    /// The rows that deserve another try and are still due. Those that cannot have one become problems.
    async fn read_again(
        &mut self,
        moving: &Moving,
        batch: &mut Batch,
        tries: &mut Tries,
        may_go_on: bool,
    ) -> Result<Vec<Family>> {
        let again = std::mem::take(&mut tries.again);
        let End { db, layouts, .. } = &mut self.from;
        let mut families = read_by_key(db, layouts, &Vec::from_iter(again.keys()), self.filter.as_ref()).await?;
        moving.keep_to_quotas(&mut families);
        spares::pass_over(moving, db, layouts, &mut families).await?;
        let (deferred, tied) = shared::untangle(moving, db, layouts, self.filter.as_ref(), &mut families).await?;
        tries.problems.extend(tied.into_iter().map(|problem| (problem.key.clone(), problem)));
        for key in deferred {
            match may_go_on {
                true => _ = tries.again.insert(key, UnmovedReason::Changing),
                false => {
                    _ = tries.problems.insert(key.clone(), Problem::new(0, &key, UnmovedReason::Changing, CHANGING))
                }
            }
        }
        families.retain(|family| {
            let Some(reason) = again.get(family.key()) else { return false };
            let goes_on = may_go_on && moving.reserve(std::slice::from_ref(family), &mut batch.reserved);
            let detail = match reason {
                UnmovedReason::Locked => "another transaction had it locked at every try",
                UnmovedReason::Referenced => "a row that is not moved points at it",
                _ => CHANGING,
            };
            let is_not_due = *reason == UnmovedReason::Referenced && moving.request.selection.unreferenced;
            if !goes_on && !is_not_due {
                tries.problems.insert(family.key().clone(), Problem::new(0, family.key(), *reason, detail));
            }
            goes_on
        });
        Ok(families)
    }

    async fn name_blocker(&mut self, moving: &Moving) -> Result<()> {
        if self.asked_who_blocks.is_some_and(|at| at.elapsed() < ASK_WHO_BLOCKS_EVERY) {
            return Ok(());
        }
        self.asked_who_blocks = Some(Instant::now());
        let table = self.from.layouts[0].name().clone();
        let blocker = self.from.db.engine.blocker(Awaited::Rows(&table)).await?;
        moving.work.keep_waiting(Waiter::Lock, Wait::blocked(format!("a due row of {table}"), blocker), None);
        Ok(())
    }

    /// Identical rows of a table with no key share a problem. How many of them are in doubt is not known.
    async fn one_for_each_row(&mut self, problems: &[Problem]) -> Result<Vec<Problem>> {
        let is_keyless = self.from.layouts[0].is_keyless();
        let is_shared =
            |problem: &Problem| is_keyless && problem.table == 0 && problem.reason != UnmovedReason::InDoubt;
        let keys = Vec::from_iter(problems.iter().filter(|problem| is_shared(problem)).map(|problem| &problem.key));
        if keys.is_empty() {
            return Ok(problems.to_vec());
        }
        let counts = self.from.counts(0, &keys).await?;
        let rows = |problem: &Problem| counts.get(&problem.key).map_or(1, |rows| *rows.max(&1));
        Ok(problems.iter().flat_map(|problem| std::iter::repeat_n(problem.clone(), rows(problem))).collect())
    }

    async fn report(&mut self, moving: &Moving, to: &dyn Receiver, batch: &mut Batch, mut tries: Tries) -> Result<()> {
        for key in self.from.present(0, &Vec::from_iter(&tries.doubled), Lock::None).await? {
            let column = tries.problems.remove(key).and_then(|problem| problem.column);
            if !moving.state().doubted.contains(key) {
                batch.problems.push(Problem { column, ..Problem::in_doubt(0, key) });
            }
        }
        for (table, keys) in batch.doubts.iter().flat_map(|doubts| doubts.keys.iter().enumerate().skip(1)) {
            let doubled = self.from.present(table, &Vec::from_iter(keys), Lock::None).await?;
            batch.problems.extend(doubled.into_iter().map(|key| Problem::in_doubt(table, key)));
        }
        // A row that was met twice may have moved with the earlier batch, and then only seems to be in conflict.
        let remaining = self.from.present(0, &Vec::from_iter(tries.problems.keys()), Lock::None).await?;
        batch.problems.extend(remaining.into_iter().map(|key| tries.problems[key].clone()));
        batch.problems.sort_by(|a, b| (a.key.bytes().len(), &a.key).cmp(&(b.key.bytes().len(), &b.key)));
        to.remember(moving, &mut self.from, &batch.problems).await?;
        let problems = self.one_for_each_row(&batch.problems).await?;
        moving.report(&self.from, &problems)?;
        batch.doubts.as_ref().map_or(Ok(()), |doubts| moving.journal(|journal| journal.close(doubts.entry)))
    }
}

#[async_trait]
impl Settler for TableSettler {
    async fn settle(
        &mut self,
        moving: &Moving,
        to: &dyn Receiver,
        batch: &mut Batch,
        verified: Verified,
    ) -> Result<()> {
        let doubled = batch.doubts.iter().flat_map(|doubts| doubts.keys[0].clone()).collect();
        let mut tries = Tries { doubled, ..Tries::default() };
        self.try_once(moving, to, verified, &mut tries).await?;
        let limits = moving.limits();
        if !tries.again.is_empty() && moving.state().pace.note_meeting(&limits) {
            moving.work.info(Wait::EasingOff.to_string());
        }
        if batch.from_replica {
            tries.doubled.clear();
            tries.again.extend(tries.problems.drain().map(|(key, problem)| (key, problem.reason)));
        }
        let mut waits = LOCK_WAITS.into_iter();
        while !tries.again.is_empty() {
            let wait = waits.next();
            if let Some(wait) = wait
                && tries.again.values().any(|reason| *reason == UnmovedReason::Locked)
            {
                // Most locks are gone by the second try.
                if waits.len() == 0 {
                    self.name_blocker(moving).await?;
                }
                tokio::time::sleep(wait).await;
            }
            let families = self.read_again(moving, batch, &mut tries, wait.is_some()).await?;
            if !families.is_empty() {
                let verified = keeping_alive(&mut self.from.db, to.copy(moving, families)).await??;
                self.try_once(moving, to, verified, &mut tries).await?;
            }
        }
        if tries.problems.values().all(|problem| problem.reason != UnmovedReason::Locked) {
            moving.work.forget_wait(Waiter::Lock);
        }
        self.report(moving, to, batch, tries).await?;
        if self.from.flushing.is_lazy() {
            self.backlog.take_over(batch);
        }
        Ok(())
    }

    async fn tend(&mut self, moving: &Moving) -> Result<()> {
        self.backlog.tend(moving, &mut self.from.db).await
    }

    async fn ping(&mut self) -> Result<()> {
        Ok(self.from.db.ping().await?)
    }

    async fn close(&mut self, moving: &Moving) -> Result<()> {
        self.backlog.clear(moving, &mut self.from.db).await?;
        if moving.request.is_restore() { moving.release(&mut self.from).await } else { Ok(()) }
    }
}
