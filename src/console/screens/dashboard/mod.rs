//! How things stand: what needs a person, results, what is running, the load, failures and what fires next.

mod attention;
mod charts;
mod lists;
mod totals;
mod welcome;

use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::runs::Runs;
use crate::console::pages::JobPage;
use crate::console::widgets::{Browse, Canvas, List, draw_runs};
use crate::console::{Action, Command, Effects, Page, Throttle, View, commands};
use crate::model::{Moment, Run, Stats, Status};
use crate::ops;
use crate::ops::attention::{Cause, Concern};
use crate::ops::forecast::Forecast;
use crate::store::{JobSummary, RunQuery, Store};

const STATS_EVERY: Duration = Duration::from_secs(2);
const FORECAST_EVERY: Duration = Duration::from_secs(60);
const LISTED: u32 = 50;
/// The lines that the live runs must leave over for the ended ones to show.
const ENDED_NEEDS: u16 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Panel {
    Attention,
    Running,
    Ended,
    Failures,
    Next,
    Days,
    Hours,
    Minutes,
    Coming,
}

const PANELS: [Panel; 9] = [
    Panel::Attention,
    Panel::Running,
    Panel::Ended,
    Panel::Failures,
    Panel::Next,
    Panel::Days,
    Panel::Hours,
    Panel::Minutes,
    Panel::Coming,
];

struct Latest {
    concerns: Vec<Concern>,
    running: Vec<Run>,
    ended: Vec<Run>,
    failures: Vec<Run>,
    next: Vec<JobSummary>,
    jobs: u64,
    /// How many connections a home with neither jobs nor runs has.
    new_home: Option<usize>,
}

async fn latest(store: &Store, now: Moment) -> Result<Latest> {
    let statuses = Status::value_variants().iter().copied().filter(|status| status.is_failure()).collect();
    let (mut running, jobs) = (store.live_runs().await?, store.job_count().await?);
    running.sort_by_key(|run| run.status == Status::Queued);
    let mut ended = store.runs(&RunQuery { limit: LISTED + running.len() as u32, ..RunQuery::default() }).await?;
    let is_new = jobs == 0 && ended.is_empty();
    ended.retain(|run| !run.status.is_live());
    let mut failures = store.runs(&RunQuery { statuses, limit: LISTED, ..RunQuery::default() }).await?;
    // Runs are numbered as they begin, and these lists are about how they ended.
    for runs in [&mut ended, &mut failures] {
        runs.sort_by_key(|run| std::cmp::Reverse(run.ended_at));
    }
    let health = ops::scheduling::health(store).await?;
    Ok(Latest {
        concerns: [ops::attention::of_health(&health, now), ops::attention::of_live_runs(&running, now)].concat(),
        running,
        ended,
        failures,
        next: store.upcoming_jobs(LISTED).await?,
        jobs,
        new_home: if is_new { Some(store.connections().await?.len()) } else { None },
    })
}

pub struct Dashboard {
    focus: Panel,
    concerns: List<Concern>,
    live_concerns: Vec<Concern>,
    /// These take longer, and are read less often.
    job_concerns: Option<Vec<Concern>>,
    /// The selected bar of the focused chart.
    bar: usize,
    running: List<Run>,
    ended: List<Run>,
    shows_ended: bool,
    failures: List<Run>,
    next: List<JobSummary>,
    stats: Stats,
    forecast: Forecast,
    jobs: u64,
    new_home: Option<usize>,
    stats_load: Throttle,
    forecast_load: Throttle,
}

impl Dashboard {
    pub fn new() -> Self {
        let runs = || List::new(|run: &Run| run.id.to_string(), |run| run.title.clone());
        Self {
            focus: Panel::Running,
            concerns: List::new(|own| format!("{:?} {:?}", own.kind, own.cause), |_| String::new()),
            live_concerns: Vec::new(),
            job_concerns: None,
            bar: 0,
            running: runs(),
            ended: runs(),
            shows_ended: false,
            failures: runs(),
            next: List::new(|job| job.name.clone(), |job| job.name.clone()),
            stats: Stats::default(),
            forecast: Forecast::default(),
            jobs: 0,
            new_home: None,
            stats_load: Throttle::default(),
            forecast_load: Throttle::default(),
        }
    }

    fn selected_run(&self) -> Option<&Run> {
        match self.focus {
            Panel::Attention => {
                let cause = &self.concerns.selected()?.cause;
                self.running.items().iter().chain(self.failures.items()).find(|run| *cause == Cause::Run(run.id))
            }
            Panel::Running => self.running.selected(),
            Panel::Ended => self.ended.selected(),
            Panel::Failures => self.failures.selected(),
            _ => None,
        }
    }

    /// The start of each bar of the focused chart.
    fn bar_starts(&self) -> Vec<Moment> {
        let tallies = match self.focus {
            Panel::Days => &self.stats.days,
            Panel::Hours => &self.stats.hours,
            Panel::Minutes => &self.stats.minutes,
            Panel::Coming => return (0..24).map(|hour| self.forecast.hour(hour)).collect(),
            Panel::Attention | Panel::Running | Panel::Ended | Panel::Failures | Panel::Next => return Vec::new(),
        };
        tallies.iter().map(|tally| tally.start).collect()
    }

