//! A Citus cluster: the shards and bytes of each worker, and the moves under way.

use std::time::{Duration, Instant};

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use toml::Table;

use crate::console::dialogs::{Item, Picker, Question};
use crate::console::form::{Field, FormDialog};
use crate::console::widgets::{Browse, Canvas, Column, List, Note, below, cell, column, inset, meter};
use crate::console::{Action, Effects, Page, Tone, View, editor, plans};
use crate::db::{Cluster, ShardMove, Worker};
use crate::model::{CitusAction, CitusStep, Job, Step, StepSpec, bytes, count, one_line};
use crate::ops;
use crate::steps::citus::Plan;
use crate::store::Store;

const WORKERS: [Column; 5] = [
    column("WORKER", 22).growing(1).up_to(50),
    column("STATE", 11),
    column("SHARDS", 7).right(),
    column("SIZE", 10).right(),
    column("", 10).growing(2).up_to(60),
];
const MOVES: [Column; 7] = [
    column("SHARD", 7),
    column("TABLES", 12).growing(2).up_to(50).when_wider_than(110),
    column("FROM", 16).growing(1).up_to(40),
    column("TO", 16).growing(1).up_to(40),
    column("SIZE", 9).right(),
    column("COPIED", 8).growing(1).up_to(30),
    column("STAGE", 12).growing(1).up_to(24),
];
/// Each reading asks every worker for its shards' sizes.
const READ_EVERY: Duration = Duration::from_secs(5);

pub struct CitusPage {
    connection: String,
    cluster: Option<Cluster>,
    workers: List<Worker>,
    moves: List<ShardMove>,
    read_at: Option<Instant>,
}

fn confirm(step: CitusStep, plan: &Plan, effects: &mut Effects) {
    let title = step.title();
    let question =
        Question::new(format!("{}{}?", title[..1].to_uppercase(), &title[1..]), plans::shard_move_notes(plan));
    let start = async move |store: &Store| ops::moves::start_detached(store, Step::Citus(Box::new(step))).await;
    effects.open(question.on_yes("start", |effects| {
        effects.change_then(start, |run, effects| match run {
            Ok(run) => effects.go_to(Page::Run(run.id)),
            Err(error) => effects.report(&error),
        });
    }));
}

/// Asks whether to block writes, and then shows the plan.
fn prepare(step: CitusStep, effects: &mut Effects) {
    let mut fields = Field::of_args::<CitusStep>(&Table::new());
    fields.retain(|field| field.key == "block_writes");
    effects.open(FormDialog::new(format!("Plan: {}", step.title()), fields, move |values, submission| {
        let step = CitusStep { block_writes: values.get("block_writes") == Some(&true.into()), ..step.clone() };
        submission.carry_out(async move |store| {
            let plan = ops::citus::plan(store, &step).await?;
            Ok(move |effects: &mut Effects| confirm(step, &plan, effects))
        });
    }));
}

fn choose_shard(step: CitusStep, effects: &mut Effects) {
    let (connection, worker) = (step.connection.clone(), step.worker.clone().unwrap_or_default());
    let picker = Picker::new(format!("Move which shard to {worker}?"), Vec::new(), move |shard, effects| {
        prepare(CitusStep { shard: Some(shard), ..step }, effects)
    });
    effects.open(picker.loading(async move |store| {
        let item = |one: ShardMove| Item {
            label: format!("{} of {}", one.shard, one.tables),
            detail: format!("{} on {}", bytes(one.bytes), one.from),
            value: one.shard,
        };
        Ok(ops::citus::shards(store, &connection)
            .await?
            .into_iter()
            .filter(|one| one.from != worker)
            .map(item)
            .collect())
    }));
}

impl CitusPage {
    pub fn new(connection: String) -> Self {
        let (worker, shard) = (|one: &Worker| one.name.clone(), |one: &ShardMove| one.shard.to_string());
        Self {
            connection,
            cluster: None,
            workers: List::new(worker, worker),
            moves: List::new(shard, shard),
            read_at: None,
        }
    }

