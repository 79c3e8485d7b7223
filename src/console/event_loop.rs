//! The one loop that owns the console's state, on a thread of its own.

use std::io::Write;
use std::process::Command;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, getpgrp, getsid, kill_current_process_group, kill_process};
use tokio::runtime::Handle;

use super::widgets::make_safe;
use super::{App, Embedded, Errand, Message, Terminal, Tone};
use crate::import::read_text;
use crate::model::{LARGEST_FILE_BYTES, Moment};

/// How long a change in flight may keep the console from ending.
const LAST_CHANGES: Duration = Duration::from_millis(500);
const EDITOR_POLL: Duration = Duration::from_millis(20);
/// A flood of input is taken in at once, but never holds a frame back for longer than this.
const FRAME_EVERY: Duration = Duration::from_millis(30);

/// Debug builds can show a fixed time, for snapshots.
pub fn clock() -> Moment {
    let fixed = || std::env::var("STOWDECK_SHOWN_TIME").ok()?.parse().ok();
    cfg!(debug_assertions).then(fixed).flatten().unwrap_or_else(Moment::now)
}

pub struct EventLoop {
    pub app: App,
    pub ascii: bool,
    pub inbox: Receiver<Message>,
    pub sender: Sender<Message>,
    pub scheduler: Arc<Embedded>,
    pub runtime: Handle,
}

impl EventLoop {
    /// Returns whether scheduling should go on.
    pub fn run(mut self) -> Result<bool> {
        let mut terminal = Terminal::take(self.sender.clone())?;
        let keep_scheduling = self.turn_until_quit(&mut terminal);
        drop(terminal);
        self.finish_changes();
        keep_scheduling
    }

    fn turn_until_quit(&mut self, terminal: &mut Terminal) -> Result<bool> {
        loop {
            self.app.effects.now = clock();
            self.app.tick();
            self.app.settle();
            for errand in std::mem::take(&mut self.app.errands) {
                match errand {
                    Errand::Quit { keep_scheduling } => return Ok(keep_scheduling),
                    Errand::Copy(text) => terminal.copy(&text)?,
                    Errand::Redraw => terminal.forget_screen(),
                    // With no shell that does job control, nothing could bring the console back.
                    Errand::Suspend if getsid(None) == Ok(getpgrp()) => {
                        self.app.effects.toast(Tone::Warn, "there is no shell to suspend to");
                    }
                    Errand::Suspend => self.without(terminal, Self::suspend)??,
                    Errand::Edit(text, then) => {
                        let edited = self.without(terminal, |this| this.edit(&text));
                        let lost_terminal = edited.is_err();
                        then(edited.flatten(), &mut self.app.effects);
                        self.app.errands.extend(lost_terminal.then_some(Errand::Quit { keep_scheduling: true }));
                    }
                }
                self.app.settle();
            }
            if !self.app.errands.is_empty() {
                continue;
            }
            terminal.draw(|frame| {
                let cursor = self.app.draw(frame);
                make_safe(frame, self.ascii);
                cursor
            })?;
            let mut message = self.inbox.recv_timeout(self.app.rest()).ok();
            let woke = Instant::now();
            while let Some(next) = message {
                self.receive(next);
                let goes_on = self.app.errands.is_empty() && woke.elapsed() < FRAME_EVERY;
                message = goes_on.then(|| self.inbox.try_recv().ok()).flatten();
            }
        }
    }

    fn receive(&mut self, message: Message) {
        self.app.effects.now = clock();
        match message {
            Message::Input(event) => self.app.input(event),
            Message::Done(then) => then(&mut self.app.effects),
            Message::Suspend => self.app.errands.push(Errand::Suspend),
            Message::Interrupt | Message::Leave => self.app.errands.push(Errand::Quit { keep_scheduling: true }),
        }
        self.app.settle();
    }

    fn without<T>(&mut self, terminal: &mut Terminal, work: impl FnOnce(&mut Self) -> T) -> Result<T> {
        terminal.lend();
        let result = work(self);
        *terminal = Terminal::take(self.sender.clone())?;
        Ok(result)
    }

    fn finish_changes(&self) {
        let asked = Instant::now();
        while self.app.effects.changes.is_busy() && asked.elapsed() < LAST_CHANGES {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// A stopped process must hold neither the scheduler's lock nor the store's.
    fn suspend(&mut self) -> Result<()> {
        self.finish_changes();
        self.runtime.block_on(self.scheduler.stop(true))?;
        kill_current_process_group(Signal::STOP)?;
        self.runtime.block_on(self.scheduler.start())
    }

    fn edit(&mut self, text: &str) -> Result<String> {
        let folder = self.app.effects.store.home.folder("drafts")?;
        let mut file = tempfile::Builder::new().prefix("job-").suffix(".toml").tempfile_in(folder)?;
        file.write_all(text.as_bytes())?;
        let chosen =
            ["VISUAL", "EDITOR"].iter().find_map(|key| std::env::var(key).ok().filter(|name| !name.is_empty()));
        let editor = chosen.unwrap_or_else(|| "vi".to_owned());
        let mut command = Command::new("/bin/sh");
        command.arg("-c").arg(format!("{editor} \"$1\"")).arg("sh").arg(file.path());
        let mut child = command.spawn().context("cannot start the editor")?;
        loop {
            match child.try_wait()? {
                Some(status) if status.code().is_some_and(|code| code != 0) => {
                    bail!("the editor {editor:?} ended with {status}; set $EDITOR to one that works")
                }
                Some(_) => break,
                None => {}
            }
            match self.inbox.recv_timeout(EDITOR_POLL) {
                // Ctrl-C and Ctrl-Z in the editor reach the console too.
                Ok(Message::Interrupt) | Err(_) => {}
                Ok(Message::Suspend) if getsid(None) == Ok(getpgrp()) => {}
                Ok(Message::Suspend) => self.suspend()?,
                Ok(Message::Leave) => {
                    let _ = kill_process(Pid::from_child(&child), Signal::HUP);
                    self.receive(Message::Leave);
                    break;
                }
                Ok(message) => self.receive(message),
            }
        }
        Ok(read_text(file.path(), LARGEST_FILE_BYTES)?)
    }
}
