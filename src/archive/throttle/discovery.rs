//! Finds a server's replicas, which nobody may have named, and accounts for each that it or the home knows of.

use std::collections::BTreeSet;

use anyhow::Result;

use super::memory::{name_of, recall};
use super::pace::CAUTIOUS_ROWS_PER_SECOND;
use super::search::Search;
use super::{registered, reported};
use crate::db::{Db, Role};
use crate::model::{Address, count, counted};
use crate::store::Home;
use crate::work::{Found, Memory, Obstacle, Roster};

impl Found {
    pub fn names(&self) -> Vec<String> {
        let reached = self.reached.iter().map(|replica| replica.address.endpoint());
        let unmeasured =
            (!self.unmeasured.is_empty()).then(|| format!("{} that cannot be measured", self.unmeasured.len()));
        reached.chain(self.reported.iter().map(|follower| follower.name.clone())).chain(unmeasured).collect()
    }

    pub fn caution(&self, primary: &Db) -> Option<String> {
        (!self.unmeasured.is_empty()).then(|| {
            format!(
                "{} has {} that this account cannot measure, so the run keeps to {} rows a second. \
                 Run {}, or name each with --watch-replica or `conn add --replica`. To not wait for it, pass {}",
                primary.server().name,
                counted(self.unmeasured.len() as u64, "replica"),
                count(CAUTIOUS_ROWS_PER_SECOND),
                primary.engine.grant_for_followers(),
                flags_to_ignore(&self.unmeasured)
            )
        })
    }
}

pub fn flags_to_ignore<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let flags = BTreeSet::from_iter(names).into_iter();
    Vec::from_iter(flags.map(|name| format!("--ignore-replica {}", shell_words::quote(name)))).join(" ")
}

pub async fn find_replicas(home: &Home, primary: &mut Db, search: &Search<'_>) -> Result<Found> {
    let mut followers = primary.engine.followers().await?;
    let roster = Roster::of(None, &followers);
    followers.iter_mut().filter(|one| one.name.is_empty()).for_each(|one| one.name = search.name_of_unnamed());
    let memory = recall(home, primary.server());
    let knows_of_none = followers.is_empty() && memory.replicas.is_empty() && search.named.is_empty();
    let (mut found, replicas) = match search.address {
        Address::MySql(_) => registered::find(primary, search, followers, memory).await,
        _ => reported::find(primary, search, followers, memory).await?,
    };
    let unnamed = search.name_of_unnamed();
    if search.is_receiver
        && knows_of_none
        && found.untracked.is_empty()
        && !search.ignores(&unnamed)
        && primary.engine.vacant_slots().await?.is_empty()
        && let Some(setting) = primary.engine.expectation_of_replica().await?
    {
        found.add_untracked(&unnamed, Role::Standby, Obstacle::Expected(setting));
    }
    let (name, node) = (name_of(primary.server()), primary.server().node.clone());
    let memory = Memory { primary: name, node, replicas, is_shared: false };
    found.rosters.push(roster);
    Ok(Found { memory: Some(memory), ..found })
}
