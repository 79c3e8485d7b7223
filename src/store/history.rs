//! Reading past runs, and forgetting the oldest.

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

use super::runs::run;
use super::sql::Statement;
use super::{Row, Store, sql};
use crate::model::{Moment, Run, Status};

const FORGOTTEN_AT_ONCE: u32 = 500;
const TALLIES_KEPT: Duration = Duration::from_secs(9 * 86_400);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunQuery {
    pub job: Option<String>,
    pub host: Option<String>,
    /// Empty for any.
    pub statuses: Vec<Status>,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// Only the runs that ended in this stretch, as the statistics count them.
    pub ended: Option<(Moment, Moment)>,
    pub limit: u32,
}

impl Store {
    fn select(&self, query: &RunQuery, status: Option<Status>) -> Statement {
        let mut select = match &query.job {
            Some(job) => sql("SELECT * FROM runs INDEXED BY runs_of_job WHERE job = ?").bind(job),
            None if query.ended.is_some() => sql("SELECT * FROM runs INDEXED BY runs_by_end WHERE true"),
            None => sql("SELECT * FROM runs WHERE true"),
        };
        if let Some((from, until)) = query.ended {
            select = select.and(" AND ended_at >= ? AND ended_at < ?").bind(from).bind(until);
        }
        if let Some(host) = &query.host {
            select = select.and(" AND host = ?").bind(host);
        }
        if let Some(status) = status {
            select = select.and(" AND status = ?").bind(status.name());
        }
        // In one home runs are numbered in the order of their times. Those of a home that moved in are not.
        let conditions = match self.is_shared() {
            true => [" AND queued_at >= ?", " AND queued_at < ?"],
            false => [
                " AND id >= (SELECT id FROM runs WHERE queued_at >= ? ORDER BY queued_at LIMIT 1)",
                " AND id <= (SELECT id FROM runs WHERE queued_at < ? ORDER BY queued_at DESC LIMIT 1)",
            ],
        };
        for (condition, time) in
            conditions.into_iter().zip([query.since, query.until]).filter(|(_, time)| time.is_some())
        {
            select = select.and(condition).bind(time);
        }
        let order = if query.ended.is_some() { " ORDER BY ended_at" } else { " ORDER BY id" };
        select.and(order).and(" DESC LIMIT ?").bind(query.limit)
    }

    /// Newest first.
    pub async fn runs(&self, query: &RunQuery) -> Result<Vec<Run>> {
        // One query for each status reads that status's index in order, where an IN list would sort all matches.
        let statuses: Vec<Option<Status>> =
            if query.statuses.is_empty() { vec![None] } else { query.statuses.iter().copied().map(Some).collect() };
        let mut runs = Vec::new();
        for status in statuses {
            for row in self.select(query, status).rows(&*self.pool).await? {
                runs.push(run(&row)?);
            }
        }
        runs.sort_by_key(|run| std::cmp::Reverse(run.id));
        runs.dedup_by_key(|run| run.id);
        runs.truncate(query.limit as usize);
        Ok(runs)
    }

    /// Oldest first.
    pub async fn live_runs(&self) -> Result<Vec<Run>> {
        let query = sql("SELECT * FROM runs INDEXED BY runs_live WHERE ended_at IS NULL ORDER BY id");
        query.rows(&*self.pool).await?.iter().map(run).collect()
    }

    /// Of several that ended at once, one that was not skipped.
    pub async fn run_that_ended(&self, job: &str, at: Moment) -> Result<Option<Run>> {
        let query = sql("SELECT * FROM runs INDEXED BY runs_by_end WHERE ended_at = ? AND job = ?").bind(at).bind(job);
        let runs: Vec<Run> = query.rows(&*self.pool).await?.iter().map(run).collect::<Result<_>>()?;
        Ok(runs.into_iter().max_by_key(|run| (run.status != Status::Skipped, run.id)))
    }

