//! `upgrade`.

use std::path::PathBuf;

use clap::Subcommand;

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

fn describe(Rollout { release, upgrading, stopped }: &Rollout) -> String {
    let mut lines = vec![
        ("version", format!("{}, for {}", release.version, release.platform)),
        ("published", release.published_at.local()),
        ("SHA-256", release.sha256.clone()),
    ];
    lines.extend(
        upgrading
            .clone()
            .map(|host| ("upgrading", host))
            .into_iter()
            .chain(stopped.clone().map(|cause| ("stopped", cause))),
    );
    output::fields(&lines)
}

impl Command {
    pub async fn run(self, store: &Store) -> Exit {
        match self {
            Self::Key { file } => say(upgrades::public_key(&file)?)?,
            Self::Trust { public_key } => upgrades::trust(store, Some(&public_key))?,
            Self::Distrust => upgrades::trust(store, None)?,
            Self::Publish { binary, key } => {
                let release = upgrades::publish(store, &binary, &key).await?;
                note(format!("published {}; `stowdeck hosts` shows who has it", release.version));
            }
            Self::Status(format) => {
                let rollout = store.rollout().await?;
                if format.json {
                    output::json(&rollout)?
                } else {
                    say(rollout.as_ref().map_or("nothing is published".to_owned(), describe))?
                }
                return Ok(rollout.is_some_and(|rollout| rollout.stopped.is_some()).into());
            }
        }
        Ok(0)
    }
}
