//! Counts of ended runs over stretches of local time.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Moment, Status};

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Tally {
    pub start: Moment,
    pub runs: u64,
    pub failures: u64,
    /// Successes over successes and failures, from 0 to 1; null when there are neither.
    pub success_rate: Option<f64>,
    pub rows_moved: u64,
    /// Without the rows that were purged, restored or only copied.
    pub rows_archived: u64,
    pub by_status: BTreeMap<Status, u64>,
}

impl Tally {
    pub fn starting(start: Moment) -> Self {
        Self { start, ..Self::default() }
    }

    pub fn add(&mut self, status: Status, runs: u64, rows: u64) {
        *self.by_status.entry(status).or_default() += runs;
        self.runs += runs;
        self.rows_moved += rows;
        self.failures += if status.is_failure() { runs } else { 0 };
        let judged = self.judged();
        self.success_rate = (judged > 0).then(|| (judged - self.failures) as f64 / judged as f64);
    }

    /// The runs that the success rate is of: not the skipped or the killed.
    pub fn judged(&self) -> u64 {
        let successes = self.by_status.iter().filter(|(status, _)| status.is_success());
        successes.map(|(_, runs)| runs).sum::<u64>() + self.failures
    }

    /// Rounded down, so that 100% means no failure.
    pub fn rate_text(&self) -> String {
        self.success_rate.map_or("-".to_owned(), |rate| format!("{:.1}%", (rate * 1000.0 + 1e-9).floor() / 10.0))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Stats {
    pub today: Tally,
    /// Today and the six days before it.
    pub week: Tally,
    pub days: Vec<Tally>,
    /// The last 24, the current one last.
    pub hours: Vec<Tally>,
    /// The last 1,440, the current one last.
    pub minutes: Vec<Tally>,
}
