//! Checks that a user's filter is one expression, and finds the parts that an index can answer.
//! The server has the last word on everything else.

pub mod comparisons;
mod drift;
mod selections;

pub use selections::Selected;

use super::errors::{Invalid, invalid};

const LONGEST_BYTES: usize = 256 * 1024;
const DEEPEST_NESTING: usize = 64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    MySql { backslash_escapes: bool, ansi_quotes: bool },
    Postgres,
    Sqlite,
}

impl Syntax {
    pub fn in_sql_mode(mode: &str) -> Self {
        let has = |name: &str| mode.split(',').any(|own| own == name);
        Self::MySql { backslash_escapes: !has("NO_BACKSLASH_ESCAPES"), ansi_quotes: has("ANSI_QUOTES") }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Token {
    /// A keyword or a bare name, in lower case.
    Word(String),
    /// A quoted name, in lower case.
    Name(String),
    Literal,
    /// PostgreSQL's `::`.
    Cast,
    Symbol(char),
}

impl Token {
    fn is(&self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word == keyword)
    }

    fn name(&self) -> Option<&str> {
        match self {
            Self::Word(name) | Self::Name(name) => Some(name),
            _ => None,
        }
    }
}

/// A token with its text, which starts with a space if anything separated it from the one before.
type Spelled = (Token, String);

/// One of the conditions that a filter joins with AND.
#[derive(Debug, Clone)]
pub struct Condition {
    pub sql: String,
    /// Set when the condition compares one column with constants.
    pub range: Option<ColumnRange>,
}

#[derive(Debug, Clone)]
pub struct ColumnRange {
    pub column: String,
    /// An equality lets an index go on to its next column.
    pub equality: bool,
}

#[derive(Debug, Clone)]
pub struct Expression(Vec<Spelled>);

impl Expression {
    pub fn parse(text: &str, syntax: Syntax) -> Result<Self, Invalid> {
        if text.len() > LONGEST_BYTES {
            invalid!("the filter is longer than {} KiB", LONGEST_BYTES / 1024);
        }
        let mut tokens = tokenize(text, syntax)?;
        while tokens.last().is_some_and(|(token, _)| *token == Token::Symbol(';')) {
            tokens.pop();
        }
        let mut depth = 0usize;
        for (token, _) in &tokens {
            match token {
                Token::Symbol('(') if depth == DEEPEST_NESTING => {
                    invalid!("the filter nests deeper than {DEEPEST_NESTING} brackets")
                }
                Token::Symbol('(') => depth += 1,
                Token::Symbol(')') if depth == 0 => invalid!("the filter closes a bracket that it never opened"),
                Token::Symbol(')') => depth -= 1,
                Token::Symbol(';') => invalid!("the filter contains a second statement; it must be one expression"),
                Token::Symbol('?') if syntax == Syntax::Postgres => {}
                Token::Symbol('?' | '\0') => invalid!("the filter contains a '?' or a NUL outside quotes"),
                _ => {}
            }
        }
        match tokens.first() {
            None => invalid!("the filter is empty; write 1=1 to mean every row"),
            Some((token, _)) if token.is("where") => invalid!("write the filter without the word WHERE"),
            _ if depth > 0 => invalid!("the filter leaves a bracket open"),
            _ => Ok(Self(tokens)),
        }
    }

    /// For a job file, whose server is not yet known.
    pub fn check_for_any_server(text: &str) -> Result<(), Invalid> {
        let as_mysql = Self::parse(text, Syntax::in_sql_mode(""));
        let otherwise = || Self::parse(text, Syntax::Sqlite).or_else(|_| Self::parse(text, Syntax::Postgres));
        as_mysql.or_else(|error| otherwise().map_err(|_| error)).map(drop)
    }

    /// Without its comments and its closing semicolon.
    pub fn text(&self) -> String {
        self.0.iter().map(|(_, text)| text.as_str()).collect()
    }

