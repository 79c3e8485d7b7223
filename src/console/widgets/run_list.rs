//! A list of runs.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::{Canvas, Column, List, cell, column, or_dash, phrases};
use crate::console::{Theme, Tone};
use crate::model::{Moment, Run, count, duration};

/// No wider than this, a run's remark is a footnote instead of a column.
const NARROW: u16 = 96;

const COLUMNS: [Column; 8] = [
    column("RUN", 7).right(),
    column("JOB", 14).growing(1).up_to(36),
    column("STATUS", 11),
    column("STARTED", 12),
    column("TOOK", 6).right(),
    column("ROWS", 10).right(),
    column("BY", 8).when_wider_than(130),
    column("", 10).growing(2).when_wider_than(NARROW),
];

fn remark(run: &Run, now: Moment) -> (Tone, String) {
    match run.status.is_live() {
        true => phrases::outlook(run, now),
        false => (Tone::Muted, run.reason.clone().unwrap_or_default()),
    }
}

pub fn draw_runs(canvas: &mut Canvas, area: Rect, runs: &mut List<Run>, title: &str, manner: (bool, &str)) {
    let theme = canvas.theme;
    let now = canvas.now;
    let (focused, _) = manner;
    let inside = runs.panel(canvas, area, title, focused);
    runs.draw(canvas, inside, manner, &COLUMNS, |run| cells(theme, now, run));
    if focused && inside.width <= NARROW {
        runs.footnote(canvas, area, |run| remark(run, now));
    }
}

fn cells(theme: &Theme, now: Moment, run: &Run) -> [Line<'static>; 8] {
    let (tone, remark) = remark(run, now);
    [
        cell(theme, Tone::Muted, run.id.to_string()),
        cell(theme, Tone::Text, run.title_with_host()),
        phrases::status(theme, run.status),
        cell(theme, Tone::Text, phrases::when(run.time(), now)),
        or_dash(theme, run.elapsed(now).map(if run.status.is_live() { phrases::whole_seconds } else { duration })),
        or_dash(theme, run.rows_moved.map(count)),
        cell(theme, Tone::Muted, run.trigger.name()),
        cell(theme, tone, remark),
    ]
}
