//! A Citus cluster: looking at it, and planning shard moves.

use anyhow::Result;

use super::connections::open;
use crate::db::Cluster;
use crate::model::{CitusStep, Step, bytes, counted};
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

pub async fn plan(store: &Store, step: &CitusStep) -> Result<Plan> {
    Step::Citus(Box::new(step.clone())).validate()?;
    citus::plan(store, &mut open(store, &step.connection).await?.0, step).await
}
