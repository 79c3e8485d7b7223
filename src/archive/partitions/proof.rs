//! Before a partition that is set aside is dropped: whether the dest still has what was copied to it. That table keeps
//! all its rows meanwhile, so someone may have emptied the dest to start again.

use anyhow::{Context, Result};

use crate::archive::dest::{staged_under, storage};
use crate::archive::journal::{Passed, add_to_digest};
use crate::archive::plan::{Member, survey, walk_aside};
use crate::archive::throttle::BATCH_BYTES;
use crate::archive::{Request, rows_under};
use crate::db::{Column, Db, Key, Layout, Row, tally};
use crate::files::{BundleName, Manifest, TextForm, checksum, records_of};
use crate::model::Direction;

const KEYS_AT_ONCE: usize = 5000;

async fn has_files(request: &Request, root: &Member, passed: &Passed, this_run: i64) -> Result<bool> {
    let storage = storage(request)?;
    let names = storage.list(&format!("{}/manifest", records_of(Some(&root.archive_name)))).await?;
    let mut lacking = passed.rows_by_epoch.clone();
    for run in &passed.runs {
        let own = Vec::from_iter(
            names.iter().filter(|name| Manifest::is_name(name) && BundleName::of_file(name).is_of_run(*run)),
        );
        if own.is_empty() {
            return Ok(false);
        }
        for name in own {
            let bundle = BundleName::of_file(name);
            if *run == this_run {
                lacking.retain(|epoch, _| !bundle.is_of_epoch(epoch));
                continue;
            }
            let Some(manifest) = Manifest::load(&storage, name).await? else { return Ok(false) };
            // A text file gets no line for a row that it has as a spare.
            let filed = if TextForm::of(manifest.format).is_some() { u64::MAX } else { manifest.files[0].rows };
            for (_, rows) in lacking.iter_mut().filter(|(epoch, _)| bundle.is_of_epoch(epoch)) {
                *rows = rows.saturating_sub(filed);
            }
            let names = manifest.origin.tables[0].columns.iter().map(|column| &column.name);
            if !root.production.columns.iter().all(|column| names.clone().any(|name| *name == column.name)) {
                return Ok(false);
            }
            for file in manifest.files.iter().filter(|file| file.bytes > 0) {
                // Other lines may have taken the place of these.
                let is_there = match TextForm::of(manifest.format) {
                    Some(_) => storage
                        .get_part(&file.path, file.offset, file.bytes)
                        .await?
                        .is_some_and(|lines| checksum(&lines) == file.sha256),
                    None => storage.get_part(&file.path, file.bytes - 1, 1).await?.is_some_and(|last| !last.is_empty()),
                };
                if !is_there {
                    return Ok(false);
                }
            }
        }
    }
    Ok(lacking.values().all(|rows| *rows == 0))
}

/// Files and rows with no key that are written twice stay twice, so this is asked before any more are. A table is asked
/// for the first row that passed, which shows whether it is the one that the copy began in.
pub async fn lacks_copies(production: &mut Db, request: &Request, passed: &Passed, this_run: i64) -> Result<bool> {
    let Some(address) = &request.archive else { return Ok(false) };
    let mut members = survey::production_members(production, request).await?;
    if address.is_files() {
        survey::name_archives(request, &mut members);
        // These are yet to be published.
        let staged = storage(request)?.list(&staged_under(&members[0].archive_name)).await?;
        return Ok(staged.is_empty() && !has_files(request, &members[0], passed, this_run).await?);
    }
    let Some((period, _)) = passed.samples.first() else { return Ok(false) };
    let mut archive = Db::connect(address, &request.db_options("partitions")).await.context("dest")?;
    let mut share = request.clone();
    share.selection.period = *period;
    survey::add_archives(&mut archive, &share, &mut members).await?;
    let root = &members[0];
    let Some(table) = &root.archive else { return Ok(true) };
    archive.suit(&archive.server().clone(), [table]).await?;
    let (filter, walk) = walk_aside(production, root, &share).await?;
    let Some((_, until)) = &walk.bounds else { return Ok(false) };
    let [own, copies] = [root.holder(), table].map(|table| root.layout(table, Direction::Archive));
    let first = production.scan(&own, &filter, &walk, (None, until), (1, BATCH_BYTES)).await?.rows;
    // The run has yet to add or widen a column as the source has.
    let dialect = archive.engine.dialect();
    let fits = |column: &Column| table.column(&column.name).is_some_and(|own| dialect.fits(column, own));
    let is_comparable = root.production.columns.iter().all(fits);
    let keys = Vec::from_iter(first.iter().take(1).map(|row| own.key_of(row)));
    Ok(is_comparable && !has_keys(&mut archive, &copies.keys_only(), &keys).await?)
}

