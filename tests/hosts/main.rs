//! Several hosts on one store in PostgreSQL. Here a default home has joined a store of its own, so the scheduler's
//! tests run against both kinds.

#[path = "../scheduling/desk.rs"]
pub mod desk;
#[path = "../moves/place.rs"]
pub mod place;
#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../moves/scene.rs"]
pub mod scene;
#[path = "../scheduling/services.rs"]
pub mod services;
#[path = "../support/mod.rs"]
pub mod support;
#[path = "../console/terminal.rs"]
pub mod terminal;

pub mod site;

#[path = "../scheduling"]
mod scheduling_on_postgres {
    mod alerts;
    mod control;
    mod history;
    mod policies;
    mod queue;
    mod schedules;
    mod steps;
}

#[path = "."]
mod on_postgres {
    mod console;
    mod faults;
    mod joining;
    mod moves;
    mod placing;
    mod roles;
    mod upgrades;
}
