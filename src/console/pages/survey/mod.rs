//! A connection's tables, with what archiving each would take. Ticked ones become jobs.

mod drawing;
mod measuring;

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use ratatui::layout::Rect;
use toml::Table;

use super::partitions::PartitionsPage;
use crate::console::commands::survey::Ticked;
use crate::console::dialogs::{Item, Picker, Question};
use crate::console::form::{Field, FormDialog, table_notes};
use crate::console::widgets::{Browse, Canvas, List, Note};
use crate::console::{Action, Address, Effects, Tone, View, commands, editor};
use crate::model::{Age, not_valid};
use crate::ops::catalog::{self, CatalogEntry};
use crate::ops::survey::{AgeColumn, Surveyed, Surveyor, USUAL_AGE};
use crate::store::Store;
use measuring::Measuring;

#[derive(Clone, Copy)]
enum Order {
    Size,
    Growth,
    OldSize,
}

impl Order {
    fn label(self) -> &'static str {
        ["size", "growth", "old size"][self as usize]
    }

    fn following(self) -> Self {
        [Self::Growth, Self::OldSize, Self::Size][self as usize]
    }

    fn figure(self, table: &Surveyed) -> Option<u64> {
        match self {
            Self::Size => Some(table.entry.facts.bytes),
            Self::Growth => table.measure.as_ref()?.growth_bytes_per_month,
            Self::OldSize => table.measure.as_ref()?.old_bytes,
        }
    }
}

pub struct SurveyPage {
    connection: String,
    age: Age,
    /// The largest first.
    tables: Vec<Rc<Surveyed>>,
    list: List<Rc<Surveyed>>,
    measuring: Measuring,
    ticked: HashSet<String>,
    /// By table, in place of the best.
    chosen_columns: HashMap<String, String>,
    order: Order,
    only_uncovered: bool,
    all_databases: bool,
    /// The catalog is read once, and again after the editor, since reading it costs production.
    is_stale: bool,
}

impl SurveyPage {
    pub fn new(connection: String) -> Self {
        let words = |own: &Rc<Surveyed>| format!("{}.{}", own.entry.facts.database, own.entry.facts.table);
        Self {
            connection,
            age: USUAL_AGE,
            tables: Vec::new(),
            list: List::new(|own| own.entry.name.clone(), words),
            measuring: Measuring::default(),
            ticked: HashSet::new(),
            chosen_columns: HashMap::new(),
            order: Order::Size,
            only_uncovered: false,
            all_databases: false,
            is_stale: true,
        }
    }

    fn show(&mut self) {
        let mut shown =
            Vec::from_iter(self.tables.iter().filter(|own| !(self.only_uncovered && own.entry.has_job)).cloned());
        shown.sort_by_key(|own| Reverse(self.order.figure(own)));
        self.list.set(shown);
    }

    fn with_column(&self, entry: &CatalogEntry) -> Ticked {
        (entry.clone(), self.chosen_columns.get(&entry.name).cloned())
    }

    /// Forgets the measures of the tables that are `outdated`, and takes all that are missing.
    fn measure(&mut self, outdated: impl Fn(&Surveyed) -> bool, effects: &mut Effects) {
        self.tables.iter_mut().filter(|own| outdated(own)).for_each(|own| Rc::make_mut(own).measure = None);
        let missing = self.tables.iter().filter(|own| own.measure.is_none());
        self.measuring = Measuring::of(missing.map(|own| self.with_column(&own.entry)));
        self.show();
        effects.ask(self.measuring.work(self.connection.clone(), self.age), |this: &mut Self, ended, effects| {
            this.collect();
            ended.err().inspect(|error| effects.report(error));
        });
    }

    fn collect(&mut self) {
        let measured = self.measuring.collect(&self.list.in_view().map(|own| own.entry.name.as_str()).collect());
        if !measured.is_empty() {
            let mut measured: HashMap<String, Surveyed> =
                measured.into_iter().map(|own| (own.entry.name.clone(), own)).collect();
            for table in &mut self.tables {
                measured.remove(&table.entry.name).into_iter().for_each(|own| *table = Rc::new(own));
            }
            self.show();
        }
    }

