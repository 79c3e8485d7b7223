//! Citus's functions for moving shards.

use std::time::Duration;

use async_trait::async_trait;

use super::session::{Postgres, Purpose};
use super::values::quoted;
use super::wire::Record;
use crate::db::{Cluster, DbError, DbResult, Failure, Rebalance, RebalanceState, Rebalancer, ShardMove, Worker};
use crate::model::{CitusAction, CitusStep};

const OLDEST_VERSION: [u32; 2] = [11, 2];
const MOVE_DEADLINE: Duration = Duration::from_secs(7 * 86_400);

/// A coordinator counts only if it has shards, or is to have some.
const WORKERS: &str = "SELECT nodename || ':' || nodeport AS name, shouldhaveshards AS takes_shards, count(shardid) AS shards,
        sum(shard_size) AS bytes, success AND isactive AS answers, CASE WHEN success THEN result END AS wal_level
    FROM pg_dist_node JOIN run_command_on_all_nodes('SHOW wal_level', give_warning_for_connection_errors => true) USING (nodeid)
        LEFT JOIN (SELECT * FROM citus_shards WHERE citus_table_type NOT IN ('reference', 'local')) shards USING (nodename, nodeport)
    GROUP BY nodename, nodeport, groupid, shouldhaveshards, isactive, success, result
    HAVING groupid <> 0 OR shouldhaveshards OR count(shardid) > 0 ORDER BY nodename, nodeport";

const UNDER_WAY: &str = "SELECT min(shardid) AS shard, sourcename || ':' || sourceport AS source, targetname || ':' || targetport AS target,
        string_agg(DISTINCT coalesce(pg_partition_root(table_name), table_name)::text, ', ') AS tables,
        sum(source_shard_size) AS bytes, sum(target_shard_size) AS copied, lower(min(status)) AS stage
    FROM get_rebalance_progress() WHERE progress = 1 GROUP BY sessionid, 2, 3 ORDER BY 1";

const PLACEMENTS: &str = "SELECT shardid, nodename || ':' || nodeport AS source FROM pg_dist_shard_placement";

fn shard_move(row: &Record) -> ShardMove {
    ShardMove {
        shard: row.number("shard"),
        tables: row.text("tables").to_owned(),
        from: row.text("source").to_owned(),
        to: row.get("target").map(str::to_owned),
        bytes: row.number("bytes"),
        copied: row.get("stage").map(|_| row.number("copied")),
        stage: row.get("stage").map(str::to_owned),
    }
}

fn transfer_mode(step: &CitusStep) -> &'static str {
    if step.block_writes { "shard_transfer_mode => 'block_writes'" } else { "shard_transfer_mode => 'auto'" }
}

/// A worker as Citus's functions take it.
fn host_and_port(worker: &str) -> String {
    let (host, port) = worker.rsplit_once(':').unwrap_or_default();
    format!("{}, {}::int", quoted(host), quoted(port))
}

impl Postgres {
    /// Outside a transaction, and with no setting that would be passed on to the workers.
    async fn ask_citus(&mut self, sql: &str) -> DbResult<Vec<Record>> {
        self.records_for(Purpose::Untouched, sql).await
    }
}

#[async_trait]
impl Rebalancer for Postgres {
    async fn cluster(&mut self) -> DbResult<Cluster> {
        let version = self.facts.text("citus").split('-').next().unwrap_or_default().to_owned();
        let refusal = |cause: String| Err(DbError::new(Failure::Other, cause));
        if Vec::from_iter(version.split('.').map_while(|part| part.parse::<u32>().ok()))[..] < OLDEST_VERSION[..] {
            return refusal(format!("{} has Citus {version}; 11.2 or later is needed", self.server.name));
        }
        let sql =
            "SELECT citus_is_coordinator() AS is_coordinator, (SELECT count(*) FROM pg_dist_cleanup) AS leftovers,
            (SELECT max(job_id) FROM pg_dist_background_job
             WHERE job_type = 'rebalance' AND state IN ('scheduled', 'running', 'cancelling', 'failing')) AS rebalance";
        let facts = self.ask_citus(sql).await?.pop().unwrap_or_default();
        if !facts.is("is_coordinator") {
            return refusal(format!("{} is a Citus worker; connect to the coordinator", self.server.name));
        }
        let worker = |row: &Record| Worker {
            name: row.text("name").to_owned(),
            shards: row.number("shards"),
            bytes: row.number("bytes"),
            answers: row.is("answers"),
            takes_shards: row.is("takes_shards"),
            wal_level: row.text("wal_level").to_owned(),
        };
        let workers = Vec::from_iter(self.ask_citus(WORKERS).await?.iter().map(worker));
        let rebalance = match facts.get("rebalance") {
            Some(_) => Some(self.rebalance(facts.number("rebalance")).await?),
            None => None,
        };
        // Citus asks every worker how far they are.
        let moves =
            if workers.iter().all(|worker| worker.answers) { self.moves_under_way().await? } else { Vec::new() };
        Ok(Cluster { version, workers, moves, rebalance, leftovers: facts.number("leftovers") })
    }

    async fn moves_under_way(&mut self) -> DbResult<Vec<ShardMove>> {
        Ok(self.ask_citus(UNDER_WAY).await?.iter().map(shard_move).collect())
    }

