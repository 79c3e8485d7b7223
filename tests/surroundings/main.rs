//! What surrounds a move: feeds, other sources, hidden keys, replicas, clocks and filters. Each test uses default
//! settings. `t` is the source table.

#[path = "../files/archive.rs"]
pub mod archive;
#[path = "../files/bucket.rs"]
pub mod bucket;
#[path = "../moves/place.rs"]
pub mod place;
#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../moves/scene.rs"]
pub mod scene;
#[path = "../support/mod.rs"]
pub mod support;

/// Makes a test of each scenario for each constructor of `$of` that is named.
macro_rules! scenarios {
    ($of:ty, [$($kind:ident),+]: $scenarios:tt) => { $(scenarios!($of, $kind $scenarios);)+ };
    ($of:ty, $kind:ident [$($scenario:ident),+ $(,)?]) => {
        mod $kind {
            $(#[test] fn $scenario() { super::$scenario(<$of>::$kind()) })+
        }
    };
}

mod ages;
mod changes;
mod clones;
mod computed;
mod durability;
mod exemptions;
mod failovers;
mod families;
mod feeds;
mod filters;
mod hidden;
mod lazy_source;
mod miscounted;
mod other_primaries;
mod ownership;
mod packets;
mod recoding;
mod recovering;
mod replicas;
mod retyped;
mod spares;
mod sql_modes;
mod stale_replicas;
mod twins;

/// By this name `tests/run` skips them where DuckDB and MinIO cannot be installed.
#[path = "."]
mod duckdb {
    mod files;
}

pub const OLD: &str = "--column created --older-than 70d";
pub const ALL: &str = "--where 1=1";

/// `old` rows from 2020, and then 40 from yesterday.
pub fn dated(ends: scene::Ends, old: u32) -> String {
    let yesterday = (jiff::Timestamp::now() - jiff::SignedDuration::from_hours(24)).strftime("%Y-%m-%d %H:%M:%S");
    let (time, cast) = match ends.0 {
        Some([source, _]) if source.is_postgres() => ("TIMESTAMP", "::timestamp"),
        _ => ("DATETIME", ""),
    };
    format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, v VARCHAR(20), created {time}); CREATE INDEX by_created ON t (created);
         INSERT INTO t SELECT n, concat('v', n), (CASE WHEN n <= {old} THEN '2020-01-15 00:00:00' ELSE '{yesterday}' END){cast} FROM {}",
        scene::numbers(old + 40)
    )
}

pub fn counts(scene: &scene::Scene) -> [u64; 2] {
    [scene.source.count("t"), scene.dest.count("t")]
}
