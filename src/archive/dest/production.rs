//! Production as the side that takes the rows, in a restore from any archive.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Verified, copy, spares};
use crate::archive::{End, Family, ranges};
use crate::db::{CopyNote, Key, Partitioning};

pub struct Production {
    end: Arc<Mutex<End>>,
    /// Once it has been looked at: the root table's partitions, if rows may find none.
    ranges: Mutex<Option<Option<Partitioning>>>,
}

impl Production {
    pub fn new(end: Arc<Mutex<End>>) -> Self {
        Self { end, ranges: Mutex::default() }
    }

    async fn make_room(&self, moving: &Moving, End { db, layouts, .. }: &mut End, families: &[Family]) -> Result<()> {
        let mut known = self.ranges.lock().await;
        if known.is_none() {
            *known = Some(ranges::may_lack_room(db, &layouts[0].table).await?);
        }
        let Some(Some(partitioning)) = &mut *known else { return Ok(()) };
        let rows = Vec::from_iter(families.iter().map(|family| &family.parts[0].row));
        ranges::make_room(&moving.work, db, &layouts[0], partitioning, &rows).await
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
