//! Turns an `archive` or `restore` step into a request for the move.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::connections::{address, server};
use crate::archive::Request;
use crate::model::{
    Address, ArchiveStep, Care, Direction, FleetOptions, Job, MinimumAges, Move, MoveOptions, RestoreStep, Shard,
    Status, Step, invalid, is_default,
};
use crate::store::{Contents, Store};

/// The step of an earlier run whose rows a restore brings back, counted from 1.
async fn archiving_step(store: &Store, run: i64, wanted: Option<usize>) -> Result<(usize, ArchiveStep)> {
    let Some((found, job)) = store.run(run).await?.zip(store.definition(run).await?) else {
        invalid!("there is no run {run}")
    };
    // No one may have noticed yet that it was lost.
    if found.status.is_live() && (found.status == Status::Queued || store.may_have_process(run, found.host.as_deref()))
    {
        bail!("run {run} is still going; wait for it or kill it first");
    }
    let mut archives =
        Vec::from_iter((1..).zip(&job.steps).filter_map(|(number, step)| Some((number, step.as_archive()?))));
    archives
        .retain(|(number, step)| step.direction() == Direction::Archive && wanted.is_none_or(|only| only == *number));
    if archives.len() > 1 {
        let steps: Vec<String> = archives.iter().map(|(number, step)| format!("{number} for {}", step.table)).collect();
        invalid!("run {run} archived several tables; choose one with --step: {}", steps.join(", "));
    }
    let (number, step) =
        archives.pop().with_context(|| format!("run {run} moved no rows to an archive, so it has none to restore"))?;
    let moved = found.steps.get(number - 1).and_then(|step| step.rows_moved).unwrap_or(0);
    if !store.run_files(run, Contents::Keys).await?.has_moved(number) && moved > 0 {
        bail!("the keys of run {run} are no longer kept; restore its rows with --where");
    }
    Ok((number, step.clone()))
}

/// A restore by run, with the ends and the children that it takes from that run.
pub async fn completed(store: &Store, step: &RestoreStep) -> Result<RestoreStep> {
    let Some(run) = step.run else { return Ok(step.clone()) };
    let (number, archived) = archiving_step(store, run, step.step).await?;
    let fleet = FleetOptions { group: archived.fleet.group, ..step.fleet.clone() };
    match &fleet.group {
        Some(own)
            if step.source.is_some() || step.dest.is_some() || step.fleet.group.iter().any(|named| named != own) =>
        {
            invalid!("run {run} worked on the group {own}, which stands for its source and its dest")
        }
        None if step.fleet != FleetOptions::default() => invalid!("run {run} worked on no group"),
        _ => {}
    }
    Ok(RestoreStep {
        source: step.source.clone().or(if fleet.group.is_none() { Some(archived.source) } else { None }),
        fleet,
        dest: step.dest.clone().or(archived.dest),
        table: Some(archived.table),
        dest_table: archived.dest_table,
        step: Some(number),
        options: MoveOptions {
            child: archived.options.child,
            merge_as: archived.options.merge_as,
            dest_per: archived.options.dest_per,
            ..step.options.clone()
        },
        ..step.clone()
    })
}

/// The step, completed if it is a restore by run.
pub async fn with_ends(store: &Store, step: &Step) -> Result<Step> {
    match step {
        Step::Restore(restore) => Ok(Step::Restore(Box::new(completed(store, restore).await?))),
        other => Ok(other.clone()),
    }
}

/// The production servers on which a job moves rows. A group's shards count as they start.
pub async fn source_servers(store: &Store, job: &Job) -> Result<Vec<String>> {
    let mut servers = BTreeSet::new();
    for step in job.steps.iter().filter(|step| step.moves_rows()) {
        // A restore of a run that is gone has no ends, and will fail by itself.
        let Ok(step) = with_ends(store, step).await else { continue };
        if step.group().is_none()
            && let Some(source) = step.connections().first()
        {
            servers.extend(store.bare_address(source).await?.as_ref().map(server));
        }
    }
    Ok(Vec::from_iter(servers))
}

async fn addresses(store: &Store, names: &[String]) -> Result<Vec<Address>> {
    let mut addresses = Vec::new();
    for name in names {
        addresses.push(address(store, name).await?);
    }
    Ok(addresses)
}

