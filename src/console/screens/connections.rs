//! The named connections, and whether they answer.

use std::collections::{HashMap, VecDeque};

use ratatui::layout::Rect;

use crate::console::actions::Action;
use crate::console::commands;
use crate::console::effects::Effects;
use crate::console::pages::TablesPage;
use crate::console::theme::Tone;
use crate::console::view::View;
use crate::console::widgets::phrases::cell;
use crate::console::widgets::{Browse, Canvas, Column, List, column};
use crate::model::connection::Connection;
use crate::ops;

const TESTS_AT_ONCE: usize = 16;
const COLUMNS: [Column; 4] = [
    column("NAME", 12).growing(1).up_to(32),
    column("URL", 38).growing(2).up_to(70),
    column("PASSWORD", 18).when_wider_than(110),
    column("TEST", 16).growing(2),
];

pub struct Connections {
    list: List<Connection>,
    /// Each test's outcome, under the connection as it was when tested.
    tested: HashMap<String, (Connection, Tone, String)>,
    to_test: VecDeque<Connection>,
}

impl Connections {
    pub fn new() -> Self {
        let list = List::new(|one: &Connection| one.name.clone(), |one| format!("{} {}", one.name, one.url));
        Self { list, tested: HashMap::new(), to_test: VecDeque::new() }
    }

    fn record(&mut self, connection: Connection, tone: Tone, text: String) {
        self.tested.insert(connection.name.clone(), (connection, tone, text));
    }

    /// An error is too long for its column, so a test of one connection also shows it whole.
    fn test_next(&mut self, alone: bool, effects: &mut Effects) {
        let Some(connection) = self.to_test.pop_front() else { return };
        let name = connection.name.clone();
        self.record(connection.clone(), Tone::Muted, "testing…".to_owned());
        effects.ask(
            async move |store| ops::connections::test(store, &name).await,
            move |this: &mut Self, result, effects| {
                match result {
                    Ok(answer) => this.record(connection, Tone::Good, format!("✓ {answer}")),
                    Err(error) => {
                        this.record(connection, Tone::Bad, format!("✗ {error:#}"));
                        alone.then(|| effects.report(&error));
                    }
                }
                this.test_next(false, effects);
            },
        );
    }
}

impl View for Connections {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match self.list.selected() {
            Some(_) => {
                vec![Browse, NewConnection, EditConnection, TestConnection, TestAll, DeleteConnection, Filter, Selftest]
            }
            None => vec![NewConnection, Filter],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected().cloned()) {
            (Action::NewConnection, _) => commands::connections::edit(None, effects),
            (Action::EditConnection, Some(connection)) => commands::connections::edit(Some(&connection), effects),
            (Action::DeleteConnection, Some(connection)) => commands::connections::delete(connection.name, effects),
            (Action::Selftest, Some(connection)) => commands::connections::selftest(connection.name, effects),
            (Action::Browse, Some(connection)) => effects.open(TablesPage::new(connection.name)),
            (Action::TestConnection, Some(connection)) => {
                self.to_test.push_front(connection);
                self.test_next(true, effects);
            }
            (Action::TestAll, _) => {
                self.to_test = self.list.shown().cloned().collect();
                (0..TESTS_AT_ONCE).for_each(|_| self.test_next(false, effects));
            }
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, tested) = (canvas.theme, &self.tested);
        let inside = self.list.panel(canvas, area, "Connections", true);
        let when_empty = "No connections yet. n adds the server whose tables you want to archive.";
        self.list.draw(canvas, inside, (true, when_empty), &COLUMNS, |connection| {
            let outcome = tested.get(&connection.name).filter(|(tested, ..)| tested == connection);
            [
                cell(theme, Tone::Text, &connection.name),
                cell(theme, Tone::Text, &connection.url),
                cell(theme, Tone::Muted, connection.password_from.describe()),
                outcome.map_or(cell(theme, Tone::Muted, "-"), |(_, tone, text)| cell(theme, *tone, text)),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        effects
            .load(async |store| store.connections().await, |this: &mut Self, connections| this.list.set(connections));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
