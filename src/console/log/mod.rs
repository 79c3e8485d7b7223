//! The viewer for a run's output, for that of all runs merged, and for stowdeck's own log.

pub mod drawing;
mod file;
mod line;
mod merged;
mod window;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use crossterm::event::Event;
use ratatui::layout::Rect;

use super::form::narrowing;
use super::widgets::{Canvas, TextBox, local};
use super::{Action, Effects, Errand, Page, SCROLLING, Tone, View};
use crate::model::{Level, Moment, Needle, Run, counted};
use crate::ops::logs::LogQuery;
use crate::store::{Home, Store};
use merged::Merged;
use window::{Goal, REACH, Reading, Window};

const SIDE_STEP: usize = 20;
const MERGED_AT_FIRST: std::time::Duration = std::time::Duration::from_secs(12 * 3600);

#[derive(Clone)]
enum Source {
    /// Empty until it is first shown.
    AllRuns(Option<Arc<Merged>>),
    Run {
        id: i64,
        title: String,
    },
    /// It has a file for each day; this is the one so many before the latest.
    Own {
        days_back: usize,
    },
}

impl Source {
    fn path(&self, home: &Home) -> PathBuf {
        let folder = home.root.join("logs");
        match self {
            Self::Run { id, .. } => home.run(*id).output(),
            Self::AllRuns(merged) => merged.as_ref().map(|merged| merged.path()).unwrap_or_default(),
            Self::Own { days_back } => {
                let mut days: Vec<PathBuf> =
                    std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
                days.sort();
                days.into_iter().rev().nth(*days_back).unwrap_or_else(|| folder.join("no log"))
            }
        }
    }
}

pub struct LogViewer {
    source: Source,
    /// Known once the first lines have been read.
    path: Option<PathBuf>,
    window: Window,
    cursor: usize,
    /// The offset of the first line in view.
    top: u64,
    page: usize,
    shift: usize,
    follows: bool,
    wraps: bool,
    least: Level,
    query: TextBox,
    is_typing: bool,
    needle: Option<Needle>,
    selected_from: Option<u64>,
    /// The read in flight; replacing it cancels that read.
    reading: Option<Arc<()>>,
    is_searching: bool,
}

impl LogViewer {
    fn new(source: Source) -> Self {
        Self {
            source,
            path: None,
            window: Window::default(),
            cursor: 0,
            top: 0,
            page: 1,
            shift: 0,
            follows: true,
            wraps: true,
            least: Level::Info,
            query: TextBox::default(),
            is_typing: false,
            needle: None,
            selected_from: None,
            reading: None,
            is_searching: false,
        }
    }

    pub fn of_all_runs() -> Self {
        Self::new(Source::AllRuns(None))
    }

    fn merged(&self) -> Option<&Arc<Merged>> {
        if let Source::AllRuns(merged) = &self.source { merged.as_ref() } else { None }
    }

    /// Starts the merged log anew.
    fn narrow(&mut self, change: impl FnOnce(&mut LogQuery), effects: &mut Effects) {
        let at_first = || LogQuery { since: Some(effects.now - MERGED_AT_FIRST), ..LogQuery::default() };
        let mut query = self.merged().map_or_else(at_first, |merged| merged.query.clone());
        change(&mut query);
        match Merged::new(query) {
            Ok(merged) => {
                let (query, needle) = (std::mem::take(&mut self.query), self.needle.take());
                *self = Self {
                    query,
                    needle,
                    least: self.least,
                    wraps: self.wraps,
                    ..Self::new(Source::AllRuns(Some(merged)))
                };
                self.refresh(effects);
            }
            Err(error) => effects.toast(Tone::Bad, format!("{error:#}")),
        }
    }

    fn read_what_is_new(&mut self, effects: &mut Effects) {
        if self.reading.is_some() || self.window.has_more_after {
            return;
        }
        let path = self.source.path(&effects.store.home);
        if self.path.as_ref() != Some(&path) || path.metadata().map_or(0, |facts| facts.len()) != self.window.size {
            self.read(self.follows.then_some(Goal::End), effects);
        }
    }

    pub fn of_run(run: &Run) -> Self {
        Self::new(Source::Run { id: run.id, title: run.title.clone() })
    }

    fn title(&self) -> String {
        let file = self.path.as_ref().and_then(|path| path.file_name()?.to_str()).unwrap_or_default();
        match &self.source {
            Source::Run { id, title } => format!("Log of run {id}: {title}"),
            Source::AllRuns(merged) => {
                let LogQuery { job, since, until, needle, .. } =
                    merged.as_ref().map(|own| own.query.clone()).unwrap_or_default();
                let time = |word: &str, time: Option<Moment>| {
                    time.map(|time| format!(" {word} {}", local(time, "%b %d %H:%M"))).unwrap_or_default()
                };
                let matches = if needle.is_some() { ", only matches" } else { "" };
                format!(
                    "Logs of {}{}{}{matches}",
                    job.as_deref().unwrap_or("all runs"),
                    time("from", since),
                    time("before", until)
                )
            }
            Source::Own { .. } => {
                format!("Own log {}", file.split('.').nth(1).unwrap_or_default()).trim_end().to_owned()
            }
        }
    }

