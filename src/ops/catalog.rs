//! The tables behind a connection, from its server's live catalog.

use std::collections::HashSet;

use anyhow::{Context, Result};
use serde::Serialize;

use super::connections::open;
use crate::archive::{self, Branch};
use crate::db::{Table, TableFacts, TableName};
use crate::model::{Child, Step};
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
}

/// Every table that the account can see, the largest first.
pub async fn tables(store: &Store, target: &str) -> Result<Vec<CatalogEntry>> {
    let (mut db, address) = open(store, target).await?;
    let mut covered = HashSet::new();
    let mut steps = Vec::new();
    let enabled = store.jobs().await?.into_iter().filter(|stored| stored.job.enabled);
    for step in enabled.flat_map(|stored| stored.job.steps).filter(|step| step.as_archive().is_some()) {
        steps.extend(resolve::steps_by_shard(store, step).await);
    }
    for step in steps {
        let Step::Archive(step) = step else { continue };
        let source = resolve::bare_address(store, &step.source).await?;
        let Some(source) = source.filter(|source| source.name() == address.endpoint()) else { continue };
        let Some(root) = TableName::parse(&step.table, source.database()) else { continue };
        covered
            .extend(step.options.child.iter().filter_map(|child| TableName::parse(&child.table, Some(&root.database))));
        if step.with_children {
            covered.extend(db.descendants(&[&root]).await?.into_iter().map(|(_, key)| key.from));
        }
        covered.insert(root);
    }
    let entry = |facts: TableFacts| {
        let name = TableName { database: facts.database.clone(), table: facts.table.clone() };
        let is_plain = address.database() == Some(&name.database) && !name.table.contains(['.', '`']);
        CatalogEntry {
            name: if is_plain { name.table.clone() } else { name.to_string() },
            has_job: covered.contains(&name),
            facts,
        }
    };
    let tables = db.engine.tables(None).await?;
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
