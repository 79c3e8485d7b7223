//! What the hosts of a shared store remember of each primary's replicas.

use anyhow::Result;

use super::{Store, sql};

impl Store {
    /// Each primary's name, with its memory as JSON.
    pub async fn replica_memories(&self) -> Result<Vec<(String, String)>> {
        let rows = sql("SELECT name, body FROM replica_memories").rows(&*self.pool).await?;
        rows.iter().map(|row| Ok((row.get("name")?, row.get("body")?))).collect()
    }

    pub async fn save_replica_memory(&self, primary: &str, body: &str) -> Result<()> {
        let save = "INSERT INTO replica_memories VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body";
        sql(save).bind(primary).bind(body).run(&*self.writers).await
    }
}
