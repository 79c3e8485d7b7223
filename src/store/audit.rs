//! Who changed, triggered or killed what.

use anyhow::Result;
use serde::Serialize;

use super::{Row, Store, Target, sql};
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

pub(super) async fn record(on: &dyn Target, action: &str, subject: &str, detail: &str) -> Result<()> {
    record_as(on, (&Store::operator(), Moment::now()), action, subject, detail).await
}

pub(super) async fn record_as(
    on: &dyn Target,
    (who, at): (&str, Moment),
    action: &str,
    subject: &str,
    detail: &str,
) -> Result<()> {
    let insert = sql("INSERT INTO audit (at, who, action, subject, detail) VALUES (?, ?, ?, ?, ?)");
    insert.bind(at).bind(who).bind(action).bind(subject).bind(detail).run(on).await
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
        record(&*self.writers, action, subject, detail).await
    }

    pub async fn audit_trail(&self, limit: u32) -> Result<Vec<AuditEntry>> {
        let entry = |row: &Row| {
            let [who, action, subject, detail] =
                ["who", "action", "subject", "detail"].map(|name| row.text(name).to_owned());
            Ok(AuditEntry { id: row.get("id")?, at: row.get("at")?, who, action, subject, detail })
        };
        sql("SELECT * FROM audit ORDER BY id DESC LIMIT ?")
            .bind(limit)
            .rows(&*self.pool)
            .await?
            .iter()
            .map(entry)
            .collect()
    }
}
