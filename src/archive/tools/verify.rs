//! Checks an archive in files against its manifests and its ledger. It needs no source, and any home will do.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use super::file_count::{Findings, compare_with_ledger};
use super::file_records::Records;
use crate::archive::dest::in_turn;
use crate::archive::ledger::new_entry;
use crate::db::Options;
use crate::files::{
    BundleName, DataFile, Manifest, Storage, StoredTable, TextForm, looks_published, records_of, table_folder,
};
use crate::model::{Address, LedgerAction, LedgerEntry, VerifyStep, bytes, counted};
use crate::store::Store;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ListedFile {
    pub table: String,
    pub run: i64,
    pub dates: Option<[String; 2]>,
    #[serde(flatten)]
    pub file: DataFile,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CheckedTable {
    pub table: String,
    pub shard: Option<String>,
    pub rows: u64,
    pub bytes: u64,
    /// Its rows were taken as they are, for later checks to go by.
    pub is_baseline: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Verification {
    pub files: Vec<ListedFile>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tables: Vec<CheckedTable>,
    /// The tables that could not be judged, and why.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<String>,
    /// Whether the files were read, and not only their manifests.
    pub checked: bool,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
}

impl Verification {
    fn summary_of_tables(&self) -> String {
        let baselines = self.tables.iter().filter(|table| table.is_baseline).count();
        let verdict = match (self.problems.len(), self.unchecked.len()) {
            (0, 0) if baselines == self.tables.len() => "taken as the baseline for later checks".to_owned(),
            (0, 0) if baselines > 0 => {
                format!("{baselines} taken as the baseline for later checks, and the rest match their checksums")
            }
            (0, 0) => "all match their checksums".to_owned(),
            (0, unchecked) => format!("{unchecked} not checked"),
            (problems, _) => counted(problems as u64, "problem"),
        };
        let (rows, size) = self.tables.iter().fold((0, 0), |(rows, size), own| (rows + own.rows, size + own.bytes));
        format!("{}, {}, {}: {verdict}", counted(self.tables.len() as u64, "table"), counted(rows, "row"), bytes(size))
    }

    pub fn summary(&self) -> String {
        if !self.tables.is_empty() || !self.unchecked.is_empty() {
            return self.summary_of_tables();
        }
        let paths: HashSet<&String> = self.files.iter().map(|listed| &listed.file.path).collect();
        let sum = |measure: fn(&DataFile) -> u64| self.files.iter().map(|listed| measure(&listed.file)).sum::<u64>();
        let verdict = match self.problems.len() as u64 {
            0 if self.checked => "all match their manifests".to_owned(),
            0 => "not read".to_owned(),
            problems => counted(problems, "problem"),
        };
        let rows = counted(sum(|file| file.rows), "row");
        let size = bytes(sum(|file| file.bytes));
        format!("{}, {rows}, {size}: {verdict}", counted(paths.len() as u64, "file"))
    }
}

/// The table's entry among `entries`, which gets one if need be.
pub fn entry_for<'e>(
    entries: &'e mut Vec<LedgerEntry>,
    action: LedgerAction,
    address: &Address,
    table: &StoredTable,
) -> &'e mut LedgerEntry {
    let archive_table = Some(table.archive.to_string());
    let ordinal = entries.iter().position(|entry| entry.archive_table == archive_table).unwrap_or(entries.len());
    if ordinal == entries.len() {
        entries.push(LedgerEntry {
            table: table.source.to_string(),
            archive_table,
            ..new_entry(action).in_dest(address)
        });
    }
    &mut entries[ordinal]
}

/// What a connection test says.
pub async fn describe_files(storage: &Storage) -> Result<String> {
    if let Some(obstacle) = storage.obstacle() {
        bail!(obstacle);
    }
    Ok(format!("files, {}", counted(Records::find(storage, None).await?.manifests.len() as u64, "manifest")))
}

async fn check(storage: &Storage, manifest: &Manifest) -> Result<()> {
    let mut counts = vec![0; manifest.files.len()];
    let unreadable = |file: &DataFile| format!("cannot read {}", storage.locate(&file.path));
    match TextForm::of(manifest.format) {
        Some(form) => {
            for ((file, table), count) in manifest.files.iter().zip(&manifest.origin.tables).zip(&mut counts) {
                let content = file.read(storage, manifest.format).await?;
                let lines = form.count_rows(&content, table.columns.len()).with_context(|| unreadable(file))?;
                *count = lines.saturating_sub(file.header.into());
            }
        }
        None => {
            let mut reader = manifest.open(storage).await?;
            let mut count = |rows: Vec<(usize, _)>| {
                rows.iter().for_each(|(table, _)| counts[*table] += 1);
                Ok(())
            };
            while in_turn(&mut reader, &mut count).await.with_context(|| unreadable(&manifest.files[0]))? {}
        }
    }
    for (file, count) in manifest.files.iter().zip(counts) {
        ensure!(count == file.rows, "{} has {count} rows instead of {}", storage.locate(&file.path), file.rows);
    }
    Ok(())
}

