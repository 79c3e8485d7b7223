//! The home's steady clock, which times holds, exemptions and retention.

use std::fs;

use anyhow::Result;

use super::steady_clock::{Reading, SteadyClock};
use super::{Store, Target, recall_on, remember_on, to_json};
use crate::model::Moment;

const KEY: &str = "steady clock";

fn uptime_ms() -> Option<i64> {
    let seconds: f64 = fs::read_to_string("/proc/uptime").ok()?.split(' ').next()?.parse().ok()?;
    Some((seconds * 1000.0).round() as i64)
}

/// Where `/proc` is hidden, the host's clock is all there is.
fn read_host() -> Reading {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let uptime_ms = uptime_ms();
    let time = Moment::now();
    match uptime_ms {
        Some(uptime_ms) => Reading { boot: boot.trim().to_owned(), uptime_ms, time },
        None => Reading { boot: String::new(), uptime_ms: time.0, time },
    }
}

async fn saved(on: &dyn Target) -> Result<Option<SteadyClock>> {
    Ok(recall_on(on, KEY).await?.and_then(|text| serde_json::from_str(&text).ok()))
}

fn present(saved: Option<&SteadyClock>) -> SteadyClock {
    match saved {
        Some(saved) => saved.advanced_to(read_host()),
        None => SteadyClock::starting_at(read_host()),
    }
}

impl Store {
    pub async fn clock(&self) -> Result<SteadyClock> {
        Ok(present(saved(&*self.pool).await?.as_ref()))
    }

    /// Starts the clock, and saves it now and then and after each jump.
    pub async fn keep_clock(&self) -> Result<()> {
        if saved(&*self.pool).await?.is_some_and(|saved| !present(Some(&saved)).is_worth_saving_over(&saved)) {
            return Ok(());
        }
        let transaction = self.write().await?;
        let clock = present(saved(&*transaction).await?.as_ref());
        remember_on(&*transaction, KEY, &to_json(&clock)?).await?;
        transaction.commit().await
    }
}
