//! A connection's tables by size, and which of them no job archives.

use ratatui::layout::Rect;
use toml::Table;

use super::partitions::PartitionsPage;
use crate::console::dialogs::Question;
use crate::console::form::table_notes;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, meter};
use crate::console::{Action, Effects, Tone, View, commands, editor};
use crate::model::{bytes, count};
use crate::ops::catalog::{self, CatalogEntry};
use crate::store::Store;

const COLUMNS: [Column; 5] = [
    column("TABLE", 24).growing(2).up_to(70),
    column("SIZE", 10).right(),
    column("", 8).growing(1).up_to(50),
    column("ROWS", 13).right(),
    column("ENABLED JOB", 11),
];

pub struct TablesPage {
    connection: String,
    tables: Vec<CatalogEntry>,
    list: List<CatalogEntry>,
    only_uncovered: bool,
    /// The catalog is read once, and again after the editor, since reading it costs production.
    is_stale: bool,
}

impl TablesPage {
    pub fn new(connection: String) -> Self {
        let full_name = |entry: &CatalogEntry| format!("{}.{}", entry.facts.database, entry.facts.table);
        let list = List::new(|entry: &CatalogEntry| entry.name.clone(), full_name);
        Self { connection, tables: Vec::new(), list, only_uncovered: false, is_stale: true }
    }

    fn show(&mut self) {
        self.list.set(self.tables.iter().filter(|entry| !(self.only_uncovered && entry.has_job)).cloned().collect());
    }

    fn describe(&self, name: String, effects: &mut Effects) {
        let connection = self.connection.clone();
        effects.open(Question::new(&name, Vec::new()).loading(async move |store| {
            let table = catalog::describe(store, &connection, &name).await?;
            let columns = table.columns.iter().map(|column| Note::fact(&column.name, &column.declared));
            Ok(table_notes(&table).into_iter().chain([Note::plain("")]).chain(columns).collect())
        }));
    }
}

impl View for TablesPage {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match self.list.selected() {
            Some(_) => vec![Describe, ArchiveTable, Uncovered, Filter, Restore, Partitions],
            None => vec![Uncovered, Filter],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        if action == Action::Uncovered {
            self.only_uncovered = !self.only_uncovered;
            return self.show();
        }
        let Some(entry) = self.list.selected() else { return };
        let ends = [("source", &self.connection), ("table", &entry.name)];
        let step = Table::from_iter(ends.map(|(key, text)| (key.to_owned(), text.as_str().into())));
        match action {
            Action::ArchiveTable => {
                self.is_stale = true;
                editor::create(Some((format!("archive-{}", entry.facts.table), step)), effects);
            }
            Action::Partitions => effects.open(PartitionsPage::new(self.connection.clone(), entry.name.clone())),
            Action::Restore => commands::restore::by_filter(&step, effects),
            _ => self.describe(entry.name.clone(), effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let which = if self.only_uncovered { " without a job" } else { "" };
        let title = format!("Tables of {}{which}", self.connection);
        let inside = self.list.panel(canvas, area, &title, true);
        canvas.remark(area, &title, Tone::Muted, &bytes(self.list.shown().map(|entry| entry.facts.bytes).sum()));
        let largest = self.tables.iter().map(|entry| entry.facts.bytes).max().unwrap_or(0).max(1) as f64;
        let meter_width = Column::widths(&COLUMNS, inside.width)[2];
        let when_empty = match self.tables.is_empty() {
            true => "This account sees no tables. Check its grants, or edit the connection.",
            false => "Every table has a job. u shows them all.",
        };
        self.list.draw(canvas, inside, (true, when_empty), &COLUMNS, |CatalogEntry { facts, has_job, .. }| {
            [
                cell(theme, Tone::Text, format!("{}.{}", facts.database, facts.table)),
                cell(theme, Tone::Text, bytes(facts.bytes)),
                meter(theme, facts.bytes as f64 / largest, meter_width, Tone::Accent).into(),
                cell(theme, Tone::Text, count(facts.rows)),
                if *has_job { cell(theme, Tone::Good, "✓ yes") } else { cell(theme, Tone::Warn, "none") },
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let connection = self.connection.clone();
        let tables = async move |store: &Store| catalog::tables(store, &connection).await;
        effects.ask(tables, |this: &mut Self, tables, effects| match tables {
            Ok(tables) => {
                this.tables = tables;
                this.show();
            }
            Err(error) => {
                effects.close();
                effects.report(&error);
            }
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
