//! Named files in a folder or a bucket. A name is a relative path, with `/` between its parts.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Bucket, Folder};
use crate::model::Address;

#[derive(Clone)]
pub enum Storage {
    Folder(Folder),
    Bucket(Arc<Bucket>),
}

/// A manifest is a file that anyone may have edited, and what it names gets deleted.
fn checked(name: &str) -> Result<&str> {
    ensure!(name.split('/').all(|part| !matches!(part, "" | "." | "..")), "{name:?} is not a name inside the archive");
    Ok(name)
}

impl Storage {
    /// Touches nothing yet. `deadline` is how long a bucket may stay silent.
    pub fn at(address: &Address, deadline: Duration) -> Result<Self> {
        match address {
            Address::Folder(path) => Ok(Self::Folder(Folder::at(path))),
            Address::S3(bucket) => Ok(Self::Bucket(Arc::new(Bucket::at(bucket, deadline)?))),
            _ => bail!("{address} is a database, not a file archive; give a file:// or s3:// URL"),
        }
    }

    /// A file's place, for people and for other programs.
    pub fn locate(&self, name: &str) -> String {
        match self {
            Self::Folder(folder) => folder.path(name).display().to_string(),
            Self::Bucket(bucket) => bucket.locate(name),
        }
    }

    /// Why nothing could be written here, as far as that shows without trying.
    pub fn obstacle(&self) -> Option<String> {
        if let Self::Folder(folder) = self { folder.obstacle() } else { None }
    }

    /// Whole or not at all, durably, and read back.
    pub async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let written = match self {
            Self::Folder(folder) => folder.put(checked(name)?, &content),
            Self::Bucket(bucket) => bucket.put(checked(name)?, content.clone()).await,
        };
        written.with_context(|| format!("cannot write {}", self.locate(name)))?;
        ensure!(self.require(name).await? == content, "{} was read back changed", self.locate(name));
        Ok(())
    }

    pub async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let content = match self {
            Self::Folder(folder) => folder.get(checked(name)?, 0, u64::MAX),
            Self::Bucket(bucket) => bucket.get(checked(name)?).await,
        };
        content.with_context(|| format!("cannot read {}", self.locate(name)))
    }

    /// At most `length` bytes from `offset`. Only a folder's files are ever appended to, so only they have parts.
    pub async fn get_part(&self, name: &str, offset: u64, length: u64) -> Result<Option<Bytes>> {
        let Self::Folder(folder) = self else { return self.get(name).await };
        folder.get(checked(name)?, offset, length).with_context(|| format!("cannot read {}", self.locate(name)))
    }

    pub async fn require(&self, name: &str) -> Result<Bytes> {
        self.get(name).await?.with_context(|| format!("{} is missing", self.locate(name)))
    }

    pub async fn put_record(&self, name: &str, record: &impl Serialize) -> Result<()> {
        self.put(name, (serde_json::to_string_pretty(record)? + "\n").into()).await
    }

    pub async fn record<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let parsed = self.get(name).await?.map(|content| serde_json::from_slice(&content)).transpose();
        parsed.with_context(|| format!("{} is damaged", self.locate(name)))
    }

    /// A file that is already gone counts as removed.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let removed = match self {
            Self::Folder(folder) => folder.remove(checked(name)?),
            Self::Bucket(bucket) => bucket.remove(checked(name)?).await,
        };
        removed.with_context(|| format!("cannot remove {}", self.locate(name)))
    }

    /// Every file at any depth under `folder`, which is empty for the whole archive, in order.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let names = match self {
            Self::Folder(root) => root.list(folder),
            Self::Bucket(bucket) => bucket.list(folder).await,
        };
        let mut names = names.with_context(|| format!("cannot list {}", self.locate(folder)))?;
        names.sort();
        Ok(names)
    }
}
