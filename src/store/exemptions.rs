//! Restored rows that archive runs must leave alone for a while. Their ends are kept on the steady clock.

use anyhow::Result;

use super::{Store, to_json};
use crate::model::Moment;

impl Store {
    pub async fn exempt(&self, table_id: &str, label: &str, keys: &[&[u8]], run: i64, until: Moment) -> Result<()> {
        let until = self.clock().await?.steady_time(until);
        let insert = sqlx::query("REPLACE INTO exemptions SELECT ?, unhex(value), ?, ?, ? FROM json_each(?)");
        let insert = insert.bind(table_id).bind(label).bind(run).bind(until.0).bind(as_hex_list(keys)?);
        insert.execute(&self.writers).await?;
        Ok(())
    }

    /// The id of each list of rows that are still exempt, with a run that added to it.
    pub async fn exempt_tables(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query_as("SELECT table_id, max(run) FROM exemptions WHERE until > ? GROUP BY 1");
        Ok(query.bind(self.clock().await?.now().0).fetch_all(&self.pool).await?)
    }

    pub async fn exempt_among(&self, table_id: &str, keys: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT key FROM exemptions WHERE table_id = ? AND until > ? AND key IN (SELECT unhex(value) FROM json_each(?))",
        );
        let query = query.bind(table_id).bind(self.clock().await?.now().0).bind(as_hex_list(keys)?);
        Ok(query.fetch_all(&self.pool).await?)
    }

    /// For each restore run: its id, the table, the number of rows and the end of their exemption.
    pub async fn exemptions(&self) -> Result<Vec<(i64, String, u64, Moment)>> {
        let query =
            sqlx::query_as("SELECT run, label, count(*), max(until) FROM exemptions WHERE until > ? GROUP BY 1, 2");
        let clock = self.clock().await?;
        let rows: Vec<(i64, String, u64, i64)> = query.bind(clock.now().0).fetch_all(&self.pool).await?;
        let on_host = |(run, label, rows, until)| (run, label, rows, clock.host_time(Moment(until)));
        Ok(rows.into_iter().map(on_host).collect())
    }

    pub async fn lift_exemptions(&self, run: i64) -> Result<u64> {
        Ok(sqlx::query("DELETE FROM exemptions WHERE run = ?").bind(run).execute(&self.writers).await?.rows_affected())
    }
}

fn as_hex_list(keys: &[&[u8]]) -> Result<String> {
    to_json(&keys.iter().map(hex::encode).collect::<Vec<_>>())
}
