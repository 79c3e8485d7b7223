//! The holds in force, and those that are planned.

use ratatui::layout::Rect;

use crate::console::widgets::{Browse, Canvas, Column, List, cell, column, or_dash, phrases};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::Hold;
use crate::ops;

const COLUMNS: [Column; 6] = [
    column("STATE", 8),
    column("ON", 12).growing(1).up_to(40),
    column("FROM", 12),
    column("UNTIL", 12),
    column("WHO", 8).growing(1).up_to(16).when_wider_than(100),
    column("REASON", 20).growing(3),
];

pub struct HoldsPage(List<Hold>);

impl HoldsPage {
    pub fn new() -> Self {
        Self(List::new(|hold| hold.id.to_string(), |hold| format!("{} {} {}", hold.scope, hold.who, hold.reason)))
    }
}

impl View for HoldsPage {
    fn actions(&self) -> Vec<Action> {
        self.0.selected().map(|_| Action::LiftHold).into_iter().chain([Action::NewHold, Action::Filter]).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.0.selected()) {
            (Action::LiftHold, Some(hold)) => commands::holds::lift(hold, effects),
            _ => commands::holds::add(effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let now = canvas.now;
        let inside = self.0.panel(canvas, area, "Holds", true);
        self.0.draw(canvas, inside, (true, "Nothing is held. n adds a hold."), &COLUMNS, |hold| {
            [
                if hold.is_in_force(now) {
                    cell(theme, Tone::Warn, "in force")
                } else {
                    cell(theme, Tone::Muted, "planned")
                },
                cell(theme, Tone::Text, hold.scope.to_string()),
                cell(theme, Tone::Text, phrases::when(hold.from, now)),
                or_dash(theme, hold.until.map(|end| phrases::when(end, now))),
                cell(theme, Tone::Muted, &hold.who),
                cell(theme, Tone::Text, &hold.reason),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        effects.load(ops::holds::list, |this: &mut Self, holds| this.0.set(holds));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.0)
    }
}
