//! Groups of shards, the inventory, and connections as DBAs have them, against real servers.

#[path = "../scheduling/desk.rs"]
pub mod desk;
#[path = "../support/mod.rs"]
pub mod support;

mod connections;
mod definitions;
mod groups_mariadb;
mod inventory;
mod option_files;
mod secrets_mariadb;
pub mod shop;
