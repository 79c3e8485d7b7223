//! The `shell` step.

use std::collections::BTreeMap;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Move, StepSpec, require};
use crate::model::{Invalid, clipped, invalid_key, is_default, one_line};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct ShellStep {
    /// Command line for the shell
    #[arg(long)]
    pub command: String,
    /// Folder to start in; by default the account's home
    #[arg(long)]
    pub folder: Option<String>,
    /// Text for its standard input
    #[arg(long)]
    pub input: Option<String>,
    /// Shell that runs it; by default /bin/sh
    #[arg(long)]
    pub shell: Option<String>,
    /// Variables, as NAME=value NAME=value
    #[arg(long, value_parser = |_: &str| Err::<BTreeMap<String, String>, _>("only a job sets these"))]
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
}

impl StepSpec for ShellStep {
    fn purpose(&self) -> &'static str {
        "run a command"
    }

    /// Only the program's name: its arguments may contain a password.
    fn title(&self) -> String {
        let program = self.command.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
        format!("shell {}", clipped(program.rsplit('/').next().unwrap_or_default(), 40))
    }

    fn description(&self) -> String {
        format!("$ {}", clipped(&one_line(&self.command), 300))
    }

    fn effect_of_kill(&self) -> &'static str {
        "Its processes get TERM, then KILL; what they were doing may be half done."
    }

    fn validate(&self) -> Result<(), Invalid> {
        match self.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
            Some(name) => invalid_key!("env", "has the bad name {name:?}"),
            None => require("command", &self.command),
        }
    }

    fn connections(&mut self) -> Vec<&mut String> {
        Vec::new()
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
