//! Minimum ages, previews, approvals, holds and backlogs, against real servers.

#[path = "../scheduling/desk.rs"]
pub mod desk;
#[path = "../fleet/shop.rs"]
pub mod shop;
#[path = "../support/mod.rs"]
pub mod support;

mod backlogs_mariadb;
mod holds;
mod holds_mariadb;
mod minimum_ages_mariadb;
mod orders;
mod typos_mariadb;
