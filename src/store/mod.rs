//! stowdeck's own state: the home folder and its SQLite database, the only channel between processes.

mod alerts;
mod asides;
mod audit;
mod busy;
mod catalog;
mod clock;
mod exemptions;
mod groups;
mod guards;
mod history;
mod holds;
pub mod home;
mod jobs;
mod orders;
mod queue;
mod run_files;
mod runs;
mod schema;
mod steady_clock;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{ConnectOptions, Row, Sqlite, SqlitePool, Transaction};

use crate::model::Moment;
use orders::{Demand, Order, PlacedHold};

pub use asides::AsideNote;
pub use audit::AuditEntry;
pub use busy::{unless_busy, until_free};
pub use groups::FleetChanges;
pub use history::RunQuery;
pub use home::{Home, host_name, if_present, is_locked, make_folder, open_to_append, replace_file, try_lock};
pub use jobs::{JobSummary, SaveJob, StoredJob};
pub use orders::Delivery;
pub use queue::{Fire, Firing, NewRun, Slot};
pub use run_files::{DAMAGED_KEYS, RunFiles};
pub use runs::Ending;
pub use steady_clock::SteadyClock;

const PATIENCE: Duration = Duration::from_secs(20);
const BRIEF_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Store {
    /// For reading. Writes have connections of their own, so that those which wait for a lock hold up no read.
    pool: SqlitePool,
    writers: SqlitePool,
    impatient_writers: SqlitePool,
    /// This process only looks, so it does none of the housekeeping that falls to whoever comes by.
    pub is_read_only: bool,
    pub home: Arc<Home>,
    /// Tells this home from every other, in the marker beside an archive.
    pub id: Arc<str>,
}

impl Store {
    pub async fn open(home: Home) -> Result<Self> {
        Ok(Self::open_with(home, SqliteSynchronous::Full).await?.with_clock_kept().await)
    }

    pub async fn open_read_only(home: Home) -> Result<Self> {
        Ok(Self { is_read_only: true, ..Self::open_with(home, SqliteSynchronous::Full).await? })
    }

    /// For a run's process: progress reports are not worth an fsync each, and the journal has its own.
    pub async fn open_for_reports(home: Home) -> Result<Self> {
        Ok(Self::open_with(home, SqliteSynchronous::Normal).await?.with_clock_kept().await)
    }

    /// A store that is locked or full can still be read, and its clock goes on from when it was last saved.
    async fn with_clock_kept(self) -> Self {
        let _ = self.impatient().keep_clock().await;
        self
    }

    /// The same store, whose writes are durable and soon give up waiting for a lock.
    pub fn impatient(&self) -> Self {
        Self { writers: self.impatient_writers.clone(), ..self.clone() }
    }

    async fn open_with(home: Home, synchronous: SqliteSynchronous) -> Result<Self> {
        let path = home.store();
        let file = SqliteConnectOptions::new().filename(&path).create_if_missing(true);
        let options = file.synchronous(synchronous).busy_timeout(PATIENCE).disable_statement_logging();
        let connect =
            |options| SqlitePoolOptions::new().max_connections(3).test_before_acquire(false).connect_lazy_with(options);
        let impatient_writers =
            connect(options.clone().busy_timeout(BRIEF_PATIENCE).synchronous(SqliteSynchronous::Full));
        let pool = connect(options.clone());
        let writers = connect(options);
        // SQLite calls a full or read-only disk an I/O error, or a file that it cannot open.
        let cause = |error: anyhow::Error| home.check_writable().err().unwrap_or_else(|| anyhow!("{error}"));
        let prepared = schema::prepare(&pool, &home).await;
        if prepared.is_err() {
            pool.close().await;
        }
        let id = prepared.map_err(cause).with_context(|| format!("cannot open the store {}", path.display()))?;
        Ok(Self { pool, writers, impatient_writers, is_read_only: false, home: Arc::new(home), id: id.into() })
    }

    /// Reads every page, and fails at the first that is damaged.
    pub async fn check(&self) -> Result<()> {
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&self.pool).await?;
        anyhow::ensure!(verdict == "ok", "{} is damaged: {verdict}", self.home.store().display());
        Ok(())
    }

    /// Waits until its connections have let go of the file.
    pub async fn close(&self) {
        for pool in [&self.impatient_writers, &self.writers, &self.pool] {
            pool.close().await;
        }
    }

    /// Takes the write lock at once, since SQLite does not wait when a reader turns writer.
    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.writers.begin_with("BEGIN IMMEDIATE").await?)
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn from_json<T: DeserializeOwned>(row: &SqliteRow, column: &str) -> Result<T> {
    serde_json::from_str(row.try_get(column)?).with_context(|| format!("the store has a damaged {column}"))
}

fn bodies<T: DeserializeOwned>(rows: &[SqliteRow]) -> Result<Vec<T>> {
    rows.iter().map(|row| from_json(row, "body")).collect()
}

fn optional_moment(row: &SqliteRow, column: &str) -> Result<Option<Moment>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(Moment))
}
