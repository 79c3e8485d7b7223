//! How many rows a job's step had due in each run, and what follows from that: a surprise, a backlog, an idle job.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{ArchiveStep, Moment, Settings, Status, count, counted};

/// The volumes kept of each step.
pub const REMEMBERED: usize = 15;
/// After a change to the step's rule, a smaller excess than the setting's is enough to wait for.
const ROWS_AFTER_A_CHANGE: u64 = 100;
const RUNS_OF_A_HABIT: usize = 3;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// Absent for an approval, and for the rule of a job that was changed before its first run.
    pub run: Option<i64>,
    pub at: Moment,
    pub rule: ArchiveStep,
    /// The estimate at the start; absent when only the rule is known.
    pub due: Option<u64>,
    pub is_upper_bound: bool,
    pub moved: u64,
    pub still_due: u64,
    pub status: Status,
    /// When a run left shards unfinished: all of them, those that have waited longest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub turns: Vec<String>,
    /// The ids of the earlier rules that its `keep_archive` may take the place of.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub overruled: BTreeSet<String>,
}

/// Whether `new` rows are far more than the `old` that a step's last rule would take now.
pub fn is_far_more(old: (&ArchiveStep, u64), new: (&ArchiveStep, u64), settings: &Settings) -> bool {
    let factor = u64::from(settings.surprise_factor);
    let margin = u64::from(settings.surprise_rows).min(ROWS_AFTER_A_CHANGE);
    // Behind a backlog of years, the rows of a mistyped age are a small share of the estimate.
    let age_is_halved = old.0.older_than.zip(new.0.older_than).is_some_and(|(old, new)| new.is_half_of(old));
    let is_now_purge = new.0.purge && !old.0.purge && new.1 > 0;
    // No estimate counts the rows that would leave the archive.
    let life_is_cut = new.0.keep_archive.is_some_and(|new| old.0.keep_archive.is_none_or(|old| new.is_half_of(old)));
    factor > 0
        && (new.1 > old.1.saturating_mul(factor).max(old.1 + margin)
            || (age_is_halved && new.1 > 0)
            || life_is_cut
            || is_now_purge)
}

/// The usual volume, when `due` is far above it. `history` is newest first.
pub fn usual_if_far_below(due: u64, history: &[Volume], settings: &Settings) -> Option<u64> {
    let mut sizes: Vec<u64> = history.iter().filter_map(|volume| volume.due).collect();
    sizes.sort_unstable();
    // The second highest: a peak that recurs is usual, and a single one is not.
    let usual = *sizes.get(sizes.len().saturating_sub(2))?;
    let factor = u64::from(settings.surprise_factor);
    // A server's estimate of a large backlog can be off by half.
    let by_usual = usual.saturating_mul(factor).max(usual + u64::from(settings.surprise_rows));
    let allowed = by_usual.saturating_add(2 * history[0].still_due);
    (factor > 0 && due > allowed).then_some(usual)
}

/// The runs that ended without a failure, newest first.
fn clean_runs(history: &[Volume]) -> Vec<&Volume> {
    history.iter().filter(|volume| volume.run.is_some() && volume.status.is_success()).collect()
}

/// The fewest rows that the earlier runs moved, when the latest moved none and they all moved some.
pub fn fewest_before_idling(history: &[Volume]) -> Option<u64> {
    let runs = clean_runs(history);
    let (latest, earlier) = runs.split_first()?;
    let fewest = earlier.iter().map(|volume| volume.moved).min()?;
    (latest.moved == 0 && fewest > 0 && earlier.len() >= RUNS_OF_A_HABIT).then_some(fewest)
}

/// The rows that a step's last run did not get to.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Backlog {
    pub rows_due: u64,
    /// The index answers only part of the filter, so these are the rows still to be looked at.
    pub is_upper_bound: bool,
    pub as_of: Moment,
    /// At the recent pace, less what comes due meanwhile. Absent when it does not shrink.
    pub runs_left: Option<u64>,
    /// What it was three runs ago, when it has grown with each since.
    pub grown_from: Option<u64>,
    /// The job runs once a day.
    pub is_nightly: bool,
}

