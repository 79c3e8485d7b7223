//! A PostgreSQL enum's labels are renamed after rows have been archived with them.

use crate::archive::{Archive, Kind};
use crate::scene::{Ends, Report};
use crate::support::{PrivateServer, Server};

const ALL: &str = "--where 1=1";
const RENAME: &str = "ALTER TYPE state RENAME VALUE 'open' TO 'legacy'";
const REUSE: &str = "ALTER TYPE state ADD VALUE 'open'";
const SWAP: &str = "ALTER TYPE state RENAME VALUE 'open' TO 'x'; ALTER TYPE state RENAME VALUE 'done' TO 'open';
    ALTER TYPE state RENAME VALUE 'x' TO 'done'";

/// Orders 1 to 3 are archived. The column `s` is `value` in the odd ones, and NULL in the others.
fn archived(kind: Kind, declared: &str, value: &str) -> Archive {
    let archive = Archive::new(Ends::postgres(), kind);
    archive.source.execute(&format!(
        "CREATE TYPE state AS ENUM ('open', 'done'); CREATE TYPE pair AS (n int, s state); CREATE TYPE span AS RANGE (subtype = state);
         ALTER TABLE t ADD s {declared}; ALTER TABLE line ADD s state DEFAULT 'done'; UPDATE t SET s = {value} WHERE id % 2 = 1"
    ));
    archive.take("--where id<4");
    archive
}

fn both(declared: &str, value: &str) -> [Archive; 2] {
    [Kind::Table, Kind::Files].map(|kind| archived(kind, declared, value))
}

#[test]
fn postgres_label_whose_name_has_passed_to_another_is_not_taken_for_that() {
    for (declared, value) in
        [("state", "'open'"), ("state[]", "'{open}'"), ("pair", "'(1,open)'"), ("span", "'[open,done)'")]
    {
        for archive in both(declared, value) {
            archive.source.execute("ALTER TYPE state ADD VALUE 'new' BEFORE 'open'");
            archive.bring_back("id = 3");
            archive.source.execute(RENAME);
            archive.take("--where id=3 --adopt");
            archive.source.execute(REUSE);
            archive.restore(ALL).exits(1).says("'open' is now 'legacy'");
        }
    }
}

#[test]
fn postgres_rename_that_a_run_has_seen_outlasts_a_rebuild_of_the_type() {
    for archive in both("state", "'open'") {
        archive.source.execute(RENAME);
        archive.take("--where id=5");
        archive.source.execute(
            "DROP TYPE pair, span; ALTER TYPE state RENAME TO old; CREATE TYPE state AS ENUM ('legacy', 'open', 'done');
             ALTER TABLE t ALTER s TYPE state USING s::text::state",
        );
        archive.restore(ALL).exits(1).says("'open' is now 'legacy'");
    }
}

#[test]
fn postgres_labels_are_followed_through_a_rename_of_their_column() {
    let archive = archived(Kind::Table, "state", "'open'");
    [&archive.source, &archive.dest].iter().for_each(|side| side.execute("ALTER TABLE t RENAME s TO status"));
    [RENAME, REUSE].iter().for_each(|sql| archive.source.execute(sql));
    archive.restore(ALL).exits(1).says("in status of");
    archive.dest.execute("UPDATE t SET status = 'legacy' WHERE status = 'open'");
    archive.restore(ALL).exits(0);
    assert_eq!(archive.source.count("t WHERE status = 'legacy'"), 15);
}

#[test]
fn postgres_refusal_names_every_label_and_column_that_is_to_be_changed() {
    let archive = archived(Kind::Table, "state", "'open'");
    archive.source.execute(SWAP);
    let refusal = archive.archive(&archive.flags("")).exits(1);
    assert!(refusal.err.contains(".t, 'open' is now 'done', 'done' is now 'open'; in s of"), "{}", refusal.err);
    refusal.says(".line, 'open' is now 'done', 'done' is now 'open'");
    for table in ["t", "line"] {
        archive
            .dest
            .execute(&format!("UPDATE {table} SET s = CASE s WHEN 'open' THEN 'done' WHEN 'done' THEN 'open' END"));
    }
    archive.restore("--where id=1 --adopt").exits(0);
    archive.restore(ALL).exits(0);
    assert_eq!(["t WHERE s = 'done'", "line WHERE s = 'open'"].map(|rows| archive.source.count(rows)), [15, 60]);
}

#[test]
fn postgres_filter_on_files_goes_by_a_labels_present_name() {
    let archive = archived(Kind::Files, "state", "'open'");
    archive.source.execute(SWAP);
    archive.home.run(&archive.filtered("erase --yes", "s = 'open'")).exits(0).says("no archived row");
    archive.home.run(&archive.filtered("erase --yes", "s = 'done'")).exits(0);
    assert_eq!(archive.ids("t"), [2]);
    archive.restore(&format!("{ALL} --copy-to side")).exits(1).says("its old name would be taken");

    let archive = archived(Kind::Files, "state[]", "'{open}'");
    archive.source.execute(SWAP);
    archive.home.run(&archive.filtered("erase --yes", "'open' = ANY (s)")).exits(1).says("'open' is now 'done'");
}

#[test]
fn postgres_old_name_is_not_restored_once_the_column_is_text() {
    for archive in both("state", "'open'") {
        archive.source.execute(RENAME);
        archive.take("--where id=5");
        archive.source.execute("ALTER TABLE t ALTER s TYPE text");
        archive.restore(ALL).exits(1).says("'open' is now 'legacy'");
    }
}

