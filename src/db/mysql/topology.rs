//! The servers that a server gives its changes to, takes them from, and descends from.

use super::Flavor;
use super::session::{MySql, Record};
use super::status::{field, halt, number};
use crate::db::{
    Ancestry, DbResult, Dialect, Failure, Follower, LogMark, Progress, Registration, Role, TableName, Upstream, Written,
};

const FILTERS: [&str; 6] = [
    "replicate_do_db",
    "replicate_ignore_db",
    "replicate_do_table",
    "replicate_ignore_table",
    "replicate_wild_do_table",
    "replicate_wild_ignore_table",
];

/// Whether a channel's filters surely leave the table out. Servers differ in whether case matters in a table's filter.
pub(super) fn leaves_out(status: &Record, variables: &Record, name: &TableName) -> bool {
    let folds_case = variables.text("lower_case_table_names") != "0";
    [true, folds_case].into_iter().all(|folds_tables| filters_out(status, name, folds_case, folds_tables))
}

/// The same for a DROP DATABASE, which of all table filters minds only patterns that fit any table, and only where
/// there is no database filter.
fn leaves_database_out(status: &Record, variables: &Record, name: &TableName) -> bool {
    let has_database_filter = FILTERS[..2].iter().any(|filter| !status.text(filter).is_empty());
    let minded = if has_database_filter { &FILTERS[..2] } else { &FILTERS[4..] };
    leaves_out(&status.only(minded), variables, &name.beside(""))
}

fn filters_out(status: &Record, name: &TableName, folds_databases: bool, folds_tables: bool) -> bool {
    let spelled = |text: &str, folds: bool| if folds { text.to_lowercase() } else { text.to_owned() };
    let database = spelled(&name.database, folds_databases);
    let table = spelled(&format!("{}.{}", name.database, name.table), folds_tables);
    let list = |filter: &str| -> Vec<String> {
        let folds = if filter.ends_with("_db") { folds_databases } else { folds_tables };
        status.text(filter).split(',').filter(|item| !item.is_empty()).map(|item| spelled(item, folds)).collect()
    };
    let is_like = |pattern: &String| {
        let escaped = regex_lite::escape(&pattern.replace("\\_", "\0"));
        let pattern = escaped.replace('%', ".*").replace('_', ".").replace('\0', "_");
        regex_lite::Regex::new(&format!("^{pattern}$")).is_ok_and(|pattern| pattern.is_match(&table))
    };
    let [do_db, ignore_db, do_table, ignore_table, wild_do, wild_ignore] = FILTERS.map(list);
    // The order is that of MySQL's manual, "How Servers Evaluate Replication Filtering Rules".
    match () {
        () if !do_db.is_empty() && !do_db.contains(&database) => true,
        () if do_db.is_empty() && ignore_db.contains(&database) => true,
        () if do_table.contains(&table) => false,
        () if ignore_table.contains(&table) => true,
        () if wild_do.iter().any(is_like) => false,
        () => wild_ignore.iter().any(is_like) || !do_table.is_empty() || !wild_do.is_empty(),
    }
}

fn position(status: &Record, file: &str, offset: &str) -> u64 {
    let file: u64 = field(status, file).rsplit('.').next().and_then(|digits| digits.parse().ok()).unwrap_or(0);
    (file << 32) + number(status, offset)
}

fn progress(status: &Record) -> Progress {
    Progress {
        received: position(status, "master_log_file", "read_master_log_pos"),
        applied: position(status, "relay_master_log_file", "exec_master_log_pos"),
    }
}

/// MariaDB's, each as its domain, its server and its number.
fn gtids(list: &str) -> impl Iterator<Item = [u64; 3]> {
    list.split(',').filter_map(|gtid| {
        gtid.trim().split('-').map_while(|part| part.parse().ok()).collect::<Vec<_>>().try_into().ok()
    })
}

impl MySql {
    pub(super) async fn status_value(&mut self, name: &str) -> DbResult<Record> {
        self.record(format!("SHOW GLOBAL STATUS LIKE '{name}'")).await
    }

