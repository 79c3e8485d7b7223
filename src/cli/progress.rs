//! A live run's progress: a bar on a terminal, plain lines elsewhere.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::output::note;
use crate::model::{Estimate, Moment, Run, Status, count, one_line};

const PLAIN_LINE_EVERY: Duration = Duration::from_secs(2);

/// Such as "42% 210,000 rows, 51,000/s, 6s left".
pub fn describe(run: &Run) -> String {
    if run.status == Status::Queued {
        return run.reason.clone().unwrap_or_else(|| "starting".to_owned());
    }
    let estimate = Estimate::of(run, Moment::now());
    let parts = [
        estimate.percent().map(|percent| format!("{percent}%")),
        run.progress.shards.map(|shards| shards.to_string()),
        run.rows_moved.map(|rows| format!("{} rows", count(rows))),
        run.progress.rows_per_second.map(|rate| format!("{}/s", count(rate as u64))),
        Some(if run.status == Status::Paused { "paused".to_owned() } else { estimate.remaining.to_string() }),
        run.progress.waiting.clone(),
    ];
    one_line(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
}

pub struct Display {
    /// Hidden when standard error is no terminal.
    pub bar: ProgressBar,
    printed: Instant,
}

impl Display {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("[{bar:24}] {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
        Self { bar: ProgressBar::new(100).with_style(style.progress_chars("=> ")), printed: Instant::now() }
    }

    pub fn show(&mut self, run: &Run) {
        if !run.status.is_live() {
            return;
        }
        self.bar.set_position(Estimate::of(run, Moment::now()).percent().unwrap_or(0).into());
        self.bar.set_message(describe(run));
        if self.bar.is_hidden() && self.printed.elapsed() >= PLAIN_LINE_EVERY {
            self.printed = Instant::now();
            note(format!("run {}: {}", run.id, describe(run)));
        }
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
