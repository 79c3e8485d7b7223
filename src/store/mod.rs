//! stowdeck's own state: the home folder, and the database that is the only channel between processes. That is SQLite
//! in the home, or PostgreSQL for the hosts that have joined it.

mod alerts;
mod asides;
mod audit;
mod busy;
mod catalog;
mod claims;
mod clock;
mod exemptions;
mod following;
mod groups;
mod guards;
mod history;
mod holds;
pub mod home;
mod hosts;
mod jobs;
mod ledger;
mod membership;
mod mirror;
mod moving_in;
mod offers;
mod orders;
mod pins;
mod queue;
mod releases;
mod renames;
mod replicas;
mod roles;
mod run_files;
mod runs;
mod schema;
mod sql;
mod steady_clock;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::ConnectOptions;
use sqlx::sqlite::{SqliteConnectOptions, SqlitePoolOptions, SqliteSynchronous};

use crate::model::invalid;
use orders::{Demand, Order, PlacedHold};
use sql::{Pool, Row, Target, Transaction, sql};

pub use asides::AsideNote;
pub use audit::AuditEntry;
pub use busy::{is_busy, unless_busy, until_free};
pub use claims::{Claim, Conclusion};
pub use groups::FleetChanges;
pub use history::RunQuery;
pub use home::{Home, host_name, if_present, is_locked, make_folder, open_to_append, replace_file, try_lock};
pub use jobs::{JobSummary, SaveJob, StoredJob, unknown_key};
pub use membership::{Member, Membership, lease};
pub use mirror::Contents;
pub use moving_in::{Belongings, Newcomer};
pub use orders::Delivery;
pub use pins::NewPin;
pub use queue::{Fire, Firing, NewRun, Slot};
pub use run_files::{DAMAGED_KEYS, RunFiles};
pub use runs::Ending;
pub use sql::postgres::{Connect, Connection as StoreConnection, Unavailable};
pub use steady_clock::SteadyClock;

const PATIENCE: Duration = Duration::from_secs(20);
const BRIEF_PATIENCE: Duration = Duration::from_secs(1);

/// What a process opens the store for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Anything,
    Looking,
    /// A run's progress is not worth an fsync for each report, nor more than one connection.
    Reporting,
}

#[derive(Clone)]
pub struct Store {
    /// For reading. In SQLite writes have connections of their own, so that those which wait for a lock hold up no read.
    pool: Arc<dyn Pool>,
    writers: Arc<dyn Pool>,
    impatient_writers: Arc<dyn Pool>,
    /// This process only looks, so it does none of the housekeeping that falls to whoever comes by.
    pub is_read_only: bool,
    pub home: Arc<Home>,
    /// Tells this home from every other, in the marker beside an archive.
    pub id: Arc<str>,
    /// Where the store is shared.
    pub member: Option<Arc<Member>>,
    /// Where this process leads the hosts.
    term: Option<i64>,
}

impl Store {
    /// The home's own.
    pub async fn open(home: Home, purpose: Purpose) -> Result<Self> {
        let path = home.store();
        let synchronous =
            if purpose == Purpose::Reporting { SqliteSynchronous::Normal } else { SqliteSynchronous::Full };
        let file = SqliteConnectOptions::new().filename(&path).create_if_missing(true).row_buffer_size(1024);
        let options = file.synchronous(synchronous).busy_timeout(PATIENCE).disable_statement_logging();
        let connect = |options| {
            Arc::new(SqlitePoolOptions::new().max_connections(3).test_before_acquire(false).connect_lazy_with(options))
        };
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
        let id = prepared.map_err(cause).with_context(|| format!("cannot open the store {}", path.display()))?.into();
        let is_read_only = purpose == Purpose::Looking;
        let store =
            Self { pool, writers, impatient_writers, is_read_only, home: home.into(), id, member: None, term: None };
        if !is_read_only {
            // A store that is locked or full can still be read, and its clock goes on from when it was last saved.
            let _ = store.impatient().keep_clock().await;
        }
        Ok(store)
    }

