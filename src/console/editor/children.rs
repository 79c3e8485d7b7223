//! The tree of tables that point at a step's table, with a tick for each that moves too.

use std::collections::{BTreeSet, HashMap};

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::Editor;
use crate::archive::{Branch, Tie};
use crate::console::form::Section;
use crate::console::widgets::{Browse, Canvas, List, Note, below, cell, column};
use crate::console::{Action, Address, Effects, Tone, View};
use crate::model::{Child, bytes, short_count};
use crate::ops;
use crate::store::Store;

const FOOT_LINES: u16 = 6;

pub struct ChildTree {
    editor: Address<Editor>,
    step: usize,
    source: String,
    table: String,
    /// What the step does to a row, as in "moved".
    verb: &'static str,
    /// The step's children. Those that are no branch stay as they are.
    named: Vec<Child>,
    ticks_all_at_first: bool,
    branches: List<Branch>,
    ticked: BTreeSet<String>,
    error: Option<String>,
}

impl ChildTree {
    pub fn open(step: usize, section: &Section, effects: &mut Effects) {
        let text = |key: &str| section.text_of(key).to_owned();
        if !text("group").is_empty() {
            return effects.toast(Tone::Warn, "on a group, set with children or child under \"more\"");
        }
        if text("source").is_empty() || text("table").is_empty() {
            return effects.toast(Tone::Warn, "choose the source and the table first");
        }
        let named = section.table().remove("child").and_then(|list| list.try_into().ok()).unwrap_or_default();
        let verb = [("purge", "deleted"), ("keep_source", "copied")].into_iter().find(|(key, _)| !text(key).is_empty());
        effects.open(Self {
            editor: effects.address(),
            step,
            source: text("source"),
            table: text("table"),
            verb: verb.map_or("moved", |(_, verb)| verb),
            named,
            ticks_all_at_first: !text("with_children").is_empty(),
            branches: List::new(
                |branch| format!("{} {:?}", branch.table, branch.columns),
                |branch| branch.table.clone(),
            ),
            ticked: BTreeSet::new(),
            error: None,
        });
    }

    fn children(&self) -> impl Iterator<Item = &Branch> {
        self.branches.items().iter().filter(|branch| branch.tie == Tie::Child)
    }

    fn is_all_ticked(&self) -> bool {
        self.children().all(|branch| self.ticked.contains(&branch.table))
    }

    fn tick_all(&mut self) {
        self.ticked =
            if self.is_all_ticked() { BTreeSet::new() } else { self.children().map(|own| own.table.clone()).collect() };
    }

    /// A table takes those below it along, and cannot move without those above.
    fn tick(&mut self, table: &str) {
        let mut family = BTreeSet::from([table.to_owned()]);
        for branch in self.children() {
            if family.contains(&branch.parent) {
                family.insert(branch.table.clone());
            }
        }
        if self.ticked.contains(table) {
            return self.ticked.retain(|own| !family.contains(own));
        }
        let mut above = table;
        while let Some(branch) = self.children().find(|branch| branch.table == above) {
            family.insert(branch.table.clone());
            above = &branch.parent;
        }
        self.ticked.extend(family);
    }

    /// The root always does.
    fn moves(&self, table: &str) -> bool {
        self.ticked.contains(table) || self.children().all(|branch| branch.table != table)
    }

    fn fate(&self, Branch { table, parent, tie, .. }: &Branch) -> (Tone, String) {
        let verb = self.verb;
        match (self.moves(table), self.moves(parent), tie) {
            (_, false, _) => (Tone::Muted, "no effect".to_owned()),
            (false, true, _) => (Tone::Warn, format!("stays, and keeps its {parent} row")),
            (true, true, Tie::Child) => (Tone::Good, format!("{verb} with its {parent} row, however recent")),
            (true, true, Tie::OtherParent) => (Tone::Text, format!("{verb} only if its {parent} row is due too")),
            (true, true, Tie::Loop) => (Tone::Text, format!("a row that stays keeps its {parent} row")),
        }
    }

    fn outcome(&self) -> String {
        let (table, verb) = (&self.table, self.verb);
        match (self.children().count(), self.is_all_ticked()) {
            (0, _) => format!(
                "No other table has a foreign key to {table}. Name undeclared children in child, under \"more\"."
            ),
            (_, true) => format!(
                "Every due row of {table} is {verb} with all the rows that point at it, also in tables that are added later. \
                 Untick a table whose rows have a life of their own."
            ),
            (_, false) => format!(
                "A due row of {table} is {verb} only if no row of an unticked table points at it, or at a child of it. \
                 Tick a table whose rows are parts of it."
            ),
        }
    }

