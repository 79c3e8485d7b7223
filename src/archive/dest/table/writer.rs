//! An archive's tables as the side that takes the rows.

use anyhow::{Result, bail};
use async_trait::async_trait;
use tokio::sync::Mutex;
use tokio::task::block_in_place;

use crate::archive::batch::{Deletion, Moving, Problem, Receiver, Verified, copy, spares};
use crate::archive::plan::Trial;
use crate::archive::{End, Family, gates, keeping_alive, keys_by_table};
use crate::db::{CopyNote, Key, TableName};
use crate::model::UnmovedReason;

pub struct TableWriter {
    end: Mutex<End>,
    names: Vec<TableName>,
}

fn with_trial<T>(moving: &Moving, change: impl FnOnce(&mut Trial) -> T) -> Option<T> {
    moving.state().trial.as_mut().map(change)
}

/// Sits out the wait after the trial batch, and says whether there was one.
async fn sit_out_trial(moving: &Moving, is_last: bool) -> bool {
    let Some(end) = with_trial(moving, |trial| trial.wait(is_last)).flatten() else { return false };
    tokio::time::sleep_until(end.into()).await;
    with_trial(moving, Trial::end_wait);
    true
}

impl TableWriter {
    pub fn new(end: End) -> Self {
        Self { names: end.layouts.iter().map(|layout| layout.name().clone()).collect(), end: Mutex::new(end) }
    }

    /// Fails if the archive has lost a row that was moved to it.
    async fn check_samples(&self, moving: &Moving) -> Result<()> {
        let End { db, layouts, .. } = &mut *self.end.lock().await;
        let Some(began) = with_trial(moving, Trial::begin_check) else { return Ok(()) };
        if let Some(loss) = began.loss(&moving.request, db, layouts).await? {
            bail!("stopped: {loss}");
        }
        with_trial(moving, |trial| trial.pass_check(&began)).unwrap_or(Ok(()))
    }
}

#[async_trait]
impl Receiver for TableWriter {
    async fn copy(&self, moving: &Moving, families: Vec<Family>) -> Result<Verified> {
        copy::copy(moving, &mut *self.end.lock().await, families).await
    }

    /// No row follows the trial batch until the dest is seen to have kept that.
    async fn before_delete(&self, moving: &Moving, from: &mut End, verified: &Verified) -> Result<()> {
        if verified.copies().is_empty() {
            return Ok(());
        }
        if sit_out_trial(moving, false).await {
            keeping_alive(&mut from.db, self.check_samples(moving)).await??;
        }
        if with_trial(moving, |trial| trial.saves_rows()) != Some(true) {
            return Ok(());
        }
        let mut tables: Vec<_> = from.layouts.iter().map(|layout| (layout, Vec::new())).collect();
        let parts = verified.copies().iter().flat_map(|copy| &copy.family.parts);
        parts.for_each(|part| tables[part.table].1.push(&part.row));
        let script = from.db.script_of(&tables)?;
        block_in_place(|| with_trial(moving, |trial| trial.save(moving.work.run, &script))).unwrap_or(Ok(()))
    }

    async fn after_delete(&self, moving: &Moving, from: &mut End, outcome: &Deletion<'_>) -> Result<Vec<Problem>> {
        with_trial(moving, |trial| trial.sample(&self.names, &outcome.moved)).transpose()?;
        if outcome.unmoved.is_empty() {
            return Ok(Vec::new());
        }
        // The spares that the batch relied on are spares again: what the application does to their rows must stand.
        let parts = outcome.unmoved.iter().flat_map(|copy| copy.spare_parts());
        let rows: Vec<(usize, &Key)> = parts.map(|part| (part.table, &part.key)).collect();
        if !rows.is_empty() {
            let noting = async { spares::note(moving, &mut *self.end.lock().await, rows, CopyNote::Spare).await };
            keeping_alive(&mut from.db, noting).await??;
        }
        let (mut withdrawn, mut vanished) = (Vec::new(), Vec::new());
        let written = outcome.unmoved.iter().flat_map(|copy| copy.written_parts());
        for (table, owned) in keys_by_table(from.layouts.len(), written).iter().enumerate() {
            // With no key, a row that was changed looks like one that was deleted, and no spare could be told from a row.
            if from.layouts[table].is_keyless() {
                let earlier =
                    outcome.unmoved.iter().flat_map(|copy| copy.earlier()).filter(|(part, _)| part.table == table);
                let earlier = earlier.map(|(part, count)| (&part.key, count)).collect();
                let counting = async { self.end.lock().await.surplus(table, owned, &earlier).await };
                withdrawn.push(keeping_alive(&mut from.db, counting).await??);
                continue;
            }
            let remaining = from.answered(table, owned).await?;
            let gone = owned.iter().filter(|key| !remaining.contains(*key));
            vanished.extend(gone.map(|key| Problem::vanished(table, key)));
            withdrawn.push(Vec::from_iter(remaining));
        }
        gates::pass("withdrawing").await;
        keeping_alive(&mut from.db, async { self.end.lock().await.withdraw(&withdrawn).await }).await??;
        Ok(vanished)
    }

    async fn remember(&self, moving: &Moving, from: &mut End, problems: &[Problem]) -> Result<()> {
        // The connection is busy with a later batch, and is not waited for without need.
        if !problems.iter().any(|problem| matches!(problem.reason, UnmovedReason::Vanished | UnmovedReason::InDoubt)) {
            return Ok(());
        }
        let noting = async { spares::note_reported(moving, &mut *self.end.lock().await, problems).await };
        keeping_alive(&mut from.db, noting).await?
    }

    async fn tend(&self, moving: &Moving, is_idle: bool) -> Result<()> {
        if with_trial(moving, |trial| trial.is_check_due()) == Some(true) {
            self.check_samples(moving).await?;
        }
        if is_idle { Ok(self.end.lock().await.db.ping().await?) } else { Ok(()) }
    }

    async fn close(&self, moving: &Moving) -> Result<()> {
        sit_out_trial(moving, true).await;
        self.check_samples(moving).await?;
        moving.release(&mut *self.end.lock().await).await
    }
}
