//! How runs come to exist and are let in: claiming fire times, queueing, admission.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};

use super::following::{next_end, wake_followers};
use super::jobs::{StoredJob, stored_job};
use super::membership::lease_ms;
use super::{Row, Store, Target, Transaction, Unavailable, sql, to_json};
use crate::model::{Job, Moment, Progress, Status, StepResult, Trigger};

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

/// A live run, or a lost one whose processes may be alive, as far as the queue's limits care.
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
    /// The host that has it, or is offered it.
    pub host: Option<String>,
    pub run_on: Vec<String>,
    /// When each host turned it down, and why.
    pub declined: BTreeMap<String, (Moment, String)>,
    /// Its host has yet to take the offer.
    pub is_offered: bool,
    pub has_lapsed: bool,
}

fn slot(row: &Row) -> Result<Slot> {
    Ok(Slot {
        id: row.get("id")?,
        job: row.get("job")?,
        status: Status::named(row.text("status")).unwrap_or_default(),
        admitted: row.get("admitted")?,
        launches: row.get("launches")?,
        servers: row.json("servers")?,
        queued_at: row.get("queued_at")?,
        reason: row.get("reason")?,
        hold: row.json::<Option<Progress>>("progress")?.and_then(|progress| progress.hold),
        host: row.get("host")?,
        run_on: row.json::<Option<_>>("run_on")?.unwrap_or_default(),
        declined: row.json::<Option<_>>("declined")?.unwrap_or_default(),
        is_offered: row.is("is_offered"),
        has_lapsed: row.is("has_lapsed"),
    })
}

/// The job as it was saved, if it is unchanged, so that keys which only later versions know reach their agents.
async fn definition(on: &dyn Target, job: &Job) -> Result<String> {
    let saved: Option<String> = sql("SELECT body FROM jobs WHERE name = ?").bind(&job.name).value(on).await?;
    let Some(body) = saved else { return to_json(job) };
    let (known, mut whole): (Job, serde_json::Value) = (serde_json::from_str(&body)?, serde_json::from_str(&body)?);
    if known == *job {
        return Ok(body);
    }
    whole["window"] = serde_json::to_value(job.window)?;
    let with_its_window = Job { window: job.window, ..known };
    if with_its_window == *job { to_json(&whole) } else { to_json(job) }
}

impl Store {
    async fn insert(&self, on: &dyn Target, run: &NewRun<'_>, scheduled_for: Option<Moment>) -> Result<Option<i64>> {
        let name = Some(&run.job.name).filter(|name| !name.is_empty());
        let steps = to_json(&Vec::from_iter(run.job.steps.iter().map(StepResult::waiting)))?;
        let definition = if self.is_shared() { definition(on, run.job).await? } else { to_json(run.job)? };
        let insert = sql(
            "INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, usual_ms, servers, steps, definition, launches, admitted, rows_moved, rows_left)
             VALUES (?1, ?2, ?3, 'queued', ?4, ?5, (SELECT usual_ms FROM jobs WHERE name = ?12), ?6, ?7, ?8, ?9, ?10, ?11, ?11)
             ON CONFLICT DO NOTHING RETURNING id",
        )
        .bind(name)
        .bind(name.cloned().unwrap_or_else(|| run.job.summary()))
        .bind(run.trigger.name())
        .bind(scheduled_for)
        .bind(Moment::now())
        .bind(to_json(&run.servers)?)
        .bind(steps)
        .bind(definition)
        // Its passwords live in the caller alone, so no other process may start it again.
        .bind(if run.in_this_process { u32::MAX / 2 } else { 0 })
        .bind(run.in_this_process)
        .bind(run.job.steps.iter().any(|step| step.moves_rows()).then_some(0u32))
        .bind(&run.job.name);
        let Some(id) = insert.value::<i64>(on).await? else { return Ok(None) };
        if let Some(host) = self.host().filter(|_| run.in_this_process && name.is_none()) {
            let own = sql("UPDATE runs SET host = ?, pulled = 1, lease_until = now_ms() + ? WHERE id = ?");
            own.bind(host).bind(lease_ms()).bind(id).run(on).await?;
        }
        Ok(Some(id))
    }

