//! The `verify` step.

use anyhow::Result;

use super::{Executor, StepEnd};
use crate::archive::{Verification, tools, verify_files};
use crate::model::{Job, Status, VerifyStep};
use crate::resolve;
use crate::store::Store;
use crate::work::{Output, Work};

/// Unless it is to `read` them, files are only listed. `None` if the run was stopped.
pub async fn verify(store: &Store, step: &VerifyStep, read: bool, work: Option<&Work>) -> Result<Option<Verification>> {
    let address = resolve::address(store, &step.dest).await?;
    if !address.is_files() {
        anyhow::ensure!(
            read,
            "{} is a database, which has no files to list; `stowdeck archives` lists its tables",
            address.name()
        );
        return tools::verify_tables(store, &address, step, work).await;
    }
    let stopped = async {
        match work {
            Some(work) => work.stopped().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        report = verify_files(store, &address, step, read) => report.map(Some),
        _ = stopped => Ok(None),
    }
}

impl Executor for VerifyStep {
    async fn execute(&self, work: &Work, _: &Job, _: &Output) -> Result<StepEnd> {
        let Some(report) = verify(&work.store, self, true, Some(work)).await? else {
            return Ok(work.stopped().await.into());
        };
        report.warnings.iter().chain(&report.unchecked).chain(&report.problems).for_each(|line| work.warn(line));
        work.info(report.summary());
        Ok(match (report.problems.first(), report.unchecked.first()) {
            (Some(problem), _) => StepEnd::new(Status::Failed, Some(problem.clone())),
            (None, Some(gap)) => StepEnd::new(Status::Partial, Some(gap.clone())),
            (None, None) => StepEnd::new(Status::Succeeded, None),
        })
    }

    /// It only reads.
    async fn end_leftovers(&self, _: &Store, _: i64) -> Result<()> {
        Ok(())
    }
}
