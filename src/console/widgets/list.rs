//! A table with a cursor and a filter. Only the rows in view are ever formatted.

use crossterm::event::Event;
use ratatui::layout::Rect;
use ratatui::text::Line;

use super::{Canvas, TextBox, below, row};
use crate::console::{Action, Tone};
use crate::model::count;

const GAP: u16 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Column {
    title: &'static str,
    width: u16,
    share: u16,
    most: u16,
    at_right: bool,
    from: u16,
}

pub const fn column(title: &'static str, width: u16) -> Column {
    Column { title, width, share: 0, most: u16::MAX, at_right: false, from: 0 }
}

impl Column {
    /// It takes this share of the spare width.
    pub const fn growing(self, share: u16) -> Self {
        Self { share, ..self }
    }

    pub const fn up_to(self, most: u16) -> Self {
        Self { most, ..self }
    }

    pub const fn right(self) -> Self {
        Self { at_right: true, ..self }
    }

    /// It is left out of a table narrower than this.
    pub const fn when_wider_than(self, from: u16) -> Self {
        Self { from, ..self }
    }

    /// Zero for a column that is left out.
    pub fn widths<const N: usize>(columns: &[Self; N], total: u16) -> [u16; N] {
        let mut widths = columns.map(|column| if total > column.from { column.width } else { 0 });
        let used: u16 = widths.iter().filter(|width| **width > 0).map(|width| width + GAP).sum();
        let mut spare = total.saturating_sub(used + 1);
        loop {
            let before = spare;
            for (width, column) in widths.iter_mut().zip(columns).filter(|(width, _)| **width > 0) {
                let more = column.share.min(spare).min(column.most.saturating_sub(*width));
                *width += more;
                spare -= more;
            }
            if spare == before {
                return widths;
            }
        }
    }
}

/// What the loop does with any list.
pub trait Browse {
    /// Says whether the action was the list's.
    fn act(&mut self, action: Action) -> bool;
    fn typed(&mut self, event: &Event) -> bool;
    fn is_typing(&self) -> bool;
}

pub struct List<T> {
    items: Vec<T>,
    /// The ordinals of the items that pass the filter.
    shown: Vec<usize>,
    cursor: usize,
    top: usize,
    page: usize,
    filter: TextBox,
    typing: bool,
    pub loaded: bool,
    /// Tells an item from the others, so that the cursor stays on it.
    identity: fn(&T) -> String,
    /// What the filter searches.
    words: fn(&T) -> String,
    /// Those of each item in lower case, once a filter has needed them.
    searched: Vec<String>,
}

impl<T> List<T> {
    pub fn new(identity: fn(&T) -> String, words: fn(&T) -> String) -> Self {
        let (items, shown, filter, searched) = Default::default();
        Self {
            items,
            shown,
            cursor: 0,
            top: 0,
            page: 1,
            filter,
            typing: false,
            loaded: false,
            identity,
            words,
            searched,
        }
    }

    /// A cursor at the top stays there, so that it shows the newest.
    pub fn set(&mut self, items: Vec<T>) {
        let selected = if self.cursor > 0 { self.selected().map(self.identity) } else { None };
        (self.items, self.searched) = (items, Vec::new());
        self.loaded = true;
        self.apply_filter();
        selected.inspect(|identity| self.select(identity));
    }

    pub fn take(&mut self) -> Vec<T> {
        (self.shown, self.searched, self.cursor) = (Vec::new(), Vec::new(), 0);
        std::mem::take(&mut self.items)
    }

    pub fn select(&mut self, identity: &str) {
        let found = self.shown().position(|item| (self.identity)(item) == identity);
        self.cursor = found.unwrap_or(self.cursor);
    }

    fn apply_filter(&mut self) {
        let filter = self.filter.text().to_lowercase();
        let wanted = Vec::from_iter(filter.split_whitespace());
        if self.searched.is_empty() && !wanted.is_empty() {
            self.searched = self.items.iter().map(|item| (self.words)(item).to_lowercase()).collect();
        }
        let passes = |ordinal: &usize| wanted.iter().all(|word| self.searched[*ordinal].contains(word));
        self.shown = (0..self.items.len()).filter(passes).collect();
        self.cursor = self.cursor.min(self.shown.len().saturating_sub(1));
    }

    pub fn items(&self) -> &[T] {
        &self.items
    }

    pub fn shown(&self) -> impl ExactSizeIterator<Item = &T> {
        self.shown.iter().map(|ordinal| &self.items[*ordinal])
    }

    pub fn selected(&self) -> Option<&T> {
        self.shown.get(self.cursor).map(|ordinal| &self.items[*ordinal])
    }

