//! A partition that is detached from an archive keeps the archive's legal hold and minimum age.

use anyhow::Result;

use super::family::visible;
use super::{Shape, shapes_of};
use crate::archive::plan::asides_of;
use crate::db::{Db, Filter, Link, Slot, Table, TableName, Topic};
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

/// The archive, with those and its partitions that a further move has set aside, for a command that only reads.
pub async fn with_detached(db: &mut Db, archive: &Table) -> Result<Vec<Table>> {
    let mut tables = vec![archive.clone()];
    for name in [detached_from(db, archive).await?, set_aside_from(db, archive).await?].concat() {
        if tables.iter().all(|table| table.name != name) {
            tables.extend(visible(db, &name).await?);
        }
    }
    Ok(tables)
}

async fn set_aside_from(db: &mut Db, archive: &Table) -> Result<Vec<TableName>> {
    let Some(partitioner) = db.engine.partitioner() else { return Ok(Vec::new()) };
    Ok(if partitioner.declared(&archive.name).await?.is_some() { asides_of(db, archive).await? } else { Vec::new() })
}

/// Refuses an erasure or a restore that would pass over rows in a former partition. `family` has each table's link to an
/// earlier one, and `filter` picks the first's rows, where that is known before they are read.
pub async fn refuse_if_detached(
    db: &mut Db,
    family: &[(&Table, Option<&Link>)],
    filter: Option<&Filter>,
    other_remedy: &str,
) -> Result<()> {
    let dialect = db.engine.dialect();
    let list = |names: &[String]| Vec::from_iter(names.iter().map(|name| dialect.quote(name))).join(", ");
    for (archive, link) in family {
        if let Some(aside) = set_aside_from(db, archive).await?.first() {
            refuse!("a run has set rows of {} aside in {aside}; run that again first, which finishes it", archive.name);
        }
        for name in detached_from(db, archive).await? {
            let (from, wanted) = match (link, filter) {
                (None, None) => continue,
                (None, Some(filter)) => {
                    (format!("{} AS {}", dialect.table(&name), dialect.quote(&archive.name.table)), filter.sql.clone())
                }
                (Some(Link { parent, columns, parent_columns }), _) => {
                    let wanted = filter.filter(|_| *parent == 0).map_or("1 = 1", |filter| &filter.sql);
                    let pointed_at = format!("SELECT {} FROM {}", list(columns), dialect.table(&name));
                    let wanted = format!("({wanted}) AND ({}) IN ({pointed_at})", list(parent_columns));
                    (dialect.table(&family[*parent].0.name), wanted)
                }
            };
            if db.has_over(&from, &wanted, 0).await? {
                refuse!(
                    "{name} was detached from {}, and has rows that match; attach it again, or {other_remedy}",
                    archive.name
                );
            }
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
