//! Runs a step on a group: a few shards at once, each a move of its own that fails alone.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::watch;
use tokio::task::{Id, JoinSet};

use super::{Clearance, StepEnd, carry_out};
use crate::model::{Hold, Level, Moment, ShardResult, ShardTally, Status, Step, Wait, count};
use crate::resolve::{Holds, Share, folded};
use crate::store::until_free;
use crate::work::{Control, LogEvent, Meter, Outcome, Stop, Work};

/// A move holds up to about 30 MiB of rows.
const PARALLEL: u32 = 6;
const TICK: Duration = Duration::from_millis(100);
const STORE_PATIENCE: Duration = Duration::from_millis(500);
const REPORT_EVERY: Duration = Duration::from_millis(250);

struct Underway {
    ordinal: usize,
    control: watch::Sender<Control>,
    meter: Meter,
    /// When it heard of a hold on one of its own servers.
    held_since: Option<Instant>,
}

struct Fleet<'a> {
    work: &'a Work,
    job: &'a str,
    step: &'a Step,
    holds: Holds,
    shares: Vec<Share>,
    results: Vec<ShardResult>,
    /// The shards' ordinals, in the order of starting.
    turns: Vec<usize>,
    /// The rows that each shard moved in the step's earlier tries.
    moved_before: Vec<u64>,
    /// Each shard's index entries, passed and in all, once it has planned.
    entries: Vec<Option<(u64, u64)>>,
    underway: HashMap<Id, Underway>,
    tasks: JoinSet<Result<StepEnd>>,
    /// The merged archives that are known to exist.
    created: HashSet<String>,
    started: Instant,
    /// Why no further shard could start at the last look.
    blocked: Option<Wait>,
}

/// Names the archive table that a shard shares with others.
fn merged_archive(share: &Share) -> Option<String> {
    let shard = &share.shard;
    shard.merge.then(|| format!("{:?} {:?} {}", shard.dest, shard.dest_database, shard.dest_table))
}

