//! Creates a table's coming partitions.

use anyhow::{Context, Result};

use crate::archive::ranges::{ddl_until, run_ddl};
use crate::db::{Db, Options, Partitioning, Table, TableName};
use crate::model::{Address, PartitionsStep, Refusal, refuse};
use crate::work::Work;

pub async fn open(address: &Address, table: &str, label: &str) -> Result<(Db, Table, Partitioning)> {
    let mut db = Db::connect(address, &Options { label: label.to_owned(), ..Options::default() }).await?;
    let name = TableName::parse(table, address.database()).context("write the table as DATABASE.TABLE")?;
    let table = db
        .engine
        .describe(&name)
        .await?
        .with_context(|| format!("there is no table {name} on {}", db.server().name))?;
    let partitioning = db.partitioning(&table).await?.map_err(|cause| Refusal(format!("{name} {cause}")))?;
    Ok((db, table, partitioning))
}

async fn plan(address: &Address, step: &PartitionsStep, label: &str) -> Result<(Db, TableName, Vec<String>)> {
    let (mut db, table, partitioning) = open(address, &step.table, label).await?;
    let until = step.ahead.map_or(Ok(partitioning.now), |ahead| ahead.after(partitioning.now))?;
    let ddl = ddl_until(&mut db, &table, &partitioning, until).await?;
    let upstreams = db.engine.upstreams(&table.name).await?;
    if let Some(upstream) =
        upstreams.iter().find(|one| one.address.is_some() && !one.is_mutual && !one.is_stopped && !ddl.is_empty())
    {
        refuse!(
            "{} on {} is a replica of {}; point the source at that primary",
            table.name,
            db.server().name,
            upstream.name
        );
    }
    Ok((db, table.name, ddl))
}

/// Changes nothing.
pub async fn ddl_ahead(address: &Address, step: &PartitionsStep) -> Result<Vec<String>> {
    Ok(plan(address, step, "plan").await?.2)
}

pub async fn create_ahead(work: &Work, address: &Address, step: &PartitionsStep) -> Result<()> {
    let (mut db, table, ddl) = plan(address, step, &work.label).await?;
    if ddl.is_empty() {
        work.info(format!("{table} has its partitions already"));
    }
    for statement in &ddl {
        run_ddl(work, &mut db, &table, statement).await?;
    }
    Ok(())
}
