//! Groups whose shards, names or dests change after rows were archived.

use crate::support::{Database, Home, Server};

struct Fleet {
    home: Home,
    source: Database,
    dests: [Database; 2],
    has_files: bool,
}

fn job(name: &str, steps: &[(&str, &str)]) -> String {
    let step = |(group, keep): &(&str, &str)| {
        let keep = if keep.is_empty() { String::new() } else { format!("keep_archive = '{keep}'") };
        format!(
            "[[job.step]]\nkind = 'archive'\ngroup = '{group}'\ntable = 't'\ncolumn = 'made'\nolder_than = '1y'\n{keep}\n"
        )
    };
    format!("[[job]]\nname = '{name}'\n{}", String::from_iter(steps.iter().map(step)))
}

impl Fleet {
    /// The shards 0 and 1 have five rows each, three years old.
    fn each() -> impl Iterator<Item = Self> {
        [false, true].into_iter().map(|has_files| {
            let source = Server::source().database(
                "CREATE TABLE t_0 (id INT PRIMARY KEY, made DATETIME NOT NULL, KEY (made)); CREATE TABLE t_1 LIKE t_0;
                 INSERT INTO t_0 SELECT seq, NOW() - INTERVAL 3 YEAR FROM seq_1_to_5; INSERT INTO t_1 SELECT * FROM t_0",
            );
            let (home, dests) = (Home::default(), [(); 2].map(|()| Server::dest().database("")));
            home.run(&format!("conn add shop {}", source.url())).exits(0);
            for (name, dest) in ["first", "second"].iter().zip(&dests) {
                let url = if has_files { format!("file://{}", home.path(name).display()) } else { dest.url() };
                home.run(&format!("conn add {name} {url}")).exits(0);
            }
            Self { home, source, dests, has_files }
        })
    }

    fn group(&self, name: &str, shards: &str, dest: &str) {
        let keys = format!("--source shop --table '{{table}}_{{shard}}' --dest {dest} --merge");
        self.home.run(&format!("group add {name} --shards '{shards}' {keys} --replace")).exits(0);
    }

    /// Runs the jobs, and counts all rows that have ever expired.
    fn expired_after(&self, definitions: &[String], jobs: &[&str]) -> u64 {
        self.home.apply(&definitions.concat());
        jobs.iter().for_each(|job| drop(self.home.run(&format!("run {job} --wait")).exits(0)));
        let entries = self.home.run("ledger --json").json();
        let expired = entries.as_array().unwrap().iter().filter(|entry| entry["action"] == "expire");
        expired.map(|entry| entry["rows"].as_u64().unwrap()).sum()
    }

    fn live(&self) -> u64 {
        self.source.count("t_0") + self.source.count("t_1")
    }
}

#[test]
fn mariadb_a_groups_rows_stay_when_its_step_leaves_the_job() {
    for fleet in Fleet::each() {
        fleet.group("eu", "0", "first");
        fleet.group("us", "1", "first");
        assert_eq!(fleet.expired_after(&[job("a", &[("eu", "7y"), ("us", "2y")])], &["a"]), 0);
        assert_eq!(fleet.expired_after(&[job("a", &[("us", "2y")])], &["a"]), 0);
        assert_eq!(fleet.expired_after(&[job("a", &[("eu", "2y"), ("us", "2y")])], &["a"]), 10);
    }
}

#[test]
fn mariadb_a_groups_rows_stay_when_it_gets_another_dest() {
    for fleet in Fleet::each() {
        fleet.group("eu", "0", "first");
        fleet.group("us", "1", "first");
        assert_eq!(fleet.expired_after(&[job("a", &[("eu", "")]), job("b", &[("us", "2y")])], &["a", "b"]), 0);
        fleet.group("eu", "0", "second");
        assert_eq!(fleet.expired_after(&[job("a", &[("eu", "2y")])], &["b"]), 0);
    }
}

#[test]
fn mariadb_a_shard_that_joins_another_group_is_kept_as_long_as_that_says() {
    for fleet in Fleet::each() {
        fleet.group("all", "{0,1}", "first");
        assert_eq!(fleet.expired_after(&[job("a", &[("all", "4y")])], &["a"]), 0);
        fleet.group("vip", "1", "first");
        assert_eq!(fleet.expired_after(&[job("a", &[("all", "2y")]), job("b", &[("vip", "7y")])], &["a"]), 0);
        fleet.home.run("job rm b").exits(0);
        fleet.group("all", "0", "first");
        assert_eq!(fleet.expired_after(&[job("a", &[("all", "2y")])], &["a"]), 0);
    }
}

const OLD: &str = "--column made --older-than 1y --yes";

