//! Saving, removing and testing groups of shards.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Result, bail};
use serde::Serialize;

use super::connections::{self, Tested};
use crate::model::{Group, Invalid, Shard, counted, invalid_key, some_of};
use crate::resolve::Directory;
use crate::store::{FleetChanges, Store, StoredJob};

pub use crate::resolve::group as get;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct GroupSummary {
    pub name: String,
    pub shards: usize,
    /// The connections of its primaries.
    pub servers: usize,
    /// `own`, `merged` or `none`.
    pub archive: &'static str,
    pub jobs: Vec<String>,
}

pub(super) fn users(jobs: &[StoredJob], group: &str) -> Vec<String> {
    let uses = |stored: &&StoredJob| stored.job.steps.iter().any(|step| step.group() == Some(group));
    jobs.iter().filter(uses).map(|stored| stored.job.name.clone()).collect()
}

pub async fn list(store: &Store) -> Result<Vec<GroupSummary>> {
    let groups = store.groups().await?;
    let mut summaries = Vec::new();
    let jobs = if groups.is_empty() { Vec::new() } else { store.jobs().await? };
    for group in groups {
        let shards = group.shards()?;
        summaries.push(GroupSummary {
            shards: shards.len(),
            servers: shards.iter().map(|shard| &shard.source).collect::<BTreeSet<_>>().len(),
            archive: match shards.iter().find(|shard| shard.dest.is_some()) {
                Some(shard) if shard.merge => "merged",
                Some(_) => "own",
                None => "none",
            },
            jobs: users(&jobs, &group.name),
            name: group.name,
        });
    }
    Ok(summaries)
}

/// Checks a group against the connections, and against what it was. Returns its shards.
pub(super) fn check(group: &Group, old: Option<&Group>, directory: &Directory) -> Result<Vec<Shard>, Invalid> {
    let shards = group.shards()?;
    directory.check(&shards)?;
    let table = |shard: &Shard| (shard.source.clone(), shard.database.clone(), shard.table.clone());
    let old = old.and_then(|old| old.shards().ok()).unwrap_or_default();
    let names: HashMap<_, _> = old.iter().filter(|old| old.merge).map(|old| (table(old), &old.name)).collect();
    for shard in shards.iter().filter(|shard| shard.merge) {
        if let Some(name) = names.get(&table(shard)).filter(|name| ***name != shard.name) {
            invalid_key!(
                "shards",
                "is not valid: the shard {name} would be renamed {}, but its rows in the merged archive carry its name",
                shard.name
            );
        }
    }
    Ok(shards)
}

pub async fn save(store: &Store, group: Group, replace: bool) -> Result<()> {
    let old = store.groups().await?.into_iter().find(|old| old.name == group.name);
    if old.is_some() && !replace {
        bail!(Invalid::taken("name", format!("{:?} is taken", group.name)));
    }
    let shards = check(&group, old.as_ref(), &Directory::of(&store.connections().await?))?;
    let name = group.name.clone();
    store.change_fleet(&FleetChanges { groups: vec![group], ..FleetChanges::default() }).await?;
    store.audit("save group", &name, &counted(shards.len() as u64, "shard")).await
}

pub async fn remove(store: &Store, name: &str) -> Result<()> {
    get(store, name).await?;
    let users = users(&store.jobs().await?, name);
    if !users.is_empty() {
        let users = some_of(users.iter().map(String::as_str));
        bail!("the group {name} is used by the job {users}; change or delete it first");
    }
    store.change_fleet(&FleetChanges { removed_groups: vec![name.to_owned()], ..FleetChanges::default() }).await?;
    store.audit("delete group", name, "").await
}

/// Connects to each of a group's primaries, replicas and archives.
pub async fn test(store: &Store, name: &str) -> Result<Vec<Tested>> {
    connections::test_all(store, &Vec::from_iter(get(store, name).await?.connections())).await
}
