//! The history of runs, by job, status and date.

use clap::ValueEnum;
use ratatui::layout::Rect;

use crate::console::dialogs::{Item, Picker};
use crate::console::form::narrowing;
use crate::console::widgets::{Browse, Canvas, List, draw_runs, local};
use crate::console::{Action, Address, Effects, Tone, View, commands};
use crate::model::{Moment, Run, Status, count};
use crate::store::{RunQuery, Store};

/// This many more are read when the cursor nears the end.
const PAGE: u32 = 200;

pub struct Runs {
    list: List<Run>,
    query: RunQuery,
    /// What Esc goes back to.
    first_query: RunQuery,
}

impl Runs {
    pub fn new(query: RunQuery) -> Self {
        let words = |run: &Run| {
            format!("{} {} {} {}", run.id, run.title_with_host(), run.status, run.reason.as_deref().unwrap_or(""))
        };
        let query = RunQuery { limit: PAGE, ..query };
        Self { list: List::new(|run| run.id.to_string(), words), first_query: query.clone(), query }
    }

    fn is_narrowed(&self) -> bool {
        RunQuery { limit: PAGE, ..self.query.clone() } != self.first_query
    }

    fn narrow(this: Address<Self>, change: impl FnOnce(&mut RunQuery) + Send + 'static, effects: &mut Effects) {
        effects.tell(this, |this, effects| {
            change(&mut this.query);
            this.query.limit = PAGE;
            this.list.act(Action::First);
            this.refresh(effects);
        });
    }

    fn title(&self) -> String {
        let RunQuery { job, statuses, since, until, ended, .. } = &self.query;
        let time = |moment: Moment| local(moment, "%b %d %H:%M");
        let parts = [
            job.as_ref().map(|job| format!("of {job}")),
            (!statuses.is_empty()).then(|| statuses.iter().map(|status| status.name()).collect::<Vec<_>>().join("/")),
            since.map(|since| format!("from {}", time(since))),
            until.map(|until| format!("before {}", time(until))),
            ended.map(|(from, until)| format!("that ended {} to {}", time(from), time(until))),
        ];
        ["Runs".to_owned()].into_iter().chain(parts.into_iter().flatten()).collect::<Vec<_>>().join(" ")
    }

    fn choose_status(this: Address<Self>, effects: &mut Effects) {
        let item = |label: &str, wanted: &dyn Fn(Status) -> bool| {
            let value: Vec<Status> =
                Status::value_variants().iter().copied().filter(|status| wanted(*status)).collect();
            let names: Vec<&str> = value.iter().map(|status| status.name()).filter(|name| *name != label).collect();
            Item { label: label.to_owned(), detail: names.join(", "), value }
        };
        let mut items =
            vec![item("any", &|_| false), item("failures", &Status::is_failure), item("live", &Status::is_live)];
        items.extend(Status::value_variants().iter().map(|one| item(one.name(), &|status| status == *one)));
        effects.open(Picker::new("Show the runs that are", items, move |statuses, effects| {
            Self::narrow(this, |query| query.statuses = statuses, effects);
        }));
    }
}

impl View for Runs {
    fn actions(&self) -> Vec<Action> {
        let mut actions = self.list.selected().map(commands::runs::actions).unwrap_or_default();
        let at = actions.len().min(3);
        actions.splice(at..at, [Action::ByJob, Action::ByStatus, Action::ByDate, Action::Filter]);
        actions
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let this = effects.address();
        match (action, self.list.selected()) {
            (Action::ByJob, _) => narrowing::choose_job("Show the runs of", effects, move |job, effects| {
                Self::narrow(this, |query| query.job = job, effects)
            }),
            (Action::ByStatus, _) => Self::choose_status(effects.address(), effects),
            (Action::ByDate, _) => narrowing::choose_times("Show the runs between", effects, move |times, effects| {
                Self::narrow(this, move |query| (query.since, query.until) = times, effects)
            }),
            (_, Some(run)) => commands::runs::act(action, run, effects),
            (_, None) => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let title = self.title();
        let when_empty = match title.as_str() {
            "Runs" => "No runs yet. 2 lists the jobs, and t there triggers one.",
            _ => "No run matches. Esc goes back.",
        };
        draw_runs(canvas, area, &mut self.list, &title, (true, when_empty));
        if self.list.items().len() >= self.query.limit as usize {
            canvas.remark(area, &title, Tone::Muted, &format!("the latest {}", count(self.list.items().len() as u64)));
        }
    }

    fn refresh(&mut self, effects: &mut Effects) {
        if self.list.is_near_end() && self.list.items().len() >= self.query.limit as usize {
            self.query.limit += PAGE;
        }
        let (query, asked) = (self.query.clone(), self.query.clone());
        let load = async move |store: &Store| store.runs(&query).await;
        effects.load(load, move |this: &mut Self, runs| {
            if this.query == asked {
                this.list.set(runs);
            }
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }

    fn back(&mut self, effects: &mut Effects) {
        if !self.is_narrowed() {
            return effects.close();
        }
        self.query = self.first_query.clone();
        self.refresh(effects);
    }
}
