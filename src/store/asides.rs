//! The partitions that this home's runs have set aside as tables of their own, and have yet to finish with.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::home::{Home, if_present, replace_file};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AsideNote {
    /// The table that has the rows, without its database. No other has that name.
    pub name: String,
    pub partition: String,
    pub table: String,
    pub server: String,
    pub server_identity: String,
    pub run: i64,
    /// Its rows are to have no copy.
    pub is_purge: bool,
}

impl Home {
    pub fn asides(&self) -> Vec<AsideNote> {
        let paths = fs::read_dir(self.root.join("asides")).into_iter().flatten().flatten().map(|entry| entry.path());
        paths.filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok()).collect()
    }

    pub fn note_aside(&self, note: &AsideNote) -> Result<()> {
        let path = self.folder("asides")?.join(format!("{}.json", note.name));
        replace_file(&path, &serde_json::to_vec(note)?).with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn forget_aside(&self, name: &str) -> Result<()> {
        Ok(if_present(fs::remove_file(self.root.join(format!("asides/{name}.json")))).map(drop)?)
    }
}

impl std::fmt::Display for AsideNote {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, partition, table, server, run, .. } = self;
        write!(
            out,
            "run {run} set the partition {partition} of {table} on {server} aside as {name}, where the application cannot see its rows, and has not finished it"
        )
    }
}