    pub(super) async fn slots_on(&self, on: &dyn Target) -> Result<Vec<Slot>> {
        let query = sql(
            "SELECT id, job, status, admitted, launches, servers, queued_at, reason, CASE WHEN admitted = 0 THEN progress END AS progress",
        );
        let query = query.and(match self.is_shared() {
            true => {
                ", host, run_on, declined, status = 'queued' AND host IS NOT NULL AND pulled = 0 AS is_offered,
                        coalesce(lease_until, queued_at + 60000) < now_ms() AS has_lapsed
                     FROM runs WHERE ended_at IS NULL OR unsettled = 1 ORDER BY id"
            }
            false => " FROM runs INDEXED BY runs_live WHERE ended_at IS NULL ORDER BY id",
        });
        query.rows(on).await?.iter().map(slot).collect()
    }

    /// A store that has restarted may have lost commits, which the agents put back before they report to it.
    pub(super) async fn write_as_scheduler(&self) -> Result<Box<dyn Transaction>> {
        let transaction = self.write().await?;
        let unheard = "SELECT 1 FROM leader, hosts WHERE now_ms() < history_since + ? AND agent_pid IS NOT NULL AND hosts.history <> leader.history";
        if self.is_shared() && sql(unheard).bind(lease_ms()).row(&*transaction).await?.is_some() {
            transaction.commit().await?;
            return Err(Unavailable("it has restarted, and not every host has reported since".to_owned()).into());
        }
        Ok(transaction)
    }

    /// Queues a run. One for this process comes back admitted, with its lock held.
    pub async fn enqueue(&self, run: &NewRun<'_>) -> Result<(i64, Option<std::fs::File>)> {
        let transaction = self.write().await?;
        let id = self.insert(&*transaction, run, None).await?.unwrap_or_default();
        let lock = if run.in_this_process { self.home.run(id).lock()? } else { None };
        transaction.commit().await?;
        Ok((id, lock))
    }