    /// The conditions whose conjunction is the whole filter.
    pub fn conditions(&self, columns: &[&str]) -> Vec<Condition> {
        let describe = |tokens: &[Spelled]| Condition {
            sql: tokens.iter().map(|(_, text)| text.as_str()).collect::<String>().trim().to_owned(),
            range: column_range(tokens, columns),
        };
        conjuncts(&self.0).into_iter().map(describe).collect()
    }
}

fn tokenize(text: &str, syntax: Syntax) -> Result<Vec<Spelled>, Invalid> {
    let mysql = matches!(syntax, Syntax::MySql { .. });
    let is_word = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '$') || !c.is_ascii();
    let mut rest = text;
    let mut gap = "";
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let dashes = rest.strip_prefix("--").is_some_and(|tail| !mysql || tail.chars().next().is_none_or(|c| c <= ' '));
        let (token, length) = match first {
            _ if first.is_whitespace() => (None, first.len_utf8()),
            _ if syntax == Syntax::Postgres
                && let Some(own) = postgres_token(rest)? =>
            {
                own
            }
            _ if dashes || (mysql && first == '#') => (None, rest.find('\n').unwrap_or(rest.len())),
            _ if rest.starts_with("/*!") || rest.starts_with("/*M!") => {
                invalid!("the filter contains a comment that the server would run")
            }
            _ if rest.starts_with("/*") => match rest[2..].find("*/") {
                Some(end) => (None, end + 4),
                None => invalid!("the filter leaves a comment open"),
            },
            '\'' | '"' | '`' | '[' if first != '[' || !mysql => {
                let is_name =
                    first != '\'' && (first != '"' || !matches!(syntax, Syntax::MySql { ansi_quotes: false, .. }));
                let escapes = !is_name && matches!(syntax, Syntax::MySql { backslash_escapes: true, .. });
                let length = quoted_length(rest, if first == '[' { b']' } else { first as u8 }, escapes)?;
                (Some(if is_name { Token::Name(rest[1..length - 1].to_lowercase()) } else { Token::Literal }), length)
            }
            _ if is_word(first) => {
                let length = rest.find(|c: char| !is_word(c) || c.is_whitespace()).unwrap_or(rest.len());
                (Some(Token::Word(rest[..length].to_lowercase())), length)
            }
            _ => (Some(Token::Symbol(first)), 1),
        };
        match token {
            Some(token) => tokens.push((token, format!("{}{}", std::mem::take(&mut gap), &rest[..length]))),
            None => gap = " ",
        }
        rest = &rest[length..];
    }
    Ok(tokens)
}

