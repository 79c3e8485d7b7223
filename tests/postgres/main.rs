//! What is PostgreSQL's own. The scenarios that every engine shares run in `moves`, and the faults in `campaign`.

#[path = "../moves/place.rs"]
pub mod place;
#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../moves/scene.rs"]
pub mod scene;
#[path = "../support/mod.rs"]
pub mod support;

#[path = "."]
mod postgres {
    mod column_types;
    mod connections;
    mod psql_settings;
    mod random_tables;
    mod reading;
    mod standbys;
    mod tables;
    mod values;
}
