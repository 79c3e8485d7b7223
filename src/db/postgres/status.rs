//! How far a standby is behind, whom it follows, and how busy a server is.

use std::time::Duration;

use super::session::Postgres;
use super::wire::Record;
use crate::db::{Channel, DbError, DbResult, Failure, Lag, Lineage};

/// What `max_load` can count among the other sessions.
const MEASURES: [(&str, &str); 3] =
    [("sessions", "true"), ("active_sessions", "state = 'active'"), ("blocked_sessions", "wait_event_type = 'Lock'")];

/// Any account sees whether the receiver has a row, though not what is in it.
const STANDBY: &str = "SELECT pg_is_in_recovery() AS recovering, EXISTS (SELECT FROM pg_stat_wal_receiver) AS receives,
    CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() END AS paused,
    pg_last_wal_replay_lsn() >= pg_last_wal_receive_lsn() AS caught_up,
    extract(epoch FROM now() - coalesce(pg_last_xact_replay_timestamp(), pg_postmaster_start_time())) AS seconds,
    current_setting('primary_slot_name') <> '' AS has_slot,
    (SELECT sender_host || ':' || sender_port FROM pg_stat_wal_receiver) AS upstream";

impl Postgres {
    /// The age of the last replayed commit counts only while more is waiting, since an idle primary commits nothing.
    pub(super) async fn standby_lag(&mut self) -> DbResult<Lag> {
        let standby = self.record(STANDBY).await?;
        Ok(match () {
            () if !standby.is("recovering") => Lag::NotAReplica,
            () if standby.is("paused") => Lag::Unknown("its replay is paused".to_owned()),
            () if !standby.is("receives") => Lag::Unknown("it is not receiving WAL".to_owned()),
            () if standby.is("caught_up") => Lag::Seconds(0),
            () => Lag::Seconds(standby.number("seconds")),
        })
    }

    pub(super) async fn wal_position(&mut self) -> DbResult<u64> {
        let sql =
            "SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
            - '0/0' AS position";
        Ok(self.record(sql).await?.number("position"))
    }

    /// A standby shares its primary's system identifier, however many others stand between them.
    pub(super) async fn descent(&mut self) -> DbResult<Lineage> {
        let standby =
            self.record(if self.is_aurora() { "SELECT pg_is_in_recovery() AS recovering" } else { STANDBY }).await?;
        let uuid = format!("{}:{}", self.facts.text("system"), self.facts.text("database_id"));
        let channel = Channel {
            endpoint: standby.get("upstream").unwrap_or("another cluster").to_owned(),
            server_id: 1,
            uuid: uuid.clone(),
            has_slot: standby.is("has_slot"),
            ..Channel::default()
        };
        let channels = standby.is("recovering").then_some(channel).into_iter().collect();
        Ok(Lineage { uuid, channels, ..Lineage::default() })
    }

    /// Another account's session may hide its state, and then counts as active.
    pub(super) async fn serves_others(&mut self) -> DbResult<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_stat_activity
            WHERE datname IS NOT NULL AND usename IS NOT NULL AND application_name NOT LIKE 'stowdeck%'
            AND (state IS DISTINCT FROM 'idle' OR state_change > now() - interval '1 s')) AS found";
        Ok(self.record_if_allowed(sql).await?.is_some_and(|answer| answer.is("found")))
    }

    pub(super) async fn sleep_timed(&mut self, span: Duration) -> DbResult<Option<Duration>> {
        // Windows ends a sleep only at its next tick, up to 16 ms later.
        let sql = format!(
            "SELECT pg_sleep({})::text, 1e6 * extract(epoch FROM clock_timestamp() - statement_timestamp()) AS took
             WHERE version() !~ 'Visual C|mingw|windows'",
            span.as_secs_f64()
        );
        let answer = self.record_if_allowed(&sql).await?.filter(|answer| answer.get("took").is_some());
        Ok(answer.map(|answer| Duration::from_micros(answer.number("took"))))
    }

    async fn record_if_allowed(&mut self, sql: &str) -> DbResult<Option<Record>> {
        match self.record(sql).await {
            Err(error) if matches!(error.failure, Failure::Denied | Failure::Other) => Ok(None),
            other => other.map(Some),
        }
    }

    pub(super) async fn count_sessions(&mut self, measure: &str) -> DbResult<u64> {
        let server = self.server.name.clone();
        let Some((_, condition)) = MEASURES.iter().find(|(name, _)| name.eq_ignore_ascii_case(measure)) else {
            let known = MEASURES.map(|(name, _)| name).join(", ");
            let cause = format!("{server} has no status number {measure}; it has {known}");
            return Err(DbError::new(Failure::Other, cause));
        };
        let sql = format!(
            "SELECT count(*), pg_has_role('pg_read_all_stats', 'USAGE') AS sees, quote_ident(current_user) AS account
             FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid() AND {condition}"
        );
        let answer = self.record(&sql).await?;
        if !answer.is("sees") {
            let remedy = format!("GRANT pg_read_all_stats TO {}", answer.text("account"));
            let cause = format!("{server} hides other accounts' sessions; run {remedy}");
            return Err(DbError::new(Failure::Denied, cause));
        }
        Ok(answer.number("count"))
    }
}
