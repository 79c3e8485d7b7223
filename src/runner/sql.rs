//! The `sql` step.

use anyhow::Result;

use super::output::Output;
use super::{StepEnd, places, processes};
use crate::archive::Context;
use crate::db::{Db, Options};
use crate::model::run::Status;
use crate::model::step::SqlStep;

pub async fn run(context: &Context, step: &SqlStep, output: &Output) -> Result<StepEnd> {
    let address = places::resolve(&context.store, &step.connection).await?;
    let tag = format!("stowdeck:{}", processes::run_key(&context.store, context.run));
    let options = Options { label: context.label.clone(), untouched: true, ..Options::default() };
    let mut db = Db::connect(&address, &Options { tag: Some(tag.clone()), ..options.clone() }).await?;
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
    // Closing the connection would leave the statement running on the server.
    if let Err(error) = async { Db::connect(&address, &options).await?.engine.evict(&tag).await }.await {
        context.warn(format!("the statement may still be running: {error}"));
    }
    Ok(stop.into())
}
