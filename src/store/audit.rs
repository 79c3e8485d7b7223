//! Who changed, triggered or killed what.

use anyhow::Result;
use serde::Serialize;
use sqlx::SqliteExecutor;

use super::Store;
use crate::model::Moment;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct AuditEntry {
    pub id: i64,
    pub at: Moment,
    pub who: String,
    pub action: String,
    pub subject: String,
    pub detail: String,
}

pub(super) async fn record(on: impl SqliteExecutor<'_>, action: &str, subject: &str, detail: &str) -> Result<()> {
    record_as(on, (&Store::operator(), Moment::now()), action, subject, detail).await
}

pub(super) async fn record_as(
    on: impl SqliteExecutor<'_>,
    (who, at): (&str, Moment),
    action: &str,
    subject: &str,
    detail: &str,
) -> Result<()> {
    let insert = sqlx::query("INSERT INTO audit (at, who, action, subject, detail) VALUES (?, ?, ?, ?, ?)");
    insert.bind(at.0).bind(who).bind(action).bind(subject).bind(detail).execute(on).await?;
    Ok(())
}

impl Store {
    /// The person behind this process, also when a team shares a service account through sudo.
    pub fn operator() -> String {
        let name = ["SUDO_USER", "USER", "LOGNAME"]
            .iter()
            .find_map(|key| std::env::var(key).ok().filter(|name| !name.is_empty()));
        name.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()))
    }

    pub async fn audit(&self, action: &str, subject: &str, detail: &str) -> Result<()> {
        record(&self.writers, action, subject, detail).await
    }

    pub async fn audit_trail(&self, limit: u32) -> Result<Vec<AuditEntry>> {
        let rows = sqlx::query_as("SELECT id, at, who, action, subject, detail FROM audit ORDER BY id DESC LIMIT ?")
            .bind(limit);
        let entry =
            |(id, at, who, action, subject, detail)| AuditEntry { id, at: Moment(at), who, action, subject, detail };
        Ok(rows.fetch_all(&self.pool).await?.into_iter().map(entry).collect())
    }
}
