//! The shapes that applications' tables have, to tables and to files. `t` is the table that is archived.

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

use std::ops::Deref;

use archive::Setup;
use scene::{Ends, Report, Scene};

/// Makes a test of each scenario on each engine, into tables and into files.
macro_rules! everywhere {
    ($scenarios:tt) => {
        everywhere!(scene::Ends, mariadb $scenarios);
        everywhere!(scene::Ends, mysql84 $scenarios);
        everywhere!(scene::Ends, postgres $scenarios);
        everywhere!(scene::Ends, sqlite $scenarios);
        everywhere!(archive::Setup, mariadb_folder $scenarios);
        everywhere!(archive::Setup, postgres_folder $scenarios);
    };
    ($module:ident::$of:ident, $kind:ident [$($scenario:ident),+ $(,)?]) => {
        mod $kind {
            $(#[test] fn $scenario() { super::$scenario(crate::$module::$of::$kind()) })+
        }
    };
}

mod graphs;
mod huge_families;
mod keyless;
mod leading_keys;
mod loops;
mod partitions;
mod shared_rows;
mod stamps;
mod trees;

pub trait Target: Copy {
    fn is_postgres(self) -> bool {
        matches!(&self.with("SELECT 1").source, place::Place::Server(database) if database.server.is_postgres())
    }

    fn is_sqlite(self) -> bool {
        matches!(self.with("SELECT 1").source, place::Place::File(_))
    }

    fn with(self, sql: &str) -> Box<dyn Deref<Target = Scene>>;
}

impl Target for Ends {
    fn with(self, sql: &str) -> Box<dyn Deref<Target = Scene>> {
        Box::new(Box::new(self.scene(sql)))
    }
}

impl Target for Setup {
    fn with(self, sql: &str) -> Box<dyn Deref<Target = Scene>> {
        Box::new(self.archive(sql))
    }
}

/// The ids that the source has in each of `tables`.
pub fn ids(scene: &Scene, tables: &[&str]) -> String {
    let of = |table: &&str| scene.source.rows(&format!("SELECT id FROM {table} ORDER BY id")).join(" ");
    tables.iter().map(of).collect::<Vec<_>>().join(" / ")
}

/// Archives `rows`, which leaves the ids `remaining` in `tables`, and restores exactly those rows.
#[track_caller]
pub fn moves_and_restores(scene: &Scene, flags: &str, rows: u64, tables: &[&str], remaining: &str) {
    let contents = || tables.iter().map(|table| scene.source.exact(table)).collect::<Vec<_>>();
    let before = contents();
    scene.archive(&format!("{flags} --batch-rows 4")).exits(0).moved(rows);
    assert_eq!(ids(scene, tables), remaining);
    scene.restore("--where 1=1").exits(0).moved(rows);
    assert_eq!(contents(), before);
    scene.restore("--where 1=1").exits(0).moved(0);
}
