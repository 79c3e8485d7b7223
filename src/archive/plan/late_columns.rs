//! Filters on an archive whose source has gained or renamed columns, so that its older rows say less than they seem to.

use anyhow::Result;

use super::{ADOPT, check_old_labels, shape_of};
use crate::db::{Column, Db, Filter, Table};
use crate::model::{Expression, refuse};

/// `filter` is all that picks the rows, and has `expression` in it.
pub async fn check_late_columns(db: &mut Db, archive: &Table, expression: &Expression, filter: &Filter) -> Result<()> {
    let Some(shape) = shape_of(db, &archive.name).await? else { return Ok(()) };
    check_old_labels(db, archive, expression, None).await?;
    let lost = Vec::from_iter(shape.former_columns.iter().filter_map(|name| archive.column(name)));
    let gained = Vec::from_iter(shape.gained_columns.keys().filter_map(|name| archive.column(name)));
    let is_named = |column: &&Column| expression.names(&column.name);
    for (named, others) in [(&gained, &lost), (&lost, &gained)] {
        for column in named.iter().copied().filter(is_named) {
            let akin = Vec::from_iter(others.iter().copied().filter(|other| other.kind == column.kind));
            if let Some(other) = akin.last().filter(|_| !akin.iter().copied().any(|other| is_named(&other))) {
                let [old, new] =
                    if lost.contains(other) { [other, &column] } else { [&column, other] }.map(|own| &own.name);
                refuse!(
                    "older rows of {} have no {new}, and the source has lost {old}, which may be its old name. \
                     Name both, as in coalesce({old}, {new}) = 1, or add AND {old} IS NULL",
                    archive.name
                );
            }
        }
    }
    let dialect = db.engine.dialect();
    for column in gained.into_iter().filter(is_named) {
        let has_old_name = lost.iter().any(|old| old.kind == column.kind);
        let Some(Some(filled)) = shape.gained_columns.get(&column.name).filter(|_| !has_old_name) else { continue };
        let mut others = Filter::default();
        db.add_other_than(&mut others, column, filled);
        if db.has_over(&dialect.table(&archive.name), &format!("{} AND NOT {}", filter.sql, others.sql), 0).await? {
            refuse!(
                "the rows that {} had before it gained {1} were given {filled}, which need not be theirs, and the filter \
                 picks rows with that value. Go by other columns, or correct {1} in the archive, and {ADOPT}",
                archive.name,
                column.name
            );
        }
    }
    Ok(())
}
