//! `erase`, `keep_archive` and legal holds.

use crate::archive::{Archive, KINDS, Kind, oldest_age};
use crate::scene::{Ends, Report};
use crate::support::wait_until;

mod duckdb {
    use super::*;
    scenarios!(crate::scene::Ends, [mariadb, postgres]: [
        an_erasure_that_is_killed_at_any_stage_takes_no_other_row,
        an_expiry_that_is_killed_at_any_stage_takes_no_other_row,
        holds_and_minimum_ages_keep_every_row,
        two_erasures_do_not_rewrite_one_file,
        a_killed_erasure_is_finished_by_no_dry_run_and_under_no_hold,
    ]);
}

#[track_caller]
fn kill_at(archive: &Archive, stage: &str, line: &str) {
    archive.home.hold(stage);
    let mut run = archive.home.start(line);
    wait_until(stage, || archive.home.reached(stage) || run.child.try_wait().unwrap().is_some());
    assert!(archive.home.reached(stage), "{stage} {:?}", run.finish());
    archive.kill(run, stage);
}

fn lines_of(orders: &[u64]) -> Vec<u64> {
    orders.iter().flat_map(|id| [id * 2, id * 2 + 1]).collect()
}

fn an_erasure_that_is_killed_at_any_stage_takes_no_other_row(ends: Ends) {
    for archive in KINDS.map(|kind| Archive::new(ends, kind)) {
        archive.take("");
        let stages: &[&str] = if archive.kind == Kind::Files {
            &["publishing", "unlisted", "listed", "published"]
        } else {
            &["locked", "marked", "deleted"]
        };
        for (customer, stage) in (0..).zip(stages) {
            let erase = archive.filtered("erase --yes", &format!("customer = {customer} AND v <> 'secret'"));
            kill_at(&archive, stage, &erase);
            archive.home.run(&erase).exits(0);
            let rest = Vec::from_iter((1..=30).filter(|id| id % 5 > customer));
            assert_eq!([archive.ids("line"), archive.ids("t")], [lines_of(&rest), rest], "{:?} {stage}", archive.kind);
            archive.on_it("verify").exits(0).says("all match");
        }
        for line in ["ledger --json", "audit --json"] {
            assert!(!archive.home.run(line).exits(0).says("erase").out.contains("secret'"));
        }
    }
}

fn a_killed_erasure_is_finished_by_no_dry_run_and_under_no_hold(ends: Ends) {
    for stage in ["publishing", "unlisted", "listed"] {
        let archive = Archive::new(ends, Kind::Files);
        archive.take("");
        kill_at(&archive, stage, &archive.filtered("erase --yes", "customer = 1"));
        archive.home.run(&archive.filtered("erase --dry-run", "customer = 2")).exits(1).says("was interrupted");
        archive.on_it("legal-hold place --reason audit").exits(0);
        archive.take("");
        assert_eq!([archive.ids("t").len(), archive.ids("line").len()], [30, 60], "{stage}");
        archive.on_it("verify").exits(0).says("all match");
    }
}

fn two_erasures_do_not_rewrite_one_file(ends: Ends) {
    let (archive, other) = (Archive::new(ends, Kind::Files), crate::support::Home::default());
    archive.take("");
    let [first, second] = [1, 2].map(|customer| archive.filtered("erase --yes", &format!("customer = {customer}")));
    archive.home.hold("publishing");
    let run = archive.home.start(&first);
    wait_until("the first erasure", || archive.home.reached("publishing"));
    for home in [&archive.home, &other] {
        home.run(&second).exits(1).says("is rewriting the files");
    }
    archive.finish(run, "publishing").exits(0);
    other.run(&second).exits(0);
    assert_eq!(archive.ids("t"), Vec::from_iter((1..=30).filter(|id| ![1, 2].contains(&(id % 5)))));
}