    /// The one that the home has joined.
    pub async fn open_shared(home: Home, membership: Membership, connect: Connect, purpose: Purpose) -> Result<Self> {
        let most = if purpose == Purpose::Reporting { 1 } else { 2 };
        let pool: Arc<dyn Pool> = Arc::new(sql::postgres::Connections::new(connect, most));
        let member = Member::admitted(&*pool, &membership).await?;
        Ok(Self {
            writers: pool.clone(),
            impatient_writers: pool.clone(),
            pool,
            is_read_only: purpose == Purpose::Looking || !(member.rights.operates || member.rights.is_agent),
            home: home.into(),
            id: membership.home_id.into(),
            member: Some(member.into()),
            term: None,
        })
    }

    /// This home's name among the hosts, if it has joined any.
    pub fn host(&self) -> Option<&str> {
        self.member.as_ref().map(|member| member.name.as_str())
    }

    pub fn is_shared(&self) -> bool {
        self.member.is_some()
    }

    pub fn is_viewer(&self) -> bool {
        self.member.as_ref().is_some_and(|member| !member.rights.operates && !member.rights.is_agent)
    }

    pub fn joined(&self) -> Result<&Member> {
        match &self.member {
            Some(member) => Ok(member),
            None => invalid!("this home has joined no shared store; see `stowdeck join --help`"),
        }
    }

    /// Whether this home fires and starts jobs.
    pub fn serves(&self) -> bool {
        !self.is_read_only && self.member.as_ref().is_none_or(|member| member.rights.is_agent && member.slots > Some(0))
    }

    /// Whether a run may still have its process. Only its own host can tell that it has none.
    pub fn may_have_process(&self, run: i64, host: Option<&str>) -> bool {
        host != self.host() || is_locked(&self.home.run(run).lock_path())
    }

    /// The same store, whose writes are durable and soon give up waiting for a lock.
    pub fn impatient(&self) -> Self {
        Self { writers: self.impatient_writers.clone(), ..self.clone() }
    }

    /// The same store, whose calls wait while its server is away.
    pub fn waiting(&self) -> Self {
        Self { pool: self.pool.clone().waiting(), writers: self.writers.clone().waiting(), ..self.clone() }
    }

    /// Reads every page of a home's own store, and fails at the first that is damaged.
    pub async fn check(&self) -> Result<String> {
        if let Some(member) = &self.member {
            let is_removed = member.slots.is_none() && (member.rights.operates || member.rights.is_agent);
            anyhow::ensure!(
                !is_removed,
                "the host {} has been removed from it; run `stowdeck join` again",
                member.name
            );
            return Ok(format!("{}, as the host {}", member.url, member.name));
        }
        let verdict: String = sql("PRAGMA quick_check(1)").value(&*self.pool).await?.unwrap_or_default();
        anyhow::ensure!(verdict == "ok", "{} is damaged: {verdict}", self.home.store().display());
        Ok("passed its integrity check".to_owned())
    }

    /// Waits until its connections have let go of the file.
    pub async fn close(&self) {
        for pool in [&self.impatient_writers, &self.writers, &self.pool] {
            pool.close().await;
        }
    }

    /// A transaction beside which no other writes. One of a leader that has been replaced does not begin.
    async fn write(&self) -> Result<Box<dyn Transaction>> {
        let transaction = self.writers.begin().await?;
        if self.is_shared() {
            let turn = sql("SELECT CASE WHEN until > now_ms() THEN term END FROM take_turn()");
            let term: Option<i64> = turn.value(&*transaction).await?.flatten();
            if self.term.is_some() && self.term != term {
                bail!(Unavailable("this host no longer leads".to_owned()));
            }
        }
        Ok(transaction)
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(value)?)
}

fn bodies<T: DeserializeOwned>(rows: Vec<Row>) -> Result<Vec<T>> {
    rows.into_iter().map(|row| row.json("body")).collect()
}

/// Saves into a table that has only names and bodies.
async fn save_body(on: &dyn Target, table: &str, name: &str, body: &(impl Serialize + Sync)) -> Result<()> {
    let save = format!("INSERT INTO {table} VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body");
    sql(save).bind(name).bind(to_json(body)?).run(on).await
}

async fn remember_on(on: &dyn Target, key: &str, value: &str) -> Result<()> {
    let save = sql("INSERT INTO meta VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET value = excluded.value");
    save.bind(key).bind(value).run(on).await
}

async fn recall_on(on: &dyn Target, key: &str) -> Result<Option<String>> {
    sql("SELECT value FROM meta WHERE key = ?").bind(key).value(on).await
}
