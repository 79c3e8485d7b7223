//! One line of a log: its level, its colours, and how it is laid out.

use ansi_to_tui::IntoText;
use ratatui::style::{Color, Modifier, Style};
use ratatui::text::{Line, Span};
use unicode_width::UnicodeWidthStr;

use crate::console::{Theme, Tone};
use crate::model::{Level, Needle, one_line, plain_text, without_escapes};

const TAB_STOP: usize = 8;

/// The theme shows through where the output sets no colour, and nothing blinks or hides.
fn tamed(style: Style) -> Style {
    let [fg, bg] = [style.fg, style.bg].map(|colour| colour.filter(|colour| *colour != Color::Reset));
    let unwanted = Modifier::HIDDEN | Modifier::SLOW_BLINK | Modifier::RAPID_BLINK;
    Style { fg, bg, add_modifier: style.add_modifier - unwanted, ..Style::new() }
}

#[derive(Debug, Clone)]
pub struct LogLine {
    pub start: u64,
    level: Level,
    spans: Vec<Span<'static>>,
}

/// How lines are laid out.
#[derive(Clone, Copy)]
pub struct Look<'a> {
    pub width: u16,
    pub wraps: bool,
    /// The columns that are scrolled out at the left.
    pub shift: usize,
    pub needle: Option<&'a Needle>,
}

impl LogLine {
    /// They are read together, since a colour lasts beyond its line.
    pub fn read_all(lines: &[(u64, Vec<u8>)]) -> Vec<Self> {
        let text: String =
            lines.iter().map(|(_, line)| without_escapes(line, "$1").replace('\r', " ") + "\n").collect();
        let mut styled = text.into_text().unwrap_or_default().lines.into_iter();
        let read = |(start, line): &(u64, Vec<u8>)| {
            let spans = styled.next().map_or_else(|| vec![plain_text(line).into()], |styled| styled.spans);
            let mut column = 0;
            let clean = |span: Span| {
                let mut text = String::new();
                for (ordinal, piece) in span.content.split('\t').map(one_line).enumerate() {
                    let gap = if ordinal == 0 { 0 } else { TAB_STOP - column % TAB_STOP };
                    column += gap + piece.width();
                    text += &(" ".repeat(gap) + &piece);
                }
                Span::styled(text, tamed(span.style))
            };
            Self { start: *start, level: Level::of(line), spans: spans.into_iter().map(clean).collect() }
        };
        lines.iter().map(read).collect()
    }

    /// At least one row, and at most `most`.
    pub fn rows(&self, theme: &Theme, look: Look, most: usize) -> Vec<Line<'static>> {
        let text: String = self.spans.iter().map(|span| &*span.content).collect();
        let found = look.needle.map(|needle| (needle.ordinals(text.as_bytes()), needle.length()));
        let is_found = |at: usize| {
            found.as_ref().is_some_and(|(ordinals, length)| {
                ordinals[..ordinals.partition_point(|start| *start <= at)]
                    .last()
                    .is_some_and(|start| at < start + length)
            })
        };
        let base = theme.style([Tone::Text, Tone::Warn, Tone::Bad][self.level as usize]);
        let mut rows = vec![Line::default()];
        let (mut at, mut skipped, mut used) = (0, 0, 0);
        for span in &self.spans {
            let own = if theme.output_colours { base.patch(span.style) } else { base };
            for grapheme in span.styled_graphemes(Style::new()) {
                let width = grapheme.symbol.width();
                let style = if is_found(at) { theme.style(Tone::Found) } else { own };
                let word = text
                    .get(at..)
                    .filter(|_| look.wraps && text[..at].ends_with(' '))
                    .and_then(|rest| rest.split(' ').next());
                // A word goes to the next row whole, unless that would leave much of this one empty.
                let needed = word
                    .map(UnicodeWidthStr::width)
                    .filter(|word| *word <= usize::from(look.width) / 3)
                    .unwrap_or(0)
                    .max(width);
                at += grapheme.symbol.len();
                if skipped < look.shift {
                    skipped += width;
                    continue;
                }
                if used + needed > look.width.into() && look.wraps && rows.len() < most {
                    rows.push(Line::default());
                    used = 0;
                } else if used > look.width.into() {
                    return rows;
                }
                used += width;
                let Some(row) = rows.last_mut() else { continue };
                match row.spans.last_mut().filter(|last| last.style == style) {
                    Some(last) => last.content.to_mut().push_str(grapheme.symbol),
                    None => row.push_span(Span::styled(grapheme.symbol.to_owned(), style)),
                }
            }
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Look = Look { width: 30, wraps: true, shift: 0, needle: None };

    fn rows(line: &[u8], look: Look) -> Vec<Line<'static>> {
        LogLine::read_all(&[(0, line.to_vec())])[0].rows(&Theme::plain(), look, 9)
    }

    #[test]
    fn only_colours_survive() {
        let line = rows(b"\x1b[2J\x1b]0;title\x07a\tb\x1b[31;8mred\x1b[0m\xff\x08\x1bc\rz\r\n", PLAIN).remove(0);
        assert_eq!(line.to_string(), "a       bred\u{fffd}\u{fffd} z");
        assert_eq!(line.spans[1], Span::styled("red", Style::new().red()));
    }

    #[test]
    fn a_short_word_wraps_whole() {
        let wrapped = rows(b"the table is locked by a thread", PLAIN);
        assert_eq!(wrapped.iter().map(Line::to_string).collect::<Vec<_>>(), ["the table is locked by a ", "thread"]);
    }

    #[test]
    fn wide_characters_wrap_whole_and_matches_are_marked_across_colours() {
        let wrapped = rows("a订单订单".as_bytes(), Look { width: 4, ..PLAIN });
        assert_eq!(wrapped.iter().map(Line::to_string).collect::<Vec<_>>(), ["a订", "单订", "单"]);
        let (needle, line) = (Needle::new("disk full").unwrap(), b"the \x1b[1mDisk\x1b[0m full now");
        assert!(needle.is_in(line) && !Needle::new("DISK").unwrap().is_in(line));
        let spans = rows(line, Look { needle: Some(&needle), ..PLAIN }).remove(0).spans;
        assert_eq!(spans[1], Span::styled("Disk full", Theme::plain().style(Tone::Found)));
    }
}
