//! A Citus cluster: looking at it, and planning shard moves.

use anyhow::Result;

use super::connections::open;
use crate::db::{Cluster, ShardMove};
use crate::model::{CitusAction, CitusStep, Step, bytes, counted};
use crate::steps::citus::{self, Plan};
use crate::store::Store;

pub async fn cluster(store: &Store, connection: &str) -> Result<Cluster> {
    Ok(citus::rebalancer(&mut open(store, connection).await?.0)?.cluster().await?)
}

pub fn summary(cluster: &Cluster) -> String {
    let workers = || cluster.workers.iter();
    let (shards, size) = (workers().map(|worker| worker.shards).sum(), workers().map(|worker| worker.bytes).sum());
    let mut text = format!(
        "Citus {}: {} of {} on {}.",
        cluster.version,
        counted(shards, "shard"),
        bytes(size),
        counted(workers().count() as u64, "worker")
    );
    text.extend(cluster.rebalance.iter().map(|own| {
        format!(" The rebalance {} has made {} of {}.", own.id, own.moves_done, counted(own.moves, "move"))
    }));
    text.extend(
        (cluster.leftovers > 0 && cluster.moves.is_empty())
            .then(|| format!(" Citus has yet to drop {} of earlier moves.", counted(cluster.leftovers, "leftover"))),
    );
    text
}

/// Each with those that are colocated with it, the largest first.
pub async fn shards(store: &Store, connection: &str) -> Result<Vec<ShardMove>> {
    let (mut db, every) =
        (open(store, connection).await?.0, CitusStep { action: CitusAction::Move, ..CitusStep::default() });
    let (mut shards, _) = citus::rebalancer(&mut db)?.plan(&every).await?;
    shards.iter_mut().for_each(|shard| shard.to = None);
    shards.sort_by_key(|shard| std::cmp::Reverse(shard.bytes));
    Ok(shards)
}

pub async fn plan(store: &Store, step: &CitusStep) -> Result<Plan> {
    Step::Citus(Box::new(step.clone())).validate()?;
    citus::plan(store, &mut open(store, &step.connection).await?.0, step).await
}
