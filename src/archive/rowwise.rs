//! A move by rows: into one table or folder, or once for each month or year.

use anyhow::Result;

use super::batch::Spent;
use super::{Plan, Request, months, mover};
use crate::db::{DbError, Failure};
use crate::store::Home;
use crate::work::{Stop, Work};

pub async fn execute(work: &Work, request: &Request, spent: &mut Spent) -> Result<Option<Stop>> {
    let home = &work.store.home;
    let checked = async {
        let requests = months::for_each_kind(home, request, &work.label).await?;
        // A refusal at a later table must come before any row of an earlier one is back. An undo takes what it can.
        let is_by_filter = request.is_restore() && request.selection.moved_by.is_none();
        if is_by_filter && requests.iter().any(|own| own.options.dest_per.is_some()) {
            match plan_of_all(home, &requests).await {
                // The move waits for a locked table, and checks each again.
                Err(error) if error.downcast_ref::<DbError>().is_some_and(|own| own.failure == Failure::Busy) => {}
                plan => plan?.refuse_if_unsafe()?,
            }
        }
        anyhow::Ok(requests)
    };
    let requests = tokio::select! {
        biased;
        requests = Box::pin(checked) => requests?,
        stop = work.stopped() => return Ok(Some(stop)),
    };
    for request in requests {
        let stop = match request.options.dest_per {
            Some(per) => months::execute(work, &request, per, spent).await?,
            None => mover::execute(work.clone(), request, spent).await?,
        };
        if stop.is_some() {
            return Ok(stop);
        }
    }
    Ok(None)
}

pub async fn dry_run(home: &Home, request: &Request) -> Result<Plan> {
    plan_of_all(home, &months::for_each_kind(home, request, "plan").await?).await
}

async fn plan_of_all(home: &Home, requests: &[Request]) -> Result<Plan> {
    let mut whole = plan_of_one_kind(home, &requests[0]).await?;
    if let Some(other) = requests.get(1) {
        let part = plan_of_one_kind(home, other).await?;
        whole.tables = whole.tables.take().or(part.tables.clone()).map(|tables| format!("the plain one, and {tables}"));
        whole.add_part(part);
    }
    Ok(whole)
}

async fn plan_of_one_kind(home: &Home, request: &Request) -> Result<Plan> {
    match request.options.dest_per {
        Some(per) => months::dry_run(home, request, per).await,
        None => mover::dry_run(home, request).await,
    }
}
