//! Turns the names in a step into addresses, passwords, shards, holds and requests.

mod connections;
mod holds;
mod passwords;
mod planning;
mod requests;
mod shards;

pub use connections::{address, bare_address, connection, server};
pub use holds::Holds;
pub use passwords::{account_secret, connection_secret};
pub use planning::{folded, for_each_share, plan, plan_for};
pub use requests::{minimum_ages, request, source_servers, with_ends};
pub use shards::{Directory, Share, group, partition_steps, shares, steps_by_shard};
