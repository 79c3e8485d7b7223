//! Takes a verified batch to its end: delete, withdraw spare copies, try changed rows again, report.

use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::copier::{Copy, Verified};
use super::end::End;
use super::family::{keys_by_table, read_by_key};
use super::gates;
use super::ledger::{Ledger, Problem};
use super::pace::EASING_OFF;
use super::pipeline::keeping_alive;
use super::reader::Batch;
use super::receiver::Receiver;
use super::remover::{Fate, remove};
use super::request::Direction;
use super::{spares, trial};
use crate::db::{CopyNote, Filter, Key, Lock, PackedKeys, TableName};
use crate::model::moment::Moment;
use crate::model::run::LeftReason;

/// The wait before each further try of a locked row. A row gets three tries in all.
const LOCK_WAITS: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(500)];

pub struct Settler<'a> {
    pub ledger: &'a Ledger,
    pub from: &'a mut End,
    pub to: &'a Receiver,
    pub filter: Option<&'a Filter>,
    /// Names the production table among the exemptions.
    pub table_id: &'a str,
    /// The archive's tables.
    pub archives: &'a [TableName],
}

/// What a batch's tries have come to so far, by root key.
#[derive(Default)]
struct Outcome {
    problems: HashMap<Key, Problem>,
    /// The other side holds a copy that may not be withdrawn.
    doubled: HashSet<Key>,
}

