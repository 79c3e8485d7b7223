//! Where a filter plainly compares a column with constants.

use super::{Expression, Spelled, Token, conjuncts};
use crate::model::odd_date;

/// The lowest and highest value that a comparison lets through, as the filter spells them.
#[derive(Debug, Clone, PartialEq)]
pub struct Interval<'a> {
    pub low: Option<&'a str>,
    pub high: Option<&'a str>,
    pub includes_high: bool,
}

fn constant((token, text): &Spelled) -> Option<&str> {
    let text = text.trim();
    (*token == Token::Literal || text.bytes().all(|byte| byte.is_ascii_digit())).then_some(text)
}

/// Reads the comparison that follows a column, and returns the tokens after it too.
fn comparison(tokens: &[Spelled]) -> Option<(Vec<Interval<'_>>, &[Spelled])> {
    let between = |low, high| Interval { low, high, includes_high: true };
    match tokens {
        [(word, _), low, (and, _), high, rest @ ..] if word.is("between") && and.is("and") => {
            Some((vec![between(Some(constant(low)?), Some(constant(high)?))], rest))
        }
        [(word, _), (Token::Symbol('('), _), list @ ..] if word.is("in") => {
            let end = list.iter().position(|(token, _)| *token == Token::Symbol(')'))?;
            let items = list[..end].split(|(token, _)| *token == Token::Symbol(','));
            let values = items.map(|item| if let [one] = item { constant(one) } else { None });
            Some((values.map(|value| value.map(|_| between(value, value))).collect::<Option<_>>()?, &list[end + 1..]))
        }
        _ => {
            let symbols = tokens.iter().take_while(|(token, _)| matches!(token, Token::Symbol('<' | '>' | '=' | '!')));
            let operator: String = symbols.map(|(_, text)| text.trim()).collect();
            let value = Some(constant(tokens.get(operator.len())?)?);
            let intervals = match operator.as_str() {
                "=" => vec![between(value, value)],
                "<" => vec![Interval { includes_high: false, ..between(None, value) }],
                "<=" => vec![between(None, value)],
                ">" | ">=" => vec![between(value, None)],
                "<>" | "!=" => vec![between(None, value), between(value, None)],
                _ => return None,
            };
            Some((intervals, &tokens[operator.len() + 1..]))
        }
    }
}

/// How many of `tokens` make one side of a comparison. Read backwards, a closing bracket is what `opens`.
fn operand_length<'t>(tokens: impl Iterator<Item = &'t Spelled>, opens: char) -> usize {
    const ENDS: [&str; 9] = ["and", "or", "xor", "not", "is", "when", "then", "else", "where"];
    let mut depth = 0;
    let is_within = |(token, _): &&Spelled| {
        match token {
            Token::Symbol(bracket @ ('(' | ')')) => depth += if *bracket == opens { 1 } else { -1 },
            Token::Symbol(',' | '|' | '&') => return depth > 0,
            _ if ENDS.iter().any(|word| token.is(word)) => return depth > 0,
            _ => {}
        }
        depth >= 0
    };
    tokens.take_while(is_within).count()
}

impl Expression {
    /// The tokens after each mention of the column.
    fn mentions(&self, column: &str) -> impl Iterator<Item = (usize, &[Spelled])> {
        let column = column.to_lowercase();
        let is_mention = move |at: &usize| {
            self.0[*at].0.name() == Some(&column) && !matches!(self.0.get(at + 1), Some((Token::Symbol('(' | '.'), _)))
        };
        (0..self.0.len()).filter(is_mention).map(|at| (at, &self.0[at + 1..]))
    }

    pub fn names(&self, column: &str) -> bool {
        self.mentions(column).next().is_some()
    }

    /// Whether `table` stands for its row, as PostgreSQL lets it, or is followed by anything but one of `columns`.
    pub fn uses_whole_row(&self, table: &str, columns: &[&str]) -> bool {
        let is_column = |name: &str| columns.iter().any(|column| column.to_lowercase() == name);
        let table = table.to_lowercase();
        let is_row = |at: usize| match &self.0[at + 1..] {
            [(Token::Symbol('.'), _), (member, _), ..] => {
                member.name().is_none_or(|name| name != table && !is_column(name))
            }
            [(Token::Symbol('('), _), ..] => false,
            _ => !is_column(&table) && !self.0[..at].last().is_some_and(|(word, _)| word.is("from") || word.is("join")),
        };
        (0..self.0.len()).any(|at| self.0[at].0.name() == Some(&table) && is_row(at))
    }

