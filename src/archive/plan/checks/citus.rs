//! Whether each family of a distributed table can be locked, and changed, within one Citus shard.

use super::{Subject, Verdict};
use crate::archive::plan::Member;
use crate::db::Table;
use crate::model::Direction;

/// Why rows cannot be locked in `tables`, which are the members' on one side. An archive table may be yet to come.
fn bar_to_locking(members: &[Member], tables: &[Option<&Table>], keeps_copy: bool) -> Option<String> {
    let present = || members.iter().zip(tables).filter_map(|(member, table)| Some((member, (*table)?)));
    let (_, first) = present().find(|(_, table)| table.distribution.is_some())?;
    for (member, table) in present() {
        let name = &table.name;
        let own = table.distribution.as_ref();
        if own.is_some_and(|own| own.is_reference) && keeps_copy {
            return Some(format!(
                "{name} is a reference table, where a commit can land after its locks are gone; distribute it, or make it local"
            ));
        }
        if member.is_keyless() {
            return Some(format!(
                "{name} is on Citus and has no key; add a primary key that has the distribution column"
            ));
        }
        if let Some(column) = own.and_then(|own| own.column.as_ref()).filter(|column| !member.key.contains(column)) {
            return Some(format!(
                "{name} is distributed by {column}, which the source's key lacks; distribute it by a column of that key"
            ));
        }
        if !member.other_links.is_empty() || !member.back_links.is_empty() || !member.referrers.is_empty() {
            return Some(format!(
                "rows of {name} have several parents, or other rows point at them, and on Citus those cannot be locked together; \
                 archive other tables on their own first, and drop any foreign key by which it points at itself"
            ));
        }
        let Some((link, parent)) = member.link.as_ref().and_then(|link| Some((link, tables[link.parent]?))) else {
            continue;
        };
        let is_together = own.zip(parent.distribution.as_ref()).is_some_and(|(own, parents)| {
            let mut linked = link.columns.iter().zip(&link.parent_columns);
            own.colocation == parents.colocation
                && (own.column.is_none()
                    || linked.any(|(child, parent)| {
                        (Some(child), Some(parent)) == (own.column.as_ref(), parents.column.as_ref())
                    }))
        });
        if !is_together {
            return Some(format!(
                "{name} is not colocated with {} and linked to it by their distribution columns, as the tables beside {} must be; \
                 colocate them, or archive it on its own",
                parent.name, first.name
            ));
        }
    }
    None
}

/// `None` where no table is distributed.
pub fn families_fit_shards(subject: &Subject<'_>) -> Option<Verdict> {
    let Subject { members, request, .. } = subject;
    let production = Vec::from_iter(members.iter().map(|member| Some(&member.production)));
    let archive = Vec::from_iter(members.iter().map(|member| member.archive.as_ref()));
    production.iter().chain(&archive).flatten().find(|table| table.distribution.is_some())?;
    if request.selection.whole_partitions && members[0].production.distribution.is_some() {
        return Some(Verdict::Refuse(
            "a distributed partition cannot be set aside in one phase; leave out whole_partitions".to_owned(),
        ));
    }
    let on_production = match request.direction {
        Direction::Copy => None,
        direction => bar_to_locking(members, &production, direction != Direction::Purge),
    };
    Some(Verdict::unless(on_production.or_else(|| bar_to_locking(members, &archive, true))))
}
