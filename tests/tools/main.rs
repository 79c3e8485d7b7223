//! `doctor`, `find`, `selftest`, `survey`, bastions, blockers, the space that a move reports, and the limits on input.

mod bastion;
mod blockers;
mod doctor;
mod find;
mod input_limits;
mod selftest;
mod space;
#[path = "../support/mod.rs"]
pub mod support;
mod survey;