/// Unless it is to `read` them, it only lists the files.
pub async fn verify_files(store: &Store, address: &Address, step: &VerifyStep, read: bool) -> Result<Verification> {
    let (storage, table) = (&Storage::at(address, Options::default().deadline)?, step.table.as_deref());
    // Listed first, so that a file that is published meanwhile has its manifest or its staged files by the next look.
    let present = if read { storage.list("").await? } else { Vec::new() };
    let records = Records::find(storage, table).await?;
    let mut report = Verification { checked: read, ..Verification::default() };
    let (mut folders, mut findings) = (BTreeSet::new(), Findings::default());
    for name in &records.manifests {
        let manifest = match Manifest::load(storage, name).await {
            Ok(Some(manifest)) => manifest,
            Ok(None) => continue,
            Err(error) => {
                report.problems.push(format!("{error:#}"));
                findings.unread.push(name.clone());
                continue;
            }
        };
        let problem = if read { check(storage, &manifest).await.err().map(|error| format!("{error:#}")) } else { None };
        report.problems.extend(problem.clone());
        let (is_copy, has_only_spares) = (BundleName::of_file(name).is_of_copy(), manifest.has_only_spares(name));
        for (file, table) in manifest.files.into_iter().zip(&manifest.origin.tables) {
            folders.insert(table_folder(&table.archive) + "/");
            let own = findings.tables.entry(table.archive.to_string()).or_default();
            if !has_only_spares {
                *if is_copy { &mut own.maybe_moved } else { &mut own.moved } += file.rows;
            }
            own.roots.insert(manifest.origin.tables[0].archive.to_string());
            let entry = entry_for(&mut findings.entries, LedgerAction::Verify, address, table);
            (entry.rows, entry.bytes) = (entry.rows + file.rows, entry.bytes + file.bytes);
            entry.remark = entry.remark.take().or(problem.clone());
            if !file.in_doubt.is_empty() {
                let rows = counted(file.in_doubt.len() as u64, "row");
                report.warnings.push(format!("{} lists {rows} as in doubt", storage.locate(name)));
            }
            let table = table.archive.to_string();
            let run = manifest.origin.run;
            let dates = manifest.dates.clone();
            report.files.push(ListedFile { table, run, dates, file });
        }
    }
    if read {
        let lines = [&mut report.problems, &mut report.warnings];
        compare_with_ledger(store, (address, storage), step, &records, &mut findings, lines).await?;
    }
    let listed: HashSet<&String> = report.files.iter().map(|listed| &listed.file.path).collect();
    // Another archive can lie within this one's folder.
    let own_records = format!("/{}/", records_of(None));
    let inner = BTreeSet::from_iter(present.iter().filter_map(|name| Some(&name[..=name.find(&own_records)?])));
    let is_in_scope = |name: &str| {
        folders.iter().any(|folder| name.starts_with(folder))
            || table.is_none() && !inner.iter().any(|folder| name.starts_with(folder))
    };
    let strays = present.iter().filter(|name| looks_published(name) && is_in_scope(name) && !listed.contains(name));
    let mut strays = BTreeSet::from_iter(strays);
    // A child's folder also has the files of its other parents, and of its own runs.
    if table.is_some() && !strays.is_empty() {
        for name in Records::find(storage, None).await?.manifests {
            let manifest = Manifest::load(storage, &name).await.ok().flatten();
            manifest.iter().flat_map(|manifest| &manifest.files).for_each(|file| _ = strays.remove(&file.path));
        }
    }
    let strays = Vec::from_iter(strays.iter().map(|name| format!("{} is in no manifest", storage.locate(name))));
    if strays.is_empty() && records.unclaimed.is_empty() && findings.entries.is_empty() {
        records.require_some(storage, table)?;
    }
    if records.busy.is_empty() { &mut report.problems } else { &mut report.warnings }.extend(strays);
    report.warnings.extend(records.busy.iter().map(|folder| {
        let location = storage.locate(folder);
        format!(
            "{location} is in use by a run or an erasure, or one was interrupted, so it may have further rows staged; the \
             next run on that table finishes it, for which the table must exist"
        )
    }));
    report.warnings.extend(records.unclaimed.iter().map(|name| {
        format!(
            "no run claims {}. If its folder's claim.json was deleted, archive with --takeover to publish it; \
             otherwise it is a write that landed late, and can be deleted",
            storage.locate(name)
        )
    }));
    Ok(report)
}
