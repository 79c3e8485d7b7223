//! The viewer for a run's output and for stowdeck's own log.

pub mod drawing;
mod file;
mod line;
mod window;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use crossterm::event::Event;
use ratatui::layout::Rect;

use super::widgets::{Canvas, TextBox};
use super::{Action, Effects, Errand, SCROLLING, Tone, View};
use crate::model::{Run, counted};
use crate::store::Home;
use line::{Level, Needle};
use window::{Goal, REACH, Reading, Window};

const SIDE_STEP: usize = 20;

#[derive(Debug, Clone)]
enum Source {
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

    pub fn own() -> Self {
        Self::new(Source::Own { days_back: 0 })
    }

    pub fn of_run(run: &Run) -> Self {
        Self::new(Source::Run { id: run.id, title: run.title.clone() })
    }

    fn title(&self) -> String {
        let file = self.path.as_ref().and_then(|path| path.file_name()?.to_str()).unwrap_or_default();
        match &self.source {
            Source::Run { id, title } => format!("Log of run {id}: {title}"),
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
        let work = async move |store: &crate::store::Store| {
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
        actions.extend(self.needle.iter().flat_map(|_| [NextMatch, PreviousMatch]));
        actions.extend([NextError, Follow, Level, Wrap, Copy, Select, PreviousError, Left, Right]);
        if matches!(self.source, Source::Own { .. }) {
            actions.extend([OlderDay, NewerDay]);
        }
        actions.into_iter().chain(SCROLLING).collect()
    }

    fn act(&mut self, action: Action, effects: &mut Effects) {
        match action {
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
        if self.reading.is_some() || self.window.has_more_after {
            return;
        }
        let path = self.source.path(&effects.store.home);
        if self.path.as_ref() != Some(&path) || path.metadata().map_or(0, |facts| facts.len()) != self.window.size {
            self.read(self.follows.then_some(Goal::End), effects);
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
        } else if self.selected_from.take().is_none() && self.needle.take().is_none() {
            effects.close();
        }
    }
}
