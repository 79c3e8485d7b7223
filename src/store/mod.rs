//! stowdeck's own state: the home folder and its SQLite database, the only channel between processes.

mod alerts;
mod audit;
mod catalog;
mod exemptions;
mod groups;
mod guards;
mod history;
pub mod home;
mod jobs;
mod queue;
pub mod run_files;
mod runs;
mod schema;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteRow, SqliteSynchronous};
use sqlx::{ConnectOptions, Row, Sqlite, SqlitePool, Transaction};

pub use audit::AuditEntry;
pub use groups::FleetChanges;
pub use history::RunQuery;
pub use jobs::{JobSummary, SaveJob, StoredJob};
pub use queue::{Fire, Firing, NewRun, Slot};
pub use runs::Ending;

use crate::model::moment::Moment;
use home::Home;

#[derive(Clone)]
pub struct Store {
    pool: SqlitePool,
    pub home: Arc<Home>,
    /// Tells this home from every other, in the marker beside an archive.
    pub id: Arc<str>,
}

impl Store {
    pub async fn open(home: Home) -> Result<Self> {
        Self::open_with(home, SqliteSynchronous::Full).await
    }

    /// For a run's process: progress reports are not worth an fsync each, and the journal has its own.
    pub async fn open_for_reports(home: Home) -> Result<Self> {
        Self::open_with(home, SqliteSynchronous::Normal).await
    }

    async fn open_with(home: Home, synchronous: SqliteSynchronous) -> Result<Self> {
        let path = home.store();
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .synchronous(synchronous)
            .busy_timeout(Duration::from_secs(20))
            .disable_statement_logging();
        let pool = SqlitePoolOptions::new().max_connections(3).test_before_acquire(false).connect_lazy_with(options);
        // SQLite calls a full or read-only disk an I/O error, or a file that it cannot open.
        let cause = |error: anyhow::Error| home.check_writable().err().unwrap_or_else(|| anyhow!("{error}"));
        let prepared = schema::prepare(&pool, &home).await;
        if prepared.is_err() {
            pool.close().await;
        }
        let id = prepared.map_err(cause).with_context(|| format!("cannot open the store {}", path.display()))?;
        Ok(Self { pool, home: Arc::new(home), id: id.into() })
    }

    /// Reads every page, and fails at the first that is damaged.
    pub async fn check(&self) -> Result<()> {
        let verdict: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&self.pool).await?;
        anyhow::ensure!(verdict == "ok", "{} is damaged: {verdict}", self.home.store().display());
        Ok(())
    }

    /// Waits until its connections have let go of the file.
    pub async fn close(&self) {
        self.pool.close().await;
    }

    /// Takes the write lock at once, since SQLite does not wait when a reader turns writer.
    async fn write(&self) -> Result<Transaction<'static, Sqlite>> {
        Ok(self.pool.begin_with("BEGIN IMMEDIATE").await?)
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn from_json<T: DeserializeOwned>(row: &SqliteRow, column: &str) -> Result<T> {
    serde_json::from_str(row.try_get(column)?).with_context(|| format!("the store holds a damaged {column}"))
}

fn bodies<T: DeserializeOwned>(rows: &[SqliteRow]) -> Result<Vec<T>> {
    rows.iter().map(|row| from_json(row, "body")).collect()
}

fn optional_moment(row: &SqliteRow, column: &str) -> Result<Option<Moment>> {
    Ok(row.try_get::<Option<i64>, _>(column)?.map(Moment))
}
