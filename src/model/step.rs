//! A job's steps. Each struct is the one definition behind a step's flags, its TOML and its form.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};

use super::address::{Address, is_url};
use super::files::{DateRange, FileOptions};
use super::filter::Expression;
use super::group::FleetOptions;
use super::limits::MoveOptions;
use super::span::{Age, Span};
use super::text::{clipped, one_line};
use super::{Invalid, invalid, is_default, not_valid, serde_as_text};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Step {
    Archive(ArchiveStep),
    Restore(RestoreStep),
    Shell(ShellStep),
    Sql(SqlStep),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum ColumnFormat {
    #[value(alias = "unix", alias = "unix-seconds")]
    Seconds,
    #[value(alias = "unix-milliseconds")]
    Milliseconds,
    Yyyymmdd,
    Text,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct ArchiveStep {
    /// Connection name or URL that rows leave from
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
    /// How the column holds its date, when it is not a date type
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
    /// Delete the rows and keep no copy
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub purge: bool,
    /// Copy and verify, and delete nothing
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    pub keep_source: bool,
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

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, Args)]
#[serde(default)]
pub struct RestoreStep {
    /// Production connection that rows go back to
    #[arg(long, value_name = "S")]
    pub source: Option<String>,
    /// Production table, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: Option<String>,
    /// Connection that holds the archive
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
    /// Keep archive runs away from the restored rows for this long, such as 30d
    #[arg(long, value_name = "SPAN")]
    pub exempt: Option<Span>,
    /// Column of an archive table that production lacks, and whose values may be given up
    #[arg(long, value_name = "COLUMN")]
    #[serde(skip_serializing_if = "is_default")]
    pub drop_column: Vec<String>,
    /// Column of the files that production has renamed, as OLD=NEW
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
    #[arg(skip)]
    #[serde(skip_serializing_if = "is_default")]
    pub env: BTreeMap<String, String>,
}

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

/// A table whose rows belong to the rows of another.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Child {
    pub table: String,
    /// Absent when a foreign key gives the link.
    pub link: Option<DeclaredLink>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeclaredLink {
    pub columns: Vec<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
}

impl FromStr for Child {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let side = |side: &str| {
            let (table, columns) = side.trim().strip_suffix(')')?.split_once('(')?;
            Some((table.trim().to_owned(), columns.split(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>()))
        };
        match text.split_once('=').map(|(child, parent)| (side(child), side(parent))) {
            None if !text.contains('(') && !text.trim().is_empty() => {
                Ok(Self { table: text.trim().to_owned(), link: None })
            }
            Some((Some((table, columns)), Some((parent, parent_columns)))) if columns.len() == parent_columns.len() => {
                Ok(Self { table, link: Some(DeclaredLink { columns, parent, parent_columns }) })
            }
            _ => invalid!("{text:?} is not a child; write items, or items(order_id)=orders(id)"),
        }
    }
}

impl fmt::Display for Child {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.table)?;
        match &self.link {
            Some(link) => {
                write!(out, "({})={}({})", link.columns.join(","), link.parent, link.parent_columns.join(","))
            }
            None => Ok(()),
        }
    }
}

serde_as_text!(Child);

fn require(key: &str, value: &str) -> Result<(), Invalid> {
    if value.trim().is_empty() {
        invalid!("{key} is missing");
    }
    if value.contains('\0') {
        invalid!("{key} holds a NUL character");
    }
    Ok(())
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

    fn validate(&self) -> Result<(), Invalid> {
        self.fleet.validate(!self.source.is_empty() || self.dest.is_some())?;
        if self.fleet.group.is_none() {
            require("source", &self.source)?;
        }
        require("table", &self.table)?;
        self.files.validate(!self.options.child.is_empty())?;
        match (&self.column, self.older_than, &self.filter) {
            (Some(_), None, _) => invalid!("older_than is missing: say how old the column's date must be"),
            (None, Some(_), _) => invalid!("column is missing: name the date column that older_than applies to"),
            (None, None, None) => {
                invalid!("column is missing: say which rows are due, with column and older_than, or with where")
            }
            (None, _, _) if self.options.dest_per.is_some() => {
                invalid!("dest_per needs column and older_than, since rows go by that column's date")
            }
            (None, _, _) if self.column_format.is_some() => invalid!("column_format needs a column"),
            _ => {}
        }
        match (&self.dest, self.purge) {
            (None, false) if self.fleet.group.is_none() => {
                invalid!("dest is missing: name one, or choose purge to keep no copy")
            }
            (Some(_), true) => invalid!("purge keeps no copy, so it cannot have a dest"),
            (None, true) if self.keep_source || self.dest_table.is_some() || self.options.dest_per.is_some() => {
                invalid!("purge cannot go with keep_source or dest_table, nor with dest_per")
            }
            (None, true) if self.options.dest_replica.is_some() || self.options.merge_as.is_some() => {
                invalid!("purge has no dest, so it cannot go with dest_replica or merge_as")
            }
            _ => self.options.validate(),
        }
    }
}

