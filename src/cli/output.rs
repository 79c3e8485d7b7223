//! Printing. Users' text passes through here, so that it cannot steer the terminal.

use std::io::{ErrorKind, IsTerminal, Write};

use anyhow::Result;
use clap::Args;
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use crate::model::{one_line, printable, refuse};

#[derive(Args, Clone, Copy)]
pub struct Format {
    /// Print one JSON value on standard output
    #[arg(long)]
    pub json: bool,
}

impl Format {
    /// Prints `items` as a JSON array, or as a table with a row for each.
    pub fn list<T: Serialize, const N: usize>(
        self,
        items: Vec<T>,
        header: [&str; N],
        row: impl FnMut(T) -> [String; N],
    ) -> Result<()> {
        if self.json { json(&items) } else { table(header, items.into_iter().map(row)) }
    }
}

/// A reader that leaves early, such as `head`, changes neither what a command does nor its exit code.
fn print(text: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

pub fn say(text: impl AsRef<str>) -> Result<()> {
    print(&printable(text.as_ref()))
}

/// To standard error. It cannot fail, since a run goes on after its terminal has hung up.
/// An error can quote a URL that was given where none belongs.
pub fn without_passwords(text: &str) -> String {
    let password = regex_lite::Regex::new(r"(://[^\s:/@]*):\S*@").expect("a valid pattern");
    let by_keyword = regex_lite::Regex::new(r"(password\s*=).*").expect("a valid pattern");
    by_keyword.replace_all(&password.replace_all(text, "$1@"), "$1…").into_owned()
}

pub fn note(text: impl AsRef<str>) {
    let _ = writeln!(std::io::stderr(), "{}", printable(text.as_ref()));
}

pub fn json(value: &impl Serialize) -> Result<()> {
    print(&serde_json::to_string_pretty(value)?)
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let lines: Vec<[String; N]> =
        std::iter::once(header.map(str::to_owned)).chain(rows).map(|row| row.map(|cell| one_line(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| lines.iter().map(|line| line[column].width()).max().unwrap_or(0));
    let padded = |(cell, width): (&String, usize)| format!("{cell}{}", " ".repeat(width - cell.width() + 2));
    lines.iter().try_for_each(|line| say(line.iter().zip(widths).map(padded).collect::<String>().trim_end()))
}

/// Labelled lines, aligned.
pub fn fields(lines: &[(&str, String)]) -> String {
    let width = lines.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    lines.iter().map(|(label, text)| format!("{label:width$}  {text}")).collect::<Vec<_>>().join("\n")
}

pub fn or_dash(text: Option<impl ToString>) -> String {
    text.map_or("-".to_owned(), |text| text.to_string())
}

pub fn can_ask() -> bool {
    std::io::stdin().is_terminal()
}

pub fn ask(question: &str) -> Result<String> {
    write!(std::io::stderr(), "{} ", one_line(question))?;
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}

/// With no terminal and no `--yes`, it refuses.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    if !yes && !can_ask() {
        refuse!("there is no terminal to ask on; pass --yes to go on");
    }
    if !yes && !["y", "yes"].contains(&ask(&format!("{question} [y/N]"))?.to_lowercase().as_str()) {
        anyhow::bail!("declined; nothing was changed");
    }
    Ok(())
}
