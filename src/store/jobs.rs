//! Job definitions.

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;

use super::following::check_order;
use super::{Ending, Target};
use super::{Row, Store, audit, sql, to_json};
use crate::model::{ArchiveStep, Job, Moment, Status, Step};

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

fn dropped_key(body: &Value, kept: &Value) -> Option<String> {
    match body {
        Value::Object(fields) => fields
            .iter()
            .filter(|(_, value)| !value.is_null())
            .find_map(|(key, value)| kept.get(key).map_or_else(|| Some(key.clone()), |kept| dropped_key(value, kept))),
        Value::Array(items) => items.iter().enumerate().find_map(|(ordinal, item)| dropped_key(item, &kept[ordinal])),
        _ => None,
    }
}

/// A key that a later version has saved in a job, and that this one would pass over.
pub fn unknown_key(body: &str) -> Result<Option<String>> {
    let kept = serde_json::to_value(serde_json::from_str::<Job>(body)?)?;
    Ok(dropped_key(&serde_json::from_str(body)?, &kept))
}

pub(super) fn stored_job(row: &Row) -> Result<StoredJob> {
    Ok(StoredJob {
        job: row.json("body")?,
        revision: row.get("revision")?,
        next_at: row.get("next_at")?,
        usual_ms: row.get("usual_ms")?,
    })
}

fn summary(row: &Row) -> Result<JobSummary> {
    Ok(JobSummary {
        name: row.get("name")?,
        enabled: row.get("enabled")?,
        schedule: row.get("schedule")?,
        tags: row.json("tags")?,
        summary: row.get("summary")?,
        next_at: row.get("next_at")?,
        usual_ms: row.get("usual_ms")?,
        recent: row.text("recent").split(' ').filter_map(Status::named).collect(),
    })
}

impl Store {
    pub async fn job(&self, name: &str) -> Result<Option<StoredJob>> {
        sql("SELECT * FROM jobs WHERE name = ?").bind(name).row(&*self.pool).await?.as_ref().map(stored_job).transpose()
    }

    pub async fn jobs(&self) -> Result<Vec<StoredJob>> {
        sql("SELECT * FROM jobs ORDER BY name")
            .rows(&*self.pool)
            .await?
            .into_iter()
            .map(|row| stored_job(&row))
            .collect()
    }

    /// The jobs that will fire, without their steps, which are most of a job's memory.
    pub async fn timetable(&self) -> Result<Vec<StoredJob>> {
        let query = sql("SELECT body, revision, next_at, usual_ms FROM jobs WHERE enabled = 1 ORDER BY name");
        let without_steps = |row: Row| {
            let stored = stored_job(&row)?;
            Ok(StoredJob { job: Job { steps: Vec::new(), ..stored.job }, ..stored })
        };
        query.rows(&*self.pool).await?.into_iter().map(without_steps).collect()
    }

    pub async fn job_summaries(&self) -> Result<Vec<JobSummary>> {
        let query = "SELECT name, enabled, schedule, tags, summary, next_at, usual_ms, recent FROM jobs ORDER BY name";
        sql(query).rows(&*self.pool).await?.iter().map(summary).collect()
    }

    pub async fn upcoming_jobs(&self, limit: u32) -> Result<Vec<JobSummary>> {
        let query = sql("SELECT * FROM jobs WHERE next_at IS NOT NULL ORDER BY next_at LIMIT ?").bind(limit);
        query.rows(&*self.pool).await?.iter().map(summary).collect()
    }

    /// The enabled jobs whose latest result is one of `statuses`, which are no successes: an index has only the others.
    pub async fn jobs_that_last(&self, statuses: &[Status]) -> Result<Vec<JobSummary>> {
        let ends = Vec::from_iter(statuses.iter().map(|status| format!("recent LIKE '%{status}'"))).join(" OR ");
        let columns = "name, enabled, schedule, tags, summary, next_at, usual_ms, recent";
        let query = sql(format!(
            "SELECT {columns} FROM jobs WHERE recent NOT LIKE '%succeeded' AND enabled = 1 AND ({ends}) ORDER BY name"
        ));
        query.rows(&*self.pool).await?.iter().map(summary).collect()
    }

