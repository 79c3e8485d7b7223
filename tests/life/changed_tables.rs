//! Expiry, erasure and export where the archive's columns are no longer, or never were, just like the source's.

use crate::archive::{Archive, KINDS, Kind, oldest_age};
use crate::scene::{Ends, Report};
use crate::support::{PrivateServer, Server};

fn a_filled_in_date_is_no_age(ends: Ends, kind: &str) {
    let scene = ends.scene(&format!(
        "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, made {kind} NOT NULL DEFAULT '1971-01-01 00:00:00');
         INSERT INTO t VALUES (1, '2020-01-15 00:00:00'), (2, '2020-01-16 00:00:00'), (3, '2005-01-15 00:00:00')"
    ));
    scene.archive("--column made --older-than 30d --where 'id < 3'").exits(0);
    scene.source.execute("ALTER TABLE t RENAME COLUMN made TO created");
    scene
        .archive(&format!("--column created --older-than 30d --keep-archive {}", oldest_age()))
        .exits(0)
        .says("expired");
    assert_eq!(scene.dest.rows("SELECT id FROM t ORDER BY id"), ["1", "2"]);
    let purge = format!("archive --source {} --table t --column created --older-than 1y --purge --yes", scene.urls[1]);
    scene.home.run(&format!("{purge} --where 'id > 0'")).exits(0);
    assert_eq!(scene.dest.count("t"), 2);
}

#[test]
fn mariadb_a_filled_in_date_is_no_age() {
    ["DATETIME", "TIMESTAMP"].into_iter().for_each(|kind| a_filled_in_date_is_no_age(Ends::mariadb(), kind));
}

#[test]
fn postgres_a_filled_in_date_is_no_age() {
    a_filled_in_date_is_no_age(Ends::postgres(), "timestamptz");
}

#[test]
fn sqlite_a_filled_in_date_is_no_age() {
    a_filled_in_date_is_no_age(Ends::sqlite(), "DATETIME");
}

#[test]
fn mariadb_rows_that_were_filed_by_one_column_do_not_expire_by_it_under_another() {
    for archive in KINDS.map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.source.execute(
            "ALTER TABLE t ADD closed DATE, ADD KEY (closed); UPDATE t SET closed = '2020-03-01' WHERE id > 1",
        );
        archive.take("");
        let flags = archive.flags(&format!("--keep-archive {}", oldest_age()));
        archive.archive(&flags.replace("created", "closed")).exits(0);
        assert_eq!(archive.ids("t").len(), 30);
    }
}

#[test]
fn mariadb_an_erasure_takes_no_text_for_a_number_and_no_other_spelling() {
    for archive in KINDS.map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.source.execute("UPDATE t SET v = ELT(id, '77', '77ab', 'bob', 'BOB') WHERE id <= 4");
        archive.take("--where 'id <= 2'");
        archive.source.execute("ALTER TABLE t MODIFY v VARCHAR(20) COLLATE utf8mb4_bin");
        archive.take("");
        let erase = |filter: &str| archive.home.run(&archive.filtered("erase --yes", filter));
        erase("v = 77").exits(1).says("write '77'");
        erase("lower(v) + 0 = 77").exits(1).says("the server warns");
        erase("v = 'bob'").exits(if archive.kind == Kind::Files { 0 } else { 1 });
        erase("v COLLATE utf8mb4_bin = 'bob'").exits(0);
        assert_eq!(archive.ids("t")[..3], [1, 2, 4]);
    }
}

#[test]
fn mariadb_a_child_is_not_linked_by_text_to_a_number() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY); CREATE TABLE c (id INT PRIMARY KEY, ref VARCHAR(40));
         INSERT INTO t VALUES (7); INSERT INTO c VALUES (1, '7'), (2, '7f3c')",
    );
    scene.archive("--where id=7 --child 'c(ref)=t(id)'").exits(1).says("give it the parent's type");
    assert_eq!(scene.source.count("c"), 2);
}

#[test]
fn mariadb_a_set_keeps_its_empty_member() {
    let scene = Ends::mariadb()
        .scene("CREATE TABLE t (id INT PRIMARY KEY, s SET('', 'a')); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3)");
    scene.archive("--where 'id > 0'").exits(3);
    assert_eq!(scene.source.rows("SELECT s + 0 FROM t ORDER BY id"), ["1", "3"]);
}

