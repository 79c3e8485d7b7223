//! `daemon`.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::output::note;
use crate::model::Moment;
use crate::ops::scheduling;
use crate::scheduler::{self, upgrade};
use crate::store::{Store, lease};

/// If the lock is still held after this, another console or daemon has it and will hand it on in its turn.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Daemon {
    /// Stop the daemon that is scheduling; its runs go on
    #[arg(long)]
    stop: bool,
    /// Start it in the background, apart from this terminal
    #[arg(long, conflicts_with = "stop")]
    detach: bool,
    #[arg(long, hide = true)]
    handed_over: bool,
    /// Serve for a while under the lock of the daemon that is trying this binary
    #[arg(long, hide = true)]
    trial: bool,
}

impl Daemon {
    pub async fn run(self, store: &Store) -> Exit {
        if self.stop {
            return scheduling::stop_daemon(store).await.map(|()| 0);
        }
        if self.detach {
            let state = scheduling::start_daemon(store).await?.describe(Moment::now());
            note(store.host().map_or(state.clone(), |host| format!("{host} takes runs; {state}")));
            return Ok(0);
        }
        scheduling::require_serving(store)?;
        super::keep_own_log(&store.home)?;
        let (mut terminate, mut interrupt, _ignored) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
        note(if scheduler::is_running(store) { "another process is scheduling; standing by" } else { "scheduling" });
        tokio::select! {
            served = self.serve(store) => served?,
            _ = terminate.recv() => tracing::info!("daemon {} stopped by SIGTERM", std::process::id()),
            _ = interrupt.recv() => tracing::info!("daemon {} stopped by Ctrl-C", std::process::id()),
        }
        if let Err(error) = store.sign_off().await {
            tracing::warn!("the other hosts will take this one for silent: {error:#}");
        }
        Ok(0)
    }

    async fn serve(&self, store: &Store) -> Result<()> {
        if self.trial {
            let _ = tokio::time::timeout(lease().0 * 2, scheduler::serve(store, "daemon")).await;
            return Ok(());
        }
        let patience = self.handed_over.then_some(HAND_OVER_PATIENCE);
        let Some(_lock) = scheduler::take_lock(store, patience).await? else { return Ok(()) };
        loop {
            let staged = tokio::select! {
                () = scheduler::serve(store, "daemon") => return Ok(()),
                staged = upgrade::await_release(store), if store.is_shared() => staged,
            };
            if let Err(error) = upgrade::install(store, staged).await {
                tracing::error!("upgrading: {error:#}");
            }
        }
    }

    /// A daemon that starts with its host may be up before the store is.
    pub fn awaits_store(&self) -> bool {
        !self.stop && !self.detach && !self.trial
    }
}
