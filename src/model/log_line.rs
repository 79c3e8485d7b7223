//! What a line of a log says: its level, its text without escape codes, and whether it matches a search.

use std::sync::LazyLock;

use clap::ValueEnum;
use memchr::memmem::Finder;
use regex_lite::Regex;
use serde::Serialize;

/// A line that names its level does so within this many bytes, after its time.
const PREFIX_BYTES: usize = 36;

/// A colour, in the first group, or any other escape code.
static ESCAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
    Regex::new(r"(\x1b\[[0-9;]*m)|\x1b\[[0-?]*[ -/]*[@-~]|\x1b[\]PX^_][^\x07\x1b]*(?:\x07|\x1b\\)?|\x1b[ -/]*[0-~]?")
        .ok()
});
static TELLTALES: LazyLock<[(Finder, Level); 7]> = LazyLock::new(|| {
    let word = |word: &'static str| (Finder::new(word), if word == "warn" { Level::Warn } else { Level::Error });
    ["error", "fatal", "failed", "panic", "exception", "denied", "warn"].map(word)
});

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Info,
    #[value(alias = "warning")]
    Warn,
    Error,
}

impl Level {
    /// As a line of a log names it, all of one width.
    pub fn label(self) -> &'static str {
        ["INFO ", "WARN ", "ERROR"][self as usize]
    }

    /// The level that the line names, or else the one that its words suggest.
    pub fn of(line: &[u8]) -> Self {
        let mut words = line[..line.len().min(PREFIX_BYTES)].split(|byte| !byte.is_ascii_alphabetic());
        let named = words.find_map(|word| match word {
            b"INFO" | b"DEBUG" => Some(Self::Info),
            b"WARN" | b"WARNING" => Some(Self::Warn),
            b"ERROR" => Some(Self::Error),
            _ => None,
        });
        named.unwrap_or_else(|| {
            let lower = line.to_ascii_lowercase();
            TELLTALES.iter().find(|(word, _)| word.find(&lower).is_some()).map_or(Self::Info, |(_, level)| *level)
        })
    }
}

/// What is searched for. A capital letter in it makes case count.
#[derive(Debug, Clone)]
pub struct Needle {
    finder: Finder<'static>,
    is_exact: bool,
}

impl Needle {
    pub fn new(text: &str) -> Option<Self> {
        (!text.is_empty())
            .then(|| Self { finder: Finder::new(text).into_owned(), is_exact: text.chars().any(char::is_uppercase) })
    }

    pub fn length(&self) -> usize {
        self.finder.needle().len()
    }

    /// Where each match starts.
    pub fn ordinals(&self, text: &[u8]) -> Vec<usize> {
        if self.is_exact {
            self.finder.find_iter(text).collect()
        } else {
            self.finder.find_iter(&text.to_ascii_lowercase()).collect()
        }
    }

    /// A colour in the middle of the words does not hide them.
    pub fn is_in(&self, line: &[u8]) -> bool {
        let has_escape = memchr::memchr(0x1b, line).is_some();
        !if has_escape { self.ordinals(plain_text(line).as_bytes()) } else { self.ordinals(line) }.is_empty()
    }
}

/// `kept` is `$1` to keep the colours.
pub fn without_escapes(line: &[u8], kept: &str) -> String {
    let text = String::from_utf8_lossy(line.trim_ascii_end());
    ESCAPE.as_ref().map_or(text.to_string(), |escape| escape.replace_all(&text, kept).into_owned())
}

pub fn plain_text(line: &[u8]) -> String {
    without_escapes(line, "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_named_level_beats_the_words() {
        assert_eq!(Level::of(b"2026-03-01 02:30:00 INFO  0 rows failed"), Level::Info);
        assert_eq!(Level::of(b"mysqldump: Got Error 1045"), Level::Error);
        assert_eq!(Level::of(b"Warning: Using a password"), Level::Warn);
    }
}
