//! Makes a filter pick the same rows from the first batch to the last, or refuses it.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use anyhow::{Result, anyhow};
use regex_lite::Regex;

use super::subqueries::check_selected_names;
use crate::archive::Request;
use crate::db::{Db, Failure, Link, Table, TableName};
use crate::model::{Expression, Syntax, refuse};

/// PostgreSQL's functions that run SQL which they are given as text.
const DYNAMIC_CALLS: [&str; 6] = ["query_to_xml", "table_to_xml", "dblink", "crosstab", "connectby", "ts_stat"];

const OPERATOR_CHARACTERS: &str = "+-*/<>=~!@#%^&|`?";

/// A table whose rows the move changes, with the link by which it is a child.
pub type Changed<'a> = (&'a TableName, Option<&'a Link>);

/// The table under each name that reaches its rows.
pub fn with_kin<'a>(table: &'a Table, link: Option<&'a Link>) -> impl Iterator<Item = Changed<'a>> {
    [&table.name].into_iter().chain(&table.partitions).chain(&table.ancestors).map(move |name| (name, link))
}

/// Puts its present value in the place of each reading of the clock, and of each subquery that has one for all rows.
async fn fix_values(db: &mut Db, expression: &mut Expression) -> Result<()> {
    let mut from = 0;
    while let Some((part, text)) = expression.drifting_part(from) {
        from = part.start + 1;
        match db.engine.constant(&text).await {
            Ok(Some(constant)) => expression.replace(part, &constant),
            Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => return Err(error.into()),
            // It depends on the row, or has several values.
            Ok(None) | Err(_) => {}
        }
    }
    Ok(())
}

/// MySQL makes a date of the constant that stands for `curdate() - 1`, but compares the expression itself as a number.
async fn check_fixed_dates(db: &mut Db, table: &Table, [typed, fixed]: [&Expression; 2]) -> Result<()> {
    if !db.engine.dialect().takes_constants_for_dates() {
        return Ok(());
    }
    for column in table.columns.iter().filter(|column| column.is_date() || column.declared.starts_with("year")) {
        let (name, unchanged) = (&column.name, typed.operands_of(&column.name));
        let digits = match column.declared.split('(').next() {
            Some("year") => 4,
            Some("date") => 8,
            _ => 14,
        };
        for operand in fixed.operands_of(name).iter().filter(|operand| !unchanged.contains(operand)) {
            let value = match db.engine.constant(operand).await {
                Err(error) if matches!(error.failure, Failure::Lost | Failure::Busy) => return Err(error.into()),
                value => value.ok().flatten().unwrap_or_default(),
            };
            let whole = value.strip_prefix('(').and_then(|number| number.split(['.', 'e', ')']).next());
            if value.starts_with("TIME '") || whole.is_some_and(|whole| whole.len() != digits && whole != "0") {
                refuse!(
                    "the filter compares {name}, a {}, with {value}, which this server may or may not take for a date; \
                     count with INTERVAL, as in CURDATE() - INTERVAL 1 DAY, or CAST the value to that type",
                    column.declared
                );
            }
        }
    }
    Ok(())
}

/// How the filter reads one of `changed`, if it does.
async fn reads_changed_rows(db: &mut Db, expression: &Expression, changed: &[Changed<'_>]) -> Result<Option<String>> {
    let Some((root, _)) = changed.first() else { return Ok(None) };
    let family = Vec::from_iter(changed.iter().map(|(name, _)| name.table.as_str()));
    for (database, table) in expression.tables_read() {
        // PostgreSQL's search path may lead a bare name to any schema.
        let has_path = db.engine.dialect().syntax() == Syntax::Postgres;
        let database = database.or((!has_path).then(|| root.database.to_lowercase()));
        let is_it = |(name, _): &&Changed<'_>| {
            name.table.to_lowercase() == table
                && database.as_ref().is_none_or(|own| name.database.to_lowercase() == *own)
        };
        match changed.iter().find(is_it) {
            // A row's own children leave only with it.
            Some((_, Some(link)))
                if link
                    .columns
                    .iter()
                    .zip(&link.parent_columns)
                    .all(|(own, parents)| expression.reads_only_by(&table, own, &family, parents)) => {}
            Some((name, _)) => return Ok(Some(format!("a subquery of the filter reads {name}"))),
            None => {}
        }
    }
    let is_dynamic = |word: &str| DYNAMIC_CALLS.iter().any(|call| word.starts_with(call));
    let own = expression
        .calls()
        .find(|call| is_dynamic(call))
        .map(|call| (call.to_owned(), expression.text().to_lowercase()));
    for (name, body) in stored_bodies(db, expression).await?.into_iter().chain(own) {
        if let Some(call) = ["rand(", "random("]
            .into_iter()
            .find(|call| body.match_indices(call).any(|(at, _)| ends_between_words(&body[..at])))
        {
            return Ok(Some(format!("{name}, which the filter uses, calls {call})")));
        }
        if body.is_empty() {
            refuse!(
                "this account cannot see whether {name}, which the filter uses, reads {root} and so could pick other rows \
                 as the run goes on. For a view, grant SHOW VIEW on it; or put the keys into another table, and filter by that"
            );
        }
        if body.contains("language plpgsql") && words(&body).any(|word| word == "execute") {
            return Ok(Some(format!(
                "{name}, which the filter uses, builds its SQL as it runs, and so may read {root}"
            )));
        }
        if let Some((table, _)) =
            changed.iter().find(|(table, _)| words(&body).any(|word| word == table.table.to_lowercase()))
        {
            return Ok(Some(format!("{name}, which the filter uses, reads {table}")));
        }
    }
    Ok(None)
}

