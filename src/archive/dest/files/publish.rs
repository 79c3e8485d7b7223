//! Turns settled batches into the files that readers see.
//!
//! The list of batches is recorded first, and everything else follows from it, so that a second try after a crash
//! writes the same files under the same names.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{Draft, ROW_GROUP_BYTES, Record, Staging, in_turn, superseding};
use crate::archive::gates;
use crate::db::{Pointing, Row};
use crate::files::{BundleName, DataFile, Manifest, Storage, TextForm, checksum};
use crate::model::Moment;

const REMOVALS_AT_ONCE: usize = 8;

#[derive(Debug, Serialize, Deserialize)]
pub struct Publication {
    pub batches: Vec<u64>,
    at: Moment,
}

/// The ordinals of a batch's families that are in a cycle across months. They can only come back from one file.
async fn in_cycles(staging: &Staging, entry: u64) -> Result<HashSet<usize>> {
    let origin = &staging.claim.origin;
    if origin.pointers.is_empty() {
        return Ok(HashSet::new());
    }
    let (mut reader, mut families) = (staging.batch(entry).await?, Vec::new());
    while let Some(rows) = reader.next_family()? {
        families.push(rows);
    }
    let rows = families
        .iter()
        .enumerate()
        .flat_map(|(family, rows)| rows.iter().map(move |(table, row)| (family, *table, row)));
    let date_of = origin.dating();
    let month = |family: &usize| date_of(&families[*family][0].1).map(|date| date[..7].to_owned());
    let groups = Pointing::among(&origin.pointers, families.len(), rows).groups.into_iter();
    Ok(groups.filter(|group| group.iter().any(|family| month(family) != month(&group[0]))).flatten().collect())
}

/// A draft for each month, or one in all for text.
async fn sort_out<'a>(staging: &'a Staging, batches: &[u64]) -> Result<BTreeMap<Option<String>, Draft<'a>>> {
    let (origin, format) = (&staging.claim.origin, staging.claim.format);
    let date_of = origin.dating();
    let key_of = origin.keying();
    let mut drafts = BTreeMap::new();
    let form = TextForm::of(format);
    let spare_lines = match form {
        Some(form) => superseding::spare_lines(staging, form).await?,
        None => HashMap::new(),
    };
    let mut relied_on = BTreeSet::new();
    let spare_of = |(table, row): &(usize, Row)| {
        let mut line = Vec::new();
        form.iter().for_each(|form| form.write(&origin.tables[*table], row, &mut line));
        spare_lines.get(&superseding::of_line(*table, &line))
    };
    for entry in batches {
        let (mut reader, notes) = tokio::try_join!(staging.batch(*entry), staging.notes(*entry))?;
        let has_notes = !notes.withdrawn.is_empty() || !notes.in_doubt.is_empty();
        let (in_cycles, mut ordinals) = (in_cycles(staging, *entry).await?, 0..);
        let mut file_away = |rows: Vec<(usize, Row)>| {
            let is_in_cycle = ordinals.next().is_some_and(|ordinal| in_cycles.contains(&ordinal));
            let key = has_notes.then(|| key_of(0, &rows[0].1));
            if key.as_ref().is_some_and(|key| notes.withdrawn.contains(key)) {
                return Ok(());
            }
            if !spare_lines.is_empty()
                && let Some(bundles) = rows.iter().map(spare_of).collect::<Option<Vec<_>>>()
            {
                relied_on.extend(bundles);
                return Ok(());
            }
            let date = date_of(&rows[0].1);
            let month =
                if form.is_some() || is_in_cycle { None } else { date.as_ref().map(|date| date[..7].to_owned()) };
            let draft = match drafts.entry(month) {
                Entry::Occupied(found) => found.into_mut(),
                Entry::Vacant(free) => free.insert(Draft::new(origin, format)?),
            };
            let is_spare = key.as_ref().is_some_and(|key| notes.vanished.contains(key));
            let doubt = key.filter(|key| notes.in_doubt.contains(key)).map(|key| origin.show_key(0, &key));
            draft.push(rows, date, doubt, is_spare);
            Ok(())
        };
        while in_turn(&mut reader, &mut file_away).await? {}
        while drafts.values().map(Draft::waiting_bytes).sum::<usize>() > ROW_GROUP_BYTES {
            let fullest = drafts.values_mut().max_by_key(|draft| draft.waiting_bytes());
            tokio::task::block_in_place(|| fullest.map_or(Ok(()), Draft::flush))?;
        }
    }
    for bundle in relied_on {
        superseding::renew(staging, bundle).await?;
    }
    Ok(drafts)
}

