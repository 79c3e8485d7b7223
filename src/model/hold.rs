//! An operator's order that some work, or all, must rest.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::moment::Moment;

/// Starts the reason of every run that a hold keeps waiting.
pub const HELD: &str = "held";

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
}

impl Hold {
    pub fn is_in_force(&self, now: Moment) -> bool {
        self.from <= now && self.until.is_none_or(|until| now < until)
    }

    fn end(&self) -> String {
        self.until.map_or("until it is lifted".to_owned(), |until| format!("until {}", until.local()))
    }

    /// What a run that it keeps waiting says.
    pub fn as_reason(&self) -> String {
        format!("{HELD} by {} {}: {} (hold {})", self.who, self.end(), self.reason, self.id)
    }

    pub fn describe(&self, now: Moment) -> String {
        let start = if self.from > now { format!("from {} ", self.from.local()) } else { String::new() };
        format!("hold {} on {}, by {}, {start}{}: {}", self.id, self.scope, self.who, self.end(), self.reason)
    }
}
