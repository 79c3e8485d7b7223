//! Archives that are partitioned, moved, or fill further ones.

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::{Ends, Report, Scene};

const OLD: &str = "--column created --older-than 30d";

fn keep() -> String {
    format!("--keep-archive {}", oldest_age())
}

fn job(scene: &Scene, name: &str, steps: &[&str]) {
    let ends = format!("source = '{}'\ndest = '{}'", scene.urls[0], scene.urls[1]);
    let step = |keys: &&str| {
        format!("[[job.step]]\nkind = 'archive'\n{ends}\ncolumn = 'created'\nolder_than = '30d'\n{keys}\n")
    };
    scene.home.apply(&format!("[[job]]\nname = '{name}'\n{}", String::from_iter(steps.iter().map(step))));
    scene.home.run(&format!("run {name} --wait")).exits(0);
}

const PARTITIONED: &str =
    "CREATE TABLE t (id int, kind text, created date, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
    CREATE TABLE bill PARTITION OF t FOR VALUES IN ('bill'); CREATE TABLE cart PARTITION OF t DEFAULT";
const ROWS: &str = "INSERT INTO t VALUES (1, 'bill', current_date - 1000), (2, 'cart', current_date - 1000)";

#[test]
fn postgres_partitions_of_an_archive_keep_their_own_rules() {
    for [long, short] in [["bill", "t"], ["t", "cart"]] {
        let scene = Ends::postgres().scene(&format!("{PARTITIONED}; {ROWS}")).with_dest(PARTITIONED);
        scene.home.run(&format!("archive {} --table {long} {OLD} --keep-archive 7y --yes", scene.ends())).exits(0);
        let second = format!("archive {} --table {short} {OLD} --keep-archive 1y --yes", scene.ends());
        scene.home.run(&second).exits(0).says("archived for 7y");
        assert_eq!(scene.dest.count("t"), 2);
    }
}

#[test]
fn postgres_step_on_a_table_is_no_successor_of_one_beside_it_on_a_partition() {
    let scene = Ends::postgres().scene(&format!("{PARTITIONED}; {ROWS}"));
    let rest = "table = 't'\nkeep_archive = '1y'";
    job(&scene, "a", &["table = 'bill'\ndest_table = 't'\nkeep_archive = '7y'", rest]);
    job(&scene, "a", &[rest]);
    assert_eq!(scene.dest.count("t"), 2);
}

#[test]
fn postgres_databases_on_one_server_are_separate_archives() {
    let mut scene = Ends::postgres().scene(&format!("{PARTITIONED}; {ROWS}"));
    let name = format!("{}_apart", scene.dest.database().name);
    scene.dest.database().server.execute(&format!("CREATE DATABASE {name}"));
    let other = scene.urls[1].replacen("/postgres?", &format!("/{name}?"), 1);
    let own = std::mem::replace(&mut scene.urls[1], other);
    job(&scene, "a", &["table = 't'\nwhere = 'id = 1'\nkeep_archive = '7y'"]);
    scene.urls[1] = own;
    job(&scene, "b", &["table = 't'\nkeep_archive = '1y'"]);
    assert_eq!(scene.dest.count("t"), 0);
}

#[test]
fn mariadb_step_for_unreferenced_rows_expires_none_that_left_with_children() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("");
    archive.archive(&format!("{OLD} --unreferenced {}", keep())).exits(0).says("with no end");
    assert_eq!(archive.dest.count("t"), 30);
}

#[test]
fn mariadb_rows_do_not_expire_before_a_job_has_moved_them_on() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.source.execute("DROP TABLE line");
    archive.take("");
    let ends = format!("source = '{}'\ndest = 'file://{}'", archive.urls[1], archive.home.path("cold").display());
    archive
        .home
        .apply(&format!("[[job]]\nname = 'on'\n[[job.step]]\nkind = 'archive'\n{ends}\ntable = 't'\nwhere = 'id = 1'"));
    archive.take(&keep()).says("is yet to move on");
    archive.home.run("run on --wait").exits(0);
    archive.take(&keep());
    assert_eq!(archive.dest.count("t"), 20);
}

