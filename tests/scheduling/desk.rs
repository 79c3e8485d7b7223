//! What an operator does at a home, in a few words each: define, trigger, wait and look.

use std::fs;
use std::path::Path;

use jiff::{SignedDuration, Timestamp};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, Connection, Row, SqliteConnection};

use crate::support::{Home, Running, wait_for, wait_until};

/// A command that runs until the file `go` exists, or the test's folder is gone.
pub const UNTIL_GO: &str = r#"while [ ! -e go ] && [ -d "$HOME" ]; do sleep 0.1; done"#;

pub fn shell(command: &str) -> String {
    format!("[[job.step]]\nkind = 'shell'\ncommand = {}\n", toml::Value::from(command))
}

pub fn job(name: &str, policies: &str, command: &str) -> String {
    format!("[[job]]\nname = '{name}'\n{policies}\n{}", shell(command))
}

pub fn home_with(jobs: &str) -> Home {
    let home = Home::default();
    home.apply(jobs);
    home
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn milliseconds(time: &Value) -> i64 {
    text(time).parse::<Timestamp>().unwrap().as_millisecond()
}

/// The keys of a job whose window opens and closes so many seconds from now.
pub fn window(opens: i64, closes: i64) -> String {
    let clock = |seconds| (Timestamp::now() + SignedDuration::from_secs(seconds)).strftime("%H:%M:%S").to_string();
    format!("zone = 'UTC'\nwindow = '{}-{}'", clock(opens), clock(closes))
}

/// Runs statements on a SQLite file, and returns the first column of what they select, which must be integers.
pub fn sqlite(path: &Path, sql: &str) -> Vec<i64> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let patient = options.busy_timeout(std::time::Duration::from_secs(60));
        let mut connection = SqliteConnection::connect_with(&patient).await.unwrap();
        let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    })
}

/// A process's state as `ps` shows it, or `None` once it has ended.
pub fn state(pid: i64) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| *state != 'Z')
}

pub fn signal(pid: &Value, signal: Signal) {
    kill_process(Pid::from_raw(pid.as_i64().unwrap() as i32).unwrap(), signal).unwrap();
}

impl Home {
    #[track_caller]
    pub fn list(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).exits(0).json().as_array().unwrap().clone()
    }

    #[track_caller]
    pub fn trigger(&self, job: &str) -> i64 {
        self.run(&format!("run {job}")).exits(0).out.trim().parse().unwrap()
    }

    #[track_caller]
    pub fn show(&self, run: i64) -> Value {
        self.run(&format!("show {run} --json")).exits(0).json()
    }

    pub fn once(&self, run: i64, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.show(run)).filter(&holds))
    }

    #[track_caller]
    pub fn reaches(&self, run: i64, status: &str) -> Value {
        let shown = self.once(run, status, |run| run["status"] == status || !run["ended_at"].is_null());
        assert_eq!(shown["status"], status, "{shown:#}");
        shown
    }

    /// A daemon that is scheduling.
    pub fn daemon(&self) -> Running {
        let daemon = self.start("daemon");
        wait_until("the daemon", || self.run("status --json").json()["scheduler"]["pid"] == daemon.child.id());
        daemon
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    /// Empty when there is no such file.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Waits until the file has `count` lines, each a number.
    pub fn numbers(&self, name: &str, count: usize) -> Vec<i64> {
        wait_until(name, || self.read(name).matches('\n').count() >= count);
        self.read(name).lines().map(|line| line.parse().unwrap()).collect()
    }

    /// Changes the store directly, which stands in for the passing of time.
    pub fn in_store(&self, sql: &str) -> Vec<i64> {
        let Some(store) = &self.store else { return sqlite(&self.root().join("store.db"), sql) };
        let rows = store.rows(&sql.replace("unixepoch()", "(now_ms() / 1000)"));
        rows.iter().map(|row| row.parse().unwrap()).collect()
    }

    /// Fills the table `t` in the file `NAME.db`, and returns a step that archives it to `NAME-old.db`.
    pub fn archive_step(&self, name: &str, rows: u32) -> String {
        let [source, dest] = [format!("{name}.db"), format!("{name}-old.db")].map(|file| self.path(&file));
        let fill = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v TEXT);
             WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
             INSERT INTO t SELECT i, 'row ' || i FROM n"
        );
        sqlite(&source, &fill);
        let [source, dest] = [source.display(), dest.display()];
        format!(
            "[[job.step]]\nkind = 'archive'\nsource = 'sqlite://{source}'\ndest = 'sqlite://{dest}'\ntable = 't'\nwhere = 'id > 0'\n"
        )
    }

    pub fn rows_in(&self, name: &str) -> i64 {
        sqlite(&self.path(&format!("{name}.db")), "SELECT count(*) FROM t")[0]
    }

    /// Checks every file of stowdeck's home but the secrets themselves, and what the listing commands print.
    #[track_caller]
    pub fn never_shows(&self, secret: &str) {
        let mut paths = vec![self.root()];
        while let Some(path) = paths.pop() {
            match fs::read_dir(&path) {
                Ok(_) if path.ends_with("secrets") => {}
                Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => {
                    let content = fs::read(&path).unwrap_or_default();
                    assert!(!String::from_utf8_lossy(&content).contains(secret), "{} holds it", path.display());
                }
            }
        }
        let lists = ["job list", "runs", "audit", "conn list", "alert channels", "alert list"];
        for line in lists.map(|list| format!("{list} --json")).into_iter().chain(["job export".to_owned()]) {
            assert!(!self.run(&line).exits(0).out.contains(secret), "`{line}` shows it");
        }
    }
}
