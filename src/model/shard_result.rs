//! What a run, or its plan, says of each shard.

use serde::{Deserialize, Serialize};

use super::{Moment, Reclaimable, Status};

/// How one shard of a run stands, or how it ended.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardResult {
    /// Counted from 1.
    pub step: usize,
    pub shard: String,
    pub server: String,
    pub status: Status,
    pub started_at: Option<Moment>,
    pub ended_at: Option<Moment>,
    pub rows_moved: u64,
    pub rows_left: u64,
    pub fraction: Option<f64>,
    pub waiting: Option<String>,
    pub error: Option<String>,
    pub reclaimable: Vec<Reclaimable>,
}

/// One shard's line in a group's plan.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct ShardPlan {
    pub shard: String,
    pub table: String,
    pub server: String,
    pub estimated_rows: u64,
    pub table_rows: u64,
    /// Why it would be refused, or could not be looked at.
    pub error: Option<String>,
}
