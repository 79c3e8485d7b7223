//! Applies a user's filter to rows from files. A manifest's ranges only rule files out, and the source's server judges
//! the rows of the rest, since nothing else knows what its SQL means.

use std::collections::HashMap;

use anyhow::Result;
use jiff::SignedDuration;
use jiff::civil::DateTime;

use super::{Manifest, Shape, Spelling, StoredColumn, StoredTable};
use crate::db::{Column, Db, DbResult, Field, Filter, Kind, Row, Table, has_untraceable_labels, renamings};
use crate::model::{Expression, Interval, Syntax, refuse};

/// No zone is further from UTC.
const WIDEST_OFFSET: SignedDuration = SignedDuration::from_hours(16);

pub struct Sieve {
    table: Table,
    /// The columns that the filter names, and their places in a stored row.
    fields: Vec<Field>,
    ordinals: Vec<usize>,
    /// For each field, the present name of each label that has been renamed.
    new_labels: Vec<HashMap<Vec<u8>, Vec<u8>>>,
    filter: Filter,
}

/// MySQL has no way to give a constant these types. As text or as a number they compare the same only in plain cases.
fn check_comparable(column: &Column, expression: &Expression) -> Result<()> {
    if let Some(quirk) = column.quirk_in(expression) {
        refuse!("{quirk}");
    }
    let constants = expression.constants_compared_with(&column.name);
    let all =
        |suits: fn(&str) -> bool| constants.as_ref().is_some_and(|constants| constants.iter().copied().all(suits));
    let (is_exact, example) = match column.declared.split(['(', ' ']).next().unwrap_or_default() {
        "enum" | "set" => (
            all(|text| {
                text.starts_with(['\'', '"']) && text.contains(|c: char| !c.is_ascii_digit() && !"'\"".contains(c))
            }),
            "'label'",
        ),
        "year" => (all(|text| text.parse::<u32>().is_ok_and(|year| year >= 1000)), "2026"),
        "bit" => (all(|text| text.parse::<u64>().is_ok()), "1"),
        _ if column.declared.contains("zerofill") => (all(|text| text.parse::<u64>().is_ok()), "1"),
        _ => (true, ""),
    };
    if !is_exact {
        let (name, declared) = (&column.name, &column.declared);
        refuse!("{name} is {declared}, which a filter on files can only compare plainly, as in {name} = {example}");
    }
    Ok(())
}

/// Whether a value from `low` to `high` may pass every condition. A constant that `read` does not know rules nothing out.
fn may_pass<T: Ord>(conditions: &[Vec<Interval<'_>>], [low, high]: [T; 2], read: impl Fn(&str) -> Option<T>) -> bool {
    let overlaps = |interval: &Interval<'_>| {
        interval.low.and_then(&read).is_none_or(|from| from <= high)
            && interval.high.and_then(&read).is_none_or(|to| to > low || (to == low && interval.includes_high))
    };
    conditions.iter().all(|intervals| intervals.iter().any(overlaps))
}

/// Only the form that every server reads alike.
fn date_constant(text: &str) -> Option<DateTime> {
    let inner = text.strip_prefix('\'')?.strip_suffix('\'')?;
    let is_plain = matches!(inner.len(), 10 | 16 | 19)
        && inner.bytes().all(|byte| byte.is_ascii_digit() || b"-: ".contains(&byte));
    if is_plain && inner.as_bytes().get(4) == Some(&b'-') { inner.parse().ok() } else { None }
}

