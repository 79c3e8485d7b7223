//! One line of editable text.

use std::sync::LazyLock;

use crossterm::event::Event;
use ratatui::layout::{Position, Rect};
use regex_lite::Regex;
use tui_input::Input;
use tui_input::backend::crossterm::to_input_request;
use unicode_width::UnicodeWidthChar;

use super::canvas::Canvas;
use crate::console::Tone;
use crate::model::{one_line, printable};

static URL_PASSWORD: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(r"://[^:/@\s]*:(\S*)@").ok());

#[derive(Debug, Clone, Default)]
pub struct TextBox {
    input: Input,
    pub is_secret: bool,
    /// Pasted line breaks are kept, as a script or a filter needs them.
    pub is_multiline: bool,
}

impl TextBox {
    pub fn text(&self) -> &str {
        self.input.value()
    }

    pub fn set(&mut self, text: impl Into<String>) {
        self.input = Input::new(text.into());
    }

    /// Says whether the event was an edit or a move within the text.
    pub fn typed(&mut self, event: &Event) -> bool {
        let Event::Paste(pasted) = event else {
            return to_input_request(event).map(|request| self.input.handle(request)).is_some();
        };
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let pasted = pasted.trim_end_matches('\n');
        let pasted = if self.is_multiline { printable(pasted) } else { one_line(pasted) };
        let mut text = self.text().to_owned();
        let cursor = self.input.cursor();
        text.insert_str(text.char_indices().nth(cursor).map_or(text.len(), |(at, _)| at), &pasted);
        self.input = Input::new(text).with_cursor(cursor + pasted.chars().count());
        true
    }

    /// A character for each of the text's, with passwords hidden.
    pub fn shown(&self) -> String {
        let password = URL_PASSWORD.as_ref().and_then(|pattern| pattern.captures(self.text())?.get(1));
        let is_hidden = |at: usize| self.is_secret || password.is_some_and(|password| password.range().contains(&at));
        let shown = self.text().char_indices().map(|(at, character)| match character {
            _ if is_hidden(at) => '•',
            '\n' => '↵',
            _ => character,
        });
        one_line(&shown.collect::<String>())
    }

    /// Draws it as a filter or a search, on a panel's border.
    pub fn draw_as_query(&self, canvas: &mut Canvas, border: Rect, is_typing: bool) {
        if is_typing {
            canvas.on_border(border, canvas.span(Tone::Key, format!(" / {:31}", "")), false);
            self.draw(canvas, Rect { x: border.x + 4, width: 30, ..border });
        } else {
            canvas.on_border(border, canvas.span(Tone::Warn, format!(" / {} ", self.shown())), false);
        }
    }

    /// Draws it with the terminal's cursor, scrolled so that the cursor shows.
    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        let shown: Vec<char> = self.shown().chars().collect();
        let mut first = self.input.cursor().min(shown.len());
        let mut column = 0;
        while let Some(width) = first.checked_sub(1).map(|before| shown[before].width().unwrap_or(0) as u16)
            && column + width + 1 < area.width
        {
            first -= 1;
            column += width;
        }
        canvas.paint(area, Tone::Field);
        canvas.line(area, shown[first..].iter().take(usize::from(area.width) * 2).collect::<String>());
        canvas.cursor = (!area.is_empty()).then_some(Position::new(area.x + column, area.y));
    }
}
