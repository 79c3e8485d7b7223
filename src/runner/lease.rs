//! Keeps a run's place in a shared store: its lease, and its files.

use std::time::Duration;

use anyhow::Result;

use crate::model::moment::since_boot;
use crate::store::{Claim, Conclusion, Store, lease, until_free};

const SEND_EVERY: Duration = Duration::from_secs(1);

pub struct Lease {
    store: Store,
    claim: Claim,
    /// When the claim was asked for, after the host's boot.
    asked: Duration,
}

/// A lease is trusted from when it was asked for, and a little less long than the store keeps it.
fn trusted_until(asked: Duration) -> Duration {
    let (length, between_renewals) = lease();
    asked + length - between_renewals
}

impl Lease {
    /// `None` when the run is not this host's to start.
    pub async fn take(store: &Store, run: i64, started: crate::model::Moment) -> Result<Option<Self>> {
        let asked = since_boot();
        Ok(store.claim(run, started).await?.map(|claim| Self { store: store.clone(), claim, asked }))
    }

    pub fn first_end(&self) -> Duration {
        trusted_until(self.asked)
    }

    /// Its new end, or `None` once the run has been given up.
    pub async fn renew(&self) -> Option<Duration> {
        let mut pause = lease().1;
        loop {
            tokio::time::sleep(pause).await;
            let asked = since_boot();
            match self.store.renew(&self.claim).await {
                Ok(false) => return None,
                // The call may have waited for the store.
                Ok(true) if since_boot() - asked < lease().1 => return Some(trusted_until(asked)),
                _ => pause = lease().1 / 10,
            }
        }
    }

    pub async fn keep_sending(&self) {
        loop {
            tokio::time::sleep(SEND_EVERY).await;
            let _ = self.store.send_files(self.claim.run).await;
        }
    }

    /// Leaves the result in the home, where the agent finds it should this process not outlast the store's absence.
    pub fn leave(&self, conclusion: Conclusion) -> Result<()> {
        let mut claim = self.claim.clone();
        claim.conclusion = Some(conclusion);
        self.store.home.note_claim(&claim)
    }

    /// Brings the run back if it was lost meanwhile, so that its last report is taken.
    pub async fn hand_in(&self) -> Result<()> {
        until_free(|| self.store.send_files(self.claim.run)).await?;
        until_free(|| self.store.send_unsent_files()).await?;
        until_free(|| self.store.renew(&self.claim)).await.map(drop)
    }
}
