//! Ad-hoc archives and restores, their plans, and the rows that they left.

use std::collections::HashSet;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use crate::archive::conflict::{self, Comparison, Side};
use crate::archive::{self, Context, Direction, Meter, Plan, Request, Selection};
use crate::db::TableName;
use crate::model::address::is_url;
use crate::model::invalid;
use crate::model::job::Job;
use crate::model::run::{LeftRow, Run, Status, Trigger};
use crate::model::step::{RestoreStep, Step};
use crate::runner::holds::Holds;
use crate::runner::{self, RunOptions, moves, places, planning, shards};
use crate::store::{Ending, NewRun, Store};

/// The production tables that a step works on, each with its server.
async fn tables_of(store: &Store, step: &Step) -> Result<HashSet<(String, TableName)>> {
    let mut tables = HashSet::new();
    for step in shards::steps(store, moves::with_ends(store, step).await?).await {
        let Some((place, table)) = step.places().first().copied().zip(step.table()) else { continue };
        let address = places::address(store, place).await?;
        tables.extend(
            address.and_then(|address| Some((address.endpoint(), TableName::parse(table, address.database())?))),
        );
    }
    Ok(tables)
}

/// The enabled jobs that take rows out of a table that a restore fills.
async fn jobs_that_would_undo(store: &Store, restore: &Step) -> Result<Vec<String>> {
    let (targets, mut names) = (tables_of(store, restore).await?, Vec::new());
    for stored in store.jobs().await?.into_iter().filter(|stored| stored.job.enabled) {
        for step in stored.job.steps.iter().filter(|step| matches!(step.action(), "archive" | "purge")) {
            if !tables_of(store, step).await?.is_disjoint(&targets) {
                names.push(format!("{} ({})", stored.job.name, step.action()));
            }
        }
    }
    Ok(names)
}

/// What a restore should be told beyond its plan.
pub async fn warnings(store: &Store, step: &Step) -> Result<Option<String>> {
    let Step::Restore(RestoreStep { exempt: None, .. }) = step else { return Ok(None) };
    let jobs = jobs_that_would_undo(store, step).await?.join(", ");
    Ok((!jobs.is_empty()).then(|| {
        format!(
            "the enabled job {jobs} will take these rows again if they are still due; to keep them, set exempt to a time such as 30d"
        )
    }))
}

pub async fn plan(store: &Store, step: &Step) -> Result<Plan> {
    step.validate()?;
    let mut plan = planning::plan(store, step).await?;
    plan.warnings.extend(warnings(store, step).await?);
    Ok(plan)
}

/// A run that this process executes, so that a URL's password never leaves it.
pub struct AdHoc {
    pub id: i64,
    job: Job,
    _lock: Option<File>,
}

impl AdHoc {
    pub async fn record(store: &Store, step: Step) -> Result<Self> {
        step.validate()?;
        for name in step.places().into_iter().filter(|place| !is_url(place)) {
            places::named(store, name).await?;
        }
        if step.group().is_some() {
            shards::shares(store, &step).await?;
        }
        super::runs::catch_up(store).await?;
        let mut public = step.clone();
        public.strip_passwords()?;
        let public = Job::ad_hoc(public);
        let new = NewRun {
            job: &public,
            trigger: Trigger::Manual,
            servers: places::servers(store, &public).await?,
            in_this_process: true,
        };
        let (id, lock) = store.enqueue(&new).await?;
        store.audit("trigger", &step.title(), &format!("run {id}")).await?;
        Ok(Self { id, job: Job::ad_hoc(step), _lock: lock })
    }

    /// Records a refusal as the failed run that it is.
    pub async fn refuse(self, store: &Store, reason: String) -> Result<Run> {
        store.finish(self.id, &[Status::Queued], &Ending { status: Status::Failed, reason: Some(reason) }).await?;
        super::runs::get(store, self.id).await
    }

    pub async fn execute(self, store: &Store, options: RunOptions) -> Result<Run> {
        runner::execute(store, self.id, &self.job, options).await?;
        super::runs::get(store, self.id).await
    }
}

