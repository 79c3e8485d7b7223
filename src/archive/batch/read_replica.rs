//! The replica that rows are found and read on. What it says is only a proposal: the primary confirms each key before
//! the copy, and each value under lock.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::moving::Moving;
use crate::archive::plan::{mismatch, prepare_for_filter};
use crate::archive::throttle::Probe;
use crate::db::{Db, Index, Lag, Layout, Server, tables_of};
use crate::model::Wait;

const RETRY_AFTER: Duration = Duration::from_millis(500);

pub struct ReadReplica {
    probe: Probe,
    primary: Server,
    walked: Index,
    refused: Option<(Instant, Wait)>,
}

impl ReadReplica {
    pub fn new(probe: Probe, primary: &Server, walked: &Index) -> Self {
        Self { probe, primary: primary.clone(), walked: walked.clone(), refused: None }
    }

    async fn open(&mut self, moving: &Moving, layouts: &[Layout], replica: String) -> Result<Option<Wait>> {
        let db = self.probe.db().await?;
        // The run's bounds are the primary's, so the replica must have what the primary had when the run began.
        if moving.limits().lag_in_force().is_some()
            && let Ok(Lag::Seconds(seconds)) = db.engine.lag().await
            && seconds > moving.started.elapsed().as_secs()
        {
            return Ok(Some(Wait::BehindStart { replica, lag: Duration::from_secs(seconds) }));
        }
        if let Some(fault) = mismatch(db, layouts, Some(&self.walked)).await? {
            return Ok(Some(Wait::Unreadable { replica, fault }));
        }
        db.suit(&self.primary, tables_of(layouts)).await?;
        prepare_for_filter(db, &self.primary, &layouts[0].table, &moving.request).await?;
        Ok(None)
    }

    /// Connects if need be, or says why the replica cannot be read now.
    pub async fn obstacle(&mut self, moving: &Moving, layouts: &[Layout]) -> Option<Wait> {
        if let Some((_, reason)) = self.refused.as_ref().filter(|(at, _)| at.elapsed() < RETRY_AFTER) {
            return Some(reason.clone());
        }
        if self.probe.is_open() {
            return None;
        }
        let replica = self.probe.address.name();
        let opened = self.open(moving, layouts, replica.clone()).await;
        let wait = opened
            .unwrap_or_else(|error| Some(Wait::Unreadable { replica, fault: format!("cannot be read: {error:#}") }))?;
        self.probe.close();
        self.refused = Some((Instant::now(), wait.clone()));
        Some(wait)
    }

    /// The connection that [`ReadReplica::obstacle`] has readied.
    pub fn db(&mut self) -> Option<&mut Db> {
        self.probe.current()
    }
}
