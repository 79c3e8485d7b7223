//! Whether a foreign key holds for all the rows of a child that has partitions or heirs, and for no others.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::db::{Db, DbResult, Link, Table, TableName};

/// A partition or heir of `table` that may hold rows, and that no table in `having` gives its foreign key to.
async fn lacking(db: &mut Db, table: &Table, having: &[TableName]) -> DbResult<Vec<TableName>> {
    let mut found = Vec::new();
    for name in table.partitions.iter().filter(|name| !having.contains(name)) {
        let Some(below) = db.engine.describe(name).await? else { continue };
        if below.is_partition && having.contains(&table.name) {
            break;
        }
        // An heir inherits no foreign key.
        if !below.is_partition || below.partitions.is_empty() && !below.ancestors.iter().any(|up| having.contains(up)) {
            found.push(below.name);
        }
    }
    Ok(found)
}

fn declared(child: &TableName, parent: &TableName, link: &Link) -> String {
    format!("--child '{child}({})={parent}({})'", link.columns.join(","), link.parent_columns.join(","))
}

pub async fn links(subject: &mut Subject<'_>) -> Result<Verdict> {
    let (members, request, db) = (subject.members, subject.request, &mut *subject.production);
    if request.is_restore() {
        return Ok(Verdict::Pass);
    }
    for member in members {
        let own = &member.production;
        let is_own =
            |name: &str| TableName::parse(name, Some(&members[0].production.name.database)).as_ref() == Some(&own.name);
        let named = request.options.child.iter().find(|child| is_own(&child.table));
        // The user's word holds for every row of the table.
        for link in member.links().skip(usize::from(named.is_some_and(|child| child.link.is_some()))) {
            let parent = &members[link.parent].production.name;
            let keys = db.engine.references(parent).await?;
            let having = Vec::from_iter(keys.into_iter().filter(|key| link.is(link.parent, key)).map(|key| key.from));
            if let Some(below) = lacking(db, own, &having).await?.first() {
                return Ok(Verdict::Refuse(format!(
                    "{below} holds rows of {0}, and lacks its foreign key to {parent}, so they may belong to something else. \
                     If they too are children, say so with {1}; otherwise take them out of {0}, or archive with --unreferenced alone",
                    own.name,
                    declared(&own.name, parent, link)
                )));
            }
            let Some(whole) = own.ancestors.last().filter(|_| own.is_partition && named.is_none()) else { continue };
            let Some(whole) = db.engine.describe(whole).await? else { continue };
            for sibling in lacking(db, &whole, &having).await? {
                if db.engine.foreign_keys_of(&sibling).await?.iter().all(|key| key.columns != link.columns) {
                    return Ok(Verdict::Refuse(format!(
                        "{} has a foreign key to {parent}, and {sibling} has none, so its rows could be left without their parents. \
                         Take all partitions with {}, or name with --child each partition that has the key",
                        own.name,
                        declared(&whole.name, parent, link)
                    )));
                }
            }
        }
    }
    Ok(Verdict::Pass)
}
