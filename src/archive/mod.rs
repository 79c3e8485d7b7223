//! Moving rows. No SQL text lives here.
//!
//! The promise: a row leaves the source only inside a transaction that holds its lock and has seen
//! that it still equals, value for value, a copy that the dest has committed and returned when read
//! back. `docs/safety.md` gives the protocol and the reason for each rule.

mod adoption;
mod bookmark;
mod checksums;
pub mod conflict;
mod copier;
mod custody;
mod dest_replica;
mod discovery;
mod due;
mod end;
mod family;
pub mod files;
pub mod find;
mod gates;
mod hold;
mod journal;
mod ledger;
mod meter;
mod minimum_age;
mod mover;
mod pace;
pub mod periods;
mod pipeline;
mod plan;
mod preflight;
mod probe;
mod read_replica;
mod reader;
mod receiver;
mod records;
mod recovery;
mod remover;
mod request;
mod second_writer;
mod settle;
mod shortfall;
mod space;
mod spares;
mod steady;
mod survey;
mod throttle;
mod trail;
mod trial;

pub use adoption::adopt;
pub use discovery::find_replicas;
pub use meter::Meter;
pub use mover::{Finish, execute};
pub use plan::{Plan, plan};
pub use request::{Context, Control, Direction, Level, Log, Replicas, Request, Selection, Stop};