fn an_expiry_that_is_killed_at_any_stage_takes_no_other_row(ends: Ends) {
    for (kind, stage) in [
        (Kind::Table, "locked"),
        (Kind::Table, "marked"),
        (Kind::Table, "deleted"),
        (Kind::Monthly, "locked"),
        (Kind::Monthly, "dropped"),
        (Kind::Files, "published"),
        (Kind::Files, "deleted"),
    ] {
        let (archive, keep) = (Archive::new(ends, kind), format!("--keep-archive {}", oldest_age()));
        archive.take("");
        kill_at(&archive, stage, &archive.line("archive", &archive.flags(&keep)));
        archive.take(&keep);
        let rest = Vec::from_iter(11..=30);
        assert_eq!([archive.ids("line"), archive.ids("t")], [lines_of(&rest), rest], "{kind:?} {stage}");
        archive.on_it("verify").exits(0).says("all match");
    }
}

fn holds_and_minimum_ages_keep_every_row(ends: Ends) {
    for archive in KINDS.map(|kind| Archive::new(ends, kind)) {
        archive.take("");
        let (erase, keep) =
            (archive.filtered("erase --yes", "customer = 1"), format!("--keep-archive {}", oldest_age()));
        archive.home.run(&archive.filtered("erase", "customer = 1")).exits(1).says("--yes");
        archive.home.run(&archive.filtered("erase --dry-run", "customer = 1")).exits(0).says("would erase");
        archive.archive(&archive.flags(&format!("{keep} --dry-run"))).exits(0).says("30d live, archived until it is");

        archive.on_it("legal-hold place --reason 'case 7'").exits(0);
        archive.home.run(&erase).exits(1).says("case 7");
        let taken = archive.take(&keep).says("case 7");
        if matches!(archive.kind, Kind::Table) {
            taken.says("30d live, archived until it is");
        }
        match archive.kind {
            Kind::Table => archive.home.run(&format!(
                "archive --purge --source {} --table {} --where 1=1 --yes",
                archive.urls[1],
                archive.name("line")
            )),
            _ => archive.on_it("expire --older-than 1y --yes"),
        }
        .exits(1)
        .says("case 7");
        archive.on_it("legal-hold lift").exits(0);

        archive.home.run("min-age set t 90y --column created").exits(0);
        archive.home.run(&erase).exits(1).says("minimum age");
        archive.home.run("min-age rm t").exits(0);
        archive.home.run("hold --reason upkeep").exits(0);
        archive.home.run(&erase).exits(1).says("hold");
        assert_eq!([archive.ids("t").len(), archive.ids("line").len()], [30, 60]);
    }
}

#[test]
fn mariadb_child_goes_by_either_of_its_parents() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1), (2), (3);
         CREATE TABLE mail (id INT PRIMARY KEY, sender INT, reader INT, FOREIGN KEY (sender) REFERENCES t (id), FOREIGN KEY (reader) REFERENCES t (id));
         INSERT INTO mail VALUES (1, 1, 2), (2, 2, 1), (3, 1, 1), (4, 2, 3)",
    );
    scene.archive("--where 1=1 --with-children").exits(0);
    scene.home.run(&format!("erase --dest {} --table t --where id=1 --yes", scene.urls[1])).exits(0).says("3 rows");
    assert_eq!(scene.dest.rows("SELECT id FROM mail"), ["4"]);
    scene.home.run(&format!("verify --dest {} --table t", scene.urls[1])).exits(0).says("all match");
}

