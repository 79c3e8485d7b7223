//! How big the next batch is, and when it may start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::{Limits, Wait, counted};

/// Bounds memory: about ten batches' worth is in memory at once.
pub const BATCH_BYTES: usize = 3 << 20;
/// Where a replica cannot be measured. A single applying thread on slow disks keeps up with this.
pub const CAUTIOUS_ROWS_PER_SECOND: u64 = 1000;
const MOST_ROWS: u64 = 5000;
pub const LOCK_TIME: Duration = Duration::from_millis(50);
/// Below this a commit's own cost is most of the lock time, so smaller batches would only be slower.
const FEWEST_ROWS: f64 = 100.0;
/// Reading and copying have a cost for each batch, and need no short locks, so a batch feeds several deletes.
const DELETES_PER_BATCH: u64 = 5;
/// Until so many deletes have been timed, a batch is one.
const STEADY_AFTER: u64 = 8;
/// A limited rate is spread over at least this many batches a second.
const BATCHES_PER_SECOND: u64 = 4;
/// A run eases off once this many batches have met the application's writes within [`MEETINGS_WITHIN`].
const MEETINGS: usize = 3;
const MEETINGS_WITHIN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Pace {
    /// Families that the lock time allows.
    by_lock_time: f64,
    /// Families that fit in [`BATCH_BYTES`].
    by_bytes: Option<usize>,
    /// When the last batch was read, and its rows.
    last: Option<(Instant, u64)>,
    /// When batches lately found that someone else had changed or locked their rows.
    meetings: Vec<Instant>,
    eased_at: Option<Instant>,
    /// When the last delete gave up its locks, and how long it had them.
    unlocked: Option<(Instant, Duration)>,
    /// How many deletes kept their locks for each number of milliseconds.
    locks: BTreeMap<u128, u64>,
}

impl Pace {
    pub fn new(limits: &Limits, has_children: bool) -> Self {
        let first = if has_children { FEWEST_ROWS } else { 5.0 * FEWEST_ROWS };
        Self {
            by_lock_time: limits.batch_rows.map_or(first, |rows| rows as f64),
            by_bytes: None,
            last: None,
            meetings: Vec::new(),
            eased_at: None,
            unlocked: None,
            locks: BTreeMap::new(),
        }
    }

    /// The families that one transaction may delete.
    pub fn delete_rows(&self, limits: &Limits) -> usize {
        let by_lock_time = (!limits.lock_time.is_some_and(|span| span.0.is_zero())).then_some(self.by_lock_time as u64);
        let by_ease = self.is_easing(limits).then_some(FEWEST_ROWS as u64);
        [by_lock_time, by_ease].into_iter().flatten().fold(limits.batch_rows.unwrap_or(MOST_ROWS), u64::min).max(1)
            as usize
    }

    /// `may_split` says that a batch can be deleted in parts.
    pub fn batch_rows(&self, limits: &Limits, may_split: bool) -> usize {
        // A sleep is meant to come between locks.
        let is_steady =
            self.locks.values().sum::<u64>() >= STEADY_AFTER && !self.is_easing(limits) && limits.sleep.is_none();
        let one_delete = self.delete_rows(limits) as u64;
        let by_lock_time = Some(one_delete * if may_split && is_steady { DELETES_PER_BATCH } else { 1 });
        let by_rate = limits.rows_per_second.filter(|rate| *rate > 0).map(|rate| rate / BATCHES_PER_SECOND);
        let caps = [by_lock_time, by_rate, self.by_bytes.map(|families| families as u64)];
        let most = caps.into_iter().flatten().fold(limits.batch_rows.unwrap_or(MOST_ROWS), u64::min).max(1);
        // Whole deletes only, since a remainder would cost a transaction of its own.
        (most - most % one_delete.min(most)) as usize
    }

    pub fn note_read(&mut self, families: usize, rows: usize, bytes: usize) {
        self.by_bytes = Some(BATCH_BYTES * families / bytes.max(1));
        self.last = Some((Instant::now(), rows as u64));
    }

    fn is_easing(&self, limits: &Limits) -> bool {
        self.eased_at.is_some_and(|at| at.elapsed() < limits.ease_off_in_force().0)
    }

    /// Old rows are usually cold. Where batches keep meeting writes, the application is also waiting for their locks.
    /// Returns whether the run eases off for the first time.
    pub fn note_meeting(&mut self, limits: &Limits) -> bool {
        self.meetings.retain(|at| at.elapsed() < MEETINGS_WITHIN);
        self.meetings.push(Instant::now());
        let eases = self.meetings.len() >= MEETINGS && !limits.ease_off_in_force().0.is_zero();
        eases && self.eased_at.replace(Instant::now()).is_none()
    }