    /// Citus lists colocated shards apart, and with no sizes.
    async fn plan(&mut self, step: &CitusStep) -> DbResult<(Vec<ShardMove>, Option<String>)> {
        let worker = quoted(step.worker.as_deref().unwrap_or_default());
        let moves = match step.action {
            CitusAction::Rebalance => "SELECT shardid, sourcename || ':' || sourceport AS source, targetname || ':' || targetport AS target
                FROM get_rebalance_table_shards_plan()"
                .to_owned(),
            CitusAction::Move => {
                let own = step.shard.map_or("true".to_owned(), |shard| format!("shardid = {shard}"));
                format!("SELECT *, {worker}::text AS target FROM ({PLACEMENTS}) own WHERE {own}")
            }
            // It also empties any other worker that is to have no shards.
            CitusAction::Drain => format!(
                "SELECT *, NULL::text AS target FROM ({PLACEMENTS}) own
                 WHERE source = {worker} OR source IN (SELECT nodename || ':' || nodeport FROM pg_dist_node WHERE NOT shouldhaveshards)"
            ),
        };
        let sql = format!(
            "WITH moves AS MATERIALIZED ({moves}), sizes AS MATERIALIZED (SELECT shardid, shard_size FROM citus_shards),
                shards AS (SELECT * FROM pg_dist_shard JOIN pg_dist_partition USING (logicalrelid) WHERE repmodel <> 't' AND colocationid <> 0)
             SELECT min(shardid) AS shard, source, target, sum(shard_size) AS bytes,
                string_agg(DISTINCT coalesce(pg_partition_root(oid), oid::regclass)::text, ', ') AS tables,
                min(oid::regclass::text) FILTER (WHERE relkind = 'r' AND relreplident <> 'f' AND NOT EXISTS (
                    SELECT FROM pg_index WHERE indrelid = oid AND (indisreplident OR indisprimary AND relreplident = 'd'))) AS unidentified
             FROM (SELECT DISTINCT colocationid, coalesce(shardminvalue, '') AS lowest, source, target FROM moves JOIN shards USING (shardid)) own
                JOIN shards ON shards.colocationid = own.colocationid AND coalesce(shardminvalue, '') = lowest
                JOIN pg_class ON oid = logicalrelid LEFT JOIN sizes USING (shardid)
             GROUP BY own.colocationid, lowest, source, target ORDER BY 1"
        );
        let rows = self.ask_citus(&sql).await?;
        Ok((
            rows.iter().map(shard_move).collect(),
            rows.iter().find_map(|row| row.get("unidentified")).map(str::to_owned),
        ))
    }

    async fn start(&mut self, step: &CitusStep) -> DbResult<Option<u64>> {
        if let Some(worker) = &step.worker {
            self.ask_citus(&format!(
                "SELECT citus_set_node_property({}, 'shouldhaveshards', false)",
                host_and_port(worker)
            ))
            .await?;
        }
        let sql = format!(
            "SELECT citus_rebalance_start(drain_only => {}, {}) AS id",
            step.worker.is_some(),
            transfer_mode(step)
        );
        Ok(self.ask_citus(&sql).await?.pop().and_then(|row| row.text("id").parse().ok()))
    }

    async fn rebalance(&mut self, id: u64) -> DbResult<Rebalance> {
        let sql = format!(
            "SELECT state, count(*) FILTER (WHERE is_move) AS moves, count(*) FILTER (WHERE is_move AND status = 'done') AS done,
                min(nullif(message, '')) FILTER (WHERE status <> 'done' AND (retry_count > 0 OR status = 'error')) AS error
             FROM pg_dist_background_job
                LEFT JOIN (SELECT *, command LIKE '%citus_move_shard_placement%' AS is_move FROM pg_dist_background_task) tasks USING (job_id)
             WHERE job_id = {id} GROUP BY state"
        );
        let job = self.ask_citus(&sql).await?.pop().unwrap_or_default();
        let state = match job.text("state") {
            "finished" => RebalanceState::Finished,
            "cancelled" => RebalanceState::Cancelled,
            "failed" | "" => RebalanceState::Failed,
            _ => RebalanceState::Running,
        };
        Ok(Rebalance {
            id,
            state,
            moves: job.number("moves"),
            moves_done: job.number("done"),
            error: job.get("error").map(str::to_owned),
        })
    }

    async fn cancel(&mut self, id: u64) -> DbResult<()> {
        self.ask_citus(&format!("SELECT citus_job_cancel({id})")).await.map(drop)
    }

    async fn move_shard(&mut self, planned: &ShardMove, step: &CitusStep) -> DbResult<()> {
        let [from, to] = [&planned.from, planned.to.as_deref().unwrap_or_default()].map(host_and_port);
        let sql =
            format!("SELECT citus_move_shard_placement({}, {from}, {to}, {})", planned.shard, transfer_mode(step));
        self.send(Purpose::Untouched, MOVE_DEADLINE, &sql, &mut drop).await
    }

    async fn drop_leftovers(&mut self) -> DbResult<()> {
        self.ask_citus("CALL citus_cleanup_orphaned_resources()").await.map(drop)
    }
}
