//! What a move would do, as a dry run shows it.

use anyhow::Result;
use serde::Serialize;

use super::checks::{Check, Verdict};
use crate::db::Cutoff;
use crate::model::{Direction, Footprints, ShardPlan, bytes, count, one_line, refuse};
use crate::work::{LogEvent, Work};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Plan {
    pub action: Direction,
    pub table: String,
    pub source: String,
    pub dest: Option<String>,
    /// The name that the rows carry in an archive that shards share.
    pub shard: Option<String>,
    /// The replica that the rows are read from.
    pub replica: Option<String>,
    /// The source's other replicas, which were found and are watched.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub found_replicas: Vec<String>,
    /// Which tables, where the dest has one for each period. The rest of the plan is the first one's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tables: Option<String>,
    pub children: Vec<String>,
    /// The foreign keys that keep the rows they point at from being due.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub referrers: Vec<String>,
    /// The foreign keys that close a loop. They take no row along, and a row that stays keeps those that it points at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loops: Vec<String>,
    /// With whole partitions, what becomes of each. Otherwise, the advice to take them whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub partitions: Vec<String>,
    /// Among the warnings too.
    #[serde(skip)]
    pub runs_out: Option<String>,
    /// Why the job may never move a row. Among the warnings too.
    #[serde(skip)]
    pub doubt: Option<String>,
    pub filter: Option<String>,
    /// What becomes of a row, where the archive does not keep it for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub life: Option<String>,
    pub cutoff: Option<Cutoff>,
    pub key: Vec<String>,
    /// The table has no key, and `key` is the index that finds its rows.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_keyless: bool,
    pub index: Option<String>,
    /// The first and last entry that the run will look at; null when no row is due.
    pub bounds: Option<[String; 2]>,
    pub estimated_rows: u64,
    /// The index answers only part of the filter, so fewer rows may be due.
    pub estimate_is_upper_bound: bool,
    pub table_rows: u64,
    /// About how much reaches the dest, and the binlog or WAL of the side that the rows leave.
    pub dest_bytes: u64,
    pub log_bytes: u64,
    #[serde(skip)]
    pub footprints: Footprints,
    pub ddl: Vec<String>,
    pub checks: Vec<Check>,
    pub warnings: Vec<String>,
    pub refusals: Vec<String>,
    /// In the summed plan of a group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<ShardPlan>,
}

impl Plan {
    /// Takes in the plan for another table that the same restore reads.
    pub fn add_part(&mut self, part: Self) {
        self.estimated_rows += part.estimated_rows;
        self.estimate_is_upper_bound |= part.estimate_is_upper_bound;
        self.table_rows += part.table_rows;
        self.refusals.extend(part.refusals);
        self.refusals.dedup();
    }

    pub fn add_check(&mut self, name: &'static str, verdict: Verdict) {
        match &verdict {
            Verdict::Pass => {}
            Verdict::Warn(message) => self.warnings.push(message.clone()),
            Verdict::Refuse(message) => self.refusals.push(message.clone()),
        }
        self.checks.push(Check { name, verdict });
    }

    pub fn refuse_if_unsafe(&self) -> Result<()> {
        if self.refusals.is_empty() { Ok(()) } else { refuse!("{}", self.refusals.join(". Also: ")) }
    }

    pub fn tell(&self, work: &Work) {
        self.facts().into_iter().for_each(|(label, text)| work.tell(LogEvent::Fact(label, text)));
        self.warnings.iter().for_each(|warning| work.warn(warning));
    }

    pub fn rows_text(&self) -> String {
        let about = if self.estimate_is_upper_bound { "at most about" } else { "about" };
        format!("{about} {}", count(self.estimated_rows))
    }

    /// Each line's label and text.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let mut lines = self.facts();
        lines.extend(self.warnings.iter().map(|warning| ("warning", one_line(warning))));
        lines.extend(self.refusals.iter().map(|refusal| ("refused", one_line(refusal))));
        lines
    }

    /// The lines before the warnings and refusals.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let action = [("action", self.action.to_string())].into_iter();
        let before_space = action.chain(self.setting()).chain([("rows", self.volume())]);
        before_space.chain(self.space()).chain(self.details()).collect()
    }

    /// Which rows go where.
    pub fn setting(&self) -> Vec<(&'static str, String)> {
        let mut lines = vec![("source", self.source.clone())];
        lines.push(("dest", self.dest.clone().unwrap_or_else(|| "none: the rows are deleted for good".to_owned())));
        lines.extend(self.life.clone().map(|life| ("life", life)));
        lines.extend(self.shard.clone().map(|shard| ("shard", shard)));
        lines.extend(self.replica.clone().map(|replica| ("replica", replica)));
        lines.extend(self.found_replicas.iter().map(|replica| ("watched", replica.clone())));
        lines.extend(self.tables.clone().map(|tables| ("tables", tables)));
        lines.extend(self.children.iter().map(|child| ("child", child.clone())));
        lines.extend(self.referrers.iter().map(|key| ("unless", key.clone())));
        let rule = match self.action {
            Direction::Restore => "a row comes back with or after the one that it points at",
            _ => "a row that stays keeps the one that it points at",
        };
        lines.extend(self.loops.iter().map(|key| ("loop", format!("{key}: {rule}"))));
        lines.extend(self.filter.clone().map(|filter| ("filter", filter)));
        let cutoff =
            self.cutoff.as_ref().map(|cutoff| format!("{} in the server's zone, {}", cutoff.local, cutoff.zone));
        lines.extend(cutoff.map(|cutoff| ("cutoff", cutoff)));
        lines.extend(self.partitions.iter().map(|line| ("partition", line.clone())));
        let key = self.key.join(", ");
        lines.push((
            "key",
            if self.is_keyless { format!("none; rows are found by {key}, and identical ones counted") } else { key },
        ));
        if let Some(index) = &self.index {
            lines.push(("index", index.clone()));
            let bounds = self.bounds.as_ref().map(|[first, last]| format!("({first}) to ({last})"));
            lines.push(("bounds", bounds.unwrap_or("no row is due".to_owned())));
        }
        lines.into_iter().map(|(label, text)| (label, one_line(&text))).collect()
    }

    pub fn volume(&self) -> String {
        format!("{}, in a table of about {}", self.rows_text(), count(self.table_rows))
    }

    pub fn space(&self) -> Option<(&'static str, String)> {
        let arriving = if self.action == Direction::Restore { "the source" } else { "the dest" };
        let sizes = [(self.dest_bytes, arriving), (self.log_bytes, "the replication log, for the deletes")];
        let sizes =
            sizes.iter().filter(|(size, _)| *size > 0).map(|(size, to)| format!("about {} to {to}", bytes(*size)));
        Some(("space", sizes.reduce(|a, b| format!("{a}; {b}"))?))
    }

    /// The DDL that it would run, and the checks that it has passed.
    pub fn details(&self) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        for statement in &self.ddl {
            let labels = ["ddl"].into_iter().chain(std::iter::repeat(""));
            lines.extend(labels.zip(statement.lines().map(one_line)));
        }
        let passed = self.checks.iter().filter(|check| check.verdict == Verdict::Pass).map(|check| check.name);
        lines.push(("passed", Vec::from_iter(passed).join(", ")));
        lines
    }
}
