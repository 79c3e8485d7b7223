//! One job: what it does, its duration and rows over time, and its runs.

use std::time::Duration;

use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use crate::console::widgets::{Bar, Bars, Browse, Canvas, List, Note, draw_runs, inset, phrases};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Moment, Run, count, duration};
use crate::ops::volumes::{self, StepBacklog};
use crate::store::{RunQuery, StoredJob};

const LISTED: u32 = 200;

fn facts(StoredJob { job, next_at, usual_ms, .. }: &StoredJob, backlogs: &[StepBacklog], now: Moment) -> Vec<Note> {
    let zone = job.zone.as_ref().map(|zone| format!(", in {zone}")).unwrap_or_default();
    let window = job.window.map(|window| format!(", within {window}")).unwrap_or_default();
    let mut notes = Vec::from_iter(job.description.iter().map(|text| Note::fact("about", text)));
    notes.push(Note::fact("runs", format!("{}{window}{zone}", job.describe_timing())));
    notes.extend((!job.enabled).then(|| Note::fact("next", "never: it is disabled").toned(Tone::Warn)));
    notes.extend(next_at.map(|time| Note::fact("next", format!("{}, {}", time.local(), phrases::until(time, now)))));
    notes.extend(
        usual_ms.map(|usual| Note::fact("takes", format!("usually {}", duration(Duration::from_millis(usual))))),
    );
    let note = |step: &StepBacklog| Note::fact("backlog", format!("{}: {}", step.table, step.backlog));
    notes.extend(backlogs.iter().map(|step| note(step).toned(Tone::Warn)));
    notes.extend(
        (1..).zip(&job.steps).map(|(number, step)| Note::fact(format!("step {number}"), step.spec().description())),
    );
    notes.extend((!job.run_on.is_empty()).then(|| Note::fact("run on", job.run_on.join(", "))));
    notes.extend((!job.tags.is_empty()).then(|| Note::fact("tags", job.tags.join(", "))));
    notes
}

pub struct JobPage {
    name: String,
    job: Option<StoredJob>,
    backlogs: Vec<StepBacklog>,
    runs: List<Run>,
}

impl JobPage {
    pub fn new(name: String) -> Self {
        Self {
            name,
            job: None,
            backlogs: Vec::new(),
            runs: List::new(|run| run.id.to_string(), |run| run.status.to_string()),
        }
    }

    /// A bar for each of the latest runs that worked and ended.
    fn chart(
        &self,
        canvas: &mut Canvas,
        area: Rect,
        title: &str,
        value: fn(&Run) -> Option<u64>,
        text: fn(u64) -> String,
    ) {
        let inside = canvas.panel(area, title, false);
        let ended = self.runs.items().iter().filter(|run| run.ended_at.is_some() && run.started_at.is_some());
        let mut runs: Vec<(&Run, u64)> =
            ended.filter_map(|run| Some((run, value(run)?))).take(inside.width.into()).collect();
        runs.reverse();
        let Some(highest) = runs.iter().map(|(_, value)| *value).max() else {
            return canvas.hint(inside, "Nothing to chart yet.");
        };
        let every = (runs.len() * 12).div_ceil(inside.width.max(1).into());
        let bar = |(ordinal, (run, value)): (usize, &(&Run, u64))| Bar {
            value: *value,
            failed: run.status.is_failure(),
            label: (ordinal % every == 0).then(|| phrases::roughly_when(run.time(), canvas.now)),
        };
        let bars: Vec<Bar> = runs.iter().enumerate().map(bar).collect();
        let selected =
            runs.iter().position(|(run, _)| self.runs.selected().is_some_and(|selected| selected.id == run.id));
        Bars { bars: &bars, tone: Tone::Accent, selected }.draw(canvas, inside);
        canvas.remark(area, title, Tone::Muted, &format!("max {}", text(highest)));
    }
}

impl View for JobPage {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let mut actions = if self.runs.selected().is_some() { vec![Open, OpenLog] } else { Vec::new() };
        actions.extend(self.runs.items().iter().any(|run| run.status.is_live()).then_some(Kill));
        if self.job.is_some() {
            actions.extend([
                Trigger,
                EditJob,
                DryRun,
                ToggleEnabled,
                CloneJob,
                RenameJob,
                DeleteJob,
                ShowDefinition,
                Restore,
                ApproveJob,
                AdoptArchive,
            ]);
        }
        actions.push(JobRuns);
        actions
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.runs.selected()) {
            (Action::Open | Action::OpenLog, Some(run)) => commands::runs::act(action, run, effects),
            (Action::RenameJob, _) => {
                let this = effects.address::<Self>();
                commands::job_edits::rename(self.name.clone(), effects, move |new, effects| {
                    effects.tell(this, |this, _| this.name = new)
                });
            }
            _ => commands::jobs::act(action, vec![self.name.clone()], effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let notes = match &self.job {
            Some(job) => facts(job, &self.backlogs, canvas.now),
            None if self.runs.loaded => {
                vec![Note::new(Tone::Warn, "There is no such job any more. Its runs are kept.")]
            }
            None => Vec::new(),
        };
        let lines = canvas.lay_out(&notes, area.width - 4);
        let facts_height = (lines.len().min(100) as u16 + 2).min(area.height / 2 - 1);
        let [about, charts, runs] =
            Layout::vertical([Length(facts_height), Length(area.height / 4 + 1), Fill(1)]).areas(area);
        let inside = inset(canvas.panel(about, &format!("Job {}", self.name), false));
        canvas.lines(inside, lines);

        let has_rows = self.runs.items().iter().any(|run| run.rows_moved.is_some());
        let [took, rows] = Layout::horizontal([Fill(1), if has_rows { Fill(1) } else { Length(0) }]).areas(charts);
        let milliseconds = |run: &Run| Some(run.worked(run.ended_at?)?.as_millis() as u64);
        self.chart(canvas, took, "Duration", milliseconds, |most| duration(Duration::from_millis(most)));
        if has_rows {
            self.chart(canvas, rows, "Rows", |run| run.rows_moved, count);
        }
        draw_runs(canvas, runs, &mut self.runs, "Runs", (true, "It has not run yet. t triggers it."));
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let name = self.name.clone();
        let query = RunQuery { job: Some(name.clone()), limit: LISTED, ..RunQuery::default() };
        effects.load(
            async move |store| {
                let job = store.job(&name).await?;
                let backlogs = match &job {
                    Some(stored) => volumes::backlogs(store, &stored.job).await?,
                    None => Vec::new(),
                };
                Ok((job, backlogs, store.runs(&query).await?))
            },
            |this: &mut Self, (job, backlogs, runs)| {
                this.job = job;
                this.backlogs = backlogs;
                this.runs.set(runs);
            },
        );
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.runs)
    }
}
