//! One table's move, and the result that it gives its step.

use anyhow::Result;

use super::StepEnd;
use crate::archive::{self, Request};
use crate::model::{Status, counted};
use crate::work::Work;

pub async fn carry_out(work: &Work, job: &str, request: Request) -> Result<StepEnd> {
    let stop = archive::execute(work.clone(), request.resuming(&work.store.home, Some(job))).await?;
    let unmoved = work.meter.counters().unmoved;
    let shortfall = format!("{} could not be moved; see `stowdeck left {}`", counted(unmoved, "row"), work.run);
    Ok(match stop {
        None if unmoved > 0 => StepEnd::new(Status::Partial, Some(shortfall)),
        None => StepEnd::new(Status::Succeeded, None),
        Some(stop) if unmoved > 0 && stop.status == Status::Stopped => {
            StepEnd::new(Status::Partial, Some(format!("{}, and {shortfall}", stop.reason)))
        }
        Some(stop) => stop.into(),
    })
}
