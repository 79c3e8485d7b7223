//! MySQL, MariaDB and TiDB, over the text protocol. The binary one decodes a zero date as NULL.

mod access;
mod activity;
mod attachments;
mod backfills;
mod blockers;
mod catalog;
mod computing;
mod constants;
mod ddl;
mod dialect;
mod documents;
mod errors;
mod flushing;
mod footprint;
mod giving_way;
mod inserts;
mod named_locks;
mod odd_dates;
mod opening;
mod own_statements;
mod partitions;
mod references;
mod script;
mod session;
mod status;
mod tidb;
mod tls;
mod tls_relay;
mod topology;
mod types;
mod values;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::engine::Blindness;
use super::{
    Ancestry, Awaited, Cutoff, DbError, DbResult, Dialect, Engine, Failure, Flushing, Follower, ForeignKey, IdRuns,
    Index, Lag, Layout, Lineage, LogMark, Partitioner, Privilege, Progress, Reference, Row, Server, Sink, Table,
    TableFacts, TableName, TriggerEvent, Upstream, Written, latest_believed,
};
use crate::model::{Age, Blocker, Footprint, Unit};

pub use session::MySql;

const SCHEMA_CHANGE_DEADLINE: Duration = Duration::from_secs(12 * 3600);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum Flavor {
    #[default]
    MySql,
    MariaDb,
    TiDb,
}

