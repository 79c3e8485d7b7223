//! Whether the dest is really another table. Were it the source, every row would seem to have its copy.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::db::Lock;

pub fn separate(subject: &Subject<'_>) -> Verdict {
    let Some(archive) = &subject.archive else { return Verdict::Pass };
    let (source, dest) = (subject.production.server(), archive.server());
    let same_server = source.identity == dest.identity || (source.cluster.is_some() && source.cluster == dest.cluster);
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
    Verdict::Pass
}

pub async fn not_a_replica(subject: &mut Subject<'_>) -> Result<Verdict> {
    // A table that stowdeck created for this source did not come from it by replication.
    let suspects = subject
        .pairs()
        .filter(|(member, table)| table.own_mark.is_none() || table.own_mark == member.production.own_mark);
    let Some(archive) = &mut subject.archive else { return Ok(Verdict::Pass) };
    for (member, table) in suspects.filter(|(member, table)| member.production.name == table.name) {
        let refusal = |evidence: &str, endpoint: &str| {
            Verdict::Refuse(format!(
                "{endpoint} {evidence}, so its {} may be a replica's copy that receives the source's deletes. Archive to another database or table name",
                table.name
            ))
        };
        if archive.engine.is_replica().await? {
            return Ok(refusal("is a replica", &archive.server().endpoint));
        }
        // Without the privilege to ask, the data tells: an archive does not hold the newest row, which is not due.
        let Some(filter) = subject.filter.filter(|_| member.link.is_none() && !subject.request.is_restore()) else {
            continue;
        };
        let [ours, theirs] = [&member.production, table].map(|table| member.layout(table, subject.request.direction));
        let Some(newest) = subject.production.last_row(&ours, &member.key[0]).await?.filter(|_| theirs.index.is_some())
        else {
            continue;
        };
        let key = ours.key_of(&newest);
        let due = subject
            .production
            .fetch(&ours.keys_only(), &[&key], Lock::None, Some(filter))
            .await?
            .iter()
            .any(|(matches, _)| *matches);
        if !due && archive.fetch(&theirs, &[&key], Lock::None, None).await?.iter().any(|(_, row)| *row == newest) {
            return Ok(refusal("holds the source's newest row", &archive.server().endpoint));
        }
    }
    Ok(Verdict::Pass)
}
