//! Whether the dest is really another table. Were it the source, every row would seem to have its copy.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::survey::Member;
use crate::db::{Lock, Relation, Server, Table};

pub fn same_server(source: &Server, dest: &Server) -> bool {
    source.identity == dest.identity || (source.cluster.is_some() && source.cluster == dest.cluster)
}

pub fn separate(subject: &Subject<'_>) -> Verdict {
    let Some(archive) = &subject.archive else { return Verdict::Pass };
    let (source, dest) = (subject.production.server(), archive.server());
    let same_server = same_server(source, dest);
    for (place, member) in subject.members.iter().enumerate() {
        let name = &member.archive_name;
        if same_server && member.archive.is_some() && subject.members.iter().any(|other| other.production.name == *name)
        {
            return Verdict::Refuse(format!(
                "the dest {name} is the source table: {} and {} are one server or cluster. Choose another database, or set dest_table",
                source.endpoint, dest.endpoint
            ));
        }
        if subject.members[..place].iter().any(|other| other.archive_name == *name) {
            return Verdict::Refuse(format!("two tables of the family would share the archive {name}; rename one"));
        }
    }
    // Equal rows of two sources would share one copy, and a restore could not tell whose a row is.
    let root = &subject.members[0];
    match root.archive.as_ref().filter(|table| table.shard.is_none()).and_then(Table::made_for) {
        Some(other) if other != root.production.name.to_string() => Verdict::Warn(format!(
            "the dest {} was created for {other}. Unless that is this table's old name, give each source a dest of its own, or use --merge-as",
            root.archive_name
        )),
        _ => Verdict::Pass,
    }
}

/// A copy that is withdrawn from the dest would be deleted from a source that replicates it.
pub async fn source_not_a_replica(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Some(archive) = subject.archive.as_deref_mut() else { return Ok(Verdict::Pass) };
    for Member { production, archive_name, .. } in subject.members {
        if subject.production.engine.replicates(archive.server(), archive_name, &production.name).await? == Some(true)
            && subject.production.relation_to(archive).await? == Relation::Follows
        {
            let (source, dest) = (&subject.production.server().endpoint, &archive.server().endpoint);
            return Ok(Verdict::Refuse(format!(
                "{source} is a replica of the dest {dest}, so {} would receive the archive's own changes. Archive to another database or table name",
                production.name
            )));
        }
    }
    Ok(Verdict::Pass)
}

/// An archive does not hold the source's newest row while that row is not due. A replica does.
async fn holds_newest_row(subject: &mut Subject<'_>, member: &Member) -> Result<bool> {
    let (Some(archive), Some(table), Some(filter)) = (&mut subject.archive, &member.archive, subject.filter) else {
        return Ok(false);
    };
    let [ours, theirs] = [&member.production, table].map(|table| member.layout(table, subject.request.direction));
    if member.link.is_some() || subject.request.is_restore() || table.own_mark.is_some() || theirs.index.is_none() {
        return Ok(false);
    }
    let Some(newest) = subject.production.last_row(&ours, &member.key[0]).await? else { return Ok(false) };
    let key = ours.key_of(&newest);
    let source = subject.production.fetch(&ours.keys_only(), &[&key], Lock::None, Some(filter)).await?;
    Ok(!source.iter().any(|(due, _)| *due)
        && archive.fetch(&theirs, &[&key], Lock::None, None).await?.iter().any(|(_, row)| *row == newest))
}

/// Replication finds a table by its name, so it would reach even one that stowdeck creates.
pub async fn not_a_replica(subject: &mut Subject<'_>) -> Result<Verdict> {
    let mut verdict = Verdict::Pass;
    for member in subject.members {
        let Some(archive) = &mut subject.archive else { break };
        let (name, endpoint) = (&member.archive_name, archive.server().endpoint.clone());
        let evidence = match archive
            .engine
            .replicates(subject.production.server(), &member.production.name, name)
            .await?
        {
            Some(false) => continue,
            Some(true) => "is a replica",
            None if holds_newest_row(subject, member).await? => "holds the source's newest row",
            None => {
                verdict = Verdict::Warn(format!(
                    "this account cannot tell whether {endpoint} is a replica, whose {name} would receive the source's deletes; \
                     grant it REPLICATION CLIENT (on MariaDB, REPLICA MONITOR)"
                ));
                continue;
            }
        };
        return Ok(Verdict::Refuse(format!(
            "{endpoint} {evidence}, so its {name} may be a copy that receives the source's deletes. Archive to another database or table name"
        )));
    }
    Ok(verdict)
}
