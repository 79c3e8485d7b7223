//! Whether the dest is really another table. Were it the source, every row would seem to have its copy.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::plan::Member;
use crate::archive::throttle::{neighbour, try_connecting};
use crate::db::{Failure, Privilege, Relation, Server, TableName, Upstream};
use crate::model::Direction;

pub fn same_server(source: &Server, dest: &Server) -> bool {
    source.identity == dest.identity || (source.cluster.is_some() && source.cluster == dest.cluster)
}

pub fn separate(subject: &Subject<'_>) -> Verdict {
    let Some(archive) = &subject.archive else { return Verdict::Pass };
    let source = subject.production.server();
    let dest = archive.server();
    let same_server = same_server(source, dest);
    for (ordinal, member) in subject.members.iter().enumerate() {
        let name = &member.archive_name;
        if same_server && member.archive.is_some() && subject.members.iter().any(|other| other.production.name == *name)
        {
            return Verdict::Refuse(format!(
                "the dest {name} is the source table: {} and {} are one server or cluster. Choose another database, or set dest_table",
                source.name, dest.name
            ));
        }
        if subject.members[..ordinal].iter().any(|other| other.archive_name == *name) {
            return Verdict::Refuse(format!("two of the tables would share the archive {name}; rename one"));
        }
    }
    Verdict::Pass
}

/// Whether a server that takes changes from `upstream` is a primary for `table` all the same.
async fn is_primary_despite(subject: &mut Subject<'_>, upstream: &Upstream, table: &TableName) -> Result<bool> {
    let Some(address) = upstream.address.as_ref().and_then(|host| neighbour(&subject.request.production, host)) else {
        return Ok(false);
    };
    if upstream.is_mutual {
        return Ok(true);
    }
    let mut other = match try_connecting(&address).await {
        Ok(other) => other,
        // It was promoted when its primary died.
        Err(error) => return Ok(upstream.is_stopped && error.failure == Failure::Lost),
    };
    let is_own_table = !upstream.is_renamed
        && other.engine.describe(table).await.is_ok_and(|found| found.is_none())
        && other.engine.missing_grant(table, &[Privilege::Select]).await.is_ok_and(|grant| grant.is_none());
    let was_demoted = upstream.is_stopped && other.server().read_only;
    Ok(is_own_table || was_demoted || other.relation_to(subject.production).await.ok() == Some(Relation::Follows))
}

/// A replica that is changed no longer matches its primary, which goes on to send changes to rows that it lacks.
pub async fn source_is_a_primary(subject: &mut Subject<'_>) -> Result<Verdict> {
    for table in subject.members.iter().map(|member| &member.production.name) {
        if subject.request.direction == Direction::Copy {
            break;
        }
        for upstream in subject.production.engine.upstreams(table).await? {
            if !is_primary_despite(subject, &upstream, table).await? {
                return Ok(Verdict::Refuse(format!(
                    "{table} on {} is a replica of {}; point the source at that primary. If this one was promoted, end its replication",
                    subject.production.server().name,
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
                "{source} is a replica of the dest {dest}, so {} would receive the archive's own changes. Archive to another database or table name",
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
            return Ok(Verdict::Refuse(format!(
                "{} is a replica, so its {name} may be a copy that receives the source's deletes. Archive to another database or table name",
                archive.server().name
            )));
        }
    }
    Ok(Verdict::Pass)
}
