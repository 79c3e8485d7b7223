//! Whether others are using a server, and how promptly it serves them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::session::MySql;
use crate::db::DbResult;

/// The server counts a statement as it begins, and a connection as it ends, so the two are a few apart.
const STATEMENTS_UNDER_WAY: u64 = 12;
/// Monitoring alone stays below this.
const IN_USE_PER_SECOND: f64 = 20.0;

/// Tells this process's statements on a server from those of others.
#[derive(Default)]
pub struct Activity {
    own: Arc<AtomicU64>,
    /// How many the others had run when it was last asked.
    last: Option<(Instant, u64)>,
}

impl Activity {
    pub fn on(identity: &str) -> Self {
        static BY_SERVER: Mutex<BTreeMap<String, Arc<AtomicU64>>> = Mutex::new(BTreeMap::new());
        let mut by_server = BY_SERVER.lock().unwrap_or_else(PoisonError::into_inner);
        Self { own: by_server.entry(identity.to_owned()).or_default().clone(), last: None }
    }

    pub fn count_statement(&self) {
        self.own.fetch_add(1, Ordering::Relaxed);
    }
}

impl MySql {
    pub(super) async fn serves_others(&mut self) -> DbResult<bool> {
        let status = self.records_if_allowed("SHOW GLOBAL STATUS LIKE 'Questions'").await?.unwrap_or_default();
        let all = status.first().map_or(0, |row| row.number("value"));
        let others = all.saturating_sub(self.activity.own.load(Ordering::Relaxed));
        Ok(self.activity.last.replace((Instant::now(), others)).is_some_and(|(then, earlier)| {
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
