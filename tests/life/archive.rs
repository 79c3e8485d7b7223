//! Orders with their lines, and an archive of one of the three kinds.

use std::ops::Deref;
use std::path::PathBuf;

use serde_json::Value;

use crate::scene::{Ends, Scene, numbers};
use crate::support::Outcome;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Table,
    Monthly,
    Files,
}

pub const KINDS: [Kind; 3] = [Kind::Table, Kind::Monthly, Kind::Files];

pub struct Archive {
    scene: Scene,
    pub kind: Kind,
}

impl Deref for Archive {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// The age that the first ten orders have, and no others.
pub fn oldest_age() -> String {
    format!("{}y", jiff::ZonedDateTime::now().year() - 2010)
}

impl Archive {
    /// Orders 1 to 10 are of January 2005, and 11 to 30 of two months in 2020. Each has two lines, and the customer id % 5.
    pub fn new(ends: Ends, kind: Kind) -> Self {
        let mut scene = ends.scene(&format!(
            "CREATE TABLE t (id INT NOT NULL PRIMARY KEY, customer INT, created DATE, v VARCHAR(20));
             CREATE TABLE line (id INT NOT NULL PRIMARY KEY, t_id INT NOT NULL, FOREIGN KEY (t_id) REFERENCES t (id));
             CREATE INDEX by_t ON line (t_id); CREATE INDEX by_created ON t (created);
             INSERT INTO t SELECT n, n % 5, '2020-01-15', 'a' FROM {};
             UPDATE t SET created = '2005-01-15' WHERE id <= 10; UPDATE t SET created = '2020-02-15' WHERE id > 20;
             INSERT INTO line SELECT id * 2, id FROM t; INSERT INTO line SELECT id * 2 + 1, id FROM t",
            numbers(30)
        ));
        if kind == Kind::Files {
            scene.urls[1] = format!("file://{}", scene.home.path("cold").display());
        }
        Self { scene, kind }
    }

    pub fn into_scene(self) -> Scene {
        self.scene
    }

    fn per(&self) -> &str {
        if self.kind == Kind::Monthly { "--dest-per month" } else { "" }
    }

    pub fn flags(&self, more: &str) -> String {
        format!("--column created --older-than 30d --with-children {} {more}", self.per())
    }

    #[track_caller]
    pub fn take(&self, more: &str) -> Outcome {
        self.archive(&self.flags(more)).exits(0)
    }

    #[track_caller]
    pub fn bring_back(&self, filter: &str) {
        self.restore(&format!("--where '{filter}' {}", self.per())).exits(0);
    }

    /// As commands that know no source must name it.
    pub fn name(&self, table: &str) -> String {
        let listed = self.home.run("archives --json").exits(0).json();
        let names = listed.as_array().unwrap().iter().map(|own| own["archive_table"].as_str().unwrap());
        names.map(str::to_owned).find(|name| name.ends_with(&format!(".{table}"))).unwrap()
    }

    pub fn command(&self, words: &str) -> String {
        format!("{words} --dest {} --table {}", self.urls[1], self.name("t"))
    }

    /// The words of a command that may have to ask the source.
    pub fn filtered(&self, words: &str, filter: &str) -> String {
        self.command(&format!("{words} --where \"{filter}\" --source {}", self.urls[0]))
    }

    pub fn on_it(&self, words: &str) -> Outcome {
        self.home.run(&self.command(words))
    }

    pub fn files(&self, ending: &str) -> Vec<PathBuf> {
        let (mut folders, mut found) = (vec![self.home.path("cold")], Vec::new());
        while let Some(folder) = folders.pop() {
            let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
            paths.for_each(|path| if path.is_dir() { &mut folders } else { &mut found }.push(path));
        }
        found.retain(|path| path.to_str().unwrap().ends_with(ending));
        found.sort();
        found
    }

    pub fn tables(&self, base: &str) -> Vec<String> {
        let is_its =
            |name: &String| name.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with("_20"));
        self.dest.tables().into_iter().filter(is_its).collect()
    }

    /// By the dest's server, or by DuckDB.
    pub fn ids(&self, table: &str) -> Vec<u64> {
        let lines = if self.kind == Kind::Files {
            let files = self
                .files(".parquet")
                .into_iter()
                .filter(|path| path.parent().unwrap().parent().unwrap().ends_with(table));
            let sql = String::from_iter(files.map(|path| format!("SELECT id FROM '{}';", path.display())));
            let duckdb = PathBuf::from(std::env::var("STOWDECK_TEST_FILE_TOOLS").unwrap()).join("duckdb");
            let read = std::process::Command::new(duckdb)
                .args(["-list", "-noheader", "-c", &format!("{sql};")])
                .output()
                .unwrap();
            assert!(read.status.success(), "{read:?}");
            String::from_utf8(read.stdout).unwrap().lines().map(str::to_owned).collect()
        } else {
            Vec::from_iter(self.tables(table).iter().flat_map(|name| self.dest.rows(&format!("SELECT id FROM {name}"))))
        };
        let mut ids = Vec::from_iter(lines.iter().map(|line| line.parse().unwrap()));
        ids.sort_unstable();
        ids
    }

    pub fn report(&self, flags: &str, table: &str) -> Value {
        let lines = self.home.run(&format!("report --by table --json {flags}")).exits(0).json();
        lines
            .as_array()
            .unwrap()
            .iter()
            .find(|line| line["name"].as_str().unwrap().ends_with(&format!(".{table}")))
            .unwrap()
            .clone()
    }

    /// It passes `verify` with no new baseline, and the report agrees with the servers.
    #[track_caller]
    pub fn is_accounted_for(&self) {
        for (table, all) in [("t", 30), ("line", 60)] {
            let line = self.report("", table);
            let [archived, restored, erased, expired] = ["archived", "restored", "erased", "expired"]
                .map(|what| line[format!("{what}_rows")].as_u64().unwrap());
            let counted = [self.source.count(table), self.ids(table).len() as u64];
            assert_eq!(
                [all + restored - archived, archived - restored - erased - expired],
                counted,
                "{:?} {line}",
                self.kind
            );
        }
        self.on_it("verify").exits(0).says("all match");
    }
}