impl Fleet<'_> {
    /// The time limit and the sentinel end the whole step, and not each shard in its turn.
    fn stop(&self) -> Option<Stop> {
        self.work.stop_for(self.step.as_move()?.options, self.started)
    }

    fn control(&self) -> Control {
        let stop = self.stop();
        Control { stop, ..self.work.control.borrow().clone() }
    }

    fn start(&mut self, ordinal: usize) {
        let share = self.shares[ordinal].clone();
        let meter = Meter::default();
        let (control, heard) = watch::channel(self.control());
        let name = share.shard.name.clone();
        let log = self.work.log.clone();
        let work = Work {
            shard: Some(name.clone()),
            label: format!("{} shard {name}", self.work.label),
            control: heard,
            meter: meter.clone(),
            // The plans of hundreds of shards would bury what matters.
            log: Arc::new(move |event| {
                if event.level() != Level::Info || matches!(event, LogEvent::Recovered { .. } | LogEvent::Waiting(_)) {
                    log(LogEvent::OnShard(name.clone(), event.into()));
                }
            }),
            ..self.work.clone()
        };
        let job = self.job.to_owned();
        let task = self.tasks.spawn(async move { carry_out(&work, &job, share.request(&work.store).await?).await });
        self.underway.insert(task.id(), Underway { ordinal, control, meter, held_since: None });
        let result = &mut self.results[ordinal];
        result.status = Status::Running;
        result.started_at = Some(Moment::now());
        result.waiting = None;
    }

    /// Starts the shards that the limits allow, and tells the queue which servers the run is on.
    async fn start_more(&mut self) -> Result<()> {
        self.holds = Holds::in_force(&self.work.store).await?;
        let fleet = self.step.as_move().map(|step| step.fleet.clone()).unwrap_or_default();
        let store = &self.work.store;
        let most = fleet.parallel.unwrap_or(PARALLEL) as usize;
        let limit = store.settings().await?.max_moves_per_server;
        let resting = self.stop().is_some() || self.work.is_paused();
        let (mut chosen, mut blocked) = (Vec::new(), None);
        let choose = |others: &HashMap<String, u32>| {
            let mut ordinals: Vec<usize> = self.underway.values().map(|underway| underway.ordinal).collect();
            (chosen, blocked) = (Vec::new(), None);
            for (ordinal, share) in self.turns.iter().map(|ordinal| (*ordinal, &self.shares[*ordinal])) {
                if resting || ordinals.len() >= most {
                    break;
                }
                if self.results[ordinal].status != Status::Queued || self.holds.on_servers(&share.servers).is_some() {
                    continue;
                }
                let own = ordinals.iter().filter(|other| self.shares[**other].server == share.server).count() as u32;
                if own + others.get(&share.server).unwrap_or(&0) >= limit {
                    blocked.get_or_insert_with(|| Wait::ServerFull { server: share.server.clone(), limit });
                    continue;
                }
                // One shard creates a merged archive, and the others then find it.
                let unborn = merged_archive(share).filter(|archive| !self.created.contains(archive));
                let being_created =
                    unborn.is_some() && ordinals.iter().any(|other| merged_archive(&self.shares[*other]) == unborn);
                if own < fleet.per_server.unwrap_or(limit) && !being_created {
                    ordinals.push(ordinal);
                    chosen.push(ordinal);
                }
            }
            let mut servers: Vec<String> =
                ordinals.iter().map(|ordinal| self.shares[*ordinal].server.clone()).collect();
            servers.sort();
            servers
        };
        store.occupy_servers(self.work.run, choose).await?;
        self.blocked = blocked;
        chosen.into_iter().for_each(|ordinal| self.start(ordinal));
        Ok(())
    }

    /// Tells the shards that wait to start of their holds. Gives a hold's reason when every shard that is left is held.
    fn mind_holds(&mut self) -> Option<String> {
        let (mut reason, mut all_rest) = (None, true);
        for (share, result) in self.shares.iter().zip(&mut self.results).filter(|(_, result)| result.status.is_live()) {
            let hold = self.holds.on_servers(&share.servers);
            if result.status == Status::Queued {
                result.waiting = hold.map(Hold::as_reason);
            }
            all_rest &= hold.is_some() && result.status != Status::Running;
            reason = reason.or(hold);
        }
        if all_rest { reason.map(Hold::as_reason) } else { None }
    }

    /// Passes the run's requests on to the shards, and adds their counters up to the step's.
    fn exchange(&mut self) {
        let control = self.control();
        let mut at_rest = control.paused;
        let (mut threads, mut lock_times, mut waiting) = (Vec::new(), Vec::new(), None);
        let mut stalled = Vec::new();
        for Underway { ordinal, control: own, meter, held_since } in self.underway.values_mut() {
            let hold = self.holds.on_servers(&self.shares[*ordinal].servers);
            *held_since = hold.map(|_| held_since.unwrap_or_else(Instant::now));
            let earliest = [control.held_since, *held_since].into_iter().flatten().min();
            let control = Control { paused: control.paused || hold.is_some(), held_since: earliest, ..control.clone() };
            own.send_if_modified(|own| std::mem::replace(own, control.clone()) != control);
            let mut counters = meter.counters();
            let result = &mut self.results[*ordinal];
            result.rows_moved = self.moved_before[*ordinal] + counters.moved;
            result.rows_left = counters.unmoved;
            result.fraction =
                counters.entries.map(|entries| (counters.passed as f64 / entries.max(1) as f64).min(0.99));
            result.status =
                if counters.at_rest || control.forbids_deletes() { Status::Paused } else { Status::Running };
            let wait = hold.map(|hold| Wait::Held(hold.as_reason())).or(counters.reason_to_wait());
            result.waiting = wait.as_ref().map(Wait::to_string);
            let wait = wait.map(|wait| Wait::OnShard(result.shard.clone(), wait.into()));
            stalled.extend(counters.stalled_since().zip(wait.clone()));
            self.entries[*ordinal] = counters.entries.map(|entries| (counters.passed.min(entries), entries));
            if counters.has_dest {
                self.created.extend(merged_archive(&self.shares[*ordinal]));
            }
            threads.extend(counters.threads.iter().cloned());
            lock_times.append(&mut counters.lock_times);
            waiting = waiting.or(wait);
            at_rest &= counters.at_rest;
        }
        threads.sort();
        let shards_held = self.mind_holds();
        let number =
            |wanted: fn(Status) -> bool| self.results.iter().filter(|result| wanted(result.status)).count() as u64;
        // The shards that have yet to plan are taken to be like those that have.
        let planned: Vec<(u64, u64)> = self.entries.iter().flatten().copied().collect();
        let (passed, entries) = planned.iter().fold((0, 0), |sum, shard| (sum.0 + shard.0, sum.1 + shard.1));
        let shards = self.results.iter().zip(&self.entries);
        let unplanned = shards.filter(|(result, entries)| result.status.is_live() && entries.is_none());
        let to_come = (entries * unplanned.count() as u64).checked_div(planned.len() as u64);
        let mut total = self.work.meter.counters();
        total.moved = self.results.iter().map(|result| result.rows_moved).sum();
        total.unmoved = self.results.iter().map(|result| result.rows_left).sum();
        total.passed = total.passed.max(passed);
        total.entries = to_come.map(|more| entries + more);
        total.waiting = if self.underway.is_empty() { self.blocked.clone() } else { waiting };
        total.relay_stall(stalled.into_iter().min_by_key(|(since, _)| *since));
        total.threads = threads;
        total.at_rest = at_rest;
        total.shards_held = shards_held;
        total.lock_times.append(&mut lock_times);
        total.shards = Some(ShardTally {
            total: self.results.len() as u64,
            running: self.underway.len() as u64,
            succeeded: number(|status| status == Status::Succeeded),
            failed: number(Status::is_failure),
        });
    }

    fn conclude(&mut self, task: Id, ended: Result<StepEnd>) {
        self.exchange();
        let Some(Underway { ordinal, meter, .. }) = self.underway.remove(&task) else { return };
        let end = ended.unwrap_or_else(|error| StepEnd::of_error(self.work, self.step, error));
        let result = &mut self.results[ordinal];
        result.status = end.status;
        result.error = end.reason;
        result.ended_at = Some(Moment::now());
        result.fraction = None;
        result.waiting = None;
        result.reclaimable = meter.counters().reclaimable();
        self.entries[ordinal] = self.entries[ordinal].map(|(passed, _)| (passed, passed));
        let outcome = Outcome { status: result.status, moved: Some(result.rows_moved), reason: result.error.clone() };
        self.work.tell(LogEvent::ShardEnded(result.shard.clone(), outcome));
    }

    async fn drive(&mut self, reports: watch::Sender<Vec<ShardResult>>) {
        loop {
            // A store that is busy lets no further shard in, and must not keep a pause from those under way.
            if let Ok(Err(error)) = tokio::time::timeout(STORE_PATIENCE, self.start_more()).await {
                self.blocked = Some(Wait::Store(format!("{error:#}")));
            }
            self.exchange();
            reports.send_replace(self.results.clone());
            let queued = self.results.iter().any(|result| result.status == Status::Queued);
            if self.underway.is_empty() && (!queued || self.stop().is_some()) {
                return;
            }
            tokio::select! {
                Some(joined) = self.tasks.join_next_with_id() => match joined {
                    Ok((task, ended)) => self.conclude(task, ended),
                    Err(error) => self.conclude(error.id(), Err(error.into())),
                },
                () = tokio::time::sleep(TICK) => {}
            }
        }
    }

    fn ending(&self) -> StepEnd {
        let with = |status: Status| self.results.iter().filter(move |result| result.status == status);
        let unfinished = self.results.iter().any(|result| result.status != Status::Succeeded);
        let run = self.work.run;
        let all = count(self.results.len() as u64);
        let stop = if unfinished { self.stop() } else { None };
        if let Some(stop) = stop.clone().filter(|stop| stop.status != Status::Stopped) {
            return stop.into();
        }
        for (status, what) in
            [(Status::Failed, "failed"), (Status::Partial, "could not move every row"), (Status::Stopped, "stopped")]
        {
            let causes =
                folded(with(status).map(|result| (result.shard.as_str(), result.error.as_deref().unwrap_or_default())));
            if let Some(cause) = causes.first()
                && (status != Status::Stopped || stop.is_none())
            {
                let number = count(with(status).count() as u64);
                let reason = format!("{number} of {all} shards {what}; see `stowdeck shards {run}`. {cause}");
                return StepEnd::new(status, Some(reason));
            }
        }
        stop.map_or(StepEnd::new(Status::Succeeded, None), StepEnd::from)
    }
}

