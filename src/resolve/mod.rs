//! Turns the names in a step into addresses, passwords, shards, holds and requests.

mod connections;
mod expiries;
mod fitness;
mod holds;
mod passwords;
mod planning;
mod requests;
mod shards;
mod store;

pub use connections::{address, connection, server};
pub use expiries::{by_archive, overruled_rules};
pub use fitness::{account_note, is_local, unfitness};
pub use holds::Holds;
pub use passwords::{account_secret, connection_secret, save_password, saved_password};
pub use planning::{folded, for_each_share, plan, plan_for};
pub use requests::{minimum_ages, request, source_servers, with_ends};
pub use shards::{Directory, Share, group, partition_steps, shares, steps_by_shard};
pub use store::{STORE_SECRET, open_store, store_link};
