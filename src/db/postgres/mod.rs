//! PostgreSQL, directly or through a pooler. Rows are read as text and written with COPY.

mod access;
mod aurora;
mod blockers;
mod catalog;
mod citus;
mod ddl;
mod dialect;
mod errors;
mod estimates;
mod heirs;
mod locks;
mod opening;
mod partitioner;
mod partitions;
mod rebalancer;
mod session;
mod status;
mod tls;
mod topology;
mod types;
mod values;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{
    Ancestry, Awaited, Cutoff, DbError, DbResult, Dialect, Engine, Failure, Follower, ForeignKey, Index, Lag, Layout,
    Lineage, LogMark, Partitioner, Privilege, PublishedTable, Rebalancer, Reference, Row, Server, Sink, Table,
    TableFacts, TableName, TriggerEvent, Upstream, latest_believed,
};
use crate::model::{Age, Blocker, Footprint, Unit};
use session::Purpose;

pub use opening::store_connection;
pub use session::Postgres;

const SCHEMA_CHANGE_DEADLINE: Duration = Duration::from_secs(12 * 3600);

#[async_trait]
impl Engine for Postgres {
    fn server(&self) -> &Server {
        &self.server
    }

    fn dialect(&self) -> Arc<dyn Dialect> {
        self.dialect.clone()
    }

    fn partitioner(&mut self) -> Option<&mut dyn Partitioner> {
        Some(self)
    }

    fn rebalancer(&mut self) -> Option<&mut dyn Rebalancer> {
        if self.has_citus() { Some(self) } else { None }
    }

    async fn run(&mut self, sql: String, each: &mut Sink<'_>) -> DbResult<u64> {
        self.run_statement(&sql, each).await
    }

    async fn insert(&mut self, layout: &Layout, rows: &[&Row]) -> DbResult<()> {
        for (table, rows) in heirs::by_table(layout, rows)? {
            self.copy_rows(layout, table, &rows).await?;
        }
        Ok(())
    }

    /// Foreign keys are checked at the end of a statement.
    async fn insert_together(&mut self, tables: &[(&Layout, Vec<&Row>)]) -> DbResult<()> {
        if let [(layout, rows)] = tables {
            return self.insert(layout, rows).await;
        }
        let mut steps = Vec::new();
        for (layout, rows) in tables {
            for insert in self.dialect.inserts(layout, rows)? {
                steps.push(format!("i{} AS ({insert})", steps.len()));
            }
        }
        if steps.is_empty() {
            Ok(())
        } else {
            self.run(format!("WITH {} SELECT 1", steps.join(", ")), &mut |_| {}).await.map(drop)
        }
    }

    async fn change_schema(&mut self, sql: String) -> DbResult<()> {
        match self.send(Purpose::Catalog, SCHEMA_CHANGE_DEADLINE, &sql, &mut drop).await {
            // IF NOT EXISTS does not see what another run is creating just now; the catalog's own key does.
            Err(error) if error.failure == Failure::Data && sql.starts_with("CREATE") && !sql.contains(" INDEX ") => {
                Err(DbError::new(Failure::Busy, error.message))
            }
            result => result,
        }
    }

    async fn run_script(&mut self, sql: &str, print: &mut (dyn FnMut(String) + Send)) -> DbResult<()> {
        self.print_results(sql, print).await
    }

    /// Names in a filter resolve as they do in psql, whichever schema its table is in.
    async fn use_database(&mut self, _: &str) -> DbResult<()> {
        Ok(())
    }

    async fn read_filters_as_client(&mut self, server: &Server) -> DbResult<()> {
        self.adopt_client_settings(server);
        Ok(())
    }

    /// Money is written in our own spelling, so only the zone changes.
    async fn compute_as_client(&mut self, server: &Server) -> DbResult<()> {
        self.adopt_client_zone(server);
        Ok(())
    }

    /// Every foreign key is in sight, and a new one changes the table's definition. Indexes hold no locks.
    async fn prepare_to_delete(&mut self, _: &mut [Layout]) -> DbResult<()> {
        Ok(())
    }

    async fn enforce_foreign_keys(&mut self) -> DbResult<()> {
        self.act_as_origin().await
    }

    async fn advisory_lock(&mut self, name: &str) -> DbResult<Option<String>> {
        self.take_advisory_lock(name).await
    }

