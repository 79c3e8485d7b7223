//! The scheduler inside the console, and its hand-over to a daemon.

use anyhow::Result;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::view::Mode;
use crate::ops::scheduling;
use crate::store::{Purpose, Store};
use crate::{resolve, scheduler};

pub struct Embedded {
    store: Store,
    mode: Mode,
    task: Mutex<Option<(JoinHandle<()>, Store)>>,
}

impl Embedded {
    pub fn new(store: Store, mode: Mode) -> Self {
        Self { store, mode, task: Mutex::default() }
    }

    /// A read-only console starts no run, so it never schedules.
    pub async fn start(&self) -> Result<()> {
        if !self.store.serves() {
            return Ok(());
        }
        // With connections of its own, it never waits behind a screen's query.
        let own = resolve::open_store((*self.store.home).clone(), Purpose::Anything).await?;
        let store = own.clone();
        let task = tokio::spawn(async move {
            match scheduler::take_lock(&store, None).await {
                Ok(_lock) => scheduler::serve(&store, "console").await,
                Err(error) => tracing::error!("the console cannot schedule: {error:#}"),
            }
        });
        *self.task.lock().await = Some((task, own));
        Ok(())
    }

    /// Says whether a daemon took over.
    pub async fn stop(&self, keep_scheduling: bool) -> Result<bool> {
        let Some((task, own)) = self.task.lock().await.take() else { return Ok(false) };
        task.abort();
        let _ = task.await;
        let _ = own.sign_off().await;
        own.close().await;
        if keep_scheduling && !self.mode.demo { scheduling::hand_over(&self.store).await } else { Ok(false) }
    }
}
