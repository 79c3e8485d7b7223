//! The `citus` step.

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::{Move, StepSpec, require};
use crate::model::{Invalid, invalid_key, is_default, is_url};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum CitusAction {
    #[default]
    Rebalance,
    Move,
    Drain,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct CitusStep {
    /// Connection name or URL of the coordinator
    #[arg(long, value_name = "C")]
    pub connection: String,
    /// Even the shards out, move one, or move all off a worker
    #[arg(long, default_value = "rebalance")]
    pub action: CitusAction,
    /// Id of the shard to move; those that are colocated with it move too
    #[arg(long, value_name = "ID")]
    pub shard: Option<u64>,
    /// Worker to move it to, or to drain, as HOST:PORT
    #[arg(long, value_name = "W")]
    pub worker: Option<String>,
    /// Block writes to each shard while it is copied, which needs no logical replication
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub block_writes: bool,
}

impl StepSpec for CitusStep {
    fn purpose(&self) -> &'static str {
        "rebalance Citus, move a shard or drain a worker"
    }

    fn title(&self) -> String {
        let worker = self.worker.as_deref().unwrap_or_default();
        match self.action {
            CitusAction::Rebalance if is_url(&self.connection) => "rebalance".to_owned(),
            CitusAction::Rebalance => format!("rebalance {}", self.connection),
            CitusAction::Move => format!("move shard {} to {worker}", self.shard.unwrap_or(0)),
            CitusAction::Drain => format!("drain {worker}"),
        }
    }

    fn description(&self) -> String {
        self.title() + if self.block_writes { ", blocking writes to each shard while it is copied" } else { "" }
    }

    fn effect_of_kill(&self) -> &'static str {
        "The shard moves under way are cancelled; those that have finished stay."
    }

    fn validate(&self) -> Result<(), Invalid> {
        require("connection", &self.connection)?;
        match (self.action, self.shard, &self.worker) {
            (CitusAction::Move, None, _) => invalid_key!("shard", "is missing: give the id of the shard to move"),
            (CitusAction::Rebalance | CitusAction::Drain, Some(_), _) => {
                invalid_key!("shard", "goes only with the action move")
            }
            (CitusAction::Rebalance, _, Some(_)) => invalid_key!("worker", "goes only with the actions move and drain"),
            (CitusAction::Rebalance, ..) => Ok(()),
            (_, _, worker) => require("worker", worker.as_deref().unwrap_or_default()),
        }
    }

    fn connections(&mut self) -> Vec<&mut String> {
        vec![&mut self.connection]
    }

    fn as_move(&self) -> Option<Move<'_>> {
        None
    }

    /// It cancels the moves under way, and plans anew afterwards.
    fn can_pause(&self) -> bool {
        true
    }

    fn can_stop_cleanly(&self) -> bool {
        true
    }
}