    fn selected_bar(&self, panel: Panel) -> Option<usize> {
        (self.focus == panel).then_some(self.bar)
    }

    fn turn(&mut self, by: usize) {
        self.focus = PANELS[(self.focus as usize + by) % PANELS.len()];
        if self.focus == Panel::Ended && !self.shows_ended
            || self.focus == Panel::Attention && self.concerns.items().is_empty()
        {
            return self.turn(by);
        }
        self.bar = if self.focus == Panel::Coming { 0 } else { self.bar_starts().len().saturating_sub(1) };
    }

    fn take(&mut self, latest: Latest) {
        if self.jobs != latest.jobs && self.running.loaded {
            self.forecast_load = Throttle::default();
        }
        self.live_concerns = latest.concerns;
        self.list_concerns();
        (self.jobs, self.new_home) = (latest.jobs, latest.new_home);
        self.running.set(latest.running);
        self.ended.set(latest.ended);
        self.failures.set(latest.failures);
        self.next.set(latest.next);
    }

    fn take_job_concerns(&mut self, concerns: Vec<Concern>) {
        // What is wrong at the start has the focus, whichever load ends first.
        if self.job_concerns.is_none() && !concerns.is_empty() && self.focus == Panel::Running {
            self.focus = Panel::Attention;
        }
        self.job_concerns = Some(concerns);
        self.list_concerns();
    }

    fn list_concerns(&mut self) {
        let mut concerns = Vec::from_iter(self.live_concerns.iter().chain(self.job_concerns.iter().flatten()).cloned());
        concerns.sort_by_key(|concern| concern.kind);
        // A key that is aimed at a run must not find another in its place.
        let is_same_run = |run: &Run| concerns.first().is_some_and(|first| first.cause == Cause::Run(run.id));
        let is_idle = self.focus == Panel::Running && self.running.selected().is_none_or(is_same_run);
        let may_move = is_idle && self.concerns.items().is_empty();
        match (concerns.is_empty(), self.focus) {
            (false, _) if may_move => self.focus = Panel::Attention,
            (true, Panel::Attention) => self.focus = Panel::Running,
            _ => {}
        }
        self.concerns.set(concerns);
    }

    /// It reads every job, so it lets the other panels fill first.
    fn load_forecast(&mut self, effects: &mut Effects) {
        if !self.stats.days.is_empty() && self.forecast_load.is_due(FORECAST_EVERY) {
            let now = effects.now;
            let forecast = async move |store: &Store| ops::forecast::forecast(store, now).await;
            effects.ask(forecast, |this: &mut Self, forecast, _| this.forecast = forecast.unwrap_or_default());
        }
    }

    fn go_to_cause(&self, effects: &mut Effects) {
        let screen = match self.concerns.selected().map(|concern| &concern.cause) {
            None => return,
            Some(Cause::Run(id)) => return effects.go_to(Page::Run(*id)),
            Some(Cause::Job(name)) => return effects.go_to(Page::Job(name.clone())),
            Some(Cause::Jobs) => Action::Jobs,
            Some(Cause::Hosts) => Action::Hosts,
            Some(Cause::Alerts) => Action::Alerts,
            Some(Cause::Scheduler) => Action::Doctor,
        };
        effects.command(Command::Perform(screen));
    }

    fn act_on_chart(&mut self, action: Action, effects: &mut Effects) {
        let starts = self.bar_starts();
        let movement = match action {
            Action::Left => Action::Up,
            Action::Right => Action::Down,
            other => other,
        };
        match (movement.moved(self.bar, starts.len(), 60), starts.get(self.bar)) {
            (Some(bar), _) => self.bar = bar,
            (None, Some(start)) if self.focus == Panel::Coming => {
                commands::jobs::choose_firing_in_hour(*start, effects)
            }
            (None, Some(start)) => {
                let end = starts.get(self.bar + 1).copied().unwrap_or(effects.now + Duration::from_secs(60));
                effects.open(Runs::new(RunQuery { ended: Some((*start, end)), ..RunQuery::default() }));
            }
            (None, None) => {}
        }
    }
}

