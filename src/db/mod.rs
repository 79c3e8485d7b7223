//! All SQL and values for users' data. An [`Engine`] knows one kind of server; [`Db`] builds on it
//! the statements that every kind shares.

mod conditions;
mod dialect;
mod digest;
mod distribution;
pub mod engine;
mod error;
mod filter;
mod id_runs;
mod json;
mod judging;
mod keyless;
mod labels;
mod layout;
mod links;
mod look_up;
mod loops;
mod marker;
mod mysql;
mod notes;
mod partitioner;
mod partitioning;
mod periods;
mod postgres;
mod rebalancer;
mod referrers;
mod repeated_hour;
mod replication;
mod row;
mod rows;
mod sample;
mod sampling;
mod script;
mod server;
mod shard;
mod spans;
mod sqlite;
mod stand_ins;
mod streaming;
mod table;
mod trust;
pub mod tunnel;
mod walk;

use std::time::{Duration, Instant};

use crate::model::{Address, Expression, duration};
use conditions::{key_conditions, routing, ties, within_table};
use filter::joined;
use rows::{from_clause, linked_by, select_list};
use server::latest_believed;

pub use dialect::{Dialect, Lock};
pub use digest::{Counts, Digested, repeated, tally};
pub use engine::{Awaited, Engine, Options, Privilege, Sink, TableFacts, TriggerEvent};
pub use error::{DbError, DbResult, Failure, without_values};
pub use filter::Filter;
pub use judging::PLACE;
pub use labels::{has_untraceable_labels, renamings};
pub use layout::{Field, IdRuns, Layout, Link, OuterParent, Referrer, tables_of};
pub use links::Links;
pub use loops::{Pointer, Pointing, back_links, has_loops};
pub use marker::{MARKER_COLUMNS, Marker, Slot};
pub use notes::{CopyNote, Topic};
pub use partitioner::{ASIDE_PREFIX, Declared, Partition, Partitioner};
pub use partitioning::{Partitioning, Scale};
pub use periods::Dating;
pub use postgres::store_connection;
pub use rebalancer::{Cluster, Rebalance, RebalanceState, Rebalancer, ShardMove, Worker};
pub use referrers::SMALL_TABLE_ROWS;
pub use replication::{
    Ancestry, Channel, Follower, Lag, Lineage, LogMark, Node, Progress, PublishedTable, Registration, Relation, Role,
    Upstream, Written,
};
pub use row::{Key, PackedKeys, Row};
pub use rows::{Budget, decode, entry_join};
pub use sample::Sample;
pub use sampling::SampledColumn;
pub use script::{Piece, Quoting, first_piece};
pub use server::{Boot, ClientSpelling, Cutoff, Flushing, Server};
pub use spans::Spans;
pub use stand_ins::{UNCONVERTIBLE, UNPRINTABLE, stand_in_cause};
pub use table::{
    Attribute, Column, Distribution, ForeignKey, HEIR_COLUMN, Index, IndexPart, Kind, Label, OWN_MARK, Reference,
    SHARD_COLUMN, Table, TableName,
};
pub use trust::origin_hint;
pub use walk::Walk;

const FLUSH_POLL: Duration = Duration::from_millis(15);
/// Each batch waits for a flush, so a server that flushes more rarely than this is no use.
const LONGEST_FLUSH_WAIT: Duration = Duration::from_secs(60);

/// One connection. After an error of the kind [`Failure::Lost`], or a dropped call, it only fails.
pub struct Db {
    pub engine: Box<dyn Engine>,
    /// The address that it was reached at.
    pub endpoint: String,
}

