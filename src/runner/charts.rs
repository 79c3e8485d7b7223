//! A run's speed, locks and lag over its whole length, in slices that double as it goes on.

use std::time::{Duration, Instant};

use crate::model::Progress;

const MOST_SLICES: usize = 120;

#[derive(Default)]
pub struct Charts {
    /// When the open slice began, and the rows moved by then.
    opened: Option<(Instant, u64)>,
    lock_ms: u64,
    lag_seconds: Option<u64>,
    doublings: u32,
}

impl Charts {
    pub fn add(&mut self, now: Instant, moved: u64, lock_ms: Option<u64>, progress: &mut Progress) {
        self.lock_ms = self.lock_ms.max(lock_ms.unwrap_or(0));
        self.lag_seconds = self.lag_seconds.max(progress.replica_lag_seconds);
        let (since, before) = *self.opened.get_or_insert((now, moved));
        if now - since < Duration::from_secs(1 << self.doublings) {
            return;
        }
        self.opened = Some((now, moved));
        progress.rates.push((moved.saturating_sub(before) as f64 / (now - since).as_secs_f64()) as u64);
        progress.locks_ms.push(std::mem::take(&mut self.lock_ms));
        if self.lag_seconds.is_some() || !progress.lags_seconds.is_empty() {
            progress.lags_seconds.resize(progress.rates.len() - 1, 0);
            progress.lags_seconds.push(self.lag_seconds.take().unwrap_or(0));
        }
        if progress.rates.len() == MOST_SLICES {
            progress.rates = progress.rates.chunks(2).map(|pair| pair.iter().sum::<u64>() / 2).collect();
            for peaks in [&mut progress.locks_ms, &mut progress.lags_seconds] {
                *peaks = peaks.chunks(2).map(|pair| pair[0].max(pair[1])).collect();
            }
            self.doublings += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_outlasts_the_halving_and_a_late_replica_lines_up() {
        let (mut charts, mut progress, start) = (Charts::default(), Progress::default(), Instant::now());
        for second in 0..=MOST_SLICES as u64 {
            progress.replica_lag_seconds = (second == 9).then_some(7);
            charts.add(start + Duration::from_secs(second), second * 100, (second == 3).then_some(80), &mut progress);
        }
        assert_eq!(progress.rates, [100; 60]);
        assert_eq!((&progress.locks_ms[..3], &progress.lags_seconds[3..6]), (&[0, 80, 0][..], &[0, 7, 0][..]));
    }
}
