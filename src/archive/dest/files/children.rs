//! The tables that take the children in a bundle, which may have been renamed since.

use anyhow::{Context, Result};

use super::member_for;
use crate::archive::Request;
use crate::archive::plan::renamed_children::{is_named, new_names};
use crate::archive::plan::{Member, survey};
use crate::db::{Db, TableName};
use crate::files::{Origin, StoredTable};
use crate::model::refuse;

/// A database that was renamed has taken the children with it.
fn name_now(origin: &Origin, root: &TableName, then: &TableName) -> TableName {
    if then.database == origin.tables[0].source.database { root.beside(&then.table) } else { then.clone() }
}

async fn table_for(
    production: &mut Db,
    request: &Request,
    (origin, stored): (&Origin, &StoredTable),
    members: &[Member],
) -> Result<TableName> {
    let root = &members[0].production.name;
    let name = name_now(origin, root, &stored.source);
    let is_known = |name: &TableName| {
        let mut known = origin.tables.iter().map(|table| &table.source).chain(&origin.referrers);
        known.any(|then| name_now(origin, root, then) == *name)
    };
    let namesake = production.engine.describe(&name).await?;
    let columns = Vec::from_iter(stored.columns.iter().map(|column| column.name.as_str()));
    let candidates = new_names(production, members, (namesake.as_ref(), &columns), &is_known).await?;
    let named = Vec::from_iter(candidates.iter().filter(|new| is_named(request, root, new)));
    match (&named[..], candidates.first()) {
        ([new], _) => Ok((*new).clone()),
        (_, None) => Ok(name),
        (_, Some(new)) => refuse!(
            "these rows were archived with their children in {name}, which no foreign key links to {root} now. If it was \
             renamed, pass --child {new}; if not, name it, as in --child '{name}(columns)=PARENT(columns)'"
        ),
    }
}

/// Adds the children that a bundle's rows left with, whichever the restore names.
pub async fn add_children(
    production: &mut Db,
    request: &Request,
    origin: &Origin,
    members: &mut Vec<Member>,
) -> Result<()> {
    for stored in &origin.tables[1..] {
        if member_for(stored, members).is_none() {
            let name = table_for(production, request, (origin, stored), members).await?;
            let member = survey::unlinked_member(production, &name).await.context(
                "these rows were archived with their children, whose table must exist to take them; create it again",
            )?;
            members.push(member.archived_in(stored.archive.clone()));
        }
    }
    Ok(())
}
