//! The replicas that this home's runs have met. One that is stopped no longer shows on its primary.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::db::Server;
use crate::model::{Moment, fingerprint};
use crate::store::{Home, make_folder, replace_file};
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
    let files = || fs::read_dir(home.root.join(FOLDER)).into_iter().flatten().flatten();
    own.or_else(|| files().filter_map(|file| read(file.path())).find(had_it)).unwrap_or_default()
}

/// What stays in memory of one that was looked for in vain.
pub fn missed(replica: &Remembered) -> Option<Remembered> {
    let since = replica.missed_since.unwrap_or_else(Moment::now);
    (since + MISSED_FOR > Moment::now()).then(|| Remembered { missed_since: Some(since), ..replica.clone() })
}

impl Found {
    pub fn remember(&self, home: &Home) -> std::io::Result<()> {
        let Some(memory) = &self.memory else { return Ok(()) };
        let folder = home.root.join(FOLDER);
        if memory.replicas.is_empty() && !folder.exists() {
            return Ok(());
        }
        make_folder(&folder)?;
        replace_file(&path(home, &memory.primary), &serde_json::to_vec(memory)?)
    }
}
