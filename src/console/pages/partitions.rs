//! A table's partitions as a timeline: due, live and future, with their sizes.

use ratatui::layout::Rect;
use toml::Table;

use crate::archive::partitions::{Entry, Overview, State, shown};
use crate::console::dialogs::Question;
use crate::console::form::{Field, FormDialog, decode};
use crate::console::widgets::{Browse, Canvas, Column, List, Note, below, cell, column, inset, meter};
use crate::console::{Action, Effects, Tone, View, editor};
use crate::model::{Job, PartitionsStep, Step, bytes, count};
use crate::ops;
use crate::store::Store;

const COLUMNS: [Column; 8] = [
    column("PARTITION", 22).growing(1).up_to(40),
    column("FROM", 16).when_wider_than(110),
    column("BEFORE", 16),
    column("STATE", 10),
    column("SIZE", 9).right(),
    column("", 6).growing(2).up_to(40).when_wider_than(90),
    column("ABOUT ROWS", 11).right(),
    column("DUE AT", 16).when_wider_than(130),
];
const AHEAD: &str = "3mo";
const DAILY: &str = "0 4 * * *";

pub struct PartitionsPage {
    connection: String,
    table: String,
    overview: Option<Overview>,
    list: List<Entry>,
    /// Reading the catalog costs production, so it is read again only now and then, or after a change.
    read_at: Option<std::time::Instant>,
}

fn sign(state: State) -> (&'static str, Tone) {
    match state {
        State::Due => ("◐", Tone::Warn),
        State::Live => ("■", Tone::Good),
        State::Future => ("○", Tone::Accent),
        State::Overflow => ("·", Tone::Muted),
    }
}

fn confirm(step: PartitionsStep, ddl: Vec<String>, effects: &mut Effects) {
    if ddl.is_empty() {
        return effects.toast(Tone::Good, format!("{} has those partitions already", step.table));
    }
    let reach = step.ahead.map(|ahead| ahead.to_string()).unwrap_or_default();
    let lead = Note::new(
        Tone::Accent,
        format!("These reach {reach} ahead. Each statement locks the table for up to a second."),
    );
    let notes = [lead].into_iter().chain(ddl.iter().map(Note::plain)).collect();
    let question = Question::new(format!("Create partitions of {}?", step.table), notes);
    effects.open(question.on_yes_change("create", async move |store| {
        Ok(format!(
            "run {} creates them",
            ops::moves::start_detached(store, Step::Partitions(Box::new(step))).await?.id
        ))
    }));
}

impl PartitionsPage {
    pub fn new(connection: String, table: String) -> Self {
        let name = |entry: &Entry| entry.partition.name.clone();
        Self { connection, table, overview: None, list: List::new(name, name), read_at: None }
    }

    fn step(&self, more: &[(&str, toml::Value)]) -> Table {
        let ends = [("source", self.connection.as_str().into()), ("table", self.table.as_str().into())];
        ends.iter().chain(more).map(|(key, value)| ((*key).to_owned(), value.clone())).collect()
    }

    fn create(&self, effects: &mut Effects) {
        let field =
            Field::new("ahead", "How far into the future the table must have partitions").filled(Some(&AHEAD.into()));
        let ends = self.step(&[]);
        effects.open(FormDialog::new(
            format!("Create partitions of {}", self.table),
            vec![field],
            move |values, submission| {
                let values = ends.clone().into_iter().chain(values).collect();
                submission.carry_out(async move |store| {
                    let step: PartitionsStep = decode(values)?;
                    let ddl = ops::partitions::plan(store, &step).await?;
                    Ok(|effects: &mut Effects| confirm(step, ddl, effects))
                });
            },
        ));
    }

