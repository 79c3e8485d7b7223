//! Alerts: rules decide, a stored outbox remembers, and channels deliver. No run ever waits for any of it.

mod channels;
mod mail;
mod message;
mod outbox;
mod rules;
mod usefulness;
mod webhooks;

use std::collections::HashMap;
use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::task::JoinSet;

use crate::model::{Alert, Event, Moment};
use crate::store::{Store, try_lock};

pub use channels::{check_target, secret_key};
pub use outbox::send_test;

/// Longer than any channel's gap between two messages.
const SOON: Duration = Duration::from_secs(5);
const LONGEST_FLUSH: Duration = Duration::from_secs(60);
const FLUSH_POLL: Duration = Duration::from_millis(250);

pub struct Undelivered {
    /// Never holds the channel's URL.
    pub cause: String,
    /// How long the service wants to be left alone.
    pub wait: Duration,
    /// Only some recipients were refused. Another try would send the others the same again.
    pub has_reached_others: bool,
}

impl From<anyhow::Error> for Undelivered {
    fn from(error: anyhow::Error) -> Self {
        Self { cause: format!("{error:#}"), wait: Duration::ZERO, has_reached_others: false }
    }
}

pub struct Watcher {
    store: Store,
    /// Held while this process alone reviews and delivers.
    lock: Option<File>,
    rules: rules::Rules,
    /// One delivery at a time for each channel, so that a dead one holds up no other.
    deliveries: HashMap<String, JoinSet<Result<()>>>,
}

impl Watcher {
    pub fn new(store: Store) -> Self {
        Self { store, lock: None, rules: rules::Rules::default(), deliveries: HashMap::new() }
    }

    pub async fn tick(&mut self) -> Result<()> {
        if self.lock.is_none() {
            self.lock = try_lock(&self.store.home.root.join("alerts.lock"))?;
        }
        if self.lock.is_none() {
            return Ok(());
        }
        let channels = self.store.channels().await?;
        self.rules.apply(&self.store, &channels).await?;
        for channel in channels {
            let delivery = self.deliveries.entry(channel.name.clone()).or_default();
            if let Some(ended) = delivery.try_join_next() {
                ended??;
            }
            if delivery.is_empty() {
                let due = self.store.due_deliveries(&channel.name, Moment::now()).await?;
                if !due.is_empty() {
                    delivery.spawn(outbox::deliver(self.store.clone(), channel, due));
                }
            }
        }
        Ok(())
    }
}

/// Posts news of a host, which no run would give.
pub async fn about_host(store: &Store, subject: String, detail: String) -> Result<()> {
    tracing::warn!("{subject}: {detail}");
    let alert = Alert { event: Event::Host, job: None, run: None, subject, detail, at: Moment::now() };
    let channels = store.channels().await?.into_iter().filter(|channel| channel.takes(Event::Host));
    store.post_alerts(&Vec::from_iter(channels.map(|channel| (channel.name, alert.clone()))), &[]).await
}

/// Reviews and sends for when no scheduler is up. It waits out a channel's pace, but leaves retries for later.
pub async fn flush(store: &Store, relieved: impl Fn() -> bool) -> Result<()> {
    let mut watcher = Watcher::new(store.clone());
    let since = Instant::now();
    loop {
        watcher.tick().await?;
        for (_, delivery) in watcher.deliveries.drain() {
            delivery.join_all().await.into_iter().collect::<Result<()>>()?;
        }
        if since.elapsed() > LONGEST_FLUSH || relieved() || !store.has_alert_work_by(Moment::now() + SOON).await? {
            return Ok(());
        }
        tokio::time::sleep(FLUSH_POLL).await;
    }
}
