//! A frame being drawn, with the theme and the time.

use std::borrow::Cow;

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Margin, Position, Rect};
use ratatui::style::{Modifier, Style};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, BorderType, Clear, Widget};
use unicode_width::UnicodeWidthStr;

use crate::console::{Theme, Tone};
use crate::model::{Moment, one_line, printable};
use crate::ops::scheduling::Health;

const LONGEST_LABEL: usize = 24;

/// One line of `area`; empty when it has no such line.
pub fn row(area: Rect, index: u16) -> Rect {
    Rect { y: area.y + index.min(area.height), height: u16::from(index < area.height), ..area }
}

/// What is left of `area` after its first lines.
pub fn below(area: Rect, lines: u16) -> Rect {
    Rect { y: area.y + lines.min(area.height), height: area.height.saturating_sub(lines), ..area }
}

pub fn inset(area: Rect) -> Rect {
    area.inner(Margin::new(1, 0))
}

pub fn wrap(text: &str, width: u16) -> Vec<String> {
    let text = printable(text).replace('\t', "    ");
    textwrap::wrap(&text, usize::from(width.max(1))).into_iter().map(Cow::into_owned).collect()
}

/// A paragraph, beside its label if it has one.
#[derive(Debug, Clone)]
pub struct Note {
    pub label: String,
    pub tone: Tone,
    pub text: String,
}

impl Note {
    pub fn new(tone: Tone, text: impl Into<String>) -> Self {
        Self { label: String::new(), tone, text: text.into() }
    }

    pub fn plain(text: impl Into<String>) -> Self {
        Self::new(Tone::Text, text)
    }

    pub fn fact(label: impl Into<String>, text: impl Into<String>) -> Self {
        Self { label: label.into(), ..Self::plain(text) }
    }

    /// The outcome of a check.
    pub fn verdict(label: impl Into<String>, ok: bool, text: &str) -> Self {
        let (sign, tone) = if ok { ('✓', Tone::Good) } else { ('✗', Tone::Bad) };
        Self::fact(label, format!("{sign} {text}")).toned(tone)
    }

    pub fn toned(self, tone: Tone) -> Self {
        Self { tone, ..self }
    }
}

pub struct Canvas<'a> {
    pub buffer: &'a mut Buffer,
    pub theme: &'a Theme,
    pub now: Moment,
    pub health: Option<&'a Health>,
    pub cursor: Option<Position>,
}

impl<'a> Canvas<'a> {
    pub fn new(buffer: &'a mut Buffer, theme: &'a Theme, now: Moment, health: Option<&'a Health>) -> Self {
        buffer.set_style(buffer.area, theme.base());
        Self { buffer, theme, now, health, cursor: None }
    }

    pub fn span(&self, tone: Tone, text: impl Into<Cow<'static, str>>) -> Span<'static> {
        self.theme.span(tone, text)
    }

    pub fn paint(&mut self, area: Rect, tone: Tone) {
        self.buffer.set_style(area, self.theme.style(tone));
    }

    pub fn clear(&mut self, area: Rect) {
        Clear.render(area, self.buffer);
        self.buffer.set_style(area, self.theme.base());
    }

    /// Pushes a page back behind a dialog.
    pub fn fade(&mut self, area: Rect) {
        self.buffer.set_style(area, Style::reset().patch(self.theme.base()).patch(self.theme.style(Tone::Border)));
        self.cursor = None;
    }

    /// A line that does not fit ends in an ellipsis.
    pub fn line<'b>(&mut self, area: Rect, line: impl Into<Line<'b>>) {
        let line = line.into();
        let area = row(area, 0).intersection(self.buffer.area);
        if area.is_empty() {
            return;
        }
        if line.width() <= usize::from(area.width) {
            return line.render(area, self.buffer);
        }
        line.left_aligned().render(Rect { width: area.width - 1, ..area }, self.buffer);
        self.span(Tone::Muted, "…").render(Rect { x: area.right() - 1, width: 1, ..area }, self.buffer);
    }

