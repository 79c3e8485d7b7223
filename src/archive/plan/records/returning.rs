//! Finds the children that a restore from tables must bring back with their parents.

use std::collections::BTreeSet;

use anyhow::Result;

use super::family::{name_it, unlinked_child, visible};
use super::loss::has_lost_children;
use super::shape::{ChildNote, Shape, own_shape};
use super::{Neighbours, noted_table};
use crate::archive::Request;
use crate::archive::plan::{Member, renamed_children, survey};
use crate::db::{Db, Link, OuterParent, Table, TableName};
use crate::model::{Child, DeclaredLink, Direction, refuse};
use crate::store::Home;

/// Follows a child whose source and archive have both been renamed. The archive's mark still has the old name.
async fn follow_rename(
    production: &mut Db,
    archive: &mut Db,
    request: &Request,
    root: &TableName,
    note: &mut ChildNote,
) -> Result<()> {
    let Some(old) = TableName::parse(&note.table, Some(&root.database)) else { return Ok(()) };
    for new in production.engine.table_names(Some(&old.database)).await? {
        let stored = visible(archive, &survey::archive_name(request, root, &new)).await?;
        if let Some(stored) = stored.filter(|stored| stored.made_for() == Some(&old.to_string())) {
            (note.table, note.archive) = (new.to_string(), stored.name);
            break;
        }
    }
    Ok(())
}

/// The notes stand under the archive's name, which may have followed a rename of its source.
async fn noted_shape(archive: &mut Db, request: &Request, member: &Member) -> Result<Shape> {
    let stored = &member.archive_name;
    if !archive.has_notes_beside(stored).await? {
        return Ok(Shape::default());
    }
    let made_for = member.archive.as_ref().and_then(Table::made_for).and_then(|source| TableName::parse(source, None));
    let former =
        made_for.map(|old| stored.beside(&stored.table.replacen(&member.production.name.table, &old.table, 1)));
    for name in [stored].into_iter().chain(&former) {
        if let Some(shape) = own_shape(archive, request, name).await? {
            return Ok(shape);
        }
    }
    Ok(Shape::default())
}

/// The children of one member that its archive holds.
async fn archived_children(
    production: &mut Db,
    archive: &mut Db,
    request: &Request,
    members: &[Member],
    ordinal: usize,
) -> Result<Vec<Child>> {
    let parent = &members[ordinal].production.name;
    let mut children = Vec::new();
    let Shape { children: noted, referrers, .. } = noted_shape(archive, request, &members[ordinal]).await?;
    for mut note in noted {
        if request.selection.period.is_none() && visible(archive, &note.archive).await?.is_none() {
            follow_rename(production, archive, request, &members[0].production.name, &mut note).await?;
        }
        let table = TableName::parse(&note.table, Some(&parent.database)).unwrap_or_default();
        if let Some(parents) = &members[ordinal].archive
            && has_lost_children(archive, [&parents.name, &note.archive], request.shard.as_deref()).await?
            && visible(production, &table).await?.is_some()
            && archive.has_rows(parents).await?
        {
            refuse!(
                "rows of {parent} were archived with their children in {}, which has been dropped, renamed or emptied \
                 since, so they would come back without them. Put those rows back there. Then, or to do without them, \
                 run `stowdeck verify --new-baseline` on {}",
                note.archive,
                members[0].archive.as_ref().unwrap_or(parents).name_without_period()
            );
        }
        if let Some(stored) = noted_table(archive, &note.archive).await? {
            let Some(own) = production.engine.describe(&table).await? else {
                if !archive.has_rows(&stored).await? {
                    continue;
                }
                refuse!(
                    "rows of {parent} were archived with their children, and the source has no table {table} for those \
                     any more. Create it again, or rename the archive's {}: to the child's new name, or to any other \
                     to restore without it. If the new name has an archive already, first copy these rows into that",
                    stored.name
                );
            };
            if let Some(old) =
                note.columns.iter().find(|name| own.column(name).is_none() && stored.column(name).is_some())
            {
                refuse!(
                    "{old} links archived rows to their parents, and {table} has no such column any more. In the \
                     archive's {}, rename it as the source has, or move its values to the new column and drop it",
                    stored.name
                );
            }
            let table = table.to_string();
            // The latest link comes first.
            if children.iter().any(|child: &Child| child.table == table) {
                continue;
            }
            let link =
                DeclaredLink { columns: note.columns, parent: parent.to_string(), parent_columns: note.parent_columns };
            children.push(Child { table, link: Some(link) });
        }
    }
    // Format 1 noted no children, but it moved no parent without those that a foreign key declares.
    for reference in production.engine.references(parent).await? {
        let stored = survey::archive_name(request, &members[0].production.name, &reference.from);
        let is_itself = stored == reference.from && production.server().identity == archive.server().identity;
        // Whatever the archive has of a referrer came by another move.
        if !is_itself && !referrers.contains(&reference.from.table) && visible(archive, &stored).await?.is_some() {
            // The key has followed any rename since.
            children.retain(|child| child.table != reference.from.to_string());
            children.push(Child { table: reference.from.to_string(), link: None });
        }
    }
    Ok(children)
}

