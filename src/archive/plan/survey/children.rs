//! Production's tables of a move: its root, its children and its referrers.

use anyhow::{Context, Result, bail};

use super::graph::add_other_links;
use super::keyless::add_index;
use super::member::{Member, find, find_referrer, member, spelled};
use crate::archive::Request;
use crate::db::{Db, Link, Reference, Referrer, Table, TableName};
use crate::model::{Child, Direction, refuse};

/// How `child` hangs from one of `members`, if it does from any of those found so far.
async fn link_to(db: &mut Db, members: &[Member], child: &Child, table: &Table) -> Result<Option<Link>> {
    for (parent, Member { production, .. }) in members.iter().enumerate() {
        let columns = match &child.link {
            Some(link)
                if TableName::parse(&link.parent, Some(&members[0].production.name.database)).as_ref()
                    == Some(&production.name) =>
            {
                Some((link.columns.clone(), link.parent_columns.clone()))
            }
            Some(_) => None,
            None => db
                .engine
                .references(&production.name)
                .await?
                .into_iter()
                .find(|key| table.covers(&key.from))
                .map(|key| (key.columns, key.parent_columns)),
        };
        if let Some((own, parents)) = columns.filter(|(own, _)| !own.is_empty()) {
            return Ok(Some(Link {
                parent,
                columns: spelled(table, &own)?,
                parent_columns: spelled(production, &parents)?,
            }));
        }
    }
    Ok(None)
}

/// The highest table whose partitions or heirs all have `key`, as one of `keys`. Failing that, the key's own.
async fn declaring_table(db: &mut Db, key: &Reference, keys: &[Reference]) -> Result<Table> {
    let has_it = |name: &TableName| keys.contains(&Reference { from: name.clone(), ..key.clone() });
    let own = find(db, &key.from).await?;
    'ancestors: for name in own.ancestors.iter().rev() {
        let Some(above) = db.engine.describe(name).await?.filter(|above| above.unfit.is_none()) else { continue };
        for below in above.partitions.iter().filter(|below| !has_it(name) && !has_it(below)) {
            if db.engine.describe(below).await?.is_none_or(|table| table.partitions.is_empty()) {
                continue 'ancestors;
            }
        }
        return Ok(above);
    }
    Ok(own)
}

/// Adds the tables that foreign keys declare as children, but for those in `named`, whose link the user gives.
async fn add_descendants(db: &mut Db, members: &mut Vec<Member>, named: &[&Table]) -> Result<()> {
    let mut parent = 0;
    while parent < members.len() {
        let keys = db.engine.references(&members[parent].production.name).await?;
        for key @ Reference { from, columns, parent_columns } in &keys {
            if named.iter().any(|table| table.covers(from))
                || members.iter().any(|member| member.production.covers(from))
            {
                continue;
            }
            let table = declaring_table(db, key, &keys).await?;
            // A key whose columns this account cannot see is refused by the check of references.
            if !columns.is_empty() {
                let parent_columns = spelled(&members[parent].production, parent_columns)?;
                let link = Link { parent, columns: spelled(&table, columns)?, parent_columns };
                members.push(member(table, Some(link)));
            }
        }
        parent += 1;
    }
    Ok(())
}

/// Makes a referrer of each foreign key into the members that is not a child's link.
async fn add_referrers(db: &mut Db, members: &mut [Member]) -> Result<()> {
    for parent in 0..members.len() {
        for reference in db.engine.references(&members[parent].production.name).await? {
            let is_link = |member: &Member| {
                member.production.covers(&reference.from) && member.all_links().any(|link| link.is(parent, &reference))
            };
            if !members.iter().any(is_link) {
                let table = find_referrer(db, &reference.from).await?.into();
                members[parent]
                    .referrers
                    .extend((!reference.columns.is_empty()).then_some(Referrer { table, reference }));
            }
        }
    }
    Ok(())
}

pub async fn add_children(
    db: &mut Db,
    members: &mut Vec<Member>,
    children: &[Child],
    follows_keys: bool,
) -> Result<()> {
    let mut waiting = Vec::new();
    for child in children {
        let name = TableName::parse(&child.table, Some(&members[0].production.name.database)).unwrap_or_default();
        waiting.push((child, find(db, &name).await?));
    }
    loop {
        let before = members.len();
        let mut unplaced = Vec::new();
        for (child, table) in waiting {
            if members
                .iter()
                .any(|member| member.production.covers(&table.name) || table.covers(&member.production.name))
            {
                bail!("{} is named twice; a table moves once, and cannot be its own child", table.name);
            }
            match link_to(db, members, child, &table).await? {
                Some(link) => members.push(member(table, Some(link))),
                None => unplaced.push((child, table)),
            }
        }
        if follows_keys {
            add_descendants(db, members, &Vec::from_iter(unplaced.iter().map(|(_, table)| table))).await?;
        }
        if unplaced.is_empty() {
            return Ok(());
        }
        if members.len() == before {
            let (child, root) = (&unplaced[0].1.name.table, &members[0].production.name.table);
            bail!(
                "nothing links {child} to {root} or to another child; without a foreign key, declare it as {child}(column)={root}(column)"
            );
        }
        waiting = unplaced;
    }
}

/// For children whose rows come from files, where each row says whose it is.
pub async fn unlinked_member(db: &mut Db, name: &TableName) -> Result<Member> {
    Ok(member(find(db, name).await?, None))
}

pub async fn production_members(db: &mut Db, request: &Request) -> Result<Vec<Member>> {
    let name = TableName::parse(&request.table, request.production.database());
    let name =
        name.with_context(|| format!("the source names no database; write the table as DATABASE.{}", request.table))?;
    let mut members = vec![member(find(db, &name).await?, None)];
    let is_named_alone =
        request.production.named_database().is_none() && TableName::parse(&request.table, None).is_none();
    if is_named_alone
        && let Some(schema) = db.engine.schema_for_client(&name.table).await?.filter(|own| *own != name.database)
    {
        refuse!("{} is {name} here, and {schema}.{0} by the search path; write it with its schema", name.table);
    }
    if members[0].is_keyless() {
        add_index(db, request, &mut members[0]).await?;
    }
    if let Some(aside) = &request.selection.aside {
        members[0].key = aside.key.clone().filter(|_| members[0].is_keyless()).unwrap_or(members[0].key.clone());
        members[0].add_aside(db, &aside.name).await?;
    }
    add_children(db, &mut members, &request.options.child, request.selection.with_children).await?;
    // A restore has yet to learn the children from the archive.
    if !request.is_restore() {
        add_other_links(db, &mut members).await?;
    }
    // A copy changes no foreign key's target.
    if request.direction == Direction::Copy {
        members.iter_mut().for_each(|member| member.back_links.clear());
    }
    if request.selection.unreferenced {
        add_referrers(db, &mut members).await?;
    }
    Ok(members)
}
