//! The session whose lock a run waits for.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::{clipped, duration, one_line};

const LONGEST_STATEMENT: usize = 300;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Blocker {
    /// What `KILL` or `pg_terminate_backend` takes.
    pub thread: u64,
    pub account: String,
    pub host: String,
    /// Of its transaction, or else of what it is doing.
    pub age_seconds: u64,
    /// Its latest, with `?` for each value. Empty where the server does not say.
    pub statement: String,
    pub is_idle: bool,
    /// The server does not say who has the lock, and this is the likeliest session.
    pub is_guess: bool,
    /// The statement that would end it.
    pub kill: String,
}

impl Blocker {
    /// Another session's values may be passwords, or its customers' data. The server may have cut the text short.
    pub fn without_values(statement: &str, strings_take_double_quotes: bool) -> String {
        static QUOTED: LazyLock<[Regex; 2]> = LazyLock::new(|| {
            // Whether a backslash escapes is the session's own setting, so nothing after one is trusted.
            [r"(?s)'[^'\\]*(?:'|.*)|\$\w*\$.*|/\*.*?\*/", r#"(?s)'[^'\\]*(?:'|.*)|"[^"\\]*(?:"|.*)|/\*.*?\*/"#]
                .map(|pattern| Regex::new(&format!(r"{pattern}|\b\d[\w.]*")).expect("a valid pattern"))
        });
        let hidden = |found: &regex_lite::Captures| if found[0].starts_with('/') { " " } else { "?" };
        let bare = QUOTED[usize::from(strings_take_double_quotes)].replace_all(statement, hidden);
        one_line(&clipped(&Vec::from_iter(bare.split_whitespace()).join(" "), LONGEST_STATEMENT))
    }

    pub fn who(&self) -> String {
        let guess = if self.is_guess { "probably " } else { "" };
        let host = if self.host.is_empty() { String::new() } else { format!("@{}", self.host) };
        format!("{guess}thread {} of {}{host}", self.thread, self.account)
    }

    pub fn state(&self) -> String {
        let age = duration(Duration::from_secs(self.age_seconds.max(1)));
        format!("{age} old and {}", if self.is_idle { "idle" } else { "at work" })
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}, {}", self.who(), self.state())?;
        if self.statement.is_empty() { Ok(()) } else { write!(out, ": {}", self.statement) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_value_is_shown() {
        for (statement, is_mysql, shown) in [
            ("UPDATE t\n SET a = 'x', b = \"y\" WHERE id = 7", true, "UPDATE t SET a = ?, b = ? WHERE id = ?"),
            ("SELECT c1 FROM t_2 WHERE card IN (4111.5e3, 0x6875)", true, "SELECT c1 FROM t_2 WHERE card IN (?, ?)"),
            ("/* it's */ ALTER ROLE \"a\" PASSWORD 'hunter", false, "ALTER ROLE \"a\" PASSWORD ?"),
            (r"SET a = 'x\'hunter', b = 'hunter'", true, "SET a = ?"),
            ("SELECT $1, $q$hunter$q$", false, "SELECT $?, ?"),
        ] {
            assert_eq!(Blocker::without_values(statement, is_mysql), shown);
        }
    }
}
