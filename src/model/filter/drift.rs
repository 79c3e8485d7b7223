//! The parts of a filter whose value can change while a run goes on.

use std::ops::Range;

use super::{Expression, Spelled, Token};
use crate::model::backticked;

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
const RANDOM_CALLS: [&str; 7] = ["rownum", "rand", "random", "randomblob", "uuid", "uuid_short", "gen_random_uuid"];
/// A subquery after one of these is a set of rows, and not one value.
const TAKE_SETS: [&str; 6] = ["in", "exists", "any", "all", "some", "array"];
/// With [`END_TABLE_LIST`], the words that follow a table's name and are no alias.
const AFTER_TABLES: [&str; 14] = [
    "join",
    "straight_join",
    "inner",
    "left",
    "right",
    "full",
    "cross",
    "natural",
    "on",
    "using",
    "force",
    "use",
    "ignore",
    "partition",
];
const JOIN_SETS: [&str; 3] = ["union", "except", "intersect"];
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
    pub(super) fn subquery_at(&self, at: usize) -> Option<Range<usize>> {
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

    /// However many brackets it stands in.
    fn is_set(&self, subquery: &Range<usize>) -> bool {
        let before = self.0[..subquery.start].iter().rfind(|(token, _)| *token != Token::Symbol('('));
        let after = self.0[subquery.end..].iter().find(|(token, _)| *token != Token::Symbol(')'));
        before.is_some_and(|(token, _)| is_any(token, &TAKE_SETS))
            || before.into_iter().chain(after).any(|(token, _)| is_any(token, &JOIN_SETS))
    }

    /// For SQLite, which takes a name in double quotes for a string where it finds no such column.
    pub fn with_names_in_backticks(&self) -> String {
        let spelled = |(token, text): &Spelled| match (token, text.trim_start().strip_prefix('"')) {
            (Token::Name(_), Some(rest)) => format!(" {}", backticked(&rest[..rest.len() - 1].replace("\"\"", "\""))),
            _ => text.clone(),
        };
        self.0.iter().map(spelled).collect()
    }

    fn name_at(&self, at: usize) -> Option<String> {
        self.0.get(at)?.0.name().map(str::to_owned)
    }

    /// `unix_timestamp()` does so only with an argument, which it takes for a local time.
    pub fn reads_local_clock(&self) -> bool {
        let is_local = |part: Range<usize>| match self.0[part.start].0.name() {
            Some("unix_timestamp") => part.len() > 3,
            name => name.is_some_and(|name| !name.starts_with("utc_") && !DATE_CALLS.contains(&name)),
        };
        (0..self.0.len()).filter_map(|at| self.clock_at(at)).any(is_local)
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
            let single_value = subquery.filter(|subquery| !self.is_set(subquery));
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

    /// The names that stand before a dot.
    pub fn qualifiers(&self) -> impl Iterator<Item = &str> {
        self.0.windows(2).filter(|pair| pair[1].0 == Token::Symbol('.')).filter_map(|pair| pair[0].0.name())
    }

    /// The calls that name no schema.
    pub fn bare_calls(&self) -> impl Iterator<Item = &str> {
        let is_bare = |at: usize| at == 0 || self.0[at - 1].0 != Token::Symbol('.');
        let calls =
            self.0.windows(2).enumerate().filter(move |(at, pair)| pair[1].0 == Token::Symbol('(') && is_bare(*at));
        calls.filter_map(|(_, pair)| pair[0].0.name())
    }

    /// Whether it calls nothing but the clock, and arithmetic on that.
    pub fn calls_only_the_clock(&self) -> bool {
        let others = ["in", "and", "or", "not", "date_add", "date_sub"];
        self.calls().all(|call| CLOCK_CALLS.contains(&call) || others.contains(&call))
    }

    pub fn random_call(&self) -> Option<&str> {
        self.calls().find(|name| RANDOM_CALLS.contains(name))
    }

    /// Whether it has `@name :=`.
    pub fn sets_variable(&self) -> bool {
        self.0.windows(4).any(|four| {
            [&four[0].0, &four[2].0, &four[3].0] == [&Token::Symbol('@'), &Token::Symbol(':'), &Token::Symbol('=')]
        })
    }

    /// Whether the column is a value from which a document is built, where JSON is nested and text is quoted.
    pub fn nests_in_json(&self, column: &str) -> bool {
        let is_builder = |at: usize| at > 0 && is_any(&self.0[at - 1].0, &["json_array", "json_object"]);
        let column = column.to_lowercase();
        (0..self.0.len()).any(|at| self.0[at].0.name() == Some(&column) && is_builder(self.brackets_around(at).0))
    }

    /// The innermost brackets around the token at `at`: where they open, and their tokens but for those in further ones.
    fn brackets_around(&self, at: usize) -> (usize, Vec<&Token>) {
        let depth_change =
            |token: &Token| i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
        let mut depth = 0;
        let opens = |ordinal: &usize| {
            depth += depth_change(&self.0[*ordinal].0);
            depth > 0
        };
        let start = (0..at).rev().find(opens).unwrap_or(0);
        let (mut depth, mut own) = (0, Vec::new());
        for (token, _) in &self.0[start..] {
            depth += depth_change(token);
            match depth {
                ..=0 => break,
                1 => own.push(token),
                _ => {}
            }
        }
        (start, own)
    }

    /// Whether every subquery on `table` keeps to the rows whose `column` is the `parent_column` of one of `parents`.
    pub fn reads_only_by(&self, table: &str, column: &str, parents: &[&str], parent_column: &str) -> bool {
        let is = |token: &Token, name: &str| token.name() == Some(&name.to_lowercase());
        let places = self.places_of_tables().into_iter().filter(|(_, _, name)| *name == table.to_lowercase());
        // Whether `token` is the alias at that place, or else its name.
        let stands_for = |token: &Token, at: usize| {
            let next = self.0[at + 1..].iter().map(|(own, _)| own).find(|own| !own.is("as"));
            let alias =
                next.filter(|own| !is_any(own, &AFTER_TABLES) && !is_any(own, &END_TABLE_LIST)).and_then(Token::name);
            token.name().is_some() && token.name() == alias.or(self.0[at].0.name())
        };
        let is_parent = |token: &Token| {
            let mut places = (0..self.0.len()).filter(|at| parents.iter().any(|parent| is(&self.0[*at].0, parent)));
            places.any(|at| stands_for(token, at))
        };
        let keeps_to_link = |at: usize| {
            let is_own = |tokens: &[&Token]| match tokens {
                [.., qualifier, Token::Symbol('.'), name] => stands_for(qualifier, at) && is(name, column),
                [.., name] => is(name, column),
                [] => false,
            };
            let (start, tokens) = self.brackets_around(at);
            let is_link = |own: &[&Token], parents: &[&Token]| match (own, parents) {
                (_, [parent, Token::Symbol('.'), other]) => {
                    [1, 3].contains(&own.len())
                        && is_own(own)
                        && is_parent(parent)
                        && is(other, parent_column)
                        && own[0] != *parent
                        && !is(parent, table)
                }
                _ => false,
            };
            let joins =
                |condition: &[&Token]| match Vec::from_iter(condition.split(|token| **token == Token::Symbol('=')))[..]
                {
                    [left, right] => is_link(left, right) || is_link(right, left),
                    _ => false,
                };
            let is_listed = match (&self.0[..start], Vec::from_iter(tokens.split(|token| token.is("from"))).first()) {
                ([.., (asked, _), (not, _), (word, _)], _)
                    if not.is("not") && !is(asked, parent_column) || !word.is("in") =>
                {
                    false
                }
                ([.., (asked, _), (word, _)], Some(listed)) => {
                    word.is("in")
                        && (asked.is("not") || is(asked, parent_column))
                        && is_own(listed)
                        && listed
                            .iter()
                            .rev()
                            .skip(1)
                            .all(|token| token.name().is_some() || matches!(token, Token::Symbol('(' | '.')))
                }
                _ => false,
            };
            let mut conditions =
                tokens.split(|token| is_any(token, &["where", "and", "on", "join", "limit", "group", "order"]));
            // Such a list has other rows once its first ones have gone.
            let is_cut = tokens.iter().any(|token| is_any(token, &["limit", "offset", "fetch", "tablesample"]))
                || tokens.windows(2).any(|pair| pair[0].is("distinct") && pair[1].is("on"));
            let grouping = tokens.split(|token| token.is("group")).nth(1);
            let is_by_parent = grouping.is_none_or(|rest| {
                rest.split(|token| is_any(token, &["having", "order"]) || matches!(token, Token::Symbol(',' | ')')))
                    .next()
                    .is_some_and(is_own)
            });
            !tokens.iter().any(|token| is_any(token, &JOIN_SETS) || token.is("minus"))
                && (is_listed && !is_cut && is_by_parent
                    || !tokens.iter().any(|token| token.is("or")) && conditions.any(joins))
        };
        places.map(|(at, ..)| at).all(keeps_to_link)
    }

    /// The tables that its subqueries read, each with its database if that is given, in lower case.
    pub fn tables_read(&self) -> Vec<(Option<String>, String)> {
        self.places_of_tables().into_iter().map(|(_, database, table)| (database, table)).collect()
    }

    /// The same, each after the ordinal of its name's token.
    fn places_of_tables(&self) -> Vec<(usize, Option<String>, String)> {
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
                // An index hint's `FOR ORDER BY`.
                _ if at > 0 && self.0[at - 1].0.is("for") => {}
                _ if is_any(token, &END_TABLE_LIST) => (*is_query, *in_list) = (true, false),
                _ if token.is("from") && *is_query => (*in_list, expects_table) = (true, true),
                _ if is_any(token, &["join", "straight_join", "table", "only"]) => expects_table = true,
                // PostgreSQL allows the database before the schema, and MariaDB a dot with nothing before it.
                _ if was_expected => {
                    let is_dot = |at: usize| self.0.get(at).is_some_and(|(token, _)| *token == Token::Symbol('.'));
                    let first = at + usize::from(is_dot(at));
                    let last = (first..).step_by(2).find(|part| !is_dot(part + 1)).unwrap_or(first);
                    let database = if last > first { self.name_at(last - 2) } else { None };
                    tables.extend(self.name_at(last).map(|name| (last, database, name)));
                }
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
        Expression::parse(text, Syntax::in_sql_mode("ANSI_QUOTES")).unwrap()
    }

    #[test]
    fn a_subquery_keeps_to_a_link_only_by_an_equality_or_a_list() {
        for (filter, keeps) in [
            ("exists (select 1 from k where t_id = t.id and (a = 1 or b = 2))", true),
            ("not exists (select 1 from db.k c where c.a > 1 and t.id = c.t_id)", true),
            ("id not in (select t_id from k where a = 1 or b = 2) and id in (select k.t_id from k)", true),
            ("exists (select 1 from k where t_id = t.id and exists (select 1 from g where g.k = k.id))", true),
            ("exists (select 1 from k where k.t_id = t.p)", false),
            ("exists (select 1 from k a join k b on a.c = b.c where a.t_id = t.id)", false),
            ("exists (select 1 from k a join k as b on b.t_id = t.id where a.t_id = t.id)", true),
            ("id in (select a.t_id from k a join k b on a.c = b.c)", false),
            ("exists (select 1 from k join o on k.t_id = o.id where o.c = t.c)", false),
            ("exists (select 1 from k where k.t_id = k.id)", false),
            ("not exists (select 1 from k join k r on r.replaces = k.id where k.t_id = t.id)", false),
            ("exists (select 1 from k left join o on o.id = k.o where k.t_id = t.id limit 1)", true),
            ("id in (select t_id from k order by id limit 5)", false),
            ("id in (select t_id from k except select replaces from k)", false),
            ("id in (select distinct on (sku) t_id from k)", false),
            ("id in (select 1 + t_id from k)", false),
            ("id in (select t_id from k group by sku)", false),
            ("id in (select distinct k.t_id from k group by k.t_id having count(*) > 2)", true),
            ("id in (select t_id from k group by t_id)", true),
            ("exists (select 1 from k where k.t_id = t.id + 1)", false),
            ("exists (select 1 from k where k.t_id = t.id or a = 1)", false),
            ("exists (select 1 from k where t_id = t.id) and p not in (select t_id from k)", false),
        ] {
            assert_eq!(parsed(filter).reads_only_by("k", "t_id", &["t"], "id"), keeps, "{filter}");
        }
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
        let read = |filter: Expression| {
            let spelled = |(database, table): (Option<String>, String)| database.unwrap_or_default() + "." + &table;
            Vec::from_iter(filter.tables_read().into_iter().map(spelled))
        };
        assert_eq!(read(filter), [".u", "old.v", ".w", ".y"]);
        let filter = parsed("EXISTS (SELECT 1 FROM d.s.a, b FORCE INDEX FOR ORDER BY (k), \"C\", .e)");
        assert_eq!(read(filter), ["s.a", ".b", ".c", ".e"]);
    }
}
