//! The named connections and whether they answer, and the groups made of them.

use std::collections::{HashMap, VecDeque};

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::console::pages::{CitusPage, GroupPage, SurveyPage};
use crate::console::widgets::{Browse, Canvas, Column, List, cell, column};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Address, Connection, count};
use crate::ops;
use crate::ops::groups::GroupSummary;
use crate::store::Store;

const TESTS_AT_ONCE: usize = 16;
const COLUMNS: [Column; 4] = [
    column("NAME", 12).growing(1).up_to(32),
    column("URL", 38).growing(2).up_to(70),
    column("PASSWORD", 18).when_wider_than(110),
    column("TEST", 16).growing(2),
];

const GROUP_COLUMNS: [Column; 5] = [
    column("NAME", 12).growing(1).up_to(32),
    column("SHARDS", 6).right(),
    column("SERVERS", 7).right(),
    column("ARCHIVE", 7),
    column("JOBS", 16).growing(2),
];

pub struct Connections {
    list: List<Connection>,
    groups: List<GroupSummary>,
    on_groups: bool,
    /// Each test's outcome, under the connection as it was when tested.
    tested: HashMap<String, (Connection, Tone, String)>,
    to_test: VecDeque<Connection>,
}

impl Connections {
    pub fn new() -> Self {
        let list = List::new(|one: &Connection| one.name.clone(), |one| format!("{} {}", one.name, one.url));
        let groups = List::new(|group: &GroupSummary| group.name.clone(), |group| group.name.clone());
        Self { list, groups, on_groups: false, tested: HashMap::new(), to_test: VecDeque::new() }
    }

    fn draw_groups(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.groups.panel(canvas, area, "Groups", self.on_groups);
        let when_empty = "No groups of shards. Tab, then n adds one; i syncs an inventory.";
        self.groups.draw(canvas, inside, (self.on_groups, when_empty), &GROUP_COLUMNS, |group| {
            let [shards, servers] = [group.shards, group.servers].map(|number| count(number as u64));
            [&group.name, &shards, &servers, group.archive, &group.jobs.join(", ")]
                .map(|text| cell(theme, Tone::Text, text))
        });
    }

    fn record(&mut self, connection: Connection, tone: Tone, text: String) {
        self.tested.insert(connection.name.clone(), (connection, tone, text));
    }

    /// An error is too long for its column, so a test of one connection also shows it whole.
    fn test_next(&mut self, alone: bool, effects: &mut Effects) {
        let Some(connection) = self.to_test.pop_front() else { return };
        let name = connection.name.clone();
        self.record(connection.clone(), Tone::Muted, "testing…".to_owned());
        let test = async move |store: &Store| ops::connections::test(store, &name).await;
        effects.ask(test, move |this: &mut Self, result, effects| {
            match result {
                Ok(answer) => this.record(connection, Tone::Good, format!("✓ {answer}")),
                Err(error) => {
                    this.record(connection, Tone::Bad, format!("✗ {error:#}"));
                    alone.then(|| effects.report(&error));
                }
            }
            this.test_next(false, effects);
        });
    }
}

impl View for Connections {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let is_files = |one: &Connection| Address::parse(&one.url).is_ok_and(|address| address.is_files());
        let upkeep = [NewConnection, EditConnection, TestConnection, TestAll, DeleteConnection];
        let own = match (self.on_groups, self.list.selected(), self.groups.selected()) {
            (true, _, Some(_)) => vec![Open, NewGroup, EditGroup, TestGroup, DeleteGroup],
            (true, _, None) => vec![NewGroup],
            (false, Some(one), _) if is_files(one) => [&[Verify, Expire][..], &upkeep].concat(),
            (false, Some(one), _) if matches!(Address::parse(&one.url), Ok(Address::Postgres(_))) => {
                [&[Browse][..], &upkeep, &[Selftest, Expire, Citus]].concat()
            }
            (false, Some(_), _) => [&[Browse][..], &upkeep, &[Selftest, Expire]].concat(),
            (false, None, _) => vec![NewConnection],
        };
        [own, vec![NextPanel, Previous, SyncInventory, Filter]].concat()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let group = self.groups.selected().map(|group| group.name.clone()).unwrap_or_default();
        match (action, self.list.selected().cloned()) {
            (Action::NextPanel | Action::Previous, _) => self.on_groups = !self.on_groups,
            (Action::SyncInventory, _) => commands::inventory::sync(effects),
            (Action::NewGroup, _) => commands::groups::create(effects),
            (Action::Open, _) => effects.open(GroupPage::new(group)),
            (Action::EditGroup, _) => commands::groups::edit(group, effects),
            (Action::TestGroup, _) => commands::groups::test(group, effects),
            (Action::DeleteGroup, _) => commands::groups::delete(group, effects),
            (Action::NewConnection, _) => commands::connections::edit(None, effects),
            (Action::EditConnection, Some(connection)) => {
                // A new password changes the outcome, and nothing that the list shows.
                self.tested.remove(&connection.name);
                commands::connections::edit(Some(&connection), effects);
            }
            (Action::DeleteConnection, Some(connection)) => commands::connections::delete(connection.name, effects),
            (Action::Selftest, Some(connection)) => commands::connections::selftest(connection.name, effects),
            (Action::Verify, Some(connection)) => commands::files::verify(connection.name, None, effects),
            (Action::Expire, Some(connection)) => commands::files::expire(connection.name, None, effects),
            (Action::Browse, Some(connection)) => effects.open(SurveyPage::new(connection.name)),
            (Action::Citus, Some(connection)) => effects.open(CitusPage::new(connection.name)),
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
        let height = (self.groups.items().len().clamp(4, 100) as u16 + 3).min(area.height / 2);
        let [area, groups] = Layout::vertical([Fill(1), Length(height)]).areas(area);
        self.draw_groups(canvas, groups);
        let theme = canvas.theme;
        let tested = &self.tested;
        let inside = self.list.panel(canvas, area, "Connections", !self.on_groups);
        let when_empty = "No connections yet. n adds the server whose tables you want to archive.";
        self.list.draw(canvas, inside, (!self.on_groups, when_empty), &COLUMNS, |connection| {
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
        effects.load(ops::groups::list, |this: &mut Self, groups| this.groups.set(groups));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(if self.on_groups { &mut self.groups } else { &mut self.list })
    }
}
