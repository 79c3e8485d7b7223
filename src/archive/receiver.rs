//! Where a move's copies go.

use anyhow::Result;
use tokio::sync::Mutex;

use super::copier::{self, Verified};
use super::end::End;
use super::family::Family;
use super::files::Stager;
use super::ledger::Ledger;
use super::trial;

pub enum Receiver {
    /// A purge.
    Nothing,
    Table(Box<Mutex<End>>),
    Files(Box<Stager>),
}

impl Receiver {
    pub async fn copy(&self, ledger: &Ledger, families: Vec<Family>) -> Result<Verified> {
        match self {
            Self::Nothing => Ok(Verified::for_purge(families)),
            Self::Table(to) => copier::copy(ledger, &mut *to.lock().await, families).await,
            Self::Files(to) => copier::stage(ledger, to, families).await,
        }
    }

    /// Work that is due between batches. `is_idle` says that none has come for a while.
    pub async fn tend(&self, ledger: &Ledger, is_idle: bool) -> Result<()> {
        match self {
            Self::Table(to) if trial::is_check_due(ledger) => {
                let mut to = to.lock().await;
                trial::check(ledger, &mut to).await?;
                Ok(to.db.ping().await?)
            }
            Self::Table(to) if is_idle => Ok(to.lock().await.db.ping().await?),
            Self::Files(to) => to.publish_if_due(ledger).await,
            _ => Ok(()),
        }
    }

    /// Once every batch is settled. Returns a table's end, whose marker is still to be released.
    pub async fn close(self, ledger: &Ledger) -> Result<Option<Box<End>>> {
        match self {
            Self::Nothing => Ok(None),
            Self::Table(to) => {
                let mut to = to.into_inner();
                trial::sit_out(ledger, true).await;
                trial::check(ledger, &mut to).await?;
                Ok(Some(Box::new(to)))
            }
            Self::Files(to) => to.close(ledger).await.map(|()| None),
        }
    }
}
