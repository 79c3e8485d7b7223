//! Tells a source that was renamed from another table that has taken its name, where the server numbers its tables.

use anyhow::Result;

use super::SourceNote;
use super::family::visible;
use crate::db::{Column, Db, DbResult, Kind, Layout, Lock, Table};

/// From each end of the key. Rows may be huge.
const ROWS_COMPARED: usize = 5;

/// Whether `new` plainly did not take over the rows of `old` with its name, as the copy of an online schema change does.
async fn is_unrelated(db: &mut Db, new: &Table, old: &Table) -> DbResult<bool> {
    // A table that is being partitioned becomes a partition itself, or hands its rows over bit by bit.
    if old.ancestors.contains(&new.name) || old.partitions.is_empty() && !new.partitions.is_empty() {
        return Ok(false);
    }
    let is_alike = |ours: &Column, theirs: &Column| {
        ours.declared == theirs.declared || [ours.kind, theirs.kind] == [Kind::Integer; 2]
    };
    let mut columns = old.columns.clone();
    columns.retain(|column| new.column(&column.name).is_some_and(|own| is_alike(own, column)));
    let key = Vec::from_iter(old.key().iter().flat_map(|key| &key.parts).map(|part| part.column.clone()));
    let is_shared = |name: &String| columns.iter().any(|column| column.name == *name);
    if key.is_empty() || !key.iter().all(is_shared) || new.index_starting_with(&key).is_none() {
        return Ok(false);
    }
    let [before, after] = [old, new].map(|table| Layout::new(table, &columns, &key, None));
    let rows = [db.last_rows(&before, ROWS_COMPARED).await?, db.first_rows(&before, ROWS_COMPARED).await?].concat();
    for row in &rows {
        for (_, own) in db.fetch(&after, &[&before.key_of(row)], Lock::None, None).await? {
            // The application may have changed some values since.
            let changed = (0..columns.len()).filter(|ordinal| own.cell(*ordinal) != row.cell(*ordinal)).count();
            if 2 * changed <= columns.len() - key.len() {
                return Ok(false);
            }
        }
    }
    Ok(!rows.is_empty())
}

impl SourceNote {
    /// The note under its table's present name, if the name that it has is now that of `ours`, which is another table.
    pub async fn unless_displaced(&self, production: &mut Db, ours: &Self) -> Result<Self> {
        let is_same_catalog = self.server.id == ours.server.id || ours.server.ancestors.contains(&self.server.alias);
        let is_replaced = is_same_catalog && self.table == ours.table && self.table_id != ours.table_id;
        let Some(id) = self.table_id.filter(|_| is_replaced) else { return Ok(self.clone()) };
        let Some(name) = production.engine.table_with_id(id).await? else { return Ok(self.clone()) };
        let tables = visible(production, &ours.table).await?.zip(visible(production, &name).await?);
        let Some((new, old)) = tables else { return Ok(self.clone()) };
        match is_unrelated(production, &new, &old).await {
            Ok(true) => Ok(Self { table: name, ..self.clone() }),
            Err(error) if error.may_pass() => Err(error.into()),
            // The old table may be closed to this account.
            Ok(false) | Err(_) => Ok(self.clone()),
        }
    }
}
