//! What each kind of server must provide.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;

use super::{
    Ancestry, Column, Cutoff, DbResult, Dialect, Flushing, Follower, ForeignKey, IdRuns, Index, Lag, Layout, Lineage,
    LogMark, Partitioner, Progress, PublishedTable, Rebalancer, Reference, Row, Server, Table, TableName, Upstream,
    Written,
};
use crate::model::{Age, Blocker, Footprint};

#[derive(Debug, Clone)]
pub struct Options {
    /// How long one statement may go unanswered.
    pub deadline: Duration,
    /// Leads every statement as a comment, so that the server's process list names the run.
    pub label: String,
    /// A name under which a later connection can end this one.
    pub tag: Option<String>,
    /// Keep the server's session settings, as for a user's own statements.
    pub untouched: bool,
    /// Treat a SQLite file that does not exist as empty, and create it on the first change.
    pub may_be_missing: bool,
}

impl Options {
    /// An archive has few indexes, so one statement may read all of it.
    pub fn for_whole_scans(label: &str) -> Self {
        Self { label: label.to_owned(), deadline: Duration::from_secs(24 * 3600), ..Self::default() }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            deadline: Duration::from_secs(60),
            label: String::new(),
            tag: None,
            untouched: false,
            may_be_missing: false,
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TableFacts {
    pub database: String,
    pub table: String,
    pub rows: u64,
    pub bytes: u64,
}

/// What is made of an account that cannot list every foreign key to a table.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Blindness {
    /// Deletes in a loop cannot leave it to the server to refuse them.
    Refused,
    /// It passes where the server shows by other means that no such key changes rows.
    Counted,
    /// It passes unless the server shows such a key. Where it cannot, a move's deletes follow no keys.
    Accepted,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Privilege {
    Select,
    Insert,
    Delete,
    Create,
    Alter,
}

/// A lock that could not be had.
#[derive(Debug, Clone, Copy)]
pub enum Awaited<'a> {
    Table(&'a TableName),
    Rows(&'a TableName),
    /// Whichever this thread is waiting for now, if any.
    ByThread(u64),
}

/// What sets a trigger off.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TriggerEvent {
    Insert,
    Update,
    Delete,
}

impl TriggerEvent {
    pub fn name(self) -> &'static str {
        match self {
            Self::Insert => "INSERT",
            Self::Update => "UPDATE",
            Self::Delete => "DELETE",
        }
    }
}

/// Receives each row of a result.
pub type Sink<'a> = dyn FnMut(&[Option<&[u8]>]) + Send + 'a;

#[async_trait]
pub trait Engine: Send {
    fn server(&self) -> &Server;
    fn dialect(&self) -> Arc<dyn Dialect>;

