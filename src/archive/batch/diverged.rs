//! Finds the families that a replica of the source has otherwise. Their delete would reach it, and take values that are
//! in no archive, leave orphans, or halt it.

use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};

use super::moving::Problem;
use crate::archive::throttle::OwnWrites;
use crate::archive::{Family, Part, keys_by_table, read_by_key};
use crate::db::{Column, Db, DbResult, Failure, Key, Layout, Lock, tables_of};
use crate::model::UnmovedReason;

/// How long a replica gets to show that it was only behind.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// With every column that the replica has too. A purge reads only keys, and a schema change may have begun there.
fn in_common(layout: &Layout, theirs: &[Column]) -> Layout {
    let is_theirs = |column: &&Column| theirs.iter().any(|own| own.name.to_lowercase() == column.name.to_lowercase());
    let columns = Vec::from_iter(layout.table.columns.iter().filter(is_theirs).cloned());
    let key = Vec::from_iter(layout.key_fields().map(|field| field.column.name.clone()));
    let Layout { fields, key, .. } = Layout::new(&layout.table, &columns, &key, None);
    let common = Layout { fields, key, ..layout.clone() };
    if layout.is_keyless() { common.without_key() } else { common }
}

/// The rows with a value in a column that only the replica has.
async fn with_further_values(
    replica: &mut Db,
    (layouts, theirs): (&[Layout], &[Vec<Column>]),
    families: &[&Family],
) -> DbResult<HashSet<(usize, Key)>> {
    let mut rows = HashSet::default();
    let keys = keys_by_table(layouts.len(), families.iter().flat_map(|family| &family.parts));
    for (table, (layout, keys)) in layouts.iter().zip(keys).enumerate() {
        let further = theirs[table].iter().filter(|own| !own.generated && layout.table.column(&own.name).is_none());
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

/// A replica that `is_behind` may lack rows that are on their way.
async fn differing<'a>(
    replica: &mut Db,
    layouts: &[Layout],
    families: &[&'a Family],
    is_behind: bool,
) -> DbResult<Vec<&'a Family>> {
    let keys = Vec::from_iter(families.iter().map(|family| family.key()));
    let theirs = read_by_key(replica, layouts, &keys, None).await?;
    let theirs: HashMap<&Key, &Family> = theirs.iter().map(|family| (family.key(), family)).collect();
    let is_same = |ours: &Part, theirs: &Part| {
        ours.table == theirs.table && replica.difference(&layouts[ours.table], &ours.row, &theirs.row).is_none()
    };
    let is_there = |ours: &Family| {
        let theirs = theirs.get(ours.key()).map_or(&[][..], |family| &family.parts);
        // Both are in one order.
        let mut unmatched = ours.parts.iter();
        (is_behind || ours.parts.len() == theirs.len())
            && theirs.iter().all(|theirs| unmatched.any(|ours| is_same(ours, theirs)))
    };
    Ok(families.iter().copied().filter(|family| !is_there(family)).collect())
}

/// Whether the replica has all of the source's changes, after a short wait.
async fn catches_up(replica: &mut Db, source: &mut Db) -> DbResult<bool> {
    let (Some(mark), started) = (source.engine.log_mark().await?, Instant::now()) else { return Ok(true) };
    while replica.engine.is_before(mark).await? {
        if started.elapsed() >= PATIENCE {
            return Ok(false);
        }
        tokio::time::sleep(POLL).await;
    }
    Ok(true)
}

async fn diverged_on(
    replica: &mut Db,
    source: &mut Db,
    layouts: &[Layout],
    families: &[&Family],
) -> DbResult<HashSet<Key>> {
    replica.suit(source.server(), tables_of(layouts)).await?;
    let mut theirs = Vec::new();
    for layout in layouts {
        let Some(table) = replica.engine.describe(layout.name()).await? else { return Ok(HashSet::default()) };
        theirs.push(table.columns);
    }
    let common = Vec::from_iter(layouts.iter().zip(&theirs).map(|(layout, theirs)| in_common(layout, theirs)));
    let keys = Vec::from_iter(families.iter().map(|family| family.key()));
    let lacks_key = |(ours, common): (&Layout, &Layout)| ours.key.len() != common.key.len();
    if layouts.iter().zip(&common).any(lacks_key) || layouts[0].is_keyless() && layouts[0].fields != common[0].fields {
        // Nothing tells which of its rows these are.
        return Ok(keys.into_iter().cloned().collect());
    }
    let is_as_read = layouts.iter().zip(&common).all(|(ours, common)| ours.fields == common.fields);
    let reread = if is_as_read { Vec::new() } else { read_by_key(source, &common, &keys, None).await? };
    let ours = if is_as_read { families.to_vec() } else { Vec::from_iter(&reread) };
    let mut found = differing(replica, &common, &ours, false).await?;
    if !found.is_empty() {
        let is_behind = !catches_up(replica, source).await?;
        found = differing(replica, &common, &ours, is_behind).await?;
    }
    let wider = with_further_values(replica, (layouts, &theirs), families).await?;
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
        // It is down, or keeps the account out.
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
