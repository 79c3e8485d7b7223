//! The console's state: the screens, the pages and dialogs over them, and where each key goes.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crossterm::event::Event;
use ratatui::layout::{Constraint, Layout, Rect};

use super::dialogs::Question;
use super::pages::{FoundPage, HoldsPage, JobPage, MinimumAgesPage, RunPage, ShardsPage, SurveyPage};
use super::screens::{self, Runs};
use super::widgets::Canvas;
use super::{
    Action, Busy, Command, EVERYWHERE, Effects, Errand, Header, Mode, Nature, Page, SCREENS, SCROLLING, Theme, Tone,
    View, ViewId, chrome, commands, editor, key_name,
};
use crate::ops;
use crate::ops::scheduling::Health;

const REFRESH_EVERY: Duration = Duration::from_millis(500);
/// A page that is slow to load rests this many times as long, so that a console left open costs little.
const REST_PER_LOAD: u32 = 20;
const LONGEST_REST: Duration = Duration::from_secs(3);
const TOAST_LASTS: Duration = Duration::from_secs(5);
/// The longest that a key typed ahead waits for what it is aimed at.
const TYPE_AHEAD_WAITS: Duration = Duration::from_millis(400);
/// The id of no view, under which the console's own loads run.
const OWN_ID: ViewId = 0;

struct Entry {
    id: ViewId,
    view: Box<dyn View>,
    loads: Busy,
    refreshes: u32,
}

impl Entry {
    fn new(id: ViewId, view: Box<dyn View>) -> Self {
        Self { id, view, loads: Busy::default(), refreshes: 0 }
    }

    fn has_loaded(&self) -> bool {
        self.refreshes > u32::from(self.loads.is_busy())
    }
}

pub struct App {
    pub effects: Effects,
    pub theme: Theme,
    pub errands: Vec<Errand>,
    mode: Mode,
    /// The screens first, then the pages and dialogs over the current one.
    entries: Vec<Entry>,
    screen: usize,
    last_id: ViewId,
    health: Option<Health>,
    health_load: Busy,
    /// Since when a shared store has given no answer.
    down_since: Option<crate::model::Moment>,
    toast: Option<(Tone, String, Instant)>,
    refresh_at: Instant,
    loading_since: Option<Instant>,
    typed_ahead: VecDeque<(Event, Instant)>,
}

impl App {
    pub fn new(effects: Effects, theme: Theme, mode: Mode) -> Self {
        let mut app = Self {
            effects,
            theme,
            errands: Vec::new(),
            mode,
            entries: (OWN_ID + 1..).zip(screens::all()).map(|(id, view)| Entry::new(id, view)).collect(),
            screen: 0,
            last_id: SCREENS.len() as ViewId,
            health: None,
            down_since: None,
            health_load: Busy::default(),
            toast: None,
            refresh_at: Instant::now(),
            loading_since: None,
            typed_ahead: VecDeque::new(),
        };
        app.effects.is_demo = mode.demo;
        if !mode.read_only {
            app.call(0, |_, effects| editor::offer_drafts(effects, false));
        }
        app
    }

    fn top(&self) -> usize {
        if self.entries.len() > SCREENS.len() { self.entries.len() - 1 } else { self.screen }
    }

    /// The topmost view that is no dialog.
    fn page(&self) -> usize {
        let mut opened = (SCREENS.len()..self.entries.len()).rev();
        opened.find(|ordinal| !self.entries[*ordinal].view.is_dialog()).unwrap_or(self.screen)
    }

    fn call<T>(&mut self, ordinal: usize, work: impl FnOnce(&mut dyn View, &mut Effects) -> T) -> T {
        let entry = &mut self.entries[ordinal];
        self.effects.caller = (entry.id, Some(entry.loads.clone()));
        let result = work(&mut *entry.view, &mut self.effects);
        self.effects.caller = (OWN_ID, None);
        result
    }

    fn is_typing(&mut self) -> bool {
        let top = self.top();
        let view = &mut self.entries[top].view;
        view.is_typing() || view.list().is_some_and(|list| list.is_typing())
    }

    /// The top view's own actions, and those that work beside them.
    fn actions(&mut self) -> (Vec<Action>, Vec<Action>) {
        let top = self.top();
        let can_go_back = self.entries.len() > SCREENS.len();
        let view = &mut self.entries[top].view;
        let mut own = view.actions();
        match view.list() {
            Some(list) if list.is_typing() => own = vec![Action::Accept, Action::Up, Action::Down],
            Some(_) => own.extend(SCROLLING),
            None => {}
        }
        let mut general = match view.is_dialog() {
            true => vec![Action::Back, Action::Suspend, Action::Redraw],
            false => EVERYWHERE.iter().copied().chain(self.mode.screens().iter().copied()).collect(),
        };
        general.retain(|action| !own.contains(action));
        general.retain(|action| !own.iter().any(|own| action.shown_key(false).is_some_and(|key| own.has_key(key))));
        if can_go_back {
            general.retain(|action| *action != Action::Back);
            own.push(Action::Back);
        }
        (own, general)
    }

