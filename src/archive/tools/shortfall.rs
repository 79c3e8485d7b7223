//! After a restore: says which rows did not come back, because they were not where it looked.

use anyhow::{Context, Result, bail};

use crate::archive::journal::TablePair;
use crate::archive::plan::{records, survey};
use crate::archive::{Request, rows_under};
use crate::db::{Db, Key, PackedKeys, TableName};
use crate::model::{Address, Direction, LedgerAction, LedgerEntry, count};
use crate::store::{DAMAGED_KEYS, RunFiles};
use crate::work::Work;

/// Where the rows cannot be looked for by their keys, only their number can tell.
fn by_number(work: &Work, absent: u64) -> Option<String> {
    (absent > 0).then(|| {
        format!(
            "{} of the rows that the run moved did not come back now. Unless `stowdeck left {}` lists them, the archive no \
             longer had them: they were restored earlier, have expired, or were deleted",
            count(absent),
            work.run
        )
    })
}

async fn describe(
    work: &Work,
    request: &Request,
    (files, step): &(RunFiles, usize),
    taken: u64,
) -> Result<Option<String>> {
    let batches = files.moved::<PackedKeys>(*step)?;
    let listed: u64 = batches.filter_map(|keys| keys.unpack()).map(|keys| keys.len() as u64).sum();
    let recipes: Vec<TablePair> = files.key_recipes(*step)?;
    if recipes.iter().any(|recipe| recipe.digested.is_some()) {
        return Ok(by_number(work, listed.saturating_sub(work.meter.counters().moved)));
    }
    if taken >= listed {
        return Ok(None);
    }
    let options = request.db_options(&work.label);
    let mut production = Db::connect(&request.production, &options).await?;
    let root = survey::production_members(&mut production, request).await?.remove(0);
    if root.is_keyless() || recipes.iter().any(|recipe| recipe.key != root.key) {
        return Ok(by_number(work, listed - taken));
    }
    let layout = root.layout(&root.production, Direction::Archive).keys_only();
    let (mut absent, mut first) = (0, None);
    for packed in files.moved::<PackedKeys>(*step)? {
        let keys = packed.unpack().context(DAMAGED_KEYS)?;
        let keys: Vec<&Key> = keys.iter().collect();
        let present = rows_under(&mut production, &layout, &keys).await?;
        for key in keys.into_iter().filter(|key| !present.contains_key(key)) {
            absent += 1;
            first.get_or_insert_with(|| production.show_named(layout.key_fields(), key));
        }
    }
    Ok(first.map(|first| {
        format!(
            "{} lacks {} of the rows that the run moved, such as {first}. Unless `stowdeck left {}` lists them, \
             the archive no longer had them: they have expired, or were deleted",
            layout.name(),
            count(absent),
            work.run
        )
    }))
}

/// Where the run put its rows, if the connection or the group leads elsewhere now.
async fn other_archive(work: &Work, request: &Request) -> Result<Option<String>> {
    let root = TableName::parse(&request.table, request.production.database()).unwrap_or_default();
    let (run, here) =
        (request.files.run.as_ref().map(|(_, run, _)| *run), request.archive.as_ref().map(Address::location));
    let mut entries = work.store.ledger().await?;
    entries.retain(|own| {
        (own.run, own.action, &own.shard) == (run, LedgerAction::Archive, &work.shard) && own.table == root.to_string()
    });
    let name = survey::archive_name(request, &root, &root).to_string();
    let is_here =
        |own: &LedgerEntry| own.dest_at == here && own.archive_table.iter().all(|own| own.eq_ignore_ascii_case(&name));
    let place =
        |own: &LedgerEntry| Some(format!("{} in {}", own.archive_table.as_ref()?, own.dest_at.as_ref()?.trim()));
    Ok(entries.first().filter(|_| !entries.iter().any(is_here)).and_then(place))
}

/// A former partition of the archive that still has rows.
async fn detached_partition(work: &Work, request: &Request) -> Result<Option<TableName>> {
    let Some(dest) = request.archive.as_ref().filter(|dest| !dest.is_files()) else { return Ok(None) };
    let root = TableName::parse(&request.table, request.production.database()).unwrap_or_default();
    let mut archive = Db::connect(dest, &request.db_options(&work.label)).await?;
    let Ok(Some(table)) = archive.engine.describe(&survey::archive_name(request, &root, &root)).await else {
        return Ok(None);
    };
    Ok(records::detached_from(&mut archive, &table).await?.pop())
}

/// `taken` is how many root rows the restore found in the archive.
pub async fn report_shortfall(work: &Work, request: &Request, taken: u64) -> Result<()> {
    let Some(moved_by) = &request.selection.moved_by else { return Ok(()) };
    let found = tokio::select! {
        found = describe(work, request, moved_by, taken) => found,
        _ = work.stopped() => return Ok(()),
    };
    match found {
        Ok(None) => {}
        Ok(Some(warning)) => match other_archive(work, request).await? {
            Some(place) => bail!(
                "not all of the run's rows are back: it archived them to {place}, and its dest leads elsewhere now. \
                 Point that there again, or restore from there with --dest"
            ),
            None if let Some(partition) = detached_partition(work, request).await? => bail!(
                "not all of the run's rows are back, and {partition}, which was detached from the archive, may have the \
                 rest. Attach it, and restore again"
            ),
            None => work.warn(warning),
        },
        Err(error) => work.warn(format!("cannot tell whether all of the run's rows are back: {error:#}")),
    }
    Ok(())
}