    /// Moves part of the way to the size that would have met the target, so that one slow commit does little.
    pub fn note_lock(&mut self, limits: &Limits, families: usize, locked_for: Duration) {
        *self.locks.entry(locked_for.as_millis()).or_default() += 1;
        self.unlocked = Some((Instant::now(), locked_for));
        let target = limits.lock_time.map_or(LOCK_TIME, |span| span.0);
        let ideal = families as f64 * target.div_duration_f64(locked_for.max(Duration::from_micros(100)));
        // A batch that was small for another reason says little about a full one.
        if families as f64 * 4.0 >= self.by_lock_time || locked_for > target {
            let most = limits.batch_rows.unwrap_or(MOST_ROWS) as f64;
            // It grows more warily than it shrinks, since a busy server's lock times vary by half from batch to batch.
            let share = if ideal < self.by_lock_time { 0.5 } else { 0.12 };
            let step = share * (ideal.min(5.0 * self.by_lock_time) - self.by_lock_time);
            self.by_lock_time = (self.by_lock_time + step).min(most).max(FEWEST_ROWS);
        }
    }

    pub fn describe_locks(&self, transaction: &str) -> Option<String> {
        let transactions: u64 = self.locks.values().sum();
        let at = |percent: u64| {
            let mut seen = 0;
            let reaches = |(_, count): &(&u128, &u64)| {
                seen += **count;
                seen * 100 >= transactions * percent
            };
            self.locks.iter().find(reaches).map(|(milliseconds, _)| *milliseconds)
        };
        let [median, p99, longest] = [at(50)?, at(99)?, at(100)?];
        Some(format!("{}; median {median} ms, p99 {p99} ms, longest {longest} ms", counted(transactions, transaction)))
    }

    /// How much longer the next batch must wait, and why. `is_idle` says that no batch is under way.
    pub fn wait(&self, limits: &Limits, is_idle: bool) -> Option<(Duration, Wait)> {
        let (at, rows) = self.last?;
        let rate = limits.rows_per_second.filter(|rate| *rate > 0);
        let by_rate = rate.map(|rate| (Duration::from_secs_f64(rows as f64 / rate as f64), Wait::RateLimit(rate)));
        let by_sleep = limits.sleep.map(|span| (span.0, Wait::Sleep(span)));
        let gap = by_rate.into_iter().chain(by_sleep).max_by_key(|(gap, _)| *gap).filter(|(gap, _)| !gap.is_zero());
        // Easing off, a batch starts once the last has settled and the source has rested as long as it was locked.
        let rest = self.is_easing(limits).then_some(self.unlocked).flatten().map(|(unlocked, locked_for)| {
            let rested = if is_idle { unlocked.elapsed() } else { Duration::ZERO };
            (locked_for.saturating_sub(rested), Wait::EasingOff)
        });
        let gap = gap.map(|(gap, wait)| (gap.saturating_sub(at.elapsed()), wait));
        gap.into_iter().chain(rest).max_by_key(|(remaining, _)| *remaining)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::span::Span;

    #[test]
    fn batches_settle_at_the_lock_time_within_their_caps() {
        let (mut pace, limits) = (Pace::new(&Limits::default(), false), Limits::default());
        let mut settle = |microseconds_per_row: u64| {
            for _ in 0..60 {
                let rows = pace.batch_rows(&limits, false);
                pace.note_lock(&limits, rows, Duration::from_micros(rows as u64 * microseconds_per_row));
            }
            pace.batch_rows(&limits, false)
        };
        assert!((1990..=2000).contains(&settle(25)));
        assert_eq!(settle(1), 5000);
        assert_eq!(settle(10_000), 100);
        assert_eq!(pace.batch_rows(&limits, true), 500);
        assert_eq!(pace.describe_locks("delete").unwrap().split_once(", longest ").unwrap().1, "50000 ms");
        pace.note_read(250, 250, BATCH_BYTES);
        assert_eq!(pace.batch_rows(&limits, true), 200);
        pace.note_read(10, 10, 10 << 20);
        assert_eq!(pace.batch_rows(&limits, false), 3);
    }

    #[test]
    fn only_repeated_meetings_ease_a_run_off_and_only_while_that_is_allowed() {
        let (mut pace, limits) = (Pace::new(&Limits::default(), false), Limits::default());
        pace.note_read(500, 500, 500);
        pace.note_lock(&limits, 500, LOCK_TIME);
        assert!(!pace.note_meeting(&limits) && !pace.note_meeting(&limits));
        assert_eq!((pace.batch_rows(&limits, false), pace.wait(&limits, false)), (500, None));
        assert!(pace.note_meeting(&limits) && !pace.note_meeting(&limits));
        assert_eq!(
            (pace.batch_rows(&limits, false), pace.wait(&limits, false)),
            (100, Some((LOCK_TIME, Wait::EasingOff)))
        );
        let lifted = Limits { ease_off: Some(Span::seconds(0)), ..limits };
        assert_eq!((pace.batch_rows(&lifted, false), pace.wait(&lifted, false)), (500, None));
    }
}
