//! Makes batches of a table's due rows.

use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use foldhash::HashSet;

use super::loops::{self, Growth, Toward};
use super::roots::{Listed, Walker};
use super::{Batch, Cursor, Doubts, Moving, POLL, Problem, ReadReplica, Supply, exemptions, shared, sizing, spares};
use crate::archive::plan::{Inspection, stray_reference};
use crate::archive::throttle::{BATCH_BYTES, Probe};
use crate::archive::{End, Family, Part, gather, keeping_alive, read_by_key, read_roots, referenced_roots};
use crate::db::{Budget, Db, DbError, Failure, Filter, Key, Layout, Lock, Options, Row, Walk, has_loops};
use crate::model::{Direction, UnmovedReason, Wait};

/// Looking for new foreign keys takes at most about one part in this many of the time.
const REFERENCE_CHECK_SHARE: u32 = 100;
/// How many rows a cycle may have beyond a batch, and how long it may be.
const LARGEST_CYCLE: usize = 5000;
const LONGEST_CYCLE: usize = 1000;

enum Source {
    Walk(Box<Walker>),
    Listed(Box<Listed>),
    Exhausted,
}

pub struct TableSupply {
    replica: Option<ReadReplica>,
    /// A walk to repeat on the primary, for rows that the replica lacked or that others held back.
    sweep: Option<Walk>,
    /// No walk follows this one, so a row that is held back is reported.
    is_last_pass: bool,
    has_held_rows: bool,
    layouts: Vec<Layout>,
    filter: Option<Filter>,
    source: Source,
    doubts: Option<Doubts>,
    /// Roots that did not fit in their batch, or that waited for its rows. They go before any others.
    deferred: Vec<Key>,
    /// Where the move stands once those are settled.
    cursor_past_deferred: Option<Cursor>,
    /// The families that the batch has gained along back links. The walk meets them too, and has the last word.
    gained: HashSet<Key>,
    /// About how many families fit in a batch, going by the last.
    fitting: usize,
    references_due: Instant,
}

impl TableSupply {
    pub async fn new(
        moving: &Moving,
        from: &mut End,
        inspection: &Inspection,
        doubts: Option<Doubts>,
        options: &Options,
    ) -> Result<Self> {
        let (request, layouts) = (&moving.request, from.layouts.clone());
        let walk = inspection.walk.clone().filter(|walk| walk.bounds.is_some());
        let on_replica = |(address, walk): (_, &Walk)| {
            ReadReplica::new(Probe::new(address, options.clone()), from.db.server(), &walk.index)
        };
        let replica = request.read_replica().zip(walk.as_ref()).map(on_replica);
        // Only where the index has nothing but due rows does a second walk cost next to nothing.
        let may_lack_rows = replica.is_some() && request.direction != Direction::Copy;
        let sweep = walk.clone().filter(|walk| has_loops(&layouts) || may_lack_rows && walk.exact);
        let cursor = moving.state().cursor.clone();
        // Nothing says what the part that is behind the move came to.
        let has_held_rows = !matches!(cursor, Cursor::Start);
        let source = match (walk, &request.selection.moved_by, cursor) {
            (Some(walk), _, Cursor::After(position)) => Source::Walk(Walker::new(walk, Some(position)).into()),
            (Some(walk), ..) => Source::Walk(Walker::new(walk, None).into()),
            (None, Some((files, step)), cursor) => {
                let done = if let Cursor::Batches(done) = cursor { done } else { 0 };
                Source::Listed(Listed::new(files, *step, &layouts, done)?.into())
            }
            (None, None, _) => Source::Exhausted,
        };
        // Rows that point at each other leave together, and a restore's batch is one transaction in production.
        moving.state().splits_deletes = request.direction.deletes_from_production()
            && request.selection.aside.is_none()
            && !has_loops(&layouts)
            && !shared::can_share(&layouts);
        exemptions::load(moving, &mut from.db, &layouts).await?;
        Ok(Self {
            replica,
            is_last_pass: sweep.is_none(),
            sweep,
            has_held_rows,
            layouts,
            filter: inspection.filter.clone(),
            source,
            doubts,
            deferred: Vec::new(),
            cursor_past_deferred: None,
            gained: HashSet::default(),
            fitting: usize::MAX,
            references_due: Instant::now(),
        })
    }

