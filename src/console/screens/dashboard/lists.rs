//! The dashboard's lists: live runs, failures, and what fires next.

use ratatui::layout::Rect;

use crate::console::Tone;
use crate::console::widgets::{Canvas, Column, List, cell, column, or_dash, phrases, row, status_sign};
use crate::model::{Run, Status, count, one_line, short_count};
use crate::store::JobSummary;

const RUNNING: [Column; 8] = [
    column("JOB", 14).growing(2).up_to(24),
    column("STEP", 10).growing(2).up_to(22).when_wider_than(90),
    column("PROGRESS", 13).growing(3).up_to(24),
    column("ROWS", 11).right().when_wider_than(110),
    column("ROWS/S", 6).right(),
    column("TIME", 6).right(),
    column("REMAINING", 14),
    column("WAITS FOR", 24).growing(8).when_wider_than(130),
];

pub fn live_counts(runs: &[Run]) -> (usize, usize) {
    let queued = runs.iter().filter(|run| run.status == Status::Queued).count();
    (runs.len() - queued, queued)
}

pub fn running(canvas: &mut Canvas, area: Rect, runs: &mut List<Run>, focused: bool) {
    let (theme, now) = (canvas.theme, canvas.now);
    let inside = runs.panel(canvas, area, "Running", focused);
    if !runs.items().is_empty() {
        let (running, queued) = live_counts(runs.items());
        canvas.remark(area, "Running", Tone::Muted, &format!("{running} running · {queued} queued"));
    }
    let widths = Column::widths(&RUNNING, inside.width);
    let when_empty = "Nothing is running. 2 lists the jobs, and t there triggers one.";
    runs.draw(canvas, inside, (focused, when_empty), &RUNNING, |run| {
        let ((tone, outlook), delay) = (phrases::outlook(run, now), phrases::delay(run, now));
        let remaining = match (&delay, tone) {
            (Some(_), Tone::Muted) => cell(theme, Tone::Warn, "waiting"),
            (Some(_), _) if run.status == Status::Queued => cell(theme, tone, "waiting"),
            (Some(_), Tone::Text) if widths[7] == 0 => cell(theme, tone, outlook + " *"),
            _ => cell(theme, tone, outlook),
        };
        [
            cell(theme, Tone::Text, run.title_with_host()),
            cell(theme, Tone::Muted, phrases::current_step(run)),
            phrases::progress(theme, run, now, widths[2]),
            or_dash(theme, run.rows_moved.map(count)),
            or_dash(theme, run.progress.rows_per_second.map(|rate| short_count(rate as u64))),
            or_dash(theme, run.elapsed(now).map(phrases::whole_seconds)),
            remaining,
            cell(theme, Tone::Warn, delay.unwrap_or_default()),
        ]
    });
    runs.footnote(canvas, area, |run| {
        let cut_off = phrases::delay(run, now).filter(|delay| delay.chars().count() > widths[7].into());
        (Tone::Warn, cut_off.map(|delay| format!("* {delay}")).unwrap_or_default())
    });
}

pub fn failures(canvas: &mut Canvas, area: Rect, runs: &mut List<Run>, focused: bool) {
    let (theme, now) = (canvas.theme, canvas.now);
    let inside = runs.panel(canvas, area, "Failures", focused);
    let is_wide = inside.width > 70;
    let columns =
        [column("", if is_wide { 12 } else { 6 }), column("", 12).growing(1).up_to(28), column("", 10).growing(6)];
    runs.draw(canvas, inside, (focused, "No run has failed."), &columns, |run| {
        let (sign, tone) = status_sign(run.status);
        let time = run.ended_at.unwrap_or(run.time());
        [
            cell(theme, Tone::Muted, if is_wide { phrases::when(time, now) } else { phrases::roughly_when(time, now) }),
            cell(theme, tone, format!("{sign} {}", run.title_with_host())),
            cell(theme, Tone::Text, run.reason.as_deref().unwrap_or(run.status.name())),
        ]
    });
    if focused && !is_wide {
        runs.footnote(canvas, area, |run| (Tone::Text, run.reason.clone().unwrap_or_default()));
    }
}

pub fn next(canvas: &mut Canvas, area: Rect, jobs: &mut List<JobSummary>, focused: bool) {
    let (theme, now) = (canvas.theme, canvas.now);
    let inside = canvas.panel(area, "Next", focused);
    if let Some(health) = canvas.health {
        let (tone, text) = match &health.scheduler {
            Some(holder) if health.scheduling && holder.pid == std::process::id() => {
                (Tone::Muted, "this console is scheduling".to_owned())
            }
            Some(holder) if health.scheduling && area.width < 50 => {
                (Tone::Muted, format!("{} {} schedules", holder.kind, holder.pid))
            }
            _ => (if health.scheduling { Tone::Muted } else { Tone::Bad }, health.describe(now)),
        };
        canvas.on_border(row(area, area.height - 1), canvas.span(tone, format!(" {} ", one_line(&text))), true);
    }
    let columns = [
        column("", 12).growing(1),
        column("", 16).when_wider_than(64),
        column("", 12).right().when_wider_than(44),
        column("", 9).right(),
    ];
    jobs.draw(canvas, inside, (focused, "No job is scheduled. n creates one."), &columns, |job| {
        [
            cell(theme, Tone::Text, &job.name),
            cell(theme, Tone::Muted, &job.schedule),
            or_dash(theme, job.next_at.map(|time| phrases::when(time, now))),
            cell(theme, Tone::Muted, job.next_at.map(|time| phrases::until(time, now)).unwrap_or_default()),
        ]
    });
}
