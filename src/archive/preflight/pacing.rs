//! Whether the replicas are what they are said to be, and the throttles can be read.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::read_replica::mismatch;
use crate::archive::throttle::{lag_reason, strain};
use crate::db::{Db, DbResult, Failure, Lag, Options, Relation};
use crate::model::address::Address;

fn worst(first: Verdict, second: Verdict) -> Verdict {
    match (first, second) {
        (Verdict::Warn(first), Verdict::Warn(second)) => Verdict::Warn(format!("{first}. Also, {second}")),
        (refusal @ Verdict::Refuse(_), _) | (_, refusal @ Verdict::Refuse(_)) => refusal,
        (Verdict::Pass, other) | (other, Verdict::Pass) => other,
    }
}

async fn follows(replica: &mut Db, primary: &mut Db) -> DbResult<Verdict> {
    let (ours, theirs) = (replica.server().endpoint.clone(), primary.server().endpoint.clone());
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

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Read,
    Watched,
    Dest,
}

async fn replica(subject: &mut Subject<'_>, address: &Address, role: Role) -> DbResult<Verdict> {
    let (request, endpoint) = (subject.request, address.endpoint());
    let mut db = Db::connect(address, &Options { label: "plan".to_owned(), ..request.db_options() }).await?;
    let lag = db.engine.lag().await?;
    let most = request.options.limits.lag_in_force();
    let mut verdict = match most.and_then(|most| lag_reason(&endpoint, &lag, most)) {
        _ if lag == Lag::NotAReplica => Verdict::Refuse(format!("{endpoint} is not a replica; name one that is")),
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
            verdict = worst(verdict, Verdict::Refuse(format!("the replica {endpoint} {mismatch}")));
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
    let (request, mut checks) = (subject.request, Vec::new());
    let first = if request.is_restore() { Role::Watched } else { Role::Read };
    let named = (request.replicas.read.iter().map(|address| ("replica", address, first)))
        .chain(
            request
                .replicas
                .watched
                .iter()
                .chain(&request.replicas.of_production)
                .map(|address| ("watched replica", address, Role::Watched)),
        )
        .chain(
            request
                .replicas
                .dest
                .iter()
                .filter(|_| subject.archive.is_some() && !request.is_restore())
                .map(|address| ("dest replica", address, Role::Dest)),
        );
    for (name, address, role) in named.collect::<Vec<_>>() {
        let verdict = replica(subject, address, role).await;
        checks.push((name, verdict.unwrap_or_else(|error| Verdict::Refuse(format!("{name}: {error}")))));
    }
    let limits = &request.options.limits;
    if !limits.load_in_force().is_empty() || limits.query_in_force().is_some() {
        checks.push(("throttles", throttles(subject).await?));
    }
    Ok(checks)
}