    fn allowed(&self, mut actions: Vec<Action>) -> Vec<Action> {
        actions.retain(|action| !(self.mode.read_only && action.binding().nature == Nature::Changes));
        actions
    }

    pub fn input(&mut self, event: Event) {
        if event.as_key_press_event().is_some_and(|key| key_name(&key) == "^c") {
            self.typed_ahead.clear();
            return self.interrupt();
        }
        self.typed_ahead.push_back((event, Instant::now() + TYPE_AHEAD_WAITS));
    }

    /// A key that overtook a view's first load would be dropped, and those after it would hit the wrong item.
    fn next_input(&mut self) -> Option<Event> {
        let is_ready = self.entries[self.top()].has_loaded() && !self.effects.fetches.is_busy();
        let may_go =
            |(_, until): &mut (Event, Instant)| self.errands.is_empty() && (is_ready || *until <= Instant::now());
        self.typed_ahead.pop_front_if(may_go).map(|(event, _)| event)
    }

    /// A paste only ever reaches a text box.
    fn take_input(&mut self, event: &Event) {
        let key = event.as_key_press_event().map(|key| key_name(&key));
        let taken = self.call(self.top(), |view, effects| {
            view.typed(event, effects) || view.list().is_some_and(|list| list.typed(event))
        });
        if let Some(key) = key
            && !taken
        {
            let (own, general) = self.actions();
            if let Some(action) = own.into_iter().chain(general).find(|action| action.has_key(&key)) {
                self.toast = None;
                self.perform(action);
            }
        }
    }

    /// Ctrl-C asks as `q` does; a second one takes the default answer.
    pub fn interrupt(&mut self) {
        let asking = self.actions().0.contains(&Action::KeepScheduling);
        self.perform(if asking { Action::KeepScheduling } else { Action::Quit });
    }

    fn perform(&mut self, action: Action) {
        if self.allowed(vec![action]).is_empty() {
            return self.effects.toast(Tone::Warn, "this console is read-only");
        }
        if let Some(screen) = SCREENS.iter().position(|screen| *screen == action) {
            self.entries.truncate(SCREENS.len());
            self.screen = screen;
            return self.effects.command(Command::Refresh);
        }
        let (top, mode, (own, general)) = (self.top(), self.mode, self.actions());
        let own = self.allowed(own);
        let general = self.allowed(general);
        let theme = self.theme.name.clone();
        let has_holds = self.health.as_ref().is_some_and(|health| !health.holds.is_empty());
        self.call(top, |view, effects| match action {
            _ if view.list().is_some_and(|list| list.act(action)) => {}
            Action::Back => view.back(effects),
            Action::Help => commands::general::help(&own, &general, effects),
            Action::Palette => commands::general::palette([own, general].concat(), effects),
            Action::Quit => commands::general::quit(mode, effects),
            Action::NextTheme => commands::general::next_theme(&theme, effects),
            Action::Settings => commands::general::settings(effects),
            Action::Suspend => effects.errand(Errand::Suspend),
            Action::Redraw => effects.errand(Errand::Redraw),
            Action::NewJob => editor::create(None, effects),
            Action::ResumeDraft => editor::offer_drafts(effects, true),
            Action::Holds if mode.read_only || has_holds => effects.open(HoldsPage::new()),
            Action::Holds => commands::holds::add(effects),
            Action::MinimumAges => effects.open(MinimumAgesPage::new()),
            Action::Doctor => commands::general::doctor(effects),
            Action::Find => commands::find::ask(effects),
            Action::ImportCrontab => commands::crontab::import(effects),
            _ => view.act(action, effects),
        });
    }

    fn switch_theme(&mut self, name: String) {
        match Theme::load(&self.effects.store.home.root, &name) {
            Ok(theme) => self.theme = theme,
            Err(error) => {
                // So that the next switch goes past it.
                self.theme.name = name;
                return self.effects.report(&error);
            }
        }
        let done = format!("theme {name}");
        if self.mode.read_only {
            return self.effects.toast(Tone::Good, done);
        }
        let change = [("theme".to_owned(), name)];
        self.effects.change(async move |store| ops::settings::set(store, &change).await.map(|()| done));
    }

    fn refresh(&mut self, ordinal: usize) {
        self.entries[ordinal].refreshes = self.entries[ordinal].refreshes.saturating_add(1);
        self.call(ordinal, |view, effects| view.refresh(effects));
    }

    /// Carries out what the views asked for, and passes on the keys that can go.
    pub fn settle(&mut self) {
        self.run_commands();
        while let Some(event) = self.next_input() {
            self.take_input(&event);
            self.run_commands();
        }
    }

