//! What a new home shows in place of the dashboard.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::console::Tone;
use crate::console::widgets::Canvas;

const STEPS: [&str; 3] = [
    "Add a connection to the production server",
    "Add a connection to the archive server",
    "Survey production, and tick the tables to archive",
];

pub fn draw(canvas: &mut Canvas, area: Rect, connections: usize) {
    let step = |(ordinal, text): (usize, &&'static str)| {
        let (sign, tone) = match ordinal.cmp(&connections.min(2)) {
            std::cmp::Ordering::Less => ("✓", Tone::Good),
            std::cmp::Ordering::Equal => ("›", Tone::Key),
            std::cmp::Ordering::Greater => (" ", Tone::Muted),
        };
        Line::from(canvas.span(tone, format!(" {sign} {}. {text}", ordinal + 1)))
    };
    let key = |key: &'static str, text: &'static str| Line::from(vec![canvas.span(Tone::Key, key), text.into()]);
    let mut lines = vec!["stowdeck runs your database jobs and archives old rows.".into(), Line::default()];
    lines.extend(STEPS.iter().enumerate().map(step));
    lines.extend([
        Line::default(),
        key("Enter", "  takes the next step"),
        key("n    ", "  goes straight to a new job"),
        key("I    ", "  imports a crontab"),
    ]);
    canvas.panel(area, "Dashboard", false);
    let inside = canvas.dialog(area, "Welcome", 56, lines.len() as u16);
    canvas.lines(inside, lines);
}
