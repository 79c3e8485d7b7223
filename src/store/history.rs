//! Reading past runs, and forgetting the oldest.

use std::time::Duration;

use anyhow::Result;
use sqlx::{QueryBuilder, Sqlite};

use super::Store;
use super::runs::run;
use crate::model::{Moment, Run, Status};

const FORGOTTEN_AT_ONCE: u32 = 500;
const TALLIES_KEPT: Duration = Duration::from_secs(9 * 86_400);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunQuery {
    pub job: Option<String>,
    /// Empty for any.
    pub statuses: Vec<Status>,
    pub since: Option<Moment>,
    pub until: Option<Moment>,
    /// Only the runs that ended in this stretch, as the statistics count them.
    pub ended: Option<(Moment, Moment)>,
    pub limit: u32,
}

impl Store {
    /// Newest first.
    pub async fn runs(&self, query: &RunQuery) -> Result<Vec<Run>> {
        // One query for each status reads that status's index in order, where an IN list would sort all matches.
        let statuses: Vec<Option<Status>> =
            if query.statuses.is_empty() { vec![None] } else { query.statuses.iter().copied().map(Some).collect() };
        let mut runs = Vec::new();
        for status in statuses {
            let mut sql = QueryBuilder::<Sqlite>::new("SELECT * FROM runs");
            match &query.job {
                Some(job) => sql.push(" INDEXED BY runs_of_job WHERE job = ").push_bind(job),
                None if query.ended.is_some() => sql.push(" INDEXED BY runs_by_end WHERE 1"),
                None => sql.push(" WHERE 1"),
            };
            if let Some((from, until)) = query.ended {
                sql.push(" AND ended_at >= ").push_bind(from.0).push(" AND ended_at < ").push_bind(until.0);
            }
            if let Some(status) = status {
                sql.push(" AND status = ").push_bind(status.name());
            }
            if let Some(since) = query.since {
                sql.push(" AND id >= (SELECT id FROM runs WHERE queued_at >= ")
                    .push_bind(since.0)
                    .push(" ORDER BY queued_at LIMIT 1)");
            }
            if let Some(until) = query.until {
                sql.push(" AND id <= (SELECT id FROM runs WHERE queued_at < ")
                    .push_bind(until.0)
                    .push(" ORDER BY queued_at DESC LIMIT 1)");
            }
            sql.push(if query.ended.is_some() { " ORDER BY ended_at" } else { " ORDER BY id" });
            for row in sql.push(" DESC LIMIT ").push_bind(query.limit).build().fetch_all(&self.pool).await? {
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
        let query = sqlx::query("SELECT * FROM runs INDEXED BY runs_live WHERE ended_at IS NULL ORDER BY id");
        query.fetch_all(&self.pool).await?.iter().map(run).collect()
    }

    /// Runs and rows by status, for each slice of `minutes` since `since`. A slice is named by its start.
    pub async fn tallies(&self, since: Moment, minutes: i64) -> Result<Vec<(Moment, Status, u64, u64)>> {
        let query =
            "SELECT minute / ?1 * ?1, status, sum(runs), sum(rows_moved) FROM tallies WHERE minute >= ?2 GROUP BY 1, 2";
        let rows: Vec<(i64, String, u64, u64)> =
            sqlx::query_as(query).bind(minutes).bind(since.0 / 60_000).fetch_all(&self.pool).await?;
        let tally = |(minute, status, runs, moved): (i64, String, u64, u64)| {
            Some((Moment(minute * 60_000), Status::named(&status)?, runs, moved))
        };
        Ok(rows.into_iter().filter_map(tally).collect())
    }

    /// Forgets some runs queued before `cutoff`, with their files, and says whether more remain.
    pub async fn forget_runs(&self, cutoff: Moment) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT id FROM runs INDEXED BY runs_by_time WHERE queued_at < ?1 AND ended_at < ?1 LIMIT ?2",
        );
        let ids: Vec<i64> = query.bind(cutoff.0).bind(FORGOTTEN_AT_ONCE).fetch_all(&self.pool).await?;
        ids.iter().try_for_each(|id| self.home.run(*id).remove())?;
        let delete =
            sqlx::query("DELETE FROM runs WHERE id IN (SELECT value FROM json_each(?))").bind(super::to_json(&ids)?);
        delete.execute(&self.writers).await?;
        Ok(ids.len() == FORGOTTEN_AT_ONCE as usize)
    }

    /// Removes the oldest runs' files until the rest fit in `limit` bytes. The runs stay listed.
    pub async fn trim_run_files(&self, limit: u64) -> Result<()> {
        let total =
            sqlx::query_scalar("SELECT coalesce(sum(bytes), 0) FROM runs WHERE bytes > 0").fetch_one(&self.pool);
        let mut total: u64 = total.await?;
        while total > limit {
            let oldest = sqlx::query_as("SELECT id, bytes FROM runs WHERE bytes > 0 ORDER BY id LIMIT 1")
                .fetch_optional(&self.pool);
            let Some((id, bytes)): Option<(i64, u64)> = oldest.await? else { break };
            self.home.run(id).remove()?;
            sqlx::query("UPDATE runs SET bytes = 0 WHERE id = ?").bind(id).execute(&self.writers).await?;
            total = total.saturating_sub(bytes);
        }
        Ok(())
    }

    /// Forgets what has no use past its time: tallies older than any statistic, sent alerts, expired holds and exemptions.
    pub async fn forget_expired(&self, alerts_before: Moment) -> Result<()> {
        let clock = self.clock().await?;
        let delete = sqlx::query("DELETE FROM tallies WHERE minute < ?");
        delete.bind(clock.horizon(TALLIES_KEPT).0 / 60_000).execute(&self.writers).await?;
        let delete = sqlx::query("DELETE FROM outbox WHERE state <> 'pending' AND next_try < ?");
        delete.bind(alerts_before.0).execute(&self.writers).await?;
        self.forget_ended_holds().await?;
        sqlx::query("DELETE FROM exemptions WHERE until < ?").bind(clock.now().0).execute(&self.writers).await?;
        Ok(())
    }
}
