//! How a form looks.

use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::field::{Field, Kind, MORE};
use super::{Focus, Form};
use crate::console::widgets::{Canvas, row, wrap};
use crate::console::{Action, Tone};
use crate::model::one_line;

const LABEL_WIDTH: u16 = 23;

enum Row {
    Blank,
    Title(&'static str),
    Focusable(Focus),
    /// A section's closed groups.
    Groups(Vec<Focus>),
    /// The second sentence of a choice between two, and whether it is the chosen one.
    Or(&'static str, bool),
    Error(String),
}

fn value_area(line: Rect) -> Rect {
    Rect { x: line.x + LABEL_WIDTH, width: line.width.saturating_sub(LABEL_WIDTH), ..line }
}

fn sentence(canvas: &Canvas, text: &str, is_chosen: bool) -> Span<'static> {
    if is_chosen {
        canvas.span(Tone::Text, format!("(•) {text}"))
    } else {
        canvas.span(Tone::Muted, format!("( ) {text}"))
    }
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
        (Kind::Either([first, _]), text) => sentence(canvas, first, text.is_empty()),
        (_, "") if !field.hint.is_empty() => canvas.span(Tone::Muted, one_line(&field.hint)),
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
        let (mut rows, mut place) = (Vec::new(), (usize::MAX, MORE));
        let fits = |groups: &[Focus], next: Focus| {
            groups.iter().chain([&next]).map(|stop| self.group_name(*stop).len() + 4).sum::<usize>() <= width.into()
        };
        for stop in self.stops() {
            match (stop, rows.last_mut()) {
                (Focus::More(..), Some(Row::Groups(groups))) if fits(groups, stop) => groups.push(stop),
                (Focus::More(..), _) => rows.push(Row::Groups(vec![stop])),
                (Focus::Field(section, ordinal), _) => {
                    let field = &self.sections[section].fields[ordinal];
                    if section == 0 && place.0 != 0 && self.sections.len() > 1 {
                        rows.extend([Row::Blank, Row::Title("Job")]);
                    }
                    rows.extend(
                        (field.group != MORE && place != (section, field.group)).then_some(Row::Title(field.group)),
                    );
                    place = (section, field.group);
                    rows.push(Row::Focusable(stop));
                    if let Kind::Either([_, second]) = field.kind {
                        rows.push(Row::Or(second, !field.text.text().is_empty()));
                    }
                    let errors = field
                        .error
                        .iter()
                        .flat_map(|error| wrap(&format!("✗ {error}"), width.saturating_sub(LABEL_WIDTH)));
                    rows.extend(errors.map(Row::Error));
                }
                (_, None | Some(Row::Focusable(Focus::Button(_)))) => rows.push(Row::Focusable(stop)),
                _ => rows.extend([Row::Blank, Row::Focusable(stop)]),
            }
        }
        rows
    }

    fn group_name(&self, stop: Focus) -> &'static str {
        if let Focus::More(section, first) = stop { self.sections[section].fields[first].group } else { "" }
    }

    fn draw_groups(&self, canvas: &mut Canvas, line: Rect, groups: &[Focus]) {
        let mut labels = vec![Span::raw(if groups.contains(&self.focus) { "› " } else { "  " })];
        for stop in groups {
            let text = match (*stop, self.group_name(*stop), groups.len()) {
                (Focus::More(section, first), MORE, 1) => {
                    format!("+ more: {}", self.sections[section].folded_with(first).join(", "))
                }
                (_, group, _) => format!("+ {group}"),
            };
            labels.extend([
                canvas.span(if *stop == self.focus { Tone::Selected } else { Tone::Muted }, text),
                "  ".into(),
            ]);
        }
        labels.pop();
        canvas.line(line, Line::from(labels));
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
            Focus::Heading(section) => (Tone::Title, format!("Step {section}: {}", self.sections[section].verb())),
            Focus::More(..) => return,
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
        let has_focus = |row: &Row| match row {
            Row::Focusable(stop) => *stop == self.focus,
            Row::Groups(stops) => stops.contains(&self.focus),
            _ => false,
        };
        let focus = rows.iter().position(has_focus).unwrap_or(0);
        let errors = rows.iter().skip(focus + 1).take_while(|row| matches!(row, Row::Error(_) | Row::Or(..))).count();
        // One more row on each side shows that the form goes on.
        let first = focus.saturating_sub(1) as u16;
        let last = (focus + errors + 2) as u16;
        self.top = self.top.max(last.saturating_sub(area.height)).min(first);
        self.top = self.top.min((rows.len() as u16).saturating_sub(area.height));
        for (index, entry) in (0..area.height).zip(rows.into_iter().skip(self.top.into())) {
            match entry {
                Row::Blank => {}
                Row::Title(text) => canvas.line(row(area, index), canvas.span(Tone::Title, format!("  {text}"))),
                Row::Groups(groups) => self.draw_groups(canvas, row(area, index), &groups),
                Row::Or(text, is_chosen) => {
                    canvas.line(value_area(row(area, index)), sentence(canvas, text, is_chosen))
                }
                Row::Focusable(stop) => self.draw_ordinal(canvas, row(area, index), stop),
                Row::Error(text) => canvas.line(value_area(row(area, index)), canvas.span(Tone::Bad, text)),
            }
        }
    }
}
