//! A Citus cluster's workers, and the moving of shards between them.

use async_trait::async_trait;
use serde::Serialize;

use super::DbResult;
use crate::model::CitusStep;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Worker {
    /// As HOST:PORT.
    pub name: String,
    /// Of distributed tables. Every worker has the reference tables.
    pub shards: u64,
    pub bytes: u64,
    pub answers: bool,
    /// False once it is drained, or being drained.
    pub takes_shards: bool,
    pub wal_level: String,
}

impl Worker {
    pub fn state(&self) -> &'static str {
        match (self.answers, self.takes_shards, self.shards) {
            (false, ..) => "no answer",
            (_, true, _) => "active",
            (_, false, 0) => "drained",
            (_, false, _) => "draining",
        }
    }
}

/// A shard with those that are colocated with it.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ShardMove {
    pub shard: u64,
    pub tables: String,
    pub from: String,
    /// Citus chooses it only as a drain starts.
    pub to: Option<String>,
    pub bytes: u64,
    /// Once it is under way: the bytes that have arrived, and what Citus is doing.
    pub copied: Option<u64>,
    pub stage: Option<String>,
}

impl ShardMove {
    pub fn fraction(&self) -> f64 {
        (self.copied.unwrap_or(0) as f64 / self.bytes.max(1) as f64).min(0.99)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cluster {
    pub version: String,
    pub workers: Vec<Worker>,
    pub moves: Vec<ShardMove>,
    /// The one that has not ended.
    pub rebalance: Option<Rebalance>,
    /// Old copies of moved shards, and the like, that Citus has yet to drop.
    pub leftovers: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RebalanceState {
    Running,
    Finished,
    Failed,
    Cancelled,
}

/// A background job of Citus's.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rebalance {
    pub id: u64,
    pub state: RebalanceState,
    pub moves: u64,
    pub moves_done: u64,
    /// Why a move that is not done failed at its last try.
    pub error: Option<String>,
}

#[async_trait]
pub trait Rebalancer: Send {
    /// Fails on a worker, and on a version that is too old.
    async fn cluster(&mut self) -> DbResult<Cluster>;
    async fn moves_under_way(&mut self) -> DbResult<Vec<ShardMove>>;
    /// The moves that the step would make, and a table among theirs that logical replication cannot update.
    async fn plan(&mut self, step: &CitusStep) -> DbResult<(Vec<ShardMove>, Option<String>)>;
    /// Starts a rebalance or a drain, which outlives the connection. `None` when nothing needs to move.
    async fn start(&mut self, step: &CitusStep) -> DbResult<Option<u64>>;
    async fn rebalance(&mut self, id: u64) -> DbResult<Rebalance>;
    async fn cancel(&mut self, id: u64) -> DbResult<()>;
    /// Returns once the shard has moved.
    async fn move_shard(&mut self, planned: &ShardMove, step: &CitusStep) -> DbResult<()>;
    async fn drop_leftovers(&mut self) -> DbResult<()>;
}
