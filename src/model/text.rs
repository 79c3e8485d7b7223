//! Numbers, durations and users' text in the form that people read.

use std::time::Duration;

/// `1234567` as `1,234,567`.
pub fn count(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1234567` as `1.2M`, for narrow columns.
pub fn short_count(number: u64) -> String {
    match number {
        0..10_000 => count(number),
        10_000..999_500 => format!("{:.0}k", number as f64 / 1e3),
        999_500..999_950_000 => format!("{:.1}M", number as f64 / 1e6),
        _ => format!("{:.1}G", number as f64 / 1e9),
    }
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub fn bytes(number: u64) -> String {
    bytesize::ByteSize(number).to_string()
}

/// The two largest units of a duration.
pub fn duration(span: Duration) -> String {
    match span.as_secs() {
        0 => format!("{}ms", span.as_millis()),
        seconds @ 1..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}

fn harmless(character: char) -> char {
    match character {
        '\n' | '\t' | '\r' => ' ',
        // Direction overrides would let a name rearrange the text around it.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if character.is_control() => char::REPLACEMENT_CHARACTER,
        _ => character,
    }
}

/// Text on one line that cannot steer a terminal.
pub fn one_line(text: &str) -> String {
    text.chars().map(harmless).collect()
}

/// Text that keeps its line breaks and tabs and cannot steer a terminal.
pub fn printable(text: &str) -> String {
    text.chars().map(|c| if matches!(c, '\n' | '\t') { c } else { harmless(c) }).collect()
}

/// At most `limit` bytes of `text`, marked when cut.
pub fn clipped(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    format!("{}...", &text[..text.floor_char_boundary(limit.saturating_sub(3))])
}

/// `; did you mean "x"?` when one of `known` is close to `typed`, otherwise nothing.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let scored =
        known.into_iter().map(|name| (strsim::normalized_damerau_levenshtein(&typed, &name.to_lowercase()), name));
    let likeliest = scored.filter(|(likeness, _)| *likeness >= 0.55).max_by(|a, b| a.0.total_cmp(&b.0));
    likeliest.map(|(_, name)| format!("; did you mean {name:?}?")).unwrap_or_default()
}

/// A name quoted as MySQL and SQLite read it.
/// A CSV cell that no spreadsheet takes for a formula.
pub fn for_spreadsheet(text: &str) -> std::borrow::Cow<'_, str> {
    let is_formula = text.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    if is_formula && !text.parse::<f64>().is_ok_and(f64::is_finite) { format!("'{text}").into() } else { text.into() }
}

pub fn backticked(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Either half of `DATABASE.TABLE`, as a step spells it.
pub fn backticked_if_needed(name: &str) -> String {
    if name.contains(['.', '`']) { backticked(name) } else { name.to_owned() }
}

/// A file's text as if it had been saved without a byte-order mark or CRLF.
pub fn as_saved_plainly(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

/// A short, stable name for any text, safe in a path or a server's lock name.
pub fn fingerprint(text: &str) -> String {
    hex::encode(&ring::digest::digest(&ring::digest::SHA256, text.as_bytes()).as_ref()[..12])
}

/// The first few of many names, and a count of the rest.
pub fn some_of<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 5;
    let names: Vec<&str> = names.into_iter().collect();
    match names.split_at_checked(SHOWN).filter(|(_, rest)| !rest.is_empty()) {
        Some((first, rest)) => format!("{} and {} more", first.join(", "), count(rest.len() as u64)),
        None => names.join(", "),
    }
}
