//! Finds the rows that a replica of the source has with other values. Their delete would reach it, and those values are
//! in no archive.

use std::time::{Duration, Instant};

use foldhash::HashSet;

use super::moving::Problem;
use crate::archive::{End, Family, keys_by_table, rows_under};
use crate::db::{Db, DbResult, Key, Layout};
use crate::model::UnmovedReason;

/// How long a replica gets to show that it was only behind.
const PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);

/// A row that the replica lacks has nothing to lose there.
async fn differing<'a>(replica: &mut Db, layouts: &[Layout], families: &[&'a Family]) -> DbResult<Vec<&'a Family>> {
    let parts = || families.iter().flat_map(|family| &family.parts);
    let mut others: HashSet<(usize, &Key)> = HashSet::default();
    for (table, keys) in keys_by_table(layouts.len(), parts()).iter().enumerate() {
        let layout = &layouts[table];
        if layout.is_keyless() {
            continue;
        }
        let found = rows_under(replica, layout, keys).await?;
        for part in parts().filter(|part| part.table == table) {
            if found
                .get(&part.key)
                .into_iter()
                .flatten()
                .any(|row| replica.difference(layout, &part.row, row).is_some())
            {
                others.insert((table, &part.key));
            }
        }
    }
    let differs = |family: &&Family| family.parts.iter().any(|part| others.contains(&(part.table, &part.key)));
    Ok(families.iter().copied().filter(differs).collect())
}

async fn differing_once_caught_up<'a>(
    replica: &mut Db,
    source: &mut Db,
    layouts: &[Layout],
    families: &[&'a Family],
) -> DbResult<Vec<&'a Family>> {
    let suspects = differing(replica, layouts, families).await?;
    if suspects.is_empty() {
        return Ok(suspects);
    }
    let (mark, started) = (source.engine.log_mark().await?, Instant::now());
    while let Some(mark) = mark
        && started.elapsed() < PATIENCE
        && replica.engine.is_before(mark).await?
    {
        tokio::time::sleep(POLL).await;
    }
    differing(replica, layouts, &suspects).await
}

pub async fn diverged(from: &mut End, families: &[&Family]) -> Vec<Problem> {
    let End { db, layouts, own_writes, .. } = from;
    let mut problems = Vec::new();
    for replica in own_writes.replicas(db, layouts[0].name()).await {
        let found = async { differing_once_caught_up(replica.db().await?, db, layouts, families).await }.await;
        // It is down, or lacks the table or a column.
        let found = found.inspect_err(|_| replica.close()).unwrap_or_default();
        let detail = format!(
            "the replica {} has other values, which the delete would take too. If the application writes there, point the job \
             at it; otherwise repair it, or name it in ignore_replica",
            replica.address.endpoint()
        );
        problems.extend(found.iter().map(|family| Problem::new(0, family.key(), UnmovedReason::Diverged, &detail)));
    }
    problems
}
