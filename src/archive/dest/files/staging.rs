//! The folder in which one connection of one run keeps what it has not published yet.
//!
//! Its name is never used again, and no file in it changes its meaning, so a write that lands late does no harm.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::archive::Request;
use crate::db::{Key, PackedKeys, Row, TableName};
use crate::files::{BundleReader, Manifest, Origin, Storage, checksum, records_of};
use crate::model::FileFormat;

pub const CLAIM: &str = "claim.json";

/// The kinds of file in the folder, by their endings.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Record {
    /// A batch's rows, named by its journal entry.
    Batch,
    Notes,
    /// The batches that are being published together.
    Publishing,
    /// Where in a text file their lines start.
    Appending,
    /// The batches that are done with.
    Published,
    /// A bundle whose rows are going back.
    Restoring,
    /// The ordinals of the families that it is being rewritten without.
    Rewriting,
    /// The ordinals of the families that become spares in it.
    Sparing,
}

impl Record {
    fn ending(self) -> &'static str {
        [".batch", ".notes", ".publishing", ".appending", ".published", ".restoring", ".rewriting", ".sparing"]
            [self as usize]
    }

    /// The stems of the files of this kind among `names`.
    pub fn among(self, names: &[String]) -> impl Iterator<Item = &str> {
        names.iter().filter_map(move |name| name.rsplit('/').next()?.strip_suffix(self.ending()))
    }
}

/// Whose the folder is, and all that is needed to publish what it holds.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub version: u32,
    pub journal: String,
    pub epoch: String,
    pub format: FileFormat,
    pub header: bool,
    /// Each table's text file.
    pub file_names: Vec<String>,
    pub origin: Origin,
}

/// What became of a batch's families, by their root keys. The rest left the source.
#[derive(Debug, Default)]
pub struct Notes {
    pub withdrawn: HashSet<Key>,
    pub in_doubt: HashSet<Key>,
    /// Those in doubt whose rows something else deleted.
    pub vanished: HashSet<Key>,
}

#[derive(Default, Serialize, Deserialize)]
struct PackedNotes {
    withdrawn: PackedKeys,
    in_doubt: PackedKeys,
    #[serde(default)]
    vanished: Option<PackedKeys>,
}

pub struct Staging {
    pub storage: Storage,
    pub claim: Claim,
    /// No earlier run has left spare bundles, and while the table is claimed no other can.
    pub(super) lacks_spares: AtomicBool,
}

pub fn storage(request: &Request) -> Result<Storage> {
    Storage::at(request.archive.as_ref().context("a purge has no files")?, request.db_options("").deadline)
        .context("dest")
}

/// The folder of a table's staging folders.
pub fn staged_under(root: &TableName) -> String {
    format!("{}/staged", records_of(Some(root)))
}

/// The folder of a table's records, if `name` is the claim of one of its staging folders.
pub fn claimed_by(name: &str) -> Option<&str> {
    name.strip_suffix(CLAIM)?.strip_suffix('/')?.rsplit_once('/')?.0.strip_suffix("/staged")
}

/// The batches among `names`, which are in order, whose folders have no claim.
pub fn unclaimed(names: &[String]) -> impl Iterator<Item = &String> {
    let has_claim = |folder: &str| names.binary_search(&format!("{folder}/{CLAIM}")).is_ok();
    let batches = names.iter().filter(|name| name.ends_with(Record::Batch.ending()));
    batches.filter(move |name| name.rsplit_once('/').is_some_and(|(folder, _)| !has_claim(folder)))
}

/// A batch's file starts with the claim, so that it can be read when nothing else is left.
pub fn claim_in(batch: Bytes, location: &str) -> Result<Claim> {
    Manifest::parse(Row::from_bytes(batch.into()).cell(0).unwrap_or_default(), location)
}

fn checksums(files: &[Bytes]) -> String {
    files.iter().map(|file| checksum(file)).collect()
}

impl Staging {
    pub fn new(storage: Storage, claim: Claim) -> Self {
        Self { storage, claim, lacks_spares: AtomicBool::new(false) }
    }

    pub fn root(&self) -> &TableName {
        &self.claim.origin.tables[0].archive
    }

    pub fn folder(&self) -> String {
        format!("{}/{}", staged_under(self.root()), self.claim.epoch)
    }

    pub fn name(&self, stem: impl std::fmt::Display, record: Record) -> String {
        format!("{}/{stem}{}", self.folder(), record.ending())
    }