fn ends_between_words(text: &str) -> bool {
    !text.ends_with(|c: char| c.is_alphanumeric() || c == '_')
}

fn words(body: &str) -> impl Iterator<Item = &str> {
    body.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// A function of the filter's that changes data, as it would in a dry run too.
async fn writing_call(db: &mut Db, expression: &Expression) -> Result<Option<String>> {
    static WRITE: LazyLock<Regex> = LazyLock::new(|| {
        let statements = r"delete\s+from|(insert|replace|merge)(\s+ignore)?\s+into|truncate\s+\w+|update\s+\S+(\s+(as\s+)?\w+)?\s+set";
        Regex::new(&format!(r"\b({statements})\b|\b(nextval|setval)\s*\(")).expect("a valid pattern")
    });
    if let Some(call) = expression.calls().find(|call| ["nextval", "setval"].contains(call)) {
        return Ok(Some(call.to_owned()));
    }
    Ok(stored_bodies(db, expression).await?.into_iter().find(|(_, body)| WRITE.is_match(body)).map(|(name, _)| name))
}

/// The views and functions that the filter uses, directly or not, in lower case. A hidden one's body is empty.
async fn stored_bodies(db: &mut Db, expression: &Expression) -> Result<Vec<(String, String)>> {
    static CALL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?:^|[\s;])call\s+(?:`?\w+`?\.)?`?(\w+)`?\s*(?:[(;]|$)").expect("a valid pattern")
    });
    let mut bodies = Vec::new();
    let tables = expression.tables_read().into_iter().map(|(_, table)| table);
    let mut names: Vec<String> = tables.chain(expression.calls().map(str::to_owned)).collect();
    if db.engine.dialect().syntax() == Syntax::Postgres {
        // `t.f` calls a function on the row, and an operator may be a function of the user's.
        let text = expression.text().to_lowercase().replace('"', "");
        let member = |rest: &str| {
            format!(
                ".{}",
                rest.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default()
            )
        };
        names.extend(text.split('.').skip(1).map(member));
        names.extend(text.split(|c| !OPERATOR_CHARACTERS.contains(c)).filter(|run| !run.is_empty()).map(str::to_owned));
    }
    let is_mysql = matches!(db.engine.dialect().syntax(), Syntax::MySql { .. });
    if is_mysql {
        names.extend(expression.qualifiers().map(str::to_owned));
    }
    // Each round asks for all the names so far, since a routine's database is among the earlier ones.
    let (mut names, mut asked) = (BTreeSet::from_iter(names), 0);
    while names.len() > std::mem::replace(&mut asked, names.len()) {
        bodies = db.engine.stored_queries(&Vec::from_iter(names.iter().cloned())).await?;
        for (_, body) in &mut bodies {
            *body = body.to_lowercase();
            names.extend(words(body).map(str::to_owned));
            names.extend(CALL.captures_iter(body).filter(|_| is_mysql).map(|call| format!("call {}", &call[1])));
        }
    }
    // A procedure that a function calls with its definer's rights is not even listed.
    let is_listed = |name: &&String| bodies.iter().any(|(own, _)| own.to_lowercase() == **name);
    let hidden = Vec::from_iter(names.iter().filter(|name| name.starts_with("call ") && !is_listed(name)));
    bodies.extend(hidden.into_iter().map(|name| (name.clone(), String::new())));
    Ok(bodies)
}

/// The request's `where` as the whole run will use it. `db` is readied for filters.
pub async fn fix_filter(
    db: &mut Db,
    table: &Table,
    request: &Request,
    changed: &[Changed<'_>],
) -> Result<Option<Expression>> {
    let Some(text) = &request.selection.filter else { return Ok(None) };
    let expression = match request.selection.fixed_filter.clone() {
        Some(fixed) => fixed,
        None => {
            let mut parsed =
                Expression::parse(text, db.engine.dialect().syntax()).map_err(|error| anyhow!("refused: {error}"))?;
            if let Some(name) = writing_call(db, &parsed).await? {
                refuse!("{name}, which the filter uses, changes data, and a filter is run many times, even for a plan");
            }
            check_selected_names(db, &parsed).await?;
            let typed = parsed.clone();
            fix_values(db, &mut parsed).await?;
            check_fixed_dates(db, table, [&typed, &parsed]).await?;
            parsed
        }
    };
    if let Some(call) = expression.random_call() {
        refuse!("{call}() picks other rows each time that the filter is checked; go by a column, as in id % 10 = 0");
    }
    if expression.sets_variable() {
        refuse!(
            "a filter that sets a variable picks other rows each time that it is checked; to move only some, use max_rows"
        );
    }
    if let Some(cause) = reads_changed_rows(db, &expression, changed).await? {
        refuse!(
            "{cause}, so it could pick other rows as the run goes on. \
             Put the keys of the rows into another table first, and filter by that"
        );
    }
    Ok(Some(expression))
}
