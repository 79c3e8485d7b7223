//! Whether the dest is really another table. Were it the source, every row would seem to have its copy.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::plan::Member;
use crate::archive::throttle::{OtherPrimaries, neighbour, try_connecting};
use crate::db::{Db, Failure, Privilege, Relation, TableName, Upstream};
use crate::model::{Address, Direction, Syntax};

pub async fn same_server(source: &mut Db, dest: &mut Db) -> Result<bool> {
    let (ours, theirs) = (source.server().clone(), dest.server().clone());
    if ours.identity == theirs.identity || (ours.cluster.is_some() && ours.cluster == theirs.cluster) {
        return Ok(true);
    }
    Ok(match (&ours.beacon, &theirs.beacon) {
        (Some(beacon), _) => dest.engine.advisory_lock(beacon).await?.is_some(),
        (_, Some(beacon)) => source.engine.advisory_lock(beacon).await?.is_some(),
        _ => false,
    })
}

pub fn separate(subject: &Subject<'_>) -> Verdict {
    let Some(archive) = &subject.archive else { return Verdict::Pass };
    let (source, dest, same_server) = (subject.production.server(), archive.server(), subject.is_one_server);
    for member in subject.members {
        let name = &member.archive_name;
        if same_server && member.archive.is_some() && subject.members.iter().any(|other| other.production.covers(name))
        {
            return Verdict::Refuse(format!(
                "the dest {name} is the source table: {} and {} are one server or cluster. Choose another database, or set dest_table",
                source.name, dest.name
            ));
        }
    }
    Verdict::Pass
}

/// Whether `db`, which takes changes from `upstream`, is a replica for `table`. `None` where the account cannot tell.
async fn follows(db: &mut Db, address: &Address, upstream: &Upstream, table: &TableName) -> Result<Option<bool>> {
    let Some(address) = upstream.address.as_ref().and_then(|host| neighbour(address, host)) else { return Ok(None) };
    if upstream.is_mutual {
        return Ok(Some(false));
    }
    let mut other = match try_connecting(&address).await {
        Ok(other) => other,
        // It was promoted when its primary died.
        Err(error) => return Ok((upstream.is_stopped && error.failure == Failure::Lost).then_some(false)),
    };
    let is_there = other.engine.describe(table).await.ok().map(|found| found.is_some());
    let is_own_table = !upstream.is_renamed
        && is_there == Some(false)
        && other.engine.missing_grant(table, &[Privilege::Select]).await.is_ok_and(|grant| grant.is_none());
    let was_demoted = upstream.is_stopped && other.server().read_only;
    if is_own_table || was_demoted || other.relation_to(db).await.ok() == Some(Relation::Follows) {
        return Ok(Some(false));
    }
    Ok(is_there.filter(|is_there| *is_there))
}

/// A replica that is changed no longer matches its primary, which goes on to send changes to rows that it lacks.
pub async fn primary(
    db: &mut Db,
    address: &Address,
    table: &TableName,
    end: &str,
    is_suspect: bool,
) -> Result<Verdict> {
    for upstream in db.engine.upstreams(table).await? {
        if follows(db, address, &upstream, table).await?.unwrap_or(is_suspect) {
            let cause = format!("{table} on {} is a replica of {}", db.server().name, upstream.name);
            let remedy = format!("point the {end} at that primary. If this one was promoted, end its replication");
            return Ok(Verdict::Refuse(format!("{cause}; {remedy}")));
        }
    }
    Ok(Verdict::Pass)
}