async fn check_names(production: &mut Db, archive: &mut Db, request: &Request, members: &[Member]) -> Result<()> {
    let root = &members[0].production.name;
    let mut referrers = BTreeSet::new();
    for member in members.iter().filter(|_| members.len() > 1) {
        referrers.extend(noted_shape(archive, request, member).await?.referrers);
    }
    let is_known =
        |name: &TableName| referrers.contains(&name.table) || members.iter().any(|own| own.production.covers(name));
    for Member { production: child, archive: stored, .. } in &members[1..] {
        let Some(stored) = stored.as_ref().filter(|_| !renamed_children::is_named(request, root, &child.name)) else {
            continue;
        };
        let names = stored.columns.iter().map(|column| column.name.as_str());
        let columns = Vec::from_iter(names.filter(|name| child.column(name).is_some()));
        if let Some(new) =
            renamed_children::new_names(production, members, (Some(child), &columns), &is_known).await?.pop()
            && archive.has_rows(stored).await?
        {
            refuse!(
                "no foreign key links {0} to {root}, and one links {new}, which may be the archived child under a new name. \
                 If so, rename the archive's {1} likewise; if not, say so with child '{0}(columns)=PARENT(columns)'",
                child.name,
                stored.name
            );
        }
    }
    Ok(())
}

/// Production takes a child's row only once it has all its parents, so the row waits for the last restore of them.
async fn outer_parents(
    [production, archive]: [&mut Db; 2],
    request: &Request,
    members: &[Member],
    child: &Member,
) -> Result<Vec<OuterParent>> {
    let mut parents = Vec::new();
    for key in production.engine.foreign_keys_of(&child.production.name).await? {
        let name = survey::archive_name(request, &members[0].production.name, &key.parent);
        if members.iter().any(|member| member.production.covers(&key.parent))
            || !archive.has_notes_beside(&name).await?
        {
            continue;
        }
        // Otherwise no restore of that parent would bring the row.
        let mut notes = own_shape(archive, request, &name).await?.into_iter().flat_map(|shape| shape.children);
        let Some(note) = notes.find(|note| note.archive == child.archive_name && note.columns == key.columns) else {
            continue;
        };
        let is_there = |table: &Table, columns: &[String]| columns.iter().all(|name| table.column(name).is_some());
        if visible(production, &key.parent).await?.is_none()
            || !visible(archive, &name).await?.is_some_and(|table| is_there(&table, &note.parent_columns))
        {
            continue;
        }
        let mut pair = [members[0].clone(), survey::unlinked_member(production, &key.parent).await?];
        survey::add_archives(archive, request, &mut pair).await?;
        let link = Link { parent: 0, columns: note.columns, parent_columns: note.parent_columns };
        let layout = pair[1].archive.as_ref().map(|table| pair[1].layout(table, Direction::Restore).keys_only());
        parents.extend(layout.map(|layout| OuterParent { layout, link }));
    }
    Ok(parents)
}

/// The archives of children that left by moves of their own, into the other kind of table than this restore reads.
pub async fn archived_apart(archive: &mut Db, request: &Request, root: &Member) -> Result<Vec<TableName>> {
    let Some(name) = root.archive.as_ref().map(Table::name_without_period) else { return Ok(Vec::new()) };
    let mut apart = Vec::new();
    for child in Neighbours::beside(archive, &name).await?.below(&name) {
        let table = match request.selection.period {
            Some(_) => visible(archive, &child).await?,
            None => archive.period_tables(&child).await?.pop().map(|(_, table)| table),
        };
        let Some(table) = table else { continue };
        let shape = own_shape(archive, request, &table.name).await?;
        if shape.is_some_and(|shape| shape.parents.is_empty()) && archive.has_rows(&table).await? {
            apart.push(child);
        }
    }
    Ok(apart)
}

/// Completes the families of a restore, whichever children it names.
pub async fn add_children(
    home: &Home,
    production: &mut Db,
    archive: &mut Db,
    request: &Request,
    members: &mut Vec<Member>,
) -> Result<()> {
    let mut ordinal = 0;
    while ordinal < members.len() {
        let mut children = archived_children(production, archive, request, members, ordinal).await?;
        children.retain(|child| !members.iter().any(|member| member.production.name.to_string() == child.table));
        if !children.is_empty() {
            survey::add_children(production, members, &children, false).await?;
            survey::add_archives(archive, request, members).await?;
        }
        ordinal += 1;
    }
    check_names(production, archive, request, members).await?;
    survey::add_other_links(production, members).await?;
    for child in 1..members.len() {
        members[child].outer_parents = outer_parents([production, archive], request, members, &members[child]).await?;
    }
    let taken = Vec::from_iter(members.iter().map(|member| &member.archive_name));
    match unlinked_child(home, archive, taken[0], &taken).await? {
        Some(child) => refuse!("{}", name_it(taken[0], &child)),
        None => Ok(()),
    }
}
