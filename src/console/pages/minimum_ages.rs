//! The ages below which no job may delete a table's rows.

use ratatui::layout::Rect;

use crate::console::commands::minimum_ages;
use crate::console::widgets::{Browse, Canvas, Column, List, cell, column};
use crate::console::{Action, Effects, Tone, View};
use crate::model::MinimumAge;
use crate::ops;

const COLUMNS: [Column; 3] =
    [column("TABLE", 20).growing(1).up_to(50), column("AGE", 8).right(), column("COLUMN", 20).growing(1)];

pub struct MinimumAgesPage(List<MinimumAge>);

impl MinimumAgesPage {
    pub fn new() -> Self {
        Self(List::new(|rule| rule.table.clone(), |rule| rule.table.clone()))
    }
}

impl View for MinimumAgesPage {
    fn actions(&self) -> Vec<Action> {
        match self.0.selected() {
            Some(_) => vec![Action::NewMinimumAge, Action::EditMinimumAge, Action::DeleteMinimumAge, Action::Filter],
            None => vec![Action::NewMinimumAge, Action::Filter],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.0.selected()) {
            (Action::DeleteMinimumAge, Some(rule)) => minimum_ages::delete(rule, effects),
            (_, rule) => minimum_ages::edit(if action == Action::EditMinimumAge { rule } else { None }, effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.0.panel(canvas, area, "Minimum ages", true);
        let when_empty = "No table has one. n sets an age below which no job and no filter can delete its rows.";
        self.0.draw(canvas, inside, (true, when_empty), &COLUMNS, |rule| {
            [&rule.table, &rule.age.to_string(), &rule.column].map(|text| cell(theme, Tone::Text, text))
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        effects.load(ops::minimum_ages::list, |this: &mut Self, rules| this.0.set(rules));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.0)
    }
}
