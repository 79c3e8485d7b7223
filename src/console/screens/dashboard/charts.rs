//! The load of the last 24 hours and of the next.

use ratatui::layout::Rect;

use crate::console::Tone;
use crate::console::widgets::{Bar, Bars, Canvas, local, row};
use crate::model::{Moment, Tally, count, counted};
use crate::ops::forecast::Forecast;

pub fn bar(tally: &Tally, label: Option<String>) -> Bar {
    Bar { value: tally.runs, failed: tally.failures > 0, label }
}

pub fn describe(tally: &Tally, format: &str) -> String {
    let failures = if tally.failures > 0 { format!(" ✗{}", count(tally.failures)) } else { String::new() };
    format!("{} {}{failures}", local(tally.start, format), counted(tally.runs, "run"))
}

fn hour_label(start: Moment, area: Rect) -> Option<String> {
    let hour = local(start, "%H");
    let every = if area.width > 72 { 2 } else { 6 };
    hour.parse().is_ok_and(|hour: u8| hour.is_multiple_of(every)).then_some(hour)
}

/// In a narrow panel, the selected bar's figures take the title's place.
fn draw(canvas: &mut Canvas, area: Rect, title: &str, bars: Bars, detail: Option<String>) {
    let inside = canvas.panel(area, title, bars.selected.is_some());
    bars.draw(canvas, inside);
    let peak = bars.bars.iter().map(|bar| bar.value).max().unwrap_or(0);
    match detail {
        None => drop(canvas.remark(area, title, Tone::Muted, &format!("max {}", count(peak)))),
        Some(detail) if canvas.remark(area, title, Tone::Text, &detail) => {}
        Some(detail) => canvas.on_border(row(area, 0), canvas.span(Tone::Key, format!(" {detail:15} ")), false),
    }
}

pub fn hours(canvas: &mut Canvas, area: Rect, hours: &[Tally], selected: Option<usize>) {
    let bars: Vec<Bar> = hours.iter().map(|hour| bar(hour, hour_label(hour.start, area))).collect();
    let detail = selected.and_then(|ordinal| hours.get(ordinal)).map(|hour| describe(hour, "%H:%M"));
    draw(canvas, area, "Runs/hour", Bars { bars: &bars, tone: Tone::Accent, selected }, detail);
}

/// Shows the latest minutes that fit, or those around the selected one.
pub fn minutes(canvas: &mut Canvas, area: Rect, minutes: &[Tally], selected: Option<usize>) {
    let room = usize::from(area.width.saturating_sub(2)).min(minutes.len());
    let first = selected.map_or(usize::MAX, |ordinal| ordinal.saturating_sub(room / 2)).min(minutes.len() - room);
    let every = if room > 60 { 15 } else { 10 };
    let label = |minute: &Tally| (minute.start.0 / 60_000 % every == 0).then(|| local(minute.start, "%H:%M"));
    let bars: Vec<Bar> = minutes[first..first + room].iter().map(|minute| bar(minute, label(minute))).collect();
    let detail = selected.and_then(|ordinal| minutes.get(ordinal)).map(|minute| describe(minute, "%H:%M"));
    let bars = Bars { bars: &bars, tone: Tone::Accent, selected: selected.map(|ordinal| ordinal - first) };
    draw(canvas, area, "Runs/minute", bars, detail);
}

pub fn coming(canvas: &mut Canvas, area: Rect, forecast: &Forecast, selected: Option<usize>) {
    let bar = |(hour, value): (usize, u64)| Bar { value, failed: false, label: hour_label(forecast.hour(hour), area) };
    let bars: Vec<Bar> = forecast.starts_by_hour().into_iter().enumerate().map(bar).collect();
    let detail = selected.and_then(|hour| {
        Some(format!("{} {}", local(forecast.hour(hour), "%H:%M"), counted(bars.get(hour)?.value, "run")))
    });
    draw(canvas, area, "Next 24h", Bars { bars: &bars, tone: Tone::Muted, selected }, detail);
}
