//! What each kind of server must provide.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::{
    Ancestry, Column, DbResult, Field, Follower, ForeignKey, IdRuns, Index, Lag, Layout, Lineage, Node, Partitioner,
    Progress, PublishedTable, Rebalancer, Reference, Row, Sample, Table, TableName, Upstream,
};
use crate::model::{Age, Blocker, Footprint, Syntax, backticked};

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

/// Who a server says that it is.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Server {
    /// Rows move only between servers of one kind.
    pub kind: &'static str,
    /// Such as "MariaDB 10.11.6".
    pub version: String,
    /// The same however the server was reached.
    pub identity: String,
    /// What it may have gone by before it would say which it is.
    pub former_identities: Vec<String>,
    /// Where the identity is only a guess: an advisory lock that this connection holds, and that is busy on no other cluster.
    pub beacon: Option<String>,
    pub is_tidb: bool,
    /// On PostgreSQL, where a table's own name has only its schema.
    pub database: Option<String>,
    /// What its databases, which each have an identity, share with each other and with its clones.
    pub system: Option<String>,
    pub node: Node,
    /// Shared by servers that hold the very same tables.
    pub cluster: Option<String>,
    /// What messages call it: its connection's name, or else its address.
    pub name: String,
    pub thread: Option<u64>,
    pub read_only: bool,
    /// Settings under which a commit is answered before it is on disk.
    pub weak_commits: Option<String>,
    /// A restart hands out the highest deleted AUTO_INCREMENT value again.
    pub reuses_ids: bool,
    /// The zone and the SQL mode that a DBA's own client gets.
    pub client_zone: String,
    pub client_mode: String,
    /// The user has chosen that zone or a date order, as by PGTZ.
    pub has_client_overrides: bool,
    /// How that client prints dates, unless as ISO does.
    pub client_date_style: Option<String>,
    /// Other settings under which it reads or prints values otherwise than a run does.
    pub client_spellings: Vec<ClientSpelling>,
    /// On PostgreSQL, whose sessions here never do.
    pub client_escapes_backslashes: bool,
}

/// When a server's commits reach its disk.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flushing {
    AtCommit,
    Lazily(Boot),
    /// Too seldom to wait for, or it does not say when.
    Seldom(Boot),
}

/// One life of a server, at whose end a crash can undo commits.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Boot {
    pub number: u64,
    /// Those get a commit before it is flushed, and keep it.
    pub may_have_replicas: bool,
}

