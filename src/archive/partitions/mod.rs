//! Partitions as wholes: archiving or purging those that are due, creating the coming ones, and listing them.
//!
//! A due partition is set aside as a table that nothing else knows, copied like any rows, and dropped.
//! `docs/partitions.md` gives the stages.

mod ahead;
mod notice;
mod overview;
mod proof;
mod survey;
mod taking;

pub use ahead::{create_ahead, ddl_ahead};
pub use overview::{Entry, Overview, State, overview};
pub use survey::dry_run;
pub(super) use taking::execute;

pub use super::ranges::shown;