impl RestoreStep {
    fn validate(&self) -> Result<(), Invalid> {
        self.fleet.validate(self.source.is_some() || self.dest.is_some())?;
        self.dates.bounds()?;
        if let Some(text) = self.rename_column.iter().find(|text| !text.contains('=')) {
            invalid!("rename_column is not valid: write {text:?} as OLD=NEW");
        }
        if self.run.is_some() {
            if self.filter.is_some()
                || self.table.is_some()
                || self.dest_table.is_some()
                || !self.options.child.is_empty()
            {
                invalid!("run names the tables and the rows, so it cannot go with table, dest_table, child or where");
            }
        } else {
            let ends =
                [("source", &self.source), ("dest", &self.dest)].into_iter().filter(|_| self.fleet.group.is_none());
            for (key, value) in
                ends.chain([("table", &self.table)]).chain((!self.dates.is_set()).then_some(("where", &self.filter)))
            {
                require(key, value.as_deref().unwrap_or_default())?;
            }
        }
        if self.options.dest_replica.is_some() {
            invalid!("dest_replica is for an archive; to keep pace with a replica, name it in watch_replica");
        }
        self.options.validate()
    }
}

impl Step {
    pub const KINDS: [&str; 4] = ["archive", "restore", "shell", "sql"];

    pub fn kind(&self) -> &'static str {
        match self {
            Self::Archive(_) => "archive",
            Self::Restore(_) => "restore",
            Self::Shell(_) => "shell",
            Self::Sql(_) => "sql",
        }
    }

    /// The options of a kind of step, with their help.
    pub fn options(kind: &str) -> clap::Command {
        let command = clap::Command::new("step");
        match kind {
            "archive" => ArchiveStep::augment_args(command),
            "restore" => RestoreStep::augment_args(command),
            "sql" => SqlStep::augment_args(command),
            _ => ShellStep::augment_args(command)
                .arg(clap::Arg::new("env").long("env").help("Variables, as NAME=value NAME=value")),
        }
    }

    /// A message starts with the key at fault, so that a file or a form can point at it.
    pub fn validate(&self) -> Result<(), Invalid> {
        for place in self.places().into_iter().filter(|place| is_url(place)) {
            Address::parse(place)?;
        }
        let per_shard = |options: &MoveOptions| options.merge_as.is_some() || options.replica.is_some();
        if self.group().is_some() && self.move_options().is_some_and(per_shard) {
            invalid!("group cannot go with merge_as or replica: the group gives each shard its own");
        }
        let follows_run = matches!(self, Self::Restore(RestoreStep { run: Some(_), .. }));
        if self.fleet().is_some_and(|fleet| fleet.group.is_none() && !is_default(fleet)) && !follows_run {
            invalid!("group is missing: shards, parallel and per_server need one");
        }
        match self {
            Self::Archive(step) => step.validate(),
            Self::Restore(step) => step.validate(),
            Self::Sql(step) => require("connection", &step.connection).and(require("sql", &step.sql)),
            Self::Shell(step) => match step.env.keys().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
                Some(name) => invalid!("env has the bad name {name:?}"),
                None => require("command", &step.command),
            },
        }
    }

    pub fn validate_filter(&self) -> Result<(), Invalid> {
        match self {
            Self::Archive(ArchiveStep { filter: Some(filter), .. })
            | Self::Restore(RestoreStep { filter: Some(filter), .. }) => {
                Expression::check_for_any_server(filter).map_err(not_valid("where"))
            }
            _ => Ok(()),
        }
    }

    /// The connection names and URLs that the step uses.
    pub fn places(&self) -> Vec<&String> {
        match self {
            Self::Archive(step) if step.fleet.group.is_some() => step.options.places().collect(),
            Self::Archive(step) => {
                std::iter::once(&step.source).chain(&step.dest).chain(step.options.places()).collect()
            }
            Self::Restore(step) => step.source.iter().chain(&step.dest).chain(step.options.places()).collect(),
            Self::Sql(step) => vec![&step.connection],
            Self::Shell(_) => Vec::new(),
        }
    }

    pub fn places_mut(&mut self) -> Vec<&mut String> {
        match self {
            Self::Archive(step) => {
                let ends = std::iter::once(&mut step.source).chain(&mut step.dest);
                ends.filter(|_| step.fleet.group.is_none()).chain(step.options.places_mut()).collect()
            }
            Self::Restore(step) => {
                step.source.iter_mut().chain(&mut step.dest).chain(step.options.places_mut()).collect()
            }
            Self::Sql(step) => vec![&mut step.connection],
            Self::Shell(_) => Vec::new(),
        }
    }

    /// Takes the passwords out of the step's URLs, and returns the addresses that held one.
    pub fn strip_passwords(&mut self) -> Result<Vec<Address>, Invalid> {
        let mut with_password = Vec::new();
        for place in self.places_mut().into_iter().filter(|place| is_url(place)) {
            let address = Address::parse(place)?;
            *place = address.to_string();
            with_password.extend(address.password().is_some().then_some(address));
        }
        Ok(with_password)
    }

    pub fn moves_rows(&self) -> bool {
        matches!(self, Self::Archive(_) | Self::Restore(_))
    }

    pub fn move_options(&self) -> Option<&MoveOptions> {
        match self {
            Self::Archive(ArchiveStep { options, .. }) | Self::Restore(RestoreStep { options, .. }) => Some(options),
            Self::Shell(_) | Self::Sql(_) => None,
        }
    }

    pub fn fleet(&self) -> Option<&FleetOptions> {
        match self {
            Self::Archive(ArchiveStep { fleet, .. }) | Self::Restore(RestoreStep { fleet, .. }) => Some(fleet),
            Self::Shell(_) | Self::Sql(_) => None,
        }
    }

    pub fn fleet_mut(&mut self) -> Option<&mut FleetOptions> {
        match self {
            Self::Archive(ArchiveStep { fleet, .. }) | Self::Restore(RestoreStep { fleet, .. }) => Some(fleet),
            Self::Shell(_) | Self::Sql(_) => None,
        }
    }

    pub fn group(&self) -> Option<&str> {
        self.fleet()?.group.as_deref()
    }

    /// The production table, as the step names it.
    pub fn table(&self) -> Option<&str> {
        match self {
            Self::Archive(step) => Some(&step.table),
            Self::Restore(step) => step.table.as_deref(),
            Self::Shell(_) | Self::Sql(_) => None,
        }
    }

    /// The kind, with a purge and a copy told from an archive.
    pub fn action(&self) -> &'static str {
        match self {
            Self::Archive(step) if step.purge => "purge",
            Self::Archive(step) if step.keep_source => "copy",
            _ => self.kind(),
        }
    }

    /// A few words for a list.
    pub fn title(&self) -> String {
        one_line(&match self {
            Self::Archive(step) => format!("{} {}", self.action(), step.table),
            Self::Restore(RestoreStep { run: Some(run), .. }) => format!("restore run {run}"),
            Self::Restore(step) => format!("restore {}", step.table.as_deref().unwrap_or_default()),
            // Only the program's name: its arguments may hold a password.
            Self::Shell(step) => {
                let program = step.command.split_whitespace().find(|word| !word.contains('=')).unwrap_or_default();
                format!("shell {}", clipped(program.rsplit('/').next().unwrap_or_default(), 40))
            }
            Self::Sql(step) if is_url(&step.connection) => "sql".to_owned(),
            Self::Sql(step) => format!("sql on {}", step.connection),
        })
    }
}
