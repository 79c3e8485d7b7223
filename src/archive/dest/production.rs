//! Production as the side that takes the rows, in a restore from any archive.

use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Verified, copy, exemptions, spares};
use crate::archive::{End, Family};
use crate::db::{CopyNote, Key};

pub struct Production(pub Arc<Mutex<End>>);

#[async_trait]
impl Receiver for Production {
    async fn copy(&self, moving: &Moving, families: Vec<Family>) -> Result<Verified> {
        let mut production = self.0.lock().await;
        production.db.engine.enforce_foreign_keys().await?;
        let verified = copy::copy(moving, &mut production, families).await?;
        // Before the archive gives the rows up, so that no crash leaves a restored row without its exemption.
        let families = Vec::from_iter(verified.copies().iter().map(|copy| &copy.family));
        exemptions::record(moving, &mut production, &families).await?;
        Ok(verified)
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
        if is_idle { Ok(self.0.lock().await.db.ping().await?) } else { Ok(()) }
    }
}
