//! Whose lock is in the way.

use super::catalog::about;
use super::session::Postgres;
use crate::db::{Awaited, DbResult};
use crate::model::Blocker;

/// Another account's session shows little more than its number and name, short of `pg_read_all_stats`.
const SESSIONS: &str =
    "SELECT pid, usename, coalesce(client_hostname, host(client_addr)) AS host, state LIKE 'idle%' AS is_idle,
        extract(epoch FROM now() - xact_start)::int8 AS age, CASE WHEN state IS NOT NULL THEN query END AS query";

impl Postgres {
    pub(super) async fn find_blocker(&mut self, awaited: Awaited<'_>) -> DbResult<Option<Blocker>> {
        let holders = |table, modes: &str| {
            format!(
                "{}{SESSIONS} FROM pg_locks JOIN pg_stat_activity USING (pid)
                 WHERE granted AND relation IN (SELECT oid FROM tree) AND datname = current_database() AND pid <> pg_backend_pid() {modes}
                 ORDER BY mode NOT IN ('AccessExclusiveLock', 'ExclusiveLock', 'ShareRowExclusiveLock', 'ShareLock'), xact_start LIMIT 1",
                about(table)
            )
        };
        let sql = match awaited {
            Awaited::Table(table) => holders(table, ""),
            // Row locks are kept in the rows, and listed nowhere.
            Awaited::Rows(table) => holders(table, "AND mode IN ('RowShareLock', 'RowExclusiveLock')"),
            Awaited::ByThread(thread) => {
                format!(
                    "{SESSIONS} FROM pg_stat_activity WHERE pid = ANY (pg_blocking_pids({thread})) ORDER BY xact_start LIMIT 1"
                )
            }
        };
        Ok(self.records(&sql).await?.first().map(|session| Blocker {
            thread: session.number("pid"),
            account: session.text("usename").to_owned(),
            host: session.text("host").to_owned(),
            age_seconds: session.number("age"),
            statement: Blocker::without_values(session.text("query"), false),
            kill: format!("SELECT pg_terminate_backend({})", session.number("pid")),
            is_idle: session.is("is_idle"),
            is_guess: matches!(awaited, Awaited::Rows(_)),
        }))
    }
}
