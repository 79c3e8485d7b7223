//! Settles and publishes what interrupted runs left staged, and then claims a staging folder for this one.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail};

use super::{
    CLAIM, Claim, ErasureLease, Publication, Record, Staging, adopt_layouts, claim_in, erasing, family_of, origin,
    rewrite, staged_under, standings, storage, text_names, unclaimed,
};
use crate::archive::batch::{Moving, Problem};
use crate::archive::journal::{Entry, Header, Journal, TablePair, home_name, unique_text};
use crate::archive::plan::Inspection;
use crate::archive::recovery::keyless::{self, Outcome};
use crate::archive::recovery::{
    Finding, Mark, Standing, account, await_deletes, ended_boot, give_up, judge_copy, rows_by_table,
};
use crate::archive::{End, Family, gates};
use crate::db::{DbError, Failure, Key, Lock, TableName};
use crate::files::{Manifest, Origin, Storage, TextForm};
use crate::model::{Moment, Refusal, refuse};
use crate::store::is_locked;

/// Notes which of a batch's families left. Without its journal entry, every copy is kept.
async fn examine(
    moving: &Moving,
    production: &mut End,
    staging: &Staging,
    id: u64,
    entry: Option<&Entry>,
) -> Result<()> {
    let mut reader = staging.batch(id).await?;
    let mut notes = staging.notes(id).await?;
    let mut families = Vec::new();
    while let Some(rows) = reader.next_family()? {
        families.push(family_of(&production.layouts, rows));
    }
    families.retain(|family| !notes.withdrawn.contains(family.key()));
    let withdrawn_earlier = notes.withdrawn.clone();
    let marked = entry.map(|entry| entry.marked(0)).transpose()?.unwrap_or_default();
    let families: Vec<&Family> = families.iter().collect();
    let mut found = standings(production, &families, Lock::None).await?;
    // Unless its batch is marked, a partition that is set aside still has the rows to give.
    let in_aside = match entry.and_then(|entry| entry.aside.as_ref()) {
        Some(aside) if marked.is_empty() && production.db.engine.describe(aside).await?.is_some() => {
            Some(Finding::NotMoved)
        }
        aside => aside.map(|_| Finding::Moved),
    };
    // Where no advisory lock says that the old delete has ended, its row locks do.
    let is_in_question =
        |(family, standing): (&&Family, &Standing)| *standing != Standing::Absent && marked.contains(family.key());
    if families.iter().zip(&found).any(is_in_question) {
        let (ordinals, in_question): (Vec<usize>, Vec<&Family>) =
            families.iter().copied().enumerate().filter(|(_, family)| marked.contains(family.key())).unzip();
        production.db.begin().await?;
        let under_lock = standings(production, &in_question, Lock::All).await?;
        production.db.rollback().await?;
        ordinals.into_iter().zip(under_lock).for_each(|(ordinal, standing)| found[ordinal] = standing);
    }
    let is_keyless = production.layouts[0].is_keyless();
    let outcomes = match entry.filter(|_| is_keyless) {
        Some(entry) => Some(keyless::deletes(entry, production).await?),
        None => None,
    };
    let may_be_gone_from_replicas = match entry {
        Some(entry) => ended_boot(entry, production).await?.is_some_and(|boot| boot.may_have_replicas),
        None => false,
    };
    // A renamed column changes the digests, and then no mark says which rows it is about.
    let staged: HashSet<&Key> = families.iter().map(|family| family.key()).chain(&withdrawn_earlier).collect();
    let are_known = marked.iter().all(|key| staged.contains(key));
    let (mut moved, mut problems) = (Vec::new(), Vec::new());
    for (family, standing) in families.into_iter().zip(found) {
        let key = family.key();
        let mark = entry.map_or(Mark::Unknown, |_| if marked.contains(key) { Mark::Marked } else { Mark::Unmarked });
        let finding = match outcomes.as_ref().map(|outcomes| outcomes.get(key)) {
            _ if let Some(finding) = in_aside => finding,
            None => judge_copy(mark, standing, mark == Mark::Unmarked || !may_be_gone_from_replicas),
            Some(Some(Outcome::Committed)) => Finding::Moved,
            Some(Some(Outcome::Undone) | None) if are_known => Finding::NotMoved,
            Some(_) => Finding::Doubled,
        };
        match finding {
            Finding::Moved => moved.push(family),
            // A copy's rows are meant to be on both sides.
            _ if mark == Mark::Unknown && staging.claim.origin.kept_in_source => {}
            Finding::NotMoved => _ = notes.withdrawn.insert(key.clone()),
            Finding::Vanished => {
                notes.vanished.insert(key.clone());
                problems.push(Problem::vanished(0, key));
            }
            Finding::Doubled => problems.push(Problem::in_doubt(0, key)),
        }
    }
    notes.in_doubt.extend(problems.iter().map(|problem| problem.key.clone()));
    gates::pass("recovering").await;
    staging.put_notes(id, &notes).await?;
    moving.report(production, &problems)?;
    let Some(entry) = entry else { return Ok(()) };
    let rows = rows_by_table(moved.iter().copied());
    let withdrawn = (notes.withdrawn.len() - withdrawn_earlier.len()) as u64;
    account(moving, (id, entry), moved.iter().map(|family| family.key()).collect(), &rows, withdrawn)?;
    moving.journal(|journal| journal.close(id))
}