    async fn evict(&mut self, tag: &str) -> DbResult<()> {
        self.end_tagged(tag).await
    }

    async fn is_read_only(&mut self) -> DbResult<bool> {
        let sql = "SELECT current_setting('transaction_read_only')::bool AS state";
        Ok(self.records_for(Purpose::Untouched, sql).await?.iter().any(|answer| answer.is("state")))
    }

    async fn lock_definition(&mut self, name: &TableName) -> DbResult<()> {
        let table = self.dialect.table(name);
        // Citus would send a LOCK to every node. Planning takes the same one, here alone.
        let sql = match self.distributed.contains(name) {
            true => format!("EXPLAIN DELETE FROM {table} WHERE false"),
            false => format!("LOCK TABLE {table} IN ROW EXCLUSIVE MODE"),
        };
        self.records(&sql).await.map(drop)
    }

    async fn definition(&mut self, name: &TableName) -> DbResult<String> {
        self.show_definition(name).await
    }

    async fn tables(&mut self, database: Option<&str>) -> DbResult<Vec<TableFacts>> {
        self.list_tables(database).await
    }

    async fn table_names(&mut self, database: Option<&str>) -> DbResult<Vec<TableName>> {
        self.list_names(database).await
    }

    async fn describe(&mut self, name: &TableName) -> DbResult<Option<Table>> {
        self.describe_table(name).await
    }

    async fn footprint(&mut self, name: &TableName) -> DbResult<Footprint> {
        self.measure(name).await
    }

    async fn references(&mut self, name: &TableName) -> DbResult<Vec<Reference>> {
        self.foreign_keys_to(name).await
    }

    async fn links(&mut self) -> DbResult<Vec<(TableName, TableName)>> {
        let sql = "SELECT DISTINCT cn.nspname AS child_schema, c.relname AS child_name, pn.nspname AS parent_schema, p.relname AS parent_name
             FROM pg_constraint JOIN pg_class c ON c.oid = coalesce(pg_partition_root(conrelid), conrelid) JOIN pg_namespace cn ON cn.oid = c.relnamespace
                JOIN pg_class p ON p.oid = coalesce(pg_partition_root(confrelid), confrelid) JOIN pg_namespace pn ON pn.oid = p.relnamespace
             WHERE contype = 'f'";
        let name = |row: &wire::Record, side: &str| TableName {
            database: row.text(&format!("{side}_schema")).to_owned(),
            table: row.text(&format!("{side}_name")).to_owned(),
        };
        Ok(self.records(sql).await?.iter().map(|row| (name(row, "child"), name(row, "parent"))).collect())
    }

    async fn blocker(&mut self, awaited: Awaited<'_>) -> DbResult<Option<Blocker>> {
        self.find_blocker(awaited).await
    }

    async fn foreign_keys_of(&mut self, name: &TableName) -> DbResult<Vec<ForeignKey>> {
        self.declared_keys(name).await
    }

    async fn stored_queries(&mut self, names: &[String]) -> DbResult<Vec<(String, String)>> {
        let list = names.iter().map(|name| values::quoted(name)).collect::<Vec<_>>().join(", ");
        let sql = format!(
        "SELECT relname AS name, pg_get_viewdef(oid) AS body FROM pg_class WHERE relkind = 'v' AND lower(relname) IN ({list})
         UNION ALL SELECT proname, pg_get_functiondef(oid) FROM pg_proc
         WHERE prokind IN ('f', 'p') AND pronamespace <> 'pg_catalog'::regnamespace AND (lower(proname) IN ({list})
            OR '.' || lower(proname) IN ({list}) AND EXISTS (SELECT FROM pg_type t WHERE t.oid = proargtypes[0] AND typtype IN ('c', 'p'))
            OR oid IN (SELECT oprcode::oid FROM pg_operator WHERE oprname IN ({list}) AND (oprname NOT IN
                (SELECT oprname FROM pg_operator WHERE oprnamespace = 'pg_catalog'::regnamespace)
                OR NOT EXISTS (SELECT FROM pg_depend WHERE objid = pg_operator.oid AND deptype = 'e'))))"
    );
        let records = self.records(&sql).await?;
        Ok(records.iter().map(|row| (row.text("name").to_owned(), row.text("body").to_owned())).collect())
    }

