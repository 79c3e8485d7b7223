//! Archives that are partitioned, moved, or fill further ones.

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::{Ends, Scene};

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
fn mariadb_restore_tells_of_the_tables_that_it_does_not_read() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id<3");
    archive.take("--dest-per year");
    archive.restore("--where id=1").exits(0).says("restore from those with --dest-per");
    archive.restore("--where id=2 --dest-per year").exits(0).says("restore those without --dest-per");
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
fn mariadb_restore_tells_of_children_that_have_moved_on() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    archive.take("--where id<3");
    let onward = format!(
        "--source {} --dest file://{} --table line --where id>0 --yes",
        archive.urls[1],
        archive.home.path("cold").display()
    );
    archive.home.run(&format!("archive {onward}")).exits(0);
    archive.restore("--where id=1").exits(0).says("were moved on to");
    archive.home.run(&format!("restore {onward}")).exits(0);
    assert!(!archive.restore("--where id=2").exits(0).err.contains("were moved on to"));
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