    pub fn lines<'b>(&mut self, area: Rect, lines: impl IntoIterator<Item = Line<'b>>) {
        area.rows().zip(lines).for_each(|(row, line)| self.line(row, line));
    }

    /// Draws a titled frame, and returns its inside.
    pub fn panel(&mut self, area: Rect, title: &str, focused: bool) -> Rect {
        let border = self.theme.style(if focused { Tone::Focus } else { Tone::Border });
        let block = Block::bordered().border_type(BorderType::Rounded).border_style(border);
        let inside = block.inner(area);
        block.render(area, self.buffer);
        let title = self.span(Tone::Title, format!(" {} ", one_line(title)));
        self.on_border(row(area, 0), if focused { title.patch_style(border) } else { title }, false);
        inside
    }

    /// Writes at the right of a panel's upper border, if that leaves its title whole.
    pub fn remark(&mut self, panel: Rect, title: &str, tone: Tone, text: &str) -> bool {
        let fits = !text.is_empty() && title.width() + text.width() + 7 <= usize::from(panel.width);
        if fits {
            self.on_border(row(panel, 0), self.span(tone, format!(" {} ", one_line(text))), true);
        }
        fits
    }

    /// Writes on a panel's lower border what its columns are too narrow for.
    pub fn footnote(&mut self, panel: Rect, tone: Tone, text: &str) {
        if !text.is_empty() {
            let border = Rect { width: panel.width.saturating_sub(12), ..row(panel, panel.height.saturating_sub(1)) };
            self.on_border(border, self.span(tone, format!(" {} ", one_line(text))), false);
        }
    }

    pub fn on_border(&mut self, border: Rect, text: Span, at_right: bool) {
        let room = inset(border);
        let width = text.width().min(room.width.into()) as u16;
        let area = Rect { x: if at_right { room.right() - width } else { room.x }, width, ..room };
        self.clear(area);
        self.line(area, text);
    }

    /// Clears a centred frame for a dialog whose content has this size, and returns the content's place.
    pub fn dialog(&mut self, area: Rect, title: &str, width: u16, height: u16) -> Rect {
        let frame =
            area.centered(Constraint::Length(width.saturating_add(4)), Constraint::Length(height.saturating_add(2)));
        // A wide character that straddles the frame's left edge would cover it.
        for y in frame.top()..frame.bottom() {
            let outside = self.buffer.cell_mut((frame.x.wrapping_sub(1), y));
            outside.filter(|cell| cell.symbol().width() > 1).map(|cell| cell.set_symbol(" "));
        }
        self.clear(frame);
        inset(self.panel(frame, title, true))
    }

    /// What to do next, in the middle of an empty place.
    pub fn hint(&mut self, area: Rect, text: &str) {
        let lines = wrap(text, area.width.saturating_sub(2).min(70));
        let ordinal = below(area, area.height.saturating_sub(lines.len() as u16) / 2);
        let theme = self.theme;
        self.lines(ordinal, lines.into_iter().map(|line| Line::from(theme.span(Tone::Muted, line)).centered()));
    }

    /// Wraps notes to `width`, with their labels in a column.
    pub fn lay_out(&self, notes: &[Note], width: u16) -> Vec<Line<'static>> {
        let labels = notes.iter().map(|note| note.label.width()).max().unwrap_or(0).min(LONGEST_LABEL);
        let mut lines = Vec::new();
        for note in notes {
            let indent = if note.label.is_empty() { 0 } else { labels.max(note.label.width()) + 2 };
            for (ordinal, text) in wrap(&note.text, width.saturating_sub(indent as u16)).into_iter().enumerate() {
                let label = if ordinal == 0 { one_line(&note.label) } else { String::new() };
                let padding = " ".repeat(indent.saturating_sub(label.width()));
                lines.push(Line::from(vec![self.span(Tone::Muted, label + &padding), self.span(note.tone, text)]));
            }
        }
        lines
    }

    pub fn notes(&mut self, area: Rect, notes: &[Note]) {
        self.lines(area, self.lay_out(notes, area.width));
    }

    /// Highlights a row so that it shows whatever styles its text has.
    pub fn select(&mut self, area: Rect) {
        self.buffer.set_style(area, Style::new().remove_modifier(Modifier::DIM));
        self.paint(area, Tone::Selected);
    }
}
