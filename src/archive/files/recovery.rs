//! Settles and publishes what interrupted runs left staged, and then claims a staging folder for this one.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};

use super::plan::{origin, storage};
use super::publish::Publication;
use super::rewrite;
use super::stager::Stager;
use super::staging::{CLAIM, Claim, Record, Staging, claim_in, staged_under, unclaimed};
use super::standing::{Standing, adopt_layouts, family_of, standings};
use crate::archive::custody::{home_name, unique_text};
use crate::archive::end::End;
use crate::archive::family::Family;
use crate::archive::gates;
use crate::archive::journal::{Entry, Header, Journal, TablePair, unpack};
use crate::archive::ledger::{Ledger, Problem};
use crate::archive::plan::Inspection;
use crate::db::files::{Manifest, Origin, Storage, TextForm};
use crate::db::{Lock, PackedKeys, TableName};
use crate::model::moment::Moment;
use crate::model::text::counted;
use crate::store::home::is_locked;

/// Notes which of a batch's families left. Without its journal entry, every copy is kept.
async fn examine(
    ledger: &Ledger,
    production: &mut End,
    staging: &Staging,
    id: u64,
    entry: Option<&Entry>,
) -> Result<()> {
    let (context, origin) = (&ledger.context, &staging.claim.origin);
    let (mut reader, mut notes, mut families) = (staging.batch(id).await?, staging.notes(id).await?, Vec::new());
    while let Some(rows) = reader.next_family()? {
        families.push(family_of(&production.layouts, rows));
    }
    families.retain(|family| !notes.withdrawn.contains(family.key()));
    let mut marked = HashSet::new();
    for mark in entry.iter().flat_map(|entry| &entry.marks) {
        marked.extend(unpack(mark)?.into_iter().next().unwrap_or_default());
    }
    let families: Vec<&Family> = families.iter().collect();
    let mut found = standings(production, &families, Lock::None).await?;
    // Where no advisory lock says that the old delete has ended, its row locks do.
    if families
        .iter()
        .zip(&found)
        .any(|(family, standing)| *standing != Standing::Absent && marked.contains(family.key()))
    {
        let (places, in_question): (Vec<usize>, Vec<&Family>) =
            families.iter().copied().enumerate().filter(|(_, family)| marked.contains(family.key())).unzip();
        production.db.begin().await?;
        let under_lock = standings(production, &in_question, Lock::All).await?;
        production.db.rollback().await?;
        places.into_iter().zip(under_lock).for_each(|(place, standing)| found[place] = standing);
    }
    let (mut left, mut problems, spare_before) = (Vec::new(), Vec::new(), notes.withdrawn.len());
    for (family, standing) in families.into_iter().zip(found) {
        let key = family.key();
        let problem = match (entry.map(|_| marked.contains(key)), standing) {
            (None | Some(true), Standing::Absent) => {
                left.push(family);
                continue;
            }
            (None, _) if origin.kept_in_source => continue,
            (Some(_), Standing::Equal) | (Some(false), Standing::Different) => {
                notes.withdrawn.insert(key.clone());
                continue;
            }
            (Some(false), Standing::Absent | Standing::Orphaned) => {
                notes.vanished.insert(key.clone());
                Problem::vanished(0, key)
            }
            // The delete may have committed, and the application may have used the key again.
            (None | Some(true), _) => Problem::in_doubt(0, key),
        };
        notes.in_doubt.insert(key.clone());
        problems.push(problem);
    }
    gates::pass("recovering").await;
    staging.put_notes(id, &notes).await?;
    ledger.report(production, &problems)?;
    let Some(entry) = entry else { return Ok(()) };
    let (moved, withdrawn) =
        (left.iter().map(|family| family.parts.len() as u64).sum(), notes.withdrawn.len() - spare_before);
    let [had_left, spare] = [counted(moved, "row"), counted(withdrawn as u64, "spare row")];
    context.info(format!("recovered a batch of run {}: {had_left} had left, {spare} withdrawn", entry.run));
    if !left.is_empty() {
        let files = context.store.home.run(entry.run).of_shard(entry.shard.as_ref());
        files.add_moved(entry.step, &PackedKeys::pack(left.iter().map(|family| family.key())))?;
    }
    if (entry.run, entry.step) == (context.run, context.step) {
        context.meter.counters().moved += moved;
    }
    ledger.journal(|journal| journal.close(id))
}

