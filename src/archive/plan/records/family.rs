//! Keeps archived children with the parents that they were archived with.

use anyhow::Result;

use super::shape::{ParentNote, shape_of};
use super::{ADOPT, Record, noted_table};
use crate::archive::journal::Journal;
use crate::archive::plan::Member;
use crate::db::{Db, Failure, Table, TableName};
use crate::store::Home;

/// The cause and the remedy, if a child's new link would give its archived rows to other parents.
pub async fn new_parents(
    [production, archive]: [&mut Db; 2],
    members: &[Member],
    child: &Member,
    record: &Record,
) -> Result<Option<String>> {
    let (Some(shape), Some(stored)) = (&record.shape, &child.archive) else { return Ok(None) };
    let source = &child.production;
    for new in ParentNote::all_of(members, child).into_iter().filter(|new| !shape.parents.contains(new)) {
        let is_filled_in = |name: &String| {
            stored.column(name).is_none()
                && source.column(name).is_some_and(|own| stored.backfill(source, own).is_some())
        };
        for old in &shape.parents {
            let (columns, name) = (old.columns.join(", "), &stored.name);
            let is_lost = old.columns.iter().any(|own| source.column(own).is_none() && stored.column(own).is_some());
            let refusal = if is_lost && new.columns.iter().any(is_filled_in) {
                format!(
                    "{columns} links the rows of {name} to their parents, and the source links by {} now, whose default \
                     they would all get. In the archive, rename it, or add the new column with its right values",
                    new.columns.join(", ")
                )
            } else if old.columns == new.columns && has_left_parent(production, source, old).await? {
                format!(
                    "the rows of {name} point at {} by {columns}, and the source's point at {} now, so they would change \
                     parents. Move them to another table, or rewrite their links; then {ADOPT}",
                    old.table, new.table
                )
            } else {
                continue;
            };
            return Ok(archive.has_rows(stored).await?.then_some(refusal));
        }
    }
    for old in shape.parents.iter().filter(|_| child.link.is_none()) {
        let keys = production.engine.foreign_keys_of(&source.name).await?;
        if let Some(new) = keys.iter().find(|key| key.columns == old.columns)
            && has_left_parent(production, source, old).await?
        {
            return Ok(Some(format!(
                "{} is for rows that point at {} by {}, and the source's point at {} now, so they would get the wrong \
                 parents. Set dest_table to another table",
                stored.name,
                old.table,
                old.columns.join(", "),
                new.parent.table
            )));
        }
    }
    Ok(None)
}

/// A parent that is gone may only have been renamed.
async fn has_left_parent(production: &mut Db, child: &Table, old: &ParentNote) -> Result<bool> {
    let keys = production.engine.foreign_keys_of(&child.name).await?;
    Ok(!keys.iter().any(|key| key.parent.table == old.table && key.columns == old.columns)
        && visible(production, &child.name.beside(&old.table)).await?.is_some())
}

pub(super) async fn visible(db: &mut Db, name: &TableName) -> Result<Option<Table>> {
    match db.engine.describe(name).await {
        Err(error) if error.failure == Failure::Denied => Ok(None),
        described => Ok(described?),
    }
}

/// A table with rows that format 1 archived as children of `root`, and that is not among `taken`. Only this home's
/// journals know, and they do not say how the two are linked.
pub(super) async fn unlinked_child(
    home: &Home,
    db: &mut Db,
    root: &TableName,
    taken: &[&TableName],
) -> Result<Option<TableName>> {
    for header in Journal::headers(home) {
        let is_its = db.server().has_been(&header.archive_identity)
            && header.tables.first().is_some_and(|pair| pair.archive == *root);
        for pair in header.tables.iter().filter(|pair| is_its && !header.keeps_notes && !taken.contains(&&pair.archive))
        {
            if let Some(child) = visible(db, &pair.archive).await?
                && db.has_rows(&child).await?
            {
                return Ok(Some(child.name));
            }
        }
    }
    Ok(None)
}

pub(super) fn name_it(root: &TableName, child: &TableName) -> String {
    format!(
        "the rows of {root} were archived with their children in {child}, which would not move; \
         name them, as in child 'CHILD(columns)=PARENT(columns)'"
    )
}

/// An archive has no foreign keys, so where one is the source, only its notes say that rows have children.
pub async fn children_left_behind(home: &Home, production: &mut Db, members: &[Member]) -> Result<Option<String>> {
    let taken = Vec::from_iter(members.iter().map(|member| &member.production.name));
    if members[0].production.own_mark.is_some()
        && let Some(child) = unlinked_child(home, production, taken[0], &taken).await?
    {
        return Ok(Some(name_it(taken[0], &child)));
    }
    for table in members.iter().map(|member| &member.production) {
        for note in shape_of(production, &table.name).await?.into_iter().flat_map(|shape| shape.children) {
            if members.iter().any(|member| member.production.name == note.archive) {
                continue;
            }
            let Some(child) = noted_table(production, &note.archive).await? else { continue };
            if production.has_rows(&child).await? {
                let shard =
                    table.column(crate::db::SHARD_COLUMN).map(|column| format!("{},", column.name)).unwrap_or_default();
                let name = &table.name;
                let own = note.columns.join(",");
                let parents = note.parent_columns.join(",");
                return Ok(Some(format!(
                    "the rows of {name} were archived with their children in {0}, which would be orphaned; \
                     take them too with child '{0}({shard}{own})={name}({shard}{parents})'",
                    child.name
                )));
            }
        }
    }
    Ok(None)
}