pub async fn ends_are_primaries(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Subject { request, production, archive, members, records, .. } = subject;
    let mut verdict = Verdict::Pass;
    for (ordinal, member) in members.iter().enumerate() {
        if verdict == Verdict::Pass && request.direction != Direction::Copy {
            verdict = primary(production, &request.production, &member.production.name, "source", true).await?;
        }
        if let (Verdict::Pass, Some(db), Some(address)) = (&verdict, &mut *archive, &request.archive) {
            // A table that only the primary has may be on its way.
            let is_suspect = member.archive.is_some() && records[ordinal].was_written_elsewhere();
            verdict = primary(db, address, &member.archive_name, "dest", is_suspect).await?;
        }
    }
    if verdict == Verdict::Pass && matches!(request.direction, Direction::Archive | Direction::Purge) {
        let tables = Vec::from_iter(members.iter().map(|member| &member.production.name));
        let mut others = OtherPrimaries::of(production, &request.production, &tables).await?;
        verdict = others.refusal(production).await?.map_or(Verdict::Pass, Verdict::Refuse);
    }
    Ok(verdict)
}

/// To its primary, a replicated database lacks the archive. A DROP DATABASE there would take it too, and MariaDB applies
/// a CREATE TABLE of that name as a replacement.
pub async fn database_not_replicated(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Subject { request, production, archive, members, .. } = subject;
    let (Some(db), Some(address), Direction::Archive) = (archive, &request.archive, request.direction) else {
        return Ok(Verdict::Pass);
    };
    for name in members.iter().map(|member| &member.archive_name) {
        for upstream in db.engine.database_upstreams(name).await?.into_iter().filter(|upstream| !upstream.is_mutual) {
            let Some(address) = upstream.address.as_ref().and_then(|host| neighbour(address, host)) else { continue };
            let has_database = match try_connecting(&address).await {
                Ok(mut other) => {
                    let was_demoted = upstream.is_stopped && other.server().read_only;
                    !was_demoted
                        && other.engine.use_database(&name.database).await.is_ok()
                        && other.relation_to(db).await.ok() != Some(Relation::Follows)
                }
                // The dest's account may be the replica's own, and its primary the source.
                Err(_) => {
                    db.relation_to(production).await.ok() == Some(Relation::Follows)
                        && production.relation_to(db).await.ok() != Some(Relation::Follows)
                        && production.engine.table_names(Some(&name.database)).await.is_ok_and(|all| !all.is_empty())
                }
            };
            if has_database {
                return Ok(Verdict::Refuse(format!(
                    "the database {0} on {1} is replicated from {2}, where a CREATE TABLE or a DROP DATABASE could remove {name} \
                     with its rows. Archive to a database that only this server has, or restart it with \
                     replicate_wild_ignore_table={0}.% in its option file",
                    name.database,
                    db.server().name,
                    upstream.name
                )));
            }
        }
    }
    Ok(Verdict::Pass)
}

/// A copy that is withdrawn from the dest would be deleted from a source that replicates it.
pub async fn source_not_a_replica(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Some(archive) = subject.archive.as_deref_mut() else { return Ok(Verdict::Pass) };
    for Member { production, archive_name, .. } in subject.members {
        if subject.production.engine.replicates(archive.server(), archive_name, &production.name).await? == Some(true)
            && subject.production.relation_to(archive).await? == Relation::Follows
        {
            let source = &subject.production.server().name;
            let dest = &archive.server().name;
            return Ok(Verdict::Refuse(format!(
                "{source} is a replica of the dest {dest}, so {} would receive the archive's own changes. Archive to a database that only the dest has",
                production.name
            )));
        }
    }
    Ok(Verdict::Pass)
}

/// Replication finds a table by its name, so it would reach even one that stowdeck creates. Where the account cannot
/// tell, the dest's rows and the trial batch have to.
pub async fn not_a_replica(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Some(archive) = &mut subject.archive else { return Ok(Verdict::Pass) };
    for Member { production, archive_name: name, .. } in subject.members {
        if archive.engine.replicates(subject.production.server(), &production.name, name).await? == Some(true) {
            let ending = match archive.engine.dialect().syntax() {
                Syntax::Postgres => "DROP SUBSCRIPTION",
                _ => "RESET REPLICA ALL",
            };
            return Ok(Verdict::Refuse(format!(
                "{} is a replica, so its {name} may be a copy that receives the source's deletes. Archive to a database that only the dest has, \
                 or if it has been promoted, end its replication for good with {ending}",
                archive.server().name
            )));
        }
    }
    Ok(Verdict::Pass)
}
