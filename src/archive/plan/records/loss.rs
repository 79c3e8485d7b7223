//! Remembers that an archive table lost all its rows by other means than stowdeck's, once a run has filled it anew.

use anyhow::Result;

use super::noted_table;
use crate::archive::checksum::Checksum;
use crate::db::{Db, DbResult, Slot, Table, TableName, Topic};
use crate::model::Moment;

fn slot(name: &TableName, shard: Option<&str>) -> Slot {
    Slot::of(name, shard).on(Topic::Loss)
}

/// Whether its checksum speaks of rows, where it has none. `is_new` if it was created anew, or does not exist.
async fn has_lost_all(db: &mut Db, table: &Table, is_new: bool) -> DbResult<bool> {
    Ok(match Checksum::read(db, table).await? {
        Some(checksum) if checksum.is_kept() => checksum.sum.rows() > 0 && (is_new || !db.has_rows(table).await?),
        Some(_) => is_new,
        None => false,
    })
}

/// Inside a transaction, before the table gets rows. All of a family that are found so by one run get one `now`.
pub(super) async fn note_if_lost(db: &mut Db, table: &Table, is_new: bool, now: Moment) -> DbResult<()> {
    match has_lost_all(db, table, is_new).await? {
        true => db.put_note(&slot(&table.name, table.shard.as_deref()), &now).await,
        false => Ok(()),
    }
}

/// When a run last found it so, for any shard.
pub async fn noted_loss(db: &mut Db, name: &TableName) -> DbResult<Option<Moment>> {
    if !db.has_notes_beside(name).await? {
        return Ok(None);
    }
    Ok(db.notes_of_all_shards(&slot(name, None)).await?.into_iter().max())
}

/// Whether rows of `parent` may have had children in `child` that it has lost.
pub(super) async fn has_lost_children(
    db: &mut Db,
    [parent, child]: [&TableName; 2],
    shard: Option<&str>,
) -> Result<bool> {
    let stored = noted_table(db, child).await?;
    let is_gone = stored.is_none();
    let table = Table {
        shard: shard.map(str::to_owned),
        ..stored.unwrap_or(Table { name: child.clone(), ..Table::default() })
    };
    if has_lost_all(db, &table, is_gone).await? {
        return Ok(true);
    }
    let lost: Option<Moment> = db.note(&slot(child, shard)).await?;
    Ok(lost.is_some() && lost > db.note(&slot(parent, shard)).await?)
}
