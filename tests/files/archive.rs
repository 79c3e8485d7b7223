//! A scene whose dest is files, and those files as DuckDB reads them.

use std::ops::{Deref, DerefMut};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::bucket::Bucket;
use crate::scene::{Ends, Scene};
use crate::support::{Outcome, Running};

#[derive(Debug, Clone, Copy)]
pub struct Setup {
    pub ends: Ends,
    pub in_bucket: bool,
}

impl Setup {
    pub fn mariadb_folder() -> Self {
        Self { ends: Ends::mariadb(), in_bucket: false }
    }

    pub fn mariadb_bucket() -> Self {
        Self { ends: Ends::mariadb(), in_bucket: true }
    }

    pub fn mysql84_folder() -> Self {
        Self { ends: Ends::mysql84(), in_bucket: false }
    }

    pub fn postgres_folder() -> Self {
        Self { ends: Ends::postgres(), in_bucket: false }
    }

    pub fn sqlite_folder() -> Self {
        Self { ends: Ends::sqlite(), in_bucket: false }
    }

    /// A source in which `sql` has run, and a dest with no files yet.
    #[track_caller]
    pub fn archive(self, sql: &str) -> Archive {
        let is_postgres = self.ends.0.is_some_and(|[source, _]| source.is_postgres());
        let sql = if is_postgres { sql.replace("at DATETIME", "at TIMESTAMP") } else { sql.to_owned() };
        Archive::of(self.ends.scene(&sql), self.in_bucket.then(Bucket::on_shared_server))
    }
}

pub struct Archive {
    scene: Scene,
    pub bucket: Option<Bucket>,
}

impl Deref for Archive {
    type Target = Scene;
    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl DerefMut for Archive {
    fn deref_mut(&mut self) -> &mut Scene {
        &mut self.scene
    }
}

fn names_under(root: &Path, folder: &Path) -> Vec<String> {
    let paths = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let name = |path: &Path| path.strip_prefix(root).unwrap().to_str().unwrap().to_owned();
    paths.flat_map(|path| if path.is_dir() { names_under(root, &path) } else { vec![name(&path)] }).collect()
}

impl Archive {
    pub fn of(mut scene: Scene, bucket: Option<Bucket>) -> Self {
        let in_folder = format!("file://{}", scene.home.path("cold").display());
        scene.urls[1] = bucket.as_ref().map_or(in_folder, |bucket| bucket.url(bucket.port));
        Self { scene, bucket }
    }

    /// The dest, or where a bucket's files are copied to.
    pub fn folder(&self) -> PathBuf {
        self.home.path("cold")
    }

    /// Without the ledger, which outlives every row.
    pub fn names(&self) -> Vec<String> {
        let mut names = self.bucket.as_ref().map_or_else(|| names_under(&self.folder(), &self.folder()), Bucket::names);
        names.retain(|name| !name.starts_with("_stowdeck/_ledger/"));
        names.sort();
        names
    }

    /// The files whose names hold `part`, on the disk.
    pub fn files(&self, part: &str) -> Vec<PathBuf> {
        let local = |name: String| {
            self.bucket.iter().for_each(|bucket| bucket.download(&name, &self.folder().join(&name)));
            self.folder().join(name)
        };
        self.names().into_iter().filter(|name| name.contains(part)).map(local).collect()
    }

    pub fn manifests(&self) -> Vec<Value> {
        self.files("/manifest/")
            .iter()
            .map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap())
            .collect()
    }

    pub fn in_doubt(&self) -> Vec<String> {
        let listed = |manifest: Value| serde_json::from_value::<Vec<String>>(manifest["files"][0]["in_doubt"].clone());
        self.manifests().into_iter().flat_map(|manifest| listed(manifest).unwrap()).collect()
    }

    /// Each row's values, joined by `|`. In `sql`, `files` is every Parquet file of the table.
    #[track_caller]
    pub fn query(&self, table: &str, sql: &str) -> Vec<String> {
        if self.bucket.is_some() {
            let _ = std::fs::remove_dir_all(self.folder());
        }
        if self.files(&format!("/{table}/stowdeck_")).is_empty() {
            return Vec::new();
        }
        let script = format!(
            "SET autoinstall_known_extensions = false; SET threads = 1;
             CREATE VIEW files AS FROM read_parquet('{}/*/{table}/**/*.parquet', union_by_name = true); {sql}",
            self.folder().display()
        );
        let mut duckdb = Command::new(Path::new(&std::env::var("STOWDECK_TEST_FILE_TOOLS").unwrap()).join("duckdb"));
        duckdb.env("HOME", self.folder()).args(["-bail", "-list", "-noheader", "-nullvalue", "NULL", "-c", &script]);
        Running::start(duckdb).finish().exits(0).out.lines().map(str::to_owned).collect()
    }

    /// A whole table's files in one line, such as `1|1|a 2|1|b`.
    #[track_caller]
    pub fn filed(&self, table: &str) -> String {
        self.query(table, "SELECT COLUMNS(lambda name: name NOT LIKE '%stowdeck%') FROM files ORDER BY ALL").join(" ")
    }

    pub fn verify(&self, flags: &str) -> Outcome {
        self.home.run(&format!("verify {} {flags}", self.urls[1]))
    }

    /// Nothing is staged, and every file matches its manifest.
    #[track_caller]
    pub fn is_sound(&self) {
        let names = self.names();
        assert!(!names.iter().any(|name| name.contains("/staged/") || name.ends_with(".partial")), "{names:?}");
        if !names.is_empty() {
            self.verify("").exits(0).says("all match");
        }
    }

    #[track_caller]
    pub fn holds(&self, t: &str, files: &str) {
        assert_eq!([self.source.table("t"), self.filed("t")], [t, files]);
        self.is_sound();
    }
}
