//! Job definitions.

use anyhow::{Result, bail};
use serde::Serialize;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::{Store, audit, from_json, optional_moment, to_json};
use crate::model::{Job, Moment, Status};

#[derive(Debug, Clone, PartialEq)]
pub struct StoredJob {
    pub job: Job,
    /// Grows with every change, so that an editor can tell that another got there first.
    pub revision: i64,
    pub next_at: Option<Moment>,
    pub usual_ms: Option<u64>,
}

/// A job's line in a list.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct JobSummary {
    pub name: String,
    pub enabled: bool,
    pub schedule: String,
    pub tags: Vec<String>,
    pub summary: String,
    pub next_at: Option<Moment>,
    pub usual_ms: Option<u64>,
    /// Oldest first.
    pub recent: Vec<Status>,
}

pub struct SaveJob {
    pub job: Job,
    /// The revision that this replaces, or `None` for a new job.
    pub replaces: Option<i64>,
    pub action: &'static str,
    pub detail: String,
}

pub(super) fn stored_job(row: &SqliteRow) -> Result<StoredJob> {
    Ok(StoredJob {
        job: from_json(row, "body")?,
        revision: row.try_get("revision")?,
        next_at: optional_moment(row, "next_at")?,
        usual_ms: row.try_get("usual_ms")?,
    })
}

fn summary(row: &SqliteRow) -> Result<JobSummary> {
    Ok(JobSummary {
        name: row.try_get("name")?,
        enabled: row.try_get("enabled")?,
        schedule: row.try_get("schedule")?,
        tags: from_json(row, "tags")?,
        summary: row.try_get("summary")?,
        next_at: optional_moment(row, "next_at")?,
        usual_ms: row.try_get("usual_ms")?,
        recent: row.try_get::<&str, _>("recent")?.split(' ').filter_map(Status::named).collect(),
    })
}

impl Store {
    pub async fn job(&self, name: &str) -> Result<Option<StoredJob>> {
        let row = sqlx::query("SELECT * FROM jobs WHERE name = ?").bind(name).fetch_optional(&self.pool).await?;
        row.as_ref().map(stored_job).transpose()
    }

    pub async fn jobs(&self) -> Result<Vec<StoredJob>> {
        sqlx::query("SELECT * FROM jobs ORDER BY name").fetch_all(&self.pool).await?.iter().map(stored_job).collect()
    }

    /// The jobs that will fire, without their steps, which are most of a job's memory.
    pub async fn timetable(&self) -> Result<Vec<StoredJob>> {
        let rows = sqlx::query("SELECT body, revision, next_at, usual_ms FROM jobs WHERE enabled ORDER BY name");
        let without_steps = |row: &SqliteRow| {
            let stored = stored_job(row)?;
            Ok(StoredJob { job: Job { steps: Vec::new(), ..stored.job }, ..stored })
        };
        rows.fetch_all(&self.pool).await?.iter().map(without_steps).collect()
    }

    pub async fn job_summaries(&self) -> Result<Vec<JobSummary>> {
        let query = "SELECT name, enabled, schedule, tags, summary, next_at, usual_ms, recent FROM jobs ORDER BY name";
        sqlx::query(query).fetch_all(&self.pool).await?.iter().map(summary).collect()
    }

    pub async fn upcoming_jobs(&self, limit: u32) -> Result<Vec<JobSummary>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE next_at IS NOT NULL ORDER BY next_at LIMIT ?").bind(limit);
        query.fetch_all(&self.pool).await?.iter().map(summary).collect()
    }

    pub async fn job_count(&self) -> Result<u64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM jobs").fetch_one(&self.pool).await?)
    }

    pub async fn reboot_jobs(&self) -> Result<Vec<StoredJob>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE enabled AND schedule = '@reboot'");
        query.fetch_all(&self.pool).await?.iter().map(stored_job).collect()
    }

    /// Saves all of them or none.
    pub async fn save_jobs(&self, saves: &[SaveJob]) -> Result<()> {
        let mut transaction = self.write().await?;
        for SaveJob { job, replaces, action, detail } in saves {
            let query = sqlx::query("SELECT * FROM jobs WHERE name = ?").bind(&job.name);
            let found = query.fetch_optional(&mut *transaction).await?;
            let old = found.as_ref().map(stored_job).transpose()?;
            match (&old, replaces) {
                (Some(_), None) => bail!("a job named {:?} exists already", job.name),
                (None, Some(_)) => bail!("someone deleted the job {:?} meanwhile", job.name),
                (Some(old), Some(revision)) if old.revision != *revision => {
                    bail!("someone changed the job {:?} meanwhile", job.name)
                }
                _ => {}
            }
            // An edit that leaves the timing alone must not swallow a time that is due.
            let same_timing = |old: &&StoredJob| {
                (&old.job.schedule, &old.job.zone, old.job.enabled) == (&job.schedule, &job.zone, job.enabled)
            };
            let next_at =
                old.as_ref().filter(same_timing).map_or_else(|| job.next_fire(Moment::now()), |old| old.next_at);
            sqlx::query(
                "INSERT INTO jobs (name, revision, next_at, enabled, schedule, tags, summary, body) VALUES (?1, 1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT DO UPDATE SET revision = revision + 1, next_at = ?2, enabled = ?3, schedule = ?4, tags = ?5, summary = ?6, body = ?7",
            )
            .bind(&job.name)
            .bind(next_at.map(|at| at.0))
            .bind(job.enabled)
            .bind(job.schedule.to_string())
            .bind(to_json(&job.tags)?)
            .bind(job.summary())
            .bind(to_json(job)?)
            .execute(&mut *transaction)
            .await?;
            audit::record(&mut *transaction, action, &job.name, detail).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Its runs stay in the history.
    pub async fn remove_job(&self, name: &str) -> Result<()> {
        let mut transaction = self.write().await?;
        sqlx::query("DELETE FROM jobs WHERE name = ?").bind(name).execute(&mut *transaction).await?;
        audit::record(&mut *transaction, "delete job", name, "").await?;
        Ok(transaction.commit().await?)
    }
}
