mod alert;
mod archive;
mod db;
mod import;
mod model;
mod runner;
mod scheduler;
mod store;
fn main() {}
