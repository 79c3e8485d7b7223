//! Keeps a move from deleting rows that are younger than their table's minimum age.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{Member, Plan, add_age, records};
use crate::archive::Request;
use crate::db::{Db, Filter, Server, Table, TableName};
use crate::model::{Direction, refuse};

/// Every name by which a rule can mean the table itself. A partition's rows are its parent's too, and on PostgreSQL the
/// word before a rule's dot may be the schema or the database.
pub fn names_of(server: &Server, table: &Table) -> BTreeSet<TableName> {
    let names = [vec![table.name.clone(), table.name_without_period()], table.kin()].concat();
    let in_database = |name: &TableName| Some(TableName { database: server.database.clone()?, ..name.clone() });
    names.iter().filter_map(in_database).chain(names.iter().cloned()).collect()
}

/// An archive records these, so that an age follows the rows wherever they go.
pub async fn add_aliases(db: &mut Db, request: &Request, members: &mut [Member]) -> Result<()> {
    for Member { production, link, .. } in members {
        let lineage = records::lineage(db, production).await?;
        let known = [vec![production.name.clone()], production.kin()].concat();
        production.aliases =
            names_of(db.server(), production).into_iter().filter(|name| !known.contains(name)).collect();
        production.aliases.extend(lineage.own);
        let name = &production.name;
        production.aliases.extend(request.minimum_ages.group_names(&name.table).map(|table| name.beside(table)));
        // Children that move on alone have no parent there to be guarded by.
        production.aliases.extend(lineage.parents.into_iter().filter(|_| link.is_none()));
    }
    Ok(())
}

/// The age becomes part of the filter, so it is checked again under each row's lock. `tables` are those that rows are
/// deleted from, the root first.
pub async fn enforce(
    db: &mut Db,
    request: &Request,
    tables: &[&Table],
    filter: &mut Filter,
    plan: &mut Plan,
) -> Result<()> {
    let on = |name: &TableName| request.minimum_ages.on(&name.database, &name.table);
    // A purge of an archive takes the last copies of its source's rows.
    let mut sources = Vec::new();
    if request.direction == Direction::Purge && !request.minimum_ages.rules.is_empty() {
        let parents = records::lineage(db, tables[0]).await?.parents;
        if let Some(rule) = parents.iter().flat_map(on).next() {
            refuse!(
                "the rows of {} were archived with their parents, and may be under {rule}; go by that table",
                tables[0].name
            );
        }
        for table in tables {
            sources.extend(records::lineage(db, table).await?.own.into_iter().map(|source| (&table.name, source)));
        }
    }
    let server = db.server().clone();
    let rules_on = |table: &Table| {
        let own = names_of(&server, table);
        let sources = sources.iter().filter(|(own, _)| **own == table.name).map(|(_, source)| source);
        let mut rules = Vec::from_iter(own.iter().chain(sources).flat_map(on));
        rules.sort_by_key(|rule| &rule.table);
        rules.dedup();
        rules
    };
    if let Some((child, rule)) = tables[1..].iter().find_map(|child| Some((child, rules_on(child).pop()?))) {
        refuse!(
            "the rows of {} move with their parent whatever their age, which could cross {rule}; set it on the parent instead",
            child.name
        );
    }
    for rule in rules_on(tables[0]) {
        let floor = records::cutoff_in(db, tables[0], rule.age).await?;
        let own =
            request.selection.age.as_ref().zip(plan.cutoff.as_ref()).filter(|((column, _), _)| rule.is_on(column));
        match own {
            Some(((_, age), cutoff)) if cutoff.local > floor.local && *age != rule.age => {
                refuse!("{age} is below {rule}; see `stowdeck min-age list`")
            }
            Some((_, cutoff))
                if cutoff.unix <= floor.unix
                    && cutoff.local <= floor.local
                    && request.selection.column_format == rule.column_format =>
            {
                continue;
            }
            _ => plan
                .warnings
                .push(format!("{rule}, keeps every row from {} on, whatever else the filter says", floor.local)),
        }
        let added = add_age(db, tables[0], filter, &rule.column, rule.column_format, &floor).await;
        added.with_context(|| format!("{rule}, cannot be kept"))?;
    }
    Ok(())
}
