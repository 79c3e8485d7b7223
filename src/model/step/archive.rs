//! The `archive` step, which also purges and copies.

use clap::Args;
use serde::{Deserialize, Serialize};

use super::{Direction, Move, StepSpec, check_move, require};
use crate::model::{Age, ColumnFormat, FileOptions, FleetOptions, Invalid, MoveOptions, invalid_key, is_default};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct ArchiveStep {
    /// Connection name or URL that the rows come from
    #[arg(long, value_name = "S", default_value = "", hide_default_value = true)]
    #[serde(skip_serializing_if = "is_default")]
    pub source: String,
    /// Table to archive, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: String,
    /// Date column that gives a row's age
    #[arg(long, value_name = "C")]
    pub column: Option<String>,
    /// Age at which a row is due: s, min, h, d, w, mo or y, such as 70d
    #[arg(long, value_name = "AGE")]
    pub older_than: Option<Age>,
    /// How the column stores its date, when it is not a date type
    #[arg(long, value_name = "FORMAT")]
    pub column_format: Option<ColumnFormat>,
    /// SQL condition that a row must match, alone or beside an age
    #[arg(id = "where", long, value_name = "SQL", allow_hyphen_values = true)]
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// Connection name or URL that rows go to
    #[arg(long, value_name = "D")]
    pub dest: Option<String>,
    /// Table in the dest, as TABLE or DATABASE.TABLE; by default the source's name
    #[arg(long, value_name = "T2")]
    pub dest_table: Option<String>,
    /// Age at which a row leaves the archive too, for good, such as 7y
    #[arg(long, value_name = "AGE")]
    pub keep_archive: Option<Age>,
    /// Delete the rows and keep no copy
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub purge: bool,
    /// Copy and verify, and delete nothing
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub keep_source: bool,
    /// Also take every row, however recent, that points at a due row by a foreign key, at any depth
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub with_children: bool,
    /// Take only the due rows that no foreign key points at
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub unreferenced: bool,
    /// Take each partition that is wholly due as one piece, with DDL in place of deletes, and leave the others
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub whole_partitions: bool,
    #[command(flatten)]
    #[serde(flatten)]
    pub fleet: FleetOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub options: MoveOptions,
    #[command(flatten)]
    #[serde(flatten)]
    pub files: FileOptions,
}

impl ArchiveStep {
    /// Whether the two differ only in where the rows go, and at what pace.
    pub fn takes_same_rows(&self, other: &Self) -> bool {
        let rule = |step: &Self| Self {
            dest: None,
            dest_table: None,
            fleet: FleetOptions { parallel: None, per_server: None, ..step.fleet.clone() },
            options: MoveOptions { child: step.options.child.clone(), ..MoveOptions::default() },
            files: FileOptions::default(),
            ..step.clone()
        };
        rule(self) == rule(other)
    }

    /// Whether both expire rows of one archive by one rule, whatever their ages.
    pub fn expires_alike(&self, other: &Self) -> bool {
        let archive = |step: &Self| (step.dest.clone(), step.dest_table.clone(), step.options.dest_per);
        let with_our_ages = Self { older_than: self.older_than, keep_archive: self.keep_archive, ..other.clone() };
        self.keep_archive.is_some() == other.keep_archive.is_some()
            && (self.keep_archive.is_none() || archive(self) == archive(other) && self.takes_same_rows(&with_our_ages))
    }

    /// Without its database and its quotes.
    pub fn bare_table(&self) -> &str {
        self.table.rsplit('.').next().unwrap_or_default().trim_matches(['`', '"'])
    }

    pub fn direction(&self) -> Direction {
        match (self.purge, self.keep_source) {
            (true, _) => Direction::Purge,
            (false, true) => Direction::Copy,
            (false, false) => Direction::Archive,
        }
    }
}

