//! The replicas that this home's runs have met. One that is stopped no longer shows on its primary.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::db::Server;
use crate::model::{Moment, fingerprint};
use crate::store::{Home, make_folder, replace_file};
use crate::work::{Found, Remembered};

/// How long runs that need not wait for a replica go on asking for it.
const MISSED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

const FOLDER: &str = "replicas";

/// What the home knows of one primary.
pub struct Memory {
    pub primary: String,
    pub replicas: Vec<Remembered>,
    /// They are those of the server that this one took over from, so it is among them.
    pub is_inherited: bool,
}

fn path(home: &Home, primary: &str) -> PathBuf {
    home.root.join(FOLDER).join(format!("{}.json", fingerprint(primary)))
}

fn read(path: PathBuf) -> Option<Vec<Remembered>> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// PostgreSQL's databases share their standbys, and each promotion starts the next timeline.
pub fn name_after(server: &Server, promotions: u64) -> String {
    let timeline = server.identity.rsplit(':').next().and_then(|own| u64::from_str_radix(own, 16).ok());
    match server.system.as_ref().zip(timeline) {
        Some((system, timeline)) => format!("{system}:{}", timeline + promotions),
        None => server.identity.clone(),
    }
}

pub fn recall(home: &Home, server: &Server) -> Memory {
    let primary = name_after(server, 0);
    if let Some(replicas) = read(path(home, &primary)) {
        return Memory { primary, replicas, is_inherited: false };
    }
    let files = fs::read_dir(home.root.join(FOLDER)).into_iter().flatten().flatten();
    let siblings = files.filter_map(|file| read(file.path())).find(|all| all.iter().any(|one| one.promoted == primary));
    // Slots stay behind.
    let replicas = siblings.into_iter().flatten().map(|one| Remembered { slot: None, ..one }).collect();
    Memory { primary, replicas, is_inherited: true }
}

/// What stays in memory of one that was looked for in vain.
pub fn missed(replica: &Remembered) -> Option<Remembered> {
    let since = replica.missed_since.unwrap_or_else(Moment::now);
    (since + MISSED_FOR > Moment::now()).then(|| Remembered { missed_since: Some(since), ..replica.clone() })
}

impl Found {
    pub fn remember(&self, home: &Home) -> std::io::Result<()> {
        let Some((primary, replicas)) = &self.memory else { return Ok(()) };
        let folder = home.root.join(FOLDER);
        if replicas.is_empty() && !folder.exists() {
            return Ok(());
        }
        make_folder(&folder)?;
        replace_file(&path(home, primary), &serde_json::to_vec(replicas)?)
    }
}