    /// Whether the order of the column's values could decide anything, and the filter names no collation.
    pub fn may_order(&self, column: &str) -> bool {
        let ordering = ["between", "greatest", "least", "min", "max", "order"];
        let is_ordering =
            |token: &Token| matches!(token, Token::Symbol('<' | '>')) || ordering.iter().any(|word| token.is(word));
        let only_matches = |rest: &[Spelled]| match rest {
            [(Token::Symbol('=' | '!' | '~'), _), ..] | [(Token::Symbol('<'), _), (Token::Symbol('>'), _), ..] => true,
            [(not, _), (word, _), ..] if not.is("not") => !word.is("between"),
            _ => rest.first().is_some_and(|(word, _)| ["in", "is", "like", "ilike"].iter().any(|own| word.is(own))),
        };
        self.0.iter().any(|(token, _)| is_ordering(token))
            && !self.0.iter().any(|(token, _)| token.is("collate"))
            && !self.mentions(column).all(|(_, rest)| only_matches(rest))
    }

    /// Whether each use of the column names a collation or a case, goes by bytes, or only tests for NULL.
    pub fn says_how_to_compare(&self, column: &str) -> bool {
        let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| token.is(word));
        self.mentions(column).all(|(at, rest)| {
            let is_logic = |(token, _): &Spelled| is_any(token, &["and", "or", "xor"]);
            let start = self.0[..at].iter().rposition(is_logic).map_or(0, |logic| logic + 1);
            let condition = &self.0[start..=at + rest.iter().position(is_logic).unwrap_or(rest.len())];
            rest.first().is_some_and(|(token, _)| *token == Token::Cast || token.is("is"))
                || condition.iter().any(|(token, _)| is_any(token, &["collate", "binary"]))
                || self.0[start..at].iter().any(|(token, _)| is_any(token, &["lower", "upper", "hex", "length"]))
        })
    }

    /// Whether it may match letters beyond ASCII across their cases, which the collation "C" does not, and names no collation.
    pub fn may_fold_case(&self) -> bool {
        let words = ["lower", "upper", "initcap", "ilike", "regexp_like", "regexp_match"];
        let folds = |token: &Token| *token == Token::Symbol('~') || words.iter().any(|word| token.is(word));
        self.0.iter().any(|(token, _)| folds(token))
            && self.literals().any(|text| !text.is_ascii())
            && !self.0.iter().any(|(token, _)| token.is("collate"))
    }

    /// Whether the column is used whole, and not by a path or as a function's argument.
    pub fn compares_whole(&self, column: &str) -> bool {
        self.mentions(column).any(|(at, rest)| match rest {
            [(Token::Symbol('-' | ','), _), ..] => false,
            [(Token::Symbol(')'), _), ..] => at > 0 && matches!(self.0[at - 1].0, Token::Symbol('=' | '<' | '>')),
            _ => !rest.first().is_some_and(|(word, _)| word.is("is") || word.is("as")),
        })
    }

    /// Whether it may turn a value into text, other than a constant.
    pub fn may_print(&self) -> bool {
        let is_text =
            |token: &Token| ["text", "varchar", "char", "character", "bpchar"].iter().any(|word| token.is(word));
        self.0.windows(3).any(|three| match [&three[0].0, &three[1].0, &three[2].0] {
            [Token::Literal, Token::Cast, _] => false,
            [_, Token::Symbol('|'), Token::Symbol('|')] => true,
            [_, cast, kind] => (*cast == Token::Cast || cast.is("as")) && is_text(kind),
        }) || self.calls().any(|call| ["concat", "concat_ws", "format", "text", "quote_literal"].contains(&call))
    }

    pub fn has_null_in_array_literal(&self) -> bool {
        self.0
            .iter()
            .any(|(token, text)| *token == Token::Literal && text.contains('{') && text.to_lowercase().contains("null"))
    }

    /// Whether it has `= NULL` or `NULL =`.
    pub fn equates_with_null(&self) -> bool {
        let tokens = self.0.iter().map(|(token, _)| token).filter(|token| !matches!(token, Token::Symbol('(' | ')')));
        let is_pair = |null: &Token, sign: &Token| null.is("null") && *sign == Token::Symbol('=');
        Vec::from_iter(tokens).windows(2).any(|pair| is_pair(pair[0], pair[1]) || is_pair(pair[1], pair[0]))
    }

    pub fn tests_for_null(&self, column: &str) -> bool {
        self.mentions(column)
            .any(|(_, rest)| matches!(rest, [(is, _), (null, _), ..] if is.is("is") && null.is("null")))
    }

    pub fn has_pipes(&self) -> bool {
        self.0.windows(2).any(|pair| pair.iter().all(|(token, _)| *token == Token::Symbol('|')))
    }

    /// The text of each literal, from after its opening quote.
    fn literals(&self) -> impl Iterator<Item = &str> {
        let literals = self.0.iter().filter(|(token, _)| *token == Token::Literal);
        literals.filter_map(|(_, text)| Some(text.split_once(['\'', '"'])?.1))
    }

    pub fn has_date_literal(&self) -> bool {
        self.literals().any(|text| text.bytes().take_while(u8::is_ascii_digit).count() >= 4)
    }

    pub fn has_string_in_double_quotes(&self, content: &str) -> bool {
        let quoted = format!("\"{content}\"");
        self.0.iter().any(|(token, text)| *token == Token::Literal && text.trim().eq_ignore_ascii_case(&quoted))
    }

    /// The other side of each comparison that has the column alone on one side.
    pub fn operands_of(&self, column: &str) -> Vec<String> {
        let is_sign = |(token, _): &&Spelled| matches!(token, Token::Symbol('<' | '>' | '=' | '!'));
        let mut operands = Vec::new();
        for (at, rest) in self.mentions(column) {
            let is_qualifier = |pair: &&[Spelled]| pair[1].0 == Token::Symbol('.');
            let before = &self.0[..at - 2 * self.0[..at].rchunks_exact(2).take_while(is_qualifier).count()];
            let rest = if rest.first().is_some_and(|(word, _)| word.is("not")) { &rest[1..] } else { rest };
            match (before.iter().rev().take_while(is_sign).count(), rest.iter().take_while(is_sign).count()) {
                _ if rest.first().is_some_and(|(word, _)| word.is("between")) => {
                    let low = &rest[1..][..operand_length(rest[1..].iter(), '(')];
                    let rest = rest.get(low.len() + 2..).unwrap_or_default();
                    operands.extend([low, &rest[..operand_length(rest.iter(), '(')]]);
                }
                (_, signs @ 1..) => operands.push(&rest[signs..][..operand_length(rest[signs..].iter(), '(')]),
                (signs @ 1.., _) if operand_length(rest.iter(), '(') == 0 => {
                    let before = &before[..before.len() - signs];
                    operands.push(&before[before.len() - operand_length(before.iter().rev(), ')')..]);
                }
                _ => {}
            }
        }
        operands.into_iter().map(|tokens| Self(tokens.to_vec()).text()).collect()
    }

    pub fn has_odd_date(&self) -> bool {
        self.literals().any(|text| odd_date(text.as_bytes()).is_some())
    }

    /// Whether it has a literal such as `'-1 day 2 hours'`, or makes an interval of other text.
    pub fn may_read_signed_interval(&self) -> bool {
        let has_one_sign = |text: &str| {
            let mut parts = text.split_whitespace();
            parts.next().is_some_and(|first| first.starts_with('-'))
                && parts.clone().any(|part| part.starts_with(|c: char| c.is_ascii_digit()))
                && !parts.any(|part| part.starts_with(['-', '+']))
        };
        self.literals().any(has_one_sign)
            || self.0.windows(3).any(|three| {
                three[0].0 != Token::Literal
                    && (three[1].0 == Token::Cast || three[1].0.is("as"))
                    && three[2].0.is("interval")
            })
    }

    pub fn has_empty_string(&self) -> bool {
        self.0.iter().any(|(token, text)| *token == Token::Literal && ["''", "\"\""].contains(&text.trim()))
    }

    /// For each condition that is nothing but such a comparison of `column`, the intervals that it lets through.
    pub fn intervals(&self, column: &str) -> Vec<Vec<Interval<'_>>> {
        let column = column.to_lowercase();
        let mut found = Vec::new();
        for condition in conjuncts(&self.0) {
            if let [(name, _), rest @ ..] = condition
                && name.name() == Some(&column)
                && let Some((intervals, [])) = comparison(rest)
            {
                found.push(intervals);
            }
        }
        found
    }

    /// The constants that `column` is compared with, unless the filter does anything else with it.
    pub fn constants_compared_with(&self, column: &str) -> Option<Vec<&str>> {
        let is_logic = |token: &Token| ["and", "or", "not"].iter().any(|word| token.is(word));
        let mut constants = Vec::new();
        for (at, rest) in self.mentions(column) {
            let before = at.checked_sub(1).map(|before| &self.0[before].0);
            if !before.is_none_or(|token| is_logic(token) || matches!(token, Token::Symbol('(' | '.'))) {
                return None;
            }
            let rest = if rest.first()?.0.is("not") { &rest[1..] } else { rest };
            if rest.first()?.0.is("is") || rest[0].0.is("like") {
                continue;
            }
            let (intervals, after) = comparison(rest)?;
            if !after.first().is_none_or(|(token, _)| is_logic(token) || *token == Token::Symbol(')')) {
                return None;
            }
            constants.extend(intervals.into_iter().flat_map(|interval| [interval.low, interval.high]).flatten());
        }
        Some(constants)
    }
}
