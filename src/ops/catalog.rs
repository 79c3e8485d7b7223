//! The tables behind a connection, from its server's live catalog.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, Result};
use serde::Serialize;

use super::connections::open;
use crate::archive::{self, Branch};
use crate::db::{Db, Links, Table, TableFacts, TableName};
use crate::model::{Address, Child, Step};
use crate::resolve;
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CatalogEntry {
    /// As a step names it.
    pub name: String,
    #[serde(flatten)]
    pub facts: TableFacts,
    /// Whether an enabled job archives it.
    pub has_job: bool,
    /// Those that do.
    pub jobs: Vec<String>,
}

impl CatalogEntry {
    pub fn table_name(&self) -> TableName {
        TableName { database: self.facts.database.clone(), table: self.facts.table.clone() }
    }
}

/// As a step on `address` names the table.
pub fn name_on(address: &Address, name: &TableName) -> String {
    let is_plain = address.database() == Some(&name.database) && !name.table.contains(['.', '`']);
    if is_plain { name.table.clone() } else { name.to_string() }
}

/// On PostgreSQL each database has tables of its own under the same names.
fn has_same_tables(one: &Address, other: &Address) -> bool {
    let databases = one.postgres_database().zip(other.postgres_database());
    one.endpoint() == other.endpoint() && databases.is_none_or(|(one, other)| one == other)
}

/// Every table that the account can see, the largest first.
pub async fn tables(store: &Store, target: &str) -> Result<Vec<CatalogEntry>> {
    let (mut db, address) = open(store, target).await?;
    tables_on(store, &mut db, &address, None).await
}

/// The enabled jobs that take rows from each table.
pub(super) type Coverage = HashMap<TableName, BTreeSet<String>>;

/// `links` are read only if a job needs them, since that opens every table on MariaDB.
pub(super) async fn coverage(
    store: &Store,
    db: &mut Db,
    address: &Address,
    links: &mut Option<Links>,
) -> Result<Coverage> {
    let mut covered = Coverage::new();
    let mut steps = Vec::new();
    for job in store.jobs().await?.into_iter().map(|stored| stored.job).filter(|job| job.enabled) {
        for step in job.steps.into_iter().filter(|step| step.as_archive().is_some()) {
            steps.extend(resolve::steps_by_shard(store, step).await.into_iter().map(|step| (job.name.clone(), step)));
        }
    }
    for (job, step) in steps {
        let Step::Archive(step) = step else { continue };
        let source = store.bare_address(&step.source).await?;
        let Some(source) = source.filter(|source| has_same_tables(source, address)) else { continue };
        let Some(root) = TableName::parse(&step.table, source.database()) else { continue };
        let mut family = Vec::from_iter(
            step.options.child.iter().filter_map(|child| TableName::parse(&child.table, Some(&root.database))),
        );
        if step.with_children {
            if links.is_none() {
                *links = Some(Links::read(db).await?);
            }
            family.extend(links.iter().flat_map(|links| links.descendants(&root)).cloned());
        }
        family.into_iter().chain([root]).for_each(|table| _ = covered.entry(table).or_default().insert(job.clone()));
    }
    Ok(covered)
}

/// The enabled jobs that take rows from one table.
pub async fn jobs_on(store: &Store, target: &str, table: &str) -> Result<BTreeSet<String>> {
    let (mut db, address) = open(store, target).await?;
    let name = TableName::parse(table, address.database()).unwrap_or_default();
    Ok(coverage(store, &mut db, &address, &mut None).await?.remove(&name).unwrap_or_default())
}

/// Those of one database, or of all.
pub(super) async fn tables_on(
    store: &Store,
    db: &mut Db,
    address: &Address,
    database: Option<&str>,
) -> Result<Vec<CatalogEntry>> {
    let covered = coverage(store, db, address, &mut None).await?;
    let entry = |facts: TableFacts| {
        let name = TableName { database: facts.database.clone(), table: facts.table.clone() };
        let jobs = Vec::from_iter(covered.get(&name).into_iter().flatten().cloned());
        CatalogEntry { name: name_on(address, &name), has_job: !jobs.is_empty(), jobs, facts }
    };
    let tables = db.engine.tables(database).await?;
    Ok(tables.into_iter().filter(|facts| !facts.table.starts_with("_stowdeck")).map(entry).collect())
}

pub async fn describe(store: &Store, target: &str, table: &str) -> Result<Table> {
    let (mut db, address) = open(store, target).await?;
    let name = TableName::parse(table, address.database()).context("write the table as DATABASE.TABLE")?;
    db.engine.describe(&name).await?.with_context(|| format!("there is no table {name}"))
}

/// The date column that the table is partitioned by, if it is.
pub async fn partitioned_by(store: &Store, target: &str, table: &Table) -> Result<Option<String>> {
    let (mut db, _) = open(store, target).await?;
    Ok(db.partitioning(table).await?.ok().map(|partitioning| partitioning.column.name))
}

/// The foreign keys that lead to a table.
pub async fn branches(store: &Store, target: &str, table: &str, declared: &[Child]) -> Result<Vec<Branch>> {
    let (mut db, address) = open(store, target).await?;
    archive::branches(&mut db, address, table, declared).await
}
