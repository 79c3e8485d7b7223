//! The tree of tables that point at a step's table, with a tick for each that moves too.

use std::collections::{BTreeSet, HashMap};

use ratatui::layout::Rect;
use unicode_width::UnicodeWidthStr;

use super::Editor;
use crate::archive::{Branch, Tie};
use crate::console::form::Section;
use crate::console::widgets::{Browse, Canvas, List, Note, below, cell, column, row};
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
    /// The step's children.
    named: Vec<Child>,
    ticks_all_at_first: bool,
    branches: List<Branch>,
    ticked: BTreeSet<String>,
    ticked_at_first: BTreeSet<String>,
    error: Option<String>,
}

impl ChildTree {
    pub fn open(step: usize, section: &Section, effects: &mut Effects) {
        let text = |key: &str| section.text_of(key).to_owned();
        if !text("group").is_empty() {
            return effects.toast(Tone::Warn, "on a group, set with children or child under \"Which rows\"");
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
            ticked_at_first: BTreeSet::new(),
            error: None,
        });
    }

    fn children(&self) -> impl Iterator<Item = &Branch> {
        self.branches.items().iter().filter(|branch| branch.tie.makes_child())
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
            (_, false, _) => (Tone::Muted, format!("no effect, since {parent} stays")),
            (false, true, Tie::Declared) => (Tone::Warn, format!("stays, even if its {parent} row is {verb}")),
            (false, true, _) => (Tone::Warn, format!("stays, and keeps its {parent} row")),
            (true, true, Tie::Child | Tie::Declared) => {
                (Tone::Good, format!("{verb} with its {parent} row, however recent"))
            }
            (true, true, Tie::OtherParent) => (Tone::Text, format!("needs its {parent} row to be due too")),
            (true, true, Tie::Loop) => (Tone::Text, format!("keeps its {parent} row for as long as it stays")),
        }
    }

    fn outcome(&self) -> String {
        let (table, verb) = (&self.table, self.verb);
        let is_tie =
            |branch: &Branch| !branch.tie.makes_child() && self.moves(&branch.table) && self.moves(&branch.parent);
        let ties = match self.branches.items().iter().any(is_tie) {
            true => " A line with no box is a further key: a row that stays holds the due rows at both its ends.",
            false => "",
        };
        match (self.children().count(), self.is_all_ticked()) {
            (0, _) => format!(
                "No other table has a foreign key to {table}. Name undeclared children in child, under \"Which rows\"."
            ),
            (_, true) => format!(
                "A due row of {table} is {verb} with all the rows that point at it.{ties} Untick a table whose rows have a life of their own."
            ),
            (_, false) => format!(
                "A due row of {table} is {verb} only if no row of an unticked table points at it, or at a child of it.{ties} \
                 Tick a table whose rows are parts of it."
            ),
        }
    }

    fn accept(&self, effects: &mut Effects) {
        let (step, is_all) =
            (self.step, self.children().all(|own| own.tie == Tie::Declared || self.ticked.contains(&own.table)));
        let text = |branch: &Branch| match self.named.iter().find(|child| child.table == branch.table) {
            Some(child) if branch.tie == Tie::Declared => Some(child.to_string()),
            _ => (!is_all).then(|| branch.table.clone()),
        };
        let names =
            Vec::from_iter(self.children().filter(|branch| self.ticked.contains(&branch.table)).filter_map(text))
                .join(", ");
        effects.close();
        if self.is_all_ticked() && self.ticked == self.ticked_at_first {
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
        match (action, self.branches.selected().cloned()) {
            (Action::Tick, Some(branch)) if branch.tie.makes_child() => self.tick(&branch.table),
            (Action::Tick, Some(_)) => {
                effects.toast(Tone::Warn, "this is a further foreign key; tick its table on the line with a box")
            }
            (Action::TickAll, _) => self.tick_all(),
            (Action::Accept, _) => self.accept(effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let width = area.width.saturating_sub(6).min(170);
        let height = (self.branches.items().len() as u16 + 1)
            .max(5)
            .saturating_add(FOOT_LINES)
            .min(area.height.saturating_sub(4));
        let title =
            format!("Tables that point at {}: {} of {} ticked", self.table, self.ticked.len(), self.children().count());
        let title = if self.branches.loaded { title } else { format!("Tables that point at {}", self.table) };
        let inside = canvas.dialog(area, &title, width, height);
        let rows = Rect {
            x: inside.x - 1,
            width: inside.width + 2,
            height: inside.height.saturating_sub(FOOT_LINES),
            ..inside
        };
        let label = |branch: &Branch| {
            let tick = match (branch.tie.makes_child(), self.ticked.contains(&branch.table)) {
                (true, true) => "[x]",
                (true, false) => "[ ]",
                (false, _) => "   ",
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
            lines.values().map(|(label, _)| label.width() as u16).max().unwrap_or(0).clamp(8, (width * 3 / 5).max(8));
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
                sizes.map(|text| cell(theme, Tone::Muted, if branch.tie.makes_child() { &text } else { "" }));
            [cell(theme, Tone::Text, label), rows, size, cell(theme, *tone, fate)]
        });
        if self.branches.loaded && self.error.is_none() {
            // A narrow terminal cuts the last column short.
            let selected = self.branches.selected().map(|branch| {
                let (_, (tone, fate)) = &lines[branch];
                Note::new(*tone, format!("{}({}): {fate}.", branch.table, branch.columns.join(", ")))
            });
            let notes = Vec::from_iter(selected.into_iter().chain([Note::plain(self.outcome())]));
            if let hidden @ 1.. = self.branches.hidden_below() {
                let more = canvas.span(Tone::Muted, format!("↓ {hidden} more"));
                canvas.line(row(inside, rows.height), more);
            }
            canvas.notes(below(inside, rows.height + 1), &notes);
        }
    }

    fn opened(&mut self, effects: &mut Effects) {
        let (source, table) = (self.source.clone(), self.table.clone());
        let declared = Vec::from_iter(self.named.iter().filter(|child| child.link.is_some()).cloned());
        let look_up = async move |store: &Store| ops::catalog::branches(store, &source, &table, &declared).await;
        effects.ask(look_up, |this: &mut Self, found, _| {
            this.error = found.as_ref().err().map(|error| format!("{error:#}"));
            this.branches.set(found.unwrap_or_default());
            for branch in Vec::from_iter(this.children().cloned()) {
                let is_named = this.named.iter().any(|child| child.table == branch.table);
                if this.ticks_all_at_first || is_named && this.moves(&branch.parent) {
                    this.ticked.insert(branch.table);
                }
            }
            this.ticked_at_first = this.ticked.clone();
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.branches)
    }

    fn is_dialog(&self) -> bool {
        true
    }
}