    /// Queues a run that only this host may take.
    pub async fn enqueue_here(&self, run: &NewRun<'_>) -> Result<()> {
        let transaction = self.write().await?;
        let id = self.insert(&*transaction, run, None).await?;
        if let Some(host) = self.host() {
            sql("UPDATE runs SET run_on = ? WHERE id = ?").bind(to_json(&[host])?).bind(id).run(&*transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn earliest_fire(&self) -> Result<Option<Moment>> {
        sql("SELECT next_at FROM jobs WHERE next_at IS NOT NULL ORDER BY next_at LIMIT 1").value(&*self.pool).await
    }

    /// A job that this version cannot read, such as one saved by a later one, stays due and holds up no other.
    pub async fn due_jobs(&self, now: Moment, only_followers: bool) -> Result<Vec<Result<StoredJob>>> {
        let kind = if only_followers { " AND schedule LIKE 'after %'" } else { "" };
        let query = sql("SELECT * FROM jobs WHERE next_at <= ?").bind(now).and(kind).and(" ORDER BY next_at LIMIT 200");
        let read = |row: &Row| stored_job(row).with_context(|| format!("the job {}", row.text("name")));
        Ok(query.rows(&*self.pool).await?.iter().map(read).collect())
    }

    /// Records each time and advances each job in one transaction. The unique key makes a time fire once.
    pub async fn fire(&self, firings: &[Firing]) -> Result<()> {
        let transaction = self.write_as_scheduler().await?;
        for Firing { due, fires, next_at, servers } in firings {
            let (trigger, next_at) = match &due.job.after {
                Some(earlier) => (Trigger::After, next_end(&*transaction, earlier, due.next_at).await?),
                None => (Trigger::Schedule, *next_at),
            };
            let update = sql("UPDATE jobs SET next_at = ? WHERE name = ? AND revision = ? AND next_at = ?");
            let update = update.bind(next_at).bind(&due.job.name).bind(due.revision).bind(due.next_at);
            if !update.changes(&*transaction).await? {
                continue;
            }
            let run = NewRun { job: &due.job, trigger, servers: servers.clone(), in_this_process: false };
            for Fire { time, skip, missed } in fires {
                let Some(reason) = skip else {
                    self.insert(&*transaction, &run, Some(*time)).await?;
                    continue;
                };
                let now = Moment::now();
                sql("INSERT INTO runs (job, title, origin, status, scheduled_for, queued_at, ended_at, reason, reviewed)
                     VALUES (?1, ?1, ?6, 'skipped', ?2, ?3, ?3, ?4, ?5) ON CONFLICT DO NOTHING")
                .bind(&due.job.name)
                .bind(*time)
                .bind(now)
                .bind(reason)
                .bind(!missed)
                .bind(trigger.name())
                .run(&*transaction)
                .await?;
                wake_followers(&*transaction, &due.job.name, now).await?;
            }
        }
        transaction.commit().await
    }

    /// The next jobs by name that have a coming time.
    pub async fn scheduled_jobs_after(&self, name: &str, limit: u32) -> Result<Vec<StoredJob>> {
        let query = sql("SELECT * FROM jobs WHERE name > ? AND next_at IS NOT NULL ORDER BY name LIMIT ?");
        query.bind(name).bind(limit).rows(&*self.pool).await?.iter().map(stored_job).collect()
    }

    /// Brings the jobs' next times back to `now`. Times that were skipped in a false future may fire after all.
    pub async fn rewind(&self, jobs: &[StoredJob], now: Moment) -> Result<()> {
        let transaction = self.write().await?;
        for StoredJob { job, revision, .. } in jobs {
            let update = sql("UPDATE jobs SET next_at = ?1 WHERE name = ?2 AND revision = ?3 AND next_at > ?1");
            update.bind(job.next_fire(now)).bind(&job.name).bind(*revision).run(&*transaction).await?;
            // The expression keeps SQLite from the index of statuses.
            let update =
                "UPDATE runs SET scheduled_for = NULL WHERE job = ? AND scheduled_for > ? AND status || '' = 'skipped'";
            sql(update).bind(&job.name).bind(now).run(&*transaction).await?;
        }
        transaction.commit().await
    }

    pub async fn slots(&self) -> Result<Vec<Slot>> {
        self.slots_on(&*self.pool).await
    }

    /// Lets `decide` admit runs and say what the others wait for, while no other process can.
    pub async fn admit(&self, decide: impl FnOnce(&mut [Slot])) -> Result<()> {
        let transaction = self.write_as_scheduler().await?;
        let before = self.slots_on(&*transaction).await?;
        let mut after = before.clone();
        decide(&mut after);
        for (_, new) in before.iter().zip(after).filter(|(old, new)| *old != new) {
            let progress = to_json(&Progress { hold: new.hold, ..Progress::default() })?;
            let mut update = sql("UPDATE runs SET admitted = ?2, launches = launches + ?2, reason = ?3, progress = ?4");
            update = update.bind(new.id).bind(new.admitted).bind(new.reason).bind(progress);
            if let Some(host) = new.host {
                update =
                    update.and(", host = ?5, pulled = 0, lease_until = now_ms() + ?6").bind(host).bind(lease_ms() / 3);
            }
            update.and(" WHERE id = ?1 AND status = 'queued'").run(&*transaction).await?;
        }
        transaction.commit().await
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
            let transaction = self.write().await?;
            let (_, chosen) = look(self.slots_on(&*transaction).await?);
            sql("UPDATE runs SET servers = ? WHERE id = ?")
                .bind(to_json(&chosen)?)
                .bind(run)
                .run(&*transaction)
                .await?;
            transaction.commit().await?;
        }
        Ok(before)
    }

    /// Puts a run whose process never began back in the queue.
    pub async fn requeue(&self, slot: &Slot) -> Result<()> {
        let update = sql("UPDATE runs SET admitted = 0").and(if self.is_shared() { ", host = NULL" } else { "" });
        let update = update.and(" WHERE id = ? AND status = 'queued' AND launches = ?");
        update.bind(slot.id).bind(slot.launches).run(&*self.writers).await
    }
}