/// Adds lines to a table's text file, or finishes adding them, and says where they are.
async fn add_lines(
    staging: &Staging,
    stem: &str,
    table: usize,
    form: TextForm,
    lines: Bytes,
    file: &mut DataFile,
) -> Result<()> {
    let (storage, claim) = (&staging.storage, &staging.claim);
    let name = &claim.file_names[table];
    let stored = &claim.origin.tables[table];
    let starting_at = |offset: u64| match claim.header && offset == 0 {
        true => [&form.header(stored)[..], &lines].concat().into(),
        false => lines.clone(),
    };
    let mut has_header = claim.header;
    let content: Bytes = match storage {
        // An object cannot grow.
        Storage::Bucket(_) => {
            file.path = format!("{name}.{}-{stem}", staging.unique());
            storage.put(&file.path, starting_at(0)).await?;
            starting_at(0)
        }
        Storage::Folder(folder) => {
            let mut appender = folder.appender(name).await?;
            let record = staging.name(format!("{stem}-{table}"), Record::Appending);
            let part = async |offset: u64, length: usize| {
                anyhow::Ok(storage.get_part(name, offset, length as u64).await?.unwrap_or_default())
            };
            let mut begun = None;
            if let Some(offset) =
                storage.record::<u64>(&record).await?.filter(|at| appender.length().is_ok_and(|end| *at <= end))
            {
                let wanted = starting_at(offset);
                let found = part(offset, wanted.len()).await?;
                begun = wanted.starts_with(&found).then_some((offset, found.len()));
            }
            let (offset, written) = match begun {
                Some(begun) => begun,
                None => {
                    // Another writer's unfinished line must not swallow the first row.
                    if appender.length()? > 0 && part(appender.length()? - 1, 1).await? != "\n" {
                        appender.append(b"\n")?;
                    }
                    storage.put_record(&record, &appender.length()?).await?;
                    (appender.length()?, 0)
                }
            };
            let content = starting_at(offset);
            appender.append(&content[written..])?;
            ensure!(part(offset, content.len()).await? == content, "{} was read back changed", storage.locate(name));
            file.path = name.clone();
            file.offset = offset;
            // Another run may have begun the file, with or without one.
            has_header = part(0, form.header(stored).len()).await? == form.header(stored);
            content
        }
    };
    file.bytes = content.len() as u64;
    file.sha256 = checksum(&content);
    file.header = claim.header && file.offset == 0;
    file.load = Some(form.load_statement(stored, &storage.locate(&file.path), has_header));
    Ok(())
}

impl Publication {
    /// The batches' journal entries must be closed.
    pub async fn begin(staging: &Staging, mut batches: Vec<u64>) -> Result<()> {
        batches.sort_unstable();
        let Some(first) = batches.first().copied() else { return Ok(()) };
        let publication = Self { batches, at: Moment::now() };
        staging.storage.put_record(&staging.name(first, Record::Publishing), &publication).await?;
        gates::pass("publishing").await;
        publication.finish(staging).await
    }

    pub async fn finish(&self, staging: &Staging) -> Result<()> {
        let (storage, claim) = (&staging.storage, &staging.claim);
        let stem = self.batches.first().copied().unwrap_or_default().to_string();
        for (month, draft) in sort_out(staging, &self.batches).await? {
            let bundle = BundleName::new(month.as_deref(), claim.origin.run, &format!("{}-{stem}", staging.unique()));
            let bundle = if claim.origin.kept_in_source { bundle.of_copy() } else { bundle };
            let manifest_name = Manifest::name(staging.root(), &bundle);
            match TextForm::of(claim.format) {
                _ if storage.get(&manifest_name).await?.is_some() => {}
                None => draft.publish_parquet(storage, &bundle, self.at).await?,
                Some(form) => {
                    let (contents, mut manifest) = draft.finish(self.at).await?;
                    for (table, lines) in contents.into_iter().enumerate() {
                        add_lines(staging, &stem, table, form, lines, &mut manifest.files[table]).await?;
                    }
                    gates::pass("unlisted").await;
                    storage.put_record(&manifest_name, &manifest).await?;
                }
            }
            if TextForm::of(claim.format).is_none() {
                superseding::supersede(staging, &bundle).await?;
            }
        }
        gates::pass("listed").await;
        storage.put_record(&staging.name(&stem, Record::Published), &self.batches).await?;
        gates::pass("published").await;
        let names: Vec<String> = self.batches.iter().map(|entry| staging.name(entry, Record::Batch)).collect();
        let removals = stream::iter(names).map(|name| async move { storage.remove(&name).await });
        // A folder's removals block, so only a bucket's overlap.
        removals.buffer_unordered(REMOVALS_AT_ONCE).try_collect().await
    }
}