    async fn table_id(&mut self, name: &TableName) -> DbResult<Option<u64>> {
        let sql = format!("{} SELECT oid FROM root", catalog::about(name));
        Ok(self.records_for(Purpose::Catalog, &sql).await?.pop().and_then(|row| row.text("oid").parse().ok()))
    }

    async fn table_with_id(&mut self, id: u64) -> DbResult<Option<TableName>> {
        let sql = format!(
            "SELECT nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = {id}::oid"
        );
        let found = self.records_for(Purpose::Catalog, &sql).await?.pop();
        Ok(found.map(|row| TableName { database: row.text("nspname").into(), table: row.text("relname").into() }))
    }

    async fn schema_for_client(&mut self, table: &str) -> DbResult<Option<String>> {
        let sql = format!(
            "SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE c.oid = to_regclass(quote_ident({}))",
            values::quoted(table)
        );
        Ok(self.records_for(Purpose::Rows, &sql).await?.pop().map(|row| row.text("nspname").to_owned()))
    }

    async fn constant(&mut self, expression: &str) -> DbResult<Option<String>> {
        let sql = format!(
            "SELECT format('(%L::%s%s)', x, format_type(pg_typeof(x), -1), ' COLLATE ' || nullif(pg_collation_for(x::text), '\"default\"'))
             AS constant FROM (SELECT {expression} AS x OFFSET 0) answer"
        );
        Ok(self.records_for(Purpose::Rows, &sql).await?.pop().map(|row| row.text("constant").to_owned()))
    }

    /// Nothing marks such a column, so any `oid` counts in a database that has large objects.
    async fn large_object_column(&mut self, table: &Table) -> DbResult<Option<String>> {
        let Some(column) = table.columns.iter().find(|column| types::base_type(column) == "oid") else {
            return Ok(None);
        };
        Ok(self.records("SELECT 1 FROM pg_largeobject_metadata LIMIT 1").await?.first().map(|_| column.name.clone()))
    }

    async fn bar_to_deleting(&mut self, table: &Table) -> DbResult<Option<String>> {
        if table.indexes.iter().any(|index| index.primary) {
            return Ok(None);
        }
        Ok(self.published_without_identity(&table.name).await?.map(|name| {
            format!("{name} is in a publication, so its rows cannot be deleted until ALTER TABLE {name} REPLICA IDENTITY FULL")
        }))
    }

    async fn publication_of(&mut self, name: &TableName) -> DbResult<Option<String>> {
        self.subscribed_publication(name).await
    }

    /// A commit waits for the disk whatever `synchronous_commit` is, unless the server never syncs at all.
    async fn bar_to_flushing(&mut self) -> DbResult<Option<String>> {
        let never_syncs = !self.record("SELECT current_setting('fsync')::bool AS syncs").await?.is("syncs");
        let worker = if self.has_citus() { self.worker_without_fsync().await? } else { None };
        Ok(never_syncs.then(|| self.server.name.clone()).or(worker).map(|server_name| {
            format!("{server_name} has fsync=off, so a crash there could lose rows that were archived; set it on")
        }))
    }

    async fn is_in_use(&mut self) -> DbResult<bool> {
        self.serves_others().await
    }

    async fn time_sleep(&mut self, span: Duration) -> DbResult<Option<Duration>> {
        self.sleep_timed(span).await
    }

