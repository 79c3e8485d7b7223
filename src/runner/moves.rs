//! Turns an `archive` or `restore` step into a request for the move.

use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::places::{resolve, server};
use crate::archive::files::FileRequest;
use crate::archive::{Direction, Replicas, Request, Selection};
use crate::model::address::Address;
use crate::model::connection::Care;
use crate::model::group::{FleetOptions, Shard};
use crate::model::invalid;
use crate::model::is_default;
use crate::model::limits::MoveOptions;
use crate::model::minimum_age::MinimumAges;
use crate::model::run::Status;
use crate::model::step::{ArchiveStep, RestoreStep, Step};
use crate::store::Store;
use crate::store::home::is_locked;

/// The step of an earlier run whose rows a restore brings back, counted from 1.
async fn archiving_step(store: &Store, run: i64, wanted: Option<usize>) -> Result<(usize, ArchiveStep)> {
    let Some((found, job)) = store.run(run).await?.zip(store.definition(run).await?) else {
        invalid!("there is no run {run}")
    };
    // No one may have noticed yet that it was lost.
    if found.status.is_live() && (found.status == Status::Queued || is_locked(&store.home.run(run).lock_path())) {
        bail!("run {run} is still going; wait for it or kill it first");
    }
    let mut archives: Vec<(usize, ArchiveStep)> = (1..)
        .zip(job.steps)
        .filter_map(|(number, step)| match step {
            Step::Archive(step) if !step.purge && !step.keep_source && wanted.is_none_or(|wanted| wanted == number) => {
                Some((number, step))
            }
            _ => None,
        })
        .collect();
    if archives.len() > 1 {
        let steps: Vec<String> = archives.iter().map(|(number, step)| format!("{number} for {}", step.table)).collect();
        invalid!("run {run} archived several tables; choose one with --step: {}", steps.join(", "));
    }
    let (number, step) =
        archives.pop().with_context(|| format!("run {run} moved no rows to an archive, so it has none to restore"))?;
    let moved = found.steps.get(number - 1).and_then(|step| step.rows_moved).unwrap_or(0);
    if moved > 0 && !store.home.run(run).has_moved(number) {
        bail!("the keys of run {run} are no longer kept; restore its rows with --where");
    }
    Ok((number, step))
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
        source: step.source.clone().or(Some(archived.source).filter(|_| fleet.group.is_none())),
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
        Step::Restore(restore) => Ok(Step::Restore(completed(store, restore).await?)),
        other => Ok(other.clone()),
    }
}

async fn replicas(store: &Store, options: &MoveOptions) -> Result<Replicas> {
    let mut addresses = Vec::new();
    for place in options.places() {
        addresses.push(resolve(store, place).await?);
    }
    let dest = Vec::from_iter(options.dest_replica.as_ref().and_then(|_| addresses.pop()));
    Ok(Replicas {
        read: options.replica.as_ref().map(|_| addresses.remove(0)),
        watched: addresses,
        dest,
        of_production: Vec::new(),
    })
}

pub async fn minimum_ages(store: &Store) -> Result<Arc<MinimumAges>> {
    let mut ages = MinimumAges { rules: store.minimum_ages().await?, ..MinimumAges::default() };
    if !ages.rules.is_empty() {
        let shards = store.groups().await?.into_iter().flat_map(|group| group.shards().unwrap_or_default());
        ages.spellings = shards.map(|shard| shard.table).collect();
    }
    Ok(Arc::new(ages))
}

/// What the home sets for every move.
#[derive(Debug)]
pub(super) struct Inherited {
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
        let (production, archive) = (server(&request.production), request.archive.as_ref().map(server));
        let into_tables = request.direction == Direction::Archive && !request.has_files();
        for (own, care) in &self.care {
            let replicas = if *own == production {
                request.options.limits = request.options.limits.over(&care.limits());
                &mut request.replicas.of_production
            } else if Some(own) == archive.as_ref() && into_tables {
                &mut request.replicas.dest
            } else {
                continue;
            };
            for name in &care.replica {
                replicas.push(resolve(store, name).await?);
            }
            request.options.ignore_replica.extend(care.ignore_replica.iter().cloned());
        }
        Ok(())
    }
}

pub async fn request(store: &Store, step: &Step) -> Result<Request> {
    request_on(store, &with_ends(store, step).await?, None, &Inherited::from(store).await?).await
}

/// For a step that has its ends, and that may be one shard's share of a step on a group.
pub(super) async fn request_on(
    store: &Store,
    step: &Step,
    shard: Option<&Shard>,
    inherited: &Inherited,
) -> Result<Request> {
    let mut request = own_request(store, step, shard, inherited.minimum_ages.clone()).await?;
    inherited.pass_on(store, &mut request).await?;
    Ok(request)
}

async fn own_request(
    store: &Store,
    step: &Step,
    shard: Option<&Shard>,
    minimum_ages: Arc<MinimumAges>,
) -> Result<Request> {
    let own_name = step.move_options().and_then(|options| options.merge_as.clone());
    let files = FileRequest { shard: own_name.or(shard.map(|shard| shard.name.clone())), ..FileRequest::default() };
    match step {
        Step::Archive(step) => Ok(Request {
            direction: match (step.purge, step.keep_source) {
                (true, _) => Direction::Purge,
                (false, true) => Direction::Copy,
                (false, false) => Direction::Archive,
            },
            production: resolve(store, &step.source).await?,
            table: step.table.clone(),
            archive: match &step.dest {
                Some(dest) => Some(resolve(store, dest).await?),
                None => None,
            },
            archive_table: step.dest_table.clone(),
            selection: Selection {
                age: step.column.clone().zip(step.older_than),
                column_format: step.column_format,
                filter: step.filter.clone(),
                ..Selection::default()
            },
            shard: step.options.merge_as.clone(),
            replicas: replicas(store, &step.options).await?,
            options: step.options.clone(),
            files: FileRequest { options: step.files.clone(), ..files },
            exempt: None,
            drop_columns: Vec::new(),
            takes_spares: false,
            adopts: false,
            takes_over: false,
            minimum_ages,
            bookmark: None,
        }),
        Step::Restore(step) => {
            let step = step.clone();
            Ok(Request {
                direction: Direction::Restore,
                production: resolve(store, &step.source.unwrap_or_default()).await?,
                table: step.table.unwrap_or_default(),
                archive: Some(resolve(store, &step.dest.unwrap_or_default()).await?),
                archive_table: step.dest_table,
                selection: Selection {
                    filter: step.filter,
                    moved_by: step
                        .run
                        .map(|run| store.home.run(run).of_shard(shard.map(|shard| &shard.name)))
                        .zip(step.step),
                    ..Selection::default()
                },
                shard: step.options.merge_as.clone(),
                replicas: replicas(store, &step.options).await?,
                options: step.options,
                files: FileRequest {
                    dates: step.dates,
                    renames: step
                        .rename_column
                        .iter()
                        .filter_map(|pair| pair.split_once('='))
                        .map(|(old, new)| (old.trim().to_owned(), new.trim().to_owned()))
                        .collect(),
                    run: step.run.zip(step.step).map(|(run, step)| (store.id.to_string(), run, step)),
                    ..files
                },
                exempt: step.exempt.map(|span| span.0),
                drop_columns: step.drop_column,
                takes_spares: step.spares,
                adopts: false,
                takes_over: false,
                minimum_ages,
                bookmark: None,
            })
        }
        Step::Shell(_) | Step::Sql(_) => bail!("a {} step moves no rows", step.kind()),
    }
}