/// `entries` are the journal's, if it is the one that this folder was written under.
async fn settle_batches(
    ledger: &Ledger,
    production: &mut End,
    staging: &Staging,
    names: &[String],
    entries: Option<&BTreeMap<u64, Entry>>,
) -> Result<()> {
    let (storage, origin) = (&staging.storage, &staging.claim.origin);
    let mut done = staging.published(names).await?;
    for stem in Record::Publishing
        .among(names)
        .filter(|stem| stem.parse().is_ok_and(|first| !done.contains(&first)))
        .collect::<Vec<_>>()
    {
        if let Some(publication) = storage.record::<Publication>(&staging.name(stem, Record::Publishing)).await? {
            publication.finish(staging).await?;
            done.extend(publication.batches);
        }
    }
    let loose: Vec<u64> =
        Record::Batch.among(names).filter_map(|stem| stem.parse().ok()).filter(|id| !done.contains(id)).collect();
    let unsettled: Vec<u64> = match entries {
        Some(entries) => {
            entries.iter().filter(|(id, entry)| !entry.restore && !done.contains(id)).map(|(id, _)| *id).collect()
        }
        None => loose.clone(),
    };
    for id in unsettled {
        let entry = entries.and_then(|entries| entries.get(&id));
        if !loose.contains(&id) {
            if entry.is_some_and(|entry| !entry.marks.is_empty()) && !ledger.context.takeover {
                let place = storage.locate(&staging.name(id, Record::Batch));
                bail!("{place} is missing, and may hold the only copy of rows; put it back, or pass --takeover");
            }
            // Its write may yet land.
            storage.put_record(&staging.name(id, Record::Published), &[id]).await?;
            continue;
        }
        match adopt_layouts(production, origin, origin.tables.iter().map(|table| &table.source)).await {
            Err(error) if ledger.context.takeover && !error.is::<crate::db::DbError>() => {
                ledger.context.warn(format!("kept every copy in a staged batch: {error:#}"));
            }
            adopted => {
                adopted?;
                examine(ledger, production, staging, id, entry).await?;
            }
        }
    }
    Publication::begin(staging, loose).await
}

/// The staging folder that holds `names`. One that has lost its claim counts only in a takeover.
async fn staging_of(ledger: &Ledger, storage: &Storage, names: &[String]) -> Result<Option<Staging>> {
    let claim: Option<Claim> = match names.iter().find(|name| name.ends_with(CLAIM)) {
        Some(name) => {
            storage.get(name).await?.map(|claim| Manifest::parse(&claim, &storage.locate(name))).transpose()?
        }
        None => match unclaimed(names).next().filter(|_| ledger.context.takeover) {
            Some(name) => Some(claim_in(storage.require(name).await?, &storage.locate(name))?),
            None => None,
        },
    };
    Ok(claim.filter(|claim| !claim.origin.tables.is_empty()).map(|claim| Staging { storage: storage.clone(), claim }))
}

/// Whether this run may recover the folder. Another source table's is left to its own runs.
fn is_ours(ledger: &Ledger, table_id: &str, source: &TableName, staging: &Staging) -> Result<bool> {
    let (context, Claim { journal, epoch, origin, .. }) = (&ledger.context, &staging.claim);
    let has_its_journal = ledger.journal(|own| own.header.epoch == *epoch);
    let same_home = origin.home_id == context.store.id.to_string()
        && (origin.home == home_name(&ledger.context.store.home) || has_its_journal);
    if journal != table_id {
        let is_live = same_home && is_locked(&Journal::lock_path(&context.store.home, journal));
        let is_namesake = origin.tables[0].source == *source && origin.shard == ledger.request.files.shard && !is_live;
        if is_namesake && !context.takeover {
            context.warn(format!(
                "run {} of {} has staged rows of {source} from {}. If that server is gone, as after a failover, pass --takeover to publish them",
                origin.run, origin.home, origin.server
            ));
        }
        return Ok(is_namesake && context.takeover);
    }
    if !same_home && !context.takeover {
        bail!(
            "refused: run {} of {} is using the archive {}, or was interrupted there. Run it again from there so that it recovers; \
             if that cannot be done, pass --takeover",
            origin.run,
            origin.home,
            staging.root()
        );
    }
    Ok(true)
}

