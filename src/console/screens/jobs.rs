//! Every job, with its schedule and its latest results.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use ratatui::layout::Rect;

use crate::console::pages::JobPage;
use crate::console::widgets::{Browse, Canvas, Column, List, cell, column, or_dash, phrases};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Status, counted, duration};
use crate::store::{JobSummary, Store};

const COLUMNS: [Column; 8] = [
    column("NAME", 14).growing(8).up_to(44),
    column("SCHEDULE", 12).growing(1).up_to(24),
    column("NEXT", 12),
    column("LAST RESULTS", 12).growing(1).up_to(20),
    column("USUAL", 6).right().when_wider_than(90),
    column("", 9),
    column("STEPS", 16).growing(3).when_wider_than(110),
    column("TAGS", 10).growing(1).when_wider_than(140),
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Order {
    Name,
    NextTime,
    Failures,
    Duration,
}

impl Order {
    fn label(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::NextTime => "next time",
            Self::Failures => "failures",
            Self::Duration => "duration",
        }
    }

    fn following(self) -> Self {
        match self {
            Self::Name => Self::NextTime,
            Self::NextTime => Self::Failures,
            Self::Failures => Self::Duration,
            Self::Duration => Self::Name,
        }
    }
}

struct Listed {
    job: JobSummary,
    live: Option<Status>,
}

async fn load(store: &Store, order: Order) -> Result<Vec<Listed>> {
    let slots = store.slots().await?.into_iter().rev();
    let live: HashMap<String, Status> = slots.filter_map(|slot| Some((slot.job?, slot.status))).collect();
    let mut jobs = store.job_summaries().await?;
    match order {
        Order::NextTime => jobs.sort_by_key(|job| (job.next_at.is_none(), job.next_at)),
        Order::Failures => jobs.sort_by_cached_key(|job| {
            let failures = job.recent.iter().filter(|status| status.is_failure()).count();
            Reverse((job.recent.last().is_some_and(|status| status.is_failure()), failures))
        }),
        Order::Duration => jobs.sort_by_key(|job| Reverse(job.usual_ms)),
        Order::Name => {}
    }
    Ok(jobs.into_iter().map(|job| Listed { live: live.get(&job.name).copied(), job }).collect())
}

fn words(Listed { job, live }: &Listed) -> String {
    let state = if job.enabled { "enabled" } else { "disabled" };
    let [live, last] = [live.as_ref(), job.recent.last()].map(|status| status.map_or("", |status| status.name()));
    [&job.name, &job.schedule, &job.summary, &job.tags.join(" "), state, live, last].join(" ")
}

pub struct Jobs {
    list: List<Listed>,
    marked: BTreeSet<String>,
    order: Order,
}

impl Jobs {
    pub fn new() -> Self {
        Self { list: List::new(|listed| listed.job.name.clone(), words), marked: BTreeSet::new(), order: Order::Name }
    }

    /// The marks that count: those on jobs that the filter shows.
    fn marked_and_shown(&self) -> BTreeSet<String> {
        if self.marked.is_empty() {
            return BTreeSet::new();
        }
        self.list.shown().filter_map(|listed| self.marked.get(&listed.job.name).cloned()).collect()
    }
}

