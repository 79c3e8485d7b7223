//! Waits until the replicas of the side that takes the rows have a batch, so that a failover there loses none of its rows.
//!
//! Equal rows alone prove too little: they may be earlier ones, whose delete the replica has yet to apply. So a stamp is
//! written after the batch, and the replica must show that too. Production gets no stamp, and some replicas filter it
//! out. Those must be rid of such rows before the batch is written, and reach the first batch's place in the log.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::moving::Moving;
use crate::archive::journal::unique_text;
use crate::archive::throttle::Probe;
use crate::archive::{End, Part, keys_by_table, rows_under};
use crate::db::{Counts, Db, DbResult, Failure, Follower, Key, Lag, Layout, Lock, Marker, tables_of};
use crate::model::Wait;
use crate::work::{Standby, Waiter};

/// A shorter wait is only the usual trip, and is not told.
const USUAL_TRIP: Duration = Duration::from_millis(500);
const LONGEST_POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
enum Awaited<'a> {
    Copies(&'a [&'a Part]),
    /// For each table, the keys of rows that production has taken.
    Restored(&'a [Vec<&'a Key>]),
    /// The same of rows that are about to be written.
    Vacancies(&'a [Vec<&'a Key>]),
}

async fn stamp(to: &mut End) -> Result<String> {
    let slot = to.layouts[0].table.slot().stamp();
    let token = unique_text();
    to.begin().await?;
    to.db.remove_marker(&slot, None).await?;
    to.db.add_marker(&slot, &Marker { token: token.clone(), ..Marker::default() }).await?;
    to.db.commit().await?;
    Ok(token)
}

/// What the replica still lacks.
async fn shortfall(
    moving: &Moving,
    db: &mut Db,
    layouts: &[Layout],
    token: Option<&String>,
    parts: &[&Part],
) -> DbResult<Option<String>> {
    if let Some(token) = token {
        let stamp = match db.marker(&layouts[0].table.slot().stamp(), Lock::None).await {
            // It has yet to get the table.
            Err(error) if error.failure == Failure::Changed => None,
            stamp => stamp?,
        };
        if stamp.is_none_or(|stamp| stamp.token != *token) {
            return Ok(Some(match db.engine.lag().await {
                Ok(Lag::Unknown(cause)) => format!("does not have the batch yet: {cause}"),
                _ => "does not have the batch yet".to_owned(),
            }));
        }
    }
    for (table, keys) in keys_by_table(layouts.len(), parts.iter().copied()).iter().enumerate() {
        let layout = &layouts[table];
        let found = rows_under(db, &layouts[table], keys).await?;
        let is_there = |part: &Part| {
            found.get(&part.key).into_iter().flatten().any(|row| db.difference(layout, &part.row, row).is_none())
        };
        if let Some(part) = parts.iter().find(|part| part.table == table && !is_there(part)) {
            let key = moving.request.show_key(db, layout, &part.key);
            let lack = if token.is_some() { "has applied the batch, but" } else { "does not have the batch yet:" };
            return Ok(Some(format!("{lack} {key} of {} is missing or differs", layout.name())));
        }
    }
    Ok(None)
}

