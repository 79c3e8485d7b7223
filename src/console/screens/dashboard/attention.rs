//! What needs a person, with room for each cause to be read whole.

use ratatui::layout::Rect;
use ratatui::text::Line;

use crate::console::Tone;
use crate::console::widgets::{Canvas, List, wrap};
use crate::ops::attention::{Concern, Trouble};

const TITLE: &str = "Needs attention";
const MOST_LINES_EACH: usize = 3;
const INDENT: u16 = 4;

fn lines(canvas: &Canvas, concern: &Concern, width: u16, most: usize) -> Vec<Line<'static>> {
    let (sign, tone) = match concern.kind {
        Trouble::Down | Trouble::Failing => ("✗", Tone::Bad),
        Trouble::Waiting | Trouble::Queued => ("‖", Tone::Warn),
        Trouble::Lag | Trouble::Backlog | Trouble::Alerts => ("!", Tone::Warn),
    };
    let subject = crate::model::one_line(&concern.subject) + ":";
    let mut wrapped =
        wrap(&format!("{subject} {}", crate::model::one_line(&concern.detail)), width.saturating_sub(INDENT + 1));
    if wrapped.len() > most {
        let rest = wrapped.split_off(most - 1).join(" ");
        wrapped.push(rest);
    }
    let line = |(ordinal, text): (usize, String)| match text.strip_prefix(&subject).filter(|_| ordinal == 0) {
        Some(detail) => Line::from(vec![canvas.span(tone, format!("  {sign} {subject}")), detail.to_owned().into()]),
        None => Line::from(" ".repeat(INDENT.into()) + &text),
    };
    wrapped.into_iter().enumerate().map(line).collect()
}

/// With its frame, and none where nothing is wrong.
pub fn height(canvas: &Canvas, concerns: &List<Concern>, width: u16, most_lines: u16) -> u16 {
    let each =
        concerns.shown().take(most_lines.into()).map(|own| lines(canvas, own, width - 2, MOST_LINES_EACH).len() as u16);
    if concerns.items().is_empty() { 0 } else { each.sum::<u16>().min(most_lines) + 2 }
}

/// Where not all fit whole, only the selected one takes more than a line.
pub fn draw(canvas: &mut Canvas, area: Rect, concerns: &List<Concern>, focused: bool) {
    let inside = canvas.panel(area, TITLE, focused);
    let (room, cursor) = (usize::from(inside.height), concerns.cursor());
    let all_fit = height(canvas, concerns, area.width, inside.height + 1) <= area.height;
    let spare = (room + 1).saturating_sub(concerns.items().len()).max(room - 1).clamp(1, MOST_LINES_EACH);
    let most = |ordinal: usize| {
        if all_fit {
            MOST_LINES_EACH
        } else if ordinal == cursor {
            spare
        } else {
            1
        }
    };
    let first = if all_fit { 0 } else { (cursor + spare).saturating_sub(room).min(cursor) };
    let shown = concerns.shown().enumerate().skip(first).take(room);
    let rows = Vec::from_iter(shown.flat_map(|(ordinal, own)| {
        lines(canvas, own, inside.width, most(ordinal))
            .into_iter()
            .enumerate()
            .map(move |(nth, line)| (ordinal, nth, line))
    }));
    for (place, (ordinal, nth, line)) in inside.rows().zip(rows) {
        canvas.line(place, line);
        if focused && ordinal == cursor {
            canvas.line(place, if nth == 0 { "›" } else { "" });
            canvas.select(place);
        }
    }
    if !all_fit {
        canvas.remark(area, TITLE, Tone::Warn, &format!("{} of {} ↑↓", cursor + 1, concerns.items().len()));
    }
}
