//! The `sql` step.

use anyhow::Result;

use super::output::Output;
use super::{StepEnd, places, processes};
use crate::archive::Context;
use crate::db::{Db, DbResult, Options};
use crate::model::address::Address;
use crate::model::run::Status;
use crate::model::step::SqlStep;
use crate::store::Store;

fn tag(store: &Store, run: i64) -> String {
    format!("stowdeck:{}", processes::run_key(store, run))
}

/// Ends the run's statement, which closing its connection would leave running on the server.
pub async fn cancel(store: &Store, run: i64, address: &Address, label: String) -> DbResult<()> {
    let mut db = Db::connect(address, &Options { label, untouched: true, ..Options::default() }).await?;
    db.engine.evict(&tag(store, run)).await
}

pub async fn run(context: &Context, step: &SqlStep, output: &Output) -> Result<StepEnd> {
    let address = places::resolve(&context.store, &step.connection).await?;
    let tag = Some(tag(&context.store, context.run));
    let options = Options { label: context.label.clone(), tag, untouched: true, ..Options::default() };
    let mut db = Db::connect(&address, &options).await?;
    context.meter.counters().threads =
        db.server().thread.iter().map(|thread| format!("{thread} on {}", db.server().endpoint)).collect();
    if let Some(database) = address.database() {
        db.engine.use_database(database).await?;
    }
    let mut print = |line: String| output.write((line + "\n").as_bytes());
    let stop = tokio::select! {
        result = db.engine.run_script(&step.sql, &mut print) => return Ok(result.map(|()| StepEnd::new(Status::Succeeded, None))?),
        stop = context.stopped() => stop,
    };
    if let Err(error) = cancel(&context.store, context.run, &address, context.label.clone()).await {
        context.warn(format!("the statement may still be running: {error}"));
    }
    Ok(stop.into())
}
