//! Tells a child that was renamed from another table that has taken its name: a foreign key follows a rename.

use anyhow::Result;

use super::Member;
use crate::archive::Request;
use crate::db::{Db, Failure, Table, TableName};

pub fn is_named(request: &Request, root: &TableName, table: &TableName) -> bool {
    let mut named = request.options.child.iter();
    named.any(|child| TableName::parse(&child.table, Some(&root.database)).as_ref() == Some(table))
}

/// The tables that may be the child whose rows were archived with `columns`, where `namesake` is missing or hangs from
/// no member by a foreign key. `is_known` tells the tables that the archive knows to be others.
pub async fn new_names(
    production: &mut Db,
    members: &[Member],
    (namesake, columns): (Option<&Table>, &[&str]),
    is_known: &(dyn Fn(&TableName) -> bool + Sync),
) -> Result<Vec<TableName>> {
    let mut children = Vec::new();
    for member in members.iter().filter(|member| namesake.is_none_or(|own| own.name != member.production.name)) {
        children.extend(production.engine.references(&member.production.name).await?.into_iter().map(|key| key.from));
    }
    if namesake.is_some_and(|own| children.iter().any(|child| own.covers(child))) {
        return Ok(Vec::new());
    }
    let mut names = Vec::new();
    for name in children.iter().filter(|name| !is_known(name)) {
        let table = match production.engine.describe(name).await {
            Err(error) if error.failure == Failure::Denied => None,
            described => described?,
        };
        let fits = |table: &Table| {
            table.ancestors.iter().all(|above| !is_known(above) && !children.contains(above))
                && columns.iter().all(|column| table.column(column).is_some())
        };
        names.extend(table.filter(fits).map(|table| table.name).filter(|name| !names.contains(name)));
    }
    Ok(names)
}