    /// `None` at the end.
    async fn next_roots(
        &mut self,
        moving: &Moving,
        primary: &mut Db,
        most: usize,
        batch: &mut Batch,
    ) -> Result<Option<Vec<Row>>> {
        let db = self.replica.as_mut().and_then(ReadReplica::db).unwrap_or(primary);
        let (roots, is_done) = match (&mut self.source, &self.filter) {
            (Source::Walk(walker), Some(filter)) => {
                (walker.next(moving, db, (&self.layouts[0], filter), most, batch).await?, walker.is_done())
            }
            (Source::Listed(listed), _) => (listed.next(moving, db, &self.layouts[0], most, batch).await?, false),
            _ => (None, true),
        };
        if is_done || roots.is_none() {
            self.source = Source::Exhausted;
        }
        Ok(roots)
    }

    /// The primary says which of a replica's rows are really due, so that no row that it has deleted reaches the dest.
    /// That also loads their pages before any lock is taken.
    async fn confirm(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        mut roots: Vec<Row>,
        batch: &mut Batch,
    ) -> Result<Vec<Row>> {
        let (layout, filter) = (&self.layouts[0], self.filter.as_ref());
        let keys: Vec<Key> = roots.iter().map(|row| layout.key_of(row)).collect();
        let keys = Vec::from_iter(&keys);
        // A copy is never compared under lock, so its values must be the primary's.
        if moving.request.direction == Direction::Copy {
            return Ok(read_roots(db, layout, &keys, filter).await?);
        }
        let found = db.fetch_keys(layout, &keys, Lock::None, filter).await?;
        let due: HashSet<Key> = found.into_iter().filter_map(|(matches, key)| matches.then_some(key)).collect();
        roots.retain(|row| due.contains(&layout.key_of(row)));
        batch.from_replica = true;
        Ok(roots)
    }

    /// Makes families of as many of `roots` as fit in a batch, and defers the others.
    async fn fit(
        &mut self,
        moving: &Moving,
        primary: &mut Db,
        roots: Vec<Row>,
        batch: &mut Batch,
    ) -> Result<Vec<Family>> {
        let db = self.replica.as_mut().filter(|_| batch.from_replica).and_then(ReadReplica::db).unwrap_or(primary);
        if has_loops(&self.layouts) && moving.request.selection.moved_by.is_some() {
            return Ok(gather(db, &self.layouts, roots, Lock::None, &mut { Budget::UNLIMITED }).await?);
        }
        let fitted = sizing::fit(moving, db, &self.layouts, roots).await?;
        self.fitting = match fitted.rest.is_empty() {
            true => self.fitting.saturating_add(self.fitting / 4 + 1),
            false => fitted.families.len().max(1),
        };
        self.deferred.extend(fitted.rest);
        batch.problems.extend(fitted.problem);
        Ok(fitted.families)
    }

    /// The first walk climbs from the rows that have left to those that they held back. The last looks for cycles.
    async fn grow(&mut self, moving: &Moving, db: &mut Db, families: &mut Vec<Family>, most: usize) -> Result<()> {
        let budget = Budget { bytes: 2 * BATCH_BYTES, ..sizing::budget(moving) };
        let growth = match self.is_last_pass {
            true => Growth { toward: Toward::Holders, families: most + LARGEST_CYCLE, steps: LONGEST_CYCLE, budget },
            false => Growth { toward: Toward::Held, families: most, steps: most, budget },
        };
        self.gained = loops::grow(moving, db, &self.layouts, self.filter.as_ref(), families, growth).await?;
        Ok(())
    }

