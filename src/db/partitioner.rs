//! What a server that has partitions must provide. Every change waits under a second for its lock, and then fails with
//! `Busy`, since the application waits behind it.

use async_trait::async_trait;
use jiff::civil::DateTime;
use serde::Serialize;

use super::{DbResult, TableName};

/// Starts the name of each table that holds a partition which was set aside.
pub const ASIDE_PREFIX: &str = "_stowdeck_aside_";

/// `Bound` is the server's text for one, or the time that it stands for.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Partition<Bound = DateTime> {
    pub name: String,
    /// Where it is a table of its own.
    #[serde(skip)]
    pub table: Option<TableName>,
    /// `None` where that side is open.
    pub from: Option<Bound>,
    pub to: Option<Bound>,
    /// It takes the rows that no other does.
    pub is_default: bool,
    /// By the server's statistics.
    pub rows: u64,
    pub bytes: u64,
}

impl Partition {
    /// On PostgreSQL, partitions in two schemas can have one name.
    pub fn identity(&self) -> (String, Option<TableName>) {
        (self.name.clone(), self.table.clone())
    }
}

/// A table's partitions as the catalog has them.
#[derive(Debug, Default)]
pub struct Declared {
    /// As in `RANGE` or `LIST`.
    pub method: String,
    pub expression: String,
    pub has_subpartitions: bool,
    pub partitions: Vec<Partition<String>>,
}

#[async_trait]
pub trait Partitioner: Send {
    /// `None` for a table that is not partitioned.
    async fn declared(&mut self, table: &TableName) -> DbResult<Option<Declared>>;
    /// Why this account cannot take the table's partitions whole, with the remedy.
    async fn bar_to_taking(&mut self, table: &TableName) -> DbResult<Option<String>>;
    /// Why partitions should not be added, with the remedy.
    async fn bar_to_adding(&mut self, _table: &TableName) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// The part of that which holds even for a partition that rows are waiting for.
    async fn bar_by_subscribers(&mut self, _table: &TableName) -> DbResult<Option<String>> {
        Ok(None)
    }
    /// What a FROM needs to read one partition.
    fn rows_in(&self, table: &TableName, partition: &Partition) -> String;
    /// The statements that add `new`, whose bounds are SQL.
    fn adding(&self, table: &TableName, existing: &[Partition], new: &[Partition<String>]) -> Vec<String>;
    async fn change_briefly(&mut self, sql: String) -> DbResult<()>;
    /// Readies the table `aside` for a partition's rows. This takes no lock that the application would wait for.
    async fn prepare_aside(&mut self, _table: &TableName, _aside: &TableName) -> DbResult<()> {
        Ok(())
    }
    /// Makes the partition's rows those of the table `aside`, all at once.
    async fn set_aside(&mut self, table: &TableName, partition: &Partition, aside: &TableName) -> DbResult<()>;
    /// Looks and drops under one lock. Says whether it did.
    async fn drop_if_empty(&mut self, table: &TableName, partition: &Partition) -> DbResult<bool>;
    /// Counts and drops under one lock, if it has exactly `rows`. Says whether it did.
    async fn drop_aside(&mut self, aside: &TableName, rows: u64) -> DbResult<bool>;
}