    /// The offset of the cursor's line.
    fn ordinal(&self) -> u64 {
        self.window.lines.get(self.cursor).map_or(0, |line| line.start)
    }

    /// With no goal, it reads around the cursor, and leaves the cursor wherever it has moved meanwhile.
    fn read(&mut self, goal: Option<Goal>, effects: &mut Effects) {
        let wanted = Arc::downgrade(self.reading.insert(Arc::default()));
        let source = self.source.clone();
        let least = self.least;
        let still_wanted = wanted.clone();
        let target = goal.clone().unwrap_or(Goal::At(self.ordinal()));
        self.is_searching = matches!(target, Goal::Find { .. });
        let work = async move |store: &Store| {
            if let Source::Run { id, .. } = source {
                crate::ops::runs::output(store, id).await?;
            }
            let reading = Reading { path: source.path(&store.home), least, wanted };
            Ok((reading.window(&target)?, reading.path))
        };
        effects.ask(work, move |this: &mut Self, found, effects| {
            if still_wanted.strong_count() > 0 {
                this.take(goal, found, effects);
            }
        });
    }

    fn take(&mut self, goal: Option<Goal>, found: Result<(Option<Window>, PathBuf)>, effects: &mut Effects) {
        (self.reading, self.is_searching) = (None, false);
        let (window, path) = match (found, &goal) {
            (Ok((Some(window), path)), _) => (window, path),
            (Ok(_), Some(Goal::Find { needle: None, .. })) => {
                return effects.toast(Tone::Good, "no line looks like an error");
            }
            (Ok(_), _) => return effects.toast(Tone::Warn, format!("no line contains {}", self.query.shown())),
            (Err(error), _) => return effects.toast(Tone::Bad, format!("{error:#}")),
        };
        let stayed =
            window.lines.partition_point(|line| line.start < self.ordinal()).min(window.lines.len().saturating_sub(1));
        self.cursor = if goal.is_some() { window.goal } else { stayed };
        if matches!(goal, Some(Goal::Find { .. })) {
            // What led up to a match matters as much as the match.
            self.top = window.lines.get(self.cursor.saturating_sub(self.page / 2)).map_or(0, |line| line.start);
        }
        self.window = window;
        self.path = Some(path);
    }

    fn jump(&mut self, goal: Goal, effects: &mut Effects) {
        self.follows = matches!(goal, Goal::End);
        self.read(Some(goal), effects);
    }

    fn find(&mut self, needle: Option<Needle>, backwards: bool, effects: &mut Effects) {
        self.jump(Goal::Find { from: self.ordinal(), backwards, needle: needle.map(Box::new) }, effects);
    }

    fn scroll(&mut self, action: Action, effects: &mut Effects) {
        let Window { lines, has_more_before, has_more_after, .. } = &self.window;
        let Some(cursor) = action.moved(self.cursor, lines.len(), self.page) else { return };
        if matches!(action, Action::PageUp | Action::PageDown) {
            let top = lines.partition_point(|line| line.start < self.top);
            self.top = lines.get((top + cursor).saturating_sub(self.cursor)).map_or(0, |line| line.start);
        }
        let is_near_edge =
            (*has_more_before && cursor < REACH / 2) || (*has_more_after && cursor + REACH / 2 > lines.len());
        if self.follows && cursor < self.cursor {
            (self.follows, self.reading) = (false, None);
        }
        self.cursor = cursor;
        if is_near_edge && self.reading.is_none() {
            self.read(None, effects);
        }
    }

    fn copy(&mut self, effects: &mut Effects) {
        let (Some(path), here, least) = (self.path.clone(), self.ordinal(), self.least) else { return };
        let other = self.selected_from.take().unwrap_or(here);
        let text = async move |_: &_| {
            let wanted = Arc::new(());
            Reading { path, least, wanted: Arc::downgrade(&wanted) }.text(here.min(other), here.max(other))
        };
        effects.fetch(text, |text, effects| {
            effects.toast(Tone::Good, format!("copied {}", counted(text.lines().count() as u64, "line")));
            effects.errand(Errand::Copy(text));
        });
    }

    fn turn_day(&mut self, older: bool, effects: &mut Effects) {
        let Source::Own { days_back } = self.source else { return };
        let other = if older { Some(days_back + 1) } else { days_back.checked_sub(1) }
            .map(|days_back| Source::Own { days_back });
        match other.filter(|other| other.path(&effects.store.home).exists()) {
            Some(other) => {
                self.source = other;
                self.selected_from = None;
                self.jump(Goal::End, effects);
            }
            None => effects.toast(Tone::Warn, "there is no log of such a day"),
        }
    }
}

