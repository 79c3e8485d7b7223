//! Deletes the files whose every row is past an age.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::file_ages::{ChildNames, DATE_FORM, on_other_parent, on_source_clocks, protection, source_note};
use super::file_records::Records;
use super::verify::entry_for;
use crate::archive::dest::forget_source_if_empty;
use crate::archive::plan::legal_hold::HeldFiles;
use crate::archive::plan::records::Neighbours;
use crate::archive::{gates, ledger};
use crate::files::{DateColumn, Manifest, Origin, Storage, checksum, records_of};
use crate::model::{Address, FileFormat, LedgerAction, MinimumAges, Step, bytes, counted, refuse};
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Expiring {
    pub manifest: String,
    /// The newest row's date, or when the rows were archived if they have none.
    pub newest: String,
    pub rows: u64,
    /// Each file, with the bytes of it that the manifest accounts for.
    pub files: Vec<(String, u64)>,
    /// Where in each text file of a folder those bytes start.
    #[serde(skip)]
    offsets: Vec<u64>,
}

#[derive(Debug, Clone, Default)]
pub struct ExpiryRule {
    /// As `2026-01-31 02:30:00`, in UTC.
    pub cutoff: String,
    /// The operator's word that this column's dates are the rows' ages.
    pub column: Option<String>,
    /// Files that record no dates of this column are kept.
    pub required_column: Option<String>,
    pub minimum_ages: Arc<MinimumAges>,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct FileExpiry {
    #[serde(skip)]
    rule: ExpiryRule,
    pub table: Option<String>,
    /// In UTC.
    pub cutoff: String,
    pub expiring: Vec<Expiring>,
    /// What is old enough but stays, and why.
    pub warnings: Vec<String>,
}

impl FileExpiry {
    fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    fn sizes(&self) -> HashMap<String, u64> {
        let mut sizes = HashMap::new();
        for (path, size) in self.expiring.iter().flat_map(|bundle| &bundle.files) {
            *sizes.entry(path.clone()).or_default() += size;
        }
        sizes
    }

    /// As in "3 files with 1,200 rows (48 KiB)".
    pub fn summary(&self) -> String {
        let sizes = self.sizes();
        let rows = self.expiring.iter().map(|bundle| bundle.rows).sum();
        let files = counted(sizes.len() as u64, "file");
        format!("{files} with {} ({})", counted(rows, "row"), bytes(sizes.values().sum()))
    }

