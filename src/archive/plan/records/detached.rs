//! A partition that is detached from an archive keeps the archive's legal hold and minimum age.

use anyhow::Result;

use super::family::visible;
use super::{Shape, shapes_of};
use crate::db::{Db, Filter, Slot, Table, TableName, Topic};
use crate::model::{Syntax, refuse};

/// The former partitions of `archive` that still have rows.
pub async fn detached_from(db: &mut Db, archive: &Table) -> Result<Vec<TableName>> {
    let mut detached = Vec::new();
    for name in shapes_of(db, &archive.name).await?.into_iter().flat_map(|shape| shape.partitions) {
        if !archive.covers(&name)
            && let Some(table) = visible(db, &name).await?
            && db.has_rows(&table).await?
        {
            detached.push(name);
        }
    }
    Ok(detached)
}

/// The archive and those, for a command that only reads.
pub async fn with_detached(db: &mut Db, archive: &Table) -> Result<Vec<Table>> {
    let mut tables = vec![archive.clone()];
    for name in detached_from(db, archive).await? {
        tables.extend(visible(db, &name).await?);
    }
    Ok(tables)
}

/// Refuses an erasure or a restore that would pass over matching rows in a former partition.
pub async fn refuse_if_detached(db: &mut Db, archive: &Table, filter: &Filter, other_remedy: &str) -> Result<()> {
    let dialect = db.engine.dialect();
    for name in detached_from(db, archive).await? {
        let from = format!("{} AS {}", dialect.table(&name), dialect.quote(&archive.name.table));
        if db.has_over(&from, &filter.sql, 0).await? {
            refuse!(
                "{name} was detached from {}, and has rows that match; attach it again, or {other_remedy}",
                archive.name
            );
        }
    }
    Ok(())
}

/// The table, with the archives beside it that it or a partition of it has left among its ancestors.
pub async fn with_former_ancestors(db: &mut Db, table: &Table) -> Result<Table> {
    let mut table = table.clone();
    if db.engine.dialect().syntax() != Syntax::Postgres || !db.has_notes_beside(&table.name).await? {
        return Ok(table);
    }
    for (rest, shape) in db.named_notes_under::<Shape>(&Slot::of_all(&table.name, Topic::Shape)).await? {
        let archive = table.name.beside(rest.split('/').next().unwrap_or_default());
        let names = [table.kin(), vec![table.name.clone()]].concat();
        if names.iter().any(|name| shape.partitions.contains(name)) && !names.contains(&archive) {
            table.ancestors.push(archive);
        }
    }
    Ok(table)
}
