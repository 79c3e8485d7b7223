//! A real pseudo-terminal, with an emulator at its other end.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use memchr::memmem;
use portable_pty::{Child, CommandBuilder, PtySize, native_pty_system};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::support::Home;
use crate::support::home::BINARY;

pub const ENTER: &str = "\r";
pub const ESC: &str = "\x1b";
pub const TAB: &str = "\t";
pub const UP: &str = "\x1b[A";
pub const DOWN: &str = "\x1b[B";
/// Empties a text box.
pub const CLEAR: &str = "\x15";
pub const SUBMIT: &str = "\x13";
pub const SMALL: (u16, u16) = (80, 24);
pub const LARGE: (u16, u16) = (200, 60);

pub const FRAME_START: &[u8] = b"\x1b[?2026h";
pub const FRAME_END: &[u8] = b"\x1b[?2026l";

/// Only turns a hang into a failure.
const DEADLINE: Duration = Duration::from_secs(90);

pub struct Terminal {
    /// The only handle on the terminal's far end, so that dropping it hangs up.
    line: Option<File>,
    child: Box<dyn Child + Send + Sync>,
    emulator: vt100::Parser,
    /// Every byte that the program has sent.
    pub received: Vec<u8>,
    /// How many of them the emulator has: never half a frame, which would mix two screens.
    shown: usize,
}

/// `program` in `home`, with nothing of the tester's own terminal or zone.
pub fn command(home: &Home, program: &str, arguments: &[&str]) -> CommandBuilder {
    let mut command = CommandBuilder::new(program);
    command.args(arguments);
    command.cwd(home.path(""));
    ["NO_COLOR", "VISUAL", "MYSQL_PWD", "SUDO_USER"].into_iter().for_each(|name| command.env_remove(name));
    home.variables().into_iter().for_each(|(name, value)| command.env(name, value));
    command.env("TERM", "xterm-256color");
    command.env("TZ", "UTC");
    command
}

