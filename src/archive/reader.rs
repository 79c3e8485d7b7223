//! Step 1 of a batch: waits until the limits allow another, and reads it without locks.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use foldhash::HashSet;

use super::family::{Family, gather, read_by_key};
use super::hold::Waiter;
use super::ledger::{Cursor, Ledger, Problem};
use super::pace::BATCH_BYTES;
use super::pipeline::{KEEPALIVE, keeping_alive};
use super::plan::Inspection;
use super::preflight::stray_reference;
use super::probe::Probe;
use super::read_replica::ReadReplica;
use super::recovery::Doubts;
use super::request::{Direction, Stop};
use super::spares;
use super::throttle::Throttle;
use super::trial::{TRIAL_FAMILIES, Trial};
use crate::db::{Db, DbError, Failure, Filter, Key, Layout, Lock, Options, PackedKeys, Row, Walk};
use crate::model::limits::Limits;
use crate::model::run::{LeftReason, Status};
use crate::store::run_files::DAMAGED_KEYS;

/// The most index entries that one statement looks at, when not all of them are due.
const STRETCH: u64 = 10_000;
const POLL: Duration = Duration::from_millis(20);
/// Looking for new foreign keys takes at most about one part in this many of the time.
const REFERENCE_CHECK_SHARE: u32 = 100;

/// What travels with a batch's rows until it is settled.
#[derive(Default)]
pub struct Batch {
    pub reserved: HashSet<(usize, Key)>,
    /// Where the move stands once this batch is settled.
    pub cursor: Option<Cursor>,
    pub passed: u64,
    pub taken: u64,
    pub problems: Vec<Problem>,
    pub doubts: Option<Doubts>,
    /// Its values may be stale, so nothing is reported on their word alone.
    pub from_replica: bool,
}

pub enum Next {
    Batch(Batch, Vec<Family>),
    Stopped(Stop),
    Done,
}

enum Source {
    /// `fence` ends the stretch that is being read.
    Walk {
        walk: Box<Walk>,
        after: Option<Row>,
        fence: Option<Row>,
        found_in_stretch: u64,
    },
    Keys {
        batches: Box<dyn Iterator<Item = (usize, PackedKeys)> + Send>,
        open: VecDeque<Key>,
        done: usize,
    },
    Exhausted,
}

pub struct Reader {
    ledger: Arc<Ledger>,
    /// On the server that rows leave.
    db: Db,
    replica: Option<ReadReplica>,
    /// A walk to repeat on the primary, for rows that the replica lacked.
    sweep: Option<Walk>,
    throttle: Throttle,
    layouts: Vec<Layout>,
    filter: Option<Filter>,
    source: Source,
    /// The table's name among the exemptions, when it has any.
    exemptions: Option<String>,
    taken: u64,
    references_due: Instant,
}

impl Reader {
    pub async fn new(
        ledger: Arc<Ledger>,
        db: Db,
        layouts: Vec<Layout>,
        inspection: &Inspection,
        table_id: &str,
        options: &Options,
    ) -> Result<Self> {
        let (request, walk) = (&ledger.request, inspection.walk.clone().filter(|walk| walk.bounds.is_some()));
        let replica = (request.read_replica().zip(walk.as_ref()))
            .map(|(address, walk)| ReadReplica::new(Probe::new(address, options.clone()), db.server(), &walk.index));
        // Only where the index holds nothing but due rows does a second walk cost next to nothing.
        let sweep = walk.clone().filter(|walk| replica.is_some() && walk.exact && request.direction != Direction::Copy);
        let (cursor, taken) = {
            let state = ledger.state();
            (state.cursor.clone(), state.taken)
        };
        let source = match (walk, &ledger.request.selection.moved_by) {
            (Some(walk), _) => Source::Walk {
                walk: walk.into(),
                after: if let Cursor::After(position) = cursor { Some(position) } else { None },
                fence: None,
                found_in_stretch: 0,
            },
            (None, Some((files, step))) => {
                let done = if let Cursor::Batches(done) = cursor { done } else { 0 };
                Source::Keys {
                    batches: Box::new(files.moved(*step)?.enumerate().skip(done)),
                    open: VecDeque::new(),
                    done,
                }
            }
            (None, None) => Source::Exhausted,
        };
        let exempt =
            ledger.request.direction != Direction::Restore && ledger.context.store.has_exemptions(table_id).await?;
        Ok(Self {
            exemptions: exempt.then(|| table_id.to_owned()),
            references_due: Instant::now(),
            throttle: Throttle::new(request, inspection, options),
            filter: inspection.filter.clone(),
            ledger,
            db,
            replica,
            sweep,
            layouts,
            source,
            taken,
        })
    }

