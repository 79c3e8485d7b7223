//! What ties a home to a shared store.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::Home;
use super::sql::{Target, sql};
use crate::model::Moment;
use crate::model::moment::since_boot;

pub(super) const FORMAT: u32 = 1;

/// How long a host, a leader or a run may go unheard, and how often each makes itself heard.
pub fn lease() -> (Duration, Duration) {
    let shortened = std::env::var("STOWDECK_SHORT_LEASES").ok().filter(|_| cfg!(debug_assertions));
    let length = Duration::from_secs(shortened.and_then(|seconds| seconds.parse().ok()).unwrap_or(30));
    (length, length / 6)
}

pub(super) fn lease_ms() -> i64 {
    lease().0.as_millis() as i64
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// Its password is among the home's secrets.
    pub url: String,
    pub store_id: String,
    pub name: String,
    pub home_id: String,
    /// The home's own jobs may be in both stores, so neither may be used.
    pub is_interrupted: bool,
}

/// What the login is granted.
#[derive(Debug, Clone, Copy)]
pub struct Rights {
    pub operates: bool,
    pub administers: bool,
    pub is_agent: bool,
}

#[derive(Debug)]
pub struct Member {
    pub name: String,
    pub url: String,
    pub store_id: String,
    pub rights: Rights,
    /// `None` for a viewer, and for a host that has been removed.
    pub slots: Option<u32>,
}

/// From here on this process tells the time by the store's clock.
pub(super) async fn follow_clock(on: &dyn Target) -> Result<()> {
    let asked = since_boot();
    let now: Moment = sql("SELECT now_ms()").value(on).await?.unwrap_or_default();
    Moment::follow(now, asked);
    Ok(())
}

impl Member {
    pub(super) async fn admitted(on: &dyn Target, membership: &Membership) -> Result<Self> {
        let Membership { url, name, store_id, home_id, .. } = membership.clone();
        let facts = sql(
            "SELECT (SELECT value FROM meta WHERE key = 'id') AS id, (SELECT value FROM meta WHERE key = 'format') AS format,
                is_operator(), is_admin(), is_agent(), (SELECT slots FROM hosts WHERE home_id = ?) AS slots",
        );
        let facts = facts.bind(home_id).row(on).await.with_context(|| format!("cannot open the store {url}"))?;
        let facts = facts.context("the store gave no answer")?;
        if facts.text("id") != store_id {
            bail!("{url} is not the store that this home joined; point it at that one with `stowdeck join`");
        }
        if facts.text("format").parse().is_ok_and(|format: u32| format > FORMAT) {
            bail!("a newer stowdeck has changed the store {url}; upgrade stowdeck");
        }
        follow_clock(on).await?;
        let [operates, administers, is_agent] = ["is_operator", "is_admin", "is_agent"].map(|name| facts.is(name));
        Ok(Self { name, url, store_id, rights: Rights { operates, administers, is_agent }, slots: facts.get("slots")? })
    }
}

impl Home {
    pub fn membership(&self) -> Result<Option<Membership>> {
        self.note(super::home::MEMBERSHIP)
    }

    pub fn save_membership(&self, membership: &Membership) -> Result<()> {
        self.save_note(super::home::MEMBERSHIP, membership)
    }
}
