//! The replicas that the runs of this home, or of its store's other hosts, have met. One that is stopped no longer shows
//! on its primary.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use crate::db::Server;
use crate::model::{Moment, fingerprint};
use crate::store::{Home, Store, replace_file};
use crate::work::{Found, Memory, Remembered};

/// How long runs that need not wait for a replica go on asking for it.
const MISSED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

const FOLDER: &str = "replicas";
const TIMELINES_BACK: usize = 100;

fn path(home: &Home, primary: &str) -> PathBuf {
    home.root.join(FOLDER).join(format!("{}.json", fingerprint(primary)))
}

fn read(path: PathBuf) -> Option<Memory> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn all(home: &Home) -> impl Iterator<Item = Memory> {
    fs::read_dir(home.root.join(FOLDER)).into_iter().flatten().flatten().filter_map(|file| read(file.path()))
}

fn write(home: &Home, memory: &Memory) -> Result<()> {
    home.folder(FOLDER)?;
    Ok(replace_file(&path(home, &memory.primary), &serde_json::to_vec(memory)?)?)
}

/// A store that is away, or that this login may only read, gets it before a later move.
async fn write_and_share(store: &Store, memory: &Memory) -> Result<()> {
    write(&store.home, &Memory { is_shared: false, ..memory.clone() })?;
    let shared = Memory { is_shared: true, ..memory.clone() };
    if store.is_shared()
        && !store.is_read_only
        && store.impatient().save_replica_memory(&memory.primary, &serde_json::to_string(&shared)?).await.is_ok()
    {
        write(&store.home, &shared)?;
    }
    Ok(())
}

/// Gives the home what a shared store's other hosts remember, and them what only this home does.
pub async fn share_memories(store: &Store) -> Result<()> {
    if !store.is_shared() {
        return Ok(());
    }
    let mut unshared =
        BTreeMap::from_iter(all(&store.home).filter(|own| !own.is_shared).map(|own| (own.primary.clone(), own)));
    for (primary, body) in store.replica_memories().await? {
        let mut theirs: Memory = serde_json::from_str(&body)?;
        if let Some(own) = unshared.get_mut(&primary) {
            let is_same = |old: &Remembered, new: &Remembered| (&old.name, old.port) == (&new.name, new.port);
            pair_off(&mut Vec::from_iter(&own.replicas), &mut theirs.replicas, is_same);
            own.replicas.extend(theirs.replicas);
        } else if fs::read(path(&store.home, &primary)).ok() != Some(body.into_bytes()) {
            write(&store.home, &theirs)?;
        }
    }
    for memory in unshared.values() {
        write_and_share(store, memory).await?;
    }
    Ok(())
}

/// Its own name first. PostgreSQL's databases share their standbys, and each promotion starts a later timeline.
fn names(server: &Server) -> Vec<String> {
    let timeline = server.identity.rsplit(':').next().and_then(|own| u64::from_str_radix(own, 16).ok());
    match server.system.as_ref().zip(timeline) {
        Some((system, own)) => (0..=own).rev().take(TIMELINES_BACK).map(|one| format!("{system}:{one}")).collect(),
        None => vec![server.identity.clone()],
    }
}

pub fn name_of(server: &Server) -> String {
    names(server).swap_remove(0)
}

/// The server's own memory, or else that of the primary which it took over from.
pub fn recall(home: &Home, server: &Server) -> Memory {
    let had_it = |memory: &Memory| memory.replicas.iter().any(|one| one.identity.as_ref() == Some(&server.identity));
    let own = names(server).into_iter().find_map(|name| read(path(home, &name)));
    own.or_else(|| all(home).find(had_it)).unwrap_or_default()
}

/// Takes each of `present` out of `replicas` that `is_same` as one of those, and that one too.
pub fn pair_off(
    present: &mut Vec<&Remembered>,
    replicas: &mut Vec<Remembered>,
    is_same: impl Fn(&Remembered, &Remembered) -> bool,
) {
    present.retain(|new| replicas.iter().position(|old| is_same(old, new)).map(|own| replicas.remove(own)).is_none());
}

/// What stays in memory of one that was looked for in vain.
pub fn missed(replica: &Remembered) -> Option<Remembered> {
    let since = replica.missed_since.unwrap_or_else(Moment::now);
    (since + MISSED_FOR > Moment::now()).then(|| Remembered { missed_since: Some(since), ..replica.clone() })
}

impl Found {
    /// For a move that is refused, since the next one may come while the replica is down.
    pub fn remember_in(&self, home: &Home) -> Result<()> {
        self.memory.as_ref().map_or(Ok(()), |memory| write(home, memory))
    }

    pub async fn remember(&self, store: &Store) -> Result<()> {
        match &self.memory {
            Some(memory) if !memory.replicas.is_empty() || store.home.root.join(FOLDER).exists() => {
                write_and_share(store, memory).await
            }
            _ => Ok(()),
        }
    }
}
