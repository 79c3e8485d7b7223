//! The pages that open over a screen, each about one thing.

mod citus;
mod conflict;
mod found;
mod group;
mod holds;
mod job;
mod minimum_ages;
mod partitions;
mod run;
mod shards;
mod survey;
mod unmoved;

pub use citus::CitusPage;
pub use found::FoundPage;
pub use group::GroupPage;
pub use holds::HoldsPage;
pub use job::JobPage;
pub use minimum_ages::MinimumAgesPage;
pub use run::RunPage;
pub use shards::ShardsPage;
pub use survey::SurveyPage;
