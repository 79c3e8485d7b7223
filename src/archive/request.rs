//! What a move is asked to do, and how it hears from and reports to its run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;

use super::files::FileRequest;
use super::meter::Meter;
use crate::db;
use crate::model::address::Address;
use crate::model::filter::Expression;
use crate::model::limits::{Limits, MoveOptions};
use crate::model::minimum_age::MinimumAges;
use crate::model::period::Period;
use crate::model::run::Status;
use crate::model::span::Age;
use crate::model::step::ColumnFormat;
use crate::model::text::fingerprint;
use crate::store::Store;
use crate::store::home::Home;
use crate::store::run_files::RunFiles;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Archive,
    /// `--keep-source`.
    Copy,
    Purge,
    Restore,
}

impl Direction {
    pub fn name(self) -> &'static str {
        ["archive", "copy", "purge", "restore"][self as usize]
    }
}

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub age: Option<(String, Age)>,
    pub column_format: Option<ColumnFormat>,
    pub filter: Option<String>,
    /// Exactly the rows that a step of an earlier run moved.
    pub moved_by: Option<(RunFiles, usize)>,
    /// Set for one period's share of a run, with the cutoff of the whole.
    pub period: Option<Period>,
    pub cutoff: Option<db::Cutoff>,
    /// The filter with the values that the whole run has fixed in it.
    pub fixed_filter: Option<Expression>,
}

#[derive(Debug, Clone, Default)]
pub struct Replicas {
    /// Follows production, and serves the reads of everything but a restore. Its lag is watched.
    pub read: Option<Address>,
    /// Others whose lag is watched.
    pub watched: Vec<Address>,
    /// Those that production's connection names. Their lag is watched, and they must have what a restore brings back.
    pub of_production: Vec<Address>,
    /// They follow the archive, and must have each batch before that is deleted. A restore does not use them.
    pub dest: Vec<Address>,
}

#[derive(Debug, Clone)]
pub struct Request {
    pub direction: Direction,
    pub production: Address,
    pub table: String,
    /// Absent for a purge.
    pub archive: Option<Address>,
    pub archive_table: Option<String>,
    /// In an archive that shards share, the permanent name that this one's rows carry.
    pub shard: Option<String>,
    pub replicas: Replicas,
    pub selection: Selection,
    pub options: MoveOptions,
    pub files: FileRequest,
    /// How long archive runs must leave restored rows alone.
    pub exempt: Option<Duration>,
    /// Columns of the archive whose values a restore gives up.
    pub drop_columns: Vec<String>,
    /// A restore brings spare copies back too.
    pub takes_spares: bool,
    /// The operator vouches that the archive is this source's, and that what it holds are true copies.
    pub adopts: bool,
    /// The operator says that the server of an interrupted run is gone, and that this one has taken its place.
    pub takes_over: bool,
    pub minimum_ages: Arc<MinimumAges>,
    /// The file that says where the job's last run was stopped.
    pub bookmark: Option<PathBuf>,
}

impl Request {
    /// A job's move goes on where its last one was stopped, for as long as it asks for the same rows.
    pub fn resuming(self, home: &Home, job: Option<&str>) -> Self {
        let Selection { age, column_format, filter, .. } = &self.selection;
        let ends = (
            self.production.to_string(),
            &self.table,
            self.archive.as_ref().map(Address::to_string),
            &self.archive_table,
        );
        let name =
            fingerprint(&serde_json::json!([job, self.direction.name(), ends, age, column_format, filter]).to_string());
        let resumes = job.is_some_and(|job| !job.is_empty()) && !self.is_restore();
        Self { bookmark: resumes.then(|| home.bookmarks().join(name)), ..self }
    }

    pub fn drops(&self, column: &str) -> bool {
        self.drop_columns.iter().any(|name| name.to_lowercase() == column.to_lowercase())
    }

    pub fn is_restore(&self) -> bool {
        self.direction == Direction::Restore
    }

    pub fn has_files(&self) -> bool {
        self.archive.as_ref().is_some_and(Address::holds_files)
    }

    pub fn read_replica(&self) -> Option<&Address> {
        self.replicas.read.as_ref().filter(|_| !self.is_restore())
    }

    /// The named replicas of the side that takes the rows.
    pub fn receiving_replicas(&self) -> &[Address] {
        if self.is_restore() { &self.replicas.of_production } else { &self.replicas.dest }
    }

    pub fn watched_replicas(&self) -> impl Iterator<Item = &Address> {
        self.replicas.read.iter().chain(&self.replicas.watched).chain(&self.replicas.of_production)
    }

    pub fn db_options(&self) -> db::Options {
        let defaults = db::Options::default();
        db::Options { deadline: self.options.statement_timeout.map_or(defaults.deadline, |span| span.0), ..defaults }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Stop {
    pub status: Status,
    pub reason: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Control {
    pub stop: Option<Stop>,
    pub paused: bool,
    /// When the run heard of the operator's hold that it is paused for.
    pub held_since: Option<Instant>,
    /// Set on the live run, over the step's own.
    pub limits: Limits,
}

impl Control {
    /// Under a hold the batches under way get a moment to settle, and after that no delete begins.
    pub fn forbids_deletes(&self) -> bool {
        self.held_since.is_some_and(|since| since.elapsed() > Duration::from_millis(700))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Info,
    Warn,
    Error,
}

pub type Log = Arc<dyn Fn(Level, &str) + Send + Sync>;

#[derive(Clone)]
pub struct Context {
    pub store: Store,
    pub run: i64,
    /// Counted from 1.
    pub step: usize,
    /// The shard that the move is for, in a step on a group.
    pub shard: Option<String>,
    /// Names the job and the run in the server's process list.
    pub label: String,
    /// Displace another home's marker, or give up a journal that cannot be recovered.
    pub takeover: bool,
    pub control: watch::Receiver<Control>,
    pub meter: Meter,
    pub log: Log,
}

impl Context {
    pub fn info(&self, message: impl AsRef<str>) {
        (self.log)(Level::Info, message.as_ref());
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        (self.log)(Level::Warn, message.as_ref());
    }

    pub fn stop(&self) -> Option<Stop> {
        self.control.borrow().stop.clone()
    }

    /// Ends when the run is told to stop.
    pub async fn stopped(&self) -> Stop {
        let stop = self
            .control
            .clone()
            .wait_for(|control| control.stop.is_some())
            .await
            .ok()
            .and_then(|control| control.stop.clone());
        match stop {
            Some(stop) => stop,
            None => std::future::pending().await,
        }
    }
}
