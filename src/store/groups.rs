//! Groups, and how each shard of a run stands.

use anyhow::Result;

use super::sql::Value;
use super::{Store, bodies, save_body, sql, to_json};
use crate::model::{Connection, Group, ShardResult};

const SHARDS_AT_ONCE: usize = 500;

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
        bodies(sql("SELECT body FROM shard_groups ORDER BY name").rows(&*self.pool).await?)
    }

    /// Makes all of the changes or none.
    pub async fn change_fleet(&self, changes: &FleetChanges) -> Result<()> {
        let transaction = self.write().await?;
        for connection in &changes.connections {
            save_body(&*transaction, "connections", &connection.name, connection).await?;
        }
        for group in &changes.groups {
            save_body(&*transaction, "shard_groups", &group.name, group).await?;
        }
        sql("DELETE FROM connections WHERE name IN ?")
            .bind(&changes.removed_connections[..])
            .run(&*transaction)
            .await?;
        sql("DELETE FROM shard_groups WHERE name IN ?").bind(&changes.removed_groups[..]).run(&*transaction).await?;
        transaction.commit().await
    }

    /// Each result goes with its shard's place among the step's.
    pub async fn report_shards(&self, run: i64, results: &[(usize, &ShardResult)]) -> Result<()> {
        for results in results.chunks(SHARDS_AT_ONCE) {
            let mut rows: Vec<Vec<Value>> = Vec::new();
            for (place, result) in results {
                rows.push(vec![run.into(), result.step.into(), (*place).into(), to_json(result)?.into()]);
            }
            let save = sql("INSERT INTO run_shards").of_rows(rows);
            save.and(" ON CONFLICT (run, step, place) DO UPDATE SET body = excluded.body").run(&*self.writers).await?;
        }
        Ok(())
    }

    pub async fn shard_results(&self, run: i64) -> Result<Vec<ShardResult>> {
        bodies(sql("SELECT body FROM run_shards WHERE run = ? ORDER BY step, place").bind(run).rows(&*self.pool).await?)
    }
}