/// The reported row that `key` names: as listed, or just its values.
pub fn left_row(store: &Store, run: i64, key: &str) -> Result<LeftRow> {
    let bare = |listed: &str| {
        listed
            .split(", ")
            .map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value))
            .collect::<Vec<_>>()
            .join(",")
    };
    let mut found: Vec<LeftRow> = store
        .home
        .run(run)
        .left()?
        .filter(|row| {
            let on_shard = row.shard.as_ref().and_then(|shard| key.strip_prefix(shard)?.strip_prefix('/'));
            [&row.key, &row.key_id, &bare(&row.key)].iter().any(|form| *form == key || Some(form.as_str()) == on_shard)
        })
        .take(100)
        .collect();
    found.dedup_by(|a, b| (a.step, &a.shard, &a.key_id) == (b.step, &b.shard, &b.key_id));
    match &found[..] {
        [row] => Ok(row.clone()),
        [] => invalid!("run {run} reported no row with the key {key}; see `stowdeck left {run}`"),
        [first, second, ..] if first.shard != second.shard => {
            invalid!("several shards have that key; write it as SHARD/{key}")
        }
        _ => invalid!("several of the run's rows have that key; give its key_id from `stowdeck left {run} --json`"),
    }
}

/// The ends of the move that reported `row`, as an archive's. `ends` replaces the source and the dest, for their passwords.
async fn request_behind(store: &Store, run: i64, row: &LeftRow, ends: &[Option<String>; 2]) -> Result<Request> {
    let job = store.definition(run).await?.context("the run is no longer kept")?;
    let mut step = moves::with_ends(store, job.steps.get(row.step - 1).context("the run has no such step")?).await?;
    let request = match shards::shares(store, &step).await? {
        Some(shares) => {
            let share = shares.iter().find(|share| Some(&share.shard.name) == row.shard.as_ref());
            share.context("the group no longer has that row's shard")?.request(store).await?
        }
        None => {
            step.places_mut()
                .into_iter()
                .zip(ends)
                .for_each(|(place, end)| end.iter().for_each(|end| place.clone_from(end)));
            moves::request(store, &step).await?
        }
    };
    let selection = Selection { filter: Some("1 = 0".to_owned()), period: row.period, ..Selection::default() };
    Ok(Request { direction: Direction::Archive, selection, minimum_ages: Arc::default(), ..request })
}

pub async fn compare(store: &Store, run: i64, row: &LeftRow, ends: &[Option<String>; 2]) -> Result<Comparison> {
    conflict::compare(&request_behind(store, run, row, ends).await?, &row.key_id).await
}

/// Returns the file in which the row that was given up is saved.
pub async fn resolve(
    store: &Store,
    run: i64,
    row: &LeftRow,
    ends: &[Option<String>; 2],
    keep: Side,
    seen: &Comparison,
) -> Result<PathBuf> {
    let job = store.definition(run).await?.unwrap_or_default();
    if let Some(hold) = Holds::in_force(store).await?.on_job(store, &job).await? {
        anyhow::bail!("refused: it would delete a row, and is {}", hold.as_reason());
    }
    let (_control, control) = tokio::sync::watch::channel(archive::Control::default());
    let label = format!("resolve run {run}");
    let context = Context {
        store: store.clone(),
        run,
        step: row.step,
        shard: row.shard.clone(),
        label,
        takeover: false,
        control,
        meter: Meter::default(),
        log: Arc::new(|_, _| {}),
    };
    let saved =
        conflict::resolve(context, request_behind(store, run, row, ends).await?, &row.key_id, keep, &seen.state)
            .await?;
    let kept = if keep == Side::Source { "source" } else { "dest" };
    store
        .audit(
            "resolve conflict",
            &format!("{} {}", row.table, row.key),
            &format!("run {run}: kept the {kept}'s row; the other is in {}", saved.display()),
        )
        .await?;
    Ok(saved)
}

pub async fn lift_exemptions(store: &Store, run: i64) -> Result<u64> {
    let lifted = store.lift_exemptions(run).await?;
    if lifted == 0 {
        invalid!("run {run} has no exempt rows; see `stowdeck exempt list`");
    }
    store.audit("lift exemptions", &format!("run {run}"), &format!("{lifted} rows")).await?;
    Ok(lifted)
}
