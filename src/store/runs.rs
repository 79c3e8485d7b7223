//! A run's life once it exists: start, report, control, finish.

use anyhow::{Context, Result};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::following::wake_followers;
use super::{Row, Store, Target, sql, to_json};
use crate::model::{Job, Limits, Moment, Progress, Requests, Run, Status, StepResult, Trigger};

const RECENT_RESULTS: u32 = 20;
const RUNS_BEHIND_USUAL: usize = 9;
const DISK_BLOCK: u64 = 4096;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ending {
    pub status: Status,
    pub reason: Option<String>,
}

fn requests(row: &Row) -> Result<Requests> {
    Ok(Requests { kill: row.get("killed_by")?, pause: row.get("pause")?, limits: row.json("limits")? })
}

pub(super) fn run(row: &Row) -> Result<Run> {
    Ok(Run {
        id: row.get("id")?,
        job: row.get("job")?,
        title: row.get("title")?,
        status: Status::named(row.text("status")).unwrap_or(Status::Failed),
        trigger: Trigger::from_str(row.text("origin"), false).unwrap_or_default(),
        scheduled_for: row.get("scheduled_for")?,
        queued_at: row.get("queued_at")?,
        started_at: row.get("started_at")?,
        ended_at: row.get("ended_at")?,
        rows_moved: row.get("rows_moved")?,
        rows_left: row.get("rows_left")?,
        reason: row.get("reason")?,
        usual_ms: row.get("usual_ms")?,
        host: row.get("host")?,
        pid: row.get("pid")?,
        steps: row.json("steps")?,
        progress: row.json("progress")?,
        requests: requests(row)?,
    })
}

/// Brings a job's strip of results and its usual duration up to date.
async fn refresh_job(on: &dyn Target, job: &str) -> Result<()> {
    let query = "SELECT status, ended_at - started_at AS took, progress FROM runs INDEXED BY runs_of_job
                 WHERE job = ? AND ended_at IS NOT NULL AND status <> 'skipped' ORDER BY id DESC LIMIT ?";
    let latest = sql(query).bind(job).bind(RECENT_RESULTS).rows(on).await?;
    let worked = |row: &Row| {
        Some(row.get::<i64>("took").ok()? - 1000 * row.json::<Progress>("progress").ok()?.paused_seconds as i64)
    };
    let successes = latest.iter().filter(|row| row.text("status") == Status::Succeeded.name()).filter_map(worked);
    let mut durations: Vec<i64> = successes.take(RUNS_BEHIND_USUAL).collect();
    durations.sort_unstable();
    let recent: Vec<&str> = latest.iter().rev().map(|row| row.text("status")).collect();
    let update = sql("UPDATE jobs SET recent = ?, usual_ms = coalesce(?, usual_ms) WHERE name = ?");
    let median = durations.get(durations.len() / 2).map(|took| *took.max(&0));
    update.bind(recent.join(" ")).bind(median).bind(job).run(on).await
}

fn total(steps: &[StepResult], of: fn(&StepResult) -> Option<u64>) -> Option<u64> {
    steps.iter().filter_map(of).reduce(|a, b| a + b)
}

impl Store {
    pub async fn run(&self, id: i64) -> Result<Option<Run>> {
        sql("SELECT * FROM runs WHERE id = ?").bind(id).row(&*self.pool).await?.as_ref().map(run).transpose()
    }

    /// The job as it was when the run was queued, under the name that it has now.
    pub async fn definition(&self, id: i64) -> Result<Option<Job>> {
        let row = sql("SELECT job, definition FROM runs WHERE id = ?").bind(id).row(&*self.pool).await?;
        row.map(|row| Ok(Job { name: row.text("job").to_owned(), ..row.json("definition")? })).transpose()
    }

    /// The home and the number by which archive files know a run.
    pub async fn origin_of(&self, id: i64) -> Result<(String, i64)> {
        let row = sql("SELECT * FROM runs WHERE id = ?").bind(id).row(&*self.pool).await?;
        let row = row.with_context(|| format!("there is no run {id}"))?;
        let home: Option<String> = row.get("home_id")?;
        Ok((home.unwrap_or_else(|| self.id.to_string()), row.get::<Option<i64>>("former_id")?.unwrap_or(id)))
    }

    /// The present number of one of this home's runs from before it joined.
    pub async fn renumbered(&self, former: i64) -> Result<i64> {
        if !self.is_shared() {
            return Ok(former);
        }
        let query = sql("SELECT id FROM runs WHERE home_id = ? AND former_id = ?").bind(&*self.id).bind(former);
        Ok(query.value(&*self.pool).await?.unwrap_or(0))
    }

    /// In a home's own store. False when the run was killed in the queue, or another process has it.
    pub async fn start_run(&self, id: i64, at: Moment) -> Result<bool> {
        let update = "UPDATE runs SET status = 'running', started_at = ?, pid = ?, admitted = 1, reason = NULL WHERE id = ? AND status = 'queued'";
        sql(update).bind(at).bind(std::process::id()).bind(id).changes(&*self.writers).await
    }

