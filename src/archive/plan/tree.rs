//! The tables around a move, as its plan and its refusals show them.

use super::survey::Member;
use crate::archive::Request;
use crate::db::{Db, DbResult, Failure, Layout, Link, Reference, Table, TableName};
use crate::model::{Direction, counted};

fn link_text(from: &TableName, columns: &[String], to: &TableName, parent_columns: &[String]) -> String {
    match columns {
        [] => format!("{from} to {to}"),
        _ => format!("{from}({}) = {to}({})", columns.join(", "), parent_columns.join(", ")),
    }
}

fn size_text(table: &Table) -> String {
    format!(", about {} in all", counted(table.estimated_rows, "row"))
}

/// A line for each descendant of the member at `parent`, each followed by its own.
pub fn child_lines(request: &Request, members: &[Member], parent: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for (ordinal, member) in members.iter().enumerate() {
        let Some(link) = member.link.as_ref().filter(|link| link.parent == parent) else { continue };
        let link =
            link_text(&member.production.name, &link.columns, &members[parent].production.name, &link.parent_columns);
        let to = request.archive.as_ref().map(|_| format!(", archived in {}", member.archive_name)).unwrap_or_default();
        let emptied = if request.is_restore() { member.archive.as_ref() } else { Some(&member.production) };
        lines.push(link + &to + &emptied.map(size_text).unwrap_or_default());
        for Link { parent, columns, parent_columns } in &member.other_links {
            lines.push(link_text(&member.production.name, columns, &members[*parent].production.name, parent_columns));
        }
        lines.extend(child_lines(request, members, ordinal));
    }
    lines
}

pub fn loop_lines(members: &[Member]) -> Vec<String> {
    let mut lines = Vec::new();
    for member in members {
        for Link { parent, columns, parent_columns } in &member.back_links {
            lines.push(link_text(&member.production.name, columns, &members[*parent].production.name, parent_columns));
        }
    }
    lines
}

pub fn referrer_lines(members: &[Member]) -> Vec<String> {
    let mut lines = Vec::new();
    for member in members {
        for Reference { from, columns, parent_columns } in member.referrers.iter().map(|referrer| &referrer.reference) {
            lines.push(link_text(from, columns, &member.production.name, parent_columns));
        }
    }
    lines
}

/// Every table outside the move that a delete from `layouts` could reach.
async fn outsiders_text(db: &mut Db, layouts: &[Layout]) -> DbResult<String> {
    let mut lines = Vec::new();
    for (parent, key) in db.descendants(&Vec::from_iter(layouts.iter().map(Layout::name))).await? {
        let size = match db.engine.describe(&key.from).await {
            Err(error) if error.failure == Failure::Denied => None,
            described => described?.as_ref().map(size_text),
        };
        lines.push(link_text(&key.from, &key.columns, &parent, &key.parent_columns) + &size.unwrap_or_default());
    }
    Ok(lines.join("; "))
}

/// The refusal for a foreign key into the tables being emptied that is neither a child's link nor a referrer.
pub async fn stray_reference(db: &mut Db, layouts: &[Layout], direction: Direction) -> DbResult<Option<String>> {
    for (parent, layout) in layouts.iter().enumerate() {
        let name = layout.name();
        for key in db.engine.references(name).await? {
            let from = &key.from;
            let member = layouts.iter().find(|member| member.table.covers(from));
            let is_link =
                member.is_some_and(|member| member.links().chain(&member.back_links).any(|link| link.is(parent, &key)));
            if is_link || layout.referrers.iter().any(|referrer| referrer.reference == key) {
                continue;
            }
            let cause = match member {
                Some(_) => format!(
                    "{from} references {name} ({}) by ({}), which is not what makes it a child, so a delete could reach rows that were not copied",
                    key.parent_columns.join(", "),
                    key.columns.join(", ")
                ),
                None => format!(
                    "{from} has a foreign key to {name}, so deleting would change or orphan rows in: {}",
                    outsiders_text(db, layouts).await?
                ),
            };
            // Rows that others share, such as addresses, look just like parents, so the way that takes none comes first.
            let remedy = match (direction, member) {
                _ if key.columns.is_empty() => format!("Grant this account SELECT on {from}, so that it can see the key"),
                (Direction::Restore, Some(_)) => "Drop that foreign key in the archive".to_owned(),
                (Direction::Restore, None) => format!(
                    "Restore them too with --child '{}({})={}({})', by the source's names",
                    from.table,
                    key.columns.join(","),
                    name.table,
                    key.parent_columns.join(",")
                ),
                (_, Some(_)) => "--unreferenced takes only the rows that nothing refers to".to_owned(),
                (_, None) => "--unreferenced takes only the rows that nothing refers to. Only if those tables' rows are parts of \
                     the due rows, and must go with them however recent they are, use --with-children"
                    .to_owned(),
            };
            return Ok(Some(format!("{cause}. {remedy}")));
        }
    }
    Ok(None)
}
