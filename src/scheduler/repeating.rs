//! Work that goes on whatever fails.

use std::time::Duration;

use anyhow::Result;

/// How soon a change by another process is seen.
pub const POLL: Duration = Duration::from_millis(250);
pub const SWEEP_EVERY: Duration = Duration::from_secs(1);

/// Repeats `work`, which says how long to wait. An error is logged when it is new.
pub async fn keep_doing<F: Future<Output = Result<Duration>>>(what: &str, mut work: impl FnMut() -> F) {
    let mut last_error = None;
    loop {
        let done = work().await;
        let error = done.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(text) = error.as_ref()
            && error != last_error
        {
            tracing::error!("{what}: {text}");
        }
        last_error = error;
        tokio::time::sleep(done.unwrap_or(POLL)).await;
    }
}