/// `entries` are the journal's, if it is the one that this folder was written under.
async fn settle_batches(
    moving: &Moving,
    production: &mut End,
    staging: &Staging,
    names: &[String],
    entries: Option<&BTreeMap<u64, Entry>>,
) -> Result<()> {
    let storage = &staging.storage;
    let origin = &staging.claim.origin;
    let mut done = staging.published(names).await?;
    let is_unfinished = |stem: &&str| stem.parse().is_ok_and(|first| !done.contains(&first));
    for stem in Vec::from_iter(Record::Publishing.among(names).filter(is_unfinished)) {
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
            if entry.is_some_and(|entry| !entry.marks.is_empty()) && !moving.work.takeover {
                let location = storage.locate(&staging.name(id, Record::Batch));
                bail!("{location} is missing, and may have the only copy of rows; put it back, or pass --takeover");
            }
            // Its write may yet land.
            storage.put_record(&staging.name(id, Record::Published), &[id]).await?;
            continue;
        }
        match adopt_layouts(production, origin, origin.tables.iter().map(|table| &table.source)).await {
            Err(error) if moving.work.takeover && !error.is::<DbError>() => {
                moving.work.warn(format!("kept every copy in a staged batch: {error:#}"));
            }
            adopted => {
                adopted?;
                examine(moving, production, staging, id, entry).await?;
            }
        }
    }
    Publication::begin(staging, loose).await
}

/// The staging folder that has `names`. One that has lost its claim counts only in a takeover.
async fn staging_of(moving: &Moving, storage: &Storage, names: &[String]) -> Result<Option<Staging>> {
    let claim: Option<Claim> = match names.iter().find(|name| name.ends_with(CLAIM)) {
        Some(name) => {
            storage.get(name).await?.map(|claim| Manifest::parse(&claim, &storage.locate(name))).transpose()?
        }
        None if moving.work.takeover
            && let Some(name) = unclaimed(names).next() =>
        {
            Some(claim_in(storage.require(name).await?, &storage.locate(name))?)
        }
        None => None,
    };
    Ok(claim.filter(|claim| !claim.origin.tables.is_empty()).map(|claim| Staging::new(storage.clone(), claim)))
}

/// Whether this run may recover the folder. Another source table's is left to its own runs.
fn is_ours(moving: &Moving, source: &TableName, staging: &Staging) -> Result<bool> {
    let work = &moving.work;
    let Claim { journal, epoch, origin, .. } = &staging.claim;
    let has_its_journal = moving.journal(|own| own.header.epoch == *epoch);
    let same_home = origin.home_id == work.store.id.to_string()
        && (origin.home == home_name(&moving.work.store.home) || has_its_journal);
    if *journal != moving.table_id() {
        let is_live = same_home && is_locked(&Journal::lock_path(&work.store.home, journal));
        let is_namesake = origin.tables[0].source == *source && origin.shard == moving.request.files.shard && !is_live;
        if is_namesake && !work.takeover {
            work.warn(format!(
                "run {} of {} has staged rows of {source} from {}. If that server is gone, as after a failover, pass --takeover to publish them",
                origin.run, origin.home, origin.server
            ));
        }
        return Ok(is_namesake && work.takeover);
    }
    if !same_home && !work.takeover {
        refuse!(
            "run {} of {} is using the archive {}, or was interrupted there. Run it again from there so that it recovers; \
             if that cannot be done, pass --takeover",
            origin.run,
            origin.home,
            staging.root()
        );
    }
    Ok(true)
}