impl Settler<'_> {
    /// Withdraws the owned copies of rows that remain, and returns the rows that have vanished.
    async fn withdraw(&mut self, entry: Option<u64>, staying: &[&Copy]) -> Result<Vec<Problem>> {
        let (to, entry) = match (self.to, entry) {
            (to, Some(entry)) if !self.ledger.request.is_restore() && !staying.is_empty() => (to, entry),
            _ => return Ok(Vec::new()),
        };
        let to = match to {
            Receiver::Nothing => return Ok(Vec::new()),
            Receiver::Table(to) => to,
            Receiver::Files(to) => {
                let roots: Vec<&Key> = staying.iter().map(|copy| copy.family.key()).collect();
                let remaining = self.from.answered(0, &roots).await?.into_iter().collect();
                gates::pass("withdrawing").await;
                return keeping_alive(&mut self.from.db, to.withdraw(entry, roots, remaining)).await?;
            }
        };
        let (mut spare, mut vanished) = (Vec::new(), Vec::new());
        for (table, owned) in
            keys_by_table(self.from.layouts.len(), staying.iter().flat_map(|copy| copy.written_parts()))
                .iter()
                .enumerate()
        {
            let remaining = self.from.answered(table, owned).await?;
            vanished
                .extend(owned.iter().filter(|key| !remaining.contains(*key)).map(|key| Problem::vanished(table, key)));
            spare.push(remaining.into_iter().collect());
        }
        gates::pass("withdrawing").await;
        keeping_alive(&mut self.from.db, async { to.lock().await.withdraw(&spare).await }).await??;
        Ok(vanished)
    }

    /// Has the archive remember which of its copies `problems` are about.
    async fn note_reported(&mut self, problems: &[Problem]) -> Result<()> {
        match self.to {
            _ if !problems
                .iter()
                .any(|problem| matches!(problem.reason, LeftReason::Vanished | LeftReason::InDoubt)) =>
            {
                Ok(())
            }
            Receiver::Table(_) if self.ledger.request.is_restore() => {
                spares::note_reported(self.ledger, self.from, problems).await
            }
            Receiver::Table(to) => {
                let noting = async { spares::note_reported(self.ledger, &mut *to.lock().await, problems).await };
                keeping_alive(&mut self.from.db, noting).await?
            }
            Receiver::Nothing | Receiver::Files(_) => Ok(()),
        }
    }

    /// The archive's rows of families that stay are spares where production has them too: what the application does to
    /// them there must stand.
    async fn note_spares(&mut self, staying: &[&Copy]) -> Result<()> {
        let Receiver::Table(to) = self.to else { return Ok(()) };
        let is_restore = self.ledger.request.is_restore();
        let parts =
            staying.iter().flat_map(|copy| copy.written_parts().filter(|_| is_restore).chain(copy.spare_parts()));
        let rows: Vec<(usize, &Key)> = parts.map(|part| (part.table, &part.key)).collect();
        if is_restore {
            self.ledger.state().redone.extend(rows.iter().map(|(table, key)| (*table, (*key).clone())));
            return spares::note(self.ledger, self.from, rows.into_iter(), CopyNote::Spare).await;
        }
        if rows.is_empty() {
            return Ok(());
        }
        let noting =
            async { spares::note(self.ledger, &mut *to.lock().await, rows.into_iter(), CopyNote::Spare).await };
        keeping_alive(&mut self.from.db, noting).await?
    }

    /// No row follows the trial batch until the dest is seen to have kept that.
    async fn mind_trial(&mut self, verified: &Verified) -> Result<()> {
        let Receiver::Table(to) = self.to else { return Ok(()) };
        if verified.copies().is_empty() {
            return Ok(());
        }
        if trial::sit_out(self.ledger, false).await {
            keeping_alive(&mut self.from.db, async { trial::check(self.ledger, &mut *to.lock().await).await })
                .await??;
        }
        trial::save_if_early(self.ledger, self.from, &Vec::from_iter(verified.copies().iter().map(|copy| &copy.family)))
    }

    /// One try, ending with its journal entry closed. Returns the keys that deserve another.
    async fn try_once(&mut self, verified: Verified, outcome: &mut Outcome) -> Result<Vec<(Key, LeftReason)>> {
        let (context, request) = (&self.ledger.context, &self.ledger.request);
        // Before the delete, so that no crash leaves a restored row without its exemption.
        if let Some(span) = request.exempt.filter(|_| !verified.copies().is_empty()) {
            let keys: Vec<&[u8]> = verified.copies().iter().map(|copy| copy.family.key().bytes()).collect();
            context.store.exempt(self.table_id, &request.table, &keys, context.run, Moment::now() + span).await?;
        }
        gates::pass("verified").await;
        self.mind_trial(&verified).await?;
        let fates = match request.direction {
            Direction::Copy => {
                self.from.check_definitions().await?;
                vec![Fate::Left; verified.copies().len()]
            }
            _ => remove(self.ledger, self.from, self.filter, &verified).await?,
        };
        let (mut left, mut staying, mut again) = (Vec::new(), Vec::new(), Vec::new());
        for (copy, fate) in verified.copies().iter().zip(fates) {
            let key = copy.family.key();
            match fate {
                Fate::Left => {
                    outcome.doubled.remove(key);
                    left.push(&copy.family);
                    continue;
                }
                Fate::Changed => again.push((key.clone(), LeftReason::Changing)),
                Fate::NotLocked => again.push((key.clone(), LeftReason::Locked)),
                Fate::NoLongerDue => {}
                Fate::Refused(message) => {
                    drop(outcome.problems.insert(key.clone(), Problem::new(0, key, LeftReason::Rejected, message)))
                }
            }
            if request.is_restore() || copy.relies_on_earlier_copy() {
                outcome.doubled.insert(key.clone());
            }
            staying.push(copy);
        }
        for (copy, problem) in verified.failed() {
            outcome.problems.insert(copy.family.key().clone(), problem.clone());
            staying.push(copy);
        }
        trial::sample(self.ledger, self.archives, &left)?;
        self.note_spares(&staying).await?;
        let mut notes = self.withdraw(verified.entry(), &staying).await?;
        // These cannot wait for the batch's end: once the entry is closed, a crash would leave no trace of them.
        notes.extend(
            outcome.problems.extract_if(|_, problem| problem.reason == LeftReason::InDoubt).map(|(_, problem)| problem),
        );
        self.note_reported(&notes).await?;
        // Nothing is awaited from here on, so recovery either counts these rows or finds the entry closed.
        if request.direction == Direction::Archive && !left.is_empty() {
            context.store.home.run(context.run).of_shard(context.shard.as_ref()).add_moved_in(
                request.selection.period,
                context.step,
                &PackedKeys::pack(left.iter().map(|family| family.key())),
            )?;
        }
        self.ledger.report(self.from, &notes)?;
        context.meter.counters().moved += left.iter().map(|family| family.parts.len() as u64).sum::<u64>();
        verified.entry().map_or(Ok(()), |entry| self.ledger.journal(|journal| journal.close(entry)))?;
        Ok(again)
    }

    pub async fn settle(&mut self, mut batch: Batch, mut verified: Verified) -> Result<()> {
        let mut outcome = Outcome {
            doubled: batch.doubts.iter().flat_map(|doubts| doubts.keys[0].clone()).collect(),
            ..Outcome::default()
        };
        for (tries, wait) in LOCK_WAITS.map(Some).into_iter().chain([None]).enumerate() {
            let mut again: HashMap<Key, LeftReason> =
                self.try_once(verified, &mut outcome).await?.into_iter().collect();
            let limits = self.ledger.limits();
            if tries == 0 && !again.is_empty() && self.ledger.state().pace.note_meeting(&limits) {
                self.ledger.context.info(EASING_OFF);
            }
            if std::mem::take(&mut batch.from_replica) {
                again.extend(
                    std::mem::take(&mut outcome).problems.into_iter().map(|(key, problem)| (key, problem.reason)),
                );
            }
            if again.is_empty() {
                break;
            }
            if let Some(wait) = wait.filter(|_| again.values().any(|reason| *reason == LeftReason::Locked)) {
                tokio::time::sleep(wait).await;
            }
            let mut families =
                read_by_key(&mut self.from.db, &self.from.layouts, &again.keys().collect::<Vec<_>>(), self.filter)
                    .await?;
            spares::pass_over(self.ledger, &mut self.from.db, &self.from.layouts, &mut families).await?;
            families.retain(|family| {
                let Some(reason) = again.get(family.key()) else { return false };
                let goes_on = wait.is_some() && self.ledger.reserve(std::slice::from_ref(family), &mut batch.reserved);
                if !goes_on {
                    let detail = if *reason == LeftReason::Locked {
                        "another transaction held its lock at every try"
                    } else {
                        "it changed again at every try"
                    };
                    outcome.problems.insert(family.key().clone(), Problem::new(0, family.key(), *reason, detail));
                }
                goes_on
            });
            if families.is_empty() {
                break;
            }
            verified = keeping_alive(&mut self.from.db, self.to.copy(self.ledger, families)).await??;
        }
        self.finish(batch, outcome).await
    }

    async fn finish(&mut self, mut batch: Batch, mut outcome: Outcome) -> Result<()> {
        for key in self.from.present(0, &outcome.doubled.iter().collect::<Vec<_>>(), Lock::None).await? {
            let column = outcome.problems.remove(key).and_then(|problem| problem.column);
            if !self.ledger.state().doubted.contains(key) {
                batch.problems.push(Problem { column, ..Problem::in_doubt(0, key) });
            }
        }
        for (table, keys) in batch.doubts.iter().flat_map(|doubts| doubts.keys.iter().enumerate().skip(1)) {
            let doubled = self.from.present(table, &keys.iter().collect::<Vec<_>>(), Lock::None).await?;
            batch.problems.extend(doubled.into_iter().map(|key| Problem::in_doubt(table, key)));
        }
        // A row that was met twice may have left with the earlier batch, and then only seems to be in conflict.
        let troubled: Vec<&Key> = outcome.problems.keys().collect();
        let staying = self.from.present(0, &troubled, Lock::None).await?;
        batch.problems.extend(staying.into_iter().map(|key| outcome.problems[key].clone()));
        batch.problems.sort_by(|a, b| (a.key.bytes().len(), &a.key).cmp(&(b.key.bytes().len(), &b.key)));
        self.note_reported(&batch.problems).await?;
        self.ledger.report(self.from, &batch.problems)?;
        batch.doubts.map_or(Ok(()), |doubts| self.ledger.journal(|journal| journal.close(doubts.entry)))?;
        self.ledger.context.meter.counters().passed += batch.passed;
        let mut state = self.ledger.state();
        for key in &batch.reserved {
            state.in_flight.remove(key);
        }
        if let Some(cursor) = batch.cursor {
            state.cursor = cursor;
        }
        state.batches_in_flight -= 1;
        state.taken += batch.taken;
        state.last_progress = Instant::now();
        Ok(())
    }
}
