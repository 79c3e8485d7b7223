//! The signs that the console draws with, and their ASCII stand-ins.

use ratatui::buffer::Buffer;

use crate::console::Tone;
use crate::model::{Status, one_line};

/// Each status has a sign of its own, so that none depends on colour.
pub fn status_sign(status: Status) -> (&'static str, Tone) {
    match status {
        Status::Queued => ("○", Tone::Muted),
        Status::Running => ("►", Tone::Accent),
        Status::Paused => ("‖", Tone::Warn),
        Status::Succeeded => ("✓", Tone::Good),
        Status::Partial => ("◐", Tone::Warn),
        Status::Stopped => ("□", Tone::Good),
        Status::Failed => ("✗", Tone::Bad),
        Status::TimedOut => ("!", Tone::Bad),
        Status::Killed => ("†", Tone::Warn),
        Status::Lost => ("?", Tone::Bad),
        Status::Skipped => ("-", Tone::Muted),
    }
}

/// Digits three lines tall. A percent sign keeps its own size, since blocks cannot draw one.
pub fn large_digits(text: &str) -> [String; 3] {
    const DIGITS: [[&str; 10]; 3] = [
        ["█▀█", "▀█ ", "▀▀█", "▀▀█", "█ █", "█▀▀", "█▀▀", "▀▀█", "█▀█", "█▀█"],
        ["█ █", " █ ", "█▀▀", " ▀█", "▀▀█", "▀▀█", "█▀█", "  █", "█▀█", "▀▀█"],
        ["▀▀▀", "▀▀▀", "▀▀▀", "▀▀▀", "  ▀", "▀▀▀", "▀▀▀", "  ▀", "▀▀▀", "▀▀▀"],
    ];
    std::array::from_fn(|line| {
        let shape = |character: char| match (character.to_digit(10), character) {
            (Some(digit), _) => DIGITS[line][digit as usize],
            (None, '.') => [" ", " ", "▀"][line],
            (None, '%') => [" ", "%", " "][line],
            (None, _) => ["   ", "▀▀▀", "   "][line],
        };
        text.chars().map(shape).collect::<Vec<_>>().join(" ")
    })
}

fn stand_in(sign: char) -> Option<char> {
    const PAIRS: [(&str, char); 18] = [
        ("╭╮╰╯✓", '+'),
        ("─", '-'),
        ("│", '|'),
        ("█▇▆■", '#'),
        ("▅▄▃", '='),
        ("▂▁", '_'),
        ("▀", '"'),
        ("·…", '.'),
        ("►›→", '>'),
        ("‹←", '<'),
        ("↑", '^'),
        ("↓", 'v'),
        ("○□", 'o'),
        ("‖", '='),
        ("◐", '%'),
        ("✗", 'x'),
        ("†•↵", '*'),
        ("\u{fffd}", '?'),
    ];
    PAIRS.iter().find(|(signs, _)| signs.contains(sign)).map(|(_, plain)| *plain)
}

/// The last step of every frame: whatever a screen drew, no cell can steer the terminal.
pub fn make_safe(frame: &mut Buffer, ascii: bool) {
    for cell in frame.content.iter_mut().filter(|cell| cell.symbol().bytes().any(|byte| !(b' '..=b'~').contains(&byte)))
    {
        if one_line(cell.symbol()) != cell.symbol() {
            cell.set_char(char::REPLACEMENT_CHARACTER);
        }
        if ascii && let Some(plain) = cell.symbol().chars().next().and_then(stand_in) {
            cell.set_char(plain);
        }
    }
}
