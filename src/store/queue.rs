//! How runs come to exist and are let in: claiming fire times, queueing, admission.

use std::collections::HashMap;

use anyhow::{Context, Result};
use sqlx::{Row, SqliteConnection};

use super::jobs::{StoredJob, stored_job};
use super::{Store, from_json, to_json};
use crate::model::{Job, Moment, Status, StepResult, Trigger};

pub struct NewRun<'a> {
    /// With no name for an ad-hoc run, and no password in any URL.
    pub job: &'a Job,
    pub trigger: Trigger,
    /// The source servers whose limit it counts against.
    pub servers: Vec<String>,
    /// The caller runs it at once, outside the queue's limits.
    pub in_this_process: bool,
}

/// One fire time, and why it is skipped if it is.
pub struct Fire {
    pub time: Moment,
    pub skip: Option<String>,
    /// Losing this time is worth an alert.
    pub missed: bool,
}

/// What the scheduler decided for one due job.
pub struct Firing {
    pub due: StoredJob,
    pub fires: Vec<Fire>,
    pub next_at: Option<Moment>,
    pub servers: Vec<String>,
}

/// A live run, as far as the queue's limits care.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Slot {
    pub id: i64,
    pub job: Option<String>,
    pub status: Status,
    pub admitted: bool,
    pub launches: u32,
    pub servers: Vec<String>,
    pub queued_at: Moment,
    pub reason: Option<String>,
    /// The hold that is its reason to wait.
    pub hold: Option<String>,
}

async fn insert(on: &mut SqliteConnection, run: &NewRun<'_>, scheduled_for: Option<Moment>) -> Result<Option<i64>> {
    let name = Some(&run.job.name).filter(|name| !name.is_empty());
    let steps = run.job.steps.iter().map(StepResult::waiting);
    Ok(sqlx::query_scalar(
        "INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, usual_ms, servers, steps, definition, launches, rows_moved, rows_left)
         VALUES (?1, ?2, ?3, 'queued', ?4, ?5, (SELECT usual_ms FROM jobs WHERE name = ?1), ?6, ?7, ?8, ?9, ?10, ?10)
         ON CONFLICT DO NOTHING RETURNING id",
    )
    .bind(name)
    .bind(name.cloned().unwrap_or_else(|| run.job.summary()))
    .bind(run.trigger.name())
    .bind(scheduled_for.map(|time| time.0))
    .bind(Moment::now().0)
    .bind(to_json(&run.servers)?)
    .bind(to_json(&steps.collect::<Vec<_>>())?)
    .bind(to_json(run.job)?)
    // Its passwords live in the caller alone, so no other process may start it again.
    .bind(if run.in_this_process { u32::MAX / 2 } else { 0 })
    .bind(run.job.steps.iter().any(|step| step.moves_rows()).then_some(0))
    .fetch_optional(on)
    .await?)
}

async fn slots(on: &mut SqliteConnection) -> Result<Vec<Slot>> {
    let query = "SELECT id, job, status, admitted, launches, servers, queued_at, reason, progress ->> 'hold' AS hold
        FROM runs INDEXED BY runs_live WHERE ended_at IS NULL ORDER BY id";
    let mut slots = Vec::new();
    for row in sqlx::query(query).fetch_all(on).await? {
        slots.push(Slot {
            id: row.try_get("id")?,
            job: row.try_get("job")?,
            status: Status::named(row.try_get("status")?).unwrap_or_default(),
            admitted: row.try_get("admitted")?,
            launches: row.try_get("launches")?,
            servers: from_json(&row, "servers")?,
            queued_at: Moment(row.try_get("queued_at")?),
            reason: row.try_get("reason")?,
            hold: row.try_get("hold")?,
        });
    }
    Ok(slots)
}

impl Store {
    /// Queues a run. One for this process comes back admitted, with its lock held.
    pub async fn enqueue(&self, run: &NewRun<'_>) -> Result<(i64, Option<std::fs::File>)> {
        let mut transaction = self.write().await?;
        let id = insert(&mut transaction, run, None).await?.unwrap_or_default();
        let mut lock = None;
        if run.in_this_process {
            lock = self.home.run(id).lock()?;
            sqlx::query("UPDATE runs SET admitted = 1 WHERE id = ?").bind(id).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok((id, lock))
    }

    pub async fn earliest_fire(&self) -> Result<Option<Moment>> {
        let query = sqlx::query_scalar("SELECT next_at FROM jobs WHERE next_at IS NOT NULL ORDER BY next_at LIMIT 1");
        Ok(query.fetch_optional(&self.pool).await?.map(Moment))
    }

    /// A job that this version cannot read, such as one saved by a later one, stays due and holds up no other.
    pub async fn due_jobs(&self, now: Moment) -> Result<Vec<Result<StoredJob>>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE next_at <= ? ORDER BY next_at LIMIT 200").bind(now.0);
        let read = |row| {
            stored_job(row).with_context(|| format!("the job {}", row.try_get::<&str, _>("name").unwrap_or_default()))
        };
        Ok(query.fetch_all(&self.pool).await?.iter().map(read).collect())
    }