impl Sieve {
    /// `stored` is the root table of some files, with the names that its columns have in `table`.
    pub fn new(
        db: &Db,
        table: &Table,
        stored: &StoredTable,
        spelling: Spelling,
        expression: &Expression,
    ) -> Result<Self> {
        let layout = stored.layout(table, &[], None)?;
        let names = Vec::from_iter(table.columns.iter().map(|column| column.name.as_str()));
        if db.engine.dialect().syntax() == Syntax::Postgres && expression.uses_whole_row(&table.name.table, &names) {
            refuse!("a filter on files cannot use the whole row {}; name its columns", table.name.table);
        }
        let (fields, ordinals, new_labels, filter) = Default::default();
        let mut sieve = Self { table: table.clone(), fields, ordinals, new_labels, filter };
        for column in table.columns.iter().filter(|column| expression.names(&column.name)) {
            let Some(ordinal) = layout.fields.iter().position(|field| field.column.name == column.name) else {
                refuse!(
                    "the filter names {}, which some of the files lack; rule those out with --since, or go by other columns",
                    column.name
                );
            };
            if spelling == Spelling::Mysql {
                check_comparable(column, expression)?;
            }
            // Its labels are dealt with below.
            let then = StoredColumn { labels: Vec::new(), ..stored.columns[ordinal].clone() };
            if let Some(cause) = then.misreading(&*db.engine.dialect(), &[], column) {
                refuse!("{cause}; a filter on these files must go by other columns");
            }
            let was = Column { declared: then.declared, ..column.clone() };
            if spelling == Spelling::Mysql && column.kind == Kind::Choice && !db.engine.dialect().fits(&was, column)
                || has_untraceable_labels(&stored.columns[ordinal].labels, &column.labels)
            {
                refuse!("{} has lost a label since; a filter on these files must go by other columns", column.name);
            }
            let renamed = renamings(&stored.columns[ordinal].labels, &[], &column.labels);
            if let Some(renaming) =
                renamed.first().filter(|_| column.kind != Kind::Choice || column.declared.ends_with("[]"))
            {
                refuse!("in {}, {renaming}; a filter on these files must go by other columns", column.name);
            }
            sieve
                .new_labels
                .push(renamed.iter().map(|one| (one.old.name.clone().into(), one.new.name.clone().into())).collect());
            sieve.fields.push(layout.fields[ordinal].clone());
            sieve.ordinals.push(ordinal);
        }
        db.add_expression(&mut sieve.filter, table, expression);
        Ok(sieve)
    }

    /// False when the manifest's ranges show that none of its rows can match.
    pub fn may_match(manifest: &Manifest, stored: &StoredTable, expression: &Expression) -> bool {
        let origin = &manifest.origin;
        let may_hold = |(then, column): (&StoredColumn, &StoredColumn)| {
            let conditions = expression.intervals(&column.name);
            let is_date = origin.date.as_ref().is_some_and(|date| date.name == then.name);
            match (column.parquet, &manifest.dates, &manifest.files[0].keys) {
                (Shape::Date | Shape::Timestamp | Shape::TimestampUtc, Some([oldest, newest]), _) if is_date => {
                    let slack =
                        if column.parquet == Shape::TimestampUtc { WIDEST_OFFSET } else { SignedDuration::ZERO };
                    // PostgreSQL drops the time from a constant that it compares with a date.
                    let read = |text: &str| {
                        if column.parquet != Shape::Date || text.len() == 12 { date_constant(text) } else { None }
                    };
                    let low = oldest.parse::<DateTime>().ok().and_then(|date| date.checked_sub(slack).ok());
                    let high = newest.parse::<DateTime>().ok().and_then(|date| date.checked_add(slack).ok());
                    low.zip(high).is_none_or(|ends| may_pass(&conditions, ends.into(), read))
                }
                (Shape::Int64 | Shape::Uint64, _, Some([low, high]))
                    if origin.tables[0].key.first() == Some(&then.name) =>
                {
                    let number = |key: &String| key.split(", ").next()?.rsplit('=').next()?.parse::<i128>().ok();
                    number(low)
                        .zip(number(high))
                        .is_none_or(|ends| may_pass(&conditions, ends.into(), |text| text.parse().ok()))
                }
                _ => true,
            }
        };
        origin.tables[0].columns.iter().zip(&stored.columns).all(may_hold)
    }

    /// Whether each root row matches. `db` is readied for filters.
    pub async fn matches(&self, db: &mut Db, rows: &[&Row]) -> DbResult<Vec<bool>> {
        let named = |row: &&Row| {
            let cells = self.ordinals.iter().zip(&self.new_labels).map(|(ordinal, new_labels)| {
                row.cell(*ordinal).map(|cell| new_labels.get(cell).map_or(cell, Vec::as_slice))
            });
            Row::from_cells(cells)
        };
        let values: Vec<Row> = rows.iter().map(named).collect();
        // Rows often agree in the columns that a filter names.
        let mut distinct = values.clone();
        distinct.sort_unstable();
        distinct.dedup();
        let verdicts = db.judge(&self.table, &self.fields, &distinct, &self.filter).await?;
        Ok(values.iter().map(|row| distinct.binary_search(row).is_ok_and(|ordinal| verdicts[ordinal])).collect())
    }
}
