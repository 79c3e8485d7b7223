//! Whether the servers will take the changes, and keep them.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::db::Marker;
use crate::db::engine::Privilege::{Alter, Create, Delete, Insert, Select};
use crate::model::Direction;

pub fn writable(subject: &Subject<'_>) -> Verdict {
    let production = (subject.request.direction != Direction::Copy).then(|| subject.production.server());
    let mut changed = production.into_iter().chain(subject.archive.as_ref().map(|archive| archive.server()));
    match changed.find(|server| server.read_only) {
        Some(server) => Verdict::Refuse(format!("{} is read-only; point the connection at the primary", server.name)),
        None => Verdict::Pass,
    }
}

pub async fn deletable(subject: &mut Subject<'_>) -> Result<Verdict> {
    if subject.request.direction == Direction::Copy || subject.request.selection.whole_partitions {
        return Ok(Verdict::Pass);
    }
    let (db, tables) = subject.emptied();
    for table in tables {
        if let Some(bar) = db.engine.bar_to_deleting(table).await? {
            return Ok(Verdict::Refuse(bar));
        }
    }
    Ok(Verdict::Pass)
}

pub async fn privileges(subject: &mut Subject<'_>) -> Result<Verdict> {
    let on_production = match subject.request.direction {
        Direction::Archive | Direction::Purge => &[Select, Delete][..],
        Direction::Copy => &[Select],
        Direction::Restore => &[Select, Insert],
    };
    let mut grants = Vec::new();
    for member in subject.members {
        let grant = subject.production.engine.missing_grant(&member.production.name, on_production).await?;
        grants.extend(grant.map(|grant| format!("on {}: {grant}", subject.production.server().name)));
        for heir in member.production.heirs().iter().filter(|_| subject.request.is_restore()) {
            let grant = subject.production.engine.missing_grant(heir, &[Insert]).await?;
            grants.extend(grant.map(|grant| format!("on {}: {grant}", subject.production.server().name)));
        }
    }
    if let Some(archive) = &mut subject.archive {
        let marker = Marker::table_beside(&subject.members[0].archive_name);
        let has_marker = archive.engine.describe(&marker).await?.is_some();
        let mut tables = vec![(&marker, (!has_marker).then_some(Create))];
        for member in subject.members {
            let name = &member.archive_name;
            let restore = subject.request.is_restore();
            let follows = match member.archive.as_ref().filter(|table| table.own_mark.is_some() && !restore) {
                Some(table) => {
                    !archive.engine.archive_ddl(&member.production, &[], name, Some(table)).await?.is_empty()
                }
                None => false,
            };
            tables.push((name, if member.archive.is_none() { Some(Create) } else { follows.then_some(Alter) }));
        }
        for (name, for_ddl) in tables {
            let needed = &[Select, Insert, Delete].into_iter().chain(for_ddl).collect::<Vec<_>>();
            let grant = archive.engine.missing_grant(name, needed).await?;
            grants.extend(grant.map(|grant| format!("on {}: {grant}", archive.server().name)));
        }
    }
    grants.dedup();
    Ok(if grants.is_empty() {
        Verdict::Pass
    } else {
        Verdict::Refuse(format!("privileges are missing; run {}", grants.join("; ")))
    })
}

pub async fn durable(subject: &mut Subject<'_>) -> Result<Verdict> {
    let mut restored = subject.members.iter().map(|member| &member.production).filter(|_| subject.request.is_restore());
    if let Some(refusal) = restored.find_map(|table| Some(format!("{} {}", table.name, table.volatile.as_ref()?))) {
        return Ok(Verdict::Refuse(refusal));
    }
    let receiver = match subject.archive.as_deref_mut() {
        Some(archive) if !subject.request.is_restore() => archive,
        _ => &mut *subject.production,
    };
    Ok(Verdict::unless(receiver.engine.bar_to_flushing().await?))
}
