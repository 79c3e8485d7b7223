//! Naming an archive in files, and checking it.

use anyhow::Result;
use clap::Args;
use serde::{Deserialize, Serialize};

use crate::archive::Verification;
use crate::db::Options;
use crate::files::Storage;
use crate::model::{Address, Step, VerifyStep, invalid_key};
use crate::resolve;
use crate::steps;
use crate::store::Store;

#[derive(Debug, Clone, Default, Args, Serialize, Deserialize)]
#[serde(default)]
pub struct FileArchive {
    /// Connection name, or file:// or s3:// URL, that has the files; for `expire`, also a server with monthly tables
    #[arg(long, value_name = "D", default_value = "", hide_default_value = true)]
    pub dest: String,
    /// Only this table with its children, as TABLE or DATABASE.TABLE
    #[arg(long, value_name = "T")]
    pub table: Option<String>,
}

impl FileArchive {
    pub(super) async fn address(&self, store: &Store) -> Result<Address> {
        if self.dest.trim().is_empty() {
            invalid_key!("dest", "is missing: give the file:// or s3:// URL, or the connection, that has the files");
        }
        resolve::address(store, &self.dest).await
    }

    pub(super) async fn open(&self, store: &Store) -> Result<Storage> {
        Storage::at(&self.address(store).await?, Options::default().deadline)
    }
}

/// Checks an archive of any kind. Unless it is to `read` them, files are only listed from their manifests.
pub async fn verify(store: &Store, step: &VerifyStep, read: bool) -> Result<Verification> {
    Step::Verify(step.clone().into()).validate()?;
    Ok(steps::verify(store, step, read, None).await?.unwrap_or_default())
}