    /// Drops the families that must not move: exempt, already in doubt, without a whole key, or with an id that
    /// the server would reuse.
    async fn exclude(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        families: &mut Vec<Family>,
        batch: &mut Batch,
    ) -> Result<()> {
        families.retain(|family| {
            let mut keyed = family.parts.iter().filter(|part| !self.layouts[part.table].is_keyless());
            let unkeyed = keyed.find(|part| part.key.cells().any(|cell| cell.is_none()));
            let problem =
                |part: &Part| Problem::new(part.table, &part.key, UnmovedReason::Rejected, "its key has a NULL");
            batch.problems.extend(unkeyed.map(problem));
            unkeyed.is_none()
        });
        exemptions::pass_over(moving, db, self.layouts.len(), families).await?;
        batch.problems.extend(spares::pass_over(moving, db, &self.layouts, families).await?);
        let must_keep_highest = moving.request.direction.deletes_from_production()
            && moving.request.selection.aside.is_none()
            && db.server().reuses_ids;
        for (table, layout) in self.layouts.iter().enumerate() {
            if must_keep_highest
                && let Some(counter) = layout.table.columns.iter().find(|column| column.auto_increment)
                && let Some(highest) = db.last_row(&layout.keys_only(), &counter.name).await?
            {
                let highest = layout.keys_only().key_of(&highest);
                let has_it =
                    |family: &mut Family| family.parts.iter().any(|part| part.table == table && part.key == highest);
                if families.extract_if(.., has_it).count() > 0 {
                    let detail = "it has the highest id, which a server restart would reuse";
                    batch.problems.push(Problem::new(table, &highest, UnmovedReason::HighestId, detail));
                }
            }
        }
        let state = moving.state();
        families.retain(|family| !state.doubted.contains(family.key()));
        if !state.reported.is_empty() {
            families.retain(|family| !state.reported.contains(&(0, family.key().clone())));
        }
        Ok(())
    }

    async fn untangle(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        batch: &mut Batch,
        families: &mut Vec<Family>,
    ) -> Result<()> {
        let (deferred, tied) = shared::untangle(moving, db, &self.layouts, self.filter.as_ref(), families).await?;
        self.deferred.extend(deferred.into_iter().filter(|key| !self.gained.contains(key)));
        batch.problems.extend(tied);
        if has_loops(&self.layouts) {
            let mut held = loops::drop_held(moving, db, &self.layouts, families).await?;
            self.has_held_rows |= !held.is_empty();
            held.retain(|problem| !self.gained.contains(&problem.key));
            if !self.is_last_pass {
                self.deferred.extend(loops::roots_beside(moving, db, &self.layouts, families, Toward::Held).await?);
            } else if !moving.request.selection.unreferenced {
                batch.problems.extend(held);
            }
        }
        Ok(())
    }

    /// A foreign key from a new table changes nothing in this table's own definition.
    async fn watch_references(&mut self, moving: &Moving, db: &mut Db) -> Result<()> {
        let started = Instant::now();
        if started < self.references_due || moving.request.direction == Direction::Copy {
            return Ok(());
        }
        if let Some(stray) = stray_reference(db, &self.layouts, moving.request.direction).await? {
            return Err(DbError::new(Failure::Changed, stray).into());
        }
        self.references_due = Instant::now() + started.elapsed() * REFERENCE_CHECK_SHARE;
        Ok(())
    }
}

#[async_trait]
impl Supply for TableSupply {
    async fn unfinished(&mut self, moving: &Moving, db: &mut Db) -> Result<Option<(Batch, Vec<Family>)>> {
        let Some(doubts) = self.doubts.take() else { return Ok(None) };
        let rows =
            doubts.keys.iter().enumerate().flat_map(|(table, keys)| keys.iter().map(move |key| (table, key.clone())));
        moving.state().redone.extend(rows);
        let families = read_by_key(db, &self.layouts, &Vec::from_iter(&doubts.keys[0]), self.filter.as_ref()).await?;
        Ok(Some((Batch { doubts: Some(doubts), ..Batch::default() }, families)))
    }