async fn has_keys(archive: &mut Db, layout: &Layout, keys: &[Key]) -> Result<bool> {
    let found = rows_under(archive, layout, &Vec::from_iter(keys)).await?;
    Ok(keys.iter().all(|key| found.contains_key(key)))
}

/// A migration may have filled a new column in the table that is set aside, so the values count too.
async fn has_every_row(
    production: &mut Db,
    archive: &mut Db,
    root: &Member,
    copies: &Layout,
    request: &Request,
) -> Result<bool> {
    let (filter, walk) = walk_aside(production, root, request).await?;
    let own = root.layout(root.holder(), Direction::Archive);
    let (Some((_, until)), mut after) = (&walk.bounds, None::<Row>) else { return Ok(true) };
    loop {
        let scan = production.scan(&own, &filter, &walk, (after.as_ref(), until), (KEYS_AT_ONCE, BATCH_BYTES)).await?;
        let keys = Vec::from_iter(scan.rows.iter().map(|row| own.key_of(row)));
        let found = rows_under(archive, copies, &Vec::from_iter(&keys)).await?;
        // With no key, identical rows need as many copies.
        let needed = tally(&keys);
        let is_copied = |(key, row): (&Key, &Row)| {
            let all = found.get(key).filter(|all| all.len() >= needed[key]);
            all.is_some_and(|all| all.iter().any(|copy| archive.difference(copies, row, copy).is_none()))
        };
        if !keys.iter().zip(&scan.rows).all(is_copied) {
            return Ok(false);
        }
        after = scan.resume;
        if after.is_none() {
            return Ok(true);
        }
    }
}

/// Whether the table still has just the rows that have passed. A migration may have changed them, or their order.
async fn is_as_it_passed(production: &mut Db, root: &Member, request: &Request, passed: &Passed) -> Result<bool> {
    let Some(expected) = passed.digest else { return Ok(true) };
    let (filter, walk) = walk_aside(production, root, request).await?;
    let (own, mut digest, mut after) = (root.layout(root.holder(), Direction::Archive), 0, None::<Row>);
    while let Some((_, until)) = &walk.bounds {
        let scan = production.scan(&own, &filter, &walk, (after.as_ref(), until), (KEYS_AT_ONCE, BATCH_BYTES)).await?;
        (digest, after) = (add_to_digest(digest, scan.rows.iter()), scan.resume);
        if after.is_none() {
            break;
        }
    }
    Ok(digest == expected)
}

/// Samples stand for what `run` has only just read back. Any other copies are all compared again.
pub async fn is_still_copied(production: &mut Db, request: &Request, passed: &Passed, run: i64) -> Result<bool> {
    let mut members = survey::production_members(production, request).await?;
    let address = request.archive.as_ref().context("a purge has no copy")?;
    let is_unchanged = is_as_it_passed(production, &members[0], request, passed).await?;
    if address.is_files() {
        survey::name_archives(request, &mut members);
        return Ok(is_unchanged && has_files(request, &members[0], passed, run).await?);
    }
    let mut archive = Db::connect(address, &request.db_options("partitions")).await.context("dest")?;
    let mut share = request.clone();
    for samples in passed.samples.chunk_by(|a, b| a.0 == b.0) {
        share.selection.period = samples[0].0;
        survey::add_archives(&mut archive, &share, &mut members).await?;
        let root = &members[0];
        let Some(table) = &root.archive else { return Ok(false) };
        archive.suit(&archive.server().clone(), [table]).await?;
        let copies = root.layout(table, Direction::Archive);
        let keys = Vec::from_iter(samples.iter().filter_map(|(_, key)| hex::decode(key).ok()).map(Key::from_bytes));
        let is_whole = match is_unchanged && passed.runs.iter().all(|own| *own == run) {
            true => has_keys(&mut archive, &copies.keys_only(), &keys).await?,
            false => has_every_row(production, &mut archive, root, &copies, &share).await?,
        };
        if !is_whole {
            return Ok(false);
        }
    }
    Ok(true)
}
