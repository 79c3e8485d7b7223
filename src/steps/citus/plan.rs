//! What a `citus` step would do, and what stands in its way.

use anyhow::{Context, Result};
use serde::Serialize;

use crate::db::{Cluster, Db, Rebalancer, ShardMove};
use crate::model::{CitusAction, CitusStep, bytes, counted, refuse, some_of};
use crate::store::Store;

/// Stands in the store for a rebalance whose id is not known yet.
pub(super) const STARTING: &str = "starting";
const MOVES_SHOWN: usize = 20;

#[derive(Debug, Default, Serialize)]
pub struct Plan {
    /// A rebalance that an earlier run started, which is waited for first.
    pub attaches_to: Option<u64>,
    pub moves: Vec<ShardMove>,
    pub warnings: Vec<String>,
}

impl Plan {
    pub fn summary(&self) -> String {
        let size = bytes(self.moves.iter().map(|one| one.bytes).sum());
        match (self.attaches_to, self.moves.len()) {
            (Some(id), _) => format!("watches the rebalance {id}, which an earlier run started, and then plans anew"),
            (None, 0) => "no shard needs to move".to_owned(),
            (None, moves) => format!("{}, {size} in all", counted(moves as u64, "move")),
        }
    }

    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let line = |one: &ShardMove| {
            let to = one.to.as_deref().unwrap_or("another worker");
            ("move", format!("{} of {}, {}, from {} to {to}", one.shard, one.tables, bytes(one.bytes), one.from))
        };
        let rest = self.moves.len().checked_sub(MOVES_SHOWN + 1).map(|rest| ("move", format!("and {} more", rest + 1)));
        let warnings = self.warnings.iter().map(|warning| ("warning", warning.clone()));
        [("shards", self.summary())]
            .into_iter()
            .chain(warnings)
            .chain(self.moves.iter().take(MOVES_SHOWN).map(line))
            .chain(rest)
            .collect()
    }
}

pub fn rebalancer(db: &mut Db) -> Result<&mut dyn Rebalancer> {
    let name = db.server().name.clone();
    db.engine.rebalancer().with_context(|| format!("{name} has no Citus"))
}

/// Under which the store has the id of the last rebalance that a run started there.
pub(super) fn store_key(db: &Db) -> String {
    format!("rebalance {}", db.endpoint)
}

fn check_workers(cluster: &Cluster, step: &CitusStep) -> Result<()> {
    let workers = || cluster.workers.iter();
    if let Some(silent) = workers().find(|worker| !worker.answers) {
        refuse!("the worker {} does not answer; start it, or remove it from the cluster", silent.name);
    }
    let Some(named) = &step.worker else { return Ok(()) };
    let Some(worker) = workers().find(|worker| worker.name == *named) else {
        refuse!(
            "there is no worker {named:?}; the workers are {}",
            some_of(workers().map(|worker| worker.name.as_str()))
        );
    };
    match step.action {
        CitusAction::Move if !worker.takes_shards => refuse!("{named} takes no shards; {}", how_to_undrain(named)),
        CitusAction::Drain if workers().all(|other| other == worker || !other.takes_shards) => {
            refuse!("no other worker takes shards, so {named} cannot be drained; add one first")
        }
        _ => Ok(()),
    }
}

pub(super) fn how_to_undrain(worker: &str) -> String {
    let (host, port) = worker.rsplit_once(':').unwrap_or_default();
    format!("to let it, run SELECT citus_set_node_property('{host}', {port}, 'shouldhaveshards', true)")
}

/// Changes nothing.
pub async fn plan(store: &Store, db: &mut Db, step: &CitusStep) -> Result<Plan> {
    let started = store.recall(&store_key(db)).await?;
    let citus = rebalancer(db)?;
    let cluster = citus.cluster().await?;
    if let Some(id) = cluster.rebalance.as_ref().map(|rebalance| rebalance.id) {
        let (started, run) = started.as_deref().and_then(|text| text.split_once(' ')).unwrap_or_default();
        if started != STARTING && started != id.to_string() {
            refuse!(
                "the rebalance {id} is running, and stowdeck did not start it; wait for it, or run SELECT citus_job_cancel({id})"
            );
        }
        if store.live_runs().await?.iter().any(|live| live.id.to_string() == run && live.progress.fraction.is_some()) {
            refuse!("run {run} is rebalancing this cluster; wait for it, or kill it");
        }
        return Ok(Plan { attaches_to: Some(id), ..Plan::default() });
    }
    if let Some(moving) = cluster.moves.first() {
        refuse!("the shard {} is being moved; wait for that", moving.shard);
    }
    check_workers(&cluster, step)?;
    let (mut moves, unidentified) = citus.plan(step).await?;
    if let Some(shard) = step.shard.filter(|_| moves.is_empty()) {
        refuse!("no distributed table has the shard {shard}; `stowdeck citus shards` lists them");
    }
    moves.retain(|one| one.to.as_ref() != Some(&one.from));
    let takers = Vec::from_iter(
        cluster.workers.iter().filter(|own| own.takes_shards && Some(&own.name) != step.worker.as_ref()),
    );
    if let [only] = takers[..] {
        moves.iter_mut().for_each(|one| _ = one.to.get_or_insert_with(|| only.name.clone()));
    }
    let mut warnings = Vec::new();
    if step.block_writes && !moves.is_empty() {
        warnings.push("the application cannot write to a shard for as long as it is copied".to_owned());
    } else if !moves.is_empty() {
        // Citus would start all the same, and retry for days.
        let is_source = |name: &String| moves.iter().any(|one| one.from == *name);
        if let Some(worker) =
            cluster.workers.iter().find(|worker| worker.wal_level != "logical" && is_source(&worker.name))
        {
            refuse!(
                "{} has wal_level = {}; set it to logical and restart it, or choose block_writes",
                worker.name,
                worker.wal_level
            );
        }
        if let Some(table) = unidentified {
            refuse!(
                "{table} has no primary key or replica identity, so it could not be updated while it moves; give it one, or choose block_writes"
            );
        }
    }
    let drained = step.worker.as_ref().filter(|_| step.action == CitusAction::Drain);
    warnings.extend(drained.map(|worker| {
        format!("from now on {worker} takes no shards, even if the run is killed; {}", how_to_undrain(worker))
    }));
    Ok(Plan { attaches_to: None, moves, warnings })
}
