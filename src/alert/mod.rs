//! Alerts: rules decide, a stored outbox remembers, and channels deliver. No run ever waits for any of it.

mod channels;
mod message;
mod outbox;
mod rules;
mod webhooks;

use std::collections::HashMap;
use std::fs::File;

use anyhow::Result;
use tokio::task::JoinSet;

pub use channels::{check_target, secret_key};
pub use outbox::send_test;

use crate::model::moment::Moment;
use crate::store::Store;
use crate::store::home::try_lock;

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

/// One round of reviewing and sending, for when no scheduler is up.
pub async fn flush(store: &Store) -> Result<()> {
    let mut watcher = Watcher::new(store.clone());
    watcher.tick().await?;
    for (_, delivery) in watcher.deliveries.drain() {
        delivery.join_all().await.into_iter().collect::<Result<()>>()?;
    }
    Ok(())
}