impl StepSpec for ArchiveStep {
    fn purpose(&self) -> &'static str {
        "move or purge old rows"
    }

    fn title(&self) -> String {
        format!("{} {}", self.direction(), self.table)
    }

    fn description(&self) -> String {
        let age =
            self.column.as_ref().zip(self.older_than).map(|(column, age)| format!("{column} is older than {age}"));
        let unreferenced = self.unreferenced.then(|| "nothing that stays refers to the row".to_owned());
        let due: Vec<String> = age.into_iter().chain(self.filter.clone()).chain(unreferenced).collect();
        let children = match (self.with_children, self.whole_partitions) {
            (true, _) => " with its children",
            (_, true) => " by whole partitions",
            _ => "",
        };
        let dest = self.dest.as_ref().map(|dest| format!(" to {dest}")).unwrap_or_default();
        let source = self.fleet.group.as_ref().map_or(self.source.clone(), |group| format!("the group {group}"));
        let end = self.keep_archive.map(|age| format!(", and expire it at {age}")).unwrap_or_default();
        format!("{}{children} from {source}{dest} where {}{end}", self.title(), due.join(" and "))
    }

    fn effect_of_kill(&self) -> &'static str {
        match self.whole_partitions {
            true => {
                "No row is lost, but a partition that is set aside stays hidden from the application until the next run."
            }
            false => "Rows already moved are not moved back, and no row is lost.",
        }
    }

    fn validate(&self) -> Result<(), Invalid> {
        check_move(&self.fleet, &self.options, true)?;
        self.fleet.validate(!self.source.is_empty() || self.dest.is_some())?;
        if self.fleet.group.is_none() {
            require("source", &self.source)?;
        }
        require("table", &self.table)?;
        self.files.validate(self.with_children || !self.options.child.is_empty())?;
        if self.with_children && self.unreferenced {
            invalid_key!("unreferenced", "cannot go with with_children; name the tables that move too with child");
        }
        let picks_rows =
            self.filter.is_some() || self.with_children || self.unreferenced || !self.options.child.is_empty();
        if self.whole_partitions && (picks_rows || self.keep_source) {
            invalid_key!(
                "whole_partitions",
                "goes by column and older_than alone, so it cannot go with where, children, unreferenced or keep_source"
            );
        }
        match (&self.column, self.older_than, &self.filter) {
            (Some(_), None, _) => invalid_key!("older_than", "is missing: say how old the column's date must be"),
            (None, Some(_), _) => invalid_key!("column", "is missing: name the date column that older_than applies to"),
            (None, None, None) => {
                invalid_key!("column", "is missing: say which rows are due, with column and older_than, or with where")
            }
            (None, _, _) if self.options.dest_per.is_some() => {
                invalid_key!("dest_per", "needs column and older_than, since rows go by that column's date")
            }
            (None, _, _) if self.column_format.is_some() => invalid_key!("column_format", "needs a column"),
            _ => {}
        }
        match (self.keep_archive, self.older_than) {
            (Some(_), None) => {
                invalid_key!("keep_archive", "needs column and older_than, since rows expire by that column's date")
            }
            (Some(_), _) if self.purge => invalid_key!("keep_archive", "cannot go with purge, which keeps no archive"),
            (Some(_), _) if self.keep_source => {
                invalid_key!("keep_archive", "cannot go with keep_source, which would copy expired rows again")
            }
            (Some(kept), Some(due)) if kept.roughly() <= due.roughly() => {
                invalid_key!(
                    "keep_archive",
                    "must be above older_than: it is a row's whole age, and not its time in the archive"
                )
            }
            _ => {}
        }
        match (&self.dest, self.purge) {
            (None, false) if self.fleet.group.is_none() => {
                invalid_key!("dest", "is missing: name one, or choose purge to keep no copy")
            }
            (Some(_), true) => invalid_key!("purge", "keeps no copy, so it cannot have a dest"),
            (None, true) if self.keep_source || self.dest_table.is_some() || self.options.dest_per.is_some() => {
                invalid_key!("purge", "cannot go with keep_source or dest_table, nor with dest_per")
            }
            (None, true) if self.options.dest_replica.is_some() || self.options.merge_as.is_some() => {
                invalid_key!("purge", "has no dest, so it cannot go with dest_replica or merge_as")
            }
            _ => self.options.validate(),
        }
    }

    fn connections(&mut self) -> Vec<&mut String> {
        let source = self.fleet.group.is_none().then_some(&mut self.source);
        source.into_iter().chain(&mut self.dest).chain(self.options.replicas_mut()).collect()
    }

    fn as_move(&self) -> Option<Move<'_>> {
        let Self { table, filter, fleet, options, .. } = self;
        Some(Move { direction: self.direction(), table: Some(table), filter: filter.as_deref(), fleet, options })
    }

    fn can_pause(&self) -> bool {
        true
    }

    fn can_stop_cleanly(&self) -> bool {
        true
    }
}
