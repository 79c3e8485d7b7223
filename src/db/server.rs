//! What a server says of itself, its flushing and its clock.

use serde::{Deserialize, Serialize};

use super::Node;

/// Who a server says that it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Server {
    /// Rows move only between servers of one kind.
    pub kind: &'static str,
    /// Such as "MariaDB 10.11.6".
    pub version: String,
    /// The same however the server was reached.
    pub identity: String,
    /// What it may have gone by before it would say which it is.
    pub former_identities: Vec<String>,
    /// Where the identity is only a guess: an advisory lock that this connection holds, and that is busy on no other cluster.
    pub beacon: Option<String>,
    pub is_tidb: bool,
    /// On PostgreSQL, where a table's own name has only its schema.
    pub database: Option<String>,
    /// What its databases, which each have an identity, share with each other and with its clones.
    pub system: Option<String>,
    pub node: Node,
    /// Nothing else tells one server under two names from two standbys, or from a server and its clone.
    pub started: String,
    /// Shared by servers that hold the very same tables.
    pub cluster: Option<String>,
    /// What messages call it: its connection's name, or else its address.
    pub name: String,
    pub thread: Option<u64>,
    pub read_only: bool,
    /// Settings under which a commit is answered before it is on disk.
    pub weak_commits: Option<String>,
    /// A restart hands out the highest deleted AUTO_INCREMENT value again.
    pub reuses_ids: bool,
    /// The zone and the SQL mode that a DBA's own client gets.
    pub client_zone: String,
    pub client_mode: String,
    /// The user has chosen that zone or a date order, as by PGTZ.
    pub has_client_overrides: bool,
    /// How that client prints dates, unless as ISO does.
    pub client_date_style: Option<String>,
    /// Other settings under which it reads or prints values otherwise than a run does.
    pub client_spellings: Vec<ClientSpelling>,
    /// On PostgreSQL, whose sessions here never do.
    pub client_escapes_backslashes: bool,
}

/// When a server's commits reach its disk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flushing {
    AtCommit,
    Lazily(Boot),
    /// Too seldom to wait for, or it does not say when.
    Seldom(Boot),
}

/// One life of a server, at whose end a crash can undo commits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub number: u64,
    /// Those get a commit before it is flushed, and keep it.
    pub may_have_replicas: bool,
}

impl Flushing {
    pub fn is_lazy(self) -> bool {
        matches!(self, Self::Lazily(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClientSpelling {
    EscapedBytes,
    RoundedFloats,
    OtherIntervals,
    OneSignPerInterval,
    NoNullInArrays,
    NullEqualsNull,
}

impl Server {
    pub fn identities(&self) -> impl Iterator<Item = &String> {
        [&self.identity].into_iter().chain(&self.former_identities)
    }

    pub fn has_been(&self, identity: &str) -> bool {
        self.identities().any(|own| own == identity)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cutoff {
    /// On the server's clocks, as `2026-01-31 02:30:00`.
    pub local: String,
    pub zone: String,
    pub unix: i64,
}

impl Cutoff {
    /// In seconds.
    pub fn utc_offset(&self) -> Option<i64> {
        let local: jiff::civil::DateTime = self.local.parse().ok()?;
        Some(jiff::tz::Offset::UTC.to_timestamp(local).ok()?.as_second() - self.unix)
    }
}

/// The latest Unix time that a server's clock is believed to show. One that is ahead would make young rows old.
pub(super) fn latest_believed() -> i64 {
    const USUAL_SKEW_SECONDS: i64 = 60;
    crate::model::moment::Moment::now().timestamp().as_second() + USUAL_SKEW_SECONDS
}
