//! Looking after an archive in files: checking it, and expiring its oldest files.

use anyhow::Result;
use clap::Args;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::archive::files;
pub use crate::archive::files::{Expiry, Verification};
use crate::db::Options;
use crate::db::files::Storage;
use crate::model::invalid;
use crate::model::moment::Moment;
use crate::model::span::Age;
use crate::runner::places;
use crate::store::Store;

#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct FileArchive {
    /// Connection name, or file:// or s3:// URL, that holds the files; for `expire`, also a server with monthly tables
    #[arg(long, value_name = "D", default_value = "", hide_default_value = true)]
    pub dest: String,
    /// Only this table with its children, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: Option<String>,
}

impl FileArchive {
    async fn open(&self, store: &Store) -> Result<Storage> {
        if self.dest.trim().is_empty() {
            invalid!("dest is missing: give the file:// or s3:// URL, or the connection, that holds the files");
        }
        Storage::at(&places::resolve(store, &self.dest).await?, Options::default().deadline)
    }
}

/// Lists the files from their manifests, and with `read` checks every byte and row of them.
pub async fn verify(store: &Store, archive: &FileArchive, read: bool) -> Result<Verification> {
    files::verify(&archive.open(store).await?, archive.table.as_deref(), read).await
}

pub async fn preview_expiry(store: &Store, archive: &FileArchive, age: Age) -> Result<Expiry> {
    let cutoff = age.before(Moment::now().in_zone(&TimeZone::UTC).datetime())?.strftime("%Y-%m-%d %H:%M:%S");
    files::preview_expiry(&archive.open(store).await?, archive.table.as_deref(), cutoff.to_string()).await
}

/// Deletes exactly the files of a preview.
pub async fn expire(store: &Store, archive: &FileArchive, seen: &Expiry) -> Result<()> {
    let storage = archive.open(store).await?;
    // First, so that no deletion goes unrecorded.
    store
        .audit("expire files", &storage.locate(""), &format!("{}, older than {}", seen.summary(), seen.cutoff))
        .await?;
    files::expire(&storage, seen).await
}