pub async fn minimum_ages(store: &Store) -> Result<Arc<MinimumAges>> {
    let shards = store.groups().await?.into_iter().flat_map(|group| group.shards().unwrap_or_default());
    let spellings = shards.map(|shard| shard.table).collect();
    Ok(Arc::new(MinimumAges { rules: store.minimum_ages().await?, spellings }))
}

/// What the home sets for every move.
#[derive(Debug)]
pub struct Inherited {
    minimum_ages: Arc<MinimumAges>,
    /// By the server of the connection that has it.
    care: Vec<(String, Care)>,
}

impl Inherited {
    pub async fn from(store: &Store) -> Result<Self> {
        let with_care = store.connections().await?.into_iter().filter(|connection| !is_default(&connection.care));
        let care = with_care.filter_map(|one| Some((server(&Address::parse(&one.url).ok()?), one.care))).collect();
        Ok(Self { minimum_ages: minimum_ages(store).await?, care })
    }

    async fn pass_on(&self, store: &Store, request: &mut Request) -> Result<()> {
        let production = server(&request.production);
        let archive = request.archive.as_ref().map(server);
        let into_tables = request.direction == Direction::Archive && !request.has_files();
        for (own, care) in &self.care {
            let (replicas, ignored) = if *own == production {
                request.options.limits = request.options.limits.over(&care.limits());
                (&mut request.replicas.of_production, &mut request.replicas.ignored_of_production)
            } else if Some(own) == archive.as_ref() && into_tables {
                (&mut request.replicas.dest, &mut request.replicas.ignored_of_dest)
            } else {
                continue;
            };
            replicas.extend(addresses(store, &care.replica).await?);
            ignored.extend(care.ignore_replica.iter().cloned());
        }
        Ok(())
    }
}

pub async fn request(store: &Store, step: &Step) -> Result<Request> {
    request_on(store, &with_ends(store, step).await?, None, &Inherited::from(store).await?).await
}

/// For a step that has its ends, and that may be one shard's share of a step on a group.
pub async fn request_on(store: &Store, step: &Step, shard: Option<&Shard>, inherited: &Inherited) -> Result<Request> {
    let (Some(Move { direction, table, filter, options, .. }), Some(source)) =
        (step.as_move(), step.connections().into_iter().next())
    else {
        bail!("a {} step moves no rows", step.kind())
    };
    let mut request = Request {
        direction,
        table: table.unwrap_or_default().to_owned(),
        shard: options.merge_as.clone(),
        options: options.clone(),
        minimum_ages: inherited.minimum_ages.clone(),
        production: address(store, &source).await?,
        ..Request::default()
    };
    request.selection.filter = filter.map(str::to_owned);
    request.files.shard = options.merge_as.clone().or(shard.map(|shard| shard.name.clone()));
    if let Step::Archive(step) = step {
        request.archive = addresses(store, step.dest.as_slice()).await?.pop();
        request.archive_table.clone_from(&step.dest_table);
        request.selection.age = step.column.clone().zip(step.older_than);
        request.selection.column_format = step.column_format;
        request.keep_archive = step.keep_archive;
        request.selection.with_children = step.with_children;
        request.selection.unreferenced = step.unreferenced;
        request.selection.whole_partitions = step.whole_partitions;
        request.files.options = step.files.clone();
    }
    if let Step::Restore(step) = step {
        request.archive = addresses(store, step.dest.as_slice()).await?.pop();
        request.archive_table.clone_from(&step.dest_table);
        request.exempt = step.exempt.map(|span| span.0);
        request.drop_columns.clone_from(&step.drop_column);
        request.takes_spares = step.spares;
        request.files.dates = step.dates.clone();
        let renames = step.rename_column.iter().filter_map(|pair| pair.split_once('='));
        request.files.renames = renames.map(|(old, new)| (old.trim().to_owned(), new.trim().to_owned())).collect();
        if let Some((run, step)) = step.run.zip(step.step) {
            request.selection.moved_by = Some((store.home.run(run).of_shard(shard.map(|shard| &shard.name)), step));
            request.files.run = store.origin_of(run).await.map(|(home, run)| Some((home, run, step)))?;
        }
    }
    request.replicas.read = addresses(store, options.replica.as_slice()).await?.pop();
    request.replicas.watched = addresses(store, &options.watch_replica).await?;
    request.replicas.dest = addresses(store, options.dest_replica.as_slice()).await?;
    inherited.pass_on(store, &mut request).await?;
    Ok(request)
}
