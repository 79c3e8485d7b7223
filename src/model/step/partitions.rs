//! The `partitions` step.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Move, StepSpec, require};
use crate::model::{Age, Invalid, invalid_key, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct PartitionsStep {
    /// Connection name or URL that has the table
    #[arg(long, value_name = "S", default_value = "", hide_default_value = true)]
    #[serde(skip_serializing_if = "is_default")]
    pub source: String,
    /// Table that is partitioned by time, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: String,
    /// How far into the future the table must have partitions, such as 3mo
    #[arg(long, value_name = "AGE")]
    pub ahead: Option<Age>,
    /// Group of shards, in place of a source
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
}

impl StepSpec for PartitionsStep {
    fn purpose(&self) -> &'static str {
        "create a table's coming partitions"
    }

    fn title(&self) -> String {
        format!("create partitions of {}", self.table)
    }

    fn description(&self) -> String {
        self.title() + &self.ahead.map(|ahead| format!(" for {ahead} ahead")).unwrap_or_default()
    }

    fn effect_of_kill(&self) -> &'static str {
        "Partitions already created stay."
    }

    fn validate(&self) -> Result<(), Invalid> {
        match &self.group {
            None => require("source", &self.source)?,
            Some(_) if !self.source.is_empty() => {
                invalid_key!("group", "stands for the source, so it cannot go with one")
            }
            Some(_) => {}
        }
        require("table", &self.table)?;
        if self.ahead.is_none() {
            invalid_key!("ahead", "is missing: say how far into the future the partitions must reach, such as 3mo");
        }
        Ok(())
    }

    fn connections(&mut self) -> Vec<&mut String> {
        Vec::from_iter(self.group.is_none().then_some(&mut self.source))
    }

    fn as_move(&self) -> Option<Move<'_>> {
        None
    }

    fn can_pause(&self) -> bool {
        true
    }

    fn can_stop_cleanly(&self) -> bool {
        false
    }
}
