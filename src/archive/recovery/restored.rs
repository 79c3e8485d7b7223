//! Rows that production shows after an interrupted restore may be on neither its disk nor its replicas yet.

use anyhow::{Context, Result};

use crate::archive::batch::{Moving, dest_replica};
use crate::archive::journal::{Entry, Write, unpack};
use crate::archive::plan::{Plan, find_both_sides};
use crate::archive::{End, Request};
use crate::db::{Db, Key};
use crate::model::Direction;

/// Has `production` wait for its replicas as in a restore, whatever `request` is for. The plan refuses if it cannot.
pub async fn watch_replicas(
    moving: &Moving,
    request: &Request,
    production: &mut End,
    archive: Option<&mut Db>,
) -> Result<Plan> {
    let (request, work) = (Request { direction: Direction::Restore, ..request.clone() }, &moving.work);
    let tables = Vec::from_iter(production.layouts.iter().map(|layout| layout.name().clone()));
    let (home, mut plan) = (&work.store.home, Plan::default());
    let found =
        find_both_sides(home, &mut production.db, archive, &request, &work.replicas, &tables, &mut plan).await?;
    production.await_replicas(&request, &found, &request.db_options(&work.label));
    Ok(plan)
}

/// Comes before `entry` is judged, so that the archive gives up no row that a crash or a failover could take away.
pub async fn await_writes(
    moving: &Moving,
    entry: &Entry,
    production: &mut End,
    archive: Option<&mut Db>,
) -> Result<()> {
    let owned = unpack(&entry.owned)?;
    if !entry.restore || entry.write == Write::Confirmed || owned.iter().all(Vec::is_empty) {
        return Ok(());
    }
    production.db.await_flush().await?;
    let plan = watch_replicas(moving, &moving.request, production, archive).await?;
    plan.refuse_if_unsafe().context("cannot recover an interrupted restore")?;
    let keys: Vec<Vec<&Key>> = owned.iter().map(Vec::from_iter).collect();
    dest_replica::wait_for_restored(moving, production, &keys).await
}