#[test]
fn postgres_expiry_keeps_what_a_partitions_age_a_stray_row_or_a_view_needs() {
    let sql = "CREATE TABLE whole (id INT, created DATE, PRIMARY KEY (id, created)) PARTITION BY RANGE (created);
        CREATE TABLE t PARTITION OF whole DEFAULT; CREATE INDEX ON t (created); INSERT INTO t VALUES (1, '2005-01-05')";
    for per in ["--dest-per month", ""] {
        let mut scene = Ends::postgres().scene(sql);
        if per.is_empty() {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        scene.archive(&format!("--column created --older-than 1y {per}")).exits(0);
        scene.home.run("min-age set whole 90y --column created").exits(0);
        scene
            .home
            .run(&format!("expire --dest {} --table t --older-than 7y --yes", scene.urls[1]))
            .exits(0)
            .says("minimum age of whole");
    }
    let archive = Archive::new(Ends::postgres(), Kind::Monthly);
    archive.take("");
    let expire = || archive.on_it(&format!("expire --older-than {} --yes", oldest_age()));
    archive.dest.execute("INSERT INTO t_200501 (id, created) VALUES (77, '2024-01-01')");
    expire().exits(0).says("not that old by created");
    archive.dest.execute("DELETE FROM t_200501 WHERE id = 77; CREATE VIEW mine AS TABLE t_200501");
    expire().exits(1);
    assert_eq!(archive.ids("line").len(), 60);
}

#[test]
fn postgres_purge_is_refused_where_exempt_rows_have_gone_under_another_name() {
    for (change, table) in [
        ("ALTER TABLE t RENAME TO sales; CREATE VIEW t AS TABLE sales", "sales"),
        ("ALTER TABLE t RENAME TO t_old; CREATE TABLE t (LIKE t_old INCLUDING ALL)", "t_old"),
    ] {
        let mut scene = Ends::postgres().scene(crate::scene::THREE_ROWS);
        scene.archive("--where id=1").exits(0);
        scene.restore("--where id=1 --exempt 30d").exits(0);
        scene.source.execute(change);
        scene.table = table.to_owned();
        scene.home.run(&scene.line("purge", "--where 1=1")).exits(1).says("exempt lift 2");
    }
}

#[test]
fn a_run_that_waits_under_a_hold_is_skipped_once_its_job_is_corrected() {
    let scene = Ends::sqlite().scene(crate::scene::THREE_ROWS);
    let job = |filter: &str| {
        format!(
            "[[job]]\nname = 'j'\n[[job.step]]\nkind = 'archive'\nsource = '{}'\ntable = 't'\npurge = true\nwhere = '{filter}'",
            scene.urls[0]
        )
    };
    scene.home.apply(&job("1=1"));
    scene.home.run("hold --reason upkeep").exits(0);
    scene.home.run("run j").exits(0);
    scene.home.apply(&job("id=1"));
    scene.home.run("hold lift").exits(0);
    scene.home.run("show 1").says("the job was changed while it was queued");
    assert_eq!(scene.source.count("t"), 3);
}

#[test]
fn a_step_expires_no_row_that_another_means_to_keep() {
    let keep = format!("--keep-archive {}", oldest_age());
    for first in ["--keep-archive 90y", ""] {
        let archive = Archive::new(Ends::sqlite(), Kind::Table);
        archive.take(&format!("--where customer=0 {first}"));
        archive.take(&format!("--where customer=1 {keep}")).says("nothing expires").says("that run 1 archived");
        assert_eq!(archive.ids("t").len(), 12);
    }
    let archive = Archive::new(Ends::sqlite(), Kind::Table);
    archive.source.execute("UPDATE t SET customer = id; CREATE UNIQUE INDEX once ON t (customer); CREATE TABLE prefs (customer INT PRIMARY KEY); INSERT INTO prefs VALUES (1)");
    archive
        .take(&format!("--child 'prefs(customer)=t(customer)' --where id=1 {keep}"))
        .says("can have several parents");
    assert_eq!(archive.dest.count("prefs"), 1);
}

#[test]
fn a_legal_hold_covers_later_children_and_outlasts_the_lifting_of_another() {
    for archive in [Kind::Table, Kind::Monthly].map(|kind| Archive::new(Ends::sqlite(), kind)) {
        archive.source.execute("CREATE TABLE note (id INT PRIMARY KEY, t_id INT); CREATE INDEX of_t ON note (t_id); INSERT INTO note VALUES (1, 20)");
        archive.take("--where 'id < 20'");
        let on =
            |table: &str, words: &str| archive.home.run(&format!("{words} --dest {} --table {table}", archive.urls[1]));
        on("t", "legal-hold place --reason A").exits(0);
        on("t", "legal-hold place --reason C").exits(1).says(": A");
        on("line", "legal-hold lift").exits(1).says("of its own");
        on("line", "legal-hold place --reason B").exits(0);
        archive.take("--child 'note(t_id)=t(id)'");
        on("note", "erase --where 1=1 --yes").exits(1).says(": A");
        on("t", "legal-hold lift").exits(0);
        on("t", "erase --where id=1 --yes").exits(1).says(": B");
    }
}

#[test]
fn mariadb_erasure_obeys_the_age_of_a_source_or_parent_and_doubts_a_coerced_filter() {
    let archive = Archive::new(Ends::mariadb(), Kind::Table);
    let source = &archive.source.database().name;
    archive.dest.execute("CREATE TABLE t (id INT PRIMARY KEY, customer INT, created DATE, v VARCHAR(20))");
    archive.take("");
    archive.home.run(&archive.filtered("erase --dry-run", "v = 0")).exits(1).says("is text");
    archive.home.run(&format!("min-age set {source}.t 90y --column created")).exits(0);
    for table in ["t", "line"] {
        archive
            .home
            .run(&format!("erase --dest {} --table {table} --where id=2 --yes", archive.urls[1]))
            .exits(1)
            .says("minimum age");
    }
}

#[test]
fn files_tell_of_children_that_an_erasure_does_not_reach() {
    let archive = Archive::new(Ends::sqlite(), Kind::Files);
    archive.home.run(&format!("archive {} --table line --where id=2 --yes", archive.ends())).exits(0);
    archive.take("");
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(3).says("archived alone");

    let archive = Archive::new(Ends::sqlite(), Kind::Files);
    archive.source.execute(
        "CREATE TABLE pair (id INT PRIMARY KEY, a INT REFERENCES t (id), b INT REFERENCES t (id));
         CREATE INDEX by_a ON pair (a); CREATE INDEX by_b ON pair (b); INSERT INTO pair VALUES (1, 6, 1)",
    );
    archive.take("");
    archive.home.run(&archive.filtered("erase --yes", "id = 1")).exits(1).says("two parents");
}

#[test]
fn mariadb_ledger_has_no_key_that_may_name_a_person() {
    let scene = Ends::mariadb().scene(
        "CREATE TABLE t (email VARCHAR(40) PRIMARY KEY); INSERT INTO t VALUES ('ann@example.com'), ('bob@example.com')",
    );
    scene.archive("--where 1=1").exits(0);
    for flags in [String::new(), format!("--dest {}", scene.urls[1])] {
        let ledger = scene.home.run(&format!("ledger --json {flags}")).exits(0).json();
        assert_eq!(ledger[0]["rows"], 2);
        assert!(!ledger.to_string().contains("example.com"), "{ledger}");
    }
}

#[test]
fn postgres_tables_that_inherit_from_an_archive_keep_their_rows() {
    let scene = Ends(Some([crate::support::Server::postgres()[0]; 2])).scene(
        "CREATE TABLE t (id INT PRIMARY KEY, created DATE); INSERT INTO t VALUES (1, '2010-01-01'), (2, '2999-01-01')",
    );
    let archive = |more: &str| scene.archive(&format!("--column created --older-than 1y {more}"));
    archive("").exits(0).moved(1);
    let parent = format!("{}.t", scene.dest.database().name);
    scene.source.execute(&format!("ALTER TABLE t INHERIT {parent}"));
    scene
        .home
        .run(&format!("erase --dest {} --table t --where id=2 --yes", scene.urls[1]))
        .exits(1)
        .says("its live rows");
    scene.source.execute(&format!(
        "ALTER TABLE t NO INHERIT {parent}; CREATE TABLE other () INHERITS ({parent}); INSERT INTO other VALUES (3, '2010-01-01')"
    ));
    archive("--keep-archive 5y").says("NO INHERIT");
    assert_eq!(["t", "other"].map(|table| scene.source.count(table)), [1, 1]);
}

#[test]
fn mariadb_month_with_a_young_unix_time_is_kept() {
    let scene = Ends::mariadb()
        .scene("CREATE TABLE t (id INT PRIMARY KEY, tick BIGINT, KEY (tick)); INSERT INTO t VALUES (1, 1300000000)");
    scene.archive("--column tick --column-format seconds --older-than 1y --dest-per month").exits(0).moved(1);
    let expire = || scene.home.run(&format!("expire --dest {} --table t --older-than 5y --yes", scene.urls[1]));
    scene.dest.execute("INSERT INTO t_201103 VALUES (2, unix_timestamp())");
    expire().exits(0).says("not that old by tick");
    scene.dest.execute("DELETE FROM t_201103 WHERE id = 2");
    expire().exits(0);
    assert!(scene.dest.rows("SHOW TABLES LIKE 't_2011%'").is_empty());
}