#[test]
fn mariadb_nothing_expires_by_a_name_that_has_passed_to_another_column() {
    for archive in KINDS.map(|kind| Archive::new(Ends::mariadb(), kind)) {
        let closed =
            "closed DATE AFTER created, ADD KEY (closed); UPDATE t SET closed = '2020-03-01' + INTERVAL id DAY";
        archive.source.execute(&format!("ALTER TABLE t ADD {closed}"));
        archive.take("");
        archive.source.execute("ALTER TABLE t CHANGE created opened DATE, CHANGE closed created DATE");
        archive.archive(&archive.flags(&format!("--keep-archive {}", oldest_age()))).says("seem");
        assert_eq!(archive.ids("t").len(), 30);
    }
}

#[test]
fn mariadb_children_do_not_change_parents_when_their_key_points_elsewhere() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, no INT NOT NULL UNIQUE); INSERT INTO t VALUES (1, 2), (2, 1);
         CREATE TABLE c (id INT PRIMARY KEY, t INT, CONSTRAINT up FOREIGN KEY (t) REFERENCES t (id)); INSERT INTO c VALUES (1, 1), (2, 2)",
    );
    scene.archive("--where 'id > 0' --with-children").exits(0);
    scene.source.execute("ALTER TABLE c DROP FOREIGN KEY up; ALTER TABLE c ADD FOREIGN KEY (t) REFERENCES t (no)");
    scene.archive("--where 'id > 0' --with-children").exits(1).says("would change parents");
    scene.restore("--where id=1").exits(1).says("would change parents");
    scene.dest.execute("UPDATE c SET t = 3 - t");
    scene.restore("--where id=1 --adopt").exits(0);
    assert_eq!(scene.source.rows("SELECT id FROM c"), ["1"]);
}

#[test]
fn postgres_a_child_that_has_another_parent_now_does_not_join_its_old_archive_alone() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1); CREATE TABLE u (id INT PRIMARY KEY); INSERT INTO u VALUES (1);
         CREATE TABLE c (id INT PRIMARY KEY, p INT CONSTRAINT up REFERENCES t); INSERT INTO c VALUES (1, 1)",
    );
    scene.archive("--where 'id > 0' --with-children").exits(0);
    scene
        .source
        .execute("ALTER TABLE c DROP CONSTRAINT up, ADD FOREIGN KEY (p) REFERENCES u; INSERT INTO c VALUES (2, 1)");
    let alone = format!("archive {} --table c --where id=2 --yes", scene.ends());
    scene.home.run(&alone).exits(1).says("wrong parents");
    scene.home.run(&format!("{alone} --dest-table c_of_u")).exits(0);
    assert_eq!([scene.dest.table("c"), scene.dest.table("c_of_u")], ["1|1", "2|1"]);
}

#[test]
fn postgres_an_erasure_reads_a_time_in_the_sources_zone() {
    let source = PrivateServer::start("postgres", &["--timezone=Asia/Tokyo"], &[]);
    let scene = Ends(Some([source.server, Server::postgres()[0]])).scene(
        "CREATE TABLE t (id int PRIMARY KEY, made timestamptz); INSERT INTO t VALUES (1, '2015-01-01 20:00Z'), (2, '2015-01-02 20:00Z')",
    );
    scene.archive("--where 'id > 0'").exits(0);
    scene
        .home
        .run(&format!("erase --dest {} --table t --where \"made::date = '2015-01-02'\" --yes", scene.urls[1]))
        .exits(0);
    assert_eq!(scene.dest.rows("SELECT id FROM t"), ["2"]);
}

#[test]
fn postgres_an_erasure_reads_a_date_in_the_sources_order() {
    let source = PrivateServer::start("postgres", &["--datestyle=ISO,DMY"], &[]);
    let scene = Ends(Some([source.server, Server::postgres()[0]])).scene(
        "CREATE TABLE t (id int PRIMARY KEY, made date); INSERT INTO t VALUES (1, '2015-01-02'), (2, '2015-02-01')",
    );
    scene.archive("--where 'id > 0'").exits(0);
    scene.home.run(&format!("erase --dest {} --table t --where \"made = '02/01/2015'\" --yes", scene.urls[1])).exits(0);
    assert_eq!(scene.dest.rows("SELECT id FROM t"), ["2"]);
}

