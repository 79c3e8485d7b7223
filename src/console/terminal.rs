//! The terminal: its modes, its input, and frames that send only what changed.

use std::io::{self, BufWriter, Stdout, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Sender;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use base64::Engine;
use crossterm::cursor::{Hide, MoveTo, Show};
use crossterm::event::{self, DisableBracketedPaste, EnableBracketedPaste, Event, KeyCode, KeyModifiers};
use crossterm::terminal::{
    self, BeginSynchronizedUpdate, Clear, ClearType, EndSynchronizedUpdate, EnterAlternateScreen, LeaveAlternateScreen,
};
use crossterm::{execute, queue};
use ratatui::backend::{Backend, CrosstermBackend};
use ratatui::buffer::Buffer;
use ratatui::layout::{Position, Rect};
use rustix::event::{PollFd, PollFlags, poll};

use super::view::Message;

/// How soon the reader notices that it must leave the keys to another program.
const READER_PATIENCE: Duration = Duration::from_millis(100);

static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// Puts the terminal back as it was found. Errors mean that it is gone.
pub fn restore() {
    if IS_TAKEN.swap(false, Ordering::SeqCst) {
        let _ = terminal::disable_raw_mode();
        let _ = execute!(io::stdout(), DisableBracketedPaste, LeaveAlternateScreen, Show);
    }
}

/// Returns when the terminal has hung up. SIGHUP does not always come, and crossterm's reader would spin for ever.
pub fn wait_for_hang_up() {
    let input = io::stdin();
    while poll(&mut [PollFd::new(&input, PollFlags::empty())], None) == Err(rustix::io::Errno::INTR) {}
}

fn read_input(inbox: &Sender<Message>, stop: &AtomicBool) -> io::Result<()> {
    let send = |event: Event| inbox.send(Message::Input(event)).map_err(|_| io::Error::other("the console has closed"));
    while !stop.load(Ordering::Relaxed) {
        if !event::poll(READER_PATIENCE)? {
            continue;
        }
        match event::read()? {
            // Over a slow link, Esc and the next key arrive together and read as Alt.
            Event::Key(mut key) if key.modifiers.contains(KeyModifiers::ALT) && key.code != KeyCode::Backspace => {
                key.modifiers.remove(KeyModifiers::ALT);
                send(Event::Key(KeyCode::Esc.into()))?;
                send(Event::Key(key))?;
            }
            event => send(event)?,
        }
    }
    Ok(())
}

/// The terminal while the console has it.
pub struct Terminal {
    backend: CrosstermBackend<BufWriter<Stdout>>,
    shown: Buffer,
    cursor: Option<Position>,
    stop_reading: Arc<AtomicBool>,
    reader: Option<JoinHandle<()>>,
}

impl Terminal {
    pub fn take(inbox: Sender<Message>) -> io::Result<Self> {
        terminal::enable_raw_mode()?;
        IS_TAKEN.store(true, Ordering::SeqCst);
        execute!(io::stdout(), EnterAlternateScreen, EnableBracketedPaste, Hide)?;
        let stop_reading = Arc::new(AtomicBool::new(false));
        let stop = stop_reading.clone();
        let reader = thread::spawn(move || {
            if read_input(&inbox, &stop).is_err() {
                let _ = inbox.send(Message::Leave);
            }
        });
        let backend = CrosstermBackend::new(BufWriter::with_capacity(1 << 16, io::stdout()));
        Ok(Self { backend, shown: Buffer::default(), cursor: None, stop_reading, reader: Some(reader) })
    }

    /// Gives the terminal to another program, with no reader left to steal its keys.
    pub fn lend(&mut self) {
        self.stop_reading.store(true, Ordering::Relaxed);
        self.reader.take().map(JoinHandle::join);
        restore();
    }

    pub fn forget_screen(&mut self) {
        self.shown = Buffer::default();
    }

    /// A frame like the last one sends nothing, where ratatui's own `Terminal` would still write.
    pub fn draw(&mut self, paint: impl FnOnce(&mut Buffer) -> Option<Position>) -> io::Result<()> {
        let (width, height) = terminal::size()?;
        let mut frame = Buffer::empty(Rect::new(0, 0, width, height));
        let cursor = paint(&mut frame);
        if frame == self.shown && cursor == self.cursor {
            return Ok(());
        }
        // Over a slow link a frame arrives in pieces, which a terminal that knows this mode shows together.
        queue!(self.backend, BeginSynchronizedUpdate)?;
        if frame.area != self.shown.area {
            queue!(self.backend, Clear(ClearType::All))?;
            self.shown = Buffer::empty(frame.area);
        }
        if self.cursor.is_some() {
            queue!(self.backend, Hide)?;
        }
        self.backend.draw(self.shown.diff(&frame).into_iter())?;
        if let Some(cursor) = cursor {
            queue!(self.backend, MoveTo(cursor.x, cursor.y), Show)?;
        }
        self.shown = frame;
        self.cursor = cursor;
        execute!(self.backend, EndSynchronizedUpdate)
    }

    /// OSC 52 reaches the clipboard of the machine at the far end of SSH.
    pub fn copy(&mut self, text: &str) -> io::Result<()> {
        write!(self.backend, "\x1b]52;c;{}\x07", base64::prelude::BASE64_STANDARD.encode(text))?;
        Write::flush(&mut self.backend)
    }
}

impl Drop for Terminal {
    /// It does not wait for the reader, which never returns after a hang-up.
    fn drop(&mut self) {
        if self.reader.is_some() {
            self.stop_reading.store(true, Ordering::Relaxed);
            restore();
        }
    }
}
