//! The `verify` step.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Move, StepSpec, require};
use crate::model::{Invalid, invalid_key};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct VerifyStep {
    /// Connection name or URL that has the archive
    #[arg(long, value_name = "D", default_value = "", hide_default_value = true)]
    pub dest: String,
    /// Archive table, with its children and months, as TABLE or DATABASE.TABLE; for files, by default all
    #[arg(long, value_name = "T")]
    pub table: Option<String>,
    /// Most rows of a table to read each second; by default it rests for as long as it reads
    #[arg(long, value_name = "N")]
    pub rows_per_second: Option<u64>,
    /// Only the command line can say so, since a job that did would never fail.
    #[arg(skip)]
    #[serde(skip)]
    pub new_baseline: bool,
}

impl StepSpec for VerifyStep {
    fn purpose(&self) -> &'static str {
        "check that an archive still has every row"
    }

    fn title(&self) -> String {
        format!("verify {}", self.table.as_deref().unwrap_or("files"))
    }

    fn description(&self) -> String {
        format!("{} in {}", self.title(), self.dest)
    }

    fn effect_of_kill(&self) -> &'static str {
        "It changes no row. The next check of a table goes on from here."
    }

    fn validate(&self) -> Result<(), Invalid> {
        if self.rows_per_second == Some(0) {
            invalid_key!("rows_per_second", "must be above 0");
        }
        require("dest", &self.dest)
    }

    fn connections(&mut self) -> Vec<&mut String> {
        vec![&mut self.dest]
    }

    fn as_move(&self) -> Option<Move<'_>> {
        None
    }

    fn can_pause(&self) -> bool {
        true
    }

    fn can_stop_cleanly(&self) -> bool {
        true
    }
}
