//! Reading the lines around a place in a log, away from the loop.

use std::ops::ControlFlow::{Break, Continue};
use std::path::{Path, PathBuf};
use std::sync::Weak;

use anyhow::{Result, ensure};

use super::file::LogFile;
use super::line::LogLine;
use crate::model::{Level, Needle, bytes, plain_text, printable};

/// Lines kept on each side of the cursor.
pub const REACH: usize = 300;
/// Terminals drop a larger OSC 52.
const MOST_COPIED: u64 = 70_000;
const WHOLE: (u64, u64) = (0, u64::MAX);

#[derive(Debug, Clone)]
pub enum Goal {
    End,
    At(u64),
    /// The nearest line after or before this one that has the needle, or else is an error. It wraps around.
    Find {
        from: u64,
        backwards: bool,
        needle: Option<Box<Needle>>,
    },
}

#[derive(Default)]
pub struct Window {
    pub lines: Vec<LogLine>,
    /// The ordinal of the goal's line.
    pub goal: usize,
    pub size: u64,
    pub has_more_before: bool,
    pub has_more_after: bool,
}

pub struct Reading {
    pub path: PathBuf,
    pub least: Level,
    /// A scan ends early once the viewer has dropped this.
    pub wanted: Weak<()>,
}

impl Reading {
    fn collect(
        &self,
        file: &LogFile,
        range: (u64, u64),
        backwards: bool,
        most: usize,
        test: impl Fn(&[u8]) -> bool,
    ) -> Result<Vec<(u64, Vec<u8>)>> {
        let mut lines = Vec::new();
        file.visit(range, backwards, |start, line| {
            if test(line) && (self.least == Level::Info || Level::of(line) >= self.least) {
                lines.push((start, line.to_vec()));
            }
            if lines.len() < most && self.wanted.strong_count() > 0 { Continue(()) } else { Break(()) }
        })?;
        Ok(lines)
    }

    fn find(&self, file: &LogFile, from: u64, backwards: bool, needle: Option<&Needle>) -> Result<Option<u64>> {
        let test = |line: &[u8]| needle.map_or_else(|| Level::of(line) == Level::Error, |needle| needle.is_in(line));
        let ranges = if backwards { [(0, from), (from, u64::MAX)] } else { [(from + 1, u64::MAX), (0, from + 1)] };
        for range in ranges {
            if let Some((start, _)) = self.collect(file, range, backwards, 1, test)?.pop() {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// `None` when there is no such line.
    pub fn window(&self, goal: &Goal) -> Result<Option<Window>> {
        let Some(file) = LogFile::open(&self.path)? else { return Ok(Some(Window::default())) };
        let ordinal = match goal {
            Goal::End => Some(file.size),
            Goal::At(ordinal) => Some(*ordinal),
            Goal::Find { from, backwards, needle } => self.find(&file, *from, *backwards, needle.as_deref())?,
        };
        let Some(ordinal) = ordinal else { return Ok(None) };
        let mut lines = self.collect(&file, (0, ordinal), true, REACH, |_| true)?;
        let before = lines.len();
        let after = self.collect(&file, (ordinal, u64::MAX), false, REACH, |_| true)?;
        lines.reverse();
        lines.extend(after);
        Ok(Some(Window {
            goal: before.min(lines.len().saturating_sub(1)),
            size: file.size,
            has_more_before: before == REACH,
            has_more_after: lines.len() - before == REACH,
            lines: LogLine::read_all(&lines),
        }))
    }

    /// The text of the lines that start at `first` to `last`.
    pub fn text(&self, first: u64, last: u64) -> Result<String> {
        ensure!(last - first <= MOST_COPIED, "a terminal takes at most {} at once; select less", bytes(MOST_COPIED));
        let Some(file) = LogFile::open(&self.path)? else { return Ok(String::new()) };
        let lines = self.collect(&file, (first, last + 1), false, usize::MAX, |_| true)?;
        let text: String =
            lines.iter().map(|(_, line)| plain_text(line) + if line.ends_with(b"\n") { "\n" } else { "" }).collect();
        Ok(printable(text.trim_end_matches('\n')))
    }
}

pub fn last_lines(path: &Path, most: usize) -> Result<Vec<LogLine>> {
    let wanted = std::sync::Arc::new(());
    let reading = Reading { path: path.to_owned(), least: Level::Info, wanted: std::sync::Arc::downgrade(&wanted) };
    let Some(file) = LogFile::open(path)? else { return Ok(Vec::new()) };
    let mut lines = reading.collect(&file, WHOLE, true, most, |_| true)?;
    lines.reverse();
    Ok(LogLine::read_all(&lines))
}
