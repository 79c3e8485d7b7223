//! Has a filter mean what it does in the user's own client, or refuses it.

use anyhow::Result;

use super::as_source::{as_its_source, purges_archive};
use crate::archive::Request;
use crate::db::{ClientSpelling, Column, Db, Kind, Server, Table};
use crate::model::{Expression, refuse};

/// The functions that MariaDB's ORACLE mode replaces.
const ORACLE_CALLS: [&str; 12] = [
    "concat",
    "decode",
    "length",
    "lpad",
    "ltrim",
    "regexp_replace",
    "replace",
    "rpad",
    "rtrim",
    "substr",
    "substring",
    "trim",
];

/// Rows are read without these settings, which would change their values, so the filter is too.
fn check_client_settings(expression: &Expression, server: &Server, table: &Table) -> Result<()> {
    let has_mode = |mode: &str| server.client_mode.split(',').any(|own| own == mode);
    let named = Vec::from_iter(table.columns.iter().filter(|column| expression.names(&column.name)));
    if has_mode("EMPTY_STRING_IS_NULL") && expression.has_empty_string() {
        refuse!(
            "the server's sql_mode has EMPTY_STRING_IS_NULL, so '' in the filter has two meanings; write NULL, or test length()"
        );
    }
    if has_mode("ORACLE") {
        if let Some(call) = expression.bare_calls().find(|call| ORACLE_CALLS.contains(call)) {
            refuse!(
                "the server's sql_mode has ORACLE, so {call}() in the filter has two meanings; write oracle_schema.{call}() or mariadb_schema.{call}()"
            );
        }
        if expression.has_pipes() {
            refuse!(
                "the server's sql_mode has ORACLE, so || in the filter has two meanings; write oracle_schema.concat() or mariadb_schema.concat()"
            );
        }
    }
    if server.client_escapes_backslashes && expression.text().contains('\\') && !expression.text().contains("E'") {
        refuse!(
            "standard_conforming_strings is off, so a backslash in the filter has two meanings; write that text as E'…'"
        );
    }
    let is_padded = |column: &&&Column| {
        let ignores_padding =
            column.collation.as_ref().is_some_and(|own| !own.contains("nopad") && !own.contains("0900"));
        column.declared.starts_with("char(")
            && !expression.text().to_lowercase().contains("trim(")
            && !(ignores_padding && expression.constants_compared_with(&column.name).is_some())
    };
    if has_mode("PAD_CHAR_TO_FULL_LENGTH")
        && let Some(Column { name, .. }) = named.iter().find(is_padded)
    {
        refuse!(
            "the server's sql_mode has PAD_CHAR_TO_FULL_LENGTH, so {name} in the filter has two lengths; write rtrim({name})"
        );
    }
    if let Some(style) = server.client_date_style.as_ref().filter(|_| expression.may_print())
        && let Some(Column { name, .. }) = named.iter().find(|column| column.is_date())
    {
        refuse!(
            "DateStyle is {style}, so {name} as text in the filter has two spellings; compare it as a date, or use to_char()"
        );
    }
    for spelling in &server.client_spellings {
        let (setting, types): (&str, &[&str]) = match spelling {
            ClientSpelling::EscapedBytes => ("bytea_output", &["bytea"]),
            ClientSpelling::RoundedFloats => ("extra_float_digits", &["real", "double precision"]),
            ClientSpelling::OtherIntervals => ("IntervalStyle", &["interval"]),
            ClientSpelling::NoNullInArrays if expression.has_null_in_array_literal() => {
                refuse!("array_nulls is off, so NULL between braces in the filter has two meanings; write ARRAY[…]")
            }
            ClientSpelling::NullEqualsNull if expression.equates_with_null() => {
                refuse!("transform_null_equals is on, so = NULL in the filter has two meanings; write IS NULL")
            }
            ClientSpelling::OneSignPerInterval if expression.may_read_signed_interval() => refuse!(
                "IntervalStyle is sql_standard, so an interval in the filter that starts with a minus has two meanings; \
                 give each part its sign, as in '-1 day -2 hours', or use make_interval()"
            ),
            ClientSpelling::NoNullInArrays | ClientSpelling::NullEqualsNull | ClientSpelling::OneSignPerInterval => {
                continue;
            }
        };
        let is_affected = |column: &&&Column| types.iter().any(|own| column.declared.starts_with(own));
        if let Some(Column { name, .. }) = named.iter().find(is_affected).filter(|_| expression.may_print()) {
            refuse!(
                "{setting} is not at its default, so {name} as text in the filter has two spellings; compare it in its own type"
            );
        }
    }
    Ok(())
}

/// Whether the filter names a date that the client's mode would reject, and makes no date of anything else.
fn looks_for_odd_dates(expression: &Expression, table: &Table) -> bool {
    let stays_as_it_is =
        |column: &Column| column.is_date() || expression.constants_compared_with(&column.name).is_some();
    expression.has_odd_date()
        && expression.calls_only_the_clock()
        && expression.tables_read().is_empty()
        && table.columns.iter().all(stays_as_it_is)
}

/// Readies a connection to evaluate the user's filter as their own client would on `server`.
pub async fn prepare_for_filter(db: &mut Db, server: &Server, table: &Table, request: &Request) -> Result<()> {
    db.engine.use_database(&table.name.database).await?;
    db.suit(server, [table]).await?;
    if let Some(text) = &request.selection.filter {
        let is_archive = request.is_restore() || purges_archive(db, table, request).await?;
        let server = &if is_archive { as_its_source(db, server, table, text).await? } else { server.clone() };
        db.engine.read_filters_as_client(server).await?;
        // `fix_filter` reports one that does not parse.
        if let Ok(expression) = Expression::parse(text, db.engine.dialect().syntax()) {
            check_client_settings(&expression, server, table)?;
            if db.engine.dialect().rejects_odd_dates() && looks_for_odd_dates(&expression, table) {
                db.engine.allow_odd_dates(true).await?;
            }
        }
    }
    if db.engine.dialect().blurs_repeated_hour()
        && table.key().is_none()
        && table.columns.iter().any(|column| column.kind == Kind::Timestamp)
    {
        let remedy = if table.computes { "" } else { "use older_than without where, or " };
        refuse!(
            "{} has no key, and in its zone this server can give a TIMESTAMP an hour off; {remedy}add a key",
            table.name
        );
    }
    Ok(())
}
