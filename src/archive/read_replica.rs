//! The replica that rows are found and read on. What it says is only a proposal: the primary confirms each key before
//! the copy, and each value under lock.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::ledger::Ledger;
use super::plan::prepare_for_filter;
use super::probe::Probe;
use crate::db::{Db, DbResult, Index, Lag, Layout, Server, Table};
use crate::model::text::duration;

const RETRY_AFTER: Duration = Duration::from_millis(500);

/// How the replica's tables fall short of the primary's, in the columns or in an index that the reads name.
pub async fn mismatch(replica: &mut Db, layouts: &[Layout], walked: Option<&Index>) -> DbResult<Option<String>> {
    for (place, layout) in layouts.iter().enumerate() {
        let (ours, name) = (&layout.table, layout.name());
        let Some(theirs) = replica.engine.describe(name).await? else {
            return Ok(Some(format!("lacks {name}, or this account may not see it there")));
        };
        let shape =
            |table: &Table, column: &str| table.column(column).map(|column| (column.kind, column.charset.clone()));
        if let Some(column) =
            ours.columns.iter().find(|column| shape(ours, &column.name) != shape(&theirs, &column.name))
        {
            return Ok(Some(format!("does not have the column {} of {name} as the source has it", column.name)));
        }
        let by_parent = layout.link.as_ref().and_then(|link| ours.index_starting_with(&link.columns));
        let mut used = [layout.index.as_ref(), by_parent, walked.filter(|_| place == 0)].into_iter().flatten();
        if let Some(index) = used.find(|index| !theirs.indexes.contains(index)) {
            return Ok(Some(format!("lacks the index {index} of {name}")));
        }
    }
    Ok(None)
}

pub struct ReadReplica {
    probe: Probe,
    primary: Server,
    walked: Index,
    refused: Option<(Instant, String)>,
}

impl ReadReplica {
    pub fn new(probe: Probe, primary: &Server, walked: &Index) -> Self {
        Self { probe, primary: primary.clone(), walked: walked.clone(), refused: None }
    }

    async fn open(&mut self, ledger: &Ledger, layouts: &[Layout]) -> Result<Option<String>> {
        let db = self.probe.db().await?;
        // The run's bounds are the primary's, so the replica must have what the primary had when the run began.
        if let Some(Lag::Seconds(seconds)) =
            db.engine.lag().await.ok().filter(|_| ledger.limits().lag_in_force().is_some())
            && seconds > ledger.started.elapsed().as_secs()
        {
            return Ok(Some(format!("is {} behind the start of the run", duration(Duration::from_secs(seconds)))));
        }
        if let Some(mismatch) = mismatch(db, layouts, Some(&self.walked)).await? {
            return Ok(Some(mismatch));
        }
        prepare_for_filter(db, &self.primary, &layouts[0].table, &ledger.request).await?;
        Ok(None)
    }

    /// Connects if need be, or says why the replica cannot be read now.
    pub async fn obstacle(&mut self, ledger: &Ledger, layouts: &[Layout]) -> Option<String> {
        if let Some((_, reason)) = self.refused.as_ref().filter(|(at, _)| at.elapsed() < RETRY_AFTER) {
            return Some(reason.clone());
        }
        if self.probe.is_open() {
            return None;
        }
        let cause =
            self.open(ledger, layouts).await.unwrap_or_else(|error| Some(format!("cannot be read: {error:#}")))?;
        self.probe.close();
        let reason = format!("the replica {} {cause}", self.probe.address.endpoint());
        Some(self.refused.insert((Instant::now(), reason)).1.clone())
    }

    /// The connection that [`ReadReplica::obstacle`] has readied.
    pub fn db(&mut self) -> Option<&mut Db> {
        self.probe.current()
    }
}