#[test]
fn mariadb_onward_job_counts_for_a_child_by_another_address_and_through_a_further_archive() {
    for (table, host, keys) in
        [("line", "127.0.0.1", ""), ("t", "localhost", ""), ("t", "127.0.0.1", "keep_archive = '1y'")]
    {
        let archive = Archive::new(Ends::mariadb(), Kind::Table);
        archive.take("");
        let (next, cold) = (crate::support::Server::dest().database(""), archive.home.path("cold"));
        let job = |name: &str, source: &str, dest: &str, keys: &str| {
            let step = format!("kind = 'archive'\nsource = '{source}'\ndest = '{dest}'\ntable = '{table}'");
            let rule = if table == "t" { "column = 'created'\nolder_than = '60d'" } else { "where = 't_id = 1'" };
            archive.home.apply(&format!("[[job]]\nname = '{name}'\n[[job.step]]\n{step}\n{rule}\n{keys}"));
        };
        job("on", &archive.urls[1].replace("127.0.0.1", host), &next.url(), keys);
        job("last", &next.url(), &format!("file://{}", cold.display()), "");
        archive.take(&keep()).says("the job on is yet to move on");
        assert_eq!(["t", "line"].map(|table| archive.dest.count(table)), [30, 60]);
        archive.home.run("job rm on").exits(0);
        archive.take(&keep()).says("expired");
    }
}

#[test]
fn mariadb_rows_that_come_back_to_an_archive_do_not_expire_while_they_are_exempt() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.source.execute("DROP TABLE line");
    archive.take("");
    let ends = format!("--source {} --dest file://{} --table t", archive.urls[1], archive.home.path("cold").display());
    archive.home.run(&format!("archive {ends} --where 'id <= 10' --yes")).exits(0);
    job(&archive, "warm", &[&format!("table = 't'\nkeep_archive = '{}'", oldest_age())]);
    archive.home.run(&format!("restore {ends} --where 1=1 --dry-run")).exits(0).says("warm (keep_archive)");
    let run = archive.home.run(&format!("restore {ends} --where 1=1 --exempt 30d --yes --json")).json()["id"].clone();
    archive.home.run("run warm --wait").exits(0);
    assert_eq!(archive.dest.count("t"), 30);
    archive.home.run(&format!("exempt lift {run}")).exits(0);
    archive.home.run("run warm --wait").exits(0);
    assert_eq!(archive.dest.count("t"), 20);
}

#[test]
fn mariadb_child_is_adopted_before_its_parent_has_an_archive() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.home.run(&format!("archive {} --table line --where id=2 --yes", archive.ends())).exits(0);
    [&archive.source, &archive.dest].iter().for_each(|side| side.execute("RENAME TABLE line TO item"));
    archive.refuses(&archive.flags(""), "--adopt");
    archive.take("--adopt");
    assert_eq!(archive.dest.count("item"), 60);
}

#[test]
fn mariadb_archive_that_is_rotated_or_moved_keeps_its_rules() {
    for is_moved in [false, true] {
        let archive = Archive::new(Ends::mariadb(), Kind::Table);
        archive.source.execute("DROP TABLE line");
        archive.take("--where id=1 --keep-archive 99y");
        let elsewhere = archive.dest.database().server.database("");
        let name = if is_moved { format!("{}.t", elsewhere.name) } else { "short".to_owned() };
        archive.dest.execute(&format!("RENAME TABLE t TO {name}"));
        archive.take("--where id=2 --keep-archive 99y");
        archive.take(&format!("--dest-table {name} {}", keep())).says("archived for 99y");
        assert_eq!(archive.dest.count(&name), 29);
    }
    let files = Archive::new(Ends::mariadb(), Kind::Files);
    files.take("--where id=1 --keep-archive 99y");
    std::fs::remove_dir_all(files.home.path("cold/_stowdeck/_ledger")).unwrap();
    files.take(&keep()).says("archived for 99y");
    assert_eq!(files.ids("t").len(), 30);
}

#[test]
fn mariadb_child_does_not_expire_while_another_parent_is_kept_for_longer() {
    for kind in [Kind::Monthly, Kind::Files] {
        let archive = Archive::new(Ends::mariadb(), kind);
        archive.source.execute(
            "CREATE TABLE tag (id INT PRIMARY KEY, created DATE, KEY (created)); INSERT INTO tag VALUES (1, '2020-01-01');
             ALTER TABLE line ADD tag_id INT, ADD FOREIGN KEY (tag_id) REFERENCES tag (id); UPDATE line SET tag_id = 1",
        );
        archive.take("");
        archive.home.run(&format!("archive {} --table tag {} --yes", archive.ends(), archive.flags(""))).exits(0);
        archive.take(&keep()).says("which are kept for longer");
        archive.home.run("min-age set tag 30y --column created").exits(0);
        archive
            .on_it(&format!("expire --older-than {} --yes", oldest_age()))
            .exits(0)
            .says("other parents may be under");
        assert_eq!(archive.ids("line").len(), 60);
    }
}

