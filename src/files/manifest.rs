//! The record of one published bundle: all that is needed to list, check and restore it without the home.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{BundleName, BundleReader, Origin, RECORDS, Storage, records_of};
use crate::db::TableName;
use crate::model::{FileFormat, Moment};

/// One table's share of a bundle: a Parquet file, or the lines that were appended to a text file.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct DataFile {
    pub path: String,
    pub offset: u64,
    pub bytes: u64,
    pub sha256: String,
    pub rows: u64,
    /// The lowest and the highest.
    pub keys: Option<[String; 2]>,
    /// The keys of root rows that may still be in the source, or that something else deleted.
    pub in_doubt: Vec<String>,
    /// The ordinals, from 0, of the root rows that something else deleted. No restore brings them back unasked.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spares: Vec<u64>,
    /// Its first line is the columns' names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub header: bool,
    /// The statement that reads a text file back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    pub version: u32,
    pub format: FileFormat,
    pub archived_at: Moment,
    /// The oldest and the newest root row's. Null unless every row has one.
    pub dates: Option<[String; 2]>,
    /// One for each of the origin's tables.
    pub files: Vec<DataFile>,
    pub origin: Origin,
}

pub fn checksum(content: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, content))
}

impl DataFile {
    /// Its bytes, if they are what was published.
    pub async fn read(&self, storage: &Storage, format: FileFormat) -> Result<Bytes> {
        let content = match format {
            FileFormat::Parquet => storage.get(&self.path).await?,
            _ => storage.get_part(&self.path, self.offset, self.bytes).await?,
        };
        let location = storage.locate(&self.path);
        let content = content.with_context(|| {
            format!("{location} is missing; if an expiry or an erasure was interrupted, run that again")
        })?;
        ensure!(content.len() as u64 == self.bytes, "{location} has {} bytes instead of {}", content.len(), self.bytes);
        ensure!(checksum(&content) == self.sha256, "{location} does not match the checksum in its manifest");
        Ok(content)
    }
}

impl Manifest {
    pub const VERSION: u32 = 1;

    pub fn name(root: &TableName, bundle: &BundleName) -> String {
        format!("{}/manifest/{bundle}.json", records_of(Some(root)))
    }

    pub fn is_name(name: &str) -> bool {
        matches!(name.split('/').collect::<Vec<_>>()[..], [RECORDS, _, _, "manifest", file] if file.ends_with(".json"))
    }

    /// Reads any record that has a version, unless a later release wrote it.
    pub fn parse<T: serde::de::DeserializeOwned>(content: &[u8], location: &str) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = || format!("{location} is damaged");
        if serde_json::from_slice::<Versioned>(content).with_context(damaged)?.version > Self::VERSION {
            bail!("a newer stowdeck wrote {location}; upgrade stowdeck");
        }
        serde_json::from_slice(content).with_context(damaged)
    }

    pub async fn load(storage: &Storage, name: &str) -> Result<Option<Self>> {
        let Some(content) = storage.get(name).await? else { return Ok(None) };
        let manifest: Self = Self::parse(&content, &storage.locate(name))?;
        let is_whole = !manifest.files.is_empty() && manifest.files.len() == manifest.origin.tables.len();
        ensure!(is_whole, "{} is damaged: it does not name a file for each table", storage.locate(name));
        Ok(Some(manifest))
    }

    /// Whether the manifest of this `name` has only spares. Lines of text also stand for the rows once those have moved.
    pub fn has_only_spares(&self, name: &str) -> bool {
        self.format == FileFormat::Parquet && BundleName::of_file(name).is_of_copy()
    }

    pub fn rows(&self) -> u64 {
        self.files.iter().map(|file| file.rows).sum()
    }

    /// The families of a Parquet bundle whose files match their checksums.
    pub async fn open(&self, storage: &Storage) -> Result<BundleReader> {
        let mut files = Vec::new();
        for file in &self.files {
            files.push(file.read(storage, self.format).await?);
        }
        BundleReader::new(&self.origin, files)
            .with_context(|| format!("cannot read {}", storage.locate(&self.files[0].path)))
    }
}