    /// The lowest number that a run which is live, or has ended since then, can have.
    pub async fn first_run_since(&self, since: Moment) -> Result<i64> {
        let query = "SELECT coalesce(min(id), (SELECT coalesce(max(id), 0) + 1 FROM runs)) FROM (
            SELECT id FROM runs INDEXED BY runs_by_end WHERE ended_at >= ?
            UNION ALL SELECT id FROM runs INDEXED BY runs_live WHERE ended_at IS NULL) AS recent";
        Ok(sql(query).bind(since).value(&*self.pool).await?.unwrap_or(0))
    }

    /// Oldest first, from the number `first` on.
    pub async fn runs_from(&self, first: i64, job: Option<&str>, limit: u32) -> Result<Vec<Run>> {
        let query = match job {
            Some(job) => sql("SELECT * FROM runs INDEXED BY runs_of_job WHERE job = ?").bind(job),
            None => sql("SELECT * FROM runs WHERE true"),
        };
        query
            .and(" AND id >= ? ORDER BY id LIMIT ?")
            .bind(first)
            .bind(limit)
            .rows(&*self.pool)
            .await?
            .iter()
            .map(run)
            .collect()
    }

    /// When each job's latest successful run ended.
    pub async fn last_successes(&self) -> Result<std::collections::HashMap<String, Moment>> {
        let successes = Vec::from_iter(
            Status::value_variants()
                .iter()
                .filter(|status| status.is_success())
                .map(|status| format!("'{}'", status.name())),
        );
        let query = format!(
            "SELECT name, (SELECT ended_at FROM runs INDEXED BY runs_of_job WHERE job = jobs.name AND status IN ({}) ORDER BY id DESC LIMIT 1) AS ended FROM jobs",
            successes.join(", ")
        );
        let rows = sql(query).rows(&*self.pool).await?;
        Ok(rows
            .iter()
            .filter_map(|row| Some((row.get("name").ok()?, row.get::<Option<Moment>>("ended").ok()??)))
            .collect())
    }

    /// Runs and rows by status, for each slice of `minutes` since `since`. A slice is named by its start.
    pub async fn tallies(&self, since: Moment, minutes: i64) -> Result<Vec<(Moment, Status, u64, u64)>> {
        let query = "SELECT minute / ?1 * ?1 * 60000 AS start, status, CAST(sum(runs) AS BIGINT) AS runs,
                CAST(sum(rows_moved) AS BIGINT) AS moved FROM tallies WHERE minute >= ?2 AND runs > 0 GROUP BY 1, 2";
        let rows = sql(query).bind(minutes).bind(since.0 / 60_000).rows(&*self.pool).await?;
        let tally = |row: &Row| {
            Some((
                row.get("start").ok()?,
                Status::named(row.text("status"))?,
                row.get("runs").ok()?,
                row.get("moved").ok()?,
            ))
        };
        Ok(rows.iter().filter_map(tally).collect())
    }

    /// Forgets some runs queued before `cutoff`, with their files, and says whether more remain.
    pub async fn forget_runs(&self, cutoff: Moment) -> Result<bool> {
        let query = sql("SELECT id FROM runs INDEXED BY runs_by_time WHERE queued_at < ?1 AND ended_at < ?1");
        let query = query.and(if self.is_shared() { " AND unsettled = 0" } else { "" }).and(" LIMIT ?2");
        let ids: Vec<i64> = query.bind(cutoff).bind(FORGOTTEN_AT_ONCE).column(&*self.pool).await?;
        if ids.is_empty() {
            return Ok(false);
        }
        ids.iter().try_for_each(|id| self.home.run(*id).remove().and(self.home.forget_claim(*id)))?;
        // In turn with a heartbeat that is recording this host's runs again.
        let transaction = self.write().await?;
        sql("DELETE FROM runs WHERE id IN ?").bind(&ids[..]).run(&*transaction).await?;
        transaction.commit().await?;
        Ok(ids.len() == FORGOTTEN_AT_ONCE as usize)
    }

    /// Removes the oldest runs' files until the rest fit in `limit` bytes. The runs stay listed.
    pub async fn trim_run_files(&self, limit: u64) -> Result<()> {
        let total = sql("SELECT CAST(coalesce(sum(bytes), 0) AS BIGINT) FROM runs WHERE bytes > 0");
        let mut total: u64 = total.value(&*self.pool).await?.unwrap_or(0);
        while total > limit {
            let oldest = sql("SELECT id, bytes FROM runs WHERE bytes > 0 ORDER BY id LIMIT 1");
            let Some(oldest) = oldest.row(&*self.pool).await? else { break };
            let id: i64 = oldest.get("id")?;
            self.home.run(id).remove()?;
            if self.is_shared() {
                sql("DELETE FROM run_pieces WHERE run = ?").bind(id).run(&*self.writers).await?;
            }
            sql("UPDATE runs SET bytes = 0 WHERE id = ?").bind(id).run(&*self.writers).await?;
            total = total.saturating_sub(oldest.get("bytes")?);
        }
        Ok(())
    }

    /// Forgets what has no use past its time: tallies older than any statistic, sent alerts, expired holds and exemptions.
    pub async fn forget_expired(&self, alerts_before: Moment) -> Result<()> {
        let (clock, on) = (self.clock().await?, &*self.writers);
        sql("DELETE FROM tallies WHERE minute < ?").bind(clock.horizon(TALLIES_KEPT).0 / 60_000).run(on).await?;
        sql("DELETE FROM outbox WHERE state <> 'pending' AND next_try < ?").bind(alerts_before).run(on).await?;
        self.forget_ended_holds().await?;
        sql("DELETE FROM exemptions WHERE until < ?").bind(clock.now()).run(on).await
    }
}