    pub async fn ping(&mut self) -> Result<()> {
        Ok(self.db.ping().await?)
    }

    /// On the server that rows leave, and readied for the filter.
    pub fn db(&mut self) -> &mut Db {
        &mut self.db
    }

    /// The families that the run has set out to move.
    fn taken(&self) -> u64 {
        self.taken.max(self.ledger.state().taken)
    }

    /// The most families that the next batch may have.
    pub fn batch_size(&self, limits: &Limits) -> usize {
        let room = self.throttle.room(self.taken()).map_or(usize::MAX, |(room, _)| room as usize);
        let state = self.ledger.state();
        let is_trial = self.taken == state.taken && state.trial.as_ref().is_some_and(Trial::is_untried);
        let by_trial = if is_trial { TRIAL_FAMILIES } else { usize::MAX };
        state.pace.batch_rows(limits).min(by_trial).min(room.max(1))
    }

    /// Whether a throttle or the replica holds the next batch back.
    async fn is_held(&mut self) -> bool {
        let mut reason = self.throttle.reason(&self.ledger, self.taken()).await;
        if let Some(replica) = self.replica.as_mut().filter(|_| reason.is_none()) {
            reason = replica.obstacle(&self.ledger, &self.layouts).await;
        }
        match &reason {
            Some(reason) => self.ledger.hold(Waiter::Throttle, reason),
            None => self.ledger.end_hold(Waiter::Throttle),
        }
        reason.is_some()
    }

    /// Holds no transaction while it waits.
    pub async fn wait_for_turn(&mut self) -> Result<Option<Stop>> {
        let mut pinged = Instant::now();
        loop {
            if let Some(stop) = self.ledger.stop_reason() {
                return Ok(Some(stop));
            }
            let paused = self.ledger.context.control.borrow().paused;
            let limits = self.ledger.limits();
            let (wait, idle) = {
                let mut state = self.ledger.state();
                // A wait that was asked for does not use up the time allowed for reconnecting.
                if paused {
                    state.last_progress = Instant::now();
                }
                let idle = state.batches_in_flight == 0;
                (state.pace.wait(&limits, idle), idle)
            };
            {
                let mut counters = self.ledger.context.meter.counters();
                counters.at_rest = paused && idle;
                counters.waiting = wait.as_ref().filter(|_| !paused).map(|(_, reason)| reason.clone());
            }
            let mut left = if paused { POLL } else { wait.map_or(Duration::ZERO, |(left, _)| left) };
            if !left.is_zero() {
                self.ledger.forget_hold(Waiter::Throttle);
            } else if self.is_held().await {
                left = POLL;
            } else if let Some(replica) = self.throttle.slowest(self.taken()) {
                self.ledger.context.meter.counters().waiting = Some(format!("keeping pace with the replica {replica}"));
                self.ledger.state().last_progress = Instant::now();
                left = POLL;
            } else {
                return Ok(None);
            }
            tokio::time::sleep(left.min(POLL)).await;
            if pinged.elapsed() > KEEPALIVE {
                self.ping().await?;
                pinged = Instant::now();
            }
        }
    }

