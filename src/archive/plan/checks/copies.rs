//! Whether the dest keeps what it is given. One that is fed from the source has equal rows, which would pass as
//! copies, and then receives the deletes.

use anyhow::Result;

use super::{Subject, Verdict};
use crate::archive::Request;
use crate::archive::plan::{ADOPT, Member, Trial};
use crate::db::{Db, Filter, Key, Layout, Lock};
use crate::model::Direction;

/// From each end of the source's key. A mirror that lags lacks the newest rows, and one without a snapshot the oldest.
const KEYS_SAMPLED: usize = 16;
/// Rows may be huge.
const ROWS_COMPARED: usize = 10;

#[derive(Default)]
struct Strangers {
    live: Option<String>,
    due: Option<String>,
    /// The dest has the keys of over a third of the live rows, which chance hardly explains.
    is_mirror: bool,
}

/// Rows of the source that the dest has too, although no note says that stowdeck wrote them.
async fn strangers(
    request: &Request,
    production: &mut Db,
    archive: &mut Db,
    [ours, theirs]: &[Layout; 2],
    filter: Option<&Filter>,
    has_notes: bool,
) -> Result<Strangers> {
    let keys_only = ours.keys_only();
    let mut found = Strangers::default();
    let mut sampled = Vec::new();
    for row in
        [production.last_rows(&keys_only, KEYS_SAMPLED).await?, production.first_rows(&keys_only, KEYS_SAMPLED).await?]
            .concat()
    {
        let key = keys_only.key_of(&row);
        if !sampled.contains(&key) {
            sampled.push(key);
        }
    }
    let shared = archive.fetch_keys(theirs, &Vec::from_iter(&sampled), Lock::None, None).await?;
    let mut shared: Vec<&Key> = shared.iter().map(|(_, key)| key).collect();
    if has_notes {
        let noted = archive.copy_notes(&theirs.table.slot(), &shared).await?;
        shared.retain(|key| !noted.contains_key(key));
    }
    let standing = production.fetch_keys(ours, &shared, Lock::None, filter).await?;
    if !shared.is_empty() {
        let live = |rows: &[(bool, Key)]| rows.iter().filter(|(is_due, _)| !is_due).count();
        let all = production.fetch_keys(ours, &Vec::from_iter(&sampled), Lock::None, filter).await?;
        found.is_mirror = 3 * live(&standing) > live(&all);
    }
    for (is_due, first) in [(false, &mut found.live), (true, &mut found.due)] {
        for (_, key) in standing.iter().filter(|(matches, _)| *matches == is_due).take(ROWS_COMPARED) {
            let row = production.fetch(ours, &[key], Lock::None, None).await?;
            let copy = archive.fetch(theirs, &[key], Lock::None, None).await?;
            let pair = row.first().zip(copy.first());
            if pair.is_some_and(|((_, row), (_, copy))| archive.difference(theirs, row, copy).is_none()) {
                *first = Some(request.show_key(production, ours, key));
                break;
            }
        }
    }
    Ok(found)
}

pub async fn true_copies(subject: &mut Subject<'_>) -> Result<Verdict> {
    let Subject { home, request, production, archive: Some(archive), members, records, filter, walk, .. } = subject
    else {
        return Ok(Verdict::Pass);
    };
    let has_notes = archive.has_notes_beside(&members[0].archive_name).await?;
    let layout = |member: &Member| member.archive.as_ref().map(|table| member.layout(table, request.direction));
    if has_notes
        && !request.adopts
        && let Some(layouts) = members.iter().map(layout).collect::<Option<Vec<_>>>()
        && let Some(trial) = Trial::of(home, production.server(), archive, request, members, false).await?
        && let Some(loss) = trial.loss(request, archive, &layouts).await?
    {
        return Ok(Verdict::Refuse(loss));
    }
    let root = &members[0].production.name;
    let is_being_filled = production.has_notes_beside(root).await? && !production.markers_on(root).await?.is_empty();
    let has_work = walk.is_some_and(|walk| walk.bounds.is_some()) || records[0].is_new();
    if is_being_filled || !has_work {
        return Ok(Verdict::Pass);
    }
    for (member, record) in members.iter().zip(records.iter_mut()) {
        // A child's copies are known by its root's notes.
        let is_unknown = member.link.is_none() || record.is_new();
        let (true, Some(theirs)) = (is_unknown, layout(member)) else { continue };
        // The batches of a run that is going, or was interrupted, are on both sides.
        if has_notes && archive.marker(&theirs.table.slot(), Lock::None).await?.is_some() {
            break;
        }
        if !archive.has_rows(&theirs.table).await? {
            continue;
        }
        let name = &member.archive_name;
        let is_own = theirs.table.own_mark.is_some();
        let layouts = [member.layout(&member.production, request.direction), theirs];
        let found = strangers(
            request,
            production,
            archive,
            &layouts,
            if member.link.is_none() { *filter } else { None },
            has_notes,
        )
        .await?;
        record.source.has_unlisted_spares |=
            found.live.is_some() && (is_own && record.is_new() || !record.is_new() && request.adopts);
        record.may_be_fed = found.live.is_some() || found.due.is_some() && !record.source.is_adopted;
        if request.direction == Direction::Copy {
            continue;
        }
        // An application may make an archived row again, as in a table of links.
        let is_suspect = !record.source.has_unlisted_spares && (record.is_new() || found.is_mirror);
        if is_suspect && let Some(key) = found.live {
            let remedy = if record.is_new() { "delete the live rows from this one" } else { ADOPT };
            return Ok(Verdict::Refuse(format!(
                "the dest {name} mirrors live rows of the source, such as {key}, so it may receive the source's deletes too. \
                 Archive to a table that nothing feeds, or if nothing does, {remedy}"
            )));
        }
        // In a table that stowdeck has been filling, such a row may have been put back by hand. It stays as a conflict.
        if let Some(key) = found.due
            && !record.source.is_adopted
            && (!is_own && !member.is_keyless() || record.is_new())
        {
            return Ok(Verdict::Refuse(format!(
                "the dest {name} already has rows of the source that stowdeck did not write, such as {key}. If it is fed \
                 from the source, it would receive the deletes too: archive to another table. If they are true copies, {ADOPT}"
            )));
        }
    }
    Ok(Verdict::Pass)
}
