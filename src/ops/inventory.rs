//! Bringing the home's connections and groups in line with an inventory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;

use super::groups;
use crate::import::read_text;
use crate::model::{
    Connection, Group, Invalid, Inventory, LARGEST_BYTES, PasswordSource, Secret, Shard, as_saved_plainly, bytes,
    counted, some_of,
};
use crate::resolve;
use crate::resolve::{Directory, connection_secret};
use crate::store::{FleetChanges, Store};

const COMMAND_DEADLINE: Duration = Duration::from_secs(120);
const SYNCED_KEY: &str = "inventory";

#[derive(Debug, Clone)]
pub enum Origin {
    File(PathBuf),
    Command(String),
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Change {
    /// `connection` or `group`.
    pub kind: &'static str,
    pub name: String,
    /// `add`, `change`, `remove`, or `keep` for one that has left the inventory and stays.
    pub action: &'static str,
    pub detail: String,
}

impl Change {
    pub fn changes_anything(&self) -> bool {
        self.action != "keep"
    }
}

/// What came from an inventory. Nothing else is ever pruned.
#[derive(Default, Serialize, Deserialize)]
struct Synced {
    connections: BTreeSet<String>,
    groups: BTreeSet<String>,
}

#[derive(Default)]
struct Difference {
    changes: Vec<Change>,
    fleet: FleetChanges,
    passwords: Vec<(Connection, Secret)>,
    synced: Synced,
}

async fn output_of(command: &str) -> Result<String> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    let shell = shell.args(["-c", command]).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child = shell.kill_on_drop(true).spawn()?;
    let mut output = Vec::new();
    child.stdout.take().context("the command has no output")?.take(LARGEST_BYTES + 1).read_to_end(&mut output).await?;
    if output.len() as u64 > LARGEST_BYTES {
        bail!("the command printed more than the limit of {}", bytes(LARGEST_BYTES));
    }
    // What it printed stays out of the error, since it may hold passwords.
    match child.wait().await? {
        status if status.success() => {
            Ok(as_saved_plainly(str::from_utf8(&output).context("the command's output is not UTF-8")?))
        }
        status => bail!("the command failed ({status}); nothing was changed. Run it by hand to see why"),
    }
}

pub async fn read(origin: &Origin) -> Result<Inventory> {
    Ok(match origin {
        Origin::File(path) => Inventory::parse(&path.display().to_string(), &read_text(path, LARGEST_BYTES)?)?,
        Origin::Command(command) => {
            let output = tokio::time::timeout(COMMAND_DEADLINE, output_of(command)).await;
            Inventory::parse("the command's output", &output.context("the command did not end within 2 minutes")??)?
        }
    })
}

fn shard_changes(old: &Group, new: &[Shard]) -> String {
    let old = old.shards().unwrap_or_default();
    let [before, after] =
        [&old[..], new].map(|all| all.iter().map(|shard| (shard.name.as_str(), shard)).collect::<BTreeMap<_, _>>());
    let differs = |name: &&&str| before.get(**name).is_some_and(|old| *old != after[**name]);
    let lists: [(&str, Vec<&str>); 3] = [
        ("adds", after.keys().filter(|name| !before.contains_key(*name)).copied().collect()),
        ("removes", before.keys().filter(|name| !after.contains_key(*name)).copied().collect()),
        ("changes", after.keys().filter(differs).copied().collect()),
    ];
    let parts = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let parts =
        parts.map(|(verb, names)| format!("{verb} {}: {}", counted(names.len() as u64, "shard"), some_of(names)));
    parts.reduce(|a, b| format!("{a}; {b}")).unwrap_or_else(|| "the same shards, written otherwise".to_owned())
}

impl Difference {
    fn note(&mut self, kind: &'static str, name: &str, action: &'static str, detail: String) {
        self.changes.push(Change { kind, name: name.to_owned(), action, detail });
    }

    fn add_connection(
        &mut self,
        store: &Store,
        old: Option<&Connection>,
        mut new: Connection,
        password: Option<&Secret>,
    ) -> Result<()> {
        // An inventory that is silent on the password, as an export is, leaves a saved one alone.
        if new.password_from == PasswordSource::Client
            && old.is_some_and(|old| old.password_from == PasswordSource::Saved)
        {
            new.password_from = PasswordSource::Saved;
        }
        let saved = resolve::saved_password(store, &new)?;
        let password = password.filter(|password| saved.as_ref() != Some(password));
        self.passwords.extend(password.map(|password| (new.clone(), password.clone())));
        let (action, detail) = match old {
            None => ("add", format!("{}, password: {}", new.url, new.password_from.describe())),
            Some(old) if old.url != new.url => ("change", format!("{} to {}", old.url, new.url)),
            Some(old) if *old != new => ("change", format!("password: {}", new.password_from.describe())),
            Some(_) if password.is_some() => ("change", "a new password".to_owned()),
            Some(_) => return Ok(()),
        };
        self.note("connection", &new.name, action, detail);
        self.fleet.connections.push(new);
        Ok(())
    }

