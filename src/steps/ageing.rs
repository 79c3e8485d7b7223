//! The end of an archive step that has `keep_archive`.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::FutureExt;

use crate::archive::tools;
use crate::model::{Age, Refusal, Step};
use crate::resolve::{self, Holds};
use crate::work::Work;

/// Once for each archive, after all shards, since those that share one would keep each other out. With `approved`, no other
/// rule is overruled: its archive was down or elsewhere when the run began.
pub(super) async fn age_out(
    work: &Work,
    job: &str,
    step: &Step,
    age: Age,
    approved: Option<&BTreeSet<String>>,
) -> Result<()> {
    let address = |source: String| async move { resolve::address(&work.store, &source).await }.boxed();
    for sharers in &resolve::by_archive(&work.store, job, step).await? {
        work.wait_while_paused().await;
        let Some(dest) = sharers[0].archive.as_ref().filter(|_| work.stop().is_none()) else { continue };
        let aged = match Holds::in_force(&work.store).await?.on_work_at(&work.store, &[resolve::server(dest)]).await? {
            Some(hold) => Err(Refusal(format!("it is {}", hold.as_reason())).into()),
            None if let Some(approved) = approved
                && let overruled = tools::overruled_rules(&work.store, &sharers[0], age).await?
                && let Some((_, rows)) = overruled.iter().find(|(id, _)| !approved.contains(*id)) =>
            {
                Err(Refusal(format!("it would also delete {rows}, for which the next run asks approval")).into())
            }
            None => tools::age_out(work, sharers, age, &address).await,
        };
        match aged {
            Err(error) if error.is::<Refusal>() => work.warn(format!("nothing expires: {error}")),
            aged => aged?,
        }
    }
    Ok(())
}
