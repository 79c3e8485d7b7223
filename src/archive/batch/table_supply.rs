//! Finds a table's due rows: along an index, or by the keys that an earlier run moved.

use std::collections::VecDeque;
use std::time::Instant;

use anyhow::{Context, Result};
use async_trait::async_trait;
use foldhash::HashSet;

use super::{Batch, Cursor, Doubts, Moving, POLL, Problem, ReadReplica, Supply, shared, spares};
use crate::archive::plan::{Inspection, stray_reference};
use crate::archive::throttle::{BATCH_BYTES, Probe};
use crate::archive::{End, Family, Part, gather, keeping_alive, read_by_key, referenced_roots};
use crate::db::{Db, DbError, Failure, Filter, Key, Layout, Lock, Options, PackedKeys, Row, Walk};
use crate::model::{Direction, UnmovedReason, Wait};
use crate::store::DAMAGED_KEYS;

/// The most index entries that one statement looks at, when not all of them are due.
const STRETCH: u64 = 10_000;
/// Looking for new foreign keys takes at most about one part in this many of the time.
const REFERENCE_CHECK_SHARE: u32 = 100;

/// How far a walk has come.
struct Walker {
    walk: Walk,
    /// The part that is being read, where the walk skips.
    section: Option<Walk>,
    after: Option<Row>,
    /// Ends the stretch that is being read.
    fence: Option<Row>,
    found_in_stretch: u64,
}

enum Source {
    Walk(Box<Walker>),
    Keys { batches: Box<dyn Iterator<Item = (usize, PackedKeys)> + Send>, open: VecDeque<Key>, done: usize },
    Exhausted,
}

impl Source {
    fn walk(walk: Walk, after: Option<Row>) -> Self {
        Self::Walk(Box::new(Walker { walk, section: None, after, fence: None, found_in_stretch: 0 }))
    }
}

