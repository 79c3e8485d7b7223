//! Deletes the files whose every row is past an age.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::verify::Records;
use crate::db::files::{Manifest, Storage, records_of};
use crate::model::files::FileFormat;
use crate::model::text::{bytes, counted};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Expiring {
    pub manifest: String,
    /// The newest row's date, or when the rows were archived if they have none.
    pub newest: String,
    pub rows: u64,
    /// Each file, with the bytes of it that the manifest accounts for.
    pub files: Vec<(String, u64)>,
    #[serde(skip)]
    is_appended_to: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Expiry {
    pub table: Option<String>,
    /// In UTC.
    pub cutoff: String,
    pub expiring: Vec<Expiring>,
    /// What is old enough but stays, and why.
    pub warnings: Vec<String>,
}

impl Expiry {
    fn sizes(&self) -> HashMap<String, u64> {
        let mut sizes = HashMap::new();
        for (path, size) in self.expiring.iter().flat_map(|bundle| &bundle.files) {
            *sizes.entry(path.clone()).or_default() += size;
        }
        sizes
    }

    /// As in "3 files with 1,200 rows (48 KiB)".
    pub fn summary(&self) -> String {
        let (sizes, rows) = (self.sizes(), self.expiring.iter().map(|bundle| bundle.rows).sum());
        format!(
            "{} with {} ({})",
            counted(sizes.len() as u64, "file"),
            counted(rows, "row"),
            bytes(sizes.values().sum())
        )
    }

    /// A text file goes only if expiring manifests account for every byte of it.
    fn spare_shared_files(&mut self, storage: &Storage) -> Result<()> {
        let Storage::Folder(folder) = storage else { return Ok(()) };
        loop {
            let (sizes, mut shared) = (self.sizes(), None);
            for (path, _) in
                self.expiring.iter().filter(|bundle| bundle.is_appended_to).flat_map(|bundle| &bundle.files)
            {
                if folder.length(path)? > sizes[path] {
                    shared = Some(path.clone());
                }
            }
            let Some(shared) = shared else { return Ok(()) };
            self.warnings.push(format!(
                "{} stays, since it also holds newer rows or another program's",
                storage.locate(&shared)
            ));
            self.expiring.retain(|bundle| bundle.files.iter().all(|(path, _)| *path != shared));
        }
    }
}

/// Changes nothing. `cutoff` is written as `2026-01-31 02:30:00`.
pub async fn preview_expiry(storage: &Storage, table: Option<&str>, cutoff: String) -> Result<Expiry> {
    let records = Records::find(storage, table).await?;
    records.require_some(storage, table)?;
    let mut expiry = Expiry { table: table.map(str::to_owned), cutoff, ..Expiry::default() };
    for name in records.manifests {
        let Some(manifest) = Manifest::load(storage, &name).await? else { continue };
        let archived = || manifest.archived_at.timestamp().strftime("%Y-%m-%d %H:%M:%S").to_string();
        let newest = manifest.dates.as_ref().map_or_else(archived, |[_, newest]| newest.clone());
        let root = &manifest.origin.tables[0].archive;
        if newest >= expiry.cutoff {
            continue;
        }
        if records.busy.contains(&records_of(Some(root))) {
            let warning = format!("the files of {root} stay, since a run is using them or was interrupted");
            expiry.warnings.extend((!expiry.warnings.contains(&warning)).then_some(warning));
            continue;
        }
        let files = manifest.files.iter().map(|file| (file.path.clone(), file.bytes)).collect();
        let is_appended_to = manifest.format != FileFormat::Parquet;
        expiry.expiring.push(Expiring { manifest: name, newest, rows: manifest.rows(), files, is_appended_to });
    }
    expiry.spare_shared_files(storage)?;
    Ok(expiry)
}

/// Deletes exactly what was `seen`. A manifest goes after its files, so that running it again finishes the work.
pub async fn expire(storage: &Storage, seen: &Expiry) -> Result<()> {
    let now = preview_expiry(storage, seen.table.as_deref(), seen.cutoff.clone()).await?;
    ensure!(
        now.expiring == seen.expiring,
        "the archive has changed since the preview; nothing was deleted. Look again"
    );
    for bundle in &seen.expiring {
        for (path, _) in &bundle.files {
            storage.remove(path).await?;
        }
        storage.remove(&bundle.manifest).await?;
    }
    Ok(())
}