    fn take_catalog(&mut self, entries: Vec<CatalogEntry>, effects: &mut Effects) {
        let known: HashMap<String, Rc<Surveyed>> =
            self.tables.drain(..).map(|own| (own.entry.name.clone(), own)).collect();
        let table = |entry: CatalogEntry| {
            let (children, measure) =
                known.get(&entry.name).map(|own| (own.children.clone(), own.measure.clone())).unwrap_or_default();
            Rc::new(Surveyed { entry, children, measure })
        };
        self.tables = entries.into_iter().map(table).collect();
        self.ticked = self
            .tables
            .iter()
            .filter(|own| !own.entry.has_job)
            .filter_map(|own| self.ticked.take(&own.entry.name))
            .collect();
        self.measure(|_| false, effects);
    }

    /// The ticks that count: those on tables that the filter shows. The largest first.
    fn ticked_and_shown(&self) -> Vec<&Surveyed> {
        let mut ticked =
            Vec::from_iter(self.list.shown().filter(|own| self.ticked.contains(&own.entry.name)).map(|own| &**own));
        ticked.sort_by_key(|own| Reverse(own.entry.facts.bytes));
        ticked
    }

    /// Says why, where it cannot.
    fn can_get_job(table: &Surveyed, effects: &mut Effects) -> bool {
        let name = &table.entry.name;
        match (table.entry.jobs.first(), table.obstacles().first()) {
            (Some(job), _) => effects.toast(Tone::Warn, format!("{name} has the job {job}; n adds another")),
            (_, Some(obstacle)) => effects.toast(Tone::Warn, format!("{name}: {obstacle}")),
            (None, None) => return true,
        }
        false
    }

    fn tick_ready(&mut self) {
        let ready = Vec::from_iter(self.list.shown().filter(|own| own.is_ready()).map(|own| own.entry.name.clone()));
        if ready.iter().all(|name| self.ticked.contains(name)) {
            self.ticked.clear()
        } else {
            self.ticked.extend(ready)
        }
    }

    fn choose_age(&self, this: Address<Self>, effects: &mut Effects) {
        let field = Field::new("older_than", "Such as 90d, 6mo or 2y").filled(Some(&self.age.to_string().into()));
        effects.open(FormDialog::new("Count the old rows", vec![field], move |values, submission| {
            submission.carry_out(async move |_| {
                let text = values.get("older_than").and_then(toml::Value::as_str).unwrap_or_default();
                let age: Age = text.parse().map_err(not_valid("older_than"))?;
                Ok(move |effects: &mut Effects| {
                    effects.tell(this, move |this, effects| {
                        this.age = age;
                        this.measure(|_| true, effects);
                    })
                })
            });
        }));
    }

    fn choose_column(this: Address<Self>, table: &Surveyed, effects: &mut Effects) {
        let name = table.entry.name.clone();
        let columns = table.measure.iter().flat_map(|own| &own.columns);
        let items = columns.map(|own| Item { label: own.name.clone(), detail: own.describe(), value: own.clone() });
        effects.open(Picker::new(
            format!("The age column of {name}"),
            items.collect(),
            move |column: AgeColumn, effects| {
                let objection = column.flaw.map(|flaw| {
                    format!("{} {flaw}, so a job may never move a row, or move the wrong ones.", column.name)
                });
                let choose = move |effects: &mut Effects| {
                    effects.tell(this, move |this, effects| {
                        this.chosen_columns.insert(name.clone(), column.name);
                        this.measure(|own| own.entry.name == name, effects);
                    })
                };
                match objection {
                    Some(text) => effects.open(
                        Question::new("Go by that column?", vec![Note::new(Tone::Bad, text)])
                            .on_yes("use it anyway", choose),
                    ),
                    None => choose(effects),
                }
            },
        ));
    }

