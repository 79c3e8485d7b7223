//! Filters on an archive whose source has gained or renamed columns, so that its older rows say less than they seem to.

use anyhow::Result;

use super::records::{fills, shapes_of};
use super::{ADOPT, check_old_labels, shape_of};
use crate::db::{Column, Db, Filter, SHARD_COLUMN, Table};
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
    let (dialect, shapes) = (db.engine.dialect(), shapes_of(db, &archive.name).await?);
    for column in gained.into_iter().filter(is_named) {
        let (has_old_name, fills) = (lost.iter().any(|old| old.kind == column.kind), fills(&shapes, &column.name));
        for filled in fills.iter().filter(|_| !has_old_name) {
            let mut others = Filter::default();
            db.add_other_than(&mut others, column, filled);
            let picked = format!("{} AND NOT {}", filter.sql, others.sql);
            if db.has_over(&dialect.table(&archive.name), &picked, 0).await? {
                refuse!(
                    "the rows that {} had before it gained {1} were given {filled}, which need not be theirs, and the \
                     filter picks rows with that value. Go by other columns, or correct {1} in the archive, and {ADOPT}",
                    archive.name,
                    column.name
                );
            }
        }
        if !fills.is_empty() && !expression.names(SHARD_COLUMN) && shapes.iter().any(|own| !own.knows(&column.name)) {
            refuse!(
                "not every shard of {} has archived {} yet, so its rows have another's default there, or NULL. \
                 Let each shard's job run once it has the column, or pick shards by {SHARD_COLUMN} in the filter",
                archive.name,
                column.name
            );
        }
    }
    Ok(())
}