/// The same for a restore, whose rows the application may change or delete at once. Where a table has no key, `twins`
/// are how many of each row production had at first.
async fn restored_shortfall(
    db: &mut Db,
    to: &mut End,
    keys: &[Vec<&Key>],
    twins: &[Counts<'_>],
) -> DbResult<Option<String>> {
    for (table, (keys, twins)) in keys.iter().zip(twins).enumerate() {
        let found = rows_under(db, &to.layouts[table].keys_only(), keys).await?;
        let has = |key: &Key| found.get(key).map_or(0, Vec::len);
        let lacking =
            Vec::from_iter(keys.iter().copied().filter(|key| has(key) < twins.get(key).copied().unwrap_or(1)));
        let is_behind = match to.layouts[table].is_keyless() {
            true => to.counts(table, &lacking).await?.iter().any(|(key, count)| has(key) < *count),
            false => !to.present(table, &lacking, Lock::None).await?.is_empty(),
        };
        if is_behind {
            return Ok(Some("does not have the batch yet".to_owned()));
        }
    }
    Ok(None)
}

/// Whether the replica still has a row under one of `keys` that its primary has deleted.
async fn leftover(db: &mut Db, to: &mut End, keys: &[Vec<&Key>]) -> DbResult<Option<String>> {
    for (table, keys) in keys.iter().enumerate() {
        let layout = to.layouts[table].keys_only();
        let theirs = match rows_under(db, &layout, keys).await {
            // It has yet to get the table.
            Err(error) if error.failure == Failure::Changed => continue,
            rows => rows?,
        };
        let ours = rows_under(&mut to.db, &layout, &Vec::from_iter(theirs.keys().copied())).await?;
        if theirs.iter().any(|(key, rows)| rows.len() > ours.get(key).map_or(0, Vec::len)) {
            return Ok(Some(format!("still has rows of the batch that were deleted from {}", layout.name())));
        }
    }
    Ok(None)
}

/// Tells of a wait that has lasted since `started`, and rests before the next look.
async fn rest(
    moving: &Moving,
    to: &mut End,
    awaited: Awaited<'_>,
    started: Instant,
    replica: &str,
    lacking: &str,
) -> Result<()> {
    if started.elapsed() > USUAL_TRIP {
        let is_source = moving.request.is_restore() || matches!(awaited, Awaited::Restored(_));
        let side = if is_source { "source" } else { "dest" };
        let wait = Wait::Uncopied { side, replica: replica.to_owned(), lack: lacking.to_owned() };
        if to.replica_patience.is_some_and(|patience| started.elapsed() > patience) {
            bail!("{wait}, so a failover could lose the row; try again once it has caught up");
        }
        moving.keep_waiting(Waiter::DestReplica, wait);
        to.db.ping().await?;
    }
    tokio::time::sleep((started.elapsed() / 4).clamp(Duration::from_millis(2), LONGEST_POLL)).await;
    Ok(())
}

/// For each table its keys, and none for those that a replica leaves out.
fn without<'k>(keys: &[Vec<&'k Key>], left_out: &[usize]) -> Vec<Vec<&'k Key>> {
    keys.iter()
        .enumerate()
        .map(|(table, keys)| if left_out.contains(&table) { Vec::new() } else { keys.clone() })
        .collect()
}

async fn poll(moving: &Moving, to: &mut End, replicas: &mut [(Probe, Standby)], awaited: Awaited<'_>) -> Result<()> {
    let (mut token, mut twins) = (None, Vec::new());
    match awaited {
        Awaited::Copies(_) => token = Some(stamp(to).await?),
        Awaited::Vacancies(_) => {}
        Awaited::Restored(keys) => {
            for (table, keys) in keys.iter().enumerate() {
                twins.push(if to.layouts[table].is_keyless() {
                    to.counts(table, keys).await?
                } else {
                    Counts::default()
                });
            }
        }
    }
    let is_written = !matches!(awaited, Awaited::Vacancies(_));
    let needs_mark = is_written && !to.has_caught_up && replicas.iter().any(|(_, one)| !one.gets_stamps);
    let mark = if needs_mark { to.db.engine.log_mark().await? } else { None };
    let started = Instant::now();
    for (replica, Standby { gets_stamps, left_out, .. }) in
        replicas.iter_mut().filter(|(_, one)| is_written || !one.gets_stamps)
    {
        loop {
            let lacking = async {
                let db = replica.db().await?;
                db.suit(to.db.server(), tables_of(&to.layouts)).await?;
                if let Some(mark) = mark.filter(|_| !*gets_stamps)
                    && db.engine.is_before(mark).await?
                {
                    return Ok(Some("does not have the batch yet".to_owned()));
                }
                match awaited {
                    Awaited::Vacancies(keys) => leftover(db, to, &without(keys, left_out)).await,
                    Awaited::Copies(parts) => {
                        let parts =
                            Vec::from_iter(parts.iter().copied().filter(|part| !left_out.contains(&part.table)));
                        shortfall(moving, db, &to.layouts, token.as_ref().filter(|_| *gets_stamps), &parts).await
                    }
                    Awaited::Restored(keys) => restored_shortfall(db, to, &without(keys, left_out), &twins).await,
                }
            };
            let lacking = lacking.await.unwrap_or_else(|error| {
                replica.close();
                Some(format!("cannot be read: {error}"))
            });
            let Some(lacking) = lacking else { break };
            rest(moving, to, awaited, started, &replica.address.name(), &lacking).await?;
        }
    }
    to.has_caught_up |= is_written;
    Ok(())
}