pub struct TableSupply {
    replica: Option<ReadReplica>,
    /// A walk to repeat on the primary, for rows that the replica lacked.
    sweep: Option<Walk>,
    layouts: Vec<Layout>,
    filter: Option<Filter>,
    source: Source,
    doubts: Option<Doubts>,
    /// Roots whose families had a row in common with another of their batch. They go before any others.
    deferred: Vec<Key>,
    /// Where the move stands once those are settled.
    cursor_past_deferred: Option<Cursor>,
    has_exemptions: bool,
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
        let request = &moving.request;
        let walk = inspection.walk.clone().filter(|walk| walk.bounds.is_some());
        let on_replica = |(address, walk): (_, &Walk)| {
            ReadReplica::new(Probe::new(address, options.clone()), from.db.server(), &walk.index)
        };
        let replica = request.read_replica().zip(walk.as_ref()).map(on_replica);
        // Only where the index has nothing but due rows does a second walk cost next to nothing.
        let sweep = walk.clone().filter(|walk| replica.is_some() && walk.exact && request.direction != Direction::Copy);
        let cursor = moving.state().cursor.clone();
        let source = match (walk, &request.selection.moved_by, cursor) {
            (Some(walk), _, Cursor::After(position)) => Source::walk(walk, Some(position)),
            (Some(walk), ..) => Source::walk(walk, None),
            (None, Some((files, step)), cursor) => {
                let done = if let Cursor::Batches(done) = cursor { done } else { 0 };
                let batches = Box::new(files.moved(*step)?.enumerate().skip(done));
                Source::Keys { batches, open: VecDeque::new(), done }
            }
            (None, None, _) => Source::Exhausted,
        };
        let has_exemptions = !request.is_restore() && moving.work.store.has_exemptions(&moving.table_id()).await?;
        let layouts = from.layouts.clone();
        let filter = inspection.filter.clone();
        Ok(Self {
            replica,
            sweep,
            layouts,
            filter,
            source,
            doubts,
            deferred: Vec::new(),
            cursor_past_deferred: None,
            has_exemptions,
            references_due: Instant::now(),
        })
    }

    /// The next due root rows, which may be none when a stretch has none. `None` at the end.
    async fn read_roots(&mut self, primary: &mut Db, most: usize, batch: &mut Batch) -> Result<Option<Vec<Row>>> {
        let db = self.replica.as_mut().and_then(ReadReplica::db).unwrap_or(primary);
        match (&mut self.source, &self.filter) {
            (Source::Walk(walker), Some(filter)) => {
                let Walker { walk, section, after, fence, found_in_stretch } = &mut **walker;
                if walk.skips() && section.is_none() {
                    let Some(next) = db.section(&self.layouts[0].table, walk, after.as_ref()).await? else {
                        return Ok(None);
                    };
                    *section = Some(next);
                }
                let walk = section.as_ref().unwrap_or(walk);
                if fence.is_none() && !walk.exact {
                    *fence = db.fence(&self.layouts[0].table, walk, after.as_ref(), STRETCH).await?;
                }
                let Some(until) = fence.clone().or_else(|| Some(walk.bounds.clone()?.1)) else { return Ok(None) };
                let scan =
                    db.scan(&self.layouts[0], filter, walk, (after.as_ref(), &until), (most, BATCH_BYTES)).await?;
                batch.passed = scan.rows.len() as u64;
                *found_in_stretch += batch.passed;
                batch.cursor = Some(Cursor::After(scan.resume.clone().unwrap_or(until.clone())));
                match scan.resume {
                    Some(position) => *after = Some(position),
                    None if fence.is_some() => {
                        batch.passed += STRETCH.saturating_sub(std::mem::take(found_in_stretch));
                        *after = fence.take();
                    }
                    None => {
                        let Some(finished) = section.take() else {
                            self.source = Source::Exhausted;
                            return Ok(Some(scan.rows));
                        };
                        batch.passed = batch.passed.max(finished.entries);
                        *after = Some(until);
                        *found_in_stretch = 0;
                    }
                }
                if let Some(section) = section {
                    section.entries = section.entries.saturating_sub(batch.passed);
                }
                Ok(Some(scan.rows))
            }
            (Source::Keys { batches, open, done }, _) => {
                if open.is_empty() {
                    let Some((ordinal, packed)) = batches.next() else { return Ok(None) };
                    *open = packed.unpack().context(DAMAGED_KEYS)?.into();
                    *done = ordinal + 1;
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
    async fn read_families(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        mut roots: Vec<Row>,
        batch: &mut Batch,
    ) -> Result<Vec<Family>> {
        let Some(replica) = self.replica.as_mut().and_then(ReadReplica::db) else {
            return Ok(gather(db, &self.layouts, roots, Lock::None).await?);
        };
        let keys: Vec<Key> = roots.iter().map(|row| self.layouts[0].key_of(row)).collect();
        let keys = keys.iter().collect::<Vec<_>>();
        let filter = self.filter.as_ref();
        // A copy is never compared under lock, so its values must be the primary's.
        if moving.request.direction == Direction::Copy {
            return Ok(read_by_key(db, &self.layouts, &keys, filter).await?);
        }
        let found = db.fetch(&self.layouts[0].keys_only(), &keys, Lock::None, filter).await?;
        let due: HashSet<Key> = found.into_iter().filter_map(|(matches, key)| matches.then_some(key)).collect();
        roots.retain(|row| due.contains(&self.layouts[0].key_of(row)));
        batch.from_replica = true;
        Ok(gather(replica, &self.layouts, roots, Lock::None).await?)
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
            let keyless = family.parts.iter().find(|part| part.key.cells().any(|cell| cell.is_none()));
            let problem =
                |part: &Part| Problem::new(part.table, &part.key, UnmovedReason::Rejected, "its key has a NULL");
            batch.problems.extend(keyless.map(problem));
            keyless.is_none()
        });
        if self.has_exemptions {
            let keys: Vec<&[u8]> = families.iter().map(|family| family.key().bytes()).collect();
            let exempt: HashSet<Vec<u8>> =
                moving.work.store.exempt_among(&moving.table_id(), &keys).await?.into_iter().collect();
            families.retain(|family| !exempt.contains(family.key().bytes()));
        }
        batch.problems.extend(spares::pass_over(moving, db, &self.layouts, families).await?);
        let must_keep_highest = moving.request.direction.deletes_from_production() && db.server().reuses_ids;
        for (table, layout) in self.layouts.iter().enumerate() {
            if must_keep_highest
                && let Some(counter) = layout.table.columns.iter().find(|column| column.auto_increment)
                && let Some(highest) = db.last_row(&layout.keys_only(), &counter.name).await?
            {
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
        self.deferred.extend(deferred);
        batch.problems.extend(tied);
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

    /// After a replica's walk comes one on the primary, unless rows could not be moved: those would be reported twice.
    async fn has_more(&mut self, moving: &Moving, db: &mut Db) -> Result<bool> {
        // A batch under way may take a child that the next would share.
        if shared::can_share(&self.layouts) {
            keeping_alive(db, moving.all_settled()).await?;
        }
        if !self.deferred.is_empty() {
            return Ok(true);
        }
        if matches!(self.source, Source::Exhausted)
            && let Some(walk) = self.sweep.take()
        {
            keeping_alive(db, moving.all_settled()).await?;
            if moving.work.meter.counters().unmoved == 0 {
                self.replica = None;
                self.source = Source::walk(walk, None);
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
        if !self.deferred.is_empty() {
            let keys = self.deferred.split_off(self.deferred.len().saturating_sub(most));
            let families = read_by_key(db, &self.layouts, &Vec::from_iter(&keys), self.filter.as_ref()).await?;
            return Ok(Some((Batch { cursor: self.cursor_past_deferred.take(), ..batch }, families)));
        }
        let Some(roots) = self.read_roots(db, most, &mut batch).await? else {
            self.source = Source::Exhausted;
            return Ok(None);
        };
        let mut families = self.read_families(moving, db, roots, &mut batch).await?;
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
