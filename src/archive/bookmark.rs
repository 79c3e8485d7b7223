//! Where a job's move was stopped, so that its next run goes on from there. A bookmark only ever skips rows,
//! and one that is lost or no longer fits costs a fresh start.

use std::fs;

use serde::{Deserialize, Serialize};

use super::ledger::{Cursor, Ledger};
use super::request::{Direction, Request};
use crate::db::{Row, Walk};
use crate::store::home::{if_present, make_folder, replace_file};

#[derive(Serialize, Deserialize)]
struct Bookmark {
    order: String,
    /// The last settled position, in hexadecimal.
    after: String,
    /// About how many index entries are still there before it.
    stayed: u64,
}

fn read(request: &Request, walk: &Walk) -> Option<Bookmark> {
    let bookmark: Bookmark = serde_json::from_slice(&fs::read(request.bookmark.as_ref()?).ok()?).ok()?;
    (bookmark.order == walk.order_text()).then_some(bookmark)
}

pub fn resume(request: &Request, walk: &mut Walk) {
    if let Some(bookmark) = read(request, walk) {
        walk.start = hex::decode(bookmark.after).ok().map(Row::from_bytes);
        walk.entries = walk.entries.saturating_sub(bookmark.stayed);
    }
}

/// After a complete move the next starts afresh, and so meets the rows that have come due behind this one.
pub fn write(ledger: &Ledger, walk: &Walk, is_complete: bool) {
    let Some(path) = &ledger.request.bookmark else { return };
    let (passed, left) = {
        let counters = ledger.context.meter.counters();
        (counters.passed, counters.left)
    };
    let (cursor, taken) = {
        let state = ledger.state();
        (state.cursor.clone(), state.taken)
    };
    let gone = if ledger.request.direction == Direction::Copy { 0 } else { taken.saturating_sub(left) };
    let stayed = read(&ledger.request, walk).map_or(0, |earlier| earlier.stayed) + passed.saturating_sub(gone);
    // Where every row passed has left the index, a fresh start scans nothing twice.
    let leaves_rows = !walk.exact || stayed > 0;
    let written = match cursor {
        Cursor::After(position) if !is_complete && (leaves_rows || walk.start.is_some()) => {
            let bookmark = Bookmark { order: walk.order_text(), after: hex::encode(position.bytes()), stayed };
            let content = serde_json::to_vec(&bookmark).unwrap_or_default();
            path.parent().map_or(Ok(()), make_folder).and_then(|()| replace_file(path, &content))
        }
        _ if is_complete => if_present(fs::remove_file(path)).map(drop),
        _ => Ok(()),
    };
    if let Err(error) = written {
        ledger.context.warn(format!("cannot note in {} where the next run goes on: {error}", path.display()));
    }
}
