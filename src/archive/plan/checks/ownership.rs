//! Whether the archive is this source's, and its columns still mean what the source's do.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::plan::labels::reused_labels;
use crate::archive::plan::{ADOPT, Reuse, SourceNote, records};

pub async fn same_source(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Subject { home, request, production, archive: Some(archive), members, records, .. } = subject else {
        return Ok(Verdict::Pass);
    };
    let root = &members[0];
    if request.is_restore()
        && records::ends_are_swapped(home, production, archive.server(), request, root, &records[0]).await?
    {
        return Ok(Verdict::Refuse(format!(
            "the ends look swapped: this would take rows out of {} on {}, which is no archive of {} on {}. \
             A restore takes the --source and --dest of the archive that it undoes",
            root.archive_name,
            archive.server().name,
            root.production.name,
            production.server().name
        )));
    }
    if !request.is_restore() && !request.adopts && records::is_archive_of(production, archive, root).await? {
        return Ok(Verdict::Refuse(format!(
            "the ends look swapped: {} on {} is the archive of the dest, {} on {}. `stowdeck restore` brings rows back",
            root.production.name,
            production.server().name,
            root.archive_name,
            archive.server().name
        )));
    }
    if request.is_restore()
        && !request.takes_spares
        && records::may_hide_spares(archive, request, root, &records[0]).await?
    {
        return Ok(Verdict::Refuse(format!(
            "{} seems to have been renamed or given another key since its spare copies were listed, so rows that the \
             application has deleted could come back. Undo that, or take them too with --spares",
            root.archive_name
        )));
    }
    if request.is_restore()
        && !request.adopts
        && let Some(original) = records[0].original(archive, request, &root.archive_name).await?
    {
        return Ok(Verdict::Refuse(format!(
            "{} on {} is a copy of the archive {original}, and may have older values. Restore from there, \
         or if the archive has moved here, {ADOPT}",
            root.archive_name,
            archive.server().name
        )));
    }
    if request.is_restore()
        && !request.adopts
        && let Some(refusal) = records::children_moved_on(archive, members).await?
    {
        return Ok(Verdict::Refuse(refusal));
    }
    if let Some(own) = request.shard.as_ref().filter(|_| request.is_restore())
        && let Some(former) = records::former_shard(archive, request, root, &records[0]).await?
    {
        return Ok(Verdict::Refuse(records[0].source.renamed_shard(own, &former)));
    }
    if let Some(refusal) = records[0].refusal_of_change(production, request, members).await? {
        return Ok(Verdict::Refuse(refusal));
    }
    let mut owners =
        members.iter().zip(records.iter()).filter_map(|(member, record)| Some((member, record.owner.as_ref()?)));
    Ok(Verdict::unless(
        owners.next().map(|(member, owner)| SourceNote::refusal(&member.archive_name.to_string(), owner, request)),
    ))
}

pub async fn same_columns(subject: &mut Subject<'_>) -> Result<Verdict> {
    for (ordinal, (member, record)) in subject.members.iter().zip(subject.records.iter()).enumerate() {
        if subject.request.adopts || record.owner.is_some() {
            continue;
        }
        if let Some((child, columns)) = record.former_link(subject.members, ordinal) {
            return Ok(Verdict::Refuse(format!(
                "the archived rows of {child} point at {columns} of their parents, and the source's point at other columns now, \
                 so they would change parents. Rewrite their links in the archive; then {ADOPT}"
            )));
        }
        if let Some(archive) = subject.archive.as_mut()
            && let Some(refusal) =
                records::new_parents([subject.production, archive], subject.members, member, record).await?
        {
            return Ok(Verdict::Refuse(refusal));
        }
        if let Some((name, attribute)) = record.lost_attribute(member) {
            return Ok(Verdict::Refuse(format!(
                "the type of {name} in {} has lost its attribute {attribute}, so the archived values no longer fit it. \
                 Rewrite them in {}; then {ADOPT}",
                member.production.name, member.archive_name
            )));
        }
        if let Some(Reuse { name, renamed_to }) = records::reused_column(subject.production, member, record).await? {
            let source = &member.production.name;
            let archive = &member.archive_name;
            let (change, target) = match renamed_to {
                Some(new) => (format!("seems to be {new} now"), format!("to {new}")),
                None => ("was renamed or dropped".to_owned(), "to keep its values apart".to_owned()),
            };
            return Ok(Verdict::Refuse(format!(
                "the column {name} of {source} {change}, and another has its name, so their values would mix. \
                 In the archive, rename {name} of {archive} {target}. If it is the same column, {ADOPT}"
            )));
        }
    }
    let Some(archive) = subject.archive.as_mut().filter(|_| !subject.request.adopts) else { return Ok(Verdict::Pass) };
    Ok(Verdict::unless(reused_labels(archive, subject.members, subject.records).await?))
}
