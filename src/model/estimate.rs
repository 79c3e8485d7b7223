//! How far a live run is, and how long it has left.

use std::fmt;
use std::time::Duration;

use super::{Moment, Run, Status, text};

/// An unfinished run never shows 100%.
const NEARLY_DONE: f64 = 0.99;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remaining {
    /// There is nothing to go on.
    Unknown,
    About(Duration),
    /// By this much past the usual time.
    Overdue(Duration),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Estimate {
    pub fraction: Option<f64>,
    pub remaining: Remaining,
}

impl Estimate {
    pub fn of(run: &Run, now: Moment) -> Self {
        let elapsed = run.worked(now).unwrap_or_default();
        let (fraction, remaining) = match (run.progress.fraction, run.usual()) {
            _ if !matches!(run.status, Status::Running | Status::Paused) => (None, Remaining::Unknown),
            (Some(fraction), usual) => {
                let by_pace = run.progress.seconds_left.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
                let step = run.progress.step;
                let steps = run.steps.len().max(run.progress.step + 1);
                // Rows say nothing about the steps to come; only history does.
                let by_history =
                    if step + 1 < steps { usual.and_then(|usual| usual.checked_sub(elapsed)) } else { None };
                let whole = (step as f64 + fraction.min(1.0)) / steps as f64;
                (Some(whole), by_pace.max(by_history).map_or(Remaining::Unknown, Remaining::About))
            }
            (None, Some(usual)) if elapsed < usual => {
                (Some(elapsed.div_duration_f64(usual)), Remaining::About(usual - elapsed))
            }
            (None, Some(usual)) => (Some(NEARLY_DONE), Remaining::Overdue(elapsed - usual)),
            (None, None) => (None, Remaining::Unknown),
        };
        Self { fraction: fraction.map(|fraction| fraction.clamp(0.0, NEARLY_DONE)), remaining }
    }

    pub fn percent(&self) -> Option<u8> {
        self.fraction.map(|fraction| (fraction * 100.0) as u8)
    }
}

impl fmt::Display for Remaining {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole_seconds = |span: &Duration| text::duration((*span).max(Duration::from_secs(1)));
        match self {
            Self::Unknown => out.write_str("no estimate"),
            Self::About(left) => write!(out, "{} left", whole_seconds(left)),
            Self::Overdue(by) => write!(out, "overdue {}", whole_seconds(by)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_stands_in_for_rows_and_never_reaches_the_end() {
        let mut run = Run { status: Status::Running, started_at: Some(Moment(0)), ..Run::default() };
        let shown = |run: &Run, now| {
            (Estimate::of(run, Moment(now)).percent(), Estimate::of(run, Moment(now)).remaining.to_string())
        };
        assert_eq!(shown(&run, 5000), (None, "no estimate".to_owned()));
        run.usual_ms = Some(20_000);
        assert_eq!(shown(&run, 5000), (Some(25), "15s left".to_owned()));
        assert_eq!(shown(&run, 50_000), (Some(99), "overdue 30s".to_owned()));
        run.progress.fraction = Some(1.0);
        run.progress.seconds_left = Some(2.0);
        assert_eq!(shown(&run, 50_000), (Some(99), "2s left".to_owned()));
        run.steps = vec![Default::default(); 2];
        assert_eq!(shown(&run, 5000), (Some(50), "15s left".to_owned()));
        run.progress.paused_seconds = 3;
        assert_eq!(shown(&run, 5000), (Some(50), "18s left".to_owned()));
    }
}