    fn draw_moves(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside = self.moves.panel(canvas, area, "Moves under way", false);
        let meter_width = Column::widths(&MOVES, inside.width)[5];
        self.moves.draw(
            canvas,
            inside,
            (false, "No shard is moving. b shows what a rebalance would move."),
            &MOVES,
            |one| {
                [
                    cell(theme, Tone::Text, one.shard.to_string()),
                    cell(theme, Tone::Text, &one.tables),
                    cell(theme, Tone::Muted, &one.from),
                    cell(theme, Tone::Text, one.to.as_deref().unwrap_or_default()),
                    cell(theme, Tone::Text, bytes(one.bytes)),
                    meter(theme, one.fraction(), meter_width, Tone::Accent).into(),
                    cell(theme, Tone::Muted, one.stage.as_deref().unwrap_or_default()),
                ]
            },
        );
    }
}

impl View for CitusPage {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        if self.workers.selected().is_some() {
            vec![Rebalance, MoveShard, DrainWorker, ScheduleRebalance, Filter]
        } else {
            vec![Filter]
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let Some(Worker { name, .. }) = self.workers.selected() else { return };
        let step = CitusStep { connection: self.connection.clone(), ..CitusStep::default() };
        let on_worker = |action: CitusAction| CitusStep { action, worker: Some(name.clone()), ..step.clone() };
        match action {
            Action::Rebalance => prepare(step, effects),
            Action::MoveShard => choose_shard(on_worker(CitusAction::Move), effects),
            Action::DrainWorker => prepare(on_worker(CitusAction::Drain), effects),
            _ => {
                let step = [("kind", "citus"), ("action", "rebalance"), ("connection", &self.connection)]
                    .map(|(key, text)| (key.to_owned(), text.into()));
                let job = Job { name: format!("rebalance-{}", self.connection), ..Job::default() };
                editor::create_like(&job, Table::from_iter(step), effects);
            }
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let height = (self.moves.items().len().clamp(3, 100) as u16 + 3).min(area.height / 2);
        let [area, moves] = Layout::vertical([Fill(1), Length(height)]).areas(area);
        self.draw_moves(canvas, moves);
        let inside = self.workers.panel(canvas, area, &format!("Workers of {}", self.connection), true);
        let mut notes = Vec::from_iter(self.cluster.iter().map(|cluster| Note::plain(ops::citus::summary(cluster))));
        let error = self.cluster.as_ref().and_then(|cluster| cluster.rebalance.as_ref()?.error.as_ref());
        notes.extend(error.map(|error| Note::new(Tone::Bad, format!("A move failed: {}", one_line(error)))));
        let lines = canvas.lay_out(&notes, inside.width.saturating_sub(2));
        let rows = below(inside, lines.len() as u16 + 1);
        canvas.lines(inset(inside), lines);
        let largest = self.workers.items().iter().map(|worker| worker.bytes).max().unwrap_or(0).max(1) as f64;
        let meter_width = Column::widths(&WORKERS, rows.width)[4];
        self.workers.draw(canvas, rows, (true, "It has no workers."), &WORKERS, |worker| {
            let (sign, tone) = match (worker.answers, worker.takes_shards) {
                (false, _) => ("✗", Tone::Bad),
                (true, true) => ("✓", Tone::Good),
                (true, false) => ("◐", Tone::Warn),
            };
            [
                cell(theme, Tone::Text, &worker.name),
                cell(theme, tone, format!("{sign} {}", worker.state())),
                cell(theme, Tone::Text, count(worker.shards)),
                cell(theme, Tone::Text, if worker.answers { bytes(worker.bytes) } else { "-".to_owned() }),
                meter(theme, worker.bytes as f64 / largest, meter_width, Tone::Accent).into(),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if self.read_at.is_some_and(|at| at.elapsed() < READ_EVERY) {
            return;
        }
        self.read_at = Some(Instant::now());
        let connection = self.connection.clone();
        let look_up = async move |store: &Store| ops::citus::cluster(store, &connection).await;
        effects.ask(look_up, |this: &mut Self, found, effects| match found {
            Ok(cluster) => {
                this.workers.set(cluster.workers.clone());
                this.moves.set(cluster.moves.clone());
                this.cluster = Some(cluster);
            }
            Err(error) if this.cluster.is_none() => {
                effects.close();
                effects.report(&error);
            }
            Err(error) => effects.toast(Tone::Warn, format!("{error:#}")),
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.workers)
    }
}
