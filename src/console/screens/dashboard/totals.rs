//! Today's results, and the week's.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::text::Line;

use super::charts::{bar, describe};
use crate::console::Tone;
use crate::console::widgets::{Bars, Canvas, below, inset, large_digits, local, meter, row, status_sign};
use crate::model::{Stats, Tally, count, counted, short_count};

const LARGE_RATE_WIDTH: u16 = 24;

fn rate_tone(tally: &Tally) -> Tone {
    match tally.success_rate {
        None => Tone::Muted,
        Some(0.95..) => Tone::Good,
        Some(0.8..) => Tone::Warn,
        Some(_) => Tone::Bad,
    }
}

fn draw_small(canvas: &mut Canvas, area: Rect, tally: &Tally) {
    let rate = canvas.span(rate_tone(tally), tally.rate_text()).patch_style(canvas.theme.style(Tone::Title));
    let runs = canvas.span(Tone::Muted, format!(" ok of {}", counted(tally.judged(), "run")));
    let results = tally.by_status.iter().map(|(status, runs)| {
        let (sign, tone) = status_sign(*status);
        canvas.span(tone, format!("{sign} {} ", short_count(*runs)))
    });
    let lines = [
        if tally.runs == 0 { canvas.span(Tone::Muted, "no run has ended").into() } else { vec![rate, runs].into() },
        results.collect(),
        vec![count(tally.rows_archived).into(), canvas.span(Tone::Muted, " rows archived")].into(),
    ];
    canvas.lines(below(area, area.height.saturating_sub(3) / 2), lines);
}

fn draw_large(canvas: &mut Canvas, area: Rect, tally: &Tally) {
    if tally.runs == 0 {
        return draw_small(canvas, area, tally);
    }
    let [rate, results] = Layout::horizontal([Length(LARGE_RATE_WIDTH), Fill(1)]).spacing(3).areas(area);
    let theme = canvas.theme;
    let tone = rate_tone(tally);
    canvas.lines(below(rate, 1), large_digits(&tally.rate_text()).map(|line| theme.span(tone, line).into()));
    canvas.line(row(rate, 4), meter(theme, tally.success_rate.unwrap_or(0.0), LARGE_RATE_WIDTH - 1, tone));
    canvas.line(row(rate, 5), theme.span(Tone::Muted, format!("ok of {}", counted(tally.judged(), "run"))));
    let figure = |number: u64, tone: Tone, label: String| {
        Line::from(vec![theme.span(Tone::Title, format!("{:>11} ", count(number))), theme.span(tone, label)])
    };
    let by_status = tally.by_status.iter().map(|(status, runs)| {
        let (sign, tone) = status_sign(*status);
        figure(*runs, tone, format!("{sign} {status}"))
    });
    let lines: Vec<Line> =
        [figure(tally.rows_archived, Tone::Muted, "rows archived".to_owned())].into_iter().chain(by_status).collect();
    canvas.lines(below(results, u16::from(lines.len() < results.height.into())), lines);
}

fn is_large(area: Rect) -> bool {
    area.height >= 7 && area.width >= 52
}

pub fn today(canvas: &mut Canvas, area: Rect, tally: &Tally) {
    let inside = inset(canvas.panel(area, "Today", false));
    if is_large(inside) { draw_large(canvas, inside, tally) } else { draw_small(canvas, inside, tally) }
}

pub fn week(canvas: &mut Canvas, area: Rect, stats: &Stats, selected: Option<usize>) {
    let inside = inset(canvas.panel(area, "7 days", selected.is_some()));
    let large = is_large(Rect { width: inside.width.saturating_sub(24), ..inside });
    let [figures, chart] = Layout::horizontal([Length(if large { 54 } else { 23 }), Fill(1)]).areas(inside);
    if large {
        draw_large(canvas, figures, &stats.week)
    } else {
        draw_small(canvas, figures, &stats.week)
    }
    let letters = if chart.width >= 28 { 3 } else { 2 };
    let bars: Vec<_> =
        stats.days.iter().map(|day| bar(day, Some(local(day.start, "%a")[..letters].to_owned()))).collect();
    Bars { bars: &bars, tone: Tone::Accent, selected }.draw(canvas, chart);
    if let Some(day) = selected.and_then(|ordinal| stats.days.get(ordinal)) {
        canvas.remark(area, "7 days", Tone::Text, &describe(day, "%b %d"));
    }
}
