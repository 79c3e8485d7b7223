//! A table's bare name in a filter can lead to other rows than it seems to, on a shard or in an archive.

use anyhow::Result;

use super::shape_of;
use crate::archive::Request;
use crate::db::{Db, Failure, SHARD_COLUMN, Table, TableName};
use crate::files::Origin;
use crate::model::{Expression, refuse};

/// Refuses a bare name that the server would take for another table than the one beside `root`, or than its shard's.
pub async fn check_bare_names(db: &mut Db, request: &Request, root: &TableName) -> Result<()> {
    let syntax = db.engine.dialect().syntax();
    let Some(Ok(expression)) = request.selection.filter.as_ref().map(|text| Expression::parse(text, syntax)) else {
        return Ok(());
    };
    for (_, name) in expression.tables_read().into_iter().filter(|(database, _)| database.is_none()) {
        if request.production.named_database() != Some(&root.database)
            && let Some(schema) = db.engine.schema_for_client(&name).await?.filter(|own| *own != root.database)
            && exists(db, &root.beside(&name)).await?
        {
            refuse!(
                "the filter's {name} is {schema}.{name} by the search path, and not {}; write it with its schema",
                root.beside(&name)
            );
        }
        let common_names = request.minimum_ages.group_names(&root.table).filter(|_| request.files.shard.is_some());
        for own in Vec::from_iter(common_names.map(|common| root.table.replacen(common, &name, 1))) {
            if own != name && exists(db, &root.beside(&own)).await? {
                refuse!(
                    "the filter reads {name} on every shard, and not this one's {own}. Give each shard a step of its own, \
                     or write {} if that is meant",
                    root.beside(&name)
                );
            }
        }
    }
    Ok(())
}

/// The server takes a name that a subquery's own tables lack for the outer row's, which then matches itself.
pub async fn check_selected_names(db: &mut Db, expression: &Expression) -> Result<()> {
    for selected in expression.selected_values() {
        if db.can_select(&selected, &selected.value).await? || !db.can_select(&selected, "1").await? {
            continue;
        }
        let mut has_own_column = false;
        for name in &selected.names {
            has_own_column |= db.can_select(&selected, name).await?;
        }
        if !has_own_column {
            refuse!(
                "a subquery selects {} {}, which has no single column of that name. A server may take the outer row's \
                 instead, and so pick every row; correct the name, or write it with its table",
                selected.value,
                selected.from
            );
        }
    }
    Ok(())
}

async fn exists(db: &mut Db, name: &TableName) -> Result<bool> {
    match db.engine.describe(name).await {
        Err(error) if error.failure == Failure::Denied => Ok(false),
        found => Ok(found?.is_some()),
    }
}

/// `erases` says that what the filter picks is lost for good.
pub async fn check_subqueries(db: &mut Db, archive: &Table, expression: &Expression, erases: bool) -> Result<()> {
    let read = expression.tables_read();
    let Some(shape) = (if read.is_empty() { None } else { shape_of(db, &archive.name).await? }) else { return Ok(()) };
    for (database, name) in read {
        let is_bare = database.is_none();
        let is_it = |table: &str| TableName::parse(table, Some("")).is_some_and(|own| own.table.to_lowercase() == name);
        let child = shape.children.iter().find(|child| is_it(&child.table));
        if let Some(child) = child.filter(|child| is_bare && child.archive.table.to_lowercase() != name) {
            refuse!(
                "a subquery reads {name}, and the children of the rows in {} are in {}; put the wanted keys into the filter",
                archive.name,
                child.archive
            );
        }
        let name = TableName { database: database.unwrap_or(archive.name.database.clone()), table: name };
        let table = match db.engine.describe(&name).await {
            Err(error) if error.failure == Failure::Denied => continue,
            found => found?.unwrap_or_default(),
        };
        if table.column(SHARD_COLUMN).is_some() && !expression.text().to_lowercase().contains(SHARD_COLUMN) {
            refuse!("a subquery reads {name}, which has the rows of all shards; compare its {SHARD_COLUMN} too");
        }
        if erases && is_bare && table.own_mark.is_some() {
            refuse!(
                "a subquery reads {name}, which has only the rows that were archived; if that is meant, write it so"
            );
        }
    }
    Ok(())
}

/// The source judges a filter on files, and no longer has the children that are in them.
pub fn check_subqueries_on_files(origin: &Origin, expression: &Expression) -> Result<()> {
    for (_, name) in expression.tables_read() {
        if let Some(child) = origin.tables[1..].iter().find(|child| child.source.table.to_lowercase() == name) {
            refuse!(
                "a subquery reads {}, which no longer has the children that are in the files; find their parents' keys \
                 with `export`, and filter by those",
                child.source
            );
        }
    }
    Ok(())
}
