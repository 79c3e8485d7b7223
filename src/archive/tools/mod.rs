//! Work on an archive that moves no batch.

mod adoption;
mod branches;
pub mod conflict;
mod file_expiry;
mod find;
mod shortfall;
mod table_expiry;
mod verify;

pub use adoption::adopt;
pub use branches::{Branch, Tie, branches};
pub use conflict::{ColumnPair, Comparison, Side};
pub use file_expiry::{ExpiryRule, FileExpiry, expire_files, preview_file_expiry};
pub use find::{MOST_ROWS, Sighting, find_rows};
pub use shortfall::report_shortfall;
pub use table_expiry::{ExpiringTable, drop_expired_tables, preview_table_expiry};
pub use verify::{Verification, describe_files, verify_files};
