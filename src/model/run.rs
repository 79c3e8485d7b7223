//! One execution of a job, and what it reports.

use std::fmt;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::{Blocker, Direction, Limits, Moment, Reclaimable, Step, count, is_default};

#[derive(
    Debug,
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ValueEnum,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Queued,
    Running,
    Paused,
    Succeeded,
    Partial,
    Stopped,
    Failed,
    TimedOut,
    Killed,
    Lost,
    Skipped,
}

impl Status {
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::value_variants().iter().copied().find(|status| status.name() == name)
    }

    pub fn is_live(self) -> bool {
        matches!(self, Self::Queued | Self::Running | Self::Paused)
    }

    /// Counts for the success rate.
    pub fn is_success(self) -> bool {
        matches!(self, Self::Succeeded | Self::Stopped)
    }

    /// Counts against the success rate.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Partial | Self::Failed | Self::TimedOut | Self::Lost)
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Succeeded | Self::Queued | Self::Running | Self::Paused => 0,
            Self::Failed | Self::Lost | Self::Skipped => 1,
            Self::Partial => 3,
            Self::Stopped | Self::TimedOut | Self::Killed => 4,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.name())
    }
}

/// Why a run exists.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    Schedule,
    #[default]
    Manual,
    /// It follows a lost run.
    Restart,
    /// Made-up history in the demo.
    Sample,
    /// It takes the shards that an earlier run did not finish.
    Rerun,
    /// The job that it follows has ended.
    After,
}

impl Trigger {
    pub fn name(self) -> &'static str {
        ["schedule", "manual", "restart", "sample", "rerun", "after"][self as usize]
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepResult {
    pub kind: String,
    pub direction: Option<Direction>,
    pub title: String,
    pub status: Status,
    pub attempts: u32,
    pub started_at: Option<Moment>,
    pub ended_at: Option<Moment>,
    pub rows_moved: Option<u64>,
    pub rows_left: Option<u64>,
    pub exit_code: Option<i32>,
    pub error: Option<String>,
    pub reclaimable: Vec<Reclaimable>,
}

impl StepResult {
    pub fn waiting(step: &Step) -> Self {
        Self { kind: step.kind().to_owned(), direction: step.direction(), title: step.title(), ..Self::default() }
    }

    /// A result of format 1 has only its kind to go by.
    pub fn direction(&self) -> Option<Direction> {
        self.direction.or_else(|| Step::blank(&self.kind)?.direction())
    }

    /// Whether it moved rows that a restore could bring back.
    pub fn has_archived(&self) -> bool {
        self.rows_moved > Some(0) && self.direction() == Some(Direction::Archive)
    }

    pub fn can_pause(&self) -> bool {
        Step::blank(&self.kind).is_some_and(|step| step.spec().can_pause())
    }
}

/// What a run's process last said about its current step.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// Counted from 0.
    pub step: usize,
    /// The share of a move that is behind it, from 0 to 1.
    pub fraction: Option<f64>,
    pub rows_per_second: Option<f64>,
    pub seconds_left: Option<f64>,
    /// Why the run is not working at this moment.
    pub waiting: Option<String>,
    /// That wait is neither the run's own pace nor a passing stage of its work.
    #[serde(skip_serializing_if = "is_default")]
    pub is_obstructed: bool,
    /// The session whose lock it waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Blocker>,
    /// When that wait began, once it has outlasted the step's `stall_alert`.
    pub stalled_since: Option<Moment>,
    /// The server threads that the run holds.
    pub threads: Vec<String>,
    /// Rows a second over the whole run, in equal slices.
    pub rates: Vec<u64>,
    /// The longest lock in each of those slices.
    #[serde(skip_serializing_if = "is_default")]
    pub locks_ms: Vec<u64>,
    /// The worst lag in each, where it watches a replica.
    #[serde(skip_serializing_if = "is_default")]
    pub lags_seconds: Vec<u64>,
    pub longest_lock_ms: Option<u64>,
    /// Of the slowest replica that it watches.
    pub replica_lag_seconds: Option<u64>,
    /// Whole seconds that the run has spent paused.
    pub paused_seconds: u64,
    pub shards: Option<ShardTally>,
    /// The hold that the run rests for.
    pub hold: Option<String>,
    /// The surprise for which the run waits until someone approves it.
    pub approval: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ShardTally {
    pub total: u64,
    pub running: u64,
    pub succeeded: u64,
    /// Failed, or could not move every row.
    pub failed: u64,
}

impl fmt::Display for ShardTally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} of {} shards done", count(self.succeeded), count(self.total))?;
        if self.failed > 0 { write!(out, ", {} failed", count(self.failed)) } else { Ok(()) }
    }
}