/// What PostgreSQL alone reads as one token or comment, if `text` starts with that.
fn postgres_token(text: &str) -> Result<Option<(Option<Token>, usize)>, Invalid> {
    let in_tag = |c: char| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii();
    Ok(Some(match text.as_bytes() {
        [b':', b':', ..] => (Some(Token::Cast), 2),
        [symbol @ (b'[' | b'`'), ..] => (Some(Token::Symbol(char::from(*symbol))), 1),
        [b'e' | b'E', b'\'', ..] => (Some(Token::Literal), 1 + quoted_length(&text[1..], b'\'', true)?),
        [b'-', b'-', ..] => (None, text.find(['\n', '\r']).unwrap_or(text.len())),
        [b'/', b'*', ..] => {
            let mut depth = 1;
            let mut at = 2;
            while depth > 0 {
                match text.as_bytes()[at..] {
                    [b'/', b'*', ..] => (depth, at) = (depth + 1, at + 2),
                    [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
                    [] => invalid!("the filter leaves a comment open"),
                    _ => at += 1,
                }
            }
            (None, at)
        }
        [b'$', ..] => {
            let name = text[1..].split(|c| !in_tag(c)).next().unwrap_or_default();
            let tag = format!("${name}$");
            let body = if !name.starts_with(|c: char| c.is_ascii_digit()) { text.strip_prefix(&tag) } else { None };
            match body.and_then(|body| body.find(&tag)) {
                Some(length) => (Some(Token::Literal), length + 2 * tag.len()),
                None => invalid!("the filter contains a '$' that opens no closed quote"),
            }
        }
        _ => return Ok(None),
    }))
}

fn quoted_length(text: &str, close: u8, escapes: bool) -> Result<usize, Invalid> {
    let bytes = text.as_bytes();
    let mut at = 1;
    while let Some(&byte) = bytes.get(at) {
        if (escapes && byte == b'\\') || (byte == close && close != b']' && bytes.get(at + 1) == Some(&close)) {
            at += 1;
        } else if byte == close {
            return Ok(at + 1);
        }
        at += 1;
    }
    invalid!("the filter leaves a quote open")
}

/// Positions of the tokens that stand outside every bracket and CASE.
fn outermost(tokens: &[Spelled]) -> Vec<usize> {
    let mut brackets = 0usize;
    let mut cases = 0usize;
    let mut found = Vec::new();
    for (at, (token, _)) in tokens.iter().enumerate() {
        match token {
            Token::Symbol('(') => brackets += 1,
            Token::Symbol(')') => brackets = brackets.saturating_sub(1),
            _ if brackets > 0 => {}
            _ if token.is("case") => cases += 1,
            _ if token.is("end") && cases > 0 => cases -= 1,
            _ if cases == 0 => found.push(at),
            _ => {}
        }
    }
    found
}

fn has_alternatives(tokens: &[Spelled]) -> bool {
    let loose = |token: &Token| {
        token.is("or") || token.is("xor") || token.is("select") || matches!(token, Token::Symbol('|' | ':' | ','))
    };
    outermost(tokens).iter().any(|at| loose(&tokens[*at].0))
}

fn conjuncts(tokens: &[Spelled]) -> Vec<&[Spelled]> {
    let outer = outermost(tokens);
    if let [(Token::Symbol('('), _), inner @ .., (Token::Symbol(')'), _)] = tokens
        && outer.is_empty()
        && !inner.is_empty()
        && !has_alternatives(inner)
    {
        return conjuncts(inner);
    }
    if has_alternatives(tokens) {
        return vec![tokens];
    }
    let mut open_betweens = 0usize;
    let (mut parts, mut start) = (Vec::new(), 0);
    for at in outer {
        if tokens[at].0.is("between") {
            open_betweens += 1;
        } else if tokens[at].0.is("and") && open_betweens > 0 {
            open_betweens -= 1;
        } else if tokens[at].0.is("and") {
            parts.extend(conjuncts(&tokens[start..at]));
            start = at + 1;
        }
    }
    if start == 0 {
        parts.push(tokens)
    } else {
        parts.extend(conjuncts(&tokens[start..]))
    }
    parts
}

fn column_range(tokens: &[Spelled], columns: &[&str]) -> Option<ColumnRange> {
    let plain: Vec<&Token> = tokens.iter().map(|(token, _)| token).collect();
    let column_at = |at: usize| {
        // `INTERVAL 70 DAY` and `DATE(…)` do not name the columns `day` and `date`.
        let unit = at >= 2 && plain[at - 2].is("interval");
        let call = matches!(plain.get(at + 1), Some(Token::Symbol('(')));
        columns.iter().find(|column| !unit && !call && plain[at].name() == Some(&column.to_lowercase()))
    };
    let mentions: Vec<usize> = (0..plain.len()).filter(|at| column_at(*at).is_some()).collect();
    let [at] = mentions[..] else { return None };
    if has_alternatives(tokens) || plain.iter().any(|token| token.is("select")) {
        return None;
    }
    let leads = at == 0 || (at == 2 && *plain[1] == Token::Symbol('.'));
    let equality = match (&plain[..at], &plain[at + 1..]) {
        (_, [Token::Symbol('<'), Token::Symbol('>'), ..]) | ([.., Token::Symbol('<'), Token::Symbol('>')], _) => {
            return None;
        }
        (_, [Token::Symbol('='), ..]) if leads => true,
        (_, [word, ..]) if leads && word.is("in") => true,
        (_, [Token::Symbol('<' | '>'), ..]) if leads => false,
        (_, [word, ..]) if leads && word.is("between") => false,
        ([.., Token::Symbol('<' | '>')] | [.., Token::Symbol('<' | '>'), Token::Symbol('=')], []) => false,
        _ => return None,
    };
    Some(ColumnRange { column: (*column_at(at)?).to_owned(), equality })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MYSQL: Syntax = Syntax::MySql { backslash_escapes: true, ansi_quotes: false };

    fn parts(text: &str) -> Vec<(String, Option<String>)> {
        let conditions = Expression::parse(text, MYSQL).unwrap().conditions(&["ts", "state", "day"]);
        conditions.into_iter().map(|condition| (condition.sql, condition.range.map(|range| range.column))).collect()
    }

    #[test]
    fn splits_only_where_and_binds_last() {
        let part = |sql: &str, column: Option<&str>| (sql.to_owned(), column.map(str::to_owned));
        assert_eq!(
            parts("(`ts` BETWEEN 1 AND 2 AND state <> 'a and b') -- why\n AND NOW() - INTERVAL 7 DAY > ts;"),
            [
                part("`ts` BETWEEN 1 AND 2", Some("ts")),
                part("state <> 'a and b'", None),
                part("NOW() - INTERVAL 7 DAY > ts", Some("ts"))
            ]
        );
        for whole in [
            "ts < 1 AND state = 2 OR 1",
            "ts < 1 AND 1 || 1",
            "CASE WHEN ts < 1 AND 1 THEN 1 END",
            "(SELECT 1 AND ts < 1)",
            "ts < state",
        ] {
            assert_eq!(parts(whole), [part(whole, None)]);
        }
    }

    #[test]
    fn postgres_has_its_own_quotes_casts_and_comments() {
        let text = "ts < '2020'::date AND doc ? $a$ ; $$ $a$ /* /* ; */ ; */ AND v[1] <> E'\\'; '";
        let conditions = Expression::parse(text, Syntax::Postgres).unwrap().conditions(&["ts"]);
        assert_eq!(
            conditions.iter().map(|condition| condition.range.is_some()).collect::<Vec<_>>(),
            [true, false, false]
        );
        for text in ["a = '\\'; SELECT '", "a = $$'$$; SELECT '", "a[1; SELECT 1]", "a --\r; SELECT 1", "a = $1"] {
            assert!(Expression::parse(text, Syntax::Postgres).is_err(), "{text}");
        }
    }

    #[test]
    fn nothing_escapes_the_expression() {
        let deep = "(".repeat(100_000);
        for (text, cause) in [
            ("1; DROP TABLE t", "second statement"),
            ("1) OR (1", "never opened"),
            ("a = '\\'' ; SELECT '", "quote open"),
            ("1 /*! ; DROP TABLE t */", "would run"),
            ("1 /* ", "comment open"),
            (" -- nothing", "empty"),
            (&deep, "nests deeper"),
        ] {
            let error = Expression::parse(text, MYSQL).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
        assert!(Expression::parse("a = '\\'; DROP TABLE t; -- '", MYSQL).is_ok());
        assert!(
            Expression::parse("a = '\\'; DROP TABLE t; -- '", Syntax::in_sql_mode("NO_BACKSLASH_ESCAPES")).is_err()
        );
    }
}
