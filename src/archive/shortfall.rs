//! After a run has been undone: says which of its rows did not come back, because the archive no longer had them.

use anyhow::{Context as _, Result};

use super::end::rows_under;
use super::request::{Context, Direction, Request};
use super::survey;
use crate::db::{Db, Key, Options, PackedKeys};
use crate::model::text::count;
use crate::store::run_files::{DAMAGED_KEYS, RunFiles};

async fn describe(context: &Context, request: &Request, (files, step): &(RunFiles, usize)) -> Result<Option<String>> {
    let options = Options { label: context.label.clone(), ..request.db_options() };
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
            context.run
        )
    }))
}

/// `taken` is how many families the restore found in the archive.
pub async fn report(context: &Context, request: &Request, taken: u64) {
    let Some(moved_by) = &request.selection.moved_by else { return };
    let work = async {
        let batches = moved_by.0.moved::<PackedKeys>(moved_by.1)?;
        let listed: u64 = batches.filter_map(|keys| keys.unpack()).map(|keys| keys.len() as u64).sum();
        if taken >= listed { Ok(None) } else { describe(context, request, moved_by).await }
    };
    let found = tokio::select! {
        found = work => found,
        _ = context.stopped() => return,
    };
    match found {
        Ok(warning) => warning.into_iter().for_each(|warning| context.warn(warning)),
        Err(error) => context.warn(format!("cannot tell whether all of the run's rows are back: {error:#}")),
    }
}
