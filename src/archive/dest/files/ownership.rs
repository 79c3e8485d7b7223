//! Whose a folder of files is.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;

use super::staging::{staged_under, storage};
use crate::archive::Request;
use crate::archive::journal::{Journal, home_name};
use crate::archive::plan::{ADOPT, Inspection, Member, SourceNote, Verdict};
use crate::db::{Db, Server};
use crate::files::{Manifest, Origin, Storage, records_of, source_record, table_folder};
use crate::store::Home;

/// Format 1 kept no record, but each manifest names its table and how its server was reached.
fn is_from(origin: &Origin, home: &Home, request: &Request, root: &Member, ours: &SourceNote) -> bool {
    let reached = |text: &str| text.replacen("localhost:", "127.0.0.1:", 1);
    let is_same_server = reached(&origin.server).starts_with(&format!("{} (", reached(&ours.endpoint)));
    // Another home may know the server by any name, and a restore adds nothing to the files.
    let is_unknowable = request.is_restore() && origin.home != home_name(home);
    // A shard is known by its permanent name.
    origin.shard.is_some() || (is_same_server || is_unknowable) && origin.tables[0].source == root.production.name
}

/// The other source whose rows the folder holds.
async fn owner(
    home: &Home,
    production: &Server,
    storage: &Storage,
    request: &Request,
    root: &Member,
    seen: Option<&SourceNote>,
    ours: &SourceNote,
) -> Result<Option<String>> {
    let mut owner = None;
    for name in storage.list(&format!("{}/manifest", records_of(Some(&root.archive_name)))).await? {
        let manifest = if Manifest::is_name(&name) { Manifest::load(storage, &name).await? } else { None };
        let Some(Manifest { origin, .. }) = manifest.filter(|manifest| manifest.origin.shard == request.files.shard)
        else {
            continue;
        };
        match seen {
            Some(note) => return Ok(Some(note.to_string())),
            None if is_from(&origin, home, request, root, ours) => return Ok(None),
            None => owner = Some(format!("{} on {}", origin.tables[0].source, origin.server)),
        }
    }
    let staged = staged_under(&root.archive_name);
    if request.files.shard.is_none()
        && let Some(note) = seen
    {
        return Ok(storage.list(&staged).await?.first().map(|_| note.to_string()));
    }
    // The server may have another name by now.
    let journal = Journal::find(home, production, &root.production.name);
    let is_proven = journal
        .is_ok_and(|journal| !journal.header.keeps_notes && journal.header.archive_identity == storage.locate(&staged));
    Ok(if !is_proven { owner } else { None })
}

/// The folder that the record was written in, if that is another than `here` and still has the table's manifests.
fn original<'a>(seen: &'a SourceNote, here: &str) -> Option<&'a str> {
    let identity = |records: &str| {
        let manifests = Some(Path::new(records).join("manifest")).filter(|path| path.is_absolute())?;
        manifests.metadata().ok().map(|facts| (facts.dev(), facts.ino()))
    };
    identity(&seen.written_at).filter(|there| Some(*there) != identity(here)).map(|_| seen.written_at.as_str())
}

/// Returns what the archive is to record of its source, if that is news to it.
pub async fn check_source(
    home: &Home,
    production: &mut Db,
    request: &Request,
    inspection: &mut Inspection,
) -> Result<Option<SourceNote>> {
    let storage = storage(request)?;
    let root = &inspection.members[0];
    let mut ours = SourceNote::of(home, production, request, &root.production).await?;
    let seen: Option<SourceNote> =
        storage.record(&source_record(request.files.shard.as_ref(), &root.archive_name)).await?;
    ours.rule_out_clone(seen.as_ref(), production.server(), request).await;
    ours.note_children(request, &inspection.members);
    let changed = match &seen {
        Some(seen) => seen.refusal_of_change(production, &ours, request, &inspection.members).await?,
        None => None,
    };
    let known = match &seen {
        Some(seen) => Some(seen.unless_displaced(production, &ours).await?),
        None => None,
    };
    let (mut next, owner) = match &known {
        Some(note) if note.is_of(&ours, request) => (note.followed_by(ours), None),
        _ if request.adopts => (ours, None),
        _ => (ours.clone(), owner(home, production.server(), &storage, request, root, known.as_ref(), &ours).await?),
    };
    let folder = storage.locate(&table_folder(&root.archive_name));
    let claims = !request.is_restore() || request.adopts || seen.is_some();
    let mut refusal = owner.map(|owner| SourceNote::refusal(&folder, &owner, request)).or(changed);
    let here = storage.locate(&records_of(Some(&root.archive_name)));
    if !request.is_restore() || request.adopts {
        next.written_at = here;
    } else if let Some(seen) = &seen {
        next.written_at.clone_from(&seen.written_at);
        refusal = refusal.or(original(seen, &here).map(|original| {
            format!(
                "{folder} is a copy of the archive recorded in {original}, and may have older values. Restore from there, \
                 or if the archive has moved here, {ADOPT}"
            )
        }));
    }
    inspection.plan.add_check("same source", Verdict::unless(refusal));
    Ok((claims && seen.as_ref() != Some(&next)).then_some(next))
}

/// Whether the files under another shard's name, or under none, are of `ours` too.
pub async fn is_former_name(
    storage: &Storage,
    root: &Member,
    shard: &Option<String>,
    ours: &SourceNote,
) -> Result<bool> {
    let note: Option<SourceNote> = storage.record(&source_record(shard.as_ref(), &root.archive_name)).await?;
    Ok(note.is_some_and(|note| note.is_plainly_of(ours)))
}

/// A table's last file takes the record of its source with it. `records` is the folder of its records.
pub async fn forget_source_if_empty(storage: &Storage, records: &str) -> Result<()> {
    let names = storage.list(records).await?;
    if names.iter().all(|name| name.strip_prefix(records).is_some_and(|rest| rest.starts_with("/source"))) {
        for name in names {
            storage.remove(&name).await?;
        }
    }
    Ok(())
}