    /// The next due root rows, which may be none when a stretch holds none. `None` at the end.
    async fn read_roots(&mut self, most: usize, batch: &mut Batch) -> Result<Option<Vec<Row>>> {
        let db = self.replica.as_mut().and_then(ReadReplica::db).unwrap_or(&mut self.db);
        match (&mut self.source, &self.filter) {
            (Source::Walk { walk, after, fence, found_in_stretch }, Some(filter)) => {
                if fence.is_none() && !walk.exact {
                    *fence = db.fence(&self.layouts[0].table, walk, after.as_ref(), STRETCH).await?;
                }
                let Some(until) = fence.clone().or_else(|| Some(walk.bounds.clone()?.1)) else { return Ok(None) };
                let scan =
                    db.scan(&self.layouts[0], filter, walk, (after.as_ref(), &until), (most, BATCH_BYTES)).await?;
                batch.passed = scan.rows.len() as u64;
                *found_in_stretch += batch.passed;
                batch.cursor = Some(Cursor::After(scan.resume.clone().unwrap_or(until)));
                match scan.resume {
                    Some(position) => *after = Some(position),
                    None if fence.is_none() => self.source = Source::Exhausted,
                    None => {
                        batch.passed += STRETCH.saturating_sub(std::mem::take(found_in_stretch));
                        *after = fence.take();
                    }
                }
                Ok(Some(scan.rows))
            }
            (Source::Keys { batches, open, done }, _) => {
                if open.is_empty() {
                    let Some((place, packed)) = batches.next() else { return Ok(None) };
                    (*open, *done) = (packed.unpack().context(DAMAGED_KEYS)?.into(), place + 1);
                }
                let keys: Vec<Key> = open.drain(..most.min(open.len())).collect();
                batch.passed = keys.len() as u64;
                batch.cursor = open.is_empty().then_some(Cursor::Batches(*done));
                let rows = db.fetch(&self.layouts[0], &keys.iter().collect::<Vec<_>>(), Lock::None, None).await?;
                Ok(Some(rows.into_iter().map(|(_, row)| row).collect()))
            }
            _ => Ok(None),
        }
    }

    /// Makes families of the roots that were just read. The primary first says which of a replica's are really due,
    /// so that no row that it has deleted reaches the dest. That also loads their pages before any lock is taken.
    async fn read_families(&mut self, mut roots: Vec<Row>, batch: &mut Batch) -> Result<Vec<Family>> {
        let Some(replica) = self.replica.as_mut().and_then(ReadReplica::db) else {
            return Ok(gather(&mut self.db, &self.layouts, roots, Lock::None).await?);
        };
        let keys: Vec<Key> = roots.iter().map(|row| self.layouts[0].key_of(row)).collect();
        let (keys, filter) = (keys.iter().collect::<Vec<_>>(), self.filter.as_ref());
        // A copy is never compared under lock, so its values must be the primary's.
        if self.ledger.request.direction == Direction::Copy {
            return Ok(read_by_key(&mut self.db, &self.layouts, &keys, filter).await?);
        }
        let found = self.db.fetch(&self.layouts[0].keys_only(), &keys, Lock::None, filter).await?;
        let due: HashSet<Key> = found.into_iter().filter_map(|(matches, key)| matches.then_some(key)).collect();
        roots.retain(|row| due.contains(&self.layouts[0].key_of(row)));
        batch.from_replica = true;
        Ok(gather(replica, &self.layouts, roots, Lock::None).await?)
    }

    /// After a replica's walk, starts one on the primary, unless rows have stayed: those would be reported twice.
    async fn start_sweep(&mut self) -> Result<bool> {
        let Some(walk) = self.sweep.take() else { return Ok(false) };
        let ledger = self.ledger.clone();
        keeping_alive(&mut self.db, ledger.all_settled()).await?;
        if ledger.context.meter.counters().left > 0 {
            return Ok(false);
        }
        (self.replica, self.source) =
            (None, Source::Walk { walk: walk.into(), after: None, fence: None, found_in_stretch: 0 });
        Ok(true)
    }

    /// Drops the families that must not move: exempt, already in doubt, without a whole key, or holding an id that
    /// the server would reuse.
    async fn hold_back(&mut self, families: &mut Vec<Family>, batch: &mut Batch) -> Result<()> {
        families.retain(|family| {
            let keyless = family.parts.iter().find(|part| part.key.cells().any(|cell| cell.is_none()));
            batch.problems.extend(
                keyless.map(|part| Problem::new(part.table, &part.key, LeftReason::Rejected, "its key holds a NULL")),
            );
            keyless.is_none()
        });
        if let Some(table_id) = &self.exemptions {
            let keys: Vec<&[u8]> = families.iter().map(|family| family.key().bytes()).collect();
            let exempt: HashSet<Vec<u8>> =
                self.ledger.context.store.exempt_among(table_id, &keys).await?.into_iter().collect();
            families.retain(|family| !exempt.contains(family.key().bytes()));
        }
        batch.problems.extend(spares::pass_over(&self.ledger, &mut self.db, &self.layouts, families).await?);
        let deletes_from_production = matches!(self.ledger.request.direction, Direction::Archive | Direction::Purge);
        for (table, layout) in self.layouts.iter().enumerate() {
            let Some(counter) = layout
                .table
                .columns
                .iter()
                .find(|column| column.auto_increment && deletes_from_production && self.db.server().reuses_ids)
            else {
                continue;
            };
            let Some(highest) = self.db.last_row(&layout.keys_only(), &counter.name).await? else { continue };
            if families
                .extract_if(.., |family| family.parts.iter().any(|part| part.table == table && part.key == highest))
                .count()
                > 0
            {
                batch.problems.push(Problem::new(
                    table,
                    &highest,
                    LeftReason::HighestId,
                    "without it, a restart would hand out its id again",
                ));
            }
        }
        let state = self.ledger.state();
        families.retain(|family| !state.doubted.contains(family.key()));
        Ok(())
    }

