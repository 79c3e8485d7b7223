//! Makes a graph of a move's tree of tables: a child may have several foreign keys into it.

use anyhow::Result;

use super::member::{Member, spelled};
use crate::db::{Db, Link, Reference};

/// The members' ordinals with every parent before its children, or `None` where their links form a cycle.
fn parents_first(members: &[Member]) -> Option<Vec<usize>> {
    let mut order = Vec::new();
    while order.len() < members.len() {
        let is_next = |ordinal: &usize| {
            !order.contains(ordinal) && members[*ordinal].links().all(|link| order.contains(&link.parent))
        };
        order.push((0..members.len()).find(is_next)?);
    }
    Some(order)
}

/// `None` if the member has that link, or cannot use it.
fn new_link(members: &[Member], own: usize, parent: usize, key: &Reference) -> Result<Option<Link>> {
    let member = &members[own];
    // A key that is newer than the archived rows says nothing about them.
    let is_archived = |column: &String| member.archive.as_ref().is_none_or(|table| table.column(column).is_some());
    if key.columns.is_empty()
        || !key.columns.iter().all(is_archived)
        || member.all_links().any(|link| link.is(parent, key))
    {
        return Ok(None);
    }
    let parent_columns = spelled(&members[parent].production, &key.parent_columns)?;
    Ok(Some(Link { parent, columns: spelled(&member.production, &key.columns)?, parent_columns }))
}

/// Links each child that hangs by a foreign key by its other ones too. Those that close a loop become back links.
pub async fn add_other_links(db: &mut Db, members: &mut Vec<Member>) -> Result<()> {
    let mut keys = Vec::new();
    for (parent, member) in members.iter().enumerate() {
        keys.extend(db.engine.references(&member.production.name).await?.into_iter().map(|key| (parent, key)));
    }
    for child in 1..members.len() {
        let own = Vec::from_iter(keys.iter().filter(|(_, key)| members[child].production.covers(&key.from)));
        if !own.iter().any(|(parent, key)| members[child].links().any(|link| link.is(*parent, key))) {
            continue;
        }
        for (parent, key) in own {
            let Some(link) = new_link(members, child, *parent, key)? else { continue };
            members[child].other_links.push(link);
            if parents_first(members).is_none() {
                members[child].other_links.pop();
            }
        }
    }
    let order = parents_first(members).unwrap_or_default();
    let place = |earlier: usize| order.iter().position(|ordinal| *ordinal == earlier).unwrap_or_default();
    *members = order.iter().map(|ordinal| members[*ordinal].clone()).collect();
    for link in members.iter_mut().flat_map(|member| member.link.iter_mut().chain(&mut member.other_links)) {
        link.parent = place(link.parent);
    }
    for (parent, key) in &keys {
        let own = members[..=place(*parent)].iter().position(|member| member.production.covers(&key.from));
        if let Some(own) = own
            && let Some(link) = new_link(members, own, place(*parent), key)?
        {
            members[own].back_links.push(link);
        }
    }
    Ok(())
}
