//! What the pipeline asks of the two sides of a move, whatever they are.

use anyhow::Result;
use async_trait::async_trait;
use foldhash::HashSet;

use super::{Copy, Cursor, Moving, Problem, Verified};
use crate::archive::journal::KeysByTable;
use crate::archive::{End, Family};
use crate::db::Db;
use crate::model::Wait;

/// What travels with a batch's rows until it is settled.
#[derive(Default)]
pub struct Batch {
    /// The hashes of its keys.
    pub reserved: HashSet<u64>,
    /// Where the move stands once this batch is settled.
    pub cursor: Option<Cursor>,
    pub passed: u64,
    pub taken: u64,
    pub problems: Vec<Problem>,
    pub doubts: Option<Doubts>,
    /// Its values may be stale, so nothing is reported on their word alone.
    pub from_replica: bool,
}

/// Keys that both sides have after a delete or a write of unknown outcome. The move tries them first: those that
/// are still equal move, and the rest are reported. Their entry owns nothing, and stays open until then.
#[derive(Debug, Clone)]
pub struct Doubts {
    pub entry: u64,
    pub keys: KeysByTable,
}

/// Gives the due rows. `db` is the reader's own connection, readied for the filter.
#[async_trait]
pub trait Supply: Send {
    /// The rows that recovery found on both sides, which go before any others.
    async fn unfinished(&mut self, _moving: &Moving, _db: &mut Db) -> Result<Option<(Batch, Vec<Family>)>> {
        Ok(None)
    }

    async fn has_more(&mut self, moving: &Moving, db: &mut Db) -> Result<bool>;
    /// Why it cannot be read now.
    async fn obstacle(&mut self, _moving: &Moving) -> Option<Wait> {
        None
    }

    /// Up to `most` families, without locks. It may give `None` and still have more.
    async fn read(&mut self, moving: &Moving, db: &mut Db, most: usize) -> Result<Option<(Batch, Vec<Family>)>>;
    /// The batch that was read last is going to move. Takes out the families that must not.
    async fn admit(
        &mut self,
        moving: &Moving,
        db: &mut Db,
        batch: &mut Batch,
        families: &mut Vec<Family>,
    ) -> Result<()>;
}

/// Takes the copies. `from` is the side that the rows are deleted from, which must be kept alive meanwhile.
#[async_trait]
pub trait Receiver: Send + Sync {
    /// Journals, writes and reads back.
    async fn copy(&self, moving: &Moving, families: Vec<Family>) -> Result<Verified>;
    /// The last chance to keep the batch from being deleted.
    async fn before_delete(&self, _moving: &Moving, _from: &mut End, _verified: &Verified) -> Result<()> {
        Ok(())
    }

    /// Withdraws the copies of the `unmoved` rows that `from` still has, and returns those that have vanished from it.
    async fn after_delete(&self, moving: &Moving, from: &mut End, outcome: &Deletion<'_>) -> Result<Vec<Problem>>;
    /// Has the archive remember which of its copies have been reported as vanished or in doubt.
    async fn remember(&self, _moving: &Moving, _from: &mut End, _problems: &[Problem]) -> Result<()> {
        Ok(())
    }

    /// What is due between batches. `is_idle` says that none has come for a while.
    async fn tend(&self, _moving: &Moving, _is_idle: bool) -> Result<()> {
        Ok(())
    }

    /// Once every batch is settled: publishes what has moved, and lets other homes in again.
    async fn close(&self, _moving: &Moving) -> Result<()> {
        Ok(())
    }
}

/// What one try of a batch came to.
pub struct Deletion<'a> {
    pub entry: Option<u64>,
    pub moved: Vec<&'a Family>,
    pub unmoved: Vec<&'a Copy>,
}

/// Takes verified rows out of the side that gave them.
#[async_trait]
pub trait Settler: Send {
    /// Reports the rows that did not move, and leaves `batch.cursor` where the move then stands.
    async fn settle(&mut self, moving: &Moving, to: &dyn Receiver, batch: &mut Batch, verified: Verified)
    -> Result<()>;
    /// What is due between batches.
    async fn tend(&mut self, _moving: &Moving) -> Result<()> {
        Ok(())
    }

    /// No batch has come for a while.
    async fn ping(&mut self) -> Result<()>;
    /// Once every batch is settled.
    async fn close(&mut self, moving: &Moving) -> Result<()>;
}
