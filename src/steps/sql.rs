//! The `sql` step.

use anyhow::Result;

use super::{Executor, StepEnd, processes};
use crate::db::{Db, DbResult, Options};
use crate::model::{Address, Job, SqlStep, Status};
use crate::resolve;
use crate::store::Store;
use crate::work::{Output, Work};

pub(super) fn tag(store: &Store, run: i64) -> String {
    format!("stowdeck:{}", processes::run_key(store, run))
}

/// Ends the run's statement, which closing its connection would leave running on the server.
pub(super) async fn cancel(store: &Store, run: i64, address: &Address, label: String) -> DbResult<()> {
    let mut db = Db::connect(address, &Options { label, untouched: true, ..Options::default() }).await?;
    db.engine.evict(&tag(store, run)).await
}

impl Executor for SqlStep {
    async fn execute(&self, work: &Work, _: &Job, output: &Output) -> Result<StepEnd> {
        let address = resolve::address(&work.store, &self.connection).await?;
        let tag = Some(tag(&work.store, work.run));
        let options = Options { label: work.label.clone(), tag, untouched: true, ..Options::default() };
        let mut db = Db::connect(&address, &options).await?;
        work.meter.counters().threads = Vec::from_iter(db.thread());
        if let Some(database) = address.database() {
            db.engine.use_database(database).await?;
        }
        let mut print = |line: String| output.write((line + "\n").as_bytes());
        let stop = tokio::select! {
            result = db.engine.run_script(&self.sql, &mut print) => return Ok(result.map(|()| StepEnd::new(Status::Succeeded, None))?),
            stop = work.stopped() => stop,
        };
        if let Err(error) = cancel(&work.store, work.run, &address, work.label.clone()).await {
            work.warn(format!("the statement may still be running: {error}"));
        }
        Ok(stop.into())
    }

    async fn end_leftovers(&self, store: &Store, run: i64) -> Result<()> {
        Ok(cancel(store, run, &resolve::address(store, &self.connection).await?, format!("lost run {run}")).await?)
    }
}
