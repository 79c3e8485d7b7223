//! Whole partitions: taking them, and creating them ahead. `t` is the partitioned table.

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

use scene::{Ends, Scene, numbers};

/// Makes a test of each scenario on each engine.
macro_rules! on_each_engine {
    ($scenarios:tt) => {
        on_each_engine!(mariadb $scenarios);
        on_each_engine!(mysql84 $scenarios);
        on_each_engine!(postgres $scenarios);
    };
    ($kind:ident [$($scenario:ident),+ $(,)?]) => {
        mod $kind {
            $(#[test] fn $scenario() { super::$scenario(crate::scene::Ends::$kind()) })+
        }
    };
}

mod ahead;
mod campaign;
mod dropping;
mod taking;

pub const WHOLE: &str = "--whole-partitions --column made --older-than 1y";
pub const DUE_ROWS: u64 = 30;

pub fn is_postgres(ends: Ends) -> bool {
    ends.0.unwrap()[0].is_postgres()
}

/// Each range is a name and an end, and the first starts with 2020.
pub fn partitioned(ends: Ends, key: &str, ranges: &[(&str, &str)]) -> String {
    let columns = |time: &str| format!("id INT NOT NULL, made {time} NOT NULL, v INT{key}");
    if !is_postgres(ends) {
        let list =
            Vec::from_iter(ranges.iter().map(|(name, to)| format!("PARTITION {name} VALUES LESS THAN ('{to}')")));
        return format!(
            "CREATE TABLE t ({}) PARTITION BY RANGE COLUMNS (made) ({});",
            columns("DATETIME"),
            list.join(", ")
        );
    }
    let mut from = "2020-01-01";
    let create = |(name, to): &(&str, &str)| {
        let from = std::mem::replace(&mut from, to.to_string().leak());
        format!("CREATE TABLE {name} PARTITION OF t FOR VALUES FROM ('{from}') TO ('{to}');")
    };
    format!(
        "CREATE TABLE t ({}) PARTITION BY RANGE (made); {}",
        columns("TIMESTAMP"),
        String::from_iter(ranges.iter().map(create))
    )
}

pub const KEY: &str = ", PRIMARY KEY (id, made)";

/// Three due months of ten rows each, and a partition that is not due, though its first row is old.
pub fn months(ends: Ends, key: &str) -> String {
    let ranges = [
        ("p202001", "2020-02-01"),
        ("p202002", "2020-03-01"),
        ("p202003", "2020-04-01"),
        ("live", "2090-01-01"),
        ("later", "2091-01-01"),
    ];
    let month =
        |nth: u32| format!("INSERT INTO t SELECT n + {nth}0 - 10, '2020-0{nth}-15 10:00:00', 0 FROM {};", numbers(10));
    format!(
        "{}{} INSERT INTO t VALUES (31, '2020-04-01 00:00:00', 0), (32, '2089-01-01 00:00:00', 0)",
        partitioned(ends, key, &ranges),
        String::from_iter((1..=3).map(month))
    )
}

pub fn listed(scene: &Scene) -> serde_json::Value {
    scene.home.run(&format!("partitions list --source {} --table t --json", scene.urls[0])).exits(0).json()
}

pub fn names(scene: &Scene) -> String {
    let partitions = listed(scene)["partitions"].as_array().unwrap().clone();
    Vec::from_iter(partitions.iter().map(|one| one["name"].as_str().unwrap())).join(" ")
}

pub fn asides(scene: &Scene) -> usize {
    scene.source.tables().iter().filter(|name| name.starts_with("_stowdeck_aside_")).count()
}
