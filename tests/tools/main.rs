//! `doctor`, `find`, `selftest`, the space that a move reports, and the limits on input.

mod doctor;
mod find;
mod input_limits;
mod selftest;
mod space;
#[path = "../support/mod.rs"]
pub mod support;
