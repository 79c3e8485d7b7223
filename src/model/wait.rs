//! Why a run is not working at this moment.

use std::mem::discriminant;
use std::time::Duration;

use super::{Blocker, Span, count, duration};

const UNSEEN_BLOCKER: &str = "a session that this account cannot see without PROCESS or pg_read_all_stats";

#[derive(Debug, Clone, PartialEq, derive_more::Display)]
pub enum Wait {
    #[display("waiting for run {_0} of the same job")]
    SameJob(i64),
    #[display("waiting for the server {server}: max_moves_per_server is {limit}")]
    ServerFull { server: String, limit: u32 },
    #[display("waiting for a free slot: max_runs is {_0}")]
    NoFreeSlot(u32),
    /// With why each host that the job allows cannot take it.
    #[display("waiting for a host: {_0}")]
    NoHost(String),
    #[display("waiting for the host {host}, whose journal has unfinished work on {table}: {cause}")]
    Pinned { host: String, table: String, cause: String },
    #[display("waiting for the store: {_0}")]
    Store(String),
    /// An operator's hold, as it describes itself.
    Held(String),
    #[display("waiting for approval: {_0}")]
    Approval(String),
    #[display("pausing")]
    Pausing,
    #[display("retry {number} of {retries} in {}", duration(*after))]
    Retry { number: u32, retries: u32, after: Duration },
    #[display("estimating the rows")]
    Estimating,
    #[display("changing the dest's schema")]
    ChangingSchema,
    /// `what` is what it wants to lock.
    #[display("{what} is locked by {}", blocker.as_deref().map_or(UNSEEN_BLOCKER.to_owned(), Blocker::to_string))]
    Blocked { what: String, blocker: Option<Box<Blocker>> },
    #[display("counting the rows of {_0}")]
    Counting(String),
    #[display("reconnecting: {_0}")]
    Reconnecting(String),
    #[display("limited to {_0} rows/s")]
    RateLimit(u64),
    #[display("sleeping {_0} between batches")]
    Sleep(Span),
    #[display("easing off: the application is writing to these rows")]
    EasingOff,
    #[display("easing off: the source is short of CPU, and others are using it")]
    Crowded,
    #[display("keeping pace with the replica {_0}")]
    KeepingPace(String),
    #[display("the replica {replica} is {} behind, over {most}{}", duration(*lag), way_out(*is_named))]
    Lag { replica: String, lag: Duration, most: Span, is_named: bool },
    #[display("the lag of the replica {replica} is unknown: {cause}{}", way_out(*is_named))]
    UnknownLag { replica: String, cause: String, is_named: bool },
    #[display("the replica {replica} is {} behind the start of the run", duration(*lag))]
    BehindStart { replica: String, lag: Duration },
    #[display("the replica {replica} {fault}")]
    Unreadable { replica: String, fault: String },
    /// A replica of the side that takes the rows.
    #[display("the {side}'s replica {replica} {lack}")]
    Uncopied { side: &'static str, replica: String, lack: String },
    #[display("{server} has yet to apply changes made on {primary}, another primary{}", halt.as_ref().map(|cause| format!(": {cause}")).unwrap_or_default())]
    Unapplied { server: String, primary: String, halt: Option<String> },
    #[display("{measure} is {} on {server}, over {}", count(*value), count(*most))]
    Load { measure: String, server: String, value: u64, most: u64 },
    #[display("the throttle query says {_0}")]
    ThrottleQuery(String),
    #[display("the load is unknown: {_0}")]
    UnknownLoad(String),
    #[display("Citus will try a shard move again, which failed: {_0}")]
    ShardMoveFailed(String),
    #[display("shard {_0}: {_1}")]
    OnShard(String, Box<Wait>),
}

fn way_out(is_named: bool) -> &'static str {
    if is_named { "" } else { " (to skip it, set ignore_replica)" }
}

impl Wait {
    pub fn blocked(what: String, blocker: Option<Blocker>) -> Self {
        Self::Blocked { what, blocker: blocker.map(Box::new) }
    }

    pub fn blocker(&self) -> Option<&Blocker> {
        match self {
            Self::Blocked { blocker, .. } => blocker.as_deref(),
            Self::OnShard(_, wait) => wait.blocker(),
            _ => None,
        }
    }

    /// Whether something outside the run is in its way.
    pub fn is_obstruction(&self) -> bool {
        match self {
            Self::Pausing
            | Self::Estimating
            | Self::ChangingSchema
            | Self::Counting(_)
            | Self::RateLimit(_)
            | Self::Sleep(_)
            | Self::EasingOff
            | Self::Crowded
            | Self::KeepingPace(_) => false,
            Self::OnShard(_, wait) => wait.is_obstruction(),
            _ => true,
        }
    }

    /// Whether the two differ at most in their figures.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Lag { replica: one, .. }, Self::Lag { replica: another, .. })
            | (Self::Load { measure: one, .. }, Self::Load { measure: another, .. }) => one == another,
            (Self::Blocked { .. } | Self::BehindStart { .. } | Self::ThrottleQuery(_), _) => {
                discriminant(self) == discriminant(other)
            }
            _ => self == other,
        }
    }
}
