//! The end of an archive step that has `keep_archive`.

use std::collections::BTreeMap;

use anyhow::Result;
use futures_util::FutureExt;

use crate::archive::{Request, tools};
use crate::model::{Address, Age, Refusal, Step};
use crate::resolve::{self, Holds};
use crate::store::Store;
use crate::work::Work;

/// The step's requests, with those together that share an archive.
pub(super) async fn by_archive(store: &Store, step: &Step) -> Result<Vec<Vec<Request>>> {
    let mut requests = Vec::new();
    match resolve::shares(store, step).await? {
        Some(shares) => {
            for share in &shares {
                requests.push(share.request(store).await?);
            }
        }
        None => requests.push(resolve::request(store, step).await?),
    }
    let mut by_archive = BTreeMap::<_, Vec<_>>::new();
    for request in requests {
        let archive = (request.archive.as_ref().map(Address::location), tools::archive_of(&request)?);
        by_archive.entry(archive).or_default().push(request);
    }
    Ok(by_archive.into_values().collect())
}

/// Once for each archive, after all shards, since those that share one would keep each other out.
pub(super) async fn age_out(work: &Work, job: &str, step: &Step, age: Age) -> Result<()> {
    let address = |source: String| async move { resolve::address(&work.store, &source).await }.boxed();
    for sharers in by_archive(&work.store, step).await? {
        let sharers = &Vec::from_iter(sharers.into_iter().map(|own| own.resuming(&work.store.home, Some(job))));
        work.wait_while_paused().await;
        let Some(dest) = sharers[0].archive.as_ref().filter(|_| work.stop().is_none()) else { continue };
        let aged = match Holds::in_force(&work.store).await?.on_work_at(&work.store, &[resolve::server(dest)]).await? {
            Some(hold) => Err(Refusal(format!("it is {}", hold.as_reason())).into()),
            None => tools::age_out(work, sharers, age, &address).await,
        };
        match aged {
            Err(error) if error.is::<Refusal>() => work.warn(format!("nothing expires: {error}")),
            aged => aged?,
        }
    }
    Ok(())
}
