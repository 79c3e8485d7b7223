//! The `sql` step.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use tokio::time::sleep;

use super::{Executor, StepEnd, processes};
use crate::db::{Awaited, Db, DbResult, Options};
use crate::model::{Address, Job, Limits, SqlStep, Status, Wait};
use crate::resolve;
use crate::store::Store;
use crate::work::{Output, Waiter, Work};

const LOOK_EVERY: Duration = Duration::from_secs(3);

pub(super) fn tag(store: &Store, run: i64) -> String {
    format!("stowdeck:{}", processes::run_key(store, run))
}

/// Ends the run's statement, which closing its connection would leave running on the server.
pub(super) async fn cancel(store: &Store, run: i64, address: &Address, label: String) -> DbResult<()> {
    let mut db = Db::connect(address, &Options { label, untouched: true, ..Options::default() }).await?;
    db.engine.evict(&tag(store, run)).await
}

/// Names whoever keeps the statement waiting, from a connection of its own. It never ends.
async fn watch_for_blockers(work: &Work, address: &Address, thread: Option<u64>) -> Infallible {
    let watching = async {
        let thread = thread?;
        sleep(LOOK_EVERY).await;
        let mut db = Db::connect(address, &Options { label: work.label.clone(), ..Options::default() }).await.ok()?;
        while let Ok(blocker) = db.engine.blocker(Awaited::ByThread(thread)).await {
            if blocker.is_some() {
                let wait = Wait::blocked("what its statement needs".to_owned(), blocker);
                work.keep_waiting(Waiter::Lock, wait, Limits::default().stall_alert_in_force());
            } else {
                work.end_wait(Waiter::Lock);
            }
            sleep(LOOK_EVERY).await;
        }
        work.forget_wait(Waiter::Lock)
    };
    watching.await;
    std::future::pending().await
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
        let thread = db.server().thread;
        let stop = tokio::select! {
            never = watch_for_blockers(work, &address, thread) => match never {},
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
