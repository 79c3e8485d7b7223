//! The screens behind the digits.

mod alerts;
mod archives;
mod audit;
mod connections;
mod dashboard;
mod hosts;
mod jobs;
mod runs;

use super::log::LogViewer;
use super::{SCREENS, View};

pub use runs::Runs;

/// In the order of their keys.
pub fn all() -> [Box<dyn View>; SCREENS.len()] {
    [
        Box::new(dashboard::Dashboard::new()),
        Box::new(jobs::Jobs::new()),
        Box::new(Runs::new(Default::default())),
        Box::new(connections::Connections::new()),
        Box::new(alerts::Alerts::new()),
        Box::new(audit::Audit::new()),
        Box::new(LogViewer::of_all_runs()),
        Box::new(archives::Archives::new()),
        Box::new(hosts::Hosts::new()),
    ]
}
