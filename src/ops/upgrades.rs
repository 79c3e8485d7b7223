//! Signing and publishing a binary for the hosts, and a host's consent to install it.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fs::{self, File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ring::rand::SystemRandom;
use ring::signature::{ED25519_PUBLIC_KEY_LEN, Ed25519KeyPair, KeyPair};

use crate::model::{Host, Moment, Release, Rollout, invalid, one_line};
use crate::scheduler::upgrade::{TRUST, Trust, sha256_of};
use crate::store::{Store, if_present};

fn read_key(path: &Path) -> Result<Ed25519KeyPair> {
    let document = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    match Ed25519KeyPair::from_pkcs8_maybe_unchecked(&document) {
        Ok(key) => Ok(key),
        Err(_) => invalid!("{} is no signing key; make one with `stowdeck upgrade key FILE`", path.display()),
    }
}

/// The public key of the signing key in `path`, which is made if there is no such file.
pub fn public_key(path: &Path) -> Result<String> {
    if !path.exists() {
        let document =
            Ed25519KeyPair::generate_pkcs8(&SystemRandom::new()).ok().context("the system gave no random bytes")?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        file.and_then(|mut file| file.write_all(document.as_ref()))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(hex::encode(read_key(path)?.public_key()))
}

/// With `None`, this host takes no more upgrades.
pub fn trust(store: &Store, key: Option<&str>) -> Result<()> {
    store.joined()?;
    let Some(key) = key.map(str::trim) else {
        return Ok(if_present(fs::remove_file(store.home.root.join(TRUST))).map(drop)?);
    };
    if !hex::decode(key).is_ok_and(|bytes| bytes.len() == ED25519_PUBLIC_KEY_LEN) {
        invalid!("that is no public key; give the 64 digits that `stowdeck upgrade key FILE` prints");
    }
    store.home.save_note(TRUST, &Trust { key: key.to_owned(), since: Moment::now() })
}

pub async fn publish(store: &Store, binary: &Path, key: &Path) -> Result<Release> {
    let (key, store_id, sha256) = (read_key(key)?, &store.joined()?.store_id, sha256_of(binary)?);
    let asked = tokio::process::Command::new(std::path::absolute(binary)?).arg("--version").output().await;
    let answer = String::from_utf8_lossy(&asked.with_context(|| format!("cannot run {}", binary.display()))?.stdout)
        .into_owned();
    let version = one_line(answer.trim().strip_prefix("stowdeck ").unwrap_or_default());
    ensure!(!version.is_empty(), "{} is not stowdeck: it does not say so to --version", binary.display());
    let mut release = Release {
        published_at: Moment::now(),
        version,
        platform: Release::own_platform(),
        sha256,
        signature: String::new(),
    };
    release.signature = hex::encode(key.sign(release.statement(store_id).as_bytes()));
    store.publish(&release, &mut File::open(binary)?).await.map(|()| release)
}

/// How far each host that runs jobs is with a release.
pub async fn progress(store: &Store, rollout: &Rollout) -> Result<BTreeMap<String, &'static str>> {
    let state = |host: &Host| match host.vitals.upgrades_after.map(|after| after.cmp(&rollout.release.published_at)) {
        Some(Ordering::Equal) => "installed",
        _ if rollout.upgrading.as_ref() == Some(&host.name) => "upgrading",
        Some(Ordering::Less) => "waiting",
        Some(Ordering::Greater) => "trusts only later releases",
        None => "takes no upgrades",
    };
    Ok(store.hosts().await?.iter().filter(|host| host.slots > 0).map(|host| (host.name.clone(), state(host))).collect())
}
