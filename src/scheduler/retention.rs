//! Keeps the home within its limits of age and size.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;

use crate::model::Moment;
use crate::store::{Store, if_present};

const EVERY: Duration = Duration::from_secs(60);
const BOOKMARKS_AT_LEAST: Duration = Duration::from_secs(90 * 86_400);
/// Lets other writers in between the slices of a big clean-up.
const BETWEEN_SLICES: Duration = Duration::from_millis(200);

/// Does one slice, and says how long to wait before the next.
pub async fn apply(store: &Store) -> Result<Duration> {
    let (settings, clock) = (store.settings().await?, store.clock().await?);
    let cutoff = clock.horizon(settings.keep_runs.0);
    if store.forget_runs(cutoff).await? {
        return Ok(BETWEEN_SLICES);
    }
    store.trim_run_files(settings.keep_bytes).await?;
    store.forget_expired(cutoff).await?;
    Ok(EVERY)
}

/// Removes what only this home has.
pub async fn tidy_home(store: &Store) -> Result<Duration> {
    let (settings, clock) = (store.settings().await?, store.clock().await?);
    if store.is_shared() {
        store.forget_old_claims().await?;
        store.forget_stray_files().await?;
    }
    // Those of jobs that were changed or deleted in mid-backlog.
    let bookmarks_cutoff = clock.horizon(settings.keep_runs.0.max(BOOKMARKS_AT_LEAST));
    for entry in std::fs::read_dir(store.home.bookmarks()).into_iter().flatten().flatten() {
        let modified = entry.metadata().and_then(|facts| facts.modified()).ok();
        let written = modified.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if written.is_some_and(|since_epoch| Moment(0) + since_epoch < bookmarks_cutoff) {
            if_present(std::fs::remove_file(entry.path()))?;
        }
    }
    Ok(EVERY)
}
