//! After a run has been undone: says which of its rows did not come back, because the archive no longer had them.

use anyhow::{Context, Result};

use crate::archive::journal::TablePair;
use crate::archive::plan::survey;
use crate::archive::{Request, rows_under};
use crate::db::{Db, Key, PackedKeys};
use crate::model::{Direction, count};
use crate::store::{DAMAGED_KEYS, RunFiles};
use crate::work::Work;

async fn describe(work: &Work, request: &Request, (files, step): &(RunFiles, usize)) -> Result<Option<String>> {
    let options = request.db_options(&work.label);
    let mut production = Db::connect(&request.production, &options).await?;
    let root = survey::production_members(&mut production, request).await?.remove(0);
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

/// `taken` is how many families the restore found in the archive.
pub async fn report_shortfall(work: &Work, request: &Request, taken: u64) {
    let Some(moved_by) = &request.selection.moved_by else { return };
    let task = async {
        let batches = moved_by.0.moved::<PackedKeys>(moved_by.1)?;
        let listed: u64 = batches.filter_map(|keys| keys.unpack()).map(|keys| keys.len() as u64).sum();
        if moved_by.0.key_recipes::<TablePair>(moved_by.1)?.iter().all(|recipe| recipe.digested.is_none()) {
            return if taken >= listed { Ok(None) } else { describe(work, request, moved_by).await };
        }
        // With no key, only the number of rows can tell.
        let absent = listed.saturating_sub(work.meter.counters().moved);
        Ok((absent > 0).then(|| {
    format!(
        "{} of the rows that the run moved did not come back now. Unless `stowdeck left {}` lists them, the archive no \
         longer had them: they were restored earlier, have expired, or were deleted",
        count(absent),
        work.run
    )
}))
    };
    let found = tokio::select! {
        found = task => found,
        _ = work.stopped() => return,
    };
    match found {
        Ok(warning) => warning.into_iter().for_each(|warning| work.warn(warning)),
        Err(error) => work.warn(format!("cannot tell whether all of the run's rows are back: {error:#}")),
    }
}
