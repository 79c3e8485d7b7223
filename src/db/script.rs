//! Finds the semicolons of a MySQL or SQLite script that stand outside quotes and comments.

#[derive(Debug, Clone, Copy)]
pub struct Quoting {
    pub is_mysql: bool,
    /// The quotes inside which a backslash escapes the next character.
    pub escaped: &'static [u8],
}

/// The text up to and with the next such semicolon. In a block it is only a part of a statement.
#[derive(Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// The same without the comments and spaces at its start.
    pub body: &'a str,
}

impl Piece<'_> {
    pub fn is_empty(&self) -> bool {
        matches!(self.body, "" | ";")
    }

    /// In lower case. A label keeps its colon.
    pub fn first_word(&self) -> String {
        let in_word = |c: char| c.is_alphanumeric() || "_:".contains(c);
        self.body.split(|c| !in_word(c)).next().unwrap_or_default().to_lowercase()
    }
}

fn length_through(text: &[u8], skipped: usize, end: &[u8]) -> usize {
    memchr::memmem::find(&text[skipped..], end).map_or(text.len(), |ordinal| skipped + ordinal + end.len())
}

/// A doubled quote reads as two quoted texts in a row, which ends at the same place.
fn quoted_length(text: &[u8], quoting: Quoting) -> usize {
    let escapes = quoting.escaped.contains(&text[0]);
    let mut at = 1;
    while text.get(at).is_some_and(|byte| *byte != text[0]) {
        at += if escapes && text[at] == b'\\' { 2 } else { 1 };
    }
    text.len().min(at + 1)
}

pub fn first_piece(script: &str, quoting: Quoting) -> Piece<'_> {
    let (mut at, mut start) = (0, None);
    loop {
        let rest = &script.as_bytes()[at..];
        let (length, is_code) = match rest {
            [] | [b';', ..] => {
                let text = &script[..script.len().min(at + 1)];
                return Piece { text, body: &text[start.unwrap_or(at)..] };
            }
            [b'-', b'-', next, ..] if quoting.is_mysql && *next > b' ' => (1, true),
            [b'-', b'-', ..] => (length_through(rest, 2, b"\n"), false),
            [b'#', ..] if quoting.is_mysql => (length_through(rest, 1, b"\n"), false),
            [b'/', b'*', b'!', ..] | [b'/', b'*', b'M', b'!', ..] if quoting.is_mysql => {
                // The server runs what such a comment holds, so quotes and semicolons count in it.
                (3, true)
            }
            [b'/', b'*', ..] => (length_through(rest, 2, b"*/"), false),
            [b'[', ..] if !quoting.is_mysql => (length_through(rest, 1, b"]"), true),
            [b'\'' | b'"' | b'`', ..] => (quoted_length(rest, quoting), true),
            [byte, ..] => (1, !byte.is_ascii_whitespace()),
        };
        start = start.or(is_code.then_some(at));
        at += length;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_semicolon_in_quotes_or_comments_ends_nothing() {
        let (mysql, sqlite) = (Quoting { is_mysql: true, escaped: b"'\"" }, Quoting { is_mysql: false, escaped: b"" });
        for (quoting, first, word) in [
            (mysql, "# a;\n-- b;\n/* ; */ Check table `a;\\`;", "check"),
            (mysql, "select 'é\\';', \"a\"\";\", 1--1;", "select"),
            (mysql, "again: loop do 1;", "again:"),
            (sqlite, "--a;\npragma [a;b], '\\';", "pragma"),
        ] {
            let script = format!("{first} next; 'open");
            let piece = first_piece(&script, quoting);
            assert_eq!((piece.text, piece.first_word().as_str()), (first, word));
        }
        assert!(first_piece(" -- the end", mysql).is_empty());
        assert_eq!(first_piece("'open\\", mysql).text, "'open\\");
    }
}
