use serde_json::Value;

use crate::support::{Home, PrivateServer, Server};

fn is_near(estimate: &Value, real: u64) -> bool {
    (0.6..1.7).contains(&(estimate.as_f64().unwrap() / real as f64))
}

#[test]
fn mariadb_the_estimates_are_near_what_the_dest_the_binlog_and_a_rebuild_show() {
    let server = PrivateServer::start("mariadb", &["--log-bin=binlog", "--binlog-format=ROW"], &[]);
    let source = server.server.database(
        "CREATE TABLE t (id INT PRIMARY KEY, body VARCHAR(1000));
         INSERT INTO t SELECT seq, REPEAT('x', 1000) FROM seq_1_to_40000; ANALYZE TABLE t",
    );
    let (home, dest) = (Home::default(), Server::dest().unborn_database());
    let archive =
        format!("archive --source {} --table t --where 'id <= 30000' --dest {} --json", source.url(), dest.url());
    let number = |rows: Vec<String>| rows[0].split('|').find_map(|cell| cell.parse::<u64>().ok()).unwrap();
    let file_bytes =
        || {
            let name = &source.name;
            number(source.rows(&format!(
                "SELECT file_size FROM information_schema.innodb_sys_tablespaces WHERE name = '{name}/t'"
            )))
        };
    let (logged, size) = (number(source.rows("SHOW MASTER STATUS")), file_bytes());

    let plan = home.run(&format!("{archive} --dry-run")).exits(0).json();
    let run = home.run(&format!("{archive} --yes")).exits(0).says("reclaim it by ALTER TABLE").json();
    assert!(is_near(&plan["dest_bytes"], number(dest.rows("SELECT sum(length(body)) FROM t"))), "{plan}");
    assert!(is_near(&plan["log_bytes"], number(source.rows("SHOW MASTER STATUS")) - logged), "{plan}");

    let unused = &run["steps"][0]["reclaimable"][0];
    source.execute(unused["rebuild"].as_str().unwrap());
    assert!(is_near(&unused["bytes"], size - file_bytes()), "{unused}");
    assert!(unused["rebuild_needs_bytes"].as_u64().unwrap() > 10_000 * 1000, "{unused}");
    home.run("show 1").says("of free disk");
}

#[test]
fn mariadb_a_copy_frees_nothing() {
    let source = Server::source().database("CREATE TABLE t (id INT PRIMARY KEY) SELECT seq AS id FROM seq_1_to_100");
    let (from, to) = (source.url(), Server::dest().unborn_database().url());
    let copy = format!("archive --source {from} --table t --where 'id > 0' --dest {to} --keep-source --yes --json");
    assert_eq!(Home::default().run(&copy).exits(0).json()["steps"][0]["reclaimable"], serde_json::json!([]));
}
