//! Decides, for each time that has come, whether it runs or is skipped and why.

use std::time::Duration;

use anyhow::Result;

use crate::model::job::{Job, Missed, Overlap};
use crate::model::moment::Moment;
use crate::model::run::Trigger;
use crate::model::text::count;
use crate::runner::places;
use crate::store::{Fire, Firing, NewRun, Slot, Store};

/// After long downtime, only a job's latest times get a record each. One more record stands for the rest.
const MISSES_LISTED: usize = 100;
const MISSES_COUNTED: usize = 1_000_000;
const LONGEST_GRACE: Duration = Duration::from_secs(60);
const MISSED: &str = "missed while nothing was scheduling";

/// Why a new run of `job` must be skipped, given the live runs.
pub fn overlap(job: &Job, slots: &[Slot]) -> Option<String> {
    let mut own = slots.iter().filter(|slot| slot.job.as_ref() == Some(&job.name));
    match job.on_overlap {
        Overlap::Skip => own.next().map(|slot| format!("overlap: run {} is still {}", slot.id, slot.status)),
        Overlap::Queue => {
            own.find(|slot| !slot.admitted).map(|slot| format!("overlap: run {} is already queued", slot.id))
        }
    }
}

/// The times from `first` up to `now`, and the one after them. `since` is when this scheduler took over.
fn decide(job: &Job, first: Moment, now: Moment, since: Moment, slots: &[Slot]) -> (Vec<Fire>, Option<Moment>) {
    let zone = job.time_zone();
    let all = std::iter::once(first).chain(job.schedule.times(first, &zone, &job.name));
    let mut due: Vec<Moment> = all.take_while(|time| *time <= now).take(MISSES_COUNTED).collect();
    let next = job.next_fire(now);
    let Some(latest) = due.pop() else { return (Vec::new(), next) };
    let missed = |time: Moment, reason: String| Fire { time, skip: Some(reason), missed: true };
    let (unlisted, listed) = due.split_at(due.len().saturating_sub(MISSES_LISTED));
    let summary = unlisted.last().map(|last| {
        missed(first, format!("{MISSED}, with all {} times up to {}", count(unlisted.len() as u64), last.local()))
    });
    let mut fires: Vec<Fire> =
        summary.into_iter().chain(listed.iter().map(|time| missed(*time, MISSED.to_owned()))).collect();
    // A change of scheduler must not cost a nightly job its night, yet a time that is long past is not "now".
    let grace = next
        .filter(|_| latest < since)
        .map_or(LONGEST_GRACE, |next| (next.since(latest) / 10).clamp(Duration::from_secs(1), LONGEST_GRACE));
    fires.push(if now.since(latest) > grace && job.on_missed == Missed::Skip {
        missed(latest, MISSED.to_owned())
    } else {
        let closed = job.closed_window(now).map(|window| format!("outside its window, {window}"));
        Fire { time: latest, skip: closed.or_else(|| overlap(job, slots)), missed: false }
    });
    (fires, next)
}

pub async fn fire_due(store: &Store, since: Moment) -> Result<()> {
    let now = Moment::now();
    let (slots, mut firings) = (store.slots().await?, Vec::new());
    for due in store.due_jobs(now).await? {
        let (fires, next_at) = decide(&due.job, due.next_at.unwrap_or(now), now, since, &slots);
        firings.push(Firing { servers: places::servers(store, &due.job).await?, due, fires, next_at });
    }
    store.claim(&firings).await
}

/// Queues the `@reboot` jobs, if this is the first scheduler since the host started.
pub async fn fire_at_boot(store: &Store) -> Result<()> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    if store.recall("boot").await?.as_ref() == Some(&boot) {
        return Ok(());
    }
    store.remember("boot", &boot).await?;
    for stored in store.reboot_jobs().await? {
        let servers = places::servers(store, &stored.job).await?;
        store
            .enqueue(&NewRun { job: &stored.job, trigger: Trigger::Schedule, servers, in_this_process: false })
            .await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3_600_000;

    fn hourly(on_missed: Missed) -> Job {
        Job {
            name: "j".into(),
            schedule: "0 * * * *".parse().unwrap(),
            zone: Some("UTC".into()),
            on_missed,
            ..Job::default()
        }
    }

    fn runs(job: &Job, now: i64) -> Vec<(i64, bool)> {
        let (fires, next) = decide(job, Moment(0), Moment(now), Moment(now), &[]);
        assert_eq!(next, Some(Moment((now / HOUR + 1) * HOUR)));
        fires.iter().map(|fire| (fire.time.0 / HOUR, fire.skip.is_none())).collect()
    }

    #[test]
    fn downtime_skips_every_time_or_runs_the_latest_once() {
        assert_eq!(runs(&hourly(Missed::Skip), 2 * HOUR + 61_000), [(0, false), (1, false), (2, false)]);
        assert_eq!(runs(&hourly(Missed::RunOnce), 2 * HOUR + 61_000), [(0, false), (1, false), (2, true)]);
        assert_eq!(runs(&hourly(Missed::Skip), 30_000), [(0, true)]);
    }

    #[test]
    fn long_downtime_is_summed_up() {
        let (fires, _) = decide(&hourly(Missed::Skip), Moment(0), Moment(1000 * HOUR), Moment(0), &[]);
        assert_eq!(fires.len(), MISSES_LISTED + 2);
        assert!(fires[0].skip.as_ref().unwrap().contains("all 900 times"));
    }
}
