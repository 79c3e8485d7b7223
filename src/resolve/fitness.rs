//! Whether this host can run a job, and whether only this one can.

use std::collections::BTreeSet;

use anyhow::Result;

use super::passwords::{account_secret, saved_password};
use super::{requests, shards};
use crate::import::inline_secrets;
use crate::model::{Address, Job, PasswordSource, Step, is_url};
use crate::store::{Store, unknown_key};

/// The key by which a shared store remembers that some home has saved a URL's password.
pub fn account_note(address: &Address) -> String {
    format!("secret {}", account_secret(address))
}

/// The connections and URLs of all the job's steps and shards.
async fn targets(store: &Store, job: &Job) -> BTreeSet<String> {
    let mut targets = BTreeSet::new();
    for step in &job.steps {
        // A step that cannot be completed fails by itself, with its reason.
        let Ok(step) = requests::with_ends(store, step).await else { continue };
        targets.extend(shards::steps_by_shard(store, step).await.iter().flat_map(Step::connections));
    }
    targets
}

/// Whether the job's addresses would lead elsewhere from another host. Where the store is on loopback too, the hosts
/// are taken to share that.
pub async fn is_local(store: &Store, job: &Job, store_url: &str) -> Result<bool> {
    let shares_loopback = Address::parse(store_url)?.is_loopback();
    for target in targets(store, job).await {
        if let Some(address) = store.bare_address(&target).await?
            && (matches!(address, Address::Sqlite(..) | Address::Folder(_))
                || address.is_loopback() && !shares_loopback)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn lacking_password(store: &Store, target: &str) -> Result<Option<String>> {
    if is_url(target) {
        let Ok(address) = Address::parse(target) else { return Ok(None) };
        let is_lacking = store.home.secret(&account_secret(&address))?.is_none()
            && store.recall(&account_note(&address)).await?.is_some();
        return Ok(is_lacking.then(|| format!("lacks the password of {}", address.account())));
    }
    let Some(connection) = store.connection(target).await? else { return Ok(None) };
    let is_there = match &connection.password_from {
        PasswordSource::Saved => saved_password(store, &connection)?.is_some(),
        PasswordSource::Env(name) => std::env::var_os(name).is_some(),
        PasswordSource::File(path) | PasswordSource::OptionFile(path) => path.exists(),
        PasswordSource::Client | PasswordSource::Command(_) => true,
    };
    Ok((!is_there).then(|| format!("lacks the password of {target} ({})", connection.password_from.describe())))
}

/// Why this host cannot run what `definition` defines, worded to follow the host's name.
pub async fn unfitness(store: &Store, definition: &str) -> Result<Option<String>> {
    match unknown_key(definition) {
        Ok(None) => {}
        Ok(Some(key)) => return Ok(Some(format!("is too old to know the job's key {key}"))),
        Err(error) => return Ok(Some(format!("is too old to read the job: {error}"))),
    }
    let job: Job = serde_json::from_str(definition)?;
    for step in &job.steps {
        let Step::Shell(shell) = step else { continue };
        let mut texts = shell.env.values().chain([&shell.command]).chain(&shell.input);
        if texts.any(|text| inline_secrets::named_in(&store.home, text).is_err()) {
            return Ok(Some("lacks a secret that its command names".to_owned()));
        }
    }
    for target in targets(store, &job).await {
        if let Some(lack) = lacking_password(store, &target).await? {
            return Ok(Some(lack));
        }
    }
    Ok(None)
}
