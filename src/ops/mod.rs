//! The operations that the CLI and the console both offer. Every rule lives here or below, and every change is audited.

pub mod adoption;
pub mod catalog;
pub mod channels;
pub mod conflicts;
pub mod connections;
pub mod consequences;
pub mod demo;
pub mod doctor;
pub mod expiry;
pub mod files;
pub mod find;
pub mod forecast;
pub mod groups;
pub mod holds;
pub mod imports;
pub mod inventory;
pub mod jobs;
pub mod minimum_ages;
pub mod moves;
pub mod runs;
pub mod scheduling;
pub mod selftest;
pub mod settings;
pub mod shards;
pub mod stats;
pub mod volumes;
