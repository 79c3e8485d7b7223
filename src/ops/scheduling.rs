//! Who is scheduling, and handing that over.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use serde::Serialize;

use crate::model::{Hold, HostState, Moment, Status, duration, refuse};
use crate::scheduler::{self, Holder, launch};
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
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub silent_hosts: Vec<String>,
}

impl Health {
    /// Whether anything would go undone without a scheduler.
    pub fn needs_scheduler(&self) -> bool {
        self.next_fire.is_some() || self.queued > 0 || self.stuck_alerts > 0
    }

    pub fn describe(&self, now: Moment) -> String {
        match (&self.scheduler, self.scheduling) {
            (Some(Holder { kind, pid, user, host, .. }), true) => {
                format!(
                    "{kind} {pid} ({user}) is scheduling{}",
                    host.as_ref().map(|host| format!(" on {host}")).unwrap_or_default()
                )
            }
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

/// Who has this home's scheduler lock.
async fn own_holder(store: &Store) -> Result<Option<Holder>> {
    Ok(scheduler::holder(store, store.host()).await?.filter(|_| scheduler::is_running(store)))
}

pub fn require_serving(store: &Store) -> Result<()> {
    match &store.member {
        Some(member) if !member.rights.is_agent => {
            refuse!("this host runs no jobs, since its login lacks the store's agent role")
        }
        Some(member) if member.slots.is_none() => {
            refuse!("the host {} has been removed; run `stowdeck join` again", member.name)
        }
        Some(member) if member.slots == Some(0) => {
            refuse!("this host runs no jobs; give it slots with `stowdeck join --slots`")
        }
        _ => Ok(()),
    }
}

pub async fn health(store: &Store) -> Result<Health> {
    let scheduler = match store.is_shared() {
        true if let Some(leader) = store.leader().await? => scheduler::holder(store, Some(&leader)).await?,
        true => None,
        false => own_holder(store).await?,
    };
    let next_fire = store.earliest_fire().await?;
    let slots = store.slots().await?;
    let stalled =
        |holder: &Holder| next_fire.is_some_and(|time| Moment::now().since(time.max(holder.since)) > STALLED_AFTER);
    let queued = slots.iter().filter(|slot| slot.status == Status::Queued).count();
    let hosts = if store.is_shared() { store.hosts().await? } else { Vec::new() };
    Ok(Health {
        silent_hosts: hosts.into_iter().filter(|host| host.state == HostState::Silent).map(|host| host.name).collect(),
        scheduling: scheduler.as_ref().is_some_and(|holder| !stalled(holder)),
        scheduler,
        next_fire,
        running: slots.iter().filter(|slot| slot.status.is_live()).count() - queued,
        queued,
        stuck_alerts: store.stuck_deliveries().await?,
        holds: store.holds(Moment::now()).await?,
    })
}

/// For a console that has just let go of the scheduler: starts a daemon if schedules or the queue need one.
pub async fn hand_over(store: &Store) -> Result<bool> {
    let health = health(store).await?;
    let needed = health.needs_scheduler() && own_holder(store).await?.is_none();
    if needed {
        launch::daemon(&store.home)?;
    }
    Ok(needed)
}

/// Starts a detached daemon unless something is scheduling, and waits until something is.
pub async fn start_daemon(store: &Store) -> Result<Health> {
    require_serving(store)?;
    let asked = Instant::now();
    let earlier = scheduler::holder(store, store.host()).await?;
    if own_holder(store).await?.is_none() {
        launch::daemon(&store.home)?;
        while own_holder(store).await?.is_none_or(|holder| Some(holder) == earlier)
            || health(store).await?.scheduler.is_none()
        {
            if asked.elapsed() > DAEMON_DEADLINE {
                bail!("the daemon has not started; run `stowdeck daemon` to see why");
            }
            tokio::time::sleep(DAEMON_POLL).await;
        }
    }
    health(store).await
}

pub async fn stop_daemon(store: &Store) -> Result<()> {
    let holder = own_holder(store).await?.context("nothing is scheduling")?;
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
    while own_holder(store).await?.as_ref() == Some(&holder) {
        if asked.elapsed() > DAEMON_DEADLINE {
            bail!("daemon {} has not stopped", holder.pid);
        }
        tokio::time::sleep(DAEMON_POLL).await;
    }
    store.audit("stop daemon", &holder.pid.to_string(), "").await
}
