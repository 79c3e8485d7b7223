//! A run's lease in a shared store. Its claim is also noted in the home, so that the run can be recorded again if the
//! store loses it, and its result can wait there.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::home::numbered_in;
use super::membership::lease_ms;
use super::{Ending, Home, Store, Target, if_present, is_locked, sql, until_free};
use crate::model::{Moment, Progress, Status, StepResult};

const FOLDER: &str = "claims";
/// Longer than a standby that is worth promoting lags.
const NOTES_KEPT: Duration = Duration::from_secs(3600);

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Conclusion {
    pub ending: Ending,
    pub steps: Vec<StepResult>,
    pub progress: Progress,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub run: i64,
    token: String,
    job: Option<String>,
    title: String,
    origin: String,
    scheduled_for: Option<Moment>,
    started_at: Moment,
    pid: u32,
    definition: String,
    pub conclusion: Option<Conclusion>,
}

impl Home {
    pub fn claim(&self, run: i64) -> Result<Option<Claim>> {
        self.note(&format!("{FOLDER}/{run}"))
    }

    pub(super) fn forget_claim(&self, run: i64) -> Result<()> {
        Ok(if_present(std::fs::remove_file(self.root.join(format!("{FOLDER}/{run}")))).map(drop)?)
    }

    pub fn note_claim(&self, claim: &Claim) -> Result<()> {
        self.folder(FOLDER)?;
        self.save_note(&format!("{FOLDER}/{}", claim.run), claim)
    }
}

impl Store {
    /// Starts a run that this host has been given. `None` when it has been killed or taken back, or has begun here before.
    pub async fn claim(&self, run: i64, started_at: Moment) -> Result<Option<Claim>> {
        if self.home.claim(run)?.is_some() {
            return Ok(None);
        }
        let (token, pid) = (format!("{:032x}", fastrand::u128(..)), std::process::id());
        // The token makes it safe to ask again when no answer came.
        let update = "UPDATE runs SET status = 'running', started_at = ?1, pid = ?2, reason = NULL, claim = ?3, home_id = ?4,
                lease_until = now_ms() + ?5
             WHERE id = ?6 AND host = ?7 AND (status = 'queued' AND admitted = 1 OR claim = ?3 AND ended_at IS NULL) RETURNING *";
        let take = || {
            let update = sql(update).bind(started_at).bind(pid).bind(&token).bind(&*self.id);
            update.bind(lease_ms()).bind(run).bind(self.host()).row(&*self.writers)
        };
        let Some(row) = until_free(take).await? else { return Ok(None) };
        let [title, origin, definition] = ["title", "origin", "definition"].map(|name| row.text(name).to_owned());
        let (job, scheduled_for) = (row.get("job")?, row.get("scheduled_for")?);
        let claim =
            Claim { run, token, job, title, origin, scheduled_for, started_at, pid, definition, conclusion: None };
        self.home.note_claim(&claim)?;
        self.home.run(run).mark_unsent()?;
        Ok(Some(claim))
    }

