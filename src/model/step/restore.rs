//! The `restore` step.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Direction, Move, StepSpec, check_move, require};
use crate::model::{DateRange, FleetOptions, Invalid, MoveOptions, Span, invalid_key, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct RestoreStep {
    /// Production connection that rows go back to
    #[arg(long, value_name = "S")]
    pub source: Option<String>,
    /// Production table, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: Option<String>,
    /// Connection that has the archive
    #[arg(long, value_name = "D")]
    pub dest: Option<String>,
    /// The archive table; by default the production table's name
    #[arg(long, value_name = "T2")]
    pub dest_table: Option<String>,
    /// SQL condition that picks rows in the archive
    #[arg(id = "where", long, value_name = "SQL", allow_hyphen_values = true)]
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Bring back exactly the rows that this run moved
    #[arg(long, value_name = "RUN")]
    pub run: Option<i64>,
    /// Which of that run's steps, counted from 1, when several archived rows
    #[arg(long, value_name = "N")]
    pub step: Option<usize>,
    /// Exempt the restored rows from archiving for this long, such as 30d
    #[arg(long, value_name = "SPAN")]
    pub exempt: Option<Span>,
    /// New table beside production's to copy the rows into, with no children; the archive stays whole
    #[arg(long, value_name = "T3")]
    pub copy_to: Option<String>,
    /// Archive column that production lacks; its values are discarded
    #[arg(long, value_name = "COLUMN")]
    #[serde(skip_serializing_if = "is_default")]
    pub drop_column: Vec<String>,
    /// Column of the files that production has renamed, as OLD=NEW, or for a child as TABLE.OLD=NEW
    #[arg(long, value_name = "OLD=NEW")]
    #[serde(skip_serializing_if = "is_default")]
    pub rename_column: Vec<String>,
    /// Also bring back spare copies: those of --keep-source, and those whose rows something else deleted
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub spares: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub fleet: FleetOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub options: MoveOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub dates: DateRange,
}

impl StepSpec for RestoreStep {
    fn purpose(&self) -> &'static str {
        "bring archived rows back"
    }

    fn title(&self) -> String {
        match self.run {
            Some(run) => format!("restore run {run}"),
            None if let Some(side) = &self.copy_to => format!("copy archived rows to {side}"),
            None => format!("restore {}", self.table.as_deref().unwrap_or_default()),
        }
    }

    fn description(&self) -> String {
        self.title() + &self.filter.as_ref().map(|filter| format!(" where {filter}")).unwrap_or_default()
    }

    fn effect_of_kill(&self) -> &'static str {
        "Rows already restored are not moved back, and no row is lost."
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_move(&self.fleet, &self.options, self.run.is_none())?;
        self.fleet.validate(self.source.is_some() || self.dest.is_some())?;
        self.dates.bounds()?;
        if let Some(text) = self.rename_column.iter().find(|text| !text.contains('=')) {
            invalid_key!("rename_column", "is not valid: write {text:?} as OLD=NEW");
        }
        if self.copy_to.is_some()
            && (self.run.is_some()
                || self.dates.is_set()
                || self.fleet.group.is_some()
                || self.options.merge_as.is_some())
        {
            invalid_key!(
                "copy_to",
                "picks its rows by where alone, so it cannot go with run, since, before, group or merge_as"
            );
        }
        if self.run.is_some() {
            let names_rows = self.filter.is_some() || self.table.is_some() || self.dest_table.is_some();
            if names_rows || !self.options.child.is_empty() {
                invalid_key!(
                    "run",
                    "names the tables and the rows, so it cannot go with table, dest_table, child or where"
                );
            }
        } else {
            let given = |key: &str, value: &Option<String>| require(key, value.as_deref().unwrap_or_default());
            if self.fleet.group.is_none() {
                given("source", &self.source).and(given("dest", &self.dest))?;
            }
            given("table", &self.table)?;
            if !self.dates.is_set() {
                given("where", &self.filter)?;
            }
        }
        if self.options.dest_replica.is_some() {
            invalid_key!("dest_replica", "is for an archive; to keep pace with a replica, name it in watch_replica");
        }
        self.options.validate()
    }

    fn connections(&mut self) -> Vec<&mut String> {
        self.source.iter_mut().chain(&mut self.dest).chain(self.options.replicas_mut()).collect()
    }

    fn as_move(&self) -> Option<Move<'_>> {
        let Self { table, filter, fleet, options, .. } = self;
        Some(Move { direction: Direction::Restore, table: table.as_deref(), filter: filter.as_deref(), fleet, options })
    }

    fn can_pause(&self) -> bool {
        true
    }

    fn can_stop_cleanly(&self) -> bool {
        true
    }
}