    /// A text file goes only if expiring manifests account for every byte of it.
    fn spare_shared_files(&mut self, storage: &Storage) -> Result<()> {
        let Storage::Folder(folder) = storage else { return Ok(()) };
        loop {
            let mut parts: BTreeMap<&String, BTreeSet<(u64, u64)>> = BTreeMap::new();
            for bundle in &self.expiring {
                for ((path, size), offset) in bundle.files.iter().zip(&bundle.offsets) {
                    parts.entry(path).or_default().insert((*offset, offset + size));
                }
            }
            let mut shared = None;
            for (path, parts) in parts {
                let covered = parts
                    .into_iter()
                    .fold(0, |so_far, (start, end)| if start <= so_far { end.max(so_far) } else { so_far });
                if folder.length(path)? > covered {
                    shared = Some(path.clone());
                }
            }
            let Some(shared) = shared else { return Ok(()) };
            let path = storage.locate(&shared);
            self.warnings.push(format!("{path} is kept, since it also has newer rows or another program's"));
            self.expiring.retain(|bundle| bundle.files.iter().all(|(path, _)| *path != shared));
        }
    }
}

/// Whether a bundle's dates are its rows' ages. A filter may have limited any date, such as a birth's.
async fn goes_by_its_dates(store: &Store, origin: &Origin, rule: &ExpiryRule) -> Result<bool> {
    let Some(date) = &origin.date else { return Ok(false) };
    if rule.column.as_ref().is_some_and(|column| column.to_lowercase() == date.name.to_lowercase()) {
        return Ok(true);
    }
    if let Some(is_age) = date.is_age.or(date.format.map(|_| true)) {
        return Ok(is_age);
    }
    // Of format 1 only the home can tell: by the run, or once that is forgotten, by a job on the same table.
    let named = |step: &Step| matches!(step, Step::Archive(step) if step.column.as_ref().is_some_and(|column| column.eq_ignore_ascii_case(&date.name)));
    if origin.home_id != *store.id {
        return Ok(false);
    }
    if let Some(job) = store.definition(store.renumbered(origin.run).await?).await? {
        return Ok(job.steps.get(origin.step.wrapping_sub(1)).is_some_and(named));
    }
    let is_on_it = |step: &&Step| {
        step.table().is_some_and(|table| table.rsplit('.').next() == Some(&origin.tables[0].source.table))
    };
    Ok(store.jobs().await?.iter().flat_map(|stored| &stored.job.steps).filter(is_on_it).any(named))
}

/// Changes nothing.
pub async fn preview_file_expiry(
    store: &Store,
    storage: &Storage,
    table: Option<&str>,
    rule: ExpiryRule,
) -> Result<FileExpiry> {
    let records = Records::find(storage, table).await?;
    records.require_some(storage, table)?;
    let mut expiry = FileExpiry { cutoff: rule.cutoff.clone(), rule: rule.clone(), ..FileExpiry::default() };
    expiry.table = table.map(str::to_owned);
    let (held, mut first_root) = (HeldFiles::of(storage).await?, None);
    let children = ChildNames::of(storage, &records.manifests, &rule.minimum_ages).await?;
    let all =
        if rule.minimum_ages.rules.is_empty() { Vec::new() } else { Records::find(storage, None).await?.manifests };
    let neighbours = Neighbours::in_files(storage, &all, |_| ()).await?;
    'manifests: for name in records.manifests {
        let Some(manifest) = Manifest::load(storage, &name).await? else { continue };
        let archived = manifest.archived_at.timestamp().strftime(DATE_FORM).to_string();
        let dated = manifest.dates.as_ref().map(|[_, newest]| newest.clone());
        let by_dates = goes_by_its_dates(store, &manifest.origin, &rule).await?;
        let newest = if by_dates { dated.as_ref().unwrap_or(&archived) } else { &archived }.clone();
        let root = &manifest.origin.tables[0].archive;
        let first = first_root.get_or_insert_with(|| root.clone());
        if table.is_some() && first.database != root.database && first.table == root.table {
            refuse!("there are files of {first} and of {root}; name the one to expire with its database");
        }
        if newest >= expiry.cutoff {
            if dated.is_some_and(|date| date < expiry.cutoff)
                && let Some(DateColumn { name, .. }) = &manifest.origin.date
            {
                expiry.warn(format!("files of {root} expire by archive date, since no job used {name} as their rows' age, or their children can have several parents; to go by it, run `expire --column {name}`"));
            }
            continue;
        }
        if by_dates {
            let source = source_note(storage, &manifest.origin).await?;
            if newest >= on_source_clocks(expiry.cutoff.parse()?, source.as_ref())? {
                continue;
            }
        }
        if let Some(column) = &rule.required_column
            && manifest.origin.date.as_ref().is_none_or(|date| date.name.to_lowercase() != column.to_lowercase())
        {
            expiry.warn(format!("files of {root} are kept, since they do not record the dates of {column}"));
            continue;
        }
        if records.busy.contains(&records_of(Some(root))) {
            expiry.warn(format!("the files of {root} are kept, since a run is using them or was interrupted"));
            continue;
        }
        if let Some(aside) = source_note(storage, &manifest.origin).await?.and_then(|note| note.aside) {
            expiry.warn(format!("the files of {root} are kept until their archive has finished {aside}"));
            continue;
        }
        if let Some(minimum) = protection(storage, &manifest, &children, &rule.minimum_ages).await? {
            expiry.warn(format!("files of {root} are kept, since their rows may be under {minimum}"));
            continue;
        }
        if manifest.files[1..].iter().any(|file| file.rows > 0)
            && let Some(minimum) = on_other_parent(&neighbours, root, &rule.minimum_ages)
        {
            expiry
                .warn(format!("files of {root} are kept, since their children's other parents may be under {minimum}"));
            continue;
        }
        held.check(&manifest.origin)?;
        let is_appended_to = matches!(storage, Storage::Folder(_)) && manifest.format != FileFormat::Parquet;
        let parts = if is_appended_to { &manifest.files[..] } else { &[] };
        for file in parts {
            // A text file that was rotated has left its name to another.
            let lines = storage.get_part(&file.path, file.offset, file.bytes).await?;
            if lines.is_some_and(|lines| checksum(&lines) != file.sha256) {
                let (path, run) = (storage.locate(&file.path), manifest.origin.run);
                expiry.warn(format!("the lines of run {run} are passed over, since {path} no longer has them"));
                continue 'manifests;
            }
        }
        let files = manifest.files.iter().map(|file| (file.path.clone(), file.bytes)).collect();
        let offsets = parts.iter().map(|file| file.offset).collect();
        expiry.expiring.push(Expiring { manifest: name, newest, rows: manifest.rows(), files, offsets });
    }
    expiry.spare_shared_files(storage)?;
    Ok(expiry)
}

/// Deletes exactly what was `seen`. A manifest goes after its files, so that running it again finishes the work.
pub async fn expire_files(store: &Store, address: &Address, storage: &Storage, seen: &FileExpiry) -> Result<()> {
    let now = preview_file_expiry(store, storage, seen.table.as_deref(), seen.rule.clone()).await?;
    let is_unchanged = now.expiring == seen.expiring;
    ensure!(is_unchanged, "the archive has changed since the preview; nothing was deleted. Look again");
    let (mut entries, mut held) = (Vec::new(), HeldFiles::default());
    for bundle in &seen.expiring {
        let Some(manifest) = Manifest::load(storage, &bundle.manifest).await? else { continue };
        held.refresh(storage).await?;
        held.check(&manifest.origin)?;
        for (path, _) in &bundle.files {
            storage.remove(path).await?;
        }
        gates::pass("published").await;
        for (table, file) in manifest.origin.tables.iter().zip(&manifest.files) {
            let entry = entry_for(&mut entries, LedgerAction::Expire, address, table);
            entry.rows += file.rows;
            entry.spares += if manifest.has_only_spares(&bundle.manifest) { file.rows } else { 0 };
        }
        // First, or a kill would leave a ledger by which these files had been lost.
        store.home.save_pending(&entries)?;
        storage.remove(&bundle.manifest).await?;
        gates::pass("deleted").await;
    }
    ledger::record(store, address, &entries).await?;
    let folders: BTreeSet<&str> =
        seen.expiring.iter().filter_map(|bundle| Some(bundle.manifest.rsplit_once("/manifest/")?.0)).collect();
    for records in folders {
        forget_source_if_empty(storage, records).await?;
    }
    Ok(())
}
