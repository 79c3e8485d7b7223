//! Amazon Aurora, whose readers share the writer's storage and replay no WAL.

use super::session::{Postgres, Purpose};
use super::wire::Record;
use crate::db::{DbResult, Failure, Follower, Lag, Progress};

const READERS: &str = "SELECT server_id AS name, replica_lag_in_msec::int8 / 1000 AS seconds
    FROM aurora_replica_status() WHERE session_id <> 'MASTER_SESSION_ID'";

impl Postgres {
    pub(super) fn is_aurora(&self) -> bool {
        self.facts.is("is_aurora")
    }

    pub(super) async fn reader_lag(&mut self) -> DbResult<Lag> {
        if !self.record("SELECT pg_is_in_recovery() AS reads").await?.is("reads") {
            return Ok(Lag::NotAReplica);
        }
        let sql = format!("{READERS} AND server_id = aurora_db_instance_identifier()");
        let own = self.records_for(Purpose::Untouched, &sql).await?.pop().filter(|own| own.get("seconds").is_some());
        Ok(own.map_or(Lag::Unknown("it reports none".to_owned()), |own| Lag::Seconds(own.number("seconds"))))
    }

    /// None is waited for before a delete: whatever the writer has committed, a promoted reader has too.
    pub(super) async fn list_readers(&mut self) -> DbResult<Vec<Follower>> {
        let reader = |row: &Record| Follower {
            name: row.text("name").to_owned(),
            progress: row.get("seconds").map(|_| (Progress { received: 0, applied: 0 }, row.number("seconds"))),
            ..Follower::default()
        };
        match self.records_for(Purpose::Untouched, READERS).await {
            Err(error) if error.failure == Failure::Denied => Ok(Vec::new()),
            rows => Ok(rows?.iter().map(reader).collect()),
        }
    }
}
