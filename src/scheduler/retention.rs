//! Keeps the home within its limits of age and size.

use std::time::Duration;

use anyhow::Result;

use crate::model::moment::Moment;
use crate::store::Store;

const EVERY: Duration = Duration::from_secs(60);
/// Lets other writers in between the slices of a big clean-up.
const BETWEEN_SLICES: Duration = Duration::from_millis(200);

/// Does one slice, and says how long to wait before the next.
pub async fn apply(store: &Store) -> Result<Duration> {
    let (settings, now) = (store.settings().await?, Moment::now());
    if store.forget_runs(now - settings.keep_runs.0).await? {
        return Ok(BETWEEN_SLICES);
    }
    store.trim_run_files(settings.keep_bytes).await?;
    store.forget_expired(now, now - settings.keep_runs.0).await?;
    Ok(EVERY)
}
