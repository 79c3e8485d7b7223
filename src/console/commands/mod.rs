//! What the keys set off: each asks what it must, then calls `ops`.

mod approvals;
pub mod archives;
pub mod channels;
pub mod connections;
pub mod crontab;
pub mod files;
pub mod find;
pub mod general;
pub mod groups;
pub mod holds;
pub mod inventory;
pub mod job_edits;
pub mod jobs;
mod kill;
pub mod minimum_ages;
pub mod restore;
pub mod runs;
pub mod survey;
