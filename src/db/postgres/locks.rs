//! Advisory locks, and ending a run's earlier connections.

use super::session::{Postgres, Purpose, tag_suffix};
use super::values::quoted;
use crate::db::{DbResult, Failure};
use crate::model::fingerprint;

/// Long enough for the server to notice that a killed run's connection is gone.
const WAIT: &str = "SET LOCAL lock_timeout = '3s'";
/// The server gives up on a silent host within a minute, and so frees the lock.
const KEEPALIVES: &str = "SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3";

impl Postgres {
    /// Through a pooler the lock is held only during each transaction. Getting it once still proves that a dead
    /// run's transaction is over, and the archive's marker keeps live movers apart.
    pub(super) async fn take_advisory_lock(&mut self, name: &str) -> DbResult<Option<String>> {
        let digits: String = fingerprint(&format!("stowdeck:{name}")).chars().take(15).collect();
        let key = i64::from_str_radix(&digits, 16).unwrap_or_default();
        let direct = self.facts.is("direct");
        let take = match direct {
            true => format!("{WAIT}; {KEEPALIVES}; SELECT pg_advisory_lock({key})"),
            false => format!("{WAIT}; SELECT pg_advisory_xact_lock({key})"),
        };
        match self.records(&take).await {
            Err(error) if error.failure == Failure::Busy => {}
            taken => {
                self.relocked.extend((!direct).then_some(key));
                return taken.map(|_| None);
            }
        }
        let high = key >> 32;
        let low = key & 0xffff_ffff;
        let holder = format!(
            "SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted AND classid = {high} AND objid = {low}"
        );
        Ok(Some(format!("process {} on {}", self.record(&holder).await?.text("pid"), self.server.name)))
    }

    /// A pooler's idle session still bears its last client's name, and is no longer ours to end.
    pub(super) async fn end_tagged(&mut self, tag: &str) -> DbResult<()> {
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
             WHERE usename = session_user AND pid <> pg_backend_pid() AND application_name LIKE {}{}",
            quoted(&format!("stowdeck%{}", tag_suffix(tag))),
            if self.facts.is("direct") { "" } else { " AND state <> 'idle'" }
        );
        self.records_for(Purpose::Untouched, &sql).await.map(drop)
    }
}
