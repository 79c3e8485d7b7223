//! Whether others are using a server, and how promptly it serves them.

use std::time::{Duration, Instant};

use super::session::MySql;
use crate::db::DbResult;

/// The server counts a statement as it begins, and a connection as it ends, so the two are a few apart.
const STATEMENTS_UNDER_WAY: u64 = 12;
/// Monitoring alone stays below this.
const IN_USE_PER_SECOND: f64 = 20.0;

impl MySql {
    pub(super) async fn serves_others(&mut self) -> DbResult<bool> {
        let status = self.records_if_allowed("SHOW GLOBAL STATUS LIKE 'Questions'").await?.unwrap_or_default();
        let all = status.first().map_or(0, |row| row.number("value"));
        let others = all.saturating_sub(self.own_statements.count());
        Ok(self.statements_of_others.replace((Instant::now(), others)).is_some_and(|(then, earlier)| {
            let since = others.saturating_sub(earlier + STATEMENTS_UNDER_WAY);
            since as f64 > IN_USE_PER_SECOND * then.elapsed().as_secs_f64()
        }))
    }

    pub(super) async fn sleep_timed(&mut self, span: Duration) -> DbResult<Option<Duration>> {
        // NOW is the statement's start. Windows ends a sleep only at its next tick, up to 16 ms later.
        let sql = format!(
            "SELECT SLEEP({}), TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) AS took FROM DUAL
             WHERE @@version_compile_os NOT LIKE 'Win%'",
            span.as_secs_f64()
        );
        let answer = self.records_if_allowed(&sql).await?.unwrap_or_default();
        Ok(answer.first().map(|row| Duration::from_micros(row.number("took"))))
    }
}
