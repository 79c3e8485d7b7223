//! Work on an archive that moves no batch.

mod adoption;
mod ageing;
mod branches;
mod bundles;
pub mod conflict;
mod export;
mod feeders;
mod file_ages;
mod file_erasure;
mod file_expiry;
mod find;
mod former_names;
mod holding;
mod keepers;
mod shortfall;
mod side_table;
mod table_check;
mod table_erasure;
mod table_expiry;
pub mod tables;
mod verify;

pub use adoption::adopt;
pub use ageing::{age_out, archive_of};
pub use branches::{Branch, Tie, branches};
pub use conflict::{ColumnPair, Comparison, Side};
pub use export::{ExportFormat, Extract};
pub use file_erasure::FileErasure;
pub use file_expiry::{ExpiryRule, FileExpiry, expire_files, preview_file_expiry};
pub use find::{MOST_ROWS, Sighting, find_rows};
pub use holding::set_legal_hold;
pub use shortfall::report_shortfall;
pub use side_table::{copy_to_side_table, plan_side_table};
pub use table_check::verify_tables;
pub use table_erasure::{Doomed, TableErasure};
pub use table_expiry::{ExpiringTable, drop_expired_tables, preview_table_expiry};
pub use verify::{Verification, describe_files, verify_files};