/// The caller holds the table's locks, in the home and on `production`'s server.
pub async fn recover(moving: &Moving, production: &mut End, root: &TablePair) -> Result<()> {
    let storage = storage(&moving.request)?;
    let (header, entries) = moving.journal(|journal| (journal.header.clone(), journal.entries.clone()));
    await_deletes(production, entries.values().filter(|entry| !entry.restore)).await?;
    let names = storage.list(&staged_under(&root.archive)).await?;
    let mut journal_was_used = false;
    let folder = |name: &String| name.rsplit_once('/').map(|(folder, _)| folder.to_owned());
    for names in names.chunk_by(|a, b| folder(a) == folder(b)) {
        let Some(staging) = staging_of(moving, &storage, names).await? else {
            // The last run died while it wrote its claim.
            if let [partial] = names
                && partial.ends_with(&format!("/{}/.{CLAIM}.partial", header.epoch))
            {
                storage.remove(partial).await?;
            }
            continue;
        };
        if !is_ours(moving, &root.production, &staging)? {
            continue;
        }
        let entries = (staging.claim.epoch == header.epoch).then_some(&entries);
        settle_batches(moving, production, &staging, names, entries).await?;
        rewrite::recover(moving, production, &staging, names, entries).await?;
        if entries.is_some() {
            journal_was_used = true;
            moving.journal(|journal| journal.close_all())?;
        }
        staging.release().await?;
    }
    if entries.is_empty() || journal_was_used {
        return Ok(());
    }
    give_up(moving, &header, &storage.locate(&staged_under(&root.archive)), "its staged files are not in the dest")
}

/// Recovers, and then starts a journal and a staging folder that belong together.
pub async fn claim(moving: &Moving, production: &mut End, inspection: &Inspection) -> Result<Staging> {
    let tables = inspection.table_pairs(&moving.request);
    recover(moving, production, &tables[0]).await?;
    let work = &moving.work;
    let request = &moving.request;
    let storage = storage(&moving.request)?;
    let origin = Origin {
        home_id: work.store.id.to_string(),
        home: home_name(&moving.work.store.home),
        run: work.run,
        step: work.step,
        ..origin(request, &production.db, inspection)
    };
    let options = &request.files.options;
    let epoch = unique_text();
    let started = (Moment::now() - moving.started.elapsed()).in_zone(&jiff::tz::TimeZone::system()).datetime();
    let file_name = |pair: &TablePair| options.name_at(started, &pair.archive.database, &pair.archive.table);
    let wanted: Vec<String> =
        if TextForm::of(options.format()).is_some() { tables.iter().map(file_name).collect() } else { Vec::new() };
    let file_names = text_names::fitting(&storage, &origin, options.format(), wanted.clone()).await?;
    for (wanted, name) in wanted.iter().zip(&file_names).filter(|(wanted, name)| wanted != name) {
        work.warn(format!(
            "{wanted} has lines in another format, or with other columns or character sets, so these go to {name}"
        ));
    }
    let archive_identity = storage.locate(&staged_under(&tables[0].archive));
    let header = Header {
        epoch: epoch.clone(),
        archive_identity,
        archive_endpoint: storage.locate(""),
        tables,
        keeps_notes: true,
    };
    moving.journal(|journal| journal.start_anew(header))?;
    let version = Manifest::VERSION;
    let journal = moving.table_id();
    let claim = Claim { version, journal, epoch, format: options.format(), header: options.header, file_names, origin };
    let staging = Staging::open(storage, claim).await?;
    // Only after the claim: an erasure looks for one only after its own record, so one of the two sees the other.
    if !erasing::pending(&staging.storage, staging.root()).await?.is_empty() {
        let lease = match ErasureLease::take(&work.store.home, &staging.storage, staging.root()).await {
            Err(error) if error.is::<Refusal>() => {
                staging.release().await?;
                bail!(DbError::new(Failure::Busy, error.to_string()))
            }
            lease => lease?,
        };
        lease.release_after(erasing::finish(&staging.storage, staging.root()).await).await?;
    }
    Ok(staging)
}
