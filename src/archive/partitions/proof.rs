//! Before a partition that is set aside is dropped: whether the dest still has what earlier runs copied to it. That
//! table keeps all its rows meanwhile, so someone may have emptied the dest to start again.

use anyhow::{Context, Result};

use crate::archive::dest::storage;
use crate::archive::journal::Passed;
use crate::archive::plan::survey;
use crate::archive::{Request, rows_under};
use crate::db::{Db, Key, Lock};
use crate::files::{BundleName, Manifest, records_of};
use crate::model::Direction;

/// A row that has been restored since counts as kept.
pub async fn is_still_copied(production: &mut Db, request: &Request, passed: &Passed) -> Result<bool> {
    let mut members = survey::production_members(production, request).await?;
    let address = request.archive.as_ref().context("a purge has no copy")?;
    if address.is_files() {
        survey::name_archives(request, &mut members);
        let names = storage(request)?.list(&format!("{}/manifest", records_of(Some(&members[0].archive_name)))).await?;
        let bundles =
            Vec::from_iter(names.iter().filter(|name| Manifest::is_name(name)).map(|name| BundleName::of_file(name)));
        return Ok(passed.runs.iter().all(|run| bundles.iter().any(|bundle| bundle.is_of_run(*run))));
    }
    let mut archive = Db::connect(address, &request.db_options("partitions")).await.context("dest")?;
    let mut share = request.clone();
    for samples in passed.samples.chunk_by(|a, b| a.0 == b.0) {
        share.selection.period = samples[0].0;
        survey::add_archives(&mut archive, &share, &mut members).await?;
        let root = &members[0];
        let Some(table) = &root.archive else { return Ok(false) };
        let keys = Vec::from_iter(samples.iter().filter_map(|(_, key)| hex::decode(key).ok()).map(Key::from_bytes));
        let keys = Vec::from_iter(&keys);
        let copied = rows_under(&mut archive, &root.layout(table, Direction::Archive).keys_only(), &keys).await?;
        let others = Vec::from_iter(keys.iter().copied().filter(|key| !copied.contains_key(key)));
        let live = production
            .fetch_keys(&root.layout(&root.production, Direction::Archive), &others, Lock::None, None)
            .await?;
        if !others.iter().all(|key| live.iter().any(|(_, own)| own == *key)) {
            return Ok(false);
        }
    }
    Ok(true)
}
