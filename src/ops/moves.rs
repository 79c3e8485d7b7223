//! Ad-hoc archives and restores, their plans, and a restore's exemptions.

use std::collections::HashSet;
use std::fs::File;

use anyhow::Result;

use crate::archive::Plan;
use crate::archive::tools::archive_in;
use crate::db::TableName;
use crate::model::{Job, Run, Status, Step, Trigger, invalid};
use crate::resolve;
use crate::runner::{self, RunOptions};
use crate::store::{Ending, NewRun, Store};

/// The production tables that a step works on, each with its server.
async fn tables_of(store: &Store, step: &Step) -> Result<HashSet<(String, TableName)>> {
    let mut tables = HashSet::new();
    for step in resolve::steps_by_shard(store, resolve::with_ends(store, step).await?).await {
        let Some((source, table)) = step.connections().into_iter().next().zip(step.table()) else { continue };
        let address = store.bare_address(&source).await?;
        tables.extend(
            address.and_then(|address| Some((address.location(), TableName::parse(table, address.database())?))),
        );
    }
    Ok(tables)
}

fn expires(step: &Step) -> bool {
    step.as_archive().is_some_and(|step| step.keep_archive.is_some())
}

/// The archives that a step fills, each with its server.
async fn archives_of(store: &Store, step: &Step) -> Result<HashSet<(String, TableName)>> {
    let mut tables = HashSet::new();
    for step in resolve::steps_by_shard(store, step.clone()).await {
        let Some(step) = step.as_archive().filter(|step| !step.purge) else { continue };
        if let Some(source) = store.bare_address(&step.source).await?
            && let Some(dest) = store.bare_address(step.dest.as_deref().unwrap_or_default()).await?
            && let Some(table) = TableName::parse(&step.table, source.database())
        {
            tables.insert((dest.location(), archive_in(&dest, step, &table)));
        }
    }
    Ok(tables)
}

/// The enabled jobs that take rows out of a table that a restore fills.
async fn jobs_that_would_undo(store: &Store, restore: &Step) -> Result<Vec<String>> {
    let targets = tables_of(store, restore).await?;
    let mut names = Vec::new();
    for stored in store.jobs().await?.into_iter().filter(|stored| stored.job.enabled) {
        for step in &stored.job.steps {
            if let Some(direction) = step.direction()
                && direction.deletes_from_production()
                && !tables_of(store, step).await?.is_disjoint(&targets)
            {
                names.push(format!("{} ({direction})", stored.job.name));
            } else if expires(step) && !archives_of(store, step).await?.is_disjoint(&targets) {
                names.push(format!("{} (keep_archive)", stored.job.name));
            }
        }
    }
    Ok(names)
}

async fn job_that_expires(store: &Store, archive: &Step) -> Result<Option<String>> {
    let targets = archives_of(store, archive).await?;
    for stored in store.jobs().await? {
        for step in stored.job.steps.iter().filter(|step| expires(step)) {
            if !archives_of(store, step).await?.is_disjoint(&targets) {
                return Ok(Some(stored.job.name));
            }
        }
    }
    Ok(None)
}

/// What a move should be told of the jobs, beyond its plan.
pub async fn warnings(store: &Store, step: &Step) -> Result<Option<String>> {
    if step.as_archive().is_some() && !expires(step) {
        return Ok(job_that_expires(store, step).await?.map(|job| {
            format!("the keep_archive of the job {job} may expire these rows too; to keep them, choose another dest or dest_table")
        }));
    }
    if !matches!(step, Step::Restore(restore) if restore.exempt.is_none()) {
        return Ok(None);
    }
    let jobs = jobs_that_would_undo(store, step).await?.join(", ");
    Ok((!jobs.is_empty()).then(|| {
        format!(
            "the enabled job {jobs} will take these rows again if they are still due; to keep them, set exempt to a time such as 30d"
        )
    }))
}

pub async fn plan(store: &Store, step: &Step) -> Result<Plan> {
    step.validate()?;
    let mut plan = resolve::plan(store, step).await?;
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
        super::jobs::check_connections(store, &step).await?;
        super::runs::catch_up(store).await?;
        let mut public = step.clone();
        public.strip_passwords()?;
        let public = Job::ad_hoc(public);
        let new = NewRun {
            job: &public,
            trigger: Trigger::Manual,
            servers: resolve::source_servers(store, &public).await?,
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

/// Unlike an [`AdHoc`], it runs in a process of its own, so the passwords in its URLs are saved for that to read.
pub async fn start_detached(store: &Store, mut step: Step) -> Result<Run> {
    super::jobs::save_passwords(store, &step.strip_passwords()?)?;
    super::runs::start(store, &Job::ad_hoc(step)).await
}

pub async fn lift_exemptions(store: &Store, run: i64) -> Result<u64> {
    let lifted = store.lift_exemptions(run).await?;
    if lifted == 0 {
        invalid!("run {run} has no exempt rows; see `stowdeck exempt list`");
    }
    store.audit("lift exemptions", &format!("run {run}"), &format!("{lifted} rows")).await?;
    Ok(lifted)
}
