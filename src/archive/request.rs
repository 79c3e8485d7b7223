//! What a move is asked to do.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::db;
use crate::model::{
    Address, Age, ColumnFormat, DateRange, Direction, Expression, FileOptions, Invalid, MinimumAges, MoveOptions,
    Period, fingerprint, invalid, is_default,
};
use crate::store::{Home, RunFiles};

/// A partition that has been made a table of its own. All its rows are copied and none is deleted, since it is dropped.
#[derive(Debug, Clone)]
pub struct Aside {
    pub name: db::TableName,
    /// The columns that an earlier run went through it by.
    pub key: Option<Vec<String>>,
    /// An earlier run may have copied some of it.
    pub is_resumed: bool,
    /// Set where some of its rows are not due, as after a longer age.
    pub due: Option<db::Filter>,
    /// So many of its first rows were counted as moved before the copy began again.
    pub counted: u64,
}

#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub age: Option<(String, Age)>,
    pub column_format: Option<ColumnFormat>,
    pub filter: Option<String>,
    /// Every table that points at the rows by a foreign key is a child.
    pub with_children: bool,
    /// A row that a foreign key points at is not due.
    pub unreferenced: bool,
    /// Rows leave by partitions, so a move with no `aside` has none to take.
    pub whole_partitions: bool,
    pub aside: Option<Aside>,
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
    /// What each side's connection ignores. The other side may have replicas of the same names.
    pub ignored_of_production: Vec<String>,
    pub ignored_of_dest: Vec<String>,
}

/// What a move is asked beyond what a table needs.
#[derive(Debug, Clone, Default)]
pub struct FileRequest {
    pub options: FileOptions,
    pub dates: DateRange,
    /// The home's id, the run and the step whose rows a restore brings back.
    pub run: Option<(String, i64, usize)>,
    /// Shards may share a folder whether or not their tables are merged.
    pub shard: Option<String>,
    /// Columns that production has renamed: the name in the files, and the name now.
    pub renames: Vec<(String, String)>,
}

impl FileRequest {
    /// For a dest that is not files. A named connection's kind is not known until a step runs.
    pub fn check_unused(&self) -> Result<(), Invalid> {
        if !is_default(&self.options) {
            invalid!("format and file_rows need a file:// or s3:// dest");
        }
        if self.dates.is_set() {
            invalid!("since and before need a file:// or s3:// dest; in a table, pick rows with where");
        }
        if !self.renames.is_empty() {
            invalid!("rename_column needs a file:// or s3:// dest; in a table, rename the column itself");
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Default)]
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
    /// The operator vouches that the archive is this source's, and that what it has are true copies.
    pub adopts: bool,
    /// The operator says that the server of an interrupted run is gone, and that this one has taken its place.
    pub takes_over: bool,
    /// The viewers of a shared store read a run's errors and waits, and may not see keys.
    pub hides_keys: bool,
    pub minimum_ages: Arc<MinimumAges>,
    /// The file that says where the job's last run was stopped.
    pub bookmark: Option<PathBuf>,
    pub job: Option<String>,
    pub keep_archive: Option<Age>,
}

impl Request {
    /// What becomes of a row, where the archive does not keep it for ever.
    pub fn life(&self) -> Option<String> {
        let (live, kept) = (self.selection.age.as_ref()?.1, self.keep_archive?);
        Some(format!("{live} live, archived until it is {kept} old, then gone"))
    }

    /// A key as an error or a wait may give it.
    pub fn show_key(&self, db: &db::Db, layout: &db::Layout, key: &db::Key) -> String {
        match self.hides_keys {
            true => Vec::from_iter(layout.key_fields().map(|field| format!("{}=?", field.column.name))).join(", "),
            false => db.show_named(layout.key_fields(), key),
        }
    }

    /// A job's move goes on where its last one was stopped, for as long as it asks for the same rows.
    pub fn resuming(self, home: &Home, job: Option<&str>) -> Self {
        let Selection { age, column_format, filter, .. } = &self.selection;
        let archive = self.archive.as_ref().map(Address::to_string);
        let ends = (self.production.to_string(), &self.table, archive, &self.archive_table);
        let name = fingerprint(&serde_json::json!([job, self.direction, ends, age, column_format, filter]).to_string());
        let resumes = job.is_some_and(|job| !job.is_empty()) && !self.is_restore();
        Self {
            bookmark: resumes.then(|| home.bookmarks().join(name)),
            job: job.filter(|job| !job.is_empty()).map(str::to_owned),
            ..self
        }
    }

    /// The table and its server, as they are known before either has been reached.
    pub fn pin_label(&self) -> String {
        let name = crate::db::TableName::parse(&self.table, self.production.database());
        format!("{} on {}", name.map_or(self.table.clone(), |name| name.to_string()), self.production.endpoint())
    }

    pub fn drops(&self, column: &str) -> bool {
        self.drop_columns.iter().any(|name| name.to_lowercase() == column.to_lowercase())
    }

    pub fn is_restore(&self) -> bool {
        self.direction == Direction::Restore
    }

    pub fn has_files(&self) -> bool {
        self.archive.as_ref().is_some_and(Address::is_files)
    }

    pub fn read_replica(&self) -> Option<&Address> {
        if !self.is_restore() && self.selection.aside.is_none() { self.replicas.read.as_ref() } else { None }
    }

    /// The named replicas of the side that takes the rows.
    pub fn receiving_replicas(&self) -> &[Address] {
        if self.is_restore() { &self.replicas.of_production } else { &self.replicas.dest }
    }

    pub fn ignored_of_production(&self) -> Vec<String> {
        [&self.options.ignore_replica[..], &self.replicas.ignored_of_production].concat()
    }

    pub fn watched_replicas(&self) -> impl Iterator<Item = &Address> {
        self.replicas.read.iter().chain(&self.replicas.watched).chain(&self.replicas.of_production)
    }

    /// For a connection that may have to read a whole partition in one statement.
    pub fn scanning_options(&self, label: &str) -> db::Options {
        const WHOLE_SCAN: Duration = Duration::from_secs(6 * 3600);
        let usual = self.db_options(label);
        db::Options {
            deadline: usual.deadline.max(if self.selection.whole_partitions { WHOLE_SCAN } else { Duration::ZERO }),
            ..usual
        }
    }

    /// `label` names the connection in the server's process list.
    pub fn db_options(&self, label: &str) -> db::Options {
        let defaults = db::Options::default();
        let deadline = self.options.statement_timeout.map_or(defaults.deadline, |span| span.0);
        db::Options { deadline, label: label.to_owned(), ..defaults }
    }
}