    /// Records each time and advances each job in one transaction. The unique key makes a time fire once.
    pub async fn claim(&self, firings: &[Firing]) -> Result<()> {
        let mut transaction = self.write().await?;
        for Firing { due, fires, next_at, servers } in firings {
            let update = sqlx::query("UPDATE jobs SET next_at = ? WHERE name = ? AND revision = ? AND next_at IS ?");
            let update = update
                .bind(next_at.map(|at| at.0))
                .bind(&due.job.name)
                .bind(due.revision)
                .bind(due.next_at.map(|at| at.0));
            let advanced = update.execute(&mut *transaction).await?;
            if advanced.rows_affected() == 0 {
                continue;
            }
            let run =
                NewRun { job: &due.job, trigger: Trigger::Schedule, servers: servers.clone(), in_this_process: false };
            for Fire { time, skip, missed } in fires {
                let Some(reason) = skip else {
                    insert(&mut transaction, &run, Some(*time)).await?;
                    continue;
                };
                sqlx::query(
                    "INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, ended_at, reason, reviewed)
                     VALUES (?1, ?1, 'schedule', 'skipped', ?2, ?3, ?3, ?4, ?5) ON CONFLICT DO NOTHING",
                )
                .bind(&due.job.name)
                .bind(time.0)
                .bind(Moment::now().0)
                .bind(reason)
                .bind(!missed)
                .execute(&mut *transaction)
                .await?;
            }
        }
        Ok(transaction.commit().await?)
    }

    /// The next jobs by name that have a coming time.
    pub async fn scheduled_jobs_after(&self, name: &str, limit: u32) -> Result<Vec<StoredJob>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE name > ? AND next_at IS NOT NULL ORDER BY name LIMIT ?");
        query.bind(name).bind(limit).fetch_all(&self.pool).await?.iter().map(stored_job).collect()
    }

    /// Brings the jobs' next times back to `now`. Times that were skipped in a false future may fire after all.
    pub async fn rewind(&self, jobs: &[StoredJob], now: Moment) -> Result<()> {
        let mut transaction = self.write().await?;
        for StoredJob { job, revision, .. } in jobs {
            let update = sqlx::query("UPDATE jobs SET next_at = ?1 WHERE name = ?2 AND revision = ?3 AND next_at > ?1");
            let update = update.bind(job.next_fire(now).map(|at| at.0)).bind(&job.name).bind(revision);
            update.execute(&mut *transaction).await?;
            sqlx::query(
                "UPDATE runs SET scheduled_for = NULL WHERE job = ? AND scheduled_for > ? AND +status = 'skipped'",
            )
            .bind(&job.name)
            .bind(now.0)
            .execute(&mut *transaction)
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn slots(&self) -> Result<Vec<Slot>> {
        slots(&mut *self.pool.acquire().await?).await
    }

    /// Lets `decide` admit runs and say what the others wait for, while no other process can.
    pub async fn admit(&self, decide: impl FnOnce(&mut [Slot])) -> Result<()> {
        let mut transaction = self.write().await?;
        let before = slots(&mut transaction).await?;
        let mut after = before.clone();
        decide(&mut after);
        let update = "UPDATE runs SET admitted = ?1, launches = launches + ?1, reason = ?2,
            progress = json_set(progress, '$.hold', ?3) WHERE id = ?4";
        for (_, new) in before.iter().zip(after).filter(|(old, new)| *old != new) {
            let update = sqlx::query(update).bind(new.admitted).bind(new.reason).bind(new.hold).bind(new.id);
            update.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Lets `choose` say which servers a live run counts against, given how many moves the others have on each.
    /// A server is named once for each move on it. Returns those that the run had before.
    pub async fn occupy_servers(
        &self,
        run: i64,
        mut choose: impl FnMut(&HashMap<String, u32>) -> Vec<String>,
    ) -> Result<Vec<String>> {
        let mut look = |slots: Vec<Slot>| {
            let (mut own, mut others) = (Vec::new(), HashMap::new());
            for slot in slots.into_iter().filter(|slot| slot.admitted) {
                if slot.id == run {
                    own = slot.servers;
                } else {
                    slot.servers.into_iter().for_each(|server| *others.entry(server).or_default() += 1);
                }
            }
            (own, choose(&others))
        };
        let (before, chosen) = look(self.slots().await?);
        if chosen != before {
            let mut transaction = self.write().await?;
            let (_, chosen) = look(slots(&mut transaction).await?);
            let update = sqlx::query("UPDATE runs SET servers = ? WHERE id = ?").bind(to_json(&chosen)?).bind(run);
            update.execute(&mut *transaction).await?;
            transaction.commit().await?;
        }
        Ok(before)
    }

    /// Puts a run whose process never began back in the queue.
    pub async fn requeue(&self, slot: &Slot) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET admitted = 0 WHERE id = ? AND status = 'queued' AND launches = ?");
        update.bind(slot.id).bind(slot.launches).execute(&self.writers).await?;
        Ok(())
    }
}