#[async_trait]
impl Engine for MySql {
    fn server(&self) -> &Server {
        &self.server
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn partitioner(&mut self) -> Option<&mut dyn Partitioner> {
        Some(self)
    }

    async fn run(&mut self, sql: String, each: &mut Sink<'_>) -> DbResult<u64> {
        self.run_within(self.deadline, sql, each).await
    }

    async fn insert(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        if self.dialect.in_client_zone {
            return self.insert_as_client(layout, rows).await;
        }
        let statements = self.dialect.server_inserts().of(layout, rows)?;
        self.execute_all(statements).await
    }

    async fn insert_together(&mut self, tables: &[(&Layout, Vec<&Row>)]) -> DbResult<()> {
        self.suspend_foreign_keys(true).await?;
        let mut inserted = Ok(());
        for (layout, rows) in tables {
            if inserted.is_ok() {
                inserted = self.insert(layout, rows).await;
            }
        }
        let resumed = self.suspend_foreign_keys(false).await;
        inserted.and(resumed)
    }

    async fn change_schema(&mut self, sql: String) -> DbResult<()> {
        self.run_within(SCHEMA_CHANGE_DEADLINE, sql, &mut |_| {}).await.map(drop)
    }

    async fn met_existing_table(&mut self) -> DbResult<bool> {
        const TABLE_EXISTS: u64 = 1050;
        Ok(self.records("SHOW WARNINGS".to_owned()).await?.iter().any(|note| note.number("code") == TABLE_EXISTS))
    }

    async fn run_script(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        self.print_results(sql, print).await
    }

    async fn use_database(&mut self, database: &str) -> DbResult<()> {
        self.execute(format!("USE {}", self.dialect.quote(database))).await?;
        self.has_database = true;
        Ok(())
    }

    async fn read_filters_as_client(&mut self, server: &Server) -> DbResult<()> {
        self.adopt_client_settings(server).await
    }

    async fn compute_as_client(&mut self, server: &Server) -> DbResult<()> {
        if self.dialect.in_client_zone { Ok(()) } else { self.adopt_client_settings(server).await }
    }

    async fn prepare_to_delete(&mut self, layouts: &mut [Layout]) -> DbResult<()> {
        if layouts.iter().any(|layout| layout.table.computes) {
            self.deletes_computed_rows = true;
            self.use_filter_mode(!self.dialect.checks_dates).await?;
        }
        self.ready_for_deletes(layouts).await
    }

    async fn enforce_foreign_keys(&mut self) -> DbResult<()> {
        self.execute("SET foreign_key_checks = 1".to_owned()).await
    }

    async fn suspend_foreign_keys(&mut self, suspended: bool) -> DbResult<()> {
        let sql = match suspended {
            true => "SET @stowdeck_checks = @@foreign_key_checks, foreign_key_checks = 0",
            false => "SET foreign_key_checks = @stowdeck_checks",
        };
        self.execute(sql.to_owned()).await
    }

    async fn which_need_utc(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<Vec<bool>> {
        self.need_utc(layout, rows).await
    }

    async fn suspend_client_zone(&mut self, suspended: bool) -> DbResult<()> {
        let sql = if suspended { "SET @zone = @@time_zone, time_zone = '+00:00'" } else { "SET time_zone = @zone" };
        self.execute(sql.to_owned()).await
    }

    async fn allow_odd_dates(&mut self, allowed: bool) -> DbResult<bool> {
        let was_allowed = !self.dialect.checks_dates;
        if allowed != was_allowed {
            self.use_filter_mode(allowed).await?;
        }
        Ok(was_allowed)
    }

    async fn advisory_lock(&mut self, name: &str) -> DbResult<Option<String>> {
        self.take_named_lock(name).await
    }

    async fn evict(&mut self, tag: &str) -> DbResult<()> {
        self.end_tagged(tag).await
    }

    async fn is_read_only(&mut self) -> DbResult<bool> {
        let answer = self.record("SELECT @@global.read_only AS state, @@sql_mode AS mode".to_owned()).await?;
        // Values are exact only under the settings that this connection made.
        if !answer.text("mode").contains("NO_AUTO_VALUE_ON_ZERO") {
            let server = &self.server.name;
            let cause = format!(
                "refused: {server} has dropped this connection's settings, as a proxy that shares sessions does"
            );
            return Err(DbError::new(Failure::Other, cause + "; connect to the primary itself"));
        }
        Ok(!matches!(answer.text("state"), "0" | "OFF") || self.server.is_tidb && self.is_cluster_read_only().await?)
    }

    async fn lock_definition(&mut self, name: &TableName) -> DbResult<()> {
        self.execute(format!("SELECT 1 FROM {} LIMIT 0 FOR UPDATE", self.dialect.table(name))).await
    }

    async fn definition(&mut self, name: &TableName) -> DbResult<String> {
        self.show_definition(name).await
    }

    async fn tables(&mut self, database: Option<&str>) -> DbResult<Vec<TableFacts>> {
        self.list_tables(database).await
    }

    async fn describe(&mut self, name: &TableName) -> DbResult<Option<Table>> {
        let table = self.describe_table(name).await?;
        // Replication filters judge DDL and logged statements by the default database, so no session stays without one.
        if table.is_some() && !self.has_database {
            self.use_database(&name.database).await?;
        }
        Ok(table)
    }

    async fn footprint(&mut self, name: &TableName) -> DbResult<Footprint> {
        self.measure(name).await
    }

    async fn references(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        self.foreign_keys_to(name).await
    }

    async fn links(&mut self) -> DbResult<Vec<(TableName, TableName)>> {
        let sql = "SELECT DISTINCT table_schema, table_name, referenced_table_schema, referenced_table_name
                   FROM information_schema.key_column_usage WHERE referenced_table_name IS NOT NULL";
        let name = |row: &session::Record, prefix: &str| TableName {
            database: row.text(&format!("{prefix}table_schema")).to_owned(),
            table: row.text(&format!("{prefix}table_name")).to_owned(),
        };
        Ok(self.records(sql.to_owned()).await?.iter().map(|row| (name(row, ""), name(row, "referenced_"))).collect())
    }

    async fn blocker(&mut self, awaited: Awaited<'_>) -> DbResult<Option<Blocker>> {
        self.find_blocker(awaited).await
    }

    async fn foreign_keys_of(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>> {
        Ok(references::declared_in(&self.show_definition(name).await?, name))
    }

    async fn lets_keys_cascade(&mut self, name: &TableName) -> DbResult<bool> {
        self.needs_key_checks(name).await
    }

    async fn hidden_references(&mut self, name: &TableName, blindness: Blindness) -> DbResult<Option<String>> {
        self.why_references_may_hide(name, blindness).await
    }

    async fn logs_changes_in(&mut self, database: &str) -> DbResult<bool> {
        self.is_in_binlog(database).await
    }

    async fn triggers(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        self.triggers_on(name, event).await
    }

    async fn attachments(&mut self, name: &TableName) -> DbResult<String> {
        self.list_attachments(name).await
    }

    async fn stored_queries(&mut self, names: &[String]) -> DbResult<Vec<(String, String)>> {
        let list = names.iter().map(|name| self.dialect.text(name)).collect::<Vec<_>>().join(", ");
        let is_near = |schema: &str| format!("({schema} = database() OR lower({schema}) IN ({list}))");
        let name = "concat(if(routine_type = 'PROCEDURE', 'call ', ''), routine_name)";
        // No server holds a function to its NO SQL, so that is believed only of one that is hidden.
        let sql = format!(
            "SELECT table_name AS name, view_definition AS body FROM information_schema.views
             WHERE lower(table_name) IN ({list}) AND table_schema NOT IN ('sys', 'mysql') AND {};
             SELECT {name} AS name, routine_definition AS body FROM information_schema.routines
             WHERE lower({name}) IN ({list}) AND routine_schema <> 'sys' AND {}
                AND (sql_data_access <> 'NO SQL' OR routine_definition <> '')",
            is_near("table_schema"),
            is_near("routine_schema")
        );
        let records = self.records(sql).await?;
        Ok(records.iter().map(|row| (row.text("name").to_owned(), row.text("body").to_owned())).collect())
    }

    async fn doubt_in_filter(&mut self, converts_keys: bool) -> DbResult<Option<String>> {
        // A GROUP_CONCAT or another result that was cut short, and a value that could not be converted.
        let doubts: &[u64] = if converts_keys { &[1260, 1301] } else { &[1260, 1301, 1292, 1411] };
        let warnings = self.records("SHOW WARNINGS".to_owned()).await?;
        Ok(warnings.iter().find(|one| doubts.contains(&one.number("code"))).map(|one| one.text("message").to_owned()))
    }

    async fn constant(&mut self, expression: &str) -> DbResult<Option<String>> {
        self.constant_of(expression).await
    }

    async fn bar_to_flushing(&mut self) -> DbResult<Option<String>> {
        self.why_no_flush().await
    }

    async fn flushing(&mut self) -> DbResult<Flushing> {
        self.present_flushing().await
    }

    async fn boot_number(&mut self) -> DbResult<u64> {
        self.start_second().await
    }

    async fn unflushed_commits(&mut self) -> DbResult<Option<u64>> {
        self.unflushed_up_to().await
    }

    async fn flushed_commits(&mut self) -> DbResult<u64> {
        self.flushed_up_to().await
    }

    async fn ancestry(&mut self) -> DbResult<Ancestry> {
        self.read_ancestry().await
    }

    async fn progress(&mut self) -> DbResult<Option<Progress>> {
        self.read_progress().await
    }

    async fn log_mark(&mut self) -> DbResult<Option<LogMark>> {
        self.latest_commit().await
    }

    async fn is_before(&mut self, mark: LogMark) -> DbResult<bool> {
        Ok(self.applied_in(mark.stream).await?.is_some_and(|applied| applied < mark.position))
    }

    async fn is_standby(&mut self) -> DbResult<bool> {
        self.applies_all_at_once().await
    }

    async fn applies_at_once(&mut self, table: &TableName, channel: Option<usize>) -> DbResult<bool> {
        self.applies_table_at_once(table, channel).await
    }

    async fn has_other_sessions(&mut self) -> DbResult<bool> {
        self.has_earlier_sessions().await
    }

    async fn delay(&mut self) -> DbResult<u64> {
        Ok(self.replica_status().await?.iter().map(|status| status.number("sql_delay")).min().unwrap_or(0))
    }

    async fn followers(&mut self) -> DbResult<Vec<Follower>> {
        self.list_followers().await
    }

    async fn expectation_of_replica(&mut self) -> DbResult<Option<&'static str>> {
        Ok(self.has_had_semi_sync_replica().await?.then_some("semi-synchronous replication"))
    }

    fn grant_for_followers(&self) -> String {
        let privileges = match self.dialect.flavor {
            Flavor::MariaDb if self.dialect.version >= [10, 5, 9] => "REPLICA MONITOR, REPLICATION MASTER ADMIN",
            _ => "REPLICATION CLIENT, REPLICATION SLAVE",
        };
        format!("GRANT PROCESS, {privileges} ON *.* TO {}", self.grantee())
    }

    async fn written(&mut self) -> DbResult<Written> {
        self.read_written().await
    }

    async fn has_applied(&mut self, gtids: &str) -> DbResult<bool> {
        self.has_gtids(gtids).await
    }

    async fn upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        self.list_upstreams(name).await
    }

    async fn missing_grant(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>> {
        self.grant_for(name, needed).await
    }

    async fn database_upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        self.list_database_upstreams(name).await
    }

    async fn replicates(&mut self, source: &Server, from: &TableName, to: &TableName) -> DbResult<Option<bool>> {
        self.may_receive(source, from, to).await
    }

    async fn lag(&mut self) -> DbResult<Lag> {
        self.read_lag().await
    }

    async fn lineage(&mut self) -> DbResult<Lineage> {
        self.read_lineage().await
    }

    async fn load(&mut self, measure: &str) -> DbResult<Option<u64>> {
        self.read_load(measure).await
    }

    async fn is_in_use(&mut self) -> DbResult<bool> {
        self.serves_others().await
    }

    async fn time_sleep(&mut self, span: Duration) -> DbResult<Option<Duration>> {
        self.sleep_timed(span).await
    }

    async fn cutoff(&mut self, age: Age) -> DbResult<Cutoff> {
        let unit = match age.unit {
            Unit::Millisecond | Unit::Second => "SECOND",
            Unit::Minute => "MINUTE",
            Unit::Hour => "HOUR",
            Unit::Day => "DAY",
            Unit::Week => "WEEK",
            Unit::Month => "MONTH",
            Unit::Year => "YEAR",
        };
        let cutoff = format!("LEAST(NOW(), FROM_UNIXTIME({})) - INTERVAL {} {unit}", latest_believed(), age.count);
        let sql = format!(
            "SET @zone = @@time_zone, time_zone = {}; SELECT {cutoff} AS local, UNIX_TIMESTAMP({cutoff}) AS unix,
             IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) AS zone; SET time_zone = @zone",
            self.dialect.text(&self.server.client_zone)
        );
        let answer = self.record(sql).await?;
        Ok(Cutoff {
            local: answer.text("local").to_owned(),
            zone: answer.text("zone").to_owned(),
            unix: answer.number("unix") as i64,
        })
    }

