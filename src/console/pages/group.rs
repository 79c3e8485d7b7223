//! A group's shards, as its ranges spell them out.

use ratatui::layout::Rect;
use toml::Table;

use crate::console::widgets::{Browse, Canvas, Column, List, cell, column, or_dash};
use crate::console::{Action, Effects, Tone, View, commands, editor};
use crate::model::{Shard, TABLE};
use crate::ops;
use crate::store::Store;

const COLUMNS: [Column; 5] = [
    column("SHARD", 6).growing(1).up_to(20),
    column("SOURCE", 10).growing(1).up_to(28),
    column("TABLES", 18).growing(2).up_to(44),
    column("REPLICA", 8).growing(1).up_to(28),
    column("ARCHIVE", 22).growing(3),
];

pub struct GroupPage {
    name: String,
    list: List<Shard>,
}

impl GroupPage {
    pub fn new(name: String) -> Self {
        let words = |shard: &Shard| shard.connections().fold(shard.table(&shard.name), |all, name| all + " " + name);
        Self { name, list: List::new(|shard| shard.name.clone(), words) }
    }
}

impl View for GroupPage {
    fn actions(&self) -> Vec<Action> {
        vec![Action::ArchiveGroup, Action::EditGroup, Action::TestGroup, Action::Filter]
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let name = self.name.clone();
        match action {
            Action::EditGroup => commands::groups::edit(name, effects),
            Action::TestGroup => commands::groups::test(name, effects),
            _ => editor::create(Some((String::new(), Table::from_iter([("group".to_owned(), name.into())]))), effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.list.panel(canvas, area, &format!("Group {}", self.name), true);
        self.list.draw(canvas, inside, (true, ""), &COLUMNS, |shard| {
            let merged = if shard.merge { ", merged" } else { "" };
            [
                cell(theme, Tone::Text, &shard.name),
                cell(theme, Tone::Text, &shard.source),
                cell(theme, Tone::Muted, shard.table(TABLE)),
                or_dash(theme, shard.replica.clone()),
                or_dash(theme, shard.dest.as_ref().map(|dest| format!("{dest} {}{merged}", shard.dest_table(TABLE)))),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let name = self.name.clone();
        let shards = async move |store: &Store| Ok(ops::groups::get(store, &name).await?.shards()?);
        effects.load(shards, |this: &mut Self, shards| this.list.set(shards));
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
