//! The `sql` step.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Move, StepSpec, require};
use crate::model::{Invalid, clipped, is_url, one_line};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct SqlStep {
    /// Connection name or URL to run the statements on
    #[arg(long)]
    pub connection: String,
    /// Statements, separated by semicolons; the first error ends the step
    #[arg(long)]
    pub sql: String,
}

impl StepSpec for SqlStep {
    fn purpose(&self) -> &'static str {
        "run statements on a connection"
    }

    fn title(&self) -> String {
        if is_url(&self.connection) { "sql".to_owned() } else { format!("sql on {}", self.connection) }
    }

    fn description(&self) -> String {
        format!("{}: {}", self.title(), clipped(&one_line(&self.sql), 300))
    }

    fn effect_of_kill(&self) -> &'static str {
        "Its statement is cancelled on the server; those before it are not undone."
    }

    fn validate(&self) -> Result<(), Invalid> {
        require("connection", &self.connection).and(require("sql", &self.sql))
    }

    fn connections(&mut self) -> Vec<&mut String> {
        vec![&mut self.connection]
    }

    fn as_move(&self) -> Option<Move<'_>> {
        None
    }

    /// It would keep its locks meanwhile.
    fn can_pause(&self) -> bool {
        false
    }

    fn can_stop_cleanly(&self) -> bool {
        false
    }
}
