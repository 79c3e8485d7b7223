//! The rows that a run reported instead of moving.

use ratatui::layout::Rect;

use super::conflict::ConflictPage;
use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, or_dash};
use crate::console::{Action, Effects, Tone, View};
use crate::model::{UnmovedReason, UnmovedRow, count};
use crate::store::Store;

/// A run may have left millions, which are for `stowdeck left`.
const LISTED: usize = 20_000;
const COLUMNS: [Column; 5] = [
    column("TABLE", 14).growing(1).up_to(40),
    column("KEY", 14).growing(1).up_to(40),
    column("REASON", 10),
    column("COLUMN", 10).growing(1).up_to(24),
    column("DETAIL", 16).growing(3).when_wider_than(100),
];

fn is_on_both_sides(row: &UnmovedRow) -> bool {
    matches!(row.reason, UnmovedReason::Conflict | UnmovedReason::InDoubt)
}

pub struct UnmovedPage {
    run: i64,
    list: List<UnmovedRow>,
}

impl UnmovedPage {
    pub fn new(run: i64) -> Self {
        Self { run, list: List::new(|row| row.key_id.clone(), UnmovedRow::to_string) }
    }
}

impl View for UnmovedPage {
    fn actions(&self) -> Vec<Action> {
        vec![
            if self.list.selected().is_some_and(is_on_both_sides) { Action::Compare } else { Action::Open },
            Action::Filter,
        ]
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected()) {
            (Action::Compare, Some(row)) => effects.open(ConflictPage::new(self.run, row.clone())),
            (_, Some(row)) => effects.open(Question::new("Why it was not moved", vec![Note::plain(row.to_string())])),
            (_, None) => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let title = format!("Rows that run {} could not move", self.run);
        let inside = self.list.panel(canvas, area, &title, true);
        if self.list.items().len() == LISTED {
            let remark = format!("first {}; see stowdeck left {}", count(LISTED as u64), self.run);
            canvas.remark(area, &title, Tone::Warn, &remark);
        }
        self.list.draw(canvas, inside, (true, "The list is no longer kept. Esc goes back."), &COLUMNS, |row| {
            [
                cell(theme, Tone::Muted, &row.table),
                cell(theme, Tone::Text, &row.key),
                cell(theme, Tone::Warn, row.reason.name()),
                or_dash(theme, row.column.clone()),
                cell(theme, Tone::Text, &row.detail),
            ]
        });
        self.list.footnote(canvas, area, |row| (Tone::Muted, row.detail.clone()));
    }

    fn opened(&mut self, effects: &mut Effects) {
        let run = self.run;
        let rows = async move |store: &Store| Ok(crate::ops::runs::unmoved(store, run).await?.take(LISTED).collect());
        effects.load(rows, |this: &mut Self, rows| {
            this.list.set(rows);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
