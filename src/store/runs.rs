//! A run's life once it exists: start, report, control, finish.

use anyhow::Result;
use clap::ValueEnum;
use sqlx::sqlite::SqliteRow;
use sqlx::{Row, SqliteConnection};

use super::{Store, from_json, optional_moment, to_json};
use crate::model::{Job, Limits, Moment, Progress, Requests, Run, Status, StepResult, Trigger};

const RECENT_RESULTS: u32 = 20;
const RUNS_BEHIND_USUAL: u32 = 9;
const DISK_BLOCK: u64 = 4096;

pub struct Ending {
    pub status: Status,
    pub reason: Option<String>,
}

fn requests(row: &SqliteRow) -> Result<Requests> {
    Ok(Requests { kill: row.try_get("killed_by")?, pause: row.try_get("pause")?, limits: from_json(row, "limits")? })
}

pub(super) fn run(row: &SqliteRow) -> Result<Run> {
    Ok(Run {
        id: row.try_get("id")?,
        job: row.try_get("job")?,
        title: row.try_get("title")?,
        status: Status::named(row.try_get("status")?).unwrap_or(Status::Failed),
        trigger: Trigger::from_str(row.try_get("origin")?, false).unwrap_or_default(),
        scheduled_for: optional_moment(row, "scheduled_for")?,
        queued_at: Moment(row.try_get("queued_at")?),
        started_at: optional_moment(row, "started_at")?,
        ended_at: optional_moment(row, "ended_at")?,
        rows_moved: row.try_get("rows_moved")?,
        rows_left: row.try_get("rows_left")?,
        reason: row.try_get("reason")?,
        usual_ms: row.try_get("usual_ms")?,
        pid: row.try_get("pid")?,
        steps: from_json(row, "steps")?,
        progress: from_json(row, "progress")?,
        requests: requests(row)?,
    })
}

/// Brings a job's strip of results and its usual duration up to date.
async fn refresh_job(on: &mut SqliteConnection, job: &str) -> Result<()> {
    let query = "SELECT status, ended_at - started_at - 1000 * coalesce(progress ->> 'paused_seconds', 0)
                 FROM runs INDEXED BY runs_of_job
                 WHERE job = ? AND ended_at IS NOT NULL AND status <> 'skipped' ORDER BY id DESC LIMIT ?";
    let latest: Vec<(String, Option<i64>)> =
        sqlx::query_as(query).bind(job).bind(RECENT_RESULTS).fetch_all(&mut *on).await?;
    let successes = latest.iter().filter(|(status, _)| status == "succeeded").filter_map(|(_, took)| *took);
    let mut durations: Vec<i64> = successes.take(RUNS_BEHIND_USUAL as usize).collect();
    durations.sort_unstable();
    let recent: Vec<&str> = latest.iter().rev().map(|(status, _)| status.as_str()).collect();
    let update = sqlx::query("UPDATE jobs SET recent = ?, usual_ms = coalesce(?, usual_ms) WHERE name = ?");
    let median = durations.get(durations.len() / 2).map(|took| *took.max(&0));
    update.bind(recent.join(" ")).bind(median).bind(job).execute(on).await?;
    Ok(())
}

fn total(steps: &[StepResult], of: fn(&StepResult) -> Option<u64>) -> Option<i64> {
    steps.iter().filter_map(of).reduce(|a, b| a + b).map(|sum| sum as i64)
}

impl Store {
    pub async fn run(&self, id: i64) -> Result<Option<Run>> {
        let row = sqlx::query("SELECT * FROM runs WHERE id = ?").bind(id).fetch_optional(&self.pool).await?;
        row.as_ref().map(run).transpose()
    }

    /// The job as it was when the run was queued.
    pub async fn definition(&self, id: i64) -> Result<Option<Job>> {
        let row = sqlx::query("SELECT definition FROM runs WHERE id = ?").bind(id).fetch_optional(&self.pool).await?;
        row.map(|row| from_json(&row, "definition")).transpose()
    }

    /// False when the run was killed in the queue, or another process has it.
    pub async fn start_run(&self, id: i64, at: Moment) -> Result<bool> {
        let update = sqlx::query(
            "UPDATE runs SET status = 'running', started_at = ?, pid = ?, admitted = 1, reason = NULL WHERE id = ? AND status = 'queued'",
        );
        Ok(update.bind(at.0).bind(std::process::id()).bind(id).execute(&self.writers).await?.rows_affected() == 1)
    }