    /// What the replicas have reported of themselves, where the account may ask.
    async fn registered_replicas(&mut self) -> DbResult<Option<Vec<Record>>> {
        let is_renamed = self.dialect.flavor == Flavor::MySql && self.dialect.version >= [8, 0, 22];
        let statement = if is_renamed { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" };
        self.records_if_allowed(statement).await
    }

    /// The hosts of the threads that the account sees with `condition`.
    async fn thread_hosts(&mut self, condition: &str) -> DbResult<Vec<String>> {
        let sql = format!("SELECT host FROM information_schema.processlist WHERE {condition}");
        let host =
            |row: &Record| row.text("host").rsplit_once(':').map_or(row.text("host"), |(host, _)| host).to_owned();
        Ok(self.records_if_allowed(&sql).await?.iter().flatten().map(host).collect())
    }

    /// Any account can count all sessions, and list its own.
    pub(super) async fn has_earlier_sessions(&mut self) -> DbResult<bool> {
        let sql = "SELECT count(*) AS later FROM information_schema.processlist WHERE id >= CONNECTION_ID()";
        let later = self.record(sql.to_owned()).await?.number("later");
        let all = self.status_value("Threads_connected").await?.number("value");
        Ok(all == 0 || all > later)
    }

    pub(super) async fn list_followers(&mut self) -> DbResult<Vec<Follower>> {
        if self.variables.text("log_bin") != "ON" || self.dialect.flavor == Flavor::TiDb {
            return Ok(Vec::new());
        }
        let registered = self.registered_replicas().await?;
        // Every replica registers. A program that only reads the binlog need not.
        let unregistered = if registered.is_some() { Role::Other } else { Role::Standby };
        let registered = registered.unwrap_or_default();
        let mut hosts = self.thread_hosts("command LIKE 'Binlog Dump%'").await?;
        let known = registered.len().max(self.status_value("Slaves_connected").await?.number("value") as usize);
        hosts.resize(hosts.len().max(known), String::new());
        // Nothing ties a registration to its thread, so each port is tried on each host.
        let port = |row: &Record| row.number("port") as u16;
        let ports: Vec<u16> = registered.iter().map(port).chain([self.variables.number("port") as u16]).collect();
        let guessed = hosts.iter().flat_map(|host| ports.iter().map(|port| (host.clone(), *port)));
        let reported = registered.iter().map(|row| (row.text("host").to_owned(), port(row)));
        let addresses = Vec::from_iter(guessed.chain(reported).filter(|(host, port)| !host.is_empty() && *port > 0));
        let mut followers = Vec::new();
        for row in &registered {
            let has_host = !row.text("host").is_empty();
            let thread = hosts.remove(hosts.iter().position(|host| host == row.text("host")).unwrap_or(0));
            followers.push(Follower {
                name: if has_host { row.text("host").to_owned() } else { thread },
                registration: Some(Registration { server_id: row.number("server_id"), port: port(row), has_host }),
                role: Role::Standby,
                ..Follower::default()
            });
        }
        followers.extend(hosts.into_iter().map(|name| Follower { name, role: unregistered, ..Follower::default() }));
        Ok(followers.into_iter().map(|one| Follower { addresses: addresses.clone(), ..one }).collect())
    }

    /// Where none is connected now. The setting alone says little, since one option file often serves every server.
    pub(super) async fn has_had_semi_sync_replica(&mut self) -> DbResult<bool> {
        if self.variables.text("log_bin") != "ON" {
            return Ok(false);
        }
        let sql = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('rpl_semi_sync_master_enabled', 'rpl_semi_sync_source_enabled') AND value = 'ON'";
        if self.records(sql.to_owned()).await?.is_empty() {
            return Ok(false);
        }
        let sql =
            "SHOW GLOBAL STATUS WHERE variable_name LIKE 'Rpl_semi_sync_%' OR variable_name = 'Slave_connections'";
        let status = self.records(sql.to_owned()).await?;
        let has = |ending: &str| {
            status.iter().any(|row| row.text("variable_name").ends_with(ending) && row.number("value") > 0)
        };
        Ok((has("_yes_tx") || has("Slave_connections")) && !has("_clients"))
    }

    /// Empty where the account may not ask.
    async fn binlog_status(&mut self) -> DbResult<Record> {
        let is_renamed = self.dialect.flavor == Flavor::MySql && self.dialect.version >= [8, 2, 0];
        let statement = if is_renamed { "SHOW BINARY LOG STATUS" } else { "SHOW MASTER STATUS" };
        Ok(self.records_if_allowed(statement).await?.and_then(|mut rows| rows.pop()).unwrap_or_default())
    }

    /// MariaDB always has GTIDs, which take no privilege and pass through relays.
    pub(super) async fn latest_commit(&mut self) -> DbResult<Option<LogMark>> {
        let server_id = self.variables.number("server_id");
        match self.dialect.flavor {
            Flavor::MariaDb => {
                let answer =
                    self.record("SELECT @@gtid_domain_id AS own, @@gtid_binlog_state AS seen".to_owned()).await?;
                let own = gtids(answer.text("seen")).find(|gtid| gtid[..2] == [answer.number("own"), server_id]);
                Ok(own.map(|[stream, _, position]| LogMark { stream, position }))
            }
            Flavor::MySql => {
                let position = position(&self.binlog_status().await?, "file", "position");
                Ok((position > 0).then_some(LogMark { stream: server_id, position }))
            }
            Flavor::TiDb => Ok(None),
        }
    }

    pub(super) async fn applied_in(&mut self, stream: u64) -> DbResult<Option<u64>> {
        let channels = match self.replica_status().await {
            Err(error) if error.failure == Failure::Denied => None,
            channels => Some(channels?),
        };
        // A former replica keeps its last GTID.
        if self.dialect.flavor == Flavor::MariaDb && channels.as_ref().is_none_or(|channels| !channels.is_empty()) {
            let answer = self.record("SELECT @@gtid_slave_pos AS seen".to_owned()).await?;
            return Ok(gtids(answer.text("seen")).find(|[domain, ..]| *domain == stream).map(|[.., number]| number));
        }
        let channel = channels.iter().flatten().find(|status| number(status, "master_server_id") == stream);
        Ok(channel.map(|status| progress(status).applied))
    }

    pub(super) async fn read_written(&mut self) -> DbResult<Written> {
        let columns = match self.dialect.flavor {
            Flavor::MariaDb => "1 AS has_gtids, @@global.gtid_binlog_state AS gtids",
            _ => "@@global.gtid_mode = 'ON' AS has_gtids, @@global.gtid_executed AS gtids",
        };
        let facts = self.record(format!("SELECT @@global.read_only + 0 AS is_read_only, {columns}")).await?;
        Ok(Written {
            server_id: self.variables.number("server_id"),
            is_read_only: facts.number("is_read_only") > 0,
            position: Some(position(&self.binlog_status().await?, "file", "position")).filter(|own| *own > 0),
            gtids: (facts.number("has_gtids") > 0).then(|| facts.text("gtids").to_owned()),
        })
    }

    pub(super) async fn has_gtids(&mut self, theirs: &str) -> DbResult<bool> {
        if self.dialect.flavor != Flavor::MariaDb {
            let sql = format!("SELECT GTID_SUBSET({}, @@global.gtid_executed) AS has_all", self.dialect.text(theirs));
            return Ok(self.record(sql).await?.number("has_all") > 0);
        }
        let own_id = self.variables.number("server_id");
        let sql = "SELECT @@gtid_slave_pos AS applied, @@gtid_binlog_state AS logged";
        let own = self.record(sql.to_owned()).await?;
        // Primaries that share a domain number their transactions independently, so only one server's compare.
        let has = |[domain, server, number]: [u64; 3]| {
            let mut seen = gtids(own.text("applied")).chain(gtids(own.text("logged")));
            server == own_id || seen.any(|gtid| gtid[..2] == [domain, server] && gtid[2] >= number)
        };
        Ok(gtids(theirs).all(has))
    }

    /// With any `binlog_do_db`, the other list is not looked at.
    pub(super) async fn is_in_binlog(&mut self, database: &str) -> DbResult<bool> {
        let status = self.binlog_status().await?;
        Ok(match status.text("binlog_do_db") {
            "" => status.text("binlog_ignore_db").split(',').all(|own| own != database),
            // Case may not count there, and a replica is rather waited for in vain.
            wanted => wanted.split(',').any(|own| own.eq_ignore_ascii_case(database)),
        })
    }

    pub(super) async fn list_upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        self.upstreams_unless(|status, variables| leaves_out(status, variables, name), name).await
    }

