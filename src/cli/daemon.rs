//! `daemon`.

use std::time::Duration;

use clap::Args;
use tokio::signal::unix::{SignalKind, signal};

use super::Exit;
use super::output::note;
use crate::model::Moment;
use crate::ops::scheduling;
use crate::scheduler;
use crate::store::Store;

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
}

impl Daemon {
    pub async fn run(self, store: &Store) -> Exit {
        if self.stop {
            return scheduling::stop_daemon(store).await.map(|()| 0);
        }
        if self.detach {
            note(scheduling::start_daemon(store).await?.describe(Moment::now()));
            return Ok(0);
        }
        super::keep_own_log(&store.home)?;
        let (mut terminate, mut interrupt, _ignored) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
        note(if scheduler::is_running(store) { "another process is scheduling; standing by" } else { "scheduling" });
        tokio::select! {
            served = scheduler::serve(store.clone(), "daemon", self.handed_over.then_some(HAND_OVER_PATIENCE)) => served?,
            _ = terminate.recv() => tracing::info!("daemon {} stopped by SIGTERM", std::process::id()),
            _ = interrupt.recv() => tracing::info!("daemon {} stopped by Ctrl-C", std::process::id()),
        }
        Ok(0)
    }
}
