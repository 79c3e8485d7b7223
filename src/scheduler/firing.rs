//! Decides, for each time that has come, whether it runs or is skipped and why.

use std::time::Duration;

use anyhow::Result;

use crate::model::{Job, Missed, Moment, Overlap, Run, Status, Trigger, counted};
use crate::resolve::{self, Holds};
use crate::steps::processes;
use crate::store::{Fire, Firing, NewRun, Slot, Store, StoredJob};

/// After long downtime, only a job's latest times get a record each. One more record stands for the rest.
const MISSES_LISTED: usize = 100;
const LONGEST_GRACE: Duration = Duration::from_secs(60);
/// A job that fires this seldom is alerted on when it loses a time to its own earlier run.
const SELDOM: Duration = Duration::from_secs(3600);

/// Why a new run of `job` must be skipped, given the live runs.
pub fn overlap(job: &Job, slots: &[Slot]) -> Option<String> {
    let mut own = slots.iter().filter(|slot| slot.job.as_ref() == Some(&job.name));
    if let Some(Slot { id, host: Some(host), .. }) = own.clone().find(|slot| slot.status == Status::Lost)
        && job.on_overlap == Overlap::Skip
    {
        return Some(format!("overlap: run {id} was lost with the host {host}, where it may still be running"));
    }
    match job.on_overlap {
        Overlap::Skip => own.next().map(|slot| format!("overlap: run {} is still {}", slot.id, slot.status)),
        Overlap::Queue => {
            own.find(|slot| !slot.admitted).map(|slot| format!("overlap: run {} is already queued", slot.id))
        }
    }
}

fn outside_window(job: &Job, time: Moment) -> Option<String> {
    job.closed_window(time).map(|window| window.as_reason())
}

/// The times from `first` up to `now`, and the one after them. `since` is when this scheduler took over.
fn decide(job: &Job, first: Moment, now: Moment, since: Moment, slots: &[Slot]) -> (Vec<Fire>, Option<Moment>) {
    let (all, mut listed) = job.schedule.latest(first, now, &job.time_zone(), MISSES_LISTED + 1);
    let next = job.next_fire(now);
    let Some(latest) = listed.pop() else { return (Vec::new(), next) };
    let cause = |time: Moment| {
        format!("missed while {}", if time < since { "nothing was scheduling" } else { "the scheduler was stalled" })
    };
    let missed = |time: Moment| match outside_window(job, time) {
        None => Fire { time, skip: Some(cause(time)), missed: true },
        closed => Fire { time, skip: closed, missed: false },
    };
    let unlisted = all - 1 - listed.len() as u64;
    let summary = (unlisted > 0).then(|| {
        let following = listed.first().unwrap_or(&latest);
        let reason =
            format!("{}: {} from this one until {}", cause(first), counted(unlisted, "time"), following.local());
        Fire { time: first, skip: Some(reason), missed: true }
    });
    let mut fires: Vec<Fire> = summary.into_iter().chain(listed.into_iter().map(missed)).collect();
    // A change of scheduler must not cost a nightly job its night, yet a time that is long past is not "now".
    let gap = next.map_or(Duration::MAX, |next| next.since(latest));
    let grace = if latest < since { (gap / 10).clamp(Duration::from_secs(1), LONGEST_GRACE) } else { LONGEST_GRACE };
    let late = now.since(latest) > grace;
    fires.push(match (outside_window(job, now), overlap(job, slots)) {
        (closed, _) if late && (job.on_missed == Missed::Skip || closed.is_some()) => missed(latest),
        (None, Some(reason)) => Fire { time: latest, skip: Some(reason), missed: gap >= SELDOM },
        (closed, _) => Fire { time: latest, skip: closed, missed: false },
    });
    (fires, next)
}

/// What a job does about the end of a run of the job that it follows.
fn follow(job: &Job, earlier: &Run, now: Moment, slots: &[Slot]) -> Fire {
    let time = earlier.ended_at.unwrap_or(now);
    let which = format!("run {} of {}, which it follows,", earlier.id, earlier.title);
    let (skip, missed) = match earlier.status {
        Status::Skipped => (Some(format!("{which} was skipped")), false),
        status if !job.goes_on_after(status) => (Some(format!("{which} ended as {status}")), true),
        _ if now.since(time) > LONGEST_GRACE && job.on_missed == Missed::Skip => {
            (Some(format!("{which} ended while nothing was scheduling")), true)
        }
        _ => (outside_window(job, now).or_else(|| overlap(job, slots)), false),
    };
    Fire { time, skip, missed }
}

pub async fn fire_due(store: &Store, since: Moment) -> Result<()> {
    fire(store, store.due_jobs(Moment::now(), false).await?, since).await
}

