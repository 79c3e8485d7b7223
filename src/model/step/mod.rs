//! A job's steps. Each kind's struct is the one definition behind its flags, its TOML and its form.

mod archive;
mod citus;
mod partitions;
mod restore;
mod shell;
mod sql;
mod verify;

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{
    Address, Expression, FleetOptions, Invalid, MoveOptions, invalid_key, is_default, is_url, not_valid, one_line,
};

pub use archive::ArchiveStep;
pub use citus::{CitusAction, CitusStep};
pub use partitions::PartitionsStep;
pub use restore::RestoreStep;
pub use shell::ShellStep;
pub use sql::SqlStep;
pub use verify::VerifyStep;

/// The list of kinds, handed to a macro. Each needs a [`StepSpec`] here and an executor in `steps`.
macro_rules! step_kinds {
    ($with:ident) => {
        $with! {
            "archive" => Archive(ArchiveStep),
            "restore" => Restore(RestoreStep),
            "verify" => Verify(VerifyStep),
            "partitions" => Partitions(PartitionsStep),
            "citus" => Citus(CitusStep),
            "shell" => Shell(ShellStep),
            "sql" => Sql(SqlStep),
        }
    };
}
pub(crate) use step_kinds;

/// What every kind of step must answer. Nothing has a default, since a wrong one could be unsafe.
pub trait StepSpec {
    /// What the kind is for, where the console offers it.
    fn purpose(&self) -> &'static str;
    /// A few words for a list, and for the audit trail. They must contain no secret.
    fn title(&self) -> String;
    /// What the step does, in one line.
    fn description(&self) -> String;
    fn effect_of_kill(&self) -> &'static str;
    fn validate(&self) -> Result<(), Invalid>;
    /// The connection names and URLs that it uses, production's first. Holds go by these.
    fn connections(&mut self) -> Vec<&mut String>;
    /// `None` unless it moves rows. Only such a step counts against a server.
    fn as_move(&self) -> Option<Move<'_>>;
    fn can_pause(&self) -> bool;
    /// Whether its next run would go on from there. Only such a step stops at a window's end.
    fn can_stop_cleanly(&self) -> bool;
}

/// What the steps that move rows have in common.
pub struct Move<'a> {
    pub direction: Direction,
    /// The production table. A restore of a run takes it from that run.
    pub table: Option<&'a str>,
    pub filter: Option<&'a str>,
    pub fleet: &'a FleetOptions,
    pub options: &'a MoveOptions,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
#[display(rename_all = "snake_case")]
pub enum Direction {
    #[default]
    Archive,
    /// `--keep-source`.
    Copy,
    Purge,
    Restore,
}

impl Direction {
    pub fn deletes_from_production(self) -> bool {
        matches!(self, Self::Archive | Self::Purge)
    }
}

macro_rules! define_step {
    ($($name:literal => $variant:ident($definition:ty),)*) => {
        #[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "kind")]
        pub enum Step {
            $(#[serde(rename = $name)] $variant(Box<$definition>),)*
        }

        impl Step {
            pub const KINDS: &[&str] = &[$($name),*];

            /// A step of that kind with nothing filled in.
            pub fn blank(kind: &str) -> Option<Self> {
                [$(Self::$variant(Default::default())),*].into_iter().find(|step| step.kind() == kind)
            }

            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)* }
            }

            /// The options of a kind of step, with their help.
            pub fn options(kind: &str) -> clap::Command {
                let command = clap::Command::new("step");
                match kind { $($name => <$definition>::augment_args(command),)* _ => command }
            }

            pub fn spec(&self) -> &dyn StepSpec {
                match self { $(Self::$variant(step) => &**step,)* }
            }

            pub fn connections_mut(&mut self) -> Vec<&mut String> {
                match self { $(Self::$variant(step) => step.connections(),)* }
            }
        }
    };
}
step_kinds!(define_step);

fn require(key: &str, value: &str) -> Result<(), Invalid> {
    if value.trim().is_empty() {
        invalid_key!(key, "is missing");
    }
    if value.contains('\0') {
        invalid_key!(key, "contains a NUL character");
    }
    Ok(())
}

/// `names_group` is false where the group comes from an earlier run.
fn check_move(fleet: &FleetOptions, options: &MoveOptions, names_group: bool) -> Result<(), Invalid> {
    if fleet.group.is_some() && (options.merge_as.is_some() || options.replica.is_some()) {
        invalid_key!("group", "cannot go with merge_as or replica: the group gives each shard its own");
    }
    if names_group && fleet.group.is_none() && !is_default(fleet) {
        invalid_key!("group", "is missing: shards, parallel and per_server need one");
    }
    Ok(())
}

impl Step {
    pub fn validate(&self) -> Result<(), Invalid> {
        for url in self.connections().iter().filter(|connection| is_url(connection)) {
            Address::parse(url)?;
        }
        self.spec().validate()
    }

    pub fn validate_filter(&self) -> Result<(), Invalid> {
        let filter = self.as_move().and_then(|step| step.filter);
        filter.map_or(Ok(()), Expression::check_for_any_server).map_err(not_valid("where"))
    }

    pub fn connections(&self) -> Vec<String> {
        self.clone().connections_mut().into_iter().map(std::mem::take).collect()
    }

    /// Takes the passwords out of the step's URLs, and returns the addresses that had one.
    pub fn strip_passwords(&mut self) -> Result<Vec<Address>, Invalid> {
        let mut with_password = Vec::new();
        for url in self.connections_mut().into_iter().filter(|connection| is_url(connection)) {
            let address = Address::parse(url)?;
            *url = address.to_string();
            with_password.extend(address.password().is_some().then_some(address));
        }
        Ok(with_password)
    }

    pub fn title(&self) -> String {
        one_line(&self.spec().title())
    }

    pub fn as_move(&self) -> Option<Move<'_>> {
        self.spec().as_move()
    }

    pub fn as_archive(&self) -> Option<&ArchiveStep> {
        if let Self::Archive(step) = self { Some(step) } else { None }
    }

    pub fn moves_rows(&self) -> bool {
        self.as_move().is_some()
    }

    pub fn direction(&self) -> Option<Direction> {
        Some(self.as_move()?.direction)
    }

    pub fn group(&self) -> Option<&str> {
        self.as_move()?.fleet.group.as_deref()
    }

    pub fn table(&self) -> Option<&str> {
        self.as_move()?.table
    }
}