    fn partitioner(&mut self) -> Option<&mut dyn Partitioner> {
        None
    }
    /// `None` without Citus.
    fn rebalancer(&mut self) -> Option<&mut dyn Rebalancer> {
        None
    }
    /// Runs SQL within the deadline, and returns the rows affected.
    async fn run(&mut self, sql: String, each: &mut Sink<'_>) -> DbResult<u64>;
    /// Writes rows, inside a transaction.
    async fn insert(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        for sql in self.dialect().inserts(layout, rows)? {
            self.run(sql, &mut |_| {}).await?;
        }
        Ok(())
    }
    /// The same for tables whose rows point at each other. Only a server that always follows foreign keys checks them.
    async fn insert_together(&mut self, tables: &[(&Layout, Vec<&Row>)]) -> DbResult<()>;
    /// Runs DDL, which may take hours on a big table.
    async fn change_schema(&mut self, sql: String) -> DbResult<()>;
    /// Whether the statement just run created no table, since one of that name was there.
    async fn met_existing_table(&mut self) -> DbResult<bool> {
        Ok(false)
    }
    /// Runs a user's statements with no deadline, and prints their results.
    async fn run_script(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()>;

    async fn use_database(&mut self, database: &str) -> DbResult<()>;
    /// Gives filters the zone and SQL mode that the DBA's own client would have on `server`.
    async fn read_filters_as_client(&mut self, server: &Server) -> DbResult<()>;
    /// Has tables compute their values, and triggers run, as they do for the application on `server`. It comes before
    /// any filter is built.
    async fn compute_as_client(&mut self, _server: &Server) -> DbResult<()> {
        Ok(())
    }
    /// For each row, whether the session's zone must be suspended for an UPDATE to write it exactly.
    async fn which_need_utc(&mut self, _: &Layout, rows: &[&Row]) -> DbResult<Vec<bool>> {
        Ok(vec![false; rows.len()])
    }
    /// Makes deletes give way rather than wait for a lock, and keeps a foreign key that preflight could not see from
    /// deleting rows that were never copied.
    async fn prepare_to_delete(&mut self, layouts: &mut [Layout]) -> DbResult<()>;
    /// For a connection that only inserts, since a server's default may leave foreign keys unchecked.
    async fn enforce_foreign_keys(&mut self) -> DbResult<()> {
        Ok(())
    }
    /// Turns foreign keys off for this connection, or back to how they were, where the server has such a switch.
    async fn suspend_foreign_keys(&mut self, _suspended: bool) -> DbResult<()> {
        Ok(())
    }
    /// Puts the session in UTC, or back in the zone that it had, where the dialect `blurs_repeated_hour`.
    async fn suspend_client_zone(&mut self, _suspended: bool) -> DbResult<()> {
        Ok(())
    }
    /// Has a session for filters make dates that no calendar has, or check them as the client would. Says whether it
    /// made them before.
    async fn allow_odd_dates(&mut self, _allowed: bool) -> DbResult<bool> {
        Ok(true)
    }
    /// Takes a lock that lasts as long as this connection, or names who holds it.
    async fn advisory_lock(&mut self, name: &str) -> DbResult<Option<String>>;
    /// Ends the connection that was opened with `tag`, and whatever it is running.
    async fn evict(&mut self, tag: &str) -> DbResult<()>;
    /// Asked anew, since a demoted primary still takes an administrator's writes.
    async fn is_read_only(&mut self) -> DbResult<bool>;
    /// Inside a transaction: keeps the table's definition as it is, ahead of a change to its rows.
    async fn lock_definition(&mut self, name: &TableName) -> DbResult<()>;
    /// What [`Table::definition`] would be now.
    async fn definition(&mut self, name: &TableName) -> DbResult<String>;

    async fn tables(&mut self, database: Option<&str>) -> DbResult<Vec<TableFacts>>;
    /// The same tables without their sizes, which a server may give only under a lock.
    async fn table_names(&mut self, database: Option<&str>) -> DbResult<Vec<TableName>> {
        let tables = self.tables(database).await?.into_iter();
        Ok(tables.map(|facts| TableName { database: facts.database, table: facts.table }).collect())
    }
    async fn describe(&mut self, name: &TableName) -> DbResult<Option<Table>>;
    /// A number that stays with the table through renames and changes, where the server has one.
    async fn table_id(&mut self, _name: &TableName) -> DbResult<Option<u64>> {
        Ok(None)
    }
    async fn table_with_id(&mut self, _id: u64) -> DbResult<Option<TableName>> {
        Ok(None)
    }
    async fn footprint(&mut self, name: &TableName) -> DbResult<Footprint>;
    async fn references(&mut self, name: &TableName) -> DbResult<Vec<Reference>>;
    async fn foreign_keys_of(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>>;
    /// Whether the foreign keys to the table act on stowdeck's deletes.
    async fn lets_keys_cascade(&mut self, _name: &TableName) -> DbResult<bool> {
        Ok(self.dialect().always_follows_foreign_keys())
    }
    /// Every child and parent that a foreign key joins, as far as this account sees, in one reading of the catalog.
    async fn links(&mut self) -> DbResult<Vec<(TableName, TableName)>>;
    /// The oldest session that is in the way, where this account can see it.
    async fn blocker(&mut self, _awaited: Awaited<'_>) -> DbResult<Option<Blocker>> {
        Ok(None)
    }
    /// Why a delete could reach rows through a foreign key that `references` does not show, with the remedy.
    async fn hidden_references(&mut self, _name: &TableName, _blindness: Blindness) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// Whether its replicas are sent what changes in the database, as far as this account can tell.
    async fn logs_changes_in(&mut self, _database: &str) -> DbResult<bool> {
        Ok(true)
    }
    /// Why the server would refuse every delete from the table, with the remedy.
    async fn bar_to_deleting(&mut self, _table: &Table) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// Their names. One that this account cannot see is described instead.
    async fn triggers(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>>;
    /// What [`Table::attachments`] would be now.
    async fn attachments(&mut self, _name: &TableName) -> DbResult<String> {
        Ok(String::new())
    }
    /// The text of the views and functions that have one of `names`, by name. It is empty where it is hidden.
    /// On MySQL a procedure is `call NAME`, and another database must be among the names too.
    async fn stored_queries(&mut self, names: &[String]) -> DbResult<Vec<(String, String)>>;
    /// The present value of an expression as a constant of the same type, where one can be written.
    async fn constant(&mut self, expression: &str) -> DbResult<Option<String>>;
    /// What the last statement warned of, if the server's own DELETE would rather fail than go by such an answer.
    /// Where `converts_keys`, its other conditions can fail to convert a value too.
    async fn doubt_in_filter(&mut self, _converts_keys: bool) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// The schema in which a DBA's own client finds a table that is named alone, where that can vary.
    async fn schema_for_client(&mut self, _table: &str) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// A column whose values only point at data that the table does not hold.
    async fn large_object_column(&mut self, _table: &Table) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// The publication whose subscribers would halt if the table were created, or gained a column.
    async fn publication_of(&mut self, _name: &TableName) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// Those that have the table now, or a part of it.
    async fn publications(&mut self, _name: &TableName) -> DbResult<Vec<PublishedTable>> {
        Ok(Vec::new())
    }
    /// The setting by which the server expects a replica to confirm its commits, while none is connected.
    async fn expectation_of_replica(&mut self) -> DbResult<Option<&'static str>> {
        Ok(None)
    }
    /// Why a commit can be neither forced to disk nor waited for, with the remedy.
    async fn bar_to_flushing(&mut self) -> DbResult<Option<String>> {
        Ok(None)
    }
    async fn flushing(&mut self) -> DbResult<Flushing> {
        Ok(Flushing::AtCommit)
    }
    /// It changes when a server that may flush lazily restarts.
    async fn boot_number(&mut self) -> DbResult<u64> {
        Ok(0)
    }
    /// How far the log must be flushed for every commit so far to outlive a crash. `None` when they all do.
    async fn unflushed_commits(&mut self) -> DbResult<Option<u64>> {
        Ok(None)
    }
    async fn flushed_commits(&mut self) -> DbResult<u64> {
        Ok(u64::MAX)
    }
    /// The GRANT statement for those of `needed` that this account lacks.
    async fn missing_grant(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>>;
    /// Whether replication may apply the changes of `from` on `source` to `to`. `None` when this account cannot tell.
    async fn replicates(&mut self, source: &Server, from: &TableName, to: &TableName) -> DbResult<Option<bool>>;
    async fn lag(&mut self) -> DbResult<Lag>;
    /// How far a primary has written its log, or a replica applied it, where `lag` alone can miss a silent link.
    async fn log_position(&mut self) -> DbResult<Option<u64>> {
        Ok(None)
    }
    /// `None` where the account may not know.
    async fn log_mark(&mut self) -> DbResult<Option<LogMark>> {
        Ok(None)
    }
    /// Whether this replica is known to be short of that commit.
    async fn is_before(&mut self, _mark: LogMark) -> DbResult<bool> {
        Ok(false)
    }
    async fn lineage(&mut self) -> DbResult<Lineage>;
    async fn ancestry(&mut self) -> DbResult<Ancestry>;
    /// A replica's own account of how far it has come.
    async fn progress(&mut self) -> DbResult<Option<Progress>> {
        Ok(None)
    }
    /// Whether this replica applies every change as soon as it can, and so could take its primary's place.
    async fn is_standby(&mut self) -> DbResult<bool> {
        Ok(false)
    }
    /// The same for one table, whatever its filters do to others. Without `channel`, all its channels must.
    async fn applies_at_once(&mut self, _table: &TableName, _channel: Option<usize>) -> DbResult<bool> {
        Ok(false)
    }
    /// Whether another program may have a session on this server.
    async fn has_other_sessions(&mut self) -> DbResult<bool> {
        Ok(true)
    }
    /// By how many seconds this replica is set to stay behind.
    async fn delay(&mut self) -> DbResult<u64> {
        Ok(0)
    }
    async fn followers(&mut self) -> DbResult<Vec<Follower>> {
        Ok(Vec::new())
    }
    /// The name of the other database on this server that has `identity`.
    async fn sibling_database(&mut self, _identity: &str) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// The followers that are not connected, and for which the server keeps its log.
    async fn vacant_slots(&mut self) -> DbResult<Vec<Follower>> {
        Ok(Vec::new())
    }
    /// The statement that lets this account find and measure the followers.
    fn grant_for_followers(&self) -> String {
        String::new()
    }
    async fn upstreams(&mut self, _name: &TableName) -> DbResult<Vec<Upstream>> {
        Ok(Vec::new())
    }
    /// Those whose DDL on the table or its database could reach it, now or after a restart.
    async fn database_upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        self.upstreams(name).await
    }
    async fn written(&mut self) -> DbResult<Written> {
        Ok(Written::default())
    }
    /// Whether this server surely has the transactions of another primary's `gtids`.
    async fn has_applied(&mut self, _gtids: &str) -> DbResult<bool> {
        Ok(false)
    }
    /// A status variable or `undo_history`. `None` when the server has no such number.
    async fn load(&mut self, measure: &str) -> DbResult<Option<u64>>;
    /// Whether other programs have been running statements lately. The first answer may be no for want of a past.
    async fn is_in_use(&mut self) -> DbResult<bool> {
        Ok(false)
    }
    /// Has the server sleep for about `span`, and gives how long that took by its own clock. `None` where a late end says
    /// nothing of its load.
    async fn time_sleep(&mut self, _span: Duration) -> DbResult<Option<Duration>> {
        Ok(None)
    }
    async fn cutoff(&mut self, age: Age) -> DbResult<Cutoff>;
    /// About how many entries of `index` meet `condition`, or `None` if the index cannot answer it by a range.
    async fn range_size(&mut self, name: &TableName, index: &Index, condition: &str) -> DbResult<Option<u64>>;
    /// Where to find, by runs of ids, the neighbours of the row that meets `condition`. `None` where that is unsafe.
    async fn id_runs_near(&mut self, _name: &TableName, _condition: &str) -> DbResult<Option<IdRuns>> {
        Ok(None)
    }
    /// The statements that make `name` an archive of `source`: a new table, or `existing` with more room.
    async fn archive_ddl(
        &mut self,
        source: &Table,
        lookup: &[String],
        name: &TableName,
        existing: Option<&Table>,
    ) -> DbResult<Vec<String>>;
    async fn look_up_index_ddl(&mut self, table: &TableName, columns: &[Column]) -> DbResult<String> {
        Ok(self.dialect().add_look_up_index(table, columns))
    }
}