    /// Says whether one that has left the inventory is removed.
    fn leaves(&mut self, kind: &'static str, name: &str, users: &[String], prune: bool) -> bool {
        let (action, why) = match users {
            [] if prune => ("remove", String::new()),
            [] => ("keep", "; prune removes it".to_owned()),
            users => ("keep", format!(", but used by {}", some_of(users.iter().map(String::as_str)))),
        };
        self.note(kind, name, action, format!("no longer in the inventory{why}"));
        action == "remove"
    }

    async fn between(store: &Store, inventory: &Inventory, prune: bool) -> Result<Self> {
        let mut this = Self::default();
        let before: Synced =
            store.recall(SYNCED_KEY).await?.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        let mut connections: BTreeMap<_, _> =
            store.connections().await?.into_iter().map(|one| (one.name.clone(), one)).collect();
        let old_groups: BTreeMap<_, _> = store.groups().await?.into_iter().map(|one| (one.name.clone(), one)).collect();
        let jobs = store.jobs().await?;
        let mut groups = old_groups.clone();
        for (new, password) in &inventory.connections {
            let old = connections.insert(new.name.clone(), new.clone());
            this.add_connection(store, old.as_ref(), new.clone(), password.as_ref())?;
            this.synced.connections.insert(new.name.clone());
        }
        groups.extend(inventory.groups.iter().map(|group| (group.name.clone(), group.clone())));
        this.synced.groups.extend(inventory.groups.iter().map(|group| group.name.clone()));
        for name in before.groups.difference(&this.synced.groups.clone()).filter(|name| old_groups.contains_key(*name))
        {
            if this.leaves("group", name, &groups::users(&jobs, name), prune) {
                groups.remove(name);
                this.fleet.removed_groups.push(name.clone());
            } else {
                this.synced.groups.insert(name.clone());
            }
        }
        // A changed connection can spoil a group that the inventory does not mention.
        let directory = Directory::of(connections.values());
        for (name, group) in &groups {
            let old = old_groups.get(name);
            let shards = groups::check(group, old, &directory)
                .map_err(|error| Invalid::new(format!("group {name}: {error}")))?;
            match old {
                Some(old) if old == group => continue,
                Some(old) => this.note("group", name, "change", shard_changes(old, &shards)),
                None => this.note("group", name, "add", counted(shards.len() as u64, "shard")),
            }
            this.fleet.groups.push(group.clone());
        }
        let users = super::connections::users(&jobs, groups.values());
        let gone = &before.connections - &this.synced.connections;
        for name in gone.iter().filter(|name| connections.contains_key(*name)) {
            if this.leaves("connection", name, users.get(name).map_or(&[], Vec::as_slice), prune) {
                this.fleet.removed_connections.push(name.clone());
            } else {
                this.synced.connections.insert(name.clone());
            }
        }
        Ok(this)
    }
}

/// What [`apply`] would do. With `prune`, what an earlier inventory brought and this one lacks is removed, unless it is in use.
pub async fn preview(store: &Store, inventory: &Inventory, prune: bool) -> Result<Vec<Change>> {
    Ok(Difference::between(store, inventory, prune).await?.changes)
}

pub async fn apply(store: &Store, inventory: &Inventory, prune: bool) -> Result<Vec<Change>> {
    let Difference { changes, fleet, passwords, synced } = Difference::between(store, inventory, prune).await?;
    passwords.iter().try_for_each(|(connection, password)| resolve::save_password(store, connection, password))?;
    store.change_fleet(&fleet).await?;
    store.remember(SYNCED_KEY, &serde_json::to_string(&synced)?).await?;
    let unsaved =
        fleet.connections.iter().filter(|one| one.password_from != PasswordSource::Saved).map(|one| &one.name);
    unsaved
        .chain(&fleet.removed_connections)
        .try_for_each(|name| store.home.forget_secret(&connection_secret(name)))?;
    for change in changes.iter().filter(|change| change.changes_anything()) {
        let action = format!("{} {}", change.action, change.kind);
        store.audit(&action, &change.name, &format!("inventory: {}", change.detail)).await?;
    }
    Ok(changes)
}

/// Every connection and group, as an inventory that syncs back to the same.
pub async fn export(store: &Store) -> Result<String> {
    Ok(Inventory::render(store.connections().await?, store.groups().await?)?)
}