    async fn has_more(&mut self, moving: &Moving, db: &mut Db) -> Result<bool> {
        let is_looped = has_loops(&self.layouts);
        // A batch under way may take a child that the next would share, or a row that holds the next back.
        if is_looped || shared::can_share(&self.layouts) {
            keeping_alive(db, moving.all_settled()).await?;
        }
        if !self.deferred.is_empty() {
            return Ok(true);
        }
        if matches!(self.source, Source::Exhausted)
            && let Some(walk) = self.sweep.take()
        {
            keeping_alive(db, moving.all_settled()).await?;
            // After a replica's walk, rows that could not be moved would be reported twice.
            let follows_replica =
                self.replica.take().is_some() && walk.exact && moving.work.meter.counters().unmoved == 0;
            if follows_replica || is_looped && self.has_held_rows {
                self.source = Source::Walk(Walker::new(walk, None).into());
                self.is_last_pass = true;
            }
        }
        Ok(!matches!(self.source, Source::Exhausted))
    }

    async fn obstacle(&mut self, moving: &Moving) -> Option<Wait> {
        self.replica.as_mut()?.obstacle(moving, &self.layouts).await
    }

    async fn read(&mut self, moving: &Moving, db: &mut Db, most: usize) -> Result<Option<(Batch, Vec<Family>)>> {
        self.watch_references(moving, db).await?;
        let mut batch = Batch::default();
        let (most, is_deferred) = (most.min(self.fitting), !self.deferred.is_empty());
        let roots = if is_deferred {
            let mut keys = self.deferred.split_off(self.deferred.len().saturating_sub(most));
            // Identical rows are read together, so their key must not come again.
            while self.deferred.pop_if(|key| keys.first() == Some(key)).is_some() {}
            keys.sort_unstable();
            keys.dedup();
            batch.cursor = self.cursor_past_deferred.take();
            read_roots(db, &self.layouts[0], &Vec::from_iter(&keys), self.filter.as_ref()).await?
        } else {
            let Some(roots) = self.next_roots(moving, db, most, &mut batch).await? else { return Ok(None) };
            let is_from_replica = self.replica.as_mut().and_then(ReadReplica::db).is_some();
            if is_from_replica { self.confirm(moving, db, roots, &mut batch).await? } else { roots }
        };
        let mut families = self.fit(moving, db, roots, &mut batch).await?;
        moving.keep_to_quotas(&mut families);
        self.gained.clear();
        if has_loops(&self.layouts) && moving.request.selection.moved_by.is_none() {
            if self.is_last_pass {
                (batch.cursor, batch.passed) = (None, 0);
            }
            if is_deferred || self.is_last_pass {
                self.grow(moving, db, &mut families, most).await?;
            }
        }
        let referenced = referenced_roots(db, &self.layouts, &Vec::from_iter(&families), false).await?;
        families.retain(|family| !referenced.contains(family.key()));
        Ok(Some((batch, families)))
    }

    async fn admit(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        batch: &mut Batch,
        families: &mut Vec<Family>,
    ) -> Result<()> {
        self.exclude(moving, db, families, batch).await?;
        self.untangle(moving, db, batch, families).await?;
        // A row that moved within the index can be met twice. It waits for the earlier batch, and is read again.
        while !moving.reserve(families, &mut batch.reserved) {
            tokio::time::sleep(POLL).await;
            db.ping().await?;
            if moving.state().batches_in_flight == 0 {
                let keys: Vec<&Key> = families.iter().map(Family::key).collect();
                *families = read_by_key(db, &self.layouts, &keys, self.filter.as_ref()).await?;
                moving.keep_to_quotas(families);
                spares::pass_over(moving, db, &self.layouts, families).await?;
                self.untangle(moving, db, batch, families).await?;
            }
        }
        if !self.deferred.is_empty() {
            self.cursor_past_deferred = batch.cursor.take();
        }
        Ok(())
    }
}