    pub async fn job_count(&self) -> Result<u64> {
        Ok(sql("SELECT count(*) FROM jobs").value(&*self.pool).await?.unwrap_or(0))
    }

    pub async fn reboot_jobs(&self) -> Result<Vec<StoredJob>> {
        let query = sql("SELECT * FROM jobs WHERE enabled = 1 AND schedule = '@reboot'");
        query.rows(&*self.pool).await?.iter().map(stored_job).collect()
    }

    /// Saves all of them or none.
    pub async fn save_jobs(&self, saves: &[SaveJob]) -> Result<()> {
        let transaction = self.write().await?;
        check_order(&*transaction, &Vec::from_iter(saves.iter().map(|save| &save.job))).await?;
        for SaveJob { job, replaces, action, detail } in saves {
            let found = sql("SELECT * FROM jobs WHERE name = ?").bind(&job.name).row(&*transaction).await?;
            if let Some(row) = found.as_ref().filter(|_| self.is_shared())
                && let Some(key) = unknown_key(row.text("body"))?
            {
                bail!(
                    "the job {:?} has the key {key}, which this version would drop; change it on a newer host",
                    job.name
                );
            }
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
                (old.job.timing(), &old.job.zone, old.job.enabled) == (job.timing(), &job.zone, job.enabled)
            };
            let next_at =
                old.as_ref().filter(same_timing).map_or_else(|| job.next_fire(Moment::now()), |old| old.next_at);
            sql("INSERT INTO jobs (name, revision, next_at, enabled, schedule, tags, summary, body) VALUES (?1, 1, ?2, ?3, ?4, ?5, ?6, ?7)
                 ON CONFLICT (name) DO UPDATE SET revision = jobs.revision + 1, next_at = excluded.next_at, enabled = ?3,
                    schedule = ?4, tags = ?5, summary = ?6, body = ?7")
            .bind(&job.name)
            .bind(next_at)
            .bind(job.enabled)
            .bind(job.timing())
            .bind(to_json(&job.tags)?)
            .bind(job.summary())
            .bind(to_json(job)?)
            .run(&*transaction)
            .await?;
            audit::record(&*transaction, action, &job.name, detail).await?;
            if let Some(old) = old {
                self.skip_outdated_runs(&*transaction, &old.job, job).await?;
            }
        }
        transaction.commit().await
    }

    /// People hold a job, correct it, and lift the hold. What was queued meanwhile must not delete by the old rule.
    async fn skip_outdated_runs(&self, on: &dyn Target, old: &Job, new: &Job) -> Result<()> {
        let is_kept =
            |step: &ArchiveStep| new.steps.iter().filter_map(Step::as_archive).any(|own| own.takes_same_rows(step));
        let deleting = Vec::from_iter(old.steps.iter().filter_map(Step::as_archive).filter(|step| !step.keep_source));
        let change = match (deleting.iter().all(|step| is_kept(step)), old.enabled && !new.enabled) {
            (false, _) => "changed",
            (_, true) if !deleting.is_empty() => "disabled",
            _ => return Ok(()),
        };
        let ending =
            Ending { status: Status::Skipped, reason: Some(format!("the job was {change} while it was queued")) };
        let queued = sql("SELECT id FROM runs WHERE job = ? AND ended_at IS NULL").bind(&new.name);
        for id in queued.column(on).await? {
            self.finish_on(on, id, &[Status::Queued], &ending).await?;
        }
        Ok(())
    }

    /// Its runs stay in the history.
    pub async fn remove_job(&self, name: &str) -> Result<()> {
        let transaction = self.write().await?;
        sql("DELETE FROM jobs WHERE name = ?").bind(name).run(&*transaction).await?;
        audit::record(&*transaction, "delete job", name, "").await?;
        transaction.commit().await
    }
}
