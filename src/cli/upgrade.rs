//! `upgrade`.

use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;

use super::Exit;
use super::output::{self, Format, note, say};
use crate::model::Rollout;
use crate::ops::upgrades;
use crate::store::Store;

#[derive(Subcommand)]
pub enum Command {
    /// Print the public key of a signing key, which is made if the file does not exist
    Key { file: PathBuf },
    /// Let this host's daemon install what is published from now on, if this public key signed it
    Trust { public_key: String },
    /// Take no more upgrades on this host
    Distrust,
    /// Sign a binary, and have the hosts install it one at a time
    Publish {
        binary: PathBuf,
        /// The signing key
        #[arg(long, value_name = "FILE")]
        key: PathBuf,
    },
    /// Show the published binary; exits 1 if its rollout has stopped
    Status(Format),
}

async fn status(store: &Store, format: Format) -> Exit {
    let Some(rollout) = store.rollout().await? else {
        return if format.json { output::json(&()) } else { say("nothing is published") }.map(|()| 0);
    };
    let (hosts, Rollout { release, stopped, .. }) = (upgrades::progress(store, &rollout).await?, &rollout);
    if format.json {
        let mut value = json!(rollout);
        value["hosts"] = json!(hosts);
        output::json(&value)?;
    } else {
        let mut lines = vec![
            ("version", format!("{}, for {}", release.version, release.platform)),
            ("published", release.published_at.local()),
            ("SHA-256", release.sha256.clone()),
        ];
        lines.extend(stopped.clone().map(|cause| ("stopped", cause)));
        lines.extend(hosts.iter().map(|(name, state)| ("host", format!("{name}: {state}"))));
        say(output::fields(&lines))?;
    }
    Ok(stopped.is_some().into())
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Key { file } => say(upgrades::public_key(&file)?)?,
            Self::Trust { public_key } => {
                upgrades::trust(store, Some(&public_key))?;
                note("this host's daemon installs what that key signs from now on");
            }
            Self::Distrust => upgrades::trust(store, None)?,
            Self::Publish { binary, key } => {
                upgrades::publish(store, &binary, &key).await?;
                return status(store, Format { json: false }).await;
            }
            Self::Status(format) => return status(store, format).await,
        }
        Ok(0)
    }
}
