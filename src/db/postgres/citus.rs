//! What Citus's catalog says of a table. The coordinator's own statistics know nothing of a distributed one.

use super::catalog::about;
use super::session::{Postgres, Purpose};
use super::values::quoted;
use super::wire::Record;
use crate::db::{DbError, DbResult, Dialect, Distribution, Failure, Table, TableFacts, TableName};

/// A table that Citus knows, but keeps on the coordinator, is like any other.
const DISTRIBUTED: &str = "SELECT *, column_to_column_name(logicalrelid, partkey) AS by_column FROM pg_dist_partition
    WHERE partmethod <> 'n' OR repmodel = 't' OR colocationid <> 0";

/// Citus shows the plan of one shard under a line of its own, and counts the shards.
pub(super) fn rows_in_plan(plan: &[Record]) -> Option<u64> {
    let mut lines = plan.iter().map(|line| line.text("QUERY PLAN").trim_start());
    let tasks = lines.clone().find_map(|line| line.strip_prefix("Task Count: ")?.parse::<u64>().ok());
    let top = if tasks.is_some() { lines.skip_while(|line| !line.starts_with("Node: ")).nth(1) } else { lines.next() };
    let rows: u64 = top?.rsplit_once(" rows=")?.1.split(' ').next()?.parse().ok()?;
    Some(rows * tasks.unwrap_or(1))
}

impl Postgres {
    pub(super) fn has_citus(&self) -> bool {
        self.facts.get("citus").is_some()
    }

    async fn rows_on_workers(&mut self, name: &TableName) -> DbResult<u64> {
        let explain = format!("EXPLAIN SELECT 1 FROM {}", self.dialect.table(name));
        Ok(rows_in_plan(&self.records_for(Purpose::Untouched, &explain).await?).unwrap_or(0))
    }

    pub(super) async fn add_distribution(&mut self, table: &mut Table) -> DbResult<()> {
        let sql = format!(
            "{}SELECT citus_is_coordinator() AS is_coordinator, relation_is_a_known_shard(oid) AS is_shard,
                partmethod, repmodel, colocationid, by_column, (SELECT count(*) FROM pg_dist_shard WHERE logicalrelid = oid) AS shards,
                (SELECT count(*) FROM pg_dist_shard JOIN pg_dist_placement USING (shardid) WHERE logicalrelid = oid) AS placements
             FROM root LEFT JOIN ({DISTRIBUTED}) own ON logicalrelid = oid",
            about(&table.name)
        );
        let facts = self.record(&sql).await?;
        let is_reference = facts.text("repmodel") == "t";
        let unfit = match facts.get("partmethod") {
            _ if facts.is("is_shard") => "is a Citus shard; name its table, on the coordinator",
            None => return Ok(()),
            // Each node has its own identity and its own advisory locks.
            Some(_) if !facts.is("is_coordinator") => {
                "is a Citus table, and this is a worker; connect to the coordinator"
            }
            Some("a" | "r") => "is distributed by append or range, and only hash is supported; distribute it by hash",
            Some(_) if !is_reference && facts.number("placements") > facts.number("shards") => {
                "has several copies of each shard, whose rows Citus cannot lock; set citus.shard_replication_factor to 1 for it"
            }
            Some(_)
                if facts
                    .get("by_column")
                    .and_then(|name| table.column(name))
                    .is_some_and(|own| !own.attributes.is_empty()) =>
            {
                "is distributed by a column of a composite type, whose values Citus cannot list; distribute it by a plain column"
            }
            Some(_) => {
                self.distributed.insert(table.name.clone());
                table.estimated_rows = self.rows_on_workers(&table.name).await?;
                table.distribution = Some(Distribution {
                    column: facts.get("by_column").map(str::to_owned),
                    is_reference,
                    colocation: facts.number("colocationid"),
                    shard_count: facts.number("shards"),
                    colocate_with: None,
                });
                return Ok(());
            }
        };
        table.unfit = Some(unfit.to_owned());
        Ok(())
    }

    pub(super) async fn show_distribution(&mut self, name: &TableName) -> DbResult<String> {
        let sql = format!(
            "{}SELECT concat(partmethod, colocationid) AS own FROM root JOIN pg_dist_partition ON logicalrelid = oid",
            about(name)
        );
        Ok(self.record(&sql).await?.text("own").to_owned())
    }

    pub(super) async fn add_sizes_on_workers(&mut self, tables: &mut [TableFacts]) -> DbResult<()> {
        let sql = "SELECT nspname AS schema, relname AS name, sum(bytes) AS bytes
            FROM (SELECT table_name, max(shard_size) AS bytes FROM citus_shards GROUP BY table_name, shardid) shards
                JOIN pg_class c ON c.oid = coalesce(pg_partition_root(table_name), table_name) JOIN pg_namespace n ON n.oid = relnamespace
            GROUP BY 1, 2";
        for row in self.records(sql).await? {
            let name = TableName { database: row.text("schema").to_owned(), table: row.text("name").to_owned() };
            if let Some(facts) =
                tables.iter_mut().find(|own| (&own.database, &own.table) == (&name.database, &name.table))
            {
                (facts.rows, facts.bytes) = (self.rows_on_workers(&name).await?, row.number("bytes"));
            }
        }
        tables.sort_by_key(|facts| std::cmp::Reverse(facts.bytes));
        Ok(())
    }

    /// There Citus would distribute the archive and its marker table by itself, so that each commit had two phases.
    pub(super) async fn check_schema_for_archive(&mut self, name: &TableName) -> DbResult<()> {
        if !self.has_citus() || self.record("SELECT to_regclass('pg_dist_schema') AS own").await?.get("own").is_none() {
            return Ok(());
        }
        let sql = format!(
            "SELECT 1 FROM pg_dist_schema JOIN pg_namespace n ON n.oid = schemaid WHERE nspname = {}",
            quoted(&name.database)
        );
        match self.records(&sql).await?.is_empty() {
            true => Ok(()),
            false => Err(DbError::new(
                Failure::Other,
                format!("{} is a distributed schema; put the archive in an ordinary one", name.database),
            )),
        }
    }

    /// The statement that distributes a new archive table, where this is a coordinator.
    pub(super) async fn distributing(&mut self, name: &TableName, wanted: &Distribution) -> DbResult<Option<String>> {
        let Some(column) = wanted.column.as_ref().filter(|_| self.has_citus()) else { return Ok(None) };
        let company = match &wanted.colocate_with {
            Some(parent) => format!("colocate_with => {}", quoted(&self.dialect.table(parent))),
            None if wanted.shard_count > 0 => format!("colocate_with => 'none', shard_count => {}", wanted.shard_count),
            None => "colocate_with => 'none'".to_owned(),
        };
        let sql = format!(
            "SELECT create_distributed_table({}, {}, {company})",
            quoted(&self.dialect.table(name)),
            quoted(column)
        );
        Ok(self.record("SELECT citus_is_coordinator() AS is_it").await?.is("is_it").then_some(sql))
    }

    pub(super) async fn worker_without_fsync(&mut self) -> DbResult<Option<String>> {
        let sql =
            "SELECT nodename || ':' || nodeport AS name FROM run_command_on_workers('SHOW fsync') WHERE result = 'off'";
        match self.records_for(Purpose::Untouched, sql).await {
            Err(error) if error.failure == Failure::Denied => Ok(None),
            found => Ok(found?.pop().map(|worker| format!("the worker {}", worker.text("name")))),
        }
    }
}
