//! The console, driven by keys through a real pseudo-terminal.

mod attention;
mod editor;
mod files;
mod fleet;
mod guards;
mod journeys;
mod logs;
mod manners;
mod sample_home;
mod screens;
#[path = "../support/mod.rs"]
pub mod support;
mod survey;
pub mod terminal;

fn shell_job(name: &str, command: &str) -> String {
    format!("[[job]]\nname = '{name}'\n[[job.step]]\nkind = 'shell'\ncommand = '''{command}'''\n")
}
