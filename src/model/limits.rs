//! How a move goes about its work: the options that `archive` and `restore` share, and their limits.

use std::fmt;
use std::str::FromStr;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Child, Expression, Invalid, Per, Span, check_name, invalid, invalid_key, is_default, serde_as_text};

pub const MOST_BATCH_ROWS: u64 = 50_000;
const MAX_LAG: Span = Span::seconds(5);
const EASE_OFF: Span = Span::seconds(20);
const STALL_ALERT: Span = Span::seconds(600);

/// What `archive` and `restore` share.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct MoveOptions {
    /// Child table whose rows move with their parent: CHILD, or CHILD(column)=PARENT(column) without a foreign key
    #[arg(long, value_name = "CHILD")]
    #[serde(skip_serializing_if = "is_default")]
    pub child: Vec<Child>,
    /// Index to add when stowdeck creates the dest table, for `find`: COLUMN or COLUMN+COLUMN
    #[arg(long, value_name = "COLUMNS")]
    #[serde(skip_serializing_if = "is_default")]
    pub dest_index: Vec<String>,
    /// Column to distribute a new dest table by, on Citus; by default the source's, if it has one
    #[arg(long, value_name = "COLUMN")]
    pub distribute_by: Option<String>,
    /// Keep the archive in a table for each month or year of the date column, such as orders_202601
    #[arg(long, value_name = "PERIOD")]
    pub dest_per: Option<Per>,
    /// Go on although triggers will fire
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub allow_triggers: bool,
    /// Share the dest table with other shards, under this permanent name
    #[arg(long, value_name = "NAME")]
    pub merge_as: Option<String>,
    /// Replica of the source to read the rows from; its lag is watched
    #[arg(long, value_name = "R")]
    pub replica: Option<String>,
    /// Another replica, of the source or the dest, whose lag is watched
    #[arg(long, value_name = "R")]
    #[serde(skip_serializing_if = "is_default")]
    pub watch_replica: Vec<String>,
    /// Replica of the dest that must have each batch before it is deleted from the source
    #[arg(long, value_name = "R")]
    pub dest_replica: Option<String>,
    /// HOST or HOST:PORT of a discovered replica not to wait for, such as a delayed one
    #[arg(long, value_name = "HOST")]
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_replica: Vec<String>,
    #[command(flatten)]
    #[serde(flatten)]
    pub limits: Limits,
    /// Treat a statement with no answer for this long as a lost connection; by default 60s
    #[arg(long, value_name = "SPAN")]
    pub statement_timeout: Option<Span>,
    /// Keep trying to reconnect for this long; by default 2min
    #[arg(long, value_name = "SPAN")]
    pub reconnect_for: Option<Span>,
    /// Stop cleanly when this file exists
    #[arg(long, value_name = "FILE")]
    pub sentinel: Option<String>,
}

impl MoveOptions {
    /// The connection names and URLs of the replicas.
    pub fn replicas_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.replica.iter_mut().chain(&mut self.watch_replica).chain(&mut self.dest_replica)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if let Some(Err(error)) = self.merge_as.as_ref().map(|name| check_name("shard", name)) {
            invalid_key!("merge_as", "is not valid: {error}");
        }
        self.limits.validate()
    }
}

/// The pace of a move. All of it can be changed on a live run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct Limits {
    /// Most rows in one batch; by default 5000
    #[arg(long, value_name = "N")]
    pub batch_rows: Option<u64>,
    /// Size batches to lock rows for about this long; by default 50ms, and 0 for a fixed size of batch_rows
    #[arg(long, value_name = "SPAN")]
    pub lock_time: Option<Span>,
    /// Slow down for this long when batches keep hitting the application's writes, or a source in use is short of CPU; by default 20s, and 0 for never
    #[arg(long, value_name = "SPAN")]
    pub ease_off: Option<Span>,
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
    /// Wait while a replica is further behind than this, or its lag is unknown; by default 5s, and 0 for no limit
    #[arg(long, value_name = "SPAN")]
    pub max_lag: Option<Span>,
    /// Wait while the source is over one of these, such as Threads_running=40,undo_history=1000000; 0 for no limit
    #[arg(long, value_name = "LIMITS")]
    pub max_load: Option<MaxLoad>,
    /// Wait while this SELECT on the source gives a number above 0, or a text; 0 for none
    #[arg(long, value_name = "SQL")]
    pub throttle_query: Option<String>,
    /// Alert after waiting this long on a replica, max_load or throttle_query; by default 10min, and 0 for never
    #[arg(long, value_name = "SPAN")]
    pub stall_alert: Option<Span>,
}