#[test]
fn postgres_filter_is_refused_on_a_rebuilt_enum_unless_it_has_only_gained_labels() {
    for (labels, code) in [("'new', 'open', 'done'", 0), ("'legacy', 'open'", 1), ("'done', 'open'", 1)] {
        for archive in both("state", "'open'") {
            archive.source.execute(&format!(
                "ALTER TYPE state RENAME TO old; CREATE TYPE state AS ENUM ({labels}); ALTER TABLE t ALTER s TYPE state USING NULL"
            ));
            archive.home.run(&archive.filtered("erase --yes", "s = 'open'")).exits(code);
            assert_eq!(archive.ids("t").len(), if code == 0 { 1 } else { 3 });
        }
    }
}

#[test]
fn postgres_ids_that_another_cluster_gives_to_other_labels_are_no_rename() {
    let servers = [(); 2].map(|()| PrivateServer::start("postgres", &[], &[]));
    let table = "CREATE TABLE t (id int PRIMARY KEY, v state)";
    let mut scene = Ends(Some([servers[0].server, Server::postgres()[1]]))
        .scene(&format!("CREATE TYPE state AS ENUM ('new', 'paid'); {table}; INSERT INTO t VALUES (1, 'paid')"));
    scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
    scene.archive(ALL).exits(0);
    let mut loaded = scene.source.database().clone();
    loaded.server = servers[1].server;
    loaded.server.execute(&format!("CREATE SCHEMA {}", loaded.name));
    loaded.execute(&format!("CREATE TYPE state AS ENUM ('new', 'spam', 'paid'); {table}"));
    let ids = |label| format!("SELECT enumtypid::text, oid::text FROM pg_enum WHERE enumlabel = '{label}'");
    assert_eq!(scene.source.database().rows(&ids("paid")), loaded.rows(&ids("spam")));
    let erase = format!("erase --dry-run --source {} --dest {} --table t --where", loaded.url(), scene.urls[1]);
    scene.home.run(&format!("{erase} \"v = 'spam'\"")).exits(0).says("no archived row");
    scene.home.run(&format!("{erase} \"v = 'paid'\"")).exits(0).says("1 row");
}

#[test]
fn postgres_erasure_from_a_table_sees_a_rename_that_no_run_has_seen() {
    for (change, filter) in [(RENAME, "s = 'legacy'"), (SWAP, "s = 'open'"), (SWAP, "s IN ('open', 'done')")] {
        let archive = archived(Kind::Table, "state", "'open'");
        archive.source.execute(change);
        archive.home.run(&archive.filtered("erase --yes", filter)).exits(1).says("older rows have the old name");
    }
}

#[test]
fn postgres_erasure_asks_a_known_source_and_outlives_it() {
    let mut scene = Ends::postgres()
        .scene("CREATE TYPE state AS ENUM ('open', 'done'); CREATE TABLE t (id int PRIMARY KEY, s state); INSERT INTO t VALUES (1, 'open')");
    scene.home.run(&format!("conn add shop {}", scene.urls[0])).exits(0);
    scene.urls[0] = "shop".to_owned();
    scene.archive(ALL).exits(0);
    scene.source.execute(SWAP);
    let erase = format!("erase --yes --dest {} --table t --where \"s = 'open'\"", scene.urls[1]);
    scene.home.run(&erase).exits(1).says("older rows have the old name");
    scene.home.run("conn rm shop").exits(0);
    scene.home.run(&erase).exits(0).says("erased 1 row");
}

#[test]
fn mariadb_filter_is_refused_on_an_enum_that_has_lost_a_label() {
    for archive in [Kind::Table, Kind::Files].map(|kind| Archive::new(Ends::mariadb(), kind)) {
        archive.source.execute("ALTER TABLE t ADD s ENUM('open', 'done') DEFAULT 'open'");
        archive.take("--where id=1");
        archive.source.execute("ALTER TABLE t MODIFY s ENUM('open', 'done', 'active'); UPDATE t SET s = 'active'");
        archive.home.run(&archive.filtered("erase --dry-run", "s = 'open'")).exits(0).says("1 row of");
        archive.source.execute("ALTER TABLE t MODIFY s ENUM('active', 'done')");
        archive.home.run(&archive.filtered("erase --yes", "s <> 'active'")).exits(1).says("go by other columns");
    }
}

#[test]
fn postgres_filter_on_a_table_misses_no_row_under_a_labels_old_name() {
    let archive = archived(Kind::Table, "state", "'open'");
    archive.source.execute(RENAME);
    archive.restore("--where \"s = 'legacy'\"").exits(1).says("older rows have the old name");
    archive.take("--where id=5");
    for command in ["export", "erase --yes"] {
        archive.home.run(&archive.filtered(command, "s = 'legacy'")).exits(1).says("older rows have the old name");
    }
    archive.home.run(&archive.filtered("erase --yes", "s = 'done'")).exits(0).says("no archived row");
    archive.home.run(&archive.filtered("erase --dry-run", "s IN ('open', 'legacy')")).exits(0).says("3 rows of");
    archive.dest.execute("UPDATE t SET s = 'legacy' WHERE s = 'open'");
    archive.restore("--where \"s = 'legacy'\"").exits(0).moved(9);
}
