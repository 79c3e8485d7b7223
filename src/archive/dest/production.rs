//! Production as the side that takes the rows, in a restore from any archive.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Verified, copy, spares};
use crate::archive::{End, Family, ranges};
use crate::db::{CopyNote, Key, Partitioning, TableName};

pub struct Production {
    end: Arc<Mutex<End>>,
    /// For each table that has been looked at: its partitions, if rows may find none.
    ranges: Mutex<BTreeMap<TableName, Option<Partitioning>>>,
}

impl Production {
    pub fn new(end: Arc<Mutex<End>>) -> Self {
        Self { end, ranges: Mutex::default() }
    }

    async fn make_room(&self, moving: &Moving, End { db, layouts, .. }: &mut End, families: &[Family]) -> Result<()> {
        let mut known = self.ranges.lock().await;
        for (table, layout) in layouts.iter().enumerate() {
            if !known.contains_key(layout.name()) {
                known.insert(layout.name().clone(), ranges::may_lack_room(db, &layout.table).await?);
            }
            let Some(Some(partitioning)) = known.get_mut(layout.name()) else { continue };
            let parts = families.iter().flat_map(|family| &family.parts).filter(|part| part.table == table);
            ranges::make_room(&moving.work, db, layout, partitioning, &Vec::from_iter(parts.map(|part| &part.row)))
                .await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Receiver for Production {
    async fn copy(&self, moving: &Moving, families: Vec<Family>) -> Result<Verified> {
        let mut production = self.end.lock().await;
        production.db.engine.enforce_foreign_keys().await?;
        self.make_room(moving, &mut production, &families).await?;
        copy::copy(moving, &mut production, families).await
    }

    /// Nothing is withdrawn from production. The archive's rows become spares: what the application does must stand.
    async fn after_delete(&self, moving: &Moving, archive: &mut End, outcome: &Deletion<'_>) -> Result<Vec<Problem>> {
        let parts = outcome.unmoved.iter().flat_map(|copy| copy.written_parts().chain(copy.spare_parts()));
        let rows: Vec<(usize, &Key)> = parts.map(|part| (part.table, &part.key)).collect();
        // The same key may come again, for other rows.
        if archive.layouts[0].is_keyless() {
            outcome.moved.iter().for_each(|family| _ = moving.state().redone.remove(&(0, family.key().clone())));
        }
        moving.state().redone.extend(rows.iter().map(|(table, key)| (*table, (*key).clone())));
        spares::note(moving, archive, rows, CopyNote::Spare).await?;
        Ok(Vec::new())
    }

    async fn remember(&self, moving: &Moving, archive: &mut End, problems: &[Problem]) -> Result<()> {
        spares::note_reported(moving, archive, problems).await
    }

    async fn tend(&self, _: &Moving, is_idle: bool) -> Result<()> {
        if is_idle { Ok(self.end.lock().await.db.ping().await?) } else { Ok(()) }
    }
}
