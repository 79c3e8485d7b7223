//! Follows a clock that is set back. Without this, a clock that was once a year ahead would stop every job for a year.

use std::time::Duration;

use anyhow::Result;

use crate::model::Moment;
use crate::store::Store;

/// As in cron, a smaller step is waited out, and a larger one is a correction.
const CORRECTION: Duration = Duration::from_secs(3 * 3600);
const EVERY: Duration = Duration::from_secs(5);
/// Keeps the scheduler small, and the store free for others, in a home of many jobs.
const JOBS_AT_ONCE: u32 = 200;
const LAST_SEEN_KEY: &str = "clock";
/// The last seen time need only be exact enough to tell a correction.
const NOTE_EVERY: Duration = Duration::from_secs(60);

async fn rewind(store: &Store, now: Moment) -> Result<()> {
    let mut after = String::new();
    loop {
        let jobs = store.scheduled_jobs_after(&after, JOBS_AT_ONCE).await?;
        let Some(last) = jobs.last() else { return Ok(()) };
        after.clone_from(&last.job.name);
        store.rewind(&jobs, now).await?;
    }
}

/// Looks once, and says how long to wait before the next look.
pub async fn follow(store: &Store) -> Result<Duration> {
    store.keep_clock().await?;
    let last_seen = store.recall(LAST_SEEN_KEY).await?.and_then(|text| text.parse().ok()).map(Moment);
    let last_seen = last_seen.unwrap_or_default();
    let now = Moment::now();
    let corrected = last_seen.since(now) > CORRECTION;
    if corrected {
        tracing::warn!("the clock was set back from {last_seen}; schedules follow the new time");
        rewind(store, now).await?;
    }
    if corrected || now.since(last_seen) > NOTE_EVERY {
        store.remember(LAST_SEEN_KEY, &now.0.to_string()).await?;
    }
    Ok(EVERY)
}
