//! An archive's years after the move: the ledger, checks, searches, exports, erasures and expiry.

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

mod archive;
mod as_source;
mod changed_tables;
mod checking;
mod copied;
mod erasing;
mod exporting;
mod guarded;
mod keepers;
mod labels;
mod late_shards;
mod lone_children;
mod narrowed;
mod rearranged;
mod regrouped;
mod relinked;
mod reporting;
mod whole;
