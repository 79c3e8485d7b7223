//! Refuses a filter that would pick other rows in an archive table than it would have in the source.

use anyhow::Result;

use super::{ColumnNote, shape_of};
use crate::db::{Column, Db, Kind, Table};
use crate::model::{Expression, Syntax, refuse};

fn sort_by_bytes(collations: [&String; 2]) -> bool {
    collations.iter().all(|name| ["c", "c.utf8"].contains(&name.as_str()))
}

/// A PostgreSQL archive keeps an enum, `citext` or a loose collation as plain text, which sorts and matches otherwise.
/// One on TiDB keeps text in some character sets as bytes.
pub fn check_filter_on_archive(
    expression: &Expression,
    syntax: Syntax,
    production: &Table,
    archive: &Table,
) -> Result<()> {
    let text = expression.text().to_lowercase().replace('"', "");
    for ours in production.columns.iter().filter(|column| expression.names(&column.name)) {
        let Some(theirs) = archive.column(&ours.name) else { continue };
        if let Some(charset) = ours.charset.as_ref().filter(|_| theirs.kind == Kind::Binary)
            && !["convert(", "hex("]
                .iter()
                .any(|call| text.replace([' ', '`'], "").contains(&format!("{call}{}", ours.name.to_lowercase())))
        {
            refuse!(
                "{0} is {charset} text in the source and its bytes in {1}, so the filter could pick other rows; \
                 say how to compare it, as in CONVERT({0} USING {charset}) = 'a' or HEX({0}) = '61'",
                ours.name,
                archive.name
            );
        }
        if matches!(syntax, Syntax::MySql { .. })
            && ours.kind == Kind::Json
            && theirs.kind != Kind::Json
            && expression.compares_whole(&ours.name)
        {
            refuse!(
                "{0} is JSON in the source and plain text in {1}, so the filter could pick other rows; \
                 say how to compare it, as in {0}->>'$.name' = 'a' or CAST({0} AS JSON) = …",
                ours.name,
                archive.name
            );
        }
        if let Some(quirk) = ours.quirk_in(expression).filter(|_| matches!(syntax, Syntax::MySql { .. })) {
            refuse!("{quirk}");
        }
        let starts = |a: &Column, b: &Column| b.declared.starts_with(a.declared.trim_end_matches(')'));
        let is_renumbered =
            [ours.kind, theirs.kind] == [Kind::Choice; 2] && !starts(ours, theirs) && !starts(theirs, ours);
        let is_label = |constant: &&str| constant.starts_with(['\'', '"']);
        if syntax != Syntax::Postgres
            && is_renumbered
            && !expression.constants_compared_with(&ours.name).is_some_and(|constants| constants.iter().all(is_label))
            && !text.contains("find_in_set")
        {
            refuse!(
                "the labels of {0} have other numbers in {1} than in the source, so the filter could pick other rows; \
                 go by their names, as in {0} = 'a' or FIND_IN_SET('a', {0})",
                ours.name,
                archive.name
            );
        }
        if syntax == Syntax::Sqlite
            && ours.sort_order != theirs.sort_order
            && !expression.says_how_to_compare(&ours.name)
        {
            let collation = ours.sort_order.as_deref().unwrap_or("BINARY");
            refuse!(
                "{0} has the collation {collation} in the source and not in {1}, so the filter could pick other rows; \
                 say which to use, as in {0} COLLATE {collation} = 'a'",
                ours.name,
                archive.name
            );
        }
        if syntax != Syntax::Postgres {
            continue;
        }
        if let Some((source, dest)) = ours.sort_order.as_ref().zip(theirs.sort_order.as_ref())
            && source != dest
            && (expression.may_order(&ours.name) && !sort_by_bytes([source, dest]) || expression.may_fold_case())
        {
            refuse!(
                "{0} has the collation {source} in the source and {dest} in {1}, so the filter could pick other rows; \
                 say which to use, as in {0} COLLATE \"C\" < 'm'",
                ours.name,
                archive.name
            );
        }
        let is_unlike =
            ours.declared.contains('.') && ours.declared != theirs.declared || ours.collation != theirs.collation;
        let is_plain = ours.kind == Kind::Choice
            && expression.constants_compared_with(&ours.name).is_some()
            && expression.intervals(&ours.name).iter().flatten().all(|interval| interval.low == interval.high);
        if is_unlike && !is_plain && !text.contains(&format!("{}::", ours.name.to_lowercase())) {
            refuse!(
                "{0} is plain text in {1}, and compares otherwise in the source, so the filter could pick other rows; \
                 say how to compare it, as in {0}::text = 'a' or lower({0}::text) = 'a'",
                ours.name,
                archive.name
            );
        }
    }
    Ok(())
}