#[test]
fn mariadb_restore_reads_the_plain_table_and_those_of_periods() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id<3");
    archive.take("--dest-per year");
    archive.restore("--where 'id IN (1, 11)' --dry-run").exits(0).says("the plain one, and one for each");
    archive.restore("--where 'id IN (1, 11)'").exits(0);
    archive.restore("--where 'id IN (2, 12)' --dest-per year").exits(0);
    assert_eq!(archive.source.rows("SELECT id FROM t ORDER BY 1"), ["1", "2", "11", "12"]);
    assert_eq!(archive.source.count("line"), 8);
}

#[test]
fn mariadb_restore_from_many_tables_is_checked_and_fixed_before_any_row_moves() {
    for plain in ["id<0", "id=1"] {
        let archive = Archive::new(Ends::mariadb(), Kind::Table);
        archive.take(&format!("--where {plain}"));
        archive.take("--where id<21 --dest-per month");
        archive.source.execute("ALTER TABLE t ADD more INT");
        archive.take("--dest-per month");
        archive.restore("--where 'more IS NULL' --dest-per month").exits(1);
        assert_eq!(archive.source.count("t"), 0);
        archive.restore("--where 'id = (SELECT max(id) FROM t_all WHERE id % 10 = 1)' --dest-per month").exits(0);
        assert_eq!(archive.source.rows("SELECT id FROM t"), ["21"]);
    }
}

#[test]
fn mariadb_children_that_left_first_are_named_and_come_back_last() {
    let archive = Archive::new(Ends::mariadb(), Kind::Monthly);
    let lines = format!("{} --table line --where t_id=1 --yes", archive.ends());
    archive.home.run(&format!("archive {lines}")).exits(0);
    archive.take("");
    archive.restore("--where id=1 --dest-per month").exits(0).says("line has rows that were archived alone");
    archive.home.run(&format!("restore {lines}")).exits(0);
    assert_eq!(archive.source.count("line"), 2);
}

#[test]
fn mariadb_source_that_is_renamed_keeps_both_kinds_of_table() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id=1");
    archive.take("--where id=2 --dest-per month");
    archive.source.execute("RENAME TABLE t TO u");
    let run = |verb: &str, flags: &str| {
        archive
            .home
            .run(&format!("{verb} {} --table u --dest-table t --dest-per month --yes {flags}", archive.ends()))
            .exits(0)
    };
    run("archive", &archive.flags("--where id=3 --adopt"));
    run("restore", "--where id>0");
    assert_eq!([archive.source.count("u"), archive.source.count("line")], [30, 60]);
}

#[test]
fn postgres_restore_passes_over_the_periods_of_another_database() {
    let rows = format!("{PARTITIONED}; CREATE INDEX ON t (created); {ROWS}");
    let scene = Ends::postgres().scene(&rows);
    scene.archive(OLD).exits(0);
    let server = &scene.source.database().server;
    let (schema, name) = (&scene.source.database().name, format!("{}_twin", scene.source.database().name));
    server.execute(&format!("CREATE DATABASE {name}"));
    let twin = scene.urls[0].replacen("/postgres?", &format!("/{name}?"), 1);
    let set_up = format!("CREATE SCHEMA {schema}; SET search_path = {schema}; {rows}");
    scene.home.apply(&format!(
        "[[job]]\nname = 'up'\n[[job.step]]\nkind = 'sql'\nconnection = '{twin}'\nsql = '''{set_up}'''"
    ));
    scene.home.run("run up --wait").exits(0);
    scene
        .home
        .run(&format!("archive --source {twin} --dest {} --table t {OLD} --dest-per year --yes", scene.urls[1]))
        .exits(0);
    scene.restore("--where id>0").exits(0);
    assert_eq!((scene.source.count("t"), scene.dest.count("t_all")), (2, 2));
}

#[test]
fn postgres_table_that_is_locked_beside_an_archive_holds_no_move_up() {
    let archive = Archive::new(Ends::postgres(), Kind::Monthly);
    archive.dest.execute("CREATE TABLE busy (id int)");
    let mut application = archive.dest.database().session();
    application.rows("BEGIN; LOCK TABLE busy");
    archive.take("--where id=1");
    archive.bring_back("id = 1");
    assert_eq!(archive.source.count("t"), 30);
}