    async fn has_other_sessions(&mut self) -> DbResult<bool> {
        let sql = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database()
            AND usename IS NOT NULL AND application_name NOT LIKE 'stowdeck%') AS found";
        Ok(self.record(sql).await?.is("found"))
    }

    async fn ancestry(&mut self) -> DbResult<Ancestry> {
        Ok(self.read_ancestry())
    }

    async fn followers(&mut self) -> DbResult<Vec<Follower>> {
        let readers = if self.is_aurora() { self.list_readers().await? } else { Vec::new() };
        Ok([self.list_followers().await?, readers].concat())
    }

    async fn sibling_database(&mut self, identity: &str) -> DbResult<Option<String>> {
        let [system, id, _] = Vec::from_iter(identity.split(':'))[..] else { return Ok(None) };
        let Some(id) = id.parse::<u32>().ok().filter(|_| system == self.facts.text("system")) else { return Ok(None) };
        let sql = format!("SELECT datname FROM pg_database WHERE oid = {id} AND datname <> current_database()");
        Ok(self.record(&sql).await?.get("datname").map(str::to_owned))
    }

    async fn publications(&mut self, name: &TableName) -> DbResult<Vec<PublishedTable>> {
        self.list_publications(name).await
    }

    async fn expectation_of_replica(&mut self) -> DbResult<Option<&'static str>> {
        // A backup's stream can be what it names.
        let sql = "SELECT current_setting('synchronous_standby_names') <> '' AND NOT EXISTS (TABLE pg_stat_replication) AS waits";
        Ok(self.record(sql).await?.is("waits").then_some("synchronous_standby_names"))
    }

    async fn vacant_slots(&mut self) -> DbResult<Vec<Follower>> {
        self.list_vacant_slots().await
    }

    fn grant_for_followers(&self) -> String {
        format!("GRANT pg_read_all_stats TO {}", self.dialect.quote(self.facts.text("account")))
    }

    async fn upstreams(&mut self, name: &TableName) -> DbResult<Vec<Upstream>> {
        self.list_upstreams(name).await
    }

    async fn triggers(&mut self, name: &TableName, event: TriggerEvent) -> DbResult<Vec<String>> {
        self.trigger_names(name, event).await
    }

    async fn missing_grant(&mut self, name: &TableName, needed: &[Privilege]) -> DbResult<Option<String>> {
        self.grant_for(name, needed).await
    }

    async fn replicates(&mut self, source: &Server, from: &TableName, to: &TableName) -> DbResult<Option<bool>> {
        self.may_receive(source, from, to).await.map(Some)
    }

    async fn lag(&mut self) -> DbResult<Lag> {
        if self.is_aurora() { self.reader_lag().await } else { self.standby_lag().await }
    }

    async fn log_position(&mut self) -> DbResult<Option<u64>> {
        if self.is_aurora() { Ok(None) } else { self.wal_position().await.map(Some) }
    }

    async fn log_mark(&mut self) -> DbResult<Option<LogMark>> {
        Ok(self.log_position().await?.map(|position| LogMark { stream: 0, position }))
    }

    /// A subscriber has a log of its own.
    async fn is_before(&mut self, mark: LogMark) -> DbResult<bool> {
        let is_standby = self.record("SELECT pg_is_in_recovery() AS state").await?.is("state");
        Ok(is_standby && self.log_position().await?.is_some_and(|applied| applied < mark.position))
    }

    async fn lineage(&mut self) -> DbResult<Lineage> {
        self.descent().await
    }

    async fn load(&mut self, measure: &str) -> DbResult<Option<u64>> {
        self.count_sessions(measure).await.map(Some)
    }

    async fn cutoff(&mut self, age: Age) -> DbResult<Cutoff> {
        let unit = match age.unit {
            Unit::Millisecond => "milliseconds",
            Unit::Second => "seconds",
            Unit::Minute => "minutes",
            Unit::Hour => "hours",
            Unit::Day => "days",
            Unit::Week => "weeks",
            Unit::Month => "months",
            Unit::Year => "years",
        };
        let zone = self.default_zone.clone();
        let sql = format!(
            "SET LOCAL TimeZone = {}; SELECT cutoff::timestamp AS local, extract(epoch FROM cutoff)::int8 AS unix
             FROM date_trunc('second', least(now(), to_timestamp({})) - interval '{} {unit}') cutoff",
            values::quoted(&zone),
            latest_believed(),
            age.count
        );
        let answer = self.record(&sql).await?;
        Ok(Cutoff { local: answer.text("local").to_owned(), unix: answer.text("unix").parse().unwrap_or(0), zone })
    }

    async fn range_size(&mut self, name: &TableName, index: &Index, condition: &str) -> DbResult<Option<u64>> {
        self.entries_in(name, index, condition).await
    }

    async fn archive_ddl(
        &mut self,
        source: &Table,
        lookup: &[String],
        name: &TableName,
        existing: Option<&Table>,
    ) -> DbResult<Vec<String>> {
        match existing {
            Some(existing) => Ok(self.follow(source, existing).into_iter().collect()),
            None => self.create(source, lookup, name).await,
        }
    }
}
