//! One batch, in order: read, copy and verify, delete, settle. The pipeline overlaps consecutive ones.

pub mod aside;
mod backlog;
pub mod copy;
mod delete;
pub mod dest_replica;
mod diverged;
pub mod exemptions;
mod loops;
mod moving;
pub mod pipeline;
mod read;
mod read_replica;
mod roots;
mod settle;
mod shared;
mod sides;
mod sizing;
pub mod spares;
mod table_supply;

pub use backlog::Backlog;
pub use copy::{Copy, Verified, WholeWriter, copy_whole};
pub use delete::Fate;
pub use diverged::diverged;
pub use moving::{Cursor, Moving, Problem, Spent};
pub use pipeline::{Ended, Stages};
pub use read::{Next, POLL, Reader};
pub use read_replica::ReadReplica;
pub use settle::TableSettler;
pub use sides::{Batch, Deletion, Doubts, Receiver, Settler, Supply};
pub use table_supply::TableSupply;
