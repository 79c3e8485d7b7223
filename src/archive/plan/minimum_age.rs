//! Keeps a move from deleting rows that are younger than their table's minimum age.

use anyhow::{Context, Result};

use super::{Plan, add_age};
use crate::archive::Request;
use crate::db::{Db, Filter, Table};
use crate::model::{Address, refuse};

/// The age becomes part of the filter, so it is checked again under each row's lock. `tables` are those that rows are
/// deleted from, the root first.
pub async fn enforce(
    db: &mut Db,
    request: &Request,
    tables: &[&Table],
    filter: &mut Filter,
    plan: &mut Plan,
) -> Result<()> {
    // On PostgreSQL the word before the dot may be meant as the schema or as the database.
    let database = if let Address::Postgres(server) = &request.production { server.database.as_ref() } else { None };
    // A partition's rows are its parent's too.
    let rules_on = |table: &Table| {
        let kin = [&table.name].into_iter().chain(&table.ancestors).chain(&table.partitions);
        let names =
            kin.flat_map(|name| [&name.database].into_iter().chain(database).map(move |own| (own, &name.table)));
        let mut rules: Vec<_> = names.flat_map(|(database, table)| request.minimum_ages.on(database, table)).collect();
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
        let floor = db.engine.cutoff(rule.age).await?;
        let own =
            request.selection.age.as_ref().zip(plan.cutoff.as_ref()).filter(|((column, _), _)| rule.is_on(column));
        match own {
            Some(((_, age), cutoff)) if cutoff.local > floor.local && *age != rule.age => {
                refuse!("{age} is below {rule}; see `stowdeck min-age list`")
            }
            Some((_, cutoff)) if cutoff.unix <= floor.unix && request.selection.column_format == rule.column_format => {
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