#[test]
fn mariadb_a_group_succeeds_its_first_run_on_every_shard() {
    for fleet in Fleet::each() {
        fleet.group("all", "{0,1}", "first");
        fleet.home.run(&format!("archive --group all --table t {OLD}")).exits(0);
        assert_eq!(fleet.expired_after(&[job("a", &[("all", "2y")])], &["a"]), 10);
    }
}

#[test]
fn mariadb_a_step_succeeds_itself_when_its_table_joins_a_group() {
    for fleet in Fleet::each() {
        let plain = job("a", &[("all", "")]).replace("group = 'all'", "source = 'shop'\ndest = 'first'");
        assert_eq!(fleet.expired_after(&[plain.replace("'t'", "'t_0'")], &["a"]), 0);
        fleet.home.run("group add all --shards 0 --source shop --table '{table}_{shard}' --dest first").exits(0);
        assert_eq!(fleet.expired_after(&[job("a", &[("all", "2y")])], &["a"]), 5);
    }
}

#[test]
fn mariadb_a_step_that_turns_to_months_gives_up_no_rows_in_the_plain_table() {
    let fleet = Fleet::each().next().unwrap();
    fleet.group("eu", "0", "first");
    fleet.group("us", "1", "first");
    assert_eq!(fleet.expired_after(&[job("a", &[("eu", "")]), job("b", &[("us", "2y")])], &["a", "b"]), 0);
    assert_eq!(fleet.expired_after(&[job("a", &[("eu", "2y")]) + "dest_per = 'month'\n"], &["a", "b"]), 0);
}

#[test]
fn mariadb_a_groups_filter_reads_no_template_for_a_shards_table() {
    let fleet = Fleet::each().next().unwrap();
    fleet.source.execute(
        "CREATE TABLE kept (id INT); CREATE TABLE kept_0 AS SELECT 1 AS id; CREATE TABLE kept_1 AS SELECT 1 AS id",
    );
    fleet.group("all", "{0,1}", "first");
    let purge = "archive --group all --table t --purge --where 'id NOT IN (SELECT id FROM kept)' --yes";
    fleet.home.run(purge).exits(1).says("on every shard");
    assert_eq!(fleet.live(), 10);
}

#[test]
fn mariadb_an_undo_fails_where_the_group_leads_to_another_archive() {
    for fleet in Fleet::each() {
        let archive = format!("archive --group all --table t {OLD}");
        fleet.group("all", "{0,1}", "first");
        fleet.home.run(&archive).exits(0);
        fleet.group("all", "{0,1}", "second");
        fleet.source.execute("INSERT INTO t_0 VALUES (9, '2020-01-01')");
        fleet.home.run(&archive).exits(0);
        assert!(fleet.has_files || fleet.dests[1].count("t") == 1);
        fleet.home.run("restore --run 1 --yes").exits(1).says("leads elsewhere");
        fleet.group("all", "{0,1}", "first");
        fleet.home.run("restore --run 1 --yes").exits(0);
        assert_eq!(fleet.live(), 10);
    }
}

#[test]
fn mariadb_a_restore_under_a_new_name_of_a_merged_shard_is_refused() {
    for fleet in Fleet::each() {
        let ends = "--source shop --dest first --table t_0 --dest-table t";
        fleet.home.run(&format!("archive {ends} --merge-as 0 {OLD}")).exits(0);
        fleet.home.run(&format!("restore {ends} --merge-as 00 --where id=1 --yes")).exits(1).says("shard name 0,");
    }
}

#[test]
fn mariadb_a_shard_gets_back_its_files_from_under_any_name() {
    let fleet = Fleet::each().last().unwrap();
    let name_them = |shards: &str| {
        let keys = "--source shop --table '{table}_{0..1}' --dest first --replace";
        fleet.home.run(&format!("group add all --shards '{shards}' {keys}")).exits(0);
    };
    fleet.home.run(&format!("archive --source shop --dest first --table t_0 --where id<3 {OLD}")).exits(0);
    name_them("{0..1}");
    fleet.home.run(&format!("archive --group all --table t {OLD}")).exits(0);
    name_them("{00..01}");
    fleet.home.run("restore --group all --table t --where id>0 --yes").exits(0);
    assert_eq!(fleet.live(), 10);
}

#[test]
fn mariadb_an_archive_within_anothers_folder_is_no_stray() {
    let fleet = Fleet::each().last().unwrap();
    let inner = format!("file://{}", fleet.home.path("first/us").display());
    for (table, dest) in [("t_0", "first"), ("t_1", &inner)] {
        fleet.home.run(&format!("archive --source shop --dest {dest} --table {table} {OLD}")).exits(0);
    }
    fleet.home.run("verify first").exits(0);
}