#[test]
fn mariadb_restore_passes_over_the_periods_of_another_source() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.source.execute("CREATE TABLE u LIKE t; INSERT INTO u VALUES (99, 1, '2005-01-15', 'u')");
    archive.take("--where id<3");
    archive
        .home
        .run(&format!("archive {} --table u {OLD} --dest-table t --dest-per year --yes", archive.ends()))
        .exits(0);
    archive.restore("--where id>0").exits(0);
    assert_eq!((archive.source.count("t"), archive.dest.count("t_2005")), (30, 1));
}

#[test]
fn postgres_table_that_takes_the_sources_name_is_another_unless_it_has_its_rows() {
    for kind in [Kind::Table, Kind::Files] {
        let archive = Archive::new(Ends::postgres(), kind);
        archive.source.execute("DROP TABLE line");
        archive.take("--where id<4");
        let swap = |old: &str, rows: &str| {
            archive
                .source
                .execute(&format!("ALTER TABLE t RENAME TO {old}; CREATE TABLE t (LIKE {old} INCLUDING ALL); {rows}"));
        };
        swap(
            "before_change",
            "ALTER TABLE t ALTER id TYPE bigint, ADD more int; INSERT INTO t SELECT * FROM before_change",
        );
        archive.bring_back("id = 1");
        archive.take("--where id=1");
        swap(
            "retyped",
            "ALTER TABLE t ALTER v TYPE char(30); INSERT INTO t SELECT id, 9, created, v, more FROM retyped",
        );
        archive.take("--where id<0");
        swap("drained", "INSERT INTO t SELECT * FROM drained; TRUNCATE drained");
        archive.take("--where id<0");
        swap("tenant", "INSERT INTO t VALUES (30, 7, '2005-01-15', 'other')");
        archive.restore("--where id=2").exits(1).says(".tenant on");
        archive.archive(&archive.flags("")).exits(1).says("must not mix");
        assert_eq!(archive.source.count("t"), 1);
        archive.restore("--where id=2 --adopt").exits(0);
        archive.bring_back("id = 3");
    }
}

#[test]
fn postgres_table_that_becomes_a_partition_is_still_the_source() {
    let scene = Ends::postgres()
        .scene(&format!("CREATE TABLE t (id int, kind text, created date, PRIMARY KEY (id, kind)); {ROWS}"));
    scene.archive(OLD).exits(0);
    scene.source.execute(
        "ALTER TABLE t RENAME TO first; CREATE TABLE t (LIKE first INCLUDING ALL) PARTITION BY LIST (kind);
         ALTER TABLE t ATTACH PARTITION first DEFAULT",
    );
    scene.restore("--where id>0").exits(0);
    assert_eq!(scene.source.count("first"), 2);
}

#[test]
fn postgres_partition_that_is_detached_from_an_archive_keeps_its_guards() {
    let scene = Ends::postgres()
        .scene(&format!("{PARTITIONED}; {ROWS}"))
        .with_dest(&PARTITIONED.replace("TABLE bill", "TABLE kept"));
    scene.archive(OLD).exits(0);
    scene.dest.execute("ALTER TABLE t DETACH PARTITION kept");
    let erase = |words: &str| scene.home.run(&format!("erase --dest {} --table {words} --dry-run", scene.urls[1]));
    erase("t --where t.id=1").exits(1).says("was detached from");
    erase("t --where id=2").exits(0);
    scene.restore("--where id=1").exits(1).says("was detached from");
    scene.restore("--where id=2 --dry-run").exits(0);
    scene
        .home
        .run(&format!("restore --run 1 {} --yes", scene.ends()))
        .exits(1)
        .says("kept, which was detached from the archive");
    scene.archive(OLD).exits(0);
    let export = format!("export --dest {} --table t --output", scene.urls[1]);
    scene.home.run(&format!("{export} one.csv --where id=1")).exits(0).says("exported 1 row");
    scene.home.run(&format!("{export} all.csv")).exits(0).says(&format!("exported {} rows", scene.dest.count("t") + 1));
    scene.home.run(&format!("find t id=1 {}", scene.ends())).exits(0).says("kept");
    let purge = format!("archive --source {} --table kept {OLD} --purge --yes", scene.urls[1]);
    let hold = |verb: &str| scene.home.run(&format!("legal-hold {verb} --dest {} --table t", scene.urls[1])).exits(0);
    hold("place --reason case");
    scene.home.run(&purge).exits(1).says("under a legal hold");
    hold("lift");
    scene.home.run("min-age set t 50y --column created").exits(0);
    scene.home.run(&purge).exits(1).says("minimum age");
    scene.dest.execute(
        "CREATE TABLE cold (LIKE kept) PARTITION BY LIST (kind); ALTER TABLE cold ATTACH PARTITION kept DEFAULT",
    );
    scene.home.run(&purge.replace("kept", "cold")).exits(1).says("minimum age");
    assert_eq!(scene.dest.count("kept"), 1);
}