    pub async fn report(&self, id: i64, status: Status, steps: &[StepResult], progress: &Progress) -> Result<()> {
        sql("UPDATE runs SET status = ?, steps = ?, progress = ?, rows_moved = coalesce(?, rows_moved), rows_left = coalesce(?, rows_left)
             WHERE id = ? AND ended_at IS NULL AND status <> 'queued'")
        .bind(status.name())
        .bind(to_json(&steps)?)
        .bind(to_json(progress)?)
        .bind(total(steps, |step| step.rows_moved))
        .bind(total(steps, |step| step.rows_left))
        .bind(id)
        .run(&*self.writers)
        .await
    }

    pub async fn requests(&self, id: i64) -> Result<Requests> {
        // In this order, a kill that is being admitted is not missed.
        let waiting_kill = self.waiting_kill(id);
        let row = sql("SELECT killed_by, pause, limits FROM runs WHERE id = ?").bind(id).row(&*self.pool).await?;
        let recorded = requests(&row.with_context(|| format!("there is no run {id}"))?)?;
        Ok(Requests { kill: recorded.kill.or(waiting_kill), ..recorded })
    }

    pub async fn request_pause(&self, id: i64, pause: bool) -> Result<()> {
        sql("UPDATE runs SET pause = ? WHERE id = ?").bind(pause).bind(id).run(&*self.writers).await
    }

    pub async fn request_limits(&self, id: i64, limits: Limits) -> Result<()> {
        sql("UPDATE runs SET limits = ? WHERE id = ?").bind(to_json(&limits)?).bind(id).run(&*self.writers).await
    }

    /// Ends a run, if its status is still one of `from`. Steps that were cut short take the run's status.
    pub async fn finish(&self, id: i64, from: &[Status], ending: &Ending) -> Result<bool> {
        let transaction = self.write().await?;
        let has_ended = self.finish_on(&*transaction, id, from, ending).await?;
        transaction.commit().await?;
        Ok(has_ended)
    }

    async fn bytes_of(&self, on: &dyn Target, id: i64) -> Result<u64> {
        let files = self.home.run(id);
        let mut bytes = files.bytes();
        if self.is_shared() {
            let sent = sql("SELECT coalesce(sum(length(body)), 0) FROM run_pieces WHERE run = ?").bind(id);
            bytes = bytes.max(sent.value(on).await?.unwrap_or(0));
        }
        // Most runs write a few lines, so what fills the disk is their blocks: the folder's and the log's.
        Ok(bytes.next_multiple_of(DISK_BLOCK) + u64::from(files.folder.exists()) * DISK_BLOCK)
    }

    pub(super) async fn finish_on(&self, on: &dyn Target, id: i64, from: &[Status], ending: &Ending) -> Result<bool> {
        let now = Moment::now();
        let row = sql("SELECT * FROM runs WHERE id = ? FOR UPDATE").bind(id).row(on).await?;
        let Some(mut run) = row.as_ref().map(run).transpose()?.filter(|run| from.contains(&run.status)) else {
            return Ok(false);
        };
        for step in run.steps.iter_mut().filter(|step| step.status.is_live()) {
            step.status = if step.started_at.is_some() { ending.status } else { Status::Skipped };
            step.ended_at = step.started_at.map(|_| now);
        }
        let progress = Progress {
            rates: run.progress.rates,
            locks_ms: run.progress.locks_ms,
            lags_seconds: run.progress.lags_seconds,
            longest_lock_ms: run.progress.longest_lock_ms,
            step: run.progress.step,
            paused_seconds: run.progress.paused_seconds,
            shards: run.progress.shards,
            blocker: run.progress.blocker.filter(|_| ending.status.is_failure()),
            ..Progress::default()
        };
        sql("UPDATE runs SET status = ?, reason = ?, ended_at = ?, bytes = ?, steps = ?, progress = ?, reviewed = 0 WHERE id = ?")
            .bind(ending.status.name())
            .bind(ending.reason.clone())
            .bind(now)
            .bind(self.bytes_of(on, id).await?)
            .bind(to_json(&run.steps)?)
            .bind(to_json(&progress)?)
            .bind(id)
            .run(on)
            .await?;
        if let Some(job) = &run.job {
            refresh_job(on, job).await?;
            wake_followers(on, job, now).await?;
        }
        Ok(true)
    }

    /// Adds ended runs that never happened, for the demo.
    pub async fn add_sample_runs(&self, runs: &[Run]) -> Result<()> {
        let transaction = self.write().await?;
        for run in runs {
            sql("INSERT INTO runs (job, title, origin, status, queued_at, started_at, ended_at, rows_moved, reason, reviewed)
                 VALUES (?1, ?1, 'sample', ?2, ?3, ?3, ?4, ?5, ?6, 1)")
            .bind(run.job.clone())
            .bind(run.status.name())
            .bind(run.queued_at)
            .bind(run.ended_at)
            .bind(run.rows_moved)
            .bind(run.reason.clone())
            .run(&*transaction)
            .await?;
        }
        for job in runs.iter().filter_map(|run| run.job.as_deref()).collect::<std::collections::BTreeSet<_>>() {
            refresh_job(&*transaction, job).await?;
        }
        transaction.commit().await
    }
}