impl Limits {
    /// These limits, with `base` wherever they are silent.
    pub fn over(&self, base: &Self) -> Self {
        Self {
            batch_rows: self.batch_rows.or(base.batch_rows),
            lock_time: self.lock_time.or(base.lock_time),
            ease_off: self.ease_off.or(base.ease_off),
            rows_per_second: self.rows_per_second.or(base.rows_per_second),
            sleep: self.sleep.or(base.sleep),
            max_rows: self.max_rows.or(base.max_rows),
            max_time: self.max_time.or(base.max_time),
            max_lag: self.max_lag.or(base.max_lag),
            max_load: self.max_load.clone().or_else(|| base.max_load.clone()),
            throttle_query: self.throttle_query.clone().or_else(|| base.throttle_query.clone()),
            stall_alert: self.stall_alert.or(base.stall_alert),
        }
    }

    pub fn ease_off_in_force(&self) -> Span {
        self.ease_off.unwrap_or(EASE_OFF)
    }

    pub fn lag_in_force(&self) -> Option<Span> {
        Some(self.max_lag.unwrap_or(MAX_LAG)).filter(|span| !span.0.is_zero())
    }

    pub fn load_in_force(&self) -> &[(String, u64)] {
        self.max_load.as_ref().map_or(&[], |load| &load.0)
    }

    pub fn query_in_force(&self) -> Option<&str> {
        self.throttle_query.as_deref().filter(|query| query.trim() != "0")
    }

    pub fn stall_alert_in_force(&self) -> Option<Span> {
        Some(self.stall_alert.unwrap_or(STALL_ALERT)).filter(|span| !span.0.is_zero())
    }

    /// Those that are set, as a job file spells them.
    pub fn describe(&self) -> String {
        toml::to_string(self).unwrap_or_default().trim().replace('\n', ", ").replace('"', "")
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        if self.batch_rows.is_some_and(|rows| !(1..=MOST_BATCH_ROWS).contains(&rows)) {
            invalid_key!("batch_rows", "must be 1 to {MOST_BATCH_ROWS}");
        }
        if let Some(query) = self.query_in_force() {
            let first = query.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty()).unwrap_or_default();
            let is_select = ["select", "with"].contains(&first.to_lowercase().as_str());
            if !is_select || Expression::check_for_any_server(query).is_err() {
                invalid_key!("throttle_query", "must be one SELECT, with its quotes and brackets closed");
            }
        }
        Ok(())
    }
}

/// The highest value allowed for each of some measures of a server's load.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MaxLoad(Vec<(String, u64)>);

impl FromStr for MaxLoad {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let pair = |part: &str| {
            let (name, most) = part.split_once('=').map(|(name, most)| (name.trim(), most.trim()))?;
            let is_word = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            is_word.then_some((name.to_owned(), most.parse().ok()?))
        };
        match text.split(',').map(pair).collect::<Option<Vec<_>>>() {
            _ if text.trim() == "0" => Ok(Self::default()),
            Some(pairs) => Ok(Self(pairs)),
            None => invalid!("{text:?} is not a list of limits; write Threads_running=40,undo_history=1000000"),
        }
    }
}

impl fmt::Display for MaxLoad {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<String> = self.0.iter().map(|(name, most)| format!("{name}={most}")).collect();
        if pairs.is_empty() { out.write_str("0") } else { out.write_str(&pairs.join(",")) }
    }
}

serde_as_text!(MaxLoad);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn load_limits_read_back_and_bad_ones_are_refused() {
        for (typed, shown) in
            [(" Threads_running = 40 ,undo_history=9", "Threads_running=40,undo_history=9"), ("0", "0")]
        {
            assert_eq!(typed.parse::<MaxLoad>().unwrap().to_string(), shown);
        }
        for typed in ["", "40", "Threads_running", "Threads_running=many", "a' OR '=1", "=1", "a=1,"] {
            assert!(typed.parse::<MaxLoad>().is_err(), "{typed}");
        }
    }

    #[test]
    fn a_throttle_query_is_one_select() {
        let check = |query: &str| Limits { throttle_query: Some(query.to_owned()), ..Limits::default() }.validate();
        assert!(check("select count(*) from busy;").is_ok() && check("0").is_ok());
        for query in ["DELETE FROM t", "SELECT 1; DELETE FROM t", "SELECT 1) x, (SELECT 2", ""] {
            assert!(check(query).is_err(), "{query}");
        }
    }
}