    /// The selected item's ordinal among those that are shown.
    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// As it was last drawn.
    pub fn in_view(&self) -> impl Iterator<Item = &T> {
        self.shown().skip(self.top).take(self.page)
    }

    /// As it was last drawn.
    pub fn hidden_below(&self) -> usize {
        self.shown.len().saturating_sub(self.top + self.page)
    }

    /// A filter that passes few items does not count, or a list that grows on demand would read everything.
    pub fn is_near_end(&self) -> bool {
        self.cursor > 0 && self.shown.get(self.cursor).is_some_and(|ordinal| ordinal + self.page >= self.items.len())
    }

    /// Draws a panel with the filter and the cursor's place on its lower border, and returns its inside.
    pub fn panel(&self, canvas: &mut Canvas, area: Rect, title: &str, focused: bool) -> Rect {
        let inside = canvas.panel(area, title, focused);
        let border = row(area, area.height.saturating_sub(1));
        if self.typing || !self.filter.text().is_empty() {
            self.filter.draw_as_query(canvas, border, self.typing);
        }
        if self.shown.len() >= usize::from(inside.height.max(2)) || self.shown.len() < self.items.len() {
            let ordinal = (self.cursor + 1).min(self.shown.len()) as u64;
            let text = format!(" {} of {} ", count(ordinal), count(self.shown.len() as u64));
            canvas.on_border(border, canvas.span(Tone::Muted, text), true);
        }
        inside
    }

    /// Adds a footnote on the selected item, unless the filter has that place.
    pub fn footnote(&self, canvas: &mut Canvas, area: Rect, note: impl Fn(&T) -> (Tone, String)) {
        if !self.typing
            && self.filter.text().is_empty()
            && let Some((tone, text)) = self.selected().map(note)
        {
            canvas.footnote(area, tone, &text);
        }
    }

    /// `when_empty` says what to do next. Columns with no titles get no heading.
    pub fn draw<const N: usize>(
        &mut self,
        canvas: &mut Canvas,
        area: Rect,
        (focused, when_empty): (bool, &str),
        columns: &[Column; N],
        cells: impl Fn(&T) -> [Line<'static>; N],
    ) {
        match (self.loaded, self.items.is_empty(), self.shown.is_empty()) {
            (false, ..) => return canvas.hint(area, "Loading…"),
            (_, true, _) => return canvas.hint(area, when_empty),
            (_, _, true) => return canvas.hint(area, "Nothing matches the filter. Esc clears it."),
            _ => {}
        }
        let widths = Column::widths(columns, area.width);
        let draw_row = |canvas: &mut Canvas, line: Rect, cells: [Line; N]| {
            let mut x = line.x + 2;
            for ((cell, column), width) in cells.into_iter().zip(columns).zip(widths).filter(|(_, width)| *width > 0) {
                let ordinal = Rect { x, width, ..line }.intersection(line);
                canvas.line(ordinal, if column.at_right { cell.right_aligned() } else { cell });
                x += width + GAP;
            }
        };
        let has_heading = area.height > 4 && columns.iter().any(|column| !column.title.is_empty());
        if has_heading {
            draw_row(canvas, row(area, 0), columns.map(|column| canvas.span(Tone::Muted, column.title).into()));
        }
        let rows = below(area, has_heading.into());
        self.page = usize::from(rows.height.max(1));
        self.top = self.top.min(self.shown.len().saturating_sub(self.page));
        self.top = self.top.clamp((self.cursor + 1).saturating_sub(self.page), self.cursor);
        for ((ordinal, item), line) in self.shown.iter().enumerate().skip(self.top).zip(rows.rows()) {
            draw_row(canvas, line, cells(&self.items[*item]));
            if focused && ordinal == self.cursor {
                canvas.line(line, "›");
                canvas.select(line);
            }
        }
    }
}

impl<T> Browse for List<T> {
    fn act(&mut self, action: Action) -> bool {
        match (action, action.moved(self.cursor, self.shown.len(), self.page)) {
            (_, Some(cursor)) => self.cursor = cursor,
            (Action::Filter, _) => self.typing = true,
            (Action::Accept, _) if self.typing => self.typing = false,
            (Action::Back, _) if self.typing || !self.filter.text().is_empty() => {
                let selected = self.selected().map(self.identity);
                self.filter.set("");
                self.typing = false;
                self.apply_filter();
                selected.inspect(|identity| self.select(identity));
            }
            _ => return false,
        }
        true
    }

    fn typed(&mut self, event: &Event) -> bool {
        let taken = self.typing && self.filter.typed(event);
        if taken {
            self.cursor = 0;
            self.apply_filter();
        }
        taken
    }

    fn is_typing(&self) -> bool {
        self.typing
    }
}