    fn describe(&self, name: String, effects: &mut Effects) {
        let connection = self.connection.clone();
        effects.open(Question::new(&name, Vec::new()).loading(async move |store| {
            let table = catalog::describe(store, &connection, &name).await?;
            let columns = table.columns.iter().map(|column| Note::fact(&column.name, &column.declared));
            Ok(table_notes(&table).into_iter().chain([Note::plain("")]).chain(columns).collect())
        }));
    }

    fn act_on(&mut self, action: Action, table: &Surveyed, effects: &mut Effects) {
        let name = table.entry.name.clone();
        let step = Table::from_iter(
            [("source", &self.connection), ("table", &name)].map(|(key, text)| (key.to_owned(), text.as_str().into())),
        );
        match action {
            Action::TickTable => {
                if !self.ticked.remove(&name) && Self::can_get_job(table, effects) {
                    self.ticked.insert(name);
                }
                self.list.act(Action::Down);
            }
            Action::MakeJobs => {
                let mut ticked = self.ticked_and_shown();
                ticked.extend((ticked.is_empty() && Self::can_get_job(table, effects)).then_some(table));
                if !ticked.is_empty() {
                    let ticked = ticked.into_iter().map(|own| self.with_column(&own.entry)).collect();
                    commands::survey::make_jobs(self.connection.clone(), ticked, self.age, effects);
                }
            }
            Action::ChooseColumn if table.entry.has_job => effects.toast(
                Tone::Warn,
                format!("its job has its own column; e on {} in Jobs changes that", table.entry.jobs[0]),
            ),
            Action::ChooseColumn if table.measure.as_ref().is_none_or(|own| own.columns.is_empty()) => {
                effects.toast(Tone::Warn, format!("no column of {name} is known to hold times"))
            }
            Action::ChooseColumn => Self::choose_column(effects.address(), table, effects),
            Action::ArchiveTable => {
                self.is_stale = true;
                editor::create(Some((String::new(), step)), effects);
            }
            Action::Partitions => effects.open(PartitionsPage::new(self.connection.clone(), name)),
            Action::Restore => commands::restore::by_filter(&step, effects),
            _ => self.describe(name, effects),
        }
    }
}

impl View for SurveyPage {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match self.list.selected() {
            Some(_) => vec![
                TickTable,
                MakeJobs,
                TickReady,
                Filter,
                ChooseAge,
                ChooseColumn,
                Sort,
                Partitions,
                Describe,
                ArchiveTable,
                Uncovered,
                AllDatabases,
                Restore,
            ],
            None => vec![Uncovered, AllDatabases, Filter],
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.list.selected().cloned()) {
            (Action::Uncovered, _) => self.only_uncovered = !self.only_uncovered,
            (Action::Sort, _) => {
                self.order = self.order.following();
                self.list.act(Action::First);
            }
            (Action::AllDatabases, _) => (self.all_databases, self.is_stale) = (!self.all_databases, true),
            (Action::TickReady, _) => self.tick_ready(),
            (Action::ChooseAge, _) => self.choose_age(effects.address(), effects),
            (_, Some(table)) => return self.act_on(action, &table, effects),
            (_, None) => {}
        }
        self.show();
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        self.draw_survey(canvas, area);
    }

    fn refresh(&mut self, effects: &mut Effects) {
        self.collect();
        if !std::mem::take(&mut self.is_stale) {
            return;
        }
        let (connection, all) = (self.connection.clone(), self.all_databases);
        let tables =
            async move |store: &Store| Surveyor::open(store, &connection, USUAL_AGE).await?.tables(store, all).await;
        let loading = effects.caller.1.clone();
        effects.ask(tables, move |this: &mut Self, tables, effects| {
            drop(loading);
            match tables {
                Ok(tables) => this.take_catalog(tables, effects),
                Err(error) => {
                    effects.close();
                    effects.report(&error);
                }
            }
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }
}
