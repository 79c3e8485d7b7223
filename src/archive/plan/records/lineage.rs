//! Every name that an archive's rows have gone by, since a minimum age on any of them covers the rows.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Shape, source_notes, with_former_ancestors};
use crate::db::{Db, Slot, Table, TableName, Topic};

#[derive(Default)]
pub struct Lineage {
    /// Of their sources, on every shard and through earlier archives.
    pub own: BTreeSet<TableName>,
    /// Of the tables that they left with as children.
    pub parents: BTreeSet<TableName>,
}

/// Empty unless the table is an archive, or is or was a partition of one.
pub async fn lineage(db: &mut Db, table: &Table) -> Result<Lineage> {
    let mut lineage = Lineage::default();
    add_notes(db, table, &mut lineage).await?;
    for name in &with_former_ancestors(db, table).await?.ancestors {
        add_notes(db, &Table { name: name.clone(), ..Table::default() }, &mut lineage).await?;
    }
    Ok(lineage)
}

async fn add_notes(db: &mut Db, table: &Table, lineage: &mut Lineage) -> Result<()> {
    lineage.own.extend(table.made_for().and_then(|source| TableName::parse(source, None)));
    if !db.has_notes_beside(&table.name).await? {
        return Ok(());
    }
    let mut shapes: Vec<Shape> = db.notes_of_all_shards(&Slot::of(&table.name, None).on(Topic::Shape)).await?;
    if let Some(former) = table.first_name().filter(|_| shapes.is_empty()) {
        shapes = db.notes_of_all_shards(&Slot::of(&former, None).on(Topic::Shape)).await?;
    }
    for shape in shapes {
        lineage.own.extend(shape.kin);
        lineage.parents.extend(shape.parents_kin);
    }
    lineage.own.extend(source_notes(db, table).await?.into_iter().map(|note| note.table));
    Ok(())
}
