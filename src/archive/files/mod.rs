//! Archives in files. The move reads, paces and deletes as it does for a table; what differs is the copy.
//!
//! A batch is staged outside the readers' path and read back before its delete. Settled batches are then published
//! together, without the rows that stayed. `docs/files.md` gives the layout and the protocol.

mod draft;
mod expire;
mod ownership;
mod plan;
mod publish;
mod recovery;
mod restore;
mod rewrite;
mod stager;
mod staging;
mod standing;
mod superseding;
mod verify;
mod wanted;

pub use expire::{Expiry, ExpiryRule, expire, preview_expiry};
pub use ownership::record_source;
pub use plan::{add_to_plan, inspect_restore};
pub use recovery::{claim, recover};
pub use restore::restore;
pub use stager::Stager;
pub use verify::{Verification, describe, verify};

use crate::model::files::{DateRange, FileOptions};
use crate::model::{Invalid, invalid, is_default};

/// What a move is asked beyond what a table needs.
#[derive(Debug, Clone, Default)]
pub struct FileRequest {
    pub options: FileOptions,
    pub dates: DateRange,
    /// The home's id, the run and the step whose rows a restore brings back.
    pub run: Option<(String, i64, usize)>,
    /// Shards may share a folder whether or not their tables are merged.
    pub shard: Option<String>,
    /// Columns that production has renamed: the name in the files, and the name now.
    pub renames: Vec<(String, String)>,
}

impl FileRequest {
    /// A named connection's kind is not known until a step runs.
    pub fn check_use(&self, has_files: bool) -> Result<(), Invalid> {
        match has_files {
            false if !is_default(&self.options) => invalid!("format and file_rows need a file:// or s3:// dest"),
            false if self.dates.is_set() => {
                invalid!("since and before need a file:// or s3:// dest; in a table, pick rows with where")
            }
            false if !self.renames.is_empty() => {
                invalid!("rename_column needs a file:// or s3:// dest; in a table, rename the column itself")
            }
            _ => Ok(()),
        }
    }
}
