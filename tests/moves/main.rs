//! Moving rows between real servers. `t` is the source table, and `a` its archive.

#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../support/mod.rs"]
pub mod support;

/// Makes a test of each scenario, a function of a [`scene::Ends`], for each kind of ends named.
macro_rules! scenarios {
    ([$($ends:ident),+]: $scenarios:tt) => { $(scenarios!($ends $scenarios);)+ };
    ($ends:ident [$($scenario:ident),+ $(,)?]) => {
        mod $ends {
            $(#[test] fn $scenario() { super::$scenario(crate::scene::Ends::$ends()) })+
        }
    };
}

mod bad_homes;
mod children;
mod column_types;
mod conflicts;
mod crowding;
mod custody;
mod dest;
mod failover;
mod giving_way;
mod id_runs;
mod interruptions;
mod keys;
mod links;
mod merged;
mod mistakes;
mod periods;
pub mod place;
mod random_tables;
mod reading;
mod replicas;
mod restore;
pub mod scene;
mod server_settings;
mod side_effects;
mod spans;
mod sqlite_files;
mod throttles;
mod values;
mod withdrawals;
mod writers;