impl View for LogViewer {
    fn actions(&self) -> Vec<Action> {
        use Action::*;
        if self.is_typing {
            return vec![Accept];
        }
        let mut actions = vec![Search];
        actions.extend(self.needle.iter().flat_map(|_| [NextMatch]));
        actions.extend(match (&self.source, &self.needle) {
            (Source::AllRuns(_), Some(_)) => {
                &[OnlyMatches, Level, LogsByJob, RunOfLine, LogsByTime, OtherLog, NextError][..]
            }
            (Source::AllRuns(_), None) => &[RunOfLine, Level, LogsByJob, LogsByTime, OtherLog, NextError],
            (Source::Own { .. }, _) => &[NextError, OtherLog, Level, OlderDay, NewerDay],
            (Source::Run { .. }, _) => &[NextError, Level],
        });
        actions.extend(self.needle.as_ref().map(|_| PreviousMatch));
        actions.extend([Follow, Wrap, Copy, Select, PreviousError, Left, Right]);
        actions.into_iter().chain(SCROLLING).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        let (this, shows_only_matches) =
            (effects.address::<Self>(), self.merged().is_some_and(|own| own.query.needle.is_some()));
        match action {
            Action::OtherLog => {
                *self = Self::new(if self.merged().is_some() {
                    Source::Own { days_back: 0 }
                } else {
                    Source::AllRuns(None)
                });
                self.refresh(effects);
            }
            Action::OnlyMatches | Action::Accept if shows_only_matches || action == Action::OnlyMatches => {
                let needle = self.needle.clone().filter(|_| action == Action::Accept || !shows_only_matches);
                self.narrow(|query| query.needle = needle, effects);
            }
            Action::LogsByJob => narrowing::choose_job("Show the logs of", effects, move |job, effects| {
                effects.tell(this, |this, effects| this.narrow(|query| query.job = job, effects))
            }),
            Action::LogsByTime => narrowing::choose_times("Show the lines between", effects, move |times, effects| {
                effects
                    .tell(this, move |this, effects| this.narrow(|query| (query.since, query.until) = times, effects))
            }),
            Action::RunOfLine => self
                .merged()
                .and_then(|merged| merged.run_at(self.ordinal()))
                .into_iter()
                .for_each(|run| effects.go_to(Page::Run(run))),
            Action::Search => {
                self.query.set("");
                (self.is_typing, self.needle) = (true, None);
            }
            // From the end, the latest match is the nearest.
            Action::Accept => {
                self.is_typing = false;
                self.needle.clone().into_iter().for_each(|needle| self.find(Some(needle), self.follows, effects));
            }
            Action::NextMatch | Action::PreviousMatch => {
                self.find(self.needle.clone(), action == Action::PreviousMatch, effects)
            }
            Action::NextError | Action::PreviousError => self.find(None, action == Action::PreviousError, effects),
            Action::Follow if self.follows => self.follows = false,
            Action::Follow | Action::Last => self.jump(Goal::End, effects),
            Action::First => self.jump(Goal::At(0), effects),
            Action::Level => {
                self.least = [Level::Warn, Level::Error, Level::Info][self.least as usize];
                self.read(self.follows.then_some(Goal::End), effects);
                self.is_searching = true;
            }
            Action::Wrap => (self.wraps, self.shift) = (!self.wraps, 0),
            Action::Left => self.shift = self.shift.saturating_sub(SIDE_STEP),
            Action::Right => self.shift += SIDE_STEP,
            Action::Select => {
                (self.selected_from, self.follows) = (self.selected_from.xor(Some(self.ordinal())), false)
            }
            Action::Copy => self.copy(effects),
            Action::OlderDay | Action::NewerDay => self.turn_day(action == Action::OlderDay, effects),
            _ => self.scroll(action, effects),
        }
    }

    fn draw(&mut self, canvas: &mut Canvas, area: Rect) {
        self.draw_panel(canvas, area);
    }

    fn refresh(&mut self, effects: &mut Effects) {
        match &self.source {
            Source::AllRuns(None) => self.narrow(|_| {}, effects),
            Source::AllRuns(Some(merged)) => {
                // Keys do not wait for this, which can take long.
                let wanted = Arc::downgrade(merged);
                effects.ask(
                    async |store| Merged::catch_up(wanted, store).await,
                    |this: &mut Self, read, effects| {
                        read.err().inspect(|error| effects.toast(Tone::Bad, format!("{error:#}")));
                        this.read_what_is_new(effects);
                    },
                );
            }
            Source::Run { .. } | Source::Own { .. } => self.read_what_is_new(effects),
        }
    }

    fn is_typing(&self) -> bool {
        self.is_typing
    }

    fn typed(&mut self, event: &Event, _: &mut Effects) -> bool {
        let taken = self.is_typing && self.query.typed(event);
        if taken {
            self.needle = Needle::new(self.query.text());
        }
        taken
    }

    fn back(&mut self, effects: &mut Effects) {
        if self.is_typing || self.is_searching {
            (self.is_typing, self.is_searching, self.reading, self.needle) = (false, false, None, None);
        } else if self
            .merged()
            .is_some_and(|own| own.query.needle.is_some() || own.query.job.is_some() && self.needle.is_none())
        {
            self.needle = None;
            self.narrow(|query| query.job = query.needle.take().and(query.job.take()), effects);
        } else if self.selected_from.take().is_none() && self.needle.take().is_none() {
            effects.close();
        }
    }
}
