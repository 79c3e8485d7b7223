//! The archives that a step with `keep_archive` reaches, through its connections and its group as they stand now.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{requests, shards};
use crate::archive::Request;
use crate::archive::tools::{self, Overruled};
use crate::model::{Address, ArchiveStep, Step};
use crate::store::Store;

/// The requests of a step of `job`, with those together that share an archive.
pub async fn by_archive(store: &Store, job: &str, step: &Step) -> Result<Vec<Vec<Request>>> {
    let mut all = Vec::new();
    match shards::shares(store, step).await? {
        Some(shares) => {
            for share in &shares {
                all.push(share.request(store).await?);
            }
        }
        None => all.push(requests::request(store, step).await?),
    }
    let mut by_archive = BTreeMap::<_, Vec<_>>::new();
    for request in all {
        let archive = (request.archive.as_ref().map(Address::location), tools::archive_of(&request)?);
        by_archive.entry(archive).or_default().push(request.resuming(&store.home, Some(job)));
    }
    Ok(by_archive.into_values().collect())
}

/// The rules of earlier runs that the step's `keep_archive` would take the place of. An archive that cannot be read has
/// none yet, since the other shards must go on.
pub async fn overruled_rules(store: &Store, job: &str, step: &ArchiveStep) -> Result<Overruled> {
    let mut overruled = Overruled::new();
    let Some(age) = step.keep_archive else { return Ok(overruled) };
    for sharers in by_archive(store, job, &Step::Archive(Box::new(step.clone()))).await? {
        overruled.extend(tools::overruled_rules(store, &sharers[0], age).await.unwrap_or_default());
    }
    Ok(overruled)
}
