//! Minimum ages, and the volumes of jobs' steps.

use anyhow::Result;

use super::{Store, audit, bodies, save_body, sql, to_json};
use crate::model::{MinimumAge, REMEMBERED, Volume};

impl Store {
    pub async fn minimum_ages(&self) -> Result<Vec<MinimumAge>> {
        bodies(sql("SELECT body FROM minimum_ages ORDER BY name").rows(&*self.pool).await?)
    }

    /// With `None`, removes it.
    pub async fn set_minimum_age(&self, table: &str, rule: Option<&MinimumAge>, detail: &str) -> Result<()> {
        let transaction = self.write().await?;
        match rule {
            Some(rule) => save_body(&*transaction, "minimum_ages", table, rule).await?,
            None => sql("DELETE FROM minimum_ages WHERE name = ?").bind(table).run(&*transaction).await?,
        }
        let action = if rule.is_some() { "set minimum age" } else { "delete minimum age" };
        audit::record(&*transaction, action, table, detail).await?;
        transaction.commit().await
    }

    /// Newest first.
    pub async fn volumes(&self, job: &str, subject: &str) -> Result<Vec<Volume>> {
        let query = sql("SELECT body FROM volumes WHERE job = ? AND subject = ? ORDER BY id DESC");
        bodies(query.bind(job).bind(subject).rows(&*self.pool).await?)
    }

    /// Those of all the job's steps, past and present, each with its subject. Newest first.
    pub async fn volumes_of_job(&self, job: &str) -> Result<Vec<(String, Volume)>> {
        let query = sql("SELECT subject, body FROM volumes WHERE job = ? ORDER BY id DESC").bind(job);
        query.rows(&*self.pool).await?.iter().map(|row| Ok((row.get("subject")?, row.json("body")?))).collect()
    }

    /// Replaces what the same run has recorded, and forgets the oldest.
    pub async fn record_volume(&self, job: &str, subject: &str, volume: &Volume) -> Result<()> {
        let transaction = self.write().await?;
        let about = |text: &'static str| sql(text).bind(job).bind(subject);
        about("DELETE FROM volumes WHERE job = ? AND subject = ? AND run = ?")
            .bind(volume.run)
            .run(&*transaction)
            .await?;
        let insert = about("INSERT INTO volumes (job, subject, run, body) VALUES (?, ?, ?, ?)");
        insert.bind(volume.run).bind(to_json(volume)?).run(&*transaction).await?;
        let forget = about(
            "DELETE FROM volumes WHERE job = ?1 AND subject = ?2
             AND id NOT IN (SELECT id FROM volumes WHERE job = ?1 AND subject = ?2 ORDER BY id DESC LIMIT ?3)",
        );
        forget.bind(REMEMBERED).run(&*transaction).await?;
        transaction.commit().await
    }

    /// Lets the run's step go on, counted from 1.
    pub async fn approve(&self, run: i64, step: usize) -> Result<()> {
        let update = sql("UPDATE runs SET approved_step = ?, approved_by = ? WHERE id = ?");
        update.bind(step).bind(Self::operator()).bind(run).run(&*self.writers).await
    }

    pub async fn approver(&self, run: i64, step: usize) -> Result<Option<String>> {
        sql("SELECT approved_by FROM runs WHERE id = ? AND approved_step = ?")
            .bind(run)
            .bind(step)
            .value(&*self.pool)
            .await
    }
}
