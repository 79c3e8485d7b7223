//! Keeps a move from deleting rows that are younger than their table's minimum age.

use anyhow::{Context, Result, bail};

use super::due::add_age;
use super::plan::Plan;
use super::request::{Direction, Request};
use super::survey::Member;
use crate::db::{Db, Filter};

/// The age becomes part of the filter, so it is checked again under each row's lock.
pub async fn enforce(
    db: &mut Db,
    request: &Request,
    members: &[Member],
    filter: &mut Filter,
    plan: &mut Plan,
) -> Result<()> {
    if !matches!(request.direction, Direction::Archive | Direction::Purge) {
        return Ok(());
    }
    let rules_on =
        |member: &Member| request.minimum_ages.on(&member.production.name.database, &member.production.name.table);
    if let Some((child, rule)) = members[1..].iter().find_map(|child| Some((child, rules_on(child).pop()?))) {
        bail!(
            "refused: the rows of {} leave with their parent whatever their age, which could cross {rule}; set it on the parent instead",
            child.production.name
        );
    }
    for rule in rules_on(&members[0]) {
        let floor = db.engine.cutoff(rule.age).await?;
        let own =
            request.selection.age.as_ref().zip(plan.cutoff.as_ref()).filter(|((column, _), _)| rule.is_on(column));
        match own {
            Some(((_, age), cutoff)) if cutoff.local > floor.local && *age != rule.age => {
                bail!("refused: {age} is below {rule}; see `stowdeck min-age list`")
            }
            Some((_, cutoff)) if cutoff.unix <= floor.unix && request.selection.column_format == rule.column_format => {
                continue;
            }
            _ => plan
                .warnings
                .push(format!("{rule}, keeps every row from {} on, whatever else the filter says", floor.local)),
        }
        let added = add_age(db, &members[0].production, filter, &rule.column, rule.column_format, &floor).await;
        added.with_context(|| format!("{rule}, cannot be kept"))?;
    }
    Ok(())
}