/// What operators ask of a live run.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Requests {
    /// Who asked for the kill.
    pub kill: Option<String>,
    pub pause: bool,
    pub limits: Limits,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Run {
    pub id: i64,
    pub job: Option<String>,
    /// The job's name, or what an ad-hoc run does.
    pub title: String,
    pub status: Status,
    pub trigger: Trigger,
    pub scheduled_for: Option<Moment>,
    pub queued_at: Moment,
    pub started_at: Option<Moment>,
    pub ended_at: Option<Moment>,
    pub rows_moved: Option<u64>,
    pub rows_left: Option<u64>,
    /// Why it ended as it did, or what it waits for in the queue.
    pub reason: Option<String>,
    /// The median of the job's recent successful runs when this one was queued.
    pub usual_ms: Option<u64>,
    /// In a shared store, the host that has it.
    pub host: Option<String>,
    pub pid: Option<u32>,
    pub steps: Vec<StepResult>,
    pub progress: Progress,
    #[serde(skip)]
    pub requests: Requests,
}

impl Run {
    pub fn title_with_host(&self) -> String {
        self.host.as_ref().map_or_else(|| self.title.clone(), |host| format!("{} on {host}", self.title))
    }

    pub fn elapsed(&self, now: Moment) -> Option<Duration> {
        Some(self.ended_at.unwrap_or(now).since(self.started_at?))
    }

    /// The elapsed time without its pauses.
    pub fn worked(&self, now: Moment) -> Option<Duration> {
        Some(self.elapsed(now)?.saturating_sub(Duration::from_secs(self.progress.paused_seconds)))
    }

    pub fn usual(&self) -> Option<Duration> {
        self.usual_ms.map(Duration::from_millis)
    }

    /// The time that lists show and sort by.
    pub fn time(&self) -> Moment {
        self.started_at.or(self.scheduled_for).unwrap_or(self.queued_at)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum UnmovedReason {
    /// The other side has the key with other values.
    Conflict,
    /// The other side refused the row.
    Rejected,
    /// The other side changed a value.
    Altered,
    /// It changed again at every try.
    Changing,
    Locked,
    /// Both sides hold the key, and stowdeck cannot know that either is spare.
    InDoubt,
    /// Something else deleted it; its copy is kept.
    Vanished,
    HighestId,
    /// A foreign key ties it to a row that stays.
    Referenced,
    /// Moving it would lock too many rows at once.
    TooLarge,
    /// It left in an interrupted batch, and the dest has since lost its copy.
    Missing,
    /// A replica of the source has it with other values.
    Diverged,
    /// A restore passed it over, since stowdeck never deleted its row from the source.
    Spare,
}

impl UnmovedReason {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether a run that reports it has still done all that it was asked.
    pub fn is_harmless(self) -> bool {
        matches!(self, Self::Vanished | Self::Spare)
    }
}

/// A row that a run reports instead of moving.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct UnmovedRow {
    /// Counted from 1.
    pub step: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub period: Option<super::period::Period>,
    pub table: String,
    /// For people: `id=7`.
    pub key: String,
    /// The key's exact bytes, in hexadecimal.
    pub key_id: String,
    pub column: Option<String>,
    pub reason: UnmovedReason,
    pub detail: String,
}

impl fmt::Display for UnmovedRow {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let column = self.column.as_ref().map(|name| format!(" in column {name}")).unwrap_or_default();
        if let Some(shard) = &self.shard {
            write!(out, "shard {shard}: ")?;
        }
        write!(out, "{} {}: {}{column}: {}", self.table, self.key, self.reason.name(), self.detail)
    }
}
