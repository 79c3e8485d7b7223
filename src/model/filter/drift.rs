//! The parts of a filter whose value can change while a run goes on.

use std::ops::Range;

use super::{Expression, Spelled, Token};

const CLOCK_WORDS: [&str; 8] = [
    "current_timestamp",
    "current_date",
    "current_time",
    "localtime",
    "localtimestamp",
    "utc_timestamp",
    "utc_date",
    "utc_time",
];
const CLOCK_CALLS: [&str; 8] = [
    "now",
    "curdate",
    "curtime",
    "sysdate",
    "unix_timestamp",
    "clock_timestamp",
    "statement_timestamp",
    "transaction_timestamp",
];
/// SQLite's, which read the clock when they are given 'now' or nothing.
const DATE_CALLS: [&str; 6] = ["date", "time", "datetime", "julianday", "unixepoch", "strftime"];
const RANDOM_CALLS: [&str; 6] = ["rand", "random", "randomblob", "uuid", "uuid_short", "gen_random_uuid"];
/// A subquery after one of these is a set of rows, and not one value.
const TAKE_SETS: [&str; 6] = ["in", "exists", "any", "all", "some", "array"];
const END_TABLE_LIST: [&str; 9] =
    ["where", "group", "order", "having", "limit", "union", "except", "intersect", "select"];

fn is_any(token: &Token, words: &[&str]) -> bool {
    words.iter().any(|word| token.is(word))
}

/// The ordinal after the bracket that closes the one at `open`.
fn after_bracket(tokens: &[Spelled], open: usize) -> Option<usize> {
    let mut depth = 0usize;
    for (at, (token, _)) in tokens.iter().enumerate().skip(open) {
        match token {
            Token::Symbol('(') => depth += 1,
            _ if depth == 0 => return None,
            Token::Symbol(')') if depth == 1 => return Some(at + 1),
            Token::Symbol(')') => depth -= 1,
            _ => {}
        }
    }
    None
}

impl Expression {
    fn subquery_at(&self, at: usize) -> Option<Range<usize>> {
        let opens = self.0[at].0 == Token::Symbol('(') && is_any(&self.0.get(at + 1)?.0, &["select", "with"]);
        Some(at..opens.then(|| after_bracket(&self.0, at))??)
    }

    fn clock_at(&self, at: usize) -> Option<Range<usize>> {
        let token = &self.0[at].0;
        let call_end = after_bracket(&self.0, at + 1);
        if at > 0 && self.0[at - 1].0 == Token::Symbol('.') {
            return None;
        }
        if is_any(token, &CLOCK_WORDS) {
            return Some(at..call_end.unwrap_or(at + 1));
        }
        let arguments = &self.0[at + 2..call_end? - 1];
        let says_now = arguments.len() < 2 && arguments.iter().all(|(token, _)| *token == Token::Literal)
            || arguments.iter().any(|(_, text)| text.trim().eq_ignore_ascii_case("'now'"));
        (is_any(token, &CLOCK_CALLS) || is_any(token, &DATE_CALLS) && says_now).then_some(at..call_end?)
    }

    /// The first reading of the clock, or outermost subquery that stands for one value, from the token `from` on.
    pub fn drifting_part(&self, from: usize) -> Option<(Range<usize>, String)> {
        let mut subquery_end = 0;
        for at in 0..self.0.len() {
            let subquery = if at < subquery_end { None } else { self.subquery_at(at) };
            subquery_end = subquery.as_ref().map_or(subquery_end, |subquery| subquery.end);
            if at < from {
                continue;
            }
            let is_set = at > 0 && is_any(&self.0[at - 1].0, &TAKE_SETS);
            let single_value = if is_set { None } else { subquery };
            if let Some(part) = single_value.or_else(|| self.clock_at(at)) {
                return Some((part.clone(), Self(self.0[part].to_vec()).text()));
            }
        }
        None
    }

    pub fn replace(&mut self, part: Range<usize>, constant: &str) {
        self.0.splice(part, [(Token::Literal, format!(" {constant}"))]);
    }

    /// The names that a bracket follows, in lower case.
    pub fn calls(&self) -> impl Iterator<Item = &str> {
        self.0.windows(2).filter(|pair| pair[1].0 == Token::Symbol('(')).filter_map(|pair| pair[0].0.name())
    }

    pub fn random_call(&self) -> Option<&str> {
        self.calls().find(|name| RANDOM_CALLS.contains(name))
    }

    /// The tables that its subqueries read, each with its database if that is given, in lower case.
    pub fn tables_read(&self) -> Vec<(Option<&str>, &str)> {
        // For each open bracket: whether it has a query, and whether that is in its list of tables.
        let mut brackets = vec![(false, false)];
        let (mut tables, mut expects_table) = (Vec::new(), false);
        for (at, (token, _)) in self.0.iter().enumerate() {
            let Some((is_query, in_list)) = brackets.last_mut() else { break };
            let was_expected = std::mem::take(&mut expects_table);
            match token {
                Token::Symbol('(') => {
                    brackets.push((false, was_expected));
                    expects_table = was_expected;
                }
                Token::Symbol(')') => drop(brackets.pop()),
                Token::Symbol(',') => expects_table = *in_list,
                _ if is_any(token, &END_TABLE_LIST) => (*is_query, *in_list) = (true, false),
                _ if token.is("from") && *is_query => (*in_list, expects_table) = (true, true),
                _ if is_any(token, &["join", "straight_join", "table", "only"]) => expects_table = true,
                _ if was_expected => match &self.0[at + 1..] {
                    [(Token::Symbol('.'), _), (table, _), ..] => {
                        tables.extend(table.name().map(|name| (token.name(), name)))
                    }
                    _ => tables.extend(token.name().map(|name| (None, name))),
                },
                _ => {}
            }
        }
        tables
    }
}

#[cfg(test)]
mod tests {
    use super::super::Syntax;
    use super::*;

    fn parsed(text: &str) -> Expression {
        Expression::parse(text, Syntax::MySql { backslash_escapes: true }).unwrap()
    }

    #[test]
    fn clocks_and_single_values_drift_and_sets_do_not() {
        let filter = parsed(
            "a < NOW() AND b IN (SELECT (SELECT 1) FROM u WHERE c < current_date) AND d = (SELECT max(d) FROM t)",
        );
        let (mut from, mut parts) = (0, Vec::new());
        while let Some((part, text)) = filter.drifting_part(from) {
            from = part.start + 1;
            parts.push(text.trim().to_owned());
        }
        assert_eq!(parts, ["NOW()", "current_date", "(SELECT max(d) FROM t)"]);
    }

    #[test]
    fn only_a_subquerys_list_of_tables_names_tables() {
        let filter = parsed(
            "extract(day FROM t) = 1 AND EXISTS (SELECT a, t FROM u x, `Old`.v JOIN (w, y) ON t.id = x.id WHERE z IN (1, t))",
        );
        assert_eq!(filter.tables_read(), [(None, "u"), (Some("old"), "v"), (None, "w"), (None, "y")]);
    }
}
