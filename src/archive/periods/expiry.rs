//! Dropping the tables of periods that are past an age.

use anyhow::{Result, bail};
use jiff::civil::Date;
use serde::Serialize;

use crate::archive::custody::is_over;
use crate::db::{Db, Marker, Table, TableName};
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ExpiringTable {
    pub table: String,
    /// The first day after its period.
    pub ends: Date,
    /// By the server's statistics.
    pub rows: u64,
    #[serde(skip)]
    name: TableName,
}

/// A move may have verified its copies there, and be about to delete the rows.
async fn refuse_if_in_use(store: &Store, db: &mut Db, name: &TableName) -> Result<()> {
    if db.engine.describe(&Marker::table_beside(name)).await?.is_none() {
        return Ok(());
    }
    if let Some(other) = db.markers_on(name).await?.into_iter().find(|marker| !is_over(store, marker)) {
        bail!(
            "refused: run {} of {} is using {name}, or was interrupted there. Wait for it, or run it again so that it recovers",
            other.run,
            other.home
        );
    }
    Ok(())
}

/// The tables of `base` whose whole period is before `day`.
pub async fn preview_table_expiry(db: &mut Db, base: &TableName, day: Date) -> Result<Vec<ExpiringTable>> {
    let tables = db.period_tables(base).await?;
    if tables.is_empty() {
        bail!("{} has no table of a month or year for {base}", db.server().endpoint);
    }
    let expiring = tables.into_iter().filter(|(period, _)| period.end() <= day).map(|(period, table)| ExpiringTable {
        table: table.name.to_string(),
        ends: period.end(),
        rows: table.estimated_rows,
        name: table.name,
    });
    Ok(expiring.collect())
}

/// Drops exactly the tables of a preview. The view lets go of them first.
pub async fn expire_tables(store: &Store, db: &mut Db, base: &TableName, seen: &[ExpiringTable]) -> Result<()> {
    for expiring in seen {
        refuse_if_in_use(store, db, &expiring.name).await?;
    }
    let tables = db.period_tables(base).await?;
    let (going, kept): (Vec<&Table>, Vec<&Table>) = tables
        .iter()
        .map(|(_, table)| table)
        .partition(|table| seen.iter().any(|expiring| expiring.name == table.name));
    db.point_view(base, &kept).await?;
    for table in going {
        store.audit("expire table", &table.name.to_string(), &db.server().endpoint).await?;
        db.drop_table(&table.name).await?;
    }
    Ok(())
}