impl Flushing {
    pub fn is_lazy(self) -> bool {
        matches!(self, Self::Lazily(_))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ClientSpelling {
    EscapedBytes,
    RoundedFloats,
    OtherIntervals,
    OneSignPerInterval,
    NoNullInArrays,
    NullEqualsNull,
}

impl Server {
    pub fn identities(&self) -> impl Iterator<Item = &String> {
        [&self.identity].into_iter().chain(&self.former_identities)
    }

    pub fn has_been(&self, identity: &str) -> bool {
        self.identities().any(|own| own == identity)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Cutoff {
    /// On the server's clocks, as `2026-01-31 02:30:00`.
    pub local: String,
    pub zone: String,
    pub unix: i64,
}

impl Cutoff {
    /// In seconds.
    pub fn utc_offset(&self) -> Option<i64> {
        let local: jiff::civil::DateTime = self.local.parse().ok()?;
        Some(jiff::tz::Offset::UTC.to_timestamp(local).ok()?.as_second() - self.unix)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TableFacts {
    pub database: String,
    pub table: String,
    pub rows: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lock {
    None,
    /// Leave out rows that others have locked, where the server can.
    SkipBusy,
    /// Fail with `Busy`, at once where the server can, rather than miss a row.
    All,
    /// The same, but others may hold it too if the dialect `shares_locks`.
    Shared,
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

/// The latest Unix time that a server's clock is believed to show. One that is ahead would make young rows old.
pub(super) fn latest_believed() -> i64 {
    const USUAL_SKEW_SECONDS: i64 = 60;
    crate::model::moment::Moment::now().timestamp().as_second() + USUAL_SKEW_SECONDS
}

/// Receives each row of a result.
pub type Sink<'a> = dyn FnMut(&[Option<&[u8]>]) + Send + 'a;

/// How a server spells things.
pub trait Dialect: Send + Sync {
    fn quote(&self, name: &str) -> String {
        backticked(name)
    }

    fn table(&self, name: &TableName) -> String {
        format!("{}.{}", self.quote(&name.database), self.quote(&name.table))
    }

    fn syntax(&self) -> Syntax;
    fn begin(&self) -> &'static str;
    fn lock(&self, lock: Lock) -> &'static str;
    /// Whether two transactions can write at once while both hold a [`Lock::Shared`].
    fn shares_locks(&self) -> bool;
    /// Whether a lock is on the index entries that a statement passes, and not on the rows that it returns.
    fn locks_index_entries(&self) -> bool {
        false
    }
    fn using(&self, index: &Index) -> String;
    /// It locks no row but those that `condition` names by their primary keys.
    fn delete_notes(&self, table: &TableName, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.table(table))
    }
    /// A true condition, starting with AND, that keeps the planner from reading all of `index` instead of a range.
    fn forbid_scan(&self, table: &Table, index: &Index, alias: &str) -> String;
    /// Whether the planner needs `a >= x` beside `a > x OR (a = x AND b > y)` to seek.
    fn seeks_by_plain_bounds(&self) -> bool;
    /// `(a, b) operator (x, y)`, for a planner that seeks by that and not by the same spelled with ORs.
    fn compare_rows(&self, _values: &[(&Field, &[u8])], _operator: &str) -> Option<String> {
        None
    }
    /// What follows `(a, b) IN` for a list of tuples, where the planner seeks by one for these fields.
    fn tuple_list(&self, _fields: &[&Field], _tuples: &str) -> Option<String> {
        None
    }
    /// Whether the planner still seeks by the last key column when that is tested by ranges joined with OR.
    fn seeks_by_several_ranges(&self) -> bool {
        true
    }
    /// Whether the planner keeps to the index for several ranges under a LIMIT, and reads no further than that.
    fn stops_ranges_at_limit(&self) -> bool {
        false
    }
    /// Whether a table can gain no trigger, and no foreign key to it, while its definition is held.
    fn holds_attachments(&self) -> bool {
        false
    }
    /// Whether an instant is read through the session's local time, in a zone whose clocks repeat an hour.
    fn blurs_repeated_hour(&self) -> bool {
        false
    }
    fn nulls_sort_last(&self) -> bool {
        false
    }
    /// Whether every index orders the rows that tie in it by the table's key.
    fn indexes_end_with_key(&self) -> bool {
        true
    }
    /// Whether a delete sets off the foreign keys that point at its table, whatever the session asks.
    fn always_follows_foreign_keys(&self) -> bool {
        false
    }
    /// A layout's table as a statement's FROM names it.
    fn table_of(&self, layout: &Layout) -> String {
        let partition = layout.id_runs.as_ref().and_then(|runs| runs.partition.as_ref());
        let partition = partition.map(|name| format!(" PARTITION ({})", self.quote(name)));
        self.table(layout.name()) + &partition.unwrap_or_default()
    }
    /// How many terms a list of keys may have before the planner stops using the index.
    fn terms_per_statement(&self) -> usize;
    fn text(&self, text: &str) -> String;
    /// Makes a SELECT join its tables in the order written.
    fn in_written_order(&self, select: String) -> String;

    /// The expression that reads a field exactly. `column` is its name as the statement spells it.
    fn read(&self, column: &str, field: &Field) -> String;
    /// Adds what that expression returned to a row, in a form that no server or setting changes.
    fn decode(&self, field: &Field, cell: &[u8], row: &mut Row);
    fn literal(&self, field: &Field, value: &[u8]) -> String;
    /// `operator` is `=`, `<` or `>`, and also `<=` or `>=` for a dialect that seeks by plain bounds.
    fn compare(&self, column: &str, field: &Field, operator: &str, value: &[u8]) -> String;
    /// Whether `=` on this field is plain enough for an IN list.
    fn can_list(&self, field: &Field) -> bool;
    /// Whether the session takes no literal for a date that no calendar has.
    fn rejects_odd_dates(&self) -> bool {
        false
    }
    /// Whether a number or a time that is compared with a date column becomes a date only if it is a constant.
    fn takes_constants_for_dates(&self) -> bool {
        false
    }
    /// The field as an index orders it.
    fn in_index_order(&self, column: &Column) -> Field;
    /// A value without its type tag.
    fn content<'a>(&self, cell: &'a [u8]) -> &'a [u8];
    /// Whether a value that was read back from `field` is the one that was written.
    fn same_value(&self, field: &Field, written: &[u8], read: &[u8]) -> bool;

    fn inserts(&self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<String>>;
    fn delete(&self, layout: &Layout, condition: &str) -> String;
    /// An expression whose text tells a locked row from every row that differs from it, in a table with no key.
    fn row_address(&self, layout: &Layout) -> String;
    /// A number that is lowest for the row that was written last. The default suits a server whose index has that
    /// row last among its ties.
    fn row_age(&self) -> &'static str {
        "0"
    }
    /// The condition that a date column is before the cutoff, and is neither NULL nor zero.
    fn before(&self, column: &Column, cutoff: &Cutoff) -> String;
    fn create_marker_table(&self, name: &TableName) -> String;
    fn add_look_up_index(&self, table: &TableName, columns: &[Column]) -> String {
        self.add_index(table, &columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>(), false)
    }
    /// A table of awkward values, for `selftest`.
    fn sample(&self) -> Sample;
    fn add_index(&self, table: &TableName, columns: &[String], unique: bool) -> String;

    /// `rows` as a derived table whose columns compare as those of `table` do, with each row's ordinal under
    /// [`PLACE`](super::judging::PLACE). The first text is statements that must run before.
    fn rows_as_table(&self, table: &Table, fields: &[Field], rows: &[Row]) -> (String, String);
    /// What a script of this dialect's INSERTs must start with, for a client to load it exactly.
    fn script_settings(&self) -> String;

    /// Whether every value of `from` fits in `to`.
    fn fits(&self, from: &Column, to: &Column) -> bool;
    /// Whether an archive's column that is `from` is changed to follow a source's that has become `to`.
    fn widens(&self, from: &Column, to: &Column) -> bool;
    /// Whether a value that was archived from the type `was` would arrive in `now` as another than the server made of
    /// such a value when it changed the column.
    fn converts_otherwise(&self, _was: &str, _now: &Column) -> bool {
        false
    }
    /// Whether values that differ in `from` also compare as different in `to`.
    fn tells_apart(&self, from: &Column, to: &Column) -> bool;
    /// Whether `=` between the two finds the rows that a foreign key's cascade would.
    fn joins_as_a_key(&self, _parent: &Column, _child: &Column) -> bool {
        true
    }
    /// Whether a foreign key links some unusual values that such a join does not.
    fn may_miss_odd_children(&self, _parent: &Column, _child: &Column) -> bool {
        false
    }
}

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
