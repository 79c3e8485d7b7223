//! How a server is doing: its replication and its load.

use super::Flavor;
use super::session::{MySql, Record};
use crate::db::{Channel, DbError, DbResult, Dialect, Failure, Lag, Lineage};

/// InnoDB's history list: the changes that are not yet purged. MySQL has no status variable for it.
const UNDO_HISTORY: &str = "undo_history";

/// A column of the replica's status, which MySQL 8.0.22 renamed.
pub(super) fn field<'a>(status: &'a Record, name: &str) -> &'a str {
    let renamed = name.replace("master", "source").replace("slave", "replica");
    status.get(name).or(status.get(&renamed)).unwrap_or_default()
}

pub(super) fn number(status: &Record, name: &str) -> u64 {
    field(status, name).parse().unwrap_or(0)
}

/// Why a channel brings no changes.
pub(super) fn halt(status: &Record) -> Option<String> {
    let stopped = |what: &str, errors: &[&str]| {
        // The error's text may quote a row.
        let error = errors.iter().map(|name| number(status, name)).find(|number| *number > 0);
        Some(format!("{what}{}", error.map(|number| format!(" (error {number})")).unwrap_or_default()))
    };
    match (field(status, "slave_io_running"), field(status, "slave_sql_running")) {
        ("Yes", "Yes") => None,
        ("No", "No") => stopped("replication is stopped", &["last_sql_errno", "last_io_errno"]),
        (_, "Yes") => stopped("it is not connected to its primary", &["last_io_errno"]),
        _ => stopped("its SQL thread is stopped", &["last_sql_errno"]),
    }
}

fn lag(status: &Record) -> Lag {
    match (halt(status), field(status, "seconds_behind_master").parse()) {
        (Some(cause), _) => Lag::Unknown(cause),
        (None, Ok(seconds)) => Lag::Seconds(seconds),
        (None, Err(_)) => Lag::Unknown("it reports none".to_owned()),
    }
}

fn channel(status: &Record) -> Channel {
    // MariaDB's positions are DOMAIN-SERVER-NUMBER, and MySQL's are UUID:RANGES.
    let by_id = status.text("gtid_slave_pos").split(',').filter_map(|position| position.split('-').nth(1));
    let by_uuid = status.text("executed_gtid_set").split(',').filter_map(|set| Some(set.split_once(':')?.0.trim()));
    Channel {
        has_slot: false,
        endpoint: format!("{}:{}", field(status, "master_host"), field(status, "master_port")),
        port: number(status, "master_port"),
        server_id: number(status, "master_server_id"),
        uuid: field(status, "master_uuid").to_owned(),
        position: (field(status, "slave_io_running") == "Yes" && !field(status, "master_log_file").is_empty())
            .then(|| (field(status, "master_log_file").to_owned(), number(status, "read_master_log_pos"))),
        origins: by_id.chain(by_uuid).map(str::to_owned).collect(),
    }
}

impl MySql {
    /// A row for each channel.
    pub(super) async fn replica_status(&mut self) -> DbResult<Vec<Record>> {
        let (statement, privilege) = match self.dialect.flavor {
            Flavor::TiDb => return Ok(Vec::new()),
            Flavor::MariaDb if self.dialect.version >= [10, 5, 9] => ("SHOW ALL SLAVES STATUS", "REPLICA MONITOR"),
            Flavor::MariaDb => ("SHOW ALL SLAVES STATUS", "REPLICATION CLIENT"),
            Flavor::MySql if self.dialect.version >= [8, 0, 22] => ("SHOW REPLICA STATUS", "REPLICATION CLIENT"),
            Flavor::MySql => ("SHOW SLAVE STATUS", "REPLICATION CLIENT"),
        };
        self.records_needing(statement, privilege).await
    }

    pub(super) async fn records_needing(&mut self, statement: &str, privilege: &str) -> DbResult<Vec<Record>> {
        match self.records(statement.to_owned()).await {
            Err(error) if error.failure == Failure::Denied => {
                let grant = format!("GRANT {privilege} ON *.* TO {}", self.grantee());
                let cause = format!("a privilege is missing; on {} run {grant}", self.server.name);
                Err(DbError::new(Failure::Denied, cause))
            }
            other => other,
        }
    }

    /// `None` when the account may not ask, or the server does not know the statement.
    pub(super) async fn records_if_allowed(&mut self, statement: &str) -> DbResult<Option<Vec<Record>>> {
        match self.records(statement.to_owned()).await {
            Err(error) if matches!(error.failure, Failure::Denied | Failure::Other) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The worst of its channels.
    pub(super) async fn read_lag(&mut self) -> DbResult<Lag> {
        let badness = |lag: &Lag| if let Lag::Seconds(seconds) = lag { *seconds } else { u64::MAX };
        Ok(self.replica_status().await?.iter().map(lag).max_by_key(badness).unwrap_or(Lag::NotAReplica))
    }

    pub(super) async fn read_lineage(&mut self) -> DbResult<Lineage> {
        let channels = match self.replica_status().await {
            Err(error) if error.failure == Failure::Denied => Vec::new(),
            status => status?.iter().map(channel).collect(),
        };
        let mut lineage = Lineage {
            server_id: self.variables.number("server_id"),
            uuid: self.variables.text("server_uuid").to_owned(),
            port: self.variables.number("port"),
            reported_port: self.variables.number("report_port"),
            channels,
            is_relay: ["log_slave_updates", "log_replica_updates"].iter().any(|name| self.variables.text(name) == "ON"),
            ..Lineage::default()
        };
        // A UUID needs no further evidence.
        if lineage.uuid.is_empty() {
            let log = self.records_if_allowed("SHOW MASTER STATUS").await?;
            lineage.position = log
                .map(|mut rows| rows.pop().unwrap_or_default())
                .map(|row| (row.text("file").to_owned(), row.number("position")));
            let hosts = self.records_if_allowed("SHOW SLAVE HOSTS").await?;
            lineage.replicas =
                hosts.map(|rows| rows.iter().map(|row| (row.number("server_id"), row.number("port"))).collect());
        }
        Ok(lineage)
    }

    pub(super) async fn read_load(&mut self, measure: &str) -> DbResult<Option<u64>> {
        let rows = match self.dialect.flavor {
            Flavor::MySql if measure.eq_ignore_ascii_case(UNDO_HISTORY) => {
                let sql = "SELECT `count` AS value FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'";
                self.records_needing(sql, "PROCESS").await?
            }
            _ => {
                let name =
                    if measure.eq_ignore_ascii_case(UNDO_HISTORY) { "Innodb_history_list_length" } else { measure };
                self.records(format!("SHOW GLOBAL STATUS LIKE {}", self.dialect.text(name))).await?
            }
        };
        Ok(rows.first().and_then(|row| row.text("value").parse::<f64>().ok()).map(|value| value as u64))
    }
}