    async fn id_runs_near(&mut self, name: &TableName, condition: &str) -> DbResult<Option<IdRuns>> {
        // A replica would repeat the statement on rows that may be others.
        if !self.dialect.can_avoid_waits() || self.logs_statements() {
            return Ok(None);
        }
        let format = if self.dialect.flavor == Flavor::MariaDb { "PARTITIONS" } else { "FORMAT=TRADITIONAL" };
        let sql = format!("EXPLAIN {format} SELECT 1 FROM {} WHERE {condition}", self.dialect.table(name));
        Ok(match self.record(sql).await?.get("partitions") {
            Some(several) if several.contains(',') => None,
            partition => Some(IdRuns {
                partition: partition.map(str::to_owned),
                serve_deletes: self.dialect.deletes_without_waiting(),
            }),
        })
    }

    async fn range_size(&mut self, name: &TableName, index: &Index, condition: &str) -> DbResult<Option<u64>> {
        let table = self.dialect.table(name);
        let index = self.dialect.using(index);
        let steps =
            self.records(format!("EXPLAIN FORMAT=TRADITIONAL SELECT 1 FROM {table} {index} WHERE {condition}")).await?;
        if self.dialect.flavor == Flavor::TiDb {
            let seeks = |step: &&session::Record| {
                ["RangeScan", "Point_Get", "TableDual"].iter().any(|kind| step.text("id").contains(kind))
            };
            return Ok(steps.iter().find(seeks).map(|step| step.number("estrows")));
        }
        // No access type means that the server has already seen that nothing matches.
        let seeks = |step: &&session::Record| ["range", "ref", "eq_ref", "const", ""].contains(&step.text("type"));
        Ok(steps.first().filter(seeks).map(|step| step.number("rows")))
    }