#[test]
fn postgres_a_restore_reads_a_time_as_its_source_would() {
    let source = PrivateServer::start("postgres", &["--datestyle=ISO,DMY", "--timezone=Asia/Tokyo"], &[]);
    let scene = Ends(Some([source.server, Server::postgres()[0]])).scene(
        "CREATE TABLE t (id int PRIMARY KEY, made timestamptz);
         INSERT INTO t VALUES (1, '2015-01-01 20:00Z'), (2, '2015-01-02 20:00Z'), (3, '2015-02-01 10:00Z')",
    );
    scene.archive("--where 'id > 0'").exits(0);
    scene.restore("--where \"made::date = '02/01/2015'\"").exits(0);
    assert_eq!(scene.source.rows("SELECT id FROM t"), ["1"]);
}

#[test]
fn mariadb_a_legal_hold_follows_a_table_that_is_rotated_out() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where 'id <= 10'");
    archive.on_it("legal-hold place --reason case").exits(0);
    archive.dest.execute("RENAME TABLE line TO old_line; CREATE TABLE line LIKE old_line");
    let purge = format!("archive --source {} --table old_line --where 1=1 --purge --yes", archive.urls[1]);
    archive.home.run(&purge).exits(1).says("legal hold");
}

#[test]
fn mariadb_no_row_is_erased_or_purged_by_a_value_that_was_filled_in() {
    let scene = Ends::mariadb().scene("CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    scene.archive("--where 'id > 0'").exits(0);
    scene.source.execute("ALTER TABLE t ADD tenant INT NOT NULL DEFAULT 1; INSERT INTO t VALUES (2, 1), (3, 2)");
    scene.archive("--where 'id > 0'").exits(0);
    let on_archive = |words: &str| scene.home.run(&format!("{words} {} --table t --yes", scene.urls[1]));
    for words in ["erase --where tenant=1 --dest", "archive --purge --where tenant=1 --source"] {
        on_archive(words).exits(1).says("need not be theirs");
    }
    on_archive("erase --where tenant=2 --dest").exits(0);
    scene.dest.execute("UPDATE t SET tenant = 2 WHERE id = 1");
    scene.archive("--where 'id > 0' --adopt").exits(0);
    on_archive("erase --where tenant=1 --dest").exits(0);
    assert_eq!(scene.dest.rows("SELECT id FROM t"), ["1"]);
}

#[test]
fn mariadb_files_give_no_number_back_as_a_label() {
    let archive = Archive::new(Ends::mariadb(), Kind::Files);
    archive.take("");
    archive.source.execute("ALTER TABLE t MODIFY customer ENUM('0', '1', '2', '3', '4')");
    archive.restore("--where id=1").exits(1).says("a number could be taken for a label");
}

#[test]
fn a_filter_on_a_renamed_column_must_name_the_old_one_too() {
    let archive = Archive::new(Ends::sqlite(), Kind::Table);
    archive.take("--where 'id <= 10'");
    archive.source.execute("ALTER TABLE t RENAME COLUMN customer TO buyer");
    archive.take("");
    for words in ["erase --yes", "export"] {
        archive.home.run(&archive.filtered(words, "buyer = 1")).exits(1).says("has lost customer");
    }
    archive.home.run(&archive.filtered("erase --yes", "customer IS NULL")).exits(1).says("has lost customer");
    let purge = format!(
        "archive --source {} --table t --where 'buyer IS NULL' --child 'line(t_id)=t(id)' --purge --yes",
        archive.urls[1]
    );
    archive.home.run(&purge).exits(1).says("has lost customer");
    archive.home.run(&archive.filtered("erase --yes", "coalesce(customer, buyer) = 1")).exits(0);
    archive.home.run(&archive.filtered("erase --yes", "id = 2")).exits(0);
    assert_eq!(archive.ids("t").len(), 23);
}

/// Each filter with the rows that are left after it, or `None` where it is refused.
fn erases(ends: Ends, tables: &str, filters: &[(&str, Option<u64>)]) {
    let scene = ends.scene(tables);
    scene.archive("--where 'id > 0'").exits(0);
    for (filter, left) in filters {
        let before = scene.dest.count("t");
        let erased = scene.home.run(&format!("erase --dest {} --table t --where \"{filter}\" --yes", scene.urls[1]));
        match left {
            Some(_) => erased.exits(0),
            None => erased.exits(1).says("could pick other rows"),
        };
        assert_eq!(scene.dest.count("t"), left.unwrap_or(before), "{filter}");
    }
}

#[test]
fn postgres_an_erasure_does_not_compare_an_enum_as_text() {
    erases(
        Ends::postgres(),
        "CREATE TYPE level AS ENUM ('low', 'medium', 'high'); CREATE TABLE t (id int PRIMARY KEY, l level);
         INSERT INTO t VALUES (1, 'low'), (2, 'high')",
        &[("l < 'medium'", None), ("l = 'low'", Some(1))],
    );
}

#[test]
fn mysql84_an_erasure_does_not_compare_json_as_text() {
    erases(
        Ends::mysql84(),
        r#"CREATE TABLE t (id INT PRIMARY KEY, j JSON); INSERT INTO t VALUES (1, '"x"'), (2, '{"n": "a"}'), (3, NULL), (4, '[1]')"#,
        &[
            ("j <> 'x'", None),
            ("j->>'$.n' = 'a'", Some(3)),
            ("j IS NULL", Some(2)),
            ("json_type(j) = 'ARRAY'", Some(1)),
        ],
    );
}

#[test]
fn mariadb_a_legal_hold_keeps_dropped_columns_and_conflicting_rows() {
    for kind in [Kind::Table, Kind::Files] {
        let archive = Archive::new(Ends::mariadb(), kind);
        archive.take("");
        archive.on_it("legal-hold place --reason case").exits(0);
        archive.source.execute("ALTER TABLE t DROP COLUMN customer");
        archive.restore("--where id=1 --drop-column customer").exits(1).says("legal hold");
    }
    let scene = Ends::sqlite().scene("CREATE TABLE t (id INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1)");
    scene.archive("--where id=1").exits(0);
    scene.source.execute("INSERT INTO t VALUES (1, 2)");
    scene.archive("--where id=1").exits(3);
    scene.home.run(&format!("legal-hold place --dest {} --table t --reason case", scene.urls[1])).exits(0);
    scene.home.run("conflict resolve 2 id=1 --keep source --yes").exits(1).says("legal hold");
    assert_eq!(scene.dest.rows("SELECT v FROM t"), ["1"]);
}

#[test]
fn mariadb_filled_in_date_is_no_age_in_a_table_of_ones_own_or_a_further_archive() {
    let table = "CREATE TABLE t (id INT PRIMARY KEY, c DATE NOT NULL DEFAULT '1970-01-01')";
    for is_own in [true, false] {
        let scene = Ends::mariadb().scene(&format!("{table}; INSERT INTO t VALUES (1, CURDATE() - INTERVAL 1 YEAR)"));
        let scene = if is_own { scene.with_dest(table) } else { scene };
        scene.archive("--where id=1").exits(0);
        scene.source.execute(
            "ALTER TABLE t CHANGE c made DATE NOT NULL DEFAULT '1970-01-01'; INSERT INTO t VALUES (2, '2001-01-01')",
        );
        if is_own {
            scene.refuses("--where id=2", "rename it there too");
            scene.dest.execute("ALTER TABLE t ADD made DATE DEFAULT '1970-01-01'");
        }
        scene.archive("--where id=2").exits(0).moved(1);
        let (dest, last) = (&scene.urls[1], if is_own { "t" } else { "cold" });
        if !is_own {
            let onward =
                format!("archive --source {dest} --dest {dest} --table t --dest-table cold --where id>0 --yes");
            scene.home.run(&onward).exits(0);
        }
        let purge = format!("archive --purge --source {dest} --table {last} --column made --older-than 7y --yes");
        scene.home.run(&purge).exits(0);
        assert_eq!(scene.dest.rows(&format!("SELECT id FROM {last}")), ["1"]);
    }
}