impl View for Jobs {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        match (self.list.selected(), self.marked_and_shown().is_empty()) {
            (None, true) if self.list.items().is_empty() => vec![NewJob, ImportCrontab],
            (None, true) => vec![Filter, NewJob],
            (_, false) => {
                vec![
                    EditJobs,
                    Trigger,
                    ToggleEnabled,
                    Kill,
                    DeleteJob,
                    DryRun,
                    Mark,
                    MarkAll,
                    Filter,
                    Sort,
                    ShowDefinition,
                ]
            }
            (Some(listed), true) => {
                let first = if listed.live.is_some() { Kill } else { Trigger };
                let rest = [NewJob, EditJob, Filter, OpenLog, DryRun, ToggleEnabled, CloneJob, DeleteJob, Mark, Sort];
                let rare = [
                    RenameJob,
                    JobRuns,
                    MarkAll,
                    ShowDefinition,
                    Restore,
                    ApproveJob,
                    if first == Kill { Trigger } else { Kill },
                ];
                [&[Open, first][..], &rest, &rare].concat()
            }
        }
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let selected = self.list.selected().map(|listed| listed.job.name.clone());
        let marked = self.marked_and_shown();
        match (action, selected) {
            (Action::Sort, _) => {
                self.order = self.order.following();
                self.list.act(Action::First);
                self.refresh(effects);
            }
            (Action::MarkAll, _) if self.list.shown().all(|listed| self.marked.contains(&listed.job.name)) => {
                self.marked.clear()
            }
            (Action::MarkAll, _) => self.marked.extend(self.list.shown().map(|listed| listed.job.name.clone())),
            (Action::Mark, Some(name)) => {
                if !self.marked.remove(&name) {
                    self.marked.insert(name);
                }
                self.list.act(Action::Down);
            }
            (Action::Open, Some(name)) => effects.open(JobPage::new(name)),
            (Action::RenameJob, Some(name)) => commands::job_edits::rename(name, effects, |_, _| {}),
            (_, Some(name)) if marked.is_empty() => commands::jobs::act(action, vec![name], effects),
            (_, Some(_)) => commands::jobs::act(action, marked.into_iter().collect(), effects),
            (_, None) => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let theme = canvas.theme;
        let now = canvas.now;
        let marked = self.marked_and_shown();
        let inside = self.list.panel(canvas, area, "Jobs", true);
        let (tone, remark) = match (marked.len(), self.marked.len() - marked.len()) {
            (0, 0) => {
                (Tone::Muted, format!("{} by {}", counted(self.list.items().len() as u64, "job"), self.order.label()))
            }
            (marks, 0) => (Tone::Warn, format!("{marks} marked; Esc unmarks")),
            (marks, hidden) => (Tone::Warn, format!("{marks} marked; {hidden} hidden and not changed")),
        };
        canvas.remark(area, "Jobs", tone, &remark);
        let strip_width = Column::widths(&COLUMNS, inside.width)[3];
        let when_empty = "No jobs yet. n creates one, and I imports a crontab.";
        self.list.draw(canvas, inside, (true, when_empty), &COLUMNS, |Listed { job, live }| {
            let tone = if job.enabled { Tone::Text } else { Tone::Muted };
            [
                match marked.contains(&job.name) {
                    true => cell(theme, Tone::Warn, format!("• {}", job.name)),
                    false => cell(theme, tone, &job.name),
                },
                cell(theme, tone, &job.schedule),
                match job.enabled {
                    true => or_dash(theme, job.next_at.map(|time| phrases::when(time, now))),
                    false => cell(theme, Tone::Warn, "disabled"),
                },
                phrases::strip(theme, &job.recent, strip_width),
                or_dash(theme, job.usual_ms.map(|usual| duration(std::time::Duration::from_millis(usual)))),
                live.map(|status| phrases::status(theme, status)).unwrap_or_default(),
                cell(theme, Tone::Muted, &job.summary),
                cell(theme, Tone::Muted, job.tags.join(", ")),
            ]
        });
    }

    fn refresh(&mut self, effects: &mut Effects) {
        // A reload of thousands would get in the way of the next letter.
        if self.list.loaded && self.list.is_typing() {
            return;
        }
        let order = self.order;
        let loading = async move |store: &Store| load(store, order).await;
        effects.load(loading, move |this: &mut Self, jobs| {
            if order != this.order {
                return;
            }
            if !this.marked.is_empty() {
                let kept = jobs.iter().filter_map(|listed| this.marked.take(&listed.job.name));
                this.marked = kept.collect();
            }
            this.list.set(jobs);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.list)
    }

    fn back(&mut self, _: &mut Effects) {
        self.marked.clear();
    }
}
