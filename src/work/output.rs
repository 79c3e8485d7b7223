//! A run's log. Past its cap it keeps only the very end, where the error usually is.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};

use super::log::LogEvent;
use crate::model::{Moment, bytes, clipped, one_line};
use crate::store::open_to_append;

const TAIL_BYTES: u64 = 64 << 10;

struct State {
    file: File,
    /// What may still go straight to the file.
    room: u64,
    tail: VecDeque<u8>,
    tail_limit: usize,
    past_cap: u64,
    at_line_start: bool,
}

pub struct Output(Mutex<State>);

impl Output {
    pub fn open(path: &Path, cap: u64) -> Result<Self> {
        let file = open_to_append(path).with_context(|| format!("cannot write {}", path.display()))?;
        let tail_limit = TAIL_BYTES.min(cap / 2);
        Ok(Self(Mutex::new(State {
            file,
            room: cap - tail_limit,
            tail: VecDeque::new(),
            tail_limit: tail_limit as usize,
            past_cap: 0,
            at_line_start: true,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A full disk loses log lines, and never fails the work.
    pub fn write(&self, content: &[u8]) {
        let mut state = self.state();
        let (head, rest) = content.split_at(content.len().min(state.room as usize));
        let _ = state.file.write_all(head);
        state.room -= head.len() as u64;
        state.past_cap += rest.len() as u64;
        state.tail.extend(rest);
        let excess = state.tail.len().saturating_sub(state.tail_limit);
        state.tail.drain(..excess);
        state.at_line_start = content.last().map_or(state.at_line_start, |byte| *byte == b'\n');
    }

    /// One of stowdeck's own lines.
    pub fn line(&self, event: &LogEvent) {
        let gap = if self.state().at_line_start { "" } else { "\n" };
        let level = event.level().label();
        let message = one_line(&clipped(&event.to_string(), 4000));
        self.write(format!("{gap}{} {level} {message}\n", Moment::now().local()).as_bytes());
    }

    pub fn close(&self) {
        let mut state = self.state();
        let tail: Vec<u8> = state.tail.drain(..).collect();
        let dropped = state.past_cap - tail.len() as u64;
        if dropped > 0 {
            let _ =
                writeln!(state.file, "\n[{} of output were dropped here; see the setting max_output]", bytes(dropped));
        }
        let _ = state.file.write_all(&tail);
        (state.room, state.past_cap) = (TAIL_BYTES, 0);
    }
}
