//! A daemon installs the release that the store's owner has signed, when its host's turn comes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use super::launch::PROGRAM;
use crate::alert;
use crate::model::{Moment, Release, Status};
use crate::store::{Store, if_present, is_busy, lease, until_free};

pub const TRUST: &str = "upgrades.json";
/// For the download, the first try and the trial.
const LEASES_TO_INSTALL: i64 = 6;

/// A host's consent to upgrades.
#[derive(Serialize, Deserialize)]
pub struct Trust {
    /// Ed25519, in hexadecimal.
    pub key: String,
    /// It takes only what was published later, so no old release can be played again.
    pub since: Moment,
}

pub struct Staged {
    release: Release,
    file: TempPath,
}

pub fn sha256_of(path: &Path) -> Result<String> {
    let content = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(hex::encode(digest(&SHA256, &content)))
}

fn command(store: &Store, program: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command.arg("--home").arg(&store.home.root).args(arguments).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

fn verify(store: &Store, release: &Release, trust: &Trust) -> Result<()> {
    let (key, signature) = (hex::decode(&trust.key)?, hex::decode(&release.signature).unwrap_or_default());
    let verdict = UnparsedPublicKey::new(&ED25519, key)
        .verify(release.statement(&store.joined()?.store_id).as_bytes(), &signature);
    verdict.ok().context("it is not signed by the key that this host trusts")
}

async fn stage(store: &Store, release: &Release) -> Result<Staged> {
    let folder = PROGRAM.parent().unwrap_or(Path::new("/"));
    let mut file =
        tempfile::NamedTempFile::new_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
    store.download(release, file.as_file_mut()).await?;
    file.as_file().sync_all()?;
    let file = file.into_temp_path();
    ensure!(sha256_of(&file)? == release.sha256, "it is damaged: its SHA-256 is not the signed one");
    fs::set_permissions(&file, fs::metadata(&*PROGRAM)?.permissions())?;
    let tried = timeout(lease().0, command(store, &file, &["hosts"]).status()).await.context("it hangs")?;
    ensure!(tried.context("it cannot be started")?.success(), "it cannot read the store");
    Ok(Staged { release: release.clone(), file })
}

async fn stop_rollout(store: &Store, release: &Release, error: &anyhow::Error) -> Result<()> {
    let cause = format!("on {}, {error:#}", store.joined()?.name);
    until_free(|| store.end_upgrade_turn(release, Some(cause.clone()))).await?;
    let subject = format!("the rollout of {} has stopped", release.version);
    alert::about_host(store, subject, format!("{cause}. That host keeps its old binary")).await
}

/// A host gets no new runs during its turn, and goes on once its own have ended.
async fn stage_when_drained(store: &Store, release: &Release, trust: &Trust) -> Result<Option<Staged>> {
    verify(store, release, trust)?;
    if !store.take_upgrade_turn(release, 1).await? {
        return Ok(None);
    }
    let slots = store.slots().await?;
    let is_busy = slots.iter().any(|slot| slot.host.as_deref() == store.host() && slot.status != Status::Lost);
    if is_busy || !store.take_upgrade_turn(release, LEASES_TO_INSTALL).await? {
        return Ok(None);
    }
    stage(store, release).await.map(Some)
}

async fn look(store: &Store) -> Result<Option<Staged>> {
    let Some(trust) = store.home.note::<Trust>(TRUST)? else { return Ok(None) };
    let release = store.rollout().await?.filter(|rollout| rollout.stopped.is_none()).map(|rollout| rollout.release);
    let is_due = |release: &Release| release.published_at > trust.since && release.platform == Release::own_platform();
    let Some(release) = release.filter(is_due) else { return Ok(None) };
    match stage_when_drained(store, &release, &trust).await {
        Err(error) if !is_busy(&error) => stop_rollout(store, &release, &error).await.map(|()| None),
        staged => staged,
    }
}

/// Ends once a release lies verified beside the binary.
pub async fn await_release(store: &Store) -> Staged {
    loop {
        sleep(lease().1).await;
        match look(store).await {
            Ok(Some(staged)) => return staged,
            Err(error) if !is_busy(&error) => tracing::error!("looking for a release: {error:#}"),
            _ => {}
        }
    }
}

/// The new binary serves as this host's agent, under this process's lock, until it has sent two heartbeats.
async fn trial(store: &Store) -> Result<()> {
    let (length, between_heartbeats) = lease();
    let (before, _) = until_free(|| store.heartbeats()).await?;
    let (mut daemon, since) = (command(store, &PROGRAM, &["daemon", "--trial"]).spawn()?, Instant::now());
    while !store.heartbeats().await.is_ok_and(|(count, _)| count > before + 1) {
        if let Some(status) = daemon.try_wait()? {
            bail!("its daemon ended ({status})");
        }
        ensure!(since.elapsed() < length * 2, "its daemon sent no heartbeat");
        sleep(between_heartbeats / 5).await;
    }
    if let Some(pid) = daemon.id().and_then(|id| Pid::from_raw(id as i32)) {
        kill_process(pid, Signal::TERM)?;
        let _ = timeout(between_heartbeats, daemon.wait()).await;
    }
    Ok(())
}

async fn swap(store: &Store, file: TempPath) -> Result<()> {
    let previous = PROGRAM.with_extension("previous");
    if_present(fs::remove_file(&previous))?;
    fs::hard_link(&*PROGRAM, &previous)
        .with_context(|| format!("cannot keep the old binary as {}", previous.display()))?;
    file.persist(&*PROGRAM)?;
    let tried = trial(store).await;
    if tried.is_err() {
        fs::rename(&previous, &*PROGRAM)?;
    }
    tried
}

/// The caller holds the scheduler lock, and does not serve. The new binary takes this process's place, so that a service
/// manager sees no change. It returns only with the old binary back.
pub async fn install(store: &Store, Staged { release, file }: Staged) -> Result<()> {
    if let Err(error) = swap(store, file).await {
        return stop_rollout(store, &release, &error).await;
    }
    let trust = store.home.note::<Trust>(TRUST)?.map(|trust| Trust { since: release.published_at, ..trust });
    trust.map_or(Ok(()), |trust| store.home.save_note(TRUST, &trust))?;
    until_free(|| store.audit("upgrade", store.host().unwrap_or_default(), &release.version)).await?;
    until_free(|| store.end_upgrade_turn(&release, None)).await?;
    let mut arguments = std::env::args_os();
    Err(std::process::Command::new(&*PROGRAM).arg0(arguments.next().unwrap_or_default()).args(arguments).exec().into())
}
