//! `keep_archive` beside rows that are to be kept for longer.

use crate::archive::{Archive, Kind, oldest_age};
use crate::scene::Ends;
use crate::support::{Database, Home, Server};

struct Scene {
    home: Home,
    source: Database,
    dest: Database,
}

fn step(table: &str, keys: &str) -> String {
    format!(
        "[[job.step]]\nkind = 'archive'\nsource = 'shop'\ndest = 'vault'\ntable = '{table}'\ncolumn = 'made'\nolder_than = '90d'\n{keys}\n"
    )
}

fn of_kind(kind: &str, keep: &str) -> String {
    step(
        "ev",
        &format!(
            "where = \"kind = '{kind}'\"\n{}",
            if keep.is_empty() { String::new() } else { format!("keep_archive = '{keep}'") }
        ),
    )
}

impl Scene {
    /// Ten rows of each kind and ten children, all 500 days old. The jobs are named `a`, `b` and so on.
    fn with(jobs: &[String]) -> Self {
        let source = Server::source().database(
            "CREATE TABLE ev (id INT PRIMARY KEY, kind VARCHAR(10), made DATETIME NOT NULL, KEY (made));
             INSERT INTO ev SELECT seq, IF(seq % 2, 'audit', 'debug'), NOW() - INTERVAL 500 DAY FROM seq_1_to_20;
             CREATE TABLE o LIKE ev; INSERT INTO o SELECT * FROM ev;
             CREATE TABLE inv (id INT PRIMARY KEY, o INT, made DATETIME NOT NULL, FOREIGN KEY (o) REFERENCES o (id));
             INSERT INTO inv SELECT id, id, made FROM o WHERE id <= 10",
        );
        let (home, dest) = (Home::default(), Server::dest().database(""));
        home.run(&format!("conn add shop {}", source.url())).exits(0);
        home.run(&format!("conn add vault {}", dest.url())).exits(0);
        home.apply(
            &('a'..).zip(jobs).map(|(name, steps)| format!("[[job]]\nname = '{name}'\n{steps}")).collect::<String>(),
        );
        Self { home, source, dest }
    }

    /// Runs the commands, and counts the archive's audit rows.
    fn audits_after(&self, commands: &[&str]) -> u64 {
        commands.iter().for_each(|command| drop(self.home.run(command).exits(0)));
        self.dest.count("ev WHERE kind = 'audit'")
    }
}

#[test]
fn mariadb_nothing_expires_that_another_rule_keeps() {
    let (a, b) = ("run a --wait", "run b --wait");
    for keep in ["7y", ""] {
        assert_eq!(Scene::with(&[of_kind("audit", keep) + &of_kind("debug", "1y")]).audits_after(&[a]), 10);
    }
    let pair = |first: &str, second: &str| Scene::with(&[of_kind("audit", first), of_kind("debug", second)]);
    let lengthened = ["job edit a --set keep_archive=7y", "job edit b --set keep_archive=1y"];
    assert_eq!(pair("510d", "510d").audits_after(&[a, b, lengthened[0], lengthened[1], b]), 10);
    assert_eq!(pair("7y", "1y").audits_after(&[a, "job rm a", "job rename b a", a]), 10);
    let edit = "job edit a --set \"where=kind = 'debug'\" --set keep_archive=1y";
    assert_eq!(Scene::with(&[of_kind("audit", "")]).audits_after(&[a, edit, a]), 10);

    let family =
        Scene::with(&[step("inv", "keep_archive = '7y'"), step("o", "with_children = true\nkeep_archive = '1y'")]);
    for command in [a, b] {
        family.home.run(command).exits(0);
    }
    assert_eq!(family.dest.count("inv"), 10);

    let filled = Scene::with(&[of_kind("debug", "1y")]);
    filled.dest.execute("CREATE TABLE ev (id INT PRIMARY KEY, kind VARCHAR(10), made DATETIME NOT NULL); INSERT INTO ev VALUES (99, 'audit', '2001-01-01')");
    assert_eq!(filled.audits_after(&[a]), 1);
    filled.home.run("logs 1").says("did not take");
}

#[test]
fn mariadb_a_minimum_age_on_an_archive_outlasts_its_group() {
    let scene = Scene::with(&[]);
    scene.source.execute("RENAME TABLE ev TO ev_0");
    for command in [
        "group add g --shards '{0..0}' --source shop --table '{table}_{shard}' --dest vault",
        "archive --group g --table ev --column made --older-than 90d --dest-per month --yes",
        "min-age set ev 9y --column made",
        "group rm g",
    ] {
        scene.home.run(command).exits(0);
    }
    scene.home.run("expire --dest vault --table ev_0 --older-than 100d --yes").exits(0).says("minimum age");
    assert_eq!(scene.dest.count("ev_0_all"), 20);
}