    async fn archive_ddl(
        &mut self,
        source: &Table,
        lookup: &[String],
        name: &TableName,
        existing: Option<&Table>,
    ) -> DbResult<Vec<String>> {
        let roomy = |existing: &Table| {
            source.columns.iter().all(|column| {
                existing
                    .column(&column.name)
                    .is_some_and(|own| types::fits(column, own) && !ddl::is_stand_in(own, column))
            })
        };
        if existing.is_some_and(roomy) {
            return Ok(Vec::new());
        }
        // The server would say so by the error of a primary that has turned read-only, which is waited out.
        let enforced = self.variables.text("enforce_storage_engine");
        if existing.is_none() && !["", "InnoDB"].contains(&enforced) {
            let cause =
                format!("refused: {} creates only {enforced} tables, and an archive needs InnoDB", self.server.name);
            return Err(DbError::new(Failure::Other, cause + "; unset enforce_storage_engine"));
        }
        // The usual list has MariaDB's newer collations without their character sets.
        let sql = match self.dialect.flavor == Flavor::MariaDb && self.dialect.version >= [10, 10, 1] {
            true => {
                "SELECT full_collation_name AS collation_name FROM information_schema.collation_character_set_applicability"
            }
            false => "SELECT collation_name FROM information_schema.collations",
        };
        let collations = self.records(sql.to_owned()).await?;
        let target = ddl::Target {
            dialect: &self.dialect,
            collations: collations.iter().map(|row| row.text("collation_name").to_owned()).collect(),
            requires_key: ["sql_require_primary_key", "innodb_force_primary_key"]
                .iter()
                .any(|name| self.variables.text(name) == "ON"),
        };
        if let Some(existing) = existing {
            return target.follow(source, existing);
        }
        let create_database = target.create_database(name);
        let create_table = target.create_table(source, lookup, name);
        let database = self.dialect.text(&name.database);
        let known = format!("SELECT 1 FROM information_schema.schemata WHERE schema_name = {database}");
        Ok(if self.records(known).await?.is_empty() { vec![create_database, create_table] } else { vec![create_table] })
    }
}
