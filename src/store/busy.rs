//! Living with a store that another process has locked, or whose server is away.

use std::time::Duration;

use anyhow::Result;

use super::sql::{postgres, sqlite};

const BETWEEN_TRIES: Duration = Duration::from_millis(100);

pub fn is_busy(error: &anyhow::Error) -> bool {
    sqlite::is_busy(error) || error.is::<postgres::Unavailable>()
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