#[test]
fn mariadb_rows_stay_when_their_step_gets_an_archive_of_its_own() {
    let (rest, moved) =
        (step("ev", "keep_archive = '1y'"), step("ev", "where = \"kind LIKE 'a%'\"\ndest_table = 'audit'"));
    let one_job = Scene::with(&[of_kind("audit", "7y") + &rest]);
    let two_jobs = Scene::with(&[of_kind("audit", ""), rest.clone()]);
    for (scene, steps, job) in [(&one_job, &rest, "a"), (&two_jobs, &moved, "b")] {
        scene.home.run("run a --wait").exits(0);
        scene.home.apply(&format!("[[job]]\nname = 'a'\n{steps}"));
        assert_eq!(scene.audits_after(&[&format!("run {job} --wait")]), 10);
    }
}

#[test]
fn mariadb_another_homes_job_keeps_its_rows() {
    let scene = Scene::with(&[of_kind("audit", "")]);
    scene.home.run("run a --wait").exits(0);
    let other = Home::default();
    let ends = format!("--source {} --dest {}", scene.source.url(), scene.dest.url());
    other.run(&format!("archive {ends} --table ev {YEAR} 1y")).exits(0).says("the job a archived with no end");
    assert_eq!(scene.dest.count("ev"), 20);
}

#[test]
fn mariadb_another_homes_rule_is_not_taken_on_trust() {
    let scene = Scene::with(&[of_kind("audit", "1y").replace("90d", "400d").replace("'1y'", "'510d'")]);
    scene.home.run("run a --wait").exits(0);
    let ends = format!("--source {} --dest {}", scene.source.url(), scene.dest.url());
    Home::default().run(&format!("archive {ends} --table ev {YEAR} 510d")).exits(0).says("in another home");
}

#[test]
fn mariadb_a_rule_outlasts_the_names_of_its_job_and_its_archive() {
    let (a, b) = ("run a --wait", "run b --wait");
    let pair = || {
        let scene = Scene::with(&[of_kind("audit", "7y"), step("ev", "keep_archive = '1y'")]);
        assert_eq!(scene.audits_after(&[a, "job rm a", b]), 10);
        scene
    };
    assert_eq!(pair().audits_after(&["job rename b a", a]), 10);
    let renamed = pair();
    renamed.dest.execute("RENAME TABLE ev TO history");
    renamed.home.apply(&format!("[[job]]\nname = 'b'\n{}", step("ev", "keep_archive = '1y'\ndest_table = 'history'")));
    renamed.home.run(b).exits(0);
    assert_eq!(renamed.dest.count("history"), 20);
}

#[test]
fn mariadb_a_step_by_another_column_and_a_copy_keep_their_rows() {
    let rest = step("ev", "keep_archive = '1y'");
    let scene = Scene::with(&[step("ev", "keep_archive = '7y'").replace("'made'", "'seen'") + &rest]);
    scene.source.execute("ALTER TABLE ev ADD seen DATETIME; UPDATE ev SET seen = made WHERE kind = 'audit'");
    scene.home.run("run a --wait").exits(0);
    scene.home.apply(&format!("[[job]]\nname = 'a'\n{rest}"));
    assert_eq!(scene.audits_after(&["run a --wait"]), 10);

    let copy = of_kind("audit", "") + "keep_source = true\n";
    let copied = Scene::with(&[copy.clone(), rest]);
    copied.home.run("run a --wait").exits(0);
    copied.source.execute("DELETE FROM ev WHERE kind = 'audit'");
    assert_eq!(copied.audits_after(&["run b --wait"]), 10);
    assert_eq!(Scene::with(&[copy + &of_kind("audit", "1y")]).audits_after(&["run a --wait"]), 0);
}

#[test]
fn mariadb_a_source_with_nothing_due_expires_no_months_of_another() {
    let scene = Scene::with(&[]);
    let other =
        Server::source().database("CREATE TABLE ev (id INT PRIMARY KEY, kind VARCHAR(10), made DATETIME, KEY (made))");
    let take = |source: &str, keep: &str| {
        scene
            .home
            .run(&format!("archive --source {source} --dest vault --table ev --dest-per month {YEAR} {keep}"))
            .exits(0)
    };
    take("shop", "7y");
    take(&other.url(), "1y").says("must not mix");
    assert_eq!(scene.dest.count("ev_all"), 20);
}

