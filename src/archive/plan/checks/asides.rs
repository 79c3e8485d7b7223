//! Partitions that a run has set aside. Their rows have no foreign key meanwhile, and none of their table's guards.

use anyhow::Result;

use super::Subject;
use crate::archive::plan::{asides_of, records};
use crate::db::{ASIDE_PREFIX, TableName};
use crate::model::Direction;

/// The table that it is set aside as still has the rows that are in the archive, and would be counted against them.
pub fn unfinished_partition(subject: &Subject<'_>) -> Option<String> {
    let tables = Vec::from_iter(subject.members.iter().map(|member| member.production.name.to_string()));
    let server = subject.production.server();
    let note = subject
        .home
        .asides()
        .into_iter()
        .find(|note| tables.contains(&note.table) && server.has_been(&note.server_identity) && !note.is_purge)?;
    Some(format!("{note}; run that archive again first"))
}

/// Why a delete would take the parents of such rows, or the rows themselves.
pub async fn rows_set_aside(subject: &mut Subject<'_>) -> Result<Option<String>> {
    let (members, root) = (subject.members, &subject.members[0].production.name);
    if subject.request.direction == Direction::Purge && root.table.starts_with(ASIDE_PREFIX) {
        return Ok(Some(format!("{root} is a partition that a run has set aside; run that again, which finishes it")));
    }
    // The run that finishes the partition would copy again whatever has left its archive.
    for member in members.iter().filter(|_| !subject.request.takes_over) {
        let notes = records::source_notes(subject.production, &member.production).await?;
        if let Some((note, aside)) = notes.iter().find_map(|note| Some((note, note.aside.as_ref()?))) {
            return Ok(Some(format!(
                "a run has set rows of {note} aside in {aside}, and has yet to finish their copy in {}. \
                 Run that archive again first; if that cannot be done, pass --takeover",
                member.production.name
            )));
        }
    }
    for note in subject
        .home
        .asides()
        .into_iter()
        .filter(|note| subject.production.server().has_been(&note.server_identity))
        .collect::<Vec<_>>()
    {
        let Some(table) = TableName::parse(&note.table, None).filter(|table| table != root) else { continue };
        let is_moved = |name: &TableName| {
            members.iter().any(|member| member.production.covers(name) || member.production.ancestors.contains(name))
        };
        let keys = match subject.production.engine.foreign_keys_of(&table).await {
            Err(error) if error.may_pass() => return Err(error.into()),
            keys => keys.unwrap_or_default(),
        };
        if members[1..].iter().any(|child| child.production.covers(&table))
            || keys.iter().any(|key| is_moved(&key.parent))
        {
            return Ok(Some(format!("{note}. They would lose their parents; run that again first")));
        }
    }
    Ok(None)
}

/// The same two hazards, where another home has set the partition aside and only the catalog shows it.
pub async fn set_aside_elsewhere(subject: &mut Subject<'_>) -> Result<Option<String>> {
    let (members, known) = (subject.members, subject.home.asides());
    let (filled, referrers) = match subject.request.direction {
        Direction::Copy => return Ok(None),
        Direction::Restore => (members, &members[..0]),
        Direction::Archive | Direction::Purge => (&members[1..], members),
    };
    let referrers = referrers.iter().flat_map(|member| &member.referrers).map(|referrer| &*referrer.table);
    for table in Vec::from_iter(filled.iter().map(|member| &member.production).chain(referrers)) {
        let Some(partitioner) = subject.production.engine.partitioner() else { break };
        if table.name == members[0].production.name && !subject.request.is_restore()
            || partitioner.declared(&table.name).await?.is_none()
        {
            continue;
        }
        let asides = asides_of(subject.production, table).await?;
        if let Some(aside) = asides.iter().find(|name| !known.iter().any(|note| note.name == name.table)) {
            return Ok(Some(format!(
                "a run of another home has set rows of {} aside in {aside}; wait for it, or run it again there first",
                table.name
            )));
        }
    }
    Ok(None)
}
