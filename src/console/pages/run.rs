//! One run: its result or progress, its steps, its rate, and the end of its log.

use anyhow::Result;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};

use super::unmoved::UnmovedPage;
use crate::console::log::drawing::Tail;
use crate::console::widgets::{
    Bar, Bars, Browse, Canvas, Column, List, Note, below, cell, column, inset, or_dash, phrases, row,
};
use crate::console::{Action, Effects, Tone, View, commands};
use crate::model::{Direction, Moment, Progress, Run, StepResult, Trigger, count, counted, duration};
use crate::ops;
use crate::store::Store;

const STEPS: [Column; 5] = [
    column("", 11),
    column("", 18).growing(1).up_to(44),
    column("", 6).right(),
    column("", 15).right(),
    column("", 8).growing(2),
];

struct Loaded {
    run: Run,
    tail: Tail,
    /// How many of its rows archives must leave alone, and until when.
    exempt: Option<(u64, Moment)>,
}

async fn load(store: &Store, id: i64) -> Result<Loaded> {
    let run = ops::runs::get(store, id).await?;
    let exemptions = if run.steps.iter().any(|step| step.direction() == Some(Direction::Restore)) {
        store.exemptions().await?
    } else {
        Vec::new()
    };
    let exempt = exemptions.into_iter().find(|(run, ..)| *run == id).map(|(_, _, rows, until)| (rows, until));
    Ok(Loaded { run, tail: Tail::of(&store.run_files(id, crate::store::Contents::Output).await?.output())?, exempt })
}

/// Why it waits, or ended as it did.
fn trouble(run: &Run, now: Moment) -> Vec<Note> {
    let note = match run.status.is_live() {
        true => phrases::delay(run, now).map(|delay| Note::fact("why", delay).toned(Tone::Warn)),
        false if run.status.is_failure() => {
            run.reason.as_ref().map(|reason| Note::fact("error", reason).toned(Tone::Bad))
        }
        false => run.reason.as_ref().map(|reason| Note::fact("why", reason)),
    };
    let mut notes = Vec::from_iter(note);
    if let Some(blocker) = &run.progress.blocker {
        let then = match (run.status.is_live(), run.rows_moved) {
            (true, Some(_)) => "The run then goes on. On a locked table it gives up, by default after 2min",
            (true, None) => "The run then goes on",
            (false, _) => "Then t runs the job again",
        };
        let remedy = format!("Ask its owner to finish, or run {}, which rolls its work back. {then}.", blocker.kill);
        notes.push(Note::fact("remedy", remedy));
        let doubt = "The server does not say who has the lock; this is the oldest session that could. Its process list has the whole statement, where ? hides a value here.";
        notes.extend(blocker.is_guess.then(|| Note::fact("probably", doubt).toned(Tone::Muted)));
    }
    notes
}

fn facts(Loaded { run, exempt, .. }: &Loaded, now: Moment) -> Vec<Note> {
    let origin = match run.trigger {
        Trigger::Schedule => "by its schedule",
        Trigger::Manual => "by hand",
        Trigger::Restart => "after a lost run",
        Trigger::Rerun => "for the shards that an earlier run did not finish",
        Trigger::After => "by the end of the job that it follows",
        Trigger::Sample => "as sample data",
    };
    let label = if run.started_at.is_some() { "started" } else { "due" };
    let mut notes = trouble(run, now);
    notes.push(Note::fact(label, format!("{}, {origin}", run.time().local())));
    notes.extend(run.host.as_ref().map(|host| Note::fact("host", host)));
    let usual = run.usual().map(|usual| format!("; usually {}", duration(usual))).unwrap_or_default();
    notes.extend(run.elapsed(now).map(|elapsed| match run.status.is_live() {
        true => Note::fact("elapsed", phrases::whole_seconds(elapsed) + &usual),
        false => Note::fact("took", duration(elapsed) + &usual),
    }));
    notes.extend(run.rows_moved.map(|rows| {
        let rate = run.progress.rows_per_second.map(|rate| format!(", {} a second", count(rate as u64)));
        let lock = run.progress.longest_lock_ms.map(|longest| format!("; longest lock {longest} ms"));
        Note::fact("moved", counted(rows, "row") + &rate.unwrap_or_default() + &lock.unwrap_or_default())
    }));
    notes.extend(run.progress.shards.map(|shards| {
        Note::fact("shards", format!("{shards}; S lists them")).toned(if shards.failed > 0 {
            Tone::Warn
        } else {
            Tone::Text
        })
    }));
    let unmoved = run.rows_left.filter(|rows| *rows > 0);
    let unmoved = unmoved
        .map(|rows| Note::fact("not moved", format!("{}; s lists them", counted(rows, "row"))).toned(Tone::Warn));
    notes.extend(unmoved);
    notes.extend(
        exempt.map(|(rows, until)| Note::fact("exempt", format!("{} until {}", counted(rows, "row"), until.local()))),
    );
    notes.extend(
        Some(run.requests.limits.describe()).filter(|text| !text.is_empty()).map(|text| Note::fact("limits", text)),
    );
    notes.extend(
        run.steps.iter().flat_map(|step| &step.reclaimable).map(|table| Note::fact("unused", table.to_string())),
    );
    notes.extend((!run.progress.threads.is_empty()).then(|| Note::fact("threads", run.progress.threads.join(", "))));
    notes
}

