//! `find`, `selftest`, and the space that a move reports.

mod find;
mod selftest;
mod space;
#[path = "../support/mod.rs"]
pub mod support;
