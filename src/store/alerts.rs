//! The outbox, and the runs that the alert rules have yet to see.

use std::time::Duration;

use anyhow::Result;
use sqlx::Row;
use sqlx::sqlite::SqliteRow;

use super::runs::run;
use super::{Store, from_json, optional_moment, to_json};
use crate::model::{Alert, Delivery, Event, Moment, Run, Status};

/// A repeat waits this long after the last alert on its topic, and gathers the others meanwhile.
const FOLD_REPEATS_FOR: Duration = Duration::from_secs(600);

fn delivery(row: &SqliteRow) -> Result<Delivery> {
    Ok(Delivery {
        id: row.try_get("id")?,
        channel: row.try_get("channel")?,
        alert: from_json(row, "body")?,
        count: row.try_get("count")?,
        state: row.try_get("state")?,
        attempts: row.try_get("attempts")?,
        next_try: Moment(row.try_get("next_try")?),
        sent_at: optional_moment(row, "sent_at")?,
        error: row.try_get("error")?,
    })
}

impl Store {
    pub async fn runs_to_review(&self) -> Result<Vec<Run>> {
        let query = "SELECT * FROM runs INDEXED BY runs_to_review WHERE reviewed = 0 AND ended_at IS NOT NULL ORDER BY ended_at LIMIT 500";
        sqlx::query(query).fetch_all(&self.pool).await?.iter().map(run).collect()
    }

    /// The result of the job's last run before `run` that succeeded or failed.
    pub async fn verdict_before(&self, run: &Run) -> Result<Option<Status>> {
        let query = "SELECT status FROM runs INDEXED BY runs_of_job
                     WHERE job = ? AND id < ? AND ended_at IS NOT NULL AND status NOT IN ('skipped', 'killed') ORDER BY id DESC LIMIT 1";
        let status: Option<String> =
            sqlx::query_scalar(query).bind(&run.job).bind(run.id).fetch_optional(&self.pool).await?;
        Ok(status.as_deref().and_then(Status::named))
    }

    /// Posts each alert to its channel and marks runs as reviewed, together, so that a crash loses no alert.
    pub async fn post_alerts(&self, posts: &[(String, Alert)], reviewed: &[i64]) -> Result<()> {
        let mut transaction = self.write().await?;
        for (channel, alert) in posts {
            let topic = alert.topic();
            let fold = sqlx::query(
                "UPDATE outbox SET count = count + 1, body = ? WHERE channel = ? AND topic = ? AND state = 'pending'",
            );
            if fold.bind(to_json(alert)?).bind(channel).bind(&topic).execute(&mut *transaction).await?.rows_affected()
                > 0
            {
                continue;
            }
            sqlx::query(
                "INSERT INTO outbox (channel, topic, body, job, next_try)
                 VALUES (?1, ?2, ?3, ?6, max(?4, coalesce((SELECT max(sent_at) FROM outbox WHERE channel = ?1 AND topic = ?2), 0) + ?5))",
            )
            .bind(channel)
            .bind(topic)
            .bind(to_json(alert)?)
            .bind(alert.at.0)
            .bind(FOLD_REPEATS_FOR.as_millis() as i64)
            .bind(if alert.event != Event::Missed { alert.job.as_ref() } else { None })
            .execute(&mut *transaction)
            .await?;
        }
        let mark = sqlx::query("UPDATE runs SET reviewed = 1 WHERE id IN (SELECT value FROM json_each(?))")
            .bind(to_json(&reviewed)?);
        mark.execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// What a channel may send now, oldest first. A job's held-back repeats go along with any alert of its own
    /// that is due, so that a failure never arrives after the news of its recovery.
    pub async fn due_deliveries(&self, channel: &str, now: Moment) -> Result<Vec<Delivery>> {
        let query = "
            WITH due AS MATERIALIZED (
                SELECT id, job FROM outbox INDEXED BY outbox_pending
                WHERE state = 'pending' AND next_try <= ?1 AND channel = ?2
                AND NOT EXISTS (SELECT 1 FROM channel_pace WHERE channel = ?2 AND free_at > ?1) ORDER BY id LIMIT 500)
            SELECT * FROM outbox INDEXED BY outbox_pending WHERE state = 'pending' AND channel = ?2
            AND (id IN (SELECT id FROM due) OR job IN (SELECT job FROM due)) ORDER BY body ->> 'at', id";
        sqlx::query(query).bind(now.0).bind(channel).fetch_all(&self.pool).await?.iter().map(delivery).collect()
    }

    /// Whether a run awaits review, or an alert that was never tried can be sent by `time`.
    pub async fn has_alert_work_by(&self, time: Moment) -> Result<bool> {
        let query = "
            SELECT EXISTS (SELECT 1 FROM runs INDEXED BY runs_to_review WHERE reviewed = 0 AND ended_at IS NOT NULL)
            OR EXISTS (SELECT 1 FROM outbox LEFT JOIN channel_pace USING (channel)
                       WHERE state = 'pending' AND attempts = 0 AND next_try <= ?1 AND coalesce(free_at, 0) <= ?1)";
        Ok(sqlx::query_scalar(query).bind(time.0).fetch_one(&self.pool).await?)
    }

    /// Records one try, and when the channel may be used next. What was folded in during the try stays pending.
    pub async fn record_try(
        &self,
        tried: &[Delivery],
        error: Option<&str>,
        free_at: Moment,
        drop_before: Moment,
    ) -> Result<()> {
        let mut transaction = self.write().await?;
        let now = Moment::now();
        for delivery in tried {
            if error.is_none() {
                let late = "INSERT INTO outbox (channel, topic, job, body, count, next_try)
                            SELECT channel, topic, job, body, count - ?1, ?2 FROM outbox WHERE id = ?3 AND count > ?1";
                let update = sqlx::query(late).bind(delivery.count).bind((now + FOLD_REPEATS_FOR).0);
                update.bind(delivery.id).execute(&mut *transaction).await?;
            }
            let state = match error {
                None => "sent",
                Some(_) if delivery.next_try < drop_before => "dropped",
                Some(_) => "pending",
            };
            sqlx::query("UPDATE outbox SET state = ?1, attempts = attempts + 1, error = ?2, sent_at = ?3, count = iif(?3, ?4, count) WHERE id = ?5")
                .bind(state)
                .bind(error)
                .bind(error.is_none().then_some(now.0))
                .bind(delivery.count)
                .bind(delivery.id)
                .execute(&mut *transaction)
                .await?;
            let replace =
                sqlx::query("REPLACE INTO channel_pace VALUES (?, ?)").bind(&delivery.channel).bind(free_at.0);
            replace.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Newest first.
    pub async fn deliveries(&self, limit: u32) -> Result<Vec<Delivery>> {
        let rows =
            sqlx::query("SELECT * FROM outbox ORDER BY id DESC LIMIT ?").bind(limit).fetch_all(&self.pool).await?;
        rows.iter().map(delivery).collect()
    }

    pub async fn stuck_deliveries(&self) -> Result<u64> {
        Ok(sqlx::query_scalar("SELECT count(*) FROM outbox WHERE state = 'pending' AND attempts > 0")
            .fetch_one(&self.pool)
            .await?)
    }
}
