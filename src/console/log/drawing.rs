//! How a log looks.

use std::path::Path;

use anyhow::Result;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::line::{LogLine, Look};
use super::window::last_lines;
use super::{LogViewer, Source};
use crate::console::Tone;
use crate::console::widgets::{Canvas, row};
use crate::model::{Level, bytes};

/// The end of a log, for a page that has room for it.
pub struct Tail(Vec<LogLine>);

impl Tail {
    pub fn of(path: &Path) -> Result<Self> {
        last_lines(path, 60).map(Self)
    }

    pub fn draw(&self, canvas: &mut Canvas, area: Rect) {
        if self.0.is_empty() {
            return canvas.hint(area, "It has no output.");
        }
        let theme = canvas.theme;
        let look = Look { width: area.width, wraps: false, shift: 0, needle: None };
        let shown = &self.0[self.0.len().saturating_sub(area.height.into())..];
        canvas.lines(area, shown.iter().flat_map(|line| line.rows(theme, look, 1)));
    }
}

impl LogViewer {
    fn state(&self) -> String {
        let percent = self.ordinal() * 100 / self.window.size.max(1);
        let parts = [
            self.is_searching.then(|| "searching…".to_owned()),
            self.selected_from.map(|_| "selecting".to_owned()),
            (self.least == Level::Warn).then(|| "warnings and errors".to_owned()),
            (self.least == Level::Error).then(|| "errors only".to_owned()),
            Some(if self.follows { "following".to_owned() } else { format!("{percent}%") }),
            Some(bytes(self.window.size)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }

    pub(super) fn draw_panel(&mut self, canvas: &mut Canvas, area: Rect) {
        let inside = canvas.panel(area, &self.title(), true);
        let other = match self.source {
            Source::AllRuns(_) => "Tab: stowdeck's own log",
            Source::Own { .. } => "Tab: the runs' logs",
            Source::Run { .. } => "",
        };
        canvas.remark(area, &self.title(), Tone::Muted, other);
        let border = row(area, area.height - 1);
        canvas.on_border(border, canvas.span(Tone::Muted, format!(" {} ", self.state())), true);
        match self.least {
            _ if !self.window.lines.is_empty() => self.draw_lines(canvas, inside),
            _ if self.path.is_none() || self.is_searching => canvas.hint(inside, "Loading…"),
            Level::Info => canvas.hint(inside, "Nothing is logged here. Lines appear as they are written."),
            _ => canvas.hint(inside, "No line is that severe. L shows more."),
        }
        if self.is_typing || self.needle.is_some() {
            self.query.draw_as_query(canvas, border, self.is_typing);
        }
    }

    fn draw_lines(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let lines = &self.window.lines;
        let height = usize::from(area.height);
        let look = Look { width: area.width - 3, wraps: self.wraps, shift: self.shift, needle: self.needle.as_ref() };
        let rows_of = |ordinal: usize| lines[ordinal].rows(theme, look, height);
        let top_that_shows = |last: usize| {
            let mut used = 0;
            let fits = |ordinal: &usize| {
                used += rows_of(*ordinal).len();
                used <= height
            };
            (0..=last).rev().take_while(fits).last().unwrap_or(last)
        };
        let top = lines.partition_point(|line| line.start < self.top).min(top_that_shows(lines.len() - 1));
        let top = top.min(self.cursor).max(top_that_shows(self.cursor));
        let here = lines[self.cursor].start;
        let other = self.selected_from;
        let rows = (top..lines.len()).flat_map(|ordinal| rows_of(ordinal).into_iter().map(move |row| (ordinal, row)));
        let mut last_shown = top;
        for (line, (ordinal, text)) in area.rows().zip(rows) {
            canvas.line(Rect { x: line.x + 2, width: look.width, ..line }, text);
            if other.is_some_and(|other| (here.min(other)..=here.max(other)).contains(&lines[ordinal].start)) {
                canvas.select(line);
            }
            if ordinal == self.cursor {
                canvas.line(line, Line::from(canvas.span(Tone::Selected, "›")));
            }
            last_shown = ordinal;
        }
        self.top = lines[top].start;
        self.page = (last_shown - top).max(1);
    }
}