/// Refuses where a MySQL archive's collation takes a stored value for one of the filter's constants, and the source's may not.
pub async fn check_lookalikes(db: &mut Db, expression: &Expression, source: &Table, archive: &Table) -> Result<()> {
    let dialect = db.engine.dialect();
    let is_open =
        |own: &&Column| own.kind == Kind::Text && own.charset.is_some() && !expression.says_how_to_compare(&own.name);
    for ours in source.columns.iter().filter(is_open) {
        let theirs = archive.column(&ours.name).and_then(|theirs| theirs.collation.as_ref());
        let mut constants = expression.constants_compared_with(&ours.name).unwrap_or_default();
        constants.dedup();
        let Some(collation) = theirs.filter(|_| theirs != ours.collation.as_ref() && !constants.is_empty()) else {
            continue;
        };
        let bytes = |text: &str| match ours.ignores_case() {
            true => format!("CAST(LOWER(CONVERT({text} USING utf8mb4)) AS BINARY)"),
            false => format!("CAST(CONVERT({text} USING utf8mb4) AS BINARY)"),
        };
        let (column, spellings) = (dialect.quote(&ours.name), Vec::from_iter(constants.iter().map(|text| bytes(text))));
        let is_lookalike =
            format!("{column} IN ({}) AND {} NOT IN ({})", constants.join(", "), bytes(&column), spellings.join(", "));
        let picked = format!("{is_lookalike}{}", archive.scope(&*dialect, ""));
        if db.has_over(&dialect.table(&archive.name), &picked, 0).await? {
            refuse!(
                "{0} is {collation} in {1}, which takes values for equal that the source may tell apart, so the filter could pick \
                 other rows; say which you mean, as in BINARY {0} = 'a', or with COLLATE",
                ours.name,
                archive.name
            );
        }
    }
    Ok(())
}

/// For a command that knows the source only from the archive's notes.
pub async fn check_meaning(db: &mut Db, archive: &Table, expression: &Expression) -> Result<()> {
    let syntax = db.engine.dialect().syntax();
    for column in archive.columns.iter().filter(|own| matches!(syntax, Syntax::MySql { .. }) && own.kind == Kind::Text)
    {
        let constants = expression.constants_compared_with(&column.name).unwrap_or_default();
        if let Some(number) = constants.iter().find(|text| text.parse::<f64>().is_ok()) {
            refuse!("{} is text, so the server would take '{number}x' for {number} too; write '{number}'", column.name);
        }
    }
    let Some(shape) = shape_of(db, &archive.name).await? else { return Ok(()) };
    let source =
        Table { columns: shape.columns.iter().filter_map(ColumnNote::as_compared).collect(), ..Table::default() };
    check_filter_on_archive(expression, syntax, &source, archive)?;
    for ours in source.columns.iter().filter(|own| own.kind == Kind::Text && !expression.says_how_to_compare(&own.name))
    {
        if archive.column(&ours.name).is_some_and(|theirs| theirs.ignores_case() != ours.ignores_case()) {
            refuse!(
                "the source and {1} disagree on whether the case of {0} counts, so the filter could pick other rows; \
                 say which you mean, as in lower({0}) = 'a', or with COLLATE",
                ours.name,
                archive.name
            );
        }
    }
    check_lookalikes(db, expression, &source, archive).await
}
