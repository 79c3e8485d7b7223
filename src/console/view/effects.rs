//! All that a view can do beyond itself. Work runs on other threads, so that no key waits for it.

use std::any::Any;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossterm::event::Event;
use tokio::runtime::Handle;

use super::View;
use crate::console::{Action, Tone};
use crate::model::Moment;
use crate::ops::find::Findings;
use crate::store::{RunQuery, Store};

pub type ViewId = u64;
pub type Then = Box<dyn FnOnce(&mut Effects) + Send>;
pub type Update = Box<dyn FnOnce(&mut dyn View, &mut Effects) + Send>;

/// What wakes the loop.
pub enum Message {
    Input(Event),
    Done(Then),
    Interrupt,
    Suspend,
    /// The terminal is gone, or a signal asks the console to end.
    Leave,
}

type OnEdited = Box<dyn FnOnce(Result<String>, &mut Effects)>;

/// What needs the terminal or the process, which only the loop has.
pub enum Errand {
    Copy(String),
    /// Opens text in the user's editor, and passes on what they saved.
    Edit(String, OnEdited),
    Redraw,
    Suspend,
    Quit {
        keep_scheduling: bool,
    },
}

/// A page by name, for the commands that lead to one and that pages call.
pub enum Page {
    Run(i64),
    Shards(i64),
    Runs(RunQuery),
    Job(String),
    Found(String, Findings),
    Survey(String),
}

pub enum Command {
    GoTo(Page),
    Report(String),
    Open(Box<dyn View>),
    Close(ViewId),
    Tell(ViewId, Update),
    Perform(Action),
    Toast(Tone, String),
    Theme(String),
    Refresh,
    Health(crate::ops::scheduling::Health),
    StoreDown,
    Errand(Errand),
}

/// A way back to a view, which may have closed meanwhile.
pub struct Address<V>(ViewId, PhantomData<fn(V)>);

impl<V> Clone for Address<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Address<V> {}

/// Counts the work in flight: each task holds a clone.
#[derive(Clone, Default)]
pub struct Busy(Arc<()>);

impl Busy {
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// Spaces out a load that is too heavy for every refresh.
#[derive(Default)]
pub struct Throttle(Option<Instant>);

impl Throttle {
    pub fn is_due(&mut self, every: Duration) -> bool {
        let due = self.0.is_none_or(|last| last.elapsed() >= every);
        self.0 = if due { Some(Instant::now()) } else { self.0 };
        due
    }
}

pub struct Effects {
    pub store: Store,
    pub now: Moment,
    pub is_demo: bool,
    pub commands: VecDeque<Command>,
    /// The view that is being called, and its loads.
    pub caller: (ViewId, Option<Busy>),
    pub changes: Busy,
    /// Work whose result decides what the next key means.
    pub fetches: Busy,
    runtime: Handle,
    inbox: Sender<Message>,
}

impl Effects {
    pub fn new(store: Store, runtime: Handle, inbox: Sender<Message>) -> Self {
        let (commands, changes, fetches) = Default::default();
        Self {
            store,
            now: Moment::now(),
            is_demo: false,
            commands,
            caller: (0, None),
            changes,
            fetches,
            runtime,
            inbox,
        }
    }

    pub fn command(&mut self, command: Command) {
        self.commands.push_back(command);
    }

    pub fn errand(&mut self, errand: Errand) {
        self.command(Command::Errand(errand));
    }

    pub fn open(&mut self, view: impl View) {
        self.command(Command::Open(Box::new(view)));
    }

    pub fn go_to(&mut self, page: Page) {
        self.command(Command::GoTo(page));
    }

    pub fn close(&mut self) {
        self.command(Command::Close(self.caller.0));
    }

    pub fn toast(&mut self, tone: Tone, text: impl Into<String>) {
        self.command(Command::Toast(tone, text.into()));
    }

    pub fn report(&mut self, error: &anyhow::Error) {
        self.command(Command::Report(format!("{error:#}")));
    }

    pub fn address<V: View>(&self) -> Address<V> {
        Address(self.caller.0, PhantomData)
    }

    pub fn tell<V: View>(&mut self, view: Address<V>, update: impl FnOnce(&mut V, &mut Self) + Send + 'static) {
        let update = move |view: &mut dyn View, effects: &mut Self| {
            if let Some(view) = (view as &mut dyn Any).downcast_mut::<V>() {
                update(view, effects);
            }
        };
        self.command(Command::Tell(view.0, Box::new(update)));
    }

    /// Does `work` on a thread of its own, which also keeps it from the scheduler's.
    pub fn spawn<T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        then: impl FnOnce(Result<T>, &mut Self) + Send + 'static,
    ) {
        let (store, runtime, inbox) = (self.store.clone(), self.runtime.clone(), self.inbox.clone());
        self.runtime.spawn_blocking(move || {
            let result = runtime.block_on(work(&store));
            // The console may have ended meanwhile.
            let _ = inbox.send(Message::Done(Box::new(move |effects| then(result, effects))));
        });
    }

    /// Goes on with the result of `work`, unless it fails or the caller has closed.
    pub fn fetch<T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        then: impl FnOnce(T, &mut Self) + Send + 'static,
    ) {
        let caller = self.caller.0;
        let fetching = self.fetches.clone();
        self.spawn(work, move |result, effects| {
            drop(fetching);
            match result {
                Ok(value) => effects.command(Command::Tell(caller, Box::new(|_, effects| then(value, effects)))),
                Err(error) => effects.report(&error),
            }
        });
    }

    /// Hands the result of `work` to the calling view.
    pub fn ask<V: View, T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        apply: impl FnOnce(&mut V, Result<T>, &mut Self) + Send + 'static,
    ) {
        let caller = self.address::<V>();
        self.spawn(work, move |result, effects| effects.tell(caller, |view, effects| apply(view, result, effects)));
    }

    /// Like [`Self::ask`], for a refresh: the next one waits for this one, and an error only shows in passing.
    pub fn load<V: View, T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        apply: impl FnOnce(&mut V, T) + Send + 'static,
    ) {
        self.load_then(work, |view, value, _| apply(view, value));
    }

    pub fn load_then<V: View, T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        apply: impl FnOnce(&mut V, T, &mut Self) + Send + 'static,
    ) {
        let loading = self.caller.1.clone();
        self.ask(work, move |view, result, effects| {
            drop(loading);
            match result {
                Ok(value) => apply(view, value, effects),
                Err(error) => effects.toast(Tone::Bad, format!("{error:#}")),
            }
        });
    }

    /// Makes a change, which the console lets finish before it ends or suspends.
    pub fn change_then<T: Send + 'static>(
        &mut self,
        work: impl AsyncFnOnce(&Store) -> Result<T> + Send + 'static,
        then: impl FnOnce(Result<T>, &mut Self) + Send + 'static,
    ) {
        let changing = self.changes.clone();
        let work = async move |store: &Store| {
            let result = work(store).await;
            drop(changing);
            result
        };
        self.spawn(work, |result, effects| {
            effects.command(Command::Refresh);
            then(result, effects);
        });
    }

    /// Makes a change that says what it did.
    pub fn change(&mut self, work: impl AsyncFnOnce(&Store) -> Result<String> + Send + 'static) {
        self.change_then(work, |result, effects| match result {
            Ok(done) => effects.toast(Tone::Good, done),
            Err(error) => effects.report(&error),
        });
    }
}
