//! How a form looks.

use ratatui::layout::Rect;
use ratatui::text::Line;

use super::field::{Field, Kind};
use super::{Focus, Form};
use crate::console::widgets::{Canvas, row, wrap};
use crate::console::{Action, Tone};

const LABEL_WIDTH: u16 = 23;

enum Row {
    Blank,
    Focusable(Focus),
    Error(String),
}

fn value_area(line: Rect) -> Rect {
    Rect { x: line.x + LABEL_WIDTH, width: line.width.saturating_sub(LABEL_WIDTH), ..line }
}

fn draw_field(canvas: &mut Canvas, line: Rect, field: &Field, focused: bool) {
    let tone = match (focused, &field.error) {
        (_, Some(_)) => Tone::Bad,
        (true, _) => Tone::Key,
        (false, _) => Tone::Muted,
    };
    canvas.line(line, canvas.span(tone, format!("{} {}", if focused { '›' } else { ' ' }, field.label())));
    let area = value_area(line);
    let text = field.text.shown();
    let shown = match (&field.kind, text.as_str()) {
        (Kind::Flag, "") => canvas.span(Tone::Muted, "[ ]"),
        (Kind::Flag, _) => canvas.span(Tone::Text, "[x]"),
        (Kind::Choice(_), "") => canvas.span(Tone::Muted, "‹ default ›"),
        (Kind::Choice(_), _) => canvas.span(Tone::Text, format!("‹ {text} ›")),
        (Kind::LookedUp, "") => {
            canvas.span(Tone::Muted, if focused { "type to search, or Enter to list" } else { "…" })
        }
        (_, "") if !focused => canvas.span(Tone::Border, "·"),
        _ => canvas.span(Tone::Text, text),
    };
    if focused && field.takes_text() {
        field.text.draw(canvas, area);
        if field.text.text().is_empty() {
            canvas.line(area, shown);
        }
    } else {
        canvas.line(area, shown);
    }
}

impl Form {
    fn rows(&self, width: u16) -> Vec<Row> {
        let mut rows = Vec::new();
        for stop in self.stops() {
            if matches!(stop, Focus::Heading(_))
                || self.buttons.first().map(|first| Focus::Button(*first)) == Some(stop)
            {
                rows.push(Row::Blank);
            }
            rows.push(Row::Focusable(stop));
            if let Focus::Field(section, field) = stop
                && let Some(error) = &self.sections[section].fields[field].error
            {
                rows.extend(wrap(&format!("✗ {error}"), width.saturating_sub(LABEL_WIDTH)).into_iter().map(Row::Error));
            }
        }
        rows
    }

    pub fn height(&self, width: u16) -> u16 {
        self.rows(width).len() as u16
    }

    fn draw_ordinal(&self, canvas: &mut Canvas, line: Rect, stop: Focus) {
        let focused = stop == self.focus;
        let (tone, text) = match stop {
            Focus::Field(section, field) => {
                return draw_field(canvas, line, &self.sections[section].fields[field], focused);
            }
            Focus::Heading(section) => (Tone::Title, format!("Step {section}: {}", self.sections[section].kind)),
            Focus::More(section) => {
                let folded = self.sections[section].fields.iter().filter(|field| field.is_folded);
                (Tone::Muted, format!("+ more: {}", folded.map(Field::label).collect::<Vec<_>>().join(", ")))
            }
            Focus::Button(Action::Submit) => (Tone::Key, "[ Done ]".to_owned()),
            Focus::Button(action) => (Tone::Key, format!("[ {} ]", action.binding().help)),
        };
        canvas.line(line, Line::from(vec![if focused { "› " } else { "  " }.into(), canvas.span(tone, text)]));
        if focused {
            canvas.select(line);
        }
    }

    pub fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let rows = self.rows(area.width);
        let focus = rows.iter().position(|row| matches!(row, Row::Focusable(stop) if *stop == self.focus)).unwrap_or(0);
        let errors = rows.iter().skip(focus + 1).take_while(|row| matches!(row, Row::Error(_))).count();
        // One more row on each side shows that the form goes on.
        let first = focus.saturating_sub(1) as u16;
        let last = (focus + errors + 2) as u16;
        self.top = self.top.max(last.saturating_sub(area.height)).min(first);
        self.top = self.top.min((rows.len() as u16).saturating_sub(area.height));
        for (index, entry) in (0..area.height).zip(rows.into_iter().skip(self.top.into())) {
            match entry {
                Row::Blank => {}
                Row::Focusable(stop) => self.draw_ordinal(canvas, row(area, index), stop),
                Row::Error(text) => canvas.line(value_area(row(area, index)), canvas.span(Tone::Bad, text)),
            }
        }
    }
}
