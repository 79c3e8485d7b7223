//! Archiving's speed beside pt-archiver's, and its memory.
//! Run it as `tests/run --exec cargo bench --bench archive`, with `-- PART...` for only some parts.

pub mod contenders;
mod delay;
mod measuring;
mod memory;
mod race;
mod replica;
#[path = "../../tests/support/mod.rs"]
pub mod support;
pub mod workload;

use std::cell::LazyCell;
use std::time::Duration;

use contenders::{is_wanted, require_pt_archiver};
use race::Race;
use workload::{MAIN, PARTITIONED, Shape, Workload, servers, servers_with};

fn main() {
    if is_wanted("memory") {
        memory::run();
    }
    let [mariadb, mysql] = ["mariadb", "mysql"].map(|kind| {
        LazyCell::new(move || {
            require_pt_archiver();
            servers(kind)
        })
    });
    let race = |workload| Race { servers: &mariadb, workload, purge: false, round_trip: None };
    let on_mysql = |workload| Race { servers: &mysql, workload, purge: false, round_trip: None };
    let smaller = Workload::with_due(200_000);
    let parts: [(&str, &dyn Fn()); 17] = [
        ("main", &|| race(MAIN).run("MariaDB to MariaDB", true)),
        ("earlier", &|| race(MAIN).against_earlier()),
        ("replica", &replica::run),
        ("row-by-row", &|| race(Workload::with_due(20_000)).row_by_row()),
        ("composite", &|| race(Workload { key: "tenant, id", ..smaller }).run("a composite key", false)),
        ("wide", &|| race(Workload { body_bytes: 8192, ..Workload::with_due(20_000) }).run("rows of 8 KiB", false)),
        ("delay", &|| {
            Race { round_trip: Some(Duration::from_millis(2)), ..race(smaller) }.run("2 ms on each link", false)
        }),
        ("purge", &|| Race { purge: true, ..race(MAIN) }.run("purge", false)),
        ("scattered", &|| {
            race(Workload { rows: 2_000_000, due: 20_000, scattered: true, ..MAIN }).run("scattered", false)
        }),
        ("scale", &|| race(Workload::with_due(100_000)).scale()),
        ("beyond-the-pool", &|| {
            let servers = &servers_with("mariadb", &["--innodb-buffer-pool-size=64M"]);
            Race { servers, workload: Workload::with_due(100_000), purge: false, round_trip: None }.scale()
        }),
        ("uuid", &|| race(Workload { shape: Shape::Uuid, ..smaller }).run("a UUID key", false)),
        ("children", &|| {
            race(Workload { shape: Shape::Parent, ..Workload::with_due(100_000) }).run("two child tables", false)
        }),
        ("partitioned", &|| race(PARTITIONED).run("partitioned, row by row", false)),
        ("mysql", &|| on_mysql(smaller).run("MySQL 8.4", false)),
        ("mysql-partitioned", &|| on_mysql(PARTITIONED).run("MySQL 8.4, partitioned, row by row", false)),
        ("whole-partitions", &|| on_mysql(PARTITIONED).whole_partitions()),
    ];
    parts.iter().filter(|(name, _)| is_wanted(name)).for_each(|(_, part)| part());
}