/// One of `awaited` that has yet to store the log up to `written`, and how it stands.
fn straggler(followers: &[Follower], awaited: &[Follower], written: u64) -> Option<(String, String)> {
    let mut waiting = Vec::from_iter(awaited);
    let has_it = |follower: &&Follower| follower.stored.is_some_and(|stored| stored >= written);
    for follower in followers.iter().filter(has_it) {
        waiting.iter().position(|own| own.key() == follower.key()).map(|ordinal| waiting.swap_remove(ordinal));
    }
    let standby = waiting.pop()?;
    let lacking = match followers.iter().any(|follower| follower.key() == standby.key() && !has_it(&follower)) {
        true => "does not have the batch yet",
        false => "has disconnected; if it is gone for good, kill the run and start it again with ignore_replica",
    };
    let slot = standby.slot.as_ref().map(|slot| format!(" on the slot {slot}")).unwrap_or_default();
    Some((format!("{}{slot}", standby.name), lacking.to_owned()))
}

/// A standby that has the log on its own disk applies it before it takes over.
async fn poll_standbys(
    moving: &Moving,
    to: &mut End,
    standbys: &mut [(Option<Probe>, Vec<Follower>)],
    rows: Awaited<'_>,
) -> Result<()> {
    let written = to.db.engine.log_position().await?.unwrap_or(0);
    let started = Instant::now();
    for (relay, awaited) in standbys {
        loop {
            let straggler = match relay {
                None => straggler(&to.db.engine.followers().await?, awaited, written),
                Some(relay) => match async { relay.db().await?.engine.followers().await }.await {
                    Ok(followers) => straggler(&followers, awaited, written),
                    Err(error) => {
                        relay.close();
                        Some((relay.address.name(), format!("cannot be read: {error}")))
                    }
                },
            };
            let Some((standby, lacking)) = straggler else { break };
            rest(moving, to, rows, started, &standby, &lacking).await?;
        }
    }
    Ok(())
}

/// Comes before `keys` are written.
pub async fn wait_for_vacancies(moving: &Moving, to: &mut End, keys: &[Vec<&Key>]) -> Result<()> {
    wait(moving, to, Awaited::Vacancies(keys)).await
}

pub async fn wait_for_copies(moving: &Moving, archive: &mut End, parts: &[&Part]) -> Result<()> {
    wait(moving, archive, Awaited::Copies(parts)).await
}

pub async fn wait_for_restored(moving: &Moving, production: &mut End, keys: &[Vec<&Key>]) -> Result<()> {
    wait(moving, production, Awaited::Restored(keys)).await
}

async fn wait(moving: &Moving, to: &mut End, awaited: Awaited<'_>) -> Result<()> {
    to.lookout.look(&mut to.db, &to.layouts).await?;
    let is_empty = match awaited {
        Awaited::Copies(parts) => parts.is_empty(),
        Awaited::Restored(keys) | Awaited::Vacancies(keys) => keys.iter().all(Vec::is_empty),
    };
    if is_empty || !to.has_replicas() {
        return Ok(());
    }
    if !to.replicas.is_empty() {
        let mut replicas = std::mem::take(&mut to.replicas);
        let result = poll(moving, to, &mut replicas, awaited).await;
        to.replicas = replicas;
        result?;
    }
    if !to.standbys.is_empty() && !matches!(awaited, Awaited::Vacancies(_)) {
        let mut standbys = std::mem::take(&mut to.standbys);
        let result = poll_standbys(moving, to, &mut standbys, awaited).await;
        to.standbys = standbys;
        result?;
    }
    moving.work.end_wait(Waiter::DestReplica);
    Ok(())
}
