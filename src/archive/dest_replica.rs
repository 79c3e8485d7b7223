//! Waits until a replica of the dest has a batch, so that a failover there loses none of its rows.
//!
//! Equal rows alone prove too little: they may be copies whose withdrawal the replica has yet to apply. So a stamp is
//! written after the batch, and the replica must show that too.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::custody::unique_text;
use super::end::{End, rows_under};
use super::family::{Part, keys_by_table};
use super::hold::Waiter;
use super::ledger::Ledger;
use super::probe::Probe;
use crate::db::{Db, DbResult, Lag, Layout, Lock, Marker};

/// A shorter wait is only the usual trip, and is not told.
const USUAL_TRIP: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_millis(250);

async fn stamp(to: &mut End) -> Result<String> {
    let (slot, token) = (to.layouts[0].table.slot().stamp(), unique_text());
    to.begin().await?;
    to.db.remove_marker(&slot, None).await?;
    to.db.add_marker(&slot, &Marker { token: token.clone(), ..Marker::default() }).await?;
    to.db.commit().await?;
    Ok(token)
}

/// What the replica still lacks.
async fn shortfall(db: &mut Db, layouts: &[Layout], token: &str, parts: &[&Part]) -> DbResult<Option<String>> {
    if db.marker(&layouts[0].table.slot().stamp(), Lock::None).await?.is_none_or(|stamp| stamp.token != token) {
        return Ok(Some(match db.engine.lag().await {
            Ok(Lag::Unknown(cause)) => format!("does not have the batch yet: {cause}"),
            _ => "does not have the batch yet".to_owned(),
        }));
    }
    for (table, keys) in keys_by_table(layouts.len(), parts.iter().copied()).iter().enumerate() {
        let (layout, found) = (&layouts[table], rows_under(db, &layouts[table], keys).await?);
        let is_there = |part: &Part| {
            found.get(&part.key).into_iter().flatten().any(|row| db.difference(layout, &part.row, row).is_none())
        };
        if let Some(part) = parts.iter().find(|part| part.table == table && !is_there(part)) {
            let key = db.show_named(layout.key_fields(), &part.key);
            return Ok(Some(format!("is past the batch, and lacks {key} of {} or has other values", layout.name())));
        }
    }
    Ok(None)
}

async fn poll(ledger: &Ledger, to: &mut End, replica: &mut Probe, parts: &[&Part]) -> Result<()> {
    let (token, started) = (stamp(to).await?, Instant::now());
    loop {
        let lacking = async { shortfall(replica.db().await?, &to.layouts, &token, parts).await }.await;
        let lacking = lacking.unwrap_or_else(|error| {
            replica.close();
            Some(format!("cannot be read: {error}"))
        });
        let Some(lacking) = lacking else { return Ok(()) };
        if started.elapsed() > USUAL_TRIP {
            ledger.hold(Waiter::DestReplica, &format!("the dest's replica {} {lacking}", replica.address.endpoint()));
            to.db.ping().await?;
        }
        tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(2), LONGEST_POLL)).await;
    }
}

pub async fn wait(ledger: &Ledger, to: &mut End, parts: &[&Part]) -> Result<()> {
    let Some(mut replica) = to.replica.take_if(|_| !parts.is_empty()) else { return Ok(()) };
    let result = poll(ledger, to, &mut replica, parts).await;
    to.replica = Some(replica);
    result.map(|()| ledger.end_hold(Waiter::DestReplica))
}
