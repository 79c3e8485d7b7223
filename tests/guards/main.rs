//! Minimum ages, previews, approvals, holds and backlogs, against real servers.

#[path = "../scheduling/desk.rs"]
pub mod desk;
#[path = "../fleet/shop.rs"]
pub mod shop;
#[path = "../support/mod.rs"]
pub mod support;

mod backlogs_mariadb;
mod clock_jumps;
mod holds;
mod holds_mariadb;
mod locked_store;
mod minimum_ages_mariadb;
mod orders;
mod read_only;
mod restores_mariadb;
mod store_lock;
mod typos_mariadb;
