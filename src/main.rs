mod db;
mod model;
mod store;
fn main() {}
