//! Filters on an archive whose source has gained or renamed columns, so that its older rows say less than they seem to.

use anyhow::Result;

use super::records::{Shape, fills, shapes_of, shard_shape};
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
        let has_old_name = lost.iter().any(|old| old.kind == column.kind);
        for filled in fills(&shapes, &column.name).into_iter().filter(|_| !has_old_name) {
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
    }
    for column in archive.columns.iter().filter(is_named) {
        check_shards(db, archive, &shapes, &column.name, filter).await?;
    }
    Ok(())
}

/// The rows of a shard that has never archived a column have another's default there, or NULL, and not their own.
async fn check_shards(db: &mut Db, archive: &Table, shapes: &[Shape], column: &str, filter: &Filter) -> Result<()> {
    if shapes.iter().all(|shape| shape.knows(column)) || !shapes.iter().any(|shape| shape.knows(column)) {
        return Ok(());
    }
    let has_default = !fills(shapes, column).is_empty()
        || shapes.iter().any(|shape| shape.added_columns.get(column).is_some_and(Option::is_some));
    let dialect = db.engine.dialect();
    for shard in db.shards_in(archive).await? {
        if shard_shape(db, &archive.name, Some(&shard)).await?.is_none_or(|shape| shape.knows(column)) {
            continue;
        }
        let picked = format!("{} AND {} = {}", filter.sql, dialect.quote(SHARD_COLUMN), dialect.text(&shard));
        if has_default || db.has_over(&dialect.table(&archive.name), &picked, 0).await? {
            refuse!(
                "the shard {shard} has not archived {column} yet, so its rows in {} have no value of their own there. \
                 Let its job run once it has the column, or go by other columns",
                archive.name
            );
        }
    }
    Ok(())
}
