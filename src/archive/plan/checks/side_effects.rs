//! What else happens when rows come and go.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::plan::{Member, records, stray_reference};
use crate::archive::{Request, bar_to_withdrawal};
use crate::db::engine::Blindness;
use crate::db::{Db, Failure, ForeignKey, Link, Marker, Reference, TableName, TriggerEvent, has_loops};
use crate::model::Direction;

pub async fn references(subject: &mut Subject<'_>) -> Result<Verdict> {
    let home = subject.home;
    if subject.request.direction == Direction::Copy {
        return Ok(Verdict::Pass);
    }
    if subject.request.selection.whole_partitions {
        let table = &subject.members[0].production.name;
        if let Some(refusal) = records::children_left_behind(home, subject.production, subject.members).await? {
            return Ok(Verdict::Refuse(format!("{refusal}, and leave out whole_partitions")));
        }
        return Ok(Verdict::unless(subject.production.engine.references(table).await?.first().map(|key| {
            format!(
                "{} has a foreign key to {table}, so its rows must be looked at one by one; leave out whole_partitions",
                key.from
            )
        })));
    }
    let (members, request) = (subject.members, subject.request);
    let direction = subject.request.direction;
    let (db, tables) = subject.emptied();
    let layouts = Vec::from_iter(members.iter().zip(&tables).map(|(member, table)| member.layout(table, direction)));
    if let Some(refusal) = stray_reference(db, &layouts, direction).await? {
        return Ok(Verdict::Refuse(refusal));
    }
    let blindness = match direction {
        Direction::Restore => Blindness::Accepted,
        _ if has_loops(&layouts) => Blindness::Refused,
        _ => Blindness::Counted,
    };
    for table in tables {
        if let Some(refusal) = db.engine.hidden_references(&table.name, blindness).await? {
            return Ok(Verdict::Refuse(refusal));
        }
    }
    if direction == Direction::Restore {
        return Ok(Verdict::Pass);
    }
    if let Some(refusal) = purged_survivor(db, request, members).await? {
        return Ok(Verdict::Refuse(refusal));
    }
    Ok(Verdict::unless(records::children_left_behind(home, db, members).await?))
}

/// A purge or an expiry cannot be undone, so it takes rows that the server's own DELETE would keep only where their table, or that link, is named.
async fn purged_survivor(db: &mut Db, request: &Request, members: &[Member]) -> Result<Option<String>> {
    let lowercase = |names: &[String]| BTreeSet::from_iter(names.iter().map(|name| name.to_lowercase()));
    let is_named = |key: &Reference| {
        request.options.child.iter().any(|child| {
            let name = TableName::parse(&child.table, Some(&members[0].production.name.database));
            name.is_some_and(|name| name.to_string().to_lowercase() == key.from.to_string().to_lowercase())
                && child.link.as_ref().is_none_or(|link| lowercase(&link.columns) == lowercase(&key.columns))
        })
    };
    let deleter = match request.direction {
        Direction::Purge => "this purge",
        Direction::Archive if request.keep_archive.is_some() => "keep_archive",
        _ => return Ok(None),
    };
    for member in &members[1..] {
        let name = &member.production.name;
        for ForeignKey { columns, parent, parent_columns, outlives_parent, .. } in
            db.engine.foreign_keys_of(name).await?
        {
            let key = Reference { from: name.clone(), columns, parent_columns };
            let is_followed = |link: &Link| {
                let own = &members[link.parent].production;
                (own.covers(&parent) || own.ancestors.contains(&parent)) && link.is(link.parent, &key)
            };
            if outlives_parent && !is_named(&key) && member.link.iter().chain(&member.other_links).any(is_followed) {
                return Ok(Some(format!(
                    "{name} keeps its rows when their parent in {parent} by {} is deleted (ON DELETE SET), and {deleter} would \
                     delete them for good. If that is meant, add --child {name}; --unreferenced, with no children, leaves such parents",
                    key.columns.join(", ")
                )));
            }
        }
    }
    Ok(None)
}

