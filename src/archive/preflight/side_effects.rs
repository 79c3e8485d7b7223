//! What else happens when rows come and go.

use std::collections::BTreeSet;

use anyhow::Result;

use super::identity::same_server;
use super::{Subject, Verdict};
use crate::archive::end::bar_to_withdrawal;
use crate::archive::request::Direction;
use crate::archive::survey;
use crate::db::{Db, DbResult, Failure, Link, Reference, TableName};

fn pairs(columns: &[String], parent_columns: &[String]) -> BTreeSet<[String; 2]> {
    columns.iter().zip(parent_columns).map(|(own, parents)| [own.to_lowercase(), parents.to_lowercase()]).collect()
}

/// A foreign key into the family that is not one of its own links.
pub async fn stray_reference(db: &mut Db, family: &[(&TableName, Option<&Link>)]) -> DbResult<Option<String>> {
    for (place, (name, _)) in family.iter().enumerate() {
        for reference in db.engine.references(name).await? {
            let from = &reference.from;
            let is_link = |link: &Link| {
                link.parent == place
                    && pairs(&link.columns, &link.parent_columns)
                        == pairs(&reference.columns, &reference.parent_columns)
            };
            return Ok(Some(match family.iter().find(|(member, _)| *member == from) {
                Some((_, Some(link))) if is_link(link) => continue,
                Some(_) => format!(
                    "{from} references {name} ({}) by ({}), which is not the one link that makes it a child, so a delete could reach rows outside the family",
                    reference.parent_columns.join(", "),
                    reference.columns.join(", ")
                ),
                None => format!(
                    "{from} has a foreign key to {name}, so deleting would change or orphan its rows; move them too with child {from}"
                ),
            }));
        }
    }
    Ok(None)
}

pub async fn references(subject: &mut Subject<'_>) -> Result<Verdict> {
    if subject.request.direction == Direction::Copy {
        return Ok(Verdict::Pass);
    }
    let (members, restore) = (subject.members, subject.request.is_restore());
    let (db, tables) = subject.emptied();
    let family: Vec<_> =
        tables.iter().zip(members).map(|(table, member)| (&table.name, member.link.as_ref())).collect();
    if let Some(refusal) = stray_reference(db, &family).await? {
        return Ok(Verdict::Refuse(refusal));
    }
    let warnings =
        if restore { children_left_behind(subject).await? } else { db.engine.blind_spots(&tables[0].name).await? };
    Ok(if warnings.is_empty() { Verdict::Pass } else { Verdict::Warn(warnings.join(". Also, ")) })
}

pub async fn dest_references(subject: &mut Subject<'_>) -> Result<Verdict> {
    let pairs = subject.pairs();
    let Some(db) = subject.archive.as_deref_mut().filter(|_| !subject.request.is_restore()) else {
        return Ok(Verdict::Pass);
    };
    for (_, table) in pairs {
        if let Some(bar) = bar_to_withdrawal(db, &table.name).await? {
            return Ok(Verdict::Refuse(bar));
        }
    }
    Ok(Verdict::Pass)
}

/// An archive has no foreign keys, so production's say which other tables in it may hold the restored rows' children.
async fn children_left_behind(subject: &mut Subject<'_>) -> Result<Vec<String>> {
    let (members, mut warnings) = (subject.members, BTreeSet::new());
    let Some(archive) = subject.archive.as_deref_mut() else { return Ok(Vec::new()) };
    for member in members {
        for Reference { from, .. } in subject.production.engine.references(&member.production.name).await? {
            let stored = survey::archive_name(subject.request, &members[0].production.name, &from);
            let is_named = members.iter().any(|member| member.production.name == from);
            let exists = match archive.engine.describe(&stored).await {
                Err(error) if error.failure == Failure::Denied => false,
                described => described?.is_some(),
            };
            let is_itself = stored == from && same_server(subject.production.server(), archive.server());
            if exists && !is_named && !is_itself {
                warnings.insert(format!("any children in {stored} stay there; bring them back too with child {from}"));
            }
        }
    }
    Ok(warnings.into_iter().collect())
}

pub async fn triggers(subject: &mut Subject<'_>) -> Result<Verdict> {
    // An archive sees deletes too, when a copy is withdrawn.
    let (on_production, on_archive): (&[&str], &[&str]) = match subject.request.direction {
        Direction::Archive | Direction::Purge => (&["DELETE"], &["INSERT", "DELETE"]),
        Direction::Copy => (&[], &["INSERT", "DELETE"]),
        Direction::Restore => (&["INSERT"], &["DELETE"]),
    };
    let mut found = Vec::new();
    for member in subject.members {
        let archive = subject.archive.as_deref_mut().map(|db| (db, &member.archive_name, on_archive));
        for (db, table, events) in
            [(&mut *subject.production, &member.production.name, on_production)].into_iter().chain(archive)
        {
            for event in events {
                found.extend(
                    db.engine.triggers(table, event).await?.iter().map(|name| format!("{name} ({event} on {table})")),
                );
            }
        }
    }
    Ok(match found.join(", ") {
        names if names.is_empty() => Verdict::Pass,
        names if subject.request.options.allow_triggers => Verdict::Warn(format!("these triggers will fire: {names}")),
        names => Verdict::Refuse(format!(
            "these triggers would fire: {names}. If that is intended, pass --allow-triggers, or set allow_triggers in the job"
        )),
    })
}

pub fn highest_id(subject: &Subject<'_>) -> Verdict {
    let counts_up =
        subject.members.iter().any(|member| member.production.columns.iter().any(|column| column.auto_increment));
    if counts_up
        && subject.production.server().reuses_ids
        && matches!(subject.request.direction, Direction::Archive | Direction::Purge)
    {
        let version = &subject.production.server().version;
        return Verdict::Warn(format!(
            "{version} hands out the highest id again after a restart, so the row that has it stays"
        ));
    }
    Verdict::Pass
}
