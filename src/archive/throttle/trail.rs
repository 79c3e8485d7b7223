//! Where the primary's log stood lately, and how far the run had come by then.
//!
//! A replica's own figure for its lag is the age of what it is applying, which says nothing of how much is queued
//! behind that. Positions do. They also show a replica that hears nothing, and so thinks that it has caught up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// About an hour of questions.
const MOST_MARKS: usize = 16_384;
/// What any replica is taken to apply, in families a second, until it has shown more.
const SLOWEST_PACE: f64 = 100.0;
const SMALLEST_LEAD: u64 = 200;

struct Mark {
    position: u64,
    at: Instant,
    /// The families that had left by then.
    settled: u64,
}

#[derive(Default)]
pub struct Trail {
    /// Those that the replica has yet to pass.
    ahead: VecDeque<Mark>,
    /// How many families it had applied, and when.
    applied: VecDeque<(Instant, u64)>,
}

impl Trail {
    /// Notes where the log stands, and says for how many seconds it is known to have been past the replica's position.
    pub fn seconds_past(&mut self, (primary, replica): (u64, u64), settled: u64, now: Instant) -> u64 {
        if self.applied.is_empty() {
            self.applied.push_back((now, settled));
        }
        if self.ahead.len() < MOST_MARKS
            && self.ahead.back().is_none_or(|last| (last.position, last.settled) != (primary, settled))
        {
            self.ahead.push_back(Mark { position: primary, at: now, settled });
        }
        self.pass(now, |mark| mark.position <= replica);
        self.ahead.front().map_or(0, |mark| (now - mark.at).as_secs())
    }

    fn pass(&mut self, now: Instant, is_passed: impl Fn(&Mark) -> bool) {
        while let Some(mark) = self.ahead.pop_front_if(|mark| is_passed(mark)) {
            self.applied.push_back((now, mark.settled));
        }
    }

    /// How many families the run may have taken in all. It leads by what the replica has applied in the last half of
    /// `most_lag`, so it starts slowly, doubles its pace while the replica keeps up, and queues no more than that time.
    pub fn ceiling(&mut self, lag: Duration, most_lag: Duration, now: Instant) -> u64 {
        // A position can stand still over changes that the replica skips.
        self.pass(now, |mark| now - mark.at > lag + Duration::from_secs(2));
        while self.applied.get(1).is_some_and(|(at, _)| now - *at > most_lag / 2) {
            self.applied.pop_front();
        }
        let [then, so_far] =
            [self.applied.front(), self.applied.back()].map(|end| end.map_or(0, |(_, families)| *families));
        so_far + (so_far - then).max((SLOWEST_PACE * most_lag.as_secs_f64()) as u64).max(SMALLEST_LEAD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_run_keeps_a_slow_replica_busy_and_within_the_limit() {
        for families_a_second in [200, 4_000, 100_000] {
            let (mut trail, start, most_lag) = (Trail::default(), Instant::now(), Duration::from_secs(5));
            let (mut settled, mut applied) = (0, 0);
            for tick in 0..600 {
                let now = start + Duration::from_millis(50 * tick);
                let lag = trail.seconds_past((settled, applied), settled, now);
                settled = settled.max(trail.ceiling(Duration::from_secs(lag), most_lag, now));
                assert!(settled - applied <= 5 * families_a_second, "{families_a_second}: {settled} {applied}");
                applied = settled.min(applied + families_a_second / 20);
            }
            assert!(applied > 24 * families_a_second, "{families_a_second}: {applied}");
        }
    }
}