    /// A foreign key from a new table changes nothing in this table's own definition.
    async fn watch_references(&mut self) -> Result<()> {
        let started = Instant::now();
        if started < self.references_due || self.ledger.request.direction == Direction::Copy {
            return Ok(());
        }
        let family: Vec<_> = self.layouts.iter().map(|layout| (layout.name(), layout.link.as_ref())).collect();
        if let Some(stray) = stray_reference(&mut self.db, &family).await? {
            return Err(DbError::new(Failure::Changed, stray).into());
        }
        self.references_due = Instant::now() + started.elapsed() * REFERENCE_CHECK_SHARE;
        Ok(())
    }

    async fn admit(&mut self, mut batch: Batch, mut families: Vec<Family>) -> Result<Next> {
        // A row that moved within the index can be met twice. It waits for the earlier batch, and is read again.
        while !self.ledger.reserve(&families, &mut batch.reserved) {
            tokio::time::sleep(POLL).await;
            self.ping().await?;
            if self.ledger.state().batches_in_flight == 0 {
                let keys: Vec<&Key> = families.iter().map(Family::key).collect();
                families = read_by_key(&mut self.db, &self.layouts, &keys, self.filter.as_ref()).await?;
                spares::pass_over(&self.ledger, &mut self.db, &self.layouts, &mut families).await?;
                self.ledger.reserve(&families, &mut batch.reserved);
                break;
            }
        }
        batch.taken = families.len() as u64;
        self.taken += batch.taken;
        let mut state = self.ledger.state();
        state.batches_in_flight += 1;
        if !families.is_empty() {
            state.pace.note_read(
                families.len(),
                families.iter().map(|family| family.parts.len()).sum(),
                families.iter().map(Family::bytes).sum(),
            );
        }
        Ok(Next::Batch(batch, families))
    }

    /// The batch that finishes what an interrupted delete left on both sides.
    pub async fn redo(&mut self, doubts: Doubts) -> Result<Next> {
        let rows =
            doubts.keys.iter().enumerate().flat_map(|(table, keys)| keys.iter().map(move |key| (table, key.clone())));
        self.ledger.state().redone.extend(rows);
        let roots: Vec<&Key> = doubts.keys[0].iter().collect();
        let mut families = read_by_key(&mut self.db, &self.layouts, &roots, self.filter.as_ref()).await?;
        let mut batch = Batch { doubts: Some(doubts), ..Batch::default() };
        self.hold_back(&mut families, &mut batch).await?;
        self.admit(batch, families).await
    }

    pub async fn next(&mut self) -> Result<Next> {
        if matches!(self.source, Source::Exhausted) && !self.start_sweep().await? {
            return Ok(Next::Done);
        }
        if let Some(stop) = self.wait_for_turn().await? {
            return Ok(Next::Stopped(stop));
        }
        self.watch_references().await?;
        let limits = self.ledger.limits();
        let allowed = limits.max_rows.filter(|rows| *rows > 0).map_or(u64::MAX, |rows| rows.saturating_sub(self.taken));
        let most = self.batch_size(&limits).min(allowed.max(1) as usize);
        let mut batch = Batch::default();
        let Some(roots) = self.read_roots(most, &mut batch).await? else { return Ok(Next::Done) };
        if allowed == 0 && !roots.is_empty() {
            return Ok(Next::Stopped(Stop {
                status: Status::Stopped,
                reason: format!("it reached its limit of {} rows", self.taken),
            }));
        }
        let mut families = self.read_families(roots, &mut batch).await?;
        self.hold_back(&mut families, &mut batch).await?;
        self.admit(batch, families).await
    }
}