#[test]
fn postgres_hold_covers_an_archive_that_is_renamed_or_moved_and_then_attached() {
    for is_moved in [false, true] {
        let scene = Ends::postgres()
            .scene("CREATE TABLE t (id int PRIMARY KEY, created date); INSERT INTO t VALUES (1, '2020-01-01')");
        scene.archive(OLD).exits(0).moved(1);
        scene.home.run(&format!("legal-hold place --reason case --dest {} --table t", scene.urls[1])).exits(0);
        let other = format!("{}_old", scene.dest.database().name);
        let (change, name) = match is_moved {
            true => (format!("CREATE SCHEMA {other}; ALTER TABLE t SET SCHEMA {other}"), format!("{other}.t")),
            false => ("ALTER TABLE t RENAME TO t_old".to_owned(), "t_old".to_owned()),
        };
        scene.dest.execute(&format!(
            "{change}; CREATE TABLE cold (LIKE {name} INCLUDING INDEXES) PARTITION BY RANGE (id);
             ALTER TABLE cold ATTACH PARTITION {name} DEFAULT"
        ));
        let purge = format!("archive --source {} --table cold {OLD} --purge --yes", scene.urls[1]);
        scene.home.run(&purge).exits(1).says("legal hold");
        assert_eq!(scene.dest.count("cold"), 1);
    }
}

#[test]
fn postgres_children_in_a_detached_partition_keep_their_parents_in_the_archive() {
    let archive = Archive::new(Ends::postgres(), Kind::Table);
    archive.dest.execute(
        "CREATE TABLE line (id INT NOT NULL PRIMARY KEY, t_id INT NOT NULL) PARTITION BY RANGE (id); CREATE INDEX ON line (t_id);
         CREATE TABLE early PARTITION OF line FOR VALUES FROM (0) TO (4); CREATE TABLE late PARTITION OF line DEFAULT",
    );
    archive.take("");
    archive.dest.execute("ALTER TABLE line DETACH PARTITION early");
    archive.home.run(&format!("restore --run 1 {} --yes", archive.ends())).exits(1).says("was detached from");
    archive.restore("--where id=1").exits(1).says("was detached from");
    archive.on_it("erase --where id=1 --yes").exits(1).says("was detached from");
    archive.on_it("erase --where id=2 --yes").exits(0);
    archive.bring_back("id=3");
    assert_eq!([archive.dest.count("t"), archive.source.count("line")], [28, 2]);
}

#[test]
fn subquery_that_selects_a_column_of_the_outer_table_is_refused() {
    for ends in [Ends::mariadb(), Ends::postgres(), Ends::sqlite()] {
        let archive = Archive::new(ends, Kind::Table);
        archive.source.execute("CREATE TABLE picked (t_id INT); INSERT INTO picked VALUES (1)");
        for filter in [
            "id IN (SELECT id FROM picked)",
            "id IN (SELECT DISTINCT(id) FROM picked)",
            "id IN (SELECT t_id FROM picked UNION SELECT id AS t_id FROM picked)",
            "lower(v) IN (SELECT lower(v) FROM picked)",
            "id IN (WITH w AS (SELECT t_id FROM picked) SELECT id FROM w)",
        ] {
            archive.archive(&archive.flags(&format!("--where '{filter}'"))).exits(1).says("no single column");
        }
        archive.take("--where 'id > (SELECT max(t_id + id) FROM picked)'");
        archive.take("--where 'id IN (SELECT t_id FROM picked p WHERE p.t_id = id)'");
        assert_eq!(archive.ids("t"), [1]);
    }
}

