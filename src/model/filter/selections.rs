//! What a filter's subqueries select.

use super::{Expression, Spelled, Token};

const JOIN_SETS: [&str; 3] = ["union", "except", "intersect"];
const END_OF_FROM: [&str; 6] = ["where", "group", "order", "having", "limit", "window"];

/// One value of a subquery's select list, in which no name has a table before it.
#[derive(Debug, PartialEq)]
pub struct Selected {
    /// The subquery's `WITH` clause, if it has one.
    pub with: String,
    pub value: String,
    /// The words of the value that may be columns.
    pub names: Vec<String>,
    pub from: String,
}

/// Cuts `tokens` at each one outside brackets that `is_cut` holds for.
fn cut(tokens: &[Spelled], is_cut: impl Fn(&Token) -> bool) -> Vec<&[Spelled]> {
    let mut depth = 0;
    let is_outer_cut = |(token, _): &Spelled| {
        depth += i32::from(*token == Token::Symbol('(')) - i32::from(*token == Token::Symbol(')'));
        depth == 0 && is_cut(token)
    };
    tokens.split(is_outer_cut).collect()
}

fn text(tokens: &[Spelled]) -> String {
    Expression(tokens.to_vec()).text().trim().to_owned()
}

/// A select list without `DISTINCT` or `ALL`, and without PostgreSQL's `ON (…)`.
fn without_quantifier(list: &[Spelled]) -> &[Spelled] {
    match list {
        [(distinct, _), (on, _), rest @ ..] if distinct.is("distinct") && on.is("on") => {
            let bracket = cut(rest, |token| *token == Token::Symbol(')'))[0];
            rest.get(bracket.len() + 1..).unwrap_or_default()
        }
        [(word, _), rest @ ..] if word.is("distinct") || word.is("all") => rest,
        _ => list,
    }
}

fn possible_columns(value: &[Spelled]) -> Vec<String> {
    let is_column = |at: &usize| {
        let is_called = value.get(at + 1).is_some_and(|(next, _)| *next == Token::Symbol('('));
        let is_alias_or_type = value[..*at].last().is_some_and(|(last, _)| last.is("as") || *last == Token::Cast);
        value[*at].0.name().is_some() && !value[*at].0.is("as") && !is_called && !is_alias_or_type
    };
    (0..value.len()).filter(is_column).map(|at| value[at].1.trim().to_owned()).collect()
}

/// `query` is what follows one `SELECT`.
fn selected_by(with: &str, query: &[Spelled]) -> Vec<Selected> {
    let query = cut(query, |token| END_OF_FROM.iter().chain(&JOIN_SETS).any(|word| token.is(word)))[0];
    let list = cut(query, |token| token.is("from"))[0];
    let is_plain = |value: &&[Spelled]| {
        value.iter().all(|(token, _)| *token != Token::Symbol('.') && !token.is("select") && !token.is("over"))
    };
    let values = cut(without_quantifier(list), |token| *token == Token::Symbol(',')).into_iter().filter(is_plain);
    let from = text(&query[list.len()..]);
    let selected = |value| Selected {
        with: with.to_owned(),
        value: text(value),
        names: possible_columns(value),
        from: from.clone(),
    };
    values.map(selected).filter(|own| !own.names.is_empty() && !own.from.is_empty()).collect()
}

impl Expression {
    /// Leaves out what `EXISTS` selects, which nothing reads.
    pub fn selected_values(&self) -> Vec<Selected> {
        let mut selected = Vec::new();
        for subquery in (0..self.0.len()).filter_map(|at| self.subquery_at(at)) {
            if self.0[..subquery.start].last().is_some_and(|(token, _)| token.is("exists")) {
                continue;
            }
            let parts = cut(&self.0[subquery.start + 1..subquery.end - 1], |token| token.is("select"));
            selected.extend(parts[1..].iter().flat_map(|query| selected_by(&text(parts[0]), query)));
        }
        selected
    }
}

#[cfg(test)]
mod tests {
    use super::super::Syntax;
    use super::*;

    #[test]
    fn each_value_comes_with_its_own_tables() {
        let filter = "(a, b) IN (SELECT DISTINCT ON (k) lower(a), \"B\"::int AS c FROM x JOIN y ON (true) WHERE d)
            AND EXISTS (SELECT e FROM x) AND f IN (SELECT x.f FROM x) AND h IN (SELECT h)
            AND g IN (WITH w AS (SELECT 1) SELECT count(*) FROM w UNION ALL SELECT extract(day FROM g) FROM z)";
        let selected = Expression::parse(filter, Syntax::Postgres).unwrap().selected_values();
        let shown = |own: &Selected| format!("{}|{}|{}|{}", own.with, own.value, own.names.join(" "), own.from);
        assert_eq!(
            Vec::from_iter(selected.iter().map(shown)),
            [
                "|lower(a)|a|FROM x JOIN y ON (true)",
                "|\"B\"::int AS c|\"B\"|FROM x JOIN y ON (true)",
                "WITH w AS (SELECT 1)|extract(day FROM g)|day FROM g|FROM z"
            ]
        );
    }
}
