//! The scheduler, the runner, alerts, importers and the command line, through the real binary.

#[path = "../support/mod.rs"]
pub mod support;

mod alerts;
mod channels;
mod control;
mod crontab;
mod desk;
mod docs;
mod following;
mod hand_over;
mod history;
mod job_files;
mod mail_server;
mod merged_logs;
mod policies;
mod pt_archiver;
mod queue;
mod schedules;
mod services;
mod steps;
