//! One run's files: its lock, its output, the rows that it left and the keys that it moved.
//! They can be huge, so they stay out of the store.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::home::{Home, if_present, make_folder, open_to_append, try_lock};
use crate::model::{Period, UnmovedRow, fingerprint};

pub const DAMAGED_KEYS: &str = "the run's list of moved keys is damaged; restore its rows with --where instead";

/// In a home that has joined a store, this folder names the runs whose files the store may lack some of.
pub(super) const UNSENT: &str = "unsent";

#[derive(Debug, Clone)]
pub struct RunFiles {
    pub folder: PathBuf,
    unsent_mark: PathBuf,
    /// Whose moved keys these are, in a run on a group.
    pub(super) shard: Option<String>,
}

impl Home {
    /// Runs are grouped by the thousand, so that no folder grows huge.
    pub fn run(&self, id: i64) -> RunFiles {
        let folder = self.root.join(format!("runs/{}/{id}", id / 1000));
        RunFiles { folder, unsent_mark: self.root.join(format!("{UNSENT}/{id}")), shard: None }
    }
}

impl RunFiles {
    pub fn of_shard(&self, shard: Option<&String>) -> Self {
        Self { shard: shard.cloned(), ..self.clone() }
    }

    pub(super) fn mark_unsent(&self) -> Result<()> {
        Ok(if_present(open_to_append(&self.unsent_mark)).map(drop)?)
    }

    /// The share of the moved keys that went to one period's table.
    pub fn in_period(&self, period: Period) -> Self {
        self.of_shard(Some(&format!("{}/{period}", self.shard.as_deref().unwrap_or_default())))
    }

    fn step_path(&self, kind: &str, step: usize) -> PathBuf {
        let shard = self.shard.as_ref().map(|name| format!("-{}", fingerprint(name))).unwrap_or_default();
        self.folder.join(format!("{kind}-{step}{shard}.jsonl"))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.folder.join("lock")
    }

    /// The run is alive for as long as some process holds this.
    pub fn lock(&self) -> Result<Option<File>> {
        make_folder(&self.folder).with_context(|| format!("cannot create {}", self.folder.display()))?;
        try_lock(&self.lock_path())
    }

    pub fn output(&self) -> PathBuf {
        self.folder.join("output.log")
    }

    pub fn add_unmoved(&self, rows: &[UnmovedRow]) -> Result<()> {
        append_records(&self.folder.join("left.jsonl"), rows)
    }

    pub fn unmoved(&self) -> Result<impl Iterator<Item = UnmovedRow> + Send + use<>> {
        read_records(&self.folder.join("left.jsonl"))
    }

    /// For the alert that a table is running out of partitions.
    pub fn add_running_out(&self, detail: &str) -> Result<()> {
        append_records(&self.folder.join("running-out.jsonl"), &[detail])
    }

    pub fn running_out(&self) -> Result<Vec<String>> {
        Ok(read_records(&self.folder.join("running-out.jsonl"))?.collect())
    }

    /// Adds one batch's keys, packed. Steps count from 1.
    pub fn add_moved(&self, step: usize, packed: &impl Serialize) -> Result<()> {
        append_records(&self.step_path("moved", step), &[packed])?;
        self.mark_unsent()
    }

    /// Adds them to the period's share too, since two periods' tables may hold one key.
    pub fn add_moved_in(&self, period: Option<Period>, step: usize, packed: &impl Serialize) -> Result<()> {
        period.map_or(Ok(()), |period| self.in_period(period).add_moved(step, packed))?;
        self.add_moved(step, packed)
    }

    pub fn moved<T: DeserializeOwned>(&self, step: usize) -> Result<impl Iterator<Item = T> + Send + use<T>> {
        let path = self.step_path("moved", step);
        // A line that a crash cut short is written again by the recovery. Any other would leave rows behind unnoticed.
        if lines(&path)?.any(|line| serde_json::from_slice::<T>(&line).is_err_and(|error| !error.is_eof())) {
            bail!(DAMAGED_KEYS);
        }
        read_records(&path)
    }

    /// In a table with no key, only this tells a step's rows that are back from identical ones of other runs.
    /// Each restore has a file of its own, since they may run on different hosts.
    pub fn add_restored(&self, step: usize, restore: i64, packed: &impl Serialize) -> Result<()> {
        append_records(&self.step_path("restored", step).with_extension(format!("{restore}.jsonl")), &[packed])?;
        self.mark_unsent()
    }

    pub fn restored<T: DeserializeOwned>(&self, step: usize) -> Result<Vec<T>> {
        let (own, mut all) = (self.step_path("restored", step), Vec::new());
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.file_prefix() == own.file_prefix()) {
            all.extend(read_records::<T>(&path)?);
        }
        Ok(all)
    }

    /// Says which columns the moved keys are made from.
    pub fn add_key_recipe(&self, period: Option<Period>, step: usize, recipe: &impl Serialize) -> Result<()> {
        let files = period.map_or(self.clone(), |period| self.in_period(period));
        append_records(&files.step_path("keyless", step), &[recipe])
    }

    pub fn key_recipes<T: DeserializeOwned>(&self, step: usize) -> Result<Vec<T>> {
        Ok(read_records(&self.step_path("keyless", step))?.collect())
    }

    /// Whether any keys that the step moved are kept, on any shard.
    pub fn has_moved(&self, step: usize) -> bool {
        let mut entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let starts = [format!("moved-{step}."), format!("moved-{step}-")];
        entries.any(|entry| starts.iter().any(|start| entry.file_name().to_string_lossy().starts_with(start)))
    }

    pub fn bytes(&self) -> u64 {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.metadata().ok()).map(|facts| facts.len()).sum()
    }

    pub fn remove(&self) -> Result<()> {
        if_present(fs::remove_dir_all(&self.folder))?;
        if let Some(thousand) = self.folder.parent() {
            // Fails, harmlessly, while the folder has other runs.
            let _ = fs::remove_dir(thousand);
        }
        Ok(())
    }
}

/// Each append starts a new line, so that one cut short by a crash cannot spoil the next.
fn append_records(path: &Path, records: &[impl Serialize]) -> Result<()> {
    let mut text = Vec::new();
    for record in records {
        text.push(b'\n');
        serde_json::to_writer(&mut text, record)?;
    }
    let append = || {
        path.parent().map_or(Ok(()), make_folder)?;
        open_to_append(path)?.write_all(&text)
    };
    append().with_context(|| format!("cannot write {}", path.display()))
}

fn lines(path: &Path) -> Result<impl Iterator<Item = Vec<u8>> + Send + use<>> {
    let file = if_present(File::open(path)).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(file.into_iter().flat_map(|file| BufReader::new(file).split(b'\n').map_while(Result::ok)))
}

fn read_records<T: DeserializeOwned>(path: &Path) -> Result<impl Iterator<Item = T> + Send + use<T>> {
    Ok(lines(path)?.filter_map(|line| serde_json::from_slice(&line).ok()))
}