impl View for Dashboard {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        let own = match (self.focus, self.selected_run()) {
            _ if self.new_home.is_some() => return vec![Begin, NewJob, ImportCrontab],
            (Panel::Attention, run) => {
                let on_run = run.into_iter().flat_map(commands::runs::actions).filter(|action| *action != Open);
                return [GoToCause, NextPanel, Previous].into_iter().chain(on_run).collect();
            }
            (_, Some(run)) => commands::runs::actions(run),
            (Panel::Next, _) if self.next.selected().is_some() => vec![Open, Trigger, EditJob, DryRun],
            (Panel::Running | Panel::Ended | Panel::Failures | Panel::Next, _) => vec![NewJob],
            _ => vec![Open, Left, Right, PageUp, PageDown, First, Last],
        };
        [vec![NextPanel, Previous], own].concat()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, self.focus, self.selected_run(), self.next.selected()) {
            (Action::Begin, ..) if self.new_home < Some(2) => commands::connections::edit(None, effects),
            (Action::Begin, ..) => commands::survey::choose_server(effects),
            (Action::GoToCause, ..) => self.go_to_cause(effects),
            (Action::NextPanel, ..) => self.turn(1),
            (Action::Previous, ..) => self.turn(PANELS.len() - 1),
            (_, _, Some(run), _) => commands::runs::act(action, run, effects),
            (Action::Open, Panel::Next, _, Some(job)) => effects.open(JobPage::new(job.name.clone())),
            (_, Panel::Next, _, Some(job)) => commands::jobs::act(action, vec![job.name.clone()], effects),
            _ => self.act_on_chart(action, effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        if let Some(connections) = self.new_home {
            return welcome::draw(canvas, area, connections);
        }
        let is_tall = area.height >= 40;
        let wanted = attention::height(canvas, &self.concerns, area.width, (area.height / 5).max(2));
        let [concerns, area] = Layout::vertical([Length(wanted), Fill(1)]).areas(area);
        if !concerns.is_empty() {
            attention::draw(canvas, concerns, &self.concerns, self.focus == Panel::Attention);
        }
        let spare = area.height.saturating_sub(22);
        let mut heights = match is_tall {
            true => [9, area.height / 3, area.height / 5],
            false => [5 + spare / 4, 5 + spare / 4, 5 + spare / 4],
        };
        // Short of room, the lowest lists wait behind the charts until Tab reaches them.
        if wanted > 0 && area.height < 20 {
            heights[if matches!(self.focus, Panel::Failures | Panel::Next) { 1 } else { 2 }] = 0;
        }
        let [totals, running, charts, lists] =
            Layout::vertical([Length(heights[0]), Fill(1), Length(heights[1]), Length(heights[2])]).areas(area);
        let [today, week] = Layout::horizontal([Fill(2), Fill(3)]).areas(totals);
        totals::today(canvas, today, &self.stats.today);
        totals::week(canvas, week, &self.stats, self.selected_bar(Panel::Days));
        let left_over = running.height.saturating_sub(self.running.items().len().clamp(5, 100) as u16 + 3);
        self.shows_ended = left_over >= ENDED_NEEDS;
        if self.focus == Panel::Ended && !self.shows_ended {
            self.focus = Panel::Running;
        }
        let [running, ended] =
            Layout::vertical([Fill(1), Length(if self.shows_ended { left_over } else { 0 })]).areas(running);
        if self.shows_ended {
            draw_runs(canvas, ended, &mut self.ended, "Ended", (self.focus == Panel::Ended, "No run has ended."));
        }
        lists::running(canvas, running, &mut self.running, self.focus == Panel::Running);

        if !lists.is_empty() {
            let [failures, next] = Layout::horizontal([Fill(3), Fill(2)]).areas(lists);
            lists::failures(canvas, failures, &mut self.failures, self.focus == Panel::Failures);
            lists::next(canvas, next, &mut self.next, self.focus == Panel::Next);
        }
        if charts.is_empty() {
            return;
        }
        let [hours, minutes, coming] = if is_tall {
            let [upper, minutes] = Layout::vertical([Fill(1), Fill(1)]).areas(charts);
            let [hours, coming] = Layout::horizontal([Fill(1), Fill(1)]).areas(upper);
            [hours, minutes, coming]
        } else {
            let sides = Length(if area.width >= 140 { 50 } else { 26 });
            Layout::horizontal([sides, Fill(1), sides]).areas(charts)
        };
        charts::hours(canvas, hours, &self.stats.hours, self.selected_bar(Panel::Hours));
        charts::minutes(canvas, minutes, &self.stats.minutes, self.selected_bar(Panel::Minutes));
        charts::coming(canvas, coming, &self.forecast, self.selected_bar(Panel::Coming));
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let now = effects.now;
        effects.load(async move |store| latest(store, now).await, Self::take);
        if self.stats_load.is_due(STATS_EVERY) {
            let stats = async move |store: &Store| ops::stats::stats(store, now).await;
            effects.load_then(stats, |this: &mut Self, stats, effects| {
                this.stats = stats;
                this.load_forecast(effects);
            });
            effects.load(ops::attention::of_jobs, Self::take_job_concerns);
        }
        self.load_forecast(effects);
    }

    fn live_counts(&self) -> Option<(usize, usize)> {
        self.running.loaded.then(|| lists::live_counts(self.running.items()))
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        match self.focus {
            Panel::Attention => Some(&mut self.concerns),
            Panel::Running => Some(&mut self.running),
            Panel::Ended => Some(&mut self.ended),
            Panel::Failures => Some(&mut self.failures),
            Panel::Next => Some(&mut self.next),
            _ => None,
        }
    }
}
