//! Each shard of a run on a group: its progress, or its error.

use ratatui::layout::Rect;

use crate::console::dialogs::Question;
use crate::console::widgets::{Browse, Canvas, Column, List, Note, cell, column, or_dash, phrases};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Run, ShardResult, Status, count};
use crate::ops;

const COLUMNS: [Column; 7] = [
    column("STEP", 4).right().when_wider_than(110),
    column("SHARD", 6).growing(1).up_to(20),
    column("SERVER", 16).growing(1).up_to(32).when_wider_than(110),
    column("PROGRESS", 14).growing(1).up_to(40),
    column("ROWS", 10).right(),
    column("TIME", 6).right(),
    column("", 20).growing(4),
];

fn remark(shard: &ShardResult) -> (Tone, String) {
    match (&shard.error, &shard.waiting) {
        (Some(error), _) => (if shard.status.is_failure() { Tone::Bad } else { Tone::Muted }, error.clone()),
        (None, waiting) => (Tone::Warn, waiting.clone().unwrap_or_default()),
    }
}

pub struct ShardsPage {
    id: i64,
    run: Option<Run>,
    list: List<ShardResult>,
}

impl ShardsPage {
    pub fn new(id: i64) -> Self {
        let words =
            |shard: &ShardResult| format!("{} {} {} {}", shard.shard, shard.server, shard.status, remark(shard).1);
        Self { id, run: None, list: List::new(|shard| format!("{} {}", shard.step, shard.shard), words) }
    }
}

impl View for ShardsPage {
    fn actions(&self) -> Vec<Action> {
        let mut actions = self.run.as_ref().map(commands::runs::actions).unwrap_or_default();
        actions.retain(|action| *action != Action::Shards);
        actions.insert(actions.len().min(1), Action::Filter);
        actions
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected(), &self.run) {
            (Action::Open, Some(shard), _) => {
                let (tone, remark) = remark(shard);
                let facts = [
                    ("server", shard.server.clone()),
                    ("moved", count(shard.rows_moved)),
                    ("not moved", count(shard.rows_left)),
                ];
                let notes = facts.into_iter().map(|(label, text)| Note::fact(label, text));
                let notes = notes.chain([Note::fact(shard.status.name(), remark).toned(tone)]).collect();
                effects.open(Question::new(format!("Shard {}", shard.shard), notes));
            }
            (_, _, Some(run)) => commands::runs::act(action, run, effects),
            _ => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let now = canvas.now;
        let title = format!("Shards of run {}", self.id);
        let inside = self.list.panel(canvas, area, &title, true);
        if let Some(tally) = self.run.as_ref().and_then(|run| run.progress.shards) {
            canvas.remark(area, &title, Tone::Muted, &tally.to_string());
        }
        let width = Column::widths(&COLUMNS, inside.width)[3];
        self.list.draw(canvas, inside, (true, "No shard has been planned yet."), &COLUMNS, |shard| {
            let (tone, remark) = remark(shard);
            let took = shard.started_at.map(|start| phrases::whole_seconds(shard.ended_at.unwrap_or(now).since(start)));
            [
                cell(theme, Tone::Muted, shard.step.to_string()),
                cell(theme, Tone::Text, &shard.shard),
                cell(theme, Tone::Muted, &shard.server),
                match shard.fraction {
                    Some(fraction) if shard.status == Status::Running => {
                        phrases::unfinished(theme, fraction, width, Tone::Accent)
                    }
                    _ => phrases::status(theme, shard.status),
                },
                cell(theme, Tone::Text, count(shard.rows_moved)),
                or_dash(theme, took),
                cell(theme, tone, remark),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let id = self.id;
        effects.load(
            async move |store| {
                let run = ops::runs::get(store, id).await?;
                Ok((ops::shards::of_run(store, &run).await?, run))
            },
            |this: &mut Self, (mut shards, run)| {
                // Among hundreds, those that need a look come first.
                shards.sort_by_key(|shard| (!shard.status.is_failure(), shard.status != Status::Running));
                this.list.set(shards);
                this.run = Some(run);
            },
        );
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