    /// A filter that was set by a statement ends with the next restart, and so does not count.
    pub(super) async fn list_database_upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        if self.upstreams_unless(|_, _| false, name).await?.is_empty() {
            return Ok(Vec::new());
        }
        let passing = match self.dialect.flavor {
            Flavor::MariaDb => {
                "SELECT 1 FROM information_schema.system_variables
                 WHERE variable_name LIKE 'REPLICATE%' AND global_value_origin = 'SQL' AND global_value <> ''"
            }
            _ => {
                "SELECT 1 FROM performance_schema.replication_applier_filters
                 WHERE configured_by LIKE 'CHANGE%' AND filter_rule <> ''"
            }
        };
        let lasts = match self.records(passing.to_owned()).await {
            Err(error) if error.may_pass() => return Err(error),
            // The account may not ask, or the server is too old to say.
            found => found.unwrap_or_default().is_empty(),
        };
        let is_left_out = |status: &Record, variables: &Record| {
            lasts && leaves_out(status, variables, name) && leaves_database_out(status, variables, name)
        };
        self.upstreams_unless(is_left_out, name).await
    }

    /// `is_left_out` is given a channel's status and the server's variables.
    async fn upstreams_unless(
        &mut self,
        is_left_out: impl Fn(&Record, &Record) -> bool + Send,
        name: &TableName,
    ) -> DbResult<Vec<Upstream>> {
        let channels = match self.replica_status().await {
            Err(error) if error.failure == Failure::Denied => {
                let replays = self.status_value("Slaves_running").await?.number("value") > 0
                    || !self.thread_hosts("user = 'system user' AND state LIKE '% to send event'").await?.is_empty();
                let unnamed =
                    Upstream { name: format!("a server that it cannot name, since {error}"), ..Upstream::default() };
                return Ok(Vec::from_iter(replays.then_some(unnamed)));
            }
            channels => channels?,
        };
        let replicas = if channels.is_empty() { None } else { self.registered_replicas().await? };
        let upstream = |status: &Record| {
            let host = field(status, "master_host").to_owned();
            let port = number(status, "master_port") as u16;
            Upstream {
                name: format!("{host}:{port}"),
                address: Some((host, port)),
                is_stopped: field(status, "slave_io_running") == "No" && field(status, "slave_sql_running") == "No",
                is_mutual: replicas
                    .iter()
                    .flatten()
                    .any(|row| row.number("server_id") == number(status, "master_server_id")),
                is_renamed: [status, &self.variables]
                    .iter()
                    .any(|said| said.text("replicate_rewrite_db").contains(&name.database)),
                server_id: number(status, "master_server_id"),
                progress: progress(status),
                halt: halt(status),
            }
        };
        Ok(channels.iter().filter(|status| !is_left_out(status, &self.variables)).map(upstream).collect())
    }

    /// The sum over its channels.
    pub(super) async fn read_progress(&mut self) -> DbResult<Option<Progress>> {
        let channels = Vec::from_iter(self.replica_status().await?.iter().map(progress));
        Ok(Some(Progress {
            received: channels.iter().map(|one| one.received).sum(),
            applied: channels.iter().map(|one| one.applied).sum(),
        }))
    }

    pub(super) async fn applies_all_at_once(&mut self) -> DbResult<bool> {
        let is_plain = |status: &Record| {
            let filters = FILTERS.into_iter().chain(["replicate_rewrite_db"]);
            status.number("sql_delay") == 0 && filters.map(|filter| status.text(filter)).all(str::is_empty)
        };
        Ok(self.replica_status().await?.iter().all(is_plain) && self.variables.text("replicate_rewrite_db").is_empty())
    }

    pub(super) async fn applies_table_at_once(&mut self, name: &TableName, channel: Option<usize>) -> DbResult<bool> {
        let channels = self.replica_status().await?;
        // MariaDB has `from->to,…`, and MySQL `(from,to),…`.
        let renames = |said: &Record| {
            let pairs = said.text("replicate_rewrite_db").replace("->", ",");
            pairs.split(',').step_by(2).any(|from| from.trim_matches(['(', ' ']) == name.database)
        };
        let takes = |status: &Record| {
            status.number("sql_delay") == 0 && !leaves_out(status, &self.variables, name) && !renames(status)
        };
        let own = channel.and_then(|ordinal| channels.get(ordinal));
        Ok(own.map_or_else(|| channels.iter().all(takes), takes) && !renames(&self.variables))
    }

    pub(super) async fn read_ancestry(&mut self) -> DbResult<Ancestry> {
        let id = self.server.cluster.clone().unwrap_or_else(|| self.server.identity.clone());
        if self.server.is_tidb {
            return Ok(Ancestry { alias: id.clone(), id, ancestors: self.server.former_identities.clone() });
        }
        // MariaDB's positions are DOMAIN-SERVER-NUMBER, and MySQL's are UUID:RANGES.
        let (alias, sql, separator, ordinal) = match self.dialect.flavor {
            Flavor::MariaDb => {
                ("server_id", "SELECT CONCAT(@@gtid_slave_pos, ',', @@gtid_binlog_state) AS seen", '-', 1)
            }
            Flavor::MySql | Flavor::TiDb => ("server_uuid", "SELECT @@global.gtid_executed AS seen", ':', 0),
        };
        let alias = self.variables.text(alias).to_owned();
        let seen = self.records_if_allowed(sql).await?.and_then(|mut rows| rows.pop()).unwrap_or_default();
        let origins = seen.text("seen").split(',').filter_map(|position| position.trim().split(separator).nth(ordinal));
        let ancestors = origins.filter(|origin| !origin.is_empty() && *origin != alias).map(str::to_owned).collect();
        Ok(Ancestry { id, alias, ancestors })
    }
}
