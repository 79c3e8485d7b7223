//! Whether the replicas are what they are said to be, and the throttles can be read.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::throttle::{lag_wait, strain};
use crate::db::{Db, DbResult, Failure, Index, Lag, Layout, Relation, Table};
use crate::model::Address;

fn worst(first: Verdict, second: Verdict) -> Verdict {
    match (first, second) {
        (Verdict::Warn(first), Verdict::Warn(second)) => Verdict::Warn(format!("{first}. Also, {second}")),
        (refusal @ Verdict::Refuse(_), _) | (_, refusal @ Verdict::Refuse(_)) => refusal,
        (Verdict::Pass, other) | (other, Verdict::Pass) => other,
    }
}

async fn follows(replica: &mut Db, primary: &mut Db) -> DbResult<Verdict> {
    let (ours, theirs) = (replica.server().name.clone(), primary.server().name.clone());
    Ok(match replica.relation_to(primary).await? {
        Relation::Follows => Verdict::Pass,
        Relation::Unsure(other) => {
            Verdict::Warn(format!("the replica {ours} follows {other}, and nothing shows whether that is {theirs}"))
        }
        Relation::FollowsAnother(other) => {
            Verdict::Refuse(format!("the replica {ours} follows {other}, which is not {theirs}; name one that does"))
        }
        Relation::NotAReplica => Verdict::Refuse(format!("{ours} is not a replica of {theirs}; name one that is")),
    })
}

/// How the replica's tables fall short of the primary's, in the columns or in an index that the reads name.
pub async fn mismatch(replica: &mut Db, layouts: &[Layout], mut walked: Option<&Index>) -> DbResult<Option<String>> {
    for layout in layouts {
        let (ours, name) = (&layout.table, layout.name());
        let Some(theirs) = replica.engine.describe(name).await? else {
            return Ok(Some(format!("lacks {name}, or this account may not see it there")));
        };
        let shape = |table: &Table, name: &str| table.column(name).map(|column| (column.kind, column.charset.clone()));
        if let Some(column) = ours.columns.iter().find(|own| shape(ours, &own.name) != shape(&theirs, &own.name)) {
            return Ok(Some(format!("does not have the column {} of {name} as the source has it", column.name)));
        }
        let by_parent = layout.link.as_ref().and_then(|link| ours.index_starting_with(&link.columns));
        // Only the root is walked.
        let mut used = [layout.index.as_ref(), by_parent, walked.take()].into_iter().flatten();
        if let Some(index) = used.find(|index| !theirs.indexes.contains(index)) {
            return Ok(Some(format!("lacks the index {index} of {name}")));
        }
    }
    Ok(None)
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Read,
    Watched,
    Dest,
}

async fn replica(subject: &mut Subject<'_>, address: &Address, role: Role) -> DbResult<Verdict> {
    let request = subject.request;
    let server = address.name();
    let mut db = Db::connect(address, &request.db_options("plan")).await?;
    let lag = db.engine.lag().await?;
    let most = request.options.limits.lag_in_force();
    let mut verdict = match most.and_then(|most| lag_wait(&server, &lag, most, true)) {
        _ if lag == Lag::NotAReplica => Verdict::Refuse(format!("{server} is not a replica; name one that is")),
        Some(reason) => Verdict::Warn(format!("{reason}, so the run will wait")),
        None => Verdict::Pass,
    };
    let primary = match role {
        Role::Read => Some(&mut *subject.production),
        Role::Dest => subject.archive.as_deref_mut(),
        Role::Watched => None,
    };
    if let Some(primary) = primary {
        verdict = worst(verdict, follows(&mut db, primary).await?);
    }
    // A replica that is behind may only have yet to get the table as it is now.
    if role == Role::Read && lag == Lag::Seconds(0) {
        let layouts: Vec<_> =
            subject.members.iter().map(|member| member.layout(&member.production, request.direction)).collect();
        if let Some(mismatch) = mismatch(&mut db, &layouts, subject.walk.map(|walk| &walk.index)).await? {
            verdict = worst(verdict, Verdict::Refuse(format!("the replica {server} {mismatch}")));
        }
    }
    Ok(verdict)
}

async fn throttles(subject: &mut Subject<'_>) -> Result<Verdict> {
    subject.production.engine.use_database(&subject.members[0].production.name.database).await?;
    Ok(match strain(subject.production, &subject.request.options.limits).await {
        Ok(None) => Verdict::Pass,
        Ok(Some(reason)) => Verdict::Warn(format!("{reason}, so the run will wait")),
        Err(error) if error.failure == Failure::Lost => return Err(error.into()),
        Err(error) => Verdict::Refuse(error.message),
    })
}

pub async fn all(subject: &mut Subject<'_>) -> Result<Vec<(&'static str, Verdict)>> {
    let request = subject.request;
    let mut checks = Vec::new();
    let first = if request.is_restore() { Role::Watched } else { Role::Read };
    let replicas = &request.replicas;
    let mut named = Vec::from_iter(replicas.read.iter().map(|address| ("replica", address, first)));
    let watched = replicas.watched.iter().chain(&replicas.of_production);
    named.extend(watched.map(|address| ("watched replica", address, Role::Watched)));
    if subject.archive.is_some() && !request.is_restore() {
        named.extend(replicas.dest.iter().map(|address| ("dest replica", address, Role::Dest)));
    }
    for (name, address, role) in named {
        let verdict = replica(subject, address, role).await;
        checks.push((name, verdict.unwrap_or_else(|error| Verdict::Refuse(format!("{name}: {error}")))));
    }
    let limits = &request.options.limits;
    if !limits.load_in_force().is_empty() || limits.query_in_force().is_some() {
        checks.push(("throttles", throttles(subject).await?));
    }
    Ok(checks)
}
