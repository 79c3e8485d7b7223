//! Where a job's move was stopped, so that its next run goes on from there. A bookmark only ever skips rows,
//! and one that is lost or no longer fits costs a fresh start.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::archive::Request;
use crate::db::{Row, Walk};
use crate::model::Direction;
use crate::store::{if_present, make_folder, replace_file};
use crate::work::{Counters, Work};

#[derive(Serialize, Deserialize)]
struct Bookmark {
    order: String,
    /// The last settled position, in hexadecimal.
    after: String,
    /// About how many index entries are still there before it.
    #[serde(rename = "stayed")]
    remaining: u64,
}

fn read(request: &Request, walk: &Walk) -> Option<Bookmark> {
    let bookmark: Bookmark = serde_json::from_slice(&fs::read(request.bookmark.as_ref()?).ok()?).ok()?;
    (bookmark.order == walk.order_text()).then_some(bookmark)
}

pub fn resume(request: &Request, walk: &mut Walk) {
    if let Some(bookmark) = read(request, walk) {
        walk.start = hex::decode(bookmark.after).ok().map(Row::from_bytes);
        walk.entries = walk.entries.saturating_sub(bookmark.remaining);
    }
}

/// After a complete move the next starts afresh, and so meets the rows that have come due behind this one.
pub fn write(work: &Work, request: &Request, walk: &Walk, (reached, taken): (Option<&Row>, u64), is_complete: bool) {
    let Some(path) = &request.bookmark else { return };
    let Counters { passed, unmoved, .. } = *work.meter.counters();
    let deleted = if request.direction == Direction::Copy { 0 } else { taken.saturating_sub(unmoved) };
    let remaining = read(request, walk).map_or(0, |earlier| earlier.remaining) + passed.saturating_sub(deleted);
    // Where every row passed is gone from the index, a fresh start scans nothing twice.
    let leaves_rows = !walk.exact || remaining > 0;
    let written = match reached {
        Some(position) if !is_complete && (leaves_rows || walk.start.is_some()) => {
            let bookmark = Bookmark { order: walk.order_text(), after: hex::encode(position.bytes()), remaining };
            let content = serde_json::to_vec(&bookmark).unwrap_or_default();
            path.parent().map_or(Ok(()), make_folder).and_then(|()| replace_file(path, &content))
        }
        _ if is_complete => if_present(fs::remove_file(path)).map(drop),
        _ => Ok(()),
    };
    if let Err(error) = written {
        work.warn(format!("cannot note in {} where the next run goes on: {error}", path.display()));
    }
}