impl Backlog {
    pub fn of(history: &[Volume], is_nightly: bool) -> Option<Self> {
        let latest = history.iter().find(|volume| volume.run.is_some() && !volume.status.is_live())?;
        let unfinished = |volume: &&Volume| volume.still_due > 0 && volume.rule.takes_same_rows(&latest.rule);
        let streak: Vec<&Volume> =
            clean_runs(history).into_iter().take_while(unfinished).take(RUNS_OF_A_HABIT + 1).collect();
        let gain = match &streak[..] {
            [] => 0,
            [only] => only.due.unwrap_or(0).saturating_sub(only.still_due),
            [newest, .., oldest] => oldest.still_due.saturating_sub(newest.still_due) / (streak.len() as u64 - 1),
        };
        let grows =
            streak.len() > RUNS_OF_A_HABIT && streak.is_sorted_by(|newer, older| newer.still_due > older.still_due);
        (latest.still_due > 0).then(|| Self {
            rows_due: latest.still_due,
            is_upper_bound: latest.is_upper_bound,
            as_of: latest.at,
            runs_left: (gain > 0).then(|| latest.still_due.div_ceil(gain)),
            grown_from: if grows { streak.last().map(|oldest| oldest.still_due) } else { None },
            is_nightly,
        })
    }
}

impl fmt::Display for Backlog {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let about = if self.is_upper_bound { "at most about" } else { "about" };
        write!(out, "{about} {} still due", counted(self.rows_due, "row"))?;
        match (self.runs_left, self.grown_from) {
            (_, Some(before)) => write!(out, ", up from {} over {RUNS_OF_A_HABIT} runs", count(before)),
            (Some(runs), _) => write!(out, ", {} to go", counted(runs, if self.is_nightly { "night" } else { "run" })),
            (None, None) => out.write_str(", and not shrinking"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Oldest first, as (due, still due).
    fn history(runs: &[(u64, u64)]) -> Vec<Volume> {
        let volume = |(due, still_due): &(u64, u64)| Volume {
            run: Some(1),
            due: Some(*due),
            moved: due - still_due,
            still_due: *still_due,
            status: Status::Succeeded,
            ..Volume::default()
        };
        runs.iter().rev().map(volume).collect()
    }

    #[test]
    fn one_peak_is_not_usual_and_a_carried_backlog_is_no_surprise() {
        let surprises =
            |due, runs: &[(u64, u64)]| usual_if_far_below(due, &history(runs), &Settings::default()).is_some();
        assert!(!surprises(1_000_000, &[]));
        assert!(surprises(60_000, &[(900_000, 0), (1000, 0), (1100, 0)]));
        assert!(!surprises(60_000, &[(50_000, 0), (1000, 0), (50_000, 0)]));
        assert!(!surprises(900_000, &[(1000, 0), (1000, 0), (900_000, 800_000)]));
        assert!(!surprises(900, &[(0, 0), (0, 0)]));
    }

    #[test]
    fn a_halved_age_is_far_more_even_behind_a_backlog() {
        let rule = |age: &str| ArchiveStep { older_than: age.parse().ok(), ..ArchiveStep::default() };
        let far = |age, rows| is_far_more((&rule("70d"), 800_000), (&rule(age), rows), &Settings::default());
        assert!(far("7d", 860_000) && !far("60d", 810_000) && far("60d", 5_000_000));
    }

    #[test]
    fn the_nights_left_follow_the_net_gain() {
        let shown = |runs: &[(u64, u64)]| Backlog::of(&history(runs), true).map(|backlog| backlog.to_string());
        assert_eq!(shown(&[(1000, 700)]).unwrap(), "about 700 rows still due, 3 nights to go");
        assert_eq!(shown(&[(1000, 700), (900, 600)]).unwrap(), "about 600 rows still due, 6 nights to go");
        assert_eq!(shown(&[(9, 5), (9, 6), (9, 7), (9, 8)]).unwrap(), "about 8 rows still due, up from 5 over 3 runs");
        assert_eq!(shown(&[(1000, 700), (800, 0)]), None);
    }
}
