//! Turns a step on a group into one step for each shard.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;

use super::{connections, requests};
use crate::archive::Request;
use crate::db::PackedKeys;
use crate::model::{
    Address, Connection, Group, Invalid, PartitionsStep, RestoreStep, Shard, Step, TABLE, invalid, suggestion,
};
use crate::store::Store;

/// One shard's part in a step.
#[derive(Debug, Clone)]
pub struct Share {
    pub shard: Shard,
    /// Its primary, as the queue counts servers.
    pub server: String,
    /// Its primary, its replica and its archive, likewise.
    pub servers: Vec<String>,
    pub step: Step,
    inherited: Arc<requests::Inherited>,
}

impl Share {
    pub async fn request(&self, store: &Store) -> Result<Request> {
        requests::request_on(store, &self.step, Some(&self.shard), &self.inherited).await
    }
}

pub async fn group(store: &Store, name: &str) -> Result<Group> {
    let groups = store.groups().await?;
    match groups.iter().find(|group| group.name == name) {
        Some(group) => Ok(group.clone()),
        None => {
            let hint = suggestion(name, groups.iter().map(|group| group.name.as_str()));
            let remedy = if hint.is_empty() { "; see `stowdeck group list`" } else { &hint };
            invalid!("there is no group {name:?}{remedy}")
        }
    }
}

/// A server, a database and the pattern of a table.
pub type Site = (String, String, String);

/// On PostgreSQL a table's "database" is a schema, of which each of a server's databases has its own.
fn catalog(address: &Address) -> String {
    match address {
        Address::Postgres(server) => {
            format!("{}/{}", connections::server(address), server.database.as_ref().unwrap_or(&server.user))
        }
        _ => connections::server(address),
    }
}

/// Where each connection leads, by its name.
pub struct Directory(HashMap<String, Address>);

impl Directory {
    pub fn of<'a>(connections: impl IntoIterator<Item = &'a Connection>) -> Self {
        let entry = |one: &Connection| Some((one.name.clone(), Address::parse(&one.url).ok()?));
        Self(connections.into_iter().filter_map(entry).collect())
    }

    fn address(&self, shard: &Shard, name: &str) -> Result<&Address, Invalid> {
        self.0.get(name).ok_or_else(|| {
            let hint = suggestion(name, self.0.keys().map(String::as_str));
            Invalid::new(format!("the shard {} needs the connection {name:?}, and there is none{hint}", shard.name))
        })
    }

    pub fn source(&self, shard: &Shard) -> Result<Site, Invalid> {
        let address = self.address(shard, &shard.source)?;
        let Some(database) = shard.database.as_deref().or(address.database()) else {
            invalid!("database is missing: the connection {} names none for the shard {}", shard.source, shard.name);
        };
        Ok((catalog(address), database.to_owned(), shard.table.clone()))
    }

    pub fn dest(&self, shard: &Shard) -> Result<Option<Site>, Invalid> {
        let Some(dest) = &shard.dest else { return Ok(None) };
        let address = self.address(shard, dest)?;
        let (_, own, _) = self.source(shard)?;
        let database = shard.dest_database.as_deref().or(address.named_database()).map_or(own, str::to_owned);
        Ok(Some((catalog(address), database, shard.dest_table.clone())))
    }

    /// Two shards in one plain archive table would take each other's rows for their own copies.
    pub fn check(&self, shards: &[Shard]) -> Result<(), Invalid> {
        let shown = |(server, database, table): &Site| format!("{database}.{table} on {server}");
        let (mut sources, mut dests) = (HashMap::new(), HashMap::<Site, &Shard>::new());
        for shard in shards {
            shard.connections().try_for_each(|name| self.address(shard, name).map(drop))?;
            let source = self.source(shard)?;
            if let Some(other) = sources.insert(source.clone(), &shard.name) {
                invalid!(
                    "the shards {other} and {} are both {}; tell them apart by source, database or table, as in {TABLE}_{{shard}}",
                    shard.name,
                    shown(&source)
                );
            }
            let Some(dest) = self.dest(shard)? else { continue };
            if let Some(other) = dests.insert(dest.clone(), shard).filter(|other| !(other.merge && shard.merge)) {
                invalid!(
                    "the shards {} and {} both archive to {}; set merge, or give each its own dest_database or dest_table",
                    other.name,
                    shard.name,
                    shown(&dest)
                );
            }
        }
        match dests.iter().find_map(|(site, shard)| Some((shard, sources.get(site)?))) {
            Some((shard, other)) => invalid!("the shard {} would archive into the shard {other} itself", shard.name),
            None => Ok(()),
        }
    }
}

/// Leaves the shards from which a run moved rows, all of which the group must still have.
async fn keep_those_that_moved(
    store: &Store,
    restore: &RestoreStep,
    all: &[Shard],
    shards: &mut Vec<Shard>,
) -> Result<()> {
    let Some((run, step)) = restore.run.zip(restore.step) else { return Ok(()) };
    for result in store.shard_results(run).await?.iter().filter(|result| result.step == step && result.rows_moved > 0) {
        if restore.fleet.shards.is_empty() && !all.iter().any(|shard| shard.name == result.shard) {
            invalid!(
                "run {run} moved rows of the shard {}, which the group no longer has; choose others with --shards",
                result.shard
            );
        }
    }
    let files = store.home.run(run);
    shards.retain(|shard| {
        files.of_shard(Some(&shard.name)).moved::<PackedKeys>(step).map_or(true, |mut batches| batches.next().is_some())
    });
    Ok(())
}

/// `None` for a step that works on no group.
pub async fn shares(store: &Store, step: &Step) -> Result<Option<Vec<Share>>> {
    let step = requests::with_ends(store, step).await?;
    let Some((fleet, name)) = step.as_move().map(|step| step.fleet).zip(step.group()) else { return Ok(None) };
    let all = group(store, name).await?.shards()?;
    let directory = Directory::of(&store.connections().await?);
    directory.check(&all).map_err(|error| Invalid::new(format!("group {name}: {error}")))?;
    let mut shards = fleet.choose(all.clone())?;
    if let Step::Restore(restore) = &step {
        keep_those_that_moved(store, restore, &all, &mut shards).await?;
    }
    let inherited = Arc::new(requests::Inherited::from(store).await?);
    let share = |shard: Shard| {
        let own = shard.step(&step)?;
        let server = connections::server(directory.address(&shard, &shard.source)?);
        let servers =
            own.connections().iter().filter_map(|name| directory.0.get(name)).map(connections::server).collect();
        Ok(Share { server, servers, step: own, shard, inherited: inherited.clone() })
    };
    shards.into_iter().map(share).collect::<Result<_>>().map(Some)
}

/// The step itself, or its shards' steps. A group that cannot be read has none.
pub async fn steps_by_shard(store: &Store, step: Step) -> Vec<Step> {
    match shares(store, &step).await {
        Ok(None) => vec![step],
        shares => shares.ok().flatten().into_iter().flatten().map(|share| share.step).collect(),
    }
}

/// The step itself, or its shards' steps, each with the shard's name.
pub async fn partition_steps(store: &Store, step: &PartitionsStep) -> Result<Vec<(Option<String>, PartitionsStep)>> {
    let Some(name) = &step.group else { return Ok(vec![(None, step.clone())]) };
    let own = |shard: Shard| {
        let table = shard.table(&step.table);
        (Some(shard.name), PartitionsStep { source: shard.source, table, group: None, ..step.clone() })
    };
    Ok(group(store, name).await?.shards()?.into_iter().map(own).collect())
}