    fn open(&mut self, view: Box<dyn View>) {
        self.last_id += 1;
        self.entries.push(Entry::new(self.last_id, view));
        self.call(self.top(), |view, effects| view.opened(effects));
        self.refresh(self.top());
    }

    fn run_commands(&mut self) {
        while let Some(command) = self.effects.commands.pop_front() {
            let ordinal_of = |id: ViewId| self.entries.iter().position(|entry| entry.id == id);
            match command {
                Command::Open(view) => self.open(view),
                Command::GoTo(Page::Run(id)) => self.open(Box::new(RunPage::new(id))),
                Command::GoTo(Page::Shards(id)) => self.open(Box::new(ShardsPage::new(id))),
                Command::GoTo(Page::Runs(query)) => self.open(Box::new(Runs::new(query))),
                Command::GoTo(Page::Job(name)) => self.open(Box::new(JobPage::new(name))),
                Command::GoTo(Page::Found(title, findings)) => self.open(Box::new(FoundPage::new(title, findings))),
                Command::GoTo(Page::Survey(connection)) => self.open(Box::new(SurveyPage::new(connection))),
                Command::Report(error) => self.open(Box::new(Question::error(error))),
                Command::Close(id) => {
                    if let Some(ordinal) = ordinal_of(id).filter(|ordinal| *ordinal >= SCREENS.len()) {
                        self.entries.remove(ordinal);
                        self.effects.command(Command::Refresh);
                    }
                }
                Command::Tell(id, update) => {
                    if let Some(ordinal) = ordinal_of(id) {
                        self.call(ordinal, update);
                    }
                }
                Command::Perform(action) => self.perform(action),
                Command::Toast(tone, text) => self.toast = Some((tone, text, Instant::now() + TOAST_LASTS)),
                Command::Theme(name) => self.switch_theme(name),
                Command::Refresh => (self.refresh_at, self.loading_since) = (Instant::now(), None),
                Command::Health(health) => (self.health, self.down_since) = (Some(health), None),
                Command::StoreDown => _ = self.down_since.get_or_insert(self.effects.now),
                Command::Errand(errand) => self.errands.push(errand),
            }
        }
    }

    /// Starts the loads that are due.
    pub fn tick(&mut self) {
        let now = Instant::now();
        let page = self.page();
        self.toast.take_if(|(_, _, until)| *until <= now);
        let is_loading = self.entries[page].loads.is_busy();
        if let Some(since) = self.loading_since.take_if(|_| !is_loading) {
            self.refresh_at = self.refresh_at.max(now + ((now - since) * REST_PER_LOAD).min(LONGEST_REST));
        }
        if self.refresh_at <= now && !is_loading {
            self.refresh_at = now + REFRESH_EVERY;
            self.refresh(page);
            self.loading_since = self.entries[page].loads.is_busy().then_some(now);
            if !self.health_load.is_busy() {
                let loading = self.health_load.clone();
                self.effects.spawn(ops::scheduling::health, move |health, effects| {
                    drop(loading);
                    match health {
                        Ok(health) => effects.command(Command::Health(health)),
                        Err(_) if effects.store.is_shared() => effects.command(Command::StoreDown),
                        Err(_) => {}
                    }
                });
            }
        }
    }

    /// How long the loop may sleep. A load that is late wakes it when it ends.
    pub fn rest(&self) -> Duration {
        let refresh = (!self.entries[self.page()].loads.is_busy()).then_some(self.refresh_at);
        let next = refresh.into_iter().chain(self.typed_ahead.front().map(|(_, until)| *until)).min();
        next.map_or(REFRESH_EVERY, |next| next.saturating_duration_since(Instant::now()))
    }

    pub fn draw(&mut self, buffer: &mut ratatui::buffer::Buffer) -> Option<ratatui::layout::Position> {
        let ((own, general), typing) = (self.actions(), self.is_typing());
        let own = self.allowed(own);
        let general = self.allowed(general);
        let page = self.page();
        let top = self.top();
        let area: Rect = buffer.area;
        let mut canvas = Canvas::new(buffer, &self.theme, self.effects.now, self.health.as_ref());
        if chrome::too_small(&mut canvas, area) {
            return None;
        }
        let [header, body, footer] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1), Constraint::Length(1)]).areas(area);
        Header { screen: self.screen, mode: self.mode, live_counts: self.entries[page].view.live_counts() }
            .draw(&mut canvas, header);
        let body = chrome::hold_banner(&mut canvas, body);
        let body = self.down_since.map_or(body, |since| chrome::outage_banner(&mut canvas, body, since));
        self.entries[page].view.draw(&mut canvas, body);
        if top != page {
            canvas.fade(body);
            self.entries[top].view.draw(&mut canvas, body);
        }
        chrome::footer(&mut canvas, footer, &own, &general, typing);
        if let Some((tone, text, _)) = &self.toast {
            chrome::toast(&mut canvas, body, *tone, text);
        }
        canvas.cursor
    }
}
