//! Times, statuses and progress as the screens word them.

use std::time::Duration;

use jiff::tz::TimeZone;
use ratatui::text::{Line, Span};

use super::{meter, status_sign};
use crate::console::{Theme, Tone};
use crate::model::{Estimate, Moment, Remaining, Run, Status, duration, one_line};

pub fn local(moment: Moment, format: &str) -> String {
    moment.in_zone(&TimeZone::system()).strftime(format).to_string()
}

/// At most 12 characters: a time today, or a date and a time.
pub fn when(moment: Moment, now: Moment) -> String {
    let same = |format: &str| local(moment, format) == local(now, format);
    match () {
        () if same("%F") => local(moment, "%H:%M:%S"),
        () if (moment.0 - now.0).abs() < 180 * 86_400_000 => local(moment, "%b %d %H:%M"),
        () => local(moment, "%F"),
    }
}

/// At most 6 characters: a time today, or a date.
pub fn roughly_when(moment: Moment, now: Moment) -> String {
    local(moment, if local(moment, "%F") == local(now, "%F") { "%H:%M" } else { "%b %d" })
}

/// For a time that is still growing, which milliseconds would only make flicker.
pub fn whole_seconds(span: Duration) -> String {
    if span.as_secs() == 0 { "0s".to_owned() } else { duration(span) }
}

/// A meter and its percent, `width` wide. It never says 100%.
pub fn unfinished(theme: &Theme, fraction: f64, width: u16, tone: Tone) -> Line<'static> {
    let mut spans = meter(theme, fraction.min(0.99), width.saturating_sub(4), tone);
    spans.push(theme.span(Tone::Title, format!(" {:>2}%", ((fraction * 100.0) as u8).min(99))));
    spans.into()
}

pub fn progress(theme: &Theme, run: &Run, now: Moment, width: u16) -> Line<'static> {
    let Some(fraction) = Estimate::of(run, now).fraction else { return status(theme, run.status) };
    unfinished(theme, fraction, width, if outlook(run, now).0 == Tone::Warn { Tone::Warn } else { Tone::Accent })
}

/// It changes at most once a minute, so that an idle screen stays still.
pub fn until(moment: Moment, now: Moment) -> String {
    let whole_minutes = |moment: Moment| moment.0 / 60_000;
    match whole_minutes(moment) - whole_minutes(now) {
        ..=0 => "in <1m".to_owned(),
        minutes @ 1..60 => format!("in {minutes}m"),
        minutes => format!("in {}", duration(Duration::from_secs(minutes as u64 * 60))),
    }
}

pub fn cell(theme: &Theme, tone: Tone, text: impl AsRef<str>) -> Line<'static> {
    theme.span(tone, one_line(text.as_ref())).into()
}

pub fn or_dash(theme: &Theme, text: Option<String>) -> Line<'static> {
    text.map_or_else(|| cell(theme, Tone::Muted, "-"), |text| cell(theme, Tone::Text, text))
}

pub fn status(theme: &Theme, status: Status) -> Line<'static> {
    let (sign, tone) = status_sign(status);
    cell(theme, tone, format!("{sign} {status}"))
}

/// The latest results that fit, the newest at the right.
pub fn strip(theme: &Theme, results: &[Status], width: u16) -> Line<'static> {
    let sign = |status: &Status| -> Span<'static> {
        let (sign, tone) = status_sign(*status);
        theme.span(tone, sign)
    };
    results[results.len().saturating_sub(width.into())..].iter().map(sign).collect()
}

/// A live run's remaining time, or what it waits for.
pub fn outlook(run: &Run, now: Moment) -> (Tone, String) {
    match (run.status, Estimate::of(run, now).remaining) {
        _ if run.requests.kill.is_some() => (Tone::Warn, "being killed".to_owned()),
        (Status::Queued, _) => (Tone::Warn, run.reason.clone().unwrap_or_else(|| "starting".to_owned())),
        (Status::Paused, _) if run.progress.approval.is_some() => (Tone::Warn, "needs approval".to_owned()),
        (Status::Paused, _) if run.progress.hold.is_some() => (Tone::Warn, "held".to_owned()),
        (Status::Paused, _) => (Tone::Warn, "paused".to_owned()),
        (_, remaining @ Remaining::Overdue(_)) => (Tone::Warn, remaining.to_string()),
        (_, remaining @ Remaining::Unknown) => (Tone::Muted, remaining.to_string()),
        (_, remaining) => (Tone::Text, remaining.to_string()),
    }
}

/// Why a live run is not working, or is late.
pub fn delay(run: &Run, now: Moment) -> Option<String> {
    let is_overdue = matches!(Estimate::of(run, now).remaining, Remaining::Overdue(_));
    let late = if is_overdue { run.usual().map(|usual| format!("usually takes {}", duration(usual))) } else { None };
    run.progress.waiting.clone().or(late).or(if run.status == Status::Queued { run.reason.clone() } else { None })
}

/// Such as "2/3 sql on shop".
pub fn current_step(run: &Run) -> String {
    match (run.steps.get(run.progress.step), run.steps.len()) {
        (None, _) => String::new(),
        (Some(step), 1) => step.title.clone(),
        (Some(step), steps) => format!("{}/{steps} {}", run.progress.step + 1, step.title),
    }
}
