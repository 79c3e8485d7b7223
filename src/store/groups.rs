//! Groups, and how each shard of a run stands.

use anyhow::Result;

use super::{Store, bodies, to_json};
use crate::model::{Connection, Group, ShardResult};

/// Changes to connections and groups that belong together.
#[derive(Default)]
pub struct FleetChanges {
    pub connections: Vec<Connection>,
    pub groups: Vec<Group>,
    pub removed_connections: Vec<String>,
    pub removed_groups: Vec<String>,
}

impl Store {
    pub async fn groups(&self) -> Result<Vec<Group>> {
        bodies(&sqlx::query("SELECT body FROM shard_groups ORDER BY name").fetch_all(&self.pool).await?)
    }

    /// Makes all of the changes or none.
    pub async fn change_fleet(&self, changes: &FleetChanges) -> Result<()> {
        let mut transaction = self.write().await?;
        for connection in &changes.connections {
            let save = sqlx::query("REPLACE INTO connections VALUES (?, ?)").bind(&connection.name);
            save.bind(to_json(connection)?).execute(&mut *transaction).await?;
        }
        for group in &changes.groups {
            let save = sqlx::query("REPLACE INTO shard_groups VALUES (?, ?)").bind(&group.name);
            save.bind(to_json(group)?).execute(&mut *transaction).await?;
        }
        for (remove, names) in [
            ("DELETE FROM connections WHERE name IN (SELECT value FROM json_each(?))", &changes.removed_connections),
            ("DELETE FROM shard_groups WHERE name IN (SELECT value FROM json_each(?))", &changes.removed_groups),
        ] {
            sqlx::query(remove).bind(to_json(names)?).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Each result goes with its shard's place among the step's.
    pub async fn report_shards(&self, run: i64, results: &[(usize, &ShardResult)]) -> Result<()> {
        let save = "REPLACE INTO run_shards SELECT ?, value ->> '$[1].step', value ->> 0, value -> 1 FROM json_each(?)";
        sqlx::query(save).bind(run).bind(to_json(&results)?).execute(&self.writers).await?;
        Ok(())
    }

    pub async fn shard_results(&self, run: i64) -> Result<Vec<ShardResult>> {
        let query = sqlx::query("SELECT body FROM run_shards WHERE run = ? ORDER BY step, place").bind(run);
        bodies(&query.fetch_all(&self.pool).await?)
    }
}
