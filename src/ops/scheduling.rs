//! Who is scheduling, and handing that over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;

use crate::model::{Hold, Moment, Status, duration};
use crate::scheduler::{self, HOLDER_KEY, Holder, launch};
use crate::store::Store;

/// A scheduler that has the lock and leaves a time this far overdue has stopped working.
const STALLED_AFTER: Duration = Duration::from_secs(30);
const DAEMON_DEADLINE: Duration = Duration::from_secs(20);
const DAEMON_POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Health {
    pub scheduling: bool,
    pub scheduler: Option<Holder>,
    pub next_fire: Option<Moment>,
    pub running: usize,
    pub queued: usize,
    /// Alerts that a channel has refused at least once, and that are still waiting.
    pub stuck_alerts: u64,
    /// In force or planned.
    pub holds: Vec<Hold>,
}

impl Health {
    /// Whether anything would go undone without a scheduler.
    pub fn needs_scheduler(&self) -> bool {
        self.next_fire.is_some() || self.queued > 0 || self.stuck_alerts > 0
    }

    pub fn describe(&self, now: Moment) -> String {
        match (&self.scheduler, self.scheduling) {
            (Some(holder), true) => format!("{} {} ({}) is scheduling", holder.kind, holder.pid, holder.user),
            (Some(holder), false) => format!(
                "{} {} is stalled: a run is {} overdue",
                holder.kind,
                holder.pid,
                duration(now.since(self.next_fire.unwrap_or(now)))
            ),
            (None, _) => "nothing is scheduling".to_owned(),
        }
    }
}

pub async fn health(store: &Store) -> Result<Health> {
    let holder = store.recall(HOLDER_KEY).await?.and_then(|text| serde_json::from_str::<Holder>(&text).ok());
    let scheduler = if scheduler::is_running(store) { holder } else { None };
    let next_fire = store.earliest_fire().await?;
    let slots = store.slots().await?;
    let stalled =
        |holder: &Holder| next_fire.is_some_and(|time| Moment::now().since(time.max(holder.since)) > STALLED_AFTER);
    let queued = slots.iter().filter(|slot| slot.status == Status::Queued).count();
    Ok(Health {
        scheduling: scheduler.as_ref().is_some_and(|holder| !stalled(holder)),
        scheduler,
        next_fire,
        running: slots.len() - queued,
        queued,
        stuck_alerts: store.stuck_deliveries().await?,
        holds: store.holds(Moment::now()).await?,
    })
}

/// For a console that has just let go of the scheduler: starts a daemon if schedules or the queue need one.
pub async fn hand_over(store: &Store) -> Result<bool> {
    let health = health(store).await?;
    let needed = health.needs_scheduler() && health.scheduler.is_none();
    if needed {
        launch::daemon(&store.home)?;
    }
    Ok(needed)
}

/// Starts a detached daemon unless something is scheduling, and waits until something is.
pub async fn start_daemon(store: &Store) -> Result<Health> {
    let asked = Moment::now();
    let mut health = health(store).await?;
    if health.scheduler.is_none() {
        launch::daemon(&store.home)?;
        while health.scheduler.as_ref().is_none_or(|holder| holder.since < asked) {
            if Moment::now().since(asked) > DAEMON_DEADLINE {
                bail!("the daemon has not started; run `stowdeck daemon` to see why");
            }
            tokio::time::sleep(DAEMON_POLL).await;
            health = self::health(store).await?;
        }
    }
    Ok(health)
}

pub async fn stop_daemon(store: &Store) -> Result<()> {
    let holder = health(store).await?.scheduler.context("nothing is scheduling")?;
    if holder.kind != "daemon" {
        bail!("the scheduler is console {} of {}; quit that console instead", holder.pid, holder.user);
    }
    // A new holder records itself a moment after it takes the lock, and the old one's pid may have been reused.
    let open_files = std::fs::read_dir(format!("/proc/{}/fd", holder.pid)).into_iter().flatten().flatten();
    if !open_files.filter_map(|entry| entry.path().read_link().ok()).any(|path| path == store.home.scheduler_lock()) {
        bail!("daemon {} no longer has the scheduler lock; see `stowdeck status`", holder.pid);
    }
    kill_process(Pid::from_raw(holder.pid as i32).context("the store has a bad pid")?, Signal::TERM)?;
    let asked = Instant::now();
    while health(store).await?.scheduler.as_ref() == Some(&holder) {
        if asked.elapsed() > DAEMON_DEADLINE {
            bail!("daemon {} has not stopped", holder.pid);
        }
        tokio::time::sleep(DAEMON_POLL).await;
    }
    store.audit("stop daemon", &holder.pid.to_string(), "").await
}
