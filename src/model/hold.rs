//! An operator's order that some work, or all, must rest.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Moment, duration};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "scope", content = "name", rename_all = "snake_case")]
pub enum Scope {
    #[default]
    All,
    /// Everything that uses the connection's server, by whatever name.
    Connection(String),
    Group(String),
    Tag(String),
}

impl fmt::Display for Scope {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => out.write_str("all work"),
            Self::Connection(name) => write!(out, "the connection {name}"),
            Self::Group(name) => write!(out, "the group {name}"),
            Self::Tag(name) => write!(out, "the tag {name}"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub id: i64,
    #[serde(flatten)]
    pub scope: Scope,
    /// Where a held connection led when the hold was placed.
    pub server: Option<String>,
    pub reason: String,
    pub who: String,
    pub from: Moment,
    pub until: Option<Moment>,
    /// Its end was given as a date and time, and not as a length from now.
    #[serde(skip)]
    pub ends_by_date: bool,
    /// How far the host's clock has jumped forwards since it was placed.
    #[serde(skip)]
    pub clock_jump_ms: i64,
}

impl Hold {
    /// The time that it would be had the clock not jumped.
    fn without_jump(&self, now: Moment) -> Moment {
        Moment(now.0 - self.clock_jump_ms)
    }

    /// There is no knowing whether the clock was right before a jump or is after it, so either may begin a hold.
    fn has_begun(&self, now: Moment) -> bool {
        self.from <= now.max(self.without_jump(now))
    }

    /// Likewise, a date has passed only when it has on both.
    fn time_for_ending(&self, now: Moment) -> Moment {
        if self.ends_by_date { self.without_jump(now).min(now) } else { self.without_jump(now) }
    }

    pub fn is_over(&self, now: Moment) -> bool {
        self.until.is_some_and(|until| until <= self.time_for_ending(now))
    }

    pub fn is_in_force(&self, now: Moment) -> bool {
        self.has_begun(now) && !self.is_over(now)
    }

    fn end(&self) -> String {
        self.until.map_or("until it is lifted".to_owned(), |until| format!("until {}", until.local()))
    }

    /// What a run that it keeps waiting says.
    pub fn as_reason(&self) -> String {
        format!("held by {} {}: {} (hold {})", self.who, self.end(), self.reason, self.id)
    }

    pub fn describe(&self, now: Moment) -> String {
        let start = if self.has_begun(now) { String::new() } else { format!("from {} ", self.from.local()) };
        let until = if self.clock_jump_ms == 0 { None } else { self.until };
        let remaining = until.map(|until| duration(until.since(self.time_for_ending(now))));
        let jump = remaining.map(|remaining| format!(" (in {remaining}, after a reboot or a jump of the clock)"));
        let end = self.end();
        let jump = jump.unwrap_or_default();
        format!("hold {} on {}, by {}, {start}{end}{jump}: {}", self.id, self.scope, self.who, self.reason)
    }
}
