//! Whose lock is in the way. Where the server keeps no list of locks, the likeliest session stands in.
//!
//! `data_locks` is never read: listing a large transaction's row locks stalls the server.

use super::session::{MySql, Record};
use crate::db::{Awaited, DbResult, Dialect, Failure};
use crate::model::Blocker;

const SESSIONS: &str = "SELECT p.id, p.user, p.host, p.command, p.info,
        coalesce(timestampdiff(SECOND, trx_started, convert_tz(now(), @@time_zone, 'SYSTEM')), p.time) AS age
    FROM information_schema.processlist p LEFT JOIN information_schema.innodb_trx ON trx_mysql_thread_id = p.id
    WHERE p.id <> CONNECTION_ID() AND p.command IN ('Query', 'Execute', 'Sleep', 'Killed')";
const HOLDERS: &str = "SELECT processlist_id FROM performance_schema.metadata_locks held
    JOIN performance_schema.threads ON thread_id = held.owner_thread_id WHERE held.lock_status = 'GRANTED'";
/// It does not wait for a lock itself.
const IS_FREE: &str = "coalesce(p.state, '') NOT LIKE 'Waiting for%lock' AND coalesce(trx_state, '') <> 'LOCK WAIT'";

impl MySql {
    /// Empty where this server lacks a table, or this account may not read it.
    async fn if_readable(&mut self, sql: String) -> DbResult<Option<Record>> {
        match self.records(sql).await {
            Err(error) if error.failure == Failure::Lost => Err(error),
            rows => Ok(rows.ok().and_then(|mut rows| rows.pop())),
        }
    }

    /// Conditions on a session, the surest first, each with whether it is a guess.
    async fn suspects(&mut self, awaited: Awaited<'_>) -> DbResult<Vec<(String, bool)>> {
        let in_transaction = (format!("trx_started IS NOT NULL AND {IS_FREE}"), true);
        Ok(match awaited {
            Awaited::Rows(table) => {
                let this = self.catalog_row("object_schema", "object_name", table);
                let has_locks = format!("trx_rows_locked + trx_rows_modified > 0 AND {IS_FREE}");
                vec![(format!("{has_locks} AND p.id IN ({HOLDERS} AND {this})"), true), (has_locks, true)]
            }
            Awaited::Table(table) => {
                let this = self.catalog_row("object_schema", "object_name", table);
                // LOCK TABLES begins no transaction.
                let in_database = format!("p.db = {} AND {IS_FREE}", self.dialect.text(&table.database));
                vec![(format!("p.id IN ({HOLDERS} AND {this})"), false), in_transaction, (in_database, true)]
            }
            Awaited::ByThread(thread) => {
                let own = format!(
                    "SELECT state LIKE 'Waiting for%lock' AS is_on_table, db FROM information_schema.processlist WHERE id = {thread}"
                );
                let own = self.if_readable(own).await?.unwrap_or_default();
                let on_rows = format!(
                    "SELECT 1 FROM information_schema.innodb_trx WHERE trx_mysql_thread_id = {thread} AND trx_state = 'LOCK WAIT'"
                );
                if own.number("is_on_table") > 0 {
                    let wanted = format!(
                        "SELECT object_schema, object_name FROM performance_schema.metadata_locks JOIN performance_schema.threads
                         ON thread_id = owner_thread_id WHERE processlist_id = {thread} AND lock_status = 'PENDING'"
                    );
                    vec![
                        (
                            format!(
                                "p.id <> {thread} AND p.id IN ({HOLDERS} AND (object_schema, object_name) IN ({wanted}))"
                            ),
                            false,
                        ),
                        in_transaction,
                        (format!("p.db = {} AND {IS_FREE}", self.dialect.text(own.text("db"))), true),
                    ]
                } else if self.if_readable(on_rows).await?.is_some() {
                    let blocking = format!(
                        "trx_id IN (SELECT blocking_trx_id FROM information_schema.innodb_lock_waits
                         JOIN information_schema.innodb_trx w ON w.trx_id = requesting_trx_id WHERE w.trx_mysql_thread_id = {thread})"
                    );
                    vec![(blocking, false), (format!("trx_rows_locked + trx_rows_modified > 0 AND {IS_FREE}"), true)]
                } else {
                    Vec::new()
                }
            }
        })
    }

    pub(super) async fn find_blocker(&mut self, awaited: Awaited<'_>) -> DbResult<Option<Blocker>> {
        for (condition, is_guess) in self.suspects(awaited).await? {
            let oldest = format!("{SESSIONS} AND {condition} ORDER BY age DESC LIMIT 1");
            let Some(session) = self.if_readable(oldest).await? else { continue };
            let thread = session.number("id");
            let latest = format!(
                "SELECT sql_text AS info FROM performance_schema.events_statements_current
                 JOIN performance_schema.threads USING (thread_id) WHERE processlist_id = {thread}"
            );
            let latest = if session.get("info").is_some() { None } else { self.if_readable(latest).await? };
            return Ok(Some(Blocker {
                thread,
                account: session.text("user").to_owned(),
                host: session.text("host").to_owned(),
                age_seconds: session.number("age"),
                statement: Blocker::without_values(latest.as_ref().unwrap_or(&session).text("info"), true),
                is_idle: session.text("command") == "Sleep",
                is_guess,
                kill: format!("KILL {thread}"),
            }));
        }
        Ok(None)
    }
}
