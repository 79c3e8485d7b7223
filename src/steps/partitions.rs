//! The `partitions` step.

use anyhow::{Result, anyhow};

use super::{Executor, StepEnd};
use crate::archive::partitions;
use crate::model::{Job, PartitionsStep, Status};
use crate::resolve::{self, Holds, folded};
use crate::store::Store;
use crate::work::{Output, Work};

/// A shard that fails or is held does not keep the others from getting their partitions.
async fn create(work: &Work, step: &PartitionsStep) -> Result<StepEnd> {
    let mut failures = Vec::new();
    for (shard, own) in resolve::partition_steps(&work.store, step).await? {
        let creating = async {
            let address = resolve::address(&work.store, &own.source).await?;
            let (holds, servers) = (Holds::in_force(&work.store).await?, [resolve::server(&address)]);
            if shard.is_some()
                && let Some(hold) = holds.on_work_at(&work.store, &servers).await?
            {
                return Err(anyhow!("it is {}", hold.as_reason()));
            }
            partitions::create_ahead(work, &address, &own).await
        };
        match (creating.await, shard) {
            (Err(error), Some(shard)) => failures.push((shard, format!("{error:#}"))),
            (created, _) => created?,
        }
    }
    let failures = folded(failures.iter().map(|(shard, error)| (shard.as_str(), error.as_str())));
    Ok(if failures.is_empty() {
        StepEnd::new(Status::Succeeded, None)
    } else {
        StepEnd::new(Status::Failed, Some(failures.join("; ")))
    })
}

impl Executor for PartitionsStep {
    async fn execute(&self, work: &Work, _: &Job, _: &Output) -> Result<StepEnd> {
        tokio::select! {
            ended = create(work, self) => ended,
            stop = work.stopped() => Ok(stop.into()),
        }
    }

    /// Its statements end by themselves within a second.
    async fn end_leftovers(&self, _: &Store, _: i64) -> Result<()> {
        Ok(())
    }
}