    fn notes(overview: &Overview) -> Vec<Note> {
        let age = match overview.older_than {
            Some(age) => format!("A job takes the rows that are older than {age}."),
            None => {
                "No job takes all its old rows, so none is due; n creates one that takes whole partitions.".to_owned()
            }
        };
        let mut notes = vec![Note::plain(overview.summary()), Note::new(Tone::Muted, age)];
        notes.extend(overview.warning.iter().chain(&overview.unfinished).map(|warning| Note::new(Tone::Bad, warning)));
        notes
    }
}

impl View for PartitionsPage {
    fn actions(&self) -> Vec<Action> {
        vec![Action::CreatePartitions, Action::SchedulePartitions, Action::ArchiveTable, Action::Filter]
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let Some(overview) = &self.overview else { return };
        let name = self.table.rsplit('.').next().unwrap_or_default();
        match action {
            Action::CreatePartitions => self.create(effects),
            Action::SchedulePartitions => {
                let step = self.step(&[("kind", "partitions".into()), ("ahead", AHEAD.into())]);
                let schedule = DAILY.parse().unwrap_or_default();
                editor::create_like(
                    &Job { name: format!("partitions-{name}"), schedule, ..Job::default() },
                    step,
                    effects,
                );
            }
            _ => {
                let mut step =
                    self.step(&[("column", overview.column.as_str().into()), ("whole_partitions", true.into())]);
                let format = overview.column_format.and_then(|format| toml::Value::try_from(format).ok());
                step.extend(format.map(|format| ("column_format".to_owned(), format)));
                editor::create(Some((format!("archive-{name}"), step)), effects);
            }
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let inside =
            self.list.panel(canvas, area, &format!("Partitions of {} on {}", self.table, self.connection), true);
        let lines = canvas
            .lay_out(&self.overview.iter().flat_map(Self::notes).collect::<Vec<_>>(), inside.width.saturating_sub(2));
        let rows = below(inside, lines.len() as u16 + 1);
        canvas.lines(inset(inside), lines);
        let largest = self.list.items().iter().map(|entry| entry.partition.bytes).max().unwrap_or(0).max(1) as f64;
        let meter_width = Column::widths(&COLUMNS, rows.width)[5];
        self.list.draw(
            canvas,
            rows,
            (true, "It has no partitions."),
            &COLUMNS,
            |Entry { partition: own, state, due_at }| {
                let [from, to, due_at] = [own.from, own.to, *due_at].map(|time| time.map_or("-".to_owned(), shown));
                let (sign, tone) = sign(*state);
                [
                    cell(theme, Tone::Text, &own.name),
                    cell(theme, Tone::Muted, from),
                    cell(theme, Tone::Text, to),
                    cell(theme, tone, format!("{sign} {state}")),
                    cell(theme, Tone::Text, bytes(own.bytes)),
                    meter(theme, own.bytes as f64 / largest, meter_width, tone).into(),
                    cell(theme, Tone::Text, count(own.rows)),
                    cell(theme, Tone::Muted, due_at),
                ]
            },
        );
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if self.read_at.is_some_and(|at| at.elapsed() < std::time::Duration::from_secs(5)) {
            return;
        }
        self.read_at = Some(std::time::Instant::now());
        let (connection, table) = (self.connection.clone(), self.table.clone());
        let is_demo = effects.is_demo;
        let look_up = async move |store: &Store| match is_demo {
            true => ops::demo::sample_partitions(store, &connection, &table).await,
            false => ops::partitions::overview(store, &connection, &table).await,
        };
        effects.ask(look_up, |this: &mut Self, found, effects| match found {
            Ok(overview) => {
                this.list.set(overview.partitions.clone());
                let present = overview.partitions.iter().rfind(|entry| matches!(entry.state, State::Due | State::Live));
                present.filter(|_| this.overview.is_none()).inspect(|entry| this.list.select(&entry.partition.name));
                this.overview = Some(overview);
            }
            Err(error) if this.overview.is_none() => {
                effects.close();
                effects.report(&error);
            }
            Err(error) => effects.toast(Tone::Warn, format!("{error:#}")),
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
