//! stowdeck: a job scheduler and a database archiver behind one terminal console.
//!
//! The modules are layers. Each imports only from those listed after it in `docs/architecture.md`.

mod alert;
mod archive;
mod cli;
mod console;
mod db;
mod files;
mod import;
mod model;
mod ops;
mod resolve;
mod runner;
mod scheduler;
mod steps;
mod store;
mod work;

fn main() -> std::process::ExitCode {
    cli::main()
}
