//! The pages that open over a screen, each about one thing.

mod conflict;
mod job;
mod run;
mod stayed;
mod tables;

pub use job::JobPage;
pub use run::RunPage;
pub use stayed::StayedPage;
pub use tables::TablesPage;
