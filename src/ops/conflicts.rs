//! Comparing the two rows of a key that a run reported, and keeping one.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::archive::tools::conflict;
use crate::archive::{Comparison, Request, Selection, Side};
use crate::model::{Direction, UnmovedRow, invalid, refuse};
use crate::resolve::{self, Holds};
use crate::store::Store;
use crate::work::{Control, Meter, Work};

/// A source and a dest to use in place of the run's own, which were stored without their passwords.
pub type Ends = [Option<String>; 2];

/// The reported row that `key` names: as listed, or just its values.
pub async fn unmoved_row(store: &Store, run: i64, key: &str) -> Result<UnmovedRow> {
    let bare = |listed: &str| {
        let values = listed.split(", ").map(|pair| pair.split_once('=').map_or(pair, |(_, value)| value));
        values.collect::<Vec<_>>().join(",")
    };
    let rows = super::runs::unmoved(store, run).await?;
    let mut found: Vec<UnmovedRow> = rows
        .filter(|row| {
            let on_shard = row.shard.as_ref().and_then(|shard| key.strip_prefix(shard)?.strip_prefix('/'));
            [&row.key, &row.key_id, &bare(&row.key)].iter().any(|form| *form == key || Some(form.as_str()) == on_shard)
        })
        .take(100)
        .collect();
    found.dedup_by(|a, b| (a.step, &a.shard, &a.key_id) == (b.step, &b.shard, &b.key_id));
    match &found[..] {
        [row] => Ok(row.clone()),
        [] => invalid!("run {run} reported no row with the key {key}; see `stowdeck left {run}`"),
        [first, second, ..] if first.shard != second.shard => {
            invalid!("several shards have that key; write it as SHARD/{key}")
        }
        _ => invalid!("several of the run's rows have that key; give its key_id from `stowdeck left {run} --json`"),
    }
}

/// The ends of the move that reported `row`, as an archive's.
async fn request_behind(store: &Store, run: i64, row: &UnmovedRow, ends: &Ends) -> Result<Request> {
    let job = store.definition(run).await?.context("the run is no longer kept")?;
    let mut step = resolve::with_ends(store, job.steps.get(row.step - 1).context("the run has no such step")?).await?;
    let request = match resolve::shares(store, &step).await? {
        Some(shares) => {
            let share = shares.iter().find(|share| Some(&share.shard.name) == row.shard.as_ref());
            share.context("the group no longer has that row's shard")?.request(store).await?
        }
        None => {
            for (own, given) in step.connections_mut().into_iter().zip(ends) {
                given.iter().for_each(|given| own.clone_from(given));
            }
            resolve::request(store, &step).await?
        }
    };
    let selection = Selection { filter: Some("1 = 0".to_owned()), period: row.period, ..Selection::default() };
    Ok(Request { direction: Direction::Archive, selection, minimum_ages: Arc::default(), ..request })
}

pub async fn compare(store: &Store, run: i64, row: &UnmovedRow, ends: &Ends) -> Result<Comparison> {
    conflict::compare(&request_behind(store, run, row, ends).await?, &row.key_id).await
}

/// Returns the file in which the row that was given up is saved.
pub async fn resolve(
    store: &Store,
    run: i64,
    row: &UnmovedRow,
    ends: &Ends,
    keep: Side,
    seen: &Comparison,
) -> Result<PathBuf> {
    let job = store.definition(run).await?.unwrap_or_default();
    let request = request_behind(store, run, row, ends).await?;
    let holds = Holds::in_force(store).await?;
    let replicas = &request.replicas;
    let addresses = std::iter::once(&request.production).chain(&request.archive);
    let addresses = addresses.chain(&replicas.read).chain(&replicas.watched).chain(&replicas.dest);
    let servers: Vec<String> = addresses.map(resolve::server).collect();
    if let Some(hold) = holds.on_job(store, &job).await?.or(holds.on_work_at(store, &servers).await?) {
        refuse!("it would delete a row, and is {}", hold.as_reason());
    }
    let (_control, control) = tokio::sync::watch::channel(Control::default());
    let label = format!("resolve run {run}");
    let work = Work {
        store: store.clone(),
        run,
        step: row.step,
        shard: row.shard.clone(),
        label,
        takeover: false,
        control,
        meter: Meter::default(),
        replicas: Default::default(),
        log: Arc::new(drop),
    };
    let saved = conflict::resolve(work, request, &row.key_id, keep, &seen.state).await?;
    let detail = format!("run {run}: kept the {keep}'s row; the other is in {}", saved.display());
    store.audit("resolve conflict", &format!("{} {}", row.table, row.key), &detail).await?;
    Ok(saved)
}
