//! Where the rows that were sought are, with their values.

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::archive::Side;
use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, inset, or_dash};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Step, counted};
use crate::ops::find::{Findings, Found};

const COLUMNS: [Column; 5] = [
    column("IN", 6),
    column("KEY", 14).growing(1).up_to(40),
    column("SHARD", 5).growing(1).up_to(12),
    column("TABLE", 20).growing(2).up_to(50),
    column("SERVER", 16).growing(2),
];

pub struct FoundPage {
    title: String,
    list: List<Found>,
    searched: u64,
    gaps: Vec<String>,
}

impl FoundPage {
    pub fn new(title: String, Findings { rows, searched, gaps }: Findings) -> Self {
        let mut list = List::new(|found: &Found| format!("{found:?}"), |found| format!("{:?}", found.row));
        list.set(rows);
        Self { title, list, searched, gaps }
    }

    fn notes(&self) -> Vec<Note> {
        let values = self.list.selected().into_iter().flat_map(|found| &found.row.values);
        let gaps = self.gaps.iter().map(|gap| Note::new(Tone::Warn, format!("! {gap}")));
        gaps.chain(values.map(|(name, value)| Note::fact(name, value))).collect()
    }
}

impl View for FoundPage {
    fn actions(&self) -> Vec<Action> {
        let restore = self.list.selected().and_then(|found| found.restore.as_ref()).map(|_| Action::Restore);
        restore.into_iter().chain([Action::Open, Action::Filter]).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected().and_then(|found| found.restore.clone())) {
            (Action::Restore, Some(step)) => commands::restore::confirm(Step::Restore(Box::new(step)), effects),
            _ => effects.open(Question::new(&self.title, self.notes())),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let height = (self.list.items().len().clamp(4, 100) as u16 + 3).min(area.height / 2);
        let [rows, values] = Layout::vertical([Length(height), Fill(1)]).areas(area);
        let theme = canvas.theme;
        let inside = self.list.panel(canvas, rows, &self.title, true);
        canvas.remark(rows, &self.title, Tone::Muted, &format!("{} searched", counted(self.searched, "table")));
        self.list.draw(canvas, inside, (true, "No such row was found. F searches again."), &COLUMNS, |found| {
            [
                cell(
                    theme,
                    if found.row.side == Side::Dest { Tone::Warn } else { Tone::Good },
                    found.row.side.to_string(),
                ),
                cell(theme, Tone::Text, &found.row.key),
                or_dash(theme, found.shard.clone()),
                cell(theme, Tone::Text, &found.row.table),
                cell(theme, Tone::Muted, &found.row.server),
            ]
        });
        let inside = inset(canvas.panel(values, "Row", false));
        canvas.notes(inside, &self.notes());
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