    pub async fn report(&self, id: i64, status: Status, steps: &[StepResult], progress: &Progress) -> Result<()> {
        sqlx::query(
            "UPDATE runs SET status = ?, steps = ?, progress = ?, rows_moved = coalesce(?, rows_moved), rows_left = coalesce(?, rows_left)
             WHERE id = ? AND ended_at IS NULL",
        )
        .bind(status.name())
        .bind(to_json(&steps)?)
        .bind(to_json(progress)?)
        .bind(total(steps, |step| step.rows_moved))
        .bind(total(steps, |step| step.rows_left))
        .bind(id)
        .execute(&self.writers)
        .await?;
        Ok(())
    }

    pub async fn requests(&self, id: i64) -> Result<Requests> {
        // In this order, a kill that is being admitted is not missed.
        let waiting_kill = self.waiting_kill(id);
        let query = sqlx::query("SELECT killed_by, pause, limits FROM runs WHERE id = ?").bind(id);
        let recorded = requests(&query.fetch_one(&self.pool).await?)?;
        Ok(Requests { kill: recorded.kill.or(waiting_kill), ..recorded })
    }

    pub async fn request_pause(&self, id: i64, pause: bool) -> Result<()> {
        sqlx::query("UPDATE runs SET pause = ? WHERE id = ?").bind(pause).bind(id).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn request_limits(&self, id: i64, limits: Limits) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET limits = ? WHERE id = ?").bind(to_json(&limits)?).bind(id);
        update.execute(&self.writers).await?;
        Ok(())
    }

    /// Ends a run, if its status is still one of `from`. Steps that were cut short take the run's status.
    pub async fn finish(&self, id: i64, from: &[Status], ending: &Ending) -> Result<bool> {
        let mut transaction = self.write().await?;
        let has_ended = self.finish_on(&mut transaction, id, from, ending).await?;
        transaction.commit().await?;
        Ok(has_ended)
    }

    pub(super) async fn finish_on(
        &self,
        on: &mut SqliteConnection,
        id: i64,
        from: &[Status],
        ending: &Ending,
    ) -> Result<bool> {
        // Most runs write a few lines, so what fills the disk is their blocks: the folder's and the log's.
        let files = self.home.run(id);
        let bytes = (files.bytes().next_multiple_of(DISK_BLOCK) + u64::from(files.folder.exists()) * DISK_BLOCK) as i64;
        let now = Moment::now();
        let row = sqlx::query("SELECT * FROM runs WHERE id = ?").bind(id).fetch_optional(&mut *on).await?;
        let Some(mut run) = row.as_ref().map(run).transpose()?.filter(|run| from.contains(&run.status)) else {
            return Ok(false);
        };
        for step in run.steps.iter_mut().filter(|step| step.status.is_live()) {
            step.status = if step.started_at.is_some() { ending.status } else { Status::Skipped };
            step.ended_at = step.started_at.map(|_| now);
        }
        let progress = Progress {
            rates: run.progress.rates,
            longest_lock_ms: run.progress.longest_lock_ms,
            step: run.progress.step,
            paused_seconds: run.progress.paused_seconds,
            shards: run.progress.shards,
            ..Progress::default()
        };
        sqlx::query(
            "UPDATE runs SET status = ?, reason = ?, ended_at = ?, bytes = ?, steps = ?, progress = ? WHERE id = ?",
        )
        .bind(ending.status.name())
        .bind(&ending.reason)
        .bind(now.0)
        .bind(bytes)
        .bind(to_json(&run.steps)?)
        .bind(to_json(&progress)?)
        .bind(id)
        .execute(&mut *on)
        .await?;
        if let Some(job) = &run.job {
            refresh_job(on, job).await?;
        }
        Ok(true)
    }

    /// Adds ended runs that never happened, for the demo.
    pub async fn add_sample_runs(&self, runs: &[Run]) -> Result<()> {
        let mut transaction = self.write().await?;
        for run in runs {
            sqlx::query(
                "INSERT INTO runs (job, title, origin, status, queued_at, started_at, ended_at, rows_moved, reason, reviewed)
                 VALUES (?1, ?1, 'sample', ?2, ?3, ?3, ?4, ?5, ?6, 1)",
            )
            .bind(&run.job)
            .bind(run.status.name())
            .bind(run.queued_at.0)
            .bind(run.ended_at.map(|at| at.0))
            .bind(run.rows_moved.map(|rows| rows as i64))
            .bind(&run.reason)
            .execute(&mut *transaction)
            .await?;
        }
        for job in runs.iter().filter_map(|run| run.job.as_deref()).collect::<std::collections::BTreeSet<_>>() {
            refresh_job(&mut transaction, job).await?;
        }
        Ok(transaction.commit().await?)
    }
}
