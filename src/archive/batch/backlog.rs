//! Keeps deletes on record as unfinished until a server that flushes lazily has them on disk.
//!
//! A crash there undoes its last second of commits. While their journal entries are open and the cursor is before their
//! rows, recovery finds that out as it does for any commit of unknown outcome. The move itself need not wait.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use foldhash::HashSet;

use super::{Batch, Cursor, Moving};
use crate::archive::ledger::Tallies;
use crate::db::{Db, PackedKeys};
use crate::model::Direction;

/// The question costs a server with thousands of sessions something.
pub const ASK_EVERY: Duration = Duration::from_millis(200);

/// What one try of a batch has moved.
pub struct Moved {
    pub entry: Option<u64>,
    pub rows: u64,
    /// The root keys, where the run keeps a list of them.
    pub keys: Option<PackedKeys>,
    /// With these rows and all before them.
    pub tallies: Tallies,
}

impl Moved {
    /// It awaits nothing, so recovery either counts these rows or finds the entry closed.
    pub fn record(self, moving: &Moving) -> Result<()> {
        let Moving { work, request, .. } = moving;
        match (&self.keys, &request.selection.moved_by) {
            (Some(keys), None) if request.direction == Direction::Archive => {
                let files = work.store.home.run(work.run).of_shard(work.shard.as_ref());
                files.add_moved_in(request.selection.period, work.step, keys)?;
            }
            (Some(keys), Some((files, step))) => files.add_restored(*step, work.run, keys)?,
            _ => {}
        }
        moving.count(self.entry, self.rows, self.tallies)?;
        self.entry.map_or(Ok(()), |entry| moving.journal(|journal| journal.close(entry)))
    }
}

enum Owed {
    Record(Moved),
    /// A batch's reserved keys, and the cursor after it.
    Release(HashSet<u64>, Option<Cursor>),
}

/// In order, each with how far the log must be flushed first, once the server has been asked.
#[derive(Default)]
pub struct Backlog {
    owed: VecDeque<(Owed, Option<u64>)>,
    asked_at: Option<Instant>,
}

impl Backlog {
    /// What the next rows are to be added to.
    pub fn tallies(&self, moving: &Moving) -> Tallies {
        let latest = self.owed.iter().rev().find_map(|(owed, _)| match owed {
            Owed::Record(moved) => Some(moved.tallies.clone()),
            Owed::Release(..) => None,
        });
        latest.unwrap_or_else(|| moving.state().tallies.clone())
    }

    pub fn add(&mut self, moved: Moved) {
        self.owed.push_back((Owed::Record(moved), None));
    }

    pub fn take_over(&mut self, batch: &mut Batch) {
        self.owed.push_back((Owed::Release(std::mem::take(&mut batch.reserved), batch.cursor.take()), None));
    }

    fn pay(&mut self, moving: &Moving, flushed: u64) -> Result<()> {
        while let Some((owed, _)) = self.owed.pop_front_if(|(_, needed)| needed.unwrap_or(u64::MAX) <= flushed) {
            match owed {
                Owed::Record(moved) => moved.record(moving)?,
                Owed::Release(reserved, cursor) => moving.pass(&reserved, cursor),
            }
        }
        Ok(())
    }

    /// Finishes what the server has flushed by now.
    pub async fn tend(&mut self, moving: &Moving, db: &mut Db) -> Result<()> {
        if self.owed.is_empty() || self.asked_at.is_some_and(|at| at.elapsed() < ASK_EVERY) {
            return Ok(());
        }
        self.asked_at = Some(Instant::now());
        if self.owed.back().is_some_and(|(_, needed)| needed.is_none()) {
            let written = db.engine.unflushed_commits().await?.unwrap_or(0);
            self.owed.iter_mut().for_each(|(_, needed)| _ = needed.get_or_insert(written));
        }
        self.pay(moving, db.engine.flushed_commits().await?)
    }

    /// Waits for the server, and finishes everything.
    pub async fn clear(&mut self, moving: &Moving, db: &mut Db) -> Result<()> {
        if !self.owed.is_empty() {
            db.await_flush().await?;
        }
        self.pay(moving, u64::MAX)
    }
}