    /// Says whether the store had lost the run, or its start.
    async fn record_again(&self, on: &dyn Target, claim: &Claim) -> Result<bool> {
        // Its time stays with a run that has fired for it since.
        let record = sql(
            "INSERT INTO runs (id, job, title, origin, status, scheduled_for, queued_at, started_at, pid, definition, claim, host,
                home_id, admitted, pulled, lease_until)
             VALUES (?1, ?2, ?3, ?4, 'running',
                (SELECT CAST(?5 AS bigint) WHERE NOT EXISTS (SELECT FROM runs WHERE job = ?2 AND scheduled_for = ?5)),
                ?6, ?6, ?7, ?8, ?9, ?10, ?11, 1, 1, now_ms() + ?12)
             ON CONFLICT (id) DO UPDATE SET status = 'running', reason = NULL, started_at = ?6, pid = ?7, claim = ?9, host = ?10,
                home_id = ?11, admitted = 1, pulled = 1, lease_until = excluded.lease_until WHERE runs.status = 'queued'",
        );
        let Claim { run, token, job, title, origin, scheduled_for, started_at, pid, definition, .. } = claim.clone();
        let record = record.bind(run).bind(job).bind(title).bind(origin).bind(scheduled_for).bind(started_at).bind(pid);
        let was_lost =
            record.bind(definition).bind(token).bind(self.host()).bind(&*self.id).bind(lease_ms()).changes(on).await?;
        if was_lost {
            // A store that was set back without a new history has not skipped this number.
            let skip =
                "SELECT max(nextval('runs_id_seq')) FROM generate_series(nextval('runs_id_seq'), CAST(? AS bigint))";
            sql(skip).bind(run).rows(on).await?;
            self.home.run(run).mark_unsent()?;
        }
        Ok(was_lost)
    }

    /// Renews a lease, and brings back a run that was lost for want of it. False once the run has been given up.
    pub async fn renew(&self, claim: &Claim) -> Result<bool> {
        let with_claim = |text: &'static str| sql(text).bind(lease_ms()).bind(claim.run).bind(&claim.token);
        let renewal =
            || with_claim("UPDATE runs SET lease_until = now_ms() + ? WHERE id = ? AND claim = ? AND ended_at IS NULL");
        if renewal().changes(&*self.writers).await? {
            return Ok(true);
        }
        let transaction = self.write().await?;
        self.record_again(&*transaction, claim).await?;
        let revival = with_claim(
            "UPDATE runs SET lease_until = now_ms() + ?, status = 'running', ended_at = NULL, reason = NULL, unsettled = 0
             WHERE id = ? AND claim = ? AND unsettled = 1",
        );
        let is_held = revival.changes(&*transaction).await? || renewal().changes(&*transaction).await?;
        transaction.commit().await?;
        Ok(is_held)
    }

    /// Puts back this host's recent runs that the store has lost, and returns their number.
    pub async fn record_claims_again(&self) -> Result<u64> {
        let forgotten_before = self.clock().await?.horizon(self.settings().await?.keep_runs.0);
        let (transaction, mut lost) = (self.write().await?, 0);
        for (run, _) in numbered_in(&self.home.root.join(FOLDER)) {
            let Some(claim) = self.home.claim(run)? else { continue };
            // Retention on another host may have removed it.
            if claim.conclusion.is_none() || claim.started_at >= forgotten_before {
                lost += u64::from(self.record_again(&*transaction, &claim).await?);
            }
        }
        transaction.commit().await.map(|()| lost)
    }

    pub async fn forget_old_claims(&self) -> Result<()> {
        let live = self.slots().await?;
        for (run, path) in numbered_in(&self.home.root.join(FOLDER)) {
            let age = path.metadata().and_then(|facts| facts.modified()).ok().and_then(|time| time.elapsed().ok());
            let is_over = !is_locked(&self.home.run(run).lock_path()) && live.iter().all(|slot| slot.id != run);
            if age.is_some_and(|age| age > NOTES_KEPT) && is_over {
                self.home.forget_claim(run)?;
            }
        }
        Ok(())
    }

    /// Says whether the run had a lease that has run out. It is then lost.
    pub(super) async fn lose_if_lapsed(&self, on: &dyn Target, run: i64) -> Result<bool> {
        let lapsed = sql("SELECT host FROM runs WHERE id = ? AND lease_until < now_ms() FOR UPDATE").bind(run);
        let Some(host): Option<Option<String>> = lapsed.value(on).await? else { return Ok(false) };
        let reason = format!(
            "its host {} went silent; `stowdeck hosts` shows whether its job still waits for it",
            host.context("the store has a lease with no host")?
        );
        self.finish_on(
            on,
            run,
            &[Status::Running, Status::Paused],
            &Ending { status: Status::Lost, reason: Some(reason) },
        )
        .await
    }

    /// Marks a run whose lease has run out as lost. Its job counts as running until the run is settled.
    pub async fn lose(&self, run: i64) -> Result<bool> {
        let transaction = self.write_as_scheduler().await?;
        let is_lost = self.lose_if_lapsed(&*transaction, run).await?;
        if is_lost {
            sql("UPDATE runs SET unsettled = 1 WHERE id = ?").bind(run).run(&*transaction).await?;
        }
        transaction.commit().await.map(|()| is_lost)
    }

    /// Records that a lost run has no process any more. False when it was not waiting for that.
    pub async fn settle(&self, run: i64) -> Result<bool> {
        sql("UPDATE runs SET unsettled = 0 WHERE id = ? AND unsettled = 1").bind(run).changes(&*self.writers).await
    }
}