    /// Tells this folder's bundles from any other's.
    pub fn unique(&self) -> &str {
        self.claim.epoch.get(..12).unwrap_or(&self.claim.epoch)
    }

    pub async fn open(storage: Storage, claim: Claim) -> Result<Self> {
        let staging = Self::new(storage, claim);
        staging.storage.put_record(&format!("{}/{CLAIM}", staging.folder()), &staging.claim).await?;
        Ok(staging)
    }

    /// Returns once the storage has given the same bytes back.
    pub async fn put_batch(&self, entry: u64, files: &[Bytes]) -> Result<()> {
        let claim = serde_json::to_vec(&self.claim)?;
        let sums = checksums(files);
        let head = [&claim[..], sums.as_bytes()];
        let parts = Row::from_cells(head.into_iter().chain(files.iter().map(|file| &file[..])).map(Some));
        let name = self.name(entry, Record::Batch);
        self.storage.put(&name, Bytes::copy_from_slice(parts.bytes())).await?;
        // Writing has made the folder anew, where no run would look for the batch.
        if self.storage.get(&format!("{}/{CLAIM}", self.folder())).await?.is_none() {
            self.storage.remove(&name).await?;
            bail!(
                "{} has been moved or removed, with any rows that this run staged there; put it back, or make its new place the dest",
                self.storage.locate(&self.folder())
            );
        }
        Ok(())
    }

    pub async fn batch(&self, entry: u64) -> Result<BundleReader> {
        let name = self.name(entry, Record::Batch);
        let damaged = || format!("{} is damaged, and may have the only copy of rows", self.storage.locate(&name));
        let parts = Row::from_bytes(self.storage.require(&name).await?.into());
        let files: Vec<Bytes> = parts.cells().skip(2).flatten().map(Bytes::copy_from_slice).collect();
        ensure!(parts.cell(1) == Some(checksums(&files).as_bytes()), damaged());
        BundleReader::new(&self.claim.origin, files).with_context(damaged)
    }

    pub async fn notes(&self, entry: u64) -> Result<Notes> {
        let name = self.name(entry, Record::Notes);
        let Some(packed) = self.storage.record::<PackedNotes>(&name).await? else { return Ok(Notes::default()) };
        let unpack = |keys: PackedKeys| {
            let keys = keys.unpack().with_context(|| format!("{} is damaged", self.storage.locate(&name)))?;
            anyhow::Ok(HashSet::from_iter(keys))
        };
        let vanished = packed.vanished.map(unpack).transpose()?.unwrap_or_default();
        Ok(Notes { withdrawn: unpack(packed.withdrawn)?, in_doubt: unpack(packed.in_doubt)?, vanished })
    }

    pub async fn put_notes(&self, entry: u64, notes: &Notes) -> Result<()> {
        let packed = PackedNotes {
            withdrawn: PackedKeys::pack(&notes.withdrawn),
            in_doubt: PackedKeys::pack(&notes.in_doubt),
            vanished: Some(PackedKeys::pack(&notes.vanished)),
        };
        self.storage.put_record(&self.name(entry, Record::Notes), &packed).await
    }

    /// The batches that the `Published` records among `names` are done with.
    pub async fn published(&self, names: &[String]) -> Result<HashSet<u64>> {
        let mut done = HashSet::new();
        for stem in Record::Published.among(names) {
            done.extend(
                self.storage.record::<Vec<u64>>(&self.name(stem, Record::Published)).await?.unwrap_or_default(),
            );
        }
        Ok(done)
    }

    /// Removes the folder, but never a batch that has not been published.
    pub async fn release(&self) -> Result<()> {
        let names = self.storage.list(&self.folder()).await?;
        let batches: Vec<&str> = Record::Batch.among(&names).collect();
        let done = if batches.is_empty() { HashSet::new() } else { self.published(&names).await? };
        for stem in batches {
            if !stem.parse().is_ok_and(|entry| done.contains(&entry)) {
                return Ok(());
            }
            self.storage.remove(&self.name(stem, Record::Batch)).await?;
        }
        // Whatever an interruption leaves must not look like work to do.
        let turn = |name: &&String| (name.ends_with(CLAIM), name.ends_with(Record::Published.ending()));
        let mut rest: Vec<&String> = names.iter().filter(|name| !name.ends_with(Record::Batch.ending())).collect();
        rest.sort_by_key(turn);
        for name in rest {
            self.storage.remove(name).await?;
        }
        Ok(())
    }
}
