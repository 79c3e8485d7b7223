//! Whether commits have reached the disk, on a server that answers them earlier.
//!
//! With `innodb_flush_log_at_trx_commit` at 0 or 2 the redo log is flushed by a timer, and FLUSH ENGINE LOGS does not
//! hurry it. With `sync_binlog` other than 1, a commit that the redo log has only as prepared is undone by a crash that
//! cuts the binlog short. Either way it is safe once the redo log is flushed past it.

use super::Flavor;
use super::session::MySql;
use crate::db::{Boot, DbError, DbResult, Failure, Flushing, LONGEST_FLUSH_WAIT};

/// MariaDB's from 10.5, and MySQL's from 8.0.30. Any account may read them.
const WRITTEN: [&str; 2] = ["Innodb_lsn_current", "Innodb_redo_log_current_lsn"];
const FLUSHED: [&str; 2] = ["Innodb_lsn_flushed", "Innodb_redo_log_flushed_to_disk_lsn"];

impl MySql {
    /// `monitor_line` starts the line of InnoDB's monitor that has the same number on older servers.
    async fn log_number(&mut self, names: [&str; 2], monitor_line: &str) -> DbResult<u64> {
        let status =
            self.record(format!("SHOW GLOBAL STATUS WHERE variable_name IN ('{}')", names.join("', '"))).await?;
        if status.number("value") > 0 {
            return Ok(status.number("value"));
        }
        let monitor = self.records_needing("SHOW ENGINE INNODB STATUS", "PROCESS").await?.pop().unwrap_or_default();
        let number =
            monitor.text("status").lines().rev().find_map(|line| line.strip_prefix(monitor_line)?.trim().parse().ok());
        number.ok_or_else(|| DbError::new(Failure::Other, "it does not say how far its log is flushed"))
    }

    pub(super) async fn flushed_up_to(&mut self) -> DbResult<u64> {
        self.log_number(FLUSHED, "Log flushed up to").await
    }

    /// Whether a commit flushes the redo log, and the binlog. They are asked anew, since they can change in mid-run.
    async fn syncs(&mut self) -> DbResult<(bool, bool)> {
        if self.dialect.flavor == Flavor::TiDb {
            return Ok((true, true));
        }
        let sql = "SELECT @@global.innodb_flush_log_at_trx_commit IN (1, 3) AS redo,
            NOT @@global.log_bin OR @@global.sync_binlog = 1 AS binlog";
        let is_synced = self.record(sql.to_owned()).await?;
        Ok((is_synced.number("redo") == 1, is_synced.number("binlog") == 1))
    }

    pub(super) async fn present_flushing(&mut self) -> DbResult<Flushing> {
        if self.syncs().await? == (true, true) {
            return Ok(Flushing::AtCommit);
        }
        let may_have_replicas = ["log_bin", "wsrep_on"].iter().any(|name| self.variables.text(name) == "ON");
        let boot = Boot { number: self.start_second().await?, may_have_replicas };
        Ok(if self.why_no_wait().await?.is_none() { Flushing::Lazily(boot) } else { Flushing::Seldom(boot) })
    }

    /// UUID_SHORT() has it above a counter of 24 bits, and unlike the uptime needs no clock. A counter that overflows
    /// only looks like a restart. That second is waited out, so the next start has another.
    pub(super) async fn start_second(&mut self) -> DbResult<u64> {
        let sql = "SELECT UUID_SHORT() >> 24 AS started, SLEEP((UUID_SHORT() >> 24) % (1 << 32) = UNIX_TIMESTAMP())";
        Ok(self.record(sql.to_owned()).await?.number("started"))
    }

    pub(super) async fn unflushed_up_to(&mut self) -> DbResult<Option<u64>> {
        let (syncs_redo, syncs_binlog) = self.syncs().await?;
        if syncs_redo && syncs_binlog {
            return Ok(None);
        }
        let written = self.log_number(WRITTEN, "Log sequence number").await?;
        if syncs_redo {
            // It takes RELOAD. Without that, the next commit or the timer flushes.
            self.records_if_allowed("FLUSH NO_WRITE_TO_BINLOG ENGINE LOGS").await?;
        }
        Ok(Some(written))
    }

    pub(super) async fn why_no_flush(&mut self) -> DbResult<Option<String>> {
        if self.dialect.flavor == Flavor::MySql
            && self.status_value("Innodb_redo_log_enabled").await?.text("value") == "OFF"
        {
            return Ok(Some(format!(
                "{} has no redo log, so a crash there would lose rows that were archived; run ALTER INSTANCE ENABLE INNODB REDO_LOG",
                self.server.name
            )));
        }
        let Some(settings) = self.server.weak_commits.clone() else { return Ok(None) };
        let Some(cause) = self.why_no_wait().await? else { return Ok(None) };
        let server_name = &self.server.name;
        Ok(Some(format!(
            "{server_name} has {settings}, so a crash there could lose rows that were archived, and {cause}, or set 1"
        )))
    }

    async fn why_no_wait(&mut self) -> DbResult<Option<String>> {
        let timer =
            self.record("SELECT @@global.innodb_flush_log_at_timeout AS seconds".to_owned()).await?.number("seconds");
        match self.flushed_up_to().await {
            Err(error) if error.may_pass() => Err(error),
            Err(error) => Ok(Some(error.message)),
            Ok(_) => Ok((timer > LONGEST_FLUSH_WAIT.as_secs())
                .then(|| format!("it flushes only every {timer} s; lower innodb_flush_log_at_timeout"))),
        }
    }
}
