//! Past max_allowed_packet a server gives NULL or nothing for some values, and only warns.

use crate::ALL;
use crate::changes::in_files;
use crate::scene::{Ends, Report};
use crate::support::{PrivateServer, Server};

const SMALL: &str = "--max-allowed-packet=1M";

#[test]
fn mysql84_document_that_the_server_will_not_print_stays() {
    let small = PrivateServer::start("mysql", &[SMALL], &[]);
    // It is printed with a space after each comma.
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, concat('[', repeat('true,', 190000), '7]')), (2, '[]')";
    let ends = Ends(Some([small.server, Server::mysql84()]));
    let [table, files] = [ends.scene(sql), in_files(ends.scene(sql))];
    table.archive(ALL).exits(3).says("max_allowed_packet").moved(1).left(&["id=1 rejected j"]);
    files.archive(ALL).exits(3).says("max_allowed_packet").moved(1).left(&["id=1 rejected"]);
    for scene in [table, files] {
        assert_eq!(scene.source.rows("SELECT json_length(j) FROM t WHERE id = 1"), ["190001"]);
    }
}

#[test]
fn mysql84_documents_that_cannot_be_read_are_not_equal() {
    let small = PrivateServer::start("mysql", &[SMALL], &[]);
    let table = |last: u8| {
        format!(
            "CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, concat('[', repeat('true,', 190000), '{last}]'))"
        )
    };
    let scene = Ends(Some([small.server; 2])).scene(&table(1)).with_dest(&table(2));
    scene.archive("--where id=1 --adopt").exits(3).left(&["id=1 conflict j"]);
    scene
        .home
        .run(&format!("export --dest {} --table t --format csv", scene.urls[1]))
        .exits(1)
        .says("max_allowed_packet");
}

#[test]
fn mariadb_archive_gives_a_long_text_in_another_character_set() {
    let small = PrivateServer::start("mariadb", &[SMALL], &[]);
    for is_by_run in [true, false] {
        let scene = Ends(Some([Server::source(), small.server])).scene(
            "CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT) CHARSET cp1251; INSERT INTO t VALUES (1, repeat(_cp1251 0xE0, 700000))",
        );
        scene.archive(ALL).exits(0).moved(1);
        scene.source.execute("ALTER TABLE t CONVERT TO CHARACTER SET utf8mb4");
        if is_by_run { scene.restore_run(1, "") } else { scene.restore(ALL) }.exits(0).moved(1);
        assert_eq!(scene.source.count("t WHERE v = repeat(_utf8mb4 0xD0B0, 700000)"), 1);
    }
}

#[test]
fn mariadb_row_past_the_sources_limit_moves_to_a_dest_that_takes_it() {
    let small = PrivateServer::start("mariadb", &[SMALL], &[]);
    let scene = Ends(Some([small.server, Server::dest()])).scene(
        "CREATE TABLE t (id INT PRIMARY KEY, a LONGBLOB, b LONGBLOB); INSERT INTO t VALUES (1, repeat('a', 700000), repeat('b', 700000))",
    );
    scene.archive(ALL).exits(0).moved(1);
    assert_eq!(scene.dest.rows("SELECT length(a), length(b) FROM t"), ["700000|700000"]);
}
