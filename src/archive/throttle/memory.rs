//! The replicas that this home's runs have met. One that is stopped no longer shows on its primary.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use crate::model::{Moment, fingerprint};
use crate::store::{Home, make_folder, replace_file};
use crate::work::{Found, Remembered};

/// How long runs that need not wait for a replica go on asking for it.
const MISSED_FOR: Duration = Duration::from_secs(7 * 24 * 3600);

fn path(home: &Home, primary: &str) -> PathBuf {
    home.root.join(format!("replicas/{}.json", fingerprint(primary)))
}

/// `primary` is a server's identity, so a promoted replica does not miss itself.
pub fn recall(home: &Home, primary: &str) -> Vec<Remembered> {
    fs::read(path(home, primary)).ok().and_then(|content| serde_json::from_slice(&content).ok()).unwrap_or_default()
}

/// What stays in memory of one that was looked for in vain.
pub fn missed(replica: &Remembered) -> Option<Remembered> {
    let since = replica.missed_since.unwrap_or_else(Moment::now);
    (since + MISSED_FOR > Moment::now()).then(|| Remembered { missed_since: Some(since), ..replica.clone() })
}

impl Found {
    pub fn remember(&self, home: &Home) -> std::io::Result<()> {
        let Some((primary, replicas)) = &self.memory else { return Ok(()) };
        let path = path(home, primary);
        if replicas.is_empty() && !path.exists() {
            return Ok(());
        }
        path.parent().map_or(Ok(()), make_folder)?;
        replace_file(&path, &serde_json::to_vec(replicas)?)
    }
}
