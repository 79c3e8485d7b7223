//! How a move goes about its work: the options that `archive` and `restore` share, and their limits.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::span::Span;
use super::step::Child;
use super::{Invalid, invalid, is_default};

pub const MOST_BATCH_ROWS: u64 = 50_000;

/// What `archive` and `restore` share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct MoveOptions {
    /// Table whose rows travel with their parent: CHILD, or CHILD(column)=PARENT(column) without a foreign key
    #[arg(long, value_name = "CHILD")]
    #[serde(skip_serializing_if = "is_default")]
    pub child: Vec<Child>,
    /// Column, or COLUMN+COLUMN, that a dest which stowdeck creates is indexed by, for `find`
    #[arg(long, value_name = "COLUMNS")]
    #[serde(skip_serializing_if = "is_default")]
    pub dest_index: Vec<String>,
    /// Go on although triggers will fire
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub allow_triggers: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: Limits,
    /// Treat a statement with no answer for this long as a lost link; by default 60s
    #[arg(long, value_name = "SPAN")]
    pub statement_timeout: Option<Span>,
    /// Keep trying to reconnect for this long; by default 2min
    #[arg(long, value_name = "SPAN")]
    pub reconnect_for: Option<Span>,
    /// Stop cleanly when this file exists
    #[arg(long, value_name = "FILE")]
    pub sentinel: Option<String>,
}

/// The pace of a move. All of it can be changed on a live run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct Limits {
    /// Most rows in one batch; by default 5000
    #[arg(long, value_name = "N")]
    pub batch_rows: Option<u64>,
    /// Size batches to hold locks about this long; by default 50ms, and 0 keeps them at their most rows
    #[arg(long, value_name = "SPAN")]
    pub lock_time: Option<Span>,
    /// Most rows a second; 0 for no limit
    #[arg(long, value_name = "N")]
    pub rows_per_second: Option<u64>,
    /// Wait this long between batches, such as 200ms
    #[arg(long, value_name = "SPAN")]
    pub sleep: Option<Span>,
    /// Stop cleanly after this many rows; 0 for no limit
    #[arg(long, value_name = "N")]
    pub max_rows: Option<u64>,
    /// Stop cleanly after this long; 0 for no limit
    #[arg(long, value_name = "SPAN")]
    pub max_time: Option<Span>,
}

impl Limits {
    /// These limits, with `base` wherever they are silent.
    pub fn over(self, base: Self) -> Self {
        Self {
            batch_rows: self.batch_rows.or(base.batch_rows),
            lock_time: self.lock_time.or(base.lock_time),
            rows_per_second: self.rows_per_second.or(base.rows_per_second),
            sleep: self.sleep.or(base.sleep),
            max_rows: self.max_rows.or(base.max_rows),
            max_time: self.max_time.or(base.max_time),
        }
    }

    /// Those that are set, as a job file spells them.
    pub fn describe(&self) -> String {
        toml::to_string(self).unwrap_or_default().trim().replace('\n', ", ").replace('"', "")
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if self.batch_rows.is_some_and(|rows| !(1..=MOST_BATCH_ROWS).contains(&rows)) {
            invalid!("batch_rows must be 1 to {MOST_BATCH_ROWS}");
        }
        Ok(())
    }
}
