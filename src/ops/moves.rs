//! Ad-hoc archives and restores, their plans, and the rows that they left.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, Result};

use crate::archive::conflict::{self, Comparison, Side};
use crate::archive::{self, Context, Direction, Meter, Plan, Request, Selection};
use crate::db::TableName;
use crate::model::address::{Address, is_url};
use crate::model::invalid;
use crate::model::job::Job;
use crate::model::run::{LeftRow, Run, Status, Trigger};
use crate::model::step::{RestoreStep, Step};
use crate::runner::{self, RunOptions, moves, places};
use crate::store::{Ending, NewRun, Store};

async fn table_of(store: &Store, place: &str, table: &str) -> Result<Option<(String, TableName)>> {
    let url = if is_url(place) {
        Some(place.to_owned())
    } else {
        store.connection(place).await?.map(|connection| connection.url)
    };
    let address = url.and_then(|url| Address::parse(&url).ok());
    Ok(address.and_then(|address| Some((address.endpoint(), TableName::parse(table, address.database())?))))
}

/// The enabled jobs that take rows out of the table that a restore fills.
async fn jobs_that_would_undo(store: &Store, restore: &RestoreStep) -> Result<Vec<String>> {
    let restore = moves::completed(store, restore).await?;
    let target = table_of(store, &restore.source.unwrap_or_default(), &restore.table.unwrap_or_default()).await?;
    let mut names = Vec::new();
    for stored in store.jobs().await?.into_iter().filter(|stored| stored.job.enabled) {
        for step in &stored.job.steps {
            if let Step::Archive(step) = step
                && !step.keep_source
                && table_of(store, &step.source, &step.table).await? == target
            {
                names.push(format!("{} ({})", stored.job.name, if step.purge { "purge" } else { "archive" }));
            }
        }
    }
    Ok(names)
}

/// What a restore should be told beyond its plan.
pub async fn warnings(store: &Store, step: &Step) -> Result<Option<String>> {
    let Step::Restore(restore @ RestoreStep { exempt: None, .. }) = step else { return Ok(None) };
    let jobs = jobs_that_would_undo(store, restore).await?.join(", ");
    Ok((!jobs.is_empty()).then(|| {
        format!(
            "the enabled job {jobs} will take these rows again if they are still due; exempt them, as with --exempt 30d"
        )
    }))
}

pub async fn plan(store: &Store, step: &Step) -> Result<Plan> {
    step.validate()?;
    let mut plan = archive::plan(&store.home, &moves::request(store, step).await?).await?;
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
        .filter(|row| [&row.key, &row.key_id, &bare(&row.key)].iter().any(|form| *form == key))
        .take(100)
        .collect();
    found.dedup_by(|a, b| (a.step, &a.key_id) == (b.step, &b.key_id));
    match &found[..] {
        [row] => Ok(row.clone()),
        [] => invalid!("run {run} reported no row with the key {key}; see `stowdeck left {run}`"),
        _ => invalid!("several of the run's rows have that key; give its key_id from `stowdeck left {run} --json`"),
    }
}

/// The ends of the move that reported `row`, as an archive's. `ends` replaces the source and the dest, for their passwords.
async fn request_behind(store: &Store, run: i64, row: &LeftRow, ends: &[Option<String>; 2]) -> Result<Request> {
    let job = store.definition(run).await?.context("the run is no longer kept")?;
    let mut step = job.steps.get(row.step - 1).context("the run has no such step")?.clone();
    if let Step::Restore(restore) = &mut step {
        *restore = moves::completed(store, restore).await?;
    }
    step.places_mut().into_iter().zip(ends).for_each(|(place, end)| end.iter().for_each(|end| place.clone_from(end)));
    let selection = Selection { filter: Some("1 = 0".to_owned()), ..Selection::default() };
    Ok(Request { direction: Direction::Archive, selection, ..moves::request(store, &step).await? })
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
    let (_control, control) = tokio::sync::watch::channel(archive::Control::default());
    let label = format!("resolve run {run}");
    let context = Context {
        store: store.clone(),
        run,
        step: row.step,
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