#[test]
fn postgres_a_partition_does_not_expire_anothers_rows() {
    let scene = Ends::postgres().scene(
        "CREATE TABLE t (id int, kind text, made date, PRIMARY KEY (id, kind)) PARTITION BY LIST (kind);
         CREATE TABLE pay PARTITION OF t FOR VALUES IN ('pay'); CREATE TABLE log PARTITION OF t FOR VALUES IN ('log');
         INSERT INTO t VALUES (1, 'pay', current_date - 1000), (2, 'log', current_date - 100)",
    );
    let take = |table: &str, keep: &str| {
        scene.home.run(&format!("archive {} --table {table} --dest-table t {YEAR} {keep}", scene.ends())).exits(0)
    };
    take("pay", "10y");
    take("log", "1y").says("nothing expires");
    assert_eq!(scene.dest.count("t"), 2);
}

#[test]
fn mariadb_children_that_outlive_their_parents_do_not_expire_unasked() {
    let scene = Scene::with(&[]);
    scene.source.execute(
        "ALTER TABLE inv DROP FOREIGN KEY inv_ibfk_1; ALTER TABLE inv ADD FOREIGN KEY (o) REFERENCES o (id) ON DELETE SET NULL",
    );
    let take = |flags: &str| scene.home.run(&format!("archive --source shop --dest vault --table o {flags}")).exits(0);
    take("--column made --older-than 90d --with-children --yes");
    take(&format!("--unreferenced {YEAR} 1y")).says("ON DELETE SET");
    assert_eq!(scene.dest.count("inv"), 10);
    take(&format!("--with-children --child inv {YEAR} 1y"));
    assert_eq!(scene.dest.count("inv"), 0);
}

#[test]
fn mariadb_rows_expire_where_every_rule_agrees() {
    let (a, b) = ("run a --wait", "run b --wait");
    let agreed = Scene::with(&[of_kind("audit", "7y"), of_kind("debug", "1y")]);
    assert_eq!(agreed.audits_after(&[a, b]), 10);
    assert_eq!(agreed.audits_after(&["job edit a --set keep_archive=1y", "job rename a c", "run c --wait"]), 0);
    assert_eq!(agreed.dest.count("ev"), 0);
    let widened = Scene::with(&[of_kind("audit", "")]);
    assert_eq!(widened.audits_after(&[a, "job edit a --unset where --set keep_archive=1y", a]), 0);
}

const YEAR: &str = "--column made --older-than 90d --yes --keep-archive";

#[test]
fn mariadb_nothing_expires_by_another_column_or_for_another_shard() {
    let by_update = of_kind("audit", "1y").replace("'made'", "'seen'");
    let scene = Scene::with(&[by_update, of_kind("debug", "1y")]);
    scene.source.execute("ALTER TABLE ev ADD seen DATETIME; UPDATE ev SET seen = NOW() - INTERVAL 100 DAY");
    assert_eq!(scene.audits_after(&["run a --wait", "run b --wait"]), 10);

    let shard = |table: &str, keep: &str| {
        step(table, &format!("dest_table = 'all'\nmerge_as = '{table}'\nkeep_archive = '{keep}'"))
    };
    let merged = Scene::with(&[shard("ev", "10y") + &shard("ev2", "1y")]);
    merged.source.execute("CREATE TABLE ev2 LIKE ev; INSERT INTO ev2 SELECT * FROM ev");
    let kept = |dest: &Database| dest.count("`all` WHERE _shard = 'ev'");
    merged.home.run("run a --wait").exits(0);
    // Without the other step, from another home's job of the same name, and in a database of another name.
    let moved = Server::dest().database("");
    for (home, dest) in [(&merged.home, &merged.dest), (&Home::default(), &merged.dest), (&merged.home, &moved)] {
        if dest.name == moved.name {
            merged.dest.execute(&format!(
                "RENAME TABLE `all` TO {0}.`all`, _stowdeck_movers TO {0}._stowdeck_movers",
                moved.name
            ));
        }
        home.run(&format!("conn add shop {} --replace", merged.source.url())).exits(0);
        home.run(&format!("conn add vault {} --replace", dest.url())).exits(0);
        home.apply(&format!("[[job]]\nname = 'a'\n{}", shard("ev2", "1y")));
        home.run("run a --wait");
        assert_eq!(kept(dest), 20);
    }
}

