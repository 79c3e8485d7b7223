//! Keeps a row that was copied with `--keep-source` from being in the files twice. Only the very same values count: a
//! key may have been used again for another row.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use ring::digest::{Context as Digest, SHA256};

use super::{Staging, digest_family, in_turn, rewrite};
use crate::db::Row;
use crate::files::{BundleName, Manifest, TextForm, records_of};
use crate::model::Moment;

pub type Fingerprint = [u8; 16];

fn short(digest: Digest) -> Fingerprint {
    let whole = digest.finish();
    std::array::from_fn(|ordinal| whole.as_ref()[ordinal])
}

fn of_family(rows: &[(usize, Row)]) -> Fingerprint {
    let mut digest = Digest::new(&SHA256);
    digest_family(&mut digest, rows);
    short(digest)
}

pub fn of_line(table: usize, line: &[u8]) -> Fingerprint {
    let mut digest = Digest::new(&SHA256);
    digest.update(&table.to_le_bytes());
    digest.update(line);
    short(digest)
}

/// The bundles that earlier runs of this source copied. Their names say so, and spare the reading of all others.
pub async fn spare_bundles(staging: &Staging) -> Result<Vec<(BundleName, Manifest)>> {
    let storage = &staging.storage;
    let mut found = Vec::new();
    // Each bundle asks, and a listing for each would take quadratic time.
    if staging.lacks_spares.load(Ordering::Relaxed) {
        return Ok(found);
    }
    for name in storage.list(&format!("{}/manifest", records_of(Some(staging.root())))).await? {
        let bundle = BundleName::of_file(&name);
        if !Manifest::is_name(&name) || !bundle.is_of_copy() || bundle.lineage().contains(staging.unique()) {
            continue;
        }
        let manifest = Manifest::load(storage, &name).await?;
        let is_alike = |manifest: &Manifest| {
            manifest.origin.kept_in_source
                && manifest.origin.shard == staging.claim.origin.shard
                && manifest.format == staging.claim.format
        };
        found.extend(manifest.filter(is_alike).map(|manifest| (bundle, manifest)));
    }
    staging.lacks_spares.store(found.is_empty(), Ordering::Relaxed);
    Ok(found)
}

/// Text cannot be taken out of a file, so the lines that its own spares have are not added again.
/// Only a key's last line counts, since a row may have changed and changed back. Each comes with its bundle.
pub async fn spare_lines(staging: &Staging, form: TextForm) -> Result<HashMap<Fingerprint, Arc<BundleName>>> {
    let mut spares = spare_bundles(staging).await?;
    spares.retain(|(_, manifest)| manifest.files.iter().map(|file| &file.path).eq(&staging.claim.file_names));
    spares.sort_by_key(|(_, manifest)| manifest.files[0].offset);
    let mut last_lines = HashMap::new();
    for (bundle, manifest) in spares {
        let bundle = Arc::new(bundle);
        for (table, (file, stored)) in manifest.files.iter().zip(&manifest.origin.tables).enumerate() {
            // Such files are rotated, and then the lines are wanted again.
            let content = file.read(&staging.storage, manifest.format).await.unwrap_or_default();
            for line in TextForm::lines(&content) {
                let key =
                    form.values(line).zip(&stored.columns).filter(|(_, column)| stored.key.contains(&column.name));
                let key = Row::from_cells(key.map(|(value, _)| Some(value)));
                last_lines.insert(of_line(table, key.bytes()), (of_line(table, line), bundle.clone()));
            }
        }
    }
    Ok(last_lines.into_values().collect())
}

/// Spare lines that stand for this run's rows must not expire before those would.
pub async fn renew(staging: &Staging, bundle: &BundleName) -> Result<()> {
    let name = Manifest::name(staging.root(), bundle);
    let Some(mut manifest) = Manifest::load(&staging.storage, &name).await? else { return Ok(()) };
    manifest.archived_at = Moment::now();
    if manifest.origin.date != staging.claim.origin.date {
        (manifest.origin.date, manifest.dates) = (None, None);
    }
    staging.storage.put_record(&name, &manifest).await
}

fn may_share_rows(a: &Manifest, b: &Manifest) -> bool {
    let ends = |manifest: &Manifest| {
        let first_number = |key: &String| key.split(", ").next()?.rsplit('=').next()?.parse::<i128>().ok();
        let [low, high] = manifest.files[0].keys.as_ref()?;
        first_number(low).zip(first_number(high))
    };
    let by_date = if a.origin.date == b.origin.date { a.dates.as_ref().zip(b.dates.as_ref()) } else { None };
    a.origin.tables.len() == b.origin.tables.len()
        && by_date.is_none_or(|(a, b)| a[0] <= b[1] && b[0] <= a[1])
        && ends(a).zip(ends(b)).is_none_or(|(a, b)| a.0 <= b.1 && b.0 <= a.1)
}

/// Takes the rows of a Parquet bundle that has just been published out of the spare bundles. It can be repeated.
pub async fn supersede(staging: &Staging, published: &BundleName) -> Result<()> {
    let storage = &staging.storage;
    let mut spares = spare_bundles(staging).await?;
    if spares.is_empty() {
        return Ok(());
    }
    let Some(new) = Manifest::load(storage, &Manifest::name(staging.root(), published)).await? else { return Ok(()) };
    spares.retain(|(_, old)| may_share_rows(old, &new));
    let mut families = HashSet::new();
    if !spares.is_empty() {
        let mut reader = new.open(storage).await?;
        while in_turn(&mut reader, |rows| Ok(_ = families.insert(of_family(&rows)))).await? {}
    }
    for (bundle, old) in spares {
        let ordinals = match rewrite::recorded_ordinals(staging, &bundle).await? {
            Some(ordinals) => ordinals,
            None => {
                // Spares that were damaged or deleted must not keep rows that have left from being published.
                let Ok(mut reader) = old.open(storage).await else { continue };
                let (mut ordinals, mut next) = (BTreeSet::new(), 0);
                let mut look = |rows: Vec<(usize, Row)>| {
                    ordinals.extend(families.contains(&of_family(&rows)).then_some(next));
                    next += 1;
                    Ok(())
                };
                while in_turn(&mut reader, &mut look).await? {}
                ordinals
            }
        };
        if !ordinals.is_empty() {
            rewrite::record_ordinals(staging, &bundle, &ordinals).await?;
            rewrite::replace(staging, &bundle, &bundle.rewritten(staging.unique()), &ordinals).await?;
        }
    }
    Ok(())
}
