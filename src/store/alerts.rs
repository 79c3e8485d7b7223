//! The outbox, and the runs that the alert rules have yet to see.

use std::time::Duration;

use anyhow::Result;

use super::runs::run;
use super::{Row, Store, sql, to_json};
use crate::model::{Alert, Delivery, Event, Moment, Run, Status};

/// A repeat waits this long after the last alert on its topic, and gathers the others meanwhile.
const FOLD_REPEATS_FOR: Duration = Duration::from_secs(600);

fn delivery(row: &Row) -> Result<Delivery> {
    Ok(Delivery {
        id: row.get("id")?,
        channel: row.get("channel")?,
        alert: row.json("body")?,
        count: row.get("count")?,
        state: row.get("state")?,
        attempts: row.get("attempts")?,
        next_try: row.get("next_try")?,
        sent_at: row.get("sent_at")?,
        error: row.get("error")?,
    })
}

impl Store {
    pub async fn runs_to_review(&self) -> Result<Vec<Run>> {
        let query = "SELECT * FROM runs INDEXED BY runs_to_review WHERE reviewed = 0 AND ended_at IS NOT NULL ORDER BY ended_at LIMIT 500";
        sql(query).rows(&*self.pool).await?.iter().map(run).collect()
    }

    /// The result of the job's last run before `run` that succeeded or failed.
    pub async fn verdict_before(&self, run: &Run) -> Result<Option<Status>> {
        let query = "SELECT status FROM runs INDEXED BY runs_of_job
                     WHERE job = ? AND id < ? AND ended_at IS NOT NULL AND status NOT IN ('skipped', 'killed') ORDER BY id DESC LIMIT 1";
        let status: Option<String> = sql(query).bind(run.job.clone()).bind(run.id).value(&*self.pool).await?;
        Ok(status.as_deref().and_then(Status::named))
    }

    /// Posts each alert to its channel and marks runs as reviewed, together, so that a crash loses no alert.
    pub async fn post_alerts(&self, posts: &[(String, Alert)], reviewed: &[i64]) -> Result<()> {
        let transaction = self.write().await?;
        for (channel, alert) in posts {
            let (topic, body) = (alert.topic(), to_json(alert)?);
            let fold = sql(
                "UPDATE outbox SET count = count + 1, body = ? WHERE channel = ? AND topic = ? AND state = 'pending'",
            );
            if fold.bind(&body).bind(channel).bind(&topic).changes(&*transaction).await? {
                continue;
            }
            let last =
                sql("SELECT max(sent_at) FROM outbox WHERE channel = ? AND topic = ?").bind(channel).bind(&topic);
            let last: Option<Moment> = last.value(&*transaction).await?.flatten();
            sql("INSERT INTO outbox (channel, topic, body, job, next_try) VALUES (?, ?, ?, ?, ?)")
                .bind(channel)
                .bind(topic)
                .bind(body)
                .bind(alert.job.as_ref().filter(|_| alert.event != Event::Missed))
                .bind(alert.at.max(last.unwrap_or_default() + FOLD_REPEATS_FOR))
                .run(&*transaction)
                .await?;
        }
        sql("UPDATE runs SET reviewed = 1 WHERE id IN ? AND ended_at IS NOT NULL")
            .bind(reviewed)
            .run(&*transaction)
            .await?;
        transaction.commit().await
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
            AND (id IN (SELECT id FROM due) OR job IN (SELECT job FROM due))";
        let rows = sql(query).bind(now).bind(channel).rows(&*self.pool).await?;
        let mut due: Vec<Delivery> = rows.iter().map(delivery).collect::<Result<_>>()?;
        due.sort_by_key(|delivery| (delivery.alert.at, delivery.id));
        Ok(due)
    }

    /// Whether a run awaits review, or an alert that was never tried can be sent by `time`.
    pub async fn has_alert_work_by(&self, time: Moment) -> Result<bool> {
        let query = "
            SELECT EXISTS (SELECT 1 FROM runs INDEXED BY runs_to_review WHERE reviewed = 0 AND ended_at IS NOT NULL)
            OR EXISTS (SELECT 1 FROM outbox LEFT JOIN channel_pace USING (channel)
                       WHERE state = 'pending' AND attempts = 0 AND next_try <= ?1 AND coalesce(free_at, 0) <= ?1)";
        Ok(sql(query).bind(time).value(&*self.pool).await? == Some(true))
    }

    /// Records one try, and when the channel may be used next. What was folded in during the try stays pending.
    pub async fn record_try(
        &self,
        tried: &[Delivery],
        is_sent: bool,
        error: Option<&str>,
        free_at: Moment,
        drop_before: Moment,
    ) -> Result<()> {
        let transaction = self.write().await?;
        let now = Moment::now();
        for delivery in tried {
            if is_sent {
                let late = "INSERT INTO outbox (channel, topic, job, body, count, next_try)
                            SELECT channel, topic, job, body, count - ?1, ?2 FROM outbox WHERE id = ?3 AND count > ?1";
                sql(late)
                    .bind(delivery.count)
                    .bind(now + FOLD_REPEATS_FOR)
                    .bind(delivery.id)
                    .run(&*transaction)
                    .await?;
            }
            let state = match is_sent {
                true => "sent",
                false if delivery.next_try < drop_before => "dropped",
                false => "pending",
            };
            sql("UPDATE outbox SET state = ?, attempts = attempts + 1, error = ?, sent_at = ?, count = coalesce(?, count) WHERE id = ?")
                .bind(state)
                .bind(error)
                .bind(is_sent.then_some(now))
                .bind(is_sent.then_some(delivery.count))
                .bind(delivery.id)
                .run(&*transaction)
                .await?;
            let pace = sql("INSERT INTO channel_pace VALUES (?1, ?2) ON CONFLICT (channel) DO UPDATE SET free_at = ?2");
            pace.bind(&delivery.channel).bind(free_at).run(&*transaction).await?;
        }
        transaction.commit().await
    }

    /// Newest first.
    pub async fn deliveries(&self, limit: u32) -> Result<Vec<Delivery>> {
        let rows = sql("SELECT * FROM outbox ORDER BY id DESC LIMIT ?").bind(limit).rows(&*self.pool).await?;
        rows.iter().map(delivery).collect()
    }

    pub async fn stuck_deliveries(&self) -> Result<u64> {
        let count = sql("SELECT count(*) FROM outbox WHERE state = 'pending' AND attempts > 0");
        Ok(count.value(&*self.pool).await?.unwrap_or(0))
    }
}
