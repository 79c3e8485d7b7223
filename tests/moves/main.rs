//! Moving rows between real servers.

#[path = "../support/mod.rs"]
pub mod support;

use support::{Home, Server};

#[test]
fn mariadb_rows_go_to_a_new_database_and_come_back() {
    let source = Server::source().database(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, at DATETIME, v TEXT, KEY (at));
         INSERT INTO t SELECT seq, NOW() - INTERVAL (3000 - seq) HOUR - INTERVAL 30 MINUTE, concat('é中😀', seq) FROM seq_1_to_3000",
    );
    let (home, dest, before) =
        (Home::default(), Server::dest().unborn_database(), source.rows("SELECT * FROM t ORDER BY id"));
    let ends = format!("--source {} --dest {} --yes --json", source.url(), dest.url());
    let run = home.run(&format!("archive --table t --column at --older-than 1000h {ends}")).exits(0).json();
    assert_eq!((run["rows_moved"].as_u64(), source.count("t")), (Some(2000), 1000));
    assert_eq!(dest.rows("SELECT * FROM t ORDER BY id"), before[..2000]);
    home.run(&format!("restore --run {} {ends}", run["id"])).exits(0);
    assert_eq!((source.rows("SELECT * FROM t ORDER BY id"), dest.count("t")), (before, 0));
}
