//! Turns a step's age and condition into the filter that makes a row due, or refuses them.

use anyhow::Result;

use super::{records, survey};
use crate::archive::Request;
use crate::db::{Cutoff, Dating, Db, Failure, Filter, Kind, Table};
use crate::model::{ColumnFormat, Expression, Syntax, refuse};

pub async fn add_age(
    db: &mut Db,
    table: &Table,
    filter: &mut Filter,
    name: &str,
    format: Option<ColumnFormat>,
    cutoff: &Cutoff,
) -> Result<()> {
    let column = survey::column(table, name)?;
    let (name, declared) = (&column.name, &column.declared);
    let suits = match (format, column.kind) {
        (None, _) => column.is_date(),
        (Some(_), Kind::Dynamic) | (Some(ColumnFormat::Text | ColumnFormat::Yyyymmdd), Kind::Text) => true,
        (Some(format), kind) => {
            format != ColumnFormat::Text && matches!(kind, Kind::Integer | Kind::Decimal | Kind::Float)
        }
    };
    match format {
        _ if suits => {}
        None => refuse!(
            "{name} is {declared}, not a date; declare how it stores one with --column-format seconds, milliseconds, yyyymmdd or text"
        ),
        Some(_) => {
            refuse!("{name} is {declared}, which cannot store that column format; a date type needs none")
        }
    }
    // SQLite lets a column declared as a date hold anything.
    if let Some(sampled) = format.or((column.kind == Kind::Dynamic).then_some(ColumnFormat::Text))
        && let Some(value) = db.misfit(table, column, sampled).await?
    {
        let format = format!("{sampled:?}").to_lowercase();
        refuse!("{name} has {value:?}, which is not a date as {format}; set --column-format to what it has");
    }
    db.add_age(filter, column, format, cutoff);
    // A date that an archive filled in, for rows that were there before the column, is not their age.
    for filled in records::fills(&records::shapes_of(db, &table.name).await?, &column.name) {
        db.add_other_than(filter, column, filled);
    }
    Ok(())
}

pub async fn build_filter(
    db: &mut Db,
    table: &Table,
    request: &Request,
    cutoff: Option<&Cutoff>,
    expression: Option<&Expression>,
) -> Result<Filter> {
    let mut filter = Filter::default();
    if let Some(((name, _), cutoff)) = request.selection.age.as_ref().zip(cutoff) {
        add_age(db, table, &mut filter, name, request.selection.column_format, cutoff).await?;
        if let Some(period) = request.selection.period {
            let dating = Dating { column: survey::column(table, name)?, format: request.selection.column_format };
            db.add_period(&mut filter, dating, period);
        }
    }
    if let Some(expression) = expression {
        db.add_expression(&mut filter, table, expression);
        match db.try_filter(table, &filter).await {
            Err(error) if !matches!(error.failure, Failure::Lost | Failure::Busy) => {
                refuse!("the server rejects the filter: {error}")
            }
            result => result?,
        }
        if db.engine.dialect().syntax() == Syntax::Sqlite {
            check_quoted_names(db, table, expression).await?;
        }
    }
    Ok(filter)
}

async fn check_quoted_names(db: &mut Db, table: &Table, expression: &Expression) -> Result<()> {
    let Ok(strict) = Expression::parse(&expression.with_names_in_backticks(), Syntax::Sqlite) else { return Ok(()) };
    let mut filter = Filter::default();
    db.add_expression(&mut filter, table, &strict);
    match db.try_filter(table, &filter).await {
        Err(error) if error.failure == Failure::Other => refuse!(
            "{error}, and SQLite would take that name in double quotes for a string. \
             Correct it, or put a string in single quotes"
        ),
        result => Ok(result?),
    }
}
