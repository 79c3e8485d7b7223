//! What only TiDB must be asked.

use super::session::MySql;
use crate::db::DbResult;
use crate::model::{Moment, fingerprint};

/// What format 1 called every cluster.
const ANY_CLUSTER: &str = "TiDB";
/// From this release named locks hold across the cluster.
const FIRST_WITH_LOCKS: [u32; 2] = [6, 1];
const HALF_YEAR_SECONDS: i64 = 15_778_476;

impl MySql {
    /// Every node serves the same tables, and a balancer may pick another at each connection.
    pub(super) async fn learn_cluster(&mut self, endpoint: &str) -> DbResult<()> {
        let about = self.record("SELECT tidb_version() AS about".to_owned()).await?;
        let release = about.text("about").lines().next().and_then(|line| line.rsplit_once(" v")).unwrap_or_default().1;
        let release = Vec::from_iter(release.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()));
        self.has_named_locks = release[..] >= FIRST_WITH_LOCKS[..];
        let sql = "SELECT variable_value AS id FROM mysql.tidb WHERE variable_name = 'cluster_id'";
        let id = self.records_if_allowed(sql).await?.and_then(|mut rows| rows.pop());
        let by_id = id.map(|row| format!("TiDB {}", row.text("id")));
        if by_id.is_none() && self.has_named_locks {
            let beacon = fingerprint(&format!("{} {} {:?}", Moment::now().0, std::process::id(), self.server.thread));
            self.take_named_lock(&beacon).await?;
            self.server.beacon = Some(beacon);
        }
        // With neither an id nor a lock, two addresses may be one cluster, and must be taken for one.
        let by_address = self.has_named_locks.then(|| format!("TiDB at {endpoint}"));
        let mut identities = by_id.into_iter().chain(by_address).chain([ANY_CLUSTER.to_owned()]);
        self.server.identity = identities.next().unwrap_or_default();
        self.server.former_identities = identities.collect();
        self.server.read_only |= self.is_cluster_read_only().await?;
        Ok(())
    }

    /// TiDB ignores `read_only`, and lets a privileged account write past these.
    pub(super) async fn is_cluster_read_only(&mut self) -> DbResult<bool> {
        let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('tidb_super_read_only', 'tidb_restricted_read_only')";
        Ok(self.records(sql.to_owned()).await?.iter().any(|row| !matches!(row.text("value"), "0" | "OFF")))
    }

    /// Whether the session's zone has had several offsets, going by each January and July that a TIMESTAMP can hold.
    pub(super) async fn zone_shifts(&mut self) -> DbResult<bool> {
        let offset = |nth: i64| {
            let unix = 14 * 86_400 + nth * HALF_YEAR_SECONDS;
            format!("TIMESTAMPDIFF(SECOND, '1970-01-01', FROM_UNIXTIME({unix})) - {unix}")
        };
        let offsets = Vec::from_iter((0..136).map(offset)).join(", ");
        Ok(self.record(format!("SELECT LEAST({offsets}) <> GREATEST({offsets}) AS shifts")).await?.text("shifts")
            != "0")
    }
}
