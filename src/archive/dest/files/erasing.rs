//! Takes erased families out of a bundle. What is to be done is recorded first, so that whoever comes next can finish it.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::rewrite::rewrite_without;
use crate::archive::journal::unique_text;
use crate::archive::plan::legal_hold::HeldFiles;
use crate::db::TableName;
use crate::files::{BundleName, Manifest, Storage, looks_published, records_of};

const FOLDER: &str = "/erasing";

#[derive(Serialize, Deserialize)]
struct Intent {
    successor: BundleName,
    families: BTreeSet<u64>,
}

/// The folder of a table's records, if `name` is an unfinished erasure's.
pub fn pending_in(name: &str) -> Option<&str> {
    name.strip_suffix(".json")?
        .rsplit_once('/')?
        .0
        .strip_suffix(FOLDER)
        .filter(|records| records.matches('/').count() == 2)
}

/// Returns the record's name.
pub async fn announce(
    storage: &Storage,
    root: &TableName,
    bundle: &BundleName,
    families: BTreeSet<u64>,
) -> Result<String> {
    let name = format!("{}{FOLDER}/{bundle}.json", records_of(Some(root)));
    storage
        .put_record(&name, &Intent { successor: bundle.rewritten(&unique_text()[..12]), families })
        .await
        .map(|()| name)
}

pub async fn pending(storage: &Storage, root: &TableName) -> Result<Vec<String>> {
    let names = storage.list(&format!("{}{FOLDER}", records_of(Some(root)))).await?;
    Ok(names.into_iter().filter(|name| pending_in(name).is_some()).collect())
}

/// Whether a legal hold has come since the erasure began, and while the bundle was whole.
async fn is_saved_by_hold(storage: &Storage, root: &TableName, bundle: &BundleName) -> Result<bool> {
    let Some(manifest) = Manifest::load(storage, &Manifest::name(root, bundle)).await? else { return Ok(false) };
    if HeldFiles::of(storage).await?.check(&manifest.origin).is_ok() {
        return Ok(false);
    }
    let present = storage.list("").await?;
    Ok(manifest.files.iter().all(|file| present.binary_search(&file.path).is_ok()))
}

/// The manifest goes first, since a rewrite takes that for proof of its files.
async fn discard(storage: &Storage, root: &TableName, successor: &BundleName) -> Result<()> {
    storage.remove(&Manifest::name(root, successor)).await?;
    for name in storage.list("").await? {
        if looks_published(&name) && BundleName::of_file(&name) == *successor {
            storage.remove(&name).await?;
        }
    }
    Ok(())
}

/// The caller has the lease.
pub async fn finish(storage: &Storage, root: &TableName) -> Result<()> {
    for name in &pending(storage, root).await? {
        if let Some(Intent { successor, families }) = storage.record(name).await? {
            let bundle = BundleName::of_file(name);
            match is_saved_by_hold(storage, root, &bundle).await? {
                true => discard(storage, root, &successor).await?,
                false => rewrite_without(storage, root, [&bundle, &successor], [&families, &BTreeSet::new()]).await?,
            }
        }
        storage.remove(name).await?;
    }
    Ok(())
}
