//! Finds the families that a replica of the source has otherwise. Their delete would reach it, and take values that are
//! in no archive, leave orphans, or halt it.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::moving::Problem;
use crate::archive::throttle::OwnWrites;
use crate::archive::{Family, Part, keys_by_table, read_by_key};
use crate::db::{Db, DbResult, Failure, Key, Layout, Lock};
use crate::model::UnmovedReason;

/// How long a replica gets to show that it was only behind.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// The rows with a value in a column that only the replica has, as in the middle of a rolling schema change.
async fn with_further_values(
    replica: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
) -> DbResult<HashSet<(usize, Key)>> {
    let mut rows = HashSet::default();
    let keys = keys_by_table(layouts.len(), families.iter().flat_map(|family| &family.parts));
    for (table, (layout, keys)) in layouts.iter().zip(keys).enumerate() {
        let columns = replica.engine.describe(layout.name()).await?.map(|theirs| theirs.columns).unwrap_or_default();
        let further = columns.iter().filter(|column| !column.generated && layout.table.column(&column.name).is_none());
        let Some(filter) = replica.unlike_defaults(further) else { continue };
        match replica.fetch_keys(layout, &keys, Lock::None, Some(&filter)).await {
            Ok(judged) => rows.extend(judged.into_iter().filter(|(has, _)| *has).map(|(_, key)| (table, key))),
            Err(error) if error.failure == Failure::Lost => return Err(error),
            // The column has no default to compare with.
            Err(_) => rows.extend(keys.into_iter().map(|key| (table, key.clone()))),
        }
    }
    Ok(rows)
}

async fn differing<'a>(replica: &mut Db, layouts: &[Layout], families: &[&'a Family]) -> DbResult<Vec<&'a Family>> {
    let keys = Vec::from_iter(families.iter().map(|family| family.key()));
    let theirs = read_by_key(replica, layouts, &keys, None).await?;
    let theirs: HashMap<&Key, &Family> = theirs.iter().map(|family| (family.key(), family)).collect();
    let is_same = |(ours, theirs): (&Part, &Part)| {
        ours.table == theirs.table && replica.difference(&layouts[ours.table], &ours.row, &theirs.row).is_none()
    };
    let is_there = |ours: &Family| {
        let theirs = theirs.get(ours.key()).map_or(&[][..], |family| &family.parts);
        ours.parts.len() == theirs.len() && ours.parts.iter().zip(theirs).all(is_same)
    };
    Ok(families.iter().copied().filter(|family| !is_there(family)).collect())
}

async fn diverged_on(
    replica: &mut Db,
    source: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
) -> DbResult<HashSet<Key>> {
    let mut found = differing(replica, layouts, families).await?;
    if !found.is_empty() {
        let (mark, started) = (source.engine.log_mark().await?, Instant::now());
        while let Some(mark) = mark
            && started.elapsed() < PATIENCE
            && replica.engine.is_before(mark).await?
        {
            tokio::time::sleep(POLL).await;
        }
        found = differing(replica, layouts, families).await?;
    }
    let wider = with_further_values(replica, layouts, families).await?;
    let is_wider = |part: &Part| wider.contains(&(part.table, part.key.clone()));
    found.extend(families.iter().filter(|family| !wider.is_empty() && family.parts.iter().any(is_wider)));
    Ok(found.into_iter().map(|family| family.key().clone()).collect())
}

pub async fn diverged(
    own_writes: &mut OwnWrites,
    source: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
) -> Vec<Problem> {
    let mut problems = Vec::new();
    for replica in own_writes.replicas(source, &Vec::from_iter(layouts.iter().map(Layout::name))).await {
        let found = async { diverged_on(replica.db().await?, source, layouts, families).await }.await;
        // It is down, or lacks a table or a column.
        let found = found.inspect_err(|_| replica.close()).unwrap_or_default();
        let detail = format!(
            "the replica {} has other values or children, or lacks the row, and the delete would reach it. If the application \
             writes there, point the job at it; otherwise repair it, or name it in ignore_replica",
            replica.address.endpoint()
        );
        problems.extend(found.iter().map(|key| Problem::new(0, key, UnmovedReason::Diverged, &detail)));
    }
    problems
}
