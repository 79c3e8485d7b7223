//! Living with a store that another process has locked.

use std::time::Duration;

use anyhow::Result;

const SQLITE_BUSY: i32 = 5;
const BETWEEN_TRIES: Duration = Duration::from_millis(100);

/// Whether a write gave up waiting for the lock, or for a connection that waits for it.
pub fn is_busy(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(sqlx::Error::PoolTimedOut) => true,
        Some(sqlx::Error::Database(error)) => {
            error.code().and_then(|code| code.parse::<i32>().ok()).is_some_and(|code| code & 0xff == SQLITE_BUSY)
        }
        _ => false,
    }
}

/// Repeats `write` for as long as the store is locked.
pub async fn until_free<T, F: Future<Output = Result<T>>>(mut write: impl FnMut() -> F) -> Result<T> {
    loop {
        match write().await {
            Err(error) if is_busy(&error) => tokio::time::sleep(BETWEEN_TRIES).await,
            result => return result,
        }
    }
}

/// `None` when the store was locked.
pub fn unless_busy<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if is_busy(&error) => Ok(None),
        other => other.map(Some),
    }
}
