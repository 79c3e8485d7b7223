//! Who changed, triggered or killed what.

use ratatui::layout::Rect;

use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, phrases};
use crate::console::{Action, Effects, Tone, View};
use crate::store::AuditEntry;

/// This many more are read when the cursor nears the end.
const PAGE: u32 = 2000;
const COLUMNS: [Column; 5] = [
    column("TIME", 12),
    column("WHO", 8).growing(1).up_to(16),
    column("ACTION", 15).growing(1).up_to(18),
    column("OBJECT", 16).growing(2).up_to(44),
    column("DETAIL", 12).growing(3),
];

pub struct Audit {
    list: List<AuditEntry>,
    limit: u32,
}

impl Audit {
    pub fn new() -> Self {
        let words = |entry: &AuditEntry| format!("{} {} {} {}", entry.who, entry.action, entry.subject, entry.detail);
        Self { list: List::new(|entry| entry.id.to_string(), words), limit: PAGE }
    }
}

impl View for Audit {
    fn actions(&self) -> Vec<Action> {
        vec![Action::Open, Action::Filter]
    }

    fn act(&mut self, _open: Action, effects: &mut Effects) {
        let Some(entry) = self.list.selected() else { return };
        let facts =
            [("time", &entry.at.local()), ("who", &entry.who), ("to", &entry.subject), ("detail", &entry.detail)];
        effects.open(Question::new(&entry.action, facts.map(|(label, text)| Note::fact(label, text)).into()));
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, now) = (canvas.theme, canvas.now);
        let inside = self.list.panel(canvas, area, "Audit trail", true);
        let when_empty = "Nobody has changed anything yet. Press 1 to add a connection and a job.";
        self.list.draw(canvas, inside, (true, when_empty), &COLUMNS, |entry| {
            let is_drastic = entry.action.starts_with("delete") || entry.action == "kill";
            [
                cell(theme, Tone::Muted, phrases::when(entry.at, now)),
                cell(theme, Tone::Text, &entry.who),
                cell(theme, if is_drastic { Tone::Warn } else { Tone::Accent }, &entry.action),
                cell(theme, Tone::Text, &entry.subject),
                cell(theme, Tone::Muted, &entry.detail),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if self.list.is_near_end() && self.list.items().len() >= self.limit as usize {
            self.limit += PAGE;
        }
        let limit = self.limit;
        effects
            .load(async move |store| store.audit_trail(limit).await, |this: &mut Self, entries| this.list.set(entries));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