/// The caller holds the table's locks, in the home and on `production`'s server.
pub async fn recover(ledger: &Ledger, production: &mut End, table_id: &str, root: &TablePair) -> Result<()> {
    let storage = storage(&ledger.request)?;
    let (header, entries) = ledger.journal(|journal| (journal.header.clone(), journal.entries.clone()));
    let (names, mut journal_was_used) = (storage.list(&staged_under(&root.archive)).await?, false);
    let folder = |name: &String| name.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    for names in names.chunk_by(|a, b| folder(a) == folder(b)) {
        let Some(staging) = staging_of(ledger, &storage, names).await? else {
            // The last run died while it wrote its claim.
            if let [partial] = names
                && partial.ends_with(&format!("/{}/.{CLAIM}.partial", header.epoch))
            {
                storage.remove(partial).await?;
            }
            continue;
        };
        if !is_ours(ledger, table_id, &root.production, &staging)? {
            continue;
        }
        let entries = Some(&entries).filter(|_| staging.claim.epoch == header.epoch);
        settle_batches(ledger, production, &staging, names, entries).await?;
        rewrite::recover(ledger, production, &staging, names, entries).await?;
        if entries.is_some() {
            journal_was_used = true;
            ledger.journal(|journal| journal.close_all())?;
        }
        staging.release().await?;
    }
    if entries.is_empty() || journal_was_used {
        return Ok(());
    }
    if header.archive_identity != storage.locate(&staged_under(&root.archive)) && !ledger.context.takeover {
        let table = header.tables.first().map(|pair| pair.archive.to_string()).unwrap_or_default();
        bail!(
            "refused: a run into {table} on {} was interrupted. Run it again with that dest so that it recovers, or pass --takeover",
            header.archive_endpoint
        );
    }
    ledger.context.warn("gave up an old journal, because its staged files are not in the dest; every copy is kept");
    Ok(())
}

/// Recovers, and then starts a journal and a staging folder that belong together.
pub async fn claim(
    ledger: &Ledger,
    production: &mut End,
    table_id: &str,
    inspection: &Inspection,
    tables: Vec<TablePair>,
) -> Result<Stager> {
    recover(ledger, production, table_id, &tables[0]).await?;
    let (context, request, storage) = (&ledger.context, &ledger.request, storage(&ledger.request)?);
    let origin = Origin {
        home_id: context.store.id.to_string(),
        home: home_name(&ledger.context.store.home),
        run: context.run,
        step: context.step,
        ..origin(request, production.db.server(), inspection)
    };
    let (options, epoch) = (&request.files.options, unique_text());
    let started = (Moment::now() - ledger.started.elapsed()).in_zone(&jiff::tz::TimeZone::system()).datetime();
    let text_files = tables.iter().filter(|_| TextForm::of(options.format()).is_some());
    let file_names =
        text_files.map(|pair| options.name_at(started, &pair.archive.database, &pair.archive.table)).collect();
    let archive_identity = storage.locate(&staged_under(&tables[0].archive));
    let header = Header {
        epoch: epoch.clone(),
        archive_identity,
        archive_endpoint: storage.locate(""),
        tables,
        keeps_notes: true,
    };
    ledger.journal(|journal| journal.start_anew(header))?;
    let (version, journal) = (Manifest::VERSION, table_id.to_owned());
    let claim = Claim { version, journal, epoch, format: options.format(), header: options.header, file_names, origin };
    Ok(Stager::new(Staging::open(storage, claim).await?))
}