impl Db {
    pub async fn connect(address: &Address, options: &Options) -> DbResult<Self> {
        fn boxed(engine: impl Engine + 'static) -> Box<dyn Engine> {
            Box::new(engine)
        }
        let (name, endpoint) = (address.name(), address.endpoint());
        let at = if name == endpoint { String::new() } else { format!(" (at {endpoint})") };
        let engine = match address {
            Address::MySql(server) => mysql::MySql::connect(server, name, options).await.map(boxed),
            Address::Postgres(server) => postgres::Postgres::connect(server, name, options).await.map(boxed),
            Address::Sqlite(path, _) => sqlite::Sqlite::connect(path, name, options).await.map(boxed),
            Address::Folder(_) | Address::S3(_) => {
                Err(DbError::new(Failure::Other, format!("{address} is for files, and this needs a database")))
            }
        };
        // A name alone does not say what failed to answer.
        Ok(Self { engine: engine.map_err(|error| DbError { message: error.message + &at, ..error })?, endpoint })
    }

    pub fn server(&self) -> &Server {
        self.engine.server()
    }

    /// Names the connection as its server's process list does.
    pub fn thread(&self) -> Option<String> {
        Some(format!("{} on {}", self.server().thread?, self.server().name))
    }

    pub async fn begin(&mut self) -> DbResult<()> {
        self.execute(self.engine.dialect().begin().to_owned()).await.map(drop)
    }

    pub async fn commit(&mut self) -> DbResult<()> {
        self.execute("COMMIT".to_owned()).await.map(drop)
    }

    /// Returns once all that the server has committed would outlive its crash.
    pub async fn await_flush(&mut self) -> DbResult<()> {
        let Some(needed) = self.engine.unflushed_commits().await? else { return Ok(()) };
        let started = Instant::now();
        while self.engine.flushed_commits().await? < needed {
            if started.elapsed() > 2 * LONGEST_FLUSH_WAIT {
                let cause =
                    format!("{} has not flushed its log for {}", self.server().name, duration(started.elapsed()));
                return Err(DbError::new(Failure::Lost, cause));
            }
            tokio::time::sleep(FLUSH_POLL).await;
        }
        Ok(())
    }

    pub async fn rollback(&mut self) -> DbResult<()> {
        match self.execute("ROLLBACK".to_owned()).await {
            // SQLite objects when an error has already ended the transaction.
            Err(error) if error.failure == Failure::Other => Ok(()),
            result => result.map(drop),
        }
    }

    /// Whether a lock on the whole table keeps its rows from being changed. It waits as long as any statement would.
    pub async fn is_locked(&mut self, table: &TableName) -> DbResult<bool> {
        let tried = async {
            self.begin().await?;
            self.engine.lock_definition(table).await
        };
        let is_locked = tried.await.is_err_and(|error| error.failure == Failure::Busy);
        self.rollback().await.map(|()| is_locked)
    }

    /// Keeps an idle connection from being ended by the server.
    pub async fn ping(&mut self) -> DbResult<()> {
        self.execute("SELECT 1".to_owned()).await.map(drop)
    }

    /// The first value that a user's SELECT gives; empty for NULL or no row. Nothing else can run as a derived table.
    pub async fn first_value(&mut self, query: &str) -> DbResult<String> {
        let parsed = Expression::parse(query, self.engine.dialect().syntax());
        let query = parsed.map_err(|_| DbError::new(Failure::Other, "it is not one SELECT"))?.text();
        let rows = self.texts(format!("SELECT * FROM ({query}) AS answer LIMIT 1")).await?;
        Ok(rows.into_iter().flatten().next().unwrap_or_default())
    }

    async fn execute(&mut self, sql: String) -> DbResult<u64> {
        self.engine.run(sql, &mut |_| {}).await
    }

    /// A small result, as text. NULL reads as empty.
    async fn texts(&mut self, sql: String) -> DbResult<Vec<Vec<String>>> {
        let mut rows = Vec::new();
        self.engine.run(sql, &mut |cells| rows.push(Row::from_cells(cells.iter().copied()))).await?;
        let dialect = self.engine.dialect();
        let text =
            |cell: Option<&[u8]>| String::from_utf8_lossy(dialect.content(cell.unwrap_or_default())).into_owned();
        Ok(rows.iter().map(|row| row.cells().map(text).collect()).collect())
    }
}