    fn accept(&self, effects: &mut Effects) {
        let (step, is_all, has_any) = (self.step, self.is_all_ticked(), self.children().next().is_some());
        let others = self.named.iter().filter(|child| self.children().all(|branch| branch.table != child.table));
        let ticked = self.children().filter(|branch| !is_all && self.ticked.contains(&branch.table));
        let names =
            Vec::from_iter(ticked.map(|branch| branch.table.clone()).chain(others.map(Child::to_string))).join(", ");
        effects.close();
        if !has_any {
            return;
        }
        effects.tell(self.editor, move |editor, effects| {
            let section = &mut editor.form.sections[step];
            let flag = |is_on: bool| if is_on { "yes" } else { "" };
            for (key, text) in [("with_children", flag(is_all)), ("unreferenced", flag(!is_all)), ("child", &names)] {
                if section.text_of(key) != text {
                    section.set(key, text);
                }
            }
            editor.keep_draft(effects);
        });
    }
}

impl View for ChildTree {
    fn actions(&self) -> Vec<Action> {
        if self.branches.loaded && self.error.is_none() {
            vec![Action::Tick, Action::TickAll, Action::Accept]
        } else {
            Vec::new()
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.branches.selected().filter(|branch| branch.depth > 0).map(|branch| branch.table.clone())) {
            (Action::Tick, Some(table)) => self.tick(&table),
            (Action::TickAll, _) => self.tick_all(),
            (Action::Accept, _) => self.accept(effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let width = area.width.saturating_sub(8).min(120);
        let height = (self.branches.items().len() as u16 + 1)
            .max(5)
            .saturating_add(FOOT_LINES)
            .min(area.height.saturating_sub(4));
        let inside = canvas.dialog(area, &format!("Tables that point at {}", self.table), width, height);
        let rows = Rect {
            x: inside.x - 1,
            width: inside.width + 2,
            height: inside.height.saturating_sub(FOOT_LINES),
            ..inside
        };
        let label = |branch: &Branch| {
            let tick = match branch.tie {
                Tie::Child if self.ticked.contains(&branch.table) => "[x]",
                Tie::Child => "[ ]",
                Tie::OtherParent | Tie::Loop => "   ",
            };
            format!(
                "{}{tick} {}({})",
                "  ".repeat(branch.depth.saturating_sub(1)),
                branch.table,
                branch.columns.join(", ")
            )
        };
        let lines: HashMap<Branch, _> =
            self.branches.items().iter().map(|own| (own.clone(), (label(own), self.fate(own)))).collect();
        let widest =
            lines.values().map(|(label, _)| label.width() as u16).max().unwrap_or(0).clamp(8, (width / 2).max(8));
        let columns = [
            column("Table", widest),
            column("Rows", 6).right(),
            column("Size", 10).right().when_wider_than(80),
            column("Each row", 1).growing(1),
        ];
        let theme = canvas.theme;
        self.branches.draw(canvas, rows, (true, self.error.as_deref().unwrap_or("None.")), &columns, |branch| {
            let (label, (tone, fate)) = &lines[branch];
            let sizes = [short_count(branch.rows), bytes(branch.bytes)];
            let [rows, size] =
                sizes.map(|text| cell(theme, Tone::Muted, if branch.tie == Tie::Child { &text } else { "" }));
            [cell(theme, Tone::Text, label), rows, size, cell(theme, *tone, fate)]
        });
        if self.branches.loaded && self.error.is_none() {
            // A narrow terminal cuts the last column short.
            let selected = self.branches.selected().map(|branch| {
                let (_, (tone, fate)) = &lines[branch];
                Note::new(*tone, format!("A row of {} ({}): {fate}.", branch.table, bytes(branch.bytes)))
            });
            let notes = Vec::from_iter(selected.into_iter().chain([Note::plain(self.outcome())]));
            canvas.notes(below(inside, rows.height + 1), &notes);
        }
    }

    fn opened(&mut self, effects: &mut Effects) {
        let (source, table) = (self.source.clone(), self.table.clone());
        let look_up = async move |store: &Store| ops::catalog::branches(store, &source, &table).await;
        effects.ask(look_up, |this: &mut Self, found, _| {
            this.error = found.as_ref().err().map(|error| format!("{error:#}"));
            this.branches.set(found.unwrap_or_default());
            let is_named = |branch: &&Branch| {
                this.ticks_all_at_first || this.named.iter().any(|child| child.table == branch.table)
            };
            this.ticked = this.children().filter(is_named).map(|branch| branch.table.clone()).collect();
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.branches)
    }

    fn is_dialog(&self) -> bool {
        true
    }
}
