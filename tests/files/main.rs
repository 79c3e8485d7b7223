//! Archives in files: in a folder and in a bucket, read by DuckDB and by LOAD DATA. `t` is the source table.

#[path = "../moves/column_types.rs"]
pub mod column_types;
#[path = "../campaign/faults.rs"]
pub mod faults;
#[path = "../campaign/oracle.rs"]
pub mod oracle;
#[path = "../moves/place.rs"]
pub mod place;
#[path = "../postgres/column_types.rs"]
pub mod postgres_column_types;
#[path = "../campaign/proxy.rs"]
pub mod proxy;
#[path = "../moves/scene.rs"]
pub mod scene;
#[path = "../support/mod.rs"]
pub mod support;
#[path = "../campaign/writer.rs"]
pub mod writer;

mod archive;
mod bucket;

/// Makes a test of each scenario, a function of an [`archive::Setup`], for each setup named.
macro_rules! scenarios {
    ([$($setup:ident),+]: $scenarios:tt) => { $(scenarios!($setup $scenarios);)+ };
    ($setup:ident [$($scenario:ident),+ $(,)?]) => {
        mod $setup {
            $(#[test] fn $scenario() { super::$scenario(crate::archive::Setup::$setup()) })+
        }
    };
}

/// By this name `tests/run` skips them all where DuckDB and MinIO cannot be installed.
#[path = "."]
mod duckdb {
    mod campaign;
    mod clouds;
    mod failures;
    mod moving;
    mod restoring;
    mod text;
    mod upkeep;
    mod values;
}
