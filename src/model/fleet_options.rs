//! Which shards of a group a step works on, and how many at once.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::errors::{Invalid, invalid_key, not_valid};
use super::{is_default, ranges};

const MOST_PARALLEL: u32 = 256;

/// The options of a step that works on a group.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct FleetOptions {
    /// Group of shards, in place of a source and a dest
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
    /// Only these of the group's shards, such as 07 or {00..15}
    #[arg(long, value_name = "NAMES")]
    #[serde(skip_serializing_if = "is_default")]
    pub shards: Vec<String>,
    /// Most shards at once; by default 6
    #[arg(long, value_name = "N")]
    pub parallel: Option<u32>,
    /// Most shards at once on one server, within the setting max_moves_per_server
    #[arg(long, value_name = "N")]
    pub per_server: Option<u32>,
}

impl FleetOptions {
    /// `ends` says whether the step names a source or a dest of its own.
    pub(super) fn validate(&self, ends: bool) -> Result<(), Invalid> {
        for (key, limit) in [("parallel", self.parallel), ("per_server", self.per_server)] {
            if limit.is_some_and(|limit| !(1..=MOST_PARALLEL).contains(&limit)) {
                invalid_key!(key, "must be 1 to {MOST_PARALLEL}");
            }
        }
        if self.group.is_some() && ends {
            invalid_key!("group", "stands for both the source and the dest, so it cannot go with either");
        }
        self.chosen().map(drop)
    }

    pub fn chosen(&self) -> Result<Vec<String>, Invalid> {
        let each = |text: &String| {
            ranges::expand(&if text.contains(',') && !text.contains('{') {
                format!("{{{text}}}")
            } else {
                text.clone()
            })
        };
        let names = self.shards.iter().map(each).collect::<Result<Vec<_>, _>>();
        Ok(names.map_err(not_valid("shards"))?.concat())
    }
}