#[test]
fn mariadb_a_group_expires_together_and_never_one_shard_for_all() {
    let scene = Scene::with(&[]);
    scene.source.execute("CREATE TABLE t_0 LIKE ev; CREATE TABLE t_1 LIKE ev; INSERT INTO t_0 SELECT * FROM ev; INSERT INTO t_1 SELECT * FROM ev");
    scene
        .home
        .run("group add g --shards '{0..1}' --source shop --table '{table}_{shard}' --dest vault --merge")
        .exits(0);
    let job = |keys: &str| {
        format!(
            "[[job]]\nname = 'a'\n[[job.step]]\nkind = 'archive'\ngroup = 'g'\ntable = 't'\ncolumn = 'made'\nolder_than = '90d'\n{keys}"
        )
    };
    for (keys, rows) in [
        ("keep_archive = '10y'", 40),
        ("keep_archive = '1y'\nshards = ['0']", 40),
        ("keep_archive = '1y'\nparallel = 1", 0),
    ] {
        scene.home.apply(&job(keys));
        scene.home.run("run a --wait").exits(0);
        assert_eq!(scene.dest.count("t"), rows, "{keys}");
    }
}

#[test]
fn mariadb_one_shard_expires_no_files_of_another() {
    let scene = Scene::with(&[]);
    scene.source.execute("CREATE TABLE t_0 LIKE ev; CREATE TABLE t_1 LIKE ev; INSERT INTO t_0 SELECT * FROM ev; INSERT INTO t_1 SELECT * FROM ev");
    let group = "--source shop --table '{table}_{shard}' --dest vault --merge";
    scene.home.run(&format!("conn add vault file://{} --replace", scene.home.path("cold").display())).exits(0);
    scene.home.run(&format!("group add g --shards '{{0..1}}' {group}")).exits(0);
    let take = |flags: &str| {
        scene.home.apply(&format!(
            "[[job]]\nname = 'a'\n[[job.step]]\nkind = 'archive'\ngroup = 'g'\ntable = 't'\ncolumn = 'made'\nolder_than = '90d'\n{flags}"
        ));
        scene.home.run("run a --wait").exits(0);
        let entries = scene.home.run("ledger --json").json();
        let expired = entries.as_array().unwrap().iter().filter(|entry| entry["action"] == "expire");
        expired.map(|entry| entry["rows"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!(take("shards = ['1']"), 0);
    assert_eq!(take("shards = ['0']\nkeep_archive = '1y'"), 0);
    assert_eq!(take("keep_archive = '1y'\nparallel = 1"), 40);
}

#[test]
fn mariadb_files_and_months_keep_rows_that_the_ledger_has_no_rule_for() {
    let keep = format!("--where customer=1 --keep-archive {}", oldest_age());
    let months = Archive::new(Ends::mariadb(), Kind::Monthly);
    months.take("--where id=1");
    months.dest.execute(&format!("INSERT INTO {} VALUES (99, 4, '2005-01-02', 'x')", months.tables("t")[0]));
    months.take(&format!("--where id=1 --keep-archive {}", oldest_age())).says("did not take");
    assert_eq!(months.ids("t"), [1, 99]);

    for (first, left) in [("--where customer=0", 4), ("--where customer=1", 0)] {
        let files = Archive::new(Ends::mariadb(), Kind::Files);
        files.take(first);
        std::fs::remove_dir_all(files.home.path("cold/_stowdeck/_ledger")).unwrap();
        files.take(&keep);
        let old = files.ids("t").into_iter().filter(|id| *id <= 10).count();
        assert_eq!(old, left, "{first}");
    }
    let copies = Archive::new(Ends::mariadb(), Kind::Files);
    copies.take("--where customer=0 --keep-source");
    copies.take(&keep).says("with no end");
    assert!(copies.ids("t").contains(&5));
}

#[test]
fn mariadb_a_legal_hold_covers_whole_partitions_and_a_renamed_table() {
    let scene = Scene::with(&[]);
    scene.source.execute("ALTER TABLE ev DROP PRIMARY KEY, ADD PRIMARY KEY (id, made)");
    scene.dest.execute(
        "CREATE TABLE ev (id INT, kind VARCHAR(10), made DATETIME, PRIMARY KEY (id, made))
         PARTITION BY RANGE (TO_DAYS(made)) (PARTITION old VALUES LESS THAN (TO_DAYS(NOW()) - 400), PARTITION rest VALUES LESS THAN MAXVALUE)"
            .replace("TO_DAYS(NOW())", &scene.dest.rows("SELECT TO_DAYS(NOW())")[0])
            .as_str(),
    );
    scene.home.run(&format!("archive --source shop --dest vault --table ev {YEAR} 10y")).exits(0);
    scene.home.run("legal-hold place --dest vault --table ev --reason case").exits(0);
    scene
        .home
        .run("archive --source vault --table ev --column made --older-than 1y --purge --whole-partitions --yes")
        .exits(1)
        .says("legal hold");
    scene.dest.execute("RENAME TABLE ev TO history");
    scene.source.execute("CREATE TABLE other (id INT PRIMARY KEY); INSERT INTO other VALUES (1)");
    scene.home.run("archive --source shop --dest vault --table other --where id=1 --yes").exits(0);
    scene.home.run("erase --dest vault --table other --where id=1 --yes").exits(1).says("which is gone");
    let renamed = format!("archive --source shop --dest vault --table ev --dest-table history --adopt {YEAR} 1y");
    scene.home.run(&renamed).says("nothing expires").says("legal hold");
    assert_eq!(scene.dest.count("history"), 20);
    scene.home.run("legal-hold lift --dest vault --table ev").exits(0);
    scene.home.run(&renamed).exits(0).says("expired");
}

#[test]
fn mariadb_an_erasure_and_a_restore_spare_the_children_of_a_namesake() {
    let scene = Scene::with(&[]);
    scene.source.execute(
        "CREATE TABLE accounts (id INT PRIMARY KEY, login CHAR(9) UNIQUE); CREATE TABLE bills (id INT PRIMARY KEY, login CHAR(9), FOREIGN KEY (login) REFERENCES accounts (login))",
    );
    for (id, login) in [(1, "sam"), (2, "sam"), (3, "kim"), (4, "lee")] {
        scene.source.execute(&format!(
            "INSERT INTO accounts VALUES ({id}, '{login}'); INSERT INTO bills VALUES ({id}, '{login}')"
        ));
        scene
            .home
            .run("archive --source shop --dest vault --table accounts --where 'id > 0' --with-children --yes")
            .exits(0);
    }
    scene.home.run("erase --dest vault --table accounts --where 'id = 1' --yes").exits(1).says("another subject's");
    scene.home.run("erase --dest vault --table accounts --where 'id = 3' --yes").exits(0);
    scene.home.run("restore --run 1 --yes").exits(1).says("under the wrong one");
    scene.home.run("restore --source shop --dest vault --table accounts --where 'id = 4' --yes").exits(0);
    assert_eq!(scene.dest.rows("SELECT id FROM bills ORDER BY id"), ["1", "2"]);
}

fn hundred_days_old() -> crate::scene::Scene {
    Ends::mariadb().scene(
        "CREATE TABLE t (id INT PRIMARY KEY, made DATETIME NOT NULL, v INT, KEY (made));
         INSERT INTO t SELECT seq, NOW() - INTERVAL 100 DAY, 0 FROM seq_1_to_20",
    )
}

#[test]
fn mariadb_rows_do_not_expire_by_the_default_of_a_column_that_took_their_dates_name() {
    let (scene, flags) = (hundred_days_old(), "--column made --older-than 30d --keep-archive 2y");
    scene.archive(flags).exits(0);
    scene.source.execute("ALTER TABLE t RENAME COLUMN made TO born, ADD made DATETIME NOT NULL DEFAULT '1970-01-01'");
    scene.dest.execute("ALTER TABLE t RENAME COLUMN made TO born");
    for _ in 0..2 {
        scene.archive(flags).exits(0);
        assert_eq!(scene.dest.count("t"), 20);
    }
}

#[test]
fn mariadb_takeover_knows_how_long_a_killed_run_keeps_its_rows() {
    let (scene, old) = (hundred_days_old(), "--column made --older-than 30d");
    let run = scene.held_at("deleted", "archive", &format!("{old} --where id<=10 --keep-archive 20y --batch-rows 2"));
    scene.kill(scene.advance(run, "deleted", "verified"), "verified");
    let takeover = scene.line("archive", &format!("{old} --keep-archive 60d --takeover"));
    Home::default().run(&takeover).exits(0).says("for 20y");
    assert_eq!(scene.dest.count("t"), 20);
}
