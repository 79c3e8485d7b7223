//! A step's counters, and the rate and remaining time that follow from them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::waiting::Waiting;
use crate::model::{Footprints, Moment, Progress, Reclaimable, ShardTally, Wait};

const RATE_WINDOW: Duration = Duration::from_secs(20);
const SHORTEST_SAMPLE: Duration = Duration::from_millis(400);

#[derive(Debug, Default)]
pub struct Counters {
    pub moved: u64,
    pub unmoved: u64,
    /// Index entries that are behind the move, due or not.
    pub passed: u64,
    /// All that it expects to pass, once planned.
    pub entries: Option<u64>,
    pub waiting: Option<Wait>,
    pub waiters: [Waiting; 4],
    /// A pause has taken effect: no batch is under way.
    pub at_rest: bool,
    pub threads: Vec<String>,
    /// The dest has been claimed, and created if need be.
    pub has_dest: bool,
    pub lock_times: Vec<Duration>,
    pub footprints: Footprints,
    pub replica_lag_seconds: Option<u64>,
    pub shards: Option<ShardTally>,
    /// The hold on every shard that has yet to finish.
    pub shards_held: Option<String>,
    /// The surprise for which the step waits until someone approves it.
    pub approval: Option<String>,
    samples: VecDeque<(Instant, u64, u64)>,
}

impl Counters {
    pub fn reason_to_wait(&self) -> Option<Wait> {
        self.waiters.iter().find_map(|waiter| waiter.wait.clone()).or(self.waiting.clone())
    }

    pub fn stalled_since(&self) -> Option<Moment> {
        self.waiters.iter().find_map(|waiter| waiter.stalled_since)
    }

    /// Shows one shard's stall as that of its group.
    pub fn relay_stall(&mut self, stall: Option<(Moment, Wait)>) {
        (self.waiters[0].stalled_since, self.waiters[0].wait) = stall.unzip();
    }

    pub fn reclaimable(&self) -> Vec<Reclaimable> {
        self.footprints.reclaimable(self.moved)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Meter(Arc<Mutex<Counters>>);

impl Meter {
    pub fn counters(&self) -> MutexGuard<'_, Counters> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Takes a sample, and fills in the parts of `progress` that the counters give. Returns the longest lock since the
    /// last one, in milliseconds.
    pub fn sample(&self, now: Instant, progress: &mut Progress) -> Option<u64> {
        let mut counters = self.counters();
        let (moved, passed) = (counters.moved, counters.passed);
        // Time spent planning or paused says nothing about the pace to come.
        if counters.at_rest || counters.entries.is_none() {
            counters.samples.clear();
        }
        counters.samples.push_back((now, moved, passed));
        while counters.samples.get(1).is_some_and(|(at, ..)| now - *at > RATE_WINDOW) {
            counters.samples.pop_front();
        }
        let (since, moved_then, passed_then) = counters.samples[0];
        let per_second =
            |count: u64| (now - since >= SHORTEST_SAMPLE).then(|| count as f64 / (now - since).as_secs_f64());
        let pace = per_second(passed - passed_then).filter(|pace| *pace > 0.0);
        progress.rows_per_second = counters.entries.and(per_second(moved - moved_then));
        progress.fraction = counters.entries.map(|entries| passed as f64 / entries.max(1) as f64);
        let entries = counters.entries.filter(|entries| *entries >= passed);
        progress.seconds_left = entries.zip(pace).map(|(entries, pace)| (entries - passed) as f64 / pace);
        progress.shards = counters.shards;
        progress.replica_lag_seconds = counters.replica_lag_seconds;
        let wait = counters.reason_to_wait();
        progress.waiting = wait.as_ref().map(Wait::to_string);
        progress.is_obstructed = wait.as_ref().is_some_and(Wait::is_obstruction);
        progress.blocker = wait.as_ref().and_then(Wait::blocker).cloned();
        progress.stalled_since = counters.stalled_since();
        progress.threads.clone_from(&counters.threads);
        let lock_ms = counters.lock_times.drain(..).max().map(|time| time.as_millis() as u64);
        progress.longest_lock_ms = progress.longest_lock_ms.max(lock_ms);
        lock_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remaining_time_follows_the_recent_pace() {
        let (meter, start, mut progress) = (Meter::default(), Instant::now(), Progress::default());
        meter.counters().entries = Some(10_000);
        meter.sample(start, &mut progress);
        assert_eq!(progress.seconds_left, None);
        meter.counters().passed = 2000;
        meter.counters().moved = 1000;
        meter.sample(start + Duration::from_secs(4), &mut progress);
        assert_eq!(
            (progress.fraction, progress.rows_per_second, progress.seconds_left),
            (Some(0.2), Some(250.0), Some(16.0))
        );
    }
}
