//! The hosts of a shared store, the tables that are pinned to them, and the binary that they are to run.

use serde::{Deserialize, Serialize};

use super::Moment;

pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("STOWDECK_COMMIT"), ")");

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HostState {
    Up,
    Draining,
    Upgrading,
    /// Its agent has missed its heartbeats.
    Silent,
    /// It runs no agent.
    #[default]
    Stopped,
    /// It has no slots, and only gives orders.
    Console,
}

/// What an agent says of its machine. The shares go from 0 to 1, and that of the CPU beyond.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Vitals {
    pub version: Option<String>,
    /// The load average for each core.
    pub cpu: Option<f64>,
    pub memory: Option<f64>,
    /// Of the disk that has the home.
    pub disk: Option<f64>,
    /// It installs what was published after this, if it takes upgrades.
    pub upgrades_after: Option<Moment>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Host {
    pub name: String,
    pub state: HostState,
    pub leader: bool,
    pub draining: bool,
    pub tags: Vec<String>,
    pub slots: u32,
    pub pid: Option<u32>,
    pub last_heartbeat: Option<Moment>,
    #[serde(flatten)]
    pub vitals: Vitals,
}

impl Host {
    /// Whether a job's `run_on` allows it.
    pub fn is_among(&self, run_on: &[String]) -> bool {
        run_on.is_empty() || run_on.iter().any(|word| *word == self.name || self.tags.contains(word))
    }

    pub fn is_heard(&self) -> bool {
        !matches!(self.state, HostState::Silent | HostState::Stopped | HostState::Console)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Pin {
    /// With its server.
    pub table: String,
    pub host: String,
    pub run: i64,
    pub job: Option<String>,
    pub shard: Option<String>,
    pub since: Moment,
    pub given_up: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Release {
    pub published_at: Moment,
    pub version: String,
    pub platform: String,
    pub sha256: String,
    /// Ed25519, in hexadecimal.
    pub signature: String,
}

impl Release {
    pub fn own_platform() -> String {
        format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS)
    }

    /// What is signed. With the store and the time in it, a release cannot be replayed elsewhere or later.
    pub fn statement(&self, store_id: &str) -> String {
        let Self { published_at, version, platform, sha256, .. } = self;
        format!("stowdeck release\n{store_id}\n{published_at}\n{platform}\n{sha256}\n{version}")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Rollout {
    #[serde(flatten)]
    pub release: Release,
    /// The host whose turn it is.
    pub upgrading: Option<String>,
    /// Why no more hosts take it.
    pub stopped: Option<String>,
}