/// Writes the results that have changed since `written`.
async fn report(work: &Work, results: Vec<ShardResult>, written: &mut Vec<ShardResult>) -> Result<()> {
    let changed: Vec<_> =
        results.iter().enumerate().filter(|(ordinal, result)| written.get(*ordinal) != Some(result)).collect();
    if !changed.is_empty() {
        work.store.report_shards(work.run, &changed).await?;
        *written = results;
    }
    Ok(())
}

/// Ends with the sender. A report is never abandoned halfway: one that waits for a lock would still be written,
/// perhaps over the last one.
async fn keep_reporting(work: &Work, mut latest: watch::Receiver<Vec<ShardResult>>) {
    let mut written = Vec::new();
    while latest.changed().await.is_ok() {
        let results = latest.borrow_and_update().clone();
        let _ = report(work, results, &mut written).await;
        let sender_ends = async { while latest.changed().await.is_ok() {} };
        let _ = tokio::time::timeout(REPORT_EVERY, sender_ends).await;
    }
}

pub async fn run(work: &Work, job: &str, step: &Step, shares: Vec<Share>, clearance: &Clearance) -> Result<StepEnd> {
    let store = &work.store;
    let barred = &clearance.unknown_shards;
    let earlier = store.shard_results(work.run).await?.into_iter().filter(|result| result.step == work.step);
    let mut earlier: HashMap<String, ShardResult> = earlier.map(|result| (result.shard.clone(), result)).collect();
    // A retry of the step takes only the shards that failed.
    let result = |share: &Share| match earlier.remove(&share.shard.name) {
        Some(done) if matches!(done.status, Status::Succeeded | Status::Partial | Status::Stopped) => done,
        failed => ShardResult {
            step: work.step,
            shard: share.shard.name.clone(),
            server: share.server.clone(),
            rows_moved: failed.map_or(0, |failed| failed.rows_moved),
            status: if barred.contains_key(&share.shard.name) { Status::Failed } else { Status::Queued },
            error: barred.get(&share.shard.name).cloned(),
            ..ShardResult::default()
        },
    };
    let results: Vec<ShardResult> = shares.iter().map(result).collect();
    let failed = results.iter().filter(|result| result.status == Status::Failed);
    for line in folded(failed.filter_map(|result| Some((result.shard.as_str(), result.error.as_deref()?)))) {
        work.warn(line);
    }
    let mut fleet = Fleet {
        job,
        holds: Holds::default(),
        turns: clearance.turns(shares.iter().map(|share| &share.shard.name)),
        moved_before: results.iter().map(|result| result.rows_moved).collect(),
        entries: vec![None; shares.len()],
        underway: HashMap::new(),
        tasks: JoinSet::new(),
        created: HashSet::new(),
        started: Instant::now(),
        blocked: None,
        work,
        step,
        shares,
        results,
    };
    let (reports, latest) = watch::channel(Vec::new());
    // While shards run, they alone count against servers, so that two runs never each hold what the other waits for.
    let of_other_steps = store.occupy_servers(work.run, |_| Vec::new()).await?;
    tokio::join!(fleet.drive(reports), keep_reporting(work, latest));
    let results: Vec<_> = fleet.results.iter().enumerate().collect();
    let tidied = until_free(|| async {
        store.report_shards(work.run, &results).await?;
        store.occupy_servers(work.run, |_| of_other_steps.clone()).await
    });
    if let Err(error) = tidied.await {
        work.warn(format!("the shards' results could not be recorded: {error:#}"));
    }
    Ok(fleet.ending())
}
