//! Restored rows that archive runs must leave alone for a while. Their ends are kept on the steady clock.

use anyhow::Result;

use super::{Row, Store, sql};
use crate::model::Moment;

impl Store {
    pub async fn exempt(&self, table_id: &str, label: &str, keys: &[&[u8]], run: i64, until: Moment) -> Result<()> {
        let until = self.clock().await?.steady_time(until);
        let insert = sql("INSERT INTO exemptions SELECT DISTINCT ?1, value, ?2, ?3, ?4 FROM ?5 AS listed WHERE true
             ON CONFLICT (table_id, key) DO UPDATE SET label = ?2, run = ?3, until = ?4");
        insert.bind(table_id).bind(label).bind(run).bind(until).bind(keys).run(&*self.writers).await
    }

    /// The id of each list of rows that are still exempt, with a run that added to it.
    pub async fn exempt_tables(&self) -> Result<Vec<(String, i64)>> {
        let query = sql("SELECT table_id, max(run) AS run FROM exemptions WHERE until > ? GROUP BY 1");
        let rows = query.bind(self.clock().await?.now()).rows(&*self.pool).await?;
        rows.iter().map(|row| Ok((row.get("table_id")?, row.get("run")?))).collect()
    }

    pub async fn some_exempt(&self, table_id: &str) -> Result<Vec<Vec<u8>>> {
        sql("SELECT key FROM exemptions WHERE table_id = ? LIMIT 100").bind(table_id).column(&*self.pool).await
    }

    pub async fn exempt_among(&self, table_id: &str, keys: &[&[u8]]) -> Result<Vec<Vec<u8>>> {
        let query = sql("SELECT key FROM exemptions WHERE table_id = ? AND until > ? AND key IN ?");
        query.bind(table_id).bind(self.clock().await?.now()).bind(keys).column(&*self.pool).await
    }

    /// For each restore run: its id, the table, the number of rows and the end of their exemption.
    pub async fn exemptions(&self) -> Result<Vec<(i64, String, u64, Moment)>> {
        let query = "SELECT run, label, count(*) AS keys, max(until) AS until FROM exemptions WHERE until > ? GROUP BY 1, 2 ORDER BY 1, 2";
        let clock = self.clock().await?;
        let on_host =
            |row: &Row| Ok((row.get("run")?, row.get("label")?, row.get("keys")?, clock.host_time(row.get("until")?)));
        sql(query).bind(clock.now()).rows(&*self.pool).await?.iter().map(on_host).collect()
    }

    pub async fn lift_exemptions(&self, run: i64) -> Result<u64> {
        self.writers.change(sql("DELETE FROM exemptions WHERE run = ?").bind(run)).await
    }
}