impl Terminal {
    pub fn start(command: CommandBuilder, (cols, rows): (u16, u16)) -> Self {
        let pair = native_pty_system().openpty(PtySize { rows, cols, ..PtySize::default() }).unwrap();
        // SAFETY: `pair` keeps the descriptor open during the copy. The crate's own writer types Enter when dropped.
        let line = unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) }.try_clone_to_owned().unwrap();
        let child = pair.slave.spawn_command(command).unwrap();
        Self {
            line: Some(line.into()),
            child,
            emulator: vt100::Parser::new(rows.try_into().unwrap(), cols.try_into().unwrap(), 0),
            received: Vec::new(),
            shown: 0,
        }
    }

    /// The console at 80×24, once it has drawn itself.
    pub fn console(home: &Home, arguments: &[&str]) -> Self {
        let mut terminal = Self::start(command(home, BINARY, arguments), SMALL);
        terminal.sees("1 Dash");
        terminal
    }

    pub fn pid(&self) -> u32 {
        self.child.process_id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.pid() as i32).unwrap(), signal).unwrap();
    }

    /// Takes what the program sends within `patience`, and says whether there was any.
    pub fn listen(&mut self, patience: Duration) -> bool {
        let mut line = self.line.as_ref().unwrap();
        if poll(&mut [PollFd::new(&line, PollFlags::IN)], Some(&Timespec::try_from(patience).unwrap())) != Ok(1) {
            return false;
        }
        let mut bytes = [0; 1 << 16];
        let Ok(length @ 1..) = line.read(&mut bytes) else {
            // The program has closed its end.
            std::thread::sleep(patience);
            return false;
        };
        self.received.extend(&bytes[..length]);
        let [start, end] = [FRAME_START, FRAME_END].map(|mark| memmem::rfind(&self.received, mark));
        let whole = start.filter(|_| start > end).unwrap_or(self.received.len()).max(self.shown);
        self.emulator.process(&self.received[self.shown..whole]);
        self.shown = whole;
        true
    }

    pub fn screen(&self) -> &vt100::Screen {
        self.emulator.screen()
    }

    pub fn text(&self) -> String {
        self.screen().rows(0, self.screen().size().1.get()).collect::<Vec<_>>().join("\n")
    }

    #[track_caller]
    pub fn wait_for<T>(&mut self, what: &str, mut probe: impl FnMut(&mut Self) -> Option<T>) -> T {
        let asked = Instant::now();
        loop {
            if let Some(value) = probe(self) {
                return value;
            }
            assert!(asked.elapsed() < DEADLINE, "gave up waiting for {what}, at:\n{}", self.text());
            self.listen(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn sees(&mut self, text: &str) -> &mut Self {
        self.wait_for(&format!("{text:?}"), |terminal| terminal.text().contains(text).then_some(()));
        self
    }

    #[track_caller]
    pub fn loses(&mut self, text: &str) -> &mut Self {
        self.wait_for(&format!("{text:?} to go"), |terminal| (!terminal.text().contains(text)).then_some(()));
        self
    }

    pub fn press(&mut self, keys: &str) -> &mut Self {
        self.line.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
        self
    }

    /// Moves down a form until the field has the focus.
    #[track_caller]
    pub fn go_to(&mut self, field: &str) -> &mut Self {
        self.step_to(field, DOWN)
    }

    #[track_caller]
    pub fn go_up_to(&mut self, field: &str) -> &mut Self {
        self.step_to(field, UP)
    }

    /// Opens the group that is so many to the right of the next line's first.
    #[track_caller]
    pub fn unfold(&mut self, right: usize) -> &mut Self {
        self.go_to("+").press(&TAB.repeat(right)).press(ENTER)
    }

    #[track_caller]
    fn step_to(&mut self, field: &str, key: &str) -> &mut Self {
        let focused = |terminal: &Self| terminal.text().lines().find(|line| line.contains("│ › ")).map(str::to_owned);
        loop {
            let line = self.wait_for("a focused field", |terminal| focused(terminal));
            if line.contains(&format!("› {field}")) {
                return self;
            }
            self.press(key).wait_for(field, |terminal| focused(terminal).filter(|now| *now != line));
            while self.listen(Duration::from_millis(20)) {}
        }
    }

    pub fn paste(&mut self, text: &str) -> &mut Self {
        assert!(self.screen().bracketed_paste());
        self.press(&format!("\x1b[200~{text}\x1b[201~"))
    }

    pub fn resize(&mut self, (ws_col, ws_row): (u16, u16)) -> &mut Self {
        self.emulator.screen_mut().set_size(ws_row.try_into().unwrap(), ws_col.try_into().unwrap());
        tcsetwinsize(self.line.as_ref().unwrap(), Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        self
    }

    /// Whether the terminal is as a shell expects it.
    pub fn is_restored(&self) -> bool {
        let modes = tcgetattr(self.line.as_ref().unwrap()).unwrap().local_modes;
        let screen = self.screen();
        modes.contains(LocalModes::ECHO | LocalModes::ICANON)
            && !(screen.alternate_screen() || screen.hide_cursor() || screen.bracketed_paste())
    }

    #[track_caller]
    pub fn exit_code(&mut self) -> u32 {
        let status = self.wait_for("the end", |terminal| terminal.child.try_wait().unwrap());
        while self.listen(Duration::from_millis(20)) {}
        status.exit_code()
    }

    /// As a dropped SSH link does. Returns how long the program stayed.
    pub fn hang_up(mut self) -> Duration {
        self.line = None;
        let since = Instant::now();
        crate::support::wait_for("the end after a hang-up", || self.child.try_wait().unwrap());
        since.elapsed()
    }
}

impl Drop for Terminal {
    /// KILL, since after any other signal a daemon would take over.
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.signal(Signal::KILL);
            let _ = self.child.wait();
        }
    }
}