/// For when no scheduler is up. A skip passes down a whole chain.
pub async fn fire_followers(store: &Store) -> Result<()> {
    loop {
        let due = store.due_jobs(Moment::now(), true).await?;
        if due.is_empty() {
            return Ok(());
        }
        fire(store, due, Moment::now()).await?;
    }
}

/// Fires every job that can be read, and then reports any that cannot.
async fn fire(store: &Store, jobs: Vec<Result<StoredJob>>, since: Moment) -> Result<()> {
    let now = Moment::now();
    let slots = store.slots().await?;
    let mut firings = Vec::new();
    let mut unreadable = Ok(());
    let holds = Holds::in_force(store).await?;
    for due in jobs {
        let due = match due {
            Ok(due) => due,
            Err(error) => {
                unreadable = Err(error);
                continue;
            }
        };
        // A run that died with its host is no overlap, although it has yet to be marked lost.
        let is_alive = |slot: &&Slot| {
            !slot.admitted || slot.status == Status::Queued || store.may_have_process(slot.id, slot.host.as_deref())
        };
        let own: Vec<Slot> =
            slots.iter().filter(|slot| slot.job.as_ref() == Some(&due.job.name)).filter(is_alive).cloned().collect();
        let first = due.next_at.unwrap_or(now);
        let (mut fires, next_at) = match &due.job.after {
            Some(earlier) => {
                let ended = store.run_that_ended(earlier, first).await?;
                (Vec::from_iter(ended.map(|run| follow(&due.job, &run, now, &own))), None)
            }
            None => decide(&due.job, first, now, since, &own),
        };
        // A hold keeps one run waiting. The times behind it are given up on purpose, and are worth no alert.
        if let Some(last) = fires.last_mut().filter(|fire| fire.skip.is_some() && fire.skip == overlap(&due.job, &own))
            && let Some(hold) = holds.on_job(store, &due.job).await?
        {
            last.skip = Some(hold.as_reason());
            last.missed = false;
        }
        firings.push(Firing { servers: resolve::source_servers(store, &due.job).await?, due, fires, next_at });
    }
    store.fire(&firings).await.and(unreadable)
}

/// Queues the `@reboot` jobs, if this is the first scheduler since the host started.
pub async fn fire_at_boot(store: &Store, key: &str) -> Result<()> {
    let boot = processes::boot_id()?;
    if store.recall(key).await?.as_ref() == Some(&boot) {
        return Ok(());
    }
    store.remember(key, &boot).await?;
    let hosts = if store.is_shared() { store.hosts().await? } else { Vec::new() };
    let own = hosts.iter().find(|host| Some(host.name.as_str()) == store.host());
    for stored in
        store.reboot_jobs().await?.into_iter().filter(|stored| own.is_none_or(|own| own.is_among(&stored.job.run_on)))
    {
        let servers = resolve::source_servers(store, &stored.job).await?;
        let new = NewRun { job: &stored.job, trigger: Trigger::Schedule, servers, in_this_process: false };
        store.enqueue_here(&new).await?;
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
        assert!(fires[0].skip.as_ref().unwrap().contains("900 times from this one"));
    }

    #[test]
    fn a_year_of_missed_seconds_is_counted_in_full() {
        let job = Job { schedule: "every 1s".parse().unwrap(), ..hourly(Missed::RunOnce) };
        let now = Moment(365 * 24 * HOUR);
        let (fires, _) = decide(&job, Moment(0), now, now, &[]);
        assert!(fires[0].skip.as_ref().unwrap().contains("31,535,900 times"));
        assert_eq!(fires.last().map(|fire| (fire.time, fire.skip.is_none())), Some((now, true)));
    }

    #[test]
    fn only_a_time_that_should_have_run_is_worth_an_alert() {
        let alerts = |job: &Job, now: i64, slots: &[Slot]| {
            let (fires, _) = decide(job, Moment(0), Moment(now), Moment(now), slots);
            assert!(fires.iter().all(|fire| fire.skip.is_some()));
            fires.iter().map(|fire| fire.missed).collect::<Vec<_>>()
        };
        let windowed = Job { window: Some("00:30-01:30".parse().unwrap()), ..hourly(Missed::RunOnce) };
        assert_eq!(alerts(&windowed, 2 * HOUR + 61_000, &[]), [false, true, false]);
        let running = [Slot { job: Some("j".into()), ..Slot::default() }];
        assert_eq!(alerts(&hourly(Missed::Skip), 0, &running), [true]);
        assert_eq!(
            alerts(&Job { schedule: "* * * * *".parse().unwrap(), ..hourly(Missed::Skip) }, 0, &running),
            [false]
        );
    }
}
