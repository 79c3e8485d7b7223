//! Advisory locks, and ending a run's earlier connections.

use super::session::MySql;
use crate::db::{DbError, DbResult, Dialect, Failure};

/// Long enough for the server to notice that a killed run's connection is gone.
const WAIT_SECONDS: u32 = 3;

impl MySql {
    /// TiDB does not know the holder on another node, and ProxySQL reads a KILL's number as one of its own.
    fn knows_holders(&self) -> bool {
        !self.server.is_tidb && !self.is_behind_proxysql
    }

    pub(super) async fn take_named_lock(&mut self, name: &str) -> DbResult<Option<String>> {
        if !self.has_named_locks {
            return Ok(None);
        }
        let name = self.dialect.text(&format!("stowdeck:{name}"));
        let holder = if self.knows_holders() { format!("IS_USED_LOCK({name})") } else { "NULL".to_owned() };
        let answer = self.record(format!("SELECT GET_LOCK({name}, {WAIT_SECONDS}) AS got, {holder} AS holder")).await?;
        let holder = answer.get("holder").map_or("a session".to_owned(), |thread| format!("thread {thread}"));
        Ok((answer.text("got") != "1").then(|| format!("{holder} on {}", self.server.name)))
    }

    /// The tag is a lock that only that connection holds, so a thread id that was handed out again is never hit.
    pub(super) async fn end_tagged(&mut self, tag: &str) -> DbResult<()> {
        if !self.has_named_locks {
            return Ok(());
        }
        let tag = self.dialect.text(tag);
        if !self.knows_holders() {
            if self.record(format!("SELECT GET_LOCK({tag}, {WAIT_SECONDS}) AS got")).await?.text("got") != "1" {
                let cause =
                    format!("an earlier connection is still at work on {}, where it cannot be ended", self.server.name);
                return Err(DbError::new(Failure::Busy, cause));
            }
            return self.execute(format!("DO RELEASE_LOCK({tag})")).await;
        }
        match self.record(format!("SELECT IS_USED_LOCK({tag}) AS thread")).await?.number("thread") {
            0 => Ok(()),
            // It may end by itself meanwhile.
            thread => self
                .execute(format!("KILL {thread}"))
                .await
                .or_else(|error| if error.failure == Failure::Other { Ok(()) } else { Err(error) }),
        }
    }
}
