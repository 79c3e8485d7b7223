//! `run`, `kill`, `pause`, `resume` and `retune`.

use std::time::Duration;

use clap::Args;

use super::output::{Format, note, say};
use super::progress::Display;
use super::{Exit, history};
use crate::model::{Limits, Run, Status, invalid};
use crate::ops::{runs, volumes};
use crate::store::{Delivery, Store};

/// How long a command waits to see its request take effect.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Args)]
pub struct Trigger {
    job: String,
    #[command(flatten)]
    start: Start,
}

impl Trigger {
    pub async fn run(self, store: &Store) -> Exit {
        self.start.follow(store, runs::trigger(store, &self.job, self.start.ignore_window).await?).await
    }
}

#[derive(Args)]
pub struct Start {
    /// Wait for the run's end, and exit with its code
    #[arg(long)]
    wait: bool,
    /// Run although the job's window is closed, and past its end
    #[arg(long)]
    pub ignore_window: bool,
    #[command(flatten)]
    format: Format,
}

impl Start {
    pub async fn follow(&self, store: &Store, run: Run) -> Exit {
        if !self.format.json {
            say(run.id.to_string())?;
        }
        if let Some(reason) = run.reason.as_ref()
            && run.status == Status::Queued
        {
            note(format!("note: run {} is queued: {reason}", run.id));
        }
        if !self.wait && run.status != Status::Skipped {
            return if self.format.json { history::print_json(store, &run).await.map(|()| 0) } else { Ok(0) };
        }
        let mut display = Display::new();
        let keep_watching = move |run: &Run| {
            display.show(run);
            false
        };
        Ok(history::conclude(store, &runs::wait_until(store, run.id, keep_watching).await?, self.format).await)
    }
}

#[derive(Args)]
pub struct Target {
    run: i64,
}

impl Target {
    async fn confirm(&self, store: &Store, done: impl FnMut(&Run) -> bool) -> Exit {
        match tokio::time::timeout(PATIENCE, runs::wait_until(store, self.run, done)).await {
            Ok(run) => note(format!("run {} is {}", self.run, run?.status)),
            Err(_) => note(format!("run {} has the request, and has not yet acted on it", self.run)),
        }
        Ok(0)
    }

    pub async fn kill(self, store: &Store) -> Exit {
        if runs::kill(store, self.run).await? == Delivery::LeftInHome {
            note(format!("run {} stops now; the store is locked, so that will show once it is free", self.run));
            return Ok(0);
        }
        self.confirm(store, |_| false).await
    }

    pub async fn approve(self, store: &Store) -> Exit {
        volumes::approve_run(store, self.run).await?;
        self.confirm(store, |run| run.progress.approval.is_none()).await
    }

    pub async fn set_paused(self, store: &Store, pause: bool) -> Exit {
        runs::set_paused(store, self.run, pause).await?;
        self.confirm(store, |run| {
            run.status == Status::Queued
                || (run.status == Status::Paused) == pause
                || (!pause && run.progress.hold.is_some())
        })
        .await
    }
}

#[derive(Args)]
pub struct Retune {
    run: i64,
    #[command(flatten)]
    limits: Limits,
}

impl Retune {
    pub async fn run(self, store: &Store) -> Exit {
        if self.limits == Limits::default() {
            invalid!("give a limit to change, such as --rows-per-second 500");
        }
        runs::retune(store, self.run, self.limits).await.map(|()| 0)
    }
}
