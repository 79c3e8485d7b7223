//! Minimum ages, and the volumes of jobs' steps.

use anyhow::Result;
use sqlx::Row;

use super::{Store, audit, bodies, from_json, to_json};
use crate::model::{MinimumAge, REMEMBERED, Volume};

impl Store {
    pub async fn minimum_ages(&self) -> Result<Vec<MinimumAge>> {
        bodies(&sqlx::query("SELECT body FROM minimum_ages ORDER BY name").fetch_all(&self.pool).await?)
    }

    /// With `None`, removes it.
    pub async fn set_minimum_age(&self, table: &str, rule: Option<&MinimumAge>, detail: &str) -> Result<()> {
        let mut transaction = self.write().await?;
        let change = match rule {
            Some(rule) => sqlx::query("REPLACE INTO minimum_ages VALUES (?, ?)").bind(table).bind(to_json(rule)?),
            None => sqlx::query("DELETE FROM minimum_ages WHERE name = ?").bind(table),
        };
        change.execute(&mut *transaction).await?;
        let action = if rule.is_some() { "set minimum age" } else { "delete minimum age" };
        audit::record(&mut *transaction, action, table, detail).await?;
        Ok(transaction.commit().await?)
    }

    /// Newest first.
    pub async fn volumes(&self, job: &str, subject: &str) -> Result<Vec<Volume>> {
        let query = sqlx::query("SELECT body FROM volumes WHERE job = ? AND subject = ? ORDER BY id DESC");
        bodies(&query.bind(job).bind(subject).fetch_all(&self.pool).await?)
    }

    /// Those of all the job's steps, past and present, each with its subject. Newest first.
    pub async fn volumes_of_job(&self, job: &str) -> Result<Vec<(String, Volume)>> {
        let query = sqlx::query("SELECT subject, body FROM volumes WHERE job = ? ORDER BY id DESC").bind(job);
        let rows = query.fetch_all(&self.pool).await?;
        rows.iter().map(|row| Ok((row.try_get("subject")?, from_json(row, "body")?))).collect()
    }

    /// Replaces what the same run has recorded, and forgets the oldest.
    pub async fn record_volume(&self, job: &str, subject: &str, volume: &Volume) -> Result<()> {
        let mut transaction = self.write().await?;
        let insert = sqlx::query("REPLACE INTO volumes (job, subject, run, body) VALUES (?, ?, ?, ?)");
        insert.bind(job).bind(subject).bind(volume.run).bind(to_json(volume)?).execute(&mut *transaction).await?;
        let forget = sqlx::query(
            "DELETE FROM volumes WHERE id IN (SELECT id FROM volumes WHERE job = ? AND subject = ? ORDER BY id DESC LIMIT -1 OFFSET ?)",
        );
        forget.bind(job).bind(subject).bind(REMEMBERED as u32).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Lets the run's step go on, counted from 1.
    pub async fn approve(&self, run: i64, step: usize) -> Result<()> {
        let update = sqlx::query("UPDATE runs SET approved_step = ?, approved_by = ? WHERE id = ?");
        update.bind(step as i64).bind(Self::operator()).bind(run).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn approver(&self, run: i64, step: usize) -> Result<Option<String>> {
        let query = sqlx::query_scalar("SELECT approved_by FROM runs WHERE id = ? AND approved_step = ?");
        Ok(query.bind(run).bind(step as i64).fetch_optional(&self.pool).await?)
    }
}