#[test]
fn mariadb_labels_that_have_moved_are_picked_only_by_name() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive
        .source
        .execute("ALTER TABLE t ADD flags SET('vip', 'spam'); UPDATE t SET flags = IF(id = 1, 'vip', 'spam')");
    archive.take("--where id<3");
    archive.source.execute("ALTER TABLE t MODIFY flags SET('spam', 'new', 'vip')");
    archive.home.run(&archive.filtered("erase --yes", "flags & 1")).exits(1).says("have other numbers");
    archive.restore("--where flags=1").exits(1).says("have other numbers");
    archive.home.run(&archive.filtered("erase --yes", "flags = 'spam'")).exits(0);
    assert_eq!(archive.ids("t"), [1]);
}

#[test]
fn mariadb_subquery_does_not_take_live_children_for_archived_ones() {
    let filter = "id NOT IN (SELECT t_id FROM line)";
    let files = Archive::new(Ends::mariadb(), Kind::Files);
    files.take("--where id<3");
    files.home.run(&files.filtered("erase --yes", filter)).exits(1).says("no longer has the children");
    files.restore(&format!("--where '{filter}'")).exits(1).says("no longer has the children");

    let mut beside = Archive::new(Ends::mariadb(), Kind::Table).into_scene();
    beside.urls[1] = beside.urls[0].clone();
    beside.archive("--where id<3 --with-children --dest-table t_old").exits(0);
    let erase = format!("erase --yes --dest {} --table t_old --where '{filter}'", beside.urls[1]);
    beside.home.run(&erase).exits(1).says("put the wanted keys into the filter");
    assert_eq!(beside.source.count("t_old"), 2);
}

#[test]
fn mariadb_subquery_reads_no_other_archive_or_shard_unawares() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.source.execute("CREATE TABLE users (id INT PRIMARY KEY); INSERT INTO users VALUES (1), (2), (3)");
    archive.take("--where id<4");
    archive.home.run(&format!("archive {} --table users --where id>1 --yes", archive.ends())).exits(0);
    let erase = archive.filtered("erase --yes", "id NOT IN (SELECT id FROM users)");
    archive.home.run(&erase).exits(1).says("only the rows that were archived");

    let merged = Archive::new(Ends::mariadb(), Kind::Table);
    merged.take("--where id<3 --merge-as a");
    let filter = "EXISTS (SELECT 1 FROM line WHERE line.t_id = t.id)";
    merged.restore(&format!("--merge-as a --where '{filter}'")).exits(1).says("rows of all shards");
}

#[test]
fn postgres_filter_reads_no_namesake_of_a_table_beside_its_own() {
    let scene = Ends::postgres().scene("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let schema = &scene.source.database().name;
    scene
        .source
        .execute(&format!("CREATE TABLE kept_{schema} AS SELECT 1 AS id; CREATE TABLE public.kept_{schema} (id int)"));
    let source = scene.urls[0].split('?').next().unwrap();
    let purge = format!("archive --source {source} --table {schema}.t --purge --yes --where");
    scene.home.run(&format!("{purge} 'id NOT IN (SELECT id FROM kept_{schema})'")).exits(1).says("by the search path");
    scene.home.run(&format!("{purge} 'id NOT IN (SELECT id FROM {schema}.kept_{schema})'")).exits(0);
    assert_eq!(scene.source.count("t"), 1);
}

#[test]
fn mariadb_restore_waits_for_children_that_have_moved_on() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id<3");
    let onward = format!(
        "--source {} --dest file://{} --table line --where id>0 --yes",
        archive.urls[1],
        archive.home.path("cold").display()
    );
    archive.home.run(&format!("archive {onward}")).exits(0);
    archive.restore("--where id=1").exits(1).says("were moved on to");
    archive.home.run(&format!("restore {onward}")).exits(0);
    archive.restore("--where id=1 --adopt").exits(0);
    archive.home.run(&format!("archive {}", onward.replace("id>0", "id>99"))).exits(0);
    archive.restore("--where id=2").exits(0);
    assert_eq!(archive.source.count("line"), 60);
}

#[test]
fn mariadb_erasure_tells_of_a_child_in_another_database() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("");
    let elsewhere = archive.dest.database().server.database("");
    archive.dest.execute(&format!("RENAME TABLE line TO {}.line", elsewhere.name));
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("line also has rows");
}

#[test]
fn mariadb_conflict_is_not_resolved_against_a_row_with_archived_children() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id=1");
    archive.source.execute("DROP TABLE line; INSERT INTO t VALUES (1, 9, '2005-01-15', 'again')");
    archive.archive("--where id=1").exits(3);
    let resolve = format!("conflict resolve 2 id=1 --keep source --yes {}", archive.ends());
    archive.home.run(&resolve).exits(1).says("would change parents");
}