pub async fn dest_references(subject: &mut Subject<'_>) -> Result<Verdict> {
    let pairs = subject.pairs();
    let (Some(db), false) = (subject.archive.as_deref_mut(), subject.request.is_restore()) else {
        return Ok(Verdict::Pass);
    };
    for (_, table) in pairs {
        if let Some(bar) = bar_to_withdrawal(db, &table.name).await? {
            return Ok(Verdict::Refuse(bar));
        }
        let name = &table.name;
        let is_among_live_tables = subject.is_one_server
            && subject.members.iter().any(|member| member.production.name.database == name.database);
        let (mut seen, mut waiting) = (BTreeSet::new(), vec![name.clone()]);
        while let Some(child) = waiting.pop() {
            let keys = match db.engine.foreign_keys_of(&child).await {
                Err(error) if error.failure == Failure::Denied && child != *name => Vec::new(),
                keys => keys?,
            };
            // Further up, only a key that deletes passes a delete on.
            let reaches = |key: &ForeignKey| key.follows_deletes && (child == *name || !key.outlives_parent);
            for ForeignKey { parent, .. } in keys.into_iter().filter(reaches) {
                if subject.members.iter().any(|member| member.archive_name == parent) || !seen.insert(parent.clone()) {
                    continue;
                }
                if is_among_live_tables
                    || parent.database != name.database
                    || !db.engine.upstreams(&parent).await?.is_empty()
                {
                    return Ok(Verdict::Refuse(format!(
                        "a delete from {parent} would delete or change archived rows in {name}, by the foreign key of \
                         {child}; drop that foreign key in the dest"
                    )));
                }
                waiting.push(parent);
            }
        }
    }
    Ok(Verdict::Pass)
}

pub async fn subscribers(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Some(archive) = subject.archive.as_deref_mut() else { return Ok(Verdict::Pass) };
    let marker = Marker::table_beside(&subject.members[0].archive_name);
    let mut changing = Vec::from_iter(archive.engine.describe(&marker).await?.is_none().then_some(&marker));
    let shaped = if subject.request.is_restore() { &[] } else { subject.members };
    for member in shaped {
        let name = &member.archive_name;
        let changes = match &member.archive {
            Some(table) if table.own_mark.is_none() => false,
            Some(table) => !archive.engine.archive_ddl(&member.production, &[], name, Some(table)).await?.is_empty(),
            None => true,
        };
        changing.extend(changes.then_some(name));
    }
    for name in changing {
        if let Some(publication) = archive.engine.publication_of(name).await? {
            return Ok(Verdict::Refuse(format!(
                "{name} would be created or changed under the publication {publication}, and a subscriber that lacks that halts, or rounds values. \
                 Run the DDL that --dry-run shows on each subscriber and then here, and then ALTER SUBSCRIPTION … REFRESH \
                 PUBLICATION on each, or they get none of the rows. Or archive to another database"
            )));
        }
    }
    Ok(Verdict::Pass)
}

pub async fn triggers(subject: &mut Subject<'_>) -> Result<Verdict> {
    // An archive sees deletes too, when a copy is withdrawn.
    let (on_production, on_archive): (&[TriggerEvent], &[TriggerEvent]) = match subject.request.direction {
        // The check of partitions tells of those that a drop does not fire.
        _ if subject.request.selection.whole_partitions => (&[], &[TriggerEvent::Insert, TriggerEvent::Delete]),
        Direction::Archive | Direction::Purge => {
            (&[TriggerEvent::Delete], &[TriggerEvent::Insert, TriggerEvent::Delete])
        }
        Direction::Copy => (&[], &[TriggerEvent::Insert, TriggerEvent::Delete]),
        Direction::Restore => (&[TriggerEvent::Insert], &[TriggerEvent::Delete]),
    };
    let mut found = Vec::new();
    for member in subject.members {
        let mut sides = vec![(&mut *subject.production, &member.production.name, on_production)];
        if member.archive.is_some()
            && let Some(db) = subject.archive.as_deref_mut()
        {
            sides.push((db, &member.archive_name, on_archive));
        }
        for (db, table, events) in sides {
            for event in events {
                let names = db.engine.triggers(table, *event).await?;
                found.extend(names.iter().map(|name| format!("{name} ({} on {table})", event.name())));
            }
        }
    }
    // A value that a trigger overwrites is put back by an UPDATE.
    for member in subject.members.iter().filter(|_| subject.request.is_restore()) {
        let table = &member.production.name;
        let names = if found.is_empty() {
            Vec::new()
        } else {
            subject.production.engine.triggers(table, TriggerEvent::Update).await?
        };
        found.extend(
            names.iter().map(|name| format!("{name} (UPDATE on {table}, if an overwritten value is put back)")),
        );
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
        && !subject.request.selection.whole_partitions
        && subject.production.server().reuses_ids
        && subject.request.direction.deletes_from_production()
    {
        let version = &subject.production.server().version;
        return Verdict::Warn(format!(
            "{version} hands out the highest id again after a restart, so the row that has it is not moved"
        ));
    }
    Verdict::Pass
}