fn draw_charts(canvas: &mut Canvas, area: Rect, progress: &Progress) {
    let mean: fn(&[u64]) -> u64 = |slices| slices.iter().sum::<u64>() / slices.len() as u64;
    let peak: fn(&[u64]) -> u64 = |slices| slices.iter().copied().max().unwrap_or(0);
    let charts = [
        ("Rows a second", "", &progress.rates, mean),
        ("Lock time", " ms", &progress.locks_ms, peak),
        ("Replica lag", "s", &progress.lags_seconds, peak),
    ];
    let charts = Vec::from_iter(charts.into_iter().filter(|(_, _, slices, _)| !slices.is_empty()));
    let places = Layout::horizontal(vec![Fill(1); charts.len()]).split(area);
    for ((title, unit, slices, merge), place) in charts.into_iter().zip(places.iter().copied()) {
        let inside = canvas.panel(place, title, false);
        let bar = |slices: &[u64]| Bar { value: merge(slices), ..Bar::default() };
        let bars: Vec<Bar> = slices.chunks(slices.len().div_ceil(inside.width.max(1).into())).map(bar).collect();
        Bars { bars: &bars, tone: Tone::Accent, selected: None }.draw(canvas, inside);
        let most = count(bars.iter().map(|bar| bar.value).max().unwrap_or(0));
        canvas.on_border(row(place, place.height - 1), canvas.span(Tone::Muted, format!(" max {most}{unit} ")), true);
    }
}

pub struct RunPage {
    id: i64,
    loaded: Option<Loaded>,
    steps: List<StepResult>,
}

impl RunPage {
    pub fn new(id: i64) -> Self {
        Self { id, loaded: None, steps: List::new(|step| format!("{step:?}"), |_| String::new()) }
    }
}

impl View for RunPage {
    fn actions(&self) -> Vec<Action> {
        let Some(Loaded { run, exempt, .. }) = &self.loaded else { return Vec::new() };
        let mut actions = Vec::from_iter(run.rows_left.is_some_and(|rows| rows > 0).then_some(Action::Unmoved));
        actions.extend(commands::runs::actions(run).into_iter().filter(|action| *action != Action::Open));
        actions.extend(exempt.map(|_| Action::LiftExemptions));
        actions
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match (action, &self.loaded) {
            (Action::Unmoved, _) => effects.open(UnmovedPage::new(self.id)),
            (_, Some(loaded)) => commands::runs::act(action, &loaded.run, effects),
            (_, None) => {}
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        let (theme, now) = (canvas.theme, canvas.now);
        let Some(loaded @ Loaded { run, tail, .. }) = &self.loaded else {
            let inside = canvas.panel(area, &format!("Run {}", self.id), false);
            return canvas.hint(inside, "Loading…");
        };
        let lines = canvas.lay_out(&facts(loaded, now), area.width - 4);
        let heights = [
            (lines.len().min(100) as u16 + 3).min(area.height * 3 / 5),
            if run.steps.is_empty() { 0 } else { (run.steps.len().min(100) as u16 + 2).min(area.height / 4) },
            if run.progress.rates.is_empty() { 0 } else { area.height / 4 },
        ];
        let [about, steps, rates, log] =
            Layout::vertical([Length(heights[0]), Length(heights[1]), Length(heights[2]), Fill(1)]).areas(area);

        let inside = inset(canvas.panel(about, &format!("Run {}: {}", run.id, run.title), true));
        let mut headline = phrases::progress(theme, run, now, (inside.width / 2).min(64));
        if run.status.is_live() {
            let (tone, outlook) = phrases::outlook(run, now);
            headline.extend(cell(theme, tone, format!("  {outlook}")));
        }
        canvas.line(row(inside, 0), headline);
        canvas.lines(below(inside, 1), lines);

        if !steps.is_empty() {
            let inside = self.steps.panel(canvas, steps, "Steps", false);
            let scrolls = run.steps.len() > inside.height.into();
            self.steps.draw(canvas, inside, (scrolls, ""), &STEPS, |step| {
                let took = step.started_at.map(|start| match step.ended_at {
                    Some(end) => duration(end.since(start)),
                    None => phrases::whole_seconds(now.since(start)),
                });
                let tries = if step.attempts > 1 { format!("try {}: ", step.attempts) } else { String::new() };
                [
                    phrases::status(theme, step.status),
                    cell(theme, Tone::Text, &step.title),
                    or_dash(theme, took),
                    cell(theme, Tone::Text, step.rows_moved.map(|rows| counted(rows, "row")).unwrap_or_default()),
                    cell(theme, Tone::Muted, tries + step.error.as_deref().unwrap_or_default()),
                ]
            });
        }
        if !rates.is_empty() {
            draw_charts(canvas, rates, &run.progress);
        }
        if log.height > 2 {
            let inside = inset(canvas.panel(log, "Log", false));
            tail.draw(canvas, inside);
        }
    }

    fn refresh(&mut self, effects: &mut Effects) {
        let id = self.id;
        let loading = async move |store: &Store| load(store, id).await;
        effects.load(loading, |this: &mut Self, loaded| {
            this.steps.set(loaded.run.steps.clone());
            this.loaded = Some(loaded);
        });
    }

    fn list(&mut self) -> Option<&mut dyn Browse> {
        Some(&mut self.steps)
    }
}
